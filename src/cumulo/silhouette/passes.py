"""Distances between rows, summed by cluster, in memory linear in the rows.

Each pass returns `own_totals`, every row's weighted sum of distances to its own cluster, and `nearest_means`,
its minimum weighted mean distance to another cluster of positive weight. Labels run from 0 to k - 1.
"""

from typing import Any

import numpy as np

from cumulo.blocks.dispatch import is_sparse
from cumulo.core.rows import Block
from cumulo.kernels.cpu.pairs import MAX_CHUNK_ROWS, PANEL, Clusters, SortedRows, sum_tiles
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.alignment import allocate_aligned

# Two chunks fit in a second-level cache (benchmarks/choosing.py, wide rows).
_CHUNK_VALUES = 32_768
# Temporary arrays hold about this many values, or one for each row.
_BAND_VALUES = 1 << 21
# A sparse column above this density may lie far from 0, and costs little more when dense.
_MAX_SPARSE_DENSITY = 1 / 16


def get_host_values(block: Block) -> Any:
    """A block's rows as a NumPy array or a SciPy sparse matrix, copied only if they are on a GPU."""
    values = getattr(block, "values", None)
    if isinstance(values, np.ndarray) or is_sparse(values):
        return values
    return block.take_rows(block.to_device(np.arange(block.n_rows)))


def get_host_weights(block: Block) -> np.ndarray:
    return np.ones(block.n_rows) if block.weights is None else block.to_host(block.weights)


def find_zero_rows(block: Block) -> np.ndarray:
    """A mask of the all-zero rows of a normalized block."""
    origin = block.to_device(np.zeros((1, block.n_columns)))
    return block.to_host(block.compute_squared_distances(origin))[:, 0] < 0.5


def sum_pair_distances(block: Block, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Sum Euclidean distances, on the CPU computing each pair once."""
    if block.is_gpu:
        from cumulo.silhouette.gpu_passes import sum_sorted_distances

        return sum_sorted_distances(block, labels, argsort_labels(labels), get_host_weights(block), k)
    values, weights = get_host_values(block), get_host_weights(block)
    if is_sparse(values):
        return _sum_sparse_distances(values, weights, labels, np.arange(len(labels)))
    order, rows = _sort_rows(values, weights, labels)
    clusters, chunk_rows = _describe_clusters(weights, labels), _choose_chunk_rows(values.shape[1])
    last_chunk = (len(labels) - 1) // chunk_rows
    for wavefront in range(2 * last_chunk + 1):
        tile_count = wavefront // 2 - max(0, wavefront - last_chunk) + 1
        estimated_ns = _estimate_ns(tile_count * chunk_rows * chunk_rows, values.shape[1])
        threads.run_parallel(sum_tiles, tile_count, estimated_ns, rows, rows, clusters, chunk_rows, wavefront)
    return _restore_order(order, rows)


def sum_distances_from(
    values: Any, weights: np.ndarray, labels: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum Euclidean distances from the rows at `indices` to all rows."""
    if is_sparse(values):
        return _sum_sparse_distances(values, weights, labels, indices)
    _, sources = _sort_rows(values, weights, labels)
    order, targets = _sort_rows(values[indices], weights[indices], labels[indices])
    clusters, chunk_rows = _describe_clusters(weights, labels), _choose_chunk_rows(values.shape[1])
    estimated_ns = _estimate_ns(len(labels) * len(indices), values.shape[1])
    threads.run_parallel(
        sum_tiles, -(-len(indices) // chunk_rows), estimated_ns, sources, targets, clusters, chunk_rows, -1
    )
    return _restore_order(order, targets)


def _choose_chunk_rows(n_columns: int) -> int:
    return min(MAX_CHUNK_ROWS, max(2, _CHUNK_VALUES // (n_columns * PANEL)) * PANEL)


def _estimate_ns(pair_count: int, n_columns: int) -> float:
    return pair_count * (0.4 + 0.025 * n_columns)


def _describe_clusters(weights: np.ndarray, labels: np.ndarray) -> Clusters:
    return Clusters(np.bincount(labels).cumsum(), np.bincount(labels, weights))


def argsort_labels(labels: np.ndarray) -> np.ndarray:
    """Row indices, stably sorted by label."""
    # NumPy sorts 16-bit integers in linear time.
    return np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")


def _sort_rows(values: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, SortedRows]:
    order = argsort_labels(labels)
    padded = np.resize(order, -(-len(order) // PANEL) * PANEL)
    panels = allocate_aligned((len(padded) // PANEL, values.shape[1], PANEL), np.float64)
    band_size = max(1, _BAND_VALUES // panels[0].size)
    for start in range(0, len(panels), band_size):
        indices = padded.reshape(-1, PANEL)[start : start + band_size]
        panels[start : start + band_size] = values.take(indices, axis=0).transpose(0, 2, 1)
    totals = (
        allocate_aligned(padded.shape, np.float64),
        np.zeros(len(padded)),
        np.full(len(padded), np.inf),
    )
    return order, SortedRows(panels, weights[padded], labels[order].astype(np.int64), *totals)


def _restore_order(order: np.ndarray, rows: SortedRows) -> tuple[np.ndarray, np.ndarray]:
    own_totals, nearest_means = np.empty((2, len(order)))
    own_totals[order], nearest_means[order] = rows.own_totals[: len(order)], rows.nearest_means[: len(order)]
    return own_totals, nearest_means


def _sum_sparse_distances(
    values: Any, weights: np.ndarray, labels: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Dense columns use direct differences, and the others use sparse products."""
    from scipy import sparse
    from scipy.spatial.distance import cdist

    values = sparse.csr_array(values, dtype=np.float64)
    is_dense = np.bincount(values.indices, minlength=values.shape[1]) > _MAX_SPARSE_DENSITY * len(labels)
    dense, remainder = values[:, is_dense].toarray(), values[:, ~is_dense]
    squared_norms, members = remainder.multiply(remainder).sum(1), _build_membership_matrix(weights, labels)
    totals = members.sum(1)
    own_totals, nearest_means = np.empty((2, len(indices)))
    band_size = max(1, _BAND_VALUES // len(labels))
    for start in range(0, len(indices), band_size):
        rows = indices[start : start + band_size]
        norm_sums = squared_norms[:, None] + squared_norms[rows]
        squared_distances = norm_sums - 2 * (remainder @ remainder[rows].T).toarray()
        # Where the expanded square cancels, as it does for equal rows, use direct differences.
        first, second = np.nonzero(squared_distances < norm_sums * 2.0**-20)
        differences = remainder[first] - remainder[rows[second]]
        squared_distances[first, second] = differences.multiply(differences).sum(1)
        sums = members @ np.sqrt(squared_distances + cdist(dense, dense[rows], "sqeuclidean"))
        own_entries = labels[rows], np.arange(len(rows))
        own_totals[start : start + band_size] = sums[own_entries]
        sums[own_entries] = np.inf
        nearest_means[start : start + band_size] = (sums[totals > 0] / totals[totals > 0, None]).min(0)
    return own_totals, nearest_means


def _build_membership_matrix(weights: np.ndarray, labels: np.ndarray) -> Any:
    """A (k, rows) sparse matrix of each row's weight in its cluster."""
    from scipy import sparse

    return sparse.csc_array((weights, labels, np.arange(len(labels) + 1)))


def sum_squared_pair_distances(
    block: Block, labels: np.ndarray, k: int, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sum squared Euclidean distances, plus both rows' `offsets`, in time linear in the rows.

    The mean squared distance to a cluster is the squared distance to its mean plus its variance.
    """
    values, weights = get_host_values(block), get_host_weights(block)
    totals = np.bincount(labels, weights, k)
    fractions = weights / np.where(totals > 0, totals, 1)[labels]
    members = _build_membership_matrix(fractions, labels).tocsr()
    offsets = np.zeros(len(labels)) if offsets is None else offsets
    own_totals, nearest_means = np.zeros(len(labels)), np.full(len(labels), np.inf)
    band_size, present = max(4, _BAND_VALUES // max(values.shape)), np.flatnonzero(totals)
    for start in range(0, len(present), band_size):
        clusters = present[start : start + band_size]
        means = block.to_device(_compute_means(values, members[clusters]))
        squared_distances = block.to_host(block.compute_squared_distances(means))
        squared_distances += offsets[:, None]
        rows = np.flatnonzero(np.isin(labels, clusters))
        columns = np.searchsorted(clusters, labels[rows])
        squared_distances += np.bincount(columns, squared_distances[rows, columns] * fractions[rows])
        own_totals[rows] = squared_distances[rows, columns] * totals[labels[rows]]
        squared_distances[rows, columns] = np.inf
        np.minimum(nearest_means, squared_distances.min(1), out=nearest_means)
    return own_totals, nearest_means


def _compute_means(values: Any, members: Any) -> np.ndarray:
    if is_sparse(values):
        return np.ascontiguousarray((members @ values).toarray())
    means = np.empty((members.shape[0], values.shape[1]))
    for cluster, (start, stop) in enumerate(zip(members.indptr, members.indptr[1:], strict=False)):
        rows = values[members.indices[start:stop]].astype(np.float64, copy=False)
        # Subtracting one of its rows first preserves the precision of a cluster far from 0.
        origin = rows[members.data[start:stop].argmax()].copy()
        rows -= origin
        means[cluster] = origin + np.einsum("i,ij->j", members.data[start:stop], rows)
    return means
