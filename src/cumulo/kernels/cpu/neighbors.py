"""Each row's several nearest centres, exactly.

All of a row's scores are kept. The centres with the lowest scores get float64 distances first. The largest of
those distances then bounds the scores of any other centre that can be among the nearest.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.batches import LIST_SIZE, pad_rows
from cumulo.kernels.cpu.bounds import ROUND_UP, Centers, compute_exact_upper_bound
from cumulo.kernels.cpu.encoded import EncodedRows
from cumulo.kernels.cpu.exact import compute_squared_distance, is_nearer
from cumulo.kernels.cpu.screen import AffineTransform, Screen, compute_scores
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    LANES,
    allocate_stack,
    count_trailing_zeros,
    load,
    read,
    store,
    to_bitmask,
    write,
)
from cumulo.kernels.jit.tiles import TILE_ROWS, TILE_SIZE, TILE_VECTORS, TILE_WIDTH, multiply_tile
from cumulo.kernels.jit.workers import parallel_kernel

MAX_NEIGHBORS = 256


class Neighbors(NamedTuple):
    squared_distances: np.ndarray  # (rows, neighbours) float64, ascending
    indices: np.ndarray  # (rows, neighbours) int32


@parallel_kernel
def find_neighbors(
    start: int,
    stop: int,
    values: EncodedRows,
    screen: Screen,
    centers: Centers,
    out: Neighbors,
    scores: np.ndarray,
) -> None:
    """Fill `out` for a range of strips of rows. Centre i is in slot i.

    The workspace `scores` is (rows in a strip, slots) float32: whole tiles both ways, and at most a batch of
    rows.
    """
    (strip_rows, slot_count), panels = scores.shape, centers.panels
    rows, products = allocate_stack(LIST_SIZE, np.int32), allocate_stack(TILE_SIZE, np.float32)
    for first_row in range(start * strip_rows, stop * strip_rows, strip_rows):
        count = min(strip_rows, values.shape[0] - first_row)
        for i in range(count):
            write(rows, i, i)
        pad_rows(rows, count)
        for first_slot in range(0, slot_count, TILE_WIDTH):
            tile = first_slot // LANES
            for index in range(0, count, TILE_ROWS):
                multiply_tile(
                    screen.values, first_row, rows, index, panels.values, tile, TILE_VECTORS, products
                )
                for i in range(TILE_ROWS):
                    for lane in range(0, TILE_WIDTH, LANES):
                        row, slot = first_row + read(rows, index + i), first_slot + lane
                        row_products = load(products, i * TILE_WIDTH + lane)
                        row_scores, _ = compute_scores(
                            row_products, screen, row, panels, panels.quantization, slot
                        )
                        store(scores, (index + i) * slot_count + slot, row_scores)
        for i in range(count):
            _select_neighbors(values, first_row + i, scores[i], screen.transform, centers.values, out)


@inline_kernel
def _select_neighbors(
    values: EncodedRows,
    row: int,
    scores: np.ndarray,
    transform: AffineTransform,
    centers: np.ndarray,
    out: Neighbors,
) -> None:
    distances, indices = out.squared_distances[row], out.indices[row]
    limit, count = _find_nth_lowest(scores, indices.size), 0
    for _ in range(2):
        for slot in range(0, scores.size, LANES):
            bitmask = to_bitmask(load(scores, slot) <= limit)
            while bitmask:
                center = slot + count_trailing_zeros(bitmask)
                bitmask &= bitmask - 1
                write(scores, center, np.nan)  # which no limit selects again
                if center < centers.shape[0]:
                    _insert_center(values, row, centers, center, distances, indices, count)
                    count = min(count + 1, indices.size)
        upper = (
            compute_exact_upper_bound(read(distances, count - 1), transform)
            if count == indices.size
            else np.inf
        )
        limit = upper * upper * ROUND_UP


@inline_kernel
def _find_nth_lowest(scores: np.ndarray, n: int) -> float:
    lowest = allocate_stack(MAX_NEIGHBORS, np.float32)
    for i in range(n):
        write(lowest, i, np.inf)
    for slot in range(0, scores.size, LANES):
        bitmask = to_bitmask(load(scores, slot) < read(lowest, n - 1))
        while bitmask:
            score, i = read(scores, slot + count_trailing_zeros(bitmask)), n - 1
            bitmask &= bitmask - 1
            if score < read(lowest, i):
                while i and score < read(lowest, i - 1):
                    write(lowest, i, read(lowest, i - 1))
                    i -= 1
                write(lowest, i, score)
    return read(lowest, n - 1)


@inline_kernel
def _insert_center(
    values: EncodedRows,
    row: int,
    centers: np.ndarray,
    center: int,
    distances: np.ndarray,
    indices: np.ndarray,
    count: int,
) -> None:
    """Insert a centre into a sorted list of `count`. If the list is full, its farthest centre is dropped."""
    distance, i = compute_squared_distance(values, row, centers, center), count
    while i and is_nearer(
        values, row, centers, center, distance, read(indices, i - 1), read(distances, i - 1)
    ):
        if i < indices.size:
            write(distances, i, read(distances, i - 1))
            write(indices, i, read(indices, i - 1))
        i -= 1
    if i < indices.size:
        write(distances, i, distance)
        write(indices, i, center)
