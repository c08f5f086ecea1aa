"""Rousseeuw's silhouette (1987): how much nearer a row is to its own cluster than to the next."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from cumulo.blocks.dispatch import make_block
from cumulo.core.devices import is_on_gpu
from cumulo.core.errors import InputError
from cumulo.core.random_state import resolve_seed
from cumulo.core.rows import Block, MemoryRows
from cumulo.silhouette import passes
from cumulo.storage.sources import to_rows

_METRICS = {"euclidean": "euclidean", "l2": "euclidean", "sqeuclidean": "sqeuclidean", "cosine": "cosine"}
# Each sampled row is compared with a larger sample, so that the second sampling error is negligible.
_COMPARED_PER_SAMPLED = 10
_MIN_COMPARED = 20_000


class Estimate(NamedTuple):
    value: float
    standard_error: float


def silhouette_samples(
    X: Any, labels: Any, *, metric: str = "euclidean", sample_weight: Any = None, device: str = "auto"
) -> Any:
    """Each row's exact silhouette, from -1 (nearer another cluster) to 1 (far from all others).

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (rows, columns)
    labels : (rows,) numbers or text. A row alone in its cluster scores 0.
    metric : "euclidean", which takes time quadratic in the rows, or "sqeuclidean" or "cosine" (linear).
    sample_weight : (rows,), optional. An integer weight acts as that many copies of the row.
    device : where to compute, as for `KMeans`.
    """
    block, codes = _validate_input(X, labels, metric, sample_weight, device)
    scores = compute_silhouettes(block, codes, _METRICS[metric])
    return block.to_device(scores) if is_on_gpu(X) else scores


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    device: str = "auto",
) -> float:
    """The weighted mean of `silhouette_samples`, which describes the other parameters.

    With `sample_size`, a Euclidean score is estimated from about that many rows, drawn within each
    cluster and seeded by `random_state`. The other metrics take linear time, and stay exact.
    """
    if sample_size is not None and (not isinstance(sample_size, Integral) or sample_size < 1):
        raise InputError(f"sample_size must be an integer >= 1 or None, got {sample_size!r}.")
    block, codes = _validate_input(X, labels, metric, sample_weight, device)
    if sample_size is None or sample_size >= block.n_rows or _METRICS[metric] != "euclidean":
        return compute_mean_silhouette(block, codes, _METRICS[metric])
    rng = np.random.default_rng(resolve_seed(random_state))
    return estimate_silhouette(block, codes, sample_size, rng).value


def _validate_input(X: Any, labels: Any, metric: str, weights: Any, device: str) -> tuple[Block, np.ndarray]:
    """The rows as a block, and their labels encoded from 0."""
    if not isinstance(metric, str) or metric not in _METRICS:
        raise InputError(f'metric must be "euclidean", "sqeuclidean" or "cosine", got {metric!r}.')
    rows = to_rows(X, weights, device=device)
    if not isinstance(rows, MemoryRows):
        raise InputError(
            "A silhouette compares rows in pairs, so they must be in memory. Load them, or call choose_k, "
            "which estimates silhouettes for data of any size."
        )
    labels = np.asarray(labels.tolist() if is_on_gpu(labels) else labels)
    if labels.shape not in ((rows.n_rows,), (rows.n_rows, 1)):
        raise InputError(f"X has {rows.n_rows} rows but labels has shape {labels.shape}. Give one per row.")
    try:
        names, codes = np.unique(labels.ravel(), return_inverse=True)
        missing = np.flatnonzero(names != names)
    except TypeError as error:
        raise InputError(
            "labels has missing values or mixes text with numbers. Give every row one label."
        ) from error
    if len(missing):
        row = np.argmax(codes == missing[0])
        raise InputError(f"labels[{row}] is missing. Label that row, or exclude it.")
    weights = passes.get_host_weights(rows.block)
    cluster_count, copies = np.count_nonzero(np.bincount(codes, weights)), np.ceil(weights).sum()
    if not 2 <= cluster_count < copies:
        raise InputError(
            f"Number of labels is {cluster_count}. A silhouette needs from 2 to n_samples - 1 clusters."
        )
    return rows.block, codes


def compute_mean_silhouette(block: Block, labels: np.ndarray, metric: str) -> float:
    return float(
        np.average(compute_silhouettes(block, labels, metric), weights=passes.get_host_weights(block))
    )


def compute_silhouettes(block: Block, labels: np.ndarray, metric: str) -> np.ndarray:
    """Each row's exact silhouette, for labels from 0 of which at least two have positive weight."""
    block, weights, k = _rescale_block(block), passes.get_host_weights(block), int(labels.max()) + 1
    self_weights = np.minimum(weights, 1)
    if metric == "euclidean":
        own_totals, nearest_means = passes.sum_pair_distances(block, labels, k)
    elif metric == "sqeuclidean":
        own_totals, nearest_means = passes.sum_squared_pair_distances(block, labels, k)
    else:
        # At unit length the squared distance is twice the cosine distance. A row of zeros is orthogonal
        # to every other row, as in scikit-learn, so an offset of 1 replaces its squared norm.
        block = block.normalize_rows()
        offsets = passes.find_zero_rows(block).astype(np.float64)
        own_totals, nearest_means = passes.sum_squared_pair_distances(block, labels, k, offsets)
        own_totals -= 2 * offsets * self_weights
    return _combine_distances(own_totals, np.bincount(labels, weights)[labels] - self_weights, nearest_means)


def _combine_distances(
    own_totals: np.ndarray, peer_weights: np.ndarray, nearest_means: np.ndarray
) -> np.ndarray:
    """`own_totals` sums the distances to the cluster's other rows, which weigh `peer_weights` in total."""
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = own_totals / peer_weights
        scores = (nearest_means - mean) / np.maximum(mean, nearest_means)
    return np.where((peer_weights > 0) & np.isfinite(scores), scores, 0.0)


def _rescale_block(block: Block) -> Block:
    """The rows, in units whose squares neither overflow nor underflow. Silhouettes are scale-invariant."""
    exponent = math.frexp(block.compute_magnitude())[1]
    return block if abs(exponent) < 200 else block.scale_rows(2.0 ** min(-exponent, 1000))


def estimate_silhouette(block: Block, labels: np.ndarray, size: int, rng: np.random.Generator) -> Estimate:
    """The mean Euclidean silhouette, from about `size` rows drawn within each cluster."""
    rows, sampling_weights, scores, is_random = _score_sample(block, labels, size, rng)
    clusters, sampling_weights = labels[rows], sampling_weights / sampling_weights.sum()
    counts, totals = np.bincount(clusters)[clusters], np.bincount(clusters, sampling_weights)[clusters]
    deviations = scores - np.bincount(clusters, sampling_weights * scores)[clusters] / totals
    variances = (sampling_weights * deviations) ** 2 * counts / np.maximum(counts - 1, 1)
    return Estimate(float((sampling_weights * scores).sum()), math.sqrt(variances[is_random].sum()))


def sample_silhouettes(
    values: Any, labels: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of about `size` rows, drawn within each cluster, and their Euclidean silhouettes."""
    rows, _, scores, _ = _score_sample(make_block(values, device="cpu"), labels, size, rng)
    return rows, scores


def _score_sample(
    block: Block, labels: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Row indices, sampling weights, silhouettes, and whether each row's inclusion was random."""
    block = _rescale_block(block)
    values, true_weights = passes.get_host_values(block), passes.get_host_weights(block)
    compared_count = max(_COMPARED_PER_SAMPLED * size, _MIN_COMPARED)
    compared, weights, _ = _sample_stratified(labels, true_weights, compared_count, 50, rng)
    labels = labels[compared]
    sampled, sampling_weights, is_random = _sample_stratified(labels, weights, size, 5, rng)
    own_totals, nearest_means = passes.sum_distances_from(values[compared], weights, labels, sampled)

    # The mean distance to the cluster's other compared rows estimates the mean to all its other rows.
    totals, weight = np.bincount(labels, weights)[labels[sampled]], true_weights[compared[sampled]]
    peer_weights = totals - weights[sampled]
    own_totals *= (totals - weight) / np.where(peer_weights > 0, peer_weights, 1)
    return (
        compared[sampled],
        sampling_weights,
        _combine_distances(own_totals, totals - np.minimum(weight, 1), nearest_means),
        is_random,
    )


def _sample_stratified(
    labels: np.ndarray, weights: np.ndarray, size: int, min_per_cluster: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample `size` rows, stratified by cluster and proportional to weight, with `min_per_cluster` each.

    Returns row indices, sampling weights, and whether each row's inclusion was random.
    """
    totals, counts = np.bincount(labels, weights), np.bincount(labels, weights > 0)
    quotas = np.maximum(min_per_cluster, np.ceil(size * totals / totals.sum()))
    is_complete = ((quotas >= counts) | (size >= len(labels)))[labels]
    rates = np.where(
        is_complete, weights > 0, weights / np.where(totals > 0, totals, 1)[labels] * quotas[labels]
    )
    if is_complete.all():
        rows = np.flatnonzero(rates)
        return rows, weights[rows], np.zeros(len(rows), dtype=bool)
    # Systematic sampling gives each cluster exactly its quota. The shuffle prevents aliasing with a
    # periodic row order.
    order = rng.permutation(len(labels))
    order = order[passes.argsort_labels(labels[order])]
    draws = np.arange(round(rates.sum())) + rng.uniform(1e-6, 1 - 1e-6)
    rows, multiplicities = np.unique(order[np.searchsorted(rates[order].cumsum(), draws)], return_counts=True)
    return rows, multiplicities * weights[rows] / rates[rows], rates[rows] < 1
