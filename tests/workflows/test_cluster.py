import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulo import InputError, cluster_table
from tests.profiles import assert_profiles_match


def make_blobs(n=90, d=3, missing_fraction=0.0, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % 3
    values = 12 * rng.permuted(np.tile([[0.0], [1], [2]], d), axis=0)[truth] + rng.normal(size=(n, d))
    values[rng.random((n, d)) < missing_fraction] = np.nan
    return pl.DataFrame(values, schema=[f"x{column}" for column in range(d)]), truth


def is_same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def test_output_frame_keeps_its_type_and_row_alignment():
    frame, truth = make_blobs()
    native = frame.to_pandas().set_axis(np.arange(90)[::-1] // 2)
    native.iloc[5] = np.nan
    before = native.copy()
    labelled = cluster_table(native, 3).frame
    assert isinstance(labelled, pd.DataFrame)
    pd.testing.assert_frame_equal(labelled[list(native)], before)
    pd.testing.assert_frame_equal(native, before)
    assert np.flatnonzero(labelled["cluster"].isna()).tolist() == [5]
    assert is_same_partition(labelled["cluster"].dropna(), np.delete(truth, 5))
    assert cluster_table(frame, 3).frame.columns == [*frame.columns, "cluster", "distance"]


def test_identifiers_and_na_text_are_written_unchanged(tmp_path):
    lines = [
        "code,region,x",
        "0877076,NA,1.0",
        "0877077,EU,1.25",
        "0100000,NA,",
        "0977000,NA,9.50",
        "0000001,EU,9.75",
    ]
    (tmp_path / "in.csv").write_text("\n".join(lines) + "\n")
    result = cluster_table(tmp_path / "in.csv", 2)
    result.write(tmp_path / "out.csv")
    written = [line.rsplit(",", 2) for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert result.columns == ["x"]
    assert [cells[0] for cells in written] == lines
    assert [cells[1] for cells in written] == ["cluster", "1", "1", "", "2", "2"]


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize("unit", [1e-200, 1e-3, 1e200])
def test_scaled_results_do_not_depend_on_units(scale, unit):
    frame, _ = make_blobs()
    first = cluster_table(frame, 3, scale=scale)
    second = cluster_table(frame.with_columns(pl.col("x1") * unit), 3, scale=scale)
    assert (first.labels == second.labels).all()
    assert second.sse == pytest.approx(first.sse)
    np.testing.assert_allclose(second.centers, first.centers * [1, unit, 1])
    assert "x1" in str(second)


def test_unscaled_values_at_the_ends_of_the_range():
    frame, truth = make_blobs()
    assert is_same_partition(cluster_table(frame * 1e-200, 3, scale="none").labels, truth)
    with pytest.raises(InputError, match="too large to compute with"):
        cluster_table(frame * 1e200, 3, scale="none")
    with pytest.raises(InputError, match=r"'x' of the table has -1\.5e\+308 in row 2"):
        cluster_table(pl.DataFrame({"x": [1e308, -1.5e308, 0]}), 2, scale="minmax")


@pytest.mark.parametrize("missing_fraction", [0, 0.15])
def test_weights_equal_repeated_rows(missing_fraction):
    frame, _ = make_blobs(missing_fraction=missing_fraction)
    weights = np.random.default_rng(1).integers(0, 4, len(frame))
    frame = frame.with_columns(kind=pl.Series(["a", "b", "b"] * 30))
    weighted = cluster_table(frame.with_columns(w=weights), 3, weight="w")
    repeated = cluster_table(frame[np.repeat(np.arange(len(frame)), weights)], 3)
    for name in ("centers", "within_ss", "total_ss", "average_distance", "maximum_distance", "weights"):
        np.testing.assert_allclose(weighted.as_json()[name], repeated.as_json()[name])
    assert_profiles_match(weighted, repeated)


@given(st.integers(0, 1000), st.integers(1, 5), st.sampled_from([0.05, 0.3, 0.6]))
def test_fit_with_missing_values_is_a_fixed_point_over_observed_cells(seed, k, missing_fraction):
    frame, _ = make_blobs(40, 4, missing_fraction, seed)
    result = cluster_table(frame, k, scale="none")
    values, observed = frame.to_numpy(), frame.select(pl.all().is_not_nan()).to_numpy()
    kept = observed.any(1)
    assert ((result.labels >= 0) == kept).all()
    assert result.gaps == ((~observed[kept]).sum(), (~observed[kept].all(1)).sum(), (~kept).sum())

    values, observed, labels = values[kept], observed[kept], result.labels[kept]
    squared = np.nansum((values[:, None] - result.model.centers) ** 2, axis=2)
    assert (labels == squared.argmin(1)).all()
    np.testing.assert_allclose(result.distances[kept] ** 2, squared.min(1) * 4 / observed.sum(1))
    assert result.sse == pytest.approx(squared.min(1).sum())
    means = pd.DataFrame(values).groupby(labels).mean().to_numpy()
    np.testing.assert_allclose(result.centers, means)
    counts = pd.DataFrame(observed).groupby(labels).sum().to_numpy()
    between = np.nansum(counts * (means - np.nanmean(values, 0)) ** 2)
    assert result.between_sum_of_squares == pytest.approx(between, abs=1e-8)


@pytest.mark.parametrize("fuzzy", [False, True])
def test_groups_are_found_with_few_complete_rows(fuzzy):
    frame, truth = make_blobs(300, 10, missing_fraction=0.4)
    result = cluster_table(frame, fuzzy=fuzzy)
    assert result.k == 3
    assert is_same_partition(result.labels, truth)


@pytest.mark.parametrize(("k", "d", "missing_fraction"), [(10, 6, 0.3), (10, 10, 0.6), (20, 8, 0.4)])
def test_search_accounts_for_missing_values(k, d, missing_fraction):
    rng = np.random.default_rng(1)
    centers = 8 * rng.normal(size=(k, d))
    values = centers[np.arange(100 * k) % k] + rng.normal(size=(100 * k, d))
    values[rng.random(values.shape) < missing_fraction] = np.nan
    result = cluster_table(values, k)
    assert result.sse <= np.nansum((values[:, None] - centers) ** 2, axis=2).min(1).sum()
    assert (np.diff(result.sizes) <= 0).all()


def test_countries_with_no_values_get_no_label(data):
    result = cluster_table(data / "tables" / "worldbank_fertility.csv", 4)
    values = np.column_stack([result.features.table.numbers(name) for name in result.columns])
    assert all(name.isdecimal() for name in result.columns)
    assert "no values" in result.choice.left_out.values()
    assert 0 < result.gaps.empty_rows == (result.labels < 0).sum()
    assert (np.isnan(values).all(1) == (result.labels < 0)).all()


def test_cosine_groups_by_direction_and_reports_means():
    lengths = np.geomspace(1, 1000, 20)[:, None]
    values = np.vstack([lengths * [1, 0.1], lengths[:15] * [0.1, 1]])
    result = cluster_table(values, 2, metric="cosine")
    np.testing.assert_allclose(result.centers, [values[:20].mean(0), values[20:].mean(0)])
    assert result.sse == pytest.approx(0, abs=1e-20)
    assert result.model.predict(np.array([[0.001, 0.02]])).tolist() == [1]


def test_a_partition_may_count_from_zero_or_hold_names():
    frame, truth = make_blobs()
    assert (cluster_table(frame.with_columns(g=truth), 3, start_partition="g").labels == truth).all()
    names = pl.Series(["c", "a", "b"]).gather(truth)
    assert (cluster_table(frame.with_columns(g=names), start_partition="g").labels == (truth + 2) % 3).all()


def test_random_state_is_read_as_by_the_estimators():
    X = np.random.default_rng(0).random((300, 4))

    def fit_centers(random_state):
        return cluster_table(X, 9, effort=0, random_state=random_state).model.centers.tobytes()

    assert fit_centers(1) == fit_centers(1) != fit_centers(2)
    assert fit_centers(np.random.RandomState(1)) == fit_centers(np.random.RandomState(1))
    with pytest.raises(InputError, match="random_state"):
        fit_centers(-1)
