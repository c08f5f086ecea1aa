"""Rows under the header that are not data: empty rows, repeated headers, units, remarks and totals."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.tables.chunks.parsed import ParsedChunk
from cumulo.tables.chunks.parsing import CellFormat, parse_rating
from cumulo.tables.chunks.store import ChunkStore
from cumulo.tables.reading.header import is_year_header
from cumulo.tables.reading.totals import MAX_FOOTER_ROWS, NumberColumns, TotalsFinder, match_rows

_REMARK = re.compile(
    r"(?i)#|\*|```|©|\(|(sources?|notes?|quelle|fuente|generated|exported|end of|page \d+ of)\b"
)
_MEASUREMENT = re.compile(r"[<>~]? ?-?\d[\d.,]*( |$)")  # "<5" is a stray cell, whereas "1/s" is a unit
_UNIT = re.compile(
    r"(?i)[(\[/%°²³$€£µ]|^([kmcndg]?(m|g|s|l|w|v|a|j|hz|pa|wh|b)|[cfhknt]|min|sec|deg|lbs?|oz|ft|in|pp[mb]|"
    r"usd|eur|gbp|pcs|count|(unit|year|yr|month|day|hour|minute|second|point|dollar|euro)s?)$"
)
_MAX_UNIT_ROWS = 3
_MAX_SECTIONS = 50  # with more blank rows than this, a blank row does not signal a new section


class NonDataRows(NamedTuple):
    reason: str
    row_numbers: np.ndarray
    is_kept: bool = False

    def __str__(self) -> str:
        rows = f"{'rows' if len(self.row_numbers) > 1 else 'row'} {format_list(list(self.row_numbers), 5)}"
        if self.is_kept:
            return f"Every row of a frame is used, but {rows} seems to hold {self.reason}. If so, drop it."
        return f"Set aside {rows} as not data: {self.reason}."


def drop_non_data_rows(store: ChunkStore) -> list[NonDataRows]:
    """Drop them from `store`, and return them by reason. Frames and arrays keep all their rows."""
    found: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def drop(reason: str, row_numbers: Sequence[int] | np.ndarray) -> None:
        if len(row_numbers):
            found[reason].append(np.asarray(row_numbers))
            store.drop_rows(np.sort(row_numbers))

    source, numbers = store.source, NumberColumns.from_store(store)
    if not source.is_typed:
        if store.format_counts[:, CellFormat.PLAIN :].sum(axis=1).max() < len(store):
            find = partial(_find_numberless_rows, source.header, numbers.indices)
            by_reason = zip(*store.map(find), strict=True)
            for reason, row_numbers in zip(("empty", "repeated header", "remark"), by_reason, strict=True):
                drop(reason, np.concatenate(row_numbers))
        if numbers.indices:
            drop("units", list(_find_units(store, numbers)))
            starts = _find_section_starts(store) if len(numbers.indices) > 1 else []
            drop("a summary", _find_summary(store, starts))
            drop("remark", list(_find_footnotes(store, numbers)))
            _reject_second_table(store, numbers, starts)
    finder = TotalsFinder(store, numbers)
    if numbers.indices and source.format == "frame":
        return [NonDataRows("totals", np.array([row]), is_kept=True) for row in finder.find_grand_totals()]
    # A sheet's totals may include its hidden rows or exclude them, so they are sought before and after.
    for hidden_rows in ((), source.hidden_rows) if source.hidden_rows else ((),):
        hidden_data_rows = np.setdiff1d(np.array(hidden_rows, np.int64), store.dropped_rows)
        if len(hidden_data_rows) == len(store):
            raise InputError(f"Every row of data in {source.name} is hidden. Unhide the rows to use.")
        drop("hidden", hidden_data_rows)
        if numbers.indices and source.format != "array":
            drop("totals", finder.find_subtotals())
            drop("totals", finder.find_grand_totals())
    records = [NonDataRows(reason, np.sort(np.concatenate(rows))) for reason, rows in found.items()]
    return sorted(records, key=lambda record: record.row_numbers[0])


def _find_numberless_rows(
    header: Sequence[str] | None, number_columns: Sequence[int], chunk: ParsedChunk
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row numbers of empty rows, of the headers of concatenated files, and of comment lines."""
    rows = chunk.take(np.flatnonzero(~chunk.has_number))
    filled_counts = np.count_nonzero(rows.formats, axis=0)
    is_header = (rows.formats[number_columns] == CellFormat.TEXT).any(axis=0) & bool(header)
    for index, text in rows.texts.items():
        if header and (name := header[index].strip()) and is_header.any():
            is_name = (text.str.strip_chars_start("\ufeff") == name).fill_null(False).to_numpy()
            is_header &= is_name
    is_comment = match_rows(rows, "^(#|```)") & (filled_counts == 1) & ~is_header & bool(number_columns)
    return rows.row_numbers[filled_counts == 0], rows.row_numbers[is_header], rows.row_numbers[is_comment]


def _find_units(store: ChunkStore, numbers: NumberColumns) -> Iterator[int]:
    head = store.take(np.arange(min(len(store), _MAX_UNIT_ROWS)))
    for row, row_number in enumerate(head.row_numbers.tolist()):
        if store.source.header is None or head.has_number[row]:
            return
        texts = head.get_row_texts(row)
        if texts:  # a first row whose measurements all say "error" has stray cells, not units
            units = [texts[index] for index in numbers.indices if index in texts]
            is_units = len(set(units)) > 1 or any(map(_UNIT.search, units))
            is_units &= not any(_MEASUREMENT.match(unit) or parse_rating(unit) is not None for unit in units)
        else:  # a dash means "no unit" as well as "no value"
            batches = store.source.read_batches(store.batch_bytes)
            batch = next(batch for batch in batches if row_number in batch.row_numbers)
            cells = batch.read_cells().row(int(np.searchsorted(batch.row_numbers, row_number)))
            is_units = "".join(filter(None, cells)).lstrip().startswith(("-", "=", ":"))
        if not is_units:
            return
        yield row_number


def _find_section_starts(store: ChunkStore) -> list[int]:
    """The indices of the rows that follow a blank line or a dropped row, unless there are many."""
    first, last = store.take(np.array([0, len(store) - 1])).row_numbers
    if last - first < len(store):
        return []
    starts: list[int] = []
    expected_row_number = first
    for chunk_start, row_numbers, next_row_numbers in store.map(_compute_next_row_numbers):
        expected = np.append(expected_row_number, next_row_numbers[:-1])
        starts += (chunk_start + np.flatnonzero(row_numbers > expected)).tolist()
        expected_row_number = next_row_numbers[-1]
        if len(starts) > _MAX_SECTIONS:
            return []
    return starts


def _compute_next_row_numbers(chunk: ParsedChunk) -> tuple[int, np.ndarray, np.ndarray]:
    line_breaks = (text.str.count_matches("\r\n|[\r\n]").fill_null(0) for text in chunk.texts.values())
    return chunk.start, chunk.row_numbers, sum(map(np.asarray, line_breaks), chunk.row_numbers + 1)


def _find_summary(store: ChunkStore, starts: Sequence[int]) -> np.ndarray | list[int]:
    """Pairs such as `Rows exported, 120`, in a section under a wider table."""
    for start in starts if len(starts) <= 3 else ():
        if len(store) - start <= min(MAX_FOOTER_ROWS, start):
            footer = store.take(np.arange(start, len(store)))
            is_filled = footer.formats != CellFormat.BLANK
            first_formats = footer.formats[is_filled.argmax(axis=0), np.arange(len(footer))]
            mean_filled = (store.format_counts[:, CellFormat.BLANK + 1 :].sum() - is_filled.sum()) / start
            if (first_formats == CellFormat.TEXT).all() and is_filled.sum(0).max() <= 2 < mean_filled - 0.5:
                return footer.row_numbers
    return []


def _find_footnotes(store: ChunkStore, numbers: NumberColumns) -> Iterator[int]:
    """Rows of one or two text cells after the last number."""
    tail = store.take(np.arange(max(0, len(store) - MAX_FOOTER_ROWS - 1), len(store)))
    last_data_row = np.flatnonzero(tail.has_number).max(initial=0)
    for row in range(last_data_row + 1, len(tail)):
        texts, filled_count = tail.get_row_texts(row), np.count_nonzero(tail.formats[:, row])
        if texts and filled_count <= 2:
            index, text = next(iter(texts.items()))
            is_detached = tail.row_numbers[row] - tail.row_numbers[last_data_row] > row - last_data_row
            is_misplaced = filled_count == 1 < len(numbers.indices) and index in numbers.indices
            if is_detached or is_misplaced or _REMARK.match(text):
                yield int(tail.row_numbers[row])


def _reject_second_table(store: ChunkStore, numbers: NumberColumns, starts: Sequence[int]) -> None:
    """A section that starts with other names or with years, perhaps under a title, is a second table."""
    for index in sorted({*starts, *(start + 1 for start in starts)}):
        if index + 1 >= len(store):
            return
        window = store.take(np.arange(max(0, index - 20), index + 2))
        row = len(window) - 2
        if window.has_number[row]:
            values = numbers.resolve(window)
            values = values[~np.isnan(values[:, row])]
            is_header = len(values) > 1 and bool((np.diff(values[:, row]) == 1).all())
            is_header = is_header and is_year_header(values[:, row], values[:, :row])
        else:
            texts = window.get_row_texts(row)
            is_header = len({texts[i] for i in numbers.indices if i in texts}) > 1 and window.has_number[-1]
        if is_header:
            raise InputError(
                f"Row {window.row_numbers[row]} of {store.source.name} seems to start a second table. "
                "Put each in its own file or sheet. If they are one table, delete the blank row above."
            )
