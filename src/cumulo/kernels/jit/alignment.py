"""Arrays that start on a cache line. NumPy's start on 16 bytes, where each wide load spans two lines."""

import math
from typing import Any

import numpy as np

_CACHE_LINE_BYTES = 64


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Allocate a zero-filled array."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE_BYTES)
