"""Jitter for discrete columns, whose gaps between levels are no evidence of groups.

Ratings, grey levels, yes/no answers and categories are replaced by continuous values that round to them.
Independent discrete columns then form one unimodal distribution, while groups that differ in many columns
stay separated.
"""

import math
from dataclasses import dataclass

import numpy as np

# A column with at least `_MIN_ROUNDED_LEVELS` evenly spaced levels is a rounded measurement. One with 3 or 4
# is a short scale if another column is discrete too, and otherwise may be a set of groups.
_MIN_ROUNDED_LEVELS = 5
# Rescaled levels that were saved with few digits are evenly spaced only within this factor.
_STEP_TOLERANCE = 1.2
# Imputed indicators of one category can be active together, at most this fraction as often as by chance.
_MAX_COOCCURRENCE = 0.25


@dataclass(frozen=True)
class DiscreteColumns:
    """The discrete columns of some rows."""

    steps: np.ndarray  # (columns,): the spacing of a rounded column's levels; 0 for other columns
    indicators: list[list[int]]  # two-valued columns, in runs that encode one variable each
    cell_count: float  # the number of combinations of levels; infinite if a column is continuous

    def __bool__(self) -> bool:
        return bool(self.steps.any() or self.indicators)

    def add_jitter(self, values: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A float64 copy of `values` with continuous values in the discrete columns."""
        jittered = values + self.steps * (rng.random(values.shape) - 0.5)
        for columns in self.indicators:
            low, high = values[:, columns].min(0), values[:, columns].max(0)
            is_active = values[:, columns] == high
            frequencies = np.average(is_active, 0, weights)
            jitter = _jitter_flag if len(columns) == 1 else _jitter_category
            jittered[:, columns] = low + (high - low) * jitter(is_active, frequencies, rng)
        return jittered


def find_discrete_columns(values: np.ndarray, max_step: float | None = None) -> DiscreteColumns:
    """Classify the columns of distinct rows. With `max_step`, only rounding up to that step is recognized."""
    level_counts, steps = np.transpose([_measure_levels(column) for column in values.T])
    if max_step is not None:
        return DiscreteColumns(steps * (steps < _STEP_TOLERANCE * max_step), [], math.inf)
    is_binary = level_counts == 2
    indicators = _group_indicators(values, np.flatnonzero(is_binary))
    steps[is_binary] = 0
    if np.count_nonzero(steps) + len(indicators) < 2:
        steps[level_counts < _MIN_ROUNDED_LEVELS] = 0
    cell_count = math.prod(np.where(steps > 0, level_counts, math.inf)[level_counts > 2].tolist())
    cell_count = math.prod((max(2.0, len(columns)) for columns in indicators), start=cell_count)
    return DiscreteColumns(steps, indicators, cell_count)


def _measure_levels(column: np.ndarray) -> tuple[float, float]:
    """The number of distinct values, and their step if they are mostly one step apart, or else 0."""
    spacings = np.diff(np.unique(column))
    if len(spacings) == 0:
        return 1.0, 0.0
    level_count, step = len(spacings) + 1.0, float(spacings.min())
    min_fraction = 0.5 if level_count >= _MIN_ROUNDED_LEVELS else 1
    # If nearly all rows share one level, the jitter's variance would exceed the column's.
    is_rounded = np.mean(spacings < _STEP_TOLERANCE * step) >= min_fraction and step < 12**0.5 * column.std()
    return level_count, step if is_rounded else 0.0


def _group_indicators(values: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """Split two-valued columns into runs of adjacent, mutually exclusive ones, as one-hot encoding makes."""
    runs: list[list[int]] = []
    is_run_active = np.zeros(len(values), bool)
    for column in columns.tolist():
        is_active = values[:, column] == values[:, column].max()
        by_chance = is_active.mean() * is_run_active.mean()
        if (
            runs
            and runs[-1][-1] == column - 1
            and (is_active & is_run_active).mean() < _MAX_COOCCURRENCE * by_chance
        ):
            runs[-1].append(column)
            is_run_active = is_run_active | is_active
        else:
            runs.append([column])
            is_run_active = is_active
    return runs


def _jitter_flag(is_active: np.ndarray, frequency: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spread 0 and 1 uniformly until they meet. The rarer value spreads wider, which adds little variance."""
    return is_active + np.where(is_active, 1 - frequency, frequency) * rng.uniform(-1, 1, is_active.shape)


def _jitter_category(is_active: np.ndarray, frequencies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Independent uniform columns with the indicators' means and variances, correlated with the indicators.

    A category is the first of independent exponential arrivals with rates `frequencies`. This samples the
    arrival times given the first, and maps each through its survival function.
    """
    first_arrival = rng.exponential(size=(len(is_active), 1))
    uniform = np.exp(-frequencies * first_arrival - ~is_active * rng.exponential(size=is_active.shape))
    return frequencies + np.sqrt(12 * frequencies * (1 - frequencies)) * (uniform - 0.5)
