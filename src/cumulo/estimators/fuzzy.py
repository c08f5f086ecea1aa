"""`FuzzyKMeans`, in scikit-learn's protocol."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cumulo.blocks.dispatch import is_sparse
from cumulo.core.errors import InputError
from cumulo.estimators.base import CenterEstimator, match_input_device
from cumulo.fuzzy.fit import FuzzyOptions, FuzzyResult, compute_memberships, fit_fuzzy
from cumulo.fuzzy.membership import MembershipFunction


class FuzzyKMeans(CenterEstimator):
    """Fuzzy k-means: every row has a membership of every cluster, and its memberships sum to 1.

    Parameters
    ----------
    n_clusters : int
    m : float above 1, or "auto"
        The exponent of Bezdek's memberships; higher is fuzzier. "auto" is 2, lowered until the centres
        stay apart. A number at which centres merge is an error.
    membership : "bezdek" or "exponential"
        Memberships proportional to squared distance^(-1 / (m - 1)), or to
        exp(-squared distance / temperature).
    temperature : float above 0, or "auto"
        For exponential memberships. "auto" is 2 x SSE / (rows x columns) of the k-means start, lowered until
        the centres stay apart.
    init, n_init, effort
        As in `KMeans`, whose result is the start. Centres given as an array are the start themselves.
        `init` can't be a function.
    max_iter : int
        The maximum number of fuzzy iterations.
    tol : float
        The loop stops once no centre's squared shift exceeds `tol` times its cluster's variance per column.
    random_state : int, RandomState, Generator or None
    device : "auto", "cpu", "cuda" or "cuda:N"

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, columns)
    labels_ : int32 array of shape (rows,)
        The nearest centre of each row, which has its highest membership.
    m_, temperature_ : float or None
        The setting that was used; None for the other membership function's.
    objective_ : float
        What the fit minimises: the weighted sum of u^m d^2, or of u d^2 + temperature u ln u.
    partition_coefficient_ : float
        The mean sum of squared memberships, from 1 / n_clusters (all equal) to 1 (crisp).
    partition_entropy_ : float
        The mean entropy of the memberships, from 0 (crisp) to ln n_clusters.
    xie_beni_ : float
        The mean sum of u^2 d^2 over the minimum squared separation of centres. Lower is better.
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float | str = "auto",
        membership: str = "bezdek",
        temperature: float | str = "auto",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-8,
        random_state: Any = None,
        effort: int | str = "auto",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.membership = membership
        self.temperature = temperature
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.effort = effort
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (rows, columns)."""
        n_init: Any = 1 if self.n_init == "auto" else self.n_init
        options = FuzzyOptions(
            self.n_clusters,
            self.m,
            self.membership,
            self.temperature,
            self.init,
            n_init,
            self.max_iter,
            self.tol,
            self.effort,
        )
        rows = self._validate_rows(X, sample_weight, reset=True)
        result = fit_fuzzy(rows, options, self._resolve_seed())
        self._store_model(result.centers, result.membership_function)
        self.labels_, self.objective_ = match_input_device(result.labels, X, rows), result.objective
        self.partition_coefficient_ = result.partition_coefficient
        self.partition_entropy_, self.xie_beni_ = result.partition_entropy, result.xie_beni
        self.n_iter_, self.converged_ = result.n_iter, result.converged
        self._emit_warnings(result)
        return self

    def memberships(self, X: Any) -> Any:
        """Each row's membership of every cluster, shape (rows, n_clusters)."""
        rows = self._validate_rows(X, reset=False)
        return match_input_device(compute_memberships(rows, self.cluster_centers_, self.rule_), X, rows)

    def predict_proba(self, X: Any) -> Any:
        """`memberships`, under scikit-learn's name, for any X that isn't sparse."""
        # check_estimator treats any estimator with probabilities for sparse rows as a classifier.
        if is_sparse(X):
            raise InputError("predict_proba takes dense rows. For sparse ones, call memberships(X).")
        return self.memberships(X)

    @classmethod
    def from_model(cls, centers: np.ndarray, function: MembershipFunction, **params: Any) -> Self:
        """An estimator that predicts from these centres, with no fit."""
        estimator = cls(len(centers), membership=function.membership).set_params(**params)
        estimator._store_model(centers, function)
        estimator.n_features_in_ = centers.shape[1]
        return estimator

    def _store_model(self, centers: np.ndarray, function: MembershipFunction) -> None:
        self.cluster_centers_, self.rule_, self.temperature_ = centers, function, function.temperature
        self.m_ = function.m if function.temperature is None else None

    def _emit_warnings(self, result: FuzzyResult) -> None:
        if result.lowered:
            warnings.warn(
                f"Centres merged at the default setting, so {result.membership_function} was used.",
                stacklevel=3,
            )
        if (used_count := np.count_nonzero(result.weights)) < self.n_clusters:
            message = f"Only {used_count} of the {self.n_clusters} centres are the nearest to any row"
            cause = (
                f": only {used_count} rows are distinct."
                if result.inertia == 0
                else ". Request fewer clusters."
            )
            warnings.warn(message + cause, ConvergenceWarning, stacklevel=3)
        if not result.converged:
            message = f"The centres did not converge in {result.n_iter} iterations. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
