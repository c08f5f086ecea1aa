"""The assignment step against SciPy's linear assignment solver."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from cumulo.blocks.dense.block import DenseBlock
from cumulo.constrained.assignment import SizeLimitedAssignment
from cumulo.constrained.limits import compute_balanced_limits, validate_limits
from tests import oracle


def compute_optimal_inertia(X, centers, limits):
    """Each cluster gets `maximum` slots. Dummy rows fill the unused ones, but none of the first `minimum`."""
    clusters = np.repeat(np.arange(len(centers)), limits.maximum)
    is_required = np.concatenate([np.arange(high) < low for low, high in zip(*limits, strict=True)])
    costs = oracle.compute_squared_distances(X, centers)[:, clusters]
    dummies = np.tile(np.where(is_required, np.inf, 0), (len(clusters) - len(X), 1))
    rows, slots = linear_sum_assignment(np.vstack([costs, dummies]))
    return costs[rows[: len(X)], slots[: len(X)]].sum()


def draw_limits(kind, n, k, rng):
    low, high = compute_balanced_limits(n, k)
    return {
        "balanced": (low, high),
        "maximum": (None, high + 2),
        "minimum": (low - 1, 2 * high),
        "per cluster": (rng.integers(0, low + 1, k), rng.integers(high, 2 * high + 1, k)),
    }[kind]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10_000),
    n=st.sampled_from([40, 41, 150]),
    d=st.sampled_from([1, 2, 9]),
    k=st.sampled_from([1, 2, 3, 8, 33]),
    kind=st.sampled_from(["balanced", "maximum", "minimum", "per cluster"]),
    has_ties=st.booleans(),
    transform=st.sampled_from([(1, 0), (1e-90, 0), (1e90, 0), (1, 1.7e9)]),
    outlier=st.sampled_from([1, 1e4]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_warm_assignments_are_optimal(seed, n, d, k, kind, has_ties, transform, outlier, dtype):
    rng, (scale, shift) = np.random.default_rng(seed), transform
    X, centers = rng.lognormal(size=(n, d)), rng.lognormal(size=(k, d))
    X[0] *= outlier
    X = ((X.round() if has_ties else X) * scale + shift).astype(dtype if scale == 1 else np.float64)
    block, limits = DenseBlock(X), validate_limits(*draw_limits(kind, n, k, rng), n, k)
    assign = SizeLimitedAssignment(block, limits)
    for step_size in (0, 0.02, 1):
        centers = centers + step_size * rng.normal(size=centers.shape)
        current = (centers.round() if has_ties else centers) * scale + shift
        stats = assign(current, block)
        sums, sizes = oracle.compute_sums(X, assign.labels, k)
        assert limits.allows(sizes)
        np.testing.assert_array_equal(stats.weights, sizes)
        np.testing.assert_allclose(stats.sums, sums, rtol=1e-11, atol=1e-11 * scale)
        costs = oracle.compute_squared_distances(X, current)
        own_costs = costs[np.arange(n), assign.labels]
        assert stats.inertias.sum() == pytest.approx(own_costs.sum(), rel=1e-12, abs=0)
        assert own_costs.sum() == pytest.approx(compute_optimal_inertia(X, current, limits), rel=1e-12, abs=0)

        # The offsets are a certificate: they explain every label, and satisfy complementary slackness.
        offsets = assign.compute_interior_offsets()
        excess = own_costs + offsets[assign.labels] - (costs + offsets).min(1)
        assert (excess <= 1e-11 * (own_costs + np.abs(offsets).max())).all()
        can_transfer = (sizes < limits.maximum)[:, None] & (sizes > limits.minimum)
        assert (offsets[:, None] <= offsets)[can_transfer].all()


@pytest.mark.parametrize("distance", [1e3, 1e30, 1e130])
def test_a_distant_center_leaves_no_error_in_later_assignments(distance):
    X = np.random.default_rng(0).normal(size=(90, 2))
    block, limits = DenseBlock(X), validate_limits(30, 30, 90, 3)
    assign = SizeLimitedAssignment(block, limits)
    assign(np.vstack([X[:2], [distance, 0]]), block)
    inertia = assign(X[:3], block).inertias.sum()
    assert inertia == pytest.approx(compute_optimal_inertia(X, X[:3], limits), rel=1e-12)


def test_cold_start_from_a_sample_moves_most_rows_optimally():
    X = np.random.default_rng(0).random((5000, 1))
    block = DenseBlock(X)
    assign = SizeLimitedAssignment(block, validate_limits(1000, 1000, 5000, 5))
    assign(np.arange(1.0, 6)[:, None], block)
    np.testing.assert_array_equal(assign.labels, X[:, 0].argsort().argsort() // 1000)
