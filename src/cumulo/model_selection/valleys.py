"""Density valleys between neighbouring clusters, which distinguish natural groups from a split continuum.

For each pair of neighbours, rows are counted in windows along a tube through the two means. Positions are in
units of the distance between the means: 0 at the first and 1 at the second. The tube takes rows of any
cluster, because a cluster's own rows taper towards its boundary even in uniform noise.

benchmarks/hit_rate.py and benchmarks/segments.py set the constants.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulo.core.rows import Block
from cumulo.kmeans.separations import compute_squared_separations
from cumulo.silhouette.passes import get_host_weights

# A cluster of fewer rows consists of outliers, and is no evidence of groups.
MIN_CLUSTER_ROWS = 3
# Besides the minimum spanning tree, each cluster is compared with this many nearest clusters.
_NEIGHBOR_COUNT = 2
# Means more than this many joint radii apart are separated, unless they are two parts of a sparse tail:
# together under `_MAX_TAIL_ROWS` rows, and under a quarter of all rows.
_MIN_RADII_APART, _MAX_TAIL_ROWS = 10.0, 20
# The tube contains this fraction of the wider cluster.
_TUBE_QUANTILE = 0.8
# Rows are counted in `_BIN_COUNT` bins from position -0.25 to 1.25, each 1/12 wide.
_BIN_COUNT = 18
_FIRST_END, _MIDDLE, _SECOND_END = slice(0, 6), slice(6, 12), slice(12, 18)
# Between clusters of unequal size or spread the valley is off-centre, so narrower windows look for it too.
_NARROW_ENDS, _NARROW_MIDDLES = (slice(1, 5), slice(13, 17)), [slice(start, start + 4) for start in (5, 7, 9)]
# `_EMPTY_BINS` consecutive empty bins within `_STRETCH_RANGE` are a gap between clusters of `_MIN_GAP_ROWS`.
_EMPTY_BINS, _STRETCH_RANGE, _MIN_GAP_ROWS = 3, slice(5, 13), 8
# The largest ratio of a valley's weight to that at the lighter end, and the same for a gap.
_MAX_VALLEY_RATIO, _MAX_GAP_RATIO = 0.8, 0.1
# Depths in standard errors: of a valley that separates two clusters, of a gap, and of a valley that is
# significant by itself.
_MIN_SEPARATING_DEPTH, _MIN_GAP_DEPTH, DEEP_VALLEY = 1.3, 2.5, 4.0
# Each row pulls its own mean towards itself. In many columns that opens a valley even in noise. From a shift
# of `_MAX_TRUSTED_SHIFT` in the two clusters' positions only a deep gap is trusted, and from
# `_MAX_SELF_SHIFT` no valley counts.
_MAX_TRUSTED_SHIFT, _MAX_SELF_SHIFT = 0.08, 0.25
_MIN_GROUPS_PER_CLUSTER = 0.8


class Valley(NamedTuple):
    """The density between two clusters. Depths are in standard errors, and 0 if there is no valley."""

    pair: tuple[int, int]
    depth: float  # midway between the means; infinite if they are far apart
    max_depth: float  # at the lowest of the narrow windows
    is_gap: bool  # whether almost no rows lie between the clusters
    is_certain: bool  # whether it is significant by itself, and not due to overfitting


@dataclass(frozen=True)
class Valleys:
    """The valleys of one partition, except those at outlier clusters."""

    labels: np.ndarray
    is_outlier: np.ndarray  # (k,): whether the cluster has too few rows to be a group
    inertia: float
    tree: list[Valley]  # along the minimum spanning tree
    others: list[Valley]  # between other neighbours

    def find_groups(self, min_depth: float = _MIN_SEPARATING_DEPTH) -> np.ndarray:
        """Each cluster's group, from 0. Neighbours without a valley of `min_depth` share a group."""
        groups = np.arange(len(self.is_outlier))
        for valley in self.tree + self.others:
            if valley.max_depth < min_depth:
                groups[groups == groups[valley.pair[1]]] = groups[valley.pair[0]]
        return np.unique(groups, return_inverse=True)[1]

    def find_isolated_clusters(self) -> np.ndarray:
        """A mask of the clusters that gaps separate from all their neighbours."""
        is_isolated = ~self.is_outlier & bool(self.tree)
        for valley in self.tree + self.others:
            is_isolated[list(valley.pair)] &= valley.is_gap
        return is_isolated

    @property
    def group_count(self) -> int:
        return int(self.find_groups().max()) + 1

    @property
    def is_mostly_separated(self) -> bool:
        """Whether valleys separate nearly all clusters. Among many natural groups, a few may overlap."""
        return self.group_count > _MIN_GROUPS_PER_CLUSTER * len(self.is_outlier)

    @property
    def is_clearly_separated(self) -> bool:
        """Whether all clusters are separated, along the spanning tree by certain valleys."""
        is_separated = self.group_count == len(self.is_outlier)
        return is_separated and bool(self.tree) and all(valley.is_certain for valley in self.tree)


def measure_valleys(block: Block, centers: np.ndarray) -> Valleys:
    """Measure the valleys between the clusters of the rows nearest each of `centers`."""
    k, weights = len(centers), get_host_weights(block)
    stats, labels = block.compute_cluster_stats(centers), block.compute_labels(centers)
    # Unit-length cosine centres lie outside their clusters, so the tubes connect the means.
    with np.errstate(invalid="ignore"):
        means = np.where(stats.weights[:, None] > 0, stats.compute_means(), centers)
    squared_separations, row_counts = compute_squared_separations(means), np.bincount(labels, minlength=k)
    is_outlier = row_counts < (MIN_CLUSTER_ROWS if block.n_rows >= 4 * MIN_CLUSTER_ROWS else 2)
    clusters = np.flatnonzero(~is_outlier)
    tree_pairs, other_pairs = _find_neighbor_pairs(squared_separations[np.ix_(clusters, clusters)])

    def measure_pair(pair: list[int]) -> Valley:
        first, second = clusters[pair].tolist()
        squared_distances = block.compute_squared_distances(means[[first, second]])
        squared_distances /= squared_separations[first, second]
        return _measure_valley((first, second), squared_distances, labels, weights)

    tree, others = (list(map(measure_pair, pairs)) for pairs in (tree_pairs, other_pairs))
    return Valleys(labels, is_outlier, block.compute_inertia(means), tree, others)


def _find_neighbor_pairs(squared_separations: np.ndarray) -> tuple[list[list[int]], list[list[int]]]:
    """The edges of the minimum spanning tree, and the other pairs of nearest neighbours.

    This is Prim's algorithm, because importing SciPy's would add a fifth to the time of a small command.
    """
    k = len(squared_separations)
    tree, is_joined, parents = [], np.arange(k) == 0, np.zeros(k, int)
    for _ in range(k - 1):
        costs = squared_separations[parents, np.arange(k)]
        added = int(np.where(is_joined, np.inf, costs).argmin())
        tree.append(sorted((int(parents[added]), added)))
        is_joined[added] = True
        parents[squared_separations[added] < costs] = added
    nearest = squared_separations.argsort(1)[:, : min(_NEIGHBOR_COUNT, k - 1)].tolist()
    pairs = {(min(first, second), max(first, second)) for first in range(k) for second in nearest[first]}
    return tree, [list(pair) for pair in sorted(pairs - {(first, second) for first, second in tree})]


def _measure_valley(
    pair: tuple[int, int], squared_distances: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Valley:
    """`squared_distances` has shape (rows, 2), in units of the squared distance between the pair's means."""
    members = [np.flatnonzero(labels == cluster) for cluster in pair]
    squared_radii = [
        np.average(squared_distances[rows, end], weights=weights[rows]) for end, rows in enumerate(members)
    ]
    is_tail = len(members[0]) + len(members[1]) < min(_MAX_TAIL_ROWS, len(labels) / 4)
    if sum(squared_radii) * _MIN_RADII_APART**2 < 1 and not is_tail:
        return Valley(pair, math.inf, math.inf, True, True)
    self_shift = squared_radii[0] / len(members[0]) + squared_radii[1] / len(members[1])
    if self_shift >= _MAX_SELF_SHIFT:
        return Valley(pair, 0.0, 0.0, False, False)

    positions = (squared_distances[:, 0] - squared_distances[:, 1] + 1) / 2
    squared_offsets = squared_distances[:, 0] - positions * positions
    squared_tube_radius = max(np.quantile(squared_offsets[rows], _TUBE_QUANTILE) for rows in members)
    in_tube = (squared_offsets <= squared_tube_radius + 1e-9) & (np.abs(positions - 0.5) < 0.75)
    bins, weights = (12 * positions[in_tube] + 3).astype(int).clip(0, _BIN_COUNT - 1), weights[in_tube]
    histogram = np.stack([np.bincount(bins, terms, _BIN_COUNT) for terms in (weights, weights * weights)])
    depth, wide_ratio = _compare_windows(histogram, (_FIRST_END, _SECOND_END), _MIDDLE)
    narrow_depth, ratio = max(_compare_windows(histogram, _NARROW_ENDS, middle) for middle in _NARROW_MIDDLES)
    is_trusted = self_shift < _MAX_TRUSTED_SHIFT or (depth >= DEEP_VALLEY and wide_ratio <= _MAX_GAP_RATIO)
    is_deep = depth >= DEEP_VALLEY or (ratio <= _MAX_GAP_RATIO and narrow_depth >= _MIN_GAP_DEPTH)
    # The windows hold too few rows of a small cluster to be significant, but an empty stretch still shows.
    has_empty_stretch = not np.convolve(histogram[0, _STRETCH_RANGE], np.ones(_EMPTY_BINS), "valid").all()
    is_gap = (is_deep and ratio <= _MAX_GAP_RATIO) or (
        has_empty_stretch and min(map(len, members)) >= _MIN_GAP_ROWS
    )
    return Valley(
        pair, depth, max(depth, narrow_depth), bool(is_trusted and is_gap), bool(is_trusted and is_deep)
    )


def _compare_windows(histogram: np.ndarray, ends: tuple[slice, slice], middle: slice) -> tuple[float, float]:
    """The depth of the `middle` window below the lighter of the `ends`, and the ratio of their weights.

    `histogram` has shape (2, bins): each bin's weight, and the variance of that.
    """
    end_weight, end_variance = min(tuple(histogram[:, end].sum(1)) for end in ends)
    weight, variance = histogram[:, middle].sum(1)
    if weight >= _MAX_VALLEY_RATIO * end_weight:
        return 0.0, 1.0
    return (end_weight - weight) / math.sqrt(end_variance + variance), weight / end_weight
