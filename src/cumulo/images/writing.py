"""Writing images. A format that would drop transparency, levels, channels or planes is rejected."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image, ImageChops

from cumulo.core.atomic_files import AnyPath, write_atomically
from cumulo.core.errors import InputError
from cumulo.images.display import convert_palette, create_label_colors
from cumulo.images.raster import GREY, RGB, Raster, cast_pixels

TIFF_SUFFIXES = (".tif", ".tiff")
MAX_INDEXED_COLORS = 256
_DEFAULT_FRAME_MILLISECONDS = 100


class _Format(NamedTuple):
    """What a format other than TIFF can hold. TIFF holds everything."""

    max_side: int
    options: dict[str, Any]  # for Pillow's `save`
    max_bits: int = 8
    max_colors: float = math.inf
    opacity_levels: int = 1  # 1: opaque; 2: also fully transparent; 3: also partial
    has_animation: bool = False
    is_lossless: bool = True


_JPEG = _Format(65_500, {"quality": 95, "subsampling": 0}, is_lossless=False)
_FORMATS = {
    ".png": _Format(2**31 - 1, {}, max_bits=16, opacity_levels=3, has_animation=True),
    ".gif": _Format(65_535, {"optimize": False}, 8, MAX_INDEXED_COLORS, opacity_levels=2, has_animation=True),
    ".webp": _Format(16_383, {"lossless": True}, opacity_levels=3, has_animation=True),
    ".bmp": _Format(2**31 - 1, {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
}


def validate_format(
    path: AnyPath, raster: Raster, color_count: float = math.inf, *, exact: bool = False
) -> None:
    """Reject a suffix whose format can't hold the raster. `exact` also requires every value and frame."""
    suffix = Path(path).suffix.lower()
    losses = _find_losses(raster, color_count, exact)
    if suffix in TIFF_SUFFIXES or losses.get(suffix) == "":
        return
    cause = f"{suffix} can't keep {losses[suffix]}. " if suffix in losses else ""
    suitable = [other for other, loss in losses.items() if not loss]
    names = ", ".join([*suitable[:1], *TIFF_SUFFIXES, *suitable[1:]])
    raise InputError(f"Can't write {path}. {cause}End the name in one of {names}.")


def choose_suffix(raster: Raster, color_count: float = math.inf, *, exact: bool = False) -> str:
    """For an output that is named after its input: the input's format if it is TIFF or GIF, else PNG."""
    suffix = raster.path.suffix.lower() if raster.path else ""
    losses = _find_losses(raster, color_count, exact)
    if suffix == ".gif" and not exact and not losses[suffix]:
        return suffix
    return ".tif" if raster.metadata.tiff_options or losses[".png"] else ".png"


def _find_losses(raster: Raster, color_count: float, exact: bool) -> dict[str, str]:
    """For each suffix, what its format can't hold; an empty string if nothing."""
    alpha = _compute_opacity(raster, np.uint8)
    opacity_levels = 1 if alpha is None else 3 if ((alpha > 0) & (alpha < 255)).any() else 2
    bits = 16 if raster.pixels.dtype == np.uint16 else 8
    is_animation = raster.metadata.stack_axes == "T" and bits == 8 and not exact
    losses = {}
    for suffix, format in _FORMATS.items():
        problems = {
            f"{len(raster.channels)} bands": raster.channels not in (GREY, RGB),
            f"a stack of {math.prod(raster.shape[:-2]):,} planes": len(raster.shape) > 2
            and not (is_animation and format.has_animation),
            f"a side of {max(raster.shape[-2:]):,} pixels": max(raster.shape[-2:]) > format.max_side,
            "16-bit levels": bits > format.max_bits,
            "this image's transparency": opacity_levels > format.opacity_levels,
            f"more than {format.max_colors} colours, transparency included": color_count + (alpha is not None)
            > format.max_colors,
            "the exact values": exact and (not format.is_lossless or color_count > 2**16),
        }
        losses[suffix] = next((problem for problem, applies in problems.items() if applies), "")
    return losses


def recolor_raster(source: Raster, palette: np.ndarray, labels: np.ndarray) -> Raster:
    """The source in the palette's colours. Excluded pixels get the no-data value, or else 0."""
    colors = np.pad(cast_pixels(palette, source.pixels.dtype), ((0, 1), (0, 0)))
    if (no_data := source.metadata.no_data) is not None:
        # A palette value that equals the no-data value moves by one step, so that it stays data.
        value, step = colors.dtype.type(no_data), -1 if no_data > 0 else 1
        is_float = colors.dtype.kind == "f"
        colors[colors == value] = np.nextafter(value, step * np.inf) if is_float else no_data + step
        colors[-1] = value
    alpha = (
        source.alpha if source.alpha is None or source.included is None else source.alpha * source.included
    )
    return replace(source, pixels=_look_up_colors(colors, labels), alpha=alpha)


def _look_up_colors(colors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`colors[labels]`, plane by plane, since `take` copies its indices to 8 bytes each."""
    pixels = np.empty((*labels.shape, colors.shape[1]), colors.dtype)
    for plane in np.ndindex(labels.shape[:-2]):
        colors.take(labels[plane], 0, pixels[plane], "wrap")
    return pixels


def write_segments(
    path: AnyPath, source: Raster, palette: np.ndarray, labels: np.ndarray, inputs: Iterable[AnyPath]
) -> None:
    """Write the recoloured image. Outside TIFF, a float image from 0 to 1 is scaled to the format's range."""
    validate_format(path, source, len(palette))
    suffix = Path(path).suffix.lower()
    if suffix in TIFF_SUFFIXES:
        if source.included is not None and source.metadata.no_data is None:
            no_data = _choose_no_data(source, palette)
            source = replace(source, metadata=replace(source.metadata, no_data=no_data))
        return write_raster(path, recolor_raster(source, palette, labels), inputs)
    colors = convert_palette(palette, source.pixels.dtype)
    if colors is None:
        raise InputError(
            f"Can't write {path}. {suffix} can't keep values from {palette.min():.4g} to {palette.max():.4g} "
            "apart. End the name in .tif, or scale the image to the range 0 to 1."
        )
    # A grey ICC profile is not valid with a palette.
    is_indexable = not (source.channels == GREY and source.metadata.icc_profile)
    if colors.dtype == np.uint8 and (suffix == ".gif" or (suffix == ".png" and is_indexable)):
        indexed = _index_colors(colors, labels, _compute_opacity(source, np.uint8))
        if indexed is not None:
            with write_atomically(path, inputs) as temporary_path:
                return _save_frames(temporary_path, _create_indexed_frames(*indexed), source)
    pixels = _look_up_colors(np.pad(colors, ((0, 1), (0, 0))), labels)
    return write_raster(path, replace(source, pixels=pixels), inputs, len(palette))


def _choose_no_data(source: Raster, palette: np.ndarray) -> float | None:
    """NaN for floats. For integers 0, unless the palette contains it or the opacity marks excluded pixels."""
    if source.pixels.dtype.kind == "f":
        return math.nan
    return 0 if source.alpha is None and cast_pixels(palette, source.pixels.dtype).all() else None


def write_labels(
    path: AnyPath, source: Raster, labels: np.ndarray, k: int, inputs: Iterable[AnyPath]
) -> None:
    """Write segment numbers from 1, and 0 for excluded pixels. Up to 255 segments get a colour map."""
    layer = create_label_layer(source, k, labels)
    validate_format(path, layer, k + 1, exact=True)
    suffix = Path(path).suffix.lower()
    if k >= MAX_INDEXED_COLORS or suffix == ".webp":
        return write_raster(path, layer, inputs)
    colors = np.pad(create_label_colors(k), ((1, 0), (0, 0)))
    with write_atomically(path, inputs) as temporary_path:
        if suffix in TIFF_SUFFIXES:
            from cumulo.images.tiff import write_tiff

            return write_tiff(temporary_path, layer, colors)
        return _save_frames(temporary_path, _create_indexed_frames(layer.pixels[..., 0], colors), layer)


def create_label_layer(source: Raster, k: int, labels: Any = 0) -> Raster:
    dtype = np.uint8 if k < 2**8 else np.uint16 if k < 2**16 else np.int32
    numbers = np.add(labels, 1, dtype=dtype, casting="unsafe")
    return create_layer(source, numbers[..., None], None if source.included is None else 0)


def create_layer(source: Raster, pixels: np.ndarray, no_data: float | None = None) -> Raster:
    """Grey or RGB `pixels`, broadcast to the source's shape, with its calibration and georeferencing."""
    channels = GREY if pixels.shape[-1] == 1 else RGB
    profile = source.metadata.icc_profile if channels == source.channels == RGB else None
    metadata = replace(
        source.metadata, icc_profile=profile, no_data=no_data, gdal_band_items=(), imagej_value_fields={}
    )
    return Raster(
        np.broadcast_to(pixels, (*source.shape, len(channels))), channels, metadata=metadata, path=source.path
    )


def write_raster(
    path: AnyPath, raster: Raster, inputs: Iterable[AnyPath], color_count: float = math.inf
) -> None:
    """Write the samples as they are. Outside TIFF, they must be uint8 or uint16."""
    validate_format(path, raster, color_count)
    with write_atomically(path, inputs) as temporary_path:
        if temporary_path.suffix.lower() in TIFF_SUFFIXES:
            from cumulo.images.tiff import write_tiff

            return write_tiff(temporary_path, raster)
        samples = raster.pixels
        if (alpha := _compute_opacity(raster, samples.dtype)) is not None:
            samples = np.concatenate([samples, alpha[..., None]], -1)
        if samples.dtype == np.uint16 and samples.shape[-1] > 1:
            return _save_deep_png(temporary_path, samples, raster)
        planes = samples.reshape(-1, *samples.shape[-3:])
        frames = [Image.fromarray(plane[..., 0] if plane.shape[-1] == 1 else plane) for plane in planes]
        return _save_frames(temporary_path, frames, raster)


def _compute_opacity(raster: Raster, dtype: Any) -> np.ndarray | None:
    """The opacity on the full scale of `dtype`, with excluded pixels transparent; None if all are opaque."""
    alpha, full_scale = raster.alpha, np.iinfo(dtype).max
    if alpha is None:
        is_opaque = raster.included is None or raster.included.all()
        return None if is_opaque else np.asarray(raster.included, dtype) * full_scale
    if alpha.dtype != dtype:
        is_full_range = alpha.dtype in (np.uint8, np.uint16)
        scale = np.iinfo(alpha.dtype).max if is_full_range else max(float(alpha.max()), 1)
        alpha = cast_pixels(alpha * np.float64(full_scale / scale), dtype)
    if raster.included is not None:
        alpha = alpha * raster.included
    return None if alpha.min() == full_scale else alpha


def _index_colors(
    colors: np.ndarray, labels: np.ndarray, alpha: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """uint8 indices into RGB or RGBA entries, of which the first k are opaque; None if 256 are too few."""
    k = len(colors)
    entries = np.broadcast_to(colors, (k, 3))
    if k > MAX_INDEXED_COLORS:
        return None
    if alpha is None:
        return labels.astype(np.uint8), entries
    # A code combines transparency and label. All fully transparent pixels share one, which has no colour.
    codes = (255 - alpha.astype(np.int32)) * (k + 1) + np.where(alpha > 0, labels, k)
    is_used = np.bincount(codes.ravel(), minlength=k) > 0
    is_used[:k] = True
    if is_used.sum() > MAX_INDEXED_COLORS:
        return None
    transparencies, entry_labels = np.divmod(np.flatnonzero(is_used), k + 1)
    rgba = np.column_stack([np.pad(entries, ((0, 1), (0, 0)))[entry_labels], 255 - transparencies])
    return (is_used.cumsum() - 1).astype(np.uint8)[codes], rgba.astype(np.uint8)


def _create_indexed_frames(indices: np.ndarray, entries: np.ndarray) -> list[Image.Image]:
    frames = [Image.fromarray(plane) for plane in indices.reshape(-1, *indices.shape[-2:])]
    for frame in frames:
        frame.putpalette(entries[:, :3].tobytes())
        if entries.shape[1] == 4:
            # Only the last entry can be fully transparent. GIF takes its index, and PNG every opacity.
            is_binary = entries[-1, 3] == 0 and (entries[:-1, 3] == 255).all()
            frame.info["transparency"] = len(entries) - 1 if is_binary else entries[:, 3].tobytes()
    return frames


def _save_frames(path: Path, frames: list[Image.Image], raster: Raster) -> None:
    suffix, metadata = path.suffix.lower(), raster.metadata
    options: dict[str, Any] = _FORMATS[suffix].options | {"icc_profile": metadata.icc_profile}
    if metadata.calibration.unit == "mm":
        options["dpi"] = tuple(25.4 / size for size in metadata.calibration.spacing[:-3:-1])
    if len(frames) > 1:
        options |= {
            "save_all": True,
            "append_images": frames[1:],
            "duration": [_DEFAULT_FRAME_MILLISECONDS] * len(frames),
            "loop": 0,
        }
        options |= metadata.animation_options
        if suffix == ".gif":
            return _save_gif_animation(path, frames, options["duration"], options["loop"])
        if options["loop"] is None:  # a GIF without a loop count plays once
            options["loop"] = 1
    return frames[0].save(path, **options)


def _save_gif_animation(
    path: Path, frames: list[Image.Image], durations: list[int], loop: int | None
) -> None:
    """Write frames that share a palette. `Image.save` would merge equal consecutive ones."""
    transparency = frames[0].info.get("transparency")
    # Disposal 2 clears a frame, which would otherwise show through the next one's transparent pixels.
    options = {"transparency": transparency, "disposal": 1 if transparency is None else 2}
    with path.open("wb") as file:
        # A duration selects version 89a of the format.
        file.writelines(GifImagePlugin.getheader(frames[0], info={"loop": loop, "duration": 1})[0])
        for index, (frame, duration) in enumerate(zip(frames, durations, strict=True)):
            box = (0, 0, *frame.size)
            if index and transparency is None:
                box = ImageChops.difference(frames[index - 1], frame).getbbox() or (0, 0, 1, 1)
            file.writelines(GifImagePlugin.getdata(frame.crop(box), box[:2], duration=duration, **options))
        file.write(b";")


def _save_deep_png(path: Path, samples: np.ndarray, raster: Raster) -> None:
    """Pillow has no 16-bit mode with several channels, so it contributes only the metadata chunks."""
    from imagecodecs import png_encode

    # A PNG file starts with a signature and the IHDR chunk. Metadata precedes the first IDAT chunk.
    header_size = 33
    _save_frames(path, [Image.new("L", (1, 1))], raster)
    placeholder, encoded = path.read_bytes(), png_encode(np.ascontiguousarray(samples))
    chunks = placeholder[header_size : placeholder.rindex(b"IDAT") - 4]
    path.write_bytes(encoded[:header_size] + chunks + encoded[header_size:])
