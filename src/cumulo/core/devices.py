"""Telling where an array of any library is stored, without importing that library."""

from typing import Any

DLPACK_CUDA, DLPACK_CUDA_MANAGED = 2, 13


def is_on_gpu(values: Any) -> bool:
    # Look on the type, because a data frame exposes its columns as attributes.
    if hasattr(type(values), "is_cuda"):
        return bool(values.is_cuda)
    if hasattr(type(values), "__dlpack_device__"):
        try:
            return values.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED)
        except (TypeError, BufferError):  # a type that DLPack can't describe, such as Arrow's text
            return False
    return get_cuda_interface(values) is not None


def get_cuda_interface(values: Any) -> dict[str, Any] | None:
    """The array's `__cuda_array_interface__`. JAX raises `AttributeError` for the CPU and for bfloat16."""
    interface = getattr(values, "__cuda_array_interface__", None)
    return interface if isinstance(interface, dict) else None
