"""The passes of greedy k-means++ (Arthur and Vassilvitskii, 2007).

All the candidates for a centre share the lanes of a tile, so one pass scores them together. A row is
skipped when every candidate is at least twice as far from the row's centre as the row is (Raff, 2021).
Scores only rank the candidates: the distances that rows are drawn by come from float64 differences.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.batches import BATCH, BATCH_BITS, LIST_SIZE, MASK_ROWS, append_rows, pad_rows
from cumulo.kernels.cpu.encoded import RowSource
from cumulo.kernels.cpu.exact import compute_squared_distance
from cumulo.kernels.cpu.screen import Panels, Screen, compute_scores, pack_center
from cumulo.kernels.jit.compiler import inline_kernel, kernel
from cumulo.kernels.jit.simd import (
    LANES,
    allocate_stack,
    convert,
    fma,
    gather,
    get_lane_indices,
    load,
    maximum,
    permute_lanes,
    read,
    reduce_min,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    write,
)
from cumulo.kernels.jit.tiles import TILE_ROWS, TILE_SIZE, TILE_WIDTH, multiply_tile
from cumulo.kernels.jit.workers import parallel_kernel

# Half the distance, squared, and rounded down.
_QUARTER = 0.2499
# The bits of a candidate mask. Further candidates share them, which only lists more rows.
_MASK_BITS = 16


class Nearest(NamedTuple):
    """Each row's nearest centre so far, padded to whole batches with rows of distance 0."""

    squared_distances: np.ndarray  # (batches * BATCH,) float32, in transformed units
    labels: np.ndarray  # (batches * BATCH,) int32
    weights: np.ndarray  # (batches * BATCH,) float32, at most 1; empty for all 1
    totals: np.ndarray  # (batches,) float64: the weighted sum of `squared_distances`
    centers: np.ndarray  # (k + LIST_PADDING,) int64: row indices, then zeros


class Candidates(NamedTuple):
    """The rows that may become the next centre, and their effect on each batch."""

    rows: np.ndarray  # (candidates,) int64
    panels: Panels
    # A row whose squared distance to its centre is under that centre's threshold gains from no candidate.
    prune_thresholds: np.ndarray  # (k + LIST_PADDING,) float32
    gains: np.ndarray  # (batches, tiles * LANES) float32
    # A list for each batch of: a bit for each candidate that may be nearer << BATCH_BITS | the row.
    masks: np.ndarray  # (batches, BATCH) int32
    mask_counts: np.ndarray  # (batches,) int32


@kernel
def draw_candidates(
    draws: np.ndarray,
    center_count: int,
    values: RowSource,
    screen: Screen,
    nearest: Nearest,
    candidates: Candidates,
) -> None:
    """Turn uniform draws into candidates, and compute the prune thresholds."""
    panels, thresholds, total = candidates.panels, candidates.prune_thresholds, 0.0
    for batch in range(nearest.totals.size):
        total += read(nearest.totals, batch)
    for candidate in range(draws.size):
        row = _find_row(read(draws, candidate) * total, nearest)
        write(candidates.rows, candidate, row)
        pack_center(screen.transform, values, row, panels, panels.quantization, candidate)
    products = allocate_stack(TILE_SIZE, np.float32)
    for tile in range(panels.values.shape[0]):
        for index in range(0, center_count, TILE_ROWS):
            multiply_tile(screen.values, 0, nearest.centers, index, panels.values, tile, 1, products)
            for center in range(index, min(index + TILE_ROWS, center_count)):
                row, row_products = (
                    read(nearest.centers, center),
                    load(products, (center - index) * TILE_WIDTH),
                )
                scores, _ = compute_scores(
                    row_products, screen, row, panels, panels.quantization, tile * LANES
                )
                threshold = max(reduce_min(scores), 0) * _QUARTER
                write(thresholds, center, min(threshold, read(thresholds, center)) if tile else threshold)


@inline_kernel
def _find_row(target: float, nearest: Nearest) -> int:
    """Find the row at which the cumulative sum passes `target`: one with a positive term, if any has one."""
    chosen = 0
    for batch in range(nearest.totals.size):
        if read(nearest.totals, batch) > 0:
            chosen = batch
            if target < read(nearest.totals, batch):
                break
            target -= read(nearest.totals, batch)
    first_row = chosen = chosen * BATCH
    for row in range(first_row, first_row + BATCH):
        term = read(nearest.squared_distances, row) * (
            read(nearest.weights, row) if nearest.weights.size else 1.0
        )
        chosen = row if term > 0 else chosen
        target -= term
        if target < 0:
            break
    return chosen


@parallel_kernel
def score_candidates(
    start: int, stop: int, center_count: int, screen: Screen, nearest: Nearest, candidates: Candidates
) -> None:
    """Sum each candidate's gain on a range of batches, and list the rows that it may be nearer to."""
    listed, masks = allocate_stack(LIST_SIZE, np.int32), allocate_stack(LIST_SIZE, np.int32)
    products, panels = allocate_stack(TILE_SIZE, np.float32), candidates.panels
    for batch in range(start, stop):
        first_row = batch * BATCH
        count = _list_unpruned_rows(first_row, center_count, nearest, candidates.prune_thresholds, listed)
        for tile in range(panels.values.shape[0]):
            gains, slot = splat(np.float32(0)), tile * LANES
            for index in range(0, count, TILE_ROWS):
                multiply_tile(screen.values, first_row, listed, index, panels.values, tile, 1, products)
                for i in range(TILE_ROWS):
                    row, row_products = first_row + read(listed, index + i), load(products, i * TILE_WIDTH)
                    scores, errors = compute_scores(
                        row_products, screen, row, panels, panels.quantization, slot
                    )
                    squared_distance = read(nearest.squared_distances, row)
                    weight = read(nearest.weights, row) if nearest.weights.size else np.float32(1)
                    # `scores + errors` is the best estimate, and `scores` the lower bound.
                    gain = maximum(squared_distance - maximum(scores + errors, 0), 0)
                    gains = fma(gain, weight if index + i < count else np.float32(0), gains)
                    bitmask = to_bitmask(scores < squared_distance) << (BATCH_BITS + slot % _MASK_BITS)
                    write(masks, index + i, bitmask | (read(masks, index + i) if tile else row - first_row))
            store(candidates.gains, batch * candidates.gains.shape[1] + slot, gains)

        mask_count = 0
        for i in range(count):
            write(candidates.masks, first_row + mask_count, read(masks, i))
            mask_count += read(masks, i) >> BATCH_BITS != 0
        write(candidates.mask_counts, batch, mask_count)


@inline_kernel
def _list_unpruned_rows(
    first_row: int, center_count: int, nearest: Nearest, thresholds: np.ndarray, listed: np.ndarray
) -> int:
    count = bitmask = 0
    for row in range(0, BATCH, LANES):
        labels = load(nearest.labels, first_row + row)
        limits = (
            permute_lanes(load(thresholds, 0), labels)
            if center_count <= LANES
            else gather(thresholds, labels)
        )
        bitmask |= to_bitmask(load(nearest.squared_distances, first_row + row) > limits) << (row % MASK_ROWS)
        if (row + LANES) % MASK_ROWS == 0:
            count, bitmask = append_rows(listed, count, bitmask, row + LANES - MASK_ROWS), 0
    pad_rows(listed, count)
    return count


@parallel_kernel
def accept_candidate(
    start: int,
    stop: int,
    candidate: int,
    center: int,
    values: RowSource,
    scale: float,
    nearest: Nearest,
    candidates: Candidates,
) -> None:
    """Assign a range of batches' rows to a new centre, where it is nearer. The first centre gets them all."""
    listed, center_row = allocate_stack(LIST_SIZE, np.int32), read(nearest.centers, center)
    for batch in range(start, stop):
        first_row, count = batch * BATCH, 0
        if center == 0:
            count = min(BATCH, values.shape[0] - first_row)
            for row in range(0, BATCH, LANES):
                store(listed, row, get_lane_indices() + row)
        else:
            for i in range(read(candidates.mask_counts, batch)):
                entry = read(candidates.masks, first_row + i)
                write(listed, count, entry & (BATCH - 1))
                count += (entry >> (BATCH_BITS + candidate % _MASK_BITS)) & 1
        for i in range(count):
            row = first_row + read(listed, i)
            squared_distance = compute_squared_distance(values, row, values, center_row) * scale * scale
            if center == 0 or squared_distance < read(nearest.squared_distances, row):
                write(nearest.squared_distances, row, squared_distance)
                write(nearest.labels, row, center)
        if count:
            totals = convert(splat(np.float32(0)), np.float64)
            for row in range(first_row, first_row + BATCH, LANES):
                weights = load(nearest.weights, row) if nearest.weights.size else splat(np.float32(1))
                totals = fma(
                    convert(load(nearest.squared_distances, row), np.float64),
                    convert(weights, np.float64),
                    totals,
                )
            write(nearest.totals, batch, reduce_sum(totals))
