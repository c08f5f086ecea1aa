"""Labelling rows by `squared distance + offset`, on any block."""

import numpy as np

from cumulo.blocks.missing import make_missing_aware_block
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, MemoryRows
from cumulo.kmeans.assignment import find_nearest
from cumulo.kmeans.metric import prepare_rows
from cumulo.kmeans.summary import iterate_raw_chunks

_MAX_CHUNK_DISTANCES = 1 << 17


def compute_offset_inertia(centers: np.ndarray, offsets: np.ndarray, metric: str, block: Block) -> float:
    """The weighted sum of squared distances to the labelled centres, without the offsets."""
    labels = block.to_host(compute_offset_labels(centers, offsets, metric, block))
    return block.compute_weighted_sum(block.to_device(find_nearest(block, centers, metric, labels)[1] ** 2))


def compute_offset_labels(centers: np.ndarray, offsets: np.ndarray, metric: str, block: Block) -> Array:
    """Each row's label, on the block's device."""
    check_offsets(offsets)
    scaled = prepare_rows(MemoryRows(block), metric, centers)
    assert isinstance(scaled.rows, MemoryRows)
    block, centers = scaled.rows.block, scaled.rows.to_host(scaled.scale_centers(centers))
    offsets, step = offsets * scaled.factor * scaled.factor, _MAX_CHUNK_DISTANCES // len(centers) + 1
    labels = np.empty(block.n_rows, np.int32)
    for chunk, values in iterate_raw_chunks(block):
        for start in range(0, len(values), step):
            costs = make_missing_aware_block(values[start : start + step]).compute_squared_distances(centers)
            costs += offsets
            labels[chunk][start : start + step] = costs.argmin(1)
    return block.to_device(labels)


def check_offsets(offsets: np.ndarray) -> None:
    if not np.isfinite(offsets).all():
        raise InputError(
            "distance_offsets_ are squared distances, which overflow or underflow for this model's data. "
            "Rescale X to magnitudes between 1e-140 and 1e140, and fit again."
        )
