"""Finding natural groups: clusters with significant density valleys between them.

The constants were set on the tuning sets of benchmarks/hit_rate.py and benchmarks/segments.py.
"""

from typing import NamedTuple

import numpy as np

from cumulo.model_selection.segments import MAX_USABLE_K, has_usable_sizes
from cumulo.model_selection.selector import DEFAULT_MAX_K, WEAK_ELBOW, KSelector
from cumulo.model_selection.solution_path import Solution
from cumulo.model_selection.stability import compute_stability, match_clusters
from cumulo.model_selection.valleys import Valleys, measure_valleys

# The number of best-ranked values of k that are tested for groups, and then for groups within them.
_CANDIDATE_COUNT, _NESTED_CANDIDATE_COUNT = 3, 5
# Clusters are joined unless a valley of this many standard errors separates them. The joined groups must
# reappear as k-means clusters with this Jaccard similarity.
_MAX_JOINED_DEPTH, _MIN_GROUP_MATCH = 2.0, 0.85
# Natural groups are subdivided at this valley depth, number of groups per cluster and cluster stability.
_MIN_NESTED_DEPTH, _MIN_NESTED_GROUPS, _MIN_NESTED_STABILITY = 2.5, 0.75, 0.75
# Below this silhouette there is no substantial structure.
_WEAK_SILHOUETTE = 0.25
_MIN_MEAN_STABILITY = 0.85


class Grouping(NamedTuple):
    """A solution on the jittered rows, with its valleys."""

    solution: Solution
    valleys: Valleys
    is_local_optimum: bool = False  # whether the path has another solution for this k, with a lower inertia

    @property
    def k(self) -> int:
        return len(self.solution.centers)


def find_natural_groups(selector: KSelector, ks: list[int]) -> Grouping | None:
    """The natural groups, if their number is in `ks`."""
    selector.path.search_solutions(selector.rank_ks(ks)[:_CANDIDATE_COUNT])
    for k in selector.rank_ks(ks)[:_CANDIDATE_COUNT]:
        grouping = _measure_solution(selector, k)
        if joined := _join_split_groups(selector, grouping):
            grouping = joined
        if (
            grouping.k in ks
            and (joined or _is_natural(selector, grouping))
            and not _is_dominated(selector, grouping)
        ):
            return _find_finest_level(selector, grouping, ks)
    if selector.working.has_exact_groups and (k := selector.working.distinct_count) > 1 and k in ks:
        return _measure_solution(selector, k)
    # Long parallel groups have no elbow, and appear only as chains of clusters at a higher k.
    chained_ks = [k for k in selector.ks if 2 < k <= min(DEFAULT_MAX_K, selector.n_rows / 2)]
    chains = filter(None, (_join_split_groups(selector, _measure_solution(selector, k)) for k in chained_ks))
    usable = (
        chain
        for chain in chains
        if chain.k in ks and not _is_dominated(selector, chain) and has_usable_sizes(chain.solution.weights)
    )
    return max(usable, key=lambda chain: chain.k, default=None)


def _measure_solution(selector: KSelector, k: int) -> Grouping:
    solution = selector.path.solutions[k]
    return Grouping(solution, measure_valleys(selector.path.block, solution.centers))


def _is_natural(selector: KSelector, grouping: Grouping) -> bool:
    """Whether significant valleys separate the clusters. At an elbow, up to half of them may overlap."""
    valleys, has_elbow = grouping.valleys, selector.measure_elbow(grouping.k).sharpness >= WEAK_ELBOW
    is_separated = valleys.is_mostly_separated or (has_elbow and 2 * valleys.group_count > grouping.k)
    path, (centers, weights, _) = selector.path, grouping.solution
    if not (is_separated and selector.test.is_significant(centers, valleys, has_elbow=has_elbow)):
        return False
    if valleys.is_clearly_separated or (grouping.k <= MAX_USABLE_K and has_usable_sizes(weights)):
        return True
    # A result that would be unusable as segments needs stronger evidence.
    stability = compute_stability(path.block, centers, path.metric, path.rng)
    return valleys.is_mostly_separated and np.average(stability, weights=weights) >= _MIN_MEAN_STABILITY


def _join_split_groups(selector: KSelector, grouping: Grouping) -> Grouping | None:
    """Join the clusters that no valley separates, if k-means keeps the result and it is clearly separated.

    Splitting a long or skewed group lowers the inertia, so its parts can pass for groups.
    """
    path, (centers, weights, _) = selector.path, grouping.solution
    groups = grouping.valleys.find_groups(_MAX_JOINED_DEPTH)
    k = int(groups.max()) + 1
    if not 1 < k < grouping.k or k not in path.solutions:
        return None
    memberships = (groups == np.arange(k)[:, None]) * weights
    solution = path.run_lloyd(
        np.einsum("gc,cd->gd", memberships / memberships.sum(1, keepdims=True), centers)
    )
    labels = path.block.compute_labels(solution.centers)
    if match_clusters(groups[grouping.valleys.labels], labels, path.weights, k).min() < _MIN_GROUP_MATCH:
        return None
    valleys = measure_valleys(path.block, solution.centers)
    if not valleys.is_clearly_separated:
        return None
    path.keep_if_better(solution)
    return Grouping(solution, valleys, solution.inertia > 1.001 * path.solutions[k].inertia)


def _is_dominated(selector: KSelector, grouping: Grouping) -> bool:
    """Whether the clusters overlap heavily, and a higher k in the default range separates the rows better."""
    silhouette = selector.compute_silhouette(grouping.k)
    higher_ks = (k for k in selector.ks if grouping.k < k <= DEFAULT_MAX_K)
    return silhouette < _WEAK_SILHOUETTE and any(
        selector.compute_silhouette(k) > silhouette for k in higher_ks
    )


def _find_finest_level(selector: KSelector, grouping: Grouping, ks: list[int]) -> Grouping:
    """Where groups nest, descend to a higher k with more clearly separated groups and stable clusters."""
    path = selector.path
    for k in selector.rank_ks([k for k in ks if k > grouping.k])[:_NESTED_CANDIDATE_COUNT]:
        finer = _measure_solution(selector, k)
        group_count = finer.valleys.find_groups(_MIN_NESTED_DEPTH).max() + 1
        if group_count <= max(grouping.k, _MIN_NESTED_GROUPS * k) or finer.valleys.is_outlier.any():
            continue
        finer = _join_split_groups(selector, finer) or finer
        if finer.k in ks and finer.k > grouping.k:
            stability = compute_stability(path.block, finer.solution.centers, path.metric, path.rng)
            if stability.min() >= _MIN_NESTED_STABILITY:
                return _find_finest_level(selector, finer, ks)
    return grouping
