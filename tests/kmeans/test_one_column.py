import tracemalloc
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulo import KMeans
from cumulo.kmeans import one_column
from cumulo.kmeans.one_column import find_optimal_centers


def compute_inertia(values, weights, centers):
    with np.errstate(over="ignore"):
        return (((values[:, None] - centers.T) ** 2).min(1) * weights).sum()


def compute_optimal_inertia(values, weights, k):
    """The textbook recurrence, with every run's inertia measured from that run's first value."""
    order = np.argsort(values)
    values, weights = values[order], weights[order]
    n = len(values)
    cost = np.full((n + 1, n + 1), np.inf)
    for start in range(n):
        offsets, w = values[start:] - values[start], weights[start:]
        cost[start, start + 1 :] = (w * offsets**2).cumsum() - (w * offsets).cumsum() ** 2 / w.cumsum()
    best = cost[0]
    for _ in range(k - 1):
        best = np.minimum(best, (best[:, None] + cost).min(0))
    return best[-1]


@given(
    st.lists(st.tuples(st.integers(-30, 30), st.integers(1, 4)), min_size=1, max_size=70), st.integers(1, 25)
)
def test_small_integers_with_ties_are_optimal(pairs, k):
    values, weights = np.array(pairs, float).T
    centers = find_optimal_centers(values, weights, k)
    assert centers.shape == (k, 1)
    assert compute_inertia(values, weights, centers) == pytest.approx(
        compute_optimal_inertia(values, weights, k), abs=1e-9
    )


SHAPES = {
    "normal": lambda rng: rng.normal(size=1200),
    "heavy tails": lambda rng: rng.standard_cauchy(1200),
    "even steps": lambda rng: np.arange(1200.0),
    "groups": lambda rng: rng.normal(size=1200) + 12 * rng.integers(0, 9, 1200),
    "far outliers": lambda rng: np.append(rng.normal(size=1200), [-1e100, 1e30, 3e15]),
    "far groups": lambda rng: rng.normal(size=1200) + 1e9 * rng.integers(-1, 2, 1200),
    "doubling": lambda rng: 2.0 ** np.arange(200),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [1, 2, 7, 41])
def test_matches_the_textbook_recurrence(shape, k, monkeypatch):
    monkeypatch.setattr(one_column, "_COARSE_PER_CLUSTER", 16)
    monkeypatch.setattr(one_column, "_VALUES_PER_CALL", 500)
    rng = np.random.default_rng(k)
    values = SHAPES[shape](rng)
    weights = np.ones(len(values)) if shape == "even steps" else rng.uniform(0.1, 3, len(values))
    centers = find_optimal_centers(values, weights, k)
    assert np.all(np.diff(centers[:, 0]) > 0)
    assert compute_inertia(values, weights, centers) == pytest.approx(
        compute_optimal_inertia(values, weights, k), rel=1e-9
    )


@pytest.mark.parametrize("seed", range(5))
def test_extreme_weights_match_exact_arithmetic(seed):
    rng = np.random.default_rng(seed)
    values, weights = np.sort(rng.normal(size=40)), 10.0 ** rng.uniform(-12, 12, 40)
    x, w = [*map(Fraction, values)], [*map(Fraction, weights)]

    @cache
    def compute_cost(start, stop):
        total, first, second = (sum(w[i] * x[i] ** power for i in range(start, stop)) for power in range(3))
        return second - first**2 / total

    @cache
    def compute_minimum(stop, k):
        return (
            compute_cost(0, stop)
            if k == 1
            else min(compute_minimum(i, k - 1) + compute_cost(i, stop) for i in range(k - 1, stop))
        )

    centers = find_optimal_centers(values, weights, 9)[:, 0]
    cuts = [0, *np.searchsorted(values, (centers[1:] + centers[:-1]) / 2), 40]
    assert float(sum(compute_cost(*run) for run in pairwise(cuts)) / compute_minimum(40, 9)) == pytest.approx(
        1, abs=1e-12
    )


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1000])
def test_result_is_scale_invariant(factor):
    values = np.random.default_rng(0).normal(size=300)
    assert np.array_equal(
        find_optimal_centers(values * factor, None, 5), find_optimal_centers(values, None, 5) * factor
    )


def test_result_is_shift_invariant():
    values = np.random.default_rng(0).integers(0, 2**16, 5000) / 2**12
    shifted = find_optimal_centers(values + 1.7e9, None, 12) - 1.7e9
    np.testing.assert_allclose(shifted, find_optimal_centers(values, None, 12), atol=1e-6)


def test_long_sums_are_exact():
    values = np.repeat(np.float32([10.1, 200.7]), 100_000)
    assert find_optimal_centers(values, None, 2)[:, 0].tolist() == np.float32([10.1, 200.7]).tolist()


def test_rows_without_weight_attract_no_center():
    values, weights = np.array([0.0, 1, 10, 11, 500]), np.array([1.0, 1, 1, 1, 0])
    assert find_optimal_centers(values, weights, 2)[:, 0].tolist() == [0.5, 10.5]
    assert find_optimal_centers(values, weights, 6)[:, 0].tolist() == [0, 1, 10, 11, 11, 11]


def test_memory_is_within_the_documented_bytes_per_row(monkeypatch):
    monkeypatch.setattr(one_column, "_VALUES_PER_CALL", 2000)
    X = np.random.default_rng(0).normal(size=(100_000, 1))
    KMeans(8).fit(X[:5000])
    tracemalloc.start()
    KMeans(8).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (8 + 64) * len(X)
