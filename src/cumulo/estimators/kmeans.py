"""`KMeans`, in scikit-learn's protocol."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from cumulo.blocks.dispatch import is_sparse
from cumulo.core.devices import is_on_gpu
from cumulo.core.errors import InputError
from cumulo.core.rows import Rows
from cumulo.estimators.base import CenterEstimator, match_input_device
from cumulo.kmeans import assignment
from cumulo.kmeans.fit import KMeansOptions, KMeansResult, fit_kmeans
from cumulo.kmeans.incremental import update_with_batch
from cumulo.kmeans.lloyd import Iteration, Observer
from cumulo.storage.sources import is_out_of_core


class BaseKMeans(CenterEstimator):
    """The options and `fit` of the estimators with hard labels. `KMeans` documents them."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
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
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.effort = effort
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (rows, columns)."""
        options = self._build_options()
        rows = self._validate_rows(X, sample_weight, reset=True)
        if options.n_init > 1 and not self._has_random_init:
            warnings.warn(
                "Explicit initial center position passed: performing only one init in KMeans instead of "
                f"n_init={options.n_init}.",
                RuntimeWarning,
                stacklevel=2,
            )
        if callable(self.init):
            result = self._fit_with_callable_init(X, rows, options)
        else:
            result = self._fit_rows(rows, options)
        if (distinct_count := np.count_nonzero(result.weights)) < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({distinct_count}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X: only {distinct_count} rows "
                "are distinct.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self._store_result(result, X, rows)

    @property
    def _has_random_init(self) -> bool:
        return callable(self.init) or (isinstance(self.init, str) and self.init != "first")

    def _build_options(self) -> KMeansOptions:
        if getattr(self, "algorithm", "lloyd") not in ("lloyd", "elkan"):
            raise InputError(f'algorithm must be "lloyd" or "elkan", got {self.algorithm!r}.')
        n_init: Any = self.n_init
        if n_init == "auto":
            needs_restarts = self._has_random_init and str(self.init) not in ("k-means++", "hierarchical")
            n_init = 10 if needs_restarts and self.effort == 0 else 1
        return KMeansOptions(
            self.n_clusters, self.init, n_init, self.max_iter, self.tol, self.metric, self.effort
        )

    def _fit_rows(self, rows: Rows, options: KMeansOptions) -> KMeansResult:
        if is_on_gpu(options.init):
            options = replace(options, init=rows.to_host(options.init))
        elif is_sparse(options.init):
            options = replace(options, init=options.init.toarray())
        observer = partial(_print_iteration, options.tol) if self.verbose else None
        return self._run_fit(rows, options, observer)

    def _run_fit(self, rows: Rows, options: KMeansOptions, observer: Observer | None) -> KMeansResult:
        return fit_kmeans(rows, options, self._resolve_seed(), observer)

    def _fit_with_callable_init(self, X: Any, rows: Rows, options: KMeansOptions) -> KMeansResult:
        random_state = check_random_state(self._resolve_seed())
        # As in scikit-learn, the callable gets an array or a CSR matrix, whatever form X had.
        if is_sparse(X):
            X = X.tocsr()
        elif not (is_on_gpu(X) or is_out_of_core(X)):
            X = np.asarray(X)
        call_init = partial(self.init, X, self.n_clusters, random_state=random_state)
        effort = 1 if self.effort == "auto" else self.effort
        fits = (
            self._fit_rows(rows, replace(options, init=call_init(), effort=effort))
            for _ in range(options.n_init)
        )
        return min(fits, key=lambda fit: fit.inertia)

    def _store_result(self, result: KMeansResult, X: Any, rows: Rows) -> Self:
        self.cluster_centers_, self.cluster_weights_ = result.centers, result.weights
        self.labels_, self.inertia_ = match_input_device(result.labels, X, rows), result.inertia
        self.n_iter_, self.converged_ = result.n_iter, result.converged
        self._resultant_lengths = result.resultant_lengths
        self._is_float32 = _is_float32(X)
        return self


class KMeans(BaseKMeans):
    """Exact k-means, with a search for a better optimum.

    Parameters
    ----------
    n_clusters : int
    init : str, array of shape (n_clusters, columns), ChosenRows, Partition or callable
        "k-means++" (greedy), "random" (rows), "uniform" (within the data's bounds), "partition" (a
        random one), "hierarchical" (clusters of clusters, for large k) or "first" (the first rows). A
        callable gets `(X, n_clusters, random_state)`.
        Given centres, rows and partitions keep their order; otherwise the largest cluster is first.
    n_init : int or "auto"
        The number of random initializations. "auto" is 1; with `effort=0` and an `init` other than
        k-means++ or hierarchical it is 10, as in scikit-learn.
    max_iter : int
        The maximum number of iterations of the loop on all rows.
    tol : float
        The loop stops once no centre's squared shift exceeds `tol` times its cluster's variance per column.
    verbose : int
        If positive, print the inertia at each iteration.
    random_state : int, RandomState, Generator or None
    copy_x, algorithm
        Accepted as in scikit-learn. X is never changed, and every algorithm gives the same result.
    metric : "euclidean" or "cosine"
        Cosine is spherical k-means: rows and centres at unit length.
    effort : "auto", 0, 1, 2 or 3
        How long to search: 0 is plain Lloyd, and each step does about eight times the work of the last.
        "auto" is 1, or 0 for a deterministic `init`.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" computes where the data already is.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, columns)
    cluster_weights_ : float64 array of shape (n_clusters,)
        Each cluster's size, or its total weight.
    labels_ : int32 array of shape (rows,)
        The nearest centre of each row, equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances to those centres.
    n_iter_ : int
    converged_ : bool
        Whether the last update was within `tol`.
    """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update with one more batch: each centre is the running mean of the rows assigned to it.

        The first batch is fitted in full. `labels_` and `inertia_` describe the latest batch.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        rows = self._validate_rows(X, sample_weight, reset=False)
        state = self.cluster_centers_, self.cluster_weights_, getattr(self, "_resultant_lengths", None)
        return self._store_result(update_with_batch(rows, *state, self.metric), X, rows)

    def find_nearest_centers(self, X: Any, n_nearest: int = 1) -> tuple[Any, Any]:
        """The distances to and indices of each row's nearest centres: (rows, n_nearest), nearest first."""
        rows = self._validate_rows(X, reset=False)
        distances, indices = assignment.find_nearest_centers(
            rows, self.cluster_centers_, n_nearest, self._metric
        )
        return match_input_device(distances, X, rows), match_input_device(indices, X, rows)

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.cluster.KMeans` with these centres; for cosine, a pipeline that normalizes first.

        Its centres are float32 if the training rows were, because scikit-learn predicts only rows of its
        centres' type.
        """
        from cumulo.estimators.sklearn_export import export_to_sklearn

        check_is_fitted(self)
        return export_to_sklearn(self, np.float32 if getattr(self, "_is_float32", False) else np.float64)


def _is_float32(X: Any) -> bool:
    """Whether scikit-learn would compute in float32: it does for such arrays and pandas frames."""
    if isinstance(X, np.ndarray):
        return X.dtype == np.float32
    dtypes = X.dtypes if hasattr(X, "iloc") else [getattr(X, "dtype", None)]
    return all(str(dtype).lower().endswith("float32") for dtype in dtypes)


def _print_iteration(tol: float, iteration: Iteration) -> None:
    """Uses scikit-learn's wording, for scripts that parse it."""
    if iteration.number == 0:
        print("Initialization complete")
    print(f"Iteration {iteration.number}, inertia {float(iteration.stats.inertias.sum()):.8g}.")
    if iteration.converged:
        reason = f"every center shift is within tolerance {tol:g}" if tol else "strict convergence"
        print(f"Converged at iteration {iteration.number}: {reason}.")
