"""Distances between all pairs of rows, summed by cluster, from float64 direct differences."""

import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import INFINITY, Matrix, get_tile_indices, sum_squares_in_order


@triton.jit(do_not_specialize=["n_rows", "k"])
def sum_by_cluster(
    matrix: Matrix,
    n_rows: tl.tensor,
    weights: tl.tensor,
    edges: tl.tensor,
    totals: tl.tensor,
    k: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    ROWS: tl.constexpr,
    PARTNERS: tl.constexpr,
) -> None:
    """Write each row's weighted sum of distances to its own cluster, and its least mean to another.

    Rows are sorted by cluster: cluster j runs from `edges[j]` to `edges[j + 1]` and weighs `totals[j]`.
    """
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        own_sums = tl.zeros((ROWS,), tl.float64)
        least = tl.full((ROWS,), INFINITY, tl.float64)
        for cluster in range(k):
            first, stop = tl.load(edges + cluster), tl.load(edges + cluster + 1)
            terms = tl.zeros((PARTNERS, ROWS), tl.float64)
            for start in range(first, stop, PARTNERS):
                partners = (start + tl.arange(0, PARTNERS))[:, None]
                real = partners < stop
                squared_distances = sum_squares_in_order(
                    matrix, rows[None, :], valid[None, :], matrix, partners, real
                )
                terms += tl.sqrt(squared_distances) * tl.load(weights + partners, real, other=0.0)
            sums, total = tl.sum(terms, 0), tl.load(totals + cluster)
            inside = (rows >= first) & (rows < stop)
            own_sums = tl.where(inside, sums, own_sums)
            if total > 0:
                least = tl.where(inside, least, tl.minimum(least, sums / total))
        tl.store(own + rows, own_sums, valid)
        tl.store(other + rows, least, valid)
