"""Per-cluster statistics for reports, computed by passes that work on any `Rows`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulo.blocks.missing import MissingValueBlock, MissingValueStats
from cumulo.core import operations
from cumulo.core.rows import Array, Block, Rows
from cumulo.kmeans.metric import ScaledRows, prepare_rows

_MAX_CHUNK_VALUES = 2**20


class Dispersion(NamedTuple):
    """The distances from each cluster's rows to its centre. Each field has shape (k,)."""

    sizes: np.ndarray  # row counts
    weights: np.ndarray
    within: np.ndarray  # weighted sums of squares, over the observed cells
    distance_sums: np.ndarray  # weighted
    maximum_distances: np.ndarray  # among the rows of positive weight

    @property
    def average_distances(self) -> np.ndarray:
        return self.distance_sums / np.where(self.weights > 0, self.weights, np.nan)


class ClusterSummary(NamedTuple):
    """In the input's units."""

    # (k, d); NaN where a cluster has no observed value in a column. A cosine centre is only a direction,
    # so the mean of the cluster's unnormalized rows replaces it.
    centers: np.ndarray
    dispersion: Dispersion
    total_sum_of_squares: float  # the inertia for k = 1


def summarize_clusters(
    rows: Rows,
    centers: np.ndarray,
    metric: str = "euclidean",
    labels: np.ndarray | None = None,
    convert_distances: Callable[[np.ndarray], np.ndarray] | None = None,
) -> ClusterSummary:
    """Describe the clusters of the rows nearest each centre, or those that `labels` give for complete rows.

    For the cosine metric, `convert_distances` may map distances between unit rows to other units.
    """
    scaled = prepare_rows(rows, metric)
    scaled_centers = scaled.scale_centers(centers)
    dispersion = _compute_dispersion(scaled, scaled_centers, labels, convert_distances)
    cluster_means, grand_mean = _compute_means(scaled.rows, scaled_centers)
    if scaled.spherical and labels is not None:
        centers = operations.compute_partition_means(rows, labels, len(centers))
    elif scaled.spherical:
        centers = _compute_means(rows, scaled_centers)[0]
    elif labels is None:
        centers = np.where(np.isnan(cluster_means) & (dispersion.weights > 0)[:, None], np.nan, centers)
    grand_center = scaled.rows.to_device(scaled.project_centers(grand_mean[None]))
    if convert_distances is None:
        total = scaled.unscale_squared(operations.compute_inertia(scaled.rows, grand_center))
    else:
        total = float(_compute_dispersion(scaled, grand_center, None, convert_distances).within[0])
    return ClusterSummary(centers, dispersion, total)


def compute_labels_and_distances(
    centers: Array, labels: np.ndarray | None, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and distance. Partial squared distances are multiplied by columns / observed."""
    labels, squared_distances = _measure_rows(block, centers, labels)
    return labels, _to_distances(block, squared_distances)


def iterate_raw_chunks(block: Block) -> Iterator[tuple[slice, np.ndarray]]:
    """Ranges of the block's rows, each with its dense float64 values on the host. NaN stays NaN."""
    chunk_rows = 1 + _MAX_CHUNK_VALUES // block.n_columns
    for start in range(0, block.n_rows, chunk_rows):
        stop = min(start + chunk_rows, block.n_rows)
        yield slice(start, stop), block.take_raw_rows(block.to_device(np.arange(start, stop)))


def _measure_rows(block: Block, centers: Array, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The block's labels and squared distances: to the nearest centres, or by the `labels` of all rows."""
    if labels is None:
        nearest, squared_distances = map(block.to_host, block.find_nearest(centers))
        return nearest, squared_distances
    labels, centers = labels[block.first_row : block.first_row + block.n_rows], block.to_host(centers)
    chunks = (
        np.nansum((values - centers[labels[rows]]) ** 2, 1) for rows, values in iterate_raw_chunks(block)
    )
    return labels, np.concatenate(list(chunks))


def _to_distances(block: Block, squared_distances: np.ndarray) -> np.ndarray:
    if isinstance(block, MissingValueBlock):
        squared_distances = block.rescale_partial_distances(squared_distances)
    return np.sqrt(squared_distances)


def _compute_dispersion(
    scaled: ScaledRows, centers: Array, labels: np.ndarray | None, convert_distances: Callable | None
) -> Dispersion:
    sizes, weights, within, sums, maxima = scaled.rows.reduce(
        partial(_compute_block_dispersion, centers, labels, convert_distances), _merge_dispersions
    )
    return Dispersion(
        sizes, weights, scaled.unscale_squared(within), scaled.unscale(sums), scaled.unscale(maxima)
    )


def _compute_block_dispersion(
    centers: Array, labels: np.ndarray | None, convert_distances: Callable | None, block: Block
) -> Dispersion:
    labels, squared_distances = _measure_rows(block, centers, labels)
    distances = _to_distances(block, squared_distances)
    if convert_distances is not None:
        distances = convert_distances(distances)
        squared_distances = distances * distances
    weights = np.ones(1) if block.weights is None else block.to_host(block.weights)
    sum_by_label = partial(np.bincount, labels, minlength=len(centers))
    sizes, maxima = sum_by_label(), np.zeros(len(centers))
    np.maximum.at(maxima, labels, distances * (weights > 0))
    cluster_weights = sizes.astype(np.float64) if block.weights is None else sum_by_label(weights)
    within, sums = sum_by_label(squared_distances * weights), sum_by_label(distances * weights)
    return Dispersion(sizes, cluster_weights, within, sums, maxima)


def _merge_dispersions(first: Dispersion, second: Dispersion) -> Dispersion:
    total = Dispersion(*map(np.add, first, second))
    return total._replace(maximum_distances=np.maximum(first.maximum_distances, second.maximum_distances))


def _compute_means(rows: Rows, centers: Array) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each cluster, (k, d) with NaN where it has no value, and the mean of all rows, (d,)."""
    stats = rows.reduce(partial(operations.compute_cluster_stats, centers))
    sums = rows.to_host(stats.sums)
    weights = rows.to_host(stats.weights)[:, None]
    if isinstance(stats, MissingValueStats):
        weights = stats.observed_weights
    return sums / np.where(weights > 0, weights, np.nan), sums.sum(0) / weights.sum(0)
