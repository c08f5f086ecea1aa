"""The passes of fuzzy k-means over one block.

Dense blocks use a kernel. Sparse rows and rows with missing values, whose distances are sums over the
observed columns (Hathaway and Bezdek, 2001), get their memberships from chunks of squared distances.
"""

import math
from collections.abc import Iterator
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dense.partitions import get_kernel_weights, partition_rows
from cumulo.blocks.dispatch import make_block
from cumulo.blocks.missing import MissingValueBlock, MissingValueStats, to_missing_value_stats
from cumulo.core.rows import Array, Block, ClusterStats
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kernels.cpu.fuzzy import FuzzyParameters, Outputs, Workspace, run_fuzzy_pass
from cumulo.kernels.cpu.panels import allocate_panels, pad_to_band, round_up_to_band
from cumulo.kernels.jit import threads

_NO_OUTPUTS = Outputs(np.empty((0, 0, 0)), np.empty((0, 0, 0)), np.empty((0, 0)), np.empty((0, 0)))
# A chunk of sparse rows has this many distances, or as many as the centres have values.
_CHUNK_DISTANCES = 1 << 17


class _Chunk(NamedTuple):
    """Consecutive sparse rows, or some rows with missing values."""

    indices: Any
    values: Any
    weights: np.ndarray  # (rows, 1)
    squared_distances: np.ndarray
    memberships: np.ndarray


def _iterate_distances(block: Any, centers: np.ndarray) -> Iterator[tuple[Any, Any, np.ndarray]]:
    """Indices, values and squared distances: of a sparse block's rows, or of the incomplete rows."""
    if isinstance(block, MissingValueBlock):
        for rows, squared_distances in block.iter_incomplete_distances(centers):
            yield block.incomplete_rows[rows], block.incomplete[rows], squared_distances
        return
    size = max(_CHUNK_DISTANCES // len(centers), block.n_columns)
    for start in range(0, block.n_rows, size):
        values = block.values[start : start + size]
        yield slice(start, start + size), values, make_block(values).compute_squared_distances(centers)


def _iterate_chunks(block: Block, centers: np.ndarray, function: MembershipFunction) -> Iterator[_Chunk]:
    for indices, values, squared_distances in _iterate_distances(block, centers):
        weights = np.ones(len(squared_distances)) if block.weights is None else block.weights[indices]
        yield _Chunk(
            indices, values, weights[:, None], squared_distances, function.map_distances(squared_distances)
        )


@singledispatch
def compute_cluster_stats(block: Block, centers: Array, function: MembershipFunction) -> ClusterStats:
    """Each cluster's statistics, with every row's weight multiplied by its membership to the power m."""
    if block.is_gpu:
        from cumulo.fuzzy import gpu_passes

        return gpu_passes.compute_cluster_stats(block, centers, function)
    stats = ClusterStats(np.zeros(centers.shape), *np.zeros((2, len(centers))))
    for chunk in _iterate_chunks(block, centers, function):
        weights = chunk.weights * chunk.memberships**function.m
        stats += ClusterStats(
            (chunk.values.T @ weights).T, weights.sum(0), (weights * chunk.squared_distances).sum(0)
        )
    return stats


@compute_cluster_stats.register
def _compute_missing_stats(
    block: MissingValueBlock, centers: Array, function: MembershipFunction
) -> ClusterStats:
    k = len(centers)
    stats = MissingValueStats(np.zeros(centers.shape), np.zeros(k), np.zeros(k), np.zeros(centers.shape))
    if block.complete is not None:
        stats += to_missing_value_stats(compute_cluster_stats(block.complete, centers, function))
    for chunk in _iterate_chunks(block, centers, function):
        weights, is_observed = chunk.weights * chunk.memberships**function.m, ~np.isnan(chunk.values)
        # Unlike a matrix product, `einsum` adds in the same order at any thread count.
        sums, observed_weights = (
            np.einsum("rk,rd->kd", weights, terms)
            for terms in (np.where(is_observed, chunk.values, 0), is_observed)
        )
        stats += MissingValueStats(
            sums, weights.sum(0), (weights * chunk.squared_distances).sum(0), observed_weights
        )
    return stats


@compute_cluster_stats.register
def _compute_dense_stats(block: DenseBlock, centers: Array, function: MembershipFunction) -> ClusterStats:
    k, d = centers.shape
    part_count, part_rows = partition_rows(block.n_rows, k * d)
    sums = np.zeros((part_count, round_up_to_band(k), round_up_to_band(d)))
    totals = np.zeros((part_count, 2, k))
    _run_kernel(
        block, centers, function, part_count, part_rows, _NO_OUTPUTS._replace(sums=sums, totals=totals)
    )
    return ClusterStats(np.add.reduce(sums)[:k, :d], *np.add.reduce(totals))


@singledispatch
def compute_memberships(block: Block, centers: Array, function: MembershipFunction) -> Array:
    """Each row's membership of each cluster, (rows, k). Centres that coincide with a row share it equally."""
    if block.is_gpu:
        from cumulo.fuzzy import gpu_passes

        return gpu_passes.compute_memberships(block, centers, function)
    memberships = np.empty((block.n_rows, len(centers)))
    for chunk in _iterate_chunks(block, centers, function):
        memberships[chunk.indices] = chunk.memberships
    if isinstance(block, MissingValueBlock) and block.complete is not None:
        memberships[block.complete_rows] = compute_memberships(block.complete, centers, function)
    return memberships


@compute_memberships.register
def _compute_dense_memberships(block: DenseBlock, centers: Array, function: MembershipFunction) -> Array:
    outputs = _NO_OUTPUTS._replace(memberships=np.empty((block.n_rows, len(centers))))
    _run_kernel(block, centers, function, *partition_rows(block.n_rows), outputs)
    return outputs.memberships


@singledispatch
def compute_partition_sums(block: Block, centers: Array, function: MembershipFunction) -> np.ndarray:
    """The weighted sums over rows and clusters of u, u^2, -u ln u and u^2 d^2."""
    if block.is_gpu:
        from cumulo.fuzzy import gpu_passes

        return gpu_passes.compute_partition_sums(block, centers, function)
    sums = np.zeros(4)
    for _, _, weights, squared_distances, u in _iterate_chunks(block, centers, function):
        terms = u, u * u, -u * np.log(u + (u == 0)), u * u * squared_distances
        sums += [(term * weights).sum() for term in terms]
    if isinstance(block, MissingValueBlock) and block.complete is not None:
        sums += compute_partition_sums(block.complete, centers, function)
    return sums


@compute_partition_sums.register
def _compute_dense_partition_sums(
    block: DenseBlock, centers: Array, function: MembershipFunction
) -> np.ndarray:
    part_count, part_rows = partition_rows(block.n_rows)
    outputs = _NO_OUTPUTS._replace(partition_sums=np.zeros((part_count, 3)))
    _run_kernel(block, centers, function, part_count, part_rows, outputs)
    total_weight = block.n_rows if block.weights is None else block.weights.sum()
    return np.append(total_weight, outputs.partition_sums.sum(0) * (1, math.log(2), 1))


def _run_kernel(
    block: DenseBlock,
    centers: np.ndarray,
    function: MembershipFunction,
    part_count: int,
    part_rows: int,
    outputs: Outputs,
) -> None:
    k, d = centers.shape
    parameters = FuzzyParameters(
        pad_to_band(centers), np.zeros(d), k, float(function.m), float(function.temperature or 0)
    )
    estimated_ns = block.n_rows * (k * (d / 16 + (0.5 if function.m == 2 else 1.5)) + d / 2)
    arguments = part_rows, block.values, get_kernel_weights(block), parameters, outputs
    workspace = Workspace(*allocate_panels(d, k, k, k, 1))
    threads.run_parallel(run_fuzzy_pass, part_count, estimated_ns, *arguments, workspace=workspace)
