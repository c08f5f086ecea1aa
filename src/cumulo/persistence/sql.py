"""A model as one SQL SELECT that SQLite (3.35 or later), DuckDB and PostgreSQL all run.

A correlated subquery reads the row's columns as `v1, v2, ...`, scales them to `x1, x2, ...`, scores these
against each row of a VALUES list of parameters, and returns the best row's label.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cumulo.core.errors import InputError
from cumulo.estimators.table_classifier import TableClassifier
from cumulo.estimators.table_model import TableModel
from cumulo.persistence.sql_expressions import (
    build_column_expression,
    build_warp_expression,
    format_double,
    join_terms,
    quote_identifier,
    quote_string,
)
from cumulo.tables.preprocessing.encoding import COORDINATES, NUMBER
from cumulo.tables.preprocessing.warps import Warp

# PostgreSQL allows 1,664 columns in a row, and SQLite 2,000.
MAX_FEATURES = 1600


def build_query(model: TableModel | TableClassifier, table: str) -> str:
    """Select the columns of `table`, which may be `schema.name`, and the label that `predict` writes."""
    if isinstance(model, TableClassifier):
        labels = {"group": _build_group_subquery(model)}
    else:
        labels = {"cluster": _build_cluster_subquery(model, [str(label + 1) for label in range(model.k)])}
        if model.cluster_names is not None:
            labels["cluster_name"] = _build_cluster_subquery(
                model, list(map(quote_string, model.cluster_names))
            )
    columns = ", ".join(f"(\n{subquery}\n) AS {quote_identifier(name)}" for name, subquery in labels.items())
    return (
        f"SELECT source.*, {columns}\nFROM {'.'.join(map(quote_identifier, table.split('.')))} AS source;\n"
    )


def _build_cluster_subquery(model: TableModel, labels: Sequence[str]) -> str:
    centers, scaling = model.centers, model.scaling
    encodings = model.encodings or (NUMBER,) * centers.shape[1]
    values, features = [], []
    for name, encoding in zip(_get_names(model.columns, len(encodings)), encodings, strict=True):
        values.append(build_column_expression(name, encoding, model.missing))
        value = f"v{len(values)}"
        if encoding.type == "categorical":
            indices = encoding.indicator_indices
            features += [f"CASE {value} WHEN {index + 1} THEN 1 ELSE 0 * {value} END" for index in indices]
        else:
            features.append(value)
    # PostgreSQL raises an error where a square overflows or underflows.
    magnitude = float(np.abs(centers).max())
    factor = 1.0 if 1e-100 < magnitude < 1e100 else math.ldexp(1, min(-math.frexp(magnitude)[1], 1000))
    for index, (offset, scale) in enumerate(zip(scaling.offsets, scaling.scales, strict=True)):
        warped = build_warp_expression(features[index], scaling.warps.get(index, Warp()))
        shifted = f"({warped} - {format_double(offset)})"
        features[index] = f"{shifted} / {format_double(scale / factor)}" if scale else f"{shifted} * 0"

    if encodings == COORDINATES:
        features = [
            "COS(RADIANS(v1)) * COS(RADIANS(v2))",
            "COS(RADIANS(v1)) * SIN(RADIANS(v2))",
            "SIN(RADIANS(v1))",
        ]

    numbers = range(1, len(features) + 1)
    parameters = {f"c{number}": centers[:, number - 1] * factor for number in numbers}
    if model.metric == "cosine" and encodings != COORDINATES:
        product = join_terms([f"x{number} * c{number}" for number in numbers], "+")
        norm = f"SQRT({join_terms([f'x{number} * x{number}' for number in numbers], '+')})"
        order = f"{product} DESC, squared_norm"
        if model.distance_offsets is not None:
            order = f"squared_norm - 2 * COALESCE(({product}) / NULLIF({norm}, 0), 0)"
        # A row of zeros has the same product with every centre, and is nearest to the shortest.
        parameters["squared_norm"] = (centers * centers).cumsum(1)[:, -1]
    else:
        order = join_terms([f"COALESCE((x{n} - c{n}) * (x{n} - c{n}), 0)" for n in numbers], "+")
    if model.distance_offsets is not None:
        parameters["distance_offset"] = model.distance_offsets * factor * factor
        order += " + distance_offset"
    return _build_lookup(
        values, features, labels, parameters, order, needs_all_values=model.metric == "cosine"
    )


def _build_group_subquery(model: TableClassifier) -> str:
    rule, names = model.rule, _get_names(model.columns, len(model.rule.columns))
    columns, groups, origin = dict(enumerate(rule.used, 1)), np.flatnonzero(rule.priors), rule.geometry.origin
    values = [build_column_expression(names[column], NUMBER, model.missing) for column in rule.used]
    features = [f"v{number} - {format_double(origin[column])}" for number, column in columns.items()]
    coefficients, constants = (rule.means - origin)[groups], rule.offsets[groups]
    if rule.group_whiteners is None:
        # The generalised squared distance, less the term that all groups share.
        whitened = coefficients @ rule.whitener.T
        coefficients, constants = -2 * whitened @ rule.whitener, constants + (whitened * whitened).sum(1)
        terms = [f"x{number} * c{number}" for number in columns]
    else:
        whiteners = rule.group_whiteners[np.ix_(groups, rule.used, rule.used)]
        branches = (
            f"WHEN {n} THEN {_build_mahalanobis(whitener)}" for n, whitener in enumerate(whiteners, 1)
        )
        terms = ["\n    ".join(["CASE number", *branches, "END"])]
    parameters = {"intercept": constants} | {
        f"c{n}": coefficients[:, column] for n, column in columns.items()
    }
    labels, order = (
        [quote_string(rule.groups[group]) for group in groups],
        join_terms(["intercept", *terms], "+"),
    )
    return _build_lookup(values, features, labels, parameters, order, needs_all_values=True)


def _build_mahalanobis(whitener: np.ndarray) -> str:
    """The squared length of `whitener @ (x - c)`."""
    squares = []
    for row in whitener:
        terms = [
            f"{format_double(row[index])} * (x{index + 1} - c{index + 1})" for index in np.flatnonzero(row)
        ]
        squares.append(f"POWER({join_terms(terms, '+', ' ')}, 2)")
    return join_terms(squares, "+")


def _build_lookup(
    values: Sequence[str],
    features: Sequence[str],
    labels: Sequence[str],
    parameters: Mapping[str, np.ndarray],
    order: str,
    needs_all_values: bool,
) -> str:
    """The label whose parameters come first in `order`; NULL for a row without the values it needs."""
    if len(features) > MAX_FEATURES:
        raise InputError(f"The model has {len(features):,} features, and SQL can take {MAX_FEATURES:,}.")
    rows = []
    for index, label in enumerate(labels):
        # PostgreSQL takes the type of each column from the first row, and otherwise computes in decimals.
        template = "{}" if index else "CAST({} AS DOUBLE PRECISION)"
        cells = (template.format(format_double(column[index])) for column in parameters.values())
        rows.append(f"    ({index + 1}, {label}, {', '.join(cells)})")
    tests = [f"x{number} IS NOT NULL" for number in range(1, len(features) + 1)]
    # `LIMIT 1` keeps the planner from repeating the preprocessing for every row of parameters.
    lines = [
        f"  WITH parameters (number, label, {', '.join(parameters)}) AS (VALUES",
        ",\n".join(rows),
        "  )\n  SELECT label\n  FROM (\n    SELECT",
        ",\n".join(f"      {feature} AS x{number}" for number, feature in enumerate(features, 1)),
        "    FROM (\n      SELECT",
        ",\n".join(f"        {value} AS v{number}" for number, value in enumerate(values, 1)),
        "      LIMIT 1\n    ) AS original\n    LIMIT 1\n  ) AS scaled CROSS JOIN parameters",
        f"  WHERE {join_terms(tests, 'AND' if needs_all_values else 'OR', ' ')}",
        f"  ORDER BY {order}, number\n  LIMIT 1",
    ]
    return "\n".join(lines)


def _get_names(columns: tuple[str, ...] | None, count: int) -> Sequence[str]:
    return columns or [f"column_{number}" for number in range(1, count + 1)]
