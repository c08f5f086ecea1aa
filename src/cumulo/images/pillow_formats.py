"""Reading every format but TIFF. Pillow parses the file; another decoder takes over for 16-bit colour."""

import io
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageSequence

from cumulo.images.raster import (
    MAX_PIXELS,
    Alpha,
    Calibration,
    Metadata,
    Raster,
    cast_pixels,
    create_raster,
    create_size_error,
)

# Pillow reads more formats, but some of the others start external programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "PPM", "JPEG2000")
# Programs write these resolutions, in dots per inch, where they know none.
_PLACEHOLDER_DPI = (0, 1, 72, 96)


def read_with_pillow(path: Path, alpha: Alpha) -> Raster:
    with Image.open(path, formats=_FORMATS) as image:
        # The further frames of an MPO file are previews of a JPEG.
        frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if frame_count * image.width * image.height > MAX_PIXELS:
            raise create_size_error(str(path), MAX_PIXELS)
        if (samples := _decode_at_full_depth(image, path)) is not None:
            return _create_oriented_raster(samples, image, str(path), alpha)
        if frame_count > 1:
            return _read_animation(image, str(path), alpha)
        return convert_pillow_image(image, alpha, str(path))


def convert_pillow_image(image: Image.Image, alpha: Alpha, name: str) -> Raster:
    return _create_oriented_raster(extract_samples(image), image, name, alpha)


def extract_samples(image: Image.Image) -> np.ndarray:
    """The current frame as (height, width, channels): grey or RGB, then the opacity if there is one."""
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image)
        # Pillow holds 16-bit PGM files in 32 bits.
        if image.mode != "F" and levels.min() >= 0 and levels.max() < 2**16:
            levels = levels.astype(np.uint16)
        if "transparency" in image.info:
            return np.dstack([levels, (levels != image.info["transparency"]) * np.uint16(2**16 - 1)])
        return levels[..., None]
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB"
        )
        image = transform.apply(image)
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _decode_at_full_depth(image: Any, path: Path) -> np.ndarray | None:
    """(..., height, width, channels) for a file that Pillow would truncate to 8 bits; otherwise None."""
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args):
        from imagecodecs import apng_decode, png_decode

        return (apng_decode if image.is_animated else png_decode)(path.read_bytes())
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "LA"):
        from imagecodecs import jpeg2k_decode

        return jpeg2k_decode(path.read_bytes())
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw":
        from netpbmfile import NetpbmFile

        with NetpbmFile(path) as file:
            dtype = np.uint16 if file.maxval > 255 else np.uint8
            return cast_pixels(file.asarray() * (np.iinfo(dtype).max / file.maxval), dtype)
    return None


def _read_animation(image: Image.Image, name: str, alpha: Alpha) -> Raster:
    is_grey = image.mode in ("1", "L", "LA") and image.format != "GIF"
    frames, durations = [], []
    for frame in ImageSequence.Iterator(image):
        is_deep = frame.mode.startswith("I")
        frames.append(extract_samples(frame if is_deep else frame.convert("LA" if is_grey else "RGBA")))
        durations.append(frame.info.get("duration", 0))
    samples = np.stack(frames)
    if not is_deep and samples[..., -1].min() == 255:
        samples = samples[..., :-1]
    raster = _create_oriented_raster(samples, image, name, alpha)
    options = {"duration": durations, "loop": image.info.get("loop")}
    return replace(raster, metadata=replace(raster.metadata, animation_options=options))


def _create_oriented_raster(samples: np.ndarray, image: Image.Image, name: str, alpha: Alpha) -> Raster:
    """Combine decoded samples with the metadata of their Pillow image."""
    exif: Any = {}
    # Malformed EXIF data does not affect the pixels.
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        exif = dict(image.getexif())
    orientation = exif.get(ExifTags.Base.Orientation)
    has_alpha = samples.shape[-1] % 2 == 0 and alpha in ("auto", True)
    raster = create_raster(apply_orientation(samples, orientation), name, -1, has_alpha)

    # A camera's resolution tag is unrelated to the size of the scene.
    x_dpi, y_dpi = (0, 0) if ExifTags.Base.ExifOffset in exif else image.info.get("dpi", (0, 0))
    metadata = Metadata(
        icc_profile=None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile") or None,
        calibration=calibrate_from_dpi(float(y_dpi), float(x_dpi), orientation),
        stack_axes="T" * (samples.ndim - 3),
    )
    return replace(raster, channel_axis=None if samples.shape[-1] == 1 else -1, metadata=metadata)


def apply_orientation(samples: np.ndarray, orientation: Any) -> np.ndarray:
    """Apply an EXIF or TIFF orientation to (..., height, width, channels). Invalid values have no effect."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(-3, -2)
    if orientation in (3, 4, 7, 8):
        samples = samples[..., ::-1, :, :]
    return samples[..., ::-1, :] if orientation in (2, 3, 6, 7) else samples


def calibrate_from_dpi(y_dpi: float, x_dpi: float, orientation: Any = None) -> Calibration:
    if not (0 < x_dpi < np.inf and 0 < y_dpi < np.inf) or round(x_dpi) in _PLACEHOLDER_DPI:
        return Calibration()
    spacing = (25.4 / y_dpi, 25.4 / x_dpi)
    return Calibration(spacing[::-1] if orientation in (5, 6, 7, 8) else spacing, "mm")
