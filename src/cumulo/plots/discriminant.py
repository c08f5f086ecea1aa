"""Discriminant boundaries over the rows: thresholds in 1-D, lines or curves in 2-D, surfaces in 3-D."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import contourpy
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.prediction import compute_squared_distances
from cumulo.plots import inputs, marks, style
from cumulo.plots.geometry import clip_polygon, intersect_plane_with_cube
from cumulo.plots.projections import Projection, get_max_axis_count
from cumulo.storage.sources import to_rows

# Maps points in plot coordinates to each group's score; the highest score wins.
ScoreFunction = Callable[[np.ndarray], np.ndarray]
MAX_BOUNDED_GROUPS = 50
GRID_SIZE, SLICE_COUNT, BISECTION_STEPS = 300, 13, 30
VIEW_ANGLE_SINE = 0.15  # the sine of the angle between a boundary in 3-D and the line of sight
# The limits of a sample, and the rows that a small group contributes if it has that many.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES, _MIN_GROUP_SAMPLE_ROWS = 100_000, 1 << 20, 100


def boundaries(
    X: Any, y: Any, model: Any, *, columns: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the rows by true group, with a fitted `DiscriminantAnalysis`'s boundaries and errors.

    Up to three columns are drawn as they are. More are drawn by canonical variates, with boundaries only
    where the axes span all that the rule depends on: the linear method, with at most one group more
    than there are axes.
    """
    if not isinstance(getattr(model, "model_", None), Discriminant):
        raise InputError("model must be a fitted DiscriminantAnalysis.")
    fitted_names = list(getattr(model, "feature_names_in_", ()))
    if fitted_names and list(getattr(X, "columns", fitted_names)) != fitted_names:
        raise InputError(f"X must have the model's columns, in this order: {format_list(fitted_names)}.")
    values = inputs.validate_matrix(X)
    found, codes = np.unique(np.asarray(y), return_inverse=True)
    known = {name: code for code, name in enumerate(model.classes_.tolist())}
    if unknown := [name for name in found.tolist() if name not in known]:
        raise InputError(f"y has the group {unknown[0]!r}, which the model wasn't fitted to.")
    groups = inputs.validate_labels(
        np.array([known[name] for name in found.tolist()])[codes], len(values), len(known)
    )
    misclassified = model.predict(X if np.ndim(X) == 2 else values) != np.asarray(y)
    return draw_boundaries(
        values,
        groups,
        misclassified,
        model.model_,
        inputs.resolve_column_names(X, columns, values.shape[1]),
        ax,
    )


def draw_boundaries(
    values: np.ndarray,
    groups: np.ndarray,
    misclassified: np.ndarray,
    model: Discriminant,
    names: Sequence[str],
    ax: Axes | None,
    heading: str | None = None,
    totals: tuple[int, int] | None = None,
) -> Axes:
    """`boundaries`, from each row's group (from 0) and whether it is misclassified.

    `totals` are the counts of all rows and of the misclassified ones, if `values` may be a sample.
    """
    row_count, misclassified_count = totals or (len(values), misclassified.sum())
    footnotes = [f"A sample of {len(values):,} of the {row_count:,} rows."] if len(values) < row_count else []
    projection, compute_scores = _build_projection(
        model, list(names), get_max_axis_count(ax, values.shape[1])
    )
    if style.is_3d(ax) and projection.n_axes < 3:
        raise InputError("3-D axes need three columns, or more columns and four groups. Give ordinary axes.")
    ax = style.prepare_axes(ax, projection_3d=projection.n_axes == 3)
    points = projection(values)
    bounds, misclassified_points = marks.compute_bounds(points), points[misclassified]
    if projection.n_axes == 1:
        level = marks.compute_rug_position(marks.draw_histogram(ax, points[:, 0], groups, bounds))
        misclassified_points = np.column_stack(
            [misclassified_points, np.full(len(misclassified_points), level)]
        )
    else:
        marks.draw_rows(ax, points, groups)
    style.set_axis_labels(ax, *projection.names, *(["Rows"] if projection.n_axes == 1 else []))

    if compute_scores is None or len(model.groups) > MAX_BOUNDED_GROUPS:
        reason = (
            "the rule depends on more than these axes"
            if compute_scores is None
            else "there are too many groups"
        )
        footnotes.append(f"No boundaries are drawn: {reason}.")
    elif projection.n_axes == 1:
        _draw_thresholds(ax, compute_scores, bounds, projection(model.means)[:, 0])
    elif projection.n_axes == 2:
        _draw_regions(ax, compute_scores, bounds)
    else:
        (_draw_planes if model.method == "linear" else _draw_surfaces)(ax, compute_scores, bounds)
        _orient_view(ax, compute_scores, bounds, projection(model.means))
    marks.set_axis_limits(ax, bounds)
    if footnotes:
        style.add_footnote(ax, " ".join(footnotes))

    marks.draw_rings(ax, misclassified_points, marks.compute_marker_size(len(points)))
    legend_groups = range(len(model.groups) if len(model.groups) <= style.MAX_LABELED_CLUSTERS else 0)
    style.add_legend(
        ax,
        [*map(style.create_swatch, legend_groups), Line2D([], [], **style.get_ring_style(9))],
        [*(model.groups[group] for group in legend_groups), f"Misclassified ({misclassified_count:,})"],
        heading,
    )
    return ax


def sample_rows_by_group(groups: np.ndarray, model: Discriminant) -> np.ndarray:
    """The indices of a random sample of bounded size in which every group appears."""
    size = min(_MAX_SAMPLE_ROWS, max(2000, _MAX_SAMPLE_VALUES // len(model.columns)))
    group_minimum = min(_MIN_GROUP_SAMPLE_ROWS, 1 + size // len(model.groups))
    rates = np.maximum(size / len(groups), group_minimum / model.counts)
    rng, indices = np.random.default_rng(0), []
    for start in range(0, len(groups), _MAX_SAMPLE_ROWS):
        row_rates = rates[groups[start : start + _MAX_SAMPLE_ROWS]]
        indices.append(start + np.flatnonzero(rng.random(len(row_rates)) < row_rates))
    return np.concatenate(indices)


def _build_projection(
    model: Discriminant, names: list[str], n_axes: int
) -> tuple[Projection, ScoreFunction | None]:
    def compute_scores(points: np.ndarray) -> np.ndarray:
        # Distances and not the linear functions, whose constants cancel catastrophically on offset data.
        squared = compute_squared_distances(to_rows(points), model)
        return -np.minimum(squared, 1e300)  # a prior of 0 makes them infinite

    if len(names) <= n_axes:
        return Projection(names), compute_scores
    origin, basis = model.compute_canonical_axes(model.sizes)
    shown = range(1, min(n_axes, basis.shape[1]) + 1)
    projection = Projection([f"Canonical variate {number}" for number in shown], origin, basis[:, :n_axes])
    if model.method == "quadratic" or basis.shape[1] > n_axes:
        return projection, None
    # Each plotted point maps back to a point in the subspace that the groups' means span.
    inverse = np.linalg.lstsq(projection(model.means), model.means - origin)[0]
    return projection, lambda points: compute_scores(origin + points @ inverse)


def _draw_thresholds(ax: Axes, compute_scores: ScoreFunction, bounds: np.ndarray, means: np.ndarray) -> None:
    low, high = bounds[:, 0]
    # Include the means, so that the grid cannot miss a narrow group.
    positions = np.union1d(np.linspace(low, high, 20 * GRID_SIZE), means.clip(low, high))
    winners = compute_scores(positions[:, None]).argmax(1)
    changes = np.flatnonzero(np.diff(winners))
    thresholds, upper_bounds, next_winners = positions[changes], positions[changes + 1], winners[changes + 1]
    for _ in range(BISECTION_STEPS if len(changes) else 0):
        middle = (thresholds + upper_bounds) / 2
        before = compute_scores(middle[:, None]).argmax(1) == winners[changes]
        thresholds, upper_bounds = (
            np.where(before, middle, thresholds),
            np.where(before, upper_bounds, middle),
        )
    for group, left, right in zip(
        [winners[0], *next_winners], [low, *thresholds], [*thresholds, high], strict=True
    ):
        ax.axvspan(left, right, color=style.get_tint(group, 0.11), linewidth=0, zorder=0)
    digits = 5 + int(np.log10(max(abs(low), abs(high), high - low) / (high - low)))
    for position in thresholds:
        ax.axvline(position, color=style.TEXT_COLOR, linewidth=1.3, gid="boundary")
        if len(thresholds) <= 6:
            ax.annotate(
                f"{position:#.{digits}g}".removesuffix("."),
                (position, 1),
                xycoords=ax.get_xaxis_transform(),
                xytext=(4, -3),
                textcoords="offset points",
                va="top",
                fontsize=9,
                color=style.TEXT_COLOR,
            )


def _trace_contours(scores: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> list[np.ndarray]:
    """The contours on a grid where the two highest scores are equal."""
    scores = scores.reshape(len(ys), len(xs), -1)
    winners = scores.argmax(2)
    neighbours = np.zeros((scores.shape[2],) * 2, bool)
    neighbours[winners[1:], winners[:-1]] = neighbours[winners[:, 1:], winners[:, :-1]] = True
    lines: list[Any] = []
    for first, second in np.argwhere(np.triu(neighbours | neighbours.T, 1)):
        in_pair = (winners == first) | (winners == second)
        margin = np.ma.array(scores[..., first] - scores[..., second], mask=~in_pair)
        lines += contourpy.contour_generator(xs, ys, margin, line_type="Separate").lines(0)
    return lines


def _build_grid(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def _draw_regions(ax: Axes, compute_scores: ScoreFunction, bounds: np.ndarray) -> None:
    xs, ys = np.linspace(bounds[0], bounds[1], GRID_SIZE).T
    scores = compute_scores(_build_grid(xs, ys))
    fills = np.array([style.get_tint(group, 0.11) for group in range(scores.shape[1])])
    ax.imshow(
        fills[scores.argmax(1)].reshape(GRID_SIZE, GRID_SIZE, 3),
        origin="lower",
        extent=tuple(bounds.T.ravel()),
        aspect="auto",
        zorder=0,
    )
    for line in _trace_contours(scores, xs, ys):
        ax.plot(
            *line.T, color=style.TEXT_COLOR, linewidth=1.3, solid_capstyle="round", zorder=3, gid="boundary"
        )


def _draw_planes(ax: Any, compute_scores: ScoreFunction, bounds: np.ndarray) -> None:
    """Each pair's plane, where no third group scores higher."""
    middle, half = bounds.mean(0), (bounds[1] - bounds[0]) / 2
    scores = compute_scores(middle + np.vstack([np.zeros(3), np.eye(3)]) * half)
    levels, slopes = scores[0], (scores[1:] - scores[0]).T
    for first, second in combinations(range(len(levels)), 2):
        polygon = intersect_plane_with_cube(slopes[first] - slopes[second], levels[first] - levels[second])
        for third in np.setdiff1d(range(len(levels)), [first, second]):
            polygon = clip_polygon(
                polygon, polygon @ (slopes[third] - slopes[first]) + levels[third] - levels[first]
            )
        if len(polygon) > 2:
            properties = {"facecolor": (0.4, 0.4, 0.4, 0.16), "edgecolor": style.TEXT_COLOR, "linewidth": 0.8}
            ax.add_collection3d(
                Poly3DCollection([middle + polygon * half], gid="boundary", zorder=1, **properties)
            )


def _draw_surfaces(ax: Any, compute_scores: ScoreFunction, bounds: np.ndarray) -> None:
    """Curved boundaries as a mesh: their contours on slices across each axis."""
    lines = []
    for axis in range(3):
        xs, ys = np.delete(np.linspace(bounds[0], bounds[1], GRID_SIZE // 4), axis, 1).T
        for level in np.linspace(bounds[0, axis], bounds[1, axis], SLICE_COUNT):
            points = np.insert(_build_grid(xs, ys), axis, level, 1)
            lines += [
                np.insert(line, axis, level, 1) for line in _trace_contours(compute_scores(points), xs, ys)
            ]
    if lines:
        mesh = Line3DCollection(
            lines, color=style.TEXT_COLOR, linewidth=0.5, alpha=0.35, gid="boundary", zorder=1
        )
        ax.add_collection3d(mesh, autolim=False)


def _orient_view(ax: Any, compute_scores: ScoreFunction, bounds: np.ndarray, means: np.ndarray) -> None:
    """Rotate the axes so that the boundaries are seen almost edge on, with a group on either side."""
    steps = np.vstack([np.zeros(3), np.diag(bounds[1] - bounds[0]) / 100])
    normals = []
    for first in range(len(means)):
        second = np.argsort(-compute_scores(means[[first]])[0])[1]
        scores = compute_scores((means[first] + means[second]) / 2 + steps)
        margin = scores[:, first] - scores[:, second]
        normals.append((margin[1:] - margin[0]) / (np.linalg.norm(margin[1:] - margin[0]) or 1))
    style.set_best_view(
        ax,
        lambda view_directions: (
            (np.abs(view_directions @ np.transpose(normals)) - VIEW_ANGLE_SINE) ** 2
        ).sum(1),
    )
