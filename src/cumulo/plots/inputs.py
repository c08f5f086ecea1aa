"""Validation of the arguments of the plot functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulo.blocks.dispatch import is_sparse
from cumulo.core.errors import InputError

MAX_SPARSE_CELLS = 200_000_000


def validate_matrix(X: Any, parameter: str = "X") -> np.ndarray:
    """`X` as a 2-D float array, with NaN for missing values. A 1-D array becomes one column."""
    if is_sparse(X):
        if X.shape[0] * X.shape[1] > MAX_SPARSE_CELLS:
            raise InputError(
                f"{parameter} is sparse and has over {MAX_SPARSE_CELLS:,} cells, too many to draw. "
                "Reduce its columns first, as scikit-learn's TruncatedSVD does."
            )
        X = X.toarray()
    try:
        matrix = np.asarray(X)
        matrix = matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{parameter} must hold only numbers ({error}). Leave out the other columns."
        ) from error
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"{parameter} must have rows and columns, but its shape is {matrix.shape}.")
    if (infinite := np.isinf(matrix)).any():
        row, column = np.argwhere(infinite)[0]
        raise InputError(f"{parameter}[{row}, {column}] is infinite. Remove that row, or make the value NaN.")
    return matrix


def validate_labels(labels: Any, n_rows: int, k: int | None = None) -> np.ndarray:
    """One integer per row, from 0; negative for a row in no cluster."""
    array = np.asarray(labels)
    if array.shape != (n_rows,) or array.dtype.kind not in "iub":
        raise InputError(
            f"labels must have one integer for each of the {n_rows:,} rows, "
            f"got {array.dtype} of shape {array.shape}."
        )
    array = array.astype(np.int64)
    limit = max(n_rows, 1000) if k is None else k
    if array.max() >= limit:
        raise InputError(f"Labels count from 0 and must be below {limit:,}, but one is {array.max():,}.")
    return array


def encode_labels(labels: Any) -> tuple[np.ndarray, list[str] | None]:
    """Integer labels unchanged; any others as indices into their sorted names, with -1 where missing."""
    array = np.asarray(labels)
    if array.dtype.kind in "iub" or array.ndim != 1:
        return array, None
    values = array.tolist()
    # The texts of None, NaN and pandas' NA and NaT; a string with such a text is a label.
    present = [v for v in set(values) if isinstance(v, str) or str(v) not in ("None", "nan", "<NA>", "NaT")]
    present.sort(key=lambda value: (type(value).__name__, value))
    indices = {value: index for index, value in enumerate(present)}
    return np.array([indices.get(value, -1) for value in values], np.int64), list(map(str, present))


def validate_centers(centers: Any, n_columns: int) -> np.ndarray:
    matrix = validate_matrix(centers, "centers").astype(np.float64)
    if matrix.shape[1] != n_columns:
        raise InputError(f"The rows have {n_columns} columns, but the centres have {matrix.shape[1]}.")
    return matrix


def compute_scale_factors(scale: Any, n_columns: int) -> np.ndarray:
    """Each column's factor for distances: 1 / `scale`, or 0 where `scale` is 0."""
    if scale is None:
        return np.ones(n_columns)
    divisors = np.asarray(scale, dtype=np.float64)
    if divisors.shape != (n_columns,) or not (divisors >= 0).all():
        raise InputError(f"scale needs one positive number for each of the {n_columns} columns.")
    return np.divide(1, divisors, out=np.zeros(n_columns), where=divisors > 0)


def resolve_column_names(X: Any, columns: Sequence[str] | None, n_columns: int) -> list[str]:
    """`columns` if given, else the names of a frame or series, else numbered names."""
    if columns is None:
        name = getattr(X, "name", None)
        columns = getattr(X, "columns", [name] if isinstance(name, str) and name else None)
    if columns is None:
        return [f"Column {number}" for number in range(1, n_columns + 1)]
    if len(columns) != n_columns:
        raise InputError(f"There are {n_columns} columns but {len(columns)} column names.")
    return [str(name) for name in columns]


def count_labels(labels: np.ndarray, k: int = 0) -> np.ndarray:
    return np.bincount(labels[labels >= 0], minlength=k)
