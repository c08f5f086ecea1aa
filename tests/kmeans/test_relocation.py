"""The batched search: its passes against a naive oracle, and the fits that it gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from cumulo import KMeans
from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.sparse import SparseBlock
from cumulo.core.rows import MemoryRows
from cumulo.kernels.jit import threads
from cumulo.kmeans.acceleration import accelerate_loop
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.kmeans.initialization import init_centers
from cumulo.kmeans.lloyd import Loop
from cumulo.kmeans.metric import ScaledRows
from cumulo.kmeans.relocation import Relocation
from tests import oracle
from tests.chunked_rows import ChunkedRows


def make_groups(row_count, column_count, group_count, seed=0):
    rng = np.random.default_rng(seed)
    means = 3 * rng.normal(size=(group_count, column_count))
    return means[np.arange(row_count) % group_count] + rng.normal(size=(row_count, column_count)), means


@pytest.mark.parametrize("make_block", [DenseBlock, lambda X, w: SparseBlock(sparse.csr_array(X), w)])
@pytest.mark.parametrize("column_count", [1, 5, 19])
def test_sum_halves_matches_oracle(make_block, column_count):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, column_count)), rng.random(300)
    labels, halves = rng.integers(7, size=300, dtype=np.int32), rng.normal(size=(7, 2, column_count))
    indicators = np.eye(14)[2 * labels + ((X[:, None] - halves[labels]) ** 2).sum(2).argmin(1)].T * weights
    sums, totals = make_block(X, weights).sum_halves(labels, halves)
    np.testing.assert_allclose(sums.reshape(14, -1), indicators @ X, atol=1e-12)
    np.testing.assert_allclose(totals.ravel(), indicators.sum(1))


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(2, 30), st.booleans())
def test_moves_lower_inertia_by_at_least_their_predicted_benefit(seed, column_count, k, is_weighted):
    rng = np.random.default_rng(seed)
    X = make_groups(400, column_count, 12, seed)[0] * rng.lognormal(size=(400, 1))
    weights = rng.lognormal(size=400) if is_weighted else np.ones(400)
    scaled = ScaledRows(MemoryRows(DenseBlock(X, weights)))
    start = Loop(scaled, 0, 0).run(X[:k])
    means = start.stats.compute_means()
    relocation = Relocation(scaled, start.centers, means, start.stats.weights)
    moves = relocation.select_moves()
    before = (((X - means[oracle.compute_labels(X, start.centers)]) ** 2).sum(1) * weights).sum()
    after = oracle.compute_inertia(X, relocation.apply_moves(moves), weights)
    assert (moves.gains > moves.costs).all()
    assert after <= before * (1 + 1e-9) - (moves.gains - moves.costs).sum()


@pytest.mark.parametrize("row_count", [9_000, 45_000], ids=["all rows", "sample"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_default_fit_finds_hundreds_of_separated_groups(row_count, is_chunked):
    X, means = make_groups(row_count, 32, 300)
    rows = ChunkedRows(X, size=len(X) // 3) if is_chunked else MemoryRows(DenseBlock(X))
    assert fit_kmeans(rows, KMeansOptions(300), 0).inertia <= KMeans(300, init=means).fit(X).inertia_ * 1.001


def test_relocation_gives_same_bits_at_any_thread_count():
    X = make_groups(20_000, 40, 50)[0]
    fits = []
    for thread_count in 1, 2:
        with threads.use_threads(thread_count):
            fits.append(KMeans(210, random_state=0).fit(X).cluster_centers_)
    np.testing.assert_array_equal(*fits)


def test_default_fit_keeps_far_rows_that_the_coreset_lacks():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[:10] *= 1000
    X[10] = 1e6
    assert KMeans(15, random_state=0).fit(X).inertia_ < 14_800
    assert fit_kmeans(ChunkedRows(X, size=len(X) // 3), KMeansOptions(15), 0).inertia < 14_800


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([2, 6]), st.sampled_from([3, 15, 40, 140]), st.integers(0, 2))
def test_default_fit_is_never_clearly_worse_than_one_plain_start(seed, column_count, k, kind):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12_000, column_count))
    if kind == 0:
        X[:25] *= 10 ** rng.uniform(2, 8, size=(25, 1))
    else:
        X = rng.standard_cauchy(X.shape) if kind == 1 else np.exp(2 * X)
    default, plain = (KMeans(k, random_state=seed, effort=effort).fit(X).inertia_ for effort in ("auto", 0))
    assert default <= 1.02 * plain


@pytest.mark.parametrize(("row_count", "k"), [(8_000, 140), (22_000, 140), (22_000, 40)])
@pytest.mark.parametrize("max_iter", [1, 2])
def test_small_max_iter_is_never_clearly_worse_than_one_plain_start(row_count, k, max_iter):
    for seed in range(4):
        X = make_groups(row_count, 8, 140, seed)[0]
        X[:30] *= 10 ** np.random.default_rng(seed).uniform(3, 14, (30, 1))
        default, plain = (
            KMeans(k, max_iter=max_iter, effort=effort, random_state=0).fit(X) for effort in (1, 0)
        )
        assert default.inertia_ <= 1.02 * plain.inertia_
        assert default.n_iter_ <= max_iter


@pytest.mark.parametrize("row_count", [8_000, 22_000], ids=["all rows", "sample"])
@pytest.mark.parametrize("has_zero_weights", [False, True])
def test_relocation_accepts_fewer_distinct_rows_than_clusters(row_count, has_zero_weights):
    X, indices = make_groups(row_count, 8, 140)[0], np.arange(row_count)
    block = DenseBlock(X, indices < 100) if has_zero_weights else DenseBlock(X[indices % 100])
    result = fit_kmeans(MemoryRows(block), KMeansOptions(140), 0)
    assert result.inertia == 0
    assert np.count_nonzero(result.weights) == 100


def test_momentum_reaches_lloyds_inertia_in_half_the_iterations():
    X = np.random.default_rng(0).random((20_000, 8))
    loop = Loop(ScaledRows(MemoryRows(DenseBlock(X))), 60, 0)
    plain = loop.run(X[:30])
    accelerated = accelerate_loop(Loop(loop.scaled, 30, 0)).run(X[:30])
    assert oracle.compute_inertia(X, accelerated.centers) < oracle.compute_inertia(X, plain.centers)


def test_zero_tolerance_converges_to_a_fixed_point():
    X = np.random.default_rng(0).random((8000, 3))
    model = KMeans(140, tol=0, random_state=0).fit(X)
    assert model.converged_
    means = [X[model.labels_ == label].mean(0) for label in range(140)]
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-12)


@pytest.mark.parametrize("k", [1, 2, 7, 100])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_hierarchical_init_gives_k_centers_better_than_random_rows(k, is_weighted):
    X = make_groups(3000, 8, 40)[0]
    weights = np.arange(3000) % 3 * 1.0 if is_weighted else np.ones(3000)
    block, rng = DenseBlock(X, weights if is_weighted else None), np.random.default_rng(0)
    hierarchical, random = (init_centers(block, k, init, rng) for init in ("hierarchical", "random"))
    assert len(np.unique(hierarchical, axis=0)) == k
    assert oracle.compute_inertia(X, hierarchical, weights) < 0.8 * oracle.compute_inertia(X, random, weights)


def test_hierarchical_init_accepts_as_many_centers_as_rows():
    X = np.random.default_rng(0).normal(size=(30, 2))
    assert KMeans(30, init="hierarchical", effort=0, random_state=0).fit(X).inertia_ == 0


@pytest.mark.parametrize("seed", range(3))
def test_plain_start_on_chunked_rows_keeps_outliers_of_every_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20_000, 2))
    X[:12] *= np.logspace(2, 9, 12)[:, None]
    chunked = fit_kmeans(ChunkedRows(X, size=7000), KMeansOptions(15, effort=0), seed)
    assert chunked.inertia < 1.3 * KMeans(15, effort=0, random_state=seed).fit(X).inertia_
