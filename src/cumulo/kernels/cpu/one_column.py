"""Partitioning ascending values into runs, minimizing the inertia plus a penalty per run.

A run is summarised by merging smaller runs, never by subtracting running totals, so its inertia keeps
full precision however far it lies from zero or from other values.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.jit.compiler import inline_kernel, kernel
from cumulo.kernels.jit.workers import parallel_kernel

BLOCK_SIZE = 32

# Consecutive values: their weight, their mean minus the first value, and their inertia.
Run = tuple[float, float, float]


class Runs(NamedTuple):
    """Precomputed runs, from which any other takes at most five merges (a disjoint sparse table over blocks).

    Heads and tails are stored only for even bounds, which halves their memory.
    """

    values: np.ndarray  # (n,) ascending
    weights: np.ndarray  # (n,) positive
    heads: np.ndarray  # (pairs, 3): from the start of a block through the value at 2 i + 1
    tails: np.ndarray  # (pairs, 3): from the value at 2 i to the end of its block
    spans: np.ndarray  # (levels, blocks, 3): between a block and the middle of its 2 ** (level + 1) blocks


class Sweep(NamedTuple):
    """For each j, the optimal partition of the first j values; and the remaining candidate cuts."""

    inertias: np.ndarray  # (n + 1,)
    counts: np.ndarray  # (n + 1,): the number of runs
    last_cuts: np.ndarray  # (n + 1,): where the last run starts
    queue: np.ndarray  # (capacity, 2): a cut, and the j from which it is better than the previous cut
    state: np.ndarray  # the queue's front and back, and the latest such j


@inline_kernel
def _merge_runs(first: Run, second: Run, separation: float) -> Run:
    """Two adjacent runs as one. `separation` is the distance between their first values."""
    weight = first[0] + second[0]
    fraction = second[0] / weight
    difference = (separation - first[1]) + second[1]
    return (
        weight,
        first[1] + difference * fraction,
        first[2] + second[2] + (first[0] * fraction * difference) * difference,
    )


@inline_kernel
def _load_run(table: np.ndarray, index: int) -> Run:
    return table[index, 0], table[index, 1], table[index, 2]


@inline_kernel
def _store_run(table: np.ndarray, index: int, run: Run) -> None:
    table[index, 0], table[index, 1], table[index, 2] = run


@parallel_kernel
def build_block_tables(start: int, stop: int, runs: Runs) -> None:
    values = runs.values
    for block in range(start, stop):
        first, last = block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, len(values)) - 1
        head, tail = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
        for offset in range(last - first + 1):
            forward, backward = first + offset, last - offset
            head = _merge_runs(head, (runs.weights[forward], 0.0, 0.0), values[forward] - values[first])
            tail = _merge_runs(
                (runs.weights[backward], 0.0, 0.0), tail, values[min(backward + 1, last)] - values[backward]
            )
            _store_run(runs.heads, forward // 2, head)  # of each pair, the later store remains
            _store_run(runs.tails, backward // 2, tail)


@parallel_kernel
def build_span_table(start: int, stop: int, runs: Runs) -> None:
    values, blocks = runs.values, runs.spans.shape[1]
    for level in range(start, stop):
        half, spans = 1 << level, runs.spans[level]
        for middle in range(half, blocks, 2 * half):
            run = (0.0, 0.0, 0.0)
            for block in range(middle - 1, middle - half - 1, -1):
                first = block * BLOCK_SIZE
                run = _merge_runs(
                    _load_run(runs.tails, first // 2), run, values[first + BLOCK_SIZE] - values[first]
                )
                _store_run(spans, block, run)
            run = (0.0, 0.0, 0.0)
            for block in range(middle, min(middle + half, blocks)):
                first = block * BLOCK_SIZE
                run = _merge_runs(
                    run, _load_run(runs.tails, first // 2), values[first] - values[middle * BLOCK_SIZE]
                )
                _store_run(spans, block, run)


@inline_kernel
def _query_run(runs: Runs, start: int, stop: int) -> Run:
    """The run of `values[start:stop]`."""
    values, origin = runs.values, runs.values[start]
    even_start, even_stop = start + (start & 1), stop - (stop & 1)
    run, index = (runs.weights[start] * (start & 1), 0.0, 0.0), even_start
    if even_start // BLOCK_SIZE < (even_stop - 1) // BLOCK_SIZE:
        inner = _query_tables(runs, even_start, even_stop)
        run, index = _merge_runs(run, inner, values[even_start] - origin) if start & 1 else inner, even_stop
    while index < stop:
        run = _merge_runs(run, (runs.weights[index], 0.0, 0.0), values[index] - origin)
        index += 1
    return run


@inline_kernel
def _query_tables(runs: Runs, start: int, stop: int) -> Run:
    """The run of `values[start:stop]`, for even bounds in different blocks."""
    values, origin = runs.values, runs.values[start]
    low, high = start // BLOCK_SIZE + 1, (stop - 1) // BLOCK_SIZE - 1  # the complete blocks in between
    run = _load_run(runs.tails, start // 2)
    if low == high:
        run = _merge_runs(
            run, _load_run(runs.tails, low * BLOCK_SIZE // 2), values[low * BLOCK_SIZE] - origin
        )
    elif low < high:
        level = (np.float64(low ^ high).view(np.int64) >> 52) - 1023  # the highest bit that differs
        middle = (high >> level << level) * BLOCK_SIZE
        run = _merge_runs(run, _load_run(runs.spans[level], low), values[low * BLOCK_SIZE] - origin)
        run = _merge_runs(run, _load_run(runs.spans[level], high), values[middle] - origin)
    return _merge_runs(run, _load_run(runs.heads, stop // 2 - 1), values[(high + 1) * BLOCK_SIZE] - origin)


@inline_kernel
def _find_crossover(runs: Runs, sweep: Sweep, penalty: float, old: int, new: int, earliest: int) -> int:
    """The first j from `earliest` on at which the last run is cheaper starting at `new` than at `old`.

    Returns n + 1 if there is none. The predicate is monotone in j, so this is an exponential search from
    the previous result, which is usually close.
    """
    weight, mean, inertia = _query_run(runs, old, new)
    threshold = (sweep.inertias[new] - sweep.inertias[old] - inertia) + penalty * (
        sweep.counts[new] - sweep.counts[old]
    )
    separation = runs.values[new] - runs.values[old]
    lower, upper = earliest - 1, len(runs.values) + 1
    probe, stride = min(max(sweep.state[2], earliest), upper - 1), 1
    while upper - lower > 1:
        later = _query_run(runs, new, probe)
        # The inertia that merging adds; the two runs' own inertias cancel in the comparison.
        if _merge_runs((weight, mean, 0.0), (later[0], later[1], 0.0), separation)[2] > threshold:
            upper, probe = probe, probe - stride
        else:
            lower, probe = probe, probe + stride
        stride = min(2 * stride, upper - lower)
        if not lower < probe < upper:
            probe = (lower + upper) // 2
    sweep.state[2] = upper
    return upper


@kernel
def advance_sweep(start: int, stop: int, runs: Runs, sweep: Sweep, penalty: float) -> None:
    """Extend the sweep to j = `start` ... `stop - 1` (Hirschberg and Larmore, 1987)."""
    n, queue = len(runs.values), sweep.queue
    front, back = sweep.state[0], sweep.state[1]
    for j in range(start, stop):
        if front < back and queue[front + 1, 1] <= j:
            front += 1
        cut = queue[front, 0]
        sweep.inertias[j] = sweep.inertias[cut] + _query_run(runs, cut, j)[2]
        sweep.counts[j], sweep.last_cuts[j] = sweep.counts[cut] + 1, cut
        if j == n:
            break
        crossover = j + 1
        while back >= front:
            earliest = max(queue[back, 1], j + 1)
            crossover = _find_crossover(runs, sweep, penalty, queue[back, 0], j, earliest)
            if crossover > earliest:
                break
            back -= 1
        if crossover <= n:
            back += 1
            queue[back, 0], queue[back, 1] = j, crossover
    sweep.state[0], sweep.state[1] = front, back


@kernel
def trace_cuts(last_cuts: np.ndarray, cuts: np.ndarray) -> None:
    """Backtrack through `last_cuts`, and write the optimal `cuts`."""
    cuts[-1] = len(last_cuts) - 1
    for index in range(len(cuts) - 1, 0, -1):
        cuts[index - 1] = last_cuts[cuts[index]]
