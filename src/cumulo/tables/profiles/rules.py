"""Decision rules: a short conjunction of conditions that approximates each cluster.

Each rule is the branch of a one-versus-rest decision tree that holds the cluster. Columns are binned at
round thresholds, and each split maximizes the F1 score of the branch. After each split the earlier ones are
refitted, because the best single threshold is tighter than the best threshold of a conjunction.
"""

import math
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

MAX_CONDITIONS = 3
_QUANTILE_COUNT = 100
_MIN_F1_GAIN = 0.02  # a further condition must raise the F1 score by this much

Operator = Literal["<", ">=", "=", "!="]
_COMPARISONS = {"<": np.less, ">=": np.greater_equal, "=": np.equal, "!=": np.not_equal}


class Condition(NamedTuple):
    """A comparison in the column's original units. A missing value satisfies no condition."""

    column: str
    operator: Operator
    value: Any  # a float for "<" and ">="; otherwise a level's code, which a `DecisionRule` has as text

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        return _COMPARISONS[self.operator](values, self.value) & ~np.isnan(values)


class DecisionRule(NamedTuple):
    """`precision` and `coverage` are weighted fractions, measured on all rows."""

    conditions: tuple[Condition, ...]
    precision: float  # of the rows that satisfy the conditions, the fraction in the cluster
    coverage: float  # of the cluster's rows, the fraction that satisfy the conditions


Columns = Mapping[str, np.ndarray]  # numbers, or level codes


class _BinnedColumn(NamedTuple):
    """Bin i is below `cut_values[i]`, or equal to it for categories. Then come all other values, and NaN."""

    name: str
    bins: np.ndarray
    cut_values: list[Any]
    is_numeric: bool

    def sum_by_condition(self, bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight that satisfies each condition, shape (2, cut values)."""
        totals = np.bincount(bins, weights, len(self.cut_values) + 2)[:-1]
        first = (totals.cumsum() if self.is_numeric else totals)[:-1]
        return np.array([first, totals.sum() - first])

    def get_condition(self, side: int, index: int) -> Condition:
        operators: tuple[Operator, Operator] = ("<", ">=") if self.is_numeric else ("=", "!=")
        return Condition(self.name, operators[side], self.cut_values[index])


def fit_conditions(
    columns: Columns, level_counts: Mapping[str, int], labels: np.ndarray, weights: np.ndarray, k: int
) -> list[tuple[Condition, ...]]:
    """Each cluster's conditions. Of equally good columns, the first in `columns` is used."""
    binned = [
        _bin_categories(name, values, level_counts[name])
        if name in level_counts
        else _bin_numbers(name, values, labels, k)
        for name, values in columns.items()
    ]
    binned = [column for column in binned if column.cut_values]
    return [_grow_branch(columns, binned, weights * (labels == cluster), weights) for cluster in range(k)]


def count_matches(
    rules: list[tuple[Condition, ...]], columns: Columns, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each cluster, the weight that satisfies its rule inside it and in total, shape (k, 2)."""
    counts = np.zeros((len(rules), 2))
    for cluster, conditions in enumerate(rules):
        matches = _evaluate_all(conditions, columns, len(labels))
        counts[cluster] = weights @ (matches & (labels == cluster)), weights @ matches
    return counts


def _evaluate_all(conditions: tuple[Condition, ...], columns: Columns, row_count: int) -> np.ndarray:
    matches = np.ones(row_count, bool)
    for condition in conditions:
        matches &= condition.evaluate(columns[condition.column])
    return matches


def _grow_branch(
    columns: Columns, binned: list[_BinnedColumn], cluster_weights: np.ndarray, weights: np.ndarray
) -> tuple[Condition, ...]:
    cluster_total = cluster_weights.sum()
    if cluster_total == 0 or not binned:
        return ()

    @cache  # rotations repeat searches
    def find_best_split(conditions: tuple[Condition, ...]) -> tuple[float, Condition]:
        rows = np.flatnonzero(_evaluate_all(conditions, columns, len(weights)))
        inside, overall = cluster_weights[rows], weights[rows]
        candidates = []
        for column in binned:
            bins = column.bins[rows]
            scores = 2 * column.sum_by_condition(bins, inside)
            scores /= column.sum_by_condition(bins, overall) + cluster_total
            scores = scores.round(9)  # so that rounding errors do not break ties
            side, index = np.unravel_index(scores.argmax(), scores.shape)
            candidates.append((float(scores[side, index]), column.get_condition(int(side), int(index))))
        return max(candidates, key=lambda candidate: candidate[0])

    best_score, branch = -math.inf, tuple[Condition, ...]()
    for depth in range(MAX_CONDITIONS):
        score, condition = find_best_split(branch)
        extended = (*branch, condition)
        for _ in range(depth + 1 if depth else 0):  # a full rotation keeps the order
            score, condition = find_best_split(extended[1:])
            extended = (*extended[1:], condition)
        if score < best_score + _MIN_F1_GAIN:
            break
        best_score, branch = score, extended
    return branch


def _bin_categories(name: str, codes: np.ndarray, level_count: int) -> _BinnedColumn:
    bins = np.nan_to_num(codes, nan=level_count + 1).astype(np.intp)
    return _BinnedColumn(name, bins, list(range(level_count)), False)


def _bin_numbers(name: str, values: np.ndarray, labels: np.ndarray, k: int) -> _BinnedColumn:
    is_present = ~np.isnan(values)
    observed = np.sort(values[is_present])
    # With each cluster's extremes among the knots, a threshold falls into every gap between two clusters.
    extremes = np.full((2, k), np.nan)
    np.fmin.at(extremes[0], labels, values)
    np.fmax.at(extremes[1], labels, values)
    knots = np.union1d(observed[:: max(1, len(observed) // _QUANTILE_COUNT)], extremes[~np.isnan(extremes)])
    thresholds = [find_roundest_number(low, high) for low, high in pairwise(knots.tolist())]
    bins = np.where(is_present, np.searchsorted(thresholds, values, side="right"), len(thresholds) + 1)
    return _BinnedColumn(name, bins, thresholds, True)


def find_roundest_number(low: float, high: float) -> float:
    """A number in (low, high] with the fewest significant digits, as near as possible to the midpoint."""
    if low < 0 <= high:
        return 0.0
    if high == 1:  # for counts and flags, ">= 1" reads better than ">= 0.5"
        return 1.0
    for digits in range(17):
        for candidate in (low / 2 + high / 2, high):
            if low < (rounded := float(f"{candidate:.{digits}e}")) <= high:
                return rounded
    return high
