"""Drawing primitives for 2-D and 3-D axes: rows, centres, Voronoi cells and centre paths."""

from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from cumulo.plots import style
from cumulo.plots.geometry import compute_voronoi_cells

MAX_VECTOR_ROWS = 5_000  # more rows are rasterized in an SVG or a PDF
SHADE_COUNT = 8
LAYER_COUNT = 8
WHITE_OUTLINE = [patheffects.withStroke(linewidth=3, foreground="white")]


def compute_bounds(*point_sets: np.ndarray) -> np.ndarray:
    """The lower and upper limits, shape (2, axes), of all points plus a margin."""
    low = np.fmin.reduce([np.fmin.reduce(points, axis=0) for points in point_sets]).astype(np.float64)
    high = np.fmax.reduce([np.fmax.reduce(points, axis=0) for points in point_sets]).astype(np.float64)
    low, high = np.nan_to_num(low), np.nan_to_num(high)
    margin = np.where(high > low, 0.06 * (high - low), np.where(high == 0, 1, 0.06 * np.abs(high)))
    return np.array([low - margin, high + margin])


def set_axis_limits(ax: Any, bounds: np.ndarray) -> None:
    for axis_name, limits in zip("xyz", bounds.T, strict=False):
        getattr(ax, f"set_{axis_name}lim")(*limits)


def compute_marker_size(n_rows: int) -> float:
    return float(np.clip(26 / n_rows**0.28, 1.1, 8))


def draw_rows(ax: Any, points: np.ndarray, labels: np.ndarray, strengths: np.ndarray | None = None) -> None:
    """Draw each row in its cluster's colour: grey if its label is negative, paler if its strength is < 1.

    Rows of one style share a `Line2D`, which Matplotlib renders ten times as fast as a scatter. Large
    inputs are drawn in interleaved layers, so that overlapping clusters do not hide each other.
    """
    levels = SHADE_COUNT if strengths is None else strengths * SHADE_COUNT
    shades = np.clip(levels, 0, SHADE_COUNT - 1).astype(np.int64)
    style_ids = np.where(labels < 0, -1, labels % style.STYLE_COUNT * SHADE_COUNT + shades).astype(np.int16)
    layer_count = LAYER_COUNT if len(points) > MAX_VECTOR_ROWS else 1
    for layer in range(layer_count):
        layer_style_ids = style_ids[layer::layer_count]
        order = np.argsort(layer_style_ids, kind="stable")
        for members in filter(len, np.split(order, np.flatnonzero(np.diff(layer_style_ids[order])) + 1)):
            style_id = int(layer_style_ids[members[0]])
            label, shade = divmod(style_id, SHADE_COUNT)
            ax.plot(
                *points[layer::layer_count][members].T,
                linestyle="",
                marker="o" if style_id < 0 else style.get_marker(label),
                color="#a8a8a8" if style_id < 0 else style.get_tint(label, compute_shade_strength(shade)),
                markersize=compute_marker_size(len(points)),
                markeredgewidth=0,
                alpha=0.85,
                rasterized=layer_count > 1,
                zorder=2,
                gid="rows",
            )


def compute_shade_strength(shade: int) -> float:
    return 0.16 + 0.84 * shade / (SHADE_COUNT - 1)


def draw_histogram(ax: Any, column: np.ndarray, labels: np.ndarray, bounds: np.ndarray) -> float:
    """Draw one column as a stacked histogram above a rug plot. Returns the maximum bar height."""
    is_present = ~np.isnan(column)
    column, labels = column[is_present], labels[is_present]
    edges = _compute_bin_edges(column, bounds)
    bins = np.clip(np.searchsorted(edges, column, side="right") - 1, 0, len(edges) - 2)
    style_ids = np.where(labels < 0, len(style.PALETTE), labels % len(style.PALETTE))
    shape = (len(style.PALETTE) + 1, len(edges) - 1)
    counts = np.bincount(style_ids * shape[1] + bins, minlength=shape[0] * shape[1]).reshape(shape)
    baseline = np.zeros(shape[1])
    for style_id in np.flatnonzero(counts.any(1)).tolist():
        fill = style.color(style_id) if style_id < len(style.PALETTE) else "#a8a8a8"
        top = baseline + counts[style_id]
        ax.stairs(top, edges, baseline=baseline, fill=True, color=fill, alpha=0.85, linewidth=0, zorder=2)
        baseline = top
    max_height = max(float(baseline.max()), 1)
    draw_rows(ax, np.column_stack([column, np.full(len(column), compute_rug_position(max_height))]), labels)
    ax.set_ylim(2 * compute_rug_position(max_height), 1.16 * max_height)
    ticks = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(0, max_height)
    ax.set_yticks([tick for tick in ticks if 0 <= tick <= 1.1 * max_height])
    return max_height


def compute_rug_position(max_height: float) -> float:
    return -0.04 * max_height


def _compute_bin_edges(column: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    low, high = bounds[:, 0]
    bin_count = int(np.clip(3 * len(column) ** 0.5, 24, 100))
    if 0.25 < (high - low) / bin_count < 1e9 and (column == np.round(column)).all():
        # Use an integer bin width, or the bins would cover unequal numbers of integers.
        width = np.ceil((high - low) / bin_count)
        return np.arange(np.floor(low) - 0.5, high + width, width)
    return np.linspace(low, high, bin_count + 1)


def draw_centers(ax: Any, points: np.ndarray, *, below_rows: bool = False) -> None:
    """Draw the centres as hollow circles, so that they hide no row, numbered from 1 as in the reports."""
    is_labeled = len(points) <= style.MAX_LABELED_CLUSTERS
    diameter = 14 if is_labeled else 7
    circle: dict[str, Any] = {"s": diameter**2, "facecolors": "none", "zorder": 1.9 if below_rows else 5}
    if style.is_3d(ax):
        circle["depthshade"] = False
    ax.scatter(*points.T, edgecolors="white", linewidths=diameter / 3.2, **circle)
    ax.scatter(*points.T, edgecolors=style.TEXT_COLOR, linewidths=diameter / 7, gid="centers", **circle)
    beside = offset_copy(ax.transData, ax.figure, 7, 5, units="points")
    for label, point in enumerate(points if is_labeled else []):
        font = {"fontsize": 11, "fontweight": "bold", "color": style.TEXT_COLOR}
        ax.text(*point, str(label + 1), transform=beside, path_effects=WHITE_OUTLINE, zorder=7, **font)


def draw_voronoi_cells(ax: Any, points: np.ndarray, bounds: np.ndarray, factors: np.ndarray) -> None:
    """Shade the region nearest to each centre, for one column or two."""
    if points.shape[1] == 1:
        points = np.column_stack([points, np.zeros(len(points))])
        polygons = compute_voronoi_cells(points, np.column_stack([bounds, [0, 1]]), np.array([1.0, 0.0]))
        transform = ax.get_xaxis_transform()
    else:
        polygons, transform = compute_voronoi_cells(points, bounds, factors), ax.transData
    fills = [style.get_tint(label, 0.11) for label in range(len(points))]
    shapes = PolyCollection(
        polygons, facecolors=fills, edgecolors="#9a9a9a", linewidths=0.7, transform=transform, gid="cells"
    )
    ax.add_collection(shapes, autolim=False)


def draw_center_paths(ax: Any, paths: np.ndarray, *, below_rows: bool = False) -> None:
    """Draw each centre's path from `paths` (steps, k, axes). The first step is a hollow marker."""
    zorder = 1.8 if below_rows else 3
    for label, path in enumerate(paths.transpose(1, 0, 2)):
        ax.plot(
            *path.T, color=style.TEXT_COLOR, lw=1.1, path_effects=WHITE_OUTLINE, zorder=zorder, gid="path"
        )
        markers = {"linestyle": "", "marker": "o", "markeredgecolor": style.TEXT_COLOR, "zorder": zorder}
        ax.plot(*path[1:].T, color=style.color(label), markersize=4, markeredgewidth=0.6, **markers)
        ax.plot(*path[:1].T, fillstyle="none", markersize=10, markeredgewidth=1, **markers)


def draw_rings(ax: Any, points: np.ndarray, marker_size: float) -> None:
    """Highlight `points`, whose markers have `marker_size`, with rings."""
    ax.plot(
        *points.T,
        **style.get_ring_style(1.7 * marker_size, min(0.9, marker_size / 4)),
        alpha=float(np.clip(2000 / max(len(points), 1), 0.02, 1)),  # keeps many rings translucent
        rasterized=len(points) > MAX_VECTOR_ROWS,
        zorder=2.5,
        gid="rings",
    )
