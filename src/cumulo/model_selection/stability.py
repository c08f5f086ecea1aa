"""Cluster-wise bootstrap stability (Hennig, 2007).

K-means is refitted to resamples of the rows. A cluster's stability is the mean, over the resamples that
contain it, of its highest Jaccard similarity with a refitted cluster.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from cumulo.blocks.dispatch import make_block
from cumulo.core.rows import Block, ClusterStats, MemoryRows
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.silhouette.passes import get_host_values, get_host_weights

# A resample has about `_MAX_RESAMPLE_ROWS` rows at most, but `_MIN_ROWS_PER_CLUSTER` of each cluster.
_MAX_RESAMPLE_ROWS, _MIN_ROWS_PER_CLUSTER = 3000, 30
# Refits have this many clusters in total, within the limits on the number of resamples. Above
# `_MAX_RESTARTED_K`, they start only from the original clusters. benchmarks/segments.py measures the cost.
_CLUSTER_BUDGET, _MIN_RESAMPLES, _MAX_RESAMPLES = 150, 3, 20
_MAX_RESTARTED_K = 100
# A lower fraction of a cluster's weight may be only rounding error.
_MIN_OUT_OF_BAG_FRACTION = 1e-4


def compute_stability(
    block: Block, centers: np.ndarray, metric: str, rng: np.random.Generator, *, restart: bool = True
) -> np.ndarray:
    """The stability of each cluster of the rows nearest to `centers`, from 0 to 1; 0 for an empty cluster."""
    resamples = iterate_similarities(block, centers, metric, rng, restart=restart)
    similarities = np.array(list(islice(resamples, count_resamples(len(centers)))))
    return similarities.sum(0) / np.count_nonzero(similarities, axis=0).clip(1)


def count_resamples(k: int) -> int:
    return min(max(_CLUSTER_BUDGET // k, _MIN_RESAMPLES), _MAX_RESAMPLES)


def iterate_similarities(
    block: Block, centers: np.ndarray, metric: str, rng: np.random.Generator, *, restart: bool = True
) -> Iterator[np.ndarray]:
    """For an unlimited number of resamples, each cluster's Jaccard similarity; 0 if the resample lacks it.

    Without `restart`, refits start only from the original clusters, whose inertia may not be the lowest.
    """
    k, values, weights = len(centers), get_host_values(block), get_host_weights(block)
    labels = block.compute_labels(centers).astype(np.int64)
    cluster_rates = _MIN_ROWS_PER_CLUSTER / np.bincount(labels).clip(1)
    rates = cluster_rates.clip(_MAX_RESAMPLE_ROWS / block.n_rows).clip(max=1)[labels]
    restart = restart and k <= _MAX_RESTARTED_K
    stats = block.compute_cluster_stats(centers)
    while True:
        multiplicities = rng.poisson(rates)
        if len(indices := np.flatnonzero(multiplicities)) == 0:
            continue
        resample_weights = (weights * multiplicities / rates)[indices]
        resample = values[indices]
        init = _compute_out_of_bag_means(centers, stats, make_block(resample, weights[indices]))
        refitted = _refit_labels(make_block(resample, resample_weights), init, metric, restart, rng)
        yield match_clusters(labels[indices], refitted, resample_weights, k)


def match_clusters(labels: np.ndarray, other_labels: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """For each of the k clusters in `labels`, its highest weighted Jaccard similarity with another's."""
    pairs, inverse = np.unique(labels.astype(np.int64) * k + other_labels, return_inverse=True)
    clusters, other_clusters = np.divmod(pairs, k)
    intersections = np.bincount(inverse, weights)
    sizes = np.bincount(labels, weights)[clusters] + np.bincount(other_labels, weights)[other_clusters]
    similarities = np.zeros(k)
    np.maximum.at(similarities, clusters, intersections / (sizes - intersections))
    return similarities.clip(max=1)


def _compute_out_of_bag_means(centers: np.ndarray, stats: ClusterStats, in_bag: Block) -> np.ndarray:
    """Each cluster's mean without the `in_bag` rows, or its centre if it has no other rows.

    In many columns a row is nearest to any centre that it contributes to, so a refit from `centers` would
    reproduce even a random partition.
    """
    in_bag_stats = in_bag.compute_cluster_stats(centers)
    weights = (stats.weights - in_bag_stats.weights)[:, None]
    has_rows = weights > _MIN_OUT_OF_BAG_FRACTION * stats.weights[:, None]
    return np.divide(stats.sums - in_bag_stats.sums, weights, out=centers.astype(float), where=has_rows)


def _refit_labels(
    block: Block, centers: np.ndarray, metric: str, restart: bool, rng: np.random.Generator
) -> np.ndarray:
    """The better of two fits. A new start finds other optima, and the old one excludes failed searches."""
    k = min(len(centers), block.n_rows)
    options = KMeansOptions(k, max_iter=30, tol=1e-3, metric=metric)
    inits = [centers[:k], "k-means++"] if restart else [centers[:k]]
    fits = (
        fit_kmeans(MemoryRows(block), replace(options, init=init), int(rng.integers(2**63))) for init in inits
    )
    return min(fits, key=lambda fit: fit.inertia).labels
