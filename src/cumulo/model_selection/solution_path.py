"""K-means for many values of k, each initialized from a neighbouring k, so the inertia never rises with k."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cumulo.core import operations
from cumulo.core.rows import Block, MemoryRows
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.kmeans.lloyd import Loop
from cumulo.kmeans.metric import ScaledRows
from cumulo.kmeans.separations import compute_squared_separations
from cumulo.silhouette.passes import get_host_weights

# The number of candidate rows for each added centre (benchmarks/hit_rate.py).
_CANDIDATE_COUNT = 8
_MAX_ITERATIONS = 100
# An inertia below this fraction of the sum of squared values may be only rounding error.
_ROUNDING_ERROR = 1e-22


class Solution(NamedTuple):
    centers: np.ndarray
    weights: np.ndarray
    inertia: float


class SolutionPath:
    """The best solution so far for each k up to the number of distinct rows, on a block in host memory."""

    def __init__(self, block: Block, metric: str, rng: np.random.Generator, *, tol: float) -> None:
        self.block, self.metric, self.rng = block, metric, rng
        self.rows, self.weights = MemoryRows(block), get_host_weights(block)
        self.solutions: dict[int, Solution] = {}
        self._loop = Loop(ScaledRows(self.rows, metric), _MAX_ITERATIONS, tol)
        self._searched_ks = {1}
        self._converge_centers(block.take_rows(np.array([self.weights.argmax()])))

    def extend_path(self, ks: Iterable[int]) -> None:
        """Solve each new k by adding centres to the solution for the next lower k."""
        for k in sorted(set(ks) - set(self.solutions)):
            self._add_centers(max(lower for lower in self.solutions if lower < k), k)

    def refit_path(self, other: "SolutionPath") -> None:
        """Solve the values of k of a path on similar rows, starting from its centres."""
        for k, solution in sorted(other.solutions.items()):
            if self.solutions[max(self.solutions)].inertia > 0:
                self._converge_centers(solution.centers)
                self.extend_path([k])
        self.refine_downward()
        self.search_solutions(other._searched_ks)

    def refine_downward(self, above: int = 1) -> None:
        """Retry each k > `above` from the next higher k's solution, with its nearest clusters joined."""
        for higher, k in pairwise(sorted(self.solutions, reverse=True)):
            if k > above:
                self._converge_centers(_merge_clusters(self.solutions[higher], k))
        self._restore_monotonicity()

    def search_solutions(self, ks: Iterable[int]) -> None:
        """Run the local search once for each solved k in `ks`, and propagate improvements along the path."""
        for k in sorted((self.solutions.keys() & ks) - self._searched_ks):
            self._searched_ks.add(k)
            options = KMeansOptions(k, self.solutions[k].centers, metric=self.metric, effort=1)
            fit = fit_kmeans(self.rows, options, int(self.rng.integers(2**63)))
            if self.keep_if_better(Solution(fit.centers, fit.weights, fit.inertia)):
                self._propagate_solution(k)

    def keep_if_better(self, solution: Solution) -> bool:
        """Store a solution if it is the best for its k. Returns whether the gain is worth propagating."""
        k = len(solution.centers)
        previous_inertia = self.solutions[k].inertia if k in self.solutions else np.inf
        if solution.inertia < previous_inertia and solution.weights.all():
            self.solutions[k] = solution
            return solution.inertia < previous_inertia * (1 - 1e-3 / k)
        return False

    def _propagate_solution(self, k: int) -> None:
        ks = sorted(self.solutions)
        for lower, higher in pairwise(ks[ks.index(k) :]):
            if not self._add_centers(lower, higher):
                break
        for higher, lower in pairwise(ks[ks.index(k) :: -1]):
            if not self._converge_centers(_merge_clusters(self.solutions[higher], lower)):
                break
        self._restore_monotonicity()

    def _restore_monotonicity(self) -> None:
        for lower, k in pairwise(sorted(self.solutions)):
            if self.solutions[k].inertia > self.solutions[lower].inertia:
                self._add_centers(lower, k)

    def _add_centers(self, lower: int, k: int) -> bool:
        """Extend the solution for `lower` to k centres by greedy k-means++, and converge it."""
        centers = [self.solutions[lower].centers]
        squared_distances = self.block.find_nearest(centers[0])[1]
        for _ in range(k - lower):
            cumulative = (squared_distances * self.weights).cumsum()
            if cumulative[-1] == 0:
                break
            targets = (1 - self.rng.random(_CANDIDATE_COUNT)) * cumulative[-1]
            candidates = self.block.take_rows(cumulative.searchsorted(targets))
            updated = np.minimum(self.block.compute_squared_distances(candidates), squared_distances[:, None])
            best = np.einsum("i,ij->j", self.weights, updated).argmin()
            centers.append(candidates[best, None])
            squared_distances = updated[:, best]
        return len(centers) > 1 and self._converge_centers(np.concatenate(centers))

    def _converge_centers(self, initial_centers: np.ndarray) -> bool:
        return self.keep_if_better(self.run_lloyd(initial_centers))

    def run_lloyd(self, initial_centers: np.ndarray) -> Solution:
        last = self._loop.run(initial_centers)
        centers, weights = last.centers, last.stats.weights
        inertia = operations.compute_inertia(self.rows, centers)
        if 0 < inertia < _ROUNDING_ERROR * (weights @ np.square(centers)).sum():
            # The mean of equal rows can differ from them in the last bit, which would hide a zero inertia.
            nearest_rows = self.block.take_rows(self.block.compute_squared_distances(centers).argmin(0))
            if operations.compute_inertia(self.rows, nearest_rows) == 0:
                centers, inertia = nearest_rows, 0.0
        return Solution(centers, weights, inertia)


def _merge_clusters(solution: Solution, k: int) -> np.ndarray:
    """Merge clusters until k remain, each time the pair that adds the least inertia (Ward, 1963)."""
    centers, weights = solution.centers.copy(), solution.weights.copy()
    while len(centers) > k:
        costs = compute_squared_separations(centers) / (1 / weights + 1 / weights[:, None])
        kept, removed = divmod(int(costs.argmin()), len(centers))
        weights[kept] += weights[removed]
        centers[kept] += (centers[removed] - centers[kept]) * (weights[removed] / weights[kept])
        centers, weights = np.delete(centers, removed, 0), np.delete(weights, removed)
    return centers
