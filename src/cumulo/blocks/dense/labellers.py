"""The two ways to update a dense block's labels, and the choice of one. Both give the same labels."""

import numpy as np

from cumulo.blocks.dense.centers import allocate_centers, order_centers, pack_centers
from cumulo.blocks.dense.transform import TransformedRows
from cumulo.kernels.cpu import narrow, quantization
from cumulo.kernels.cpu.batches import BATCH, REFINED, Moves
from cumulo.kernels.cpu.bounds import Bounds
from cumulo.kernels.cpu.encoded import EncodedRows
from cumulo.kernels.cpu.sweep import sweep_batches
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.target import DOT_PRODUCT, LANES
from cumulo.kernels.jit.tiles import TILE_WIDTH

# Up to this many multiply-adds a row, scoring every centre beats keeping bounds (benchmarks/kmeans.py).
_MAX_NARROW_WORK = 80 * LANES
# Up to these sizes it does so while many rows move, and bounds would prune little.
_MAX_UNPRUNED_CLUSTERS, _MAX_UNPRUNED_COLUMNS, _MIN_UNPRUNED_MOVE_FRACTION = 256, 16, 0.04
# Switching from the narrow labeller to exact bounds is worthwhile on a pass of this many nanoseconds.
_MIN_SWITCH_NS = 15_000

# The cost model that chooses the screen, in nanoseconds on one core (benchmarks/embeddings.py).
_FLOAT_PRODUCT_NS = 0.19 / LANES  # per column of a pair of a row and a centre
_INTEGER_PRODUCT_NS = _FLOAT_PRODUCT_NS / (1 if DOT_PRODUCT == "portable" else 2.8)
_READ_BYTE_NS = 0.1
_TRIAL_ROWS = 96
_MIN_TRIAL_GAIN_NS = 1e6
# The passes that an iterative labeller is expected to amortise its setup over.
_EXPECTED_PASSES = 4

# A single pass takes a group's panels from the second-level cache, and its rows in chunks.
_MAX_GROUP_BYTES = 2**17
_MIN_CHUNK_VALUES, _CHUNK_BATCHES_PER_THREAD = 2**20, 8
_MAX_GROUPS = 128
# The initial centres predict little about later ones. So centres are regrouped after this many passes,
# if the last one scored so many of the pairs that discarding the bounds loses nothing.
_REGROUP_PASS, _MIN_REGROUP_FRACTION = 2, 0.9


def create_labeller(rows: TransformedRows, centers: np.ndarray, *, is_iterative: bool) -> "Labeller":
    """Create the fastest labeller for the data. `is_iterative` is whether more passes will follow."""
    k, d = centers.shape
    is_small = k <= _MAX_UNPRUNED_CLUSTERS and d <= _MAX_UNPRUNED_COLUMNS
    if is_small or (d <= narrow.MAX_COLUMNS and k * (d + 3) <= _MAX_NARROW_WORK):
        return NarrowLabeller(rows, k, is_iterative=is_iterative)
    is_quantized = should_quantize(rows, centers, is_iterative=is_iterative)
    return PruningLabeller(rows, centers, is_iterative=is_iterative, is_quantized=is_quantized)


def should_quantize(rows: TransformedRows, centers: np.ndarray, *, is_iterative: bool) -> bool:
    """Return whether the integer screen is faster, from the shape and from a trial on a sample of rows."""
    (n, d), k = rows.values.shape, len(centers)
    if not quantization.MIN_COLUMNS <= d <= quantization.MAX_COLUMNS:
        return False
    gain_ns = _estimate_quantization_gain(rows, k, is_iterative)
    # The trial packs the centres once more.
    if n * gain_ns * (_EXPECTED_PASSES if is_iterative else 1) < _MIN_TRIAL_GAIN_NS + 4 * centers.size:
        return False
    sample = rows.sample_rows(_TRIAL_ROWS)
    labeller, moves = (
        PruningLabeller(sample, centers, is_iterative=False, is_quantized=True),
        Moves.allocate(1),
    )
    labeller.update_labels(np.array(centers, np.float64, order="C"), np.full(BATCH, k, np.int32), moves)
    return bool(moves.work[0, REFINED] * _estimate_refinement_ns(d) < gain_ns * sample.values.shape[0])


def _estimate_quantization_gain(rows: TransformedRows, k: int, is_iterative: bool) -> float:
    """Estimate the nanoseconds that the integer screen saves on a row in a pass, before any refinement."""
    d, slot_count = rows.values.shape[1], k + -k % LANES
    float_ns = d * max(slot_count * _FLOAT_PRODUCT_NS, 4 * _READ_BYTE_NS)
    integer_ns = d * max(slot_count * _INTEGER_PRODUCT_NS, _READ_BYTE_NS) + 0.5 * slot_count / LANES
    transform_ns, quantize_ns = 0 if rows.has_float_screen else 0.3 * d, 30 + 0.5 * d
    if not is_iterative:
        return float_ns + transform_ns - integer_ns - quantize_ns
    # Encoded rows keep no float32 copy, so every pass would transform them again.
    transform_ns /= 1 if isinstance(rows.values, EncodedRows) else _EXPECTED_PASSES
    return float_ns + transform_ns - integer_ns - quantize_ns / _EXPECTED_PASSES


def _estimate_refinement_ns(column_count: int) -> float:
    """Estimate the cost of one float64 distance, with its share of fetching the row and scoring it again."""
    return 60 + 0.45 * column_count


def choose_chunk_rows(column_count: int) -> int:
    """Return how many rows a single pass screens at a time: whole batches, and enough for every thread."""
    min_batches = _MIN_CHUNK_VALUES // column_count // BATCH
    return BATCH * max(min_batches, _CHUNK_BATCHES_PER_THREAD * threads.get_thread_count())


class NarrowLabeller:
    """Scores every row against every centre, one row per lane."""

    def __init__(self, rows: TransformedRows, k: int, *, is_iterative: bool) -> None:
        self._rows, self._is_first_pass = rows, True
        n, d = rows.values.shape
        self._strips = allocate_aligned(((n + -n % narrow.STRIP) * (d + 1) * is_iterative,), np.float32)
        self._pass_ns = n * (0.3 + 0.05 * d + 0.15 * k * (d + 3) / LANES)
        self._should_prune = False

    def update_labels(self, centers: np.ndarray, labels: np.ndarray, moves: Moves) -> None:
        n, d = self._rows.values.shape
        estimated_ns = self._pass_ns + self._is_first_pass * n * d * 0.5
        state = (
            self._rows.values,
            self._rows.transform,
            self._strips,
            self._is_first_pass,
            centers,
            labels,
            moves,
        )
        threads.run_parallel(narrow.label_strips, len(moves.counts), estimated_ns, *state)
        # Exact bounds are faster if most rows needed refinement, or if many centres have nearly converged.
        if estimated_ns > _MIN_SWITCH_NS:
            may_prune = len(centers) * (d + 3) > _MAX_NARROW_WORK and not self._is_first_pass
            is_converging = may_prune and moves.counts.sum() < _MIN_UNPRUNED_MOVE_FRACTION * n
            self._should_prune = bool(is_converging or moves.work.sum() > n / LANES / 2)
        self._is_first_pass = not self._strips.size

    def choose_successor(self, centers: np.ndarray) -> "Labeller":
        """Return the labeller for the next pass."""
        if self._should_prune:
            return PruningLabeller(self._rows, centers, is_iterative=True, is_quantized=False)
        return self

    def renumber_centers(self, order: np.ndarray, new_labels: np.ndarray) -> None:
        """This labeller stores nothing about the centres."""


class PruningLabeller:
    """Keeps bounds between passes, and scores only the groups that they leave open, one centre per lane."""

    def __init__(
        self, rows: TransformedRows, centers: np.ndarray, *, is_iterative: bool, is_quantized: bool
    ) -> None:
        (n, d), k = rows.values.shape, len(centers)
        self._rows, self._is_quantized, self._transform = rows, is_quantized, rows.get_transform(is_quantized)
        group_size = _choose_group_size(k, d, is_iterative, is_quantized)
        order = order_centers(centers, self._transform, group_size) if is_iterative else np.arange(k)
        self._centers = allocate_centers(order, d, group_size, is_quantized)

        batch_count, group_count = -(-n // BATCH), len(self._centers.group_shifts)
        keeps_screen = is_iterative and (is_quantized or not isinstance(rows.values, EncodedRows))
        self._chunk_rows = batch_count * BATCH if keeps_screen or batch_count == 1 else choose_chunk_rows(d)
        self._upper = allocate_aligned((batch_count * BATCH,), np.float32)
        self._upper[:n], self._upper[n:] = np.inf, np.nan
        # In a single pass, all chunks use the same lower bounds.
        lower_count = batch_count if is_iterative else min(batch_count, self._chunk_rows // BATCH)
        self._lower = allocate_aligned((lower_count, group_count, BATCH), np.float32)

        self._pair_ns = 6 + group_size * (
            0.06 + d * (_INTEGER_PRODUCT_NS if is_quantized else _FLOAT_PRODUCT_NS)
        )
        self._scan_ns = n * (0.3 + 0.1 * group_count)
        self._pass_ns = self._full_pass_ns = self._scan_ns + n * group_count * self._pair_ns
        self._gain_ns, self._loss_ns = _estimate_quantization_gain(rows, k, is_iterative), 0.0
        self._pass_count, self._scored_fraction = 0, 0.0

    def update_labels(self, centers: np.ndarray, labels: np.ndarray, moves: Moves) -> None:
        (n, d), bounds = self._rows.values.shape, Bounds(labels, self._upper, self._lower)
        pack_centers(centers, self._transform, self._centers)
        for start, values, screen in self._rows.iterate_chunks(self._is_quantized, self._chunk_rows):
            fraction = values.shape[0] / n
            chunk = (
                (bounds, moves) if fraction == 1 else _select_batches(bounds, moves, start, values.shape[0])
            )
            threads.run_parallel(
                sweep_batches,
                len(chunk[1].counts),
                self._pass_ns * fraction,
                *(values, screen, self._centers, *chunk),
                worst_case_ns=self._full_pass_ns * fraction,
            )
        scored_count, refined_count = moves.work.sum(0).tolist()
        refinement_ns = refined_count * _estimate_refinement_ns(d)
        self._pass_ns = self._scan_ns + scored_count * self._pair_ns + refinement_ns
        self._pass_count, self._scored_fraction = (
            self._pass_count + 1,
            scored_count / n / self._lower.shape[1],
        )
        self._loss_ns = max(0.0, self._loss_ns + refinement_ns - n * self._scored_fraction * self._gain_ns)

    def choose_successor(self, centers: np.ndarray) -> "Labeller":
        """Return the labeller for the next pass."""
        n, d = self._rows.values.shape
        # Switch to float32 once refinement has lost as much time as the first float32 pass would take.
        if self._is_quantized and self._loss_ns > 2 * self._full_pass_ns + 0.3 * n * d:
            self._rows.discard_screen(is_quantized=True)
            return PruningLabeller(self._rows, centers, is_iterative=True, is_quantized=False)
        if self._pass_count == _REGROUP_PASS and self._scored_fraction > _MIN_REGROUP_FRACTION:
            group_size = self._centers.layout.group_size
            if len(centers) > 2 * group_size and n > 8 * len(centers):
                order = order_centers(centers, self._transform, group_size)
                # New slots have infinite shifts, which invalidate all bounds.
                self._centers = allocate_centers(order, d, group_size, self._is_quantized)
        return self

    def renumber_centers(self, order: np.ndarray, new_labels: np.ndarray) -> None:
        """Rows on an exact tie have overlapping bounds, so the next pass revisits them."""
        k, layout = len(order), self._centers.layout
        layout.center_of[:k] = new_labels[layout.center_of[:k]]
        layout.group_of[:k] = layout.group_of[order]
        self._centers.values[:] = self._centers.values[order]

    def compute_margins(self) -> np.ndarray:
        """Return each row's distance to its second centre over that to its own; tight after a first pass."""
        return (self._lower.min(1).ravel() / self._upper)[: self._rows.values.shape[0]]


Labeller = NarrowLabeller | PruningLabeller


def _select_batches(bounds: Bounds, moves: Moves, first_row: int, row_count: int) -> tuple[Bounds, Moves]:
    first_batch, batch_count = first_row // BATCH, -(-row_count // BATCH)
    lower = bounds.lower[first_batch % len(bounds.lower) :]
    return (
        Bounds(bounds.labels[first_row:], bounds.upper[first_row:], lower),
        Moves(*(array[first_batch : first_batch + batch_count] for array in moves)),
    )


def _choose_group_size(k: int, column_count: int, is_iterative: bool, is_quantized: bool) -> int:
    """Return the slots in a group, a multiple of `LANES` (benchmarks/kmeans.py and embeddings.py)."""
    if is_iterative:
        # On narrow rows, a tile costs less than maintaining its bound.
        size = max(32 if column_count < 24 else 16, TILE_WIDTH * is_quantized)
    else:
        # Refinement scores a whole group again, which the integer screen needs often.
        size = max(TILE_WIDTH, k // 32) if is_quantized else _MAX_GROUP_BYTES // 4 // column_count
    # Bounds take at most 4 bytes a value plus 32 a row; where a byte copy may be the only one, 1 byte a
    # value.
    max_groups = min(
        column_count // 4 if is_quantized or column_count > 64 else column_count + 8, _MAX_GROUPS
    )
    size = max(size, -(-k // max_groups))
    return min(LANES if size <= LANES else size + -size % TILE_WIDTH, k + -k % LANES)
