import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

import cumulo
from cumulo import ConstrainedKMeans, InputError, KMeans
from cumulo.kernels.jit import threads
from tests import oracle

X = make_blobs([300, 150, 100, 50], 3, random_state=0)[0]


def select_unweighted_checks(estimator):
    names = ["check_sample_weights_" + name for name in ("list", "not_an_array", "not_overwritten", "shape")]
    names += ["check_sample_weights_pandas_series", "check_all_zero_sample_weights_error"]
    return dict.fromkeys(
        [*names, *(f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))],
        "weights are refused",
    )


@parametrize_with_checks([ConstrainedKMeans(2, size_min=1)], expected_failed_checks=select_unweighted_checks)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("effort", [0, 1])
@pytest.mark.parametrize(
    "limits",
    [{"size_min": 100, "size_max": 100}, {"size_max": 110}, {"size_min": 90}, {"size_max": [400, *[50] * 5]}],
)
def test_fit_is_a_fixed_point_within_the_limits(limits, effort, metric):
    model = ConstrainedKMeans(6, **limits, effort=effort, metric=metric, tol=0, random_state=0).fit(X)
    values = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    sums, sizes = oracle.compute_sums(values, model.labels_, 6)
    assert (sizes >= limits.get("size_min", 1)).all()
    assert (sizes <= limits.get("size_max", 600)).all()
    np.testing.assert_array_equal(model.cluster_weights_, sizes)
    divisors = np.linalg.norm(sums, axis=1) if metric == "cosine" else sizes
    np.testing.assert_allclose(model.cluster_centers_, sums / divisors[:, None], atol=1e-12)
    assert model.converged_
    assert model.inertia_ == pytest.approx(((values - model.cluster_centers_[model.labels_]) ** 2).sum())
    assert model.score(X) == pytest.approx(-model.inertia_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(
        (model.transform(X) ** 2 + model.distance_offsets_).argmin(1), model.labels_
    )


def test_limits_that_do_not_bind_give_the_unconstrained_fit():
    model = ConstrainedKMeans(4, size_min=10, size_max=500, random_state=0).fit(X)
    np.testing.assert_array_equal(model.labels_, KMeans(4, random_state=0).fit(X).labels_)
    assert not model.distance_offsets_.any()


@pytest.mark.parametrize("scale", [1e-120, 1e-6, 1e6, 1e120, 1e-200, 1e200])
def test_partition_is_the_same_at_any_scale(scale):
    expected = ConstrainedKMeans(4, size_max=160, init=X[:4], tol=0).fit(X).labels_
    model = ConstrainedKMeans(4, size_max=160, init=X[:4] * scale, tol=0).fit(X * scale)
    np.testing.assert_array_equal(model.labels_, expected)
    if 1e-150 < scale < 1e150:
        np.testing.assert_array_equal(model.predict(X * scale), expected)
    else:
        with pytest.raises(InputError, match="Rescale X"):
            model.predict(X * scale)


@pytest.mark.parametrize("outlier", [1e10, 1e12])
@pytest.mark.parametrize("limits", [{"size_max": 55}, {"size_min": 30}, {"size_min": 50, "size_max": 50}])
def test_an_outlier_leaves_the_other_clusters_exact(outlier, limits):
    values = np.random.default_rng(5).normal(size=(300, 3))
    values[0] = outlier
    model = ConstrainedKMeans(6, **limits, random_state=1).fit(values)
    is_near = model.labels_ != model.labels_[0]
    costs = oracle.compute_squared_distances(values[is_near], model.cluster_centers_[model.labels_[is_near]])
    assert costs.trace() == pytest.approx(costs[linear_sum_assignment(costs)].sum(), rel=1e-9)
    np.testing.assert_array_equal(model.predict(values), model.labels_)


def test_duplicates_are_split_to_meet_the_limits():
    values = np.repeat([[0.1, 0.3], [5.7, 0.3]], [3000, 1000], 0)
    model = ConstrainedKMeans(4, size_max=1000, tol=0, random_state=0).fit(values)
    assert (model.cluster_weights_.tolist(), model.converged_) == ([1000] * 4, True)
    assert model.inertia_ < 1e-20


def test_a_rare_distant_group_keeps_its_cluster_under_a_maximum():
    values = make_blobs([9000, 3], centers=[[0, 0], [1e4, 0]], random_state=0)[0]
    values[:, 1] **= 3
    assert ConstrainedKMeans(4, size_max=3500, random_state=0).fit(values).cluster_weights_[-1] == 3


def test_the_search_moves_centers_to_where_the_rows_are():
    centers, spreads = [[0, 0], [100, 0], [0, 100]], [0.1, 8, 8]
    values, groups = make_blobs([600, 200, 200], centers=centers, cluster_std=spreads, random_state=0)
    labels = ConstrainedKMeans(10, size_max=100, random_state=0).fit_predict(values)
    assert len(set(zip(labels, groups, strict=True))) == 10


def test_large_fit_holds_no_rows_by_clusters_array_and_ignores_the_thread_count():
    values = np.random.default_rng(0).random((15_000, 2))
    model = ConstrainedKMeans(150, size_max=100, init=values[:150], max_iter=2)
    with threads.use_threads(1):
        expected = clone(model).fit(values)
    with threads.use_threads(3):
        tracemalloc.start()
        model.fit(values).predict(values)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 3 * 150 * len(values)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("size_max", [160, [200, 200, 100, 100]])
def test_saved_model_predicts_with_its_offsets(size_max, tmp_path):
    model = ConstrainedKMeans(4, size_max=size_max, random_state=0).fit(X)
    cumulo.save(model, tmp_path / "model.json")
    loaded = cumulo.load(tmp_path / "model.json")
    assert type(loaded) is ConstrainedKMeans
    np.testing.assert_array_equal(loaded.size_max, size_max)
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)


@pytest.mark.parametrize(
    ("options", "values", "weights", "message"),
    [
        ({"size_min": 151}, X, None, "4 x 151 = 604 rows, but there are only 600"),
        ({"size_max": 149}, X, None, "4 x 149 = 596 rows, but there are 600"),
        ({"size_max": [1, 2, 3, 4]}, X, None, r"1 \+ 2 \+ 3 \+ 4 = 10 rows"),
        ({"size_min": [9, 1, 1, 1], "size_max": [5, 600, 600, 600]}, X, None, "9 > 5 at index 0"),
        ({"size_max": [600, 600]}, X, None, "one for each of the 4 clusters"),
        ({"size_max": 0.5}, X, None, "size_max must be an integer >= 1"),
        ({"size_min": -1}, X, None, "size_min must be an integer >= 0"),
        ({"size_min": np.nan}, X, None, "size_min must be an integer"),
        ({"size_min": "ten"}, X, None, "size_min must be a number of rows"),
        ({"size_max": 200}, X, np.ones(600), "cannot be combined with weights"),
        ({"size_max": 200}, sparse.eye_array(600, 5000), None, "dense"),
    ],
)
def test_unsupported_input_error_names_the_cause(options, values, weights, message):
    with pytest.raises(InputError, match=message):
        ConstrainedKMeans(4, **options).fit(values, sample_weight=weights)
