"""Squared distances by float64 direct differences. Summed in column order, they define a row's label."""

import numpy as np

from cumulo.kernels.cpu.encoded import RowSource, load_row, read_value
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    allocate_stack,
    fma,
    load,
    read,
    reduce_sum,
    splat,
    splat_lanes,
    store,
    write,
)
from cumulo.kernels.jit.workers import parallel_kernel

# Four registers, so that the sums don't wait for one another.
_UNROLLED_LANES = 4 * DOUBLE_LANES


def pack_exact_panels(centers: np.ndarray) -> np.ndarray:
    """Lay out centres one per lane, as (tiles, d, LANES)."""
    k, d = centers.shape
    padded = np.zeros((-(-k // LANES) * LANES, d))
    padded[:k] = centers
    return padded.reshape(-1, LANES, d).transpose(0, 2, 1).copy()


@inline_kernel
def compute_exact_tile(values: np.ndarray, row: int, panels: np.ndarray, tile: int, out: np.ndarray) -> None:
    """Compute squared distances from a row to a tile of centres, unfused and in column order."""
    d = values.shape[1]
    low = high = splat(0.0)
    for j in range(d):
        value, offset = read(values, row * d + j), (tile * d + j) * LANES
        low_difference = load(panels, offset) - value
        high_difference = load(panels, offset + DOUBLE_LANES) - value
        low, high = low + low_difference * low_difference, high + high_difference * high_difference
    store(out, 0, low)
    store(out, DOUBLE_LANES, high)


@inline_kernel
def compute_squared_distance(first: RowSource, i: int, second: RowSource, j: int) -> float:
    """Compute the squared distance from `first[i]` to `second[j]`, summed lane by lane."""
    d, column, total = first.shape[1], 0, 0.0
    if d >= 2 * _UNROLLED_LANES:
        sums = splat_lanes(0.0, _UNROLLED_LANES)
        while column + _UNROLLED_LANES <= d:
            part = load_row(first, i, column, None, _UNROLLED_LANES)
            part -= load_row(second, j, column, None, _UNROLLED_LANES)
            sums = fma(part, part, sums)
            column += _UNROLLED_LANES
        total = reduce_sum(sums)
    squares = splat(0.0)
    while column < d:
        difference = load_row(first, i, column, d - column, DOUBLE_LANES)
        difference -= load_row(second, j, column, d - column, DOUBLE_LANES)
        squares = fma(difference, difference, squares)
        column += DOUBLE_LANES
    return total + reduce_sum(squares)


@inline_kernel
def is_nearer(
    values: RowSource,
    row: int,
    centers: np.ndarray,
    center: int,
    squared: float,
    other: int,
    other_squared: float,
) -> bool:
    """Return whether `center` precedes `other` by the definition, in which the lower index wins a tie.

    `squared` and `other_squared` are from `compute_squared_distance`. They decide, unless the order of
    summation could change the result.
    """
    d = centers.shape[1]
    if not abs(squared - other_squared) > (d + 2) * 2.0**-50 * squared + 1e-300:
        squared, other_squared, j = 0.0, 0.0, 0
        while j < d:
            value = read_value(values, row, j)
            difference, other_difference = (
                value - read_value(centers, center, j),
                value - read_value(centers, other, j),
            )
            squared += difference * difference
            other_squared += other_difference * other_difference
            j += 1
    return squared < other_squared or (squared == other_squared and center < other)


@inline_kernel
def are_rows_equal(first: np.ndarray, i: int, second: np.ndarray, j: int) -> bool:
    d, column = first.shape[1], 0
    while column < d and read(first, i * d + column) == read(second, j * d + column):
        column += 1
    return column == d


@parallel_kernel
def compute_all_distances(
    start: int, stop: int, values: np.ndarray, panels: np.ndarray, out: np.ndarray
) -> None:
    """Write the squared distance from each row to every centre."""
    k = out.shape[1]
    squared_distances = allocate_stack(LANES, np.float64)
    for row in range(start, stop):
        for center in range(k):
            if center % LANES == 0:
                compute_exact_tile(values, row, panels, center // LANES, squared_distances)
            write(out, row * k + center, read(squared_distances, center % LANES))


@parallel_kernel
def compute_assigned_distances(
    start: int, stop: int, values: RowSource, centers: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    """Write the squared distance from each row to the centre of its label."""
    for row in range(start, stop):
        write(out, row, compute_squared_distance(values, row, centers, read(labels, row)))
