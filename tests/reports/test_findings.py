import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

from cumulo import InputError, cluster_table, load, save
from cumulo.reports.text import format_percent

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"
NAMES = ["Economy", "=1+1", "<b>Muscle</b>"]


@pytest.fixture(scope="module")
def cars():
    return cluster_table(EXAMPLES / "cars.csv", 3, label_column="model", cluster_names=NAMES)


@pytest.mark.parametrize("k", [2, 6, 12])
def test_terminal_summary_fits_one_screen(k):
    lines = cluster_table(EXAMPLES / "cars.csv", k).report().splitlines()
    assert lines[0] == f"cars.csv: 406 rows in {k} clusters"
    assert lines.index("Decision rules") <= 24
    assert max(map(len, lines)) <= 80


def test_small_table_lists_all_members_by_name():
    result = cluster_table(EXAMPLES / "cereals.csv", exclude="clase", scale="none", start_rows=range(1, 7))
    listed = [
        {member["name"] for member in profile["members"]} for profile in result.as_json()["cluster_profiles"]
    ]
    assert listed == [set(result.frame.filter(cluster=cluster)["Cereal"]) for cluster in range(1, 7)]
    assert all(name in " ".join(result.report().split()) for name in result.frame["Cereal"])


def test_page_leads_with_cards_and_ends_with_method(cars):
    page = cars._repr_html_()
    landmarks = [
        "406 rows in 3 clusters",
        "Stability is",
        'class="card"',
        'class="shaded',
        "<img",
        ">Method<",
    ]
    positions = [page.index(landmark) for landmark in landmarks]
    assert positions == sorted(positions)
    assert page.count('class="card"') == 3
    assert "<b>" not in page


def test_map_shows_cluster_names_members_and_loadings(cars):
    ax = next(cars.build_figures()).create_figure().axes[0]
    texts = {text.get_text() for text in ax.texts}
    assert {"mpg", "horsepower"} <= texts
    assert (
        len(texts & {member.name for members in cars.description.members for member in members.unusual}) >= 3
    )
    assert "Economy" in ax.get_legend().get_texts()[0].get_text()


def test_cluster_names_survive_saving_predicting_and_refitting(cars, tmp_path):
    save(cars, tmp_path / "model.json")
    scored = load(tmp_path / "model.json").label(EXAMPLES / "cars.csv").frame()
    assert scored["cluster_name"].to_list() == [NAMES[label] for label in cars.labels]
    assert cars.frame["cluster_name"].equals(scored["cluster_name"])
    refit = cluster_table(cars.frame, start_model=tmp_path / "model.json")
    assert list(refit.cluster_names) == NAMES
    assert "cluster_name" not in json.dumps(refit.as_json()["cluster_profiles"])


@pytest.mark.parametrize(
    ("names", "message"), [("a,b", "2 names.*3 clusters"), ("a,a,b", "distinct"), ("a,,b", "empty")]
)
def test_invalid_cluster_names_raise(names, message):
    with pytest.raises(InputError, match=message):
        cluster_table(pl.DataFrame({"x": [1.5, 2.5, 9.5, 20.5]}), 3, cluster_names=names)


def test_workbook_has_summary_sheet_after_data(cars, tmp_path):
    cars.write(tmp_path / "out.xlsx")
    data, summary = openpyxl.load_workbook(tmp_path / "out.xlsx").worksheets
    rows = {row[0]: row[1:] for row in summary.values}
    assert data.max_row == 407
    assert rows["1 Economy"][0] == cars.sizes[0]
    assert rows["mpg"][3] == pytest.approx(cars.frame["mpg"].mean())
    assert all(cell.data_type != "f" for sheet in (data, summary) for row in sheet for cell in row)


def test_percent_is_not_rounded_to_all_or_none():
    assert [format_percent(value, 0) for value in (0, 0.004, 0.996, 1)] == ["0%", "<1%", ">99%", "100%"]


def test_logarithmic_axis_has_ticks_in_original_units():
    rng = np.random.default_rng(0)
    result = cluster_table(pl.DataFrame({"spend": rng.lognormal(5, 2, 300), "age": rng.normal(size=300)}), 2)
    ax, warp = next(result.build_figures()).create_figure().axes[0], result.model.scaling.warps[0]
    values = np.array([float(tick.get_text().replace(",", "")) for tick in ax.get_xticklabels()])
    assert {100, 1000} <= set(values)
    np.testing.assert_allclose(warp.inverse_transform(ax.get_xticks()), values, atol=1e-9)


def test_clusters_that_differ_in_degree_get_distinct_descriptions():
    frame = pl.DataFrame({"x": np.repeat([0.5, 10.5, 20.5], [200, 20, 10])})
    descriptions = [
        profile["description"] for profile in cluster_table(frame, 3).as_json()["cluster_profiles"]
    ]
    assert descriptions == ["low x", "high x (10.5)", "high x (20.5)"]


def test_clusters_of_vectors_are_described_by_typical_row():
    vectors = np.random.default_rng(0).normal(size=(20, 64)) + np.repeat([3, -3], 10)[:, None]
    result = cluster_table(pl.DataFrame({"text": [f"note {index}" for index in range(20)], "v": vectors}), 2)
    profile = result.as_json()["cluster_profiles"][0]
    assert profile["description"] == f"like {profile['typical'][0]['name']}"
