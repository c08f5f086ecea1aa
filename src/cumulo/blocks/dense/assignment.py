"""A dense block's cache: labels and cluster totals, kept valid as the centres move."""

from typing import Any

import numpy as np

from cumulo.blocks.dense.labellers import Labeller
from cumulo.blocks.dense.transform import TransformedRows
from cumulo.core.rows import ClusterStats
from cumulo.kernels.cpu.batches import BATCH, BATCH_BITS, Moves
from cumulo.kernels.cpu.totals import Totals, allocate_totals, apply_moves, read_totals
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.simd import DOUBLE_LANES

NO_WEIGHTS = np.empty(0)
NO_WEIGHTS.flags.writeable = False


class Assignment:
    """The labels of some rows under the most recent centres, for a fixed k."""

    def __init__(self, rows: TransformedRows, labeller: Labeller, k: int) -> None:
        self._rows, self._labeller, self.k = rows, labeller, k
        batch_count = -(-rows.values.shape[0] // BATCH)
        self._labels = allocate_aligned((batch_count * BATCH,), np.int32)
        self._labels.fill(self.k)
        self._moves = Moves.allocate(batch_count)
        self._centers: np.ndarray | None = None
        self._totals: Totals | None = None
        self._weights = NO_WEIGHTS

    def __getstate__(self) -> dict[str, Any]:
        """Omit the list of moves, which is only a work buffer, from a block that is paged out."""
        return vars(self) | {"_moves": len(self._moves.counts)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _moves=Moves.allocate(state["_moves"]))

    @property
    def labels(self) -> np.ndarray:
        return self._labels[: self._rows.values.shape[0]]

    def update_labels(self, centers: np.ndarray) -> None:
        """Update the labels, and any totals, for these centres."""
        if self._centers is not None and _are_bytes_equal(centers, self._centers):
            return
        self._centers = centers = np.array(centers, np.float64, order="C")
        self._labeller = self._labeller.choose_successor(centers)
        self._labeller.update_labels(centers, self._labels, self._moves)
        if self._totals is not None:
            self._apply_moves(self._totals)

    def compute_cluster_stats(
        self, centers: np.ndarray, weights: np.ndarray, *, recompute: bool
    ) -> ClusterStats:
        """Update the labels and sum the clusters: from the rows that moved or, with `recompute`, from all."""
        (n, d), k = self._rows.values.shape, self.k
        if recompute:
            self._totals = None
        self.update_labels(centers)
        if self._totals is None:
            self._weights = weights
            # Few enough parts that merging them is cheap compared with a pass over the rows.
            part_count = min(1 << (n // (1024 * k)).bit_length(), 16)
            self._totals = allocate_totals(part_count, k, self._rows.transform.origin)
            # List every row as having moved from label k, which is no cluster.
            self._moves.entries[:] = np.arange(k << BATCH_BITS, (k + 1) << BATCH_BITS, dtype=np.int32)
            self._moves.counts.fill(BATCH)
            self._moves.counts[-1] = (n - 1) % BATCH + 1
            self._apply_moves(self._totals)
        merged = np.empty((k, self._totals.pairs.shape[2] * DOUBLE_LANES))
        threads.run_parallel(read_totals, k, self._totals.pairs.size / 4, self._totals, self._centers, merged)
        return ClusterStats(merged[:, :d], merged[:, -2], merged[:, -1])

    def renumber_centers(self, order: np.ndarray) -> None:
        """Renumber the centres, so that centre `order[i]` becomes centre i."""
        new_labels = order.argsort().astype(np.int32)
        self._labeller.renumber_centers(order, new_labels)
        self.labels[:] = new_labels.take(self.labels)
        if self._totals is not None:
            for array in self._totals.pairs, self._totals.member_counts:
                array[:] = array[:, order]
        self._centers = None

    def _apply_moves(self, totals: Totals) -> None:
        (n, d), part_count, moves = self._rows.values.shape, len(totals.member_counts), self._moves
        row_ns = 12 + 0.7 * d
        estimated_ns = 0.0 if n * row_ns < threads.MIN_PARALLEL_NS else int(moves.counts.sum()) * row_ns
        # Splitting the clusters among threads makes each read every move, which is faster only on wide rows.
        should_split = d >= 32 and estimated_ns > threads.MIN_PARALLEL_NS
        split_count = -(-threads.get_thread_count() // part_count) if should_split else 1
        state = (self._rows.values, self._weights, self._labels, moves.entries, moves.counts, totals)
        threads.run_parallel(apply_moves, part_count * split_count, estimated_ns, split_count, *state)


def _are_bytes_equal(first: np.ndarray, second: np.ndarray) -> bool:
    # Comparing bytes is several times faster on a few centres, where it is a tenth of an iteration.
    if first.size >= 1000 and first[0].tobytes() != second[0].tobytes():  # which avoids copying them all
        return False
    return first.tobytes() == second.tobytes()
