"""Rows on disk, processed a few blocks at a time within the memory budget."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from cumulo.core.concurrency import map_ordered
from cumulo.core.rows import Array, Block, Rows, Summary
from cumulo.kernels.jit.threads import get_thread_count, use_threads
from cumulo.storage import memory_budget
from cumulo.storage.arrays import ScratchArray, StoredArray
from cumulo.storage.block_factory import BlockFactory
from cumulo.storage.paging import PagedBlock
from cumulo.storage.scratch import ScratchFile


class FileRows(Rows):
    """The rows of a `StoredArray`. `weights` and `groups` are sliceable, with one entry per row."""

    def __init__(
        self,
        values: StoredArray,
        weights: Any = None,
        groups: Any = None,
        factory: BlockFactory | None = None,
    ) -> None:
        self.n_rows, self.n_columns = values.shape
        self.values, self._weights, self._groups = values, weights, groups
        self._factory = factory or BlockFactory()
        self._max_concurrent_blocks = memory_budget.compute_max_concurrent_blocks()
        self._budget, self._value_bytes = memory_budget.get_budget(), values.dtype.itemsize
        self._output_bytes = 0
        self._blocks = self._create_paged_blocks()

    def _create_paged_blocks(self) -> list[PagedBlock]:
        scratch = ScratchFile()
        with memory_budget.memory_budget(self._budget):
            block_rows = memory_budget.compute_rows_per_block(
                self.n_columns, self._value_bytes, self._output_bytes
            )
        starts = range(0, self.n_rows, block_rows)
        return [
            PagedBlock(
                partial(self.values.borrow_rows, rows),
                partial(_build_block, self._factory, self._weights, self._groups, rows),
                scratch,
            )
            for rows in (slice(start, min(start + block_rows, self.n_rows)) for start in starts)
        ]

    def reduce(
        self,
        operation: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        return _merge_pairwise(self._map_blocks(operation), merge)

    def map(self, operation: Callable[[Block], Array]) -> np.ndarray:
        """Returns a read-only array mapped from a scratch file, which is deleted with the array."""
        first_row = _build_block(self._factory, self._weights, self._groups, slice(0, 1), self.values[:1])
        output_bytes = operation(first_row).nbytes
        rows = (
            self
            if output_bytes <= memory_budget.DEFAULT_OUTPUT_BYTES
            else self._copy_with(_output_bytes=output_bytes)
        )
        return ScratchArray(rows._map_blocks(operation))[:]

    def transform_blocks(self, transform: Callable[[Block], Block]) -> "FileRows":
        """A transformed block holds a float64 copy of its values, so blocks get fewer rows."""
        return self._copy_with(
            _factory=self._factory.with_transform(transform), _value_bytes=self._value_bytes + 8
        )

    def _copy_with(self, **attributes: Any) -> "FileRows":
        other = copy.copy(self)
        vars(other).update(attributes)
        other._blocks = other._create_paged_blocks()
        return other

    def _map_blocks(self, operation: Callable[[Block], Summary]) -> Iterator[Summary]:
        """Yield `operation(block)` for each block in order, overlapping reads with computation."""
        thread_count = get_thread_count()
        worker_count = min(self._max_concurrent_blocks, max(2, thread_count))

        def run_block(block: PagedBlock) -> Summary:
            with use_threads(max(1, thread_count // min(worker_count, len(self._blocks)))):
                return block.run(operation)

        self.values.check_unchanged()
        yield from map_ordered(run_block, self._blocks, worker_count)
        self.values.check_unchanged()


def _build_block(factory: BlockFactory, weights: Any, groups: Any, rows: slice, values: np.ndarray) -> Block:
    weights, groups = (None if source is None else np.asarray(source[rows]) for source in (weights, groups))
    return factory.build_block(values, weights, groups, rows.start)


def _merge_pairwise(summaries: Iterable[Summary], merge: Callable[[Summary, Summary], Summary]) -> Summary:
    """Merge in a balanced binary tree, holding at most one summary per level."""
    stack: list[Summary] = []
    for count, summary in enumerate(summaries, 1):
        while count % 2 == 0:
            summary, count = merge(stack.pop(), summary), count // 2
        stack.append(summary)
    merged = stack.pop()
    while stack:
        merged = merge(stack.pop(), merged)
    return merged
