"""Batches of a text file's records.

Polars parses a batch in which every line is one record of the full width. Any other batch goes through the
standard library's `csv` reader, which is slower but can report the line of an error.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cumulo.tables.chunks.parsing import CellFormat
from cumulo.tables.chunks.source import Batch
from cumulo.tables.reading.separators import Record

_NEWLINE, _RETURN, _QUOTE, _ZERO = b'\n\r"0'


@dataclass(frozen=True, eq=False)
class RegularBatch(Batch):
    """UTF-8 lines that are one full record each."""

    data: bytes
    separator: str
    width: int

    def read_cells(self, format_hints: np.ndarray | None = None) -> pl.DataFrame:
        hints = [CellFormat.TEXT] * self.width if format_hints is None else format_hints.tolist()
        dtypes = {CellFormat.POINT: pl.Float64(), CellFormat.PLAIN: pl.Int64()}
        # Polars reads 0877076 as a plain number, and with `decimal_comma` it reads 1.234 as a decimal too.
        if CellFormat.PLAIN in hints and self._has_padded_number():
            del dtypes[CellFormat.PLAIN]
        if decimal_comma := CellFormat.COMMA in hints and self.separator != "," and b"." not in self.data:
            dtypes[CellFormat.COMMA] = dtypes.pop(CellFormat.POINT)
        schema = {str(index): dtypes.get(hint, pl.String()) for index, hint in enumerate(hints)}
        try:
            return pl.read_csv(
                self.data,
                has_header=False,
                separator=self.separator,
                schema=schema,
                decimal_comma=decimal_comma,
            )
        except pl.exceptions.ComputeError:
            if format_hints is None:
                raise
            return self.read_cells()

    def read_records(self) -> pl.Series:
        return pl.read_lines(self.data).to_series()

    def _has_padded_number(self) -> bool:
        codes = np.frombuffer(self.data, np.uint8)
        is_padding = (codes[:-1] == _ZERO) & (codes[1:] - _ZERO < 10)
        previous = codes[:-2]
        starts_cell = (previous == ord(self.separator)) | (previous <= _QUOTE)  # includes all whitespace
        return bool(is_padding[0] or (is_padding[1:] & starts_cell).any())


@dataclass(frozen=True, eq=False)
class IrregularBatch(Batch):
    """Records that were split one at a time, and padded to the full width."""

    records: list[Record]

    def read_cells(self, format_hints: np.ndarray | None = None) -> pl.DataFrame:
        columns = zip(*(record.cells for record in self.records), strict=True)
        return pl.DataFrame([pl.Series(str(index), cells, pl.String) for index, cells in enumerate(columns)])

    def read_records(self) -> pl.Series:
        return pl.Series([record.text for record in self.records], dtype=pl.String)


def count_regular_lines(data: bytes, separator: str, width: int) -> int:
    """The line count if each line is one record of `width` cells, or else 0. `data` ends with a newline."""
    # Polars would drop a byte-order mark, and would take text such as "x^2" for a zlib header.
    if data.startswith(("\ufeff".encode(), b"x^", b"x\x01", b"x\xda")):
        return 0
    codes = np.frombuffer(data, np.uint8)
    is_newline = codes == _NEWLINE
    line_count = int(np.count_nonzero(is_newline))
    if b"\r" in data and ((codes[:-1] == _RETURN) & ~is_newline[1:]).any():
        return 0
    is_separator = codes == ord(separator)
    if b'"' in data and not _clear_quoted_separators(codes, is_separator, is_newline):
        return 0
    if np.count_nonzero(is_separator) != line_count * (width - 1):
        return 0
    # uint8 sums are the fastest. They overflow, but given the total no line can have 256 extra separators.
    starts = np.concatenate([[0], np.flatnonzero(is_newline[:-1]) + 1])
    sums = np.add.reduceat(is_separator.view(np.uint8), starts, dtype=np.uint8 if width <= 256 else np.int32)
    if (sums != width - 1).any():
        return 0
    # An empty line is not a row, but with one column it has the separator count of one.
    if width == 1 and pl.read_lines(data).to_series().str.strip_chars(" \x1a").eq("").any():
        return 0
    return line_count


def _clear_quoted_separators(codes: np.ndarray, is_separator: np.ndarray, is_newline: np.ndarray) -> bool:
    """Clear `is_separator` inside quotes. Return False if a quote is misplaced or encloses a newline."""
    is_quote = codes == _QUOTE
    quotes = np.flatnonzero(is_quote)
    opening, closing = quotes[::2], quotes[1::2]
    if len(opening) != len(closing):
        return False
    # A quote opens or closes a cell, or is half of an escaped quote.
    is_edge = is_separator | is_newline | is_quote
    if not (is_edge[opening - 1].all() and (is_edge[closing + 1] | (codes[closing + 1] == _RETURN)).all()):
        return False
    is_quoted = np.logical_xor.accumulate(is_quote)
    is_separator &= ~is_quoted
    return not (is_quoted & is_newline).any()
