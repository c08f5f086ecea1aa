"""Finding the rows of a table that have a known group and no missing value, chunk by chunk."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count, format_list
from cumulo.tables.chunks.parsing import CellFormat
from cumulo.tables.preprocessing.group_names import find_similar_names
from cumulo.tables.preprocessing.levels import find_missing_markers
from cumulo.tables.preprocessing.preprocessor import read_columns, read_weights
from cumulo.tables.schema import quote_cell
from cumulo.tables.table import Chunk, Table

# A number where the column holds numbers, so that 2 sorts before 10 and equals 2.0.
GroupKey = float | str

# A column with more values than this, and fewer than two rows for each, doesn't hold groups.
_MAX_SPARSE_GROUPS = 20
_MAX_EXACT_INTEGER = 2**53


class GroupCounts(NamedTuple):
    names: dict[GroupKey, str]  # each group, as first written
    kept: Counter[GroupKey]
    missing: Counter[str]  # by column, in the rows that have a group
    without_group: int
    incomplete: int
    zero_weight: int

    @classmethod
    def from_chunks(cls, chunk_counts: Iterable["GroupCounts"]) -> Self:
        names, kept, missing, *counts = zip(*chunk_counts, strict=True)
        first_names = {key: name for chunk_names in reversed(names) for key, name in chunk_names.items()}
        return cls(first_names, sum(kept, Counter()), sum(missing, Counter()), *map(sum, counts))

    def describe_unused_rows(self, noun: str = "Rows") -> Iterator[str]:
        if self.without_group:
            yield f"{noun} left out for having no group: {self.without_group:,}."
        if self.incomplete:
            ((column, count),) = self.missing.most_common(1)
            detail = f"{count:,} have one in {column}"
            yield f"{noun} left out for having a missing value: {self.incomplete:,} ({detail})."
        if self.zero_weight:
            yield f"{noun} left out for having a weight of 0: {self.zero_weight:,}."


@dataclass(frozen=True)
class Grouping:
    """The columns that hold the groups, the measurements and the weights."""

    group: str
    is_numeric: bool
    is_integer: bool  # if so, the names follow from the keys
    used: Sequence[str]
    weight: str | None
    missing_groups: Sequence[str]  # in lower case

    @classmethod
    def from_table(
        cls,
        table: Table,
        group: str,
        used: Sequence[str],
        weight: str | None,
        missing: Sequence[str],
        known: Collection[str] = (),
    ) -> Self:
        """The `known` names are groups, even if they usually mark a missing value."""
        table.validate_numbers(used)
        column = table.get_column(group)
        is_numeric = column.type in ("number", "boolean") and not (
            column.parse_error or column.is_zero_padded
        )
        # Longer codes could round to the same float.
        is_numeric = is_numeric and not (np.abs(table.sample.numbers(group)) >= _MAX_EXACT_INTEGER).any()
        if not (is_integer := is_numeric and _has_plain_integers(table, group)):
            table.load_text([group])  # for numbers, this parses the file again
        names = (
            () if is_numeric else chain.from_iterable(table.map_chunks(partial(_find_distinct_texts, group)))
        )
        missing_groups = find_missing_markers(names) - {name.lower() for name in known}
        return cls(
            group,
            is_numeric,
            is_integer,
            used,
            weight,
            [*missing_groups, *(word.strip().lower() for word in missing)],
        )

    def count_groups(self, table: Table) -> GroupCounts:
        return GroupCounts.from_chunks(table.map_chunks(self._count_chunk))

    def _count_chunk(self, chunk: Chunk) -> GroupCounts:
        keys = self._read_keys(chunk)
        is_missing = np.array([np.isnan(chunk.numbers(name)) for name in self.used])
        has_group, is_complete, is_kept = self._compute_masks(chunk, keys, is_missing)
        first_rows = keys.arg_unique()
        first_rows = first_rows.filter(keys.gather(first_rows).is_not_null())
        first_keys = keys.gather(first_rows)
        names = (
            [f"{key:.16g}" for key in first_keys]
            if self.is_integer
            else chunk.get_text(self.group).gather(first_rows)
        )
        missing_counts = is_missing[:, has_group & ~is_complete].sum(1).tolist()
        return GroupCounts(
            dict(zip(first_keys, names, strict=True)),
            Counter(dict(keys.filter(is_kept).alias("key").value_counts().iter_rows())),
            Counter(dict(zip(self.used, missing_counts, strict=True))),
            int((~has_group).sum()),
            int((has_group & ~is_complete).sum()),
            int((is_complete & ~is_kept).sum()),
        )

    def read_kept_rows(self, group_indices: Mapping[GroupKey, int], chunk: Chunk) -> list[np.ndarray | None]:
        """The values, weights, group indices, indices in the table and lines of the kept rows."""
        keys, columns = self._read_keys(chunk), read_columns(chunk, self.used)
        groups = keys.replace_strict(group_indices, default=-1, return_dtype=pl.Int64).to_numpy()
        kept = np.flatnonzero(self._compute_masks(chunk, keys, np.isnan(columns))[2] & (groups >= 0))
        weights = None if self.weight is None else chunk.numbers(self.weight)[kept]
        values = np.ascontiguousarray(columns.T if len(kept) == chunk.n_rows else columns.T[kept])
        return [values, weights, groups[kept], chunk.start + kept, chunk.row_numbers[kept]]

    def _read_keys(self, chunk: Chunk) -> pl.Series:
        if self.is_numeric:
            return pl.Series(chunk.numbers(self.group), nan_to_null=True)
        text = chunk.get_text(self.group)
        markers = [name for name in text.unique().drop_nulls() if name.lower() in self.missing_groups]
        return text.replace(markers, None) if markers else text

    def _compute_masks(self, chunk: Chunk, keys: pl.Series, is_missing: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows that have a group; of those, the complete ones; and of those, the ones with weight."""
        has_group, weights = keys.is_not_null().to_numpy(), read_weights(chunk, self.weight)
        is_complete = has_group & ~is_missing.any(0)
        return has_group, is_complete, is_complete if weights is None else is_complete & (weights > 0)


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that have kept rows, in sorted order. Unicode-equivalent names are one group."""

    names: list[str]
    classes: np.ndarray | None  # the labels in the column's own type; None for text
    indices: dict[GroupKey, int]
    sizes: np.ndarray
    notes: tuple[str, ...]

    @classmethod
    def from_counts(cls, table: Table, grouping: Grouping, counts: GroupCounts, check_spelling: bool) -> Self:
        merged = {
            key: key if grouping.is_numeric else unicodedata.normalize("NFC", str(key))
            for key in counts.names
        }
        sizes: Counter[GroupKey] = Counter()
        for key, count in counts.kept.items():
            sizes[merged[key]] += count
        keys, group = sorted(sizes), grouping.group
        if len(keys) < 2 <= len(counts.names) and counts.incomplete:
            ((column, count),) = counts.missing.most_common(1)
            raise InputError(
                f"Fewer than two groups have a complete row. Column {column!r} has the most missing values "
                f"({count:,}); leave it out with --exclude."
            )
        if not keys:
            raise InputError(f"No row has a group in column {group!r} and a positive weight. Check --group.")
        if len(keys) > max(_MAX_SPARSE_GROUPS, sizes.total() / 2):
            raise InputError(
                f"Column {group!r} has {len(keys):,} different values in {sizes.total():,} rows, so it "
                "doesn't name groups. Give --group a column of categories."
            )
        names = [counts.names[key] if grouping.is_numeric else str(key) for key in keys]
        if check_spelling and table.get_column(group).type == "text":
            _check_spelling(group, {name: sizes[name] for name in names})
        emptied = [counts.names[key] for key in sorted(counts.names) if merged[key] not in sizes]
        positions = {key: index for index, key in enumerate(keys)}
        return cls(
            names,
            _convert_classes(table, grouping, keys),
            {key: positions[merged[key]] for key in counts.kept},
            np.array([sizes[key] for key in keys]),
            (f"Groups with no rows left: {format_list(emptied)}.",) if emptied else (),
        )


def _check_spelling(column: str, sizes: Mapping[str, int]) -> None:
    pairs = [
        " and ".join(f"{quote_cell(name)} ({format_count(sizes[name], 'row')})" for name in pair)
        for pair in find_similar_names(sizes)
    ]
    if pairs:
        raise InputError(
            f"Column {column!r} seems to spell one group in two ways: {format_list(pairs, 5)}. Correct the "
            "spelling. If they are different groups, name every group in --priors, as in A=1,B=1,C=1."
        )


def _convert_classes(table: Table, grouping: Grouping, keys: Sequence[GroupKey]) -> np.ndarray | None:
    """The labels as a data frame library would read them from the table, or None if they are text."""
    dtype = table.store.dtypes[table.column_indices[grouping.group]]
    if dtype in (pl.Date, pl.Datetime) and table.format != "text":
        dates = pl.Series(keys).str.to_datetime(strict=False)
        return (
            None if dates.has_nulls() else dates.cast(dtype if dtype == pl.Date else pl.Datetime).to_numpy()
        )
    if dtype.is_integer() and table.store.source.is_typed and not grouping.is_numeric:
        return np.array(list(map(int, keys)))  # too long for floats, so the keys are text
    if not grouping.is_numeric or (
        table.format == "parquet" and not (dtype.is_numeric() or dtype == pl.Boolean)
    ):
        return None
    classes = np.array(keys)
    if table.get_column(grouping.group).type == "boolean":
        return classes.astype(bool)
    return (
        classes.astype(np.int64)
        if (classes % 1 == 0).all() and np.abs(classes).max() < _MAX_EXACT_INTEGER
        else classes
    )


def _has_plain_integers(table: Table, name: str) -> bool:
    column, index, store = table.get_column(name), table.column_indices[name], table.store
    if store.source.is_typed:
        return store.dtypes[index].is_integer()
    has_other_formats = store.format_counts[index, CellFormat.PLAIN + 1 :].any()
    return column.type == "number" and not (has_other_formats or column.has_symbols or column.text_values)


def _find_distinct_texts(name: str, chunk: Chunk) -> pl.Series:
    return chunk.get_text(name).unique()
