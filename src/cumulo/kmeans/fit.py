"""A complete k-means fit: initialization, search, convergence and numbering."""

from dataclasses import dataclass, field, replace
from numbers import Real
from operator import methodcaller
from typing import Any

import numpy as np

from cumulo.blocks.missing import MissingValueStats
from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, MemoryRows, Rows
from cumulo.core.validation import check_positive_integer, check_row_count, check_total_weight
from cumulo.kmeans import initialization, search
from cumulo.kmeans.columns import drop_empty_columns
from cumulo.kmeans.lloyd import Loop, Observer
from cumulo.kmeans.metric import ScaledRows, prepare_rows
from cumulo.kmeans.missing_search import search_with_imputation
from cumulo.kmeans.numbering import number_by_size

# The dense engine packs a label and a row's index within its batch into one int32.
MAX_CLUSTERS = 2**21


@dataclass(frozen=True, eq=False)
class KMeansOptions:
    """The validated options of a fit. `KMeans` documents all but `sort_by_size`."""

    n_clusters: int
    init: Any = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    metric: str = "euclidean"
    effort: int | str = "auto"
    sort_by_size: bool | None = None  # None: only if `init` is random, so that given centres keep their order

    def __post_init__(self) -> None:
        for name in ("n_clusters", "n_init", "max_iter"):
            check_positive_integer(name, getattr(self, name))
        if self.n_clusters > MAX_CLUSTERS:
            raise InputError(f"n_clusters must be <= {MAX_CLUSTERS:,}, got {self.n_clusters:,}.")
        if not isinstance(self.tol, Real) or not 0 <= self.tol < np.inf:
            raise InputError(f"tol must be a finite number >= 0, got {self.tol!r}.")
        if self.effort not in ("auto", 0, 1, 2, 3):
            raise InputError(f'effort must be "auto", 0 (plain Lloyd), 1, 2 or 3, got {self.effort!r}.')


@dataclass(frozen=True)
class KMeansResult:
    centers: np.ndarray  # (k, d) float64
    weights: np.ndarray  # (k,); 0 only if there are fewer distinct rows than clusters
    labels: Any  # stored where the rows are
    inertia: float
    n_iter: int
    converged: bool
    # (k,), for cosine: the length of each cluster's mean unit row, which normalizing the centre discards.
    resultant_lengths: np.ndarray | None = field(default=None, kw_only=True)


def fit_kmeans(
    rows: Rows, options: KMeansOptions, seed: int, observer: Observer | None = None
) -> KMeansResult:
    """Cluster the rows, which may have missing values. `observer` sees each iteration on all rows."""
    k = int(options.n_clusters)
    check_row_count(rows.n_rows, k)
    given = None
    if not isinstance(options.init, str | initialization.ChosenRows | initialization.Partition):
        given = initialization.validate_centers(options.init, k, rows.n_columns)
    if (compact := drop_empty_columns(rows, given)) is None:
        return _fit_rows(rows, options, seed, observer)
    # `tol` is relative to the variance per column, which counts the dropped columns.
    options = replace(options, tol=options.tol * len(compact.columns) / rows.n_columns)
    if given is not None:
        options = replace(options, init=given[:, compact.columns])
    result = _fit_rows(compact.rows, options, seed, observer and compact.wrap_observer(observer))
    return replace(result, centers=compact.expand_centers(result.centers))


def _fit_rows(rows: Rows, options: KMeansOptions, seed: int, observer: Observer | None) -> KMeansResult:
    k = int(options.n_clusters)
    scaled = prepare_rows(rows, options.metric)
    check_total_weight(operations.compute_total_weight(scaled.rows))
    given = initialization.resolve_given_centers(scaled, k, options.init)
    effort = int(given is None) if options.effort == "auto" else int(options.effort)
    rng = np.random.default_rng(seed)
    loop = Loop(scaled, options.max_iter, options.tol, observer)

    if effort and rows.n_columns == 1 and not scaled.spherical and isinstance(scaled.rows, MemoryRows):
        last = loop.run(_solve_one_column(scaled.rows, k, given))
    elif effort:
        init = options.init if given is None else given
        last = search.run_local_search(loop, k, init, options.n_init, effort, rng)
        if given is None and isinstance(last.stats, MissingValueStats):
            last = search_with_imputation(loop, last, effort, rng)
    elif given is None:
        last = search.run_restarts(loop, k, options.init, options.n_init, rng)
    else:
        last = loop.run(given)
    if given is None if options.sort_by_size is None else options.sort_by_size:
        last = number_by_size(loop, last)

    weights = scaled.rows.to_host(last.stats.weights)
    result = build_result(scaled, last.centers, weights, n_iter=last.number, converged=last.converged)
    if not scaled.spherical:
        return result
    means = scaled.rows.to_host(last.stats.sums) / (weights + (weights == 0))[:, None]
    return replace(result, resultant_lengths=np.linalg.norm(means, axis=1))


def build_result(
    scaled: ScaledRows, centers: Array, weights: np.ndarray, *, n_iter: int, converged: bool
) -> KMeansResult:
    """Compute the labels and float64 inertia of scaled `centers`, and convert to the input's units."""
    return KMeansResult(
        centers=scaled.unscale(scaled.rows.to_host(centers).copy()),
        weights=weights.copy(),
        labels=scaled.rows.map(methodcaller("compute_labels", centers)),
        inertia=scaled.unscale_squared(operations.compute_inertia(scaled.rows, centers)),
        n_iter=n_iter,
        converged=converged,
    )


def _solve_one_column(rows: MemoryRows, k: int, given: np.ndarray | None) -> np.ndarray:
    """The optimal centres, in the same rank order as the `given` ones."""
    from cumulo.kmeans.one_column import find_optimal_centers

    block = rows.block
    weights = None if block.weights is None else block.to_host(block.weights)
    centers = find_optimal_centers(block.take_rows(block.to_device(np.arange(rows.n_rows)))[:, 0], weights, k)
    return centers if given is None else np.sort(centers, 0)[given[:, 0].argsort().argsort()]
