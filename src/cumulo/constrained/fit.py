"""A k-means fit under size limits: the one loop, with `SizeLimitedAssignment` as its assignment step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.constrained.limits import SizeLimits, validate_limits
from cumulo.constrained.search import ConstrainedProblem, Solution, count_sample_rows, search_centers
from cumulo.core.errors import InputError
from cumulo.core.rows import MemoryRows, Rows
from cumulo.core.validation import check_row_count
from cumulo.kernels.cpu.transport import MAX_CLUSTERS
from cumulo.kmeans import initialization
from cumulo.kmeans.fit import KMeansOptions, KMeansResult, fit_kmeans
from cumulo.kmeans.lloyd import Loop, Observer
from cumulo.kmeans.metric import prepare_rows
from cumulo.kmeans.numbering import argsort_by_size

_MAX_ROWS = 2**31 - 1
# A sample represents a cluster of which it is expected to hold this many rows.
_MIN_SAMPLED_ROWS = 5


@dataclass(frozen=True)
class ConstrainedResult(KMeansResult):
    """Each label minimizes `squared distance + distance_offsets[label]`."""

    distance_offsets: np.ndarray  # (k,); NaN if they overflow or underflow in the input's units
    limits: SizeLimits


def fit_constrained(
    rows: Rows,
    options: KMeansOptions,
    size_min: Any,
    size_max: Any,
    seed: int,
    observer: Observer | None = None,
) -> ConstrainedResult:
    """Cluster dense in-memory rows so that every cluster's size is within the limits."""
    k = int(options.n_clusters)
    check_row_count(rows.n_rows, k)
    _check_supported(rows, k)
    limits = validate_limits(size_min, size_max, rows.n_rows, k)
    scaled = prepare_rows(rows, options.metric)
    problem = ConstrainedProblem(Loop(scaled, options.max_iter, options.tol, observer), limits)
    rng = np.random.default_rng(seed)
    given = initialization.resolve_given_centers(scaled, k, options.init)
    effort = int(given is None) if options.effort == "auto" else int(options.effort)

    if given is not None:
        solution = (
            search_centers(problem, given, effort, rng) if effort else problem.solve(given, accelerate=False)
        )
    else:
        solutions = (_fit_from_random_init(problem, options, effort, rng) for _ in range(options.n_init))
        solution = min(solutions, key=lambda solution: solution.inertia)

    last, assignment = solution
    sorts = limits.is_uniform and (given is None if options.sort_by_size is None else options.sort_by_size)
    order = argsort_by_size(last.centers, last.stats.weights) if sorts else np.arange(k)
    scaled_offsets = assignment.compute_interior_offsets()[order]
    offsets = scaled.unscale_squared(scaled_offsets)
    if scaled_offsets.any() and not 1e-290 < np.abs(offsets).max() < np.inf:
        offsets = np.full(k, np.nan)
    return ConstrainedResult(
        centers=scaled.unscale(last.centers[order]),
        weights=last.stats.weights[order],
        labels=order.argsort().astype(np.int32)[assignment.labels],
        inertia=scaled.unscale_squared(solution.inertia),
        n_iter=last.number,
        converged=last.converged,
        distance_offsets=offsets,
        limits=limits,
    )


def _check_supported(rows: Rows, k: int) -> None:
    if not (isinstance(rows, MemoryRows) and isinstance(rows.block, DenseBlock)):
        raise InputError(
            "Size limits need dense rows in memory on the CPU, with no missing values. Convert a sparse "
            "matrix with toarray(), copy GPU or Dask data to a NumPy array, or raise the memory budget."
        )
    if rows.block.weights is not None:
        raise InputError(
            "Size limits count rows, so they cannot be combined with weights. Omit one of the two."
        )
    if k > MAX_CLUSTERS or rows.n_rows > _MAX_ROWS:
        raise InputError(
            f"Size limits support at most {MAX_CLUSTERS:,} clusters and {_MAX_ROWS:,} rows, "
            f"got {k:,} and {rows.n_rows:,}."
        )


def _fit_from_random_init(
    problem: ConstrainedProblem, options: KMeansOptions, effort: int, rng: np.random.Generator
) -> Solution:
    """Start from an unconstrained fit, whose largest cluster gets the largest limits."""
    limits, n_rows = problem.limits, problem.block.n_rows
    sample_size = count_sample_rows(len(limits.minimum), max(effort, 1))
    # If every cluster has to be large, a sample represents them all.
    min_size = max(limits.minimum.min(), n_rows - (limits.maximum.sum() - limits.maximum.min()))
    uses_sample = effort and 2 * min_size * len(limits.minimum) > n_rows
    rows = (problem.draw_sample(sample_size, options.tol, rng) if uses_sample else problem).loop.rows
    start_options = replace(options, n_init=1, effort=effort, sort_by_size=True)
    start = fit_kmeans(rows, start_options, int(rng.integers(2**63)))
    ranks = np.lexsort((-limits.minimum, -limits.maximum)).argsort()
    centers, sizes = start.centers[ranks], start.weights[ranks]
    if not effort or (rows is problem.loop.rows and limits.allows(sizes)):
        return problem.solve(centers, accelerate=False)
    solutions = [search_centers(problem, centers, effort, rng)]
    if not uses_sample and sizes.min() * sample_size < _MIN_SAMPLED_ROWS * n_rows:
        solutions.append(problem.solve(centers))  # the search's sample may have lost a small cluster
    return min(solutions, key=lambda solution: solution.inertia)
