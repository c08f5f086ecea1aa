"""scikit-learn's two k-means functions."""

from typing import Any

import numpy as np

from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import MemoryRows
from cumulo.core.validation import check_positive_integer, check_row_count, check_total_weight
from cumulo.estimators.base import validate_rows
from cumulo.estimators.kmeans import KMeans
from cumulo.kmeans.initialization import select_greedy_rows
from cumulo.kmeans.metric import prepare_rows


def k_means(
    X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **options: Any
) -> tuple[Any, ...]:
    """Fit `KMeans(n_clusters, **options)`, and return centres, labels, inertia and optionally `n_iter_`."""
    model = KMeans(n_clusters, **options).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Initial centres by greedy k-means++, shape (n_clusters, columns), and their row indices.

    Each centre is the best of `n_local_trials` rows: 2 + ln(n_clusters) by default, and 1 for plain
    k-means++. `x_squared_norms` is accepted as in scikit-learn, but not needed.
    """
    model = KMeans(n_clusters, random_state=random_state)
    k = int(model._build_options().n_clusters)
    if n_local_trials is not None:
        check_positive_integer("n_local_trials", n_local_trials)
    rows = validate_rows(model, X, sample_weight, reset=True)
    check_row_count(rows.n_rows, k)
    if x_squared_norms is not None and len(x_squared_norms) != rows.n_rows:
        raise InputError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length of "
            f"n_samples {rows.n_rows}. Omit x_squared_norms: it is not needed."
        )
    scaled = prepare_rows(rows).rows
    if not isinstance(scaled, MemoryRows):
        raise InputError("kmeans_plusplus needs rows that fit in memory. KMeans seeds larger data itself.")
    check_total_weight(operations.compute_total_weight(scaled))
    indices = select_greedy_rows(
        scaled.block, k, np.random.default_rng(model._resolve_seed()), n_local_trials
    )
    return operations.take_rows(rows, indices), indices
