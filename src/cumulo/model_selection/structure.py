"""Whether clusters are natural groups, a stable split of a continuum, or an unstable one.

The three types are those of Dolnicar and Leisch.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cumulo.core.rows import Rows
from cumulo.kmeans.metric import prepare_rows
from cumulo.model_selection.measures import choose_silhouette_size, measure_silhouette
from cumulo.model_selection.result import Choice
from cumulo.model_selection.significance import SignificanceTest
from cumulo.model_selection.stability import compute_stability
from cumulo.model_selection.valleys import MIN_CLUSTER_ROWS, Valleys, measure_valleys
from cumulo.model_selection.working_rows import WorkingRows, build_working_rows

StructureType = Literal["natural", "stable", "unstable"]

# The weighted mean and the minimum of the clusters' stability that each type requires. Splits of spherical
# normal noise reach a mean of about 0.8, so a split without valleys needs more than natural groups do.
_STABLE_MEAN, _STABLE_MINIMUM = 0.85, 0.7
_NATURAL_MEAN, _NATURAL_MINIMUM = 0.75, 0.6
# Larger data is assessed on a sample of at most this many rows and values, but enough rows per cluster.
_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLE_ROWS_PER_CLUSTER = 10_000, 500_000, 20
# The significance test simulates 24 fits, so above this k it accepts only deep valleys.
_MAX_SIMULATED_K = 100


@dataclass(frozen=True, eq=False)
class Structure:
    """The kind of result that a clustering is."""

    structure_type: StructureType
    stability: np.ndarray  # (k,): each cluster's mean Jaccard similarity over bootstrap refits
    silhouette: float  # NaN for one cluster, or for one row in each
    silhouette_se: float  # 0 if the silhouette is exact
    group_count: int  # natural groups among the clusters, some of which may be split; 1 if there are none

    def as_json(self) -> dict[str, Any]:
        silhouette = self.silhouette if math.isfinite(self.silhouette) else None
        return {
            "structure_type": self.structure_type,
            "stability": self.stability.tolist(),
            "silhouette": silhouette,
        }


def assess_structure(
    rows: Rows,
    centers: np.ndarray,
    *,
    metric: str = "euclidean",
    seed: int = 0,
    choice: Choice | None = None,
    max_rounding_step: float | None = None,
) -> Structure:
    """Assess the clusters of the rows nearest each of `centers`, on a sample if the rows are many.

    If `choice` selected the number of centres, its sample and its test for natural groups are reused.
    `select_k` describes `max_rounding_step`.
    """
    k, rng = len(centers), np.random.default_rng(seed)
    if k == 1:
        return Structure("stable", np.ones(1), math.nan, math.nan, 1)
    if choice is not None and choice.working_rows is not None:
        working = choice.working_rows
    else:
        size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // rows.n_columns), _SAMPLE_ROWS_PER_CLUSTER * max(k, 50))
        working = build_working_rows(prepare_rows(rows, metric), k, size, rng, max_rounding_step)
    block, centers = working.block, working.from_input_centers(centers)
    labels = block.compute_labels(centers)
    silhouette = measure_silhouette(block, working, labels, choose_silhouette_size(block, working), rng)
    if working.has_exact_groups and 1 < working.distinct_count == len(np.unique(labels)):
        return Structure("natural", np.ones(k), *silhouette, working.distinct_count)

    valleys = _find_significant_valleys(working, centers, choice, rng)
    # Clearly separated groups can be long enough that splitting them has a lower inertia.
    are_chosen_groups = choice and choice.natural_k == k and valleys and valleys.is_clearly_separated
    stability = compute_stability(block, centers, metric, rng, restart=not are_chosen_groups)
    mean = np.average(stability, weights=block.sum_weights_by_label(labels, k))
    # Outlier clusters are absent from many resamples, so their stability does not decide.
    minimum = stability[np.bincount(labels, minlength=k) >= MIN_CLUSTER_ROWS].min(initial=1)
    structure_type: StructureType = "unstable"
    if valleys and valleys.is_mostly_separated and mean >= _NATURAL_MEAN and minimum >= _NATURAL_MINIMUM:
        structure_type = "natural"
    elif mean >= _STABLE_MEAN and minimum >= _STABLE_MINIMUM:
        structure_type = "stable"
    return Structure(structure_type, stability, *silhouette, valleys.group_count if valleys else 1)


def _find_significant_valleys(
    working: WorkingRows, centers: np.ndarray, choice: Choice | None, rng: np.random.Generator
) -> Valleys | None:
    if choice is not None and choice.natural_k is None:
        return None
    valleys = measure_valleys(working.jittered, centers)
    if choice is not None and choice.natural_k == len(centers):
        return valleys
    test = SignificanceTest(working.jittered, rng)
    has_elbow = valleys.is_mostly_separated and len(centers) <= _MAX_SIMULATED_K
    return (
        valleys
        if valleys.group_count > 1 and test.is_significant(centers, valleys, has_elbow=has_elbow)
        else None
    )
