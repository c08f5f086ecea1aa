"""A dense array on the CPU."""

from typing import Any

import numpy as np

from cumulo.blocks.dense.assignment import NO_WEIGHTS, Assignment
from cumulo.blocks.dense.labellers import PruningLabeller, create_labeller, should_quantize
from cumulo.blocks.dense.neighbors import find_nearest_centers
from cumulo.blocks.dense.seeder import DenseSeeder, should_quantize_seeding
from cumulo.blocks.dense.transform import TransformedRows
from cumulo.blocks.dense.unique_rows import UniqueRows, deduplicate_rows
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.rows import Block, ClusterStats
from cumulo.core.validation import validate_weights
from cumulo.kernels.cpu import bisection, exact, narrow
from cumulo.kernels.cpu.encoded import ENCODED_DTYPES, EncodedRows, RowSource
from cumulo.kernels.cpu.neighbors import MAX_NEIGHBORS
from cumulo.kernels.cpu.screen import Screen
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.simd import DOUBLE_LANES

# Totals carry about 106 bits. Past this ratio between rows, subtracting one would cancel the others' bits.
_MAX_DYNAMIC_RANGE = 2.0**40
# Up to this many rows, float64 distances to all centres cost less than setting up a screen.
_MAX_UNSCREENED_ROWS = 16
# Beyond this, packing all the centres in panels costs a single row more than its distances do.
_MAX_PACKED_CENTER_VALUES = 20_000
# The narrow kernel reads only float arrays, so rows that it might label are converted.
_MIN_ENCODED_COLUMNS = narrow.MAX_COLUMNS + 1
_MAX_DECODED_VALUES = 2**20


class DenseBlock(Block):
    """C-ordered float32 or float64 rows are used in place, and so are wide float16 or uint8 ones.

    Anything else is converted.
    """

    def __init__(self, values: Any, weights: Any = None, groups: Any = None, first_row: int = 0) -> None:
        self.source: RowSource = values if isinstance(values, EncodedRows) else _to_row_source(values)
        self.n_rows, self.n_columns = self.source.shape
        self.weights = None if weights is None else validate_weights(weights, self.n_rows, first_row)
        self.groups = None if groups is None else np.asarray(groups)
        self.first_row = first_row
        self.cache: Assignment | None = None
        # From the first `compute_cluster_stats` on, labels and sums come from the unique rows if they are
        # few.
        self._unique: tuple[UniqueRows, DenseBlock] | None = None
        self._may_deduplicate = True

    @cached_property
    def values(self) -> np.ndarray:
        """The rows as a read-only float32 or float64 array. For `EncodedRows` this is a converted copy."""
        if isinstance(self.source, np.ndarray):
            return self.source
        has_scales = self.source.scales.size
        values = (
            self.source.decode_rows(slice(None)) if has_scales else self.source.to_array().astype(np.float32)
        )
        values.flags.writeable = False
        return values

    @property
    def screen(self) -> Screen:
        """The float32 screen."""
        return self._transformed.get_screen()

    @cached_property
    def _transformed(self) -> TransformedRows:
        return TransformedRows(self.source, self.first_row)

    @cached_property
    def _must_recompute_totals(self) -> bool:
        dynamic_range = self._transformed.dynamic_range
        if self.weights is not None:
            dynamic_range *= float(
                self.weights.max() / self.weights.min(initial=np.inf, where=self.weights > 0)
            )
        return bool(dynamic_range > _MAX_DYNAMIC_RANGE)

    def compute_magnitude(self) -> float:
        if self.n_rows <= _MAX_UNSCREENED_ROWS and np.isfinite(magnitude := np.abs(self.values).max()):
            return float(magnitude)
        return self._transformed.magnitude

    def compute_cluster_stats(self, centers: np.ndarray) -> ClusterStats:
        weights = NO_WEIGHTS if self.weights is None else self.weights
        if self._may_deduplicate:
            self._deduplicate_rows(weights)
        if self._unique:
            return self._unique[1].compute_cluster_stats(centers)
        # The cache is restored only once it is consistent, so an interrupt can't leave a stale one.
        cache, self.cache = self.cache, None
        if cache is None or cache.k != len(centers):
            cache = self._create_assignment(centers, is_iterative=True)
        stats = cache.compute_cluster_stats(centers, weights, recompute=self._must_recompute_totals)
        self.cache = cache
        return stats

    def _create_assignment(self, centers: np.ndarray, *, is_iterative: bool) -> Assignment:
        labeller = create_labeller(self._transformed, centers, is_iterative=is_iterative)
        return Assignment(self._transformed, labeller, len(centers))

    def _deduplicate_rows(self, weights: np.ndarray) -> None:
        self.compute_magnitude()  # so that a NaN is reported at its original row
        if isinstance(self.source, np.ndarray) and (unique := deduplicate_rows(self.source, weights)):
            block = DenseBlock(unique.values)
            unique.weights.flags.writeable = False
            block.weights, block._may_deduplicate = unique.weights, False
            self._unique = unique, block
        self._may_deduplicate = False

    def compute_labels(self, centers: np.ndarray) -> np.ndarray:
        if self._unique:
            return self._unique[0].expand_rows(self._unique[1].compute_labels(centers))
        if self.n_rows <= _MAX_UNSCREENED_ROWS:
            return self._compute_unscreened_labels(centers)
        if self.cache is None or self.cache.k != len(centers):
            assignment = self._create_assignment(centers, is_iterative=False)
            assignment.update_labels(centers)
            return assignment.labels
        cache, self.cache = self.cache, None
        cache.update_labels(centers)
        self.cache = cache
        return cache.labels.copy()

    def _compute_unscreened_labels(self, centers: np.ndarray) -> np.ndarray:
        if self.n_rows == 1 and centers.size > _MAX_PACKED_CENTER_VALUES:
            # Summed in any order, distances differ from the definition's by less than this fraction.
            tolerance = (self.n_columns + 2) * 2.0**-51
            distances = _compute_assigned_distances(DenseBlock(centers).source, self.values)
            candidates = np.flatnonzero(distances <= distances.min() * (1 + tolerance) + 1e-300)
            return candidates[self.compute_squared_distances(centers[candidates]).argmin(1)].astype(np.int32)
        return self.compute_squared_distances(centers).argmin(1).astype(np.int32)

    def find_nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._unique:
            labels, distances = map(self._unique[0].expand_rows, self._unique[1].find_nearest(centers))
            return labels, distances
        labels = self.compute_labels(centers)
        return labels, _compute_assigned_distances(self.source, centers, labels)

    def find_nearest_centers(self, centers: np.ndarray, n_nearest: int) -> tuple[np.ndarray, np.ndarray]:
        if n_nearest == 1:
            labels, distances = self.find_nearest(centers)
            return distances[:, None], labels[:, None]
        if n_nearest > MAX_NEIGHBORS or self.n_rows <= _MAX_UNSCREENED_ROWS:
            return super().find_nearest_centers(centers, n_nearest)
        centers = np.array(centers, np.float64, order="C")
        is_quantized = should_quantize(self._transformed, centers, is_iterative=False)
        return find_nearest_centers(
            self._transformed, centers, min(n_nearest, len(centers)), is_quantized=is_quantized
        )

    def compute_inertia(self, centers: np.ndarray) -> float:
        return self._unique[1].compute_inertia(centers) if self._unique else super().compute_inertia(centers)

    def compute_squared_distances(self, centers: np.ndarray) -> np.ndarray:
        distances, panels = np.empty((self.n_rows, len(centers))), exact.pack_exact_panels(centers)
        chunk_rows = (
            self.n_rows if isinstance(self.source, np.ndarray) else 1 + _MAX_DECODED_VALUES // self.n_columns
        )
        for start in range(0, self.n_rows, chunk_rows):
            rows = slice(start, start + chunk_rows)
            values = self.source if isinstance(self.source, np.ndarray) else self.source.decode_rows(rows)
            values.flags.writeable = False
            estimated_ns = len(values) * len(centers) * (1 + 0.06 * self.n_columns)
            threads.run_parallel(
                exact.compute_all_distances, len(values), estimated_ns, values, panels, distances[rows]
            )
        return distances

    def find_smallest_margins(self, centers: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of the `count` rows whose two nearest centres are most nearly equidistant."""
        labeller = PruningLabeller(self._transformed, centers, is_iterative=True, is_quantized=False)
        Assignment(self._transformed, labeller, len(centers)).update_labels(centers)
        return np.sort(labeller.compute_margins().argpartition(count - 1)[:count])

    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        if isinstance(self.source, EncodedRows):
            return self.source.decode_rows(indices)
        return self.source.take(indices, 0).astype(np.float64, copy=False)

    def gather_rows(self, indices: np.ndarray) -> np.ndarray:
        if isinstance(self.source, np.ndarray):
            return self.source.take(indices, 0)
        return self.source.decode_rows(indices).astype(np.float64 if self.source.scales.size else np.float32)

    def sum_halves(self, labels: np.ndarray, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (k, _, d), weights = halves.shape, NO_WEIGHTS if self.weights is None else self.weights
        sums, totals = np.zeros((k, 2, d + -d % DOUBLE_LANES)), np.zeros((k, 2))
        task_count = min(k, threads.get_thread_count())
        boundaries = np.arange(task_count + 1) * k // task_count
        arguments = (
            self.source,
            weights,
            labels,
            np.array(halves, order="C").reshape(-1, d),
            boundaries,
            sums,
            totals,
        )
        threads.run_parallel(bisection.sum_halves, task_count, self.n_rows * (5 + 0.7 * d), *arguments)
        return sums[..., :d], totals

    def compute_column_range(self) -> tuple[np.ndarray, np.ndarray]:
        is_unscaled = isinstance(self.source, EncodedRows) and not self.source.scales.size
        values = self._transformed.encoded.to_array() if is_unscaled else self.values
        return values.min(0).astype(np.float64), values.max(0).astype(np.float64)

    def create_seeder(self) -> DenseSeeder:
        is_quantized = should_quantize_seeding(self.n_rows, self.n_columns)
        return DenseSeeder(self._transformed, self.weights, is_quantized=is_quantized)

    def scale_rows(self, factor: float) -> "DenseBlock":
        return self._with_values(np.multiply(self.values, factor, dtype=np.float64))

    def normalize_rows(self) -> "DenseBlock":
        if self.n_columns >= _MIN_ENCODED_COLUMNS and (rows := _encode_unit_rows(self.source)):
            return self._with_values(rows)
        self.compute_magnitude()
        # Dividing by each row's largest value first keeps the squares in range.
        largest = np.maximum(self.values.max(1), -self.values.min(1))
        unit = np.divide(self.values, (largest + (largest == 0))[:, None], dtype=np.float64)
        unit /= np.maximum(np.sqrt(np.einsum("ij,ij->i", unit, unit)), 1)[:, None]
        return self._with_values(unit)

    def renumber_clusters(self, order: np.ndarray) -> None:
        if self._unique:
            self._unique[1].renumber_clusters(order)
        cache, self.cache = self.cache, None
        if cache is not None and cache.k == len(order):
            cache.renumber_centers(order)
            self.cache = cache

    def _with_values(self, values: RowSource) -> "DenseBlock":
        return DenseBlock(values, self.weights, self.groups, self.first_row)


def _to_row_source(values: Any) -> RowSource:
    array = np.asarray(values)
    if array.dtype.kind not in "biufO":
        raise InputError(
            f"X must hold real numbers, got dtype {array.dtype}. For a table, use cluster_table."
        )
    is_encoded = array.dtype.type in ENCODED_DTYPES and array.shape[-1] >= _MIN_ENCODED_COLUMNS
    dtype = (
        array.dtype.type if is_encoded else np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    )
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return EncodedRows.from_array(view) if is_encoded else view


def _compute_assigned_distances(
    values: RowSource, centers: np.ndarray, labels: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's squared distance to the centre of its label, which is 0 by default."""
    (n, d), centers = values.shape, np.array(centers, np.float64, order="C")
    labels, distances = np.zeros(n, np.int32) if labels is None else labels, np.empty(n)
    threads.run_parallel(
        exact.compute_assigned_distances, n, n * (2 + 0.2 * d), values, centers, labels, distances
    )
    return distances


def _encode_unit_rows(values: RowSource) -> EncodedRows | None:
    """Return the rows with their inverse norms as scales, or None if a squared norm is out of range."""
    if isinstance(values, EncodedRows) and values.scales.size:
        return values
    squared_norms = _compute_assigned_distances(values, np.zeros((1, values.shape[1])))
    array = values if isinstance(values, np.ndarray) else values.to_array()
    is_zero = squared_norms < 1e-280
    if not squared_norms.max() < 1e280 or array[is_zero].any():
        return None
    scales = 1 / np.sqrt(squared_norms + is_zero)
    scales.flags.writeable = False
    return EncodedRows.from_array(array, scales)
