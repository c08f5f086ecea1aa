"""Operations that work on any kind of block, and the functions that run them on all rows."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from cumulo.core.rows import MAX_DENSE_VALUES, Array, Block, ClusterStats, Rows, Sample


def compute_cluster_stats(centers: Array, block: Block) -> ClusterStats:
    return block.compute_cluster_stats(centers)


def compute_magnitude(rows: Rows) -> float:
    """Approximately the largest absolute value. Raises `InputError` for a NaN or an infinity."""
    return rows.reduce(methodcaller("compute_magnitude"), max)


def compute_column_range(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each column's minimum and maximum."""
    return rows.reduce(
        methodcaller("compute_column_range"), lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1]))
    )


def compute_inertia(rows: Rows, centers: Array) -> float:
    """The weighted sum of squared distances to the nearest centre, recomputed in float64."""
    return rows.reduce(methodcaller("compute_inertia", centers))


def compute_weights_and_inertia(rows: Rows, centers: Array) -> tuple[np.ndarray, float]:
    """Each cluster's weight and the total inertia, in one pass that creates no cache."""
    totals = rows.reduce(partial(compute_block_weights_and_inertia, centers))
    return totals[:-1], float(totals[-1])


def compute_block_weights_and_inertia(centers: Array, block: Block) -> np.ndarray:
    labels, squared_distances = block.find_nearest(centers)
    weights = block.sum_weights_by_label(labels, len(centers))
    return np.append(weights, block.compute_weighted_sum(squared_distances))


def compute_total_weight(rows: Rows) -> float:
    return rows.reduce(_compute_block_weight)


def _compute_block_weight(block: Block) -> float:
    return float(block.n_rows if block.weights is None else block.weights.sum())


def take_rows(rows: Rows, indices: np.ndarray) -> np.ndarray:
    """The rows at `indices`, in that order, as a dense float64 array."""
    order = np.argsort(indices, kind="stable")
    values = np.empty((len(indices), rows.n_columns))
    values[order] = rows.reduce(partial(_take_block_rows, indices[order]), _concatenate_pair)
    return values


def _take_block_rows(sorted_indices: np.ndarray, block: Block) -> np.ndarray:
    start, stop = np.searchsorted(sorted_indices, [block.first_row, block.first_row + block.n_rows])
    return block.take_rows(block.to_device(sorted_indices[start:stop] - block.first_row))


def _concatenate_pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.concatenate([first, second])


def compute_partition_means(rows: Rows, labels: np.ndarray, k: int) -> np.ndarray:
    """The weighted mean of each label from 0 to k - 1. A label of zero weight gets the overall mean."""
    totals = rows.reduce(partial(_sum_block_by_label, labels, k))
    totals[totals[:, -1] == 0] = totals.sum(0)
    return totals[:k, :-1] / totals[:k, -1:]


def _sum_block_by_label(labels: np.ndarray, k: int, block: Block) -> np.ndarray:
    """Shape (k + 1, d + 1): each label's weighted sums, then its weight. The last row is for label -1."""
    totals = np.zeros((k + 1, block.n_columns + 1))
    weights = np.ones(block.n_rows) if block.weights is None else block.to_host(block.weights)
    stride = 1 + MAX_DENSE_VALUES // block.n_columns
    for start in range(0, block.n_rows, stride):
        indices = np.arange(start, min(start + stride, block.n_rows))
        values = np.column_stack([block.take_rows(block.to_device(indices)), np.ones(len(indices))])
        np.add.at(totals, labels[block.first_row + indices], values * weights[indices, None])
    return totals


class FarthestRows(NamedTuple):
    """Each cluster's row of positive weight that is farthest from its centre."""

    squared_distances: Array  # (k,): 0 if all of the cluster's rows coincide with the centre
    values: Array  # (k, d)


def find_farthest_rows(rows: Rows, centers: Array) -> FarthestRows:
    return rows.reduce(partial(_find_block_farthest_rows, centers), _merge_farthest_rows)


def _find_block_farthest_rows(centers: Array, block: Block) -> FarthestRows:
    labels, squared_distances = block.find_nearest(centers)
    if block.weights is not None:
        squared_distances *= block.weights > 0
    indices = block.find_farthest_indices(labels, squared_distances, len(centers))
    is_member = labels[indices] == block.to_device(np.arange(len(centers)))
    return FarthestRows(squared_distances[indices] * is_member, block.gather_rows(indices))


def _merge_farthest_rows(first: FarthestRows, second: FarthestRows) -> FarthestRows:
    is_farther = (second.squared_distances > first.squared_distances)[:, None]
    values = first.values * ~is_farther + second.values * is_farther  # exact, in NumPy and in PyTorch
    return FarthestRows(first.squared_distances.clip(min=second.squared_distances), values)


class SamplingRates(NamedTuple):
    """A row's expected draw count: `weight * (per_squared_distance * squared distance + per_cluster[label])`.

    Without `centers`, every row has label 0 and distance 0.
    """

    per_cluster: np.ndarray
    offsets: dict[int, float]  # by a block's `first_row`: the expected draw count of all earlier rows
    per_squared_distance: float = 0.0
    centers: Array | None = None


def map_blocks(rows: Rows, operation: Callable[[Block], Any]) -> tuple[list[int], np.ndarray]:
    """Each block's `first_row`, and the stacked results of `operation`."""
    first_rows, results = zip(*rows.reduce(partial(_pair_with_first_row, operation)), strict=True)
    return list(first_rows), np.array(results)


def _pair_with_first_row(operation: Callable[[Block], Any], block: Block) -> list[tuple[int, Any]]:
    return [(block.first_row, operation(block))]


def compute_offsets(first_rows: list[int], expected_counts: np.ndarray) -> dict[int, float]:
    return dict(zip(first_rows, accumulate(expected_counts.tolist(), initial=0.0), strict=False))


def compute_uniform_rates(rows: Rows, size: float) -> SamplingRates:
    """The rates of a sample of about `size` rows, drawn by weight."""
    first_rows, weights = map_blocks(rows, _compute_block_weight)
    rate = size / weights.sum()
    return SamplingRates(np.array([rate]), compute_offsets(first_rows, rate * weights))


def sample_rows(rows: Rows, rates: SamplingRates, seed: int, *, keep_missing: bool = False) -> Sample:
    """A stratified importance sample, weighted so that its sums are unbiased estimates for all rows.

    One draw falls in each unit interval of the cumulative expected counts, so a row whose expected count
    is 2 or more is always drawn. A row that is drawn twice appears once. The intervals and their random
    numbers continue from block to block, so the sample does not depend on the blocks.
    """
    return rows.reduce(partial(_sample_block, rates, seed, keep_missing), Sample.concatenate)


def _sample_block(rates: SamplingRates, seed: int, keep_missing: bool, block: Block) -> Sample:
    indices, weights = draw_indices(block, rates, seed)
    return Sample(block.take_raw_rows(indices) if keep_missing else block.take_rows(indices), weights)


def draw_indices(block: Block, rates: SamplingRates, seed: int) -> tuple[Array, np.ndarray]:
    """The indices, on the block's device, and the weights of one block's part of `sample_rows`."""
    first_interval, fraction = divmod(rates.offsets[block.first_row], 1)
    rng = np.random.Generator(np.random.PCG64([seed, 0]).advance(int(first_interval)))
    uniform_rate = float(rates.per_cluster[0])
    if rates.centers is None:
        row_rates = None
        expected_counts = None if block.weights is None else block.weights * uniform_rate
    else:
        labels, row_rates = block.find_nearest(rates.centers)
        row_rates *= rates.per_squared_distance
        row_rates += block.to_device(rates.per_cluster)[labels]
        expected_counts = row_rates if block.weights is None else row_rates * block.weights

    cumulative = None if expected_counts is None else block.compute_cumulative_sum(expected_counts)
    total = block.n_rows * uniform_rate if cumulative is None else float(cumulative[-1:].sum())
    interval_count = int(np.ceil(fraction + total))
    draws = np.arange(interval_count) + rng.random(interval_count) - fraction
    draws = draws[(draws >= 0) & (draws < total)]
    if cumulative is None:
        drawn = np.minimum(draws / uniform_rate, block.n_rows - 1).astype(np.int64)
    else:
        drawn = block.to_host(block.search_sorted(cumulative, block.to_device(draws)))

    host_indices, counts = np.unique(drawn, return_counts=True)
    indices = block.to_device(host_indices)
    weights = counts / (uniform_rate if row_rates is None else block.to_host(row_rates[indices]))
    return indices, weights


def collect_weighted_rows(rows: Rows, *, keep_missing: bool = False) -> Sample:
    """Every row of positive weight, dense and in this process."""
    return rows.reduce(partial(_collect_block_weighted_rows, keep_missing), Sample.concatenate)


def _collect_block_weighted_rows(keep_missing: bool, block: Block) -> Sample:
    weights = np.ones(block.n_rows) if block.weights is None else block.to_host(block.weights)
    indices = np.flatnonzero(weights)
    take = block.take_raw_rows if keep_missing else block.take_rows
    return Sample(take(block.to_device(indices)), weights[indices])
