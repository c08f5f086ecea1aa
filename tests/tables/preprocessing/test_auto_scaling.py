import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulo import cluster_table, load, save
from cumulo.tables.preprocessing.features import prepare_features
from cumulo.tables.reading.reader import read_table


def to_frame(values):
    return pl.DataFrame(values, schema=[f"x{index}" for index in range(values.shape[1])], orient="row")


def fit_scaling(values, **options):
    return prepare_features(read_table(to_frame(values)), **options).scaling


def make_lognormal_groups():
    means = np.repeat([1, 3.5, 6], [600, 300, 100])[:, None]
    return np.exp(np.random.default_rng(0).normal(means, 0.45, (1000, 2)))


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([30, 300, 30_000]))
def test_auto_equals_standard_on_regular_columns(seed, row_count):
    rng = np.random.default_rng(seed)
    ratings = rng.choice([1, 2, 3, 4, 5], row_count, p=[0.55, 0.2, 0.1, 0.1, 0.05])
    groups = rng.normal(size=row_count) + 30 * (np.arange(row_count) % 6 == 0)
    values = np.c_[
        rng.normal(size=row_count), rng.random(row_count), np.arange(row_count) % 2, ratings, groups
    ]
    auto, standard = (fit_scaling(values, scale=scale) for scale in ("auto", "standard"))
    np.testing.assert_array_equal(auto.transform(values), standard.transform(values))


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("weight", [None, "x2"])
def test_small_group_outside_the_sample_is_not_capped(sign, weight):
    rng = np.random.default_rng(0)
    values = np.c_[rng.normal(size=(100_000, 2)), np.full(100_000, 0.3)]
    indices = np.arange(len(values), dtype=float)
    unsampled = np.setdiff1d(indices, read_table(to_frame(indices[:, None])).sample.numbers("x0")).astype(int)
    values[unsampled[:30], 0] += sign * 100
    values[unsampled[:3], 1] += sign * 200
    values[unsampled[-1], 0] = sign * 1e6
    group_warp, outlier_warp = fit_scaling(values, columns=["x0", "x1"], weight=weight).warps.values()
    assert 100 < sign * group_warp.transform(sign * 1e6) < 105
    assert sign * outlier_warp.transform(sign * 200) < 4


def test_rare_values_in_another_unit_stay_separate_without_erasing_their_column():
    values = np.random.default_rng(0).normal(50, 10, (50_000, 1))
    values[:25] *= 1000
    scaled = fit_scaling(values).transform(values)
    assert scaled[:25].min() > 30
    assert scaled[25:].std() > 0.4


def test_skewed_groups_are_recovered_and_reported_in_original_units(tmp_path):
    values = make_lognormal_groups()
    result = cluster_table(to_frame(values), 3)
    assert result.sizes.tolist() == [600, 300, 100]
    np.testing.assert_allclose(result.centers, [values[result.labels == label].mean(0) for label in range(3)])
    assert "logarithmic scale: x0, x1" in " ".join(result.report().split())
    save(result, tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    np.testing.assert_array_equal(model.label(to_frame(values[::-7])).distances, result.distances[::-7])
    np.testing.assert_array_equal(model.cluster_centers_, result.centers)
    np.testing.assert_array_equal(cluster_table(to_frame(values), start_model=model).labels, result.labels)


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (100, -5000)])
def test_scaled_values_do_not_depend_on_units(unit, offset):
    values = make_lognormal_groups()
    values[:2] *= 1e6
    converted = values * unit + offset
    np.testing.assert_allclose(
        fit_scaling(converted).transform(converted), fit_scaling(values).transform(values), atol=1e-7
    )


@pytest.mark.parametrize("signs", [[-1], [-1, 1]])
def test_long_left_tail_is_compressed(signs):
    rng = np.random.default_rng(0)
    values = np.exp(2 * rng.normal(size=(500, 1))) * rng.choice(signs, (500, 1))
    assert np.abs(fit_scaling(values).transform(values)).max() < 4.5


def test_integer_weights_equal_repeated_rows():
    values, weights = make_lognormal_groups(), np.random.default_rng(1).integers(4, size=1000)
    values[:3, 0] *= 1e5
    weighted, repeated = (
        fit_scaling(np.c_[values, weights], weight="x2"),
        fit_scaling(values.repeat(weights, 0)),
    )
    np.testing.assert_allclose(weighted.transform(values), repeated.transform(values), atol=1e-9)


def test_outliers_get_no_cluster_but_are_flagged_as_far_in_new_rows():
    values = np.random.default_rng(0).normal(size=(400, 2)) + 8 * (np.arange(400) % 2)[:, None]
    values[0], values[1, 1] = (500, 0), 900
    result = cluster_table(to_frame(values), 2)
    assert result.sizes.min() >= 199
    assert "Outliers capped" in result.report()
    labelled = result.model.label(to_frame(np.array([[0.0, 0], [500, 0], [5000, 0]]))).frame()
    assert labelled["far"].to_list() == [False, False, True]


@pytest.mark.parametrize(
    ("small_count", "distance", "width"), [(15, 10, 2), (15, 12, 1), (5, 1000, 3), (30, 8, 2)]
)
def test_small_separated_group_survives(small_count, distance, width):
    values = np.random.default_rng(0).normal(size=(1000, 3))
    values[:small_count, :width] += distance
    result = cluster_table(to_frame(values))
    assert np.flatnonzero(result.labels == result.labels[0]).tolist() == list(range(small_count))


@pytest.mark.parametrize("amounts", [1, np.geomspace(1, 1e4, 300)])
def test_rare_flag_does_not_outweigh_measurements(amounts):
    is_flagged = np.arange(300) % 20 == 0
    result = cluster_table(
        to_frame(np.c_[np.random.default_rng(0).normal(size=(300, 3)), is_flagged * amounts])
    )
    assert result.structure.structure_type != "natural"
    assert len(set(result.labels[is_flagged])) > 1
