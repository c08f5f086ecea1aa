"""Numbering clusters by size, so that a partition gets the same labels from any initialization."""

from functools import cmp_to_key, partial
from operator import methodcaller

import numpy as np

from cumulo.kmeans.lloyd import Iteration, Loop

# Renumbering can reassign rows on exact ties, which changes the sizes and so the order.
_MAX_RENUMBERINGS = 3


def number_by_size(loop: Loop, last: Iteration) -> Iteration:
    """Reorder the clusters of a hard assignment by `argsort_by_size`, and resume if that reassigns rows."""
    rows = loop.rows
    for _ in range(_MAX_RENUMBERINGS):
        centers, weights = rows.to_host(last.centers), rows.to_host(last.stats.weights)
        order = argsort_by_size(centers, weights)
        if (order[1:] > order[:-1]).all():
            break
        rows.reduce(methodcaller("renumber_clusters", order), _merge_nothing)
        reordered = rows.to_device(centers[order])
        last = last._replace(centers=reordered, stats=rows.reduce(partial(loop.assign, reordered)))
        if (abs(rows.to_host(last.stats.weights) - weights[order]) > 1e-12 * weights[order]).any():
            last = loop.resume(last, centers[order])
    return last


def argsort_by_size(centers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cluster indices by descending weight. Ties are ordered lexicographically by centre."""
    order = np.lexsort((centers[:, 0], -weights))
    sizes, first_column = weights[order], centers[order, 0]
    if ((sizes[1:] != sizes[:-1]) | (first_column[1:] != first_column[:-1])).all():
        return order

    def compare_clusters(first: int, second: int) -> int:
        differences = centers[first] - centers[second]
        return int(np.sign(weights[second] - weights[first] or differences[(differences != 0).argmax()]))

    return np.array(sorted(order, key=cmp_to_key(compare_clusters)))


def _merge_nothing(first: None, second: None) -> None:
    """The merge of an operation that returns nothing. Unlike a lambda, it can be pickled."""
