"""Rows in a Dask collection. Centres are sent to the chunks, and only summaries are returned."""

import copy
import functools
import math
import operator
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from itertools import accumulate
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, Rows, Summary
from cumulo.kernels.jit.threads import use_threads
from cumulo.storage.block_factory import BlockFactory

# Each level of the merge tree costs a round of messages, which takes longer than merging 16 summaries.
_FAN_IN = 16
_MAX_RESENDS = 2  # per pass


class DaskRows(Rows):
    """The chunks of a two-dimensional Dask array, on the current client's workers.

    Nothing is computed until a summary or an unknown row count is requested. From then on the workers keep
    the chunks and their caches for the lifetime of this object.
    """

    def __init__(
        self, values: da.Array, weights: Any = None, groups: Any = None, factory: BlockFactory | None = None
    ) -> None:
        self._values = values.rechunk({1: -1})
        self._weights, self._groups, self._factory = weights, groups, factory or BlockFactory()
        self.n_columns = values.shape[1]
        self._row_counts = self._values.chunks[0]
        self._persisted: list[Any] | None = None

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        if has_unknown_sizes(self._row_counts):
            self._persist_chunks()
        return sum(self._row_counts)

    def reduce(
        self,
        operation: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        chunks = self._persist_chunks()
        # As bytes, a function is pickled once for all tasks, and the scheduler need not import Cumulo.
        pickled_operation, pickled_merge = cloudpickle.dumps(operation), cloudpickle.dumps(merge)
        graph = {chunk.key: chunk.dask[chunk.key] for chunk in chunks}
        token = uuid4().hex
        level = [
            Task((f"summarize-{token}", index), _run_operation, pickled_operation, TaskRef(chunk.key))
            for index, chunk in enumerate(chunks)
        ]
        while True:
            graph.update((task.key, task) for task in level)
            if len(level) <= _FAN_IN:
                break
            refs = [task.ref() for task in level]
            batches = [refs[start : start + _FAN_IN] for start in range(0, len(refs), _FAN_IN)]
            level = [
                Task((f"merge-{token}", index), _merge_summaries, pickled_merge, *batch)
                for index, batch in enumerate(batches, len(graph))
            ]
        return functools.reduce(merge, get_scheduler(collections=chunks)(graph, [task.key for task in level]))

    def map(self, operation: Callable[[Block], Array]) -> Any:
        """A lazy array with the input's chunks. The blocks have neither weights nor groups.

        Its graph starts from the input and not from the persisted chunks, so it holds no worker memory.
        """
        empty_output, pickled_operation = self._get_empty_output(operation), cloudpickle.dumps(operation)
        absent = [None] * len(self._row_counts)
        parts = [
            dask.delayed(_run_row_operation)(pickled_operation, chunk, empty_output)
            for chunk in self._build_chunks(self._values, absent, absent)
        ]
        return concatenate_delayed(parts, self._row_counts, empty_output.shape[1:], empty_output.dtype)

    def transform_blocks(self, transform: Callable[[Block], Block]) -> "DaskRows":
        derived = copy.copy(self)
        derived._factory, derived._persisted = self._factory.with_transform(transform), None
        return derived

    def _get_empty_output(self, operation: Callable[[Block], Array]) -> np.ndarray:
        return operation(self._factory.build_block(np.ones((1, self.n_columns)), None, None, 0))[:0]

    def _persist_chunks(self) -> list[Any]:
        """Keep the non-empty chunks on the workers. Dask recomputes a lost one from its source."""
        if self._persisted is None:
            inputs = [self._values, self._weights, self._groups]
            lazy_inputs = [array for array in inputs if isinstance(array, da.Array)]
            # One computation for all inputs, because a shuffle orders rows differently in each computation.
            persisted = map(_compute_chunk_sizes, dask.persist(*lazy_inputs))
            values, weights, groups = (
                next(persisted) if isinstance(array, da.Array) else array for array in inputs
            )
            self._row_counts = values.chunks[0]
            if not any(self._row_counts):
                raise InputError("X has no rows. Give at least one.")
            chunks = self._build_chunks(
                values,
                _split_like_rows(weights, self._row_counts, "sample_weight"),
                _split_like_rows(groups, self._row_counts, "y"),
            )
            non_empty = (chunk for chunk, count in zip(chunks, self._row_counts, strict=True) if count)
            self._persisted = list(dask.persist(*non_empty))
        return self._persisted

    def _build_chunks(self, values: da.Array, weights: Sequence[Any], groups: Sequence[Any]) -> list[Any]:
        parts, declared_counts = _split_delayed(values), values.chunks[0]
        is_unknown = has_unknown_sizes(self._row_counts)
        row_counts = [part.shape[0] for part in parts] if is_unknown else self._row_counts
        first_rows = accumulate(row_counts, initial=0)
        return [
            dask.delayed(_build_validated_chunk)(self._factory, (count, self.n_columns), *inputs)
            for count, *inputs in zip(declared_counts, parts, weights, groups, first_rows, strict=False)
        ]


class DaskFrameRows(DaskRows):
    """The rows of a Dask data frame, whose numbers are `values`."""

    def __init__(self, frame: Any, values: da.Array, weights: Any, groups: Any) -> None:
        super().__init__(values, weights, groups)
        self._frame = frame

    def map(self, operation: Callable[[Block], Array]) -> Any:
        """A lazy series or frame with the input's index.

        Dask keeps it aligned with the input. An array would have its own copy of any shuffle in the graph.
        """
        empty_output = self._get_empty_output(operation)
        return self._frame.map_partitions(
            _map_partition,
            self._factory,
            cloudpickle.dumps(operation),
            empty_output,
            meta=attach_index(empty_output, self._frame._meta.index),
        )


class ScatteredRows(Rows):
    """Rows that this process sent to the workers. Dask cannot recompute a lost chunk, so they are resent."""

    def __init__(self, send: Callable[[], Rows], rows: Rows | None = None) -> None:
        self._send, self._rows = send, rows or send()
        self.n_rows, self.n_columns = self._rows.n_rows, self._rows.n_columns

    def reduce(
        self,
        operation: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        for _ in range(_MAX_RESENDS):
            try:
                return self._rows.reduce(operation, merge)
            except CancelledError:
                self._rows = self._send()
        return self._rows.reduce(operation, merge)

    def map(self, operation: Callable[[Block], Array]) -> da.Array:
        return self._rows.map(operation)

    def transform_blocks(self, transform: Callable[[Block], Block]) -> "ScatteredRows":
        return ScatteredRows(
            lambda: self._send().transform_blocks(transform), self._rows.transform_blocks(transform)
        )


class _WorkerChunk:
    """A chunk on a worker. Its block and cache are dropped when Dask transfers or spills it."""

    def __init__(self, factory: BlockFactory, values: Any, weights: Any, groups: Any, first_row: int) -> None:
        self.n_rows = values.shape[0]
        self._factory, self._inputs = factory, (values, weights, groups, first_row)
        self._lock = threading.Lock()
        self._block: Block | None = None

    def run(self, operation: Callable[[Block], Summary]) -> Summary:
        # A worker already runs a task on each of its threads.
        with self._lock, use_threads(1):
            if self._block is None:
                self._block = self._factory.build_block(*self._inputs)
            return operation(self._block)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerChunk, (self._factory, *self._inputs)

    def __sizeof__(self) -> int:
        return sizeof(self._inputs)


def _build_validated_chunk(
    factory: BlockFactory, declared: tuple[float, int], values: Any, weights: Any, groups: Any, first_row: int
) -> _WorkerChunk:
    """Dask does not check a chunk against its `declared` shape, and a mismatch would misalign the labels."""
    row_count = values.shape[0] if math.isnan(declared[0]) else declared[0]
    if values.shape != (row_count, declared[1]):
        raise InputError(
            f"The chunk of X that starts at row {first_row} has shape {values.shape}, but X declares "
            f"{(row_count, declared[1])}. Correct its chunks, as X.compute_chunk_sizes() does."
        )
    if any(map(np.ma.is_masked, (values, weights, groups))):
        raise InputError(f"The chunk that starts at row {first_row} has masked values. Drop or fill them.")
    return _WorkerChunk(factory, values, weights, groups, first_row)


def _run_operation(operation: bytes, chunk: _WorkerChunk) -> Any:
    return chunk.run(pickle.loads(operation))


def _merge_summaries(merge: bytes, *summaries: Any) -> Any:
    return functools.reduce(pickle.loads(merge), summaries)


def _run_row_operation(operation: bytes, chunk: _WorkerChunk, empty_output: np.ndarray) -> np.ndarray:
    return _run_operation(operation, chunk) if chunk.n_rows else empty_output


def _map_partition(partition: Any, factory: BlockFactory, operation: bytes, empty_output: np.ndarray) -> Any:
    chunk = _WorkerChunk(factory, convert_partition(partition), None, None, 0)
    try:
        return attach_index(_run_row_operation(operation, chunk, empty_output), partition.index)
    except InputError as error:
        raise InputError(
            f"In the partition of X that starts at index {partition.index[0]}: {error}"
        ) from None


def convert_partition(partition: Any) -> np.ndarray:
    """A pandas frame or series of numbers as an array; in float64 unless all columns have one NumPy dtype."""
    dtypes = {partition.dtype} if partition.ndim == 1 else set(partition.dtypes)
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        return partition.to_numpy()
    return partition.to_numpy(np.float64, na_value=np.nan)


def attach_index(values: np.ndarray, index: Any) -> Any:
    """`values` as a pandas series, or as a frame if they have two dimensions."""
    import pandas as pd

    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)


def has_unknown_sizes(sizes: Sequence[float]) -> bool:
    return any(map(math.isnan, sizes))


def _compute_chunk_sizes(array: da.Array) -> da.Array:
    return array.compute_chunk_sizes() if has_unknown_sizes(array.shape) else array


def _split_delayed(array: da.Array) -> list[Any]:
    return list(array.to_delayed().ravel())


def _split_like_rows(row_values: Any, row_counts: tuple[int, ...], name: str) -> list[Any]:
    """Weights or groups in chunks of `row_counts`."""
    if row_values is None:
        return [None] * len(row_counts)
    total = sum(row_counts)
    if not isinstance(row_values, da.Array):
        row_values = np.broadcast_to(row_values, total) if np.isscalar(row_values) else np.asarray(row_values)
    if row_values.shape != (total,):
        raise InputError(
            f"{name} has shape {row_values.shape}, but X has {total} rows. Give one value per row."
        )
    if isinstance(row_values, da.Array):
        return _split_delayed(row_values.rechunk((row_counts,)))
    return np.split(row_values, list(accumulate(row_counts))[:-1])


def concatenate_delayed(
    parts: Sequence[Any], row_counts: Sequence[float], row_shape: tuple[int, ...], dtype: Any
) -> da.Array:
    """One Dask array from delayed arrays of shape (row count, *row_shape)."""
    pairs = zip(parts, row_counts, strict=True)
    chunks = [da.from_delayed(part, (row_count, *row_shape), dtype) for part, row_count in pairs]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)
