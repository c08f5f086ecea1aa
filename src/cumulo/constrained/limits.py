"""Validated limits on the number of rows in each cluster."""

import reprlib
from typing import Any, NamedTuple

import numpy as np

from cumulo.core.errors import InputError


class SizeLimits(NamedTuple):
    """Feasible limits, each an int64 array of shape (k,). No cluster may be empty."""

    minimum: np.ndarray
    maximum: np.ndarray

    @property
    def is_uniform(self) -> bool:
        return bool((self.minimum == self.minimum[0]).all() and (self.maximum == self.maximum[0]).all())

    def allows(self, sizes: np.ndarray) -> bool:
        return bool(((self.minimum <= sizes) & (sizes <= self.maximum)).all())

    def scale_to_sample(self, sample_size: int, n_rows: int) -> "SizeLimits":
        """Proportional limits for a sample, rounded outwards so that they stay feasible."""
        minimum = np.maximum(self.minimum * sample_size // n_rows, 1)
        if minimum.sum() > sample_size:
            minimum = np.maximum(self.minimum * (sample_size - len(minimum)) // n_rows, 1)
        return SizeLimits(minimum, -(-self.maximum * sample_size // n_rows))


class SizeOptions(NamedTuple):
    """The limits as a table's user gave them, which a saved model keeps for a refit."""

    size_min: Any = None
    size_max: Any = None
    balanced: bool = False

    def resolve(self, n_rows: int, k: int) -> tuple[Any, Any]:
        """`size_min` and `size_max`."""
        return compute_balanced_limits(n_rows, k) if self.balanced else (self.size_min, self.size_max)

    def validate(self, n_rows: int, k: int) -> SizeLimits:
        return validate_limits(*self.resolve(n_rows, k), n_rows, k)

    def find_cluster_counts(self, n_rows: int) -> range:
        """The values of k for which the limits can be met. One limit per cluster fixes k."""
        if k := max(len(limit) if np.ndim(limit) else 0 for limit in self[:2]):
            return range(k, k + 1)
        minimum, maximum = _to_limit_arrays(self.size_min, self.size_max, n_rows, 1)
        return range(-(-n_rows // int(maximum[0])), n_rows // int(minimum[0]) + 1)


def parse_size_options(size_min: Any, size_max: Any, balanced: bool) -> SizeOptions | None:
    """None if no limit is given."""
    if size_min is None and size_max is None:
        return SizeOptions(balanced=True) if balanced else None
    if balanced:
        raise InputError(
            "--balanced sets both size limits. Leave it out, or leave out --size-min and --size-max."
        )
    return SizeOptions(np.asarray(size_min).tolist(), np.asarray(size_max).tolist())


def compute_balanced_limits(n_rows: int, k: int) -> tuple[int, int]:
    """`size_min` and `size_max` for sizes that differ by at most 1."""
    return n_rows // k, -(-n_rows // k)


def validate_limits(size_min: Any, size_max: Any, n_rows: int, k: int) -> SizeLimits:
    """Each limit is None, an integer, or k integers. Raises `InputError` if they are infeasible."""
    minimum, maximum = _to_limit_arrays(size_min, size_max, n_rows, k)
    if (required := sum(minimum.tolist())) > n_rows:
        raise InputError(
            f"size_min needs {_format_sum(minimum)} = {required:,} rows, but there are only {n_rows:,}. "
            f"Lower k, or lower size_min to {n_rows // k:,}."
        )
    if (capacity := sum(maximum.tolist())) < n_rows:
        raise InputError(
            f"size_max holds only {_format_sum(maximum)} = {capacity:,} rows, but there are {n_rows:,}. "
            f"Raise k, or raise size_max to {-(-n_rows // k):,}."
        )
    if (minimum > maximum).any():
        index = int((minimum > maximum).argmax())
        raise InputError(
            f"size_min must be <= size_max, got {minimum[index]:,} > {maximum[index]:,} at index {index}."
        )
    return SizeLimits(minimum, np.minimum(maximum, n_rows))


def _to_limit_arrays(size_min: Any, size_max: Any, n_rows: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    minimum = _to_limit_array("size_min", 1 if size_min is None else size_min, k, 0)
    maximum = _to_limit_array("size_max", n_rows if size_max is None else size_max, k, 1)
    return np.maximum(minimum, 1), maximum


def _to_limit_array(name: str, limit: Any, k: int, lowest: int) -> np.ndarray:
    values = np.asarray(limit)
    if values.shape not in ((), (k,)):
        raise InputError(
            f"{name} must be one integer, or one for each of the {k} clusters, got {values.size}."
        )
    if values.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a number of rows, got {reprlib.repr(limit)}.")
    is_valid = (values >= lowest) & (values == np.floor(values))
    if not is_valid.all():
        raise InputError(f"{name} must be an integer >= {lowest}, got {values[~is_valid].flat[0]}.")
    return np.broadcast_to(np.minimum(values, 2.0**53), k).astype(np.int64)


def _format_sum(limits: np.ndarray) -> str:
    if (limits == limits[0]).all():
        return f"{len(limits):,} x {limits[0]:,}"
    return " + ".join(f"{limit:,}" for limit in limits[:10]) + (" + ..." if len(limits) > 10 else "")
