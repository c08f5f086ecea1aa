"""One scan of an array for its extremes and for non-finite values."""

import numpy as np

from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    LANES,
    Vector,
    fma,
    load,
    maximum,
    minimum,
    read,
    reduce_min,
    reduce_sum,
    splat,
)
from cumulo.kernels.jit.workers import parallel_kernel

CHUNK_SIZE = 8192  # values


@parallel_kernel
def find_extremes(start: int, stop: int, values: np.ndarray, out: np.ndarray) -> None:
    """Write minus the lowest value of each chunk, and the highest, which is NaN unless all are finite."""
    lanes = LANES * 4 // values.itemsize
    for chunk in range(start, stop):
        index, end = chunk * CHUNK_SIZE, min((chunk + 1) * CHUNK_SIZE, values.size)
        first = splat(read(values, index))
        extremes = other_extremes = (first, first, first * 0)
        while index + 2 * lanes <= end:
            extremes, other_extremes = (
                _accumulate_extremes(extremes, load(values, index)),
                _accumulate_extremes(other_extremes, load(values, index + lanes)),
            )
            index += 2 * lanes
        while index < end:
            extremes = _accumulate_extremes(extremes, splat(read(values, index)))
            index += 1
        lowest, negated_highest = (
            reduce_min(minimum(extremes[0], other_extremes[0])),
            reduce_min(0 - maximum(extremes[1], other_extremes[1])),
        )
        zero_or_nan = reduce_sum(extremes[2] + other_extremes[2])
        out[chunk, 0], out[chunk, 1] = -lowest, zero_or_nan - negated_highest


@inline_kernel
def _accumulate_extremes(
    extremes: tuple[Vector, Vector, Vector], values: Vector
) -> tuple[Vector, Vector, Vector]:
    """Update the minimum, the maximum, and a sum that stays 0 while the values are finite."""
    return minimum(extremes[0], values), maximum(extremes[1], values), fma(values, 0, extremes[2])
