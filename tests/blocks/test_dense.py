"""The dense CPU block against the oracle, with each labeller and screen."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulo.blocks.dense import labellers, neighbors, seeder
from cumulo.blocks.dense.block import DenseBlock
from cumulo.kernels.cpu import quantization
from cumulo.kernels.jit.threads import use_threads
from cumulo.kmeans.hartigan import HartiganState
from cumulo.kmeans.initialization import select_greedy_rows
from tests import oracle

KINDS = (
    "normal",
    "lattice",
    "offset",
    "two scales",
    "outliers",
    "tiny",
    "duplicates",
    "huge column",
    "heavy tails",
    "signs",
)
seeds = st.integers(0, 2**32)


def generate_rows(kind, n, d, rng):
    X = rng.normal(size=(n, d))
    if kind == "lattice":  # full of exact ties
        X = rng.integers(0, 4, (n, d)).astype(float)
    elif kind == "offset":
        X += 1e6
    elif kind == "two scales":  # no one origin suits both halves
        X[::2] += 1e5
    elif kind == "outliers":
        X[rng.integers(n, size=3)] *= 10.0 ** rng.integers(3, 36, (3, 1))
    elif kind == "huge column":
        X[:, rng.integers(d)] *= 1e4
    elif kind == "heavy tails":
        X = rng.standard_cauchy((n, d))
    elif kind == "signs":  # every byte at its limit, and all the products of a sum with the same sign
        X = rng.choice([-1.0, 1.0], (n, 1)) * np.where(rng.random((n, d)) < 0.02, -1, 1)
    elif kind == "tiny":
        X *= 1e-30
    elif kind == "duplicates":
        X = X[rng.integers(min(n, 5), size=n)]
    return X


@pytest.fixture(params=["narrow", "float32", "integer"], scope="class")
def labeller(request):
    def should_quantize(rows, *_, **__):
        return request.param == "integer" and rows.values.shape[1] >= quantization.MIN_COLUMNS

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labellers, "_MAX_NARROW_WORK", 4000 if request.param == "narrow" else 0)
        patch.setattr(labellers, "_MAX_UNPRUNED_CLUSTERS", 0)
        for module in "labellers", "block":
            patch.setattr(f"cumulo.blocks.dense.{module}.should_quantize", should_quantize)
        for module in labellers, neighbors:
            patch.setattr(module, "choose_chunk_rows", lambda _: 1024)
        yield


@pytest.mark.usefixtures("labeller")
class TestAgainstTheOracle:
    @given(
        kind=st.sampled_from(KINDS),
        n=st.sampled_from([1, 17, 64, 511, 513, 1500]),
        d=st.sampled_from([1, 2, 3, 8, 9, 17, 33, 64, 65, 130]),
        k=st.sampled_from([1, 2, 7, 16, 17, 40, 150]),
        dtype=st.sampled_from([np.float32, np.float64]),
        weighted=st.booleans(),
        seed=seeds,
    )
    def test_labels_and_sums_stay_exact_as_centers_move(self, kind, n, d, k, dtype, weighted, seed):
        rng = np.random.default_rng(seed)
        X = generate_rows(kind, n, d, rng).astype(dtype)
        weights = rng.integers(0, 4, n) * 0.1 if weighted else None
        block = DenseBlock(X, weights)
        centers = X[rng.integers(n, size=k)].astype(np.float64)
        for move in ("mean", "jump", "mean", "renumber", "mean", "none"):
            stats, expected = block.compute_cluster_stats(centers), oracle.compute_labels(X, centers)
            np.testing.assert_array_equal(block.compute_labels(centers), expected)
            if move == "mean":
                sums, sizes = oracle.compute_sums(X, expected, k, weights)
                np.testing.assert_allclose(stats.sums, sums, rtol=1e-15, atol=1e-20 * np.abs(sums).max())
                np.testing.assert_allclose(stats.weights, sizes, rtol=1e-15)
                centers = np.where(sizes[:, None] > 0, sums / (sizes + (sizes == 0))[:, None], centers)
            elif move == "jump":
                centers[rng.integers(k)] = X[rng.integers(n)]
            elif move == "renumber":
                order = rng.permutation(k)
                block.renumber_clusters(order)
                centers = centers[order]
        np.testing.assert_array_equal(DenseBlock(X).compute_labels(centers), expected)

    @pytest.mark.parametrize("d", [2, 40, 300])
    def test_rows_near_a_boundary_match_the_oracle(self, d):
        rng = np.random.default_rng(d)
        centers = rng.normal(size=(6, d)) + 3
        first, second = centers[rng.integers(6, size=(2, 4000))]
        displacement = rng.choice([-1, 1], (4000, 1)) * 10.0 ** rng.uniform(-16, -3, (4000, 1))
        X = (first + second) / 2 + displacement * (first - second)
        np.testing.assert_array_equal(
            DenseBlock(X).compute_labels(centers), oracle.compute_labels(X, centers)
        )

    @pytest.mark.parametrize(("d", "kind"), [(4100, "normal"), (quantization.MAX_COLUMNS, "signs")])
    def test_very_wide_rows_match_the_oracle(self, d, kind):
        X = generate_rows(kind, 24, d, np.random.default_rng(0))
        centers = X[:20] / 2
        expected, block = oracle.compute_labels(X, centers), DenseBlock(X)
        np.testing.assert_array_equal(block.compute_labels(centers), expected)
        block.compute_cluster_stats(centers)
        np.testing.assert_array_equal(block.compute_labels(centers), expected)

    @pytest.mark.parametrize("d", [3, 40])
    def test_centers_beyond_float32_range_match_the_oracle(self, d):
        X = np.random.default_rng(0).normal(size=(100, d))
        for lengths in ([1e60, 1, -1], [3e18, 2e18, 1e70], [3e16, 2e16, 4e16]):
            centers = np.eye(3, d) * np.array(lengths)[:, None]
            np.testing.assert_array_equal(
                DenseBlock(X).compute_labels(centers), oracle.compute_labels(X, centers)
            )

    @given(
        kind=st.sampled_from(KINDS),
        n=st.sampled_from([3, 50, 1100]),
        d=st.sampled_from([2, 33, 130]),
        k=st.sampled_from([1, 5, 16, 70]),
        seed=seeds,
    )
    @settings(max_examples=30)
    def test_nearest_centers_match_a_stable_sort_of_all_distances(self, kind, n, d, k, seed):
        rng = np.random.default_rng(seed)
        X, count = generate_rows(kind, n, d, rng), rng.integers(1, k + 1)
        centers = X[rng.integers(n, size=k)]
        expected = oracle.compute_squared_distances(X, centers)
        squared_distances, indices = DenseBlock(X).find_nearest_centers(centers, count)
        np.testing.assert_array_equal(indices, expected.argsort(1, kind="stable")[:, :count])
        np.testing.assert_allclose(squared_distances, np.sort(expected, 1)[:, :count], rtol=1e-13)

    @pytest.mark.parametrize("is_cosine", [False, True])
    @pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
    def test_wide_rows_of_any_type_match_their_float64_values_without_a_copy(self, dtype, is_cosine):
        rng = np.random.default_rng(0)
        X = rng.gamma(2, 20, (1300, 71)).clip(0, 255).astype(dtype)
        X[7] = 0
        block, expected = DenseBlock(X), X.astype(np.float64)
        if is_cosine:
            block = block.normalize_rows()
            expected /= np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-9)
        values = block.take_rows(np.arange(len(X)))
        np.testing.assert_allclose(values, expected, rtol=1e-14)
        centers = values[select_greedy_rows(block, 20, rng)]
        for _ in range(3):
            distances = oracle.compute_squared_distances(values, centers)
            np.testing.assert_array_equal(block.compute_labels(centers), distances.argmin(1))
            np.testing.assert_array_equal(block.compute_squared_distances(centers), distances)
            assert block.compute_inertia(centers) == pytest.approx(distances.min(1).sum(), rel=1e-13)
            sums, sizes = oracle.compute_sums(values, distances.argmin(1), 20)
            np.testing.assert_allclose(block.compute_cluster_stats(centers).sums, sums, rtol=1e-15)
            centers = sums / sizes[:, None]
        assert "values" not in vars(block)

    @pytest.mark.parametrize("d", [3, 70])
    def test_underflowing_squared_differences_match_the_oracle(self, d):
        X = np.random.default_rng(0).normal(size=(700, d)) * 1e-161
        X[:, 0] = 1
        block = DenseBlock(X)
        for centers in X[:20], X[:20] * np.append(1, np.full(d - 1, 0.99)):
            block.compute_cluster_stats(centers)
            np.testing.assert_array_equal(block.compute_labels(centers), oracle.compute_labels(X, centers))

    def test_cluster_inertias_match_the_oracle(self):
        X = np.random.default_rng(0).normal(size=(900, 5)) + 1e4
        squared_distances = oracle.compute_squared_distances(X, X[:20])
        expected = np.bincount(squared_distances.argmin(1), squared_distances.min(1))
        np.testing.assert_allclose(DenseBlock(X).compute_cluster_stats(X[:20]).inertias, expected, rtol=1e-8)


def test_single_row_with_many_wide_centers_resolves_near_ties():
    # Permutations of one vector are equally far from a constant row, but for the rounding of the sum.
    rng = np.random.default_rng(0)
    centers = rng.permuted(np.tile(rng.lognormal(size=400), (60, 1)), axis=1)
    X = np.vstack([np.ones((20, 400)) * rng.normal(size=(20, 1)), centers[::7] + 0.1])
    labels = [DenseBlock(row[None]).compute_labels(centers)[0] for row in X]
    np.testing.assert_array_equal(labels, oracle.compute_labels(X, centers))


def test_labeller_switches_to_pruning_when_most_rows_are_ambiguous():
    X = generate_rows("two scales", 20_000, 3, np.random.default_rng(0))
    block, centers = DenseBlock(X), X[:12]
    for _ in range(4):
        means = block.compute_cluster_stats(centers).compute_means()
        np.testing.assert_array_equal(block.compute_labels(centers), oracle.compute_labels(X, centers))
        centers = means
    assert isinstance(block.cache._labeller, labellers.PruningLabeller)


@given(kind=st.sampled_from(KINDS), d=st.integers(1, 20), k=st.integers(1, 40), seed=seeds)
def test_squared_distances_match_the_oracle(kind, d, k, seed):
    X = generate_rows(kind, 50, d, np.random.default_rng(seed))
    block, expected = DenseBlock(X), oracle.compute_squared_distances(X, X[:k] * 1.5)
    np.testing.assert_array_equal(block.compute_squared_distances(X[:k] * 1.5), expected)
    np.testing.assert_allclose(block.find_nearest(X[:k] * 1.5)[1], expected.min(1), rtol=1e-14)


@pytest.mark.parametrize(("d", "k", "weighted"), [(2, 40, False), (30, 12, True), (100, 15, False)])
def test_seeding_draws_and_gains_match_plain_greedy_kmeans_plus_plus(d, k, weighted, monkeypatch):
    # With 100 columns, this starts with the integer screen and switches to float32 after the 10 groups.
    monkeypatch.setattr(seeder, "_MIN_QUANTIZED_VALUES", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, d)) + 5 * rng.normal(size=(10, d))[rng.integers(10, size=1300)]
    weights = rng.integers(0, 3, 1300).astype(float) if weighted else np.ones(1300)
    state, squared_distances = DenseBlock(X, weights if weighted else None).create_seeder(), np.ones(1300)
    for center in range(k):
        draws = rng.random(11)
        cumulative = np.cumsum(weights * squared_distances)
        rows = cumulative.searchsorted(draws * cumulative[-1], side="right")
        candidate_distances, gains = (
            oracle.compute_squared_distances(X, X[rows]),
            state.propose_candidates(draws),
        )
        if center:
            expected = weights @ np.maximum(squared_distances[:, None] - candidate_distances, 0)
            np.testing.assert_allclose(
                gains / gains.max(), expected / expected.max(), atol=2e-3 if d < 100 else 1e-2
            )
        assert state.accept_candidate(center % 11) == rows[center % 11]
        squared_distances = np.minimum(
            squared_distances if center else np.inf, candidate_distances[:, center % 11]
        )


def test_seeding_takes_every_distinct_row_before_any_twice():
    X = np.repeat(np.arange(7.0)[:, None] * [1e-3, 1e9], 30, 0)
    assert len(np.unique(X[select_greedy_rows(DenseBlock(X), 7, np.random.default_rng(0))], axis=0)) == 7


@given(d=st.integers(1, 12), k=st.integers(2, 9), seed=seeds)
def test_no_single_move_lowers_the_inertia_after_descent(d, k, seed):
    X = np.random.default_rng(seed).normal(size=(90, d))
    state = HartiganState(DenseBlock(X), np.arange(90) % k, k)
    for _ in range(3):
        state.run_descent(np.inf)
    labels, rows = state.labels, np.arange(90)
    sums, sizes = oracle.compute_sums(X, labels, k)
    np.testing.assert_allclose(state.centers, sums / sizes[:, None], atol=1e-12)
    squared_distances = oracle.compute_squared_distances(X, state.centers)
    stay_costs = squared_distances[rows, labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
    join_costs = squared_distances * sizes / (sizes + 1)
    join_costs[rows, labels] = np.inf
    assert (join_costs.min(1) >= stay_costs * (1 - 1e-5)).all()


@pytest.mark.parametrize(("n", "d", "k"), [(120_000, 3, 9), (12_000, 70, 50)])
def test_results_are_bit_identical_at_any_thread_count(n, d, k):
    X = np.random.default_rng(0).normal(size=(n, d))
    results = set()
    for thread_count in (1, 2, 5):
        with use_threads(thread_count):
            block = DenseBlock(X, np.linspace(0, 1, n))
            centers = X[select_greedy_rows(block, k, np.random.default_rng(0))]
            for _ in range(4):
                centers = block.compute_cluster_stats(centers).compute_means()
            results.add(centers.tobytes() + block.find_nearest(centers)[1].tobytes())
    assert len(results) == 1
