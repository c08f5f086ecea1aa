"""Outputs with typed columns. Text becomes a number only if the column was used or nothing is lost."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from cumulo.tables.chunks.parsing import CellFormat, parse_cells, resolve_numbers
from cumulo.tables.chunks.source import Batch, map_batches
from cumulo.tables.schema import Column
from cumulo.tables.table import Chunk
from cumulo.tables.writing.batches import OutputBatch, OutputBatches

MAX_EXACT_INTEGER = 10**15  # Excel keeps 15 digits, and float64 little more
_MAX_IDENTIFIER = 1e40  # an inexact number below this may be an identifier, and stays text
_BATCHES_PER_ROW_GROUP = 4


def choose_number_types(batches: OutputBatches, is_excel: bool = False) -> dict[int, type[pl.DataType]]:
    """The type of each text or sheet column that is written as numbers, by column index.

    In Excel a cell such as NA can stay text among numbers, and 1.0 is indistinguishable from 1.
    """
    table = batches.table
    columns = {
        index: column
        for index, column in enumerate(table.columns)
        if column.type == "number" and not batches.source.is_typed
        if not (column.parse_error or column.is_zero_padded or column.has_symbols or column.text_values)
    }
    dtypes = {index: [pl.Int64, pl.Float64] for index in columns}
    used = {index: column for index, column in columns.items() if column.name in batches.used}
    unused = {index: column for index, column in columns.items() if index not in used}
    find_lossless = partial(_find_lossless_types, unused, table.store.dropped_rows, is_excel)
    for valid in chain(
        table.map_chunks(partial(_find_exact_types, used)) if used else (),
        map_batches(find_lossless, batches.source.read_batches(table.store.batch_bytes)) if unused else (),
    ):
        dtypes |= {index: [each for each in dtypes[index] if each in valid[index]] for index in valid}
    return {index: valid[0] for index, valid in dtypes.items() if valid}


def _find_exact_types(columns: dict[int, Column], chunk: Chunk) -> dict[int, list]:
    """The remaining types of each used column whose values in `chunk` rule out Int64, or both types."""
    dtypes: dict[int, list] = {}
    for index, column in columns.items():
        numbers = np.abs(chunk.numbers(column.name))
        if ((numbers >= MAX_EXACT_INTEGER) & (numbers < _MAX_IDENTIFIER)).any():
            dtypes[index] = []
        elif ((numbers > np.floor(numbers)) | (numbers >= _MAX_IDENTIFIER)).any():
            dtypes[index] = [pl.Float64]
    return dtypes


def _find_lossless_types(
    columns: dict[int, Column], dropped_rows: np.ndarray, is_excel: bool, batch: Batch
) -> dict[int, list]:
    """For each column, the types whose values print as the batch's cells."""
    frame, is_data = batch.read_cells(), np.isin(batch.row_numbers, dropped_rows, invert=True)
    dtypes: dict[int, list] = {}
    for index, column in columns.items():
        cells = frame.to_series(index).str.strip_chars()
        numbers = convert_to_numbers(batch, index, cells, column)
        is_exempt = ~is_data | (numbers.is_null() if is_excel else cells.fill_null("") == "").to_numpy()
        as_float = numbers.cast(pl.String).str.replace(".", column.decimal, literal=True)
        as_integer = (numbers if is_excel else cells).cast(pl.Int64, strict=False).cast(pl.String)
        is_integer = (as_integer == cells) & ((numbers.abs() < MAX_EXACT_INTEGER) | (not is_excel))
        is_float = (is_integer & (numbers.abs() < MAX_EXACT_INTEGER)) | (
            (as_float == cells) & ((numbers != numbers.floor()) | (not is_excel))
        )
        is_stored = batch.get_number_mask(index)
        is_float = is_float if is_stored is None else is_float | pl.Series(is_stored)
        matches = {pl.Int64: is_integer, pl.Float64: is_float}
        dtypes[index] = [
            dtype for dtype in matches if (matches[dtype].fill_null(False).to_numpy() | is_exempt).all()
        ]
    return dtypes


def convert_to_numbers(batch: Batch, index: int, cells: pl.Series, column: Column) -> pl.Series:
    """Parse one column of a batch as float64, with null for the cells that are not numbers."""
    literals = cells.cast(pl.Float64, strict=False)
    if column.decimal == "." and literals.null_count() == cells.null_count() and literals.is_finite().all():
        return literals
    values, formats, _ = parse_cells(cells)
    if (is_stored := batch.get_number_mask(index)) is not None:
        formats[is_stored] = CellFormat.PLAIN
    return pl.Series(resolve_numbers(values, formats, column.decimal), nan_to_null=True)


def convert_batches(batches: OutputBatches) -> Iterator[pl.DataFrame]:
    """Yield the output as Polars frames. Of a text file or a sheet, only the data rows fit typed columns."""
    table, dtypes = batches.table, choose_number_types(batches)

    def convert_batch(batch: OutputBatch) -> pl.DataFrame:
        columns = batch.source.read_cells().get_columns()
        for index, cells in enumerate(() if batches.source.is_typed else columns):
            columns[index] = cells.replace("", None)
            if index in dtypes:
                numbers = convert_to_numbers(batch.source, index, cells, table.columns[index])
                columns[index] = numbers.cast(dtypes[index], strict=False)
                if dtypes[index] == pl.Int64 and (numbers.abs() >= MAX_EXACT_INTEGER).any():
                    columns[index] = cells.str.strip_chars().cast(pl.Int64, strict=False)
        frame = pl.DataFrame({table.columns[i].name: columns[i] for i in batches.visible_indices})
        return frame.hstack(batch.added).filter(batch.is_data | batches.source.is_typed)

    return map_batches(convert_batch, batches)


def write_parquet(batches: OutputBatches, path: Path) -> None:
    """A typed source's columns pass through PyArrow with their types and metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from cumulo.tables.reading.arrow import append_columns

    if batches.source.is_typed:
        tables = (append_columns(batch.source.to_arrow(), batch.added) for batch in batches)
    else:
        tables = (frame.to_arrow() for frame in convert_batches(batches))
    pending = [next(tables)]
    schema, pending_bytes = pending[0].schema, 0
    categorical = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=categorical,
        use_deprecated_int96_timestamps=batches.source.uses_int96,
    ) as writer:
        for table in tables:
            pending_bytes += table.nbytes
            if pending_bytes > _BATCHES_PER_ROW_GROUP * batches.table.store.batch_bytes:
                writer.write_table(pa.concat_tables(pending))
                pending, pending_bytes = [], 0
            pending.append(table if table.schema.equals(schema) else table.cast(schema))
        writer.write_table(pa.concat_tables(pending))
