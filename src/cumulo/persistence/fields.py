"""Reading the fields of a model file. An invalid field raises `ValueError`."""

from typing import Any

import numpy as np

from cumulo.fuzzy.membership import MembershipFunction


def read_array(record: dict[str, Any], name: str, *shape: int, minimum: float = -np.inf) -> np.ndarray:
    """A field that must hold finite numbers >= `minimum`, in this shape."""
    array = np.array(record[name])
    is_numeric = array.dtype.kind in "if" and array.shape == shape
    if not is_numeric or not (np.isfinite(array) & (array >= minimum)).all():
        raise ValueError(f"{name} must be {' x '.join(map(str, shape)) or 1} numbers in range")
    return array.astype(np.float64)


def read_strings(record: dict[str, Any], name: str) -> tuple[str, ...]:
    if not isinstance(record[name], list) or not all(isinstance(text, str) for text in record[name]):
        raise ValueError(f"{name} must be a list of strings")
    return tuple(record[name])


def read_column_names(record: dict[str, Any], count: int) -> tuple[str, ...] | None:
    if record["columns"] is None:
        return None
    names = read_strings(record, "columns")
    if not len(names) == len(set(names)) == count:
        raise ValueError(f"columns must be {count} different names")
    return names


def read_membership_function(record: dict[str, Any]) -> MembershipFunction:
    temperature = None if record["temperature"] is None else float(read_array(record, "temperature"))
    return MembershipFunction(float(read_array(record, "m")), temperature)
