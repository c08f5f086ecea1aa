"""Host rows that exceed a GPU's memory, copied to it chunk by chunk in every pass.

A thread copies the next chunk through pinned memory, on its own stream, while the current one computes. A
pass is bound by that copy, so no labels or bounds are kept between passes.
"""

import copy
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import torch

from cumulo.blocks.gpu.block import MAX_ROWS, GpuBlock
from cumulo.blocks.gpu.devices import find_device, measure_free_bytes, on_device, to_numpy, to_tensor
from cumulo.core.concurrency import map_ordered
from cumulo.core.rows import Array, Block, Rows, Summary
from cumulo.storage import memory_budget
from cumulo.storage.arrays import ScratchArray, StoredArray

_MAX_CHUNK_BYTES = 2**28
# Up to three chunks are in flight, each also in pinned memory. The rest is for the centres and the outputs.
_CHUNKS_PER_MEMORY = 8
_USABLE_MEMORY_FRACTION = 0.8
_STATE_BYTES_PER_ROW = 100  # labels, bounds, work lists and temporary arrays


def count_fitting_rows(n_columns: int, dtype: np.dtype, device: str) -> int:
    """How many rows a fit can hold in the device's free memory, with their padded float16 copy."""
    value_bytes = dtype.itemsize + (0 if dtype.kind == "f" else 4 if dtype.itemsize <= 2 else 8)
    row_bytes = n_columns * value_bytes + 2 * min(2 * n_columns + 16, n_columns + 64) + _STATE_BYTES_PER_ROW
    return min(int(measure_free_bytes(find_device(device)) * _USABLE_MEMORY_FRACTION) // row_bytes, MAX_ROWS)


class StreamedGpuRows(Rows):
    """`values`, `weights` and `groups` are sliceable host arrays. Summaries stay on the device."""

    is_gpu = True

    def __init__(self, values: np.ndarray | StoredArray, weights: Any, groups: Any, device: str) -> None:
        self.device, (self.n_rows, self.n_columns) = find_device(device), values.shape
        self._values, self._weights, self._groups = values, weights, groups
        self._transforms: tuple[Callable[[Block], Block], ...] = ()
        chunk_bytes = min(_MAX_CHUNK_BYTES, memory_budget.get_budget() // _CHUNKS_PER_MEMORY)
        fitting_rows = count_fitting_rows(self.n_columns, values.dtype, device) // _CHUNKS_PER_MEMORY
        # A power of two, so that the free memory seldom changes the chunks, which seed the samples.
        limit = max(1, min(chunk_bytes // (self.n_columns * values.dtype.itemsize), fitting_rows))
        self._chunk_rows = 1 << (limit.bit_length() - 1)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    @on_device
    def reduce(
        self,
        operation: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        return reduce(merge, map(operation, self._iterate_blocks()))

    @on_device
    def map(self, operation: Callable[[Block], Array]) -> np.ndarray:
        outputs = (to_numpy(operation(block)) for block in self._iterate_blocks())
        return (
            np.concatenate(list(outputs))
            if isinstance(self._values, np.ndarray)
            else ScratchArray(outputs)[:]
        )

    def transform_blocks(self, transform: Callable[[Block], Block]) -> "StreamedGpuRows":
        other = copy.copy(self)
        other._transforms = (*self._transforms, transform)
        return other

    @on_device
    def to_device(self, array: np.ndarray) -> Array:
        return to_tensor(array).to(self.device, copy=True)

    def to_host(self, array: Array) -> np.ndarray:
        return to_numpy(array)

    def _iterate_blocks(self) -> Iterator[Block]:
        chunks = [slice(start, start + self._chunk_rows) for start in range(0, self.n_rows, self._chunk_rows)]
        for rows, values in zip(chunks, map_ordered(self._upload_chunk, chunks, 1), strict=True):
            if self._stream is not None:  # or the allocator would reuse the memory while kernels read it
                values.record_stream(torch.cuda.current_stream())
            weights, groups = (
                None if source is None else source[rows] for source in (self._weights, self._groups)
            )
            block: Block = GpuBlock(values, weights, groups, rows.start, device=self.device)
            for transform in self._transforms:
                block = transform(block)
            yield block
        if isinstance(self._values, StoredArray):
            self._values.check_unchanged()

    def _upload_chunk(self, rows: slice) -> torch.Tensor:
        chunk = to_tensor(self._values[rows])
        if self._stream is None:
            return chunk
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            uploaded = chunk.pin_memory().to(self.device, non_blocking=True)
            self._stream.synchronize()
        return uploaded
