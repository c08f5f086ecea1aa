"""Distances from compressed sparse rows to dense centres.

There are three stages, each slower and more precise than the last: float32 cosines to all centres at
once; a float64 dot product with one centre; and direct differences over every column where either is nonzero.
"""

from typing import Any, NamedTuple

import numpy as np

from cumulo.kernels.jit import simd
from cumulo.kernels.jit.compiler import inline_kernel, kernel
from cumulo.kernels.jit.simd import DOUBLE_LANES, LANES, load_doubles, read, write
from cumulo.kernels.jit.workers import parallel_kernel

# `|x|^2 - 2 x.c + |c|^2` is used as a distance if cancellation has cost it at most ten bits.
_MIN_UNCANCELLED_FRACTION = 2.0**-10
# An absolute bound on the errors from underflow.
_UNDERFLOW_MARGIN = 1e-280
# How many entries ahead the table rows are prefetched (benchmarks/sparse.py).
_PREFETCH_ENTRIES = 16
# A table of this size stays in cache without prefetching.
_MAX_CACHED_VALUES = 2**16
_MAX_SCREEN_FACTOR = 2.0**60
_LANE_INDICES = np.arange(float(DOUBLE_LANES))


class SparseRows(NamedTuple):
    """CSR arrays with strictly ascending columns in each row."""

    starts: np.ndarray  # (rows + 1,) int64
    columns: np.ndarray  # int32
    values: np.ndarray  # float32 or float64
    squared_norms: np.ndarray  # (rows,)


class Centers(NamedTuple):
    values: np.ndarray  # (k, d)
    squared_norms: np.ndarray  # (k,), summed in column order
    norms: np.ndarray  # (k,)
    counts: np.ndarray  # (k,): the number of nonzero columns
    columns: np.ndarray  # (k, d) int32: those columns, at the start of each row


class CenterScreen(NamedTuple):
    """The centres' norms over the largest, in float32 and padded like a row of the table."""

    norms: np.ndarray
    squared_norms: np.ndarray  # infinite in the padding
    max_norm: float  # 0 disables the screen


class Members(NamedTuple):
    order: np.ndarray  # (rows,): row indices, sorted by label
    starts: np.ndarray  # (k + 1,): each cluster's offset in `order`
    weights: np.ndarray  # (rows,)


@parallel_kernel
def compute_row_norms(start: int, stop: int, rows: SparseRows, n_columns: int) -> None:
    """Write each row's squared norm, or -1 if its entries or columns are out of range or out of order."""
    for row in range(start, stop):
        first, last = read(rows.starts, row), read(rows.starts, row + 1)
        total, previous, is_valid = 0.0, -1, 0 <= first <= last <= len(rows.columns)
        for index in range(first, last if is_valid else first):
            total += np.float64(read(rows.values, index)) ** 2
            is_valid &= read(rows.columns, index) > previous
            previous = read(rows.columns, index)
        write(rows.squared_norms, row, total if is_valid and previous < n_columns else -1.0)


@parallel_kernel
def normalize_rows(start: int, stop: int, rows: SparseRows, entries: np.ndarray) -> None:
    """Write the entries of the rows at unit length. Dividing by the magnitude first avoids overflow."""
    for row in range(start, stop):
        entry_range = range(rows.starts[row], rows.starts[row + 1])
        magnitude, total = 0.0, 0.0
        for index in entry_range:
            magnitude = max(magnitude, abs(rows.values[index]))
        for index in entry_range:
            entries[index] = rows.values[index] / magnitude if magnitude > 0 else rows.values[index]
            total += entries[index] ** 2
        for index in entry_range:
            entries[index] /= np.sqrt(max(total, 1.0))


@parallel_kernel
def compute_center_norms(start: int, stop: int, centers: Centers) -> None:
    for center in range(start, stop):
        values, columns = centers.values[center], centers.columns[center]
        total, count = 0.0, 0
        for column in range(len(values)):
            value = read(values, column)
            total += value * value
            simd.write(columns, count, column)
            count += value != 0
        centers.squared_norms[center], centers.norms[center] = total, np.sqrt(total)
        centers.counts[center] = count


@parallel_kernel
def fill_table(start: int, stop: int, centers: Centers, inverse_norms: np.ndarray, table: np.ndarray) -> None:
    """Write the centres at unit length as the columns of `table`."""
    (k, d), width = centers.values.shape, table.shape[1]
    for first in range(start, stop, 64):  # a strip of the table stays in cache while it is filled
        for center in range(k):
            factor = inverse_norms[center]
            for column in range(first, min(first + 64, stop)):
                simd.write(table, column * width + center, read(centers.values, center * d + column) * factor)


@inline_kernel
def _compute_cosines(rows: SparseRows, row: int, table: np.ndarray, cosines: np.ndarray) -> None:
    """Between a row and every centre, in the table's precision."""
    width, lanes = table.shape[1], simd.LANES * 4 // table.itemsize
    norm = np.sqrt(rows.squared_norms[row])
    factor = 1 / norm if norm > 0 else 0.0
    last, last_entry = rows.starts[row + 1] - 1, len(rows.columns) - 1
    for center in range(width):
        cosines[center] = 0
    for index in range(rows.starts[row], last + 1, 4):
        for offset in range(4 if table.size > _MAX_CACHED_VALUES else 0):
            upcoming, lane = (
                read(rows.columns, min(index + _PREFETCH_ENTRIES + offset, last_entry)) * width,
                0,
            )
            while lane < width:
                simd.prefetch(table, upcoming + lane)
                lane += lanes
        a, a_offset = _read_entry(rows, index, last, factor, width)
        b, b_offset = _read_entry(rows, index + 1, last, factor, width)
        c, c_offset = _read_entry(rows, index + 2, last, factor, width)
        d, d_offset = _read_entry(rows, index + 3, last, factor, width)
        lane = 0
        while lane < width:
            total = simd.fma(a, simd.load(table, a_offset + lane), b * simd.load(table, b_offset + lane))
            total = simd.fma(c, simd.load(table, c_offset + lane), total)
            total = simd.fma(d, simd.load(table, d_offset + lane), total)
            simd.store(cosines, lane, simd.load(cosines, lane) + total)
            lane += lanes


@inline_kernel
def _read_entry(rows: SparseRows, index: int, last: int, factor: float, width: int) -> tuple[float, int]:
    """An entry's scaled value (zero past the row's end), and its column's offset in the table."""
    clamped = min(index, last)
    return read(rows.values, clamped) * (factor if index <= last else 0.0), read(
        rows.columns, clamped
    ) * width


@inline_kernel
def _compute_dot(rows: SparseRows, row: int, center: np.ndarray) -> float:
    total = 0.0
    for index in range(rows.starts[row], rows.starts[row + 1]):
        total += read(rows.values, index) * read(center, read(rows.columns, index))
    return total


@inline_kernel
def _compute_direct_distance(rows: SparseRows, row: int, centers: Centers, center: int) -> float:
    """Squared differences summed in column order. Columns where both are zero would add nothing."""
    if rows.starts[row] == rows.starts[row + 1]:
        return centers.squared_norms[center]
    values, columns, count = centers.values[center], centers.columns[center], centers.counts[center]
    total, cursor = 0.0, 0
    for index in range(rows.starts[row], rows.starts[row + 1]):
        column = read(rows.columns, index)
        while cursor < count and read(columns, cursor) < column:
            total += read(values, read(columns, cursor)) ** 2
            cursor += 1
        cursor += read(values, column) != 0
        total += (read(rows.values, index) - read(values, column)) ** 2
    for index in range(cursor, count):
        total += read(values, read(columns, index)) ** 2
    return total


@inline_kernel
def _compute_squared_distance(rows: SparseRows, row: int, centers: Centers, center: int, dot: float) -> float:
    norm_sum = rows.squared_norms[row] + centers.squared_norms[center]
    squared_distance = norm_sum - 2 * dot
    return (
        squared_distance
        if squared_distance > norm_sum * _MIN_UNCANCELLED_FRACTION + _UNDERFLOW_MARGIN
        else _compute_direct_distance(rows, row, centers, center)
    )


@inline_kernel
def _compute_bounds(norm_sum: Any, dot: Any, dot_error: Any, n_columns: int) -> tuple[Any, Any]:
    """Bounds of the direct squared distance, given `norm_sum` = |x|^2 + |c|^2. Scalars or vectors.

    The expansion and the direct sum differ by less than `(8 d + 10) 2^-53 norm_sum`.
    """
    error = 2 * dot_error + (n_columns + 4) * 2.0**-49 * norm_sum + _UNDERFLOW_MARGIN
    return norm_sum - 2 * dot - error, norm_sum - 2 * dot + error


@inline_kernel
def _refine_label(
    rows: SparseRows, row: int, centers: Centers, lower_bounds: np.ndarray, threshold: float
) -> int:
    """The nearest of the centres whose lower bound is at most `threshold`. A NaN bound excludes nothing."""
    k, n_columns = centers.values.shape
    for center in range(k):
        if not lower_bounds[center] > threshold:
            norm_sum = rows.squared_norms[row] + centers.squared_norms[center]
            lower_bounds[center], upper = _compute_bounds(
                norm_sum, _compute_dot(rows, row, centers.values[center]), 0.0, n_columns
            )
            threshold = upper if upper < threshold else threshold
    label, is_ambiguous = _find_candidates(lower_bounds, threshold)
    best_distance = np.inf
    for center in range(k if is_ambiguous else 0):
        if not lower_bounds[center] > threshold:
            squared_distance = _compute_direct_distance(rows, row, centers, center)
            if squared_distance < best_distance:
                label, best_distance = center, squared_distance
    return label


@inline_kernel
def _find_candidates(lower_bounds: np.ndarray, threshold: float) -> tuple[int, bool]:
    """The first centre that is not excluded, and whether there are more. The bounds fill whole vectors."""
    first, count = len(lower_bounds), 0
    for center in range(0, len(lower_bounds), DOUBLE_LANES):
        possible = ~simd.to_bitmask(simd.load(lower_bounds, center) > threshold) & ((1 << DOUBLE_LANES) - 1)
        first = min(first, center + simd.count_trailing_zeros(possible) if possible else first)
        count += (possible != 0) + (possible & (possible - 1) != 0)
    return first, count > 1


@inline_kernel
def _screen_row(
    screen: CenterScreen, cosines: np.ndarray, norm: float, cosine_error: float, n_columns: int
) -> int:
    """The label, if float32 scores with one error bound for all centres prove it; otherwise -1."""
    factor = 2 * norm / screen.max_norm
    if not factor < _MAX_SCREEN_FACTOR:
        return -1
    error = factor * (cosine_error + 2.0**-22) + 2.0**-22 + (n_columns + 4) * 2.0**-49 * (factor * factor + 1)
    best = simd.splat(np.float32(np.inf))
    for center in range(0, len(cosines), LANES):
        products = simd.load(screen.norms, center) * simd.load(cosines, center)
        best = simd.minimum(simd.fma(products, -factor, simd.load(screen.squared_norms, center)), best)
    threshold, label, count = simd.reduce_min(best) + 3 * error, 0, 0
    for center in range(0, len(cosines), LANES):
        products = simd.load(screen.norms, center) * simd.load(cosines, center)
        mask = simd.to_bitmask(
            simd.fma(products, -factor, simd.load(screen.squared_norms, center)) <= threshold
        )
        label = center + simd.count_trailing_zeros(mask) if mask else label
        count += (mask != 0) + (mask & (mask - 1) != 0)
    return label if count == 1 else -1


@parallel_kernel
def label_rows(
    start: int,
    stop: int,
    rows: SparseRows,
    centers: Centers,
    table: np.ndarray,
    screen: CenterScreen,
    labels: np.ndarray,
    workspace: tuple[np.ndarray, np.ndarray],
) -> None:
    cosines, lower_bounds = workspace
    k, n_columns = centers.values.shape
    for row in range(start, stop):
        _compute_cosines(rows, row, table, cosines)
        squared_norm = rows.squared_norms[row]
        norm = np.sqrt(squared_norm)
        cosine_error = (rows.starts[row + 1] - rows.starts[row] + 4) * 2.0**-23
        labels[row] = _screen_row(screen, cosines, norm, cosine_error, n_columns)
        if labels[row] >= 0:
            continue
        upper_bounds = simd.splat(np.inf)
        for center in range(0, k, DOUBLE_LANES):
            norm_sum = squared_norm + load_doubles(centers.squared_norms, center, k - center)
            product = norm * load_doubles(centers.norms, center, k - center)
            dot = product * load_doubles(cosines, center, k - center)
            lower, upper = _compute_bounds(norm_sum, dot, product * cosine_error, n_columns)
            unused = simd.load(_LANE_INDICES, 0) >= k - center
            simd.store(lower_bounds, center, simd.where(unused, np.inf, lower))
            upper_bounds = simd.minimum(simd.where(unused, np.inf, upper), upper_bounds)
        threshold = simd.reduce_min(upper_bounds)
        label, is_ambiguous = _find_candidates(lower_bounds, threshold)
        labels[row] = _refine_label(rows, row, centers, lower_bounds, threshold) if is_ambiguous else label


@parallel_kernel
def compute_all_distances(
    start: int,
    stop: int,
    rows: SparseRows,
    centers: Centers,
    table: np.ndarray,
    squared_distances: np.ndarray,
    cosines: np.ndarray,
) -> None:
    """`cosines` is a scratch buffer."""
    for row in range(start, stop):
        _compute_cosines(rows, row, table, cosines)
        norm = np.sqrt(rows.squared_norms[row])
        for center in range(len(centers.norms)):
            dot = norm * centers.norms[center] * cosines[center]
            squared_distances[row, center] = _compute_squared_distance(rows, row, centers, center, dot)


@kernel
def sum_halves(
    rows: SparseRows,
    weights: np.ndarray,
    labels: np.ndarray,
    normals: np.ndarray,
    thresholds: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each row to `sums` (k, 2, d) and `totals` (k, 2), by its side of its cluster's plane."""
    for row in range(len(labels)):
        label, weight = read(labels, row), read(weights, row)
        half = 2 * label + (_compute_dot(rows, row, normals[label]) > thresholds[label])
        write(totals, half, read(totals, half) + weight)
        for index in range(rows.starts[row], rows.starts[row + 1]):
            cell = half * sums.shape[2] + read(rows.columns, index)
            write(sums, cell, read(sums, cell) + weight * read(rows.values, index))


@kernel
def sort_by_label(labels: np.ndarray, members: Members) -> None:
    """Counting sort into `members`, whose `starts` must be zeros."""
    for label in labels:
        members.starts[label] += 1
    for cluster in range(1, len(members.starts)):
        members.starts[cluster] += members.starts[cluster - 1]
    for row in range(len(labels) - 1, -1, -1):
        members.starts[labels[row]] -= 1
        members.order[members.starts[labels[row]]] = row


@parallel_kernel
def accumulate_clusters(
    start: int,
    stop: int,
    rows: SparseRows,
    centers: Centers,
    members: Members,
    squared_distances: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Write each row's squared distance to its centre, and add the row to `sums` unless that is empty.

    `totals` receives each cluster's weight and inertia. Iterating by cluster keeps the centre and its sum
    in cache, and fixes the order of summation.
    """
    order, d, has_sums = members.order, centers.values.shape[1], len(sums) > 0
    for cluster in range(start, stop):
        cluster_weight = inertia = 0.0
        for member in range(members.starts[cluster], members.starts[cluster + 1]):
            row, upcoming = read(order, member), read(order, min(member + 3, len(order) - 1))
            index = read(rows.starts, upcoming)
            while True:
                simd.prefetch(rows.columns, index)
                simd.prefetch(rows.values, index)
                index += 16
                if index >= read(rows.starts, upcoming + 1):
                    break
                simd.prefetch(rows.values, index - 8)
            dot, weight = 0.0, read(members.weights, row)
            for index in range(read(rows.starts, row), read(rows.starts, row + 1)):
                value, cell = read(rows.values, index), cluster * d + read(rows.columns, index)
                dot += value * read(centers.values, cell)
                if has_sums:
                    simd.write(sums, cell, read(sums, cell) + weight * value)
            squared_distances[row] = _compute_squared_distance(rows, row, centers, cluster, dot)
            cluster_weight, inertia = cluster_weight + weight, inertia + weight * squared_distances[row]
        totals[0, cluster], totals[1, cluster] = cluster_weight, inertia
