"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cumulo.core.errors import InputError
from cumulo.tables.chunks.parsing import CellFormat, parse_cells
from cumulo.tables.schema import ReadOptions

MAX_HEAD_ROWS = 1000  # the header must be among these, unless `ReadOptions.header` is set
_MAX_HEAD_CELLS = 1_000_000


class Layout(NamedTuple):
    header_index: int | None  # among the rows passed to `find_layout`
    body_index: int
    notes: tuple[str, ...]


def find_layout(
    rows: Sequence[list[str]], row_numbers: Sequence[int], name: str, options: ReadOptions
) -> Layout:
    """Locate the header and the first row under it."""
    indices = [index for index, row in enumerate(rows) if any(cell.strip() for cell in row)]
    if not indices:
        raise InputError(f"There is no table in {name}: it is empty.")
    notes: tuple[str, ...] = ()
    if options.header:
        header_index = next((index for index in indices if row_numbers[index] == options.header), None)
        if header_index is None:
            raise InputError(f"Row {options.header} of {name} holds no names. Give their row with --header.")
        return Layout(header_index, header_index + 1, notes)

    del indices[max(50, _MAX_HEAD_CELLS // max(map(len, rows))) :]
    head = _Head([rows[i] for i in indices], np.array([row_numbers[i] for i in indices]), options)
    top = head.find_first_data_row()
    if options.header == 0:
        top, is_header = head.extend_to_sparse_rows(top), False
    elif (text_header := head.find_text_header()) is not None:
        top, is_header = text_header + head.is_year_subheader(text_header + 1), True
    elif is_header := head.is_numeric_header(top, name):
        number = head.row_numbers[top]
        notes = (f"Took row {number} for the names of the columns. If it is data, pass --header 0.",)
    else:
        top = head.extend_to_sparse_rows(top)
        number = head.row_numbers[top]
        notes = (f"Found no names above the data. If row {number} has them, pass --header {number}.",)
    if top:
        notes = (f"Skipped the text above row {head.row_numbers[top]}, where the table starts.", *notes)
    return Layout(indices[top], indices[top] + 1, notes) if is_header else Layout(None, indices[top], notes)


def detect_flags(rows: Sequence[list[str]], header_index: int | None) -> bool:
    """Whether the table looks like Eurostat's: years or OBS_VALUE for names, or ":" for missing values."""
    names = () if header_index is None else rows[header_index]
    has_name = any(re.fullmatch(r"(19|20)\d\d(\.0|-?[QMS]?\d\d?)?|OBS_VALUE", name.strip()) for name in names)
    return has_name or any(":" in row or ": " in row for row in rows)


def is_year_header(names: np.ndarray, values: np.ndarray) -> bool:
    """Whether `names` are years, and most of the neighbouring `values` are not."""
    is_year = (names == np.rint(names)) & (names >= 1800) & (names <= 2200)
    return bool(is_year.all() and ((values >= 1700) & (values <= 2300)).mean() <= 0.5)


class _Head:
    """The first non-empty rows, as a matrix of cell formats."""

    def __init__(self, rows: list[list[str]], row_numbers: np.ndarray, options: ReadOptions) -> None:
        self.rows, self.row_numbers = rows, row_numbers
        lengths = np.array([len(row) for row in rows])
        exists = np.arange(lengths.max()) < lengths[:, None]
        cells = pl.Series([cell for row in rows for cell in row], dtype=pl.String)
        self.values = np.full(exists.shape, np.nan)
        formats, has_symbol = np.zeros(exists.shape, np.uint8), np.zeros(exists.shape, bool)
        self.values[exists], formats[exists], has_symbol[exists] = parse_cells(
            cells, options.missing, has_flags=True
        )
        # "100m" and "25%" are names if the numbers below them have no unit.
        formats[has_symbol & (has_symbol.sum(axis=0) == 1) & ~has_symbol[-1]] = CellFormat.TEXT
        self.is_filled = formats != CellFormat.BLANK
        self.is_number, self.is_text = formats >= CellFormat.PLAIN, formats == CellFormat.TEXT
        self.is_comment = self.is_text[:, 0] & [row[0].lstrip().startswith(("#", "```")) for row in rows]

        has_number = self.is_number.any(axis=1) & ~self.is_comment
        typical = np.flatnonzero(has_number) if has_number.any() else np.arange(len(rows))
        typical = typical[len(typical) // 2 :]
        self.filled_counts = self.is_filled.sum(axis=1)
        self.typical_count = float(np.median(self.filled_counts[typical]))
        self.number_columns = self.is_number[typical].sum(axis=0) > self.is_text[typical].sum(axis=0)
        self.number_counts = self.is_number[:, self.number_columns].sum(axis=1)
        self.text_counts = self.is_text[:, self.number_columns].sum(axis=1)

    def find_first_data_row(self) -> int:
        is_wide = self.filled_counts > self.typical_count / 2
        has_only_numbers = (self.number_counts > 0) & ~self.is_text.any(axis=1)
        return int(np.argmax(~self.is_comment & (is_wide | has_only_numbers)))

    def extend_to_sparse_rows(self, row: int) -> int:
        """Rows with a few numbers directly above the data are incomplete data rows, not titles."""
        while row and self.row_numbers[row - 1] + 1 == self.row_numbers[row]:
            if self.is_comment[row - 1] or not self.number_counts[row - 1]:
                break
            row -= 1
        return row

    def find_text_header(self) -> int | None:
        """The text row with the most distinct names and no data row above it."""
        counts = self.filled_counts
        if not self.number_columns.any():
            return int(np.argmax(counts >= self.typical_count))
        if (header := self._find_header_below_numbers()) is not None:
            return header
        best, best_rank = None, (False, 0, 0)
        sections = np.cumsum(np.diff(self.row_numbers, prepend=0) > 1)  # an empty row starts a section
        metadata_rows: list[int] = []  # export details, such as "Rows, 120", resemble short data rows
        for row in range(len(self.rows)):
            is_below_metadata = all(
                counts[row] > counts[above] or sections[row] > sections[above] for above in metadata_rows
            )
            if is_below_metadata and self._is_header_candidate(row):
                rank = (True, len({cell.strip() for cell in self.rows[row]} - {""}), sections[row])
                if rank > best_rank:
                    best, best_rank = row, rank
            elif self.number_counts[row] and not self.is_comment[row]:
                is_metadata = self.is_text[row, self.is_filled[row].argmax()] and (
                    counts[row] <= 2 or counts[row] < self.typical_count / 2
                )
                if not is_metadata or (counts[row] >= self.typical_count and len(metadata_rows) >= 10):
                    break
                metadata_rows.append(row)
        return best

    def _find_header_below_numbers(self) -> int | None:
        """A full row of distinct names that follows one or two rows of parameters, such as `250,52,7.3`."""
        row = int(self.is_text.any(axis=1).argmax())
        if not 1 <= row <= 2 or row + 1 == len(self.rows) or self.is_number[row].any():
            return None
        name_count = len({cell.strip() for cell in self.rows[row]} - {""})
        is_full = self.is_text[row, self.number_columns].all() and name_count >= max(2, self.typical_count)
        is_below_years = is_year_header(self.values[row - 1, self.is_number[row - 1]], np.zeros(1))
        return row if is_full and not is_below_years and not self.text_counts[row + 1] else None

    def _is_header_candidate(self, row: int) -> bool:
        if not self.text_counts[row] or self.number_counts[row] >= self.text_counts[row]:
            return False
        # "# of rooms" starts a header, whereas "# a, b" above a header is a comment.
        precedes_data = row + 1 == len(self.rows) or not (
            self.text_counts[row + 1] or self.is_comment[row + 1]
        )
        if self.is_comment[row] and not (self.filled_counts[row] >= self.typical_count and precedes_data):
            return False
        first_column = self.is_filled.any(axis=0).argmax()
        is_title = self.filled_counts[row] == 1 < self.typical_count and self.is_filled[row, first_column]
        return not is_title and self.is_filled[row, self.number_columns].mean() >= 0.5

    def is_numeric_header(self, row: int, name: str) -> bool:
        """Whether the row names its columns with years, wavelengths or 0, 1, 2."""
        names = self.values[row, self.is_number[row]]
        below = self.values[row + 1 : row + 21, self.is_number[row]]
        if not len(names) or not len(below):
            return False
        is_distinct = len(set(names)) == len(names)
        if is_distinct and is_year_header(names, below):
            return bool(len(names) > 1 or self.text_counts[row])
        steps = np.diff(names)
        is_monotonic = len(names) > 1 and bool((steps > 0).all() or (steps < 0).all())
        if is_monotonic and not (np.sign(np.diff(below)) == np.sign(steps)).all(axis=1).any():
            has_label = self.filled_counts[row] > len(names) or not self.is_filled[row, 0]
            if len(names) >= 10 or (np.allclose(steps, steps[0]) and len(names) >= (3 if has_label else 5)):
                return True
        if len(names) > 1 and np.array_equal(names, np.arange(len(names))):
            has_index = not self.is_filled[row, 0] and self.is_filled[row + 1 : row + 21, 0].all()
            if has_index or (len(names) > 2 and (below % 1 > 0).any()):
                return True
            if (below % 1 > 0).any(axis=0).all():
                raise self._build_ambiguity_error(row, name)
        if self.text_counts[row] and is_distinct and (names == np.rint(names)).all():
            if not self.is_text[row, self.is_filled[row].argmax()]:
                raise self._build_ambiguity_error(row, name)
            return True
        return False

    def is_year_subheader(self, row: int) -> bool:
        """Whether the row holds years under headings that span several columns, as in `Sales,,Cost,`."""
        columns = self.number_columns
        if row + 3 > len(self.rows) or self.number_counts[row] < max(2, columns.sum()):
            return False
        headings = {
            cell.strip() for cell, is_used in zip(self.rows[row - 1], columns, strict=False) if is_used
        }
        has_spans = "" in headings or len(headings) < columns.sum()
        return has_spans and is_year_header(
            self.values[row, columns], self.values[row + 1 : row + 21, columns]
        )

    def _build_ambiguity_error(self, row: int, name: str) -> InputError:
        return InputError(
            f"Row {self.row_numbers[row]} of {name} could be names or data. "
            f"Pass --header {self.row_numbers[row]} if it is names, or --header 0 if it is data."
        )
