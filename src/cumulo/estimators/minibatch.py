"""`MiniBatchKMeans`: scikit-learn's arguments over the exact fit."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

from cumulo.core.errors import InputError
from cumulo.core.validation import check_positive_integer
from cumulo.estimators.kmeans import KMeans
from cumulo.kmeans.fit import KMeansOptions


class MiniBatchKMeans(KMeans):
    """`KMeans` with the arguments of scikit-learn's `MiniBatchKMeans`.

    `fit` uses all rows in every iteration, so it draws no batches. `partial_fit` is that of `KMeans`.

    Parameters
    ----------
    n_clusters, init, max_iter, verbose, random_state, n_init, metric, effort, device
        As in `KMeans`.
    tol : float
        As in `KMeans`. 0 means the default of `KMeans`, unless `max_no_improvement` is None.
    max_no_improvement : int or None
        None, with `tol=0`, disables early stopping: the loop runs until no label changes.
    batch_size, compute_labels, init_size, reassignment_ratio
        Validated as in scikit-learn, but they have no effect. `labels_` is always set.

    Attributes
    ----------
    n_steps_ : int
        `n_iter_` after `fit`, plus one for each call of `partial_fit`.

    The others are as in `KMeans`.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        effort: int | str = "auto",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.effort = effort
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (rows, columns)."""
        self.n_steps_ = super().fit(X, y, sample_weight).n_iter_
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update with one more batch, as `KMeans.partial_fit` does."""
        step_count = getattr(self, "n_steps_", 0) + 1
        super().partial_fit(X, y, sample_weight)
        self.n_steps_ = step_count
        return self

    def _build_options(self) -> KMeansOptions:
        check_positive_integer("batch_size", self.batch_size)
        if self.init_size is not None:
            check_positive_integer("init_size", self.init_size)
        for name in ("max_no_improvement", "reassignment_ratio"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number >= 0, got {value!r}.")
        options = super()._build_options()
        uses_default_tol = self.tol == 0 and self.max_no_improvement is not None
        return replace(options, tol=KMeansOptions.tol) if uses_default_tol else options
