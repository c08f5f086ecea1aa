"""Inferring the decimal mark and the type of each column, from summaries that add up over chunks."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from cumulo.core.formatting import format_list
from cumulo.tables.chunks.parsed import ParsedChunk, is_opaque
from cumulo.tables.chunks.parsing import (
    AMBIGUOUS_FORMATS,
    CURRENCY_SIGNS,
    FLAG,
    SYMBOLS,
    CellFormat,
    infer_column_decimal,
    parse_rating,
)
from cumulo.tables.chunks.store import ChunkStore
from cumulo.tables.privacy import is_personal
from cumulo.tables.schema import Column, quote_cell

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"[0-9]{1,2}:[0-9]{2}"
_DATE = (
    r"(?i)^([0-9]{4}[-/.][0-9]{1,2}([-/.][0-9]{1,2})?|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}"
    rf"|([0-9]{{1,2}}[- ])?{_MONTH}[- ]([0-9]{{1,2}},? )?[0-9]{{2,4}})([ T]+{_TIME}.*)?$|^{_TIME}"
)
_QUALIFIED_NUMBER = r"^[<>~≤≥]=? ?-?[0-9][0-9.,]*$|^-?[0-9][0-9.,]* ?[*†‡]+$"  # <0.1 and 12.5*
_OTHER_MARK_FORMATS = {
    ".": (CellFormat.COMMA, CellFormat.COMMA_OR_THOUSANDS),
    ",": (CellFormat.POINT, CellFormat.POINT_OR_THOUSANDS),
}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_MAX_STRAY_TEXTS = 5  # distinct texts that a column of numbers may contain
_MAX_DISTINCT = 16  # a summary stops collecting distinct cells above this count
_FIRST_TEXT_COUNT = 200
_MAX_RATING_SPAN = 10

Example = tuple[int, str | None]  # a row number and its cell, if the chunk has the text


@dataclass
class _ColumnSummary:
    """The properties of a column that its format counts do not show."""

    first_texts: list[str] = field(default_factory=list)
    distinct_texts: set[str] = field(default_factory=set)
    distinct_numbers: set[float] = field(default_factory=set)
    has_unqualified_text: bool = False
    text_bytes: int = 0
    max_plain: float = 0.0  # the largest magnitude among cells without a decimal mark
    symbol_counts: Counter[str] = field(default_factory=Counter)  # "" counts nonzero numbers without one
    examples: dict[CellFormat | str, Example] = field(default_factory=dict)  # the first, by format or symbol

    def merge(self, later: "_ColumnSummary") -> None:
        self.first_texts += later.first_texts[: _FIRST_TEXT_COUNT - len(self.first_texts)]
        if len(self.distinct_texts) <= _MAX_DISTINCT:
            self.distinct_texts |= later.distinct_texts
        if len(self.distinct_numbers) <= _MAX_DISTINCT:
            self.distinct_numbers |= later.distinct_numbers
        self.has_unqualified_text |= later.has_unqualified_text
        self.text_bytes += later.text_bytes
        self.max_plain = max(self.max_plain, later.max_plain)
        self.symbol_counts += later.symbol_counts
        self.examples = later.examples | self.examples


def _summarize_column(chunk: ParsedChunk, index: int) -> _ColumnSummary:
    summary, formats, text = _ColumnSummary(), chunk.formats[index], chunk.texts.get(index)

    def add_example(key: CellFormat | str, mask: np.ndarray) -> None:
        if mask[row := int(mask.argmax())]:
            summary.examples[key] = int(chunk.row_numbers[row]), None if text is None else text[row]

    for cell_format in (CellFormat.TEXT, CellFormat.POINT, CellFormat.COMMA, *AMBIGUOUS_FORMATS):
        add_example(cell_format, formats == cell_format.value)
    if text is not None and CellFormat.TEXT in summary.examples:
        texts = text.filter(formats == CellFormat.TEXT.value).drop_nulls()
        summary.text_bytes = int(texts.str.len_bytes().sum())
        summary.first_texts = texts.head(_FIRST_TEXT_COUNT).to_list()
        summary.distinct_texts = set(summary.first_texts)
        if len(summary.distinct_texts) <= _MAX_DISTINCT:
            summary.distinct_texts = set(texts.unique().head(_MAX_DISTINCT + 1))
        summary.has_unqualified_text = not all(
            cells.str.contains(_QUALIFIED_NUMBER).all() for cells in (texts.head(1), texts)
        )
    if (is_number := formats >= CellFormat.PLAIN.value).any():
        values = chunk.values[index]
        distinct = np.unique(values[is_number][:100])
        distinct = distinct if len(distinct) > _MAX_DISTINCT else np.unique(values[is_number])
        summary.distinct_numbers = set(distinct[: _MAX_DISTINCT + 1].tolist())
        summary.max_plain = np.abs(values[formats == CellFormat.PLAIN.value]).max(initial=0)
        symbols, is_nonzero = chunk.symbols.get(index, np.zeros(len(chunk), np.uint8)), np.abs(values) > 0
        for code in np.flatnonzero(np.bincount(symbols[is_number])).tolist():
            mask = (symbols == code) & (is_nonzero | (code > 0))
            symbol = SYMBOLS[code - 1] if code else ""
            summary.symbol_counts[symbol] = int(mask.sum())
            add_example(symbol, mask)
    return summary


def _summarize_chunk(indices: Sequence[int], chunk: ParsedChunk) -> list[_ColumnSummary]:
    return [_summarize_column(chunk, index) for index in indices]


class _ColumnCells(NamedTuple):
    """A column before its type is known."""

    name: str
    dtype: pl.DataType
    counts: list[int]  # by `CellFormat`
    summary: _ColumnSummary

    @property
    def number_count(self) -> int:
        return sum(self.counts[CellFormat.PLAIN :])

    @property
    def decimal(self) -> str | None:
        return infer_column_decimal(self.counts)

    @property
    def rating_values(self) -> dict[str, float]:
        """The number of each text cell, if the column is a rating scale with labelled ends."""
        texts, numbers = self.summary.distinct_texts, self.summary.distinct_numbers
        if not texts or self.dtype != pl.String or max(len(texts), len(numbers)) > _MAX_DISTINCT:
            return {}
        values = {text: value for text in texts if (value := parse_rating(text)) is not None}
        points = numbers | set(values.values())
        if (
            len(values) < len(texts)
            or max(points) - min(points) > _MAX_RATING_SPAN
            or any(p % 1 for p in points)
        ):
            return {}
        # "1 - North" and "2 - South" are categories, and "5 dozen" among small numbers is a stray cell.
        is_signed = all(re.search(r"^[-+]\d|\W[-+]\d|^0 ", text) for text in texts)
        has_both_ends = bool(numbers) and {min(points), max(points)} <= set(values.values()) - numbers
        return values if has_both_ends or (is_signed and (bool(numbers) or min(points) < 0)) else {}

    @property
    def is_text(self) -> bool:
        """Whether the text cells are the content of the column, and not stray cells among numbers."""
        text_count, summary = self.counts[CellFormat.TEXT], self.summary
        if not text_count or self.rating_values:
            return False
        if not self.number_count:
            return True
        if text_count <= self.number_count / 4 or not summary.has_unqualified_text:
            return False
        if len(summary.distinct_texts) > _MAX_STRAY_TEXTS:
            return True
        has_units = bool(summary.symbol_counts) and "" not in summary.symbol_counts  # 10 mg, 20 mg, placebo
        has_few_numbers = len(summary.distinct_numbers) <= _MAX_STRAY_TEXTS
        return (text_count > self.number_count or has_units) and has_few_numbers

    @property
    def has_thousands_marks(self) -> bool:
        """Whether the column mixes 850 with 1.234, as integers with thousands marks do."""
        return any(self.counts[either] for either in AMBIGUOUS_FORMATS) and 0 < self.summary.max_plain < 1000


class _FileDecimal(NamedTuple):
    mark: str
    is_forced: bool = False
    is_ambiguous: bool = False  # nothing in the file resolves 1.234 and 1,234
    notes: tuple[str, ...] = ()


def infer_columns(store: ChunkStore, names: Sequence[str]) -> tuple[list[Column], str, list[str]]:
    """Return the columns, the file's decimal mark, and notes on what was assumed."""
    counts = store.format_counts
    has_decimal = counts[:, [CellFormat.POINT, CellFormat.COMMA]] > 0
    needs_summary = (counts[:, CellFormat.TEXT] > 0) | has_decimal.all(axis=1)
    needs_summary |= counts[:, AMBIGUOUS_FORMATS].any(axis=1) & ~has_decimal.any(axis=1)
    if store.options.decimal:
        needs_summary |= has_decimal[:, int(store.options.decimal == ".")]
    indices = sorted({*np.flatnonzero(needs_summary).tolist(), *store.symbol_columns})
    summaries = [_ColumnSummary() for _ in names]
    for chunk_summaries in store.map(partial(_summarize_chunk, indices)) if indices else ():
        for index, summary in zip(indices, chunk_summaries, strict=True):
            summaries[index].merge(summary)

    all_cells = list(map(_ColumnCells, names, store.dtypes, counts.tolist(), summaries))
    decimal = _infer_file_decimal(all_cells, store.source.separator, store.options.decimal)
    columns = [_build_column(cells, decimal, store.source.name) for cells in all_cells]
    # A chunk has no text for a column in which it holds only numbers. Text columns need it, and so do
    # error messages that quote a number.
    if store.load_text(
        index
        for index, (cells, column) in enumerate(zip(all_cells, columns, strict=True))
        if (cells.is_text and not is_opaque(cells.dtype))
        or (column.parse_error and not cells.counts[CellFormat.TEXT])
    ):
        return infer_columns(store, names)
    notes = [
        _describe_mixed_column(cells)
        for cells in all_cells
        if cells.is_text and cells.number_count >= max(2, cells.counts[CellFormat.TEXT] / 4)
    ]
    if flagged := [cells.name for cells in all_cells if FLAG in cells.summary.examples and not cells.is_text]:
        notes.append(f"Ignored flags such as the p of '8.2 p' in {format_list(flagged, 5)}.")
    if ratings := [column for column in columns if column.type == "number" and column.text_values]:
        text, value = max(ratings[0].text_values.items())
        rated = format_list([column.name for column in ratings], 5)
        notes.append(f"Read labelled ratings as numbers in {rated}: {quote_cell(text)} is {value:g}.")
    return columns, decimal.mark, [*notes, *decimal.notes]


def _describe_mixed_column(cells: _ColumnCells) -> str:
    texts, text_count = cells.summary.first_texts, cells.counts[CellFormat.TEXT]
    is_private = is_personal(cells.name, texts, cells.number_count + text_count)
    return (
        f"Column {cells.name!r} mixes {cells.number_count:,} numbers with {text_count:,} text cells"
        f"{'' if is_private else f' such as {quote_cell(texts[0])}'}, so it was read as text."
    )


def _infer_file_decimal(
    columns: Sequence[_ColumnCells], separator: str | None, requested: str | None
) -> _FileDecimal:
    """Infer the mark for columns that do not show their own. `separator` is None unless the file is text."""
    if requested:
        return _FileDecimal(requested, is_forced=True)
    columns = [column for column in columns if column.number_count and not column.is_text]
    if marks := [mark for column in columns if (mark := column.decimal)]:
        return _FileDecimal(max(".,", key=marks.count), is_ambiguous=len(set(marks)) > 1)
    # No cell shows the mark, so use the separator: locales with a decimal comma do not separate by commas.
    has_points, has_commas = (any(column.counts[each] for column in columns) for each in AMBIGUOUS_FORMATS)
    has_thousands_marks = any(column.has_thousands_marks for column in columns)
    if separator == ",":
        note = "Read the comma in 1,234 as a thousands mark. If it is decimal, pass --decimal ','."
        return _FileDecimal(".", notes=(note,) * has_commas)
    if separator == ";" and has_commas and not has_points and not has_thousands_marks:
        note = "Read the comma in 1,234 as decimal. If it marks thousands, pass --decimal '.'."
        return _FileDecimal(",", notes=(note,))
    return _FileDecimal(".", is_ambiguous=separator == ";" or has_commas or has_thousands_marks)


def _build_column(cells: _ColumnCells, decimal: _FileDecimal, table_name: str) -> Column:
    summary = cells.summary
    build = partial(
        Column, cells.name, first_text=summary.examples.get(CellFormat.TEXT), text_bytes=summary.text_bytes
    )
    if rating_values := cells.rating_values:
        return build("number", text_values=rating_values)
    if not cells.is_text:
        mark = decimal.mark if decimal.is_forced else cells.decimal or decimal.mark
        return build(
            "number" if cells.number_count else "empty",
            is_zero_padded=cells.decimal is None and cells.counts[CellFormat.PADDED] > 0,
            has_symbols=any(summary.symbol_counts),
            decimal=mark,
            needs_resolving=any(cells.counts[each] for each in _OTHER_MARK_FORMATS[mark]),
            parse_error=_find_parse_error(cells, mark, decimal, table_name),
        )
    if is_opaque(cells.dtype):
        return build("date" if cells.dtype.is_temporal() else "other")
    is_boolean = all(text.lower() in _BOOLEANS for text in summary.distinct_texts)
    if is_boolean and not cells.number_count and len(summary.distinct_texts) <= _MAX_DISTINCT:
        return build(
            "boolean", text_values={text: _BOOLEANS[text.lower()] for text in summary.distinct_texts}
        )
    date_count = pl.Series(summary.first_texts, dtype=pl.String).str.contains(_DATE).sum()
    return build("date" if date_count >= 0.9 * len(summary.first_texts) else "text")


def _find_parse_error(cells: _ColumnCells, mark: str, decimal: _FileDecimal, table_name: str) -> str | None:
    examples, symbol_counts = cells.summary.examples, cells.summary.symbol_counts
    if not examples:
        return None

    def locate_first(*keys: CellFormat | str) -> tuple[str, str]:
        row_number, cell = min(examples[key] for key in keys if key in examples)
        location = f"Column {cells.name!r} of {table_name} has {quote_cell(cell)} in row {row_number}"
        return location, f"read it as missing with --missing {_quote_for_shell(cell or '')}"

    exclude = f"leave the column out with --exclude {_quote_for_shell(cells.name)}"
    if text_count := cells.counts[CellFormat.TEXT]:
        location, remedy = locate_first(CellFormat.TEXT)
        others = f" (the first of {text_count:,} such cells)" if text_count > 1 else ""
        return f"{location}, among numbers{others}. Correct it, {remedy}, or {exclude}."
    if cells.counts[invalid_format := _OTHER_MARK_FORMATS[mark][0]]:
        remedy = "Check --decimal" if decimal.is_forced else "Write all its numbers the same way"
        return (
            f"{locate_first(invalid_format)[0]}, which is not a number where the decimal mark is {mark!r}. "
            f"{remedy}, or {exclude}."
        )
    if cells.decimal is None and decimal.is_ambiguous and not examples.keys().isdisjoint(AMBIGUOUS_FORMATS):
        return (
            f"{locate_first(*AMBIGUOUS_FORMATS)[0]}, and nothing shows whether that is a decimal mark or a "
            "thousands mark. Name the decimal mark: --decimal '.' or --decimal ','."
        )
    # A bare 0.5 among percentages may mean 50%; a bare amount among dollars is dollars.
    symbols = sorted(symbol_counts.keys() - {FLAG}, key=lambda symbol: (-symbol_counts[symbol], symbol))
    if "" in symbols and set(symbols) <= {"", *CURRENCY_SIGNS}:
        symbols.remove("")
    if len(symbols) > 1:
        location, remedy = locate_first(*symbols[1:])
        others = f"are in {symbols[0]}" if symbols[0] else "have no unit"
        return f"{location}, while others {others}. Use one unit, {remedy}, or {exclude}."
    return None


def _quote_for_shell(text: str) -> str:
    return shlex.quote(text) if text.isprintable() and len(text) <= 40 else quote_cell(text)
