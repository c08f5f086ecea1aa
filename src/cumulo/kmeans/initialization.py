"""Initial centres: greedy k-means++ (Arthur and Vassilvitskii, 2007) and the classic alternatives."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulo.blocks.dispatch import copy_to_host, make_subset_block
from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import Block, MemoryRows, Rows
from cumulo.kmeans.acceleration import accelerate_loop
from cumulo.kmeans.lloyd import Iteration, Loop
from cumulo.kmeans.metric import ScaledRows

RANDOM_INITS = ("k-means++", "random", "uniform", "partition", "hierarchical")
# Scaled centres are clipped to keep squared distances finite. A centre this far out has no rows either way.
_MAX_CENTER_MAGNITUDE = 1e140
_HIERARCHY_ITERATIONS, _HIERARCHY_TOLERANCE = 5, 1e-3  # benchmarks/embeddings.py


@dataclass(frozen=True, eq=False)
class ChosenRows:
    """Start from the rows at these 0-based indices."""

    indices: Any


@dataclass(frozen=True, eq=False)
class Partition:
    """Start from the means of these groups: one label per row, from 0 to k - 1, or -1 for no group."""

    labels: Any


def resolve_given_centers(scaled: ScaledRows, k: int, init: Any) -> np.ndarray | None:
    """The scaled host centres of a deterministic `init`, or None for one of the `RANDOM_INITS`."""
    if isinstance(init, Partition):
        return _compute_partition_centers(scaled.rows, k, init.labels)
    if isinstance(init, ChosenRows):
        return _take_chosen_rows(scaled.rows, k, init.indices)
    if not isinstance(init, str):
        with np.errstate(over="ignore"):
            centers = validate_centers(init, k, scaled.rows.n_columns) * scaled.factor
        return centers.clip(-_MAX_CENTER_MAGNITUDE, _MAX_CENTER_MAGNITUDE)
    if init == "first":
        return operations.take_rows(scaled.rows, np.arange(k))
    if init not in RANDOM_INITS:
        raise InputError(
            f"init must be {', '.join(RANDOM_INITS)}, first or an array of centres, got {init!r}."
        )
    return None


def validate_centers(centers: Any, k: int, n_columns: int) -> np.ndarray:
    """A float64 copy of `centers`, which must be finite and have shape (k, n_columns)."""
    validated = np.array(copy_to_host(centers), np.float64, order="C")
    if validated.shape != (k, n_columns):
        expected = f"features of the data {n_columns}" if validated.shape[:1] == (k,) else f"clusters {k}"
        raise InputError(
            f"The shape of the initial centers {validated.shape} does not match the number of {expected}. "
            f"init must have shape ({k}, {n_columns})."
        )
    if not np.isfinite(validated).all():
        raise InputError("The initial centers contain NaN or infinity. init must be finite.")
    return validated


def init_centers(block: Block, k: int, init: str, rng: np.random.Generator) -> np.ndarray:
    """Draw centres by one of the `RANDOM_INITS`. If a coreset has fewer than k rows, they repeat."""
    if block.n_rows < k:
        indices = np.arange(k) % block.n_rows
    elif init == "uniform":
        return rng.uniform(*block.compute_column_range(), (k, block.n_columns))
    elif init == "partition":
        return operations.compute_partition_means(MemoryRows(block), rng.permutation(block.n_rows) % k, k)
    elif init == "hierarchical":
        return _init_hierarchically(block, k, rng)
    elif init == "k-means++":
        indices = select_greedy_rows(block, k, rng)
    elif block.weights is None:
        indices = rng.choice(block.n_rows, k, replace=False)
    else:
        # The k smallest of exponential variates divided by the weights are a weighted sample without
        # replacement (Efraimidis and Spirakis, 2006).
        with np.errstate(divide="ignore", over="ignore"):
            keys = rng.exponential(size=block.n_rows) / block.to_host(block.weights)
        indices = np.argpartition(keys, k - 1)[:k]
    return block.take_rows(block.to_device(indices))


def select_greedy_rows(
    block: Block, k: int, rng: np.random.Generator, trial_count: int | None = None
) -> np.ndarray:
    """The row indices of greedy k-means++: each is the best of `trial_count` drawn by squared distance."""
    draws = rng.random((k, trial_count or 2 + int(math.log(k))))
    seeder = block.create_seeder()
    seeder.propose_candidates(draws[0, :1])
    indices = [seeder.accept_candidate(0)]
    indices += [seeder.accept_candidate(seeder.propose_candidates(step).argmax()) for step in draws[1:]]
    return np.array([int(index) for index in indices])


def _init_hierarchically(block: Block, k: int, rng: np.random.Generator) -> np.ndarray:
    """Cluster into about sqrt(k) groups, then each group into its part of k: O(sqrt(k)) distances a row."""
    coarse = _run_short_loop(block, math.isqrt(k), rng)
    labels = block.to_host(block.compute_labels(coarse.centers))
    has_weight = np.ones(block.n_rows, bool) if block.weights is None else block.to_host(block.weights) > 0
    sizes = np.bincount(labels[has_weight], minlength=len(coarse.centers))
    if sizes.sum() < k:
        return init_centers(block, k, "random", rng)
    # A group's inertia falls as its centre count to the power -2 / d. Equal marginal gains need these quotas.
    quotas = block.to_host(coarse.stats.inertias) ** (block.n_columns / (block.n_columns + 2))
    centers = []
    members = np.flatnonzero(has_weight)[np.argsort(labels[has_weight], kind="stable")]
    for indices, count in zip(
        np.split(members, sizes.cumsum()[:-1]), _apportion(k, quotas, sizes), strict=True
    ):
        if count:
            indices = block.to_device(indices)
            group = make_subset_block(
                block, indices, None if block.weights is None else block.weights[indices]
            )
            centers.append(group.to_host(_run_short_loop(group, count, rng).centers))
    return np.concatenate(centers)


def _run_short_loop(block: Block, k: int, rng: np.random.Generator) -> Iteration:
    loop = Loop(ScaledRows(MemoryRows(block)), _HIERARCHY_ITERATIONS, _HIERARCHY_TOLERANCE)
    return accelerate_loop(loop).run(init_centers(block, k, "random", rng))


def _apportion(total: int, quotas: np.ndarray, limits: np.ndarray) -> list[int]:
    """Integers up to `limits` that sum to `total`, in proportion to `quotas` (Adams's method).

    Every group with a positive limit gets one before any gets two.
    """
    limits = np.minimum(limits, total)
    groups = np.repeat(np.arange(len(limits)), limits)
    ranks = np.arange(len(groups)) - np.repeat(limits.cumsum() - limits, limits)
    priorities = ranks / np.maximum(quotas / (quotas.max() or 1), 1e-30)[groups]
    return np.bincount(groups[np.argpartition(priorities, total - 1)[:total]], minlength=len(limits)).tolist()


def _take_chosen_rows(rows: Rows, k: int, indices: Any) -> np.ndarray:
    indices = np.asarray(copy_to_host(indices))
    if indices.shape != (k,) or indices.dtype.kind not in "iu":
        raise InputError(f"ChosenRows needs {k} integer row indices to start from, one per cluster.")
    if out_of_range := indices[(indices < 0) | (indices >= rows.n_rows)].tolist():
        raise InputError(
            f"There is no row {out_of_range[0]} to start from: indices must be in [0, {rows.n_rows - 1}]."
        )
    return operations.take_rows(rows, indices.astype(np.int64))


def _compute_partition_centers(rows: Rows, k: int, labels: Any) -> np.ndarray:
    labels = np.asarray(copy_to_host(labels))
    if labels.shape != (rows.n_rows,) or labels.dtype.kind not in "iu":
        raise InputError(f"A starting partition needs an integer label for each of the {rows.n_rows} rows.")
    if not np.array_equal(np.unique(labels[labels != -1]), np.arange(k)):
        raise InputError(f"A starting partition into {k} clusters must use each label from 0 to {k - 1}.")
    return operations.compute_partition_means(rows, labels.astype(np.int64), k)
