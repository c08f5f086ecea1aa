"""Skipping the rows whose label can't have changed.

Each row keeps its margin: a lower bound on how much farther every other centre is than its own. When
centres move, the margin shrinks by at most the own centre's move plus the largest move (Hamerly, 2010).
Margins and moves are float32 in the transform's units, rounded to the safe side.

Rows join the work lists in no fixed order. No result depends on that order.

The rows may be several independent problems of `n_rows` each. Problem p owns the k centres from p k on, and
its own segment of each work list.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import INFINITY, Matrix, get_tile_indices, load_column, load_tile

# Factors that outweigh the rounding of a few float32 operations, approximate square roots included.
UP = tl.constexpr(1 + 2.0**-20)
DOWN = tl.constexpr(1 - 2.0**-20)
TINY = tl.constexpr(1e-30)
HUGE = tl.constexpr(1e30)


class AffineTransform(NamedTuple):
    """Units in which a typical row is small: `(row - shift) * scale`, with a power of two as scale."""

    shift: torch.Tensor  # (d,) float64
    scale: torch.Tensor  # (1,) float64


class Bounds(NamedTuple):
    labels: torch.Tensor  # (rows,) int32
    margins: torch.Tensor  # (rows,) float32
    moves: torch.Tensor  # (k,) float32: each centre's, since the last pass
    largest_move: torch.Tensor  # (1,) float32


class WorkList(NamedTuple):
    rows: torch.Tensor  # (rows,) int32
    length: torch.Tensor  # (problems,) int32


class Changes(NamedTuple):
    """The rows that changed cluster in this pass."""

    rows: torch.Tensor
    length: torch.Tensor
    old_labels: torch.Tensor


@triton.jit
def get_problem_list(work: WorkList, n_rows: tl.tensor) -> WorkList:
    return WorkList(work.rows + tl.program_id(1) * n_rows, work.length + tl.program_id(1))


@triton.jit
def append_rows(work: WorkList, rows: tl.tensor, selected: tl.tensor) -> tl.tensor:
    """Add the selected rows to a list, and return their indices in it."""
    flags = selected.to(tl.int32)
    count = tl.sum(flags)
    indices = tl.atomic_add(work.length, count, mask=count > 0, sem="relaxed") + tl.cumsum(flags) - flags
    tl.store(work.rows + indices, rows.to(tl.int32), selected)
    return indices


@triton.jit
def load_listed_rows(
    work: WorkList, length: tl.tensor, tile: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """One tile of a list's rows, and which of them exist. The others are row 0."""
    indices, valid = get_tile_indices(tile, length, ROWS)
    return tl.load(work.rows + indices, valid, other=0), valid


@triton.jit
def commit_labels(
    bounds: Bounds, changes: Changes, rows: tl.tensor, valid: tl.tensor, labels: tl.tensor
) -> None:
    """Give rows their labels, and list those that changed."""
    old_labels = tl.load(bounds.labels + rows, valid, other=0)
    changed = valid & (labels != old_labels)
    tl.store(changes.old_labels + append_rows(changes, rows, changed), old_labels, changed)
    tl.debug_barrier()  # several threads may hold one row, and all must have read its old label
    tl.store(bounds.labels + rows, labels, changed)


@triton.jit
def to_scaled_distance(squared_distances: tl.tensor, transform: AffineTransform) -> tl.tensor:
    """A float64 squared distance as a float32 distance in the transform's units."""
    return (tl.sqrt(squared_distances) * tl.load(transform.scale)).to(tl.float32)


@triton.jit
def compute_margin(own: tl.tensor, other: tl.tensor) -> tl.tensor:
    """The margin, given an upper bound on the own distance and a lower bound on all others."""
    return tl.minimum(other, HUGE) * DOWN - (own * UP + TINY)


@triton.jit(do_not_specialize=["k"])
def measure_moves(
    centers: Matrix,
    previous: Matrix,
    k: tl.tensor,
    transform: AffineTransform,
    bounds: Bounds,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write how far each centre lies from `previous`, and copy it there."""
    for tile in range(tl.program_id(0), tl.cdiv(k, ROWS), tl.num_programs(0)):
        labels, valid = get_tile_indices(tile, k, ROWS)
        squared_distances = tl.zeros((ROWS, COLUMNS), tl.float64)
        for start in range(0, centers.n_columns, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)
            values = load_tile(centers, labels, valid, columns)
            step = values - load_tile(previous, labels, valid, columns)
            squared_distances += step * step
            tl.debug_barrier()  # several threads may hold one value, and all must have read it
            offsets = labels[:, None] * centers.n_columns + columns[None, :]
            tl.store(
                previous.start + offsets, values, valid[:, None] & (columns < centers.n_columns)[None, :]
            )
        squared_moves = tl.sum(squared_distances, 1)
        moves = tl.where(
            squared_moves > 0, tl.minimum(to_scaled_distance(squared_moves, transform), HUGE) * UP + TINY, 0.0
        )
        tl.store(bounds.moves + labels, moves, valid)
        tl.atomic_max(bounds.largest_move, tl.max(moves), sem="relaxed")


@triton.jit
def list_expired(n_rows: tl.tensor, bounds: Bounds, expired: WorkList, ROWS: tl.constexpr) -> None:
    """Shrink every margin by the centres' moves, and list the rows that have none left.

    `n_rows` is specialized, since loads are vectorized only if it is known to be a multiple of 16.
    """
    largest_move, own_list = tl.load(bounds.largest_move), get_problem_list(expired, n_rows)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        indices = tile * ROWS + tl.arange(0, ROWS)
        rows, valid = tl.program_id(1) * n_rows + indices, indices < n_rows
        own_moves = tl.load(bounds.moves + tl.load(bounds.labels + rows, valid, other=0))
        margins = (tl.load(bounds.margins + rows, valid, other=0.0) - (own_moves + largest_move)) * DOWN
        tl.store(bounds.margins + rows, margins, valid)
        append_rows(own_list, rows, valid & ~(margins > 0))


@triton.jit(do_not_specialize=["n_rows", "k"])
def label_directly(
    matrix: Matrix,
    n_rows: tl.tensor,
    centers: Matrix,
    k: tl.tensor,
    transform: AffineTransform,
    bounds: Bounds,
    expired: WorkList,
    changes: Changes,
    ROWS: tl.constexpr,
) -> None:
    """Label the expired rows in float64. For a few columns, this replaces the screen."""
    own_list, first_label = get_problem_list(expired, n_rows), tl.program_id(1) * k
    length = tl.load(own_list.length)
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(own_list, length, tile, ROWS)
        point = ()
        for column in tl.static_range(matrix.n_columns):
            point += (load_column(matrix, rows, valid, column),)  # type: ignore[assignment]
        labels = tl.zeros((ROWS,), tl.int32) + first_label
        best = tl.full((ROWS,), INFINITY, tl.float64)
        second = best
        for label in range(first_label, first_label + k):
            squared_distances = tl.zeros((ROWS,), tl.float64)
            for column in tl.static_range(matrix.n_columns):
                difference = point[column] - tl.load(centers.start + label * matrix.n_columns + column)
                squared_distances += difference * difference
            labels, best, second = update_two_nearest(
                labels, best, second, label, squared_distances, squared_distances < best
            )
        tl.store(
            bounds.margins + rows,
            compute_margin(to_scaled_distance(best, transform), to_scaled_distance(second, transform)),
            valid,
        )
        commit_labels(bounds, changes, rows, valid, labels)


@triton.jit
def update_two_nearest(
    labels: tl.tensor,
    best: tl.tensor,
    second: tl.tensor,
    candidates: tl.tensor,
    squared_distances: tl.tensor,
    is_nearer: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """The nearest centre and the two least squared distances, after one more candidate."""
    loser = tl.where(is_nearer, best, squared_distances)
    second = tl.where(loser < second, loser, second)
    return tl.where(is_nearer, candidates, labels), tl.where(is_nearer, squared_distances, best), second
