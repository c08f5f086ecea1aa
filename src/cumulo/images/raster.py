"""The in-memory form of an image, volume or animation, and its construction from an array."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cumulo.core.errors import InputError

ChannelAxis = int | Literal["auto"] | None
Alpha = bool | Literal["auto"]

GREY, RGB = ("grey",), ("red", "green", "blue")
# Pillow's limit against decompression bombs. It applies to each 2-D plane, and to a whole animation.
MAX_PIXELS = 178_956_970
# Pixel counts and colour indices are int32.
_MAX_VOXELS = 2**31 - 1
# With channel_axis="auto", a last axis up to this length holds channels.
MAX_AUTO_CHANNELS = 4


class Calibration(NamedTuple):
    """The physical size of a pixel along the last `len(spacing)` axes."""

    spacing: tuple[float, ...] = (1.0, 1.0)
    unit: str = "pixel"


@dataclass(frozen=True, eq=False)
class Metadata:
    """The file metadata that carries over to outputs. EXIF data is not part of it."""

    icc_profile: bytes | None = None
    calibration: Calibration = field(default_factory=Calibration)
    no_data: float | None = None  # the sample value that marks a missing pixel
    stack_axes: str = ""  # tifffile's code for each axis before height and width; "T" is time
    animation_options: Mapping[str, Any] = field(default_factory=dict)  # for Pillow's `save`
    tiff_options: Mapping[str, Any] = field(default_factory=dict)  # for `tifffile.imwrite`
    # The meaning of the sample values, which applies to a recoloured image but not to its labels.
    gdal_band_items: tuple[str, ...] = ()
    imagej_value_fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Raster:
    """Pixels in display orientation and native byte order, with the channels last."""

    pixels: np.ndarray  # (*shape, channels)
    channels: tuple[str, ...]
    alpha: np.ndarray | None = None  # shape; 0 is transparent
    included: np.ndarray | None = None  # shape, bool: not transparent, masked or no-data; None means all
    channel_axis: int | None = -1  # where the source array had its channels
    metadata: Metadata = field(default_factory=Metadata)
    name: str = "The image"  # for messages: the path as it was given
    path: Path | None = None  # absolute
    mask_path: Path | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The leading axes that index separate frames: time, and any before the last three."""
        return self.shape[: max(self.metadata.stack_axes.rfind("T") + 1, len(self.shape) - 3)]


def create_raster(image: Any, name: str, channel_axis: ChannelAxis = "auto", alpha: Alpha = "auto") -> Raster:
    """Validate an array and split it into channels and opacity. A masked array's mask excludes pixels."""
    try:
        array = np.asarray(image)
    except ValueError as error:
        raise InputError("The images differ in shape. Save them as files, and pass their paths.") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} must be a path, a Pillow image or real numbers, got {array.dtype} values.")
    axis = _resolve_channel_axis(array.shape, channel_axis, name)
    array = array * np.uint8(255) if array.dtype == bool else array
    dtype = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    pixels = _move_channels_last(array.astype(dtype, copy=False), axis)
    check_size(pixels.shape[:-1], name)

    opacity = included = None
    if _is_rgba(pixels) if alpha == "auto" else alpha:
        if pixels.shape[-1] == 1:
            raise InputError(f"{name} has one channel, which can't be the opacity. Omit alpha=True.")
        pixels, opacity = pixels[..., :-1], pixels[..., -1]
        if not 0 <= opacity.min() <= opacity.max() < np.inf:
            raise InputError(
                f"{name} has negative or non-finite opacities. If its last channel is data, pass alpha=False."
            )
        included = None if opacity.all() else opacity > 0
    if np.ma.is_masked(image):
        included = intersect_masks(included, ~_move_channels_last(image.mask, axis).any(-1))
    channels = name_channels(pixels.shape[-1], is_rgb=pixels.shape[-1] == 3)
    return Raster(pixels, channels, opacity, included, axis, name=name)


def _resolve_channel_axis(shape: tuple[int, ...], channel_axis: ChannelAxis, name: str) -> int | None:
    ndim = len(shape)
    if ndim < 2 or 0 in shape:
        raise InputError(f"{name} has shape {shape}. An image needs at least two axes and one pixel.")
    if channel_axis == "auto":
        if ndim > 2 and shape[-1] > MAX_AUTO_CHANNELS:
            raise InputError(
                f"{name} has shape {shape}, which can be a volume or an image with many channels. Pass "
                "channel_axis=None (--channel-axis none) for a volume, or the index of the channel axis, "
                "such as -1 for channels last."
            )
        return None if ndim == 2 else -1
    if channel_axis is not None and not (ndim > 2 and -ndim <= channel_axis < ndim):
        raise InputError(
            f"channel_axis={channel_axis} is invalid for shape {shape}: it must name an axis, and leave at "
            "least two others. Pass channel_axis=None if there is one channel."
        )
    return channel_axis


def _move_channels_last(array: np.ndarray, channel_axis: int | None) -> np.ndarray:
    return array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)


def _is_rgba(pixels: np.ndarray) -> bool:
    """Whether there are four channels that are uint8, or floats from 0 to 1."""
    if pixels.shape[-1] != 4:
        return False
    return pixels.dtype == np.uint8 or (pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1)


def check_layout_options(channel_axis: Any, alpha: Any) -> None:
    is_index = isinstance(channel_axis, Integral) and not isinstance(channel_axis, bool)
    if not (is_index or (isinstance(channel_axis, str | None) and channel_axis in ("auto", None))):
        raise InputError(f"channel_axis must be an integer, None or 'auto', got {channel_axis!r:.60}.")
    if not (isinstance(alpha, bool | np.bool_) or (isinstance(alpha, str) and alpha == "auto")):
        raise InputError(f"alpha must be True, False or 'auto', got {alpha!r:.60}.")


def check_size(shape: tuple[int, ...], name: str) -> None:
    if math.prod(shape[-2:]) > MAX_PIXELS:
        raise create_size_error(name, MAX_PIXELS)
    if math.prod(shape) > _MAX_VOXELS:
        raise create_size_error(name, _MAX_VOXELS)


def create_size_error(name: str, limit: int) -> InputError:
    return InputError(f"{name} exceeds the limit of {limit:,} pixels. Crop it or scale it down.")


def check_finite(raster: Raster) -> None:
    if raster.pixels.dtype.kind != "f" or (finite := np.isfinite(raster.pixels)).all():
        return
    invalid = intersect_masks(raster.included, ~finite.all(-1))
    if invalid.any():
        *plane, y, x = map(int, np.unravel_index(invalid.argmax(), invalid.shape))
        location = f"x = {x}, y = {y}" + (f" of plane {', '.join(map(str, plane))}" if plane else "")
        raise InputError(
            f"{raster.name} has a NaN or an infinity at {location}. Replace it, or exclude it with mask."
        )


def intersect_masks(first: np.ndarray | None, second: Any) -> np.ndarray:
    return second if first is None else first & second


def name_channels(count: int, *, is_rgb: bool) -> tuple[str, ...]:
    """`is_rgb` says whether the first three channels are red, green and blue."""
    if count == 1:
        return GREY
    names = tuple(f"band_{number}" for number in range(1, count + 1))
    return RGB + names[3:] if is_rgb else names


def cast_pixels(values: np.ndarray, dtype: Any) -> np.ndarray:
    """The nearest values that `dtype` can represent."""
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
