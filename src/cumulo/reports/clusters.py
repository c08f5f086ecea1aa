"""The report on a clustered table: the finding, who is in each cluster, and then the method."""

import numpy as np

from cumulo.core.formatting import format_count
from cumulo.reports.columns import build_feature_report
from cumulo.reports.findings import build_findings, format_title
from cumulo.reports.model_selection import describe_structure
from cumulo.reports.text import (
    ReportElement,
    Section,
    TextTable,
    format_number,
    format_numbers,
    format_percent,
)
from cumulo.tables.clustering import ClusteringRecord

# Above these limits a table shows only the columns that differ most; --json has all of them.
_MAX_CENTER_COLUMNS = 30
_MAX_CENTER_CELLS = 600
_MAX_MATRIX_CLUSTERS = 12


def build_cluster_report(result: ClusteringRecord) -> list[ReportElement]:
    elements: list[ReportElement] = [
        format_title(result),
        describe_structure(result.structure),
        *collect_warnings(result),
        *build_findings(result),
        Section("Method"),
        *build_feature_report(result.features, result.notes),
        _describe_choice_of_k(result),
        _describe_fuzziness(result),
        _describe_size_limits(result),
        _build_size_table(result),
        _build_center_table(result),
        _build_distance_table(result) if result.k > 1 else "",
    ]
    return [element for element in elements if element]


def collect_warnings(result: ClusteringRecord) -> list[str]:
    """The ways in which the result differs from what was requested."""
    warnings = []
    if empty := int((result.spread.weights == 0).sum()):
        cause = (
            ""
            if result.fuzzy
            else f"Only {format_count(result.k - empty, 'distinct row')} could be told apart. "
        )
        warnings.append(f"{cause}{empty:,} of the clusters stayed empty; ask for fewer with -k.")
    if not result.converged:
        warnings.append(f"The centres were still moving after {result.n_iter:,} iterations.")
    return warnings


def _describe_choice_of_k(result: ClusteringRecord) -> str:
    choice = result.choice_of_k
    if choice is None:
        return ""
    advice = "See the evidence with cumulo choose-k, or set k with -k."
    return f"Chose k = {result.k}. {choice.segment_reason} {advice}"


def _build_size_table(result: ClusteringRecord) -> TextTable:
    dispersion, total = result.spread, result.total_sum_of_squares
    weights = np.append(dispersion.weights, dispersion.weights.sum())
    averages = np.append(dispersion.average_distances, dispersion.distance_sums.sum() / weights[-1])
    columns = {
        "cluster": [*_format_cluster_numbers(result.k), "all"],
        "rows": [f"{size:,}" for size in (*dispersion.sizes, dispersion.sizes.sum())],
        **({} if result.weight is None else {"weight": format_numbers(weights)}),
        "share": [format_percent(fraction) for fraction in weights / weights[-1]],
        "within SS": format_numbers([*dispersion.within, result.sse], 6),
        "avg distance": format_numbers(averages, 4),
        "max distance": format_numbers(
            [*dispersion.maximum_distances, dispersion.maximum_distances.max()], 4
        ),
    }
    within, between, overall = format_numbers([result.sse, result.between_sum_of_squares, total], 6)
    explained = f" ({format_percent(result.between_sum_of_squares / total)})" if total else ""
    note = f"Sums of squares: within {within}, between {between}{explained}, total {overall}."
    return TextTable(
        f"Clusters{_describe_units(result)}", list(columns), list(zip(*columns.values(), strict=True)), note
    )


def _describe_units(result: ClusteringRecord) -> str:
    if result.is_geographic:
        return ", in great-circle kilometres"
    if result.metric == "cosine":
        return ", with rows at unit length"
    return "" if result.features.scaling.method == "none" else ", in scaled units"


def _describe_fuzziness(result: ClusteringRecord) -> str:
    fit = result.fuzzy
    if fit is None:
        return ""
    lowered = ", lowered to keep the centres apart" if fit.lowered else ""
    function = fit.membership_function
    setting = f"m = {function.m:g}"
    if function.temperature is not None:
        setting = f"exponential memberships at temperature {function.temperature:.4g}"
    return (
        f"Fuzzy, with {setting}{lowered}. "
        f"Objective {format_number(fit.objective, 6)}, "
        f"partition coefficient {fit.partition_coefficient:.3f} (1 is crisp), "
        f"partition entropy {fit.partition_entropy:z.3f} (0 is crisp), "
        f"Xie-Beni index {format_number(fit.xie_beni, 3)} (lower is better). "
        "The table counts each row in its nearest cluster."
    )


def _describe_size_limits(result: ClusteringRecord) -> str:
    fit = result.constrained
    if fit is None:
        return ""
    limits = "its own size limits"
    if fit.limits.is_uniform:
        low, high = int(fit.limits.minimum[0]), int(fit.limits.maximum[0])
        limits = (
            f"{low:,} to {high:,} rows"
            if high < result.sizes.sum()
            else f"at least {format_count(low, 'row')}"
        )
        limits = f"exactly {format_count(low, 'row')}" if low == high else limits
    if not fit.distance_offsets.any():
        return f"Each cluster had to have {limits}, which the nearest centres already give."
    return (
        f"Each cluster had to have {limits}, so a row may not be in its nearest cluster. Stability and the "
        "silhouette describe these centres without the limits. A saved model keeps the same boundaries, but "
        "the limits don't bind new rows."
    )


def _build_center_table(result: ClusteringRecord) -> TextTable:
    """A line for each column, as in Minitab, unless the clusters are many and outnumber them."""
    max_columns = min(_MAX_CENTER_COLUMNS, max(4, _MAX_CENTER_CELLS // result.k))
    explained = result.spread.weights @ np.nan_to_num(result.profiles) ** 2
    shown = np.sort(np.argsort(-explained, kind="stable")[:max_columns])
    names = [result.feature_names[column] for column in shown]
    cells = [_format_centers(result, column) for column in shown]
    clusters = [*_format_cluster_numbers(result.k), "grand mean"]
    note = ""
    if len(shown) < len(result.feature_names):
        note = (
            f"Of {len(result.feature_names):,} columns, these {len(shown)} differ most; --json has them all."
        )
    title = "Centres, in original units"
    if result.k <= max(len(shown), _MAX_MATRIX_CLUSTERS):
        return TextTable(
            title, ["column", *clusters], [[name, *row] for name, row in zip(names, cells, strict=True)], note
        )
    return TextTable(title, ["cluster", *names], list(zip(clusters, *cells, strict=True)), note)


def _format_centers(result: ClusteringRecord, column: int) -> list[str]:
    values = np.append(result.centers[:, column], result.grand_mean[column])
    if result.is_geographic:
        return [f"{value:z.5f}" for value in values]  # about a metre
    # Centres that agree to a small part of the column's deviation get no further digits.
    is_distinct = np.nanmax(values) - np.nanmin(values) > 1e-3 * result.statistics.deviations[column]
    return format_numbers(values, by_spread=is_distinct)


def _build_distance_table(result: ClusteringRecord) -> TextTable:
    distances, names, k = result.center_distances, _format_cluster_numbers(result.k), result.k
    if k <= _MAX_MATRIX_CLUSTERS:
        cells = format_numbers(distances.ravel())
        rows = [[name, *cells[row * k : (row + 1) * k]] for row, name in enumerate(names)]
        return TextTable(f"Distances between centres{_describe_units(result)}", ["cluster", *names], rows)
    others = distances + np.diag(np.full(k, np.inf))
    nearest = [names[other] for other in others.argmin(1)]
    return TextTable(
        f"Each centre's nearest neighbour{_describe_units(result)}",
        ["cluster", "nearest", "distance"],
        list(zip(names, nearest, format_numbers(others.min(1)), strict=True)),
        "--json has the distance between every two centres.",
    )


def _format_cluster_numbers(k: int) -> list[str]:
    return [str(cluster) for cluster in range(1, k + 1)]
