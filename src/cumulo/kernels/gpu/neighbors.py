"""The two passes of finding several nearest centres: lower bounds for all, and distances for a few."""

import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import Matrix, get_tile_indices, sum_squares_in_order
from cumulo.kernels.gpu.points import (
    ErrorBounds,
    Points,
    compute_error_bounds,
    compute_lower_bound,
    compute_scores,
    get_addresses,
)
from cumulo.kernels.gpu.pruning import DOWN, HUGE, TINY


@triton.jit(do_not_specialize=["n_listed", "k"])
def compute_lower_bounds(
    points: Points,
    listed_rows: tl.tensor,
    n_listed: tl.tensor,
    targets: Points,
    k: tl.tensor,
    lower_bounds: tl.tensor,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write (n_listed, k) strict lower bounds on the distances, in the transform's units."""
    for tile in range(tl.program_id(0), tl.cdiv(n_listed, ROWS), tl.num_programs(0)):
        indices, valid = get_tile_indices(tile, n_listed, ROWS)
        rows = tl.load(listed_rows + indices, valid, other=0)
        half_squares = tl.load(points.half_squares + rows)
        by_row = compute_error_bounds(points, rows, half_squares, targets)
        error_bounds = ErrorBounds(
            by_row.squared_fixed[:, None],
            by_row.squared_relative,
            by_row.fixed[:, None],
            by_row.relative[:, None],
        )
        left = get_addresses(points, rows, COLUMNS)
        row_tile = tl.load(left)
        for start in range(0, k, CENTERS):
            scores = compute_scores(left, row_tile, half_squares, targets, start, CENTERS)
            bounds = tl.minimum(compute_lower_bound(scores, error_bounds), HUGE) * DOWN - TINY
            labels = (start + tl.arange(0, CENTERS))[None, :]
            tl.store(lower_bounds + indices[:, None] * k + labels, bounds, valid[:, None] & (labels < k))


@triton.jit(do_not_specialize=["n_pairs", "n_candidates"])
def compute_candidate_distances(
    matrix: Matrix,
    listed_rows: tl.tensor,
    centers: Matrix,
    candidates: tl.tensor,
    n_pairs: tl.tensor,
    n_candidates: tl.tensor,
    squared_distances: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    """Write each listed row's squared distances to its `n_candidates` centres, summed in column order."""
    for tile in range(tl.program_id(0), tl.cdiv(n_pairs, PAIRS), tl.num_programs(0)):
        pairs, valid = get_tile_indices(tile, n_pairs, PAIRS)
        rows = tl.load(listed_rows + pairs // n_candidates, valid, other=0)
        labels = tl.load(candidates + pairs, valid, other=0)
        tl.store(
            squared_distances + pairs,
            sum_squares_in_order(matrix, rows, valid, centers, labels, valid),
            valid,
        )
