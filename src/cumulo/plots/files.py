"""Saving figures."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cumulo.core.atomic_files import AnyPath, validate_output_path, write_atomically
from cumulo.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
DOTS_PER_INCH = 150


def check_suffix(path: AnyPath, suffixes: tuple[str, ...], description: str) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(
            f"Can't write {description} as {path}: the name must end in {' or '.join(suffixes)}."
        )


def check_plot_path(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Raise `InputError` if `path` is unwritable, is one of `inputs` or has no plot suffix."""
    validate_output_path(path, inputs)
    check_suffix(path, PLOT_SUFFIXES, "a plot")


def save_figure(figure: "Figure", path: AnyPath) -> None:
    check_suffix(path, PLOT_SUFFIXES, "a plot")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=DOTS_PER_INCH, facecolor="white")


def render_png(figure: "Figure") -> bytes:
    """Draws the figure once, where `savefig` would draw it a second time for its layout."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    buffer = io.BytesIO()
    figure.set(dpi=DOTS_PER_INCH, facecolor="white")
    FigureCanvasAgg(figure).print_png(buffer)
    return buffer.getvalue()
