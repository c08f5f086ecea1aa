"""Distances, labels and sums over the observed cells of rows whose missing values are NaN.

Labels are pruned as in Hamerly (2010): a centre's shift over all columns also bounds its shift over a
row's observed ones. Remaining rows are screened by float32 direct differences, and every centre within the
rounding error of the best gets a float64 distance.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    Vector,
    count_trailing_zeros,
    fma,
    load,
    load_doubles,
    minimum,
    read,
    reduce_min,
    splat,
    store,
    to_bitmask,
    where,
    write,
)
from cumulo.kernels.jit.workers import parallel_kernel

# Four vectors of centres give four independent sums.
TILE_SIZE = 4 * LANES
# In screen units, where rows are at most 1: an absolute bound on underflow, and a cap below overflow.
_MIN_DISTANCE, _MAX_SQUARED_DISTANCE = 2.0**-60, 2.0**120


class ScreenedCenters(NamedTuple):
    values: np.ndarray  # (k, d) float64
    by_column: np.ndarray  # (d, k padded to `TILE_SIZE`) float32: `(values - origin) * scale`, then infinity
    origin: np.ndarray  # (d,)
    scale: float
    other_shifts: np.ndarray  # (k,): the largest shift of any other centre since the last pass


class RowBounds(NamedTuple):
    labels: np.ndarray  # (rows,) int32
    squared_distances: np.ndarray  # (rows,): to the row's own centre
    lower_bounds: np.ndarray  # (rows,): on the distance to every other centre


@inline_kernel
def _compute_row_distances(values: np.ndarray, row: int, by_column: np.ndarray, out: np.ndarray) -> None:
    # With the centres innermost, one NaN test serves them all and the loop is vectorised.
    for center in range(len(out)):
        out[center] = 0.0
    for column in range(values.shape[1]):
        value = values[row, column]
        if value == value:
            for center in range(len(out)):
                difference = value - by_column[column, center]
                out[center] += difference * difference


@parallel_kernel
def compute_partial_distances(
    start: int, stop: int, values: np.ndarray, by_column: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (rows, k) with squared distances, given the centres as `by_column` (d, k)."""
    for row in range(start, stop):
        _compute_row_distances(values, row, by_column, out[row])


@inline_kernel
def _compute_partial_distance(values: np.ndarray, row: int, centers: np.ndarray, center: int) -> float:
    d, total = values.shape[1], 0.0
    for column in range(d):
        difference = read(values, row * d + column) - read(centers, center * d + column)
        square = difference * difference
        total += square if square > 0 else 0.0  # compiles to a maximum, with no branch to mispredict
    return total


@parallel_kernel
def label_rows(
    start: int,
    stop: int,
    values: np.ndarray,
    centers: ScreenedCenters,
    bounds: RowBounds,
    workspace: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Update `bounds` for new centres. The workspace has two arrays of d + 1 entries and one per centre."""
    observed, column_offsets, scores = workspace
    relative_error = (values.shape[1] + 8) * 2.0**-23
    for row in range(start, stop):
        label = read(bounds.labels, row)
        lower_bound = read(bounds.lower_bounds, row) - read(centers.other_shifts, label)
        best = _compute_partial_distance(values, row, centers.values, label) if lower_bound > 0 else np.inf
        if not best * (1 + relative_error) < lower_bound * lower_bound:
            count, norm = _list_observed(values, row, centers, observed, column_offsets)
            absolute_error = norm * 2.0**-22 + _MIN_DISTANCE
            distance = np.sqrt(_score_centers(centers.by_column, observed, column_offsets, count, scores))
            threshold = ((distance + 2 * absolute_error) * (1 + 2 * relative_error)) ** 2
            label, best, second_score = _refine_label(values, row, centers.values, scores, threshold)
            second_distance = np.sqrt(min(second_score, _MAX_SQUARED_DISTANCE))
            lower_bound = (second_distance * (1 - relative_error) - absolute_error) / centers.scale
        write(bounds.labels, row, label)
        write(bounds.squared_distances, row, best)
        write(bounds.lower_bounds, row, lower_bound)


@inline_kernel
def _list_observed(
    values: np.ndarray, row: int, centers: ScreenedCenters, observed: np.ndarray, column_offsets: np.ndarray
) -> tuple[int, float]:
    """Write a row's observed values in screen units, and their offsets. Returns their count and norm."""
    (d, width), count, squared_norm = centers.by_column.shape, 0, 0.0
    for column in range(d):
        value = (read(values, row * d + column) - read(centers.origin, column)) * centers.scale
        write(observed, count, value)
        write(column_offsets, count, column * width)
        count += value == value
    for index in range(count):
        squared_norm += read(observed, index) ** 2
    return count, np.sqrt(squared_norm)


@inline_kernel
def _score_centers(
    by_column: np.ndarray, observed: np.ndarray, column_offsets: np.ndarray, count: int, scores: np.ndarray
) -> float:
    """Write the float32 squared distance to every centre, and return the least."""
    lowest = splat(np.float32(np.inf))
    for first in range(0, len(scores), TILE_SIZE):
        s0 = s1 = s2 = s3 = splat(np.float32(0))
        for index in range(count):
            value, offset = read(observed, index), read(column_offsets, index) + first
            d0, d1 = load(by_column, offset) - value, load(by_column, offset + LANES) - value
            d2, d3 = load(by_column, offset + 2 * LANES) - value, load(by_column, offset + 3 * LANES) - value
            s0, s1, s2, s3 = fma(d0, d0, s0), fma(d1, d1, s1), fma(d2, d2, s2), fma(d3, d3, s3)
        sums = (s0, s1, s2, s3)
        for i in range(4):
            store(scores, first + i * LANES, sums[i])
        lowest = minimum(minimum(minimum(s0, s1), minimum(s2, s3)), lowest)
    return np.float64(reduce_min(lowest))


@inline_kernel
def _refine_label(
    values: np.ndarray, row: int, centers: np.ndarray, scores: np.ndarray, threshold: float
) -> tuple[int, float, float]:
    """The nearest centre among the scores up to `threshold`, its squared distance, and the next score.

    The next score is 0 if several centres are within the threshold.
    """
    label, best, candidate_count, second = 0, np.inf, 0, splat(np.float32(np.inf))
    for first in range(0, len(centers), LANES):
        is_candidate = load(scores, first) <= threshold
        second = minimum(where(is_candidate, np.inf, load(scores, first)), second)
        mask = to_bitmask(is_candidate)
        while mask:
            center = min(first + count_trailing_zeros(mask), len(centers) - 1)
            mask &= mask - 1
            candidate_count += 1
            squared_distance = _compute_partial_distance(values, row, centers, center)
            if squared_distance < best:
                label, best = center, squared_distance
    return label, best, np.float64(reduce_min(second)) if candidate_count == 1 else 0.0


@parallel_kernel
def add_observed(
    start: int, stop: int, values: np.ndarray, weights: np.ndarray, bounds: RowBounds, totals: np.ndarray
) -> None:
    """Add each part of the rows to `totals`: shape (parts, k, 2, d padded to vectors, plus one vector).

    A cluster's first line sums its observed cells, and the second their weights. They end with the
    cluster's inertia and its weight.
    """
    (n, d), (part_count, k, _, width) = values.shape, totals.shape
    for part in range(start, stop):
        for row in range(n * part // part_count, n * (part + 1) // part_count):
            sums_offset, weight = (part * k + read(bounds.labels, row)) * 2 * width, read(weights, row)
            weights_offset = sums_offset + width
            for column in range(0, d, DOUBLE_LANES):
                cells = load_doubles(values, row * d + column, d - column)
                is_observed = cells == cells
                _add_vector(totals, sums_offset + column, where(is_observed, cells * weight, 0.0))
                _add_vector(totals, weights_offset + column, where(is_observed, splat(weight), 0.0))
            inertia = weight * read(bounds.squared_distances, row)
            _add_vector(totals, sums_offset + width - DOUBLE_LANES, splat(inertia))
            _add_vector(totals, weights_offset + width - DOUBLE_LANES, splat(weight))


@inline_kernel
def _add_vector(array: np.ndarray, offset: int, addend: Vector) -> None:
    store(array, offset, load(array, offset) + addend)
