"""The guarantees of every fit, on ordinary input and on input that other tools get wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from cumulo import InputError, KMeans
from tests import oracle

parametrize_efforts = pytest.mark.parametrize("effort", [0, 1])


def make_groups(centers, size, sd, seed=0):
    true_labels = np.repeat(np.arange(len(centers)), size)
    rows = np.asarray(centers, float)[true_labels]
    return rows + sd * np.random.default_rng(seed).normal(size=rows.shape), true_labels


def assert_consistent(model, X, weights=1.0):
    np.testing.assert_array_equal(model.labels_, oracle.compute_labels(X, model.cluster_centers_))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(
        oracle.compute_inertia(X, model.cluster_centers_, weights), rel=1e-12, abs=0
    )
    assert model.cluster_centers_.dtype == np.float64


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    n=st.sampled_from([12, 200, 7000]),
    d=st.integers(1, 6),
    k=st.integers(1, 12),
    init=st.sampled_from(["k-means++", "random", "uniform", "partition", "first"]),
    effort=st.sampled_from([0, 1]),
    max_iter=st.sampled_from([1, 3, 300]),
    rounded=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_labels_inertia_and_flags_match_the_oracle(n, d, k, init, effort, max_iter, rounded, weighted, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)).round(0 if rounded else 9)
    weights = np.append(rng.integers(0, 5, n - 1), 1.0) if weighted else np.ones(n)
    n_init = 1 if init == "first" else 2
    model = KMeans(k, init=init, n_init=n_init, effort=effort, max_iter=max_iter, tol=0, random_state=seed)
    model.fit(X, sample_weight=weights if weighted else None)
    assert_consistent(model, X, weights)
    sums, sizes = oracle.compute_sums(X, model.labels_, k, weights)
    np.testing.assert_array_equal(model.cluster_weights_, sizes)
    assert np.count_nonzero(sizes) == min(k, len(np.unique(X[weights > 0], axis=0)))
    assert 1 <= model.n_iter_ <= max_iter
    non_empty = sizes > 0
    max_difference = np.abs(
        model.cluster_centers_[non_empty] - sums[non_empty] / sizes[non_empty, None]
    ).max()
    assert model.converged_ == (max_difference < 1e-14)


@pytest.mark.parametrize(("n", "d", "k"), [(500, 2, 5), (1500, 12, 30), (600, 80, 20)])
@pytest.mark.parametrize("integer_valued", [False, True])
def test_fit_from_given_centers_matches_the_oracle(n, d, k, integer_valued):
    X = np.random.default_rng(d).normal(size=(n, d)) * 6
    X = X.round() if integer_valued else X
    start = np.random.default_rng(0).permutation(np.unique(X, axis=0))[:k]
    centers, labels, n_iter = oracle.run_lloyd(X, start)
    model = KMeans(k, init=start, tol=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, centers)
    np.testing.assert_array_equal(model.labels_, labels)
    assert (model.n_iter_, model.converged_) == (n_iter, True)
    assert not KMeans(k, init=start, tol=0, max_iter=2).fit(X).converged_


@parametrize_efforts
def test_offset_data_has_no_cancellation(effort):
    coordinates, true_labels = make_groups([[48.85, 2.35], [48.86, 2.35], [48.85, 2.36]], 300, 0.0005)
    for X in (
        coordinates.astype(np.float32),
        make_groups([[1.7e9], [1.7e9 + 10], [1.7e9 + 20]], 300, 0.5)[0],
    ):
        model = KMeans(3, effort=effort, random_state=0).fit(X)
        assert adjusted_rand_score(model.labels_, true_labels) == 1
        assert_consistent(model, X)
        np.testing.assert_allclose(
            model.transform(X) ** 2, oracle.compute_squared_distances(X, model.cluster_centers_)
        )


def test_long_sums_are_exact():
    X = np.repeat(np.float32([[10.1, 0], [200.7, 0]]), 1_000_000, 0)
    model = KMeans(2, random_state=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, X[[0, -1]])
    assert model.inertia_ == 0


@parametrize_efforts
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [
        (np.float32, 1e30),
        (np.float32, 1e-30),
        *((np.float64, 10.0**power) for power in (120, -120, 300, -300)),
    ],
)
def test_extreme_magnitudes_give_the_same_partition(dtype, factor, effort):
    X, true_labels = make_groups([[0, 0], [10, 0], [0, 10]], [50, 40, 30], 0.5)
    plain = KMeans(3, effort=effort, random_state=0).fit(X)
    scaled = (X * factor).astype(dtype)
    model = KMeans(3, effort=effort, random_state=0).fit(scaled)
    np.testing.assert_array_equal(model.labels_, true_labels)
    np.testing.assert_array_equal(model.predict(scaled), true_labels)
    np.testing.assert_allclose(model.cluster_centers_ / factor, plain.cluster_centers_, atol=1e-5)
    np.testing.assert_allclose(model.transform(scaled) / factor, plain.transform(X), atol=1e-5)


@pytest.mark.parametrize("outlier_value", [9999, 1e12, 9.97e36])
def test_outlier_does_not_affect_other_clusters(outlier_value):
    X = np.random.default_rng(0).random((400, 2))
    with_outlier = np.vstack([X, [outlier_value, outlier_value]])
    plain = KMeans(6, init=X[:6]).fit(X)
    model = KMeans(7, init=with_outlier[[0, 1, 2, 3, 4, 5, 400]]).fit(with_outlier)
    assert model.n_iter_ == plain.n_iter_ > 3
    np.testing.assert_array_equal(model.cluster_centers_[:6], plain.cluster_centers_)
    best = KMeans(6, random_state=0).fit(X).inertia_
    assert KMeans(7, random_state=0).fit(with_outlier).inertia_ == pytest.approx(best, rel=0.01)


def test_outlier_inside_a_cluster_does_not_stop_the_fit_early():
    X = np.vstack([np.random.default_rng(0).random((100_000, 2)), [999, 999]])
    loose, exact = (KMeans(7, init=X[:7], tol=tol).fit(X) for tol in (1e-4, 0))
    assert adjusted_rand_score(loose.labels_, exact.labels_) > 0.7
    assert loose.n_iter_ > 10


def test_zero_weight_row_attracts_no_center():
    X = np.array([[0.0], [1], [10], [11], [500]])
    model = KMeans(2, init=[[5], [-900]]).fit(X, sample_weight=[1, 1, 1, 1, 0])
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 10.5]


def test_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(400, 3)), rng.integers(0, 5, 400)
    weighted = KMeans(6, init=X[:6]).fit(X, sample_weight=weights)
    repeated = KMeans(6, init=X[:6]).fit(np.repeat(X, weights, 0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-14)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-13)


@pytest.mark.parametrize("start", [[[0, 0], [10, 0], [1e300, 900]], [[3, 3]] * 3])
def test_empty_clusters_are_relocated(start):
    X, true_labels = make_groups([[0, 0], [10, 0], [0, 10]], 50, 0.5)
    assert adjusted_rand_score(KMeans(3, init=start).fit(X).labels_, true_labels) == 1


@parametrize_efforts
@pytest.mark.parametrize("copies", [20, 4000])
@pytest.mark.parametrize("init", ["k-means++", "uniform", "partition"])
def test_fewer_distinct_rows_than_clusters_warns(effort, copies, init):
    X = np.repeat([[0.1, 0.7], [1.3, 2.9], [5.7, 0.3]], copies, 0)
    with pytest.warns(ConvergenceWarning, match="only 3 rows are distinct"):
        model = KMeans(5, init=init, effort=effort, random_state=0).fit(X)
    assert (model.inertia_, model.converged_) == (0, True)
    np.testing.assert_array_equal(model.labels_, np.repeat([0, 1, 2], copies))


def test_array_layouts_and_dtypes_give_the_same_result(tmp_path):
    X = make_groups([[20, 20, 20], [90, 20, 50], [20, 90, 120]], 40, 4)[0].round()
    np.save(tmp_path / "X.npy", X)
    read_only = X.copy()
    read_only.flags.writeable = False
    wide_indices = sparse.csr_array(X)
    wide_indices.indices, wide_indices.indptr = (
        wide_indices.indices.astype(np.int64),
        wide_indices.indptr.astype(np.int64),
    )
    expected = KMeans(4, random_state=0).fit(X)
    for variant in (
        *(
            read_only,
            np.load(tmp_path / "X.npy", mmap_mode="r"),
            np.asfortranarray(X),
            np.repeat(X, 2, 1)[:, ::2],
        ),
        *(X.astype(dtype) for dtype in (">f8", ">f4", np.uint8, np.int64, np.float16, np.float32, object)),
        *(X.tolist(), wide_indices),
    ):
        model = KMeans(4, random_state=0).fit(variant)
        np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        np.testing.assert_array_equal(model.predict(X), expected.labels_)
        np.testing.assert_array_equal(variant.toarray() if sparse.issparse(variant) else variant, X)
    assert X.flags.writeable


def test_rows_times_clusters_above_two_to_the_31():
    X = np.random.default_rng(0).random((270_000, 2), np.float32)
    model = KMeans(8000, init="first", max_iter=1).fit(X)
    np.testing.assert_array_equal(
        model.labels_[-300:], oracle.compute_labels(X[-300:], model.cluster_centers_)
    )


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize(("n", "row"), [(5, 3), (2000, 0), (2000, 1777)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_non_finite_error_names_row_and_column(value, name, n, row, metric):
    X = np.random.default_rng(0).normal(size=(n, 3))
    model = KMeans(2, metric=metric).fit(X)
    X[row, 1] = value
    for call in (model.predict, model.transform, model.score, model.fit):
        with pytest.raises(InputError, match=f"{name} at row {row}, column 1"):
            call(X)


@pytest.mark.parametrize(
    ("options", "X", "weights", "message"),
    [
        ({"n_clusters": 5}, np.eye(4), None, "n_samples=4 should be >= n_clusters=5"),
        ({}, np.empty((0, 3)), None, "0 sample"),
        ({}, np.arange(9.0), None, "Reshape"),
        ({}, np.eye(3), [1, -2, 1], "Row 1 .* negative weight, -2"),
        ({}, np.eye(3), [1, 1, np.nan], "Row 2"),
        ({}, np.eye(3), [1, 1], "one weight a row"),
        ({}, np.eye(3), [0, 0, 0], "all zero"),
        ({}, np.ma.masked_equal(np.eye(3), 1), None, "masked"),
        ({"n_clusters": 2.5}, np.eye(3), None, "n_clusters must be an integer"),
        ({"tol": -1}, np.eye(3), None, "tol must"),
        ({"effort": 9}, np.eye(3), None, "effort must"),
        ({"metric": "manhattan"}, np.eye(3), None, "metric must"),
        ({"device": "tpu"}, np.eye(3), None, "device must"),
        ({"init": "best"}, np.eye(3), None, "init must"),
        ({"init": np.eye(2)}, np.eye(3), None, "shape of the initial centers"),
    ],
)
def test_invalid_input_error_names_the_cause(options, X, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2} | options).fit(X, sample_weight=weights)


@parametrize_efforts
@pytest.mark.parametrize("seed", range(4))
def test_cosine_converges_with_zero_rows_and_zero_tolerance(seed, effort):
    X = (np.random.default_rng(seed).random((100, 8)) < 0.2) * 1.0
    model = KMeans(8, metric="cosine", tol=0, effort=effort, random_state=0).fit(X)
    assert model.converged_
    assert model.n_iter_ < 20
