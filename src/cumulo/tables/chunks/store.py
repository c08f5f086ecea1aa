"""Parsing a source once, and keeping its chunks in memory, in a scratch file or on Dask workers."""

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cumulo.core.concurrency import map_ordered
from cumulo.core.errors import InputError
from cumulo.storage.memory_budget import get_budget
from cumulo.storage.scratch import Extent, ScratchFile
from cumulo.tables.chunks.parsed import ParsedChunk, concatenate_chunks, parse_chunk
from cumulo.tables.chunks.parsing import CellFormat, count_formats, infer_format_hints
from cumulo.tables.chunks.source import Batch, Result, Source, compute_batch_bytes, map_batches
from cumulo.tables.schema import ReadOptions

Loader = Callable[[], ParsedChunk]

# Clustering a table in memory takes about this many times the size of its parsed chunks.
MEMORY_PER_PARSED_BYTE = 4


class _ChunkInfo(NamedTuple):
    length: int
    last_row_number: int
    format_counts: np.ndarray
    text_columns: set[int]
    symbol_columns: set[int]
    dtypes: list[pl.DataType]


class ChunkStore:
    """The parsed rows of a source, less those passed to `drop_rows`. Row indices exclude the latter."""

    def __init__(self, source: Source, options: ReadOptions, client: Any = None) -> None:
        self.source, self.options, self.client = source, options, client
        self.dropped_rows = np.zeros(0, np.int64)  # sorted row numbers
        self.is_in_memory = client is None and not source.is_cheap_to_reread
        self._budget, self.batch_bytes = get_budget(), compute_batch_bytes(source.width)
        self._partitions = () if self.is_in_memory else source.get_partitions(self.batch_bytes)
        self._requested_text: set[int] = set()
        self._parse_source()

    @property
    def is_read_by_workers(self) -> bool:
        return self.client is not None and bool(self._partitions)

    @property
    def lengths(self) -> list[int]:
        return [length for length in self._lengths if length]

    def __len__(self) -> int:
        return sum(self._lengths)

    def _parse_source(self) -> None:
        self._loaders: list[Loader] = []
        self._lengths: list[int] = []
        self._last_row_numbers: list[int] = []
        self._text_columns = set(range(self.source.width))  # those that have text in every chunk
        self.symbol_columns: set[int] = set()
        self.format_counts = np.zeros((self.source.width, len(CellFormat)), np.int64)
        for info in self._parse_partitions() if self._partitions else self._parse_batches():
            self._lengths.append(info.length)
            self._last_row_numbers.append(info.last_row_number)
            self._text_columns &= info.text_columns
            self.symbol_columns |= info.symbol_columns
            self.format_counts += info.format_counts
            self.dtypes = info.dtypes
        dropped_rows, self.dropped_rows = self.dropped_rows, self.dropped_rows[:0]
        self.drop_rows(dropped_rows)

    def _parse_partitions(self) -> Iterator[_ChunkInfo]:
        parse = partial(_parse_batch, self.options, set(self._requested_text), False)
        tasks = [partial(compose, parse, read) for read in self._partitions]
        self._loaders = [partial(compose, operator.itemgetter(0), task) for task in tasks]
        return self._run([partial(compose, operator.itemgetter(1), task) for task in tasks])

    def _parse_batches(self) -> Iterator[_ChunkInfo]:
        parse = partial(_parse_batch, self.options, self._requested_text, self.source.has_flags)
        hints, scratch, total_bytes = None, None, 0
        batches = self.source.read_batches(self.batch_bytes)
        # Each task takes the latest hints, so the first batch of text is parsed before the others are read.
        first = map(parse, islice(batches, int(self.source.format == "text")))
        for chunk, info in chain(
            first, map_batches(operator.call, (partial(parse, each, hints) for each in batches))
        ):
            if self.source.format == "text":
                hints = infer_format_hints(info.format_counts, self.options.decimal)
                hints[[*info.symbol_columns, *self._requested_text]] = CellFormat.TEXT
            total_bytes += chunk.nbytes
            self.is_in_memory &= (
                self.source.is_in_memory or total_bytes * MEMORY_PER_PARSED_BYTE <= self._budget
            )
            if not self.is_in_memory and scratch is None:
                scratch = ScratchFile()
                self._loaders = [_page_out(scratch, load()) for load in self._loaders]
            self._loaders.append(partial(replace, chunk) if scratch is None else _page_out(scratch, chunk))
            yield info

    def load_text(self, column_indices: Iterable[int]) -> bool:
        """Make every chunk hold the text of these columns. Return whether that took another parse."""
        absent = set(column_indices) - self._text_columns
        if absent:
            self._requested_text |= absent
            self._parse_source()
        return bool(absent)

    def drop_rows(self, row_numbers: np.ndarray) -> None:
        """Exclude rows that are not data. `row_numbers` is sorted."""
        self.dropped_rows = np.union1d(self.dropped_rows, row_numbers)
        ends = np.searchsorted(row_numbers, self._last_row_numbers, side="right")
        for index, dropped in enumerate(np.split(row_numbers, ends[:-1])):
            if len(dropped):
                chunk = self._loaders[index]()
                self.format_counts -= count_formats(chunk.formats[:, np.isin(chunk.row_numbers, dropped)])
                self._lengths[index] -= len(dropped)
                load = partial(_load_without, self._loaders[index], dropped)
                self._loaders[index] = partial(replace, load()) if self.is_in_memory else load
        if not len(self) or not self.source.width:
            raise InputError(f"There are no rows of data in {self.source.name}.")

    def get_loaders(self) -> list[Loader]:
        starts = accumulate(self._lengths, initial=0)
        return [
            partial(compose, partial(replace, start=start), load)
            for load, length, start in zip(self._loaders, self._lengths, starts, strict=False)
            if length
        ]

    def map(self, function: Callable[[ParsedChunk], Result], max_rows: int | None = None) -> Iterator[Result]:
        if max_rows is None or max_rows >= max(self._lengths):
            return self._run([partial(compose, function, load) for load in self.get_loaders()])
        return map_batches(function, (part for load in self.get_loaders() for part in load().split(max_rows)))

    def take(self, indices: np.ndarray) -> ParsedChunk:
        """Gather rows by index, loading only the chunks that hold them."""
        order = np.argsort(indices, kind="stable")
        starts = np.cumsum([0, *self.lengths[:-1]])
        groups = np.split(indices[order], np.searchsorted(indices[order], starts[1:]))
        tasks = [
            partial(compose, partial(ParsedChunk.take, rows=rows - start), load)
            for load, start, rows in zip(self.get_loaders(), starts, groups, strict=True)
            if len(rows) or (not len(indices) and not start)
        ]
        chunk = concatenate_chunks([self._detach(chunk) for chunk in self._run(tasks)])
        return chunk if (np.diff(indices) >= 0).all() else chunk.take(np.argsort(order))

    def _detach(self, chunk: ParsedChunk) -> ParsedChunk:
        """Copy a selection of streamed rows, whose strings would keep the text of their chunk alive."""
        return chunk if self.is_in_memory else pickle.loads(pickle.dumps(chunk))

    def _run(self, tasks: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        if self.is_read_by_workers and self.client.status == "running":
            return map_ordered(self._run_on_worker, tasks, 2 * sum(self.client.nthreads().values()) or 1)
        return map_batches(operator.call, tasks)

    def _run_on_worker(self, task: Callable[[], Result]) -> Result:
        return self.client.submit(task, pure=False).result()


def _parse_batch(
    options: ReadOptions,
    text_columns: set[int],
    has_flags: bool,
    batch: Batch,
    hints: np.ndarray | None = None,
) -> tuple[ParsedChunk, _ChunkInfo]:
    chunk, dtypes = parse_chunk(batch, options, text_columns, has_flags, hints)
    counts, last_row_number = count_formats(chunk.formats), int(chunk.row_numbers[-1])
    return chunk, _ChunkInfo(len(chunk), last_row_number, counts, {*chunk.texts}, {*chunk.symbols}, dtypes)


def compose(outer: Callable[[Any], Result], inner: Callable[..., Any], *arguments: Any) -> Result:
    """With `partial`, a picklable composition of two functions."""
    return outer(inner(*arguments))


def _load_without(load: Loader, row_numbers: np.ndarray) -> ParsedChunk:
    chunk = load()
    return chunk.take(np.flatnonzero(~np.isin(chunk.row_numbers, row_numbers)))


def _page_out(scratch: ScratchFile, chunk: ParsedChunk) -> Loader:
    buffers: list[Any] = []
    buffers.insert(0, pickle.dumps(chunk, protocol=5, buffer_callback=buffers.append))
    return partial(_page_in, scratch, [scratch.store(np.frombuffer(data, np.uint8)) for data in buffers])


def _page_in(scratch: ScratchFile, extents: Sequence[Extent]) -> ParsedChunk:
    pickled, *buffers = (scratch.read(extent).data for extent in extents)
    return pickle.loads(pickled, buffers=buffers)
