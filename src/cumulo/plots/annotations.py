"""Annotations of a table's map: row names and loadings that do not overlap, and ticks in original units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy
from mpl_toolkits.mplot3d.proj3d import proj_transform

from cumulo.plots import marks, style
from cumulo.plots.clustering import Scene
from cumulo.plots.text import format_literal_text
from cumulo.tables.preprocessing.warps import Warp

MAX_LOADINGS = 6
_FONT_SIZE = 7.5
# Sizes in points. The layout is not known before the figure is drawn, so these are conservative estimates.
_AXES_SIZE, _3D_AXES_SIZE = np.array([330.0, 270.0]), np.array([330.0, 330.0])
_CHARACTER_WIDTH, _LINE_HEIGHT, _CENTER_RADIUS = 0.6 * _FONT_SIZE, 1.25 * _FONT_SIZE, 10
# The candidate positions of a text around its point: (horizontal side, vertical shift in lines).
_POSITIONS = [(side, shift) for shift in (0, 1, -1, 2, -2, 3, -3) for side in (1, -1)]
_LOADING_COLOR = "#7a4964"


class Annotator:
    """Draws each text at the first free position near its point, and omits a text that has none."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._ax: Any = scene.ax
        self._size = _3D_AXES_SIZE if style.is_3d(scene.ax) else _AXES_SIZE
        self._occupied = np.empty((0, 2, 2))  # the lower and upper corner of each rectangle
        if scene.centers is not None:
            # The circle of a centre, and its number at the upper right.
            corners = np.array([[-0.7, -0.7], [1.7, 1.6]]) * _CENTER_RADIUS
            self._occupied = self._to_points(scene.centers)[:, None] + corners

    def draw_loadings(self, columns: Sequence[str]) -> None:
        """Draw an arrow from the mean along each of the columns that contribute most to the two axes."""
        components, bounds = self._scene.projection.components, self._scene.bounds
        if components is None or self._scene.projection.n_axes != 2:
            return
        loadings = components.directions * np.sqrt(components.variance_fractions)
        lengths = np.linalg.norm(loadings, axis=1)
        shown = [
            index for index in np.argsort(-lengths)[:MAX_LOADINGS] if lengths[index] > 0.1 * lengths.max()
        ]
        if not shown:
            return
        limits = np.where(loadings[shown] > 0, bounds[1], -bounds[0])
        tips = 0.72 * loadings[shown] / (np.abs(loadings[shown]) / limits).max()
        arrow = {"arrowstyle": "-|>", "color": _LOADING_COLOR, "linewidth": 0.9, "shrinkA": 0, "shrinkB": 0}
        for index, tip in zip(shown, tips, strict=True):
            if self._draw_text(
                tip, columns[index], -1 if tip[0] < 0 else 1, color=_LOADING_COLOR, weight="bold"
            ):
                self._ax.annotate("", tip, (0, 0), arrowprops=arrow, zorder=3, gid="loading")

    def draw_row_names(self, names: Mapping[int, str]) -> None:
        """Name the rows at these indices, in order of priority."""
        points = self._scene.points
        for index, name in names.items():
            if np.isfinite(points[index]).all() and self._draw_text(
                points[index], name, 1, color=style.TEXT_COLOR
            ):
                marks.draw_rings(
                    self._ax, points[[index]], max(marks.compute_marker_size(len(points)) / 1.5, 3)
                )

    def _draw_text(self, point: np.ndarray, value: str, preferred_side: int, **font: Any) -> bool:
        text, properties = format_literal_text(value, max_length=24)
        anchor = self._to_points(point[None])[0]
        width = _CHARACTER_WIDTH * len(text) * (1.15 if "weight" in font else 1)
        for side, shift in _POSITIONS:
            side *= preferred_side
            offset = np.array([(6 + 2 * abs(shift)) * side, shift * _LINE_HEIGHT])
            corners = np.array(
                [[min(side, 0) * width, -_LINE_HEIGHT / 2], [max(side, 0) * width, _LINE_HEIGHT / 2]]
            )
            corners += anchor + offset
            overlaps = ((corners[0] < self._occupied[:, 1]) & (corners[1] > self._occupied[:, 0])).all(1)
            if overlaps.any() or (corners[0] < 0).any() or (corners[1] > self._size).any():
                continue
            self._occupied = np.concatenate(
                [self._occupied, [corners, anchor + np.array([[-3, -3], [3, 3]])]]
            )
            font |= properties | {"ha": "left" if side > 0 else "right", "va": "center", "size": _FONT_SIZE}
            font |= {"path_effects": marks.WHITE_OUTLINE, "zorder": 6, "in_layout": False}
            if style.is_3d(self._ax):
                transform = offset_copy(
                    self._ax.transData, self._ax.figure, offset[0], offset[1], units="points"
                )
                self._ax.text(*point, text, transform=transform, **font)
            else:
                leader = {
                    "arrowstyle": "-",
                    "color": font["color"],
                    "linewidth": 0.5,
                    "shrinkA": 0,
                    "patchA": None,
                }
                arrow = leader | {"relpos": (side < 0, 0.5)} if shift else None
                self._ax.annotate(text, point, offset, textcoords="offset points", arrowprops=arrow, **font)
            return True
        return False

    def _to_points(self, data: np.ndarray) -> np.ndarray:
        """From data coordinates to typographic points from the lower left corner of the axes."""
        if style.is_3d(self._ax):
            data = np.column_stack(proj_transform(*data.T, self._ax.get_proj())[:2])
        return self._ax.transLimits.transform(data) * self._size


def set_original_ticks(axis: Any, warp: Warp, low: float, high: float) -> None:
    """Label an axis that shows warped values from `low` to `high` with round original values."""
    ends = warp.inverse_transform(np.array([low, high]))
    largest = int(np.log10(np.abs(ends).max()))
    powers = 10.0 ** np.arange(largest, largest - 12, -1)
    ticks: dict[float, float] = {}
    for value in [0, *np.outer([1, -1, 3, -3], powers).ravel(), *MaxNLocator(8).tick_values(*ends)]:
        position = float(warp._replace(low=None, high=None).transform(np.array(value)))
        is_free = all(abs(position - other) > (high - low) / 8 for other in ticks)
        if low <= position <= high and is_free and not (value < 0 <= warp.origin):
            ticks[position] = value
    axis.set_ticks(list(ticks), [f"{value:,.12g}" for value in ticks.values()])
