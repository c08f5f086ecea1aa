"""The style of all plots: a colour and a marker for each cluster, and axes formatting."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from cumulo.core.cluster_colors import PALETTE as PALETTE
from cumulo.plots.text import format_literal_text, set_literal_text

MARKERS = "os^D"
LABELS_PER_MARKER = 10
STYLE_COUNT = LABELS_PER_MARKER * len(MARKERS)
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#222222", "#666666", "#e4e4e4"
FIGURE_SIZE = (7.0, 4.8)
MAX_LABELED_CLUSTERS = 20  # with more clusters, the legend and the centres' numbers are omitted


def color(label: int) -> str:
    """The colour of a cluster or group, counted from 0."""
    return PALETTE[label % len(PALETTE)]


def get_marker(label: int) -> str:
    return MARKERS[label // LABELS_PER_MARKER % len(MARKERS)]


def get_tint(label: int, strength: float) -> tuple[float, ...]:
    """A cluster's colour, from white at strength 0 to full at 1."""
    return tuple(1 - strength * (1 - np.array(to_rgb(color(label)))))


def is_3d(ax: Axes | None) -> bool:
    return ax is not None and ax.name == "3d"


def prepare_axes(ax: Axes | None, *, projection_3d: bool = False) -> Any:
    """The caller's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=FIGURE_SIZE, layout="constrained")
        ax = figure.add_subplot(projection="3d" if projection_3d else None)
    if is_3d(ax):
        _style_3d_axes(ax)
    else:
        ax.set_axisbelow(True)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(MUTED_COLOR)
    ax.tick_params(colors=MUTED_COLOR, labelsize=9)
    return ax


def _style_3d_axes(ax: Any) -> None:
    ax.computed_zorder = False  # otherwise rows hide the centre that they surround
    ax.set_box_aspect((1, 1, 1), zoom=0.88)
    ax.grid(False)
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.pane.set(facecolor="#f8f8f8", edgecolor="#cccccc", alpha=1)
        axis.line.set_color(MUTED_COLOR)
    # The z tick labels would otherwise overlap the axis and its label.
    ax.zaxis.set_tick_params(pad=7)
    ax.zaxis.labelpad = 10


def set_best_view(ax: Any, cost: Callable[[np.ndarray], np.ndarray]) -> None:
    """Set the 3-D view that minimizes `cost`, a function of unit view directions, shape (views, 3)."""
    # Exclude angles at which an axis is parallel to the view direction.
    angles = np.array(list(product(range(8, 36, 3), [*range(-70, -19, 5), *range(-160, -109, 5)])))
    elevation, azimuth = np.radians(angles).T
    directions = np.column_stack(
        [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    )
    ax.view_init(*angles[cost(directions).argmin()])


def set_axis_labels(ax: Axes, *names: str) -> None:
    for axis_name, name in zip("xyz", names, strict=False):
        text, properties = format_literal_text(name)
        getattr(ax, f"set_{axis_name}label")(text, color=TEXT_COLOR, **properties)


def set_title(ax: Axes, text: str) -> None:
    shown, properties = format_literal_text(text, max_length=90)
    ax.set_title(shown, loc="left", fontsize=11, color=TEXT_COLOR, **properties)


def add_footnote(ax: Axes, text: str) -> None:
    """Add a note in small type below the axes."""
    ax.annotate(
        text,
        (0, 0),
        xycoords=("axes fraction", ax if is_3d(ax) else ax.xaxis.label),
        xytext=(0, -6),
        textcoords="offset points",
        va="top",
        fontsize=8,
        color=MUTED_COLOR,
    )


def create_swatch(label: int) -> Line2D:
    return Line2D([], [], linestyle="", marker=get_marker(label), color=color(label), markersize=7)


def get_ring_style(size: float, width: float = 0.9) -> dict[str, Any]:
    """The `Line2D` properties of a hollow circular marker."""
    hollow = {"linestyle": "", "marker": "o", "fillstyle": "none"}
    return hollow | {"color": TEXT_COLOR, "markersize": size, "markeredgewidth": width}


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], title: str | None = None) -> None:
    """Add a legend to the right of the axes."""
    if is_3d(ax):
        ax.set_anchor("W")  # 3-D axes are square, so this leaves the spare width to the legend
    legend = ax.legend(
        handles,
        ["?"] * len(handles),
        title=title and "?",
        loc="upper left",
        bbox_to_anchor=(1.04 if is_3d(ax) else 1.0, 1),
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        alignment="left",
        handletextpad=0.4,
        labelspacing=0.5 if len(handles) <= 12 else 0.15,
    )
    if title:
        set_literal_text(legend.get_title(), title, max_length=30)
    for text, name in zip(legend.get_texts(), names, strict=True):
        set_literal_text(text, name, max_length=34)


def add_cluster_legend(ax: Axes, sizes: np.ndarray, names: Sequence[str] | None = None) -> None:
    if len(sizes) <= MAX_LABELED_CLUSTERS:
        entries = [
            f"{label + 1}  {f'{names[label]} ' if names else ''}({size:,})"
            for label, size in enumerate(sizes)
        ]
        add_legend(ax, [create_swatch(label) for label in range(len(sizes))], entries, "Cluster (rows)")


def add_colorbar(ax: Axes, mappable: Any, name: str, **options: Any) -> None:
    bar = ax.figure.colorbar(mappable, ax=ax, pad=0.12 if is_3d(ax) else 0.03, **options)
    bar.set_label(name, color=TEXT_COLOR, fontsize=9)
    bar.ax.tick_params(colors=MUTED_COLOR, labelsize=9)
    bar.ax.spines[:].set_visible(False)
