"""Choosing the shift and scale under which screening is safe and tight, and applying them to the rows.

The choice affects only speed, never a label, so a sample of rows is enough to make it.
"""

import copy
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from cumulo.core.caching import cached_property
from cumulo.core.validation import make_non_finite_error
from cumulo.kernels.cpu.encoded import EncodedRows, RowSource
from cumulo.kernels.cpu.extremes import CHUNK_SIZE, find_extremes
from cumulo.kernels.cpu.quantization import TERM_COUNT, count_words
from cumulo.kernels.cpu.screen import (
    MAX_ROW_NORM,
    AffineTransform,
    Screen,
    compute_slack,
    quantize_rows,
    transform_rows,
)
from cumulo.kernels.jit import threads

_SAMPLE_ROWS, _MIN_SAMPLE_ROWS = 31, 7
# The integer screen's error is proportional to the norms, so its origin is the mean of a larger sample.
_MEAN_SAMPLE_ROWS = 256
_MIN_WIDE_COLUMNS = 32
# Scaled up by more powers of two, the screen would resolve differences whose float64 squares underflow.
_MAX_SCALE_EXPONENT = 450


class TransformedRows:
    """Finite rows, their transform and their screens. Raises `InputError` at a NaN or an infinity."""

    magnitude: float  # about the largest absolute value
    dynamic_range: float  # about the distance of the farthest row from the origin, in typical spreads

    def __init__(self, values: RowSource, first_row: int) -> None:
        (n, d), self.values = values.shape, values
        self.encoded = values if isinstance(values, EncodedRows) else EncodedRows.from_array(values)
        self._screens: dict[bool, Screen] = {}  # by whether they are quantized
        # With more columns than rows, sorting the full sample would take longer than labelling.
        sample = self._take_sample(_MIN_SAMPLE_ROWS if n < d else _SAMPLE_ROWS)
        with np.errstate(all="ignore"):
            origin, spread, is_near_zero = _estimate_location_and_spread(sample)
        # Float32 rows that are about as near to zero as to each other are their own screen.
        is_float32 = isinstance(values, np.ndarray) and values.dtype == np.float32
        self._is_in_place = is_float32 and is_near_zero and 2.0**-20 < spread < 2.0**20
        self.transform = AffineTransform(np.zeros(d), 1.0, compute_slack(d))
        if self._is_in_place and d >= _MIN_WIDE_COLUMNS:
            # Wide rows need their norms anyway, which make a pass for the extremes unnecessary.
            self.magnitude = math.sqrt(self.get_screen().squared_norms.max())
            self.dynamic_range = self.magnitude / spread
            if self.magnitude < MAX_ROW_NORM:
                return
            self._screens.clear()

        if isinstance(values, EncodedRows):
            self.magnitude = self._compute_encoded_magnitude(first_row)
            radius = 2 * self.magnitude * math.sqrt(d)
        else:
            lowest, highest = _compute_extremes(values, first_row)
            self.magnitude = max(highest, -lowest)
            radius = _compute_max_radius(values, origin, spread, lowest, highest)
        self.dynamic_range = radius / spread if spread else math.inf
        self._is_in_place &= self.magnitude * math.sqrt(d) < MAX_ROW_NORM
        if not self._is_in_place:
            scale = _compute_scale(max(spread, radius / MAX_ROW_NORM))
            self.transform = AffineTransform(origin, scale, self.transform.slack)

    @property
    def has_float_screen(self) -> bool:
        """Whether the float32 screen needs no further copy of the rows."""
        return self._is_in_place or False in self._screens

    def get_transform(self, is_quantized: bool) -> AffineTransform:
        """Return a screen's transform. The two differ only in their origins."""
        return self._quantized_transform if is_quantized else self.transform

    def get_screen(self, is_quantized: bool = False) -> Screen:
        """Return a screen of all rows, which is built on first use and kept."""
        if is_quantized not in self._screens:
            self._screens[is_quantized] = self._build_screen(self.values, is_quantized)
        return self._screens[is_quantized]

    def iterate_chunks(
        self, is_quantized: bool, chunk_rows: int
    ) -> Iterator[tuple[int, EncodedRows, Screen]]:
        """Yield each chunk's first row, rows and screen. Unless one chunk has all rows, no screen is kept."""
        row_count = self.values.shape[0]
        if row_count <= chunk_rows:
            yield 0, self.encoded, self.get_screen(is_quantized)
            return
        for start in range(0, row_count, chunk_rows):
            rows = slice(start, start + chunk_rows)
            encoded = self.encoded.select_rows(rows)
            if screen := self._screens.get(is_quantized):
                terms = None if screen.quantization is None else screen.quantization[rows]
                yield (
                    start,
                    encoded,
                    Screen(screen.values[rows], screen.squared_norms[rows], screen.transform, terms),
                )
            else:
                yield start, encoded, self._build_screen(self._match_source_type(encoded), is_quantized)

    def sample_rows(self, count: int) -> Self:
        """Return about `count` evenly spaced rows, under the same transforms."""
        self.get_transform(is_quantized=True)
        sample, row_count = copy.copy(self), self.values.shape[0]
        sample.encoded = self.encoded.select_rows(np.arange(0, row_count, -(-row_count // count)))
        sample.values, sample._screens = self._match_source_type(sample.encoded), {}
        return sample

    def discard_screen(self, is_quantized: bool) -> None:
        self._screens.pop(is_quantized, None)

    def _match_source_type(self, rows: EncodedRows) -> RowSource:
        return rows if isinstance(self.values, EncodedRows) else rows.to_array()

    def _take_sample(self, count: int) -> np.ndarray:
        return self.encoded.decode_rows(slice(None, None, -(-self.values.shape[0] // count)))

    @cached_property
    def _quantized_transform(self) -> AffineTransform:
        origin, scale, slack = self.transform
        sample = (self._take_sample(_MEAN_SAMPLE_ROWS) - origin) * scale
        squared_norms = np.einsum("ij,ij->i", sample, sample)
        inliers = sample[squared_norms <= 16 * np.median(squared_norms)]
        return AffineTransform(origin + inliers.mean(0) / scale, scale, slack)

    def _build_screen(self, values: RowSource, is_quantized: bool) -> Screen:
        (n, d), transform = values.shape, self.get_transform(is_quantized)
        squared_norms = np.empty(n, np.float32)
        if is_quantized:
            words, terms = np.empty((n, count_words(d)), np.int32), np.empty((n, TERM_COUNT), np.float32)
            screen = Screen(words, squared_norms, transform, terms)
            threads.run_parallel(quantize_rows, n, n * (20 + 0.5 * d), values, screen)
        else:
            screen = Screen(
                np.empty((0 if self._is_in_place else n, d), np.float32), squared_norms, transform
            )
            threads.run_parallel(transform_rows, n, n * (1 + 0.3 * d), values, screen)
            if isinstance(values, np.ndarray) and self._is_in_place:
                screen = screen._replace(values=values)
        # Paging maps read-only arrays, and doesn't write them again.
        for array in screen.values, screen.squared_norms, screen.quantization:
            if array is not None:
                array.flags.writeable = False
        return screen

    def _compute_encoded_magnitude(self, first_row: int) -> float:
        rows = self.encoded
        if rows.scales.size or rows.itemsize == 1:  # unit rows, which have been checked, or uint8
            return 1.0 if rows.scales.size else 255.0
        (n, d), squared_norms = rows.shape, np.empty(rows.shape[0], np.float32)
        screen = Screen(np.empty((0, d), np.float32), squared_norms, self.transform)
        threads.run_parallel(transform_rows, n, n * (1 + 0.3 * d), rows, screen)
        if not math.isfinite(max_squared_norm := squared_norms.max()):
            row = int(np.isfinite(squared_norms).argmin())
            _raise_non_finite(rows.to_array()[row : row + 1], first_row + row)
        return math.sqrt(max_squared_norm)


def _compute_max_radius(
    values: np.ndarray, origin: np.ndarray, spread: float, lowest: float, highest: float
) -> float:
    """Return an upper bound of the distance from `origin` to any row."""
    root = math.sqrt(values.shape[1])
    radius = max(highest - float(origin.min()), float(origin.max()) - lowest) * root
    if radius < MAX_ROW_NORM * spread:
        return radius
    # That bound is loose if the columns have very different offsets.
    with np.errstate(over="ignore"):
        return float(np.maximum(values.max(0) - origin, origin - values.min(0)).max()) * root


def _compute_extremes(values: np.ndarray, first_row: int) -> tuple[float, float]:
    extremes = np.empty((-(-values.size // CHUNK_SIZE), 2))
    threads.run_parallel(find_extremes, len(extremes), values.nbytes / 30, values, extremes)
    negated_lowest, highest = extremes.max(0).tolist()
    if not math.isfinite(highest):
        _raise_non_finite(values, first_row)
    return -negated_lowest, highest


def _raise_non_finite(values: np.ndarray, first_row: int) -> None:
    row, column = divmod(int(np.isfinite(values).argmin()), values.shape[1])
    raise make_non_finite_error(first_row + row, column, values[row, column])


def _estimate_location_and_spread(sample: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """Return the median, a typical row's largest difference from it, and whether zero is about as near."""
    middle = len(sample) // 2
    origin = np.sort(sample, 0)[middle]
    sample -= origin
    spreads = np.sort(np.abs(sample).max(1))
    is_near_zero = (origin * origin).sum() <= 4 * np.sort((sample * sample).sum(1))[middle]
    return origin, float(spreads[middle] or spreads[-1]), bool(is_near_zero)


def _compute_scale(size: float) -> float:
    """Return a power of two that scales `size` to under 1."""
    return 2.0 ** -min(max(math.frexp(size)[1], -_MAX_SCALE_EXPONENT), 1000)
