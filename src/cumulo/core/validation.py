"""Input checks that every kind of block shares."""

from numbers import Integral
from typing import Any

import numpy as np

from cumulo.core.errors import InputError

# With values scaled into the same range, weighted squared distances neither overflow nor underflow.
_MIN_TOTAL_WEIGHT, _MAX_WEIGHT = 1e-100, 1e100


def make_non_finite_error(row: int, column: int, value: float) -> InputError:
    name = "NaN" if np.isnan(value) else "infinity"
    return InputError(
        f"X contains {name} at row {row}, column {column} (counting from 0). Drop or impute such values, "
        "or use cluster_table, which handles missing values."
    )


def check_positive_integer(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be an integer >= 1, got {value!r}.")


def check_row_count(n_rows: int, n_clusters: int) -> None:
    if n_clusters > n_rows:
        raise InputError(f"n_samples={n_rows} should be >= n_clusters={n_clusters}. Lower n_clusters.")


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D array of rows and columns, got shape {tuple(shape)}. Reshape your data: "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    if 0 in shape:
        raise InputError(
            f"X is empty: its shape is {tuple(shape)}. It needs at least one row and one column."
        )


def check_unmasked(values: Any, name: str = "X") -> None:
    # Only a subclass can have a mask, and `np.ma` is slow to import.
    if isinstance(values, np.ndarray) and type(values) is not np.ndarray and np.ma.is_masked(values):
        raise InputError(
            f"{name} has masked values. Drop or impute them, or use cluster_table, which handles missing "
            "values."
        )


def validate_weights(weights: Any, n_rows: int, first_row: int = 0) -> np.ndarray:
    """`weights` as a read-only float64 array of shape (n_rows,). A scalar applies to every row."""
    validated = np.asarray(weights, np.float64, order="C")
    validated = np.full(n_rows, validated) if validated.ndim == 0 else validated.view()
    if validated.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {validated.shape}; expected one weight a row, shape ({n_rows},)."
        )
    if n_rows and not (validated.min() >= 0 and validated.max() <= _MAX_WEIGHT):
        row = np.flatnonzero(~((validated >= 0) & (validated <= _MAX_WEIGHT)))[0]
        problem = "a negative weight" if validated[row] < 0 else "an invalid weight"
        raise InputError(
            f"Row {first_row + row} (counting from 0) has {problem}, {validated[row]:g}. "
            f"Weights must be between 0 and {_MAX_WEIGHT:g}."
        )
    validated.flags.writeable = False
    return validated


def check_total_weight(total: float) -> None:
    if total < _MIN_TOTAL_WEIGHT:
        raise InputError(
            f"The weights are all zero, or sum to less than {_MIN_TOTAL_WEIGHT:g}. Increase some weights."
        )
