"""Relocating many centres at once, by pairing splits of clusters with merges of others.

Splitting a cluster into parts of weights a and b whose means lie D apart lowers the inertia by
D^2 a b / (a + b), and merging two clusters raises it by the same formula (Ward, 1963). Pairs of a split
and a merge that share no cluster are independent, so every pair whose gain exceeds its cost lowers the
inertia, and no move has to be tried and undone.

All passes return sums that add up over blocks. Arrays of shape (k, d) stay on the rows' device.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cumulo.blocks.dispatch import make_block
from cumulo.core import operations
from cumulo.core.rows import Array, Block, Rows
from cumulo.kmeans.metric import ScaledRows

_BISECTION_STEPS = 2
# A cluster's merge is chosen among this many nearest centres, its own included.
_NEIGHBOR_COUNT = 4


class Moves(NamedTuple):
    """Independent moves, by descending benefit: `removed[i]` merges into `kept[i]`, and `split[i]` splits."""

    removed: np.ndarray
    kept: np.ndarray
    split: np.ndarray
    gains: np.ndarray
    costs: np.ndarray


class _Splits(NamedTuple):
    halves: Array  # (k, 2, d): the means of each cluster's two parts
    gains: np.ndarray  # (k,)


class Relocation:
    """The best split and the cheapest merge of each cluster that `centers` define. None may be empty."""

    def __init__(self, scaled: ScaledRows, centers: Array, means: Array, weights: Array) -> None:
        self._scaled, self._means = scaled, means
        self._weights = scaled.rows.to_host(weights)
        self._halves, self._gains = _find_splits(scaled.rows, centers, means)
        self._neighbors, self._costs = _find_merges(scaled.rows, means, self._weights)

    def select_moves(self, cost_factor: float = 1.0) -> Moves:
        """Pair the largest gains with the smallest costs, while a gain exceeds `cost_factor` times a cost."""
        gains, costs, neighbors = self._gains.tolist(), self._costs.tolist(), self._neighbors.tolist()
        splits = iter(np.argsort(-self._gains, kind="stable").tolist())
        used: set[int] = set()
        moves = []
        for removed in np.argsort(self._costs, kind="stable").tolist():
            if removed in used or neighbors[removed] in used:
                continue
            used |= {removed, neighbors[removed]}
            split = next((cluster for cluster in splits if cluster not in used), None)
            if split is None or gains[split] <= cost_factor * costs[removed]:
                break
            used.add(split)
            moves.append((removed, neighbors[removed], split))
        columns = np.array(moves, np.int64).reshape(-1, 3).T
        return Moves(columns[0], columns[1], columns[2], self._gains[columns[2]], self._costs[columns[0]])

    def apply_moves(self, moves: Moves) -> Array:
        """The means after `moves`."""
        rows, centers = self._scaled.rows, self._means * 1
        fractions = self._weights[moves.removed] / (self._weights[moves.removed] + self._weights[moves.kept])
        removed, kept, split = rows.to_device(np.stack(moves[:3]))
        centers[kept] += (centers[removed] - centers[kept]) * rows.to_device(fractions[:, None])
        centers[removed], centers[split] = self._halves[split, 0], self._halves[split, 1]
        return self._scaled.project_centers(centers)


def _find_splits(rows: Rows, centers: Array, means: Array) -> _Splits:
    """The better of two 2-means runs in each cluster, both along the direction of its farthest row.

    One starts by cutting through the mean. That does not isolate a few far rows from many, so the other
    starts from the mean and the farthest row.
    """
    offsets = (operations.find_farthest_rows(rows, centers).values - means)[:, None]
    signs = rows.to_device(np.array([[[-1.0], [1.0]], [[0.0], [1.0]]]))
    even = _bisect_clusters(rows, centers, means[:, None] + signs[0] * offsets, _BISECTION_STEPS)
    uneven = _bisect_clusters(rows, centers, means[:, None] + signs[1] * offsets, 1)
    better = rows.to_device(np.flatnonzero(uneven.gains > even.gains))
    even.halves[better] = uneven.halves[better]
    return _Splits(even.halves, np.maximum(even.gains, uneven.gains))


def _bisect_clusters(rows: Rows, centers: Array, halves: Array, step_count: int) -> _Splits:
    for _ in range(step_count):
        sums, weights = rows.reduce(partial(_sum_block_halves, centers, halves), _add_pairs)
        is_empty = (weights == 0)[..., None]
        halves = (sums + is_empty * halves) / (weights[..., None] + is_empty)
    differences = halves[:, 1] - halves[:, 0]
    gains = (differences * differences).sum(1) * (weights[:, 0] / weights.sum(1)) * weights[:, 1]
    return _Splits(halves, rows.to_host(gains))


def _sum_block_halves(centers: Array, halves: Array, block: Block) -> tuple[Array, Array]:
    return block.sum_halves(block.compute_labels(centers), halves)


def _add_pairs(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], first[1] + second[1]


def _find_merges(rows: Rows, means: Array, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cluster, the neighbour that is cheapest to merge with, and that cost."""
    clusters = np.arange(len(means))
    found = make_block(means).find_nearest_centers(means, min(_NEIGHBOR_COUNT, len(means)))
    squared_distances, neighbors = map(rows.to_host, found)
    costs = (
        squared_distances * weights[neighbors] * (weights[:, None] / (weights[:, None] + weights[neighbors]))
    )
    costs[neighbors == clusters[:, None]] = np.inf
    cheapest = costs.argmin(1)
    return neighbors[clusters, cheapest], costs[clusters, cheapest]
