"""The extremes of a block's values, and the affine transform under which float16 represents them well."""

import math
from typing import NamedTuple

import torch

from cumulo.kernels.gpu.launch import Launch, choose_row_tile, count_programs
from cumulo.kernels.gpu.matrix import Matrix, scan_extremes
from cumulo.kernels.gpu.pruning import AffineTransform

_SAMPLE_ROWS = 255
# A typical row's largest coordinate after the transform. Float16 keeps full precision down to 2^-14, and
# coordinates are clipped at 2^15.
_TYPICAL_EXPONENT = -3


class Extremes(NamedTuple):
    """Of absolute values. A NaN counts as infinite."""

    largest: float
    smallest: float  # leaving out zeros; infinite if there is nothing else


def find_extremes(matrix: Matrix) -> Extremes:
    values = matrix.start
    tile = choose_row_tile(values.shape[1])
    programs = count_programs(values.device, len(values), tile["ROWS"])
    found = values.new_empty((programs, 2), dtype=torch.float64)
    Launch(scan_extremes, programs, matrix, len(values), found, **tile)()
    largest, negated_smallest = found.amax(0).tolist()
    return Extremes(largest, -negated_smallest)


def gather_rows(matrix: Matrix, indices: torch.Tensor | slice) -> torch.Tensor:
    """These rows, as the kernels load them."""
    values = matrix.start[indices]
    return values if matrix.row_scales is None else values * matrix.row_scales[indices, None]


def choose_transform(matrix: Matrix, magnitude: float) -> tuple[AffineTransform, float]:
    """A transform from the medians of a few rows, and its scale. It decides speed, never a label."""
    sample = gather_rows(matrix, slice(None, None, -(-len(matrix.start) // _SAMPLE_ROWS))).double()
    middle = len(sample) // 2
    shift = sample.sort(0).values[middle]
    deviations = (sample - shift).abs_()
    # Unshifted, float16 values and small integers round to themselves.
    shift = shift * (shift.abs() * 2 > deviations.sort(0).values[middle])
    sizes = sorted(size for size in deviations.amax(1).tolist() if size > 0)
    typical = sizes[len(sizes) // 2] if sizes else magnitude
    scale = get_power_of_two(_TYPICAL_EXPONENT - math.frexp(typical)[1])
    return AffineTransform(shift, shift.new_full((1,), scale)), scale


def get_power_of_two(exponent: int) -> float:
    """2 to this power, held where float64 also has its inverse."""
    return math.ldexp(1, min(max(exponent, -1022), 1022))
