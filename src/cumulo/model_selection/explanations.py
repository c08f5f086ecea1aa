"""The sentences of a `Choice`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cumulo.model_selection.natural_groups import Grouping
from cumulo.model_selection.result import CRITERIA
from cumulo.model_selection.selector import DEFAULT_MAX_K, KSelector

# Below this many rows, the tests have little power against overlapping groups.
_MIN_INFORMATIVE_ROWS = 60


class Finding(NamedTuple):
    """The decisions of `select_k`."""

    selector: KSelector
    requested: list[int] | None
    ks: list[int]  # the values chosen from
    natural: Grouping | None  # the natural groups, if their number is in `ks`
    overall_k: int | None  # the number of natural groups among `ks` and the default range
    segment_count: int
    is_unbounded: bool  # whether the criteria still improve at the end of the widest range


def explain_k(finding: Finding) -> str:
    """The reason for `Choice.k`."""
    selector, max_k = finding.selector, finding.ks[-1]
    if finding.natural:
        return _explain_natural_groups(selector, finding.natural)
    if selector.working.distinct_count == 1 or selector.path.solutions[1].inertia == 0:
        return (
            "All rows are the same."
            if selector.working.metric == "euclidean"
            else "All rows point the same way."
        )
    if finding.overall_k:
        return _describe_excluded_k(finding)
    if max_k == 1:
        return "No k above 1 was tried."
    if finding.is_unbounded and not finding.requested:
        return (
            f"There is no natural k: the criteria still improve at k = {max_k}, with no sharp elbow before."
        )
    reason = (
        f"No k up to {max_k} separates the rows more clearly than it would a single group or uniform noise"
    )
    if finding.ks[0] > 1:
        return f"{reason}; {finding.segment_count} comes closest."
    if selector.n_rows < _MIN_INFORMATIVE_ROWS:
        row_count = min(selector.n_rows, selector.working.distinct_count)
        return f"{reason}, though with only {row_count} distinct rows overlapping groups can go undetected."
    return f"{reason}."


def explain_segment_count(finding: Finding) -> str:
    """The reason for `Choice.segment_count`."""
    if finding.natural or finding.segment_count == 1:
        return explain_k(finding)
    first_k = next(k for k in finding.ks if k > 1)
    last_k = finding.ks[-1] if finding.requested else min(finding.ks[-1], DEFAULT_MAX_K)
    opening = _describe_excluded_k(finding) if finding.overall_k else "No number of natural groups was found."
    if first_k == last_k:
        return opening
    return (
        f"{opening} Of k = {first_k} to {last_k}, {finding.segment_count} has the best balance of "
        "separation, stability and segment size."
    )


def _explain_natural_groups(selector: KSelector, grouping: Grouping) -> str:
    k = grouping.k
    if grouping.is_local_optimum:
        return f"The rows thin out between {k} groups, though splitting some gives the table's lower error."
    if selector.path.solutions[k].inertia == 0:
        return f"The rows take just {k} distinct values."
    drop, next_drop = (-math.expm1(-value) for value in selector.measure_elbow(k)[:2])
    style = ".0%" if 0.1 <= drop < 0.99 else ".1%"
    extent = "between clusters" if grouping.valleys.is_mostly_separated else "between some clusters"
    return (
        f"Going from {k - 1} to {k} clusters cuts the error by {min(drop, 0.999):{style}}, the next two "
        f"cut it by at most {min(next_drop, 0.999):{style}} each, and the rows thin out {extent}."
    )


def _describe_excluded_k(finding: Finding) -> str:
    return f"The best k is {finding.overall_k}, which is outside the requested range."


def describe_disagreement(k: int, picks: dict[str, int | None]) -> str:
    """The criteria that select another k. Only the gap statistic can select 1, so only it contradicts 1."""
    names_by_pick: dict[int, list[str]] = {}
    for name, pick in picks.items():
        if pick is not None and pick != k and (k > 1 or name == "gap"):
            names_by_pick.setdefault(pick, []).append(CRITERIA[name])
    clauses = [
        f"{' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))} would choose {pick}"
        for pick, names in sorted(names_by_pick.items())
    ]
    return f"Taken alone, {'; '.join(clauses)}." if clauses else ""


def collect_notes(finding: Finding, table: np.ndarray, picks: dict[str, int | None]) -> Iterator[str]:
    """Notes on the range, on estimates and on likely problems with the data."""
    selector, natural, max_k = finding.selector, finding.natural, finding.ks[-1]
    k = natural.k if natural else None
    if finding.requested and finding.ks != finding.requested:
        yield f"The number of distinct rows is {selector.working.distinct_count}, so no higher k was tried."
    if selector.is_widened and not finding.requested:
        yield f"A k above {DEFAULT_MAX_K} looked promising, so the range was widened to {max_k}."
    if (table["silhouette_se"] > 0).any():
        yield (
            "Silhouettes are estimated from rows drawn within each cluster, with a standard error of "
            f"at most {np.nanmax(table['silhouette_se']):.2g}."
        )
    if natural and natural.solution.inertia > 0 and (count := int(natural.valleys.is_outlier.sum())):
        yield (
            f"Of the {k} clusters, {count} {'holds' if count == 1 else 'hold'} only a row or two. "
            "Such rows are outliers, which k-means gives clusters of their own: check them."
        )
    variances: np.ndarray = selector.test.null_model.values.var(0)
    if not k and len(variances) > 1 and variances.max() > 0.9 * variances.sum():
        yield (
            f"One column holds {variances.max() / variances.sum():.1%} of the variance, so the others "
            "hardly count. If the columns are in different units, put them on one scale first."
        )
    peaks_at_end = k == max_k or picks["silhouette"] == picks["calinski_harabasz"] == max_k
    if natural and finding.overall_k != k:
        yield f"{_describe_excluded_k(finding)} Widen the range to include it."
    elif (
        finding.requested
        and max_k >= DEFAULT_MAX_K
        and len(finding.ks) > 1
        and peaks_at_end
        and table["sse"][-1]
    ):
        yield f"The criteria peak at k = {max_k}, where the range ends. A higher k may be better."
