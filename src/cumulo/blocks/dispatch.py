"""Choosing the block type for an array: dense or sparse on the CPU, or on a GPU."""

import re
import sys
from typing import Any

import numpy as np

from cumulo.core.devices import is_on_gpu
from cumulo.core.errors import InputError
from cumulo.core.rows import Block
from cumulo.core.validation import check_shape, check_unmasked


def copy_to_host(values: Any) -> Any:
    """A GPU array as a NumPy array. Anything else is returned as it is."""
    return _import_gpu_engine().devices.to_numpy(values) if is_on_gpu(values) else values


def import_dlpack(values: Any) -> Any:
    """An array that offers only DLPack, as a view in NumPy or PyTorch. Anything else is returned as it is."""
    if not hasattr(type(values), "__dlpack__") or (hasattr(values, "shape") and hasattr(values, "__array__")):
        return values
    if is_on_gpu(values):
        return _import_gpu_engine().devices.to_tensor(values)
    return values if hasattr(values, "__array__") else np.from_dlpack(values)


def to_array(values: Any) -> Any:
    """A PyTorch tensor if `values` is on a GPU, and otherwise a NumPy array."""
    if is_on_gpu(values):
        return _import_gpu_engine().devices.to_tensor(values)
    return np.asarray(import_dlpack(values))


def is_sparse(values: Any) -> bool:
    # A sparse matrix implies that SciPy is imported already, so the command line avoids importing it.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values)


def check_device(device: str) -> None:
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)):
        raise InputError(f'device must be "auto", "cpu", "cuda" or "cuda:N", got {device!r}.')
    if device.startswith("cuda"):
        _import_gpu_engine()


def make_block(
    values: Any, weights: Any = None, groups: Any = None, *, device: str = "auto", first_row: int = 0
) -> Block:
    """A block over these rows. `device="auto"` computes where the data already is."""
    check_device(device)
    check_unmasked(values)
    check_unmasked(weights, "sample_weight")
    values = values if type(values) is np.ndarray or is_sparse(values) else to_array(values)
    check_shape(values.shape)
    if device.startswith("cuda") or (device == "auto" and is_on_gpu(values)):
        if is_sparse(values):
            raise InputError('Sparse input runs on the CPU only. Use device="cpu".')
        return _import_gpu_engine().block.GpuBlock(values, weights, groups, first_row, device=device)
    if is_on_gpu(values):
        raise InputError('X is on a GPU, but device is "cpu". Copy X to the host, or use device="auto".')
    weights, groups = copy_to_host(weights), copy_to_host(groups)
    if is_sparse(values):
        from cumulo.blocks.sparse import SparseBlock

        return SparseBlock(values, weights, groups, first_row)
    from cumulo.blocks.dense.block import DenseBlock

    return DenseBlock(values, weights, groups, first_row)


def make_subset_block(block: Block, indices: Any, weights: Any = None) -> Block:
    """A dense block of some of a block's rows, on the same device and in as few bytes."""
    from cumulo.blocks.dense.block import DenseBlock, EncodedRows

    if isinstance(block, DenseBlock) and isinstance(block.source, EncodedRows):
        return DenseBlock(block.source.select_rows(indices), weights)
    return make_block(block.gather_rows(indices), weights)


def _import_gpu_engine() -> Any:
    try:
        import cumulo.blocks.gpu.block
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "triton"):
            raise
        raise InputError(
            f'The GPU engine needs {error.name}. Install the gpu extra (pip install ".[gpu]" in a clone), '
            'or use device="cpu".'
        ) from error
    return cumulo.blocks.gpu
