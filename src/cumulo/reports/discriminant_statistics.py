"""The part of a discriminant report that SPSS adds to Minitab's: tests, canonical functions, selection."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import fdtrc

from cumulo.core.formatting import format_count
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.statistics import ChiSquareTest, FTest, Statistics
from cumulo.discriminant.stepwise import F_TO_ENTER, F_TO_REMOVE, Step
from cumulo.reports.text import ReportElement, TextTable, format_number, format_numbers, format_percent

# With more groups, the report has no table with a column for each group.
MAX_TABULATED_GROUPS = 10
_MAX_PREDICTORS = 20
_MAX_FUNCTIONS = 4
_MAX_STEPS = 30
# The customary level for Box's M, which rejects too readily at 0.05.
_BOX_M_LEVEL = 0.001


def build_statistics_report(model: Discriminant, statistics: Statistics) -> Iterator[ReportElement]:
    ranked = statistics.ranked_columns
    columns = sorted(ranked) if len(ranked) <= _MAX_PREDICTORS else ranked[:_MAX_PREDICTORS]
    if len(columns) < len(ranked):
        yield f"The next tables show the {len(columns)} strongest of {len(ranked):,} predictors."
    if len(model.groups) <= MAX_TABULATED_GROUPS:
        yield _tabulate_means(model, statistics, columns)
    yield _tabulate_predictor_tests(model, statistics, columns)
    yield _describe_wilks_lambda(model, statistics)
    yield _describe_box_m(model, statistics)
    yield from _tabulate_functions(statistics)
    yield from _tabulate_coefficients(model, statistics, columns)


def tabulate_steps(model: Discriminant, steps: Sequence[Step]) -> TextTable:
    rows = [
        [
            f"{number} {'entered' if step.entered else 'removed'}",
            model.columns[step.column],
            _format_f(step.f),
            f"{_format_df(step.df1)}, {_format_df(step.df2)}",
            _format_p(fdtrc(step.df1, step.df2, step.f)),
            f"{step.wilks_lambda:#.4g}",
        ]
        for number, step in enumerate(steps[:_MAX_STEPS], 1)
    ]
    note = f"A column enters at F >= {F_TO_ENTER} and is removed at F < {F_TO_REMOVE}."
    if steps[0].f < F_TO_ENTER:
        note += " None qualified, so the rule uses the best one and is probably no better than chance."
    if len(steps) > _MAX_STEPS:
        note += f" These are the first {_MAX_STEPS} of {len(steps):,} steps."
    return TextTable("Stepwise selection", ["Step", "Predictor", "F", "df", "p", "Wilks' lambda"], rows, note)


def _format_df(df: float) -> str:
    return f"{df:.1f}".removesuffix(".0") if df < 1e12 else f"{df:.3g}"


def _format_f(f: float) -> str:
    return f"{f:.3f}" if f < 1e9 else f"{f:.3e}"


def _format_p(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _describe_test(test: FTest | ChiSquareTest) -> str:
    if isinstance(test, FTest):
        statistic = f"F({_format_df(test.df1)}, {_format_df(test.df2)}) = {_format_f(test.f)}"
    else:
        statistic = f"chi-square({_format_df(test.df)}) = {_format_f(test.chi_square)}"
    return f"{statistic}, p {'= ' * (test.p_value >= 0.001)}{_format_p(test.p_value)}"


def _tabulate_means(model: Discriminant, statistics: Statistics, columns: Sequence[int]) -> TextTable:
    present, deviations, rows = np.flatnonzero(model.counts), statistics.group_deviations, []
    for column in columns:
        cells = format_numbers(model.means[present, column], by_spread=True)
        if deviations is not None:
            deviation_cells = format_numbers(deviations[present, column], 4)
            cells = [f"{mean} ({sd})" for mean, sd in zip(cells, deviation_cells, strict=True)]
        rows.append([model.columns[column], *cells])
    title = "Group means" if deviations is None else "Group means (standard deviations)"
    return TextTable(title, ["Predictor", *(model.groups[group] for group in present)], rows)


def _tabulate_predictor_tests(
    model: Discriminant, statistics: Statistics, columns: Sequence[int]
) -> TextTable:
    rows, note = [], ""
    for column in columns:
        if (test := statistics.predictor_tests[column]) is None:
            cells, note = ["-"] * 5, "A predictor with no variation within the groups has no test."
        else:
            wilks_lambda = f"{1 / (1 + test.f * test.df1 / test.df2):#.4g}"
            cells = [wilks_lambda, _format_f(test.f), *map(_format_df, test[1:3]), _format_p(test.p_value)]
        rows.append([model.columns[column], *cells])
    header = ["Predictor", "Wilks' lambda", "F", "df1", "df2", "p"]
    return TextTable("Tests of equal group means, one predictor at a time", header, rows, note)


def _describe_wilks_lambda(model: Discriminant, statistics: Statistics) -> str:
    if statistics.wilks_test is None:
        return (
            f"Wilks' lambda, Box's M and the eigenvalues are left out: {statistics.omitted['wilks_lambda']}."
        )
    if model.selected:
        conclusion = "The predictors were selected on these rows, so all these p-values are too small."
    elif statistics.wilks_test.p_value < 0.05:
        conclusion = "The groups' means differ."
    else:
        conclusion = "At the 0.05 level there is no evidence that the groups' means differ."
    test = _describe_test(statistics.wilks_test)
    return f"Wilks' lambda = {statistics.wilks_lambda:#.5g}: {test}. {conclusion}"


def _describe_box_m(model: Discriminant, statistics: Statistics) -> str:
    if (box_m := statistics.box_m) is None:
        return "" if statistics.wilks_test is None else f"Box's M is left out: {statistics.omitted['box_m']}."
    if box_m.f_test.p_value >= _BOX_M_LEVEL:
        advice = f"At the usual {_BOX_M_LEVEL} level there is no evidence of unequal covariances, " + (
            "which suits the linear method."
            if model.method == "linear"
            else "so the linear method, which estimates fewer numbers, may classify as well."
        )
    else:
        advice = "The groups' covariances differ, " + (
            "so the quadratic method may classify better."
            if model.method == "linear"
            else "which suits the quadratic method."
        )
        advice += " The test also reacts to large samples and non-normal data: cross-validate both to decide."
    tests = f"{_describe_test(box_m.f_test)}; {_describe_test(box_m.chi_square_test)}"
    return f"Box's M = {_format_f(box_m.m)}: {tests}. {advice}"


def _tabulate_functions(statistics: Statistics) -> Iterator[TextTable]:
    fractions = statistics.canonical.variance_fractions
    count = min(len(fractions), _MAX_FUNCTIONS)
    columns = {"Function": [str(number) for number in range(1, count + 1)]}
    if statistics.eigenvalues is not None and statistics.canonical_correlations is not None:
        columns["Eigenvalue"] = [format_number(value) for value in statistics.eigenvalues[:count]]
        columns["Canonical correlation"] = [
            f"{value:.4f}" for value in statistics.canonical_correlations[:count]
        ]
    columns["% of variance"] = list(map(format_percent, fractions[:count]))
    columns["Cumulative"] = list(map(format_percent, fractions.cumsum()[:count]))
    note = (
        f"The first {count} of {format_count(len(fractions), 'function')}." if count < len(fractions) else ""
    )
    yield TextTable("Canonical functions", list(columns), list(zip(*columns.values(), strict=True)), note)
    if statistics.wilks_lambdas is not None and statistics.function_tests is not None:
        rows = [
            [
                f"{index + 1} to {len(fractions)}" if index + 1 < len(fractions) else str(index + 1),
                f"{statistics.wilks_lambdas[index]:#.5g}",
                _format_f(test.chi_square),
                _format_df(test.df),
                _format_p(test.p_value),
            ]
            for index, test in enumerate(statistics.function_tests[:count])
        ]
        yield TextTable(
            "Tests of the functions", ["Functions", "Wilks' lambda", "Chi-square", "df", "p"], rows
        )


def _tabulate_coefficients(
    model: Discriminant, statistics: Statistics, columns: Sequence[int]
) -> Iterator[TextTable]:
    canonical, shown = statistics.canonical, slice(_MAX_FUNCTIONS)
    header = [f"Function {index + 1}" for index in range(canonical.raw.shape[1])[shown]]
    raw = [[model.columns[column], *format_numbers(canonical.raw[column, shown])] for column in columns]
    standardized, structure = (
        [[model.columns[column], *(f"{value:z.3f}" for value in matrix[column, shown])] for column in columns]
        for matrix in (canonical.standardized, canonical.structure)
    )
    constants = ["Constant", *format_numbers(canonical.constants[shown])]
    note = "Structure coefficients are a predictor's correlations with the scores, within the groups."
    if len(header) == 1:
        rows = [[*a, b[1], c[1]] for a, b, c in zip(raw, standardized, structure, strict=True)]
        headings = ["Predictor", "Raw", "Standardized", "Structure"]
        yield TextTable("Canonical coefficients", headings, [*rows, [*constants, "", ""]], note)
    else:
        yield TextTable("Raw canonical coefficients", ["Predictor", *header], [*raw, constants])
        yield TextTable("Standardized canonical coefficients", ["Predictor", *header], standardized)
        yield TextTable("Structure coefficients", ["Predictor", *header], structure, note)
    if len(model.groups) <= MAX_TABULATED_GROUPS:
        centroids = [
            [model.groups[group], *(f"{value:z.3f}" for value in canonical.centroids[group, shown])]
            for group in np.flatnonzero(model.counts)
        ]
        yield TextTable("Mean canonical scores", ["Group", *header], centroids)
