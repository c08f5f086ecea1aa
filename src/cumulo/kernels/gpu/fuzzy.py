"""From squared distances to memberships, and to each row's weight for each centre, in float64."""

import triton
import triton.language as tl

from cumulo.kernels.gpu.matrix import INFINITY, get_tile_indices


@triton.jit
def _load_distances(
    squared_distances: tl.tensor,
    n_rows: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    start: tl.tensor,
    CENTERS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """A tile of squared distances, where they lie, and which exist."""
    labels = (start + tl.arange(0, CENTERS)).to(tl.int64)[:, None]
    indices, mask = labels * n_rows + rows[None, :], (labels < k) & (rows < n_rows)[None, :]
    return tl.load(squared_distances + indices, mask, other=INFINITY), indices, mask


@triton.jit
def _compute_affinities(
    found: tl.tensor, least: tl.tensor, m: tl.tensor, temperature: tl.tensor, RULE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Each membership relative to the row's largest, and that ratio to the power m."""
    if RULE == "exponential":
        memberships = tl.exp(tl.where(found > least, (least - found) / temperature, 0.0))
        powers = memberships
    else:
        ratios = tl.where(found > least, least / found, 1.0)
        memberships = ratios if RULE == "square" else tl.exp(tl.log(ratios) * (1 / (m - 1)))
        powers = memberships * ratios
    return memberships, powers


@triton.jit(do_not_specialize=["n_rows", "k"])
def convert_distances(
    squared_distances: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    weights: tl.tensor,
    rule: tl.tensor,
    totals: tl.tensor,
    RULE: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Overwrite (k, rows) squared distances with memberships or, given `totals`, with membership weights.

    `rule` holds m and the temperature. `totals` is (tiles, 2, k): each tile's sum of membership
    weights, and of their products with the squared distances.
    """
    m, temperature = tl.load(rule), tl.load(rule + 1)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        lowest = tl.full((CENTERS, ROWS), INFINITY, tl.float64)
        for start in range(0, k, CENTERS):
            lowest = tl.minimum(
                lowest, _load_distances(squared_distances, n_rows, rows, k, start, CENTERS)[0]
            )
        least = tl.min(lowest, 0)[None, :]

        sums = tl.zeros((CENTERS, ROWS), tl.float64)
        for start in range(0, k, CENTERS):
            found, _, mask = _load_distances(squared_distances, n_rows, rows, k, start, CENTERS)
            sums += tl.where(mask, _compute_affinities(found, least, m, temperature, RULE)[0], 0.0)
        largest = 1 / tl.where(valid, tl.sum(sums, 0), 1.0)
        largest_weight = tl.exp(tl.log(largest) * m)
        if weights is not None:
            largest_weight *= tl.load(weights + rows, valid, other=0.0)

        for start in range(0, k, CENTERS):
            found, indices, mask = _load_distances(squared_distances, n_rows, rows, k, start, CENTERS)
            memberships, powers = _compute_affinities(found, least, m, temperature, RULE)
            tl.debug_barrier()  # no thread overwrites what another has yet to read
            if totals is None:
                tl.store(squared_distances + indices, memberships * largest[None, :], mask)
            else:
                membership_weights = tl.where(mask, powers * largest_weight[None, :], 0.0)
                tl.store(squared_distances + indices, membership_weights, mask)
                labels = start + tl.arange(0, CENTERS)
                sides = totals + tl.cast(tile, tl.int64) * 2 * k + labels
                tl.store(sides, tl.sum(membership_weights, 1), labels < k)
                tl.store(
                    sides + k,
                    tl.sum(tl.where(membership_weights > 0, membership_weights * found, 0.0), 1),
                    labels < k,
                )
