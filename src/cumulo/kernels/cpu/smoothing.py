"""The dual and primal steps of total-variation denoising (Chambolle and Pock, 2011) in any dimension.

The image is flattened in C order inside a border of excluded pixels, so the next pixel along an axis is at
a constant offset. Both steps work on ranges of rows along the last axis.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import read, write
from cumulo.kernels.jit.workers import parallel_kernel


class Grid(NamedTuple):
    included: np.ndarray  # (rows, width) float32: 1 or 0
    strides: np.ndarray  # (axes,) int64: the offset of the next pixel along each axis, largest first
    scales: np.ndarray  # (axes,) float32: the smallest pixel spacing divided by each axis's


class State(NamedTuple):
    """All float32."""

    noisy: np.ndarray  # (channels, pixels)
    primal: np.ndarray  # (channels, pixels): the denoised image
    extrapolated: np.ndarray  # (channels, pixels): `primal` plus momentum times its last change
    dual: np.ndarray  # (channels, axes, pixels): paired with the forward differences


@inline_kernel
def _find_row_offset(grid: Grid, row: int) -> int:
    """Rows are counted from the end of the first axis's border, so every neighbour is inside the array."""
    return grid.strides[0] + row * grid.included.shape[1]


@parallel_kernel
def update_dual(
    start: int, stop: int, grid: Grid, state: State, step_size: float, buffer: np.ndarray
) -> None:
    """Add `step_size` times the gradient to the dual, and project it onto the unit ball.

    The channels share the projection, so that an edge has the same position in all of them. `buffer` holds
    one row.
    """
    (channel_count, axis_count, size), width = state.dual.shape, len(buffer)
    one = np.float32(1)
    for row in range(start, stop):
        first = _find_row_offset(grid, row)
        for x in range(width):
            write(buffer, x, 0)
        for field in range(channel_count * axis_count):
            channel, axis = divmod(field, axis_count)
            stride, rate = grid.strides[axis], np.float32(step_size) * grid.scales[axis]
            source, target = channel * size + first, field * size + first
            for x in range(width):
                difference = read(state.extrapolated, source + x + stride) - read(
                    state.extrapolated, source + x
                )
                both_included = read(grid.included, first + x) * read(grid.included, first + x + stride)
                dual = read(state.dual, target + x) + rate * both_included * difference
                write(state.dual, target + x, dual)
                write(buffer, x, read(buffer, x) + dual * dual)
        for x in range(width):
            write(buffer, x, one / np.sqrt(max(read(buffer, x), one)))
        for field in range(channel_count * axis_count):
            target = field * size + first
            for x in range(width):
                write(state.dual, target + x, read(state.dual, target + x) * read(buffer, x))


@parallel_kernel
def update_primal(
    start: int, stop: int, grid: Grid, state: State, step_size: float, momentum: float, buffer: np.ndarray
) -> None:
    """Move each pixel toward its noisy value plus the divergence of the dual. `buffer` holds one row."""
    (channel_count, axis_count, size), width = state.dual.shape, len(buffer)
    rate, extrapolation = np.float32(step_size / (1 + step_size)), np.float32(momentum)
    for row in range(start, stop):
        first = _find_row_offset(grid, row)
        for channel in range(channel_count):
            target = channel * size + first
            for x in range(width):
                write(buffer, x, read(state.noisy, target + x) - read(state.primal, target + x))
            for axis in range(axis_count):
                stride, scale = grid.strides[axis], grid.scales[axis]
                source = (channel * axis_count + axis) * size + first
                for x in range(width):
                    difference = read(state.dual, source + x) - read(state.dual, source + x - stride)
                    write(buffer, x, read(buffer, x) + scale * difference)
            for x in range(width):
                change = rate * read(buffer, x)
                primal = read(state.primal, target + x) + change
                write(state.primal, target + x, primal)
                write(state.extrapolated, target + x, primal + extrapolation * change)
