"""A partition of in-memory rows that Hartigan's single-row moves and swaps of a centre improve."""

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.kernels.cpu import hartigan
from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.simd import DOUBLE_LANES, LANES

_NO_SWAP = np.array([hartigan.NO_SWAP])
# Python handles Ctrl-C only between kernel calls.
_MAX_NS_PER_CALL = 1e8
_MIN_RELATIVE_GAIN = 1e-7


class HartiganState:
    """A block's rows, all of positive weight, with labels that leave none of k >= 2 clusters empty.

    Squared distances and inertias are in the units of the block's float32 screen. `work_ns` is the
    estimated time spent so far.
    """

    def __init__(self, block: DenseBlock, labels: np.ndarray, k: int) -> None:
        (n, d), self._transform = block.values.shape, block.screen.transform
        padded_columns, padded_rows = d + -d % DOUBLE_LANES, n + -n % LANES
        values = allocate_aligned((n, padded_columns), np.float64)
        np.subtract(block.values, self._transform.origin, out=values[:, :d])
        values *= self._transform.scale
        tiles = allocate_aligned((padded_rows // LANES, d, LANES), np.float32)
        tiles_by_row, full_tile_rows = tiles.transpose(0, 2, 1), n - n % LANES
        tiles_by_row[: n // LANES] = block.screen.values[:full_tile_rows].reshape(-1, LANES, d)
        tiles_by_row[n // LANES :, : n % LANES] = block.screen.values[full_tile_rows:]
        weights = np.ones(n) if block.weights is None else block.weights / block.weights.mean()
        self._points = hartigan.Points(values, tiles, weights)

        rows = allocate_aligned((4, padded_rows), np.int32)
        rows[hartigan.LABEL, :n], rows[hartigan.LABEL, n:] = labels, -1
        rows[hartigan.SECOND_BEST] = rows[hartigan.LABEL] == 0
        centers = allocate_aligned((k, padded_columns), np.float64)
        self._current = hartigan.Partition(rows, centers, np.empty((2, k)))
        self._saved = hartigan.Partition(*map(np.empty_like, self._current))
        capacity = k + hartigan.CENTERS_PER_TILE
        self._changes = hartigan.Changes(
            np.ones(k, np.int32),
            np.empty(capacity, np.int32),
            np.empty((capacity, padded_columns), np.float32),
            np.empty((capacity, 2), np.float32),
        )
        self.squared_distances = np.empty(n)  # weighted, from each row to its centre
        self.removal_costs = np.empty(k)  # the increase in inertia without each centre
        self.inertia = self.work_ns = 0.0
        self._recompute_means()

    @property
    def labels(self) -> np.ndarray:
        return self._current.rows[hartigan.LABEL, : len(self.squared_distances)]

    @property
    def centers(self) -> np.ndarray:
        """The means, in the block's units."""
        origin = self._transform.origin
        return self._current.centers[:, : len(origin)] / self._transform.scale + origin

    def run_descent(self, budget_ns: float) -> None:
        """Move single rows while that lowers the inertia, until `work_ns` reaches `budget_ns`."""
        self._move_rows(budget_ns)
        _copy_partition(self._current, self._saved)

    def try_swaps(
        self, removed: np.ndarray, added: np.ndarray, lookahead_passes: float, budget_ns: float
    ) -> tuple[int, bool]:
        """After `run_descent`, try moving centre `removed[i]` to row `added[i]`, until the inertia falls.

        Returns the number of swaps tried, and whether the last was accepted.
        """
        target = self.inertia * (1 - _MIN_RELATIVE_GAIN)
        trial_count, gain = self._run_kernel(
            removed, added, self.inertia - target, lookahead_passes, budget_ns
        )
        if not gain:
            return trial_count, False
        # The kernel's running gain can be rounding noise if an outlier joined and left a cluster.
        self._move_rows(2 * budget_ns)
        if self.inertia < target:
            _copy_partition(self._current, self._saved)
            return trial_count, True
        _copy_partition(self._saved, self._current)
        self._recompute_means()
        return trial_count, False

    def _move_rows(self, budget_ns: float) -> None:
        self._changes.flags.fill(1)
        self._run_kernel(_NO_SWAP, _NO_SWAP, 0.0, 0.0, budget_ns)
        while self._changes.flags.any() and self.work_ns < budget_ns:
            self._run_kernel(_NO_SWAP, _NO_SWAP, 0.0, 0.0, budget_ns)
        self._recompute_means()

    def _run_kernel(
        self,
        removed: np.ndarray,
        added: np.ndarray,
        min_gain: float,
        lookahead_passes: float,
        budget_ns: float,
    ) -> tuple[int, float]:
        allowed_ns = float(min(max(budget_ns - self.work_ns, 1), _MAX_NS_PER_CALL))
        state = (self._points, self._current, self._saved, self._changes)
        trial_count, gain, work_ns = hartigan.try_swaps(
            *state, removed, added, min_gain, float(lookahead_passes), allowed_ns
        )
        self.work_ns += work_ns
        return trial_count, gain

    def _recompute_means(self) -> None:
        hartigan.recompute_means(self._points, self._current, self.squared_distances, self.removal_costs)
        self.inertia = float(self.squared_distances.sum())
        self.work_ns += 20_000 + len(self.squared_distances) * (6 + 0.3 * self._points.values.shape[1])


def _copy_partition(source: hartigan.Partition, target: hartigan.Partition) -> None:
    for source_array, target_array in zip(source, target, strict=True):
        target_array[...] = source_array
