"""Imputing missing values from similar rows, for methods that need every cell, such as choosing k."""

import numpy as np

from cumulo.blocks.missing import MissingValueBlock
from cumulo.core.rows import MemoryRows
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans

_MAX_DONOR_POOLS = 30
_ROWS_PER_POOL = 10
_MAX_ITERATIONS = 20
# The posterior's temperature, in within-pool variances. These underestimate the spread of incomplete rows.
_SMOOTHING = 4


def impute_missing(values: np.ndarray, seed: int) -> np.ndarray:
    """A copy in which each NaN has the value of a random row of the same small cluster (hot-deck imputation).

    Mean imputation would concentrate rows on a few points, which would then be mistaken for clusters.
    """
    pool_count = min(_MAX_DONOR_POOLS, max(1, len(values) // _ROWS_PER_POOL))
    options = KMeansOptions(pool_count, max_iter=_MAX_ITERATIONS)
    block = MissingValueBlock(values)
    fit = fit_kmeans(MemoryRows(block), options, seed)
    rng = np.random.default_rng(seed)
    # An incomplete row draws its pool from a normal mixture's posterior. The nearest would be the same for
    # all rows with similar observed values, which would then form artificial clusters.
    variance = max(fit.inertia / np.count_nonzero(~np.isnan(values)), np.finfo(float).tiny)
    pools = fit.labels
    for rows, squared_distances in block.iter_incomplete_distances(fit.centers):
        with np.errstate(divide="ignore", over="ignore"):
            log_odds = np.log(fit.weights) - squared_distances / (_SMOOTHING * variance)
        pools[block.incomplete_rows[rows]] = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(1)
    imputed, missing = values.copy(), np.isnan(values)
    for label, center in enumerate(fit.centers):
        members = np.flatnonzero(pools == label)
        for column in np.flatnonzero(missing[members].any(0)):
            recipients, donors = members[missing[members, column]], members[~missing[members, column]]
            imputed[recipients, column] = (
                values[rng.choice(donors, len(recipients)), column] if len(donors) else center[column]
            )
    return imputed
