"""Exact labels with one row per lane, for few columns and few centres.

Here scoring every centre costs less than keeping bounds would, and the two best keys of a row come
from plain minima, with nothing to gather across lanes. Scores, keys and proof are those of `screen`.
"""

import numpy as np

from cumulo.kernels.cpu.batches import BATCH, REFINED, Moves, relabel_row
from cumulo.kernels.cpu.exact import compute_exact_tile
from cumulo.kernels.cpu.screen import (
    NO_KEY,
    AffineTransform,
    decode_squared_lower,
    decode_squared_upper,
    encode_keys,
    transform_center,
)
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    Vector,
    allocate_stack,
    concatenate_lanes,
    convert,
    count_trailing_zeros,
    fma,
    gather,
    get_lane_indices,
    load,
    maximum,
    minimum,
    prefetch,
    read,
    splat,
    store,
    to_bitmask,
    where,
    write,
)
from cumulo.kernels.jit.tiles import WORDS_PER_CACHE_LINE
from cumulo.kernels.jit.workers import parallel_kernel

# A strip is four registers of rows. Against two centres, that makes eight independent sums.
STRIP = 4 * LANES
# Transformed centres are on the stack. Scores are summed in one block, which `slack` allows up to 64 columns.
MAX_CENTER_VALUES = 8192
MAX_COLUMNS = 64
_STRIP_SIZE, _COLUMNS_SIZE = (MAX_COLUMNS + 1) * STRIP, MAX_COLUMNS * LANES
_AMBIGUOUS = -1
# The processor's own prefetching stalls while a strip is scored.
_PREFETCH_ROWS = 256


@parallel_kernel
def label_strips(
    start: int,
    stop: int,
    values: np.ndarray,
    transform: AffineTransform,
    strips: np.ndarray,
    is_first_pass: bool,
    centers: np.ndarray,
    labels: np.ndarray,
    moves: Moves,
) -> None:
    """Label a range of batches. `moves.work` counts the registers of rows that were refined.

    `strips` holds the transformed rows, flattened from (strips, d + 1, STRIP), with squared norms as the last
    column. The first pass writes them, unless `strips` is empty. Later passes list the rows that moved.
    """
    (n, d), k = values.shape, centers.shape[0]
    packed_centers = allocate_stack(
        MAX_CENTER_VALUES, np.float32
    )  # -2 c, then its constant term, for each centre
    strip_labels = allocate_stack(STRIP, np.int32)
    stores_strips = strips.size > 0
    strip_buffer = strips if stores_strips else allocate_stack(_STRIP_SIZE, np.float32)
    # An odd number of centres is padded with one that is never the nearest.
    for center in range(k + (k & 1)):
        constant = transform_center(
            transform, centers, min(center, k - 1), packed_centers, center * (d + 1), 1
        )
        write(packed_centers, center * (d + 1) + d, constant if center < k else 2.0**120)
    slot_mask = 1
    while slot_mask < k:
        slot_mask += slot_mask + 1

    for batch in range(start, stop):
        move_count = refined_count = 0
        for first in range(batch * BATCH, min((batch + 1) * BATCH, n), STRIP):
            offset = first * (d + 1) if stores_strips else 0
            if is_first_pass:
                _transform_strip(values, transform, first, strip_buffer, offset)
            else:
                for line in range(0, (d + 1) * STRIP, WORDS_PER_CACHE_LINE):
                    prefetch(strip_buffer, offset + _PREFETCH_ROWS * (d + 1) + line)
            _screen_strip(
                strip_buffer, offset, d, packed_centers, k, slot_mask, transform.slack, strip_labels
            )
            bitmask = 0
            for lane in range(0, STRIP, LANES):
                if to_bitmask(load(strip_labels, lane) == _AMBIGUOUS) and first + lane < n:
                    store(strip_labels, lane, _refine_labels(values, first + lane, centers))
                    refined_count += 1
                if is_first_pass:
                    store(labels, first + lane, maximum(load(strip_labels, lane), 0))
                bitmask |= to_bitmask(load(strip_labels, lane) != load(labels, first + lane)) << lane
            while bitmask:
                row = first + count_trailing_zeros(bitmask)
                bitmask &= bitmask - 1
                if row >= n:
                    break
                move_count = relabel_row(row, read(strip_labels, row - first), labels, moves, move_count)
        write(moves.counts, batch, move_count)
        write(moves.work, 2 * batch + REFINED, refined_count)


@inline_kernel
def _gather_column(values: np.ndarray, first: int, j: int) -> Vector:
    """Load one column of `LANES` rows, as float64. Rows past the end repeat the last one."""
    n, d = values.shape
    first = min(first, n - 1)
    rows = minimum(get_lane_indices(), min(n - 1 - first, LANES))
    return convert(gather(values[first:], rows * d + j), np.float64)


@inline_kernel
def _transform_strip(
    values: np.ndarray, transform: AffineTransform, first: int, strip_buffer: np.ndarray, offset: int
) -> None:
    """Write one strip."""
    d = values.shape[1]
    for lane in range(0, STRIP, LANES):
        squares = concatenate_lanes(splat(0.0), splat(0.0))
        for j in range(d):
            for half in (0, LANES // 2):
                prefetch(values, (first + lane + _PREFETCH_ROWS) * d + j * LANES + half)
            column = (_gather_column(values, first + lane, j) - read(transform.origin, j)) * transform.scale
            squares = fma(column, column, squares)
            store(strip_buffer, offset + j * STRIP + lane, column)
        store(strip_buffer, offset + d * STRIP + lane, squares)


@inline_kernel
def _screen_strip(
    strips: np.ndarray,
    offset: int,
    d: int,
    packed_centers: np.ndarray,
    k: int,
    slot_mask: int,
    slack: float,
    strip_labels: np.ndarray,
) -> None:
    """Write each row's label to `strip_labels`, where float32 proves it."""
    norm_factor = np.float32(1 - slack)
    norms = offset + d * STRIP
    n0, n1 = load(strips, norms) * norm_factor, load(strips, norms + LANES) * norm_factor
    n2, n3 = load(strips, norms + 2 * LANES) * norm_factor, load(strips, norms + 3 * LANES) * norm_factor
    keys0 = keys1 = keys2 = keys3 = (splat(np.int32(NO_KEY)), splat(np.int32(NO_KEY)))
    center = 0
    while center < k:
        first, second = center * (d + 1), (center + 1) * (d + 1)
        a, b = read(packed_centers, first + d), read(packed_centers, second + d)
        a0, a1, a2, a3, b0, b1, b2, b3 = n0 + a, n1 + a, n2 + a, n3 + a, n0 + b, n1 + b, n2 + b, n3 + b
        for j in range(d):
            a, b, line = read(packed_centers, first + j), read(packed_centers, second + j), offset + j * STRIP
            x0, x1 = load(strips, line), load(strips, line + LANES)
            x2, x3 = load(strips, line + 2 * LANES), load(strips, line + 3 * LANES)
            a0, a1, a2, a3 = fma(x0, a, a0), fma(x1, a, a1), fma(x2, a, a2), fma(x3, a, a3)
            b0, b1, b2, b3 = fma(x0, b, b0), fma(x1, b, b1), fma(x2, b, b2), fma(x3, b, b3)
        keys0, keys1 = (
            _update_two_best(keys0, a0, b0, center, slot_mask),
            _update_two_best(keys1, a1, b1, center, slot_mask),
        )
        keys2, keys3 = (
            _update_two_best(keys2, a2, b2, center, slot_mask),
            _update_two_best(keys3, a3, b3, center, slot_mask),
        )
        center += 2
    all_keys = (keys0, keys1, keys2, keys3)
    for i in range(4):
        best, second_best = all_keys[i]
        upper = decode_squared_upper(best, slot_mask, load(strips, norms + i * LANES) * (6 * slack), slack)
        store(
            strip_labels,
            i * LANES,
            where(upper < decode_squared_lower(second_best, slot_mask), best & slot_mask, _AMBIGUOUS),
        )


@inline_kernel
def _update_two_best(
    keys: tuple[Vector, Vector], first: Vector, second: Vector, center: int, slot_mask: int
) -> tuple[Vector, Vector]:
    """Merge the scores of `center` and `center + 1` into the two lowest keys."""
    best, second_best = keys
    a, b = encode_keys(first, center, slot_mask), encode_keys(second, center + 1, slot_mask)
    low = minimum(a, b)
    return minimum(best, low), minimum(minimum(second_best, maximum(a, b)), maximum(best, low))


@inline_kernel
def _refine_labels(values: np.ndarray, first: int, centers: np.ndarray) -> Vector:
    """Label `LANES` rows by the definition. Here the rows form the tile."""
    k, d = centers.shape
    columns, lanes = allocate_stack(_COLUMNS_SIZE, np.float64), allocate_stack(LANES, np.float64)
    for j in range(d):
        store(columns, j * LANES, _gather_column(values, first, j))
    labels, lowest = splat(np.int32(0)), concatenate_lanes(splat(np.inf), splat(np.inf))
    for center in range(k):
        compute_exact_tile(centers, center, columns, 0, lanes)
        squared_distances = concatenate_lanes(load(lanes, 0), load(lanes, DOUBLE_LANES))
        labels, lowest = where(squared_distances < lowest, center, labels), minimum(squared_distances, lowest)
    return labels
