"""Plots of rows and centres: clusters, Voronoi cells, the centres' paths and fuzzy memberships."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D

from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.plots import inputs, marks, style
from cumulo.plots.projections import fit_projection, get_max_axis_count

_MAX_ROWS_ABOVE_CENTERS = 100  # more rows could hide the centres


class Scene:
    """Rows and centres projected onto the axes of a plot, with bounds that contain both."""

    def __init__(
        self, X: Any, centers: Any, columns: Sequence[str] | None, scale: Any, ax: Axes | None
    ) -> None:
        values = inputs.validate_matrix(X)
        self._values, (self.n_rows, n_columns) = values, values.shape
        if style.is_3d(ax) and n_columns < 3:
            raise InputError(f"3-D axes need at least 3 columns, got {n_columns}. Give 2-D axes.")
        self.factors = inputs.compute_scale_factors(scale, n_columns)
        names = inputs.resolve_column_names(X, columns, n_columns)
        self.projection = fit_projection(values, names, self.factors, get_max_axis_count(ax, n_columns))
        self.points = self.projection(values)
        self.centers = (
            None if centers is None else self.projection(inputs.validate_centers(centers, n_columns))
        )
        self.bounds = marks.compute_bounds(self.points, *([] if self.centers is None else [self.centers]))
        self.has_missing = np.isnan(values).any(1)
        self.max_bar_height = 1.0
        self._given_ax, self._has_few_rows = ax, self.n_rows <= _MAX_ROWS_ABOVE_CENTERS

    @cached_property
    def ax(self) -> Axes:
        """Created on first use, so that invalid arguments leave no empty figure."""
        return style.prepare_axes(self._given_ax, projection_3d=self.projection.n_axes == 3)

    @property
    def k(self) -> int | None:
        return None if self.centers is None else len(self.centers)

    @property
    def has_cells(self) -> bool:
        """Whether Voronoi cells can be drawn. Those of a projection would not match the labels."""
        return self.projection.n_axes <= 2 and not self.projection.projected

    def encode_labels(self, labels: Any, centers: Any) -> tuple[np.ndarray, list[str] | None]:
        """Labels from 0, and their names if they are not integers.

        Names say nothing about the order of `centers`, so each is matched with a centre by its rows' mean.
        """
        codes, names = inputs.encode_labels(labels)
        if names is None or centers is None:
            return inputs.validate_labels(
                codes, self.n_rows, None if centers is None else len(centers)
            ), names
        if len(names) != len(centers):
            raise InputError(
                f"labels has {len(names)} distinct values, but there are {len(centers)} centres."
            )
        codes = inputs.validate_labels(codes, self.n_rows)
        from scipy.optimize import linear_sum_assignment

        means = np.array([np.nanmean(self._values[codes == code], axis=0) for code in range(len(names))])
        differences = (means[:, None] - inputs.validate_matrix(centers)) * self.factors
        matches = linear_sum_assignment(np.nansum(differences**2, axis=2))[1]
        return np.append(matches, -1)[codes], [names[code] for code in matches.argsort()]

    def draw_rows(self, labels: np.ndarray, strengths: np.ndarray | None = None) -> None:
        if self.projection.n_axes == 1:
            self.max_bar_height = marks.draw_histogram(self.ax, self.points[:, 0], labels, self.bounds)
            self.format_axes("Rows")
        else:
            marks.draw_rows(self.ax, self.points, labels, strengths)
            self.format_axes()

    def draw_memberships(self, memberships: np.ndarray) -> None:
        """Draw each row in the colour of its largest membership, and paler as that approaches 1 / k."""
        largest, k = memberships.max(1), memberships.shape[1]
        labels = np.where(np.isnan(largest), -1, memberships.argmax(1))
        self.draw_rows(labels, np.nan_to_num((largest * k - 1) / max(k - 1, 1)) + (k == 1))

    def draw_clusters(self, labels: np.ndarray, cells: bool) -> None:
        self.draw_rows(labels)
        if cells and self.centers is not None:
            self.draw_cells(self.centers)
        self.finish_plot()

    def finish_plot(self) -> None:
        """Draw the centres, choose the view, and note any rows with missing values."""
        if self.centers is not None:
            self.draw_centers(self.centers)
            self.choose_view_angle(self.centers)
        self.annotate_missing_rows()

    def format_axes(self, *extra_labels: str) -> None:
        marks.set_axis_limits(self.ax, self.bounds)
        style.set_axis_labels(self.ax, *self.projection.names, *extra_labels)

    def annotate_missing_rows(self) -> None:
        if count := int(self.has_missing.sum()):
            treatment = "projected from their other values" if self.projection.projected else "not drawn"
            style.add_footnote(self.ax, f"Rows with missing values ({count:,}) are {treatment}.")

    def draw_centers(self, centers: np.ndarray) -> None:
        marks.draw_centers(self.ax, self._place_above_histogram(centers), below_rows=self._has_few_rows)

    def draw_center_paths(self, paths: np.ndarray) -> None:
        marks.draw_center_paths(self.ax, self._place_above_histogram(paths), below_rows=self._has_few_rows)

    def draw_cells(self, centers: np.ndarray) -> None:
        marks.draw_voronoi_cells(self.ax, centers, self.bounds, self.factors)

    def choose_view_angle(self, centers: np.ndarray) -> None:
        """Rotate 3-D axes to the view in which `centers` overlap least."""
        if self.projection.n_axes < 3 or not 2 <= len(centers) <= style.MAX_LABELED_CLUSTERS:
            return
        first, second = np.triu_indices(len(centers), 1)
        differences = (centers[first] - centers[second]) / (self.bounds[1] - self.bounds[0])

        def compute_overlap(directions: np.ndarray) -> np.ndarray:
            squared_projected = (differences * differences).sum(1) - (directions @ differences.T) ** 2
            return (1 / (squared_projected + 1e-3)).sum(1)

        style.set_best_view(self.ax, compute_overlap)

    def _place_above_histogram(self, centers: np.ndarray) -> np.ndarray:
        """With one column, add a y coordinate above the histogram."""
        if self.projection.n_axes > 1:
            return centers
        return np.concatenate([centers, np.full_like(centers, 1.09 * self.max_bar_height)], axis=-1)


def clusters(
    X: Any,
    labels: Any,
    centers: Any = None,
    *,
    cells: bool = False,
    columns: Sequence[str] | None = None,
    scale: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw every row in its cluster's colour, with the centres.

    One column gives a histogram, two and three a scatter, and more the first two principal components.

    Parameters
    ----------
    X : array or frame of shape (rows, columns)
    labels : shape (rows,); integers from 0, negative for a row in no cluster, or names such as strings
    centers : array of shape (k, columns), in the units of X
    cells : shade each centre's Voronoi cell; for one or two columns
    columns : the names for the axes; by default a frame's own
    scale : what each column was divided by for clustering, if X is in the original units
    ax : where to draw; on 3-D axes, wide data gets three principal components
    """
    scene = Scene(X, centers, columns, scale, ax)
    labels, names = scene.encode_labels(labels, centers)
    if cells and (scene.centers is None or not scene.has_cells):
        raise InputError("Voronoi cells need the centres, and one or two columns. Leave out cells=True.")
    scene.draw_clusters(labels, cells)
    style.add_cluster_legend(scene.ax, inputs.count_labels(labels, scene.k or 0), names)
    return scene.ax


def voronoi(
    centers: Any, *, columns: Sequence[str] | None = None, scale: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw centres of one or two columns in their Voronoi cells, around whatever `ax` already shows."""
    points = inputs.validate_matrix(centers, "centers").astype(np.float64)
    n_columns = points.shape[1]
    if n_columns > 2 or style.is_3d(ax):
        raise InputError(f"Voronoi cells are drawn on 2-D axes for 1 or 2 columns, got {n_columns}.")
    factors, names = (
        inputs.compute_scale_factors(scale, n_columns),
        inputs.resolve_column_names(centers, columns, n_columns),
    )
    ax = style.prepare_axes(ax)
    bounds = marks.compute_bounds(points)
    if ax.has_data():
        current_limits = np.array([ax.get_xlim(), ax.get_ylim()]).T[:, :n_columns]
        bounds = np.array(
            [np.minimum(bounds[0], current_limits.min(0)), np.maximum(bounds[1], current_limits.max(0))]
        )
    else:
        bounds += np.outer([-0.25, 0.25], bounds[1] - bounds[0])
        if n_columns == 1:
            ax.set(yticks=[], ylim=(0, 1))
    if columns is not None or not ax.get_xlabel():
        style.set_axis_labels(ax, *names)
    marks.draw_voronoi_cells(ax, points, bounds, factors)
    y_positions = np.full((len(points), 2 - n_columns), np.mean(ax.get_ylim()))
    marks.draw_centers(ax, np.hstack([points, y_positions]))
    marks.set_axis_limits(ax, bounds)
    return ax


def paths(
    X: Any,
    labels: Any,
    steps: Any,
    *,
    columns: Sequence[str] | None = None,
    scale: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the path of each centre, over the final clusters.

    `steps` has the shape (iterations + 1, k, columns), as `cumulo.history(X, k).centers` does. The other
    arguments are those of `clusters`.
    """
    steps = np.asarray(steps, dtype=np.float64)
    if steps.ndim != 3:
        raise InputError(f"steps must have the shape (iterations + 1, k, columns), got {steps.shape}.")
    scene = Scene(X, steps.reshape(-1, steps.shape[2]), columns, scale, ax)
    assert scene.centers is not None
    projected_steps = scene.centers.reshape(*steps.shape[:2], -1)
    labels, _ = scene.encode_labels(labels, steps[-1])
    scene.draw_rows(labels, np.full(scene.n_rows, 0.45))
    scene.draw_center_paths(projected_steps)
    scene.draw_centers(projected_steps[-1])
    scene.choose_view_angle(projected_steps[-1])
    marker_style: dict[str, Any] = {"marker": "o", "color": style.TEXT_COLOR}
    handles = [
        Line2D([], [], linestyle="", fillstyle="none", markersize=10, **marker_style),
        Line2D([], [], linewidth=1.1, markersize=4, **marker_style),
    ]
    style.add_legend(scene.ax, handles, ["Start", "Iteration"])
    scene.annotate_missing_rows()
    return scene.ax


def memberships(
    X: Any,
    memberships: Any,
    centers: Any = None,
    *,
    columns: Sequence[str] | None = None,
    scale: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row in the colour of its strongest cluster, paler as that membership falls.

    `memberships` has the shape (rows, k). With one column, each cluster's membership is a curve. The
    other arguments are those of `clusters`.
    """
    scene = Scene(X, centers, columns, scale, ax)
    membership_matrix = inputs.validate_matrix(memberships, "memberships")
    k = scene.k or membership_matrix.shape[1]
    if membership_matrix.shape != (scene.n_rows, k):
        raise InputError(
            f"memberships must have the shape {(scene.n_rows, k)}, got {membership_matrix.shape}."
        )
    draw_membership_plot(scene, membership_matrix)
    return scene.ax


def draw_membership_plot(scene: Scene, membership_matrix: np.ndarray) -> None:
    if scene.projection.n_axes == 1:
        _draw_membership_curves(scene, membership_matrix)
    else:
        scene.draw_memberships(membership_matrix)
        _draw_membership_colorbar(scene.ax, membership_matrix.shape[1])
    scene.finish_plot()


def _draw_membership_curves(scene: Scene, membership_matrix: np.ndarray) -> None:
    order = np.argsort(scene.points[:, 0])
    for label, membership in enumerate(membership_matrix.T):
        scene.ax.plot(scene.points[order, 0], membership[order], color=style.color(label), linewidth=1.8)
    scene.ax.set(ylim=(-0.03, 1.16), yticks=np.linspace(0, 1, 5))
    scene.format_axes("Membership")


def _draw_membership_colorbar(ax: Axes, k: int) -> None:
    greys = [(1 - 0.8 * marks.compute_shade_strength(shade),) * 3 for shade in range(marks.SHADE_COUNT)]
    colormap = ScalarMappable(Normalize(1 / max(k, 2), 1), ListedColormap(greys))
    style.add_colorbar(ax, colormap, "Strongest membership", shrink=0.6)
