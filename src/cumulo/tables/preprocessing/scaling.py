"""Scaling columns to comparable units, and converting back to original units."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

import numpy as np

from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.statistics import Statistics
from cumulo.tables.preprocessing.warps import Warp

ScalingMethod = Literal["auto", "standard", "minmax", "none"]

# Relative ranges that rounding error explains: a few hundred float64 ulps, or a few float32 ulps.
_FLOAT64_TOLERANCE = 1e-13
_FLOAT32_TOLERANCE = 4 * float(np.finfo(np.float32).eps)


def is_constant(low: float, high: float) -> bool:
    """Whether a column with this range is constant, up to rounding error."""
    magnitude = max(abs(low), abs(high))
    if low.is_integer() and high.is_integer() and magnitude < 2**53:
        return low == high
    with np.errstate(over="ignore"):
        is_float32 = float(np.float32(low)) == low and float(np.float32(high)) == high
    return high - low <= magnitude * (_FLOAT32_TOLERANCE if is_float32 else _FLOAT64_TOLERANCE)


@dataclass(frozen=True, eq=False)
class Scaling:
    """`scaled = (warp(value) - offset) / scale`. A scale of 0 marks a constant feature, which scales to 0."""

    method: ScalingMethod
    offsets: np.ndarray
    scales: np.ndarray
    warps: Mapping[int, Warp] = field(default_factory=dict)  # by feature index

    @classmethod
    def from_statistics(cls, method: ScalingMethod, statistics: Statistics) -> Self:
        """The linear part of any method. For "auto" it equals that of "standard"."""
        if method not in get_args(ScalingMethod):
            raise InputError(f"--scale must be auto, standard, minmax or none, got {method!r}.")
        if method == "none":
            return cls.from_identity(len(statistics.means))
        _, means, deviations, lows, highs = statistics
        offsets, scales = (lows, highs - lows) if method == "minmax" else (means, deviations)
        return cls(
            method, offsets, np.where(list(map(is_constant, lows.tolist(), highs.tolist())), 0.0, scales)
        )

    @classmethod
    def from_identity(cls, column_count: int) -> Self:
        return cls("none", np.zeros(column_count), np.ones(column_count))

    def warp(self, values: np.ndarray, in_place: bool = False) -> np.ndarray:
        """Apply only the non-linear part to rows in original units."""
        warped = values if in_place else np.array(values, np.float64)
        for index, warp in self.warps.items():
            warped[..., index] = warp.transform(warped[..., index])
        return warped

    def transform(self, values: np.ndarray, in_place: bool = False) -> np.ndarray:
        """Scale rows that are in original units. NaN stays NaN."""
        scaled = self.warp(values, in_place)
        if self.method != "none":
            scaled -= self.offsets
            scaled /= np.where(self.scales == 0, np.inf, self.scales)
        return scaled

    def inverse_transform(self, scaled: np.ndarray) -> np.ndarray:
        """Convert scaled rows to original units."""
        values = scaled * self.scales + self.offsets
        for index, warp in self.warps.items():
            values[..., index] = warp.inverse_transform(values[..., index])
        return values
