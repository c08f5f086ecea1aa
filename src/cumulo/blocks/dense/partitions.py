"""Partitioning a block's rows for threads, for kernels that work on panels."""

from collections.abc import Iterator

import numpy as np

from cumulo.blocks.dense.assignment import NO_WEIGHTS
from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.rows import Block
from cumulo.kernels.cpu.panels import PANEL_ROWS

_MAX_PARTS = 128
_MIN_PANELS_PER_PART = 8
# The values in all the parts' own sums, and in a dense copy of rows that are stored otherwise.
_MAX_BUFFER_VALUES = 1 << 22


def partition_rows(n_rows: int, sums_size: int = 1) -> tuple[int, int]:
    """Return the number of parts and the rows in each. Both are independent of the thread count.

    `sums_size` is the number of values that each part adds up. The number of parts is limited so that
    merging their sums is cheap.
    """
    panels = -(-n_rows // PANEL_ROWS)
    parts = max(
        1, min(_MAX_PARTS, panels // _MIN_PANELS_PER_PART, max(4, _MAX_BUFFER_VALUES // 8 // sums_size))
    )
    part_rows = max(1, -(-panels // parts)) * PANEL_ROWS
    return max(1, -(-n_rows // part_rows)), part_rows


def iterate_dense_chunks(block: Block) -> Iterator[DenseBlock]:
    """Yield any block as dense blocks in host memory, in bounded chunks if that requires a copy."""
    if isinstance(block, DenseBlock):
        yield block
        return
    size = max(PANEL_ROWS, _MAX_BUFFER_VALUES // block.n_columns)
    for start in range(0, block.n_rows, size):
        stop = min(start + size, block.n_rows)
        weights, groups = (
            None if array is None else block.to_host(array[start:stop])
            for array in (block.weights, block.groups)
        )
        values = block.take_rows(block.to_device(np.arange(start, stop)))
        yield DenseBlock(values, weights, groups, block.first_row + start)


def concatenate_chunks(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def get_kernel_weights(block: DenseBlock) -> np.ndarray:
    return NO_WEIGHTS if block.weights is None else block.weights
