"""Writing a sequence of figures as a GIF, as numbered PNG files or as the pages of a PDF."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from cumulo.core.atomic_files import AnyPath, defer_commits, write_atomically
from cumulo.core.formatting import format_list

STEP_MILLISECONDS, END_MILLISECONDS = 900, 3000


def render_images(figures: Iterable[Figure], dots_per_inch: int) -> Iterator[Image.Image]:
    for figure in figures:
        canvas: Any = figure.canvas
        figure.set_dpi(dots_per_inch)
        canvas.draw()
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def write_gif(images: Iterable[Image.Image], frame_count: int, path: Path) -> None:
    frames = map(_quantize_image, images)
    durations = [STEP_MILLISECONDS] * (frame_count - 1) + [END_MILLISECONDS]
    next(frames).save(path, save_all=True, append_images=frames, duration=durations, loop=0)


def write_pdf(figures: Iterable[Figure], path: Path, dots_per_inch: int) -> None:
    with PdfPages(path) as pages:
        for figure in figures:
            pages.savefig(figure, dpi=dots_per_inch)


def write_png_frames(images: Iterable[Image.Image], path: Path, inputs: Sequence[AnyPath]) -> list[Path]:
    """Write steps-001.png, steps-002.png and so on for a `path` of steps.png, all or none."""
    paths = []
    with defer_commits():
        for number, image in enumerate(images, 1):
            paths.append(path.with_stem(f"{path.stem}-{number:03}"))
            with write_atomically(paths[-1], inputs) as temporary_path:
                image.save(temporary_path)
    pattern = re.compile(rf"{re.escape(path.stem)}-\d{{3,}}{path.suffix}")
    if stale := sorted(
        file.name for file in set(path.parent.iterdir()) - set(paths) if pattern.fullmatch(file.name)
    ):
        warnings.warn(f"These frames are left from an earlier run: {format_list(stale, 3)}.", stacklevel=3)
    return paths


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    _quantize_image(image).save(buffer, format="png")
    return buffer.getvalue()


def _quantize_image(image: Image.Image) -> Image.Image:
    """Reduce to 256 colours. Median cut keeps the white background and the pale cells exact."""
    return image.quantize(method=Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
