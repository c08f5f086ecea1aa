"""A block of rows in a GPU's memory."""

import math
from typing import Any

import numpy as np
import torch

from cumulo.blocks.gpu import neighbors
from cumulo.blocks.gpu.accumulators import ClusterSums, Summands, describe_summands
from cumulo.blocks.gpu.devices import find_device, on_device, to_numpy, to_tensor
from cumulo.blocks.gpu.labeller import DIRECT_COLUMNS, Labeller, Work
from cumulo.blocks.gpu.rounding import round_rows
from cumulo.blocks.gpu.seeder import GpuSeeder
from cumulo.blocks.gpu.transform import (
    Extremes,
    choose_transform,
    find_extremes,
    gather_rows,
    get_power_of_two,
)
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, ClusterStats, Seeder
from cumulo.core.validation import make_non_finite_error, validate_weights
from cumulo.kernels.gpu.bisection import find_cluster_maxima, label_halves
from cumulo.kernels.gpu.launch import Launch, count_programs, launch_over_rows
from cumulo.kernels.gpu.matrix import Matrix, compute_all_distances, compute_own_distances
from cumulo.kernels.gpu.points import Points
from cumulo.kernels.gpu.pruning import AffineTransform

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
MAX_ROWS = 2**31 - 2**16  # row indices are int32, and are rounded up to a tile
# Between this and its inverse, a row's squared norm neither overflows nor loses bits to underflow.
_MAX_NORMALIZED_MAGNITUDE = 1e140


class GpuBlock(Block):
    """Rows on one GPU. Floating-point values that are already there are read in place, at any strides.

    `device` is "cuda", "cuda:N", or "auto" for the GPU that holds the values. With `problem_count`, the rows
    are that many independent problems of equal size, and each is labelled with its own part of the centres.
    """

    is_gpu = True

    def __init__(
        self,
        values: Any,
        weights: Any = None,
        groups: Any = None,
        first_row: int = 0,
        *,
        device: Any = "auto",
        problem_count: int = 1,
    ) -> None:
        tensor = to_tensor(values)
        if device in ("auto", "cuda"):
            device = tensor.device if tensor.is_cuda else "cuda"
        self.device = find_device(device)
        _validate_tensor(tensor)
        self.matrix, self.first_row = Matrix.from_tensor(self._convert_to_floats(tensor)), first_row
        (self.n_rows, self.n_columns), self._problem_count = tensor.shape, problem_count
        self.weights = None if weights is None else self._validate_weights(to_tensor(weights))
        self.groups = None if groups is None else self.to_device(groups)
        self._labeller: Labeller | None = None

    @on_device
    def _convert_to_floats(self, values: torch.Tensor) -> torch.Tensor:
        values = values.to(self.device)
        if values.dtype in _FLOATS:
            return values
        return values.to(torch.float32 if values.itemsize <= 2 else torch.float64)

    @on_device
    def _validate_weights(self, weights: torch.Tensor) -> torch.Tensor:
        weights = weights.to(self.device, torch.float64).contiguous()
        # Only weights that may be invalid are copied to the host, which has the rules and the messages.
        if weights.shape == (self.n_rows,) and bool(((weights >= 0) & (weights < 2.0**64)).all()):
            return weights
        return self.to_device(validate_weights(self.to_host(weights), self.n_rows, self.first_row))

    @cached_property
    @on_device
    def _extremes(self) -> Extremes:
        extremes, values = find_extremes(self.matrix), self.matrix.start
        if extremes.largest == math.inf:
            is_finite = values.isfinite()
            row = int(is_finite.all(1).to(torch.uint8).argmin())
            column = int(is_finite[row].to(torch.uint8).argmin())
            raise make_non_finite_error(self.first_row + row, column, float(values[row, column]))
        return extremes

    @cached_property
    def _transform_and_scale(self) -> tuple[AffineTransform, float]:
        return choose_transform(self.matrix, self.compute_magnitude())

    @property
    def _transform(self) -> AffineTransform:
        return self._transform_and_scale[0]

    @cached_property
    def _points(self) -> Points:
        return round_rows(self.matrix, self._transform)

    @property
    def _screened_points(self) -> Points | None:
        """None if there are too few columns for a screen to pay."""
        return self._points if self.n_columns > DIRECT_COLUMNS else None

    @cached_property
    def _summands(self) -> Summands:
        weights = None if self.weights is None else find_extremes(Matrix.from_tensor(self.weights[:, None]))
        return describe_summands(
            self.matrix, self.weights, *self._transform_and_scale, self._extremes, weights
        )

    def _update_labeller(self, centers: Array) -> Labeller:
        labeller, self._labeller = self._labeller, None  # a pass that is interrupted leaves no cache
        if labeller is None or labeller.center_count != len(centers):
            del labeller  # frees its memory first
            arguments = self.matrix, self._transform, self._screened_points
            labeller = Labeller(*arguments, len(centers), self._problem_count)
        labeller.update_labels(centers)
        self._labeller = labeller
        return labeller

    def count_work(self) -> Work:
        return Work(0, 0, 0, 0) if self._labeller is None else self._labeller.count_work()

    def compute_magnitude(self) -> float:
        return self._extremes.largest

    @on_device
    def compute_cluster_stats(self, centers: Array) -> ClusterStats:
        labeller = self._update_labeller(centers)
        return (labeller.sums or labeller.track_sums(self._summands)).copy_stats()

    @on_device
    def compute_labels(self, centers: Array) -> Array:
        return self._update_labeller(centers).labels.clone()

    @on_device
    def find_nearest(self, centers: Array) -> tuple[Array, Array]:
        labels = self.compute_labels(centers)
        return labels, self._compute_own_distances(centers, labels)

    def _compute_own_distances(self, centers: Array, labels: Array) -> Array:
        squared_distances = centers.new_empty(self.n_rows)
        launch_over_rows(
            compute_own_distances, self.matrix, Matrix.from_tensor(centers), labels, squared_distances
        )
        return squared_distances

    @on_device
    def find_nearest_centers(self, centers: Array, n_nearest: int) -> tuple[Array, Array]:
        return neighbors.find_nearest_centers(self.matrix, self._transform, self._points, centers, n_nearest)

    @on_device
    def compute_squared_distances(self, centers: Array) -> Array:
        self.compute_magnitude()
        return compute_distance_matrix(self.matrix, centers).T

    @on_device
    def sum_halves(self, labels: Array, halves: Array) -> tuple[Array, Array]:
        centers, half_labels = halves.flatten(0, 1).contiguous(), torch.empty_like(labels)
        launch_over_rows(label_halves, self.matrix, Matrix.from_tensor(centers), labels, half_labels)
        stats = ClusterSums(self._summands, half_labels, centers).copy_stats()
        return stats.sums.view(halves.shape), stats.weights.view(-1, 2)

    @on_device
    def find_farthest_indices(self, labels: Array, squared_distances: Array, k: int) -> Array:
        maxima = labels.new_zeros(k, dtype=torch.int64)
        indices, programs = maxima + (self.n_rows - 1), count_programs(self.device, self.n_rows, 512, 2)
        for output in None, indices:
            Launch(
                find_cluster_maxima,
                programs,
                labels,
                squared_distances,
                self.n_rows,
                maxima,
                output,
                ROWS=512,
            )()
        return indices

    @on_device
    def gather_rows(self, indices: Array) -> Array:
        return gather_rows(self.matrix, indices)

    def take_rows(self, indices: Array) -> np.ndarray:
        return self.to_host(self.gather_rows(indices)).astype(np.float64, copy=False)

    def compute_column_range(self) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = self.gather_rows(slice(None)).aminmax(dim=0)
        return self.to_host(lowest.double()), self.to_host(highest.double())

    @on_device
    def create_seeder(self) -> Seeder:
        return GpuSeeder(self.matrix, self.weights, self._transform, self._screened_points)

    @on_device
    def scale_rows(self, factor: float) -> "GpuBlock":
        return self._replace_values(self.gather_rows(slice(None)).double() * factor)

    @on_device
    def normalize_rows(self) -> "GpuBlock":
        values, (largest, smallest) = self.gather_rows(slice(None)), self._extremes
        if largest > _MAX_NORMALIZED_MAGNITUDE or smallest < 1 / _MAX_NORMALIZED_MAGNITUDE:
            maxima = torch.linalg.vector_norm(values, math.inf, dim=1, keepdim=True)
            values = values / maxima.where(maxima > 0, 1)
        block = self._replace_values(values)
        origin = values.new_zeros((1, self.n_columns), dtype=torch.float64)
        norms = block._compute_own_distances(origin, values.new_zeros(self.n_rows, dtype=torch.int32)).sqrt_()
        block.matrix = Matrix.from_tensor(values, 1 / norms.where(norms > 0, 1))
        return block

    def _replace_values(self, values: torch.Tensor) -> "GpuBlock":
        return GpuBlock(values, self.weights, self.groups, self.first_row, problem_count=self._problem_count)

    @on_device
    def renumber_clusters(self, order: np.ndarray) -> None:
        labeller, self._labeller = self._labeller, None
        if labeller is not None and labeller.center_count == len(order):
            labeller.renumber_clusters(*self.to_device(np.stack([order, np.argsort(order)])))
            self._labeller = labeller

    @on_device
    def to_device(self, array: np.ndarray) -> Array:
        return to_tensor(array).to(self.device, copy=True)

    @on_device
    def to_host(self, array: Array) -> np.ndarray:
        return to_numpy(array)

    @on_device
    def sum_weights_by_label(self, labels: Array, k: int) -> np.ndarray:
        if self.weights is not None:  # PyTorch would add them up in no fixed order
            return super().sum_weights_by_label(labels, k)
        return self.to_host(labels.bincount(minlength=k))

    @on_device
    def compute_cumulative_sum(self, per_row: Array) -> Array:
        # PyTorch adds floats in no fixed order, and refuses to in its deterministic mode.
        unit = get_power_of_two(math.frexp(float(per_row.sum()))[1] - 52)
        return (per_row / unit).round_().long().cumsum_(0).double().mul_(unit)

    @on_device
    def search_sorted(self, ascending: Array, targets: Array) -> Array:
        return torch.searchsorted(ascending, targets, right=True)


def compute_distance_matrix(matrix: Matrix, centers: torch.Tensor) -> torch.Tensor:
    """Squared distances from every centre to every row, (k, rows), summed in column order."""
    k, n_rows = len(centers), len(matrix.start)
    squared_distances, tile = centers.new_empty((k, n_rows)), {"ROWS": 256, "CENTERS": 8}
    programs = count_programs(centers.device, n_rows, tile["ROWS"])
    Launch(
        compute_all_distances,
        programs,
        matrix,
        n_rows,
        Matrix.from_tensor(centers),
        k,
        squared_distances,
        **tile,
    )()
    return squared_distances


def _validate_tensor(values: torch.Tensor) -> None:
    if values.layout != torch.strided or values.is_complex():
        raise InputError(
            "The GPU engine takes dense arrays of real numbers. Use device 'cpu' for sparse rows."
        )
    if len(values) > MAX_ROWS:
        raise InputError(f"One GPU holds up to {MAX_ROWS:,} rows, got {len(values):,}. Pass a host array.")
