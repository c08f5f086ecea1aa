"""A table file as an estimator takes it: every column but a saved index and hidden ones, unscaled."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cumulo.core.errors import InputError
from cumulo.tables.chunks.source import Source
from cumulo.tables.reading.reader import open_source, read_table
from cumulo.tables.schema import ReadOptions

# pandas and R write a text file's index without a name, and pandas reads that back as "Unnamed: 0".
_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


def read_numeric_chunks(path: Path) -> Iterator[np.ndarray]:
    """Yield the file's rows as float64 matrices."""
    table = read_table(path)
    names = [table.columns[index].name for index in _find_data_columns(table.store.source)]
    if not names:
        raise InputError(f"{table.name} holds only an index. Give a file with columns of numbers.")
    try:
        table.validate_numbers(names)
    except InputError as error:
        raise InputError(
            f"{error} (An estimator takes every column. cluster_table chooses among them.)"
        ) from None
    return table.map_chunks(lambda chunk: np.column_stack([chunk.numbers(name) for name in names]))


def read_column_names(path: Path) -> list[str] | None:
    """The names of those columns, or None if the file has no header."""
    source = open_source(path, ReadOptions())
    return None if source.header is None else [source.header[i].strip() for i in _find_data_columns(source)]


def _find_data_columns(source: Source) -> list[int]:
    return [
        index
        for index in range(source.width)
        if index not in source.index_columns and index not in source.hidden_columns
        if source.header is None or not _INDEX_NAME.fullmatch(source.header[index].strip())
    ]
