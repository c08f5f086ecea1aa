"""Lloyd's iteration: the one loop of k-means, spherical k-means and fuzzy k-means."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulo.core import operations
from cumulo.core.rows import Array, Block, ClusterStats, Rows
from cumulo.kmeans.metric import ScaledRows

# Rounding moves a normalized mean by less than this squared distance. Zero rows tie between unit centres,
# so without this allowance the rounding would reassign them forever.
_NORMALIZATION_NOISE = 2.0**-96


class Iteration(NamedTuple):
    """Centres, and the statistics of the rows assigned to them. `number` is 0 for the initial centres."""

    number: int
    centers: Array
    stats: ClusterStats
    converged: bool
    before_relocation: Array | None = None  # the centres before empty clusters were relocated, if any were


Observer = Callable[[Iteration], None]
# From an iteration, its means, and whether they have converged: the next centres, and whether to stop there.
Update = Callable[[Iteration, Array, bool], tuple[Array, bool]]


@dataclass(frozen=True)
class Loop:
    """Alternates the assignment step `assign` with the update of the centres, in the units of `scaled`.

    The loop has converged once no centre's squared shift exceeds `tol` times its own cluster's variance
    per column. Empty clusters are relocated before `observer` sees an iteration, unless every row already
    coincides with a centre.
    """

    scaled: ScaledRows
    max_iter: int
    tol: float
    observer: Observer | None = None
    assign: Callable[[Array, Block], ClusterStats] = operations.compute_cluster_stats
    update: Update | None = None  # None: the next centres are the means, as they always are in the last step

    @property
    def rows(self) -> Rows:
        return self.scaled.rows

    def run(self, centers: Array, should_stop: Callable[[Iteration], bool] | None = None) -> Iteration:
        """Iterate from `centers` until convergence, `max_iter` updates or `should_stop`."""
        centers = self.rows.to_device(self.scaled.project_centers(centers))
        number, converged, before_relocation = 0, False, None
        while True:
            stats = self.rows.reduce(partial(self.assign, centers))
            with np.errstate(invalid="ignore"):
                means = self.scaled.project_centers(stats.compute_means())
            excess_shift = self._compute_excess_shift(centers, means, stats)
            if math.isnan(excess_shift):
                if (relocated := _relocate_empty_clusters(self.rows, centers, stats)) is not None:
                    before_relocation = centers if before_relocation is None else before_relocation
                    centers, converged = relocated, False
                    continue
                number, converged = max(number, 1), True
            is_last = converged or number == self.max_iter
            converged = converged or (is_last and excess_shift <= 0)
            iteration = Iteration(number, centers, stats, converged, before_relocation)
            if self.observer is not None:
                self.observer(iteration)
            if is_last or (should_stop is not None and should_stop(iteration)):
                return iteration
            number, centers, converged, before_relocation = number + 1, means, excess_shift <= 0, None
            if self.update is not None and number < self.max_iter:
                centers, converged = self.update(iteration, means, converged)

    def resume(self, last: Iteration, centers: np.ndarray) -> Iteration:
        """Run from other `centers`, for the iterations of `max_iter` that remain after `last`."""
        resumed = replace(self, max_iter=self.max_iter - last.number).run(centers)
        return resumed._replace(number=min(last.number + resumed.number, self.max_iter))

    def _compute_excess_shift(self, centers: Array, means: Array, stats: ClusterStats) -> float:
        """The largest weighted squared shift minus its tolerance; NaN if a cluster is empty.

        This is the only scalar that an iteration reads back from a GPU.
        """
        tolerances = stats.inertias * (self.tol / self.rows.n_columns)
        if self.scaled.spherical:
            tolerances = tolerances + stats.weights * _NORMALIZATION_NOISE
        return float((stats.compute_weighted_shifts(centers, means) - tolerances).max())


def _relocate_empty_clusters(rows: Rows, centers: Array, stats: ClusterStats) -> Array | None:
    """Move the centres of empty clusters to the farthest rows of other clusters, at most one from each.

    Returns None if every row coincides with a centre. A relocated centre keeps its row, so repeated calls
    terminate.
    """
    farthest = operations.find_farthest_rows(rows, centers)
    squared_distances = rows.to_host(farthest.squared_distances)
    empty_clusters = np.flatnonzero(rows.to_host(stats.weights) == 0)
    count = min(len(empty_clusters), np.count_nonzero(squared_distances))
    if count == 0:
        return None
    donors = np.argsort(-squared_distances, kind="stable")[:count]
    targets, sources = rows.to_device(np.stack([empty_clusters[:count], donors]))
    relocated = centers * 1
    relocated[targets] *= 0
    relocated[targets] += farthest.values[sources]  # unlike an assignment, this converts a tensor's type
    return relocated
