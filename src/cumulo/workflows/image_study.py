"""One palette for many image files, which are read one at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cumulo.core.errors import InputError
from cumulo.estimators.image_model import PaletteResult
from cumulo.images.accumulation import ColorAccumulator
from cumulo.images.colors import ColorTable, create_empty_error
from cumulo.images.raster import GREY, RGB, Raster
from cumulo.images.reading import read_mask, read_raster
from cumulo.images.summary import PixelCounts, SegmentSummary
from cumulo.reports.segments import build_segmentation_report
from cumulo.reports.text import render_report
from cumulo.workflows.palette_fit import PaletteFit, SegmentOptions, fit_palette


@dataclass(frozen=True, eq=False)
class ImageStudy(PaletteResult):
    """A palette that was fitted to several files. `predict` segments each of them."""

    fit: PaletteFit = field(repr=False)
    counts: PixelCounts
    input_paths: list[Path] = field(repr=False)

    @property
    def shares(self) -> np.ndarray:
        return self.fit.weights / self.fit.weights.sum()

    def summarize(self) -> SegmentSummary:
        return self.fit.summarize(self.counts)

    def report(self) -> str:
        """The text that the command prints."""
        return render_report(build_segmentation_report(self.summarize()))

    def as_json(self) -> dict[str, Any]:
        return self.summarize().as_json()


def fit_study(
    paths: list[Path],
    options: SegmentOptions,
    on_read: Callable[[Raster], None] = lambda _: None,
    on_fit: Callable[[], None] = lambda: None,
) -> ImageStudy:
    """Fit to all pixels of all files. Grey and RGB files can be mixed. The callbacks report progress."""
    mask = None if options.mask is None else read_mask(options.mask)
    accumulator, counts = ColorAccumulator(), PixelCounts()
    for index, path in enumerate(paths):
        raster = read_raster(path, channel_axis=options.channel_axis, alpha=options.alpha, mask=mask)
        on_read(raster)
        if index == 0:
            channels, dtype = raster.channels, raster.pixels.dtype
        is_mixed = {channels, raster.channels} == {GREY, RGB} and dtype in (np.uint8, np.uint16)
        if raster.pixels.dtype != dtype or not (is_mixed or len(raster.channels) == len(channels)):
            raise InputError(
                f"{path} has {len(raster.channels)}-channel {raster.pixels.dtype} pixels, but {paths[0]} has "
                f"{len(channels)}-channel {dtype} pixels. Convert one of them, or segment them separately."
            )
        channels = RGB if is_mixed else channels
        accumulator.add_colors(ColorTable(raster, float(options.smooth)), len(channels))
        counts = counts.add_raster(raster)
        del raster  # before the next one is read
    if counts.excluded_count == counts.pixel_count:
        raise create_empty_error("Every image")
    on_fit()
    fit = fit_palette(accumulator.build_rows(), channels, dtype, options)
    mask_paths = [Path(options.mask)] if isinstance(options.mask, str | PathLike) else []
    return ImageStudy(fit.model, fit, counts, [path.absolute() for path in paths + mask_paths])
