"""Stacking per-chunk arrays into whole-table arrays and `Rows`: in memory, or in scratch files."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cumulo.blocks.missing import make_missing_aware_block
from cumulo.core.rows import MemoryRows, Rows
from cumulo.storage.arrays import ScratchArray
from cumulo.storage.memory_budget import get_budget
from cumulo.storage.sources import open_stored_rows, to_rows
from cumulo.tables.table import Table


def stack_chunks(table: Table, chunk_arrays: Iterable[Sequence[np.ndarray | None]]) -> list[Any]:
    """Stack the i-th array of every chunk, for each i. None stays None.

    A chunk's arrays have equal lengths, of at most its row count. The results are NumPy arrays, or
    `ScratchArray`s if the table is a file and it or they exceed the budget; `[:]` gives an array of either.
    """
    stacks: dict[int, Any] = {}
    row_count = 0
    for arrays in chunk_arrays:
        present = {index: array for index, array in enumerate(arrays) if array is not None}
        if not stacks:
            row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in present.values())
            is_in_memory = table.is_in_memory and (
                table.path is None or table.n_rows * row_bytes <= get_budget()
            )
            for index, array in present.items():
                shape = table.n_rows, *array.shape[1:]
                stacks[index] = np.empty(shape, array.dtype) if is_in_memory else ScratchArray()
        for index, array in present.items():
            if is_in_memory:
                stacks[index][row_count : row_count + len(array)] = array
            else:
                stacks[index].append(array)
        if present:
            row_count += len(array)
    if is_in_memory:
        stacks = {index: stack[:row_count] for index, stack in stacks.items()}
    return [stacks.get(index) for index in range(len(arrays))]


def make_rows(
    values: np.ndarray | ScratchArray,
    weights: Any,
    groups: Any = None,
    *,
    device: str = "auto",
    has_missing: bool,
) -> Rows:
    """`Rows` over the results of `stack_chunks`."""
    if isinstance(values, ScratchArray):
        return open_stored_rows(values, weights, groups, device=device, allow_missing=has_missing)
    if has_missing:
        return MemoryRows(make_missing_aware_block(values, weights, device=device))
    return to_rows(values, weights, groups, device=device)
