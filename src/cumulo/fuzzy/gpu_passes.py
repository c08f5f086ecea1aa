"""Fuzzy k-means' operations on a GPU, a batch of rows at a time."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import torch

from cumulo.blocks.gpu.block import GpuBlock, compute_distance_matrix
from cumulo.blocks.gpu.devices import on_device
from cumulo.core.rows import ClusterStats
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kernels.gpu.fuzzy import convert_distances
from cumulo.kernels.gpu.launch import Launch, count_programs
from cumulo.kernels.gpu.matrix import Matrix

_BATCH_VALUES = 1 << 25  # in a temporary array
_TILE_ROWS = 256
_SPLIT_ROWS = 1024  # rows in one of the matrix products that run side by side


@on_device
def compute_cluster_stats(block: Any, centers: torch.Tensor, function: MembershipFunction) -> ClusterStats:
    parameters = _pack_parameters(function, centers)
    batch_stats = (
        _compute_batch_stats(*batch, centers, function, parameters)
        for batch in _iterate_batches(block, len(centers))
    )
    return reduce(operator.add, batch_stats)


def _compute_batch_stats(
    values: torch.Tensor,
    weights: torch.Tensor | None,
    centers: torch.Tensor,
    function: MembershipFunction,
    parameters: torch.Tensor,
) -> ClusterStats:
    membership_weights = compute_distance_matrix(Matrix.from_tensor(values), centers)
    totals = centers.new_empty((-(-len(values) // _TILE_ROWS), 2, len(centers)))
    _convert_distances(membership_weights, function, parameters, weights, totals)
    # One product with so long an inner side would leave most of the device idle.
    split_rows = max(_SPLIT_ROWS, min(centers.shape))
    rows, whole = values.to(torch.float64), len(values) // split_rows * split_rows
    left, right = (
        side[:whole].unflatten(0, (whole // split_rows, split_rows)) for side in (membership_weights.T, rows)
    )
    sums = torch.bmm(left.mT, right).sum(0) + membership_weights[:, whole:] @ rows[whole:]
    return ClusterStats(sums, *totals.sum(0))


@on_device
def compute_memberships(block: Any, centers: torch.Tensor, function: MembershipFunction) -> torch.Tensor:
    return _convert_distances(
        block.compute_squared_distances(centers).T, function, _pack_parameters(function, centers)
    ).T


@on_device
def compute_partition_sums(block: Any, centers: torch.Tensor, function: MembershipFunction) -> np.ndarray:
    total, parameters = centers.new_zeros(4), _pack_parameters(function, centers)
    for values, weights in _iterate_batches(block, len(centers)):
        squared_distances = compute_distance_matrix(Matrix.from_tensor(values), centers)
        memberships = _convert_distances(squared_distances.clone(), function, parameters)
        squares = memberships * memberships
        terms = (
            term.sum(0) for term in (squares, torch.special.entr(memberships), squares * squared_distances)
        )
        per_row = torch.stack([squared_distances.new_ones(len(values)), *terms])
        total += (per_row if weights is None else per_row * weights).sum(1)
    return block.to_host(total)


def _iterate_batches(block: GpuBlock, k: int) -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
    """The values and weights of successive batches of rows."""
    size = max(1, _BATCH_VALUES // max(k, block.n_columns) // 16) * 16
    for start in range(0, block.n_rows, size):
        batch = slice(start, start + size)
        yield block.gather_rows(batch), None if block.weights is None else block.weights[batch]


def _pack_parameters(function: MembershipFunction, centers: torch.Tensor) -> torch.Tensor:
    """The function's numbers as a tensor, since Triton would round plain arguments to float32."""
    return centers.new_tensor([function.m, function.temperature or 1])


def _convert_distances(
    squared_distances: torch.Tensor,
    function: MembershipFunction,
    parameters: torch.Tensor,
    weights: torch.Tensor | None = None,
    totals: torch.Tensor | None = None,
) -> torch.Tensor:
    k, n_rows = squared_distances.shape
    name = "square" if function.m == 2 else function.membership
    count = count_programs(squared_distances.device, n_rows, _TILE_ROWS)
    Launch(
        convert_distances,
        count,
        squared_distances,
        n_rows,
        k,
        weights,
        parameters,
        totals,
        RULE=name,
        ROWS=_TILE_ROWS,
        CENTERS=4,
    )()
    return squared_distances
