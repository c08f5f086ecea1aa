"""The report on a table that was scored with a saved model."""

import math
from collections.abc import Sequence

from cumulo.core.formatting import format_count, format_list
from cumulo.reports.columns import describe_missing_values, describe_unseen_levels
from cumulo.reports.discriminant import (
    MAX_DETAILED_GROUPS,
    format_decimal,
    tabulate_classification,
    tabulate_misclassified,
)
from cumulo.reports.text import ReportElement, TextTable, format_number, format_percent
from cumulo.tables.prediction import Prediction, Shift
from cumulo.tables.profiles.names import format_cluster_titles

_MAX_DESCRIBED_SHIFTS = 10
_LIKELIEST_GROUP_COUNT = 3


def build_prediction_report(result: Prediction) -> list[ReportElement]:
    names = result.groups or format_cluster_titles(len(result.sizes), result.cluster_names)
    total = int(result.sizes.sum())
    columns = {
        _get_label_noun(result): names,
        "rows": [f"{size:,}" for size in result.sizes],
        "share": [format_percent(size / total if total else math.nan) for size in result.sizes],
        **({} if result.far_counts is None else {"far outside": [f"{far:,}" for far in result.far_counts]}),
    }
    unchecked = (
        "This model doesn't record how its rows were spread, so the new ones weren't compared with them."
    )
    elements: list[ReportElement] = [
        f"{result.name}: {format_count(result.n_rows, 'row')}, scored on {format_list(result.columns)}",
        " ".join(result.notes),
        _describe_unlabelled_rows(result),
        TextTable("", list(columns), list(zip(*columns.values(), strict=True))),
        unchecked if result.far_counts is None else "",
    ]
    if result.row_predictions:
        elements.append(_tabulate_row_predictions(result, names))
    if (evaluation := result.evaluation) is not None:
        suffix, tested = " in the test set", evaluation.result
        elements.insert(1, f"Accuracy: {format_percent(tested.accuracy)}. {' '.join(evaluation.notes)}")
        elements += tabulate_classification(f"Summary of classification{suffix}", names, tested)
        elements.append(
            tabulate_misclassified(f"Misclassified rows{suffix}", names, tested, evaluation.rows.name_row)
        )
    return [element for element in elements if element]


def _tabulate_row_predictions(result: Prediction, groups: Sequence[str]) -> TextTable:
    rows, is_complete = [], len(groups) <= MAX_DETAILED_GROUPS
    for row, predicted, scores, probabilities in result.row_predictions:
        if predicted is None:
            rows.append([str(row), *["-"] * 4])
            continue
        leading_cells = [str(row), predicted]
        for group in range(len(groups)) if is_complete else (-scores).argsort()[:_LIKELIEST_GROUP_COUNT]:
            rows.append(
                [
                    *leading_cells,
                    groups[group],
                    format_decimal(scores[group], 4),
                    f"{probabilities[group]:.3f}",
                ]
            )
            leading_cells = ["", ""]
    note = "" if is_complete else f"Each row's {_LIKELIEST_GROUP_COUNT} likeliest groups."
    return TextTable("Predictions", ["Row", "Put into", "Group", "Score", "Probability"], rows, note)


def collect_prediction_warnings(result: Prediction) -> list[str]:
    """Signs that the rows are unlike those that the model was fitted on."""
    warnings = list(map(_describe_shift, result.shifted[:_MAX_DESCRIBED_SHIFTS]))
    if rest := [repr(shift.column) for shift in result.shifted[_MAX_DESCRIBED_SHIFTS:]]:
        warnings.append(f"These have shifted too: {format_list(rest)}.")
    warnings += describe_unseen_levels(result.unseen)
    if result.far_counts is not None and (far := int(result.far_counts.sum())):
        first = ", ".join(map(str, result.far_rows[:5])) + (", ..." if far > 5 else "")
        lie = "lies far outside its" if far == 1 else "lie far outside their"
        warnings.append(
            f"{format_count(far, 'row')} {lie} {_get_label_noun(result)}: data row{'s' * (far > 1)} {first}"
        )
    return warnings


def _get_label_noun(result: Prediction) -> str:
    return "cluster" if result.groups is None else "group"


def _describe_unlabelled_rows(result: Prediction) -> str:
    if result.groups is None or not result.missing_counts.empty_rows:
        return describe_missing_values(result.missing_counts)
    return f"{format_count(result.missing_counts.empty_rows, 'row')} had a missing value and got no group."


def _describe_shift(shift: Shift) -> str:
    if math.isnan(shift.mean):
        return f"Column {shift.column!r} has no values now."
    fitted_mean, mean, fitted_deviation, deviation = (format_number(value, 4) for value in shift[1:])
    return (
        f"Column {shift.column!r} has shifted: mean {mean} and sd {deviation}, against {fitted_mean} and "
        f"{fitted_deviation} in the fit. Check its units."
    )
