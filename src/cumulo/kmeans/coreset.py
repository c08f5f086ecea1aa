"""Small weighted sets of rows that represent all rows."""

from functools import partial

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core import operations
from cumulo.core.operations import SamplingRates
from cumulo.core.rows import ClusterStats, MemoryRows, Rows, Sample
from cumulo.kmeans import initialization

_MIN_DISTINCT_FRACTION = 0.6  # of the draws


def build_coreset(
    rows: Rows, k: int, size: int, rng: np.random.Generator, *, keep_missing: bool = False
) -> Sample:
    """About `size` weighted rows, usually in three passes (Bachem, Lucic and Krause, 2018).

    Approximate centres come from a uniform sample. Half the draws are then proportional to the squared
    distance to them, so that small distant groups are included, and half are uniform over their clusters.
    If a few rows take most of those draws, they hide nearer groups, and the centres are seeded again from
    the result.
    """
    uniform_seed, importance_seed = map(int, rng.integers(2**63, size=2))
    uniform_rates = operations.compute_uniform_rates(rows, max(size / 4, 1))
    sample = operations.sample_rows(rows, uniform_rates, uniform_seed, keep_missing=True)
    last_inertia = np.inf
    while True:
        rates, inertia = _compute_importance_rates(rows, sample, k, size, rng)
        if inertia >= last_inertia / 2:
            return sample
        sample = operations.sample_rows(rows, rates, importance_seed, keep_missing=keep_missing)
        if len(sample.weights) >= _MIN_DISTINCT_FRACTION * min(size, rows.n_rows / 2):
            return sample
        last_inertia = inertia


def _compute_importance_rates(
    rows: Rows, sample: Sample, k: int, size: int, rng: np.random.Generator
) -> tuple[SamplingRates, float]:
    """The rates for centres that are seeded on `sample`, and the inertia of all rows for those centres."""
    values = sample.values
    if (is_missing := np.isnan(values)).any():  # use the sample's means, because each block has its own
        values = np.where(is_missing, np.nansum(values, 0) / (~is_missing).sum(0).clip(1), values)
    block = DenseBlock(values, sample.weights)
    centers = rows.to_device(initialization.init_centers(block, min(k, block.n_rows), "k-means++", rng))
    first_rows, totals = operations.map_blocks(
        rows, partial(operations.compute_block_weights_and_inertia, centers)
    )
    weights, inertia = totals[:, :-1].sum(0), float(totals[:, -1].sum())
    non_empty = weights > 0
    per_cluster = size / (2 if inertia else 1) / non_empty.sum() * non_empty / (weights + ~non_empty)
    per_squared_distance = size / 2 / inertia if inertia else 0.0
    offsets = operations.compute_offsets(first_rows, totals @ np.append(per_cluster, per_squared_distance))
    return SamplingRates(per_cluster, offsets, per_squared_distance, centers), inertia


def build_full_block(rows: Rows) -> DenseBlock:
    """Every row of positive weight."""
    if isinstance(rows, MemoryRows) and isinstance(rows.block, DenseBlock) and rows.block.weights is None:
        return rows.block
    return DenseBlock(*operations.collect_weighted_rows(rows))


def build_boundary_block(
    block: DenseBlock, centers: np.ndarray, stats: ClusterStats, size: int
) -> tuple[DenseBlock, np.ndarray]:
    """The `size` rows nearest a cluster boundary, one weighted mean of each cluster's other rows, and labels.

    Reassigning any of these rows changes the inertia exactly as it does among all rows.
    """
    indices = block.find_smallest_margins(centers, size)
    weights = np.ones(size) if block.weights is None else block.weights[indices]
    indices, weights = indices[weights > 0], weights[weights > 0]
    values, labels = block.take_rows(indices), block.compute_labels(centers)[indices]
    interior_sums = stats.sums.copy()
    np.subtract.at(interior_sums, labels, values * weights[:, None])
    interior_weights = stats.weights - np.bincount(labels, weights, len(centers))
    clusters = np.flatnonzero(interior_weights > 1e-9 * stats.weights)
    means = interior_sums[clusters] / interior_weights[clusters, None]
    boundary = DenseBlock(np.vstack([values, means]), np.append(weights, interior_weights[clusters]))
    return boundary, np.append(labels, clusters)
