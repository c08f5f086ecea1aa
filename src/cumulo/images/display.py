"""Converting pixels and labels to colours that an 8-bit or 16-bit format or a screen can show."""

import numpy as np
from PIL import ImageColor

from cumulo.core.cluster_colors import PALETTE
from cumulo.images.raster import RGB, Raster, cast_pixels

# A float image runs from 0 to 1, as in scikit-image. Resampling and noise overshoot that by about this much.
_UNIT_RANGE_TOLERANCE = 0.05
# Contrast stretching saturates this percentage of the pixels at each end.
_SATURATED_PERCENT = 0.5
# Yellow, red, cyan, magenta and green. Blue lines are hard to see.
_LINE_COLORS = np.array([[255, 255, 0], [255, 0, 0], [0, 255, 255], [255, 0, 255], [0, 255, 0]])


def convert_palette(palette: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """A grey or RGB palette as uint8 or uint16; None if neither keeps its colours in range and distinct."""
    if dtype in (np.uint8, np.uint16):
        return cast_pixels(palette, dtype)
    is_unit_range = dtype.kind == "f" and np.abs(palette - 0.5).max() <= 0.5 + _UNIT_RANGE_TOLERANCE
    for target in (np.uint8, np.uint16):
        full_scale = np.iinfo(target).max
        if is_unit_range or -0.5 <= palette.min() <= palette.max() <= full_scale + 0.5:
            colors = cast_pixels(palette * full_scale if is_unit_range else palette, target)
            if len(np.unique(colors, axis=0)) == len(colors):
                return colors
    return None


def format_hex_colors(palette: np.ndarray, dtype: np.dtype, channels: tuple[str, ...]) -> list[str]:
    """Each colour as `#rrggbb`; empty strings for bands, and for values with no 8-bit or 16-bit form."""
    colors = convert_palette(palette, dtype) if len(channels) == 1 or channels == RGB else None
    if colors is None or (dtype.kind != "f" and dtype != colors.dtype):
        return [""] * len(palette)
    levels = cast_pixels(colors / (np.iinfo(colors.dtype).max // 255), np.uint8)
    return ["#" + color.tobytes().hex() for color in np.broadcast_to(levels, (len(palette), 3))]


def create_label_colors(k: int) -> np.ndarray:
    """(k, 3) uint8: the clusters' colours in plots, followed by fixed random ones that are not dark."""
    colors = np.random.default_rng(0).integers(64, 256, (k, 3)).astype(np.uint8)
    colors[: len(PALETTE)] = [ImageColor.getrgb(code) for code in PALETTE[:k]]
    return colors


def render_rgb(raster: Raster) -> np.ndarray:
    """(*shape, 3) uint8. Uses the first three channels, and stretches any that are not 8-bit grey or RGB."""
    pixels = raster.pixels[..., :3]
    is_photo = len(raster.channels) == 1 or raster.channels[:3] == RGB
    if not (pixels.dtype == np.uint8 and is_photo):
        values = pixels.reshape(-1, pixels.shape[-1]) if raster.included is None else pixels[raster.included]
        percents = [_SATURATED_PERCENT, 100 - _SATURATED_PERCENT]
        axis = None if is_photo else 0
        low, high = np.percentile(values, percents, axis) if len(values) else (0.0, 0.0)
        scaled = np.nan_to_num((pixels - low) * (255 / np.where(high > low, high - low, 1)))
        pixels = cast_pixels(scaled, np.uint8)
    # Two channels are shown as green and magenta.
    rgb = pixels.take({1: [0, 0, 0], 2: [1, 0, 1], 3: [0, 1, 2]}[pixels.shape[-1]], -1)
    if raster.included is not None:
        rgb[~raster.included] = 0
    return rgb


def draw_boundaries(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Draw into `rgb` one-pixel lines between segments, plane by plane, in a contrasting colour."""
    is_boundary = np.zeros(labels.shape, bool)
    is_boundary[..., :-1] = labels[..., :-1] != labels[..., 1:]
    is_boundary[..., :-1, :] |= labels[..., :-1, :] != labels[..., 1:, :]
    if is_boundary.any():
        rgb[is_boundary] = _LINE_COLORS[np.square(_LINE_COLORS - rgb[is_boundary].mean(0)).sum(1).argmax()]
    return rgb
