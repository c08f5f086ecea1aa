"""Discriminant analysis's operations on a block of any type."""

import operator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import numpy as np

from cumulo.blocks.dense.assignment import NO_WEIGHTS
from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dense.partitions import (
    concatenate_chunks,
    get_kernel_weights,
    iterate_dense_chunks,
    partition_rows,
)
from cumulo.core.errors import InputError
from cumulo.core.rows import Block, Rows
from cumulo.kernels.cpu.discriminant import (
    Downdate,
    Geometry,
    Outputs,
    RowOrder,
    Workspace,
    add_moments,
    classify_panels,
)
from cumulo.kernels.cpu.panels import PANEL_ROWS, allocate_panels, round_up_to_band
from cumulo.kernels.jit import threads

_NO_GROUPS = np.empty(0, np.intp)
# A row's key is its group in the top 16 bits, and a hash of its values in these.
_HASH_BITS = 48


@dataclass(slots=True)
class Moments:
    """Each group's size, mean and scatter. The moments of blocks add up (Chan, Golub and LeVeque, 1979)."""

    counts: np.ndarray  # (groups,): rows with positive weight
    weights: np.ndarray  # (groups,)
    means: np.ndarray  # (groups, d): 0 for an empty group
    squares: np.ndarray  # (groups, d): weighted sums of squares about the means
    scatters: np.ndarray  # (groups, d, d), or (1, d, d) if pooled: weighted products about the means
    scales: np.ndarray | None = None  # (d,): the powers of two that the columns were multiplied by

    @property
    def units(self) -> np.ndarray | float:
        return 1.0 if self.scales is None else self.scales

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        return compute_degrees_of_freedom(self.counts, self.weights)

    def compute_pooled_covariance(self) -> np.ndarray:
        return self.scatters.sum(0) / self.degrees_of_freedom.sum()

    def fill_empty_means(self) -> np.ndarray:
        """The means, with the largest group's in place of an empty group's."""
        if self.counts.all():
            return self.means
        return np.where(self.counts[:, None], self.means, self.means[self.counts.argmax()])

    def __add__(self, other: Self) -> Self:
        weights = self.weights + other.weights
        fractions = other.weights / np.where(weights > 0, weights, 1)
        differences, factors = other.means - self.means, self.weights * fractions
        between = _compute_outer_products(differences, factors, len(self.scatters) == 1)
        return type(self)(
            self.counts + other.counts,
            weights,
            self.means + differences * fractions[:, None],
            self.squares + other.squares + differences**2 * factors[:, None],
            self.scatters + other.scatters + between,
            self.scales,
        )


def compute_degrees_of_freedom(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each group's degrees of freedom. Weights count as repeats, or as fractions if they average below 1."""
    return weights - np.minimum(1, weights / np.maximum(counts, 1))


def _compute_outer_products(vectors: np.ndarray, weights: np.ndarray, pooled: bool) -> np.ndarray:
    weighted = vectors * weights[:, None]
    return (weighted.T @ vectors)[None] if pooled else weighted[:, :, None] * vectors[:, None, :]


def compute_moments(
    block: Block,
    n_groups: int,
    pooled: bool,
    scales: np.ndarray | None = None,
    excluded: np.ndarray | None = None,
) -> Moments:
    """The moments of the rows multiplied by `scales`, skipping the row indices in `excluded`.

    A NaN, an infinity or an overflow propagates to the result.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        chunks = (_scale_and_mask(chunk, scales, excluded) for chunk in iterate_dense_chunks(block))
        moments = reduce(operator.add, (_compute_dense_moments(chunk, n_groups, pooled) for chunk in chunks))
    moments.scales = scales
    return moments


def _scale_and_mask(block: DenseBlock, scales: np.ndarray | None, excluded: np.ndarray | None) -> DenseBlock:
    if scales is None and excluded is None:
        return block
    weights = block.weights
    if excluded is not None:
        kept = np.isin(get_row_indices(block), excluded, invert=True)
        weights = kept * (1.0 if weights is None else weights)
    return DenseBlock(block.values if scales is None else block.values * scales, weights, block.groups)


def _compute_dense_moments(block: DenseBlock, n_groups: int, pooled: bool) -> Moments:
    d, width = block.n_columns, round_up_to_band(block.n_columns + 1)
    row_order, counts = _sort_by_group(block, n_groups)
    parts, part_rows = partition_rows(block.n_rows, width * width)
    products = np.zeros((parts if pooled else parts + n_groups, width, width))
    sums, weights = np.zeros((parts + n_groups, 2 * d + 1)), get_kernel_weights(block)

    arguments = part_rows, block.values, weights, row_order, products, sums, pooled
    (panel,) = allocate_panels(d + 1)
    threads.run_parallel(add_moments, parts, block.n_rows * (d * d / 50 + d), *arguments, workspace=panel)

    if parts > 1:
        # A group's entries end where the next group's start. Unused entries are zero.
        offsets = np.arange(n_groups)
        offsets[1:] += np.minimum(row_order.ends[:-1] // part_rows, parts - 1)
        sums = np.add.reduceat(sums, offsets)
        products = products.sum(0)[None] if pooled else np.add.reduceat(products, offsets)
    group_weights = sums[:n_groups, d]
    differences = sums[:n_groups, :d] / np.where(counts, group_weights, 1)[:, None]
    lower = products[:n_groups, :d, :d] - _compute_outer_products(differences, group_weights, pooled)
    scatters = np.where(np.tri(d, dtype=bool), lower, lower.mT)
    means = np.where(counts[:, None], row_order.origins + differences, 0)
    squares = sums[:n_groups, d + 1 :] - differences**2 * group_weights[:, None]
    return Moments(counts, group_weights, means, squares, scatters)


def _sort_by_group(block: DenseBlock, n_groups: int) -> tuple[RowOrder, np.ndarray]:
    """The row indices sorted by group, and each group's count of rows with positive weight.

    Sums are taken about each group's heaviest row, which can't lie many standard deviations from the
    mean, and about which a constant column is exactly 0.
    """
    groups = get_groups(block)
    sizes = np.bincount(groups, minlength=n_groups)
    if len(sizes) > n_groups:
        raise InputError(f"A row is in group {len(sizes) - 1}, but the groups end at {n_groups - 1}.")
    # NumPy sorts 16-bit keys in linear time.
    order = groups.astype(np.uint16).argsort(kind="stable")
    ends = sizes.cumsum()
    if block.weights is None:
        counts, anchors = sizes, order[ends - 1]
    else:
        counts = np.bincount(groups[block.weights > 0], minlength=n_groups)
        members = np.split(order, ends[:-1])
        anchors = np.array([rows[block.weights[rows].argmax()] if len(rows) else 0 for rows in members])
    return RowOrder(order, ends, block.values[anchors].astype(float)), counts


def get_groups(block: Block) -> np.ndarray:
    if block.groups is None:
        raise InputError("Discriminant analysis needs each row's group.")
    return np.require(block.to_host(block.groups), np.intp, ["C", "W"])


def get_row_indices(block: Block) -> np.ndarray:
    return np.arange(block.first_row, block.first_row + block.n_rows)


def count_distinct_rows(rows: Rows, counts: np.ndarray, excluded: np.ndarray | None = None) -> np.ndarray:
    """Each group's number of distinct rows with positive weight, or its entry of `counts` if that is many.

    Duplicates add nothing to the rank of a covariance. Counting stops once the rank can be full.
    """
    limit = rows.n_columns + 2
    keys = rows.reduce(partial(_hash_rows, limit, excluded), partial(_merge_keys, limit))
    distinct = np.bincount(keys.view(np.int64) >> _HASH_BITS, minlength=len(counts))
    return np.where(distinct < limit, distinct, counts)


def _hash_rows(limit: int, excluded: np.ndarray | None, block: Block) -> np.ndarray:
    multipliers = np.random.default_rng(0).integers(1 << 63, size=block.n_columns, dtype=np.uint64) * 2 + 1
    keys = np.empty(0, np.uint64)
    for chunk in iterate_dense_chunks(block):
        weights, hashes = _scale_and_mask(chunk, None, excluded).weights, np.empty(chunk.n_rows, np.uint64)
        step = 1 + (1 << 16) // chunk.n_columns
        for start in range(0, chunk.n_rows, step):
            bits = chunk.values[start : start + step].astype(np.float64).view(np.uint64)
            # Round numbers differ only in their high bits, which a product would overflow.
            hashes[start : start + step] = (bits ^ bits >> 32) @ multipliers
        hashes >>= 64 - _HASH_BITS
        hashes |= get_groups(chunk).view(np.uint64) << np.uint64(_HASH_BITS)
        keys = _merge_keys(limit, keys, hashes if weights is None else hashes[weights > 0])
    return keys


def _merge_keys(limit: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smallest `limit` distinct keys of each group."""
    keys = np.sort(np.concatenate([first, second]))
    keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
    groups = keys >> _HASH_BITS
    return np.concatenate([keys[:limit], keys[limit:][groups[limit:] != groups[:-limit]]])


_EMPTY = np.empty(0)
NO_DOWNDATE = Downdate(_NO_GROUPS, NO_WEIGHTS, _EMPTY, _EMPTY, _EMPTY, _EMPTY, np.empty((0, 0)))


def classify_block(
    block: Block,
    geometry: Geometry,
    *,
    squared_distances: bool = False,
    probabilities: bool = False,
    downdate: Downdate | None = None,
) -> Outputs:
    """Each row's label, and the requested arrays, in NumPy. The label is -1 if no distance is finite."""
    chunks = [
        _classify_dense(chunk, geometry, squared_distances, probabilities, downdate)
        for chunk in iterate_dense_chunks(block)
    ]
    return Outputs(*(concatenate_chunks(list(arrays)) for arrays in zip(*chunks, strict=True)))


def _classify_dense(
    block: DenseBlock,
    geometry: Geometry,
    squared_distances: bool,
    probabilities: bool,
    downdate: Downdate | None,
) -> Outputs:
    n, d, groups = block.n_rows, block.n_columns, len(geometry.offsets)
    out = Outputs.allocate(n, groups, squared_distances, probabilities)
    block_downdate = NO_DOWNDATE
    if downdate is not None:
        block_downdate = downdate._replace(groups=get_groups(block), weights=get_kernel_weights(block))

    workspace = Workspace(*allocate_panels(d, geometry.maps.shape[1], groups, groups))
    arguments = block.values, geometry, block_downdate, out
    estimated_ns = n * (geometry.maps.size / 40 + d + 2 * groups)
    threads.run_parallel(classify_panels, -(-n // PANEL_ROWS), estimated_ns, *arguments, workspace=workspace)
    return out
