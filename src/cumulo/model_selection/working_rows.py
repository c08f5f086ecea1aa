"""The rows on which values of k are compared: complete, in host memory, and sampled if there are many.

They are built from the distinct rows and their total weights, so repeating a row equals weighting it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dispatch import is_sparse, make_block
from cumulo.core import operations
from cumulo.core.rows import Block, MemoryRows, Rows
from cumulo.kmeans.columns import CompactRows, drop_empty_columns
from cumulo.kmeans.coreset import build_coreset
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.kmeans.imputation import impute_missing
from cumulo.kmeans.metric import ScaledRows
from cumulo.model_selection.jitter import DiscreteColumns, find_discrete_columns
from cumulo.silhouette.passes import find_zero_rows, get_host_values, get_host_weights

# Up to this many values, duplicates are merged before sampling, and sparse rows are made dense.
_MAX_COLLECTED_VALUES = 1_000_000
# A histogram is expanded to about this many observations, or one for each distinct row.
_MAX_HISTOGRAM_ROWS = 3000
# Discrete rows are a histogram if they occupy this fraction of all combinations of levels.
_MIN_OCCUPANCY, _MIN_OCCUPANCY_OF_FEW_ROWS = 0.05, 0.75
# Outside a histogram, a row counts as one more observation for each of these multiples of the median weight.
_MEDIANS_PER_OBSERVATION = 10
# Jitter matters if its variance exceeds this fraction of the inertia of `_FEW_ROWS` clusters.
# Below that, a cluster of one column spans at least 18 levels, which is too many to open a valley.
_MIN_JITTER_FRACTION = 3e-3
# Limits on the number of distinct rows that can each be a group: with any weights, with weights within
# `_MAX_WEIGHT_RATIO` of each other, and as an image's flat colours. Each needs `_MIN_REPEATS` copies.
_VERY_FEW_ROWS, _FEW_ROWS, _MAX_FLAT_COLORS = 5, 10, 32
_MAX_WEIGHT_RATIO, _MIN_REPEATS = 4, 2


@dataclass(frozen=True)
class WorkingRows:
    """Weighted rows in the units of `scaled`, without the empty columns of wide sparse rows."""

    block: Block  # one row for each independent observation
    jittered: Block  # the same with discrete columns made continuous; `block` itself if there are none
    scaled: ScaledRows  # `block`, with the input's metric and factor
    compact: CompactRows | None
    distinct_count: int
    has_exact_groups: bool  # whether the distinct rows are few and repeated, so that each is a group
    is_sample: bool
    is_exact: bool  # whether any centres have the same inertia on `block` as on all rows
    notes: tuple[str, ...]

    @property
    def metric(self) -> str:
        return self.scaled.metric

    def from_input_centers(self, centers: np.ndarray) -> np.ndarray:
        """Convert centres from the input's units and columns."""
        return self.scaled.scale_centers(centers[:, self.compact.columns] if self.compact else centers)

    def to_input_centers(self, centers: np.ndarray) -> np.ndarray:
        """Convert centres to the input's units and columns."""
        return self.scaled.unscale(self.compact.expand_centers(centers) if self.compact else centers)


def build_working_rows(
    scaled: ScaledRows, max_k: int, size: int, rng: np.random.Generator, max_rounding_step: float | None
) -> WorkingRows:
    """Keep about `size` distinct rows, enough for `max_k` clusters. `select_k` describes the rest."""
    compact = drop_empty_columns(scaled.rows)
    values, weights, is_sample = _collect_distinct_rows((compact or scaled).rows, max_k, size, rng)
    notes = []
    if is_sample:
        notes.append(
            f"The table is estimated from a weighted summary of {len(weights):,} of the "
            f"{scaled.rows.n_rows:,} rows. The recommended k was then fitted to all of them."
        )
    if not is_sparse(values) and np.isnan(values.min()):
        values = impute_missing(values, int(rng.integers(2**63)))
        notes.append(
            "Missing values were imputed from similar rows for the table, but not for the final fit."
        )
    if scaled.spherical and 0 < (is_zero := find_zero_rows(make_block(values))).sum() < len(weights):
        values, weights = values[~is_zero], weights[~is_zero]
        notes.append("Rows of zeros have no direction, so the table excludes them.")
    distinct_count = len(weights)
    if is_sparse(values) and distinct_count * values.shape[1] <= _MAX_COLLECTED_VALUES:
        values = values.toarray()

    if is_sparse(values) or scaled.spherical:
        discrete = DiscreteColumns(np.zeros(0), [], np.inf)
    else:
        max_step = None if max_rounding_step is None else max_rounding_step * scaled.factor
        discrete = find_discrete_columns(values, max_step)
    if max_rounding_step is None:
        is_histogram = _is_histogram(discrete, distinct_count)
        has_exact_groups = not is_histogram and _are_repeated_groups(weights)
    else:
        is_histogram, has_exact_groups = True, not discrete and distinct_count <= _MAX_FLAT_COLORS
    indices = np.arange(distinct_count).repeat(counts := _count_observations(weights, is_histogram))
    weights = (weights / counts)[indices]
    jittered = block = make_block(values[indices], None if (weights == 1).all() else weights)
    if discrete and (is_histogram or distinct_count > _FEW_ROWS):
        jittered = _jitter_block(block, discrete, rng)
    return WorkingRows(
        block=block,
        jittered=jittered,
        scaled=replace(scaled, rows=MemoryRows(block)),
        compact=compact,
        distinct_count=distinct_count,
        has_exact_groups=has_exact_groups,
        is_sample=is_sample,
        is_exact=not notes,
        notes=tuple(notes),
    )


def _collect_distinct_rows(
    rows: Rows, max_k: int, size: int, rng: np.random.Generator
) -> tuple[Any, np.ndarray, bool]:
    """Distinct rows of positive weight with NaN for missing values, their weights, and whether sampled."""
    if isinstance(rows, MemoryRows) and is_sparse(getattr(rows.block, "values", None)):
        values, weights = get_host_values(rows.block), get_host_weights(rows.block)
        return *_merge_duplicates(values[weights > 0], weights[weights > 0]), False
    if rows.n_rows <= max(size, min(5 * size, _MAX_COLLECTED_VALUES // rows.n_columns)):
        values, weights = _merge_duplicates(*operations.collect_weighted_rows(rows, keep_missing=True))
        if len(weights) <= size:
            return values, weights, False
    return *_merge_duplicates(*build_coreset(rows, max_k, size, rng, keep_missing=True)), True


def _merge_duplicates(values: Any, weights: np.ndarray) -> tuple[Any, np.ndarray]:
    """The distinct rows, sorted by their bytes, and the total weight of each."""
    if is_sparse(values):
        slices = map(slice, values.indptr[:-1], values.indptr[1:])
        keys = np.array(
            [values.indices[row].tobytes() + values.data[row].tobytes() for row in slices], object
        )
    else:
        values = np.ascontiguousarray(values + 0.0)  # adding 0 turns -0.0 into 0.0
        # With the most significant byte first, rounding errors in the scaling do not change the order.
        keys = values.byteswap().view(f"V{values.itemsize * values.shape[1]}")[:, 0]
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return values[first_indices], np.bincount(inverse, weights)


def _is_histogram(discrete: DiscreteColumns, distinct_count: int) -> bool:
    """Whether the rows fill a grid so densely that independent observations coincide."""
    if distinct_count <= _VERY_FEW_ROWS:
        return distinct_count == _VERY_FEW_ROWS == discrete.cell_count and not discrete.indicators
    min_occupancy = _MIN_OCCUPANCY_OF_FEW_ROWS if distinct_count <= _FEW_ROWS else _MIN_OCCUPANCY
    return distinct_count >= min_occupancy * discrete.cell_count


def _are_repeated_groups(weights: np.ndarray) -> bool:
    are_similar = weights.max() <= _MAX_WEIGHT_RATIO * weights.min()
    return bool(
        weights.min() >= _MIN_REPEATS and len(weights) <= (_FEW_ROWS if are_similar else _VERY_FEW_ROWS)
    )


def _count_observations(weights: np.ndarray, is_histogram: bool) -> np.ndarray:
    """The number of independent observations that each distinct row represents.

    Only a histogram's weights are counts. Elsewhere 50 regions weighted by population, or 50 rows that are
    each repeated, are 50 observations, unless one row is a point mass with many times the usual weight.
    """
    if not is_histogram:
        counts = weights / (_MEDIANS_PER_OBSERVATION * np.median(weights))
    elif len(weights) > 2 * _FEW_ROWS and weights.max() < 2**53 and (weights % 1 == 0).all():
        counts = weights / np.gcd.reduce(weights.astype(np.int64))  # a common factor means repeated data
    else:
        counts = weights
    return (counts * min(1, _MAX_HISTOGRAM_ROWS / counts.sum())).astype(int).clip(1)


def _jitter_block(block: Block, discrete: DiscreteColumns, rng: np.random.Generator) -> Block:
    """The block with jitter, or `block` itself if its rounding is too fine to affect any clusters."""
    values, weights = block.take_rows(np.arange(block.n_rows)), get_host_weights(block)
    if not discrete.indicators:
        options = KMeansOptions(min(_FEW_ROWS, block.n_rows), max_iter=5, tol=1e-2, effort=0)
        inertia = fit_kmeans(MemoryRows(block), options, int(rng.integers(2**63))).inertia
        if weights.sum() * np.square(discrete.steps).sum() / 12 <= _MIN_JITTER_FRACTION * inertia:
            return block
    return DenseBlock(discrete.add_jitter(values, weights, rng), block.weights)
