"""The per-row steps of splitting every cluster in two."""

import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import Matrix, get_tile_indices, sum_squares_to_pair


@triton.jit(do_not_specialize=["n_rows"])
def label_halves(
    matrix: Matrix,
    n_rows: tl.tensor,
    halves: Matrix,
    labels: tl.tensor,
    half_labels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write the nearer of `2 * label` and `2 * label + 1` among the (2 k, d) `halves`."""
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        even = 2 * tl.load(labels + rows, valid, other=0)
        first, second = sum_squares_to_pair(matrix, rows, valid, halves, even, even + 1, COLUMNS)
        tl.store(half_labels + rows, even + (second < first).to(tl.int32), valid)


@triton.jit(do_not_specialize=["n_rows"])
def find_cluster_maxima(
    labels: tl.tensor,
    squared_distances: tl.tensor,
    n_rows: tl.tensor,
    maxima: tl.tensor,
    indices: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Without `indices`, raise each label's maximum. With them, lower each to a row that attains it.

    Non-negative floats are ordered as their bits are, so `maxima` holds those as int64. Only a row that
    beats the value in memory uses an atomic; a stale value merely lets more rows through.
    """
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        own = tl.load(labels + rows, valid, other=0)
        keys = tl.load(squared_distances + rows, valid, other=0.0).to(tl.int64, bitcast=True)
        largest = tl.load(maxima + own, cache_modifier=".cg")
        if indices is None:
            tl.atomic_max(maxima + own, keys, valid & (keys > largest), sem="relaxed")
        else:
            is_earlier = rows < tl.load(indices + own, cache_modifier=".cg")
            tl.atomic_min(indices + own, rows, valid & (keys == largest) & is_earlier, sem="relaxed")
