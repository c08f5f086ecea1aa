"""The plain record of a segmentation of one image or many, and its CSV files."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cumulo.core.atomic_files import AnyPath, write_atomically
from cumulo.core.errors import InputError
from cumulo.images.raster import Raster

if TYPE_CHECKING:
    from cumulo.fuzzy.membership import MembershipFunction
    from cumulo.model_selection.result import Choice
    from cumulo.model_selection.structure import Structure


class PixelCounts(NamedTuple):
    image_count: int = 0
    pixel_count: int = 0
    excluded_count: int = 0
    shape: tuple[int, ...] | None = None  # None unless all images have the same shape

    def add_raster(self, raster: Raster) -> PixelCounts:
        size = math.prod(raster.shape)
        return PixelCounts(
            self.image_count + 1,
            self.pixel_count + size,
            self.excluded_count + (0 if raster.included is None else size - int(raster.included.sum())),
            raster.shape if self.image_count == 0 or self.shape == raster.shape else None,
        )


@dataclass(frozen=True, eq=False)
class SegmentSummary:
    counts: PixelCounts
    channels: tuple[str, ...]
    palette: np.ndarray
    hex_colors: list[str]
    fractions: np.ndarray
    inertia: float
    membership_function: MembershipFunction | None
    # The remaining fields describe a fit, and keep their defaults where a model was applied.
    converged: bool | None = None
    choice: Choice | None = None
    structure: Structure | None = None

    def as_json(self) -> dict[str, Any]:
        shape, function = self.counts.shape, self.membership_function
        return {
            "k": len(self.palette),
            "images": self.counts.image_count,
            "width": shape and shape[-1],
            "height": shape and shape[-2],
            "shape": shape,
            "excluded_pixels": self.counts.excluded_count,
            "channels": self.channels,
            "palette": self.palette.tolist(),
            "hex": self.hex_colors,
            "shares": self.fractions.tolist(),
            "sse": self.inertia,
            "membership": function and function.membership,
            "m": function and function.m,
            "temperature": function and function.temperature,
            "converged": self.converged,
            "choice": self.choice and self.choice.as_json(),
            **(self.structure.as_json() if self.structure else {}),
        }

    def list_palette_rows(self) -> list[dict[str, Any]]:
        entries = zip(self.hex_colors, self.palette.tolist(), self.fractions.tolist(), strict=True)
        return [
            {"segment": number, "hex": rgb, **dict(zip(self.channels, color, strict=True)), "share": fraction}
            for number, (rgb, color, fraction) in enumerate(entries, 1)
        ]


def check_csv_suffix(path: AnyPath) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"Can't write {path}: it is a CSV file. End the name in .csv.")


def write_csv(path: AnyPath, records: list[dict[str, Any]], inputs: Iterable[AnyPath] = ()) -> None:
    with (
        write_atomically(path, inputs) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_format_cell, records[0]))
        writer.writerows(map(_format_cell, record.values()) for record in records)


def _format_cell(value: Any) -> Any:
    """NaN becomes an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str):
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return "" if math.isnan(value) else value
