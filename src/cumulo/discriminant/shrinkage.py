"""Covariances for data with more columns than its rows can estimate.

The pooled correlation matrix is shrunk toward the identity, and each group's covariance toward a multiple
of that result (Friedman, 1989). The intensities come from oracle approximating shrinkage (Chen, Wiesel,
Eldar and Hero, 2010), which needs only the covariance. Neither column order nor units affect the result.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.special import comb

from cumulo.discriminant import whitening
from cumulo.discriminant.whitening import Whitening

# A group's overall variance is averaged with the pooled one, which counts as this many observations.
_POOLED_SCALE_WEIGHT = 2
# A column that is constant within every group counts as separating them if chance is below this.
_SEPARATION_LEVEL = 0.05


def compute_intensity(covariance: np.ndarray, degrees_of_freedom: float) -> float:
    """The weight of the target `mean(diagonal) * I`: Chen's equation 23 without its terms in 2 / d."""
    mean_square, squared_scale = np.mean(covariance**2), covariance.diagonal().mean() ** 2
    denominator = (degrees_of_freedom + 1) * (mean_square - squared_scale / len(covariance))
    return min(1.0, float((mean_square + squared_scale) / denominator)) if denominator > 0 else 1.0


def shrink_covariances(
    pooled: np.ndarray, by_group: np.ndarray | None, means: np.ndarray, distinct_counts: np.ndarray
) -> Whitening:
    """Whiten the `pooled` covariance, and each of `by_group` if given. Only constant columns are unused."""
    varying, degrees_of_freedom = (
        whitening.find_varying_columns(pooled, means),
        np.maximum(distinct_counts - 1, 0),
    )
    differences = whitening.find_smallest_differences(means)
    p_values = _compute_separation_p_values(means, differences, distinct_counts)
    # At most the standard deviation of a column that takes two values equally often.
    substitutes = differences * p_values.clip(whitening.SUBSTITUTE_DEVIATION, 0.5)
    variances = np.where(varying, pooled.diagonal(), substitutes**2)
    used = np.flatnonzero(variances)
    submatrix, deviations = np.ix_(used, used), np.sqrt(variances[used])

    inverse_deviations = varying[used] / deviations
    correlations = pooled[submatrix] * inverse_deviations * inverse_deviations[:, None]
    varying_correlations = correlations[np.ix_(varying[used], varying[used])]
    intensities = [compute_intensity(varying_correlations, degrees_of_freedom.sum()) if varying.any() else 1]
    correlations *= 1 - intensities[0]
    np.fill_diagonal(correlations, 1)
    whitener = np.zeros_like(pooled)
    whitener[submatrix] = target = _invert_cholesky_factor(correlations) / deviations

    group_whiteners = None
    if by_group is not None:
        group_whiteners = np.zeros_like(by_group)
        pooled_trace = np.vdot(target @ pooled[submatrix], target) or 1
        for group, covariance in enumerate(by_group):
            whitened = target @ covariance[submatrix] @ target.T
            intensity = compute_intensity(whitened, degrees_of_freedom[group])
            count = degrees_of_freedom[group] * len(used)
            scale = (count * whitened.trace() / pooled_trace + _POOLED_SCALE_WEIGHT) / (
                count + _POOLED_SCALE_WEIGHT
            )
            shrunk = (1 - intensity) * whitened + intensity * scale * np.eye(len(used))
            group_whiteners[group][submatrix] = _invert_cholesky_factor(shrunk) @ target
            intensities.append(intensity)
    set_aside = dict.fromkeys(np.flatnonzero(variances == 0).tolist(), whitening.CONSTANT)
    separating = tuple(used[(~varying & (p_values < _SEPARATION_LEVEL))[used]].tolist())
    return Whitening(whitener, group_whiteners, set_aside, separating, {}, tuple(intensities))


def _compute_separation_p_values(
    means: np.ndarray, differences: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """For a column that is constant within every group, a bound on the probability that this is chance.

    Among many discrete columns and few rows it often is. The rows that differ from the largest group are
    one of C(rows, those rows) equally likely subsets, and any of the columns could have matched it.
    """
    differing_counts = counts @ (np.abs(means - means[counts.argmax()]) > differences / 2)
    return means.shape[1] / comb(counts.sum(), differing_counts)


def _invert_cholesky_factor(covariance: np.ndarray) -> np.ndarray:
    return dtrtri(dpotrf(covariance, lower=True)[0], lower=True, overwrite_c=True)[0]
