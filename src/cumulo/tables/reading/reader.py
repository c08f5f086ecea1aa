"""The entry points that open any input as a table. Each format's library is imported on demand."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from cumulo.core.errors import InputError
from cumulo.storage.memory_budget import memory_budget
from cumulo.tables.chunks.source import InputFile, Source
from cumulo.tables.reading.delimited import TextSource
from cumulo.tables.reading.frames import ArraySource, open_frame, open_npy
from cumulo.tables.reading.record_files import open_record_file
from cumulo.tables.reading.scan import scan_table
from cumulo.tables.schema import ReadOptions
from cumulo.tables.table import Table

_SIGNATURES = {
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1\x15",
    "npy": rb"\x93NUMPY",
    "SPSS": rb"\$FL[23]@",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "ARFF": rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@relation\s",
    "JSON Lines": rb'(?:\xef\xbb\xbf)?\s*\{ *"[^\n]*(?:\}\s*\n\s*\{|\Z)',
    "compressed": rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY",
}
_SUFFIXES = {
    ".xlsx": "excel",
    ".parquet": "parquet",
    ".npy": "npy",
    ".sav": "SPSS",
    ".arff": "ARFF",
} | dict.fromkeys((".jsonl", ".ndjson"), "JSON Lines")
_SIGNATURE_BYTES = 2**16  # comments may precede the signature of an ARFF file


def read_table(source: Any, options: ReadOptions | None = None) -> Table:
    """Read a file, a directory of Parquet files, standard input ("-"), a data frame or an array.

    The chunks of a file that exceeds the memory budget are kept in a scratch file. Unreadable input
    raises `InputError`.
    """
    with open_table(source, options) as table:
        return table


@contextmanager
def open_table(
    source: Any,
    options: ReadOptions | None = None,
    *,
    memory: int | str | None = None,
    scheduler: str | None = None,
) -> Iterator[Table]:
    """Read a table, and keep the memory budget and the connection to a Dask scheduler for the block."""
    options = options or ReadOptions()
    with memory_budget(memory), ExitStack() as stack:
        if isinstance(source, Table):
            yield source
            return
        opened, client = open_source(source, options), None
        if scheduler is not None:
            if opened.is_in_memory:
                raise InputError("--scheduler takes a Parquet file or directory, a .npy file or a text file.")
            from cumulo.storage.scheduler import connect_to_scheduler

            client = stack.enter_context(connect_to_scheduler(scheduler))
        yield scan_table(opened, options, client)


def open_source(source: Any, options: ReadOptions) -> Source:
    """Read the header only, where the format allows that."""
    if hasattr(type(source), "__array_function__") and hasattr(type(source), "itemsize"):  # NumPy or Dask
        array = source if np.ma.isMaskedArray(source) else np.asarray(source)
        with suppress(ValueError, TypeError):
            array = array.astype(np.float64) if array.dtype == object else array
        return ArraySource(array, "the array")
    if not isinstance(source, str | os.PathLike):
        return open_frame(source)
    try:
        return _open_path(os.fsdecode(source), options)
    except OSError as error:
        raise InputError(f"Can't read {source}: {error.strerror or error}. Check the name.") from error


def _open_path(location: str, options: ReadOptions) -> Source:
    path = Path(location).expanduser().absolute()
    file = None if location != "-" and path.is_dir() else InputFile(location)
    format = "parquet" if file is None else _detect_format(file)
    if options.sheet is not None and format != "excel":
        raise InputError(
            f"{(file or path).name} is not an Excel workbook, so it has no sheets. Leave out --sheet."
        )
    if file is None or format == "parquet":
        from cumulo.tables.reading.parquet import ParquetSource

        return ParquetSource(file or path)
    if format == "excel":
        from cumulo.tables.reading.excel import SheetSource

        return SheetSource(file, options)
    if format == "text":
        return TextSource(file, options)
    return open_npy(file) if format == "npy" else open_record_file(file, format, options)


def _detect_format(file: InputFile) -> str:
    with file.open() as stream:
        head = stream.read(_SIGNATURE_BYTES)
    if not head:
        raise InputError(f"There is no table in {file.name}: it is empty.")
    matches = (format for format, signature in _SIGNATURES.items() if re.match(signature, head))
    format = next(matches, _SUFFIXES.get(Path(file.name.lower().removesuffix(".gz")).suffix, "text"))
    is_archive = format == "compressed" or (format == "excel" and file.name.lower().endswith(".zip"))
    if is_archive or (file.is_compressed and format in ("excel", "parquet", "npy")):
        raise InputError(f"{file.name} is compressed. Unpack it first, or pipe it in and give - as the file.")
    return format
