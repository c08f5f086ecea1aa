"""The number of segments for rows without natural groups, from segment sizes, separation and stability.

The constants were set on the tuning half of benchmarks/segments.py.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from cumulo.model_selection.measures import PathMeasures
from cumulo.model_selection.solution_path import SolutionPath
from cumulo.model_selection.stability import count_resamples, iterate_similarities
from cumulo.model_selection.valleys import MIN_CLUSTER_ROWS, measure_valleys

MAX_USABLE_K = 12
# The fractions of the total weight that a usable segment holds. Above k = 10 the minimum falls as 1 / k.
_MIN_FRACTION, _MAX_FRACTION = 0.02, 0.85
# In a continuum the silhouette falls with k about as a power of k, so it nearly always selects 2. The score
# multiplies it by a preference that rises up to `_PREFERRED_K` and then falls, with these exponents.
_PREFERRED_K, _RISING_EXPONENT, _FALLING_EXPONENT = 6, 0.4, -0.2
_STABILITY_WEIGHT = 3.0
_MAX_BOOTSTRAPPED_KS, _MAX_RESAMPLES = 10, 10
# A resample that has not been drawn yet counts as a stability of 1, with this weight.
_PENDING_RESAMPLE_WEIGHT = 0.2


def select_segment_count(measures: PathMeasures, ks: list[int]) -> int:
    """Among the `ks` > 1 with the best sizes, the highest silhouette x preference x exp(3 x stability)."""
    penalties = {k: _penalize_sizes(measures, k) for k in ks}
    bounds = {k: _score_separation(measures, k) for k in ks if penalties[k] == min(penalties.values())}
    candidates = sorted(bounds, key=lambda k: -bounds[k])[:_MAX_BOOTSTRAPPED_KS]
    if len(candidates) == 1:
        return candidates[0]
    # Best-first search: only the k with the highest optimistic score gets another resample.
    iterators = {k: _iterate_scores(measures.path, k, bounds[k]) for k in candidates}
    while True:
        k = max(candidates, key=bounds.__getitem__)
        if (score := next(iterators[k], None)) is None:
            return k
        bounds[k] = score


def _iterate_scores(path: SolutionPath, k: int, separation_score: float) -> Iterator[float]:
    """The log score after each resample. It is optimistic until the last, which gives the plain mean."""
    centers, weights, _ = path.solutions[k]
    resample_count, instability = min(count_resamples(k), _MAX_RESAMPLES), 0.0
    resamples = iterate_similarities(path.block, centers, path.metric, path.rng)
    for count, similarities in enumerate(islice(resamples, resample_count), 1):
        instability += 1 - np.average(similarities, weights=weights * (similarities > 0))
        total_weight = count + _PENDING_RESAMPLE_WEIGHT * (resample_count - count)
        yield separation_score - _STABILITY_WEIGHT * instability / total_weight


def has_usable_sizes(weights: np.ndarray) -> bool:
    """Whether no cluster is too small or too large to be a segment."""
    return bool(
        weights.min() >= _MIN_FRACTION * weights.sum() and weights.max() <= _MAX_FRACTION * weights.sum()
    )


def _score_separation(measures: PathMeasures, k: int) -> float:
    """The log score at a stability of 1, which bounds the score."""
    silhouette = np.fmax(measures.compute_silhouette(k).value, 1e-6)
    exponent = _RISING_EXPONENT if k < _PREFERRED_K else _FALLING_EXPONENT
    return math.log(silhouette) + exponent * math.log(k / _PREFERRED_K)


def _penalize_sizes(measures: PathMeasures, k: int) -> tuple[bool, int, bool]:
    """Whether a segment is too large, how many are too small, and whether none is a small isolated group.

    A small cluster that gaps separate from the others is a real group, so it is preferred, not penalized.
    """
    block, solution = measures.path.block, measures.path.solutions[k]
    fractions = solution.weights / solution.weights.sum()
    is_small = fractions < _MIN_FRACTION * min(1, 10 / k)
    is_small |= np.bincount(block.compute_labels(solution.centers), minlength=k) < MIN_CLUSTER_ROWS
    is_group = (
        is_small & measure_valleys(block, solution.centers).find_isolated_clusters()
        if is_small.any()
        else is_small
    )
    return fractions.max() > _MAX_FRACTION, int((is_small & ~is_group).sum()), not is_group.any()
