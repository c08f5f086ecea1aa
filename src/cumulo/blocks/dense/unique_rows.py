"""Deduplicating rows, such as a photograph's colours, so that a fit visits each unique row once."""

import math
from typing import NamedTuple

import numpy as np

from cumulo.blocks.dense.assignment import NO_WEIGHTS
from cumulo.kernels.cpu.unique_rows import CAPACITY_EXCEEDED, RowHashTable, find_unique_rows, gather_entries
from cumulo.kernels.jit import threads

# Below this many rows, deduplication costs more than it can save.
_MIN_ROWS = 50_000
# Parts are deduplicated separately, so a row that occurs in several is kept several times. Larger parts
# exceed the cache. The parts depend only on the row count, so the result is independent of the thread count.
_PART_ROWS = 2**21


class UniqueRows(NamedTuple):
    """Weighted rows that are exactly equivalent to the original ones."""

    values: np.ndarray
    weights: np.ndarray
    inverse: np.ndarray  # (all rows,) int32: each original row's index in `values`

    def expand_rows(self, entries: np.ndarray) -> np.ndarray:
        """Map one entry per unique row to one per original row."""
        expanded = np.empty(len(self.inverse), entries.dtype)
        threads.run_parallel(
            gather_entries, len(expanded), len(expanded) * 0.7, entries, self.inverse, expanded
        )
        return expanded


def deduplicate_rows(values: np.ndarray, weights: np.ndarray) -> UniqueRows | None:
    """Return None unless that at least halves the rows. A sample only decides whether to try."""
    n = len(values)
    if not _MIN_ROWS <= n < 2**31 or _estimate_unique_count(values) > n / 4:
        return None
    parts = max(2, -(-n // _PART_ROWS))
    table = _build_hash_table(values, weights, parts, n // parts // 2)
    if (table.counts == CAPACITY_EXCEEDED).any():
        return None
    start = 0
    for part, count in enumerate(table.counts.tolist()):
        table.inverse[n * part // parts : n * (part + 1) // parts] -= part * table.weights.shape[1] - start
        start += count
    arrays = (
        np.concatenate([array[:count] for array, count in zip(field, table.counts, strict=True)])
        for field in (table.values, table.weights)
    )
    return UniqueRows(next(arrays), next(arrays), table.inverse)


def _estimate_unique_count(values: np.ndarray) -> float:
    """Compute Chao's (1984) estimate, from how many rows of a sample occur once and twice."""
    size = 3 * math.isqrt(len(values))
    # Steps of the golden ratio are evenly spread, and don't alias with any period in the rows.
    sample = values.take((np.arange(size) * 0.6180339887498949 % 1 * len(values)).astype(np.int64), 0)
    sample.flags.writeable = False
    table = _build_hash_table(sample, NO_WEIGHTS, 1, size)
    singleton_count, doubleton_count = (np.count_nonzero(table.weights == frequency) for frequency in (1, 2))
    return table.counts[0] + singleton_count * (singleton_count - 1) / (2 * doubleton_count + 2)


def _build_hash_table(values: np.ndarray, weights: np.ndarray, parts: int, capacity: int) -> RowHashTable:
    n, d = values.shape
    table = RowHashTable(
        np.empty((parts, capacity, d), values.dtype),
        np.zeros((parts, capacity)),
        np.zeros(parts, np.int64),
        np.zeros((parts, 1 << (capacity + capacity // 4).bit_length()), np.int32),
        np.empty(n, np.int32),
    )
    threads.run_parallel(find_unique_rows, parts, n * (3 + d), values, weights, table)
    return table
