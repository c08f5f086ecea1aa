"""Excel workbooks: choosing the sheet, and reading each cell with its type."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.tables.chunks.parsing import CellFormat, parse_cells
from cumulo.tables.chunks.source import MAX_UNPACKED_BYTES, Batch, FileSource, InputFile
from cumulo.tables.reading.excel_styles import (
    NumberFormat,
    SheetStyles,
    format_cell,
    parse_column_letters,
    read_blocks,
    read_sheet_styles,
)
from cumulo.tables.reading.header import MAX_HEAD_ROWS, detect_flags, find_layout
from cumulo.tables.schema import ReadOptions

# Calamine holds a sheet as a dense rectangle, however few of its cells are filled.
MAX_CELLS = 100_000_000
# Without a cell past column BZ or row 999,999, a sheet is within the limit.
_FAR_CELL = re.compile(rb'<c r="(?:[C-Z][A-Z]|[A-Z]{3}|[A-Z]+[0-9]{7})')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,10})"[^<>]*(?<!/)>')

Rows = list[list[Any]]  # of numbers, booleans, dates, times, durations and strings; a blank is ""


@dataclass(frozen=True, eq=False)
class SheetBatch(Batch):
    columns: list[tuple[Any, ...]]
    number_formats: list[list[NumberFormat]]  # by column, then row; only those that `format_cell` applies

    def read_cells(self, format_hints: np.ndarray | None = None) -> pl.DataFrame:
        return self._texts

    @cached_property
    def _texts(self) -> pl.DataFrame:
        return pl.DataFrame(
            pl.Series(str(index), list(map(format_cell, cells, self.number_formats[index])), pl.String)
            for index, cells in enumerate(self.columns)
        )

    def get_number_mask(self, column_index: int) -> np.ndarray:
        return np.array([type(cell) in (float, int) for cell in self.columns[column_index]])


class SheetSource(FileSource):
    format = "excel"

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file)
        self.is_in_memory = True
        with file.open() as stream, _translate_errors(self.name):
            if zipfile.is_zipfile(stream):
                _validate_size(zipfile.ZipFile(stream), self.name)
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
            self.sheet, rows, sheet_notes = _choose_sheet(book, self.name, options)
        head = [list(map(format_cell, row)) for row in rows[: MAX_HEAD_ROWS + (options.header or 0)]]
        header_index, body_index, notes = find_layout(head, range(1, len(head) + 1), self.name, options)
        top = body_index if header_index is None else header_index
        columns = list(zip(*rows[top:], strict=True))
        filled = [index for index, cells in enumerate(columns) if cells.count("") < len(cells)]
        self._rows, self._columns = range(body_index, len(rows)), range(filled[0], filled[-1] + 1)
        self.header = None if header_index is None else tuple(head[header_index][i] for i in self._columns)
        self.width, self.notes = len(self._columns), (*sheet_notes, *notes)
        self.has_flags = detect_flags(head, header_index)

        styles = self._read_styles(all_formats=False)
        self.hidden_columns = {index - filled[0] for index in styles.hidden_columns.intersection(filled)}
        self.hidden_rows = sorted(row + 1 for row in styles.hidden_rows if row in self._rows)
        body = [columns[index][body_index - top :] for index in self._columns]
        self._batch = SheetBatch(np.array(self._rows) + 1, body, self._arrange_formats(styles))

    def read_number_formats(self) -> list[list[NumberFormat]]:
        """The format of every cell under the header, by column and then row."""
        return self._arrange_formats(self._read_styles(all_formats=True))

    def _read_styles(self, all_formats: bool) -> SheetStyles:
        with self.file.open() as stream, _translate_errors(self.name):
            if not zipfile.is_zipfile(stream):
                return SheetStyles()
            return read_sheet_styles(zipfile.ZipFile(stream), self.sheet, self._columns.stop, all_formats)

    def _arrange_formats(self, styles: SheetStyles) -> list[list[NumberFormat]]:
        columns = (styles.number_formats.get(index, {}) for index in self._columns)
        return [list(map(formats.get, self._rows, repeat(0))) for formats in columns]

    def read_batches(self, max_bytes: int) -> Iterator[SheetBatch]:
        if len(self._batch.row_numbers):
            yield self._batch


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # zlib, the XML parser and Calamine's panics share no other base class
        raise InputError(
            f"Can't read {name} as an Excel workbook: it is damaged, protected by a password, or another "
            "kind of file. Save it again as .xlsx or CSV."
        ) from error


def _choose_sheet(
    book: CalamineWorkbook, name: str, options: ReadOptions
) -> tuple[str, Rows, tuple[str, ...]]:
    """Read the requested sheet, or else the first visible one that holds a table of numbers."""

    def read_sheet(sheet: str) -> Rows:
        try:
            return book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(
                f"Can't read the sheet {sheet!r} of {name}: it is damaged. Save it again, or pass --sheet."
            ) from error

    sheets = book.sheet_names
    choices = format_list(list(map(repr, sheets)))
    if options.sheet is not None:
        numbered = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        sheet = (numbered | {sheet.casefold(): sheet for sheet in sheets}).get(str(options.sheet).casefold())
        if sheet is None:
            raise InputError(
                f"There is no sheet {options.sheet!r} in {name}. --sheet takes one of {choices}."
            )
        return sheet, read_sheet(sheet), ()
    best: tuple[str, Rows] = "", []
    max_number_count = -1
    for metadata in book.sheets_metadata:
        if metadata.typ != SheetTypeEnum.WorkSheet or metadata.visible != SheetVisibleEnum.Visible:
            continue
        rows = read_sheet(metadata.name)
        cells = [format_cell(cell) for row in rows[:MAX_HEAD_ROWS] for cell in row if cell != ""]
        number_count = int((parse_cells(pl.Series(cells, dtype=pl.String)).formats >= CellFormat.PLAIN).sum())
        if number_count > max_number_count:
            best, max_number_count = (metadata.name, rows), number_count
        # A short list with one number a row is probably a cover sheet's key figures.
        if number_count >= max(10, len(cells) / 5) and number_count > min(len(rows), 50):
            break
    return *best, (f"Read the sheet {best[0]!r}. --sheet chooses among {choices}.",) * (len(sheets) > 1)


def _validate_size(archive: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to more than 4 GiB. Save the table as CSV or Parquet.")
    for member in archive.namelist():
        is_sheet = re.fullmatch(r"xl/worksheets/[^/]+\.xml", member)
        if is_sheet and any(map(_FAR_CELL.search, read_blocks(archive, member))):
            _validate_extent(read_blocks(archive, member), name)


def _validate_extent(blocks: Iterator[bytes], name: str) -> None:
    """A sheet's declared dimension is often wrong, and includes cells that are only formatted."""
    width = height = 0
    for block in blocks:
        cells = _FILLED_CELL.findall(block)
        width = max([width, *map(parse_column_letters, {letters.decode() for letters, _ in cells})])
        height = max([height, *map(int, {row for _, row in cells})])
        if width * height > MAX_CELLS:
            raise InputError(
                f"A sheet of {name} spans {height:,} rows and {width:,} columns, over the limit of "
                f"{MAX_CELLS:,} cells. Delete stray cells far from the table, or save it as CSV."
            )
