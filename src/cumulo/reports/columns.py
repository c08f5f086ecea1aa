"""The section of a report that says which columns were used, how, and why the others were not."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from cumulo.core.formatting import format_count, format_list
from cumulo.reports.text import ReportElement
from cumulo.tables.preprocessing.columns import ColumnChoice
from cumulo.tables.preprocessing.encoding import format_level
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.preprocessor import MissingCounts
from cumulo.tables.preprocessing.warps import Warp
from cumulo.tables.schema import quote_cell

_SCALING_DESCRIPTIONS = {
    "auto": ", each scaled to mean 0 and standard deviation 1",
    "standard": ", each scaled to mean 0 and standard deviation 1",
    "minmax": ", each scaled from 0 to 1",
    "none": ", unscaled",
}


def build_feature_report(features: Features, notes: Iterable[str] = ()) -> list[ReportElement]:
    """`build_column_report`, with the encodings, the scaling and the missing values."""
    adjustments = _describe_adjustments(features)
    scaling = ", on one scale" if adjustments else _SCALING_DESCRIPTIONS[features.scaling.method]
    elements = [
        *build_column_report(features.choice, notes=notes, scaling=scaling),
        _describe_encodings(features),
        adjustments,
        describe_missing_values(features.missing_counts),
    ]
    return list(filter(None, elements))


def build_column_report(
    choice: ColumnChoice, *, notes: Iterable[str] = (), scaling: str = ""
) -> list[ReportElement]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in choice.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    used = f"Used {format_count(len(choice.used), 'column')}{scaling}: {format_list(choice.used)}."
    left_out = "; ".join(f"{format_list(names)} ({reason})" for reason, names in by_reason.items())
    elements: list[ReportElement] = [" ".join(notes), f"{used} Left out: {left_out}." if left_out else used]
    if choice.likely_codes:
        elements.append(
            f"Used as numbers, but likely codes: {format_list(choice.likely_codes)}. "
            "If the numbers only name categories, leave them out with --exclude."
        )
    if choice.likely_identifiers:
        elements.append(
            f"Used as numbers, but possibly identifiers: {format_list(choice.likely_identifiers)}. "
            "If the numbers only name rows, leave them out with --exclude."
        )
    return list(filter(None, elements))


def _describe_encodings(features: Features) -> str:
    sentences = []
    if categories := list(features.encoder.categories):
        sentences.append(f"Used as categories: {format_list(categories)}.")
    if ratings := {
        name: coding.levels for name, coding in features.encoder.items() if coding.type == "ordinal"
    }:
        levels = next(iter(ratings.values()))
        sentences.append(
            f"Used as ratings from 1 ({levels[0]}) to {len(levels)} ({levels[-1]}): "
            f"{format_list(list(ratings))}."
        )
    return " ".join(sentences)


def _describe_adjustments(features: Features) -> str:
    """What `--scale auto` did beyond standardizing."""
    warps = {features.names[index]: warp for index, warp in features.scaling.warps.items()}
    columns_by_description = {
        "Skewed, so put on a logarithmic scale": [
            name for name, warp in warps.items() if warp.unit is not None
        ],
        "Outliers capped": [_describe_caps(name, warp) for name, warp in warps.items() if warp.has_caps],
        "Rare values given less weight": list(features.damped_columns),
    }
    sentences = [f"{text}: {format_list(names)}." for text, names in columns_by_description.items() if names]
    return " ".join([*sentences, "--scale standard turns this off."]) if sentences else ""


def _describe_caps(name: str, warp: Warp) -> str:
    caps = (f"{float(f'{cap:.4g}'):.10g}" for cap in (warp.low, warp.high) if cap is not None)
    return f"{name} (at {' and '.join(caps)})"


def describe_missing_values(missing_counts: MissingCounts) -> str:
    sentences = []
    if missing_counts.cells:
        sentences.append(
            f"Missing values: {format_count(missing_counts.cells, 'cell')} in "
            f"{format_count(missing_counts.incomplete_rows, 'row')}, labelled by their remaining values."
        )
    if missing_counts.empty_rows:
        sentences.append(
            f"{format_count(missing_counts.empty_rows, 'row')} had no values and got no cluster."
        )
    return " ".join(sentences)


def describe_unseen_levels(unseen: Mapping[str, Counter[Any]]) -> tuple[str, ...]:
    """A sentence for each column that has values which the model has no level for."""
    return tuple(
        f"Column {name!r} has categories new to the model in {format_count(counts.total(), 'row')}: "
        f"{format_list([quote_cell(format_level(value)) for value, _ in counts.most_common()], 5)}. "
        "They count as missing values."
        for name, counts in unseen.items()
    )
