"""The interface between the algorithms and the data.

A `Block` computes on some rows (on a CPU or a GPU, dense or sparse). `Rows` knows where its blocks are
stored (in memory, in a file, on Dask workers). An operation is a picklable function of one block.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

# An array on the block's device: a NumPy array or a PyTorch tensor.
Array = Any
Summary = TypeVar("Summary")
# The distances that `Block.find_nearest_centers` computes at a time.
_MAX_DISTANCES = 2**21
# The number of values that are converted to dense float64 at a time.
MAX_DENSE_VALUES = 2**20


@dataclass(slots=True)
class ClusterStats:
    """Each cluster's sufficient statistics from one pass, in float64. Those of several blocks are added."""

    sums: Array  # (k, d): weighted sums of the rows
    weights: Array  # (k,): exactly 0 for an empty cluster
    inertias: Array  # (k,): weighted squared distances to the centre; approximate, but never negative

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums, self.weights + other.weights, self.inertias + other.inertias
        )

    def compute_means(self) -> Array:
        """The next centres; NaN for an empty cluster."""
        return self.sums / self.weights[:, None]

    def compute_weighted_shifts(self, centers: Array, means: Array) -> Array:
        """Each cluster's weight times the squared distance from the `centers` of this pass to `means`."""
        squared_shifts = means - centers
        squared_shifts *= squared_shifts
        return squared_shifts.sum(1) * self.weights


class Seeder(Protocol):
    """The state of greedy k-means++: each row's weighted squared distance to the nearest accepted centre."""

    def propose_candidates(self, draws: np.ndarray) -> Array:
        """Sample one row per uniform draw in [0, 1), with probability proportional to that distance.

        Returns the decrease in inertia that accepting each row would give. Before the first centre, rows
        are sampled by weight alone. If every row coincides with a centre, the rows are arbitrary.
        """

    def accept_candidate(self, candidate: Any) -> Any:
        """Add the last proposal's candidate with this index as a centre, and return its row index."""


class Block(ABC):
    """Some rows, their weights and groups, and a private cache that may be dropped at any time.

    Centres are float64 arrays of shape (k, d) on the block's device. A row's label is the index of the
    nearest centre by float64 direct differences, summed in column order; the lowest index wins a tie.
    """

    n_rows: int
    n_columns: int
    weights: Array | None = None  # (rows,) float64, finite and non-negative
    groups: Array | None = None  # (rows,) non-negative integers
    is_gpu = False
    first_row: int = 0  # the block's offset in the whole data

    @abstractmethod
    def compute_magnitude(self) -> float:
        """Approximately the largest absolute value. Raises `InputError` for a NaN or an infinity."""

    @abstractmethod
    def compute_cluster_stats(self, centers: Array) -> ClusterStats:
        """Label every row, and sum each cluster."""

    @abstractmethod
    def compute_labels(self, centers: Array) -> Array:
        """Each row's label, as int32."""

    @abstractmethod
    def find_nearest(self, centers: Array) -> tuple[Array, Array]:
        """Each row's label, and its float64 squared distance to that centre, as new arrays."""

    @abstractmethod
    def compute_squared_distances(self, centers: Array) -> Array:
        """From every row to every centre, shape (rows, k), float64."""

    @abstractmethod
    def take_rows(self, indices: Array) -> np.ndarray:
        """The rows at `indices`, as a dense float64 NumPy array. Missing values are imputed."""

    @abstractmethod
    def compute_column_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's minimum and maximum."""

    @abstractmethod
    def create_seeder(self) -> Seeder:
        """A new k-means++ state, with no centres."""

    @abstractmethod
    def scale_rows(self, factor: float) -> "Block":
        """A new block of these rows times `factor`, a power of two."""

    @abstractmethod
    def normalize_rows(self) -> "Block":
        """A new block of these rows at unit length. Zero rows stay zero."""

    def take_raw_rows(self, indices: Array) -> np.ndarray:
        """As `take_rows`, but missing values stay NaN."""
        return self.take_rows(indices)

    def gather_rows(self, indices: Array) -> Array:
        """As `take_rows`, but on the block's device, and in any floating-point type that is exact."""
        return self.take_rows(indices)

    def find_nearest_centers(self, centers: Array, n_nearest: int) -> tuple[Array, Array]:
        """Squared distances to and indices of each row's nearest centres, ascending, ties by index."""
        distances: Array = np.empty((self.n_rows, 0))
        indices: Array = np.empty((self.n_rows, 0), np.int32)
        chunk_size = max(n_nearest, 8, _MAX_DISTANCES // self.n_rows)
        for start in range(0, len(centers), chunk_size):
            chunk = self.to_host(self.compute_squared_distances(centers[start : start + chunk_size]))
            chunk_indices = np.arange(start, start + chunk.shape[1], dtype=np.int32)
            distances = np.hstack([distances, chunk])
            indices = np.hstack([indices, np.broadcast_to(chunk_indices, chunk.shape)])
            order = distances.argsort(1, kind="stable")[:, :n_nearest]
            distances, indices = (np.take_along_axis(array, order, 1) for array in (distances, indices))
        return self.to_device(distances), self.to_device(indices)

    def sum_halves(self, labels: Array, halves: Array) -> tuple[Array, Array]:
        """Assign each row to the nearer of `halves[label]`, shape (k, 2, d). Rounding may decide near-ties.

        Returns the weighted sums (k, 2, d) and the weights (k, 2) of the halves.
        """
        sums, totals = np.zeros(halves.shape), np.zeros(halves.shape[:2])
        step = 1 + MAX_DENSE_VALUES // self.n_columns
        for start in range(0, self.n_rows, step):
            indices = np.arange(start, min(start + step, self.n_rows))
            values, own_halves = self.take_raw_rows(indices), halves[labels[indices]]
            values = np.where(np.isnan(values), own_halves.mean(1), values)
            weights = np.ones(len(indices)) if self.weights is None else self.weights[indices]
            sides = ((values[:, None] - own_halves) ** 2).sum(2).argmin(1)
            np.add.at(sums, (labels[indices], sides), values * weights[:, None])
            np.add.at(totals, (labels[indices], sides), weights)
        return sums, totals

    def compute_inertia(self, centers: Array) -> float:
        """The weighted sum of squared distances to the nearest centre, recomputed in float64."""
        return self.compute_weighted_sum(self.find_nearest(centers)[1])

    def compute_weighted_sum(self, per_row: Array) -> float:
        return float((per_row if self.weights is None else per_row * self.weights).sum())

    def renumber_clusters(self, order: np.ndarray) -> None:  # noqa: B027 (a hint, which a block may ignore)
        """Tell the cache that the next centres will be `last_centers[order]`."""

    def to_device(self, array: np.ndarray) -> Array:
        """Convert a NumPy array to an array on the block's device."""
        return array

    def to_host(self, array: Array) -> np.ndarray:
        """Convert an array on the block's device to a NumPy array."""
        return array

    def sum_weights_by_label(self, labels: Array, k: int) -> np.ndarray:
        """The total weight of the rows with each label."""
        weights = None if self.weights is None else self.to_host(self.weights)
        return np.bincount(self.to_host(labels), weights, k)

    def find_farthest_indices(self, labels: Array, squared_distances: Array, k: int) -> Array:
        """For each label, the first row with its largest squared distance; the last row if it has none."""
        maxima, indices = np.zeros(k), np.full(k, self.n_rows - 1)
        np.maximum.at(maxima, labels, squared_distances)
        farthest = np.flatnonzero(squared_distances == maxima[labels])
        np.minimum.at(indices, labels[farthest], farthest)
        return indices

    def compute_cumulative_sum(self, per_row: Array) -> Array:
        """The cumulative sum of non-negative values. It is non-decreasing and deterministic."""
        return per_row.cumsum()

    def search_sorted(self, ascending: Array, targets: Array) -> Array:
        """For each target, the index of the first larger value."""
        return np.searchsorted(ascending, targets, side="right")


class Sample(NamedTuple):
    """Dense weighted rows that represent a larger set."""

    values: np.ndarray
    weights: np.ndarray

    def concatenate(self, other: "Sample") -> "Sample":
        return Sample(*map(np.concatenate, zip(self, other, strict=True)))


class Rows(ABC):
    """All the rows of a job. Only centres and summaries pass between the caller and the blocks."""

    n_rows: int
    n_columns: int
    is_gpu = False

    @abstractmethod
    def reduce(
        self,
        operation: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        """Run `operation` on every block, and merge the summaries, earlier rows first, in a fixed tree."""

    @abstractmethod
    def map(self, operation: Callable[[Block], Array]) -> Any:
        """Run an `operation` that returns one entry per row. The output is stored where the data is."""

    @abstractmethod
    def transform_blocks(self, transform: Callable[[Block], Block]) -> "Rows":
        """New rows with `transform` applied to every block. It must keep the number of columns."""

    def to_device(self, array: np.ndarray) -> Array:
        """Convert a NumPy array, such as centres, to the array type that operations take."""
        return array

    def to_host(self, array: Array) -> np.ndarray:
        """Convert an array from a summary to a NumPy array."""
        return array


class MemoryRows(Rows):
    """One block in this process. Methods that need rows in sequence or in pairs use `block` directly."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.n_rows, self.n_columns, self.is_gpu = block.n_rows, block.n_columns, block.is_gpu

    def reduce(
        self,
        operation: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        return operation(self.block)

    def map(self, operation: Callable[[Block], Array]) -> Array:
        return operation(self.block)

    def transform_blocks(self, transform: Callable[[Block], Block]) -> "MemoryRows":
        return MemoryRows(transform(self.block))

    def to_device(self, array: np.ndarray) -> Array:
        return self.block.to_device(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.block.to_host(array)
