"""Hartigan's single-row moves (1975), and swaps of a centre followed by such moves.

A row leaves cluster a for b when `W_a / (W_a - w) |x - c_a|^2 > W_b / (W_b + w) |x - c_b|^2`, which is
exactly when the inertia falls, counting the shift of both means. Each row stores the cost of staying
and its second-best cluster, so a pass needs distances only to the centres that the previous pass changed.
Passes run in float32 with one row per lane, and only nominate rows: each move is checked in float64.

Work is counted in estimated nanoseconds, from the sizes alone, so that a budget is repeatable.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.exact import compute_squared_distance
from cumulo.kernels.jit.compiler import inline_kernel, kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    count_trailing_zeros,
    fma,
    load,
    load_doubles,
    read,
    reinterpret,
    splat,
    store,
    to_bitmask,
    where,
    write,
)

# The first index of `Partition.rows`. The two costs are float32, stored by their bits.
LABEL, SECOND_BEST, STAY_COST, SECOND_BEST_COST = range(4)
# Centres measured at a time, so that each load of rows serves several.
CENTERS_PER_TILE = 4
# A gain must be this fraction of the cost of staying, so that rounding can't move a row back and forth.
_MIN_RELATIVE_GAIN = 1e-9
NO_SWAP = -1


class Points(NamedTuple):
    """Rows of positive weight. The width is padded with zeros to whole float64 registers."""

    values: np.ndarray  # (rows, width) float64
    tiles: np.ndarray  # (tiles, d, LANES) float32: one row per lane
    weights: np.ndarray  # (rows,) float64


class Partition(NamedTuple):
    rows: np.ndarray  # (4, tiles * LANES) int32; padding has the label -1
    centers: np.ndarray  # (k, width) float64
    sizes: np.ndarray  # (2, k) float64: each cluster's weight, and its number of rows


class Changes(NamedTuple):
    """The centres that changed since the last pass: flags, and the list that a pass makes of them."""

    flags: np.ndarray  # (k,) int32: 0 or 1
    labels: np.ndarray  # (k + AT_ONCE,) int32
    centers: np.ndarray  # (k + AT_ONCE, width) float32
    factors: np.ndarray  # (k + AT_ONCE, 2) float32: for leaving and for joining, by a row of mean weight


@kernel
def recompute_means(
    points: Points, partition: Partition, squared_distances: np.ndarray, removal_costs: np.ndarray
) -> None:
    """Recompute the means, each row's weighted squared distance, and the cost of removing each cluster."""
    (n, width), k = points.values.shape, partition.centers.shape[0]
    centers, sizes, stride = partition.centers, partition.sizes, partition.rows.shape[1]
    for offset in range(0, centers.size, DOUBLE_LANES):
        store(centers, offset, splat(0.0))
    for center in range(k):
        write(sizes, center, 0)
        write(sizes, k + center, 0)
        write(removal_costs, center, 0)
    for row in range(n):
        label, weight = read(partition.rows, row), read(points.weights, row)
        _update_sizes(sizes, label, weight, 1)
        for j in range(0, width, DOUBLE_LANES):
            total = fma(load(points.values, row * width + j), weight, load(centers, label * width + j))
            store(centers, label * width + j, total)
    for center in range(k):
        for offset in range(center * width, (center + 1) * width, DOUBLE_LANES):
            store(centers, offset, load(centers, offset) / read(sizes, center))
    for row in range(n):
        label, weight = read(partition.rows, row), read(points.weights, row)
        current = compute_squared_distance(points.values, row, centers, label)
        write(squared_distances, row, weight * current)
        second_best = reinterpret(read(partition.rows, SECOND_BEST_COST * stride + row), np.float32)
        write(removal_costs, label, read(removal_costs, label) + weight * (second_best - current))


@kernel
def try_swaps(
    points: Points,
    partition: Partition,
    saved: Partition,
    changes: Changes,
    removed: np.ndarray,
    added: np.ndarray,
    min_gain: float,
    lookahead_passes: float,
    budget: float,
) -> tuple[int, float, float]:
    """Try moving centre `removed[i]` to row `added[i]`, in turn, until the inertia falls by `min_gain`.

    A trial is abandoned once `lookahead_passes` times its last pass's gain would not reach `min_gain`, and
    `partition` is restored from `saved`. `NO_SWAP` only runs passes until none gains, and keeps the result.
    Returns the number of trials, the gain that was kept, and the work done.
    """
    work = 0.0
    for trial in range(removed.size):
        is_swap = read(removed, trial) != NO_SWAP
        gain = (
            _swap_center(points, partition, changes, read(removed, trial), read(added, trial))
            if is_swap
            else 0.0
        )
        while work < budget:
            last_gain, pass_work = _run_pass(points, partition, changes)
            gain, work = gain + last_gain, work + pass_work
            if last_gain == 0 or (is_swap and gain + lookahead_passes * last_gain < min_gain):
                break
        if gain > min_gain or not is_swap:
            return trial + 1, gain, work
        _restore_partition(partition, saved, changes)
        work += 100 + 0.4 * points.weights.size + 0.1 * saved.centers.size
        if work >= budget:
            return trial + 1, 0.0, work
    return removed.size, 0.0, work


@inline_kernel
def _swap_center(points: Points, partition: Partition, changes: Changes, center: int, new_row: int) -> float:
    """Move a cluster's rows to their second-best clusters and restart it from `new_row`. Return the gain."""
    (n, width), stride = points.values.shape, partition.rows.shape[1]
    gain = 0.0
    for first in range(0, n, LANES):
        member_mask = to_bitmask(load(partition.rows, first) == center)
        while member_mask:
            row = first + count_trailing_zeros(member_mask)
            member_mask &= member_mask - 1
            second_best = read(partition.rows, SECOND_BEST * stride + row)
            current = read(points.weights, row) * compute_squared_distance(
                points.values, row, partition.centers, center
            )
            gain += current - _compute_move_cost(points, partition, row, second_best, 1)
            _update_mean(points, partition, changes, row, second_best, 1)
            _relabel_row(partition, row, second_best)
    donor, k = read(partition.rows, new_row), partition.centers.shape[0]
    if not _can_leave(points, partition, new_row, donor):
        return -np.inf
    gain += _compute_move_cost(points, partition, new_row, donor, -1)
    _update_mean(points, partition, changes, new_row, donor, -1)
    for j in range(0, width, DOUBLE_LANES):
        store(partition.centers, center * width + j, load(points.values, new_row * width + j))
    write(partition.sizes, center, read(points.weights, new_row))
    write(partition.sizes, k + center, 1)
    write(changes.flags, center, True)
    _relabel_row(partition, new_row, center)
    return gain


@inline_kernel
def _run_pass(points: Points, partition: Partition, changes: Changes) -> tuple[float, float]:
    """Measure all rows against the changed centres, and move those that gain. Returns gain and work."""
    n_changed = _list_changes(partition, changes)
    n, d, stride = points.weights.size, points.tiles.shape[1], partition.rows.shape[1]
    gain, checked_count = 0.0, 0
    for first in range(0, n, LANES):
        nominated = _update_tile_costs(points, partition, changes, n_changed, first)
        while nominated:
            row = first + count_trailing_zeros(nominated)
            nominated &= nominated - 1
            checked_count += 1
            current, second_best = read(partition.rows, row), read(partition.rows, SECOND_BEST * stride + row)
            if _can_leave(points, partition, row, current):
                stay_cost, join_cost = (
                    _compute_move_cost(points, partition, row, current, -1),
                    _compute_move_cost(points, partition, row, second_best, 1),
                )
                if join_cost < stay_cost * (1 - _MIN_RELATIVE_GAIN):
                    gain += stay_cost - join_cost
                    _update_mean(points, partition, changes, row, current, -1)
                    _update_mean(points, partition, changes, row, second_best, 1)
                    _relabel_row(partition, row, second_best)
    return gain, n * (0.15 + 0.08 * d + n_changed * (0.06 + 0.014 * d)) + checked_count * (
        25 + 0.4 * d
    ) + 2 * changes.flags.size


@inline_kernel
def _list_changes(partition: Partition, changes: Changes) -> int:
    """Returns the length of the list, which repeats its last entry up to a multiple of `CENTERS_PER_TILE`."""
    k, width = partition.centers.shape
    count = 0
    for center in range(k):
        write(changes.labels, count, center)
        count += read(changes.flags, center)
        write(changes.flags, center, False)
    while count % CENTERS_PER_TILE:
        write(changes.labels, count, read(changes.labels, count - 1))
        count += 1
    for i in range(count):
        center = read(changes.labels, i)
        member_count = read(partition.sizes, k + center)
        write(changes.factors, 2 * i, member_count / (member_count - 1) if member_count > 1 else 0.0)
        write(changes.factors, 2 * i + 1, member_count / (member_count + 1))
        for j in range(0, width, DOUBLE_LANES):
            store(
                changes.centers,
                i * width + j,
                load_doubles(partition.centers, center * width + j, DOUBLE_LANES),
            )
    return count


@inline_kernel
def _update_tile_costs(
    points: Points, partition: Partition, changes: Changes, n_changed: int, first: int
) -> int:
    """Update the costs of a tile of rows. Return a bit for each row that a move may improve."""
    rows, stride = partition.rows, partition.rows.shape[1]
    d, width, centers = points.tiles.shape[1], changes.centers.shape[1], changes.centers
    labels, second_bests = load(rows, first), load(rows, SECOND_BEST * stride + first)
    stay_cost = reinterpret(load(rows, STAY_COST * stride + first), np.float32)
    second_best_cost = reinterpret(load(rows, SECOND_BEST_COST * stride + first), np.float32)
    cheapest, cheapest_cost = second_bests, splat(np.float32(np.inf))
    for i in range(0, n_changed, CENTERS_PER_TILE):
        s0 = s1 = s2 = s3 = splat(np.float32(0))
        for j in range(d):
            column, offset = load(points.tiles, first * d + j * LANES), i * width + j
            d0, d1 = column - read(centers, offset), column - read(centers, offset + width)
            d2, d3 = column - read(centers, offset + 2 * width), column - read(centers, offset + 3 * width)
            s0, s1, s2, s3 = fma(d0, d0, s0), fma(d1, d1, s1), fma(d2, d2, s2), fma(d3, d3, s3)
        squares = (s0, s1, s2, s3)
        for c in range(CENTERS_PER_TILE):
            center = read(changes.labels, i + c)
            stay_cost = where(labels == center, squares[c] * read(changes.factors, 2 * (i + c)), stay_cost)
            second_best_cost = where(second_bests == center, np.inf, second_best_cost)
            cost = squares[c] * read(changes.factors, 2 * (i + c) + 1)
            is_cheaper = (cost < cheapest_cost) & (labels != center)
            cheapest, cheapest_cost = (
                where(is_cheaper, center, cheapest),
                where(is_cheaper, cost, cheapest_cost),
            )
    is_cheaper = cheapest_cost < second_best_cost
    second_best_cost = where(is_cheaper, cheapest_cost, second_best_cost)
    store(rows, SECOND_BEST * stride + first, where(is_cheaper, cheapest, second_bests))
    store(rows, STAY_COST * stride + first, reinterpret(stay_cost, np.int32))
    store(rows, SECOND_BEST_COST * stride + first, reinterpret(second_best_cost, np.int32))
    return to_bitmask(second_best_cost < stay_cost)


@inline_kernel
def _can_leave(points: Points, partition: Partition, row: int, center: int) -> bool:
    weight, member_count = (
        read(partition.sizes, center),
        read(partition.sizes, partition.sizes.shape[1] + center),
    )
    return member_count > 1 and read(points.weights, row) < weight * (1 - _MIN_RELATIVE_GAIN)


@inline_kernel
def _compute_move_cost(points: Points, partition: Partition, row: int, center: int, sign: int) -> float:
    """Return the rise in a cluster's inertia if the row joins (sign 1), or the fall if it leaves (-1)."""
    weight, total = read(points.weights, row), read(partition.sizes, center)
    return (
        weight
        * total
        / (total + sign * weight)
        * compute_squared_distance(points.values, row, partition.centers, center)
    )


@inline_kernel
def _update_mean(
    points: Points, partition: Partition, changes: Changes, row: int, center: int, sign: int
) -> None:
    """Add a row to a cluster's mean (sign 1), or remove it (-1)."""
    width, weight = points.values.shape[1], read(points.weights, row)
    _update_sizes(partition.sizes, center, weight, sign)
    step_size = sign * weight / read(partition.sizes, center)
    j = 0
    while j < width:
        mean = load(partition.centers, center * width + j)
        store(
            partition.centers,
            center * width + j,
            fma(load(points.values, row * width + j) - mean, step_size, mean),
        )
        j += DOUBLE_LANES
    write(changes.flags, center, True)


@inline_kernel
def _update_sizes(sizes: np.ndarray, center: int, weight: float, sign: int) -> None:
    write(sizes, center, read(sizes, center) + sign * weight)
    write(sizes, sizes.shape[1] + center, read(sizes, sizes.shape[1] + center) + sign)


@inline_kernel
def _relabel_row(partition: Partition, row: int, center: int) -> None:
    """The old cluster becomes the second best. Both have changed, so the next pass updates both costs."""
    if center != read(partition.rows, row):
        write(partition.rows, SECOND_BEST * partition.rows.shape[1] + row, read(partition.rows, row))
        write(partition.rows, row, center)


@inline_kernel
def _restore_partition(partition: Partition, saved: Partition, changes: Changes) -> None:
    for offset in range(0, saved.rows.size, LANES):
        store(partition.rows, offset, load(saved.rows, offset))
    for offset in range(0, saved.centers.size, DOUBLE_LANES):
        store(partition.centers, offset, load(saved.centers, offset))
    for offset in range(saved.sizes.size):
        write(partition.sizes, offset, read(saved.sizes, offset))
        write(changes.flags, offset >> 1, False)
