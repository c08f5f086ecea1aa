"""Size limits and coordinates through `cluster_table`, the command line, saved models and SQL."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics.pairwise import haversine_distances

import cumulo
from cumulo import InputError, cluster_table
from cumulo.cli.main import run
from tests.persistence.test_sql import assert_query_matches_predict, connection  # noqa: F401 (a fixture)

rng = np.random.default_rng(0)
TABLE = pl.DataFrame(
    rng.normal(size=(200, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], [120, 50, 30], 0), ["x", "y"]
)


def make_positions(centers, sizes, spreads):
    positions = (
        np.repeat(centers, sizes, 0) + np.random.default_rng(0).uniform(-1, 1, (sum(sizes), 2)) * spreads
    )
    return pl.DataFrame({"lon": (positions[:, 1] + 180) % 360 - 180, "lat": positions[:, 0]})


PACIFIC = make_positions([[-17, 180], [-14, -171], [-21, 166]], [90, 40, 20], 1)
ARCTIC = make_positions([[89.5, 0], [84, 100]], [60, 40], np.repeat([[0.4, 180], [0.4, 4]], [60, 40], 0))


def compute_kilometers(first, second):
    return 6371.0088 * haversine_distances(np.radians(first), np.radians(second))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("memory", [None, "1MB"])
def test_output_report_and_json_describe_the_limited_clusters(metric, memory, tmp_path):
    table = pl.concat([TABLE[:3], TABLE.clear(2), TABLE[3:], *[TABLE[:1]] * 100]).with_columns(
        note=pl.lit("a" * 2000)
    )
    table.write_csv(tmp_path / "in.csv")
    result = cluster_table(tmp_path / "in.csv", 4, balanced=True, scale="none", metric=metric, memory=memory)
    labels, record = result.labels, result.as_json()
    assert np.bincount(labels + 1).tolist() == [2, 75, 75, 75, 75]
    assert record["sizes"] == record["size_min"] == record["size_max"] == [75] * 4
    values = table.select("x", "y").to_numpy()
    np.testing.assert_allclose(result.centers, [values[labels == label].mean(0) for label in range(4)])
    assert result.sse == pytest.approx(np.nansum(result.distances**2))
    assert "exactly 75 rows" in " ".join(result.report().split())


@pytest.mark.parametrize(
    ("k", "limits", "expected"),
    [
        ("auto", {"size_max": 150}, 3),
        ("auto", {"size_max": 45}, 5),
        ("auto", {"size_min": 70}, 2),
        ("2-4", {"size_max": 60}, 4),
        ("auto", {"size_max": [20, 200]}, 2),
    ],
)
def test_chosen_k_is_the_nearest_that_the_limits_allow(k, limits, expected):
    result = cluster_table(TABLE, k, **limits)
    assert result.k == expected
    assert (result.sizes >= limits.get("size_min", 1)).all()
    assert (result.sizes <= limits.get("size_max", 200)).all()


def test_command_saves_a_model_that_predicts_and_refits_with_the_limits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("old.csv")
    TABLE[::2].write_csv("new.csv")
    records = []
    for arguments in (
        "cluster old.csv -k 3 --size-min 30 --size-max 70 --model model.json",
        "predict model.json old.csv",
        "cluster new.csv --start-model model.json",
    ):
        with pytest.raises(SystemExit, match="0"):
            run([*arguments.split(), "--json"])
        records.append(json.loads(capsys.readouterr().out))
    assert records[0]["sizes"] == records[1]["sizes"] == [70, 70, 60]
    assert min(records[2]["sizes"]) == 30


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TABLE, {"balanced": True}),
        (TABLE, {"balanced": True, "metric": "cosine"}),
        (PACIFIC, {"coordinates": "lat,lon"}),
        (ARCTIC, {"coordinates": "lat,lon", "size_max": 27}),
    ],
)
def test_saved_model_and_sql_give_the_fitted_labels(table, options, tmp_path, connection):  # noqa: F811
    result = cluster_table(table, 4, **options)
    cumulo.save(result, tmp_path / "model.json")
    model = cumulo.load(tmp_path / "model.json")
    np.testing.assert_array_equal(model.predict(table), result.labels)
    np.testing.assert_array_equal(model.cluster_centers_.round(9), result.model.cluster_centers_.round(9))
    if options.get("metric") is None:
        table = pl.concat([table, table[::9].with_columns(pl.lit(None, pl.Float64).alias(table.columns[0]))])
    assert_query_matches_predict(connection, model, table)


@pytest.mark.parametrize(("table", "sizes"), [(PACIFIC, [90, 40, 20]), (ARCTIC, [60, 40])])
def test_coordinates_cluster_across_the_date_line_and_the_pole(table, sizes):
    result = cluster_table(table, coordinates=["lat", "lon"])
    assert result.sizes.tolist() == sizes
    distances = compute_kilometers(table.select("lat", "lon").to_numpy(), result.centers)
    np.testing.assert_array_equal(result.labels, distances.argmin(1))
    np.testing.assert_allclose(result.distances, distances.min(1))
    np.testing.assert_allclose(result.center_distances, compute_kilometers(result.centers, result.centers))
    assert result.sse == pytest.approx((distances.min(1) ** 2).sum())
    assert result.distances.max() < 200


def test_map_has_a_true_aspect_and_no_seam_at_the_date_line():
    ax = cluster_table(PACIFIC, 3, coordinates="lat,lon").plot()
    assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(17.5)), rel=0.01)
    assert np.ptp(ax.get_xlim()) < 40
    assert cluster_table(ARCTIC, 2, coordinates="lat,lon").plot().get_aspect() == 1


def test_coordinates_take_weights_starts_and_refits():
    table = PACIFIC.with_columns(w=pl.int_range(150) % 3, lat=pl.when(pl.int_range(150) != 5).then("lat"))
    result = cluster_table(table, coordinates="lat,lon", weight="w", start_rows=[150, 100, 1])
    assert (result.sizes.tolist(), result.labels[5]) == ([20, 40, 89], -1)
    np.testing.assert_allclose(cluster_table(table, start_model=result.model).centers, result.centers)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"k": 3, "size_max": 60}, "3 x 60 = 180 rows, but there are 200"),
        (TABLE, {"k": "2-3", "size_max": 60}, "but there are 200"),
        (TABLE, {"size_min": 101, "size_max": 199}, "2 x 101 = 202"),
        (TABLE, {"balanced": True, "size_min": 1}, "--balanced sets both"),
        (TABLE, {"balanced": True, "fuzzy": True}, "Leave out --fuzzy"),
        (TABLE.with_columns(w=1), {"balanced": True, "weight": "w"}, "Leave out --weight"),
        (TABLE.with_columns(x=pl.when(pl.col("x") > -2).then("x")), {"balanced": True}, "most in column 'x'"),
        (PACIFIC, {"coordinates": "lon,lat"}, "'lon' .* in row 1, but a latitude"),
        (PACIFIC, {"coordinates": "lat"}, "two columns"),
        (PACIFIC, {"coordinates": "lat,lon", "exclude": "lat"}, "two columns"),
        (PACIFIC, {"coordinates": "lat,lon", "scale": "standard"}, "Leave out --metric, --scale"),
        (PACIFIC, {"coordinates": "lat,lon", "columns": "lat"}, "Leave out --columns"),
    ],
)
def test_unsupported_options_are_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        cluster_table(table, **options)
