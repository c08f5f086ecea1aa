"""Solving a range of k, widening it while higher k look better, and ranking k by the inertia's elbows.

The constants were set on the tuning sets of benchmarks/hit_rate.py.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.model_selection.measures import PathMeasures, measure_silhouette
from cumulo.model_selection.significance import SignificanceTest
from cumulo.model_selection.solution_path import SolutionPath
from cumulo.model_selection.working_rows import WorkingRows

DEFAULT_MAX_K, MAX_WIDENED_K = 10, 100
_MIN_ROWS_PER_CLUSTER = 10
# Approximate fits at these k, with silhouettes from `_PROBE_ROWS` rows, decide whether to widen the range.
_PROBE_KS, _PROBE_ROWS = (14, 20, 28, 40, 56, 80), 300
_MIN_SILHOUETTE_RATIO = 0.9
# The inertia has levelled off where its log-log slope is below this fraction of the steepest before it.
_FLAT_SLOPE_FRACTION = 0.6
# Up to this many rows, fits converge exactly and every k in the default range gets a local search.
_MAX_SMALL_ROWS = 1000
# By chance alone, one more cluster lowers the log inertia by about this much divided by the number of rows.
_CHANCE_DROP = 3.0
WEAK_ELBOW, _SHARP_ELBOW = 1.3, 2.0
_SILHOUETTE_WEIGHT = 2.0


class Elbow(NamedTuple):
    """Drops in the log inertia: from the k-th cluster, and the larger from the next two."""

    drop: float
    next_drop: float
    sharpness: float


def compute_tolerance(n_rows: int) -> float:
    """The `tol` of a path's fits."""
    return 0.0 if n_rows <= _MAX_SMALL_ROWS else 1e-4


class KSelector:
    """Solves the jittered rows for the default range of k, widened if necessary, and any `requested` ones."""

    def __init__(self, working: WorkingRows, requested: list[int] | None, rng: np.random.Generator) -> None:
        self.working, self.rng, self.n_rows = working, rng, working.block.n_rows
        self.path = SolutionPath(working.jittered, working.metric, rng, tol=compute_tolerance(self.n_rows))
        self.measures = PathMeasures(self.path, working)
        self.test = SignificanceTest(working.jittered, rng)
        self.max_k = min(MAX_WIDENED_K, self.n_rows // _MIN_ROWS_PER_CLUSTER, working.distinct_count // 2)
        self.ks: list[int] = []

        default_max_k = working.distinct_count if working.has_exact_groups else DEFAULT_MAX_K
        self._add_ks(range(1, default_max_k + 1))
        if self.n_rows <= _MAX_SMALL_ROWS:
            self.path.search_solutions(range(DEFAULT_MAX_K + 3))
        self.is_widened = False
        if self.ks[-1] == DEFAULT_MAX_K < self.max_k:
            self._widen_range()
            self.is_widened = self.ks[-1] > DEFAULT_MAX_K
        self._add_ks(requested or ())
        # A solution that was extended by several centres at once is less reliable.
        self.path.search_solutions([k for k in self.ks if k - 1 not in self.ks])

    def measure_elbow(self, k: int) -> Elbow:
        """The ratio of successive drops, in the manner of Krzanowski and Lai (1988)."""
        solutions = self.path.solutions
        inertias = np.array(
            [solutions[near].inertia if near in solutions else 0 for near in range(k - 1, k + 3)]
        )
        drops = -np.diff(np.log(inertias / solutions[1].inertia + 1e-300))
        return Elbow(drops[0], drops[1:].max(), drops[0] / (drops[1:].max() + _CHANCE_DROP / self.n_rows))

    def improves_at_limit(self, k: int) -> bool:
        """Whether k has no sharp elbow, and both criteria peak near the end of the widest range."""
        if (
            not self.is_widened
            or self.ks[-1] != self.max_k
            or self.measure_elbow(k).sharpness >= _SHARP_ELBOW
        ):
            return False
        measures = self.measures.compute_variance_ratio, self.compute_silhouette
        return all(max(self.ks[1:], key=measure) >= 0.9 * self.max_k for measure in measures)

    def _add_ks(self, ks: Iterable[int]) -> None:
        """Solve `ks`, the neighbours that their elbows need, and a few higher k to refine downward from."""
        ks = {k for k in ks if k <= self.working.distinct_count}.difference(self.ks)
        if not ks:
            return
        previous_max_k = max(self.path.solutions)
        self.path.extend_path(near for k in ks for near in range(max(k - 1, 1), k + 3 + k // 16))
        self.path.refine_downward(max(1, previous_max_k // 2))
        self.ks = sorted(self.path.solutions.keys() & {*self.ks, *ks})

    def rank_ks(self, ks: list[int]) -> list[int]:
        """The values of k > 1 by descending elbow sharpness, with a bonus for a high silhouette."""

        def compute_score(k: int) -> float:
            return self.measure_elbow(k).sharpness * math.exp(_SILHOUETTE_WEIGHT * self.compute_silhouette(k))

        return sorted((k for k in ks if 1 < k <= self.n_rows / 2), key=compute_score, reverse=True)

    def compute_silhouette(self, k: int) -> float:
        return self.measures.compute_silhouette(k).value

    def _widen_range(self) -> None:
        max_k = self._probe_max_k()
        while True:
            self._add_ks(range(1, max_k + 1))
            if max_k == self.max_k or self.rank_ks(self.ks)[0] < max_k:
                return
            max_k = min(2 * max_k, self.max_k)

    def _probe_max_k(self) -> int:
        """The probe after the last at which a criterion reaches a new maximum or the inertia levels off."""
        probes = [*(k for k in _PROBE_KS if k < self.max_k), self.max_k]
        measures, solutions = self.measures, self.path.solutions
        best = np.max(
            [(measures.compute_variance_ratio(k), self.compute_silhouette(k)) for k in self.ks[1:]], 0
        )
        inertias, last_index = [], 0
        for index, k in enumerate(probes):
            options = KMeansOptions(k, max_iter=5, tol=1e-2, metric=self.working.metric, effort=0)
            fit = fit_kmeans(self.path.rows, options, int(self.rng.integers(2**63)))
            inertias.append(fit.inertia)
            silhouette = measure_silhouette(self.path.block, self.working, fit.labels, _PROBE_ROWS, self.rng)
            values = measures.compute_variance_ratio(k, fit.inertia), silhouette.value
            # In a low-dimensional continuum the variance ratio always rises, but the silhouette falls.
            is_competitive = self.path.block.n_columns > 1 and values[1] >= _MIN_SILHOUETTE_RATIO * best[1]
            if values[1] > best[1] or (values[0] > best[0] and is_competitive):
                best, last_index = np.fmax(best, values), index + 1
        # In many columns both criteria can favour a low k, but the inertia still has an elbow at the true k.
        top_k = max(solutions)
        steepest = _compute_slope(
            DEFAULT_MAX_K, solutions[DEFAULT_MAX_K].inertia, top_k, solutions[top_k].inertia
        )
        for index in range(len(probes) - 1):
            later = min(index + 2, len(probes) - 1)
            slope = _compute_slope(probes[index], inertias[index], probes[later], inertias[later])
            if slope < _FLAT_SLOPE_FRACTION * steepest:
                last_index = max(last_index, index + 1)
                break
            steepest = max(steepest, slope)
        return probes[min(last_index, len(probes) - 1)] if last_index else DEFAULT_MAX_K


def _compute_slope(k: int, inertia: float, higher_k: int, higher_inertia: float) -> float:
    """The rate at which the inertia falls, with both axes logarithmic."""
    if not (inertia and higher_inertia and higher_k > k):
        return 0.0
    return math.log(inertia / higher_inertia) / math.log(higher_k / k)
