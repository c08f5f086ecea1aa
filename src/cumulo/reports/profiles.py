"""Column profiles and decision rules in words and tables."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cumulo.reports.text import TextTable, format_numbers, format_percent, truncate_text
from cumulo.tables.profiles.columns import CategoryProfile, ColumnProfile, NumericProfile
from cumulo.tables.profiles.rules import Condition

# Thresholds for a trait: standard deviations from all rows, and the increase in a category's fraction.
_MIN_TRAIT_EFFECT, _MIN_TRAIT_INCREASE = 0.3, 0.15
_MAX_DESCRIBED_TRAITS = 3
_MAX_TABLE_ROWS, _MAX_TABLE_CELLS, _MAX_TABLE_CATEGORIES = 30, 240, 4
_MAX_NAME_WIDTH = 40
_FULL_SHADE_EFFECT = 1.5


class Trait(NamedTuple):
    """A column, or a category of one, in which a cluster differs from the whole table."""

    name: str
    direction: str  # "high" or "low"; empty for a category
    value: str
    overall: str
    is_median: bool


class ProfileRow(NamedTuple):
    """A numeric column, or one category of a column."""

    profile: ColumnProfile
    name: str
    values: np.ndarray  # (k + 1,): for each cluster, and then for all rows
    effects: np.ndarray  # (k,)

    def format_values(self) -> list[str]:
        if isinstance(self.profile, CategoryProfile):
            return [format_percent(fraction, 0) for fraction in self.values]
        return _format_typical_values(self.profile)


def iterate_profile_rows(profiles: Sequence[ColumnProfile]) -> Iterator[ProfileRow]:
    """A row for each numeric column, and for the categories whose fractions differ most between clusters."""
    for profile in profiles:
        column = truncate_text(profile.column, _MAX_NAME_WIDTH)
        if isinstance(profile, NumericProfile):
            name = column + " (median)" * (profile.medians is not None)
            yield ProfileRow(profile, name, profile.typical_values, profile.effects)
            continue
        spreads = np.ptp(profile.fractions, axis=0).round(9)
        is_binary = len(spreads) == 2 and np.allclose(profile.fractions[-1].sum(), 1)
        shown = np.sort(np.argsort(-spreads, kind="stable")[:_MAX_TABLE_CATEGORIES])
        # One of two values says all. The later in the alphabet is "yes", "true" or 1.
        for index in [int(profile.values[1] > profile.values[0])] if is_binary else shown:
            name = f"{column}: {truncate_text(profile.values[index], _MAX_NAME_WIDTH)}"
            yield ProfileRow(profile, name, profile.fractions[:, index], profile.effects[:, index])


def find_traits(profiles: Sequence[ColumnProfile], k: int, max_count: int) -> list[list[Trait]]:
    """Each cluster's traits, the strongest first, and at most one for each column."""
    strengths, categories = np.zeros((2, len(profiles), k))
    for index, profile in enumerate(profiles):
        if isinstance(profile, NumericProfile):
            strengths[index] = np.abs(profile.effects)
        else:
            increases = profile.fractions[:-1] - profile.fractions[-1]
            categories[index] = best = increases.round(9).argmax(1)
            strengths[index] = profile.effects[range(k), best] * (increases.max(1) >= _MIN_TRAIT_INCREASE)
    ranks = np.argsort(-strengths.round(9), axis=0, kind="stable")[:max_count]
    texts_by_index: dict[int, list[str]] = {}

    def build_trait(index: int, cluster: int) -> Trait:
        profile, category = profiles[index], int(categories[index, cluster])
        name = truncate_text(profile.column, _MAX_NAME_WIDTH)
        if isinstance(profile, CategoryProfile):
            value, overall = (format_percent(profile.fractions[row, category], 0) for row in (cluster, -1))
            name = f"{name}: {truncate_text(profile.values[category], _MAX_NAME_WIDTH)}"
            return Trait(name, "", value, overall, False)
        texts = texts_by_index[index] = texts_by_index.get(index) or _format_typical_values(profile)
        direction = "high" if profile.effects[cluster] > 0 else "low"
        return Trait(name, direction, texts[cluster], texts[-1], profile.medians is not None)

    return [
        [build_trait(index, cluster) for index in indices if strengths[index, cluster] >= _MIN_TRAIT_EFFECT]
        for cluster, indices in enumerate(ranks.T)
    ]


def _format_typical_values(profile: NumericProfile) -> list[str]:
    values = profile.typical_values
    largest = np.nanmax(np.abs(values), initial=0)
    if 1e7 <= largest < 1e15 and np.nanmax(values) - np.nanmin(values) > largest / 10:
        return list(map(_abbreviate_number, values.tolist()))
    if profile.medians is not None and largest < 1e7 and not np.nansum(values % 1):
        return format_numbers(values, 1, group_digits=True)  # integers need no decimals
    # Without separation, the values differ only by rounding errors, which need no digits.
    return format_numbers(values, 3, by_spread=profile.separation > 1e-6, group_digits=True)


def _abbreviate_number(value: float) -> str:
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if abs(value) >= unit:
            return format_numbers([value / unit], 3)[0] + suffix
    return format_numbers([value], 3, group_digits=True)[0]


def describe_traits(traits: Sequence[Trait], max_length: int, show_values: bool = False) -> str:
    """One line such as "high weight, power; low mpg; origin: USA (100%)", with the traits that fit."""
    for count in range(min(len(traits), _MAX_DESCRIBED_TRAITS), 0, -1):
        groups: dict[str, list[str]] = {}
        for trait in traits[:count]:
            text = trait.name if trait.direction and not show_values else f"{trait.name} ({trait.value})"
            groups.setdefault(trait.direction, []).append(text)
        line = "; ".join(f"{direction} {', '.join(names)}".strip() for direction, names in groups.items())
        if len(line) <= max_length or count == 1:
            return line
    return "close to average"


def format_conditions(conditions: Sequence[Condition]) -> str:
    """Such as "2 <= age < 40 and region = North". Thresholds are exact, so the text can be applied."""
    columns = list(dict.fromkeys(condition.column for condition in conditions))
    ordered = sorted(conditions, key=lambda condition: (columns.index(condition.column), condition.operator))
    terms = []
    for column, group in groupby(ordered, lambda condition: condition.column):
        pairs = [(operator, _format_value(value)) for _, operator, value in group]
        if [operator for operator, _ in pairs] == ["<", ">="]:
            terms.append(f"{pairs[1][1]} <= {column} < {pairs[0][1]}")
        else:
            terms += [f"{column} {operator} {value}" for operator, value in pairs]
    return " and ".join(terms) or "all rows"


def _format_value(value: float | str) -> str:
    return value if isinstance(value, str) else repr(value).removesuffix(".0")


def build_profile_table(profiles: Sequence[ColumnProfile], titles: Sequence[str], note: str) -> TextTable:
    """A row for each column or category and a column for each cluster, with shades for the HTML page."""
    all_rows = list(iterate_profile_rows(profiles))
    rows = all_rows[: min(_MAX_TABLE_ROWS, max(2, _MAX_TABLE_CELLS // len(titles)))]
    cells = []
    for previous, row in zip([None, *rows], rows, strict=False):
        is_first = previous is None or previous.profile is not row.profile
        separation = format_percent(row.profile.separation, 0) if is_first else ""
        cells.append([row.name + " *" * (not row.profile.is_clustered), *row.format_values(), separation])
    sentences = [
        "Numbers are means, unless marked as medians. Separation is the part of a column's variation that "
        "lies between the clusters.",
        "* Not used for clustering." if any(not row.profile.is_clustered for row in rows) else "",
        f"These are the first {len(rows)} of {len(all_rows):,} lines; --json has all."
        * (len(rows) < len(all_rows)),
        note,
    ]
    return TextTable(
        "Profiles, by how much each column separates the clusters",
        ["column", *titles, "all", "separation"],
        cells,
        " ".join(filter(None, sentences)),
        shades=[np.clip(row.effects / _FULL_SHADE_EFFECT, -1, 1).tolist() for row in rows],
    )
