"""One pass that gives every row its exact label, doing as little as its bounds allow.

Centres are stored in slots, nearby ones together, and a group is a run of tiles of slots. A row keeps
an upper bound on the distance to its own centre and, for each group, a lower bound on the distance to
the group's other centres (Yinyang k-means: Ding and colleagues, 2015). A batch of rows goes through:

1. loosen: widen the bounds by how far the centres moved. Rows whose bounds now overlap are active.
2. screen: score the active rows against their own group and each group that overlaps, in float32 or integers.
3. assign: where the best score's upper bound is under the second's lower bound, the label is proven.
4. refine: the other rows are ambiguous, and get float64 distances to the centres that their scores leave
   open.
"""

import math

import numpy as np

from cumulo.kernels.cpu.batches import (
    BATCH,
    LIST_SIZE,
    MASK_ROWS,
    REFINED,
    SCORED,
    Moves,
    append_rows,
    pad_rows,
    relabel_row,
)
from cumulo.kernels.cpu.bounds import (
    MAX_BOUND,
    ROUND_DOWN,
    ROUND_UP,
    Bounds,
    Centers,
    compute_lower_bounds,
    compute_upper_bounds,
)
from cumulo.kernels.cpu.encoded import EncodedRows
from cumulo.kernels.cpu.refinement import Ambiguous, refine_labels
from cumulo.kernels.cpu.screen import NO_KEY, Screen, compute_margin, compute_scores, encode_keys
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    LANES,
    allocate_stack,
    deinterleave,
    gather,
    get_lane_indices,
    load,
    maximum,
    minimum,
    permute_lanes,
    prefetch,
    read,
    splat,
    store,
    to_bitmask,
    write,
)
from cumulo.kernels.jit.tiles import (
    TILE_ROWS,
    TILE_SIZE,
    TILE_VECTORS,
    TILE_WIDTH,
    WORDS_PER_CACHE_LINE,
    multiply_tile,
)
from cumulo.kernels.jit.workers import parallel_kernel

# Keys are buffered for whole tiles of rows, and reduced `LANES` rows at a time. Each row has a register of
# lowest keys, and one of second-lowest keys `_KEYS_SIZE` entries later.
_BUFFERED_ROWS = math.lcm(TILE_ROWS, LANES)
_KEYS_SIZE = _BUFFERED_ROWS * LANES
_KEY_BUFFER_SIZE = 2 * _KEYS_SIZE
# This many words of a row are prefetched as soon as it is active.
_PREFETCHED_WORDS = 80

# The lowest and the second-lowest key of each listed row.
TwoBestKeys = tuple[np.ndarray, np.ndarray]


@parallel_kernel
def sweep_batches(
    start: int, stop: int, values: EncodedRows, screen: Screen, centers: Centers, bounds: Bounds, moves: Moves
) -> None:
    """Update the labels and bounds of a range of batches, and list the rows that moved.

    `moves.work` counts the pairs of a row and a group that were scored, and the float64 distances.
    """
    group_count, word_count = bounds.lower.shape[1], screen.values.shape[1]
    active, listed = allocate_stack(LIST_SIZE, np.int32), allocate_stack(LIST_SIZE, np.int32)
    active_index = allocate_stack(BATCH, np.int32)  # of each row in `active`
    keys = allocate_stack(LIST_SIZE, np.int32), allocate_stack(LIST_SIZE, np.int32)  # ordered as `active`
    group_keys = allocate_stack(LIST_SIZE, np.int32), allocate_stack(LIST_SIZE, np.int32)  # as `listed`
    for batch in range(start, stop):
        first_row, scored_count = batch * BATCH, 0
        active_count = _loosen_bounds(batch, centers, bounds, active)
        for i in range(active_count):
            row = read(active, i)
            for j in range(
                0, min(word_count + WORDS_PER_CACHE_LINE - 1, _PREFETCHED_WORDS), WORDS_PER_CACHE_LINE
            ):
                prefetch(screen.values, (first_row + row) * word_count + j)
            prefetch(screen.squared_norms, first_row + row)
            if group_count > 1:
                own_group = read(centers.layout.group_of, read(bounds.labels, first_row + row))
                write(bounds.lower, (batch * group_count + own_group) * BATCH + row, 0.0)
                write(active_index, row, i)
                write(keys[0], i, NO_KEY)
                write(keys[1], i, NO_KEY)
        for group in range(group_count if active_count else 0):
            if group_count == 1:  # it has every active row, and its keys need no merging
                rows, count, found_keys = active, active_count, keys
            else:
                rows, count, found_keys = (
                    listed,
                    _list_overlapping_rows(batch, group, bounds, listed),
                    group_keys,
                )
            _find_two_best_keys(screen, first_row, rows, count, centers, group, found_keys)
            if group_count > 1:
                lower_offset = (batch * group_count + group) * BATCH
                _merge_group(listed, count, group_keys, centers, bounds, lower_offset, active_index, keys)
            scored_count += count
        write(moves.work, 2 * batch + SCORED, scored_count)
        _assign_labels(values, screen, batch, active, active_count, keys, centers, bounds, moves)


@inline_kernel
def _loosen_bounds(batch: int, centers: Centers, bounds: Bounds, active: np.ndarray) -> int:
    """List the active rows, and return their count."""
    group_count, fits_register = bounds.lower.shape[1], centers.values.shape[0] <= LANES
    count = bitmask = 0
    for row in range(0, BATCH, LANES):
        labels = load(bounds.labels, batch * BATCH + row)
        if fits_register:
            shifts = permute_lanes(load(centers.shifts, 0), labels & (LANES - 1))
        else:
            shifts = gather(centers.shifts, labels)
        upper = (load(bounds.upper, batch * BATCH + row) + shifts) * ROUND_UP
        store(bounds.upper, batch * BATCH + row, upper)
        min_lower = splat(np.float32(MAX_BOUND))
        for group in range(group_count):
            offset = (batch * group_count + group) * BATCH + row
            lower = (load(bounds.lower, offset) - read(centers.group_shifts, group)) * ROUND_DOWN
            store(bounds.lower, offset, lower)
            min_lower = minimum(min_lower, lower)
        bitmask |= to_bitmask(min_lower <= upper) << (row % MASK_ROWS)
        if (row + LANES) % MASK_ROWS == 0:
            count, bitmask = append_rows(active, count, bitmask, row + LANES - MASK_ROWS), 0
    return count


@inline_kernel
def _list_overlapping_rows(batch: int, group: int, bounds: Bounds, listed: np.ndarray) -> int:
    """List the rows whose nearest centre may be in the group, and return their count."""
    offset, count = (batch * bounds.lower.shape[1] + group) * BATCH, 0
    for row in range(0, BATCH, MASK_ROWS):
        bitmask = 0
        for lane in range(0, MASK_ROWS, LANES):
            upper = load(bounds.upper, batch * BATCH + row + lane)
            bitmask |= to_bitmask(load(bounds.lower, offset + row + lane) <= upper) << lane
        count = append_rows(listed, count, bitmask, row)
    return count


@inline_kernel
def _find_two_best_keys(
    screen: Screen,
    first_row: int,
    rows: np.ndarray,
    count: int,
    centers: Centers,
    group: int,
    out: TwoBestKeys,
) -> None:
    """Write the two lowest keys of each listed row in one group."""
    products, buffer = allocate_stack(TILE_SIZE, np.float32), allocate_stack(_KEY_BUFFER_SIZE, np.int32)
    panels, group_tiles = centers.panels.values, centers.layout.group_size // LANES
    first_tile = group * group_tiles
    stop_tile = min(first_tile + group_tiles, panels.shape[0])
    pad_rows(rows, count)
    reduced_count = 0
    for index in range(0, count, TILE_ROWS):
        offset, tile = index % _BUFFERED_ROWS * LANES, first_tile
        while tile < stop_tile:
            tile_state = (screen, first_row, rows, index, centers, tile, tile == first_tile)
            if tile + TILE_VECTORS <= stop_tile:
                multiply_tile(screen.values, first_row, rows, index, panels, tile, TILE_VECTORS, products)
                _update_keys(*tile_state, TILE_VECTORS, products, buffer, offset)
                tile += TILE_VECTORS
            else:
                multiply_tile(screen.values, first_row, rows, index, panels, tile, 1, products)
                _update_keys(*tile_state, 1, products, buffer, offset)
                tile += 1
        while reduced_count < count and (
            reduced_count + LANES <= index + TILE_ROWS or index + TILE_ROWS >= count
        ):
            _reduce_keys(buffer, reduced_count % _BUFFERED_ROWS * LANES, out, reduced_count)
            reduced_count += LANES


@inline_kernel
def _update_keys(
    screen: Screen,
    first_row: int,
    rows: np.ndarray,
    index: int,
    centers: Centers,
    tile: int,
    is_first_tile: bool,
    vector_count: int,
    products: np.ndarray,
    buffer: np.ndarray,
    offset: int,
) -> None:
    """Merge the keys of one `multiply_tile` into each lane's two lowest keys."""
    panels = centers.panels
    for i in range(TILE_ROWS):
        row, target = first_row + read(rows, index + i), offset + i * LANES
        best = second_best = splat(np.int32(NO_KEY))
        if not is_first_tile:
            best, second_best = load(buffer, target), load(buffer, _KEYS_SIZE + target)
        for vector in range(vector_count):
            slot, row_products = (tile + vector) * LANES, load(products, i * TILE_WIDTH + vector * LANES)
            scores, _ = compute_scores(row_products, screen, row, panels, panels.quantization, slot)
            keys = encode_keys(scores, get_lane_indices() + slot, centers.layout.slot_mask)
            best, second_best = minimum(best, keys), minimum(second_best, maximum(best, keys))
        store(buffer, target, best)
        store(buffer, _KEYS_SIZE + target, second_best)


@inline_kernel
def _reduce_keys(buffer: np.ndarray, offset: int, out: TwoBestKeys, index: int) -> None:
    """Reduce the registers of `LANES` rows to one entry per row, by merging adjacent entries repeatedly."""
    size, second_offset = LANES * LANES, _KEYS_SIZE + offset
    while size > LANES:
        size >>= 1
        for i in range(0, size, LANES):
            even, odd = deinterleave(load(buffer, offset + 2 * i), load(buffer, offset + 2 * i + LANES))
            second_even, second_odd = deinterleave(
                load(buffer, second_offset + 2 * i), load(buffer, second_offset + 2 * i + LANES)
            )
            store(buffer, offset + i, minimum(even, odd))
            store(buffer, second_offset + i, minimum(minimum(second_even, second_odd), maximum(even, odd)))
    store(out[0], index, load(buffer, offset))
    store(out[1], index, load(buffer, second_offset))


@inline_kernel
def _merge_group(
    listed: np.ndarray,
    count: int,
    group_keys: TwoBestKeys,
    centers: Centers,
    bounds: Bounds,
    lower_offset: int,
    active_index: np.ndarray,
    keys: TwoBestKeys,
) -> None:
    """Store a group's new lower bounds, and merge its keys into each row's two lowest keys."""
    lower = allocate_stack(LIST_SIZE, np.float32)
    for i in range(0, count, LANES):
        store(lower, i, compute_lower_bounds(load(group_keys[0], i), centers.layout.slot_mask))
    for i in range(count):
        row, key = read(listed, i), read(group_keys[0], i)
        write(bounds.lower, lower_offset + row, read(lower, i))
        index = read(active_index, row)
        best = read(keys[0], index)
        write(keys[1], index, min(min(read(keys[1], index), read(group_keys[1], i)), max(best, key)))
        write(keys[0], index, min(best, key))


@inline_kernel
def _assign_labels(
    values: EncodedRows,
    screen: Screen,
    batch: int,
    active: np.ndarray,
    count: int,
    keys: TwoBestKeys,
    centers: Centers,
    bounds: Bounds,
    moves: Moves,
) -> None:
    """Give the active rows their labels and bounds."""
    uppers, lowers = allocate_stack(LIST_SIZE, np.float32), allocate_stack(LIST_SIZE, np.float32)
    layout, first_row, group_count = centers.layout, batch * BATCH, bounds.lower.shape[1]
    for i in range(count):
        slot = read(keys[0], i) & layout.slot_mask
        write(
            uppers, i, compute_margin(screen, first_row + read(active, i), centers.panels.quantization, slot)
        )
    for i in range(0, count, LANES):
        margins, slack = load(uppers, i), screen.transform.slack
        store(uppers, i, compute_upper_bounds(load(keys[0], i), layout.slot_mask, margins, slack))
        store(lowers, i, compute_lower_bounds(load(keys[1], i), layout.slot_mask))

    ambiguous = Ambiguous(
        allocate_stack(BATCH, np.int32), allocate_stack(BATCH, np.int32), allocate_stack(BATCH, np.float64)
    )
    move_count = ambiguous_count = refined_count = 0
    for i in range(count):
        row, lower = read(active, i), read(lowers, i)
        label = read(layout.center_of, read(keys[0], i) & layout.slot_mask)
        # The bound on the distance to the former centre holds for the nearest one too.
        upper = min(read(uppers, i), read(bounds.upper, first_row + row))
        write(bounds.upper, first_row + row, upper)
        write(bounds.lower, (batch * group_count + read(layout.group_of, label)) * BATCH + row, lower)
        if upper < lower:
            move_count = relabel_row(first_row + row, label, bounds.labels, moves, move_count)
        else:
            write(ambiguous.rows, ambiguous_count, row)
            write(ambiguous.labels, row, label)
            ambiguous_count += 1
    if ambiguous_count:
        refined_count = refine_labels(values, screen, batch, ambiguous, ambiguous_count, centers, bounds)
    for i in range(ambiguous_count):
        row = read(ambiguous.rows, i)
        move_count = relabel_row(
            first_row + row, read(ambiguous.labels, row), bounds.labels, moves, move_count
        )
    write(moves.counts, batch, move_count)
    write(moves.work, 2 * batch + REFINED, refined_count)
