"""Rows with missing values: k-means that minimizes the inertia over the observed cells.

An incomplete row goes to the centre that is nearest in the columns it has, and a centre's value in a
column is the mean of the cells observed there. Complete rows still take the fast, pruned path.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dispatch import make_block
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, ClusterStats, Seeder
from cumulo.kernels.cpu import missing as kernels
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.simd import DOUBLE_LANES

# Distances are computed in chunks of this many, so that no rows x k array is held.
_MAX_CHUNK_DISTANCES = 1 << 17
# With a larger scale, the screen would see differences whose float64 squares underflow.
_MAX_SCALE_EXPONENT = 440


def make_missing_aware_block(
    values: np.ndarray, weights: np.ndarray | None = None, *, device: str = "auto", first_row: int = 0
) -> Block:
    """A `MissingValueBlock` if `values` has a NaN, and otherwise an ordinary block on the device."""
    if not np.isnan(values.min()):
        return make_block(values, weights, device=device, first_row=first_row)
    if device not in ("auto", "cpu"):
        raise InputError(
            f"Rows with missing values are clustered on the CPU, not on {device!r}. Use --device cpu."
        )
    return MissingValueBlock(values, weights, first_row=first_row)


@dataclass(slots=True)
class MissingValueStats(ClusterStats):
    observed_weights: Array  # (k, d): the weight of the cells in `sums`

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums,
            self.weights + other.weights,
            self.inertias + other.inertias,
            self.observed_weights + other.observed_weights,
        )

    def compute_means(self) -> Array:
        """Where a cluster has no value in a column, any value is optimal: use the overall mean."""
        totals = self.observed_weights.sum(0)
        means = np.tile(self.sums.sum(0) / np.where(totals > 0, totals, 1), (len(self.sums), 1))
        np.divide(self.sums, self.observed_weights, out=means, where=self.observed_weights > 0)
        means[self.weights == 0] = np.nan
        return means


class MissingValueBlock(Block):
    """Rows whose missing values are NaN. Squared distances are sums over the observed cells."""

    def __init__(
        self,
        values: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        first_row: int = 0,
    ) -> None:
        self.cells = np.ascontiguousarray(values, dtype=np.float64)
        self.n_rows, self.n_columns = values.shape
        self.weights, self.groups, self.first_row = weights, groups, first_row
        missing = np.isnan(self.cells).sum(1)
        self.complete_rows, self.incomplete_rows = np.flatnonzero(missing == 0), np.flatnonzero(missing)
        self.incomplete = self.cells[self.incomplete_rows]
        self.incomplete_weights = (
            np.ones(len(self.incomplete))
            if weights is None
            else np.asarray(weights, np.float64)[self.incomplete_rows]
        )
        self.distance_scales = self.n_columns / np.maximum(self.n_columns - missing[self.incomplete_rows], 1)
        self._cache: tuple[np.ndarray, kernels.RowBounds] | None = None  # the last centres, and their bounds
        self.complete: DenseBlock | None = None
        if len(self.complete_rows):
            complete_weights = None if weights is None else weights[self.complete_rows]
            self.complete = DenseBlock(self.cells[self.complete_rows], complete_weights)

    def compute_magnitude(self) -> float:
        return float(np.abs(np.nan_to_num(self.compute_column_range(), posinf=0, neginf=0)).max())

    def compute_cluster_stats(self, centers: Array) -> MissingValueStats:
        (n, d), k = self.incomplete.shape, len(centers)
        # The number of parts depends only on the shape, so the thread count changes no bit.
        totals = np.zeros((min(1 + n // (64 * k + 4096), 16), k, 2, d + -d % DOUBLE_LANES + DOUBLE_LANES))
        arguments = self.incomplete, self.incomplete_weights, self._label_incomplete(centers), totals
        threads.run_parallel(kernels.add_observed, len(totals), n * (3 + 0.5 * d), *arguments)
        sums, weights = totals.sum(0).swapaxes(0, 1)
        stats = MissingValueStats(sums[:, :d], weights[:, -1], sums[:, -1], weights[:, :d])
        if self.complete is not None:
            stats += to_missing_value_stats(self.complete.compute_cluster_stats(centers))
        return stats

    def compute_labels(self, centers: Array) -> Array:
        return self.find_nearest(centers)[0]

    def find_nearest(self, centers: Array) -> tuple[Array, Array]:
        labels, squared_distances = np.empty(self.n_rows, np.int32), np.empty(self.n_rows)
        labels[self.incomplete_rows], squared_distances[self.incomplete_rows], _ = self._label_incomplete(
            centers
        )
        if self.complete is not None:
            labels[self.complete_rows], squared_distances[self.complete_rows] = self.complete.find_nearest(
                centers
            )
        return labels, squared_distances

    def compute_squared_distances(self, centers: Array) -> Array:
        return _compute_partial_distances(self.cells, centers)

    def rescale_partial_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        """Each row's squared distance times columns / observed, so that all rows compare."""
        squared_distances = squared_distances.copy()
        squared_distances[self.incomplete_rows] *= self.distance_scales
        return squared_distances

    def iter_incomplete_distances(self, centers: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Chunks of the incomplete rows, each with its squared distances to every centre."""
        step = max(1, _MAX_CHUNK_DISTANCES // len(centers))
        for start in range(0, len(self.incomplete), step):
            chunk = slice(start, start + step)
            yield chunk, _compute_partial_distances(self.incomplete[chunk], centers)

    def _label_incomplete(self, centers: np.ndarray) -> kernels.RowBounds:
        (n, d), k = self.incomplete.shape, len(centers)
        centers = np.array(centers, np.float64, order="C")
        # The cache is restored only after the pass, so that an interrupt cannot leave it stale.
        cache, self._cache = self._cache, None
        if cache is None or len(cache[0]) != k:
            cache = centers, kernels.RowBounds(np.zeros(n, np.int32), np.empty(n), np.zeros(n))
        previous_centers, bounds = cache
        screened = _screen_centers(centers, previous_centers, self._column_means, self._screen_scale)
        width = screened.by_column.shape[1]
        workspace = np.empty(d + 1, np.float32), np.empty(d + 1, np.int64), np.empty(width, np.float32)
        estimated_ns = n * (10 + d + 0.02 * width * (d + 4))
        threads.run_parallel(
            kernels.label_rows, n, estimated_ns, self.incomplete, screened, bounds, workspace=workspace
        )
        self._cache = centers, bounds
        return bounds

    @cached_property
    def _screen_scale(self) -> float:
        """A power of two that brings every value's difference from its column mean to at most 1."""
        radius = np.fmax.reduce(np.abs(self.incomplete - self._column_means), None, initial=0)
        return 2.0 ** -min(max(math.frexp(radius)[1], -_MAX_SCALE_EXPONENT), 1000)

    def take_rows(self, indices: Array) -> np.ndarray:
        """Missing values are replaced by the column mean, so that any row can be a centre."""
        values = self.cells[indices]
        np.copyto(values, self._column_means, where=np.isnan(values))
        return values

    def take_raw_rows(self, indices: Array) -> np.ndarray:
        return self.cells[indices]

    @cached_property
    def _column_means(self) -> np.ndarray:
        observed = ~np.isnan(self.cells)
        return self.cells.sum(0, where=observed) / np.maximum(observed.sum(0), 1)

    def compute_column_range(self) -> tuple[np.ndarray, np.ndarray]:
        return np.fmin.reduce(self.cells, initial=np.inf), np.fmax.reduce(self.cells, initial=-np.inf)

    def create_seeder(self) -> Seeder:
        return DenseBlock(self.take_rows(np.arange(self.n_rows)), self.weights).create_seeder()

    def scale_rows(self, factor: float) -> "MissingValueBlock":
        return MissingValueBlock(self.cells * factor, self.weights, self.groups, self.first_row)

    def normalize_rows(self) -> Block:
        raise InputError(
            "A row with missing values has no direction, so the cosine metric is undefined for it. "
            "Use --metric euclidean, or omit the columns that have missing values with --exclude."
        )

    def renumber_clusters(self, order: np.ndarray) -> None:
        if self.complete is not None:
            self.complete.renumber_clusters(order)


def to_missing_value_stats(stats: ClusterStats) -> MissingValueStats:
    """Convert the statistics of complete rows, so that they can be added to those of incomplete rows."""
    observed = np.broadcast_to(stats.weights[:, None], stats.sums.shape)
    return MissingValueStats(stats.sums, stats.weights, stats.inertias, observed)


def _screen_centers(
    centers: np.ndarray, previous_centers: np.ndarray, origin: np.ndarray, scale: float
) -> kernels.ScreenedCenters:
    k, d = centers.shape
    by_column = np.full((d, k + -k % kernels.TILE_SIZE), np.inf, np.float32)
    with np.errstate(over="ignore"):
        by_column[:, :k] = ((centers - origin) * scale).T
        # Shifts are rounded up, and past the range in which their squares underflow.
        shifts = np.sqrt(np.square(centers - previous_centers).sum(1)) * (1 + 2.0**-30) + 2.0**-500
    farthest = shifts.argmax()
    other_shifts = np.full(k, shifts[farthest])
    shifts[farthest] = 0
    other_shifts[farthest] = shifts.max()
    return kernels.ScreenedCenters(centers, by_column, origin, scale, other_shifts)


def _compute_partial_distances(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    squared_distances = np.empty((len(values), len(centers)))
    estimated_ns = values.size * (1 + len(centers) / 4)
    threads.run_parallel(
        kernels.compute_partial_distances,
        len(values),
        estimated_ns,
        values,
        np.array(centers.T, order="C"),
        squared_distances,
    )
    return squared_distances
