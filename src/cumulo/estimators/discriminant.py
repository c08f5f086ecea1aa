"""`DiscriminantAnalysis`, in scikit-learn's protocol."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cumulo.blocks.dispatch import copy_to_host
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.core.rows import MemoryRows, Rows
from cumulo.discriminant import prediction
from cumulo.discriminant.assessment import (
    assess_classifier,
    assess_on_test_rows,
    compute_accuracy,
    is_fit_of,
)
from cumulo.discriminant.boundaries import Boundary, iter_boundaries
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.fit import (
    DiscriminantOptions,
    can_hold_group_scatters,
    compute_group_moments,
    fit_discriminant,
)
from cumulo.discriminant.passes import Moments
from cumulo.discriminant.statistics import compute_importances
from cumulo.discriminant.validation import compute_held_out_probabilities
from cumulo.discriminant.whitening import NOT_SELECTED
from cumulo.estimators.base import validate_rows
from cumulo.estimators.inputs import get_column_names, is_table_path
from cumulo.reports.discriminant import DiscriminantReport
from cumulo.storage.sources import is_dask, map_output, to_rows

if TYPE_CHECKING:
    from cumulo.estimators.table_classifier import TableClassifier

# Linear functions with larger intercepts lose the differences between groups to rounding.
_MAX_INTERCEPT = 1e7
_MAX_NAMED_COLUMNS = 10


class DiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator):
    """Linear or quadratic discriminant analysis, with Minitab's conventions.

    Parameters
    ----------
    method : "linear" or "quadratic"
        One covariance, pooled with divisor rows - groups; or one for each group, with divisor rows - 1.
    priors : None, "proportional", array of shape (groups,), or dict or pandas series by class
        None gives equal priors. An array follows the order of `classes_`. Numbers are scaled to sum to 1.
    stepwise : bool
        Select the columns stepwise by Wilks' lambda. Cross-validation repeats the selection in each fold.

    Attributes
    ----------
    classes_, priors_ : arrays of shape (groups,)
    means_ : array of shape (groups, columns)
    coef_, intercept_ : arrays of shape (groups, columns) and (groups,)
        Each group's linear function, for two groups too. The quadratic method has none.
    feature_importances_ : array of shape (columns,)
        Each column's fraction of the separation between the groups, whatever its units. scikit-learn's
        selectors need `importance_getter="feature_importances_"`, or they use `coef_`.
    selected_columns_ : list
        The names of the columns in use; with `stepwise`, in order of entry.
    shrinkage_ : float
        How far the correlations were shrunk toward zero: 0 unless there are too few rows for the columns.
    group_distances_ : array of shape (groups, groups)
        The squared distance from each group's mean (rows) to each group; generalised if quadratic.
    set_aside_ : dict
        The name of each column that isn't used, and why: "constant", "collinear" or "not selected".

    The estimator keeps a reference to its training rows for `report`, but never pickles them.
    """

    feature_names_in_: np.ndarray
    _group_column: str | None = None  # the name of y
    _saved: "TableClassifier | None" = None  # what a loaded estimator was built from

    def __init__(self, method: str = "linear", *, priors: Any = None, stepwise: bool = False) -> None:
        self.method = method
        self.priors = priors
        self.stepwise = stepwise

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X, of shape (rows, columns), in one pass. Weights count as repeats of a row."""
        options = DiscriminantOptions(self.method, self.priors, bool(self.stepwise))
        classes, groups = _encode_classes(y)
        rows = self._validate_grouped_rows(X, groups, sample_weight, reset=True)
        columns = getattr(self, "feature_names_in_", None)
        self.model_ = fit_discriminant(rows, options, classes.astype(str).tolist(), columns)[0]
        self.classes_, self._saved = classes, None
        self._group_column = name if isinstance(name := getattr(y, "name", None), str) and name else None
        self._training: Rows | None = rows
        if unused := [
            f"{name!r} ({reason})" for name, reason in self.set_aside_.items() if reason != NOT_SELECTED
        ]:
            warnings.warn(
                f"Set aside the columns {format_list(unused, _MAX_NAMED_COLUMNS)}. See set_aside_.",
                stacklevel=2,
            )
        return self

    @classmethod
    def from_model(cls, model: Discriminant, classes: Any = None, **params: Any) -> Self:
        """An estimator that predicts from a saved rule. Its classes default to the groups' names."""
        priors = None if model.equal_priors else model.priors
        estimator = cls(model.method, priors=priors, stepwise=bool(model.selected)).set_params(**params)
        estimator.model_, estimator._training = model, None
        estimator.classes_ = np.asarray(model.groups if classes is None else classes)
        estimator.n_features_in_ = len(model.columns)
        return estimator

    def predict(self, X: Any) -> Any:
        """Each row's most probable class, shape (rows,)."""
        labels = self._apply(prediction.predict_labels, X)
        return map_output(self.classes_.take, labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted fraction of rows that are classified correctly."""
        if is_dask(X) or is_dask(y):
            check_is_fitted(self)
            classes, groups = _encode_classes(y)
            is_known, indices = np.isin(classes, self.classes_), np.full(len(classes), len(self.classes_))
            indices[is_known] = _find_class_indices(self.classes_, classes[is_known])
            rows = self._validate_grouped_rows(
                X, map_output(indices.take, groups), sample_weight, reset=False
            )
            return compute_accuracy(rows, self.model_)
        return super().score(X, copy_to_host(y), copy_to_host(sample_weight))

    def predict_proba(self, X: Any) -> Any:
        """Each class's posterior probability, shape (rows, groups)."""
        return self._apply(prediction.predict_probabilities, X)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, finite even where that underflows."""
        return map_output(_compute_log_probabilities, self.squared_distances(X))

    def squared_distances(self, X: Any) -> Any:
        """Mahalanobis's to each group, plus ln det(covariance) if quadratic, minus 2 ln(prior) if unequal."""
        return self._apply(prediction.compute_squared_distances, X)

    def group_scores(self, X: Any) -> Any:
        """Shape (rows, groups): the linear functions, or if quadratic minus half the squared distances."""
        return self._apply(prediction.compute_scores, X)

    def decision_function(self, X: Any) -> Any:
        """For two groups, the log of the odds of the second, shape (rows,). For more, `group_scores`.

        Where columns lie very far from zero, each row's scores are shifted alike to keep their digits.
        """
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return map_output(_compute_log_odds, self.squared_distances(X))
        if (
            self.model_.method == "linear"
            and np.abs(self.intercept_[self.priors_ > 0]).min() > _MAX_INTERCEPT
        ):
            return -0.5 * self.squared_distances(X)
        return self.group_scores(X)

    def transform(self, X: Any) -> Any:
        """The canonical variates, shape (rows, groups - 1), or fewer if fewer columns are used."""
        return self._apply(prediction.compute_variates, X)

    def boundaries(self) -> list[Boundary]:
        """The equation of the boundary between each pair of groups, which are numbered as in `classes_`."""
        check_is_fitted(self)
        return list(iter_boundaries(self.model_))

    def report(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, cross_validate: bool = False
    ) -> DiscriminantReport:
        """The statistics, and how the rule classifies the fitted rows. Other rows count as a test set."""
        rows, moments = self._get_labeled_rows(X, y, sample_weight, cross_validate)
        if moments is None:
            return DiscriminantReport(**vars(assess_on_test_rows(rows, self.model_)))
        return DiscriminantReport(
            **vars(assess_classifier(rows, self.model_, moments, cross_validate=cross_validate))
        )

    def leave_one_out_proba(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Each training row's probabilities, shape (rows, groups), from a fit to all the others."""
        return compute_held_out_probabilities(
            self._get_labeled_rows(X, y, sample_weight, True)[0], self.model_
        )

    @property
    def priors_(self) -> np.ndarray:
        return self.model_.priors

    @property
    def means_(self) -> np.ndarray:
        return self.model_.means

    @property
    def coef_(self) -> np.ndarray:
        return self._compute_functions()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self._compute_functions()[1]

    @property
    def feature_importances_(self) -> np.ndarray:
        return compute_importances(self.model_)

    @property
    def selected_columns_(self) -> list[str]:
        return [self.model_.columns[column] for column in self.model_.selected or self.model_.used]

    @property
    def shrinkage_(self) -> float:
        return self.model_.shrinkage[0] if self.model_.shrinkage else 0.0

    @property
    def group_distances_(self) -> np.ndarray:
        return self.model_.compute_group_distances()

    @property
    def set_aside_(self) -> dict[str, str]:
        return {self.model_.columns[column]: reason for column, reason in self.model_.set_aside.items()}

    @property
    def _n_features_out(self) -> int:
        return min(len(self.classes_) - 1, len(self.model_.used))

    def _compute_functions(self) -> tuple[np.ndarray, np.ndarray]:
        if self.model_.method != "linear":
            raise AttributeError("The quadratic method has no linear functions. See boundaries().")
        return self.model_.compute_linear_functions()

    def _apply(self, function: Callable[[Rows, Discriminant], Any], X: Any) -> Any:
        rows = self._validate_rows(X, reset=False)
        return rows.to_host(function(rows, self.model_))

    def _validate_rows(self, X: Any, weights: Any = None, groups: Any = None, *, reset: bool) -> Rows:
        """A loaded model finds its columns in a frame or a file by name, as `cumulo predict` does."""
        if not reset and self._saved is not None and self._saved.columns is not None:
            names, expected = get_column_names(X), list(self.feature_names_in_)
            if is_dask(X) and set(names or ()) >= set(expected):
                X = X[expected]
            elif not is_dask(X) and (is_table_path(X) or names not in (None, expected)):
                return to_rows(self._saved.read_values(X), weights, groups)
        return validate_rows(self, X, weights, groups, reset=reset)

    def _validate_grouped_rows(self, X: Any, groups: Any, weights: Any, *, reset: bool) -> Rows:
        rows = self._validate_rows(X, weights, groups, reset=reset)
        if isinstance(rows, MemoryRows) and (count := len(rows.block.groups)) != rows.n_rows:  # type: ignore[arg-type]
            raise InputError(f"X has {rows.n_rows} rows, but y has {count}. Give one class a row.")
        return rows

    def _get_labeled_rows(
        self, X: Any, y: Any, weights: Any, must_be_training: bool
    ) -> tuple[Rows, Moments | None]:
        """The given rows or else the training rows, with their moments if they are the fitted ones."""
        check_is_fitted(self)
        rows, model = self._training, self.model_
        if X is not None:
            rows = self._validate_grouped_rows(X, _encode_classes(y, self.classes_)[1], weights, reset=False)
        if rows is None:
            raise InputError("A saved model doesn't hold its training rows. Give them, as in report(X, y).")
        pooled = not can_hold_group_scatters(*model.means.shape)
        if is_fit_of(moments := compute_group_moments(rows, len(model.groups), pooled), model):
            return rows, moments
        if X is None:
            raise InputError("The training rows have changed since the fit. Fit again, or give X and y.")
        if must_be_training:
            raise InputError(
                "Cross-validation needs the rows that were fitted, with the same classes and weights."
            )
        return rows, None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_training": None} if "_training" in state else state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _compute_log_probabilities(squared_distances: np.ndarray) -> np.ndarray:
    return log_softmax(-0.5 * squared_distances, axis=1)


def _compute_log_odds(squared_distances: np.ndarray) -> np.ndarray:
    return (squared_distances[:, 0] - squared_distances[:, 1]) / 2


def _encode_classes(y: Any, known: np.ndarray | None = None) -> tuple[np.ndarray, Any]:
    """The classes in order, unless they are `known`, and each row's index among them."""
    if y is None:
        raise InputError("DiscriminantAnalysis requires y to be passed, but the target y is None.")
    y = copy_to_host(y)
    if np.ma.is_masked(y):
        raise InputError("y has masked values. Give every row a class, or leave those rows out.")
    if is_dask(y):
        present: Any = y.drop_duplicates() if hasattr(y, "drop_duplicates") else np.unique(y)
        classes = _encode_classes(np.asarray(present.compute()), known)[0]
        return classes, map_output(partial(_find_class_indices, classes), y)
    if not (isinstance(y, np.ndarray) and y.ndim == 1):
        y = column_or_1d(y, warn=True)
    if known is None and y.dtype.kind == "i" and y.size and y.min() >= 0 and y.max() < len(y):
        # Counting is several times faster than sorting.
        present = np.bincount(y) > 0
        return np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1).take(y)
    try:
        found = np.unique(y)
    except TypeError:
        raise InputError("y mixes types or has missing values. Give every row a class of one type.") from None
    if known is None and y.dtype.kind not in "biuU":
        assert_all_finite(found, input_name="y")
        # Twice, or scikit-learn warns that so many classes in so few rows look like a regression.
        check_classification_targets(found.repeat(2))
    if known is not None and (unknown := np.setdiff1d(found, known)).size:
        raise InputError(f"y has the class {unknown.tolist()[0]!r}, which the fit didn't have.")
    classes = found if known is None else known
    return classes, _find_class_indices(classes, y)


def _find_class_indices(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A table's rule orders groups such as "2" and "10" by number, so the classes may not be sorted."""
    order = classes.argsort()
    return order[np.searchsorted(classes, y, sorter=order)]
