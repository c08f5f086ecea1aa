"""Per-column statistics, from chunk moments that merge (Chan, Golub and LeVeque, 1979)."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np


class Statistics(NamedTuple):
    """Of each column's observed cells, in original units. Each field has shape (d,).

    A column with no observed cell has a count of 0, and NaN in the other fields.
    """

    counts: np.ndarray
    means: np.ndarray
    deviations: np.ndarray  # standard deviations, with divisor n - 1
    lows: np.ndarray
    highs: np.ndarray


class Moments(NamedTuple):
    """The mergeable form of `Statistics`. Rows of weight 0 are excluded."""

    counts: np.ndarray
    weights: np.ndarray  # the total weight of the observed cells
    means: np.ndarray  # 0 where `counts` is 0
    deviations: np.ndarray  # with divisor n
    lows: np.ndarray
    highs: np.ndarray
    has_integer_weights: bool  # such weights count as repeated rows


def compute_moments(columns: np.ndarray, weights: np.ndarray | None = None) -> Moments:
    """`columns` has shape (d, rows), with NaN for a missing value."""
    if weights is not None and not weights.all():
        columns, weights = columns[:, weights > 0], weights[weights > 0]
    lows, highs = np.fmin.reduce(columns, 1, initial=np.inf), np.fmax.reduce(columns, 1, initial=-np.inf)
    # Dividing by a power of two is exact, and keeps the squares from overflowing or underflowing.
    units = np.ldexp(1.0, np.frexp(np.maximum(-lows, highs))[1].clip(-1000, 1000))
    residuals = columns * (1 / units)[:, None]
    is_missing = np.isnan(residuals)
    counts = columns.shape[1] - np.count_nonzero(is_missing, 1).astype(np.float64)
    totals = counts if weights is None else (~is_missing * weights).sum(1)

    def compute_average(terms: np.ndarray) -> np.ndarray:
        np.copyto(terms, 0, where=is_missing)
        return (terms if weights is None else terms * weights).sum(1) / np.where(counts > 0, totals, 1)

    means = np.where(counts > 0, (compute_average(residuals) * units).clip(lows, highs), 0)
    residuals -= (means / units)[:, None]
    deviations = np.sqrt(compute_average(np.square(residuals, out=residuals))) * units
    has_integer_weights = weights is None or bool((weights == np.floor(weights)).all())
    return Moments(counts, totals, means, deviations, lows, highs, has_integer_weights)


def merge_moments(chunk_moments: Iterable[Moments]) -> Statistics:
    """The statistics of all the chunks' rows."""
    total = reduce(_merge_pair, chunk_moments)
    sample_sizes = total.weights if total.has_integer_weights else total.counts
    deviations = total.deviations * np.sqrt(sample_sizes / np.maximum(sample_sizes - 1, 1))
    fields = total.means.clip(total.lows, total.highs), deviations, total.lows, total.highs
    return Statistics(total.counts, *(np.where(total.counts > 0, field, np.nan) for field in fields))


def _merge_pair(first: Moments, second: Moments) -> Moments:
    weights = first.weights + second.weights
    first_fraction, second_fraction = np.array([first.weights, second.weights]) / np.where(
        weights, weights, 1
    )
    difference = second.means - first.means
    within = np.hypot(
        np.sqrt(first_fraction) * first.deviations, np.sqrt(second_fraction) * second.deviations
    )
    return Moments(
        first.counts + second.counts,
        weights,
        first.means + second_fraction * difference,
        np.hypot(within, np.sqrt(first_fraction * second_fraction) * difference),
        np.minimum(first.lows, second.lows),
        np.maximum(first.highs, second.highs),
        first.has_integer_weights and second.has_integer_weights,
    )
