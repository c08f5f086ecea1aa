"""Float64 arithmetic on panels: `PANEL_ROWS` rows transposed, so that each SIMD lane holds one row.

A panel has shape (lines, `PANEL_ROWS`), with one line per data column. The kernels process a band of
`BAND_LINES` lines at once, so panels and matrices are zero-padded to `round_up_to_band(lines)`.
"""

import math
from itertools import accumulate, pairwise

import numpy as np

from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    Vector,
    allocate_stack,
    deinterleave,
    fma,
    load,
    load_doubles,
    maximum,
    minimum,
    prefetch,
    read,
    reduce_sum,
    reinterpret,
    splat,
    store,
    where,
    write,
)

# Not a power of two, which would map a row's values to the same few cache sets.
PANEL_ROWS = 112
BAND_LINES = 4

_TILE_SIZE = DOUBLE_LANES**2
_LANE_BITS = DOUBLE_LANES.bit_length() - 1
# In rows. The hardware prefetcher cannot predict the addresses of rows that are gathered by group.
_PREFETCH_DISTANCE = 8

_LN2 = math.log(2)
# Adding this leaves the nearest integer in the low bits of a float64.
_ROUNDING_BIAS = 1.5 * 2.0**52
_ROUNDING_BIAS_BITS = int(np.float64(_ROUNDING_BIAS).view(np.int64))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Taylor series, highest power first, truncated where the next term is below float64 epsilon.
_EXP2_TERMS = tuple(_LN2**power / math.factorial(power) for power in range(12, -1, -1))
_LOG2_TERMS = tuple(2 / _LN2 / power for power in range(19, 0, -2))
# Smaller powers of two become 0, since arithmetic on subnormal numbers is slow.
_MIN_EXPONENT = -1000.0


def round_up_to_band(lines: int) -> int:
    return -(-lines // BAND_LINES) * BAND_LINES


def pad_to_band(array: np.ndarray) -> np.ndarray:
    """A float64 copy of a matrix, or of a stack of them, zero-padded to a multiple of `BAND_LINES` lines."""
    result = np.zeros((*array.shape[:-2], round_up_to_band(array.shape[-2]), array.shape[-1]))
    result[..., : array.shape[-2], :] = array
    return result


def allocate_panels(*lines: int) -> list[np.ndarray]:
    """Zeroed panels aligned to cache lines, since an access that spans two lines takes twice as long."""
    bounds = list(accumulate(map(round_up_to_band, lines), initial=0))
    buffer = allocate_aligned((bounds[-1], PANEL_ROWS), np.float64)
    return [buffer[start:stop] for start, stop in pairwise(bounds)]


@inline_kernel
def _transpose_tile(tile: np.ndarray) -> None:
    """Transpose `DOUBLE_LANES` vectors in place, with one deinterleave per bit of the lane index."""
    shuffled = allocate_stack(_TILE_SIZE, np.float64)
    for _ in range(_LANE_BITS):
        for index in range(0, _TILE_SIZE // 2, DOUBLE_LANES):
            even, odd = deinterleave(load(tile, 2 * index), load(tile, 2 * index + DOUBLE_LANES))
            store(shuffled, index, even)
            store(shuffled, index + _TILE_SIZE // 2, odd)
        for index in range(0, _TILE_SIZE, DOUBLE_LANES):
            store(tile, index, load(shuffled, index))


@inline_kernel
def gather_rows(values: np.ndarray, rows: np.ndarray, origin: np.ndarray, panel: np.ndarray) -> None:
    """Fill `panel` with `values[rows] - origin`, transposed. `rows` has `PANEL_ROWS` indices."""
    d, tile = values.shape[1], allocate_stack(_TILE_SIZE, np.float64)
    for offset in range(0, PANEL_ROWS, DOUBLE_LANES):
        for column in range(0, d, DOUBLE_LANES):
            shift = load_doubles(origin, column, d - column)
            for lane in range(DOUBLE_LANES):
                prefetch(
                    values, read(rows, min(offset + lane + _PREFETCH_DISTANCE, PANEL_ROWS - 1)) * d + column
                )
                segment = load_doubles(values, read(rows, offset + lane) * d + column, d - column)
                store(tile, lane * DOUBLE_LANES, segment - shift)
            _transpose_tile(tile)
            for lane in range(DOUBLE_LANES):
                if column + lane < d:
                    store(panel, (column + lane) * PANEL_ROWS + offset, load(tile, lane * DOUBLE_LANES))


@inline_kernel
def pack_rows(values: np.ndarray, first: int, origin: np.ndarray, panel: np.ndarray) -> int:
    """Fill `panel` from row `first` on and return the row count. Unused lanes repeat the last row."""
    row_count, rows = min(PANEL_ROWS, len(values) - first), allocate_stack(PANEL_ROWS, np.intp)
    for offset in range(PANEL_ROWS):
        write(rows, offset, first + min(offset, row_count - 1))
    gather_rows(values, rows, origin, panel)
    return row_count


@inline_kernel
def unpack_rows(panel: np.ndarray, first: int, row_count: int, out: np.ndarray) -> None:
    """The inverse of `pack_rows`."""
    width = out.shape[1]
    for offset in range(row_count):
        for line in range(width):
            write(out, (first + offset) * width + line, read(panel, line * PANEL_ROWS + offset))


@inline_kernel
def _create_zero_band() -> Vector:
    zero = splat(0.0)
    return zero, zero, zero, zero


@inline_kernel
def _broadcast_band(matrix: np.ndarray, index: int, stride: int) -> Vector:
    return (
        splat(read(matrix, index)),
        splat(read(matrix, index + stride)),
        splat(read(matrix, index + 2 * stride)),
        splat(read(matrix, index + 3 * stride)),
    )


@inline_kernel
def _load_band(panel: np.ndarray, index: int) -> Vector:
    return (
        load(panel, index),
        load(panel, index + PANEL_ROWS),
        load(panel, index + 2 * PANEL_ROWS),
        load(panel, index + 3 * PANEL_ROWS),
    )


@inline_kernel
def _store_band(panel: np.ndarray, index: int, band: Vector) -> None:
    store(panel, index, band[0])
    store(panel, index + PANEL_ROWS, band[1])
    store(panel, index + 2 * PANEL_ROWS, band[2])
    store(panel, index + 3 * PANEL_ROWS, band[3])


@inline_kernel
def _accumulate_products(totals: Vector, band: Vector, x: Vector) -> Vector:
    return (
        fma(band[0], x, totals[0]),
        fma(band[1], x, totals[1]),
        fma(band[2], x, totals[2]),
        fma(band[3], x, totals[3]),
    )


@inline_kernel
def _accumulate_squared_differences(totals: Vector, band: Vector, x: Vector) -> Vector:
    a, b, c, d = band[0] - x, band[1] - x, band[2] - x, band[3] - x
    return fma(a, a, totals[0]), fma(b, b, totals[1]), fma(c, c, totals[2]), fma(d, d, totals[3])


@inline_kernel
def compute_panel_distances(centers: np.ndarray, panel: np.ndarray, out: np.ndarray) -> None:
    """Write each centre's squared distances to the rows to one line of `out`, by direct differences."""
    k, d = centers.shape
    for center in range(0, k, BAND_LINES):
        for offset in range(0, PANEL_ROWS, 2 * DOUBLE_LANES):
            left, right = _create_zero_band(), _create_zero_band()
            for column in range(d):
                band, index = _broadcast_band(centers, center * d + column, d), column * PANEL_ROWS + offset
                left = _accumulate_squared_differences(left, band, load(panel, index))
                right = _accumulate_squared_differences(right, band, load(panel, index + DOUBLE_LANES))
            _store_band(out, center * PANEL_ROWS + offset, left)
            _store_band(out, center * PANEL_ROWS + offset + DOUBLE_LANES, right)


@inline_kernel
def multiply_panel(matrix: np.ndarray, triangular: bool, panel: np.ndarray, out: np.ndarray) -> None:
    """`out = matrix @ panel`. The zeros of a lower triangular matrix are skipped."""
    lines, d = matrix.shape
    for line in range(0, lines, BAND_LINES):
        for offset in range(0, PANEL_ROWS, 2 * DOUBLE_LANES):
            left, right = _create_zero_band(), _create_zero_band()
            for column in range(min(d, line + BAND_LINES) if triangular else d):
                band, index = _broadcast_band(matrix, line * d + column, d), column * PANEL_ROWS + offset
                left = _accumulate_products(left, band, load(panel, index))
                right = _accumulate_products(right, band, load(panel, index + DOUBLE_LANES))
            _store_band(out, line * PANEL_ROWS + offset, left)
            _store_band(out, line * PANEL_ROWS + offset + DOUBLE_LANES, right)


@inline_kernel
def _add_lane_sums(out: np.ndarray, index: int, band: Vector) -> None:
    write(out, index, read(out, index) + reduce_sum(band[0]))
    write(out, index + 1, read(out, index + 1) + reduce_sum(band[1]))
    write(out, index + 2, read(out, index + 2) + reduce_sum(band[2]))
    write(out, index + 3, read(out, index + 3) + reduce_sum(band[3]))


@inline_kernel
def add_products(first: np.ndarray, second: np.ndarray, triangular: bool, out: np.ndarray) -> None:
    """`out += first @ second.T`, for two panels; if `triangular`, only up to the diagonal's band."""
    width = len(second)
    for other in range(0, width, BAND_LINES):
        for line in range(other if triangular else 0, len(first), 2):
            upper, lower = _create_zero_band(), _create_zero_band()
            for offset in range(0, PANEL_ROWS, DOUBLE_LANES):
                band = _load_band(second, other * PANEL_ROWS + offset)
                upper = _accumulate_products(upper, band, load(first, line * PANEL_ROWS + offset))
                lower = _accumulate_products(lower, band, load(first, (line + 1) * PANEL_ROWS + offset))
            _add_lane_sums(out, line * width + other, upper)
            _add_lane_sums(out, (line + 1) * width + other, lower)


@inline_kernel
def find_line_minimum(panel: np.ndarray, lines: int, offset: int) -> Vector:
    """The minimum over the first `lines` lines, for the vector of rows at `offset`."""
    line_minimum = load(panel, offset)
    for line in range(1, lines):
        line_minimum = minimum(load(panel, line * PANEL_ROWS + offset), line_minimum)
    return line_minimum


@inline_kernel
def _evaluate_polynomial(terms: tuple[float, ...], x: Vector) -> Vector:
    total = splat(0.0)
    for term in terms:
        total = fma(total, x, term)
    return total


@inline_kernel
def exp2(x: Vector) -> Vector:
    """2 ** x, for x <= 0."""
    bounded = maximum(x, _MIN_EXPONENT)
    shifted = bounded + _ROUNDING_BIAS
    fraction = _evaluate_polynomial(_EXP2_TERMS, bounded - (shifted - _ROUNDING_BIAS))
    power = reinterpret(reinterpret(fraction, np.int64) + (reinterpret(shifted, np.int64) << 52), np.float64)
    return where(x < _MIN_EXPONENT, 0.0, power)


@inline_kernel
def log2(x: Vector) -> Vector:
    """The base-2 logarithm of x >= 0. Zero and subnormal numbers give about -1023."""
    exponent = (reinterpret(x, np.int64) - _SQRT_HALF_BITS) >> 52
    mantissa = reinterpret(reinterpret(x, np.int64) - (exponent << 52), np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    integer_part = reinterpret(exponent + _ROUNDING_BIAS_BITS, np.float64) - _ROUNDING_BIAS
    return fma(ratio, _evaluate_polynomial(_LOG2_TERMS, ratio * ratio), integer_part)


@inline_kernel
def softmin(squared_distances: np.ndarray, lines: int, temperature: float, probabilities: np.ndarray) -> None:
    """Softmax of `-squared_distances / temperature`, shifted by the minimum to avoid underflow."""
    rate = 1 / (_LN2 * temperature)
    for offset in range(0, PANEL_ROWS, DOUBLE_LANES):
        line_minimum, total = find_line_minimum(squared_distances, lines, offset), splat(0.0)
        for index in range(offset, lines * PANEL_ROWS, PANEL_ROWS):
            difference = line_minimum - load(squared_distances, index)
            probability = where(difference == 0.0, 1.0, exp2(difference * rate))
            store(probabilities, index, probability)
            total += probability
        inverse = 1.0 / total
        for index in range(offset, lines * PANEL_ROWS, PANEL_ROWS):
            store(probabilities, index, load(probabilities, index) * inverse)
