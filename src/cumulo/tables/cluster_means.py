"""The mean of each cluster's rows in original units."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cumulo.tables.labelling import ChunkLabels, Labelling
from cumulo.tables.preprocessing.encoding import read_columns
from cumulo.tables.preprocessing.preprocessor import read_weights
from cumulo.tables.table import Chunk


def compute_cluster_means(
    labelling: Labelling, names: Sequence[str], weight: str | None, k: int
) -> np.ndarray:
    """Shape (k, len(names)), with NaN where a cluster has no value in a column."""
    sums, weights = np.asarray(sum(labelling.map_chunks(partial(_sum_by_cluster, names, weight, k))))
    return (sums / np.where(weights > 0, weights, np.nan)).T


def _sum_by_cluster(
    names: Sequence[str], weight: str | None, k: int, chunk: Chunk, labelled: ChunkLabels
) -> np.ndarray:
    weights = read_weights(chunk, weight)
    totals = np.empty((2, len(names), k))
    for index, column in enumerate(read_columns(chunk, names)):
        bins = np.where(np.isnan(column), k, labelled.labels % (k + 1))  # the last collects the unused cells
        totals[0, index] = np.bincount(bins, column if weights is None else column * weights, k)[:k]
        totals[1, index] = np.bincount(bins, weights, k)[:k]
    return totals
