"""Each cluster's running totals, updated from the rows that moved.

A total is a pair of float64 values, high and low, and the low one collects every rounding error of the
high one (Knuth's two-sum). So rows can be added and removed indefinitely without drift. Totals are split into
parts by the data's shape alone, and each takes its rows in order, so the result is independent of the
thread count.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.batches import BATCH, BATCH_BITS
from cumulo.kernels.cpu.encoded import RowSource, load_row, prefetch_row
from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    Vector,
    allocate_stack,
    fma,
    load,
    load_doubles,
    prefetch,
    read,
    reduce_sum,
    splat,
    store,
    write,
)
from cumulo.kernels.jit.workers import parallel_kernel

# An inertia is a difference of larger numbers. This fraction of them is subtracted as rounding noise.
_CANCELLATION_MARGIN = 2.0**-48
_NO_CLUSTER = -1
_PAIR_SIZE = 2 * DOUBLE_LANES
_WEIGHT_LANE, _SQUARED_LANE = np.eye(DOUBLE_LANES)[-2:]


class Totals(NamedTuple):
    """A total is a cluster's sums, then padding, then its weight and its squared distances to the origin."""

    pairs: np.ndarray  # (parts, k, registers, 2, DOUBLE_LANES) float64
    member_counts: np.ndarray  # (parts, k) int64: rows of positive weight
    origin: np.ndarray  # float64, padded with zeros to the registers


def allocate_totals(parts: int, k: int, origin: np.ndarray) -> Totals:
    registers = -(-(len(origin) + 2) // DOUBLE_LANES)
    padded = np.zeros(registers * DOUBLE_LANES)
    padded[: len(origin)] = origin
    return Totals(
        allocate_aligned((parts, k, registers, 2, DOUBLE_LANES), np.float64),
        np.zeros((parts, k), np.int64),
        padded,
    )


@parallel_kernel
def apply_moves(
    start: int,
    stop: int,
    cluster_splits: int,
    values: RowSource,
    weights: np.ndarray,
    labels: np.ndarray,
    entries: np.ndarray,
    counts: np.ndarray,
    totals: Totals,
) -> None:
    """Run tasks that are each a part of the rows and a split of the clusters. Empty `weights` are 1."""
    parts, k = totals.member_counts.shape
    batches, d = counts.size, values.shape[1]
    for task in range(start, stop):
        part, split = task // cluster_splits, task % cluster_splits
        first, last = k * split // cluster_splits, k * (split + 1) // cluster_splits
        for batch in range(batches * part // parts, batches * (part + 1) // parts):
            if batch + 2 < batches and read(counts, batch + 2) < BATCH // 4:
                for i in range(read(counts, batch + 2)):
                    row = (batch + 2) * BATCH + (read(entries, (batch + 2) * BATCH + i) & (BATCH - 1))
                    prefetch_row(values, row, 0)
                    prefetch_row(values, row, d - 1)
                    prefetch(labels, row)
            count = read(counts, batch)
            for i in range(count):
                entry = read(entries, batch * BATCH + i)
                row = batch * BATCH + (entry & (BATCH - 1))
                weight = read(weights, row) if weights.size else 1.0
                old, new = entry >> BATCH_BITS, read(labels, row)
                source = part * k + old if first <= old < last else _NO_CLUSTER
                target = part * k + new if first <= new < last else _NO_CLUSTER
                if weight > 0 and source != target:
                    next_entry = read(entries, batch * BATCH + min(i + 1, count - 1)) & (BATCH - 1)
                    _move_row(values, row, batch * BATCH + next_entry, weight, totals, source, target)


@inline_kernel
def _move_row(
    values: RowSource, row: int, next_row: int, weight: float, totals: Totals, source: int, target: int
) -> None:
    d, registers = values.shape[1], totals.pairs.shape[2]
    squares = splat(0.0)
    for register in range(registers):
        j = register * DOUBLE_LANES
        prefetch_row(values, next_row, j)
        part = load_row(values, row, j, d - j, DOUBLE_LANES) if j < d else splat(0.0)
        difference = part - load(totals.origin, j)
        squares = fma(difference, difference, squares)
        if register == registers - 1:  # its last two lanes hold no column, and take 1 and the squares
            part = fma(load(_SQUARED_LANE, 0), reduce_sum(squares), part + load(_WEIGHT_LANE, 0))
        if source != _NO_CLUSTER:
            _add_compensated(totals.pairs, (source * registers + register) * _PAIR_SIZE, part * -weight)
        if target != _NO_CLUSTER:
            _add_compensated(totals.pairs, (target * registers + register) * _PAIR_SIZE, part * weight)
    if source != _NO_CLUSTER:
        write(totals.member_counts, source, read(totals.member_counts, source) - 1)
    if target != _NO_CLUSTER:
        write(totals.member_counts, target, read(totals.member_counts, target) + 1)


@inline_kernel
def _add_compensated(pairs: np.ndarray, offset: int, addend: Vector) -> None:
    high = load(pairs, offset)
    total = high + addend
    rounded_addend = total - high
    rounding_error = (high - (total - rounded_addend)) + (addend - rounded_addend)
    store(pairs, offset, total)
    store(pairs, offset + DOUBLE_LANES, load(pairs, offset + DOUBLE_LANES) + rounding_error)


@parallel_kernel
def read_totals(start: int, stop: int, totals: Totals, centers: np.ndarray, merged: np.ndarray) -> None:
    """Merge the parts of a range of clusters, and turn the last entry into the inertia around `centers`."""
    (parts, k, registers), d, width = totals.pairs.shape[:3], centers.shape[1], merged.shape[1]
    pair = allocate_stack(_PAIR_SIZE, np.float64)
    for center in range(start, stop):
        member_count = 0
        for part in range(parts):
            member_count += read(totals.member_counts, part * k + center)
        for register in range(registers):
            store(pair, 0, splat(0.0))
            store(pair, DOUBLE_LANES, splat(0.0))
            for part in range(parts if member_count else 0):
                offset = ((part * k + center) * registers + register) * _PAIR_SIZE
                _add_compensated(pair, 0, load(totals.pairs, offset))
                store(
                    pair, DOUBLE_LANES, load(pair, DOUBLE_LANES) + load(totals.pairs, offset + DOUBLE_LANES)
                )
            store(merged, center * width + register * DOUBLE_LANES, load(pair, 0) + load(pair, DOUBLE_LANES))

        last = (center + 1) * width - 1
        weight, correction = read(merged, last - 1), splat(0.0)
        for j in range(0, d, DOUBLE_LANES):
            origin, sums = (
                load(totals.origin, j),
                load_doubles(merged, center * width + j, d - j),
            )
            shift = load_doubles(centers, center * d + j, d - j) - origin
            correction = fma(shift, shift * weight - (sums - origin * weight) * 2, correction)
        inertia = read(merged, last) * (1 - _CANCELLATION_MARGIN) + reduce_sum(correction)
        write(merged, last, inertia if inertia > 0 else 0.0)
