"""Reading a file, a Pillow image or an array as a `Raster`."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.images.pillow_formats import convert_pillow_image, read_with_pillow
from cumulo.images.raster import (
    MAX_PIXELS,
    Alpha,
    ChannelAxis,
    Raster,
    check_finite,
    check_layout_options,
    create_raster,
    create_size_error,
    intersect_masks,
)

# The files of a directory that count as images. A file that is named directly is identified by its content.
_SUFFIXES = re.compile(r"\.(a?png|jpe?g|jfif|tiff?|btf|webp|avif|gif|bmp|p[bgpn]m|jp2|j2k)", re.IGNORECASE)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Pillow loses bits, bands or tags when it decodes these.
_REREAD_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")


def read_raster(
    image: Any, *, channel_axis: ChannelAxis = "auto", alpha: Alpha = "auto", mask: Any = None
) -> Raster:
    """Read and validate an image. `segment_image` documents the parameters."""
    check_layout_options(channel_axis, alpha)
    if isinstance(image, str | PathLike):
        raster = _read_file(Path(image), channel_axis, alpha)
    elif isinstance(image, Image.Image):
        raster = _read_pillow_image(image, channel_axis, alpha)
    else:
        raster = create_raster(image, "The image", channel_axis, alpha)
    if mask is not None:
        included = intersect_masks(raster.included, _broadcast_mask(mask, raster))
        mask_path = Path(mask).absolute() if isinstance(mask, str | PathLike) else None
        raster = replace(raster, included=included, mask_path=mask_path)
    check_finite(raster)
    return raster


def _read_file(path: Path, channel_axis: ChannelAxis, alpha: Alpha) -> Raster:
    with _translate_errors(str(path)):
        with path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
        if not is_tiff:
            return replace(read_with_pillow(path, alpha), path=path.absolute())
        from cumulo.images.tiff import read_tiff

        return replace(read_tiff(path, channel_axis, alpha), path=path.absolute())


def _read_pillow_image(image: Image.Image, channel_axis: ChannelAxis, alpha: Alpha) -> Raster:
    """The current frame. An image that Pillow has not decoded yet is read from its file."""
    path = Path(filename).absolute() if (filename := getattr(image, "filename", None)) else None
    if image.format != "MPO" and getattr(image, "is_animated", False):
        message = f"Only frame {image.tell() + 1} of the Pillow image was used. Pass its path to use all."
        warnings.warn(message, stacklevel=4)
    elif path and image.format in _REREAD_FORMATS and getattr(image, "tile", None) and path.is_file():
        return _read_file(path, channel_axis, alpha)
    with _translate_errors("The image"):
        return replace(convert_pillow_image(image, alpha, str(filename or "The image")), path=path)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert the decoders' exceptions to `InputError`."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except UnidentifiedImageError as error:
        raise InputError(
            f"{name} isn't an image that Cumulo reads, or is damaged. "
            "Give a PNG, JPEG, TIFF, WebP, AVIF, GIF, BMP, PNM or JPEG 2000 file."
        ) from error
    except Image.DecompressionBombError as error:
        raise create_size_error(name, MAX_PIXELS) from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the decoders share no base class
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Can't read {name}: {error.strerror}. Check the path.") from error
        raise InputError(
            f"{name} is truncated or damaged ({error!s:.200}). Save or copy it again."
        ) from error


def read_mask(mask: Any) -> np.ndarray:
    """True where an array is nonzero, or where an image is neither black nor transparent."""
    if isinstance(mask, str | PathLike | Image.Image):
        raster = read_raster(mask)
        is_jpeg = raster.path is not None and raster.path.suffix.lower() in (".jpg", ".jpeg")
        # JPEG compression leaves small nonzero values beside every edge.
        nonzero = raster.pixels > raster.pixels.max() / 2 if is_jpeg else raster.pixels != 0
        return intersect_masks(raster.included, nonzero.any(-1))
    array = np.asarray(mask)
    if array.dtype.kind not in "buif" or (array.dtype.kind == "f" and np.isnan(array).any()):
        raise InputError(
            "mask must be a path, a Pillow image, or an array of booleans or numbers without NaN."
        )
    return array.astype(bool, copy=False)


def _broadcast_mask(mask: Any, raster: Raster) -> np.ndarray:
    array = read_mask(mask)
    if array.ndim < 2 or array.shape != raster.shape[-array.ndim :]:
        raise InputError(
            f"{raster.name} has shape {raster.shape} without its channels, but mask has shape {array.shape}. "
            "Give a mask of the same shape, or of the shape of one plane."
        )
    return np.broadcast_to(array, raster.shape).copy()


def list_image_files(paths: Sequence[str | PathLike[str]], exclude: Any = None) -> list[Path]:
    """Replace each directory by its image files in natural order, without `exclude` or duplicates."""
    excluded = Path(exclude).resolve() if isinstance(exclude, str | PathLike) else None
    files = []
    for path in map(Path, paths):
        if not path.is_dir():
            files.append(path)
            continue
        with _translate_errors(str(path)):
            entries = sorted((entry for entry in path.iterdir() if entry.name[0] != "."), key=_split_digits)
        images = dict.fromkeys(e for e in entries if has_image_suffix(e) and not e.is_dir())
        if not images:
            raise InputError(f"The directory {path} has no image files. Name the one that holds them.")
        if skipped := [entry.name for entry in entries if entry not in images]:
            warnings.warn(f"Skipped in {path}, as not image files: {format_list(skipped, 5)}.", stacklevel=3)
        files += [image for image in images if image.resolve() != excluded]
    return list({file.resolve(): file for file in files}.values())


def has_image_suffix(path: Path) -> bool:
    return _SUFFIXES.fullmatch(path.suffix) is not None


def _split_digits(path: Path) -> list[str | int]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]
