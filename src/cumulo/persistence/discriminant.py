"""The record of a `TableClassifier` in a model file."""

import math
import re
from dataclasses import fields
from typing import Any

import numpy as np

from cumulo.discriminant.classifier import Discriminant
from cumulo.estimators.table_classifier import TableClassifier
from cumulo.persistence.fields import read_array, read_column_names, read_strings

# The NumPy types of class labels: booleans, numbers, dates, durations and strings.
_CLASS_DTYPE = re.compile(r"bool|u?int\d+|float\d+|(datetime|timedelta)64\[\w+\]|str|object")


def serialize_classifier(model: TableClassifier) -> dict[str, Any]:
    rule = {field.name: getattr(model.rule, field.name) for field in fields(Discriminant)}
    return {
        "kind": "discriminant",
        "columns": model.columns,
        "missing": model.missing,
        "group": model.group,
        "classes": None if model.classes is None else _serialize_classes(model.classes),
        "rule": rule
        | {"set_aside": list(model.rule.set_aside.items()), "flat": list(model.rule.flat.items())},
    }


def deserialize_classifier(record: dict[str, Any]) -> TableClassifier:
    rule = _deserialize_rule(record["rule"])
    return TableClassifier(
        rule,
        read_column_names(record, len(rule.columns)),
        read_strings(record, "missing"),
        None if record["classes"] is None else _deserialize_classes(record["classes"], len(rule.groups)),
        None if record["group"] is None else str(record["group"]),
    )


def _serialize_classes(classes: np.ndarray) -> dict[str, Any]:
    values = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
    return {"dtype": "str" if classes.dtype.kind in "UT" else classes.dtype.name, "values": values.tolist()}


def _deserialize_classes(record: dict[str, Any], group_count: int) -> np.ndarray:
    if not _CLASS_DTYPE.fullmatch(record["dtype"]):
        raise ValueError("the classes have an unknown dtype")
    classes = np.array(record["values"], record["dtype"])
    if classes.shape != (group_count,):
        raise ValueError("the classes don't match the groups")
    return classes


def _deserialize_rule(record: dict[str, Any]) -> Discriminant:
    groups, columns = read_strings(record, "groups"), read_strings(record, "columns")
    g, d = len(groups), len(columns)

    def read_indices(indices: Any) -> tuple[int, ...]:
        return tuple(range(d)[index] for index in indices)

    rule = Discriminant(
        groups,
        columns,
        priors=read_array(record, "priors", g, minimum=0),
        counts=read_array(record, "counts", g, minimum=0).astype(np.int64),
        weights=read_array(record, "weights", g, minimum=0),
        means=read_array(record, "means", g, d),
        deviations=read_array(record, "deviations", d, minimum=0),
        whitener=read_array(record, "whitener", d, d),
        group_whiteners=None
        if record["group_whiteners"] is None
        else read_array(record, "group_whiteners", g, d, d),
        set_aside={range(d)[column]: str(reason) for column, reason in record["set_aside"]},
        separating=read_indices(record["separating"]),
        flat={range(g)[group]: read_indices(flat_columns) for group, flat_columns in record["flat"]},
        shrinkage=tuple(read_array(record, "shrinkage", len(record["shrinkage"]), minimum=0).tolist()),
        selected=read_indices(record["selected"]),
    )
    if g < 2 or not math.isclose(rule.priors.sum(), 1) or not rule.weights[rule.priors > 0].all():
        raise ValueError("the priors aren't the probabilities of two or more groups with weight")
    for whitener in (rule.whitener, *(() if rule.group_whiteners is None else list(rule.group_whiteners))):
        if np.triu(whitener, 1).any() or not whitener.diagonal()[rule.used].min() > 0:
            raise ValueError("a whitener isn't triangular with a positive diagonal")
    return rule
