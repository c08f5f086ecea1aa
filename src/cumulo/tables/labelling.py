"""The labels of a table's rows, computed chunk by chunk, and the output that they are written to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from cumulo.core.atomic_files import AnyPath
from cumulo.core.caching import cached_property
from cumulo.storage.memory_budget import compute_rows_per_block, get_budget
from cumulo.tables.preprocessing.preprocessor import MissingCounts
from cumulo.tables.stacking import stack_chunks
from cumulo.tables.table import Chunk, Table
from cumulo.tables.writing.writer import build_output_frame, write_table

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class ChunkLabels:
    """An entry for each row of a chunk. A row that gets no label has label -1, and NaN elsewhere."""

    missing_counts: MissingCounts
    labels: np.ndarray
    distances: np.ndarray
    memberships: np.ndarray | None = None
    far: np.ndarray | None = None  # whether the row lies far outside its cluster
    cluster_names: tuple[str, ...] | None = field(default=None, kw_only=True)

    def build_output_columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"cluster": self.mask_unlabelled(self.labels + 1)}
        if self.cluster_names is not None:
            columns["cluster_name"] = pl.Series(self.cluster_names).gather(self.mask_unlabelled(self.labels))
        columns["distance"] = self.distances
        if self.memberships is not None:
            columns |= {f"membership_{number}": column for number, column in enumerate(self.memberships.T, 1)}
        if self.far is not None:
            columns["far"] = self.mask_unlabelled(self.far)
        return columns

    def mask_unlabelled(self, per_row: np.ndarray | None) -> pl.Series:
        return pl.Series(per_row).scatter(np.flatnonzero(self.labels < 0), None)


class Labelling:
    """A table and its labels. They are cached if they fit in memory, and recomputed on each pass otherwise.

    `columns` are the table's columns that `label_chunk` reads, and `output_width` is about the number of
    float64 values that it computes for a row.
    """

    def __init__(
        self,
        table: Table,
        columns: tuple[str, ...],
        label_chunk: Callable[[Chunk], ChunkLabels],
        output_width: int,
    ) -> None:
        self.table, self.columns, self._label_chunk = table, columns, label_chunk
        self._max_rows = compute_rows_per_block(len(columns), 8, 8 * output_width)
        if table.is_in_memory and table.client is None and 8 * output_width * table.n_rows <= get_budget():
            cache = dict(self.map_chunks(lambda chunk, labels: (chunk.start, labels)))
            self._label_chunk = partial(_get_cached_labels, cache)

    def map_chunks(self, function: Callable[[Chunk, ChunkLabels], Result]) -> Iterator[Result]:
        """Apply `function` to each chunk and its labels, in order."""
        return self.table.map_chunks(partial(_label_and_apply, self._label_chunk, function), self._max_rows)

    @cached_property
    def labels(self) -> np.ndarray:
        return self._stack_field("labels")

    @cached_property
    def distances(self) -> np.ndarray:
        return self._stack_field("distances")

    @cached_property
    def memberships(self) -> np.ndarray | None:
        return self._stack_field("memberships")

    def frame(self) -> Any:
        """The table with the added columns: the type of frame that came in, or else Polars."""
        return build_output_frame(self.table, self.map_chunks(_build_output_columns), used=self.columns)

    def write(self, path: AnyPath, summary: Iterable[Sequence[Any]] | None = None) -> list[str]:
        """Write the table with the added columns, and return their names. `summary` is for a workbook."""
        return write_table(
            self.table, self.map_chunks(_build_output_columns), path, used=self.columns, summary=summary
        )

    def _stack_field(self, name: str) -> Any:
        (stack,) = stack_chunks(self.table, self.map_chunks(lambda _, labels: [getattr(labels, name)]))
        return None if stack is None else stack[:]


def _get_cached_labels(cache: dict[int, ChunkLabels], chunk: Chunk) -> ChunkLabels:
    return cache[chunk.start]


def _label_and_apply(
    label_chunk: Callable[[Chunk], ChunkLabels],
    function: Callable[[Chunk, ChunkLabels], Result],
    chunk: Chunk,
) -> Result:
    return function(chunk, label_chunk(chunk))


def _build_output_columns(_: Chunk, labels: ChunkLabels) -> dict[str, Any]:
    return labels.build_output_columns()
