"""The state of k-means++ on a dense block."""

import numpy as np

from cumulo.blocks.dense.transform import TransformedRows
from cumulo.kernels.cpu import quantization, seeding
from cumulo.kernels.cpu.batches import BATCH, LIST_PADDING
from cumulo.kernels.cpu.screen import allocate_panels
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.simd import LANES

# Each step reads every row, so the integer screen is faster once the float32 rows exceed the cache.
_MIN_QUANTIZED_COLUMNS, _MIN_QUANTIZED_VALUES = 64, 2**21


def should_quantize_seeding(row_count: int, column_count: int) -> bool:
    is_wide = _MIN_QUANTIZED_COLUMNS <= column_count <= quantization.MAX_COLUMNS
    return is_wide and row_count * column_count >= _MIN_QUANTIZED_VALUES


class DenseSeeder:
    """See `Seeder`."""

    def __init__(self, rows: TransformedRows, weights: np.ndarray | None, *, is_quantized: bool) -> None:
        n, self._rows = rows.values.shape[0], rows
        self._batch_count = batch_count = -(-n // BATCH)
        squared_distances = np.zeros(batch_count * BATCH, np.float32)
        squared_distances[:n] = 1
        relative_weights = np.zeros(0 if weights is None else batch_count * BATCH, np.float32)
        if weights is not None:
            # The floor keeps every positive weight positive in float32.
            relative_weights[:n] = np.maximum(weights / weights.max(), 2.0**-120 * (weights > 0))
        terms = squared_distances if weights is None else relative_weights
        totals = terms.reshape(batch_count, BATCH).sum(1, np.float64)
        labels, centers = np.zeros(batch_count * BATCH, np.int32), np.zeros(n + LIST_PADDING, np.int64)
        self._nearest = seeding.Nearest(squared_distances, labels, relative_weights, totals, centers)
        self._center_count = 0

        self._screen, self._min_quantized_total = rows.get_screen(is_quantized), 0.0
        if (errors := self._screen.quantization) is not None:
            # Integer scores misrank candidates once the mean squared distance nears their error bound.
            typical_bound = 6 * np.median(errors[:, quantization.ERROR] * errors[:, quantization.NORM])
            self._min_quantized_total = 4 * typical_bound * totals.sum()
        self._allocate_candidates(1)

    def propose_candidates(self, draws: np.ndarray) -> np.ndarray:
        if (
            self._min_quantized_total
            and self._center_count
            and self._nearest.totals.sum() < self._min_quantized_total
        ):
            self._rows.discard_screen(is_quantized=True)
            self._screen, self._min_quantized_total = self._rows.get_screen(), 0.0
            self._allocate_candidates(len(draws))
        elif len(draws) != len(self._candidates.rows):
            self._allocate_candidates(len(draws))
        state = (self._screen, self._nearest, self._candidates)
        seeding.draw_candidates(draws, self._center_count, self._rows.values, *state)
        if self._center_count == 0:
            return np.zeros(len(draws))
        n, word_count = self._screen.values.shape
        estimated_ns = n * (1 + 0.15 * word_count)
        threads.run_parallel(
            seeding.score_candidates, self._batch_count, estimated_ns, self._center_count, *state
        )
        return self._candidates.gains.sum(0, np.float64)[: len(draws)]

    def accept_candidate(self, candidate: int) -> int:
        center, (n, d) = self._center_count, self._rows.values.shape
        self._nearest.centers[center] = row = self._candidates.rows[candidate]
        estimated_ns = n * (0.3 + (3 + 0.3 * d) / (1 + center))
        state = (int(candidate), center, self._rows.values, self._screen.transform.scale, self._nearest)
        threads.run_parallel(
            seeding.accept_candidate, self._batch_count, estimated_ns, *state, self._candidates
        )
        self._center_count += 1
        return row

    def _allocate_candidates(self, count: int) -> None:
        (n, d), tile_count = self._rows.values.shape, -(-count // LANES)
        self._candidates = seeding.Candidates(
            np.empty(count, np.int64),
            allocate_panels(tile_count, d, self._screen.quantization is not None),
            np.empty(n + LIST_PADDING, np.float32),
            np.empty((self._batch_count, tile_count * LANES), np.float32),
            np.empty((self._batch_count, BATCH), np.int32),
            np.zeros(self._batch_count, np.int32),
        )
