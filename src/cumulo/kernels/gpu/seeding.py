"""Greedy k-means++. A row's potential is its weight times its squared distance to the nearest centre so far.

The screen finds the few rows that a candidate centre may be nearer to, and only those are measured.
"""

import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import INFINITY, Matrix, get_tile_indices, sum_squares_unordered
from cumulo.kernels.gpu.points import Points, compute_products, get_addresses, get_arithmetic_error
from cumulo.kernels.gpu.pruning import (
    TINY,
    UP,
    AffineTransform,
    WorkList,
    append_rows,
    load_listed_rows,
    to_scaled_distance,
)

# Gains are added as integers, in parts of the total potential, so that their order doesn't matter.
GAIN_UNITS = tl.constexpr(2.0**61)


@triton.jit(do_not_specialize=["n_rows"])
def sum_segments(potentials: tl.tensor, n_rows: tl.tensor, totals: tl.tensor, ROWS: tl.constexpr) -> None:
    """Write the potential of each program's segment of rows."""
    length = tl.cdiv(n_rows, tl.num_programs(0))
    first = tl.program_id(0).to(tl.int64) * length
    total = tl.zeros((ROWS,), tl.float64)
    for start in range(0, length, ROWS):
        indices = start + tl.arange(0, ROWS)
        total += tl.load(
            potentials + first + indices, (indices < length) & (first + indices < n_rows), other=0.0
        )
    tl.store(totals + tl.program_id(0), tl.sum(total))


@triton.jit
def _locate(
    potentials: tl.tensor, length: tl.tensor, target: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The last index with a positive potential and a prefix sum <= `target`, and that prefix sum."""
    found = 0
    before = tl.zeros((), tl.float64)
    passed = before
    for start in range(0, length, ROWS):
        indices = start + tl.arange(0, ROWS)
        potential = tl.load(potentials + indices, indices < length, other=0.0)
        earlier = tl.load(potentials + indices - 1, (indices > start) & (indices < length), other=0.0)
        sums = passed + tl.cumsum(earlier)
        reached = (potential > 0) & (sums <= target)
        found = tl.maximum(found, tl.max(tl.where(reached, indices, 0)))
        before = tl.maximum(before, tl.max(tl.where(reached, sums, 0.0)))
        passed += tl.sum(potential)
    return found, before


@triton.jit(do_not_specialize=["n_rows", "n_segments"])
def sample_candidates(
    potentials: tl.tensor,
    n_rows: tl.tensor,
    totals: tl.tensor,
    n_segments: tl.tensor,
    total: tl.tensor,
    draws: tl.tensor,
    candidates: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Turn each program's uniform draw into a row, in proportion to potential."""
    target = tl.load(draws + tl.program_id(0)) * tl.load(total)
    segment, before = _locate(totals, n_segments, target, ROWS)
    length = tl.cdiv(n_rows, n_segments)
    first = segment * length
    index, _ = _locate(
        potentials + first, tl.minimum(length, n_rows - first), tl.maximum(target - before, 0.0), ROWS
    )
    tl.store(candidates + tl.program_id(0), first + index)


@triton.jit(do_not_specialize=["n_rows", "candidate_count"])
def list_nearby_rows(
    points: Points,
    n_rows: tl.tensor,
    transform: AffineTransform,
    weights: tl.tensor,
    potentials: tl.tensor,
    candidates: tl.tensor,
    candidate_count: tl.tensor,
    nearby: WorkList,
    ROWS: tl.constexpr,
    CANDIDATES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """List the rows that some candidate may be nearer to than their nearest centre is."""
    candidate_rows = tl.load(candidates + tl.minimum(tl.arange(0, CANDIDATES), candidate_count - 1))
    shrink = 1 - get_arithmetic_error(points)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        rows = tl.where(valid, rows, 0)
        left = get_addresses(points, rows, COLUMNS)
        dots = compute_products(
            left, tl.load(left), get_addresses(points, candidate_rows, COLUMNS), points.width
        )
        half_squares = (
            tl.load(points.half_squares + rows)[:, None]
            + tl.load(points.half_squares + candidate_rows)[None, :]
        )
        rounded = tl.sqrt(2 * tl.maximum(half_squares * shrink - dots, 0.0))
        least = tl.min(rounded - tl.load(points.errors + candidate_rows)[None, :] * UP, 1)
        squared_distances = tl.load(potentials + rows)
        valid &= squared_distances > 0
        if weights is not None:
            squared_distances /= tl.where(valid, tl.load(weights + rows), 1.0)
        radius = (
            to_scaled_distance(squared_distances, transform) + tl.load(points.errors + rows)
        ) * UP + TINY
        append_rows(nearby, rows, valid & ~(least > radius))


@triton.jit
def _compute_potentials(
    matrix: Matrix,
    weights: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    center: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """The potentials that these rows would have if the row `center` were their nearest centre."""
    squared_distances = sum_squares_unordered(
        matrix, rows, valid, matrix, tl.full(rows.shape, 0, tl.int64) + center, COLUMNS
    )
    return squared_distances if weights is None else squared_distances * tl.load(weights + rows)


@triton.jit(do_not_specialize=["candidate_count"])
def sum_gains(
    matrix: Matrix,
    weights: tl.tensor,
    potentials: tl.tensor,
    total: tl.tensor,
    candidates: tl.tensor,
    candidate_count: tl.tensor,
    nearby: WorkList,
    gains: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add up how much potential each candidate would take away as a centre, in `GAIN_UNITS` of the total."""
    length = tl.load(nearby.length)
    whole = tl.where(tl.load(total) > 0, tl.load(total), 1.0)
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(nearby, length, tile, ROWS)
        old = tl.load(potentials + rows, valid, other=0.0)
        for candidate in range(candidate_count):
            new = _compute_potentials(matrix, weights, rows, valid, tl.load(candidates + candidate), COLUMNS)
            gain = tl.sum((tl.where(new < old, old - new, 0.0) / whole * GAIN_UNITS).to(tl.int64))
            tl.atomic_add(gains + candidate, gain, gain > 0, sem="relaxed")


@triton.jit
def update_potentials(
    matrix: Matrix,
    weights: tl.tensor,
    potentials: tl.tensor,
    center: tl.tensor,
    nearby: WorkList,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Make a row a centre."""
    length = tl.load(nearby.length)
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(nearby, length, tile, ROWS)
        new = _compute_potentials(matrix, weights, rows, valid, tl.load(center), COLUMNS)
        tl.store(potentials + rows, new, valid & (new < tl.load(potentials + rows)))


@triton.jit(do_not_specialize=["n_rows", "k", "n_trials"])
def seed_problems(
    matrix: Matrix,
    n_rows: tl.tensor,
    weights: tl.tensor,
    draws: tl.tensor,
    k: tl.tensor,
    n_trials: tl.tensor,
    potentials: tl.tensor,
    centers: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Run all k steps for the program's own problem of `n_rows`, and write the rows that become centres.

    All problems share the (n_rows,) `weights`, which each one's `potentials` start as.
    """
    problem = tl.program_id(0).to(tl.int64)
    first_row = problem * n_rows
    own_potentials = potentials + first_row
    total = tl.zeros((), tl.float64)
    for start in range(0, n_rows, ROWS):
        indices = start + tl.arange(0, ROWS)
        total += tl.sum(tl.load(weights + indices, indices < n_rows, other=0.0))
    for step in range(k):
        best_row, best_total = first_row, tl.full((), INFINITY, tl.float64)
        for trial in range(tl.where(step == 0, 1, n_trials)):
            draw = tl.load(draws + (problem * k + step) * n_trials + trial)
            row = first_row + _locate(own_potentials, n_rows, draw * total, 1024)[0]
            remaining = _sum_potentials(matrix, n_rows, weights, potentials, row, step, False, ROWS, COLUMNS)
            best_row = tl.where(remaining < best_total, row, best_row)
            best_total = tl.minimum(best_total, remaining)
        tl.store(centers + problem * k + step, best_row)
        total = _sum_potentials(matrix, n_rows, weights, potentials, best_row, step, True, ROWS, COLUMNS)
        tl.debug_barrier()  # other threads read these potentials in the next step


@triton.jit
def _sum_potentials(
    matrix: Matrix,
    n_rows: tl.tensor,
    weights: tl.tensor,
    potentials: tl.tensor,
    center: tl.tensor,
    step: tl.tensor,
    STORE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """The total potential of the program's problem once the row `center` is a centre."""
    totals = tl.zeros((ROWS,), tl.float64)
    for start in range(0, n_rows, ROWS):
        indices = start + tl.arange(0, ROWS)
        rows, valid = tl.program_id(0).to(tl.int64) * n_rows + indices, indices < n_rows
        new = _compute_potentials(matrix, None, rows, valid, center, COLUMNS)
        new *= tl.load(weights + indices, valid, other=0.0)
        lowest = tl.minimum(new, tl.load(potentials + rows, valid & (step > 0), other=INFINITY))
        if STORE:
            tl.store(potentials + rows, lowest, valid)
        totals += lowest
    return tl.sum(totals)
