"""Factoring covariances column by column, to identify the constant and collinear columns.

Every test compares a quantity with another in the same units, so the result is scale-invariant.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

# A column is linearly dependent if its residual variance is below this fraction of the variances involved.
# That is well above the rounding error of the sums, and of float32 data.
_MIN_VARIANCE_FRACTION = 1e-10
# Values that differ by less than this fraction of their magnitude differ only by rounding.
_RELATIVE_ROUNDING = 4 * float(np.finfo(float).eps)
# A zero within-group standard deviation is replaced by this fraction of a reference scale.
SUBSTITUTE_DEVIATION = 1e-3

CONSTANT = "constant"
COLLINEAR = "collinear"
NOT_SELECTED = "not selected"
TOO_FEW_ROWS = "too few rows"  # only in models from format 1 files


class Whitening(NamedTuple):
    """The fields of a `Discriminant` that describe its covariances."""

    whitener: np.ndarray
    group_whiteners: np.ndarray | None
    set_aside: dict[int, str]
    separating: tuple[int, ...]
    flat: dict[int, tuple[int, ...]]
    shrinkage: tuple[float, ...] = ()


def is_above_rounding(deviations: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Whether each standard deviation exceeds the rounding error of values near the groups' `means`."""
    return deviations > _RELATIVE_ROUNDING * np.abs(means).max(0)


def find_varying_columns(covariances: np.ndarray, means: np.ndarray) -> np.ndarray:
    """A mask of the columns with within-group variance, for one covariance or a stack of them."""
    return is_above_rounding(np.sqrt(np.abs(covariances.diagonal(0, -2, -1))), means)


def find_smallest_differences(values: np.ndarray, tolerance: np.ndarray | None = None) -> np.ndarray:
    """Each column's smallest difference above `tolerance` between the groups' `values`; 0 if it has none."""
    if tolerance is None:
        tolerance = 4 * _RELATIVE_ROUNDING * np.abs(values).max(0)
    differences = np.diff(np.sort(values, axis=0), axis=0)
    smallest = differences.min(0, where=differences > tolerance, initial=np.inf)
    return np.where(smallest < np.inf, smallest, 0)


def compute_substitute_variances(values: np.ndarray, tolerance: np.ndarray | None = None) -> np.ndarray:
    """The variance to assume for a column that has none within the groups."""
    return (SUBSTITUTE_DEVIATION * find_smallest_differences(values, tolerance)) ** 2


class Residuals(NamedTuple):
    """Each column's residual from a regression on the earlier independent columns."""

    formulas: np.ndarray  # (d, d), unit lower triangular: residuals = formulas @ row
    variances: np.ndarray  # (d,): exactly 0 where the residual is only rounding error

    def compute_whitener(self) -> np.ndarray:
        """The formulas scaled to unit variance; zero for a residual with variance 0."""
        return self.formulas / np.sqrt(np.where(self.variances > 0, self.variances, np.inf))[:, None]


def _compute_variance_tolerance(covariances: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """The variance of each column below which it counts as zero."""
    return (
        _MIN_VARIANCE_FRACTION * np.abs(covariances.diagonal(0, -2, -1))
        + (_RELATIVE_ROUNDING * magnitudes) ** 2
    )


def compute_full_rank_whiteners(covariances: np.ndarray, magnitudes: np.ndarray) -> np.ndarray | None:
    """LAPACK's whiteners of a stack of covariances, or None if a column is dependent in any."""
    whiteners = np.empty_like(covariances)
    for index, covariance in enumerate(covariances):
        factor, failed = dpotrf(covariance, lower=True)
        if failed:
            return None
        whiteners[index] = dtrtri(factor, lower=True)[0]
    tolerances = _compute_variance_tolerance(covariances, magnitudes)
    return whiteners if (whiteners * whiteners @ tolerances[..., None]).max() < 1 else None


def compute_residuals(covariance: np.ndarray, magnitudes: np.ndarray) -> Residuals:
    """A Cholesky factorisation that skips dependent columns."""
    if (full_rank := compute_full_rank_whiteners(covariance[None], magnitudes)) is not None:
        deviations = 1 / full_rank[0].diagonal()
        return Residuals(full_rank[0] * deviations[:, None], deviations * deviations)

    d, tolerance = len(covariance), _compute_variance_tolerance(covariance, magnitudes)
    formulas, variances, whitener, rank = np.eye(d), np.zeros(d), np.zeros((d, d)), 0
    for column in range(d):
        earlier, formula = whitener[:rank, :column], formulas[column]
        loadings = earlier @ covariance[column, :column]
        formula[:column] = -loadings @ earlier
        variance = covariance[column, column] - loadings @ loadings
        if variance > formula * formula @ tolerance:
            variances[column], whitener[rank] = variance, formula / variance**0.5
            rank += 1
    return Residuals(formulas, variances)


class Screening(NamedTuple):
    residuals: Residuals  # a separating column has its substitute variance; one set aside has 0
    set_aside: dict[int, str]
    separating: tuple[int, ...]


def screen_columns(covariance: np.ndarray, means: np.ndarray) -> Screening:
    """Classify each column whose residual has zero within-group variance.

    If the groups' means agree on that residual, the column is redundant. If they differ, it separates
    groups perfectly, and gets a substitute variance small enough to dominate the distances.
    """
    magnitudes = np.abs(means).max(0)
    formulas, variances = compute_residuals(covariance, magnitudes)
    set_aside: dict[int, str] = {}
    # The separating columns so far: each one's index, its formula, and its values in the groups.
    separating: list[tuple[int, np.ndarray, np.ndarray]] = []
    centered, deviations = means - means.mean(0), np.sqrt(np.abs(covariance.diagonal()))
    varying = is_above_rounding(deviations, means)
    for column in map(int, np.flatnonzero(variances == 0)):
        flat = not varying[column]
        formula = np.eye(1, len(variances), column)[0] if flat else formulas[column]
        orthogonal = formula
        for _, earlier, unit in separating:
            orthogonal = orthogonal - earlier * (centered @ orthogonal @ unit)
        values = centered @ orthogonal
        tolerance = np.abs(orthogonal) @ (
            10 * _MIN_VARIANCE_FRACTION**0.5 * deviations + 4 * _RELATIVE_ROUNDING * magnitudes
        )
        # The effect of a formula's rounding error grows with the distance between the groups.
        tolerance += (_MIN_VARIANCE_FRACTION if flat else _MIN_VARIANCE_FRACTION**0.5) * (
            np.abs(centered) @ np.abs(formula)
        ).max()
        if np.ptp(values) <= tolerance:
            constant = flat and np.ptp(centered[:, column]) <= tolerance
            set_aside[column] = CONSTANT if constant else COLLINEAR
        else:
            length = np.linalg.norm(values)
            separating.append((column, orthogonal / length, values / length))
            formulas[column], values = formula, centered @ formula
            largest_difference = np.diff(np.sort(values)).max()
            variances[column] = compute_substitute_variances(values, min(tolerance, largest_difference / 2))
    return Screening(Residuals(formulas, variances), set_aside, tuple(index for index, _, _ in separating))


def compute_group_whiteners(
    covariances: np.ndarray, means: np.ndarray, pooled: Screening
) -> tuple[np.ndarray, dict[int, tuple[int, ...]]]:
    """Each group's whitener for the columns in use, and the columns that vary only in other groups."""
    used = np.flatnonzero(pooled.residuals.variances)
    submatrix = np.ix_(used, used)
    whiteners = np.zeros_like(covariances)
    flat: dict[int, tuple[int, ...]] = {}
    for group, covariance in enumerate(covariances):
        group_residuals = compute_residuals(covariance[submatrix], np.abs(means[group, used]))
        for index in np.flatnonzero(group_residuals.variances == 0):
            column = int(used[index])
            group_residuals.variances[index] = pooled.residuals.variances[column]
            if column not in pooled.separating:
                group_residuals.variances[index] *= SUBSTITUTE_DEVIATION**2
                flat[group] = (*flat.get(group, ()), column)
        whiteners[group][submatrix] = group_residuals.compute_whitener()
    return whiteners, flat
