"""A stack of independent problems of one shape, which a kernel handles in a single call."""

from typing import Protocol

import numpy as np

from cumulo.core.rows import Array, ClusterStats
from cumulo.kernels.cpu import stack as kernels
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.simd import DOUBLE_LANES, LANES


class ProblemStack(Protocol):
    """Finite rows of shape (problems, rows, d). Centres and statistics have problems x k rows."""

    def init_centers(self, draws: np.ndarray) -> Array:
        """Greedy k-means++ for each problem, from uniform draws of shape (problems, k, trials)."""

    def compute_cluster_stats(self, centers: Array) -> ClusterStats:
        """Assign each problem's rows to its own centres. Empty clusters are relocated in `centers` itself.

        A cluster that must stay empty gets weight 1 and its centre as the sum, so that it does not move.
        """

    def compute_labels_and_inertias(self, centers: Array) -> tuple[Array, Array]:
        """The (problems, rows) int32 labels and (problems,) inertias, for the centres of the last pass."""


class CpuProblemStack:
    """See `ProblemStack`. A problem whose centres have not changed since the last call costs nothing."""

    def __init__(self, values: np.ndarray, k: int) -> None:
        self._values = np.array(values, np.float64, order="C")
        problem_count, n, d = values.shape
        self._labels = np.empty((problem_count, n), np.int32)
        self._centers = np.full((problem_count, k, d), np.nan)
        self._totals = np.empty((problem_count, k, d + -d % DOUBLE_LANES + 2))
        self._pass_ns = estimate_pass_ns(n, d, k)

    def init_centers(self, draws: np.ndarray) -> np.ndarray:
        (problem_count, n, d), centers = self._values.shape, np.empty(self._centers.shape)
        tile_count = -(-n // LANES)
        workspace = np.empty((tile_count, d, LANES)), np.empty((3, tile_count * LANES))
        estimated_ns = problem_count * draws.shape[2] * self._pass_ns
        threads.run_parallel(
            kernels.seed_problems,
            problem_count,
            estimated_ns,
            self._values,
            draws,
            centers,
            workspace=workspace,
        )
        return centers.reshape(-1, d)

    def compute_cluster_stats(self, centers: np.ndarray) -> ClusterStats:
        _, k, d = self._centers.shape
        centers = centers.reshape(self._centers.shape)
        changed = np.flatnonzero((centers != self._centers).any((1, 2)))
        arguments = changed, self._values, centers, self._labels, self._totals
        panels = np.empty((-(-k // LANES), d, LANES))
        estimated_ns = len(changed) * self._pass_ns
        threads.run_parallel(
            kernels.assign_problems, len(changed), estimated_ns, *arguments, workspace=panels
        )
        self._centers[:] = centers
        sizes = self._totals[..., -2:-1]
        sums = np.where(sizes > 0, self._totals[..., :d] + sizes * self._values[:, :1], centers)
        return ClusterStats(
            sums.reshape(-1, d), np.maximum(sizes, 1).ravel(), self._totals[..., -1].flatten()
        )

    def compute_labels_and_inertias(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._labels, self._totals[..., -1].sum(1)


def estimate_pass_ns(n: int, d: int, k: int) -> float:
    """The time of one problem's assignment in a `CpuProblemStack`, on one core."""
    return n * (6 + 0.3 * d + (k + -k % LANES) * (0.2 + 0.07 * d))
