"""k-means on data that arrives in batches: MacQueen's running means (1967), one batch at a time."""

from dataclasses import replace
from operator import methodcaller

import numpy as np

from cumulo.core.rows import Rows
from cumulo.kmeans.fit import KMeansResult, build_result
from cumulo.kmeans.metric import prepare_rows


def update_with_batch(
    rows: Rows, centers: np.ndarray, weights: np.ndarray, resultant_lengths: np.ndarray | None, metric: str
) -> KMeansResult:
    """Move each centre, the mean of earlier rows with total `weights`, to the mean of all its rows.

    For cosine, the earlier mean is the centre times its resultant length, which is 1 if unknown.
    """
    scaled = prepare_rows(rows, metric, centers)
    stats = scaled.rows.reduce(methodcaller("compute_cluster_stats", scaled.scale_centers(centers)))
    sums, batch_weights = scaled.unscale(scaled.rows.to_host(stats.sums)), scaled.rows.to_host(stats.weights)
    means = centers if resultant_lengths is None else centers * resultant_lengths[:, None]
    weights = weights + batch_weights
    means = means + (sums - means * batch_weights[:, None]) / (weights + (weights == 0))[:, None]
    centers = np.where(batch_weights[:, None] > 0, scaled.project_centers(means), centers)
    result = build_result(scaled, scaled.scale_centers(centers), weights, n_iter=1, converged=False)
    return replace(result, resultant_lengths=np.linalg.norm(means, axis=1)) if scaled.spherical else result
