"""Every step of a plain k-means run, as data."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cumulo.core import operations
from cumulo.core.rows import Rows
from cumulo.kmeans import assignment
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.kmeans.initialization import RANDOM_INITS
from cumulo.kmeans.lloyd import Iteration
from cumulo.kmeans.metric import prepare_rows
from cumulo.kmeans.numbering import argsort_by_size


@dataclass(frozen=True, eq=False)
class LloydTrace:
    """Step 0 holds the initial centres. Each later step follows an update, or a relocation of empty ones."""

    centers: np.ndarray = field(repr=False)  # (n_iter + 1, k, columns)
    errors: np.ndarray  # (n_iter + 1,): the inertia after the assignment to those centres
    updated_errors: np.ndarray = field(repr=False)  # (n_iter,): for the next centres and the same labels
    moved: np.ndarray  # (n_iter + 1,): the number of rows that changed cluster; at step 0, all rows
    relocated: np.ndarray = field(repr=False)  # (n_iter,): whether the next step relocates empty centres
    converged: bool
    _rows: Rows = field(repr=False)
    _order: np.ndarray = field(repr=False)  # each cluster's index in the loop, which breaks ties

    @property
    def n_iter(self) -> int:
        return len(self.centers) - 1

    def labels(self, step: int = -1) -> np.ndarray:
        """Each row's cluster at `step`, from 0. Labels are computed on demand."""
        numbers = self._order.argsort()
        return numbers[_compute_labels(self._rows, self.centers[step, numbers])]

    def compute_distances(self, step: int = -1) -> np.ndarray:
        """The Euclidean distance from each row to each centre of `step`, shape (rows, k)."""
        return self._rows.to_host(assignment.compute_distances(self._rows, self.centers[step]))

    @classmethod
    def from_run(cls, rows: Rows, k: int, init: Any, max_iter: int, seed: int) -> Self:
        """Run Lloyd's algorithm until no row changes cluster, or for `max_iter` updates."""
        scaled = prepare_rows(rows)
        if not isinstance(init, str) and np.ndim(init):
            init = np.asarray(init, dtype=np.float64) * scaled.factor
        iterations: list[Iteration] = []
        options = KMeansOptions(k, init, max_iter=max_iter, tol=0, effort=0, sort_by_size=False)
        fit_kmeans(scaled.rows, options, seed, iterations.append)

        centers, gains, moved, relocated = [], [], [], []
        labels = np.full(rows.n_rows, -1)
        for step_centers, iteration in _list_steps(iterations):
            centers.append(rows.to_host(step_centers))
            previous, labels = labels, _compute_labels(scaled.rows, centers[-1])
            moved.append(np.count_nonzero(labels != previous))
            relocated.append(iteration is None)
            gains.append(0.0 if iteration is None else _compute_update_gain(rows, iteration))
            if moved[-1] == 0:  # the loop needs one more iteration to detect this
                break
        errors = np.array([operations.compute_inertia(scaled.rows, rows.to_device(step)) for step in centers])
        # An assignment cannot raise the inertia, but the rounded difference could suggest that it does.
        updated_errors = np.maximum(errors[:-1] - gains[:-1], errors[1:])
        order = np.arange(k)
        if isinstance(init, str) and init in RANDOM_INITS:
            order = argsort_by_size(centers[-1], rows.to_host(iterations[-1].stats.weights))
        return cls(
            scaled.unscale(np.array(centers)[:, order]),
            scaled.unscale_squared(errors),
            scaled.unscale_squared(updated_errors),
            np.array(moved),
            np.array(relocated[:-1], bool),
            bool(moved[-1] == 0 or iterations[-1].converged),
            rows,
            order,
        )


def _list_steps(iterations: list[Iteration]) -> list[tuple[Any, Iteration | None]]:
    """Each step's centres and iteration. The loop reports none for centres that it had to relocate."""
    steps: list[tuple[Any, Iteration | None]] = []
    for iteration in iterations:
        if iteration.before_relocation is not None:
            steps.append((iteration.before_relocation, None))
        steps.append((iteration.centers, iteration))
    return steps


def _compute_update_gain(rows: Rows, iteration: Iteration) -> float:
    """The decrease in inertia from moving the centres to their means: the weighted squared shifts."""
    stats = iteration.stats
    # With missing values, each column of a cluster has its own weight.
    weights = getattr(stats, "observed_weights", stats.weights[:, None])
    with np.errstate(invalid="ignore"):  # a cluster stays empty if too few rows are distinct
        return float(np.nansum(rows.to_host(weights * (stats.compute_means() - iteration.centers) ** 2)))


def _compute_labels(rows: Rows, centers: np.ndarray) -> np.ndarray:
    return rows.to_host(assignment.compute_labels(rows, centers)).copy()
