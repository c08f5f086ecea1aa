"""Weighted sums of the Euclidean distances from each row to each cluster, in float64.

Rows are sorted by cluster and split into chunks, and a tile is a pair of chunks. Each row visits the other
rows in sorted order, so it needs one running total, which is flushed at the end of each cluster. Tiles whose
two chunk indices have the same sum form a wavefront. No chunk appears twice in a wavefront, so its tiles
give the same result on any threads, and each updates both of its chunks.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    allocate_stack,
    fma,
    load,
    load_doubles,
    read,
    reduce_sum,
    splat,
    sqrt,
    store,
)
from cumulo.kernels.jit.workers import parallel_kernel

PANEL = 2 * DOUBLE_LANES
MAX_CHUNK_ROWS = 256
# Two vectors of sums for each row of a strip take half of the registers.
_STRIP_ROWS = 8 if LANES == 16 else 4
_SUM_COUNT = _STRIP_ROWS * PANEL
_DISTANCE_COUNT = _STRIP_ROWS * MAX_CHUNK_ROWS


class SortedRows(NamedTuple):
    """Rows in order of cluster, and their totals. All but `labels` are padded to whole panels."""

    panels: np.ndarray  # (rows / PANEL, columns, PANEL)
    weights: np.ndarray
    labels: np.ndarray
    running_totals: np.ndarray  # the total over the cluster being visited
    own_totals: np.ndarray  # the total over the row's own cluster
    nearest_means: np.ndarray  # the lowest mean over another cluster so far


class Clusters(NamedTuple):
    """The clusters of the source rows."""

    ends: np.ndarray  # one past each cluster's last row
    weights: np.ndarray


@parallel_kernel
def sum_tiles(
    start: int,
    stop: int,
    sources: SortedRows,
    targets: SortedRows,
    clusters: Clusters,
    chunk_rows: int,
    wavefront: int,
) -> None:
    """Add the sources' distances to the targets' totals.

    If `wavefront` >= 0, sources and targets are the same rows, and the items are that wavefront's tiles from
    the diagonal outward. If it is -1, the items are chunks of targets, each paired with every source.
    """
    source_chunks = (len(sources.labels) + chunk_rows - 1) // chunk_rows
    for item in range(start, stop):
        if wavefront < 0:
            first, last, target = 0, source_chunks - 1, item
        else:
            first = last = wavefront // 2 - item
            target = wavefront - first
        for source in range(first, last + 1):
            is_symmetric = wavefront >= 0 and source != target
            _sum_tile(
                sources, source * chunk_rows, targets, target * chunk_rows, clusters, chunk_rows, is_symmetric
            )


@inline_kernel
def _sum_tile(
    sources: SortedRows,
    top: int,
    targets: SortedRows,
    left: int,
    clusters: Clusters,
    chunk_rows: int,
    is_symmetric: bool,
) -> None:
    distances = allocate_stack(_DISTANCE_COUNT, np.float64)
    bottom, right = min(top + chunk_rows, len(sources.labels)), min(left + chunk_rows, len(targets.labels))
    for strip in range(top, bottom, _STRIP_ROWS):
        for target in range(left, right, PANEL):
            _compute_distances(sources.panels, strip, targets.panels, target, distances, target - left)
        for source in range(strip, min(strip + _STRIP_ROWS, bottom)):
            shift = (source - strip) * MAX_CHUNK_ROWS - left
            _add_to_targets(sources, source, targets, left, right, clusters, distances, shift)
            if is_symmetric:
                _add_to_source(sources, source, left, right, clusters, distances, shift)


@inline_kernel
def _compute_distances(
    sources: np.ndarray,
    strip: int,
    targets: np.ndarray,
    target: int,
    distances: np.ndarray,
    output_offset: int,
) -> None:
    """The distances from a strip of sources to a panel of targets, by direct differences."""
    n_columns = sources.shape[1]
    squared_distances = allocate_stack(_SUM_COUNT, np.float64)
    for vector in range(2 * _STRIP_ROWS):
        store(squared_distances, vector * DOUBLE_LANES, splat(0.0))
    source_offset, target_offset = (strip - strip % PANEL) * n_columns + strip % PANEL, target * n_columns
    for column in range(n_columns):
        for row in range(_STRIP_ROWS):
            value = read(sources, source_offset + column * PANEL + row)
            for half in range(2):
                difference = load(targets, target_offset + column * PANEL + half * DOUBLE_LANES) - value
                offset = row * PANEL + half * DOUBLE_LANES
                store(squared_distances, offset, fma(difference, difference, load(squared_distances, offset)))
    for row in range(_STRIP_ROWS):
        for half in range(2):
            root = sqrt(load(squared_distances, row * PANEL + half * DOUBLE_LANES))
            store(distances, row * MAX_CHUNK_ROWS + output_offset + half * DOUBLE_LANES, root)


@inline_kernel
def _add_to_targets(
    sources: SortedRows,
    source: int,
    targets: SortedRows,
    left: int,
    right: int,
    clusters: Clusters,
    distances: np.ndarray,
    shift: int,
) -> None:
    weight, cluster = sources.weights[source], sources.labels[source]
    for offset in range(left, right, DOUBLE_LANES):
        store(
            targets.running_totals,
            offset,
            fma(load(distances, shift + offset), weight, load(targets.running_totals, offset)),
        )
    if source + 1 == clusters.ends[cluster]:
        for target in range(left, right):
            _flush_total(targets, target, cluster, clusters)


@inline_kernel
def _add_to_source(
    rows: SortedRows,
    source: int,
    left: int,
    right: int,
    clusters: Clusters,
    distances: np.ndarray,
    shift: int,
) -> None:
    while left < right:
        cluster = rows.labels[left]
        end = min(clusters.ends[cluster], right)
        tail_start = end - 1 - (end - 1 - left) % DOUBLE_LANES
        total = load_doubles(distances, shift + tail_start, end - tail_start)
        total *= load_doubles(rows.weights, tail_start, end - tail_start)
        for offset in range(left, tail_start, DOUBLE_LANES):
            total = fma(load(distances, shift + offset), load(rows.weights, offset), total)
        rows.running_totals[source] += reduce_sum(total)
        if end == clusters.ends[cluster]:
            _flush_total(rows, source, cluster, clusters)
        left = end


@inline_kernel
def _flush_total(rows: SortedRows, row: int, cluster: int, clusters: Clusters) -> None:
    if cluster == rows.labels[row]:
        rows.own_totals[row] = rows.running_totals[row]
    elif clusters.weights[cluster] > 0:
        rows.nearest_means[row] = min(
            rows.nearest_means[row], rows.running_totals[row] / clusters.weights[cluster]
        )
    rows.running_totals[row] = 0.0
