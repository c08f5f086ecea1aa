"""Batches of rows, and lists of row indices within one batch."""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import LANES, count_trailing_zeros, read, splat, store, write
from cumulo.kernels.jit.tiles import TILE_ROWS

# Rows are processed in batches, so that lists of them fit on the stack and in the first-level cache.
BATCH_BITS = 9
BATCH = 1 << BATCH_BITS
# `multiply_tile` reads a list's last tile to its end, and one more tile for prefetching.
LIST_PADDING = -(-2 * TILE_ROWS // LANES) * LANES
LIST_SIZE = BATCH + LIST_PADDING
# Rows are listed from bit masks of this many, since a mispredicted branch ends each mask.
MASK_ROWS = 64
# The columns of `Moves.work`.
SCORED, REFINED = range(2)


class Moves(NamedTuple):
    """The rows whose label the last pass changed."""

    entries: np.ndarray  # (batches, BATCH) int32: old label << BATCH_BITS | index in the batch
    counts: np.ndarray  # (batches,) int32
    work: np.ndarray  # (batches, 2) int32: how much the pass scored and refined, in the kernel's own units

    @classmethod
    def allocate(cls, batch_count: int) -> "Moves":
        counts, work = np.zeros(batch_count, np.int32), np.zeros((batch_count, 2), np.int32)
        return cls(np.empty((batch_count, BATCH), np.int32), counts, work)


@inline_kernel
def append_rows(rows: np.ndarray, count: int, bitmask: int, first_row: int) -> int:
    """Append `first_row + bit` to a list of `count` rows, for each set bit. Return the new count."""
    while bitmask:
        write(rows, count, first_row + count_trailing_zeros(bitmask))
        count += 1
        bitmask &= bitmask - 1
    return count


@inline_kernel
def pad_rows(rows: np.ndarray, count: int) -> None:
    """Pad a list of `count` rows with its first row."""
    for offset in range(0, LIST_PADDING, LANES):
        store(rows, count + offset, splat(read(rows, 0)))


@inline_kernel
def relabel_row(row: int, label: int, labels: np.ndarray, moves: Moves, move_count: int) -> int:
    """Set a row's label, after `move_count` other rows of its batch have moved. Return the new count."""
    old_label, index = read(labels, row), row & (BATCH - 1)
    write(labels, row, label)
    write(moves.entries, row - index + move_count, old_label << BATCH_BITS | index)
    return move_count + (old_label != label)
