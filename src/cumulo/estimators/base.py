"""What the estimators with centres share."""

from typing import Any, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from cumulo.blocks.dispatch import copy_to_host, import_dlpack, is_sparse, make_block
from cumulo.core.devices import is_on_gpu
from cumulo.core.errors import InputError
from cumulo.core.random_state import resolve_seed
from cumulo.core.rows import MemoryRows, Rows
from cumulo.core.validation import check_unmasked
from cumulo.estimators.inputs import get_column_names, open_table_file
from cumulo.kmeans import assignment
from cumulo.storage.sources import is_dask, is_out_of_core, to_rows

_MAX_DENSIFIED_VALUES = 2**20
# Narrow rows fit several times faster as dense ones (benchmarks/shapes.py), which is worth a larger copy.
_MAX_NARROW_COLUMNS, _NARROW_FACTOR = 128, 8


def validate_rows(estimator: Any, X: Any, weights: Any = None, groups: Any = None, *, reset: bool) -> Rows:
    """Validate X as scikit-learn does, recording its columns or matching them with those of the fit."""
    if not reset and not estimator.__sklearn_is_fitted__():
        raise NotFittedError(f"This {type(estimator).__name__} instance is not fitted yet. Call fit first.")
    check_unmasked(X)  # scikit-learn's validation drops the mask
    # Blocks validate arrays and CSR matrices, and scikit-learn's checks take longer than a small fit.
    is_array = type(X) is np.ndarray or (is_sparse(X) and X.format == "csr")
    plain = is_array and X.dtype.kind in "biuf" and X.ndim == 2 and 0 not in X.shape
    X = X if plain else import_dlpack(X)
    if not (plain or is_out_of_core(X) or is_on_gpu(X)):
        X = _convert_input(estimator, X, reset=reset)
    elif (names := None if plain else get_column_names(X)) or hasattr(estimator, "feature_names_in_"):
        import polars

        heading = polars.DataFrame(schema=names) if names else np.empty((0, 0))
        validate_data(estimator, heading, reset=reset, skip_check_array=True, ensure_2d=False)
    rows = to_rows(open_table_file(X), weights, groups, device=getattr(estimator, "device", "auto"))
    if reset:
        estimator.n_features_in_ = rows.n_columns
        return _densify_if_small(rows) if is_sparse(X) else rows
    # The centres decide, since users assign to them, and a refit that failed leaves the old ones.
    centers = getattr(estimator, "cluster_centers_", None)
    expected = estimator.n_features_in_ if centers is None else np.shape(centers)[-1]
    if rows.n_columns != expected:
        raise InputError(
            f"X has {rows.n_columns} features, but {type(estimator).__name__} is expecting "
            f"{expected} features as input."
        )
    return rows


def _convert_plain_frame(estimator: Any, X: Any, *, reset: bool) -> np.ndarray | None:
    """The values of a pandas or Polars frame, if its types and names need none of scikit-learn's checks."""
    library = type(X).__module__.partition(".")[0]
    if type(X).__name__ != "DataFrame" or library not in ("pandas", "polars") or 0 in X.shape:
        return None
    dtypes = set(X.dtypes)
    if not all(
        dtype.is_float() or dtype.is_integer()
        if library == "polars"
        else isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        for dtype in dtypes
    ):
        return None
    columns, fitted_names = list(X.columns), list(getattr(estimator, "feature_names_in_", ()))
    names = [name for name in columns if isinstance(name, str)]
    if len(set(names)) not in (0, len(columns)) or not (reset or names == fitted_names):
        return None
    if reset:
        vars(estimator).pop("feature_names_in_", None)
        if names:
            estimator.feature_names_in_ = np.array(names, object)
    return X.to_numpy()


def _convert_input(estimator: Any, X: Any, *, reset: bool) -> Any:
    if (values := _convert_plain_frame(estimator, X, reset=reset)) is not None:
        return values
    try:
        return validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    except ValueError as error:
        # scikit-learn quotes the whole input in some messages, which `InputError` abbreviates.
        remedy = " For a column of vectors, pass np.stack(np.asarray(X))." if "reshape" in str(error) else ""
        raise InputError(f"{error}{remedy}") from None


def _densify_if_small(rows: Rows) -> Rows:
    """Dense and sparse sums round differently, which could lead a fit to different local optima."""
    max_values = _MAX_DENSIFIED_VALUES * (_NARROW_FACTOR if rows.n_columns <= _MAX_NARROW_COLUMNS else 1)
    if rows.n_rows * rows.n_columns > max_values:
        return rows
    block: Any = cast(MemoryRows, rows).block
    return MemoryRows(make_block(block.values.toarray(), block.weights, block.groups))


def match_input_device(per_row: Any, X: Any, rows: Rows) -> Any:
    """Per-row output goes back to the host if that is where X came from."""
    return per_row if is_on_gpu(X) else rows.to_host(per_row)


class CenterEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator whose model is `cluster_centers_`."""

    cluster_centers_: np.ndarray
    labels_: Any
    random_state: Any

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre, shape (rows,)."""
        rows = self._validate_rows(X, reset=False)
        return match_input_device(
            assignment.compute_labels(rows, self.cluster_centers_, self._metric), X, rows
        )

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre, shape (rows, n_clusters)."""
        rows = self._validate_rows(X, reset=False)
        distances = assignment.compute_distances(rows, self.cluster_centers_, self._metric)
        if is_on_gpu(X) and self._wraps_output_in_frame():
            return rows.to_host(distances)
        return match_input_device(distances, X, rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centre."""
        return -assignment.compute_inertia(
            self._validate_rows(X, sample_weight, reset=False), self.cluster_centers_, self._metric
        )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to every centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @property
    def _metric(self) -> str:
        return getattr(self, "metric", "euclidean")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _validate_rows(self, X: Any, sample_weight: Any = None, *, reset: bool) -> Rows:
        return validate_rows(self, X, sample_weight, reset=reset)

    def _wraps_output_in_frame(self) -> bool:
        """Whether `set_output` or the global configuration asks `transform` for a data frame."""
        own_setting = getattr(self, "_sklearn_output_config", {}).get("transform")
        return (own_setting or get_config()["transform_output"]) != "default"

    def _resolve_seed(self) -> int:
        return resolve_seed(self.random_state)

    def __getstate__(self) -> dict[str, Any]:
        """Omit lazy `labels_`, whose Dask graph holds the training rows, and move GPU arrays to the host."""
        state = super().__getstate__()
        return {name: copy_to_host(value) for name, value in state.items() if not is_dask(value)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
