"""Exact labels for the rows that the screen leaves ambiguous.

A row first gets its float64 distance to the centre with the best score. Each group whose lower bound is still
under that distance is scored again, and only its centres that score under it get float64 distances.
Those distances replace the scores in the row's bounds, so a near tie doesn't keep the row active.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.batches import BATCH, LIST_SIZE, pad_rows
from cumulo.kernels.cpu.bounds import (
    MAX_BOUND,
    ROUND_DOWN,
    ROUND_UP,
    Bounds,
    Centers,
    compute_exact_lower_bound,
    compute_exact_upper_bound,
)
from cumulo.kernels.cpu.encoded import EncodedRows, prefetch_row
from cumulo.kernels.cpu.exact import compute_squared_distance, is_nearer
from cumulo.kernels.cpu.screen import AffineTransform, Screen, compute_scores
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    LANES,
    allocate_stack,
    count_trailing_zeros,
    load,
    read,
    reduce_min,
    to_bitmask,
    where,
    write,
)
from cumulo.kernels.jit.tiles import TILE_ROWS, TILE_SIZE, TILE_WIDTH, multiply_tile

_CACHE_LINE_BYTES, _PREFETCHED_LINES = 64, 24


class Ambiguous(NamedTuple):
    """The ambiguous rows of a batch."""

    rows: np.ndarray  # (BATCH,) int32: a list
    labels: np.ndarray  # (BATCH,) int32, indexed by row: the nearest centre so far
    squared_distances: np.ndarray  # (BATCH,) float64, indexed by row: to that centre


@inline_kernel
def refine_labels(
    values: EncodedRows,
    screen: Screen,
    batch: int,
    ambiguous: Ambiguous,
    count: int,
    centers: Centers,
    bounds: Bounds,
) -> int:
    """Correct `ambiguous.labels` and update the rows' bounds. Return the number of float64 distances.

    On entry and on return, a row's lower bounds hold for every centre but its `ambiguous.labels`.
    """
    listed = allocate_stack(LIST_SIZE, np.int32)
    first_row, group_count, distance_count = batch * BATCH, bounds.lower.shape[1], count
    line_columns = _CACHE_LINE_BYTES // values.itemsize
    rows_ahead = 1 + _PREFETCHED_LINES * line_columns // values.shape[1]
    for i in range(count):
        row, next_row = read(ambiguous.rows, i), read(ambiguous.rows, min(i + rows_ahead, count - 1))
        for column in range(0, values.shape[1], line_columns):
            prefetch_row(values, first_row + next_row, column)
        squared = compute_squared_distance(
            values, first_row + row, centers.values, read(ambiguous.labels, row)
        )
        write(ambiguous.squared_distances, row, squared)
        write(bounds.upper, first_row + row, compute_exact_upper_bound(squared, screen.transform))
    for group in range(group_count):
        lower_offset, listed_count = (batch * group_count + group) * BATCH, 0
        for i in range(count):
            row = read(ambiguous.rows, i)
            write(listed, listed_count, row)
            listed_count += read(bounds.lower, lower_offset + row) <= read(bounds.upper, first_row + row)
        for i in range(listed_count):
            write(bounds.lower, lower_offset + read(listed, i), MAX_BOUND)
        distance_count += _refine_group(
            values, screen, batch, listed, listed_count, group, ambiguous, centers, bounds
        )
    return distance_count


@inline_kernel
def _refine_group(
    values: EncodedRows,
    screen: Screen,
    batch: int,
    rows: np.ndarray,
    count: int,
    group: int,
    ambiguous: Ambiguous,
    centers: Centers,
    bounds: Bounds,
) -> int:
    """Compare the listed rows with a group's centres. Return the number of float64 distances."""
    products, panels, layout = allocate_stack(TILE_SIZE, np.float32), centers.panels, centers.layout
    first_row, k, distance_count = batch * BATCH, centers.values.shape[0], 0
    lower_offset = (batch * bounds.lower.shape[1] + group) * BATCH
    pad_rows(rows, count)
    for index in range(0, count, TILE_ROWS):
        for slot in range(group * layout.group_size, min((group + 1) * layout.group_size, k), LANES):
            multiply_tile(screen.values, first_row, rows, index, panels.values, slot // LANES, 1, products)
            for i in range(min(TILE_ROWS, count - index)):
                row, row_products = read(rows, index + i), load(products, i * TILE_WIDTH)
                scores, _ = compute_scores(
                    row_products, screen, first_row + row, panels, panels.quantization, slot
                )
                upper = read(bounds.upper, first_row + row)
                is_open = scores <= upper * upper * ROUND_UP
                lower = np.sqrt(reduce_min(where(is_open, np.inf, scores))) * ROUND_DOWN
                write(bounds.lower, lower_offset + row, min(lower, read(bounds.lower, lower_offset + row)))
                bitmask = to_bitmask(is_open) & ((1 << min(k - slot, LANES)) - 1)
                while bitmask:
                    center = read(layout.center_of, slot + count_trailing_zeros(bitmask))
                    bitmask &= bitmask - 1
                    if center != read(ambiguous.labels, row):
                        _compare_center(
                            values, screen.transform, batch, row, center, ambiguous, centers, bounds
                        )
                        distance_count += 1
    return distance_count


@inline_kernel
def _compare_center(
    values: EncodedRows,
    transform: AffineTransform,
    batch: int,
    row: int,
    center: int,
    ambiguous: Ambiguous,
    centers: Centers,
    bounds: Bounds,
) -> None:
    """Keep the nearer of `center` and the row's label. The farther one enters its group's lower bound."""
    label, label_squared = read(ambiguous.labels, row), read(ambiguous.squared_distances, row)
    squared = compute_squared_distance(values, batch * BATCH + row, centers.values, center)
    if is_nearer(values, batch * BATCH + row, centers.values, center, squared, label, label_squared):
        write(ambiguous.labels, row, center)
        write(ambiguous.squared_distances, row, squared)
        write(bounds.upper, batch * BATCH + row, compute_exact_upper_bound(squared, transform))
        center, squared = label, label_squared
    offset = (batch * bounds.lower.shape[1] + read(centers.layout.group_of, center)) * BATCH + row
    write(
        bounds.lower, offset, min(compute_exact_lower_bound(squared, transform), read(bounds.lower, offset))
    )
