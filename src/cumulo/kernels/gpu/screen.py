"""Labelling the rows whose nearest centre the float16 scores prove."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from cumulo.kernels.gpu.points import (
    Points,
    compute_error_bounds,
    compute_lower_bound,
    compute_scores,
    compute_upper_bound,
    get_addresses,
    get_problem_targets,
)
from cumulo.kernels.gpu.pruning import (
    Bounds,
    Changes,
    WorkList,
    append_rows,
    commit_labels,
    compute_margin,
    get_problem_list,
    load_listed_rows,
)

_LARGEST_KEY = tl.constexpr(2**31 - 1)


class AmbiguousRows(NamedTuple):
    """A work list, and by row the two likeliest centres, counted within the row's problem."""

    work: WorkList
    first_labels: torch.Tensor  # (rows,) int32
    second_labels: torch.Tensor  # (rows,) int32; may be a padding centre


@triton.jit
def _find_two_least_by_lane(scores: tl.tensor, low_bits: tl.tensor) -> tuple[tl.tensor, ...]:
    """The two least scores in each of a row's four lanes, as integer keys with a column in the low bits.

    Tensor cores deal a row's columns out to four threads, two at a time. Keeping those lanes apart needs
    no traffic between threads. The keys leave out the lane's own part of the column, `2 * lane`.
    """
    ROWS: tl.constexpr = scores.shape[0]
    EACH: tl.constexpr = scores.shape[1] // 4
    lanes = scores.reshape(ROWS, EACH // 2, 4, 2).permute(0, 2, 1, 3).reshape(ROWS, 4, EACH)
    indices = tl.arange(0, EACH)[None, None, :]
    keys = (lanes.to(tl.int32, bitcast=True) & ~low_bits) | (indices // 2 * 8 + indices % 2)
    least = tl.min(keys, 2)
    # Counted from just past the least key, that key wraps round to the largest unsigned number.
    past = least + 1
    beyond = tl.min((keys - past[:, :, None]).to(tl.uint32, bitcast=True), 2)
    return least, past + beyond.to(tl.int32, bitcast=True)


@triton.jit
def _find_two_best(
    points: Points,
    rows: tl.tensor,
    half_squares: tl.tensor,
    targets: Points,
    k: tl.tensor,
    low_bits: tl.tensor,
    CENTERS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The winners of a row's two best lanes, and three scores.

    These are the best score rounded up, the second best rounded down, and the best of all centres but the
    two winners, rounded down.
    """
    left = get_addresses(points, rows, COLUMNS)
    row_tile = tl.load(left)
    bests = tl.full((rows.shape[0], 4), _LARGEST_KEY, tl.int32)
    seconds, starts = bests, bests
    for start in range(0, k, CENTERS):
        least, second_least = _find_two_least_by_lane(
            compute_scores(left, row_tile, half_squares, targets, start, CENTERS), low_bits
        )
        starts = tl.where(least < bests, start, starts)
        seconds = tl.minimum(tl.minimum(seconds, second_least), tl.maximum(bests, least))
        bests = tl.minimum(bests, least)

    bests |= 2 * tl.arange(0, 4)[None, :]
    best = tl.min(bests, 1)
    winning = bests == best[:, None]
    other_bests = tl.where(winning, _LARGEST_KEY, bests)
    other_best = tl.min(other_bests, 1)
    other_winning = other_bests == other_best[:, None]
    rest = tl.min(tl.where(winning | other_winning, seconds, bests), 1)
    return (
        tl.max(tl.where(winning, starts, 0), 1) + (best & low_bits),
        tl.max(tl.where(other_winning, starts, 0), 1) + (other_best & low_bits),
        (best | low_bits).to(tl.float32, bitcast=True),
        (tl.minimum(other_best, rest) & ~low_bits).to(tl.float32, bitcast=True),
        (rest & ~low_bits).to(tl.float32, bitcast=True),
    )


@triton.jit(do_not_specialize=["n_rows", "k"])
def screen_rows(
    points: Points,
    n_rows: tl.tensor,
    targets: Points,
    k: tl.tensor,
    low_bits: tl.tensor,
    bounds: Bounds,
    expired: WorkList,
    ambiguous: AmbiguousRows,
    changes: Changes,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Label the expired rows whose two best scores lie safely apart, and list the rest as ambiguous.

    Instead of a margin, an ambiguous row gets a lower bound on the distance to all but its two centres.
    `low_bits` is `CENTERS - 1`; as a variable, it lets one instruction make each key instead of two.
    """
    own_list, own_targets = get_problem_list(expired, n_rows), get_problem_targets(targets, k)
    length = tl.load(own_list.length)
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(own_list, length, tile, ROWS)
        half_squares = tl.load(points.half_squares + rows)
        labels, second_labels, best, second, rest = _find_two_best(
            points, rows, half_squares, own_targets, k, low_bits, CENTERS, COLUMNS
        )
        error_bounds = compute_error_bounds(points, rows, half_squares, targets)
        own = compute_upper_bound(best, half_squares, error_bounds)
        margins = compute_margin(own, compute_lower_bound(second, error_bounds))
        certain = margins > 0
        is_ambiguous = valid & ~certain
        tl.store(
            bounds.margins + rows, tl.where(certain, margins, compute_lower_bound(rest, error_bounds)), valid
        )
        tl.store(ambiguous.first_labels + rows, labels, is_ambiguous)
        tl.store(ambiguous.second_labels + rows, second_labels, is_ambiguous)
        append_rows(get_problem_list(ambiguous.work, n_rows), rows, is_ambiguous)
        commit_labels(bounds, changes, rows, valid & certain, tl.program_id(1) * k + labels)
