"""Floyd-Steinberg error diffusion to a fixed palette, by Pillow."""

import numpy as np
from PIL import Image

from cumulo.core.errors import InputError
from cumulo.images.raster import GREY, RGB, Raster, cast_pixels
from cumulo.images.writing import MAX_INDEXED_COLORS


def check_ditherable(raster: Raster, k: int) -> None:
    if raster.pixels.dtype != np.uint8 or raster.channels not in (GREY, RGB) or k > MAX_INDEXED_COLORS:
        raise InputError(
            f"dither needs an 8-bit grey or RGB image and k <= {MAX_INDEXED_COLORS}, got k = {k} and "
            f"{len(raster.channels)}-channel {raster.pixels.dtype} pixels. Omit it, or convert the image."
        )


def dither_labels(raster: Raster, palette: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Labels whose colours average locally to the original's, plane by plane. -1 stays -1."""
    check_ditherable(raster, len(palette))
    colors = np.broadcast_to(cast_pixels(palette, np.uint8), (len(palette), 3))
    palette_image = Image.new("P", (1, 1))
    palette_image.putpalette(colors.tobytes())
    dithered = labels.copy()
    for plane in np.ndindex(labels.shape[:-2]):
        # An excluded pixel takes a palette colour, so its hidden value adds no error to its neighbours.
        nearest = colors.take(labels[plane], 0)
        rgb = np.where(labels[plane][..., None] < 0, nearest, raster.pixels[plane])
        indices = Image.fromarray(rgb).quantize(palette=palette_image, dither=Image.Dither.FLOYDSTEINBERG)
        # Pillow searches the palette with 6 bits a channel, so it can change a pixel that has no error.
        np.copyto(dithered[plane], np.asarray(indices), where=(rgb != nearest).any(-1))
    return dithered
