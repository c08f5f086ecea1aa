"""Exact sums of each cluster's rows, with as many digits as the block's range of values needs."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton.language as tl

from cumulo.blocks.gpu.transform import Extremes, get_power_of_two
from cumulo.core.rows import ClusterStats
from cumulo.kernels.gpu import sums
from cumulo.kernels.gpu.launch import (
    Launch,
    choose_row_tile,
    count_programs,
    launch_over_rows,
    round_up_to_power_of_two,
)
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.pruning import AffineTransform, Changes

# Copies of a small table bring it to about this many counters.
_COUNTERS = 1 << 16
_MAX_COPIES = 128
# From this width on, sorting the rows by label costs less than the atomics that it saves.
_MIN_SORTED_COLUMNS = 16
_SORTED_TILE_VALUES, _ATOMIC_TILE_VALUES = 2048, 512


class _Span(NamedTuple):
    """Terms below 2^top that are multiples of 2^bottom."""

    top: int
    bottom: int


class Summands(NamedTuple):
    """A block's rows, and how each of the three kinds of term in `ExactAccumulators` is cut into digits."""

    matrix: Matrix
    weights: torch.Tensor | None
    transform: AffineTransform
    units: torch.Tensor  # (3, 2) float64
    digit_counts: list[int]


def describe_summands(
    matrix: Matrix,
    weights: torch.Tensor | None,
    transform: AffineTransform,
    scale: float,
    value_extremes: Extremes,
    weight_extremes: Extremes | None,
) -> Summands:
    n_rows, d = matrix.start.shape
    dtype = matrix.start.dtype if matrix.row_scales is None else torch.float64
    precision = 1 - int(math.log2(torch.finfo(dtype).eps))
    weight = _Span(1, 0) if weight_extremes is None else _get_span(weight_extremes, 53)
    value = _get_span(value_extremes, precision)
    # A product keeps 53 bits, however many its factors have.
    product = _Span(
        value.top + weight.top, value.bottom + weight.bottom + (0 if weights is None else precision - 1)
    )
    # The squares only steer convergence, so bits far below a typical row's may go.
    typical = -math.frexp(scale)[1]
    square = _Span(weight.top + 2 * (value.top + 1) + d.bit_length(), weight.bottom + 2 * typical - 50)

    bits = 63 - n_rows.bit_length()  # so that every row's digit fits in one counter
    spans = product, weight, square
    units = [[get_power_of_two(bits - span.top), get_power_of_two(bits)] for span in spans]
    digit_counts = [max(2, -(-(span.top - span.bottom) // bits)) for span in spans]
    return Summands(matrix, weights, transform, transform.scale.new_tensor(units), digit_counts)


def _get_span(extremes: Extremes, precision: int) -> _Span:
    return _Span(math.frexp(extremes.largest)[1], math.frexp(extremes.smallest)[1] - precision)


@dataclass(slots=True)
class _FusedStats(ClusterStats):
    """Statistics whose kernel also computed the loop's next steps, which saves five launches a pass."""

    means: torch.Tensor
    weighted_shifts: torch.Tensor

    def __add__(self, other: ClusterStats) -> Any:
        return ClusterStats(self.sums, self.weights, self.inertias) + other

    def compute_means(self) -> torch.Tensor:
        return self.means

    def compute_weighted_shifts(self, centers: torch.Tensor, means: torch.Tensor) -> torch.Tensor:
        if means is self.means:
            return self.weighted_shifts
        return ClusterStats.compute_weighted_shifts(self, centers, means)


class ClusterSums:
    """The statistics of the rows with each of the `labels`, around the (k, d) buffer `centers`."""

    def __init__(self, summands: Summands, labels: torch.Tensor, centers: torch.Tensor) -> None:
        self._matrix, self._labels, self._centers = summands.matrix, labels, centers
        k, d = centers.shape
        self._copies = round_up_to_power_of_two(_COUNTERS // (k * d) or 1, highest=_MAX_COPIES)
        self._accumulators = sums.ExactAccumulators(
            *(
                sums.Counters(
                    labels.new_zeros((count, self._copies, k, width), dtype=torch.int64),
                    units,
                    tl.constexpr(count),
                )
                for count, units, width in zip(summands.digit_counts, summands.units, (d, 1, 1), strict=True)
            )
        )
        self._row_arguments = summands.weights, centers.new_empty(len(labels)), summands.transform, labels
        self._buffer = centers.new_empty(k * (2 * d + 3))
        self.update_stats = Launch(
            sums.read_accumulators,
            count_programs(centers.device, k, 1),
            *(self._accumulators, Matrix.from_tensor(centers), k, summands.transform, self._buffer),
            COPIES=self._copies,
            COLUMNS=round_up_to_power_of_two(d, highest=min(256, 2048 // self._copies)),
        )
        self._add_all_rows()
        self.update_stats()

    def _add_all_rows(self) -> None:
        k, d = self._centers.shape
        order, size = None, _ATOMIC_TILE_VALUES
        if d >= _MIN_SORTED_COLUMNS:
            # A radix sort makes one pass for each byte of the keys.
            keys = self._labels.to(torch.uint8 if k <= 2**8 else torch.int16 if k <= 2**15 else torch.int32)
            order, size = keys.argsort(), _SORTED_TILE_VALUES
        arguments = *self._row_arguments, order, self._accumulators, k, self._copies
        launch_over_rows(sums.add_rows, self._matrix, *arguments, size=size)

    def bind_changes(self, changes: Changes) -> Launch:
        """The launch that moves the rows in `changes` to their new clusters."""
        k, tile = len(self._centers), choose_row_tile(self._centers.shape[1], _ATOMIC_TILE_VALUES)
        programs = count_programs(self._centers.device, len(self._labels), tile["ROWS"])
        arguments = self._matrix, *self._row_arguments, changes, self._accumulators, k, self._copies
        return Launch(sums.move_rows, programs, *arguments, **tile)

    def copy_stats(self) -> ClusterStats:
        """The statistics as of the last `update_stats`."""
        (k, d), size = self._centers.shape, self._centers.numel()
        totals, means, weights, inertias, shifts = self._buffer.clone().split_with_sizes(
            [size, size, k, k, k]
        )
        return _FusedStats(totals.view(k, d), weights, inertias, means.view(k, d), shifts)

    def renumber_clusters(self, order: torch.Tensor) -> None:
        for counters in self._accumulators:
            counters.digits.copy_(counters.digits[:, :, order])
