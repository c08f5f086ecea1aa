"""Bounds on distances, and the centres that they are valid for."""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.exact import are_rows_equal, compute_squared_distance
from cumulo.kernels.cpu.screen import (
    AffineTransform,
    Panels,
    decode_squared_lower,
    decode_squared_upper,
    pack_center,
)
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import Vector, read, sqrt, write
from cumulo.kernels.jit.workers import parallel_kernel

# Bounds are rounded outward.
ROUND_UP, ROUND_DOWN = 1 + 2.0**-21, 1 - 2.0**-21
_MIN_BOUND, MAX_BOUND = 2.0**-60, 2.0**60


class Layout(NamedTuple):
    """The slot and group of each centre. Label k marks a row that has no label yet."""

    center_of: np.ndarray  # (slots,) int32; the slots from k on are unused
    group_of: np.ndarray  # (k + 1,) int32
    group_size: int  # in slots
    slot_mask: int  # the bits of a key that hold the slot


class Centers(NamedTuple):
    """The centres that the bounds are valid for."""

    values: np.ndarray  # (k, d) float64
    shifts: np.ndarray  # (k + LANES,) float32: the length of each one's last move, in transformed units
    group_shifts: np.ndarray  # (groups,) float32: the largest shift in each group
    layout: Layout
    panels: Panels


class Bounds(NamedTuple):
    """Distances in transformed units, in whole batches. Padding has a NaN upper bound, so is never active."""

    labels: np.ndarray  # (batches * BATCH,) int32
    upper: np.ndarray  # (batches * BATCH,) float32
    lower: np.ndarray  # (batches, groups, BATCH) float32


@parallel_kernel
def update_centers(
    start: int, stop: int, new: np.ndarray, transform: AffineTransform, centers: Centers
) -> None:
    """Copy and pack the new centres of a range of groups, and record how far each moved."""
    (k, d), layout, panels = new.shape, centers.layout, centers.panels
    for group in range(start, stop):
        max_shift = 0.0
        for slot in range(group * layout.group_size, min((group + 1) * layout.group_size, k)):
            center, shift = read(layout.center_of, slot), 0.0
            if not are_rows_equal(new, center, centers.values, center):
                squared_shift = compute_squared_distance(new, center, centers.values, center)
                shift = compute_exact_upper_bound(squared_shift, transform)
                pack_center(transform, new, center, panels, panels.quantization, slot)
                for index in range(center * d, (center + 1) * d):
                    write(centers.values, index, read(new, index))
            write(centers.shifts, center, shift)
            max_shift = max(max_shift, shift)
        write(centers.group_shifts, group, max_shift)


@inline_kernel
def compute_lower_bounds(keys: Vector, slot_mask: int) -> Vector:
    return sqrt(decode_squared_lower(keys, slot_mask)) * ROUND_DOWN


@inline_kernel
def compute_upper_bounds(keys: Vector, slot_mask: int, margins: Vector, slack: float) -> Vector:
    return sqrt(decode_squared_upper(keys, slot_mask, margins, slack)) * ROUND_UP


@inline_kernel
def compute_exact_lower_bound(squared_distance: float, transform: AffineTransform) -> float:
    """`squared_distance` is a float64 result in the rows' own units."""
    return min(np.sqrt(squared_distance) * transform.scale * ROUND_DOWN - _MIN_BOUND, MAX_BOUND)


@inline_kernel
def compute_exact_upper_bound(squared_distance: float, transform: AffineTransform) -> float:
    return np.sqrt(squared_distance) * transform.scale * ROUND_UP + _MIN_BOUND
