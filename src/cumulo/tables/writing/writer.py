"""Writing a table's own cells with added columns: as text, Excel or Parquet, or as a frame."""

import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from cumulo.core.atomic_files import AnyPath, validate_output_path, validate_standard_output, write_atomically
from cumulo.core.errors import InputError
from cumulo.tables.reading.frames import FrameSource
from cumulo.tables.table import Table
from cumulo.tables.writing.batches import AddedColumns, OutputBatches
from cumulo.tables.writing.text import write_text
from cumulo.tables.writing.typed import convert_batches, write_parquet

_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".prn")


def validate_table_output(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Reject an output that `write_table` could not write."""
    if str(path) == "-":
        validate_standard_output(inputs)
    elif Path(path).suffix.lower() in (*_TEXT_SUFFIXES, ".xlsx", ".parquet"):
        validate_output_path(path, inputs)
    else:
        raise InputError(f"Can't write {path}. End its name with .csv, .tsv, .txt, .xlsx or .parquet.")


def write_table(
    table: Table,
    added: Iterable[AddedColumns],
    path: AnyPath,
    *,
    used: Collection[str] = (),
    inputs: Iterable[AnyPath] = (),
    summary: Iterable[Sequence[Any]] | None = None,
) -> list[str]:
    """Write the table's rows with more columns to their right, and return the names of those.

    Parameters
    ----------
    added : the added columns, for consecutive runs of data rows of any length. NaN and null are left empty.
    path : its suffix selects the format, and "-" is standard output.
    used : the columns that were used as numbers. A typed format stores their text as numbers.
    inputs : further files that must not be overwritten.
    summary : the rows of a second sheet, if the format is Excel.
    """
    validate_table_output(path, [*inputs, *table.store.source.inputs])
    batches, suffix = OutputBatches(table, added, used), Path(path).suffix.lower()
    if str(path) == "-":
        sys.stdout.flush()
        write_text(batches, sys.stdout.buffer, suffix)
        sys.stdout.buffer.flush()
        return batches.added_names
    with write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            from cumulo.tables.writing.excel import write_workbook

            write_workbook(batches, temporary_path, summary)
        elif suffix == ".parquet":
            write_parquet(batches, temporary_path)
        else:
            with temporary_path.open("wb") as stream:
                write_text(batches, stream, suffix)
    return batches.added_names


def build_output_frame(table: Table, added: Iterable[AddedColumns], *, used: Collection[str] = ()) -> Any:
    """The table with the added columns: a frame of the class that was read, or else a Polars frame."""
    batches, source = OutputBatches(table, added, used), table.store.source
    if isinstance(source, FrameSource) and source.native is not None:
        return source.native.add_columns(
            pl.concat([batch.added for batch in batches], how="vertical_relaxed")
        )
    return pl.concat(convert_batches(batches), how="vertical_relaxed")
