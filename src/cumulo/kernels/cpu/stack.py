"""Seeding and assignment for a stack of small problems, one problem per task, by float64 differences."""

import numpy as np

from cumulo.kernels.cpu.exact import compute_exact_tile
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    allocate_stack,
    load,
    load_doubles,
    minimum,
    read,
    reduce_min,
    reduce_sum,
    splat,
    store,
    where,
    write,
)
from cumulo.kernels.jit.workers import parallel_kernel

_LANE_INDICES = np.arange(float(LANES))


@inline_kernel
def _pack_rows(values: np.ndarray, panels: np.ndarray) -> None:
    """Write `values` one per lane. The unused lanes repeat the last row."""
    n, d = values.shape
    for slot in range(n + -n % LANES):
        for column in range(d):
            value = read(values, min(slot, n - 1) * d + column)
            write(panels, (slot // LANES * d + column) * LANES + slot % LANES, value)


@parallel_kernel
def seed_problems(
    start: int,
    stop: int,
    values: np.ndarray,
    draws: np.ndarray,
    centers: np.ndarray,
    workspace: tuple[np.ndarray, np.ndarray],
) -> None:
    """Greedy k-means++ from uniform `draws`, of shape (problems, k, trials).

    The workspace holds one problem's rows as panels, and three padded arrays of squared distances.
    """
    (_, n, d), (panels, distances) = values.shape, workspace
    nearest, best, trial = 0, 1, 2
    for problem in range(start, stop):
        _pack_rows(values[problem], panels)
        for row in range(distances.shape[1]):
            distances[nearest, row] = np.inf if row < n else 0.0
        total = 0.0
        for center in range(centers.shape[1]):
            best_row, best_total = 0, np.inf
            for draw in draws[problem, center, : len(draws[0, 0]) if center else 1]:
                row = _find_row(distances[nearest], n, draw * total) if total else min(int(draw * n), n - 1)
                trial_total = _add_center(values[problem], row, panels, distances[nearest], distances[trial])
                if trial_total < best_total:
                    best_row, best_total, best, trial = row, trial_total, trial, best
            total, nearest, best = best_total, best, nearest
            for column in range(d):
                centers[problem, center, column] = values[problem, best_row, column]


@inline_kernel
def _find_row(distances: np.ndarray, n: int, target: float) -> int:
    """The first row at which the cumulative sum of `distances` exceeds `target`."""
    row = 0
    while row + LANES < n:
        tile_total = reduce_sum(load(distances, row) + load(distances, row + DOUBLE_LANES))
        if tile_total > target:
            break
        row, target = row + LANES, target - tile_total
    while row < n - 1 and read(distances, row) <= target:
        row, target = row + 1, target - read(distances, row)
    return row


@inline_kernel
def _add_center(
    values: np.ndarray, row: int, panels: np.ndarray, before: np.ndarray, after: np.ndarray
) -> float:
    """Write the squared distances to the nearest centre once `row` is one, and return their sum."""
    tile_distances, total = allocate_stack(LANES, np.float64), splat(0.0)
    for tile in range(len(panels)):
        compute_exact_tile(values, row, panels, tile, tile_distances)
        for lane in (0, DOUBLE_LANES):
            nearest = minimum(load(tile_distances, lane), load(before, tile * LANES + lane))
            store(after, tile * LANES + lane, nearest)
            total += nearest
    return reduce_sum(total)


@parallel_kernel
def assign_problems(
    start: int,
    stop: int,
    problems: np.ndarray,
    values: np.ndarray,
    centers: np.ndarray,
    labels: np.ndarray,
    totals: np.ndarray,
    panels: np.ndarray,
) -> None:
    """Label the rows of the listed `problems`, and write each cluster's totals. `panels` is the workspace.

    A total is the sum of the rows' differences from the problem's first row, padded to vectors, then the
    cluster's size and its inertia. The centre of an empty cluster is moved to the farthest row.
    """
    k, d = centers.shape[1:]
    for problem in problems[start:stop]:
        empty_cluster = 0
        while empty_cluster < k:
            _pack_rows(centers[problem], panels)
            farthest_row = _assign_rows(values[problem], panels, labels[problem], totals[problem])
            empty_cluster = k if farthest_row < 0 else 0
            while empty_cluster < k and totals[problem, empty_cluster, -2]:
                empty_cluster += 1
            for column in range(d if empty_cluster < k else 0):
                centers[problem, empty_cluster, column] = values[problem, farthest_row, column]


@inline_kernel
def _assign_rows(values: np.ndarray, panels: np.ndarray, labels: np.ndarray, totals: np.ndarray) -> int:
    """Returns the row that is farthest from its centre, or -1 if every row coincides with one."""
    (n, d), width = values.shape, totals.shape[1]
    tile_distances, farthest_row, farthest = allocate_stack(LANES, np.float64), -1, 0.0
    for index in range(totals.size):
        write(totals, index, 0.0)
    for row in range(n):
        best, best_slots = splat(np.inf), splat(0.0)
        for tile in range(len(panels)):
            compute_exact_tile(values, row, panels, tile, tile_distances)
            for lane in (0, DOUBLE_LANES):
                distances = load(tile_distances, lane)
                best_slots = where(distances < best, load(_LANE_INDICES, lane) + tile * LANES, best_slots)
                best = minimum(distances, best)
        squared_distance = reduce_min(best)
        label = int(reduce_min(where(best == squared_distance, best_slots, np.inf)))
        write(labels, row, label)
        if squared_distance > farthest:
            farthest_row, farthest = row, squared_distance
        for column in range(0, d, DOUBLE_LANES):
            difference = load_doubles(values, row * d + column, d - column) - load_doubles(
                values, column, d - column
            )
            store(totals, label * width + column, load(totals, label * width + column) + difference)
        end = (label + 1) * width
        write(totals, end - 2, read(totals, end - 2) + 1)
        write(totals, end - 1, read(totals, end - 1) + squared_distance)
    return farthest_row
