"""The integer screen: rows and centres rounded to bytes, with a proven bound on the error of their products.

In the transformed space of `screen`, a vector v is stored as a scale s and integers q = round(v / s), with

    error(v) >= |v - s q| + 2^-16 |v|    and    norm(v) >= |v| + error(v) >= |s q|.

For a row x and a centre c, with x' and c' for their rounded forms, Cauchy-Schwarz gives

    |x.c - x'.c'| = |(x - x').c + x'.(c - c')| <= |x - x'| norm(c) + norm(x) |c - c'|.

The integer score is the float32 score with x'.c' in place of x.c, minus E = 2 error(x) norm(c) + 2 norm(x)
error(c). So it is a lower bound of the squared distance too, and at most 2 E further below it. Each source of
error in computing it is covered:

1. The integer product is exact. |q| <= 127 and d <= 2^13 keep it in int32. With int16 sums (`tiles`), a
   centre has |q| <= 63, so a pair of products is at most 2 * 255 * 63 < 2^15 and `vpmaddubsw` can't saturate.
   Each int16 sums 32 columns of a block. The scales limit the norm of those to 252 for a row and 125 for a
   centre, and rounding adds at most sqrt(32) / 2, so by Cauchy-Schwarz the sum is under 255 * 128 < 2^15.
2. |v - s q| and |v| are float32 sums of at most 2^10 squares a lane, with a relative error under 2^-11.
   `error` and `norm` are multiplied by 1 + 2^-9, which also covers the three roundings in E.
3. Converting v to float32, and an unfused product in v - s q, err by at most 3 * 2^-24 |v|. Converting,
   scaling and adding the integer product takes five roundings, each at most 2^-24 * 2 |x'| |c'|. Rounding to
   nearest gives |x'| <= 2 |x|, so all this is under the 2^-15 |x| norm(c) that the term 2^-16 |v| adds to E.
4. |v|^2 is summed in float32 within each block of columns and in float64 across blocks: at most 16 roundings.
   With the four additions that follow, that is within `slack`, which is at least 88 * 2^-24 from 32 columns.
5. s >= 2^-50 keeps the product of two scales normal. Squares that underflow lose at most 2^-55 of a norm,
   which is added to `error`.
"""

import numpy as np

from cumulo.kernels.cpu.encoded import RowSource, load_row
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    LANES,
    Vector,
    allocate_stack,
    concatenate_lanes,
    convert,
    fma,
    load,
    maximum,
    read,
    reduce_max,
    reduce_sum,
    reinterpret,
    splat_lanes,
    store,
    write,
)
from cumulo.kernels.jit.tiles import BLOCK_COLUMNS, HAS_INT16_SUMS, INTEGER_BLOCK_WORDS, ROW_BIAS

# A transformed row must fit on the stack.
MIN_COLUMNS, MAX_COLUMNS = 32, 2**13
# The indices of a vector's quantization terms.
SCALE, ERROR, NORM = range(3)
TERM_COUNT = 3

# (largest integer, largest norm of the columns of one int16 sum, bias of the stored bytes)
ROW_FORMAT = (127.0, 252.0 if HAS_INT16_SUMS else np.inf, float(ROW_BIAS))
CENTER_FORMAT = (63.0, 125.0, 0.0) if HAS_INT16_SUMS else (127.0, np.inf, 0.0)

_STEP_COLUMNS = 2 * LANES
_STEP_WORDS = _STEP_COLUMNS // 4
# Adding this rounds a float32 to an integer, which is then in the lowest bits.
_ROUNDING_OFFSET = 1.5 * 2**23
_IS_LOW_PAIR = np.resize([1.0, 1.0, 0.0, 0.0], _STEP_COLUMNS)
_ROUND_UP = 1 + 2.0**-9


def count_words(column_count: int) -> int:
    """Return the words in a quantized row, which is padded with zeros."""
    return -(-column_count // _STEP_COLUMNS) * _STEP_WORDS


def count_panel_words(column_count: int) -> int:
    """Return the words in a quantized centre: a row's, then the start value of each block's sums."""
    word_count = count_words(column_count)
    return word_count + -(-word_count // INTEGER_BLOCK_WORDS)


@inline_kernel
def quantize_row(
    values: RowSource,
    row: int,
    origin: np.ndarray,
    factor: float,
    byte_format: tuple[float, float, float],
    words: np.ndarray,
    offset: int,
    stride: int,
) -> tuple[float, float, float, float]:
    """Write `(values[row] - origin) * factor` as words. Return its squared norm, scale, error and norm."""
    max_integer, max_block_norm, bias = byte_format
    column_count, zeros = values.shape[1], splat_lanes(np.float32(0), _STEP_COLUMNS)
    is_low_pair = convert(load_row(_IS_LOW_PAIR, 0, 0, None, _STEP_COLUMNS), np.float32)
    transformed = allocate_stack(MAX_COLUMNS, np.float32)
    magnitudes, squared_norm, max_block_square = zeros, 0.0, np.float32(0)
    for block in range(0, column_count, BLOCK_COLUMNS):
        squares = zeros
        for column in range(block, min(block + BLOCK_COLUMNS, column_count), _STEP_COLUMNS):
            part = _load_transformed(values, row, column, origin, factor)
            store(transformed, column, part)
            squares, magnitudes = fma(part, part, squares), maximum(magnitudes, maximum(part, 0 - part))
        total = reduce_sum(squares)
        squared_norm += total
        if HAS_INT16_SUMS:
            low = reduce_sum(squares * is_low_pair)
            max_block_square = max(max_block_square, max(low, total - low))

    scale = np.float32(
        max(max(reduce_max(magnitudes) / max_integer, np.sqrt(max_block_square) / max_block_norm), 2.0**-50)
    )
    inverse, shift = np.float32(1) / scale, np.float32(_ROUNDING_OFFSET + bias)
    squares, buffer = zeros, allocate_stack(_STEP_WORDS, np.int32)
    for column in range(0, column_count, _STEP_COLUMNS):
        part = concatenate_lanes(load(transformed, column), load(transformed, column + LANES))
        shifted = fma(part, inverse, shift)
        residual = fma(shift - shifted, scale, part)
        squares = fma(residual, residual, squares)
        store(buffer, 0, reinterpret(convert(reinterpret(shifted, np.int32), np.int8), np.int32))
        for i in range(_STEP_WORDS):
            write(words, offset + i * stride, read(buffer, i))
        offset += _STEP_WORDS * stride

    norm = np.sqrt(squared_norm) * _ROUND_UP
    error = np.sqrt(reduce_sum(squares)) * _ROUND_UP + 2.0**-16 * norm + 2.0**-54
    return squared_norm, np.float64(scale), error, norm + error


@inline_kernel
def _load_transformed(values: RowSource, row: int, column: int, origin: np.ndarray, factor: float) -> Vector:
    count = values.shape[1] - column
    if count >= _STEP_COLUMNS:
        part = load_row(values, row, column, None, _STEP_COLUMNS) - load_row(
            origin, 0, column, None, _STEP_COLUMNS
        )
    else:
        part = load_row(values, row, column, count, _STEP_COLUMNS) - load_row(
            origin, 0, column, count, _STEP_COLUMNS
        )
    return convert(part * factor, np.float32)


@inline_kernel
def write_start_values(panels: np.ndarray, offset: int, column_count: int) -> None:
    """Write minus `ROW_BIAS` times the byte sums of each block, after the words of the centre at `offset`."""
    word_count = (column_count + _STEP_COLUMNS - 1) // _STEP_COLUMNS * _STEP_WORDS
    target = offset + word_count * LANES
    for block in range(0, word_count, INTEGER_BLOCK_WORDS):
        low = high = 0
        word, stop = block, min(block + INTEGER_BLOCK_WORDS, word_count)
        while word < stop:
            packed = read(panels, offset + word * LANES)  # the int64 shifts sign-extend each byte
            low -= ROW_BIAS * ((packed << 56 >> 56) + (packed << 48 >> 56))
            high -= ROW_BIAS * ((packed << 40 >> 56) + (packed >> 24))
            word += 1
        write(panels, target, low & 0xFFFF | high << 16 if HAS_INT16_SUMS else low + high)
        target += LANES
