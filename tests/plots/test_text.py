import io
import os
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager

from cumulo import DiscriminantAnalysis, plots
from cumulo.plots import text
from tests.plots.artists import make_blobs

SPECIAL_NAMES = ["$x_$", r"$\frac$ 5\$", "_hidden", "<b>&amp;"]


@pytest.fixture(autouse=True)
def _clear_font_caches():
    yield
    text._find_font_family.cache_clear()
    text._warn_missing_font.cache_clear()


def extract_svg_texts(ax):
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="error"):
        ax.figure.savefig(file, format="svg")
    return {element.text for element in ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")}


def test_names_are_drawn_literally():
    X, labels, centers = make_blobs(40, 4, 4)
    groups = np.array(SPECIAL_NAMES)[labels]
    model = DiscriminantAnalysis().fit(X[:, :2], groups)
    assert extract_svg_texts(plots.clusters(X[:, :3], labels, columns=SPECIAL_NAMES[:3])) >= set(
        SPECIAL_NAMES[:3]
    )
    assert extract_svg_texts(plots.profiles(X, centers, columns=SPECIAL_NAMES)) >= set(SPECIAL_NAMES)
    assert extract_svg_texts(plots.boundaries(X[:, :2], groups, model)) >= set(SPECIAL_NAMES)


def test_control_characters_and_long_names_fit_one_line():
    ax = plots.clusters(np.eye(2), [0, 1], columns=["a\nb\x00\x1b[31m", "x" * 100_000 + " (kg)"])
    assert "a b  [31m" in extract_svg_texts(ax)
    assert len(ax.get_ylabel()) == 50
    assert ax.get_ylabel().endswith("(kg)")


@pytest.mark.parametrize("name", ["年收入 (万元)", "درآمد سالانه"])
def test_non_latin_text_uses_installed_font(name):
    if not os.environ.get("CI") and text._find_font_family(name[0]) is None:
        pytest.skip("no font for this script")
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each letter that it lacks
        ax = plots.clusters(np.eye(2), [0, 1], columns=[name, "y"])
        ax.figure.canvas.draw()
    assert ax.get_xlabel() == name


def test_missing_font_warns_once(monkeypatch):
    monkeypatch.setattr(text, "_list_font_families", lambda: ["DejaVu Sans"])
    with pytest.warns(UserWarning, match="fonts-noto-cjk") as caught:
        plots.clusters(np.eye(2), [0, 1], columns=["年收入", "年龄"]).figure.canvas.draw()
    assert len(caught) == 1


def test_font_missing_from_matplotlib_cache_is_found(monkeypatch, tmp_path):
    manager = font_manager.fontManager
    new = next(font.fname for font in manager.ttflist if font.fname.endswith("STIXGeneral.ttf"))
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if font.name != "STIXGeneral"])
    (tmp_path / "broken.ttf").write_text("not a font")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [new, str(tmp_path / "broken.ttf")])
    assert "STIXGeneral" in text._list_font_families.__wrapped__()
