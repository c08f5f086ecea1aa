"""The report of a discriminant analysis: the findings first, then tables with Minitab's conventions."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cumulo.core.formatting import format_count, format_list
from cumulo.discriminant import whitening
from cumulo.discriminant.assessment import MAX_PAIRED_GROUPS, Assessment, ClassificationResult
from cumulo.discriminant.boundaries import describe_solution, iter_boundaries
from cumulo.discriminant.classifier import Discriminant
from cumulo.reports.discriminant_statistics import (
    MAX_TABULATED_GROUPS,
    build_statistics_report,
    tabulate_steps,
)
from cumulo.reports.text import ReportElement, TextTable, format_numbers, format_percent, render_report

RowNamer = Callable[[int], str]

CLUSTERED_GROUPS_CAVEAT = (
    "These groups appear to be clusters. If they were made from these columns, they are separable by "
    "construction: even clustered noise cross-validates at about 99%. Neither the accuracy nor the tests "
    "then show that they are real; for that, see the clusters' stability in the report of cumulo cluster."
)
_MAX_MISCLASSIFIED_LINES = 120
# With more groups, no boundaries are printed, and a misclassified row lists only two of the groups.
MAX_DETAILED_GROUPS = 6
_MAX_SHORT_LIST = 20
# In one equation, and in all the boundaries.
_MAX_TERMS, _MAX_TOTAL_TERMS = 100, 300
_MAX_LEADING_PREDICTORS = 5
_SET_ASIDE_DESCRIPTIONS = {
    whitening.CONSTANT: "constant",
    whitening.COLLINEAR: "a combination of earlier columns",
    whitening.TOO_FEW_ROWS: "more columns than the rows can support",
}


class DiscriminantReport(Assessment):
    """An assessment that prints as the report, and shows as tables in a notebook."""

    def __repr__(self) -> str:
        return render_report(self._build_report())

    def _repr_html_(self) -> str:
        from cumulo.reports.html import render_template

        title, *elements = filter(None, self._build_report())
        return render_template("fragment.html", title=str(title).removesuffix("."), parts=elements)

    def _build_report(self) -> list[ReportElement]:
        return build_discriminant_report(
            self, context=[f"Predictors: {_join_names(self.model, self.model.used)}."]
        )


def build_discriminant_report(
    assessment: Assessment,
    source: str = "",
    context: Sequence[ReportElement] = (),
    name_row: RowNamer = lambda row: str(row + 1),
    name_test_row: RowNamer = lambda row: str(row + 1),
) -> list[ReportElement]:
    """`source` ends the title, and `context` follows the findings."""
    model, results = assessment.model, []
    if assessment.fitted is not assessment.test:
        results.append(("", assessment.fitted, name_row))
    if assessment.held_out is not None:
        results.append((" with cross-validation", assessment.held_out, name_row))
    if assessment.test is not None:
        results.append((" in the test set", assessment.test, name_test_row))
    elements: list[ReportElement] = [
        f"{model.method.capitalize()} discriminant analysis of {model.counts.sum():,} rows in "
        f"{len(model.groups):,} groups{source}.",
        _describe_accuracy(assessment),
        CLUSTERED_GROUPS_CAVEAT if assessment.has_clustered_groups else "",
        _describe_predictors(assessment),
        *context,
        *_describe_special_columns(model),
    ]
    if len(model.groups) <= MAX_TABULATED_GROUPS:
        elements.append(_tabulate_groups(model))
    for suffix, result, _ in results:
        elements += tabulate_classification(f"Summary of classification{suffix}", model.groups, result)
    if assessment.steps:
        elements.append(tabulate_steps(model, assessment.steps))
    elements += [*build_statistics_report(model, assessment.statistics), *_describe_rule(model)]
    for suffix, result, namer in results:
        elements.append(tabulate_misclassified(f"Misclassified rows{suffix}", model.groups, result, namer))
    return [element for element in elements if element]


def tabulate_classification(
    title: str, groups: Sequence[str], result: ClassificationResult
) -> list[ReportElement]:
    """The confusion matrix, or with many groups the least accurate ones, and the totals."""
    totals, correct = result.totals, result.correct
    proportions = np.divide(correct, totals, out=np.full(len(totals), np.inf), where=totals > 0)
    summaries = {
        "Total N": list(map(_format_weight, totals)),
        "N correct": list(map(_format_weight, correct)),
        "Proportion": [f"{proportion:.3f}" if proportion < np.inf else "-" for proportion in proportions],
    }
    if len(totals) <= MAX_TABULATED_GROUPS:
        rows = [[name, *map(_format_weight, line)] for name, line in zip(groups, result.table, strict=True)]
        rows += [[name, *cells] for name, cells in summaries.items()]
        table = TextTable(f"{title} (true groups across)", ["Put into group", *groups], rows)
    else:
        rows = []
        for group in proportions.argsort(kind="stable")[:_MAX_SHORT_LIST].tolist():
            cells = [column[group] for column in summaries.values()]
            rows.append([groups[group], *cells, _describe_confusion(groups, result, group)])
        note = f"The {len(rows)} least accurate of {len(totals):,} groups." if len(rows) < len(totals) else ""
        table = TextTable(title, ["True group", *summaries, "Most often put into"], rows, note)
    return [
        table,
        f"N = {_format_weight(totals.sum())}, N correct = {_format_weight(correct.sum())}, "
        f"proportion correct = {result.accuracy:.3f}",
    ]


def _describe_confusion(groups: Sequence[str], result: ClassificationResult, group: int) -> str:
    """The group that most of `group`'s misclassified rows were put into."""
    members = result.groups == group
    weights = np.bincount(result.labels[members], None if result.weights is None else result.weights[members])
    return f"{groups[int(weights.argmax())]} ({_format_weight(weights.max())})" if len(weights) else "-"


def _describe_accuracy(assessment: Assessment) -> str:
    phrases = []
    if assessment.test is not None:
        phrases.append(f"{format_percent(assessment.test.accuracy)} on the test set")
    if (validation := assessment.cross_validation) is not None:
        scheme = "leave-one-out" if validation.fold_count is None else f"{validation.fold_count}-fold"
        phrases.append(f"{format_percent(validation.result.accuracy)} by {scheme} cross-validation")
    if assessment.fitted is not assessment.test:
        caveat = "" if phrases else ", which is optimistic: cross-validate or use a test set"
        phrases.append(f"{format_percent(assessment.fitted.accuracy)} on the fitted rows{caveat}")
    result = assessment.test or assessment.held_out or assessment.fitted
    baseline, model = result.totals.max() / result.totals.sum(), assessment.model
    text = f"Accuracy: {'; '.join(phrases)}. Always choosing the largest group would give {baseline:.1%}."
    if result.accuracy < baseline and model.equal_priors and model.weights.max() > 2 * model.weights.min():
        text += " Equal priors favour the small groups; proportional priors aim at the overall accuracy."
    return text


def _describe_predictors(assessment: Assessment) -> str:
    model, statistics = assessment.model, assessment.statistics
    sentences, leading = [], statistics.ranked_columns[:_MAX_LEADING_PREDICTORS]
    if model.selected:
        sentences.append(
            f"Stepwise selection kept {len(model.selected):,} of {len(model.columns):,} columns: "
            f"{format_list([model.columns[column] for column in model.selected])}."
        )
        if assessment.cross_validation is not None:
            sentences.append("It was repeated within each fold.")
    if statistics.importances is None:
        sentences.append(f"The predictors with the largest F are {_join_names(model, leading)}.")
    elif len(leading) > 1:
        fractions = (f"{model.columns[column]} {statistics.importances[column]:.0%}" for column in leading)
        sentences.append(f"Strongest predictors, by their part in the separation: {', '.join(fractions)}.")
    return " ".join(sentences)


def _join_names(model: Discriminant, columns: Any) -> str:
    return format_list([model.columns[column] for column in columns], _MAX_SHORT_LIST)


def _describe_special_columns(model: Discriminant) -> Iterator[str]:
    if model.shrinkage:
        pooled, *by_group = model.shrinkage
        groups = ""
        if by_group:
            extent = " to ".join(dict.fromkeys([f"{min(by_group):.0%}", f"{max(by_group):.0%}"]))
            groups = f", and each group's covariance {extent} toward the pooled one"
        yield (
            f"Shrinkage: there are too few rows to estimate the covariances of {len(model.used):,} columns, "
            f"so the correlations were shrunk {pooled:.0%} toward zero{groups}."
        )
    for reason, description in _SET_ASIDE_DESCRIPTIONS.items():
        if columns := [column for column, cause in model.set_aside.items() if cause == reason]:
            yield f"Set aside ({description}): {_join_names(model, columns)}."
    if model.separating:
        yield (
            "Separates groups perfectly, alone or with earlier columns: "
            f"{_join_names(model, model.separating)}. It decides the classification, so check that it would "
            "be known for a new row."
        )
    for group, flat_columns in list(model.flat.items())[:MAX_TABULATED_GROUPS]:
        yield (
            f"No variation of its own within {model.groups[group]}: {_join_names(model, flat_columns)}. "
            "A row that differs there is not put into that group."
        )
    if len(model.flat) > MAX_TABULATED_GROUPS:
        yield f"{format_count(len(model.flat) - MAX_TABULATED_GROUPS, 'more group')} also have such columns."


def _format_weight(weight: float) -> str:
    return f"{weight:.0f}" if weight == round(weight) or weight > 1e6 else f"{weight:.6g}"


def format_decimal(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if abs(value) < 1e9 else f"{value:.{decimals}e}"


def _tabulate_groups(model: Discriminant) -> TextTable:
    rows = [["Count", *map(str, model.counts)]]
    if (model.weights != model.counts).any():
        rows.append(["Weight", *map(_format_weight, model.weights)])
    rows.append(["Prior", *(f"{prior:.4g}" for prior in model.priors)])
    return TextTable("Groups", ["Group", *model.groups], rows)


def _describe_rule(model: Discriminant) -> Iterator[ReportElement]:
    group_count, d = len(model.groups), len(model.used)
    if group_count > MAX_TABULATED_GROUPS:
        yield (
            f"With over {MAX_TABULATED_GROUPS} groups, their means, distances, functions and boundaries are "
            f"not printed. The estimator has them, and so has --json for up to {MAX_PAIRED_GROUPS} groups."
        )
        return
    rows = [
        [name, *(format_decimal(distance, 5) for distance in line)]
        for name, line in zip(model.groups, model.compute_group_distances(), strict=True)
    ]
    is_linear = model.method == "linear"
    title = "Squared distance between groups" if is_linear else "Generalized squared distance to group"
    yield TextTable(title, ["From group", *model.groups], rows)
    if (term_count := d if is_linear else d * (d + 3) // 2) > _MAX_TERMS:
        yield "The functions and boundaries have too many terms to print; --json and boundaries() give them."
        return
    if is_linear:
        yield _tabulate_linear_functions(model)
    if group_count > MAX_DETAILED_GROUPS or term_count * math.comb(group_count, 2) > _MAX_TOTAL_TERMS:
        yield "The boundaries have too many terms to print; --json and boundaries() give them."
        return
    for boundary in iter_boundaries(model):
        first, second = model.groups[boundary.first], model.groups[boundary.second]
        yield f"Boundary between {first} (above 0) and {second} (below 0):"
        yield str(boundary)
        yield describe_solution(model, boundary)


def _tabulate_linear_functions(model: Discriminant) -> TextTable:
    coefficients, constants = model.compute_linear_functions()
    rows = [["Constant", *(format_decimal(constant, 5) for constant in constants)]]
    for column in model.used:
        # Five decimals, as in Minitab, unless that gives under 5 or over 11 significant digits.
        integer_digits = math.floor(math.log10(np.abs(coefficients[:, column]).max() or 1)) + 1
        cells = format_numbers(coefficients[:, column], 5 + min(max(integer_digits, 0), 6))
        rows.append([model.columns[column], *cells])
    note = "To classify by hand, use the boundaries, which have all the digits that matter."
    return TextTable("Linear discriminant function for groups", ["", *model.groups], rows, note)


def tabulate_misclassified(
    title: str, groups: Sequence[str], result: ClassificationResult, name_row: RowNamer
) -> ReportElement:
    if not len(result.rows):
        return f"{title}: none."
    is_detailed = len(groups) <= MAX_DETAILED_GROUPS
    rows, shown = (
        [],
        result.rows[: _MAX_MISCLASSIFIED_LINES // len(groups) if is_detailed else _MAX_SHORT_LIST],
    )
    for index, row in enumerate(shown):
        pair = result.groups[index], result.labels[index]
        leading_cells = [name_row(row), *(groups[group] for group in pair)]
        for group in range(len(groups)) if is_detailed else pair:
            distance, probability = result.squared_distances[index, group], result.probabilities[index, group]
            rows.append([*leading_cells, groups[group], format_decimal(distance, 4), f"{probability:.3f}"])
            leading_cells = ["", "", ""]
    note = f"The first {len(shown)} of {len(result.rows):,}." if len(shown) < len(result.rows) else ""
    header = ["Row", "True group", "Put into", "Group", "Squared distance", "Probability"]
    return TextTable(title, header, rows, note)
