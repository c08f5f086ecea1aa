"""Writing a table as an Excel workbook, in which text is never a formula or a link."""

import datetime
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xlsxwriter

from cumulo.core.errors import InputError
from cumulo.tables.chunks.parsed import format_cells, format_object
from cumulo.tables.chunks.source import Batch
from cumulo.tables.reading.excel import SheetBatch, SheetSource
from cumulo.tables.reading.excel_styles import NumberFormat
from cumulo.tables.schema import Column
from cumulo.tables.writing.batches import OutputBatches
from cumulo.tables.writing.typed import MAX_EXACT_INTEGER, choose_number_types, convert_to_numbers

_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT_LENGTH = 1_048_576, 16_384, 32_767
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 10, 60  # in characters
_FORMATTED_COLUMN_WIDTH = 19  # fits a date and time; a formatted number that does not fit shows as ####
_TEMPORAL_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def write_workbook(batches: OutputBatches, path: Path, summary: Iterable[Sequence[Any]] | None) -> None:
    table, source, indices = batches.table, batches.source, batches.column_indices
    header = batches.get_header(indices)
    height, width = table.n_rows + len(table.store.dropped_rows) + 1, len(header)
    if height > _MAX_ROWS or width > _MAX_COLUMNS:
        raise InputError(
            f"An Excel sheet holds {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns, and this table has "
            f"{height:,} and {width:,}. Write .csv or .parquet instead."
        )
    number_types = {} if table.format == "excel" else choose_number_types(batches, is_excel=True)
    number_columns = {index: table.columns[index] for index in number_types}
    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
            sheet = _SheetWriter(book, getattr(source, "sheet", None))
            sheet.worksheet.freeze_panes(1, 0)
            sheet.hide({column for column, index in enumerate(indices) if table.columns[index].is_hidden})
            sheet.append_row(header)
            hidden_rows = set(source.hidden_rows)
            formats = (
                zip(*source.read_number_formats(), strict=True)
                if isinstance(source, SheetSource)
                else repeat(())
            )
            for batch in batches:
                columns = _convert_columns(batch.source, number_columns)
                rows = zip(
                    *(columns[index] for index in indices),
                    *(cells.to_list() for cells in batch.added),
                    strict=True,
                )
                for row, row_formats, number in zip(rows, formats, batch.source.row_numbers, strict=False):
                    sheet.append_row(row, row_formats, is_hidden=number in hidden_rows)
            if summary is not None:
                _write_summary(book, list(summary))
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(str(error)) from error


def _write_summary(book: xlsxwriter.Workbook, rows: list[Sequence[Any]]) -> None:
    """Add a sheet after the data, with each column as wide as its cells. A row of one cell may overflow."""
    is_taken = book.worksheets()[0].name.casefold() == "summary"
    sheet = _SheetWriter(book, "Cluster summary" if is_taken else "Summary")
    widths: defaultdict[int, int] = defaultdict(lambda: _MIN_COLUMN_WIDTH)
    for row in rows:
        sheet.append_row(cell.item() if isinstance(cell, np.generic) else cell for cell in row[:_MAX_COLUMNS])
        for column, cell in enumerate(row[:_MAX_COLUMNS] if len(row) > 1 else ()):
            widths[column] = max(widths[column], len(cell) + 2 if isinstance(cell, str) else 0)
    for column, width in widths.items():
        sheet.worksheet.set_column(column, column, min(width, _MAX_COLUMN_WIDTH))


def _convert_columns(batch: Batch, number_columns: dict[int, Column]) -> Sequence[Sequence[Any]]:
    """The batch's cells as the Python values to write."""
    if isinstance(batch, SheetBatch):
        return batch.columns
    columns = []
    for index, cells in enumerate(batch.read_cells()):
        if cells.dtype == pl.Float32:  # 0.1 must not become 0.10000000149
            cells = cells.cast(pl.String).cast(pl.Float64)
        values = (cells if _is_representable(cells) else format_cells(cells)).to_list()
        if index in number_columns:
            numbers = convert_to_numbers(batch, index, cells, number_columns[index]).to_list()
            values = [
                text if number is None else number for text, number in zip(values, numbers, strict=True)
            ]
        columns.append(values)
    return columns


def _is_representable(cells: pl.Series) -> bool:
    """Excel has no time zones and no years before 1900 or after 9999."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return not getattr(cells.dtype, "time_zone", None) and cells.dt.year().is_between(1900, 9999).all()
    return not cells.dtype.is_nested()


class _FullPrecisionFloat(float):
    """XlsxWriter formats numbers with 16 digits, and some need 17 to round-trip."""

    def __format__(self, specification: str) -> str:
        return repr(self).removesuffix(".0").upper()


class _SheetWriter:
    def __init__(self, book: xlsxwriter.Workbook, name: str | None) -> None:
        try:
            self.worksheet = book.add_worksheet(name)
        except xlsxwriter.exceptions.InvalidWorksheetName:
            self.worksheet = book.add_worksheet()
        self._get_format = cache(lambda code: book.add_format({"num_format": code}) if code else None)
        self._configured_columns: set[int] = set()
        self._row = 0

    def hide(self, columns: set[int]) -> None:
        self._configured_columns |= columns
        for column in columns:
            self.worksheet.set_column(column, column, options={"hidden": True})

    def append_row(
        self, cells: Iterable[Any], formats: Sequence[NumberFormat] = (), is_hidden: bool = False
    ) -> None:
        if is_hidden:
            self.worksheet.set_row(self._row, options={"hidden": True})
        for column, cell in enumerate(cells):
            if cell is not None and cell != "" and cell == cell:
                self._write_cell(column, cell, formats[column] if column < len(formats) else 0)
        self._row += 1

    def _write_cell(self, column: int, cell: Any, number_format: NumberFormat) -> None:
        cell = float(cell) if isinstance(cell, Decimal) and Decimal(repr(float(cell))) == cell else cell
        kind = type(cell)
        if kind in _TEMPORAL_FORMATS:
            number_format = number_format or _TEMPORAL_FORMATS[kind]
            cell, kind = _compute_serial_number(cell), float
        if (kind is float and math.isfinite(cell)) or (kind is int and abs(cell) < MAX_EXACT_INTEGER):
            self.worksheet.write_number(
                self._row, column, _FullPrecisionFloat(cell), self._get_format(number_format)
            )
            if number_format and column not in self._configured_columns:
                self._configured_columns.add(column)
                self.worksheet.set_column(column, column, _FORMATTED_COLUMN_WIDTH)
        elif kind is bool:
            self.worksheet.write_boolean(self._row, column, cell)
        elif len(text := format_object(cell) or "") > _MAX_TEXT_LENGTH:
            raise InputError(
                f"Row {self._row + 1} has a cell of {len(text):,} characters, over Excel's limit of "
                f"{_MAX_TEXT_LENGTH:,}. Write .csv or .parquet instead."
            )
        elif text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter copies such a string into the file as markup, unless it is passed in fragments.
            self.worksheet.write_rich_string(self._row, column, text[:1], text[1:2], text[2:])
        else:
            self.worksheet.write_string(self._row, column, text)


def _compute_serial_number(cell: Any) -> float:
    """Excel's count of days. XlsxWriter's own conversion takes 1900-01-01 for a time of day."""
    if isinstance(cell, datetime.timedelta):
        return cell / datetime.timedelta(days=1)
    epoch = datetime.datetime(1899, 12, 31)
    if not isinstance(cell, datetime.datetime):
        is_time = isinstance(cell, datetime.time)
        cell = datetime.datetime.combine(epoch if is_time else cell, cell if is_time else epoch.time())
    days = (cell - epoch) / datetime.timedelta(days=1)
    return days + (days >= 60)  # Excel counts a 29 February 1900
