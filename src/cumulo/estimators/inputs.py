"""Table files as the input of an estimator, which uses every column except a saved index."""

import os
from pathlib import Path
from typing import Any

from cumulo.storage.arrays import ScratchArray
from cumulo.storage.sources import is_npy_path


def open_table_file(X: Any) -> Any:
    """If `X` is the path of a table, its numbers as a `ScratchArray`; otherwise `X` itself."""
    if not is_table_path(X):
        return X
    from cumulo.tables.reading.matrices import read_numeric_chunks

    return ScratchArray(read_numeric_chunks(Path(X)))


def get_column_names(X: Any) -> list[str] | None:
    """The column names of a frame or of a file's header, or None if there are none."""
    if is_table_path(X):
        from cumulo.tables.reading.matrices import read_column_names

        return read_column_names(Path(X))
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def is_table_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) and not is_npy_path(X)
