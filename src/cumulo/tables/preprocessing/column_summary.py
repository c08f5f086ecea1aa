"""The facts about a number column that column choice uses. They don't depend on the chunking."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from cumulo.core.caching import cached_property
from cumulo.tables.table import Chunk, Table

# The test for duplicates compares about this many values of a column, selected by hash so that equal
# values are selected together.
_MAX_COMPARED_VALUES = 1 << 17
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """`count`, `low`, `high` and `is_integer` cover all observed values."""

    table: Table
    name: str
    count: int
    low: float
    high: float
    is_integer: bool  # False if `count` is 0

    @cached_property
    def sample(self) -> np.ndarray:
        """The observed values in `table.sample`, in row order."""
        values = self.table.sample.numbers(self.name, strict=False)
        return values[~np.isnan(values)]

    @cached_property
    def distinct_sample(self) -> np.ndarray:
        return np.unique(self.sample)

    @cached_property
    def is_unique(self) -> bool:
        """Whether no value is repeated."""
        if len(self.distinct_sample) < len(self.sample) or len(self.sample) == self.count:
            return len(self.distinct_sample) == self.count
        select = partial(_select_by_hash, self.name, _MAX_COMPARED_VALUES / self.count)
        values = np.concatenate(list(self.table.map_chunks(select)))
        return len(np.unique(values)) == len(values)


def summarize_columns(table: Table, names: Sequence[str]) -> dict[str, ColumnSummary]:
    """Summarize number columns in one pass. Cells that aren't numbers count as missing."""
    if not names:
        return {}
    ranges = reduce(_merge_ranges, table.map_chunks(partial(_compute_ranges, names)))
    return {
        name: ColumnSummary(table, name, count, low, high, count > 0 and not has_fractions)
        for name, count, low, high, has_fractions in zip(names, *(r.tolist() for r in ranges), strict=True)
    }


def _compute_ranges(names: Sequence[str], chunk: Chunk) -> tuple[np.ndarray, ...]:
    columns = np.array([chunk.numbers(name, strict=False) for name in names])
    counts = chunk.n_rows - np.count_nonzero(np.isnan(columns), 1)
    return (
        counts,
        np.fmin.reduce(columns, 1),
        np.fmax.reduce(columns, 1),
        (columns > np.floor(columns)).any(1),
    )


def _merge_ranges(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    merges = np.add, np.fmin, np.fmax, np.logical_or
    return tuple(merge(*pair) for merge, *pair in zip(merges, first, second, strict=True))


def _select_by_hash(name: str, fraction: float, chunk: Chunk) -> np.ndarray:
    values = chunk.numbers(name, strict=False)
    values = values[~np.isnan(values)]
    bits = values.view(np.uint64)
    return values[(bits ^ bits >> np.uint64(32)) * _FIBONACCI_MULTIPLIER <= fraction * 2.0**64]
