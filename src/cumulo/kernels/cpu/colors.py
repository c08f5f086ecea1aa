"""Indexing the distinct colours of pixels of up to three bytes.

A pixel's code is its bytes as one little-endian integer. A bitset has one bit for each code: 2 MB at most,
which stays in cache where a table of counts would not. A colour's rank is the number of set bits before
its own.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.jit import simd
from cumulo.kernels.jit.compiler import inline_kernel, kernel
from cumulo.kernels.jit.simd import read, write
from cumulo.kernels.jit.workers import parallel_kernel


class CodeSet(NamedTuple):
    words: np.ndarray  # (codes / 64,) int64: the bitset
    first_ranks: np.ndarray  # (codes / 64,) int32: the number of set bits in all earlier words


@inline_kernel
def _load_code(pixels: np.ndarray, index: int) -> np.int64:
    """`pixels` is (pixel_count, width) uint8. This reads four bytes, so three pixels must follow `index`."""
    width, code = pixels.shape[1], np.int64(0)
    # LLVM merges these reads into one load.
    for byte in range(4):
        code |= np.int64(read(pixels, index * width + byte)) << 8 * byte
    return code & ((1 << 8 * width) - 1)


@inline_kernel
def _read_code(pixels: np.ndarray, index: int) -> np.int64:
    """`_load_code` for any pixel."""
    (pixel_count, width), code = pixels.shape, np.int64(0)
    if index < pixel_count - 3:
        return _load_code(pixels, index)
    byte = width
    while byte:
        byte -= 1
        code = code << 8 | np.int64(read(pixels, index * width + byte))
    return code


@inline_kernel
def _compute_rank(codes: CodeSet, code: np.int64) -> int:
    lower_bits = read(codes.words, code >> 6) & ~(-1 << (code & 63))
    count = 0
    # LLVM compiles this loop to one population count instruction.
    while lower_bits:
        count, lower_bits = count + 1, lower_bits & (lower_bits - 1)
    return read(codes.first_ranks, code >> 6) + count


@inline_kernel
def _get_partition_range(pixel_count: int, partition: int, partition_count: int) -> range:
    return range(pixel_count * partition // partition_count, pixel_count * (partition + 1) // partition_count)


@parallel_kernel
def mark_codes(start: int, stop: int, pixels: np.ndarray, words: np.ndarray) -> None:
    """For a range of partitions of the pixels, set each code's bit in that partition's row of `words`."""
    partition_count, word_count = words.shape
    for partition in range(start, stop):
        for index in _get_partition_range(len(pixels), partition, partition_count):
            code = _read_code(pixels, index)
            offset = partition * word_count + (code >> 6)
            # The test avoids a store for each pixel. Partitions of a grey image share one cache line.
            if not (read(words, offset) >> (code & 63)) & 1:
                write(words, offset, read(words, offset) | 1 << (code & 63))


@kernel
def list_codes(codes: CodeSet, colors: np.ndarray) -> None:
    """Fill `codes.first_ranks`, and write the bytes of each code in the set to `colors`, in rank order."""
    width, rank = colors.shape[1], 0
    for word in range(len(codes.words)):
        write(codes.first_ranks, word, rank)
        bits = read(codes.words, word)
        while bits:
            code = word * 64 + simd.count_trailing_zeros(bits)
            for byte in range(width):
                write(colors, rank * width + byte, code >> 8 * byte & 255)
            rank, bits = rank + 1, bits & (bits - 1)


@parallel_kernel
def count_codes(start: int, stop: int, pixels: np.ndarray, codes: CodeSet, counts: np.ndarray) -> None:
    """For a range of partitions of the pixels, count each rank in that partition's row of `counts`."""
    partition_count, color_count = counts.shape
    for partition in range(start, stop):
        for index in _get_partition_range(len(pixels), partition, partition_count):
            offset = partition * color_count + _compute_rank(codes, _read_code(pixels, index))
            write(counts, offset, read(counts, offset) + 1)


@parallel_kernel
def look_up_codes(
    start: int, stop: int, pixels: np.ndarray, codes: CodeSet, table: np.ndarray, output: np.ndarray
) -> None:
    """For a range of pixels, write the entry of `table` at the rank of each one's colour."""
    for index in range(start, stop):
        write(output, index, read(table, _compute_rank(codes, _read_code(pixels, index))))


@parallel_kernel
def label_codes(
    start: int, stop: int, pixels: np.ndarray, squares: np.ndarray, memo: np.ndarray, labels: np.ndarray
) -> None:
    """Label a range of pixels in one pass. `memo[code]` is 1 + the label, or 0 until that is computed.

    `squares` is (3, 256, k): each level's squared difference from each centre, by channel. Threads that
    race on an entry of `memo` write the same byte.
    """
    index, load_stop = start, min(stop, len(pixels) - 3)
    while index < stop:
        code = _read_code(pixels, index)
        if read(memo, code) == 0:
            write(memo, code, 1 + _find_nearest_center(squares, code))
        write(labels, index, np.int64(read(memo, code)) - 1)
        index += 1
        # Known colours get a loop of their own, which is twice as fast as the general step above.
        while index < load_stop:
            entry = np.int64(read(memo, _load_code(pixels, index)))
            if entry == 0:
                break
            write(labels, index, entry - 1)
            index += 1


@inline_kernel
def _find_nearest_center(squares: np.ndarray, code: np.int64) -> int:
    """By the definition of a label: float64 sums in channel order, and the lowest index on a tie."""
    k = squares.shape[2]
    first, second, third = (code & 255) * k, (256 + (code >> 8 & 255)) * k, (512 + (code >> 16)) * k
    label, lowest = 0, np.inf
    for center in range(k):
        total = read(squares, first + center) + read(squares, second + center) + read(squares, third + center)
        label, lowest = center if total < lowest else label, min(total, lowest)
    return label
