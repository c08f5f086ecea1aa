"""Screening: cheap scores that are proven lower bounds of squared distances.

Rows and centres are shifted and scaled into a range where float32 is safe. There, the score of row x
and centre c is `(1 - slack)(|x|^2 + |c|^2) - 2 x.c`. `slack` covers every rounding, so the score lies
below the true squared distance, by at most `2 slack (|x|^2 + |c|^2)`. The bound belongs to the pair,
so an outlier affects no other row's scores. The products are float32, or integers (`quantization`).

A *key* is a score with the centre's slot index in its lowest bits. Read as int32, keys order as scores
do, so one integer minimum finds both the best score and its slot. A row's label is proven when the
upper bound from its best key is under the lower bound from its second best.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.encoded import RowSource, load_row, read_value
from cumulo.kernels.cpu.quantization import (
    CENTER_FORMAT,
    ERROR,
    NORM,
    ROW_FORMAT,
    SCALE,
    TERM_COUNT,
    count_panel_words,
    quantize_row,
    write_start_values,
)
from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    LANES,
    Vector,
    convert,
    fma,
    load,
    maximum,
    read,
    reduce_sum,
    reinterpret,
    splat,
    store,
    where,
    write,
)
from cumulo.kernels.jit.tiles import BLOCK_COLUMNS
from cumulo.kernels.jit.workers import parallel_kernel

# Transformed rows have norms under `MAX_ROW_NORM`. A centre with a larger squared norm than the next limit
# can't be scored; it gets `_OVERFLOW_SCORE`, which is still a lower bound.
MAX_ROW_NORM = 2.0**44
_MAX_CENTER_SQUARED_NORM = 2.0**110
_OVERFLOW_SCORE = 2.0**100
# Covers what underflow loses.
_UNDERFLOW_MARGIN = 2.0**-100
NO_KEY = 0x7F000000


class AffineTransform(NamedTuple):
    """The map into units in which float32 is safe: `(row - origin) * scale`."""

    origin: np.ndarray  # (d,) float64
    scale: float  # a power of two
    slack: float


class Screen(NamedTuple):
    """Transformed rows."""

    values: np.ndarray  # (rows, d) float32, or (rows, words) int32 if quantized
    squared_norms: np.ndarray  # (rows,) float32
    transform: AffineTransform
    quantization: np.ndarray | None = None  # (rows, TERM_COUNT) float32


class Panels(NamedTuple):
    """Transformed centres, one per lane and `LANES` per tile."""

    values: np.ndarray  # (tiles, d, LANES) float32: -2 c; or (tiles, words, LANES) int32 if quantized
    offsets: np.ndarray  # (tiles * LANES,) float32: (1 - slack) |c|^2
    quantization: np.ndarray | None  # (TERM_COUNT, tiles * LANES) float32: -2 scale, 2 error, 2 norm


def compute_slack(column_count: int) -> float:
    """Each addition in a score errs by at most 2^-24 (|x| + |c|)^2, which is 2^-23 (|x|^2 + |c|^2) or less.

    Twelve more of these cover the conversion to float32, the norms, and unfused products.
    """
    addition_count = min(column_count, BLOCK_COLUMNS) + column_count / BLOCK_COLUMNS
    return (addition_count + 12) * 2.0**-23


def allocate_panels(tile_count: int, column_count: int, is_quantized: bool) -> Panels:
    """Allocate panels whose unused lanes score too high to prove a label."""
    offsets = np.empty(tile_count * LANES, np.float32)
    offsets.fill(2 * _OVERFLOW_SCORE)
    if not is_quantized:
        return Panels(allocate_aligned((tile_count, column_count, LANES), np.float32), offsets, None)
    words = allocate_aligned((tile_count, count_panel_words(column_count), LANES), np.int32)
    return Panels(words, offsets, np.zeros((TERM_COUNT, tile_count * LANES), np.float32))


@parallel_kernel
def transform_rows(start: int, stop: int, values: RowSource, screen: Screen) -> None:
    """Fill a float32 screen. If `screen.values` is empty, write only the squared norms."""
    column_count, origin, scale = values.shape[1], screen.transform.origin, screen.transform.scale
    vector_columns = column_count - column_count % LANES
    for row in range(start, stop):
        squared_norm = 0.0
        if vector_columns:
            squares = convert(splat(np.float32(0)), np.float64)
            for j in range(0, vector_columns, LANES):
                part = (load_row(values, row, j, None, LANES) - load_row(origin, 0, j, None, LANES)) * scale
                squares = fma(part, part, squares)
                if screen.values.size:
                    store(screen.values, row * column_count + j, part)
            squared_norm = reduce_sum(squares)
        j = vector_columns
        while j < column_count:
            value = (read_value(values, row, j) - read(origin, j)) * scale
            squared_norm += value * value
            if screen.values.size:
                write(screen.values, row * column_count + j, value)
            j += 1
        write(screen.squared_norms, row, squared_norm)


@parallel_kernel
def quantize_rows(start: int, stop: int, values: RowSource, screen: Screen) -> None:
    """Fill an integer screen."""
    origin, factor, word_count = screen.transform.origin, screen.transform.scale, screen.values.shape[1]
    for row in range(start, stop):
        squared_norm, scale, error, norm = quantize_row(
            values, row, origin, factor, ROW_FORMAT, screen.values, row * word_count, 1
        )
        write(screen.squared_norms, row, squared_norm)
        write(screen.quantization, row * TERM_COUNT + SCALE, scale)
        write(screen.quantization, row * TERM_COUNT + ERROR, error)
        write(screen.quantization, row * TERM_COUNT + NORM, norm)


@inline_kernel
def transform_center(
    transform: AffineTransform, source: RowSource, row: int, out: np.ndarray, offset: int, stride: int
) -> float:
    """Write -2 c for a row of `source`, and return its entry for `Panels.offsets`."""
    squared_norm, j = 0.0, 0
    # As `for` loops these would be vectorised, at a cost in compile time.
    while j < source.shape[1]:
        value = (read_value(source, row, j) - read(transform.origin, j)) * transform.scale
        squared_norm += value * value
        write(out, offset + j * stride, -2 * value)
        j += 1
    if squared_norm < _MAX_CENTER_SQUARED_NORM:
        return squared_norm * (1 - transform.slack) - _UNDERFLOW_MARGIN
    while j:
        j -= 1
        write(out, offset + j * stride, 0.0)
    return _OVERFLOW_SCORE


@inline_kernel
def pack_center(
    transform: AffineTransform,
    source: RowSource,
    row: int,
    panels: Panels,
    terms: np.ndarray | None,
    slot: int,
) -> None:
    """Write a row of `source` to a slot of the panels.

    `terms` is `panels.quantization`. Numba removes the unused branch only if it tests a parameter.
    """
    offset = slot // LANES * panels.values.shape[1] * LANES + slot % LANES
    if terms is None:
        write(panels.offsets, slot, transform_center(transform, source, row, panels.values, offset, LANES))
    else:
        squared_norm, scale, error, norm = quantize_row(
            source, row, transform.origin, transform.scale, CENTER_FORMAT, panels.values, offset, LANES
        )
        write_start_values(panels.values, offset, source.shape[1])
        constant = squared_norm * (1 - transform.slack) - _UNDERFLOW_MARGIN
        if not squared_norm < _MAX_CENTER_SQUARED_NORM:
            constant, scale, error, norm = _OVERFLOW_SCORE, 0.0, 0.0, 0.0
        write(panels.offsets, slot, constant)
        write(terms, SCALE * terms.shape[1] + slot, -2 * scale)
        write(terms, ERROR * terms.shape[1] + slot, 2 * error)
        write(terms, NORM * terms.shape[1] + slot, 2 * norm)


@inline_kernel
def compute_scores(
    products: Vector, screen: Screen, row: int, panels: Panels, terms: np.ndarray | None, slot: int
) -> tuple[Vector, Vector]:
    """Return a row's scores for the tile at `slot`, and the quantization error bounds E subtracted in them.

    `products` is from `multiply_tile`, and `terms` is `panels.quantization`.
    """
    squared_norm = splat(read(screen.squared_norms, row))
    norm_sums = fma(squared_norm, 1 - screen.transform.slack, load(panels.offsets, slot))
    if terms is None:
        return norm_sums + products, splat(np.float32(0))
    row_terms, index, slot_count = screen.quantization, row * TERM_COUNT, terms.shape[1]
    scaled = convert(reinterpret(products, np.int32), np.float32) * load(terms, SCALE * slot_count + slot)
    errors = fma(
        load(terms, NORM * slot_count + slot),
        read(row_terms, index + ERROR),
        load(terms, ERROR * slot_count + slot) * read(row_terms, index + NORM),
    )
    return fma(scaled, read(row_terms, index + SCALE), norm_sums) - errors, errors


@inline_kernel
def compute_margin(screen: Screen, row: int, terms: np.ndarray | None, slot: int) -> float:
    """Return 6 slack |x|^2 + 2 E for a row and a slot. `terms` is `Panels.quantization`."""
    margin = 6 * screen.transform.slack * read(screen.squared_norms, row)
    if terms is not None:
        error, norm = read(terms, ERROR * terms.shape[1] + slot), read(terms, NORM * terms.shape[1] + slot)
        margin += 2 * norm * read(screen.quantization, row * TERM_COUNT + ERROR)
        margin += 2 * error * read(screen.quantization, row * TERM_COUNT + NORM)
    return margin


@inline_kernel
def encode_keys(scores: Vector, slots: Vector, slot_mask: int) -> Vector:
    return reinterpret(scores, np.int32) & ~slot_mask | slots


@inline_kernel
def decode_squared_lower(keys: Vector, slot_mask: int) -> Vector:
    return reinterpret(maximum(keys, 0) & ~slot_mask, np.float32)


@inline_kernel
def decode_squared_upper(keys: Vector, slot_mask: int, margins: Vector, slack: float) -> Vector:
    """At least (score + `compute_margin`) / (1 - 4 slack), a bound since |c|^2 <= 2 |x|^2 + 2 |x - c|^2."""
    scores = reinterpret(maximum(keys, 0) | slot_mask, np.float32)
    upper = (scores + 2 * _UNDERFLOW_MARGIN + margins) * (1 + 5 * slack)
    return where(scores < _OVERFLOW_SCORE, upper, np.inf)
