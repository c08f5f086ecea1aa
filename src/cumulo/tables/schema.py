"""The options that a table is read with, and the metadata of its columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list

ColumnType = Literal["number", "text", "date", "boolean", "empty", "vector", "other"]
TableFormat = Literal["text", "excel", "parquet", "array", "frame", "records"]

MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class ReadOptions:
    """Options that resolve an ambiguous file. None leaves the choice to the reader."""

    sheet: str | None = None  # a name, or a 1-based number
    encoding: str | None = None
    separator: str | None = None  # one character, "tab" or "space"
    decimal: str | None = None  # "." or ","
    header: int | None = None  # the 1-based row of the column names; 0 if there is none
    missing: tuple[str, ...] = ()  # additional missing-value markers

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', got {self.decimal!r}.")
        if self.header is not None and self.header < 0:
            raise InputError(f"--header must be a row number, or 0 for no header, got {self.header}.")
        markers: Any = () if self.missing is None else self.missing
        object.__setattr__(self, "missing", tuple(map(str, [markers] if np.isscalar(markers) else markers)))

    @classmethod
    def from_keywords(cls, function_name: str, keywords: Mapping[str, Any]) -> ReadOptions:
        """Build the options from the `**reading` of a public function."""
        if unknown := keywords.keys() - {option.name for option in fields(cls)}:
            raise TypeError(f"{function_name}() got an unexpected keyword argument {min(unknown)!r}")
        return cls(**keywords)

    def add_missing_values(self, markers: tuple[str, ...]) -> ReadOptions:
        return replace(self, missing=tuple(dict.fromkeys((*markers, *self.missing))))


@dataclass(frozen=True, eq=False)
class Column:
    """The metadata of one column, inferred from all its cells."""

    name: str  # unique and trimmed; "column_3" where the file gives none
    type: ColumnType
    has_name: bool = True
    is_index: bool = False  # the index of a pandas or Dask frame
    is_hidden: bool = False  # in a spreadsheet
    is_zero_padded: bool = False  # written like 0877076, as identifiers are
    has_symbols: bool = False  # currencies or units, which its numbers omit
    decimal: str = "."
    needs_resolving: bool = False  # some cells have a thousands mark, or the other decimal mark
    parse_error: str | None = None  # why its numbers are invalid: stray text, an ambiguous decimal mark
    text_values: Mapping[str, float] = field(default_factory=dict)  # text cells that stand for numbers
    first_text: tuple[int, str | None] | None = None  # the row number and content of its first text cell
    text_bytes: int = 0  # the total length of its text cells
    dimension: int = 0  # the length of its vectors
    is_embedding: bool = False  # its vectors are long, of floats, and nearly all of one length


@dataclass(frozen=True, eq=False)
class Schema:
    """The metadata that a table shares with its chunks."""

    name: str  # for messages: the file name, "standard input" or "the table"
    format: TableFormat
    columns: tuple[Column, ...]
    column_indices: Mapping[str, int]

    @property
    def names(self) -> list[str]:
        return list(self.column_indices)

    def get_column(self, name: str) -> Column:
        if name not in self.column_indices:
            names = format_list(list(map(quote_cell, self.names)))
            raise InputError(f"There is no column {name!r} in {self.name}. Its columns are {names}.")
        return self.columns[self.column_indices[name]]

    def validate_numbers(self, names: Iterable[str | None]) -> None:
        """Raise `InputError` unless every named column is numeric."""
        for column in map(self.get_column, filter(None, names)):
            if column.parse_error is not None:
                raise InputError(column.parse_error)
            if column.type not in ("number", "boolean", "empty"):
                content = {"date": "dates", "text": "text", "vector": "vectors"}.get(column.type, "objects")
                row_number, cell = column.first_text or (0, None)
                example = "" if cell is None else f": row {row_number} has {quote_cell(cell)}"
                raise InputError(
                    f"Column {column.name!r} of {self.name} holds {content}, not numbers{example}. "
                    "Choose number columns."
                )


def quote_cell(cell: object) -> str:
    """Format a cell for a message: truncated, with control characters escaped."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def validate_column_count(column_count: int, name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {column_count:,} columns, over the limit of {MAX_COLUMNS:,}. Check that each row "
            "is on its own line, or pass the array to KMeans in Python."
        )
