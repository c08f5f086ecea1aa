"""Reading and writing TIFF through tifffile: bands, stacks, no-data values and colour spaces."""

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from cumulo.core.errors import InputError
from cumulo.images.pillow_formats import apply_orientation, extract_samples
from cumulo.images.raster import (
    RGB,
    Alpha,
    ChannelAxis,
    Raster,
    cast_pixels,
    check_size,
    create_raster,
    intersect_masks,
    name_channels,
)
from cumulo.images.tiff_tags import build_writer_options, read_metadata

_PILLOW_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB", PHOTOMETRIC.YCBCR: "YCbCr"}
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_DIRECT = (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# tifffile's codes for the axes that hold channels: channel, sample and wavelength.
_CHANNEL_AXES = "CSE"
# A stack this narrow may be a (height, width, bands) array that was saved without naming its axes.
_MAX_AMBIGUOUS_WIDTH = 16


def read_tiff(path: Path, channel_axis: ChannelAxis, alpha: Alpha) -> Raster:
    """Read every full-resolution page."""
    with _reject_logged_errors(), tifffile.TiffFile(path) as file:
        page, samples, axes = _read_pages(file, str(path))
        is_rgb = page.photometric not in _GREY and "C" not in axes
        samples, axes = _move_channels_last(samples, axes, channel_axis, str(path))
        metadata = read_metadata(file, page, axes[:-2], samples.dtype)
        valid = _find_valid_pixels(file, samples, metadata.no_data)
        samples, has_alpha = _convert_samples(samples, page, alpha, str(path))
        # GDAL ignores the orientation tag, so georeferencing refers to the stored pixel order.
        orientation = None if page.is_geotiff else page.tags.valueof("Orientation")

    raster = create_raster(apply_orientation(samples, orientation), str(path), -1, has_alpha)
    channels = name_channels(len(raster.channels), is_rgb=is_rgb and len(raster.channels) >= 3)
    included = raster.included
    if valid is not None and not valid.all():
        included = intersect_masks(included, apply_orientation(valid[..., None], orientation)[..., 0])
    if page.photometric not in _DIRECT and page.compression not in _JPEG:
        metadata = replace(metadata, icc_profile=None)
    axis = None if samples.shape[-1] == 1 else -1
    return replace(raster, channels=channels, included=included, channel_axis=axis, metadata=metadata)


@contextmanager
def _reject_logged_errors() -> Iterator[None]:
    """tifffile logs an error and continues where pages are missing, as in a truncated stack."""
    records: list[logging.LogRecord] = []
    thread_id = threading.get_ident()

    def capture_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id:
            records.append(record)
        return record.thread != thread_id

    tifffile.logger().addFilter(capture_record)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(capture_record)
    for record in records:
        # A malformed tag is skipped, and does not affect the pixels.
        if record.levelno >= logging.ERROR and "TiffTag" not in record.getMessage():
            raise ValueError(record.getMessage().rpartition("> ")[2])


def _read_pages(file: tifffile.TiffFile, name: str) -> tuple[Any, np.ndarray, str]:
    """The first page, all samples, and their axis codes. Pages that were appended one by one are stacked."""
    series = [item for item in file.series if not (item.keyframe.is_reduced or item.keyframe.is_mask)]
    first, *others = series or file.series
    layouts = dict.fromkeys(f"{item.shape} {item.dtype} {item.axes}" for item in (first, *others))
    if len(layouts) > 1:
        raise InputError(
            f"{name} holds images of different shapes or types: {' and '.join(list(layouts)[:2])}. "
            "Save them as separate files, and give those."
        )
    shape = [size for size, code in zip(first.shape, first.axes, strict=True) if code not in _CHANNEL_AXES]
    check_size((1 + len(others), *shape), name)
    if not others:
        return first.keyframe, first.asarray(), first.axes
    return first.keyframe, np.stack([item.asarray() for item in series]), "I" + first.axes


def _move_channels_last(
    samples: np.ndarray, axes: str, channel_axis: ChannelAxis, name: str
) -> tuple[np.ndarray, str]:
    """(..., height, width, channels) with time before depth, and the codes of all axes but the last.

    An index as `channel_axis` applies if the file declares no channels. None makes planar channels spatial.
    """
    if channel_axis is None and axes.endswith("YX"):
        axes = re.sub(f"[{_CHANNEL_AXES}]", "Q", axes)
    indices = [index for index, code in enumerate(axes) if code in _CHANNEL_AXES]
    if not indices and samples.ndim > 2:
        width = samples.shape[-1]
        is_ambiguous = axes[0] == "Q" and width <= _MAX_AMBIGUOUS_WIDTH and width < min(samples.shape[-3:-1])
        if channel_axis != "auto" or is_ambiguous:
            axis = create_raster(samples, name, channel_axis, alpha=False).channel_axis
            indices = [] if axis is None else [axis % samples.ndim]
    remaining = [index for index in range(samples.ndim) if index not in indices]
    remaining[:-2] = sorted(remaining[:-2], key=lambda index: axes[index] == "Z")
    moved = samples.transpose(remaining + indices)
    return moved.reshape(*moved.shape[: len(remaining)], -1), "".join(axes[index] for index in remaining)


def _find_valid_pixels(
    file: tifffile.TiffFile, samples: np.ndarray, no_data: float | None
) -> np.ndarray | None:
    """False where a band is NaN or has the no-data value, or where a mask page is 0."""
    valid = None
    if no_data is not None:
        valid = (samples != samples.dtype.type(no_data)).all(-1)
    if samples.dtype.kind == "f":
        valid = intersect_masks(valid, ~np.isnan(samples).any(-1))
    for series in file.series:
        if series.keyframe.is_mask and series.shape == samples.shape[:-1]:
            valid = intersect_masks(valid, series.asarray() != 0)
    return valid


def _convert_samples(samples: np.ndarray, page: Any, alpha: Alpha, name: str) -> tuple[np.ndarray, bool]:
    """Convert stored samples to grey levels, RGB or bands. Also returns whether the last is the opacity."""
    samples = samples * np.uint8(255) if samples.dtype == bool else samples
    kinds = page.extrasamples
    alpha_indices = [index - len(kinds) for index, kind in enumerate(kinds) if kind in _ALPHA_SAMPLES]
    if samples.shape[-1] == 1 or not (alpha_indices if alpha == "auto" else alpha):
        return _convert_color_space(samples, page, name), False
    index = alpha_indices[0] if alpha_indices else -1
    colors, opacity = np.delete(samples, index, -1), samples[..., [index]]
    if EXTRASAMPLE.ASSOCALPHA in kinds:
        full_scale = 1.0 if samples.dtype.kind == "f" else float(np.iinfo(samples.dtype).max)
        colors = cast_pixels(
            colors * (full_scale / np.where(opacity > 0, opacity, full_scale)), samples.dtype
        )
    return np.concatenate([_convert_color_space(colors, page, name), opacity], -1), True


def _convert_color_space(samples: np.ndarray, page: Any, name: str) -> np.ndarray:
    photometric, bits = page.photometric, int(np.max(page.bitspersample))
    # In ImageJ files the colour map is a display setting, and the samples are measurements.
    if photometric == PHOTOMETRIC.PALETTE and not page.is_imagej:
        colormap = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        indices = samples[..., 0] // 255 if bits == 1 else samples[..., 0]
        return np.concatenate([colormap.astype(np.uint8)[indices], samples[..., 1:]], -1, dtype=np.uint8)
    if bits in (2, 4):
        samples = samples * np.uint8(255 // (2**bits - 1))
    if photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
        return samples.dtype.type(2 ** max(bits, 8) - 1) - samples
    if photometric in _DIRECT or (photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG):
        return samples
    mode = _PILLOW_MODES.get(photometric)
    if mode == "CMYK" and samples.dtype == np.uint16 and samples.shape[-1] == 4 and not page.iccprofile:
        return cast_pixels(~samples[..., :3] * (~samples[..., 3:] / 65_535), np.uint16)
    if mode is None or samples.dtype != np.uint8 or samples.shape[-1] != Image.getmodebands(mode):
        raise InputError(
            f"{name} has {samples.shape[-1]} {bits}-bit channels in the colour space "
            f"{getattr(photometric, 'name', photometric)}, which Cumulo can't convert. Save it as RGB."
        )
    image = Image.frombytes(mode, (samples.shape[-2], math.prod(samples.shape[:-2])), samples.tobytes())
    image.info["icc_profile"] = page.iccprofile
    return extract_samples(image).reshape(*samples.shape[:-1], 3)


def write_tiff(path: Path, raster: Raster, palette: np.ndarray | None = None) -> None:
    """Write all channels, with the source's calibration. `palette` is (colours, 3) uint8, for display."""
    samples, options = raster.pixels, build_writer_options(raster)
    is_rgb = raster.channels[:3] == RGB
    stack_axes = options["metadata"]["axes"]
    if raster.alpha is not None:
        samples = np.concatenate([samples, raster.alpha[..., None]], -1)
    if samples.shape[-1] == 1:
        samples, axes = samples[..., 0], "YX"
    elif (options.get("imagej") or options.get("ome")) and not is_rgb and raster.alpha is None:
        samples, axes = np.moveaxis(samples, -1, -3), "CYX"
    else:
        extra_samples = ["unspecified"] * (len(raster.channels) - (3 if is_rgb else 1))
        options |= {
            "planarconfig": "contig",
            "extrasamples": extra_samples + ["unassalpha"] * (raster.alpha is not None),
        }
        axes = "YXS"
    options["metadata"]["axes"] = stack_axes + axes
    options["photometric"] = "rgb" if is_rgb else "minisblack"
    if palette is not None:
        options |= {
            "photometric": "palette",
            "colormap": np.pad(palette, ((0, 256 - len(palette)), (0, 0))).T * np.uint16(257),
        }
    tifffile.imwrite(path, samples, iccprofile=raster.metadata.icc_profile, software=False, **options)
