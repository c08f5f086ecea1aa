"""What every file, frame and array is read into: a table, which is a sequence of chunks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.tables.chunks.parsed import ParsedChunk
from cumulo.tables.chunks.source import Result
from cumulo.tables.chunks.store import ChunkStore, compose
from cumulo.tables.schema import ReadOptions, Schema

# Duplicates among n rows, which distinguish measurements from identifiers, appear in O(sqrt(n)) of them.
_SAMPLE_ROWS_PER_SQRT, _DEFAULT_SAMPLE_ROWS, _MIN_SAMPLE_ROWS = 30, 20_000, 1000
_MAX_SAMPLE_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Chunk(Schema):
    """Some data rows of a table, in memory."""

    cells: ParsedChunk

    @property
    def start(self) -> int:
        """The index of its first row among the table's data rows."""
        return self.cells.start

    @property
    def row_numbers(self) -> np.ndarray:
        """The 1-based line or row of each data row in the user's file."""
        return self.cells.row_numbers

    @property
    def n_rows(self) -> int:
        return len(self.row_numbers)

    def numbers(self, name: str, strict: bool = True) -> np.ndarray:
        """A column as float64, with NaN for missing values. Unless `strict`, text is NaN and no error."""
        if strict:
            self.validate_numbers([name])
        return self.cells.get_numbers(self.column_indices[name], self.get_column(name))

    def get_vectors(self, name: str) -> np.ndarray:
        """A vector column as a (rows, dimension) matrix: float32 where that is exact, or else float64."""
        column = self.get_column(name)
        if column.parse_error is not None:
            raise InputError(column.parse_error)
        return self.cells.get_vectors(self.column_indices[name], column)

    def get_text(self, name: str) -> pl.Series:
        """A column as written, trimmed, with null for missing values. See `Table.load_text`."""
        column = self.get_column(name)
        return self.cells.get_text(self.column_indices[name], column).alias(name)


@dataclass(frozen=True, eq=False)
class Table(Schema):
    """The data rows of a file, frame or array. Titles, empty rows, units and totals are excluded."""

    store: ChunkStore
    notes: tuple[str, ...]  # what the reader skipped or assumed
    decimal: str

    @property
    def n_rows(self) -> int:
        return sum(self.chunk_lengths)

    @property
    def chunk_lengths(self) -> list[int]:
        return self.store.lengths

    @property
    def path(self) -> Path | None:
        return self.store.source.path

    @property
    def options(self) -> ReadOptions:
        return self.store.options

    @property
    def is_in_memory(self) -> bool:
        """Whether the input was in memory already, or the job fits the memory budget."""
        return self.store.is_in_memory

    @property
    def client(self) -> Any:
        """The Dask client, or None."""
        return self.store.client

    @property
    def is_read_by_workers(self) -> bool:
        return self.store.is_read_by_workers

    @property
    def _build_chunk(self) -> Callable[[ParsedChunk], Chunk]:
        return partial(Chunk, self.name, self.format, self.columns, self.column_indices)

    def get_chunk_loaders(self) -> list[Callable[[], Chunk]]:
        """A loader for each chunk, which is picklable if `is_read_by_workers`."""
        return [partial(compose, self._build_chunk, load) for load in self.store.get_loaders()]

    def chunks(self) -> Iterator[Chunk]:
        """The chunks in order, loaded in this process. None is empty."""
        return (load() for load in self.get_chunk_loaders())

    def map_chunks(
        self, function: Callable[[Chunk], Result], max_rows: int | None = None
    ) -> Iterator[Result]:
        """Apply `function` to each chunk in order, on threads or on the workers that read the file.

        Chunks longer than `max_rows` are split, in this process.
        """
        return self.store.map(partial(compose, function, self._build_chunk), max_rows)

    def take(self, indices: Iterable[int] | np.ndarray) -> Chunk:
        """The data rows at these 0-based indices."""
        return self._build_chunk(self.store.take(np.fromiter(indices, np.int64)))

    @cached_property
    def sample(self) -> Chunk:
        """All rows, or a uniform sample in file order that does not depend on the chunking."""
        size = max(_DEFAULT_SAMPLE_ROWS, int(_SAMPLE_ROWS_PER_SQRT * math.sqrt(self.n_rows)))
        row_bytes = sum(
            8 * (column.dimension or 1) + 2 * column.text_bytes // self.n_rows for column in self.columns
        )
        size = min(size, max(_MAX_SAMPLE_BYTES // row_bytes, _MIN_SAMPLE_ROWS), self.n_rows)
        return self.take(np.sort(np.random.default_rng(0).choice(self.n_rows, size, replace=False)))

    def load_text(self, names: Iterable[str | None]) -> None:
        """Enable `Chunk.get_text` for these columns. Text and boolean columns need no loading."""
        if self.store.load_text(self.column_indices[self.get_column(name).name] for name in names if name):
            vars(self).pop("sample", None)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.concatenate([chunk.row_numbers for chunk in self.chunks()])

    def numbers(self, name: str) -> np.ndarray:
        """A whole column, as `Chunk.numbers` gives it."""
        return np.concatenate([chunk.numbers(name).copy() for chunk in self.chunks()])

    def get_text(self, name: str) -> pl.Series:
        """A whole column of any type, as `Chunk.get_text` gives it."""
        self.load_text([name])
        return pl.concat(chunk.get_text(name) for chunk in self.chunks())
