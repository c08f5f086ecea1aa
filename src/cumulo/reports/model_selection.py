"""The reports of a choice of k and of a clustering's structure."""

import numpy as np

from cumulo.model_selection.result import Choice
from cumulo.model_selection.structure import Structure
from cumulo.reports.text import ReportElement, TextTable, format_numbers

_HEADINGS = {
    "sse": "Error (SSE)",
    "silhouette": "Silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "gap": "Gap",
}
# A longer table shows its first rows, every tenth k, and each k that a criterion selected.
_MAX_ROWS, _FIRST_ROWS = 25, 10


def build_choice_report(choice: Choice) -> list[ReportElement]:
    """The recommendation, its reason, the table of criteria and the notes."""
    reason = choice.reason
    if choice.closest_k is None:
        answer = f"Recommended: k = {choice.k}." if choice.k > 1 else "No clusters found: k = 1."
    elif choice.k > 1:
        answer = f"No natural groups in the range; the most usable is k = {choice.k}."
    else:
        answer = f"No natural groups: k = 1. To segment the rows anyway, use k = {choice.closest_k}."
        reason += (
            f" Splitting into {choice.closest_k} gives the best balance of separation, stability and segment "
            "size, so cumulo cluster uses that."
        )
    return [answer, reason, _build_criteria_table(choice), choice.disagreement, *choice.notes]


def describe_structure(structure: Structure) -> str:
    """A paragraph on whether clusters are natural, stable or unstable. It is empty for one cluster."""
    stability, group_count = structure.stability, structure.group_count
    if len(stability) == 1:
        return ""
    if structure.structure_type == "natural":
        finding = "These are natural groups: the rows thin out between them, and resamples reproduce them."
    elif structure.structure_type == "stable":
        finding = (
            "These segments are stable, but not natural groups: resamples reproduce them, but the rows do "
            f"not clearly thin out between {'all of ' if group_count > 1 else ''}them."
        )
    else:
        finding = (
            "These segments are unstable: resamples of the rows are split differently, so treat them as one "
            "of many possible divisions."
        )
    if 1 < group_count < len(stability) and structure.structure_type != "natural":
        finding += f" They form {group_count} natural groups."
    low, high = f"{stability.min():.2f}", f"{stability.max():.2f}"
    measures = f"Stability is {low if low == high else f'{low} to {high}'} (1 is identical in every resample)"
    if np.isfinite(structure.silhouette):
        measures += f", and the silhouette is {structure.silhouette:z.2f} (0 is overlapping, 1 is far apart)"
    return f"{finding} {measures}."


def _build_criteria_table(choice: Choice) -> TextTable:
    table, ks = choice.table, choice.table["k"]
    note = "> marks the recommendation, and * each criterion's own choice (the elbow, for the error)."
    if len(table) > _MAX_ROWS:
        selected_ks = [choice.k - 1, choice.k, choice.k + 1, choice.closest_k, ks[-1], *choice.picks.values()]
        table = table[
            (np.arange(len(ks)) < _FIRST_ROWS) | (ks % 10 == 0) | np.isin(ks, [k or 0 for k in selected_ks])
        ]
        note += f" The plot and --json have all {len(ks)} values of k."
    columns = [[f"{'>' if k == choice.k else ' '} {k:{len(str(ks[-1]))}}" for k in table["k"]]]
    for name in _HEADINGS:
        if name in ("sse", "calinski_harabasz"):
            cells = _format_wide_range(table[name])
        else:
            cells = ["-" if np.isnan(value) else f"{value:z.3f}" for value in table[name]]
        pick = choice.picks["elbow" if name == "sse" else name]
        columns.append(
            [f"{'* ' if k == pick else ''}{cell}" for k, cell in zip(table["k"], cells, strict=True)]
        )
    return TextTable(
        "Criteria for each k", ["  k", *_HEADINGS.values()], list(zip(*columns, strict=True)), note
    )


def _format_wide_range(values: np.ndarray) -> list[str]:
    """Format with enough digits for the smallest value, since the inertia can fall by many powers of ten."""
    positive = values[np.isfinite(values) & (values > 0)]
    span = int(np.log10(positive.max() / positive.min())) if len(positive) else 0
    return format_numbers(values, min(4 + span, 11))
