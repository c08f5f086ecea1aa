"""Fits on the unique rows against the oracle on all rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulo import InputError, KMeans
from cumulo.blocks.dense.assignment import NO_WEIGHTS
from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dense.unique_rows import deduplicate_rows
from cumulo.kernels.jit.threads import use_threads
from tests import oracle


def generate_repeated_rows(unique_count, d, rng, n=50_001):
    rows = rng.integers(-3, 4, (unique_count, d)) * rng.choice([1.0, -1.0, 0.1], (unique_count, 1))
    return rows[rng.integers(unique_count, size=n)]


@settings(max_examples=12)
@given(
    unique_count=st.sampled_from([1, 9, 3000]),
    d=st.sampled_from([1, 3, 9]),
    dtype=st.sampled_from([np.float32, np.float64]),
    weighted=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_labels_sums_and_inertia_match_those_of_all_rows(unique_count, d, dtype, weighted, seed):
    rng = np.random.default_rng(seed)
    X = generate_repeated_rows(unique_count, d, rng).astype(dtype)
    weights = rng.integers(0, 3, len(X)) * 0.5 if weighted else np.ones(len(X))
    block, centers = DenseBlock(X, weights if weighted else None), X[:5].astype(np.float64)
    assert len(deduplicate_rows(block.values, NO_WEIGHTS).values) <= 4 * unique_count
    for order in np.arange(5), rng.permutation(5):
        block.renumber_clusters(order)
        centers = centers[order]
        stats, squared_distances = (
            block.compute_cluster_stats(centers),
            oracle.compute_squared_distances(X, centers),
        )
        np.testing.assert_array_equal(block.compute_labels(centers), squared_distances.argmin(1))
        np.testing.assert_allclose(block.find_nearest(centers)[1], squared_distances.min(1), rtol=1e-14)
        sums, sizes = oracle.compute_sums(X, squared_distances.argmin(1), 5, weights)
        np.testing.assert_allclose(stats.sums, sums, rtol=1e-14, atol=1e-11)
        np.testing.assert_array_equal(stats.weights, sizes)
        assert block.compute_inertia(centers) == pytest.approx(squared_distances.min(1) @ weights, rel=1e-12)


@pytest.mark.parametrize("varied", [slice(None), slice(None, None, 2), slice(24_000, None)])
def test_mostly_unique_rows_are_not_deduplicated(varied):
    rng = np.random.default_rng(0)
    X = generate_repeated_rows(2000, 6, rng)
    X[varied] = rng.normal(size=X[varied].shape)
    assert deduplicate_rows(DenseBlock(X).values, NO_WEIGHTS) is None


def test_results_are_bit_identical_at_any_thread_count():
    X, results = generate_repeated_rows(3000, 4, np.random.default_rng(0)), set()
    for count in 1, 2, 5:
        with use_threads(count):
            model = KMeans(7, random_state=0).fit(X, sample_weight=np.linspace(0, 1, len(X)))
        results.add((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert len(results) == 1


def test_nan_is_reported_at_its_original_row():
    X = generate_repeated_rows(9, 3, np.random.default_rng(0))
    X[40_000, 1] = np.nan
    with pytest.raises(InputError, match="40000"):
        DenseBlock(X).compute_cluster_stats(X[:3])
