"""The float16 copies of rows and centres that the screen reads."""

import torch
import triton.language as tl

from cumulo.kernels.gpu.launch import Launch, choose_row_tile, count_programs, round_up_to_power_of_two
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.points import CENTER_PADDING, Points, round_points
from cumulo.kernels.gpu.pruning import AffineTransform

MAX_RESIDENT_WIDTH = 128  # rows up to this width stay on the chip while all centres pass
_WIDE_STEP = 64
_PADDING_SCORE = 1e30


def round_rows(matrix: Matrix, transform: AffineTransform) -> Points:
    n_rows, d = matrix.start.shape
    width = round_up_to_power_of_two(d, 16) if d <= MAX_RESIDENT_WIDTH else -(-d // _WIDE_STEP) * _WIDE_STEP
    half_squares, errors = (matrix.start.new_empty(n_rows, dtype=torch.float32) for _ in range(2))
    coordinates = matrix.start.new_empty((n_rows, width), dtype=torch.float16)
    points = Points(coordinates, half_squares, errors, tl.constexpr(width))
    tile = choose_row_tile(width, 1024)
    programs = count_programs(coordinates.device, n_rows, tile["ROWS"])
    Launch(round_points, programs, matrix, n_rows, transform, points, ARE_CENTERS=False, **tile)()
    return points


def bind_center_rounding(
    centers: torch.Tensor,
    transform: AffineTransform,
    points: Points,
    errors: torch.Tensor,
    problem_count: int = 1,
) -> tuple[Points, Launch]:
    """Buffers for the rounded `centers`, and the launch that fills them. It needs `errors` to be zero."""
    k, width = len(centers) // problem_count, points.width.value
    size = problem_count * (k + -k % CENTER_PADDING.value)
    half_squares = points.half_squares.new_full((size,), _PADDING_SCORE)
    targets = Points(points.coordinates.new_zeros((size, width)), half_squares, errors, points.width)
    tile = choose_row_tile(width, 512)
    programs = count_programs(centers.device, k, tile["ROWS"], problem_count=problem_count)
    arguments = Matrix.from_tensor(centers), k, transform, targets
    return targets, Launch(
        round_points, programs, *arguments, ARE_CENTERS=True, problem_count=problem_count, **tile
    )


def get_column_step(points: Points) -> int:
    return points.width.value if points.width.value <= MAX_RESIDENT_WIDTH else _WIDE_STEP
