"""Fuzzy k-means against a naive oracle and R, and on numerically difficult inputs."""

import json
import re
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.special import entr, softmax
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from cumulo import FuzzyKMeans, InputError, KMeans
from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.rows import MemoryRows
from cumulo.fuzzy import passes
from cumulo.fuzzy.fit import FuzzyOptions, compute_memberships, fit_fuzzy, trace_fuzzy
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.threads import use_threads
from tests.chunked_rows import ChunkedRows

IRIS = load_iris().data
both_memberships = pytest.mark.parametrize("membership", ["bezdek", "exponential"])
FUNCTIONS = [
    *map(MembershipFunction, (2, 1.5, 1.01, 3, 20)),
    MembershipFunction(temperature=3),
    MembershipFunction(temperature=1e-3),
]


def compute_naive_memberships(squared_distances, function):
    return softmax(
        -np.log(squared_distances) / (function.m - 1)
        if function.temperature is None
        else -squared_distances / function.temperature,
        1,
    )


@settings(max_examples=80)
@given(
    st.integers(1, 3000), st.integers(1, 20), st.integers(1, 11), st.sampled_from(FUNCTIONS), st.booleans()
)
def test_passes_match_naive_oracle(n, d, k, function, weighted):
    rng = np.random.default_rng([n, d, k])
    X, centers = (
        rng.normal(size=(n, d)).astype([np.float64, np.float32][n % 2]),
        rng.normal(size=(k, d)),
    )
    weights = rng.exponential(size=n) * (rng.random(n) < 0.8) if weighted else np.ones(n)
    block = DenseBlock(X, weights if weighted else None)
    squared_distances = cdist(X, centers, "sqeuclidean")
    u = compute_naive_memberships(squared_distances, function)
    membership_weights, stats = (
        weights[:, None] * u**function.m,
        passes.compute_cluster_stats(block, centers, function),
    )

    np.testing.assert_allclose(
        passes.compute_memberships(block, centers, function), u, rtol=1e-9, atol=1e-280
    )
    np.testing.assert_allclose(stats.weights, membership_weights.sum(0), rtol=1e-9, atol=1e-280)
    np.testing.assert_allclose(
        stats.inertias, (membership_weights * squared_distances).sum(0), rtol=1e-9, atol=1e-280
    )
    np.testing.assert_allclose(stats.sums, membership_weights.T @ X, atol=1e-10 * membership_weights.sum())
    expected = [weights @ terms.sum(1) for terms in (u, u**2, entr(u), u**2 * squared_distances)]
    np.testing.assert_allclose(
        passes.compute_partition_sums(block, centers, function), expected, rtol=1e-9, atol=1e-9
    )


def test_fit_matches_r_cmeans(data):
    for name, run in json.loads((data / "reference/r_reference.json").read_text())["cmeans"].items():
        source, k, m = name.split("_")
        X = pd.read_csv(data / f"reference/{source}.csv").select_dtypes("number").to_numpy()
        model = FuzzyKMeans(int(k[1:]), m=float(m[1:]), random_state=0).fit(X)
        order = model.cluster_centers_[:, 0].argsort()
        assert model.converged_
        assert model.objective_ == pytest.approx(run["objective"], rel=1e-7)
        assert model.partition_coefficient_ == pytest.approx(run["partition_coefficient"], abs=1e-5)
        np.testing.assert_allclose(model.cluster_centers_[order], run["centers"], rtol=1e-5, atol=1e-4)
        np.testing.assert_allclose(model.predict_proba(X)[:, order], run["membership"], atol=2e-4)


@both_memberships
def test_fit_is_fixed_point_with_correct_indices(membership):
    model = FuzzyKMeans(3, membership=membership, random_state=0).fit(IRIS)
    u, squared_distances = model.predict_proba(IRIS), model.transform(IRIS) ** 2
    membership_weights = u**model.rule_.m
    np.testing.assert_allclose(u, compute_naive_memberships(squared_distances, model.rule_), atol=1e-12)
    np.testing.assert_allclose(
        model.cluster_centers_, membership_weights.T @ IRIS / membership_weights.sum(0)[:, None], atol=1e-4
    )
    assert model.objective_ == pytest.approx(
        (membership_weights * squared_distances).sum() - (model.temperature_ or 0) * entr(u).sum()
    )
    assert model.partition_coefficient_ == pytest.approx((u**2).sum() / 150)
    assert model.partition_entropy_ == pytest.approx(entr(u).sum() / 150)
    assert model.xie_beni_ == pytest.approx(
        (u**2 * squared_distances).sum() / 150 / pdist(model.cluster_centers_).min() ** 2
    )
    assert (model.labels_ == u.argmax(1)).all()
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert model.temperature_ == (
        pytest.approx(2 * 78.851441426 / 600) if membership == "exponential" else None
    )


@pytest.mark.filterwarnings("ignore:.*converge")
def test_array_init_is_used_directly_in_order():
    start = IRIS[[0, 149, 50]] + 0.01
    membership_weights = (
        compute_naive_memberships(cdist(IRIS, start, "sqeuclidean"), MembershipFunction(2)) ** 2
    )
    model = FuzzyKMeans(3, init=start, max_iter=1).fit(IRIS)
    np.testing.assert_allclose(
        model.cluster_centers_, membership_weights.T @ IRIS / membership_weights.sum(0)[:, None]
    )
    assert (model.n_iter_, model.converged_) == (1, False)


@pytest.mark.parametrize("start", [IRIS[[0, 0, 0]], IRIS[[0, 50, 100]] * [[1], [1], [1e6]]])
def test_equal_or_distant_init_is_not_reported_as_merged(start):
    assert FuzzyKMeans(3, m=2, init=start).fit(IRIS).objective_ == pytest.approx(60.50571)


@pytest.mark.parametrize("m", [2, 1.001, 50])
def test_row_at_center_has_membership_one(m):
    model = FuzzyKMeans(3, m=m, random_state=0).fit(IRIS)
    assert (model.predict_proba(model.cluster_centers_) == np.eye(3)).all()


def test_m_near_one_gives_the_k_means_partition():
    model = FuzzyKMeans(3, m=1.001, random_state=0).fit(IRIS)
    np.testing.assert_allclose(model.predict_proba(IRIS).sum(1), 1)
    assert (model.labels_ == KMeans(3, random_state=0).fit(IRIS).labels_).all()


def test_exponential_rule_does_not_underflow():
    model = FuzzyKMeans(3, membership="exponential", temperature=1, random_state=0).fit(IRIS * 1e4)
    assert (model.predict_proba(IRIS * 1e4) == np.eye(3)[model.labels_]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"m": m}, "m must exceed 1") for m in (1, 0.5, -2, np.nan, np.inf)),
        ({"m": 1000}, "too large for 3 clusters"),
        ({"m": "two"}, "a number or 'auto'"),
        ({"membership": "soft"}, "'bezdek' or 'exponential'"),
        ({"membership": "exponential", "temperature": 0}, "must exceed 0"),
        ({"membership": "exponential", "m": 2}, "has no m"),
        ({"temperature": 1}, "membership='exponential'"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_invalid_option_error_names_parameter(options, message):
    with pytest.raises(InputError, match=message):
        FuzzyKMeans(3, **options).fit(IRIS)


def test_separated_high_dimensional_groups_do_not_merge():
    X, y = make_blobs(2000, 50, centers=20, random_state=0)
    assert adjusted_rand_score(y, FuzzyKMeans(20, m=2, random_state=0).fit_predict(X)) == 1


def test_merged_centers_lower_default_m_and_reject_explicit_m():
    X = load_digits().data
    with pytest.warns(UserWarning, match="m=1"):
        model = FuzzyKMeans(10, random_state=0).fit(X)
    assert 1.1 < model.m_ < 2
    assert pdist(model.cluster_centers_).min() > 0.1
    with pytest.raises(InputError, match=f"merge at m=2.* m={model.m_:g} keeps"):
        FuzzyKMeans(10, m=2, random_state=0).fit(X)


@pytest.mark.parametrize("temperature", [100, 1e30])
def test_merging_temperature_error_names_valid_temperature(temperature):
    model = FuzzyKMeans(3, membership="exponential", temperature=temperature, random_state=0)
    with pytest.raises(InputError, match="merge") as error:
        model.fit(IRIS)
    model.set_params(temperature=float(re.findall(r"temperature=(\S+) keeps", str(error.value))[0]))
    assert pdist(model.fit(IRIS).cluster_centers_).min() > 0.01


@both_memberships
def test_fewer_distinct_rows_than_clusters(membership):
    X = np.repeat([[0.0, 0], [1, 5], [7, 2]], 20, axis=0)
    with pytest.warns(UserWarning, match="distinct"):
        model = FuzzyKMeans(5, membership=membership, random_state=0).fit(X)
    assert model.objective_ == pytest.approx(0)
    assert adjusted_rand_score(model.labels_, X[:, 0]) == 1
    np.testing.assert_allclose(model.predict_proba(X).sum(1), 1)


@both_memberships
@pytest.mark.parametrize(("scale", "offset"), [(1e120, 0), (1e-120, 0), (1, 1.7e9)])
def test_memberships_are_invariant_to_scale_and_offset(membership, scale, offset):
    model, transformed = FuzzyKMeans(3, membership=membership, random_state=0), IRIS * scale + offset
    expected = model.fit(IRIS).predict_proba(IRIS)
    np.testing.assert_allclose(model.fit(transformed).predict_proba(transformed), expected, atol=1e-3)
    assert model.converged_


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_values_whose_squares_overflow(scale):
    expected = FuzzyKMeans(3, random_state=0).fit(IRIS).predict_proba(IRIS)
    model = FuzzyKMeans(3, random_state=0).fit(IRIS * scale)
    np.testing.assert_allclose(model.predict_proba(IRIS * scale), expected, atol=1e-3)
    with pytest.raises(InputError, match="Rescale"):
        FuzzyKMeans(3, membership="exponential").fit(IRIS * scale)


@both_memberships
def test_weights_equal_repeated_rows(membership):
    weights, model = np.arange(150) % 4, FuzzyKMeans(3, membership=membership, init=IRIS[[1, 50, 101]])
    measures = ("cluster_centers_", "objective_", "partition_coefficient_", "partition_entropy_", "xie_beni_")
    repeated = dict(vars(model.fit(IRIS.repeat(weights, 0))))
    model.fit(IRIS, sample_weight=weights)
    for name in measures:
        np.testing.assert_allclose(getattr(model, name), repeated[name], rtol=1e-9)


@both_memberships
def test_result_is_independent_of_blocks_sparsity_and_threads(membership):
    X, _ = make_blobs(30_000, 6, centers=4, cluster_std=3, random_state=1)
    model = FuzzyKMeans(4, membership=membership, init=X[:4])
    with use_threads(1):
        centers, u = model.fit(X).cluster_centers_, model.predict_proba(X)
    with use_threads(3):
        assert (model.fit(X).cluster_centers_ == centers).all()
    np.testing.assert_allclose(model.fit(sparse.csr_array(X)).memberships(sparse.csr_array(X)), u, atol=1e-7)
    rows = ChunkedRows(X, size=7000)
    result = fit_fuzzy(rows, FuzzyOptions(4, membership=membership, init=X[:4]), 0)
    np.testing.assert_allclose(
        compute_memberships(rows, result.centers, result.membership_function), u, atol=1e-7
    )


def measure_fit_peak(model, X):
    """On one thread, because each worker that an earlier test started gets a workspace of its own."""
    with threads.use_threads(1):
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


@pytest.mark.filterwarnings("ignore:.*converge")
def test_fit_allocates_no_membership_matrix():
    X = np.random.default_rng(0).random((40_000, 2))
    model = FuzzyKMeans(200, init=X[:200], max_iter=2).fit(X)
    assert measure_fit_peak(model, X) < 40_000 * 200


def test_nan_error_names_row_and_column():
    X, model = IRIS.copy(), FuzzyKMeans(3, random_state=0).fit(IRIS)
    X[77, 2] = np.nan
    for call in (model.predict_proba, model.fit):
        with pytest.raises(InputError, match=r"(?i)row 77.*column 2"):
            call(X)


@both_memberships
@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks(membership):
    results = check_estimator(FuzzyKMeans(3, membership=membership), on_fail=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # As with any k-means, repeating rows changes which ones the random start draws.
    assert all("sample_weight_equivalence" in name for name in failures), failures


def test_first_init_keeps_order_and_callable_init_is_rejected():
    groups = np.r_[0, 1, 2, np.repeat([0, 1, 2], [10, 30, 60])]
    X = np.random.default_rng(0).normal(size=(len(groups), 2)) + 20 * groups[:, None]
    assert (FuzzyKMeans(3, init="first").fit(X).labels_ == groups).all()
    with pytest.raises(InputError, match="no function"):
        FuzzyKMeans(3, init=lambda X, k, random_state: X[:k]).fit(X)


@both_memberships
def test_default_keeps_centers_clearly_apart_in_weakly_clustered_data(membership):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4)) @ rng.normal(size=(4, 20)) / 3 + rng.normal(size=(400, 20))
    hard = KMeans(4, random_state=0).fit(X).cluster_centers_
    with warnings.catch_warnings(action="ignore"):
        soft = FuzzyKMeans(4, membership=membership, random_state=0).fit(X).cluster_centers_
    assert pdist(soft).min() >= 0.3 * pdist(hard).min()


@both_memberships
def test_empty_sparse_columns_do_not_change_the_result(membership):
    X = sparse.csr_array(IRIS)
    wide = sparse.csr_array((X.data, X.indices * 1000, X.indptr), (150, 2**20))
    options = {"membership": membership, "random_state": 0} | (
        {} if membership == "bezdek" else {"temperature": 1}
    )
    expected, model = FuzzyKMeans(3, **options).fit(IRIS), FuzzyKMeans(3, **options).fit(wide)
    np.testing.assert_allclose(model.cluster_centers_[:, :4000:1000], expected.cluster_centers_, atol=1e-3)
    np.testing.assert_allclose(model.memberships(wide), expected.memberships(IRIS), atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fit_allocates_no_matrix_of_center_separations():
    X = np.random.default_rng(0).random((4000, 2))
    model = FuzzyKMeans(3000, m=1.1, init=X[:3000], max_iter=1).fit(X)
    assert measure_fit_peak(model, X) < 8 * 3000**2 / 2


@both_memberships
def test_trace_starts_at_the_given_centers_and_lowers_the_objective(membership):
    start, options = IRIS[[0, 1, 100]] + 0.01, FuzzyOptions(3, membership=membership)
    trace = trace_fuzzy(MemoryRows(DenseBlock(IRIS)), start, options, 0)
    assert (trace.centers[0] == start).all()
    assert trace.converged
    assert (np.diff(trace.objectives) < 1e-9).all()
    squared_distances = cdist(IRIS, trace.centers[1], "sqeuclidean")
    function = trace.membership_function
    u = compute_naive_memberships(squared_distances, function)
    expected = (u**function.m * squared_distances).sum() - (function.temperature or 0) * entr(u).sum()
    assert trace.objectives[1] == pytest.approx(expected)
