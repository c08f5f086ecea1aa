import html

import numpy as np
import polars as pl
import pytest
from PIL import Image

from cumulo import DiscriminantAnalysis, choose_k, cluster_table
from cumulo.reports.text import TextTable
from tests.plots.artists import find_artists, get_legend_texts, get_points, make_blobs

COMMANDS = [["cluster", "-k", 2], ["choose-k", "--max-k", 3], ["discriminate", "--group", "Origin"]]


@pytest.mark.parametrize(
    ("arguments", "suffix", "signature"),
    [(COMMANDS[0], ".PNG", b"\x89PNG"), (COMMANDS[1], ".svg", b"<?xml"), (COMMANDS[2], ".pdf", b"%PDF")],
)
def test_each_command_draws(command, examples, tmp_path, arguments, suffix, signature):
    plot = tmp_path / f"plot{suffix}"
    assert command(*arguments, examples / "salmon.csv", "--plot", plot)[0] == 0
    assert plot.read_bytes().startswith(signature)
    if suffix == ".PNG":
        assert Image.open(plot).size == (1050, 720)


@pytest.mark.parametrize("arguments", COMMANDS)
@pytest.mark.parametrize(("option", "message"), [("--plot", ".png or .svg"), ("--report", ".html")])
def test_invalid_suffix_is_rejected_before_the_fit(command, tmp_path, arguments, option, message):
    status, _, messages = command(*arguments, tmp_path / "absent.csv", option, tmp_path / "out.docx")
    assert status == 2
    assert message in messages


def test_a_notebook_shows_every_table_of_the_text_report(examples):
    result = cluster_table(examples / "penguins.csv", 3)
    page = html.unescape(result._repr_html_())
    cells = [
        cell
        for element in result.build_report()
        if isinstance(element, TextTable)
        for row in element.rows
        for cell in row
    ]
    assert len(cells) > 50
    assert all(f">{cell}<" in page for cell in cells)
    assert page.count("<img") == 2
    assert "<html" not in page


def test_a_notebook_shows_an_estimators_report_as_tables():
    model = DiscriminantAnalysis().fit([[2], [2.01], [1.99], [3], [2.99], [3.01]], ["<a>"] * 3 + ["b"] * 3)
    page = model.report()._repr_html_()
    assert "<td>-45000" in page
    assert "&lt;a&gt;" in page
    assert "<a>" not in page


def test_a_tables_plot_is_in_its_own_units_and_the_reports_numbers(examples):
    result = cluster_table(examples / "salmon.csv", 2)
    ax = result.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Freshwater", "Marine")
    np.testing.assert_allclose(find_artists(ax, "centers")[0].get_offsets(), result.centers)
    assert get_legend_texts(ax) == [f"{label + 1}  ({size})" for label, size in enumerate(result.sizes)]
    rows = pl.read_csv(examples / "salmon.csv").drop("Origin").to_numpy()
    np.testing.assert_array_equal(
        find_artists(ax, "cells")[0].get_paths()[1].contains_points(rows), result.labels
    )


def test_a_choice_plots_itself():
    choice = choose_k(make_blobs(60, 2, 2)[0], range(1, 5), random_state=0)
    np.testing.assert_array_equal(get_points(choice.plot(), "curve")[:, 1], choice.table["sse"])


@pytest.mark.parametrize(
    ("width", "options", "titles"),
    [
        (1, {"k": 1}, ["Clusters"]),
        (1, {"k": 2, "fuzzy": True}, ["Memberships", "Silhouettes"]),
        (3, {"k": 12, "metric": "cosine"}, ["Clusters", "Silhouettes"]),
        (3, {"k": 2, "weight": "column_0"}, ["Clusters"]),
        (5, {"k": 40}, ["Clusters"]),
    ],
)
def test_figures_match_the_clustering(width, options, titles):
    result = cluster_table(pl.DataFrame(make_blobs(40, width, 2)[0] + 20), **options)
    assert [
        figure.title for figure in result.build_figures() if figure.create_figure().axes[0].has_data()
    ] == titles


def test_sampled_silhouettes_say_so():
    *_, figure = cluster_table(make_blobs(12_000, 2, 2)[0], 2).build_figures()
    assert "of the 12,000 rows" in figure.caption
    assert [np.ptp(band.get_data().edges) for band in figure.create_figure().axes[0].patches] == [6000, 6000]
