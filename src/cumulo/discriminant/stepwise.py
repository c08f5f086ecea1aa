"""Stepwise selection of columns by Wilks' lambda, from the group moments alone.

Wilks' lambda of a set of columns is det(W) / det(T), for their within-group and total scatter matrices.
After both are swept on the selected columns (Goodnight, 1979), their diagonals give the factor by which
entering or removing any one column would change it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from cumulo.discriminant import whitening
from cumulo.discriminant.passes import Moments

# SPSS's defaults.
F_TO_ENTER, F_TO_REMOVE = 3.84, 2.71
# Added to the within-group correlations' diagonal, so that a collinear column has F near 0, not 0 / 0.
_RIDGE = 1e-9
# A between-group residual below this fraction of the column's total scatter is rounding error.
_MIN_BETWEEN_FRACTION = 1e-12


class Step(NamedTuple):
    column: int
    entered: bool  # False if it was removed
    f: float  # the partial F, given the other selected columns
    df1: float
    df2: float
    wilks_lambda: float  # after the step


class Selection(NamedTuple):
    columns: tuple[int, ...]  # in order of entry
    steps: tuple[Step, ...]


def select_columns(moments: Moments) -> Selection:
    """Enter the column with the largest F, or remove the one with the smallest, until none qualifies.

    The first column enters even if its F is below `F_TO_ENTER`, so that there is always a rule.
    """
    sizes, df1 = np.maximum(moments.weights, moments.counts), np.count_nonzero(moments.counts) - 1.0
    df_within = float(sizes.sum() - df1 - 1)
    within, total, eligible = _standardize_scatters(moments, sizes / df_within)
    max_columns = max(1, np.maximum(moments.counts - 1, 0).sum() - 1)
    tolerance = _MIN_BETWEEN_FRACTION * total.diagonal()
    selected: list[int] = []
    steps: list[Step] = []
    wilks_lambda = 1.0
    # SPSS's limit on the steps, which rules out a cycle.
    while len(steps) < 2 * eligible.sum():
        ratios = total.diagonal() / within.diagonal()
        df2 = df_within - len(selected)
        f_to_remove = (1 / ratios[selected] - 1) * (df2 + 1) / max(df1, 1)
        f_to_enter = np.where(total.diagonal() - within.diagonal() > tolerance, ratios - 1, 0)
        f_to_enter = np.where(eligible, f_to_enter * df2 / max(df1, 1), -np.inf)
        f_to_enter[selected] = -np.inf
        if len(selected) > 1 and f_to_remove.min() < F_TO_REMOVE:
            column, f, df2 = selected.pop(f_to_remove.argmin()), f_to_remove.min(), df2 + 1
        elif not selected or (f_to_enter.max() >= F_TO_ENTER and len(selected) < max_columns):
            column, f = int(f_to_enter.argmax()), f_to_enter.max()
            selected.append(column)
        else:
            break
        wilks_lambda /= ratios[column]
        steps.append(Step(column, column in selected, max(float(f), 0), df1, df2, float(wilks_lambda)))
        within, total = _sweep(within, column), _sweep(total, column)
    return Selection(tuple(selected), tuple(steps))


def _standardize_scatters(
    moments: Moments, group_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """W and T in the units that give W a unit diagonal, and a mask of the columns that aren't constant."""
    covariance, means = moments.compute_pooled_covariance(), moments.fill_empty_means()
    varying = whitening.find_varying_columns(covariance, means)
    variances = np.where(varying, covariance.diagonal(), whitening.compute_substitute_variances(means))
    scales = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))
    within = np.asfortranarray(covariance * (scales * varying) * (scales * varying)[:, None])
    np.fill_diagonal(within, 1 + _RIDGE)
    shifted = (means - means[0]) * scales
    between = shifted - np.average(shifted, 0, group_weights)
    between *= np.sqrt(group_weights)[:, None]
    return within, np.asfortranarray(within + between.T @ between), variances > 0


def _sweep(matrix: np.ndarray, pivot: int) -> np.ndarray:
    """Apply the self-inverse sweep operator to a Fortran-ordered matrix, in place."""
    value = matrix[pivot, pivot]
    row, column = matrix[pivot] / value, matrix[:, pivot].copy()
    matrix = dger(-1.0, column, row, a=matrix, overwrite_a=True)
    matrix[pivot], matrix[:, pivot] = row, -column / value
    matrix[pivot, pivot] = 1 / value
    return matrix
