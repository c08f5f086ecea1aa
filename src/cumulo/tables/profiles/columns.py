"""Each column's typical value or categories in every cluster, and how well it separates the clusters.

`separation` is the fraction of a column's variance that lies between the clusters: eta squared for numbers,
and its analogue for categories, Goodman and Kruskal's tau. Skewed columns are compared by ranks and medians.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A column is skewed if the clusters' means and medians differ by this fraction of the mean absolute deviation
# (0.44 for an exponential distribution), and it has enough distinct values for a median to be informative.
_MIN_SKEW, _MIN_DISTINCT_VALUES = 0.35, 13


class NumericProfile(NamedTuple):
    """Arrays of shape (k + 1,) end with the value for all rows. NaN means that a cluster has no value."""

    column: str
    is_clustered: bool
    separation: float
    means: np.ndarray  # (k + 1,)
    medians: np.ndarray | None  # (k + 1,); only for a skewed column
    effects: np.ndarray  # (k,): the difference from all rows, in standard deviations of values or ranks

    @property
    def typical_values(self) -> np.ndarray:
        return self.means if self.medians is None else self.medians


class CategoryProfile(NamedTuple):
    column: str
    is_clustered: bool
    separation: float
    values: list[str]  # the most frequent first
    fractions: np.ndarray  # (k + 1, values), of each cluster's weight and then of all rows

    @property
    def effects(self) -> np.ndarray:
        """The difference from all rows, in standard deviations of each value's indicator, (k, values)."""
        overall = self.fractions[-1]
        return _divide(self.fractions[:-1] - overall, np.sqrt(np.maximum(overall * (1 - overall), 0)), 0)


ColumnProfile = NumericProfile | CategoryProfile


def profile_categories(
    column: str, is_clustered: bool, values: Sequence[str], counts: np.ndarray, cluster_weights: np.ndarray
) -> CategoryProfile:
    """`counts` is the weight of each cluster and value, shape (k, values)."""
    weights = np.append(cluster_weights, cluster_weights.sum())
    fractions = _divide(np.vstack([counts, counts.sum(0)]), weights[:, None], 0)
    overall = fractions[-1]
    between = cluster_weights @ ((fractions[:-1] - overall) ** 2).sum(1) / weights[-1]
    separation = float(_divide(between, overall @ (1 - overall), 0))
    return CategoryProfile(column, is_clustered, separation, list(values), fractions)


def profile_numbers(
    column: str,
    is_clustered: bool,
    means: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> NumericProfile:
    """`means` (k + 1,) are from all rows. The other arrays are a sample's, with its weights."""
    k, is_present = len(means) - 1, ~np.isnan(values)
    order = np.flatnonzero(is_present)[np.argsort(values[is_present])]
    values, labels, weights = values[order], labels[order], weights[order]
    if len(values) == 0 or values[0] == values[-1]:
        return NumericProfile(column, is_clustered, 0.0, means, None, np.zeros(k))
    value_range = values[-1] / 2 - values[0] / 2
    scores = (values / 2 - values[0] / 2) / value_range  # their squares cannot overflow
    is_last = np.append(values[1:] != values[:-1], True)  # of a run of equal values
    medians = None
    overall_median = _compute_medians(values, np.zeros_like(labels), weights, 1)
    # Where most values are the minimum, such as 0, the medians would all be equal.
    if is_last.sum() >= _MIN_DISTINCT_VALUES and overall_median[0] > values[0]:
        cluster_medians = _compute_medians(values, labels, weights, k)
        residuals = weights * ((values / 2 - cluster_medians[labels] / 2) / value_range)
        if np.abs(np.bincount(labels, residuals)).sum() > _MIN_SKEW * np.abs(residuals).sum():
            medians = np.append(cluster_medians, overall_median)
            run_ends = weights.cumsum()[is_last]
            midranks = run_ends - np.diff(run_ends, prepend=0) / 2
            scores = midranks[is_last.cumsum() - is_last] / run_ends[-1]
    scores = scores - np.average(scores, weights=weights)
    scores /= np.sqrt(np.average(scores**2, weights=weights))
    cluster_weights = np.bincount(labels, weights, k)
    effects = _divide(np.bincount(labels, weights * scores, k), cluster_weights, 0)
    separation = float(np.average(effects**2, weights=cluster_weights))
    return NumericProfile(column, is_clustered, separation, means, medians, effects)


def _compute_medians(
    sorted_values: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Each cluster's weighted median. With equal weights and an even count, it is the middle two's mean."""
    order, totals = np.argsort(labels.astype(np.int16), kind="stable"), np.bincount(labels, weights, k)
    # Each cluster that has values spans one unit of `cumulative`.
    cumulative = (weights / totals[labels])[order].cumsum()
    midpoints = (totals > 0).cumsum() - 0.5
    middle = np.searchsorted(cumulative, midpoints + np.array([[-1e-9], [1e-9]]))
    return np.where(totals > 0, (sorted_values[order[middle]] / 2).sum(0), np.nan)


def compute_means(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From each cluster's weighted sums and observed weights (k, columns) to means (k + 1, columns)."""
    return _divide(np.vstack([sums, sums.sum(0)]), np.vstack([weights, weights.sum(0)]), np.nan)


def _divide(numerators: np.ndarray, denominators: np.ndarray, default: float) -> np.ndarray:
    return np.where(denominators > 0, numerators / np.where(denominators > 0, denominators, 1), default)
