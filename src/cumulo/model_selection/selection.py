"""Choosing k: the number of natural groups if there are any, and otherwise a usable number of segments."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np

from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import Rows
from cumulo.core.validation import check_total_weight
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.kmeans.lloyd import Observer
from cumulo.kmeans.metric import prepare_rows
from cumulo.model_selection import criteria, explanations
from cumulo.model_selection.measures import PathMeasures
from cumulo.model_selection.natural_groups import find_natural_groups
from cumulo.model_selection.null_model import NullModel
from cumulo.model_selection.result import Choice
from cumulo.model_selection.segments import select_segment_count
from cumulo.model_selection.selector import DEFAULT_MAX_K, MAX_WIDENED_K, KSelector, compute_tolerance
from cumulo.model_selection.solution_path import Solution, SolutionPath
from cumulo.model_selection.working_rows import build_working_rows

# Every k costs a fit and its reference fits, so a longer list is probably a mistake.
_MAX_KS = 1000
# Larger data is compared on a sample of at most this many rows and values, but enough rows per cluster.
_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLE_ROWS_PER_CLUSTER = 20_000, 2_000_000, 40


def select_k(
    rows: Rows,
    ks: Iterable[int] | None = None,
    *,
    options: KMeansOptions | None = None,
    seed: int = 0,
    always_segment: bool = False,
    max_rounding_step: float | None = None,
    observer: Observer | None = None,
) -> Choice:
    """Compare values of k, recommend one, and fit it to all rows, which may have missing values.

    Parameters
    ----------
    ks : the values to choose from, as in `choose_k`.
    options : the metric and the settings of the final fit. Its `n_clusters` and `init` are ignored.
    always_segment : fit `Choice.segment_count` clusters, and not `Choice.k`.
    max_rounding_step : for an image's colours, the spacing of its levels. Weights are then counts of
        observations, and any wider spacing is a real gap.
    observer : sees the iterations of the final fit.
    """
    options, rng = options or KMeansOptions(1), np.random.default_rng(seed)
    requested = None if ks is None else _validate_ks(ks, rows.n_rows)
    scaled = prepare_rows(rows, options.metric)
    check_total_weight(operations.compute_total_weight(scaled.rows))
    max_k = max(MAX_WIDENED_K, requested[-1] if requested else 0)
    size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // rows.n_columns), _SAMPLE_ROWS_PER_CLUSTER * max_k)
    working = build_working_rows(scaled, max_k, size, rng, max_rounding_step)

    selector = KSelector(working, requested, rng)
    ks = [k for k in selector.ks if requested is None or k in requested]
    if not ks:
        raise InputError(f"The number of distinct rows is {working.distinct_count}. Request a lower k.")
    overall = find_natural_groups(selector, selector.ks)
    if is_unbounded := overall is not None and selector.improves_at_limit(overall.k):
        overall = None
    natural = overall if overall is None or overall.k in ks else find_natural_groups(selector, ks)

    measures, null_model = _measure_unjittered_rows(selector)
    segment_ks = [k for k in ks if k > 1 and (requested or k <= DEFAULT_MAX_K)]
    closest_k = select_segment_count(measures, segment_ks) if segment_ks and not natural else None
    segment_count = natural.k if natural else closest_k or 1
    k = segment_count if natural or ks[0] > 1 else 1

    fitted_k = segment_count if always_segment else k
    measures.path.search_solutions([fitted_k])
    solution = natural.solution if natural and natural.is_local_optimum else measures.path.solutions[fitted_k]
    centers = working.to_input_centers(solution.centers)
    fit = fit_kmeans(
        rows, replace(options, n_clusters=fitted_k, init=centers, sort_by_size=True), seed, observer
    )
    if working.is_exact and scaled.factor == 1:
        centers = working.from_input_centers(fit.centers)
        measures.path.keep_if_better(Solution(centers, fit.weights, fit.inertia))
    table = measures.build_table(ks, null_model)
    picks = criteria.pick_k_by_criterion(table)
    table["sse"] = scaled.unscale_squared(table["sse"])

    overall_k = overall.k if overall else None
    finding = explanations.Finding(selector, requested, ks, natural, overall_k, segment_count, is_unbounded)
    return Choice(
        k=k,
        reason=explanations.explain_k(finding),
        disagreement=explanations.describe_disagreement(k, picks),
        closest_k=closest_k,
        picks=picks,
        notes=(*working.notes, *explanations.collect_notes(finding, table, picks)),
        table=table,
        fit=fit,
        segment_reason=explanations.explain_segment_count(finding),
        natural_k=overall_k,
        working_rows=working if always_segment else None,
    )


def _validate_ks(ks: Iterable[int], n_rows: int) -> list[int]:
    """The distinct values in ascending order, with `n_rows + 1` in place of any above `n_rows`."""
    if not isinstance(ks, Iterable):
        raise InputError(f"ks must list the values of k to compare, such as range(1, 11), got {ks!r}.")
    validated: set[int] = set()
    for k in ks:
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"Every k in ks must be an integer >= 1, got {k!r}.")
        validated.add(min(int(k), n_rows + 1))
        if len(validated) > _MAX_KS:
            raise InputError(f"At most {_MAX_KS:,} values of k can be compared at once. Request fewer.")
        if k > n_rows and isinstance(ks, range) and ks.step > 0:
            break
    if not validated:
        raise InputError("ks is empty. Give the values of k to compare, such as range(1, 11).")
    return sorted(validated)


def _measure_unjittered_rows(selector: KSelector) -> tuple[PathMeasures, NullModel]:
    """Only the search for natural groups uses jitter. The table and the segments use the given values."""
    working = selector.working
    if working.jittered is working.block:
        return selector.measures, selector.test.null_model
    path = SolutionPath(working.block, working.metric, selector.rng, tol=compute_tolerance(selector.n_rows))
    path.refit_path(selector.path)
    return PathMeasures(path, working), NullModel(working.block, selector.rng)
