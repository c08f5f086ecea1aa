"""An image as its distinct colours and their weights. Clustering those is clustering the pixels."""

import numpy as np

from cumulo.blocks.dense.assignment import NO_WEIGHTS
from cumulo.blocks.dense.unique_rows import deduplicate_rows
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.rows import Rows
from cumulo.images.raster import Raster
from cumulo.kernels.cpu import colors as kernels
from cumulo.kernels.jit import threads
from cumulo.storage.sources import to_rows

# Each partition of the pixels has its own bitset and counts, so that no two threads write one element.
_MAX_PARTITIONS = 4
_MIN_PIXELS_PER_PARTITION = 100_000


class ColorTable:
    """The colours of a raster's included pixels, after smoothing at the strength `smooth`."""

    def __init__(self, raster: Raster, smooth: float = 0) -> None:
        if smooth:
            from cumulo.images.smoothing import smooth_raster

            raster = smooth_raster(raster, smooth)
        self._shape, self._included, self._alpha = raster.shape, raster.included, raster.alpha
        pixels = raster.pixels.reshape(-1, len(raster.channels))
        if self._included is not None:
            pixels = pixels.compress(self._included.ravel(), 0)
        self._index = index_colors(pixels)
        self.values = self._index.values  # (colours, channels), in the pixels' type

    @cached_property
    def weights(self) -> np.ndarray:
        """Each colour's pixels, counted in proportion to their opacity."""
        if self._alpha is None or len(self.values) == 0:
            return self._index.count_pixels()
        opacity = self._alpha.ravel() if self._included is None else self._alpha[self._included]
        return self._index.sum_weights(opacity / np.float64(opacity.max()))

    def expand_entries(self, entries: np.ndarray) -> np.ndarray:
        """Each pixel's entry as int32, given one entry for each colour; -1 where the pixel is excluded."""
        included_entries = self._index.look_up_entries(entries)
        if self._included is None:
            return included_entries.reshape(self._shape)
        expanded = np.full(self._shape, -1, np.int32)
        expanded[self._included] = included_entries
        return expanded


def create_rows(values: np.ndarray, weights: np.ndarray) -> Rows:
    """Equal channels, as in grey stored as RGB, become one column, for which the fit is exact."""
    is_grey = all(np.array_equal(values[:, 0], channel) for channel in values.T[1:])
    return to_rows(to_floats(values[:, :1] if is_grey else values), weights, device="cpu")


def to_floats(values: np.ndarray) -> np.ndarray:
    """As float32 if that is exact, and otherwise as float64."""
    return np.ascontiguousarray(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def create_empty_error(name: str) -> InputError:
    return InputError(
        f"{name} is wholly transparent, masked or without data. Check mask, or pass alpha=False (--no-alpha) "
        "if the last channel is data."
    )


def index_colors(pixels: np.ndarray) -> "_BitsetIndex | _HashIndex":
    """Index (pixel_count, channels) by colour."""
    return _BitsetIndex(pixels) if pixels.itemsize * pixels.shape[1] <= 3 else _HashIndex(pixels)


class LabelMemo:
    """The labels of the 8-bit colours seen so far, for one palette. It takes at most 16 MB."""

    # Above this k, labelling a `ColorTable` is faster on noisy images (benchmarks/images.py).
    MAX_K = 64

    def __init__(self, palette: np.ndarray) -> None:
        k, channel_count = palette.shape
        self._palette, self._memo = palette, np.zeros(256**channel_count, np.uint8)
        self._squares = np.zeros((3, 256, k))
        self._squares[:channel_count] = np.square(np.arange(256)[:, None] - palette.T[:, None])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """A pickle omits the memo, which reveals the colours of earlier images."""
        return LabelMemo, (self._palette,)

    @classmethod
    def supports_raster(cls, raster: Raster, k: int) -> bool:
        return raster.pixels.dtype == np.uint8 and len(raster.channels) <= 3 and k <= cls.MAX_K

    def label_pixels(self, raster: Raster) -> np.ndarray:
        pixels = _to_bytes(raster.pixels.reshape(-1, len(raster.channels)))
        labels = np.empty(raster.shape, np.int32)
        threads.run_parallel(
            kernels.label_codes,
            len(pixels),
            2 * len(pixels),
            pixels,
            self._squares,
            self._memo,
            labels.ravel(),
        )
        if raster.included is not None:
            labels[~raster.included] = -1
        return labels


def _to_bytes(pixels: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(pixels).view(np.uint8)
    view.flags.writeable = False  # writable and read-only pixels then share one compiled kernel
    return view


class _BitsetIndex:
    """For pixels of up to three bytes. It stores nothing for each pixel."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._bytes = _to_bytes(pixels)
        pixel_count, width = self._bytes.shape
        self._partition_count = min(
            _MAX_PARTITIONS, threads.get_thread_count(), 1 + pixel_count // _MIN_PIXELS_PER_PARTITION
        )
        bitsets = np.zeros((self._partition_count, 256**width // 64), np.int64)
        threads.run_parallel(kernels.mark_codes, len(bitsets), pixel_count, self._bytes, bitsets)
        self._codes = kernels.CodeSet(np.bitwise_or.reduce(bitsets), np.empty(bitsets.shape[1], np.int32))
        colors = np.empty((int(np.bitwise_count(self._codes.words.view(np.uint64)).sum()), width), np.uint8)
        kernels.list_codes(self._codes, colors)
        self.values = colors.view(pixels.dtype)

    def count_pixels(self) -> np.ndarray:
        counts = np.zeros((self._partition_count, len(self.values)), np.int32)
        threads.run_parallel(
            kernels.count_codes, len(counts), 2 * len(self._bytes), self._bytes, self._codes, counts
        )
        return counts.sum(0, np.float64)

    def sum_weights(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.look_up_entries(np.arange(len(self.values))), weights, len(self.values))

    def look_up_entries(self, entries: np.ndarray) -> np.ndarray:
        table, output = np.array(entries, np.int32), np.empty(len(self._bytes), np.int32)
        threads.run_parallel(
            kernels.look_up_codes, len(output), 2 * len(output), self._bytes, self._codes, table, output
        )
        return output


class _HashIndex:
    """For wider pixels. Where their colours seldom repeat, each pixel stays a row of its own."""

    def __init__(self, pixels: np.ndarray) -> None:
        floats = to_floats(pixels).view()
        floats.flags.writeable = False
        self._unique = deduplicate_rows(floats, NO_WEIGHTS)
        self.values = pixels if self._unique is None else self._unique.values.astype(pixels.dtype)

    def count_pixels(self) -> np.ndarray:
        return np.ones(len(self.values)) if self._unique is None else self._unique.weights

    def sum_weights(self, weights: np.ndarray) -> np.ndarray:
        return (
            weights if self._unique is None else np.bincount(self._unique.inverse, weights, len(self.values))
        )

    def look_up_entries(self, entries: np.ndarray) -> np.ndarray:
        table = np.array(entries, np.int32)
        return table if self._unique is None else self._unique.expand_rows(table)
