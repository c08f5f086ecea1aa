"""Scores from tensor cores in float16, and what they prove about the true distances.

Rows and centres are rounded to float16 points x and c, in the transform's units. A score is
|x|^2/2 + |c|^2/2 - x.c in float32: half the squared distance D^2 between the rounded points.

Two errors separate a score from the true distance, and both are bounded from |x| and D alone, using
|c| <= |x| + D, so that one far centre loosens no other centre's bound:

* Arithmetic. Products of float16 numbers are exact, and each addition loses at most 2^-23 of the
  terms' total size, even where tensor cores truncate. With e = (d + 16) 2^-23, twice the score is
  within e (2.5 |x|^2 + 2 D^2) of D^2.
* Rounding the points. By the triangle inequality, D is off by at most the two points' displacements.
  A row's is measured. A centre's is at most `rounding * |c|`, with `rounding` the largest ratio
  measured on these centres, plus an allowance for subnormal numbers. It is also at most the largest
  displacement measured, which is the tighter bound unless some centre lies much farther out than the row.

Coordinates are clipped at `_LIMIT`. That never moves a centre away from a rounded row, so lower bounds
hold; there is no upper bound on the distance to a centre that may have been clipped.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import (
    INFINITY,
    Matrix,
    get_tile_indices,
    load_tile,
)
from cumulo.kernels.gpu.pruning import (
    DOWN,
    UP,
    AffineTransform,
)

_LIMIT = tl.constexpr(2.0**15)
CENTER_PADDING = tl.constexpr(256)  # each problem's centres are padded to a multiple of this


class Points(NamedTuple):
    """Rounded rows or centres, padded with columns of zeros."""

    coordinates: torch.Tensor  # (points, width) float16
    half_squares: torch.Tensor  # (points,) float32: |x|^2 / 2
    errors: torch.Tensor  # rows: (rows,) displacements; centres: (2,) `rounding`, the largest displacement
    width: tl.constexpr


class ErrorBounds(NamedTuple):
    """The most that a row's distances can be off by: a fixed part, and a part relative to the distance."""

    squared_fixed: tl.tensor  # of D^2, from arithmetic
    squared_relative: tl.tensor
    fixed: tl.tensor  # of D, from rounding the points
    relative: tl.tensor


@triton.jit
def _get_subnormal_error(points: Points) -> tl.tensor:
    return points.width**0.5 * 2.0**-24


@triton.jit
def get_problem_targets(targets: Points, k: tl.tensor) -> Points:
    first = tl.program_id(1).to(tl.int64) * tl.cdiv(k, CENTER_PADDING) * CENTER_PADDING
    coordinates, half_squares = targets.coordinates + first * targets.width, targets.half_squares + first
    return Points(coordinates, half_squares, targets.errors, targets.width)


@triton.jit(do_not_specialize=["n_rows"])
def round_points(
    matrix: Matrix,
    n_rows: tl.tensor,
    transform: AffineTransform,
    points: Points,
    ARE_CENTERS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Round rows, or each problem's `n_rows` centres, to float16, and measure the displacements."""
    first_row = tl.program_id(1) * n_rows
    output = get_problem_targets(points, n_rows)
    scale = tl.load(transform.scale)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        squared_errors = tl.zeros((ROWS, COLUMNS), tl.float64)
        for start in range(0, points.width, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)
            shift = tl.load(transform.shift + columns, columns < matrix.n_columns, other=0.0)
            exact = (load_tile(matrix, first_row + rows, valid, columns) - shift[None, :]) * scale
            rounded = tl.minimum(tl.maximum(exact.to(tl.float32), -_LIMIT), _LIMIT).to(tl.float16)
            kept = rounded.to(tl.float32).to(tl.float64)
            error = exact - kept
            if ARE_CENTERS:
                error = tl.where(tl.abs(exact) > _LIMIT, 0.0, error)
            squares += kept * kept
            squared_errors += error * error
            indices = output.coordinates + rows[:, None] * points.width + columns[None, :]
            tl.store(indices, rounded, valid[:, None] & (columns < points.width)[None, :])
        square = tl.sum(squares, 1).to(tl.float32)
        errors = tl.sqrt(tl.sum(squared_errors, 1).to(tl.float32)) * UP
        tl.store(output.half_squares + rows, square * 0.5, valid)
        if ARE_CENTERS:
            excess = tl.where(valid, errors - _get_subnormal_error(points), 0.0)
            ratios = tl.where(excess > 0, excess / tl.sqrt(tl.maximum(square, 2.0**-60)), 0.0)
            tl.atomic_max(points.errors, tl.max(ratios), sem="relaxed")
            tl.atomic_max(points.errors + 1, tl.max(tl.where(valid, errors, 0.0)), sem="relaxed")
        else:
            tl.store(points.errors + rows, errors, valid)


@triton.jit
def get_addresses(points: Points, rows: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Where the first columns of these points lie."""
    return points.coordinates + rows.to(tl.int64)[:, None] * points.width + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def compute_products(
    left: tl.tensor, row_tile: tl.tensor, right: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """The products of the points at two tiles of addresses. `row_tile` is the first step of `left`."""
    if row_tile.shape[1] == WIDTH:
        total = tl.dot(row_tile, tl.load(right).T)
    else:
        total = tl.zeros((left.shape[0], right.shape[0]), tl.float32)
        for start in range(0, WIDTH, row_tile.shape[1]):
            total = tl.dot(tl.load(left + start), tl.load(right + start).T, total)
    return total


@triton.jit
def get_arithmetic_error(points: Points) -> tl.tensor:
    return (points.width + 16) * 2.0**-23


@triton.jit
def compute_scores(
    left: tl.tensor,
    row_tile: tl.tensor,
    half_squares: tl.tensor,
    targets: Points,
    start: tl.tensor,
    CENTERS: tl.constexpr,
) -> tl.tensor:
    """Some rows' scores for the centres from `start` on."""
    indices = tl.arange(0, CENTERS)
    of_centers = tl.load(targets.half_squares + start + indices)
    right = get_addresses(targets, indices, row_tile.shape[1]) + tl.cast(start, tl.int64) * targets.width
    # Triton would fold a sum into the tensor cores' accumulator, which the bound doesn't allow for.
    return (
        of_centers[None, :] - compute_products(left, row_tile, right, targets.width) + half_squares[:, None]
    )


@triton.jit
def compute_error_bounds(
    points: Points, rows: tl.tensor, half_squares: tl.tensor, targets: Points
) -> ErrorBounds:
    e = get_arithmetic_error(points)
    length = tl.sqrt(2 * half_squares)
    rounding, largest = tl.load(targets.errors), tl.load(targets.errors + 1)
    uses_largest = largest < 2 * rounding * length
    relative = tl.where(uses_largest, 0.0, rounding) + (UP - 1)
    of_centers = tl.where(uses_largest, largest, 0.0) + relative * length + _get_subnormal_error(points)
    return ErrorBounds(
        5 * e * half_squares, 2 * e, (tl.load(points.errors + rows) + of_centers) * UP, relative
    )


@triton.jit
def compute_upper_bound(scores: tl.tensor, half_squares: tl.tensor, error_bounds: ErrorBounds) -> tl.tensor:
    """An upper bound on the true distance."""
    squared_distances = 2 * tl.maximum(scores, 0.0) + error_bounds.squared_fixed
    distances = tl.sqrt(squared_distances / tl.maximum(1 - error_bounds.squared_relative, 0.0))
    unclipped = tl.sqrt(2 * half_squares) + distances < _LIMIT * DOWN
    return tl.where(unclipped, distances * (1 + error_bounds.relative) + error_bounds.fixed, INFINITY)


@triton.jit
def compute_lower_bound(scores: tl.tensor, error_bounds: ErrorBounds) -> tl.tensor:
    """A lower bound on the true distance."""
    squared_distances = tl.maximum(2 * scores - error_bounds.squared_fixed, 0.0) / (
        1 + error_bounds.squared_relative
    )
    return tl.sqrt(squared_distances) * (1 - error_bounds.relative) - error_bounds.fixed


@triton.jit
def compute_score_threshold(distances: tl.tensor, error_bounds: ErrorBounds) -> tl.tensor:
    """A centre that scores more than this is farther than these distances."""
    rounded = (distances + error_bounds.fixed) / (1 - error_bounds.relative)
    return (rounded * rounded * (1 + error_bounds.squared_relative) + error_bounds.squared_fixed) * (0.5 * UP)
