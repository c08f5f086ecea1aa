"""Aligning the added columns with the source's batches, which also hold the rows that are not data."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from cumulo.tables.chunks.source import Batch
from cumulo.tables.table import Table

AddedColumns = Mapping[str, np.ndarray | pl.Series] | pl.DataFrame


class OutputBatch(NamedTuple):
    source: Batch
    added: pl.DataFrame  # null in the rows that are not data
    is_data: np.ndarray


class OutputBatches:
    """The batches of one output. They can be iterated once."""

    def __init__(self, table: Table, added: Iterable[AddedColumns], used: Collection[str]) -> None:
        self.table, self.source, self.used = table, table.store.source, frozenset(used)
        self._added_frames = (pl.DataFrame(frame).fill_nan(None) for frame in added)
        self._pending = next(self._added_frames)
        self.added_names = _choose_added_names(table.names, self._pending.columns)
        # Arrow stores an index last. Formats without a notion of an index show it first.
        self.column_indices = sorted(range(len(table.columns)), key=lambda i: not table.columns[i].is_index)
        self.visible_indices = [
            i
            for i in self.column_indices
            if not table.columns[i].is_hidden or table.columns[i].name in self.used
        ]

    def get_header(self, column_indices: Iterable[int]) -> list[str]:
        names = self.source.header or self.table.names
        return [*(names[index] for index in column_indices), *self.added_names]

    def __iter__(self) -> Iterator[OutputBatch]:
        dropped_rows = self.table.store.dropped_rows
        # Memberships or probabilities can outweigh the input, and a formatted float takes about 24 bytes.
        width = self.source.width
        max_bytes = self.table.store.batch_bytes * width // (width + 3 * len(self.added_names))
        for batch in self.source.read_batches(max(1, max_bytes)):
            first, last = np.searchsorted(dropped_rows, [batch.row_numbers[0], batch.row_numbers[-1] + 1])
            is_data = np.isin(batch.row_numbers, dropped_rows[first:last], invert=True)
            added = self._take_added(int(is_data.sum()))
            if not is_data.all():
                added = added.select(
                    pl.all().gather(pl.Series(np.cumsum(is_data) - 1).set(pl.Series(~is_data), None))
                )
            added.columns = self.added_names
            yield OutputBatch(batch, added, is_data)
        if sum(map(len, (self._pending, *self._added_frames))):
            raise ValueError("The added columns have more rows than the table has data rows.")

    def _take_added(self, row_count: int) -> pl.DataFrame:
        frames = [self._pending]
        while sum(map(len, frames)) < row_count:
            if (frame := next(self._added_frames, None)) is None:
                next(self.source.read_batches(1))  # a changed file is the likely cause, and this reports it
                raise ValueError("The added columns have fewer rows than the table has data rows.")
            frames.append(frame)
        rows = pl.concat(frames, how="vertical_relaxed")
        self._pending = rows[row_count:]
        return rows[:row_count]


def _choose_added_names(table_names: Iterable[str], names: list[str]) -> list[str]:
    """Give `cluster_2` where the table has `cluster`. All names get the same suffix, to identify the run."""
    reserved = {name.casefold() for name in table_names}
    chosen, number = names, 1
    while any(name.casefold() in reserved for name in chosen):
        number += 1
        chosen = [f"{name}_{number}" for name in names]
    return chosen
