"""`ConstrainedKMeans`, in scikit-learn's protocol."""

from functools import partial
from typing import Any, Self

from cumulo.constrained.fit import fit_constrained
from cumulo.constrained.prediction import compute_offset_inertia, compute_offset_labels
from cumulo.core.rows import Rows
from cumulo.estimators.base import match_input_device
from cumulo.estimators.kmeans import BaseKMeans
from cumulo.kmeans.fit import KMeansOptions, KMeansResult
from cumulo.kmeans.lloyd import Observer


class ConstrainedKMeans(BaseKMeans):
    """k-means with limits on the cluster sizes. For its centres, the assignment is the optimal one.

    `fit` takes dense rows in memory, without weights.

    Parameters
    ----------
    n_clusters : int
    size_min, size_max : int, n_clusters ints, or None
        The least and the most rows in each cluster. With one limit per cluster, cluster j keeps the limits
        at index j; otherwise clusters are numbered as in `KMeans`. No cluster is empty.
    init, n_init, max_iter, tol, verbose, random_state, copy_x, algorithm, metric, effort
        As in `KMeans`.
    device : "auto" or "cpu"

    Attributes
    ----------
    labels_ : int32 array of shape (rows,)
        The assignment of least inertia within the limits.
    distance_offsets_ : float64 array of shape (n_clusters,)
        Every label minimizes `squared distance + distance_offsets_[label]`. The median offset is 0. Of two
        clusters with different offsets, the higher is at `size_max` or the lower is at `size_min`.
    cluster_centers_, cluster_weights_, inertia_, n_iter_, converged_
        As in `KMeans`.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: Any = None,
        size_max: Any = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        effort: int | str = "auto",
        device: str = "auto",
    ) -> None:
        super().__init__(
            n_clusters,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            verbose=verbose,
            random_state=random_state,
            copy_x=copy_x,
            algorithm=algorithm,
            metric=metric,
            effort=effort,
            device=device,
        )
        self.size_min = size_min
        self.size_max = size_max

    def predict(self, X: Any) -> Any:
        """Each row's cluster of least `squared distance + offset`. The limits do not bind these rows.

        On the fitted rows this equals `labels_`, except where the limits had to split rows that tie.
        """
        rows = self._validate_rows(X, reset=False)
        operation = partial(compute_offset_labels, self.cluster_centers_, self.distance_offsets_, self.metric)
        return match_input_device(rows.map(operation), X, rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the centres that `predict` chooses."""
        rows = self._validate_rows(X, sample_weight, reset=False)
        return -rows.reduce(
            partial(compute_offset_inertia, self.cluster_centers_, self.distance_offsets_, self.metric)
        )

    def _run_fit(self, rows: Rows, options: KMeansOptions, observer: Observer | None) -> KMeansResult:
        return fit_constrained(rows, options, self.size_min, self.size_max, self._resolve_seed(), observer)

    def _store_result(self, result: Any, X: Any, rows: Rows) -> Self:
        self.distance_offsets_ = result.distance_offsets
        return super()._store_result(result, X, rows)
