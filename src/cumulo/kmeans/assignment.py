"""Labels, distances and inertia for known centres, in the input's units and under either metric.

Each block is scaled independently, so one pass is enough and lazy rows stay lazy.
"""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, MemoryRows, Rows
from cumulo.core.validation import check_positive_integer
from cumulo.kernels.jit.target import LANES
from cumulo.kmeans.metric import MAX_MAGNITUDE, MIN_MAGNITUDE, prepare_rows
from cumulo.kmeans.summary import compute_labels_and_distances
from cumulo.storage.sources import map_output

# What a screen costs before it labels any row (benchmarks/shapes.py).
_SCREEN_SETUP_NS, _SCREEN_COLUMN_NS = 100_000, 150


def compute_labels(rows: Rows, centers: np.ndarray, metric: str = "euclidean") -> Any:
    """The index of each row's nearest centre."""
    return rows.map(partial(_compute_block_labels, centers, metric))


def compute_distances(rows: Rows, centers: np.ndarray, metric: str = "euclidean") -> Any:
    """The distance from each row to every centre, shape (rows, k)."""
    return rows.map(partial(_compute_block_distances, centers, metric))


def compute_inertia(rows: Rows, centers: np.ndarray, metric: str = "euclidean") -> float:
    """The weighted sum of squared distances to the nearest centre."""
    return rows.reduce(partial(_compute_block_inertia, centers, metric))


def find_nearest(
    block: Block, centers: np.ndarray, metric: str = "euclidean", labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and its distance to that centre, on the host. Missing values are allowed.

    Given `labels` replace the nearest centres.
    """
    scaled = prepare_rows(MemoryRows(block), metric, centers)
    labels, distances = scaled.rows.reduce(
        partial(compute_labels_and_distances, scaled.scale_centers(centers), labels)
    )
    return labels, scaled.unscale(distances)


def find_nearest_centers(
    rows: Rows, centers: np.ndarray, n_nearest: int, metric: str = "euclidean"
) -> tuple[Any, Any]:
    """The distances to and the indices of each row's nearest centres, each of shape (rows, n_nearest)."""
    check_positive_integer("n_nearest", n_nearest)
    if n_nearest > len(centers):
        raise InputError(f"n_nearest must be <= n_clusters={len(centers)}, got {n_nearest}.")
    find = partial(_find_block_nearest_centers, centers, int(n_nearest), metric)
    if isinstance(rows, MemoryRows):
        return find(rows.block)
    # `Rows.map` returns one array. float64 holds the indices exactly.
    packed = rows.map(partial(_stack_outputs, find))
    return (
        map_output(lambda part: part[:, :n_nearest], packed),
        map_output(lambda part: part[:, n_nearest:].astype(np.int32), packed),
    )


def _find_block_nearest_centers(
    centers: np.ndarray, n_nearest: int, metric: str, block: Block
) -> tuple[Array, Array]:
    scaled = prepare_rows(MemoryRows(block), metric, centers)
    distances, indices = scaled.rows.reduce(
        methodcaller("find_nearest_centers", scaled.scale_centers(centers), n_nearest)
    )
    distances **= 0.5
    return scaled.unscale(distances), indices


def _stack_outputs(operation: Callable[[Block], tuple[Array, Array]], block: Block) -> Array:
    return block.to_device(np.hstack([block.to_host(output) for output in operation(block)]))


def _compute_direct_labels(block: DenseBlock, centers: np.ndarray) -> np.ndarray | None:
    """Labels from all float64 distances, or None if the screen is faster or the values need its checks."""
    (k, d), n = centers.shape, block.n_rows
    direct_ns = n * (d * (1.2 * -(-k // LANES) - 0.5) + 2 * k)
    if n == 1 or direct_ns > _SCREEN_SETUP_NS + d * _SCREEN_COLUMN_NS:  # a block is fast on one row
        return None
    squared_distances = block.compute_squared_distances(centers)
    # A NaN or an infinity fails this too. Other magnitudes would be scaled, which changes no label.
    if not MIN_MAGNITUDE**2 < squared_distances.max() < MAX_MAGNITUDE**2:
        return None
    return squared_distances.argmin(1).astype(np.int32)


def _compute_block_labels(centers: np.ndarray, metric: str, block: Block) -> Array:
    if metric == "euclidean" and isinstance(block, DenseBlock):
        labels = _compute_direct_labels(block, np.asarray(centers))
        if labels is not None:
            return labels
    scaled = prepare_rows(MemoryRows(block), metric, centers)
    return scaled.rows.map(methodcaller("compute_labels", scaled.scale_centers(centers)))


def _compute_block_distances(centers: np.ndarray, metric: str, block: Block) -> Array:
    scaled = prepare_rows(MemoryRows(block), metric, centers)
    distances = scaled.rows.map(methodcaller("compute_squared_distances", scaled.scale_centers(centers)))
    distances **= 0.5
    return scaled.unscale(distances)


def _compute_block_inertia(centers: np.ndarray, metric: str, block: Block) -> float:
    scaled = prepare_rows(MemoryRows(block), metric, centers)
    return scaled.unscale_squared(operations.compute_inertia(scaled.rows, scaled.scale_centers(centers)))
