"""A fitted palette, and the segmented images that it produces."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulo.core.atomic_files import AnyPath, defer_commits
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count
from cumulo.core.rows import Rows
from cumulo.images import writing
from cumulo.images.colors import ColorTable, LabelMemo, to_floats
from cumulo.images.display import draw_boundaries, format_hex_colors, render_rgb
from cumulo.images.dithering import dither_labels
from cumulo.images.measurements import measure_segments
from cumulo.images.membership_maps import build_membership_paths, warn_about_stale_maps
from cumulo.images.raster import GREY, RGB, Alpha, ChannelAxis, Raster, cast_pixels
from cumulo.images.reading import read_raster
from cumulo.images.summary import PixelCounts, SegmentSummary, write_csv
from cumulo.kmeans.assignment import compute_inertia, compute_labels
from cumulo.storage.sources import to_rows

if TYPE_CHECKING:
    from cumulo.fuzzy.membership import MembershipFunction


@dataclass(frozen=True, eq=False)
class ImageModel:
    """What `segment --model` saves. It holds no pixels."""

    palette: np.ndarray  # (k, channels) float64
    channels: tuple[str, ...]
    dtype: np.dtype  # of the fitted pixels, which determines the palette's units
    smooth: float = 0.0  # the strength, relative to each image's own noise
    membership_function: MembershipFunction | None = None
    channel_axis: ChannelAxis = "auto"
    alpha: Alpha = "auto"

    @property
    def k(self) -> int:
        return len(self.palette)

    def hex_colors(self) -> list[str]:
        """The palette as `#rrggbb`; empty strings for bands, and for values that are not colour levels."""
        return format_hex_colors(self.palette, self.dtype, self.channels)

    def predict(
        self, image: Any, *, channel_axis: ChannelAxis = "auto", alpha: Alpha = "auto", mask: Any = None
    ) -> SegmentedImage:
        """Assign each pixel to its nearest palette colour. An "auto" option takes its value from the fit."""
        raster = self._match_channels(
            read_raster(
                image,
                channel_axis=self.channel_axis if _is_auto(channel_axis) else channel_axis,
                alpha=self.alpha if _is_auto(alpha) else alpha,
                mask=mask,
            )
        )
        if not self.smooth and LabelMemo.supports_raster(raster, self.k):
            return SegmentedImage(self, self._memo.label_pixels(raster), raster)
        return self.label_table(raster, ColorTable(raster, self.smooth))

    @cached_property
    def _memo(self) -> LabelMemo:
        return LabelMemo(self.palette)

    def label_table(self, raster: Raster, colors: ColorTable) -> SegmentedImage:
        """Segment a raster whose colours are already indexed."""
        return SegmentedImage(self, colors.expand_entries(self.label_colors(colors)), raster, colors)

    def label_colors(self, colors: ColorTable) -> np.ndarray:
        if len(colors.values) == 0:
            return np.empty(0, np.int32)
        return compute_labels(to_rows(to_floats(colors.values), device="cpu"), self.palette)

    def summarize(self, counts: PixelCounts, weights: np.ndarray, inertia: float) -> SegmentSummary:
        fractions = weights / (weights.sum() or 1)
        return SegmentSummary(
            counts,
            self.channels,
            self.palette,
            self.hex_colors(),
            fractions,
            inertia,
            self.membership_function,
        )

    def _match_channels(self, raster: Raster) -> Raster:
        """Convert between grey and RGB where that loses nothing, and reject any other mismatch."""
        pixels = raster.pixels
        if (raster.channels, self.channels) == (GREY, RGB):
            pixels = pixels.repeat(3, -1)
        elif (raster.channels, self.channels) == (RGB, GREY) and (pixels == pixels[..., :1]).all():
            pixels = pixels[..., :1]
        if pixels.shape[-1] != len(self.channels):
            raise InputError(
                f"{raster.name} has {format_count(pixels.shape[-1], 'channel')}, but the model has "
                f"{len(self.channels)}. Check channel_axis and alpha, or fit a model to this image."
            )
        is_depth_change = {pixels.dtype.name, self.dtype.name} == {"uint8", "uint16"}
        if is_depth_change or (pixels.dtype.kind == "f") != (self.dtype.kind == "f"):
            raise InputError(
                f"{raster.name} has {pixels.dtype} pixels, but the model was fitted to {self.dtype}, so "
                f"their value ranges may differ. Convert it to {self.dtype} on the model's scale."
            )
        if pixels is raster.pixels:
            return raster
        metadata = replace(raster.metadata, icc_profile=None)
        return replace(raster, pixels=pixels, channels=self.channels, metadata=metadata)


def _is_auto(option: Any) -> bool:
    return isinstance(option, str) and option == "auto"


@dataclass(frozen=True, eq=False)
class PaletteResult:
    """The members that a result takes from its model."""

    model: ImageModel

    @property
    def k(self) -> int:
        return self.model.k

    @property
    def palette(self) -> np.ndarray:
        """(k, channels) float64: the centres, in the image's units."""
        return self.model.palette

    @property
    def channels(self) -> tuple[str, ...]:
        return self.model.channels

    @property
    def m(self) -> float | None:
        """The fuzzy exponent; None for a hard segmentation."""
        return self.model.membership_function.m if self.model.membership_function else None

    def hex_colors(self) -> list[str]:
        return self.model.hex_colors()

    def predict(
        self, image: Any, *, channel_axis: ChannelAxis = "auto", alpha: Alpha = "auto", mask: Any = None
    ) -> SegmentedImage:
        """Segment another image with this palette, as `ImageModel.predict` does."""
        return self.model.predict(image, channel_axis=channel_axis, alpha=alpha, mask=mask)


@dataclass(frozen=True, eq=False)
class SegmentedImage(PaletteResult):
    """Segments are numbered from 0 here, and from 1 in files."""

    labels: np.ndarray = field(repr=False)  # int32, without the channel axis; -1 where excluded
    source: Raster = field(repr=False)
    color_table: ColorTable | None = field(default=None, repr=False)  # None if labelling did not need it

    @cached_property
    def _colors(self) -> ColorTable:
        """The source's colours, after any smoothing."""
        return self.color_table or ColorTable(self.source)

    @property
    def input_paths(self) -> list[Path]:
        return [path for path in (self.source.path, self.source.mask_path) if path]

    @cached_property
    def weights(self) -> np.ndarray:
        """(k,): each segment's pixels, counted in proportion to their opacity."""
        return np.bincount(self.model.label_colors(self._colors), self._colors.weights, self.k)

    @property
    def shares(self) -> np.ndarray:
        """(k,): each segment's fraction of the included pixels."""
        return self.weights / (self.weights.sum() or 1)

    @cached_property
    def error(self) -> float:
        """The sum of squared distances from the pixels, after any smoothing, to their centres."""
        return compute_inertia(self._create_rows(), self.palette) if len(self._colors.values) else 0.0

    @cached_property
    def image(self) -> np.ndarray:
        """The image in the palette's colours, with the input's shape, type and opacity."""
        raster = writing.recolor_raster(self.source, self.palette, self.labels)
        samples = raster.pixels
        if raster.alpha is not None:
            samples = np.concatenate([samples, raster.alpha[..., None]], -1)
        if raster.channel_axis is None and samples.shape[-1] == 1:
            return samples[..., 0]
        return np.moveaxis(samples, -1, -1 if raster.channel_axis is None else raster.channel_axis)

    @cached_property
    def memberships(self) -> np.ndarray | None:
        """(*labels.shape, k), summing to 1 at each included pixel; None for a hard segmentation."""
        if self.model.membership_function is None:
            return None
        by_color, color_indices = self._compute_color_memberships()
        return by_color[color_indices]

    def _compute_color_memberships(self) -> tuple[np.ndarray, np.ndarray]:
        """Each colour's memberships, and each pixel's row among them. Excluded pixels get a row of zeros."""
        from cumulo.fuzzy.fit import compute_memberships

        if (function := self.model.membership_function) is None:
            raise InputError("A hard segmentation has no memberships. Fit it with fuzzy=True (--fuzzy).")
        by_color = np.zeros((len(self._colors.values) + 1, self.k))
        if len(self._colors.values):
            by_color[:-1] = compute_memberships(self._create_rows(), self.palette, function)
        return by_color, self._colors.expand_entries(np.arange(len(self._colors.values)))

    def _create_rows(self) -> Rows:
        return to_rows(to_floats(self._colors.values), self._colors.weights, device="cpu")

    def measure(self) -> list[dict[str, Any]]:
        """The rows of `--measurements`, one for each frame and segment. A data frame accepts the list."""
        name = self.source.name if self.source.path else ""
        return [{"image": name, **record} for record in measure_segments(self.source, self.labels, self.k)]

    def summarize(self) -> SegmentSummary:
        return self.model.summarize(PixelCounts().add_raster(self.source), self.weights, self.error)

    def as_json(self) -> dict[str, Any]:
        return self.summarize().as_json()

    def plot(self, ax: Any = None) -> Any:
        """Draw the boundaries on the original, and return those axes. Without `ax`, add a map of segments."""
        from cumulo.plots.segments import build_segments_figure, draw_outlines

        if ax is not None:
            return draw_outlines(self.source, self.labels, ax)
        from matplotlib import pyplot

        return (
            build_segments_figure(self.source, self.labels, self.shares).create_figure(pyplot.figure).axes[0]
        )

    def save(self, path: AnyPath, *, dither: bool = False) -> None:
        """Write the recoloured image: PNG, TIFF, GIF, WebP, BMP or JPEG."""
        labels = dither_labels(self.source, self.palette, self.labels) if dither else self.labels
        writing.write_segments(path, self.source, self.palette, labels, self.input_paths)

    def save_labels(self, path: AnyPath) -> None:
        """Write an image whose values are the segments' numbers, and 0 for excluded pixels."""
        writing.write_labels(path, self.source, self.labels, self.k, self.input_paths)

    def save_overlay(self, path: AnyPath) -> None:
        """Write the original with the segments' boundaries, at full resolution."""
        layer = writing.create_layer(self.source, draw_boundaries(render_rgb(self.source), self.labels))
        writing.write_raster(path, layer, self.input_paths)

    def save_palette(self, path: AnyPath) -> None:
        """Write a CSV file with each segment's colour and share."""
        write_csv(path, self.summarize().list_palette_rows(), self.input_paths)

    def save_measurements(self, path: AnyPath) -> None:
        """Write `measure()` as a CSV file."""
        write_csv(path, self.measure(), self.input_paths)

    def save_memberships(self, path: AnyPath) -> list[Path]:
        """Write a grey image for each segment, white for full membership: NAME-1.png, NAME-2.png ..."""
        paths = build_membership_paths(path, self.k)
        self.write_membership_maps(paths)
        warn_about_stale_maps(paths)
        return paths

    def write_membership_maps(self, paths: list[Path]) -> None:
        by_color, color_indices = self._compute_color_memberships()
        with defer_commits():
            for memberships, path in zip(by_color.T, paths, strict=True):
                levels = cast_pixels(memberships * 255, np.uint8)[color_indices, None]
                layer = writing.create_layer(self.source, levels)
                writing.write_raster(path, layer, self.input_paths, writing.MAX_INDEXED_COLORS)
