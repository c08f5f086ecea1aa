"""Labelling in float64 the rows that the screen left ambiguous.

Most have only two candidates, which the screen names. The others are screened again for all of theirs.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import (
    INFINITY,
    Matrix,
    is_near_tie,
    sum_squares_in_order,
    sum_squares_to_pair,
    sum_squares_unordered,
)
from cumulo.kernels.gpu.points import (
    Points,
    compute_error_bounds,
    compute_score_threshold,
    compute_scores,
    get_addresses,
    get_problem_targets,
)
from cumulo.kernels.gpu.pruning import (
    TINY,
    UP,
    AffineTransform,
    Bounds,
    Changes,
    WorkList,
    append_rows,
    commit_labels,
    compute_margin,
    get_problem_list,
    load_listed_rows,
    to_scaled_distance,
    update_two_nearest,
)
from cumulo.kernels.gpu.screen import AmbiguousRows

WORD = tl.constexpr(64)  # centres to a word of candidate flags


class CandidateMasks(NamedTuple):
    """Each program's buffer for its rows' candidates: the words that have a flag set."""

    words: torch.Tensor  # (programs, ROWS, words a row) int64
    starts: torch.Tensor  # the same shape, int32: the centre that a word's lowest bit stands for


@triton.jit(do_not_specialize=["n_rows", "k"])
def refine_pairs(
    matrix: Matrix,
    n_rows: tl.tensor,
    centers: Matrix,
    k: tl.tensor,
    transform: AffineTransform,
    bounds: Bounds,
    ambiguous: AmbiguousRows,
    unresolved: WorkList,
    changes: Changes,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Label the ambiguous rows for which one of their two centres is provably nearest.

    Instead of a margin, an unresolved row gets an upper bound on the distance to its nearest centre.
    """
    own_list, first_label = get_problem_list(ambiguous.work, n_rows), tl.program_id(1) * k
    length = tl.load(own_list.length)
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(own_list, length, tile, ROWS)
        labels = first_label + tl.load(ambiguous.first_labels + rows, valid, other=0)
        second_labels = tl.load(ambiguous.second_labels + rows, valid, other=0)
        has_second = second_labels < k
        second_labels = tl.where(has_second, first_label + second_labels, labels)
        rest = tl.load(bounds.margins + rows, valid, other=0.0)
        first, second = sum_squares_to_pair(matrix, rows, valid, centers, labels, second_labels, COLUMNS)
        second = tl.where(has_second, second, INFINITY)

        own = to_scaled_distance(tl.minimum(first, second), transform)
        other = to_scaled_distance(tl.maximum(first, second), transform)
        is_tie = (first == second) | is_near_tie(matrix, first, second)
        certain = ~is_tie & (compute_margin(own, rest) > 0)
        margins = tl.where(certain, compute_margin(own, tl.minimum(other, rest)), own * UP + TINY)
        tl.debug_barrier()  # several threads may hold one row, and all must have read its `rest`
        tl.store(bounds.margins + rows, margins, valid)
        append_rows(get_problem_list(unresolved, n_rows), rows, valid & ~certain)
        commit_labels(bounds, changes, rows, valid & certain, tl.where(first < second, labels, second_labels))


@triton.jit
def _find_candidates(
    points: Points,
    rows: tl.tensor,
    valid: tl.tensor,
    targets: Points,
    k: tl.tensor,
    radius: tl.tensor,
    candidate_masks: CandidateMasks,
    slots: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Write the words that flag each row's centres within `radius`, and return how many each row has."""
    left = get_addresses(points, rows, COLUMNS)
    row_tile = tl.load(left)
    half_squares = tl.load(points.half_squares + rows)
    highest = compute_score_threshold(radius, compute_error_bounds(points, rows, half_squares, targets))
    flags = tl.full((WORD,), 1, tl.int64) << tl.arange(0, WORD).to(tl.int64)
    n_words = tl.zeros(rows.shape, tl.int32)
    for start in range(0, k, WORD):
        scores = compute_scores(left, row_tile, half_squares, targets, start, WORD)
        words = tl.xor_sum(tl.where(scores > highest[:, None], 0, flags[None, :]), 1)
        if k - start < WORD:  # the last word reaches into the padding
            words &= (tl.cast(1, tl.int64) << (k - start)) - 1
        keep = valid & (words != 0)
        tl.store(candidate_masks.words + slots + n_words, words, keep)
        tl.store(candidate_masks.starts + slots + n_words, start, keep)
        n_words += keep.to(tl.int32)
    return n_words


@triton.jit
def _find_lowest_bit(words: tl.tensor) -> tl.tensor:
    """The index of the lowest set bit, read from the exponent of that bit as a float."""
    return (((words & -words).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127


@triton.jit
def _is_nearer(
    matrix: Matrix,
    rows: tl.tensor,
    centers: Matrix,
    labels: tl.tensor,
    best: tl.tensor,
    candidates: tl.tensor,
    squared_distances: tl.tensor,
    active: tl.tensor,
) -> tl.tensor:
    """Whether each candidate is nearer than the best so far, had both been summed in column order."""
    is_nearer = squared_distances < best
    close = active & is_near_tie(matrix, squared_distances, best)
    if tl.max(close.to(tl.int32)) > 0:
        challenger = sum_squares_in_order(matrix, rows, close, centers, candidates, close)
        is_nearer = tl.where(
            close, challenger < sum_squares_in_order(matrix, rows, close, centers, labels, close), is_nearer
        )
    return is_nearer & active


@triton.jit(do_not_specialize=["n_rows", "k"])
def refine_labels(
    matrix: Matrix,
    n_rows: tl.tensor,
    centers: Matrix,
    k: tl.tensor,
    transform: AffineTransform,
    points: Points,
    targets: Points,
    bounds: Bounds,
    unresolved: WorkList,
    changes: Changes,
    candidate_masks: CandidateMasks,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EXACT_COLUMNS: tl.constexpr,
) -> None:
    """Label the unresolved rows in float64, trying only the centres that the screen can't rule out."""
    own_list, own_targets = get_problem_list(unresolved, n_rows), get_problem_targets(targets, k)
    length, first_label = tl.load(own_list.length), tl.program_id(1) * k
    program = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    slots = (program * ROWS + tl.arange(0, ROWS)) * tl.cdiv(k, WORD)
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(own_list, length, tile, ROWS)
        radius = tl.load(bounds.margins + rows, valid, other=0.0)
        n_words = _find_candidates(
            points, rows, valid, own_targets, k, radius, candidate_masks, slots, COLUMNS
        )
        tl.debug_barrier()

        labels = tl.zeros((ROWS,), tl.int32) + first_label
        best = tl.full((ROWS,), INFINITY, tl.float64)
        second = best
        words = tl.zeros((ROWS,), tl.int64)
        starts = tl.zeros((ROWS,), tl.int32)
        n_taken = tl.zeros((ROWS,), tl.int32)
        active = n_words > 0
        # Each round tries every row's next candidate. They come in rising order, so the lowest wins a tie.
        while tl.max(active.to(tl.int32)) > 0:
            exhausted = active & (words == 0)
            words |= tl.load(candidate_masks.words + slots + n_taken, exhausted, other=0)
            starts = tl.where(exhausted, tl.load(candidate_masks.starts + slots + n_taken, exhausted), starts)
            n_taken += exhausted.to(tl.int32)
            candidates = first_label + starts + _find_lowest_bit(words)
            squared_distances = sum_squares_unordered(
                matrix, rows, active, centers, candidates, EXACT_COLUMNS
            )
            squared_distances = tl.where(active, squared_distances, INFINITY)
            is_nearer = _is_nearer(matrix, rows, centers, labels, best, candidates, squared_distances, active)
            labels, best, second = update_two_nearest(
                labels, best, second, candidates, squared_distances, is_nearer
            )
            words &= words - 1
            active = (words != 0) | (n_taken < n_words)

        margins = compute_margin(
            to_scaled_distance(best, transform), tl.minimum(to_scaled_distance(second, transform), radius)
        )
        tl.store(bounds.margins + rows, margins, valid)
        commit_labels(bounds, changes, rows, valid, labels)
