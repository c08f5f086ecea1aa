"""The boundary between two groups of a discriminant rule, as coefficients and as an equation."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cumulo.discriminant.classifier import Discriminant

# Rounding an equation's coefficients changes the log odds by less than this.
_MAX_LOG_ODDS_ERROR = 1e-5


class BoundaryTerms(NamedTuple):
    first: int
    second: int
    constant: float
    linear: np.ndarray
    quadratic: np.ndarray | None
    thresholds: tuple[float, ...] | None  # the solutions, lowest first, if one column is used


class Boundary(BoundaryTerms):
    """Two groups are equally probable where `constant + linear @ x + x @ quadratic @ x` is 0.

    That sum is the log odds of `first` against `second`. A boundary prints as this equation, with enough
    digits to classify by.
    """

    _model: Discriminant

    def __repr__(self) -> str:
        used, names = self._model.used, self._model.columns
        magnitudes = _estimate_magnitudes(self._model)
        terms = [(self.linear[column], magnitudes[column], names[column]) for column in used]
        if self.quadratic is not None:
            for index, a in enumerate(used):
                terms.append((self.quadratic[a, a], magnitudes[a] ** 2, f"{names[a]}^2"))
                terms += [
                    (2 * self.quadratic[a, b], magnitudes[a] * magnitudes[b], f"{names[a]} * {names[b]}")
                    for b in used[index + 1 :]
                ]
        return f"{_format_sum(self.constant, terms, _MAX_LOG_ODDS_ERROR)} = 0"


def iter_boundaries(model: Discriminant) -> Iterator[Boundary]:
    """One boundary for each pair of groups with positive priors."""
    for first, second in combinations(map(int, np.flatnonzero(model.priors)), 2):
        boundary = _compute_boundary(model, first, second)
        boundary._model = model
        yield boundary


def describe_solution(model: Discriminant, boundary: Boundary) -> str:
    """The boundary solved for its only column, or for the second of two if it is a line; else ""."""
    if boundary.thresholds is not None:
        return _describe_thresholds(model, boundary, boundary.thresholds)
    if len(model.used) != 2 or boundary.quadratic is not None or not boundary.linear.any():
        return ""
    x, y = model.used
    magnitudes = _estimate_magnitudes(model)
    if abs(boundary.linear[y]) * magnitudes[y] < _MAX_LOG_ODDS_ERROR / 10:  # parallel to the y axis
        x, y = y, x
    divisor = -boundary.linear[y]
    if divisor == 0:
        return ""
    term = boundary.linear[x] / divisor, magnitudes[x], model.columns[x]
    line = _format_sum(boundary.constant / divisor, [term], _MAX_LOG_ODDS_ERROR / abs(divisor))
    pair = model.groups[boundary.first], model.groups[boundary.second]
    above, below = pair if divisor < 0 else pair[::-1]
    return f"That is {model.columns[y]} = {line}: {above} above this line, {below} below it."


def _compute_boundary(model: Discriminant, first: int, second: int) -> Boundary:
    # Expand about the midpoint: the groups' own constants cancel catastrophically on offset data.
    half_difference = (model.means[first] - model.means[second]) / 2
    midpoint = model.means[second] + half_difference
    log_odds = (model.offsets[second] - model.offsets[first]) / 2
    if model.group_whiteners is None:
        slope = 2 * (model.whitener @ half_difference) @ model.whitener
        thresholds = _solve_thresholds(model, midpoint, log_odds, slope, np.zeros_like(slope))
        return Boundary(first, second, log_odds - slope @ midpoint, slope, None, thresholds)
    a, b = (whitener.T @ whitener for whitener in model.group_whiteners[[first, second]])
    quadratic, slope = (b - a) / 2, (a + b) @ half_difference
    log_odds += half_difference @ quadratic @ half_difference
    return Boundary(
        first,
        second,
        log_odds - slope @ midpoint + midpoint @ quadratic @ midpoint,
        slope - 2 * quadratic @ midpoint,
        quadratic,
        _solve_thresholds(model, midpoint, log_odds, slope, quadratic.diagonal()),
    )


def _solve_thresholds(
    model: Discriminant, midpoint: np.ndarray, log_odds: float, slopes: np.ndarray, curvatures: np.ndarray
) -> tuple[float, ...] | None:
    if len(model.used) > 1:
        return None
    column = model.used[0]
    unit = 1 / model.whitener[column, column]
    # Variances that agree up to rounding would give a spurious second root.
    curvature = round(curvatures[column] * unit * unit, 12)
    roots = np.roots([curvature, slopes[column] * unit, log_odds])
    return tuple(sorted(float(midpoint[column] + unit * root.real) for root in roots if root.imag == 0))


def _describe_thresholds(model: Discriminant, boundary: Boundary, thresholds: tuple[float, ...]) -> str:
    column = model.used[0]
    name, tolerance = model.columns[column], _MAX_LOG_ODDS_ERROR / 10 / model.whitener[column, column]
    if not thresholds:
        return f"No value of {name} solves it."
    pair = model.groups[boundary.first], model.groups[boundary.second]
    points = [_format_within(threshold, tolerance) for threshold in thresholds]
    curvature = 0 if boundary.quadratic is None else boundary.quadratic[column, column]
    if len(points) == 2:
        inside, outside = pair if curvature < 0 else pair[::-1]
        return f"That is {name} = {points[0]} or {points[1]}: {inside} between them, {outside} outside."
    below, above = pair if boundary.linear[column] + 2 * curvature * thresholds[0] < 0 else pair[::-1]
    return f"That is {name} = {points[0]}: {below} below it, {above} above it."


def _estimate_magnitudes(model: Discriminant) -> np.ndarray:
    """About the largest absolute value of each column."""
    return np.abs(model.means).max(0) + 4 * model.deviations


def _format_sum(constant: float, terms: list[tuple[float, float, str]], tolerance: float) -> str:
    """A sum that is right within `tolerance`. A term is (coefficient, its variable's magnitude, name)."""
    tolerance /= len(terms) + 1
    return _format_within(constant, tolerance) + "".join(
        f" {'-' if value < 0 else '+'} {_format_within(abs(value), tolerance / magnitude)} {name}"
        for value, magnitude, name in terms
    )


def _format_within(value: float, tolerance: float) -> str:
    """`value` with the fewest significant digits, from 4 to 17, that keep it within `tolerance`."""
    if not math.isfinite(value) or value == 0:
        return f"{value:z.0f}"
    last_exponent = math.floor(math.log10(max(2 * tolerance, 1e-320)))
    digits = math.floor(math.log10(abs(value))) - last_exponent + 1
    return f"{value:.{min(17, max(4, digits))}g}"
