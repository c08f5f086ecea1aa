"""An image with the boundaries of its segments, beside a map of the segments."""

import math
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cumulo.images.display import create_label_colors, draw_boundaries, render_rgb
from cumulo.images.raster import Raster
from cumulo.plots import style
from cumulo.plots.results import FigureSpec

# Images are resampled to this length, near a panel's resolution, so boundaries are thin but visible.
_DISPLAY_PIXELS = 480
_PANEL_INCHES, _LEGEND_INCHES, _MARGIN_INCHES = 5.0, 2.4, 0.8


def build_segments_figure(raster: Raster, labels: np.ndarray, fractions: np.ndarray) -> FigureSpec:
    def draw(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, sharex=True, sharey=True)
        draw_outlines(raster, labels, left)
        _draw_map(raster, labels, fractions, right)

    height, width = np.multiply(labels.shape[-2:], raster.metadata.calibration.spacing[-2:])
    height, width = np.maximum(np.array([height, width]) * _PANEL_INCHES / max(height, width), 2.5)
    caption = "The boundaries between segments on the original, and each segment in a colour of its own."
    return FigureSpec("Segments", caption, (2 * width + _LEGEND_INCHES, height + _MARGIN_INCHES), draw)


def draw_outlines(raster: Raster, labels: np.ndarray, ax: Axes) -> Axes:
    index = _select_displayed_pixels(labels.shape)
    included = None if raster.included is None else raster.included[index]
    rgb = render_rgb(replace(raster, pixels=raster.pixels[index], included=included))
    _show_image(ax, draw_boundaries(rgb, labels[index]), labels[index], raster)
    title = "Boundaries"
    if stack_shape := labels.shape[:-2]:
        title += f", plane {np.ravel_multi_index(index[:-2], stack_shape) + 1} of {math.prod(stack_shape)}"
    style.set_title(ax, title)
    return ax


def _draw_map(raster: Raster, labels: np.ndarray, fractions: np.ndarray, ax: Axes) -> None:
    colors, displayed = create_label_colors(len(fractions)), labels[_select_displayed_pixels(labels.shape)]
    _show_image(ax, colors[displayed], displayed, raster)
    style.set_title(ax, "Segments")
    if len(fractions) <= style.MAX_LABELED_CLUSTERS:
        names = [f"{label + 1}  ({fraction:.1%})" for label, fraction in enumerate(fractions)]
        style.add_legend(ax, [Patch(color=color / 255) for color in colors], names, "Segment (share)")


def _select_displayed_pixels(shape: tuple[int, ...]) -> tuple:
    """An index that resamples a stack's middle plane by nearest neighbour."""
    scale = _DISPLAY_PIXELS / max(shape[-2:])
    counts = [math.ceil(size * scale) for size in shape[-2:]]
    rows, columns = (np.arange(count) * size // count for size, count in zip(shape[-2:], counts, strict=True))
    return (*(size // 2 for size in shape[:-2]), *np.ix_(rows, columns))


def _show_image(ax: Axes, rgb: np.ndarray, labels: np.ndarray, raster: Raster) -> None:
    """Excluded pixels are transparent, and the axes are in the original's pixels."""
    (height, width), (y_spacing, x_spacing) = raster.shape[-2:], raster.metadata.calibration.spacing[-2:]
    rgba = np.dstack([rgb, (labels >= 0) * np.uint8(255)])
    style.prepare_axes(ax).imshow(
        rgba, extent=(-0.5, width - 0.5, height - 0.5, -0.5), aspect=y_spacing / x_spacing
    )
    ax.spines[:].set_visible(False)
