"""The exact optimum for one column.

The best clusters are runs of the sorted values. Dynamic programming finds the best runs for a given
penalty on each, in memory that doesn't grow with k, and a search finds the penalty that gives k of
them (Aggarwal, Schieber and Tokuyama, 1994; Grønlund and others, 2017).
"""

import math
from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu import one_column as kernels
from cumulo.kernels.jit import threads

# Python handles Ctrl-C only between kernel calls.
_VALUES_PER_CALL = 100_000
# A coarse copy with this many values for each cluster nearly always yields a penalty that gives k at
# the first try (benchmarks/one_column.py).
_COARSE_PER_CLUSTER = 128
# Values are scaled to about 2 ** this, so that small differences do not underflow when squared.
_EXPONENT = 490


class _Partition(NamedTuple):
    """Runs that are optimal for `penalty`."""

    cuts: np.ndarray | range  # from 0 to n
    inertia: float
    penalty: float

    @property
    def size(self) -> int:
        return len(self.cuts) - 1


def find_optimal_centers(values: np.ndarray, weights: np.ndarray | None, k: int) -> np.ndarray:
    """The k centres of least inertia, ascending, with shape (k, 1).

    If fewer than k distinct values have positive weight, the highest is repeated.
    """
    values, weights = _aggregate_values(values, weights)
    if len(values) <= k:
        return np.pad(values, (0, k - len(values)), mode="edge")[:, None]
    shift = _EXPONENT - math.frexp(max(-values[0], values[-1]))[1]
    values = np.ldexp(values, shift)
    cuts = np.asarray(_find_best_partition(values, weights, k).cuts)
    return np.ldexp(_merge_runs(values, weights, cuts[:-1])[0], -shift)[:, None]


def _aggregate_values(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of positive weight, ascending, and their fractions of the total weight."""
    if weights is None:
        values, totals = np.unique(values, return_counts=True)
    else:
        values, inverse = np.unique(values, return_inverse=True)
        totals = np.bincount(inverse, weights / weights.max())
    fractions = totals / totals.sum()
    return values[fractions > 0].astype(np.float64, copy=False), fractions[fractions > 0]


def _merge_runs(values: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the weight of the runs with these starts."""
    offsets = values - np.repeat(values[starts], np.diff(starts, append=len(values)))
    totals = np.add.reduceat(weights, starts)
    return values[starts] + np.add.reduceat(offsets * weights, starts) / totals, totals


def _find_best_partition(values: np.ndarray, weights: np.ndarray, k: int) -> _Partition:
    n = len(values)
    fewer = _Partition(np.array([0, n]), _compute_total_inertia(values, weights), math.inf)
    more = _Partition(range(n + 1), 0.0, 0.0)
    if k == 1:
        return fewer
    guess = 2 * fewer.inertia / k**3
    if n > 4 * _COARSE_PER_CLUSTER * k:
        guess = _find_best_partition(*_coarsen_values(values, weights, _COARSE_PER_CLUSTER * k), k).penalty
    runs = _build_run_tables(values, weights)

    while True:
        uses_guess = more.penalty < guess < fewer.penalty
        # At this penalty the two tie, so any better partition has a size in between.
        tie_penalty = (fewer.inertia - more.inertia) / (more.size - fewer.size)
        partition = _solve_penalized(runs, guess if uses_guess else tie_penalty)
        if partition.size == k:
            return partition
        narrows_range = fewer.size < partition.size < more.size
        if not narrows_range and not uses_guess:
            return _splice_partitions(fewer, more, k, tie_penalty)
        if fewer.size <= partition.size <= more.size:
            fewer, more = (partition, more) if partition.size < k else (fewer, partition)
        # The inertia of smooth data falls as 1 / k ** 2, so its slope, the penalty, falls as 1 / k ** 3.
        guess = partition.penalty * (partition.size / k) ** 3 if narrows_range else math.nan


def _compute_total_inertia(values: np.ndarray, weights: np.ndarray) -> float:
    for _ in range(2):  # the second round removes the rounding of the first mean
        values = values - (weights * values).sum()
    return float((weights * values**2).sum())


def _coarsen_values(values: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge neighbours, cutting at equal counts and also at the density of centres, to keep the tails."""
    density = np.cbrt(np.diff(values) ** 2 * weights[1:]).cumsum()
    by_density = np.searchsorted(density, np.linspace(0, density[-1], size)) + 1
    return _merge_runs(values, weights, np.union1d(np.arange(size) * len(values) // size, by_density))


def _build_run_tables(values: np.ndarray, weights: np.ndarray) -> kernels.Runs:
    n = len(values)
    block_count = -(-n // kernels.BLOCK_SIZE)
    level_count = block_count.bit_length()
    heads, tails = np.empty((2, (n + 1) // 2, 3))
    runs = kernels.Runs(values, weights, heads, tails, np.empty((level_count, block_count, 3)))
    threads.run_parallel(kernels.build_block_tables, block_count, 15 * n, runs)
    threads.run_parallel(kernels.build_span_table, level_count, 15 * level_count * block_count, runs)
    return runs


def _solve_penalized(runs: kernels.Runs, penalty: float) -> _Partition:
    """The partition with the least inertia plus `penalty` for each run."""
    prefix_count = len(runs.values) + 1
    index_type = np.int32 if prefix_count < 2**31 - 1 else np.int64
    counts, last_cuts = np.zeros((2, prefix_count), index_type)
    state = np.zeros(3, np.int64)
    sweep = kernels.Sweep(np.zeros(prefix_count), counts, last_cuts, np.zeros((1, 2), index_type), state)
    for start in range(1, prefix_count, _VALUES_PER_CALL):
        stop = min(start + _VALUES_PER_CALL, prefix_count)
        # Drop the entries that have left the queue, and add capacity for one per value.
        front, back = state[:2]
        queue = np.concatenate([sweep.queue[front : back + 1], np.empty((stop - start, 2), index_type)])
        sweep, state[:2] = sweep._replace(queue=queue), (0, back - front)
        kernels.advance_sweep(start, stop, runs, sweep, penalty)
    cuts = np.empty(counts[-1] + 1, np.int64)
    kernels.trace_cuts(last_cuts, cuts)
    return _Partition(cuts, float(sweep.inertias[-1]), penalty)


def _splice_partitions(fewer: _Partition, more: _Partition, k: int, penalty: float) -> _Partition:
    """From two partitions that are both optimal at `penalty`, build an optimal one of size k.

    Where a run of `more` lies inside one of `fewer`, the prefix of one can continue with the suffix of the
    other at no cost. Such an index exists for every size in between.
    """
    extra_runs = k - fewer.size
    index = int(np.less_equal(more.cuts[extra_runs + 1 : k + 1], fewer.cuts[1:]).argmax())
    cuts = np.concatenate([more.cuts[: index + extra_runs + 1], fewer.cuts[index + 1 :]])
    return _Partition(cuts, more.inertia + penalty * (more.size - k), penalty)
