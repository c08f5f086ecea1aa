"""Exact sums for each cluster, kept up to date from the rows that change cluster.

A term is cut into integer digits, and each digit is added to an int64 counter. Integer addition
is exact, so the order in which threads arrive doesn't matter, and taking a row out of a cluster leaves
no trace of it. Small tables come in several copies, so that threads don't queue at one address.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import Matrix, get_tile_indices, load_tile
from cumulo.kernels.gpu.pruning import AffineTransform, Changes, load_listed_rows


class Counters(NamedTuple):
    """Sums of one kind of term."""

    digits: torch.Tensor  # (digits, copies, k, width) int64, most significant first
    units: torch.Tensor  # (2,) float64: what scales a term to its first digit, and the digits' base
    n_digits: tl.constexpr


class ExactAccumulators(NamedTuple):
    sums: Counters  # weight * row
    weights: Counters
    squares: Counters  # weight * |row - shift|^2


@triton.jit
def _broadcast_rows(per_row: tl.tensor, terms: tl.tensor) -> tl.tensor:
    if len(terms.shape) == 2:
        per_row = per_row[:, None]
    return per_row


@triton.jit
def _transfer(
    counters: Counters,
    slot_count: tl.tensor,
    terms: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    sources: tl.tensor,
    targets: tl.tensor,
    run_target: tl.tensor,
) -> None:
    """Move `terms`, (rows,) or (rows, columns), between slots of `WIDTH` counters. Padding must be 0.

    A slot is `copy * k + label`. `sources` is None for rows that were in no cluster. The terms of the rows
    that join `run_target`, unless that is None, are summed before their atomics.
    """
    rest = terms * tl.load(counters.units)
    base = tl.load(counters.units + 1)
    digits, term_targets = counters.digits, _broadcast_rows(targets, terms)
    for _ in range(counters.n_digits):
        digit = rest.to(tl.int64)
        rest = (rest - digit.to(tl.float64)) * base
        if run_target is None:
            tl.atomic_add(digits + (term_targets * WIDTH + columns), digit, digit != 0, sem="relaxed")
        else:
            total = tl.sum(tl.where(term_targets == run_target, digit, 0), 0)
            tl.atomic_add(digits + (run_target * WIDTH + columns), total, total != 0, sem="relaxed")
            if tl.max(tl.abs(targets - run_target)) > 0:
                others = tl.where(term_targets == run_target, 0, digit)
                tl.atomic_add(digits + (term_targets * WIDTH + columns), others, others != 0, sem="relaxed")
        if sources is not None:
            offsets = _broadcast_rows(sources, terms) * WIDTH + columns
            tl.atomic_add(digits + offsets, -digit, digit != 0, sem="relaxed")
        digits += slot_count * WIDTH


@triton.jit
def _transfer_rows(
    matrix: Matrix,
    weights: tl.tensor,
    square_terms: tl.tensor,
    transform: AffineTransform,
    accumulators: ExactAccumulators,
    slot_count: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    run_target: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    """`square_terms` keeps each row's term, which another tile shape could round differently."""
    d: tl.constexpr = matrix.n_columns
    weight = valid.to(tl.int32).to(tl.float64)
    if weights is not None:
        weight = tl.load(weights + rows, valid, other=0.0)
    squares = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    for start in range(0, d, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        entries = load_tile(matrix, rows, valid, columns)
        if sources is None:
            shifted = entries - tl.load(transform.shift + columns, columns < d, other=0.0)[None, :]
            squares += shifted * shifted
        _transfer(
            accumulators.sums, slot_count, entries * weight[:, None], columns, d, sources, targets, run_target
        )
    _transfer(accumulators.weights, slot_count, weight, 0, 1, sources, targets, run_target)
    if sources is None:
        terms = weight * tl.sum(squares, 1)
        tl.store(square_terms + rows, terms, valid)
    else:
        terms = tl.load(square_terms + rows, valid, other=0.0)
    _transfer(accumulators.squares, slot_count, terms, 0, 1, sources, targets, run_target)


@triton.jit(do_not_specialize=["n_rows", "k", "n_copies"])
def add_rows(
    matrix: Matrix,
    n_rows: tl.tensor,
    weights: tl.tensor,
    square_terms: tl.tensor,
    transform: AffineTransform,
    labels: tl.tensor,
    order: tl.tensor,
    accumulators: ExactAccumulators,
    k: tl.tensor,
    n_copies: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add every row to its cluster. With an `order` that sorts `labels`, a tile needs few atomics."""
    slot_count = tl.cast(k, tl.int64) * n_copies
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        if order is None:
            copies, run_target = (rows & (n_copies - 1)) * k, None
        else:
            rows = tl.load(order + rows, valid, other=0)
            copies = tl.cast(tile & (n_copies - 1), tl.int64) * k
            middle_row = tl.load(order + tl.minimum(tl.cast(tile, tl.int64) * ROWS + ROWS // 2, n_rows - 1))
            run_target = copies + tl.load(labels + middle_row)
        targets = copies + tl.load(labels + rows, valid, other=0)
        _transfer_rows(
            matrix,
            weights,
            square_terms,
            transform,
            accumulators,
            slot_count,
            rows,
            valid,
            None,
            targets,
            run_target,
            COLUMNS,
        )


@triton.jit(do_not_specialize=["k", "n_copies"])
def move_rows(
    matrix: Matrix,
    weights: tl.tensor,
    square_terms: tl.tensor,
    transform: AffineTransform,
    labels: tl.tensor,
    changes: Changes,
    accumulators: ExactAccumulators,
    k: tl.tensor,
    n_copies: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Take the changed rows out of their old clusters' sums, and put them into the new ones'."""
    length, slot_count = tl.load(changes.length), tl.cast(k, tl.int64) * n_copies
    for tile in range(tl.program_id(0), tl.cdiv(length, ROWS), tl.num_programs(0)):
        rows, valid = load_listed_rows(changes, length, tile, ROWS)
        indices, _ = get_tile_indices(tile, length, ROWS)
        copies = (indices & (n_copies - 1)) * k
        sources = copies + tl.load(changes.old_labels + indices, valid, other=0)
        targets = copies + tl.load(labels + rows)
        _transfer_rows(
            matrix,
            weights,
            square_terms,
            transform,
            accumulators,
            slot_count,
            rows,
            valid,
            sources,
            targets,
            None,
            COLUMNS,
        )


@triton.jit
def _read_total(counters: Counters, size: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The sums as float64. The first axis of the offsets runs over the copies."""
    base = tl.load(counters.units + 1)
    total = tl.sum(tl.zeros(offsets.shape, tl.float64), 0)
    for index in range(counters.n_digits):
        digits = tl.load(counters.digits + (counters.n_digits - 1 - index) * size + offsets, mask, other=0)
        total = total * (1 / base) + tl.sum(digits, 0).to(tl.float64)
    return total * (1 / tl.load(counters.units))


@triton.jit(do_not_specialize=["k"])
def read_accumulators(
    accumulators: ExactAccumulators,
    centers: Matrix,
    k: tl.tensor,
    transform: AffineTransform,
    stats: tl.tensor,
    COPIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write the sums and the means, (k, d) each, then the weights, inertias and weighted squared shifts."""
    d: tl.constexpr = centers.n_columns
    k = tl.cast(k, tl.int64)
    for label in range(tl.program_id(0), k, tl.num_programs(0)):
        copies = tl.arange(0, COPIES) * k + label
        weight = _read_total(accumulators.weights, COPIES * k, copies, copies >= 0)
        squares = _read_total(accumulators.squares, COPIES * k, copies, copies >= 0)
        corrections = tl.zeros((COLUMNS,), tl.float64)
        squared_shifts = corrections
        for start in range(0, d, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)
            real = columns < d
            indices = tl.cast(label, tl.int64) * d + columns
            sums = _read_total(
                accumulators.sums, COPIES * k * d, copies[:, None] * d + columns[None, :], real[None, :]
            )
            tl.store(stats + indices, sums, real)
            means, center = sums / weight, tl.load(centers.start + indices, real, other=0.0)
            tl.store(stats + k * d + indices, means, real)
            squared_shifts += (means - center) * (means - center)
            origin = tl.load(transform.shift + columns, real, other=0.0)
            center -= origin
            corrections += center * (weight * center - 2 * (sums - weight * origin))
        inertia = squares + tl.sum(corrections)
        tl.store(stats + k * 2 * d + label, weight)
        tl.store(stats + k * (2 * d + 1) + label, tl.where(inertia > 0, inertia, 0.0))
        tl.store(stats + k * (2 * d + 2) + label, tl.sum(squared_shifts) * weight)
