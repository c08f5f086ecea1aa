"""A discriminant rule and its statistics, as `--json` prints them."""

from typing import Any

from cumulo.discriminant.assessment import MAX_PAIRED_GROUPS, Assessment
from cumulo.discriminant.boundaries import iter_boundaries
from cumulo.discriminant.classifier import Discriminant

# The boundaries are null if they have more coefficients than this in all.
_MAX_BOUNDARY_VALUES = 1 << 20


def serialize_rule(model: Discriminant) -> dict[str, Any]:
    groups, columns = model.groups, model.columns
    record: dict[str, Any] = {
        "method": model.method,
        "groups": list(groups),
        "columns": list(columns),
        "selected_columns": [columns[column] for column in model.selected or model.used],
        "set_aside": {columns[column]: reason for column, reason in model.set_aside.items()},
        "separating": [columns[column] for column in model.separating],
        "shrinkage": model.shrinkage[0] if model.shrinkage else 0,
        "counts": model.counts,
        "weights": model.weights,
        "priors": model.priors,
        "means": model.means,
        "group_distances": None,
        "boundaries": None,
    }
    if len(groups) <= MAX_PAIRED_GROUPS:
        record["group_distances"] = model.compute_group_distances()
        term_count = len(columns) ** (1 if model.method == "linear" else 2)
        if len(groups) * (len(groups) - 1) // 2 * term_count <= _MAX_BOUNDARY_VALUES:
            record["boundaries"] = [
                boundary._asdict() | {"first": groups[boundary.first], "second": groups[boundary.second]}
                for boundary in iter_boundaries(model)
            ]
    if model.method == "linear":
        record["coefficients"], record["constants"] = model.compute_linear_functions()
    return record


def serialize_statistics(assessment: Assessment) -> dict[str, Any]:
    columns, statistics = assessment.model.columns, assessment.statistics
    canonical, box_m = statistics.canonical, statistics.box_m
    function_tests = None
    if statistics.function_tests is not None and statistics.wilks_lambdas is not None:
        pairs = zip(statistics.wilks_lambdas, statistics.function_tests, strict=True)
        function_tests = [{"wilks_lambda": wilks_lambda, **test._asdict()} for wilks_lambda, test in pairs]
    return {
        "standard_deviations": statistics.group_deviations,
        "importances": statistics.importances,
        "predictor_tests": {
            column: test and test._asdict()
            for column, test in zip(columns, statistics.predictor_tests, strict=True)
        },
        "wilks_lambda": statistics.wilks_lambda,
        "wilks_test": statistics.wilks_test and statistics.wilks_test._asdict(),
        "box_m": box_m
        and {"m": box_m.m, **box_m.chi_square_test._asdict(), "f_test": box_m.f_test._asdict()},
        "eigenvalues": statistics.eigenvalues,
        "canonical_correlations": statistics.canonical_correlations,
        "function_tests": function_tests,
        "raw_coefficients": canonical.raw,
        "canonical_constants": canonical.constants,
        "standardized_coefficients": canonical.standardized,
        "structure_coefficients": canonical.structure,
        "centroids": canonical.centroids,
        "omitted_tests": statistics.omitted,
        "steps": [step._asdict() | {"column": columns[step.column]} for step in assessment.steps],
    }
