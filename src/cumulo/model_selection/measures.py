"""The criteria of each solution of a path, computed on demand."""

import math

import numpy as np

from cumulo.core.rows import Block
from cumulo.model_selection import criteria
from cumulo.model_selection.null_model import NullModel
from cumulo.model_selection.result import TABLE_FIELDS
from cumulo.model_selection.solution_path import SolutionPath
from cumulo.model_selection.working_rows import WorkingRows
from cumulo.silhouette.passes import get_host_weights
from cumulo.silhouette.scores import (
    Estimate,
    compute_mean_silhouette,
    compute_silhouettes,
    estimate_silhouette,
)

# A silhouette is exact while pairs x (columns + 16) is below `_MAX_EXACT_WORK`, shared among all values of k
# (benchmarks/choosing.py). Otherwise it is estimated from `_SILHOUETTE_ROWS` rows.
_MAX_EXACT_WORK, _SILHOUETTE_ROWS = 1e10, 1500
_MIN_SOLUTION_COUNT = 10


def choose_silhouette_size(block: Block, working: WorkingRows, solution_count: int = 1) -> int | None:
    """The number of rows from which to estimate each of `solution_count` silhouettes; None for exact ones."""
    work = block.n_rows**2 / 2 * (block.n_columns + 16) * max(solution_count, _MIN_SOLUTION_COUNT)
    return None if work < _MAX_EXACT_WORK and not working.is_sample else _SILHOUETTE_ROWS


def measure_silhouette(
    block: Block, working: WorkingRows, labels: np.ndarray, size: int | None, rng: np.random.Generator
) -> Estimate:
    """The mean silhouette of `working.block` or `working.jittered`; NaN unless 1 < clusters < rows."""
    weights = get_host_weights(block)
    if not 1 < np.count_nonzero(np.bincount(labels)) < max(block.n_rows, weights.sum()):
        return Estimate(math.nan, math.nan)
    if working.metric == "cosine" and working.is_sample:
        scores, fractions = compute_silhouettes(block, labels, "cosine"), weights / weights.sum()
        mean = float((fractions * scores).sum())
        return Estimate(mean, math.sqrt(np.square(fractions * (scores - mean)).sum()))
    if working.metric == "cosine" or size is None or 2 * size >= block.n_rows:
        return Estimate(compute_mean_silhouette(block, labels, working.metric), 0.0)
    return estimate_silhouette(block, labels, size, rng)


class PathMeasures:
    """Measures a path on `working.block` or `working.jittered`."""

    def __init__(self, path: SolutionPath, working: WorkingRows) -> None:
        self.path, self.working = path, working
        # Weights count as copies, but fractional weights still represent a row each.
        self.n_copies = max(path.block.n_rows, float(path.weights.sum()))
        self._silhouettes: dict[int, tuple[float, Estimate]] = {}

    def compute_silhouette(self, k: int) -> Estimate:
        """The silhouette of the current solution for k. It is cached until the solution changes."""
        block, solution = self.path.block, self.path.solutions[k]
        if not math.isclose(self._silhouettes.get(k, (math.nan,))[0], solution.inertia, rel_tol=1e-12):
            size = choose_silhouette_size(block, self.working, len(self.path.solutions) - 2)
            labels = block.compute_labels(solution.centers)
            estimate = measure_silhouette(block, self.working, labels, size, self.path.rng)
            self._silhouettes[k] = solution.inertia, estimate
        return self._silhouettes[k][1]

    def compute_variance_ratio(self, k: int, inertia: float | None = None) -> float:
        """The Calinski-Harabasz index of the solution for k, or of another with this `inertia`."""
        solutions = self.path.solutions
        inertia = solutions[k].inertia if inertia is None else inertia
        return criteria.compute_calinski_harabasz(inertia, solutions[1].inertia, k, self.n_copies)

    def build_table(self, ks: list[int], null_model: NullModel) -> np.ndarray:
        """A structured array of `TABLE_FIELDS`."""
        table = np.empty(len(ks), TABLE_FIELDS)
        gaps = zip(*criteria.compute_gap_statistic(self.path, ks, null_model), strict=True)
        for index, (k, gap) in enumerate(zip(ks, gaps, strict=True)):
            solution, davies_bouldin = self.path.solutions[k], math.nan
            if 1 < k < self.n_copies:
                labels, squared_distances = self.path.block.find_nearest(solution.centers)
                weighted_distances = np.sqrt(squared_distances) * self.path.weights
                davies_bouldin = criteria.compute_davies_bouldin(solution, labels, weighted_distances)
            silhouette, variance_ratio = self.compute_silhouette(k), self.compute_variance_ratio(k)
            table[index] = k, solution.inertia, *silhouette, variance_ratio, davies_bouldin, *gap
        return table
