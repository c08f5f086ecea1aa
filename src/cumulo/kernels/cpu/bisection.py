"""One 2-means step inside every cluster at once."""

import numpy as np

from cumulo.kernels.cpu.encoded import RowSource, load_row, prefetch_row
from cumulo.kernels.cpu.exact import compute_squared_distance
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    fma,
    load,
    read,
    store,
    write,
)
from cumulo.kernels.jit.workers import parallel_kernel


@parallel_kernel
def sum_halves(
    start: int,
    stop: int,
    values: RowSource,
    weights: np.ndarray,
    labels: np.ndarray,
    halves: np.ndarray,
    boundaries: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each row to the nearer of its cluster's two `halves`, shape (2 k, d).

    Task i owns the clusters from `boundaries[i]` to `boundaries[i + 1]` and adds their rows in order, so
    the result is independent of the thread count. `sums` is padded to registers. Empty `weights` are 1.
    """
    (row_count, d), width = values.shape, sums.shape[2]
    first_cluster, stop_cluster = read(boundaries, start), read(boundaries, stop)
    for row in range(row_count):
        label = read(labels, row)
        if not first_cluster <= label < stop_cluster:
            continue
        first_distance = compute_squared_distance(values, row, halves, 2 * label)
        half = 2 * label + (compute_squared_distance(values, row, halves, 2 * label + 1) < first_distance)
        next_row = row + 1
        while next_row < row_count and not first_cluster <= read(labels, next_row) < stop_cluster:
            next_row += 1
        weight = read(weights, row) if weights.size else 1.0
        write(totals, half, read(totals, half) + weight)
        for j in range(0, d, DOUBLE_LANES):
            prefetch_row(values, next_row, j)
            value = load_row(values, row, j, d - j, DOUBLE_LANES)
            store(sums, half * width + j, fma(value, weight, load(sums, half * width + j)))
