"""The colours of many images as weighted rows, in memory that does not grow with the number of images."""

import numpy as np

from cumulo.core.rows import Rows
from cumulo.images.colors import ColorTable, create_rows, index_colors, to_floats
from cumulo.storage.arrays import ScratchArray
from cumulo.storage.memory_budget import fits_in_memory, get_budget, memory_budget
from cumulo.storage.sources import open_stored_rows

# Merged colours are moved to a scratch file above this size. A colour can then occur in several rows.
_MAX_RESIDENT_BYTES = 12 * 2**20
# The fit's memory budget, which keeps 100 frames within 1.5 times the memory of 10 (benchmarks/images.py).
_FIT_BUDGET_BYTES = 96 * 2**20


class ColorAccumulator:
    def __init__(self) -> None:
        self._values: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        self._stored_values, self._stored_weights = ScratchArray(), ScratchArray()

    def add_colors(self, colors: ColorTable, channel_count: int) -> None:
        """Grey colours, this image's or earlier ones, are repeated to `channel_count` channels."""
        self._values = [np.broadcast_to(v, (len(v), channel_count)) for v in (*self._values, colors.values)]
        self._weights.append(colors.weights)
        # Merging whenever the rows have doubled keeps the total time linear.
        if sum(map(len, self._values)) >= 2 * len(self._values[0]):
            self._merge_colors()
            if self._values[0].nbytes + self._weights[0].nbytes > _MAX_RESIDENT_BYTES:
                self._store_colors()

    def build_rows(self) -> Rows:
        """Rows in memory if they fit the budget, and otherwise streamed from the scratch file."""
        with memory_budget(min(get_budget(), _FIT_BUDGET_BYTES)):
            if self._values:
                self._merge_colors()
                row_count, channel_count = self._values[0].shape
                if not self._stored_values.shape[0] and fits_in_memory(row_count, channel_count, 8):
                    return create_rows(self._values[0], self._weights[0])
                self._store_colors()
            return open_stored_rows(self._stored_values, self._stored_weights, device="cpu")

    def _merge_colors(self) -> None:
        if len(self._values) > 1:
            index = index_colors(np.concatenate(self._values))
            self._values, self._weights = [index.values], [index.sum_weights(np.concatenate(self._weights))]

    def _store_colors(self) -> None:
        self._stored_values.append(to_floats(self._values.pop()))
        self._stored_weights.append(self._weights.pop())
