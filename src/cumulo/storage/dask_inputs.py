"""Conversion of Dask collections to arrays whose rows correspond by position.

Dask's disk and peer-to-peer shuffles, which `merge`, `set_index` and `sort_values` use too, order the rows
of a partition differently each time they run. X, the weights and the classes therefore correspond only if
they come from the same shuffle tasks, in one computation.
"""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import get_deps

from cumulo.core.errors import InputError
from cumulo.storage.dask import concatenate_delayed, convert_partition, has_unknown_sizes

# Parts of the task names of those shuffles, to refuse inputs that do not share them.
# A persisted result keeps its name, but has no transfer tasks.
_TRANSFER_TASKS = ("shuffle-partition", "shuffle-transfer", "hash-join-transfer")
_SHUFFLE_TASKS = ("diskshuffle", "shuffle-transfer", "hash-join-transfer")


def convert_inputs(X: Any, weights: Any, groups: Any) -> list[Any]:
    """X as a Dask array with a known column count, and the weights and groups as arrays, scalars or None."""
    inputs = {"X": X, "sample_weight": weights, "y": groups}
    paired = {name: value for name, value in inputs.items() if value is not None and not np.isscalar(value)}
    # Optimizing each collection separately would give each its own shuffle.
    optimize = len(paired) == 1 or _is_partitionwise(X)
    for name, value in paired.items():
        if dask.is_dask_collection(value):
            inputs[name] = _to_dask_array(value, optimize)
    for name in list(paired)[1:]:
        if _find_shuffles(inputs[name]) != _find_shuffles(inputs["X"]):
            raise InputError(
                f"The rows of X and {name} can't be paired: a Dask shuffle, merge or set_index leaves their "
                "order undefined. Put both in one data frame, call .persist() on it, and select "
                f"X and {name} from the result."
            )
    return list(inputs.values())


def _is_partitionwise(collection: Any) -> bool:
    """Whether every task depends only on tasks of its own partition, which rules out any kind of shuffle."""
    dependencies = get_deps(dict(collection.__dask_graph__()))[0]
    return all(other[1:] == key[1:] for key, others in dependencies.items() for other in others)


def _find_shuffles(collection: Any) -> set[str]:
    """The names of the order-changing shuffles that computing `collection` would run."""
    if not dask.is_dask_collection(collection):
        return set()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in collection.__dask_graph__()}
    if not any(part in name for name in names for part in _TRANSFER_TASKS):
        return set()
    return {name for name in names if any(part in name for part in _SHUFFLE_TASKS)}


def _to_dask_array(collection: Any, optimize: bool) -> da.Array:
    if isinstance(collection, da.Array):
        is_unknown = has_unknown_sizes(collection.shape[1:])
        return collection.copy().compute_chunk_sizes() if is_unknown else collection
    if not hasattr(collection, "to_dask_array"):
        raise InputError(f"Can't cluster a {type(collection).__name__}. Give a Dask array or data frame.")
    dtypes = {collection.name: collection.dtype} if collection.ndim == 1 else dict(collection.dtypes)
    for name, dtype in dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(f"Column {name!r} holds {dtype}, not numbers. Select the numeric columns first.")
    empty = convert_partition(collection._meta)
    parts = [dask.delayed(convert_partition)(part) for part in collection.to_delayed(optimize_graph=optimize)]
    return concatenate_delayed(parts, [math.nan] * len(parts), empty.shape[1:], empty.dtype)
