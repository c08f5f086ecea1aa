"""Parsing a batch of raw cells into a chunk: a value and a format for each cell."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cumulo.tables.chunks.parsing import (
    CellFormat,
    match_markers,
    parse_cells,
    parse_numbers,
    resolve_numbers,
)
from cumulo.tables.chunks.source import Batch
from cumulo.tables.schema import Column, ReadOptions

_MAX_CELLS_PER_CALL = 2**20  # string columns are parsed together, since each Polars call has a fixed cost


@dataclass(frozen=True, eq=False)
class ParsedChunk:
    """Cells that were parsed independently of the rest of the table. Dictionary keys are column indices."""

    row_numbers: np.ndarray
    values: np.ndarray  # (columns, rows) float64; see `ParsedCells`
    formats: np.ndarray  # (columns, rows) `CellFormat`
    symbols: dict[int, np.ndarray]  # of the columns that have any
    texts: dict[int, pl.Series]  # trimmed NFC, with null for blanks; omitted for columns of numbers
    vectors: dict[int, pl.Series]  # the columns of numeric lists
    start: int = 0

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def nbytes(self) -> int:
        arrays = (self.row_numbers, self.values, self.formats, *self.symbols.values())
        series_bytes = sum(text.estimated_size() + 16 * len(text) for text in self.texts.values())
        series_bytes += sum(vectors.estimated_size() for vectors in self.vectors.values())
        return sum(array.nbytes for array in arrays) + int(series_bytes)

    @property
    def has_number(self) -> np.ndarray:
        """For each row, whether any cell is a number."""
        return self.formats.max(axis=0) >= CellFormat.PLAIN

    def get_numbers(self, index: int, column: Column) -> np.ndarray:
        numbers = self.values[index]
        if column.needs_resolving:
            numbers = resolve_numbers(numbers, self.formats[index], column.decimal)
        if column.text_values and index in self.texts:
            mapped = self.texts[index].replace_strict(
                dict(column.text_values), default=None, return_dtype=pl.Float64
            )
            numbers = np.where(np.isnan(numbers), mapped.to_numpy(), numbers)
        return numbers

    def get_text(self, index: int, column: Column) -> pl.Series:
        if column.type in ("text", "date"):  # "NA" may be a region
            return self.texts[index]
        is_missing = self.formats[index] <= CellFormat.MISSING
        return self.texts[index].set(pl.Series(is_missing), None)

    def get_vectors(self, index: int, column: Column) -> np.ndarray:
        vectors = self.vectors[index]
        matrix = (vectors.list.to_array(column.dimension) if vectors.dtype == pl.List else vectors).to_numpy()
        return np.ascontiguousarray(matrix, np.promote_types(matrix.dtype, np.float32)).reshape(
            -1, column.dimension
        )

    def get_row_texts(self, row: int) -> dict[int, str]:
        """The cells of one row that are text, from left to right."""
        indices = np.flatnonzero(self.formats[:, row] == CellFormat.TEXT).tolist()
        return {index: self.texts[index][row] for index in indices if index in self.texts}

    def take(self, rows: np.ndarray) -> "ParsedChunk":
        if len(rows) == len(self) and (np.diff(rows) == 1).all():
            return self
        return replace(
            self,
            row_numbers=self.row_numbers[rows],
            values=self.values.take(rows, axis=1),
            formats=self.formats.take(rows, axis=1),
            symbols={index: symbols[rows] for index, symbols in self.symbols.items()},
            texts=_take_series(self.texts, rows),
            vectors=_take_series(self.vectors, rows),
        )

    def split(self, max_rows: int) -> Iterator["ParsedChunk"]:
        for offset in range(0, len(self), max_rows):
            rows = np.arange(offset, min(offset + max_rows, len(self)))
            yield replace(self.take(rows), start=self.start + offset)


def _take_series(columns: dict[int, pl.Series], rows: np.ndarray) -> dict[int, pl.Series]:
    frame = pl.DataFrame({str(index): cells for index, cells in columns.items()})
    return dict(zip(columns, frame[rows], strict=True)) if columns else {}


def concatenate_chunks(chunks: Sequence[ParsedChunk]) -> ParsedChunk:
    """Join chunks, without their symbols. Text is null where a chunk has none for the column."""
    if len(chunks) == 1:
        return replace(chunks[0], start=0)
    texts = {
        index: pl.concat(
            chunk.texts[index] if index in chunk.texts else pl.Series([None] * len(chunk), dtype=pl.String)
            for chunk in chunks
        )
        for index in set().union(*(chunk.texts for chunk in chunks))
    }
    return ParsedChunk(
        np.concatenate([chunk.row_numbers for chunk in chunks]),
        np.hstack([chunk.values for chunk in chunks]),
        np.hstack([chunk.formats for chunk in chunks]),
        {},
        texts,
        {index: pl.concat(chunk.vectors[index] for chunk in chunks) for index in chunks[0].vectors},
    )


def parse_chunk(
    batch: Batch,
    options: ReadOptions,
    text_columns: Collection[int],
    has_flags: bool,
    format_hints: np.ndarray | None = None,
) -> tuple[ParsedChunk, list[pl.DataType]]:
    """Return the chunk and the types of the raw columns. `text_columns` keep their text in any case."""
    columns = batch.read_cells(format_hints).get_columns()
    dtypes = [cells.dtype for cells in columns]
    values = np.empty((len(columns), len(batch.row_numbers)))
    formats = np.empty(values.shape, np.uint8)
    symbols: dict[int, np.ndarray] = {}
    string_indices = []
    for index, (cells, dtype) in enumerate(zip(columns, dtypes, strict=True)):
        if dtype == pl.String:
            string_indices.append(index)
        elif dtype.is_numeric():
            formats[index] = CellFormat.PLAIN if format_hints is None else format_hints[index]
            parse_numbers(cells, options.missing, values[index], formats[index])
        else:
            values[index] = np.nan
            formats[index] = np.where(cells.is_null().to_numpy(), CellFormat.BLANK, CellFormat.TEXT)

    step = max(1, _MAX_CELLS_PER_CALL // values.shape[1])
    for start in range(0, len(string_indices), step):
        indices = string_indices[start : start + step]
        parsed = parse_cells(
            pl.concat([columns[index] for index in indices], rechunk=True), options.missing, has_flags
        )
        values[indices], formats[indices], codes = (part.reshape(len(indices), -1) for part in parsed)
        symbols |= {indices[row]: codes[row].copy() for row in np.flatnonzero(codes.any(axis=1))}
    for index in string_indices:
        if (is_number := batch.get_number_mask(index)) is not None:
            formats[index, is_number & (formats[index] > CellFormat.PADDED)] = CellFormat.PLAIN

    has_text = (formats == CellFormat.TEXT.value).any(axis=1) | (formats.max(axis=1) < CellFormat.PLAIN)
    kept = {index for index in np.flatnonzero(has_text).tolist() if not is_opaque(dtypes[index])}
    texts = {index: _trim_text(columns[index], options) for index in sorted(kept.union(text_columns))}
    vectors = {index: cells for index, cells in enumerate(columns) if is_vector(dtypes[index])}
    values.flags.writeable = False
    return ParsedChunk(batch.row_numbers, values, formats, symbols, texts, vectors), dtypes


def is_opaque(dtype: pl.DataType) -> bool:
    """Whether the type shows that the cells are neither numbers nor categories."""
    return dtype.is_temporal() or dtype.is_nested() or dtype == pl.Binary


def is_vector(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and (dtype.inner.is_float() or dtype.inner.is_integer())


def _trim_text(cells: pl.Series, options: ReadOptions) -> pl.Series:
    text = format_cells(cells).str.strip_chars()
    if text.str.contains("[^\x00-\u02ff]").any():  # macOS writes accents as combining characters
        text = text.str.normalize("NFC")
    is_missing = text == ""
    if options.missing:
        is_missing |= match_markers(text, options.missing)
    return text.set(is_missing.fill_null(False), None) if is_missing.any() else text


def format_cells(cells: pl.Series) -> pl.Series:
    """Convert cells of any type to strings without loss: lists and structs as JSON, times as ISO 8601."""
    dtype = cells.dtype
    if dtype.is_nested():
        return pl.Series(cells.name, list(map(format_object, cells.to_list())), pl.String)
    if isinstance(dtype, pl.Datetime):
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype in (pl.Duration, pl.Time):
        return cells.dt.to_string("iso")
    return cells.bin.encode("hex") if dtype == pl.Binary else cells.cast(pl.String)


def format_object(cell: object) -> str | None:
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=format_object)
    return None if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)
