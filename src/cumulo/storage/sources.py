"""Conversion of user input to `Rows`: an array, a memory map, a file or a Dask collection."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cumulo.blocks.dispatch import check_device, copy_to_host, make_block
from cumulo.core.errors import InputError
from cumulo.core.rows import MemoryRows, Rows
from cumulo.core.validation import check_unmasked
from cumulo.storage import memory_budget
from cumulo.storage.arrays import MappedArray, NpyFile, ScratchArray, StoredArray, find_memory_map
from cumulo.storage.block_factory import BlockFactory
from cumulo.storage.files import FileRows


def is_out_of_core(X: Any) -> bool:
    """Whether `X` must be passed to `to_rows` unconverted, because `np.asarray` would load all of it."""
    return isinstance(X, Rows | str | os.PathLike) or is_dask(X) or _is_large_memory_map(X)


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and X.__dask_graph__() is not None


def is_npy_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) and Path(X).suffix.lower() == ".npy"


def to_rows(X: Any, weights: Any = None, groups: Any = None, *, device: str = "auto") -> Rows:
    """Open `X` as `Rows`, with optional per-row `weights` and `groups` (integers from 0).

    A file or a memory map that fits the memory budget is loaded.
    """
    if isinstance(X, Rows):
        if weights is not None or groups is not None:
            raise InputError("These rows are already open. Give their weights and groups when opening them.")
        return X
    if is_dask(X):
        return _open_dask_rows(X, weights, groups, device)
    if is_npy_path(X):
        X = NpyFile(Path(X).expanduser())
    elif isinstance(X, str | os.PathLike):
        raise InputError(f"X must be an array, a frame or a .npy file, got {str(X)!r}. Read the table first.")
    elif _is_large_memory_map(X):
        X = _to_sliceable(X)
    if isinstance(X, StoredArray):
        return open_stored_rows(X, weights, groups, device=device)
    if isinstance(X, np.ndarray) and _exceeds_gpu_memory(X, device):
        return _stream_to_gpu(X, weights, groups, device)
    return MemoryRows(make_block(X, _materialize(weights), _materialize(groups), device=device))


def open_stored_rows(
    values: StoredArray,
    weights: Any = None,
    groups: Any = None,
    *,
    device: str = "auto",
    allow_missing: bool = False,
) -> Rows:
    """Load `values` if they fit the memory budget, and otherwise stream them."""
    _check_matrix(values)
    (n_rows, n_columns), factory = values.shape, BlockFactory(allow_missing=allow_missing)
    if allow_missing:
        require_cpu(device, "rows with missing values", "leave out the columns that have them")
    fits_budget = memory_budget.fits_in_memory(n_rows, n_columns, values.dtype.itemsize)
    if _exceeds_gpu_memory(values, device) or (device.startswith("cuda") and not fits_budget):
        return _stream_to_gpu(values, weights, groups, device)
    if not fits_budget:
        weights, groups = (
            _open_row_values(weights, n_rows, "sample_weight"),
            _open_row_values(groups, n_rows, "y"),
        )
        return FileRows(values, weights, groups, factory)
    loaded = values[:], _materialize(weights), _materialize(groups)
    return MemoryRows(
        factory.build_block(*loaded, 0) if allow_missing else make_block(*loaded, device=device)
    )


def map_output(function: Callable[[np.ndarray], np.ndarray], output: Any) -> Any:
    """Apply a row-wise NumPy `function` to an array, or lazily to a Dask array, series or frame."""
    if not is_dask(output):
        return function(output)
    if hasattr(output, "map_partitions"):
        meta = _map_pandas(output._meta, function)
        return output.map_partitions(_map_pandas, function, meta=meta)
    empty = function(np.empty((0, *output.shape[1:]), output.dtype))
    return output.map_blocks(function, drop_axis=list(range(empty.ndim, output.ndim)), meta=empty)


def _map_pandas(partition: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    from cumulo.storage.dask import attach_index

    return attach_index(function(partition.to_numpy()), partition.index)


def _exceeds_gpu_memory(values: Any, device: str) -> bool:
    if device in ("auto", "cpu") or len(values.shape) != 2:
        return False
    check_device(device)
    from cumulo.storage.gpu_streaming import count_fitting_rows

    return bool(values.shape[0] > count_fitting_rows(values.shape[1], values.dtype, device))


def _stream_to_gpu(values: Any, weights: Any, groups: Any, device: str) -> Rows:
    from cumulo.storage.gpu_streaming import StreamedGpuRows

    check_unmasked(values)
    weights = _open_row_values(weights, values.shape[0], "sample_weight")
    return StreamedGpuRows(values, weights, _open_row_values(groups, values.shape[0], "y"), device)


def _open_dask_rows(X: Any, weights: Any, groups: Any, device: str) -> Rows:
    from cumulo.storage.dask import DaskFrameRows, DaskRows
    from cumulo.storage.dask_inputs import convert_inputs

    require_cpu(device, "a Dask collection", "call .compute() on it first")
    values, weights, groups = convert_inputs(X, weights, groups)
    _check_matrix(values)
    if hasattr(X, "map_partitions"):
        return DaskFrameRows(X, values, weights, groups)
    return DaskRows(values, weights, groups)


def _is_large_memory_map(X: Any) -> bool:
    return (
        find_memory_map(X) is not None
        and X.ndim == 2
        and not memory_budget.fits_in_memory(len(X), X.shape[1], X.itemsize)
    )


def _to_sliceable(array: Any) -> Any:
    memory_map = find_memory_map(array)
    return np.asarray(array) if memory_map is None else MappedArray(array, memory_map)


def _open_row_values(row_values: Any, n_rows: int, name: str) -> Any:
    """Weights or groups in a sliceable form. Those on disk are not loaded."""
    if row_values is None:
        return None
    if not isinstance(row_values, ScratchArray):
        row_values = _to_sliceable(copy_to_host(_materialize(row_values)))
    if row_values.shape == ():
        return np.broadcast_to(row_values, n_rows)
    if row_values.shape != (n_rows,):
        raise InputError(
            f"{name} has shape {row_values.shape}, but X has {n_rows} rows. Give one value per row."
        )
    return row_values


def _materialize(row_values: Any) -> Any:
    if isinstance(row_values, ScratchArray):
        return row_values[:]
    return np.asarray(row_values.compute()) if is_dask(row_values) else row_values


def _check_matrix(values: Any) -> None:
    if len(values.shape) != 2 or 0 in values.shape:
        raise InputError(
            f"X has shape {values.shape}. Give at least one row and one column, in two dimensions; "
            "for a single column, use reshape(-1, 1)."
        )
    if values.dtype.kind not in "biuf":
        raise InputError(f"X holds {values.dtype}, not real numbers. Convert it first.")


def require_cpu(device: str, description: str, remedy: str) -> None:
    if device not in ("auto", "cpu"):
        raise InputError(f"device={device!r} does not support {description}. Use device='auto', or {remedy}.")
