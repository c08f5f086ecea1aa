"""The frames of an animation: the rows and centres on the left, and the error curve on the right."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cumulo.kmeans.history import LloydTrace
from cumulo.plots import marks, style
from cumulo.plots.clustering import Scene

FRAME_SIZE = (9.6, 4.8)
MAX_RINGED_ROWS = 150  # more rings would hide the rows


class Step(NamedTuple):
    """The content of one frame."""

    title: str
    caption: str
    center_step: int  # the step of the run whose centres are drawn
    label_step: int | None  # the step whose labels colour the rows; None before the first assignment


def build_steps(run: LloydTrace, is_fuzzy: bool) -> list[Step]:
    steps = [
        Step("Start", f"The initial centres, k = {run.centers.shape[1]}. No row has a cluster yet.", 0, None)
    ]
    for index in range(run.n_iter + 1):
        steps.append(Step(*_describe_assignment(run, index, is_fuzzy), index, index))
        if index == run.n_iter:
            break
        action, caption = "update", "Each centre moves to the mean of its rows."
        if run.relocated[index]:
            action, caption = "relocate", "A centre with no rows has no mean, so it moves to a far row."
        elif is_fuzzy:
            caption = "Each centre moves to the mean of all rows, weighted by their memberships."
        steps.append(Step(f"Iteration {index + 1}: {action}", caption, index + 1, index))
    return steps


def _describe_assignment(run: LloydTrace, index: int, is_fuzzy: bool) -> tuple[str, str]:
    if index == run.n_iter:
        if not run.converged:
            return "Stopped", "The run reached its limit of iterations before convergence."
        cause = "The centres have almost stopped moving."
        return "Converged", cause if is_fuzzy else "No row changes cluster, so no centre will move again."
    caption, moved = "Each row joins its nearest centre.", int(run.moved[index])
    if is_fuzzy:
        caption = "Each row gets a membership of every cluster. The paler a row, the more it is shared."
    elif index:
        caption += f" {moved:,} {'row changes' if moved == 1 else 'rows change'} cluster."
    return f"Iteration {index + 1}: assign", caption


class FrameRenderer:
    """One figure, redrawn for each step, so that its layout stays fixed."""

    def __init__(
        self,
        run: LloydTrace,
        compute_memberships: Callable[[int], np.ndarray] | None,
        X: np.ndarray,
        centers: np.ndarray,
        columns: Sequence[str],
        scale: Any,
    ) -> None:
        """`X` and `centers` are the run's rows and centres in the units to draw."""
        self.run, self.compute_memberships = run, compute_memberships
        self.figure = Figure(figsize=FRAME_SIZE, layout="constrained", facecolor="white")
        FigureCanvasAgg(self.figure)
        grid = self.figure.add_gridspec(1, 2, width_ratios=(2, 1), wspace=0.09)
        left = self.figure.add_subplot(grid[0], projection="3d" if X.shape[1] == 3 else None)
        self.scene = Scene(X, centers.reshape(-1, X.shape[1]), columns, scale, left)
        assert self.scene.centers is not None
        self.paths = self.scene.centers.reshape(*centers.shape[:2], -1)
        self.scene.choose_view_angle(self.paths[-1])
        self.figure.suptitle(" \n ", fontsize=13)  # reserves space for the title and the caption
        self.title = self.figure.text(0.012, 0.975, "", va="top", size=13, weight="bold", c=style.TEXT_COLOR)
        self.caption = self.figure.text(0.012, 0.92, "", va="top", size=10.5, color=style.MUTED_COLOR)
        self.quantity = "Sum of squared errors" if compute_memberships is None else "Objective"
        self.curve = self._format_curve_axes(self.figure.add_subplot(grid[1]))

    def _format_curve_axes(self, ax: Any) -> Any:
        errors = self.run.errors
        style.prepare_axes(ax)
        # The exponential membership function's objective can be negative.
        low, high = 1.08 * min(errors.min(), 0), 1.08 * max(errors.max(), 0)
        ax.set(xlim=(0.6, self.run.n_iter + 1.4), ylim=(low, high if high > low else 1))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ax.grid(axis="y", color=style.GRID_COLOR)
        style.set_axis_labels(ax, "Iteration", self.quantity)
        if self.compute_memberships is None:
            handles = [Line2D([], [], **_get_marker_style(filled)) for filled in (True, False)]
            corner = "lower left" if np.median(errors) > high / 2 else "upper right"
            options = {"edgecolor": "white", "framealpha": 1, "fontsize": 9, "handletextpad": 0.2}
            ax.legend(handles, ["after assigning", "after updating"], loc=corner, **options)
        return ax

    def draw_frames(self, steps: Sequence[Step]) -> Iterator[Figure]:
        """Yield the figure once for each step."""
        for step in steps:
            for ax in (self.scene.ax, self.curve):
                for artist in (*ax.lines, *ax.collections, *ax.patches, *ax.texts):
                    artist.remove()
            self._draw_scene(step)
            self._draw_curve(step)
            self.title.set_text(step.title)
            self.caption.set_text(step.caption)
            yield self.figure
            self.figure.set_layout_engine("none")

    def _draw_scene(self, step: Step) -> None:
        scene, index = self.scene, step.label_step
        if index is None:
            scene.draw_rows(np.full(scene.n_rows, -1))
        elif self.compute_memberships is not None:
            scene.draw_memberships(self.compute_memberships(index))
        else:
            labels = self.run.labels(index)
            scene.draw_rows(labels)
            if scene.has_cells:
                scene.draw_cells(self.paths[index])
            if index and index == step.center_step and scene.projection.n_axes > 1:
                changed = scene.points[labels != self.run.labels(index - 1)]
                if len(changed) <= MAX_RINGED_ROWS:
                    marks.draw_rings(scene.ax, changed, marks.compute_marker_size(scene.n_rows))
        if step.center_step:
            scene.draw_center_paths(self.paths[: step.center_step + 1])
        scene.draw_centers(self.paths[step.center_step])
        scene.annotate_missing_rows()

    def _draw_curve(self, step: Step) -> None:
        assigned = self.run.errors[: 0 if step.label_step is None else step.label_step + 1]
        updated = self.run.updated_errors[: step.center_step]
        iterations = np.concatenate([1 + np.arange(len(assigned)), 1.5 + np.arange(len(updated))])
        order = iterations.argsort()
        errors = np.concatenate([assigned, updated])[order]
        self.curve.plot(iterations[order], errors, color=style.TEXT_COLOR, linewidth=1.2)
        self.curve.plot(iterations[: len(assigned)], assigned, **_get_marker_style(filled=True))
        self.curve.plot(iterations[len(assigned) :], updated, **_get_marker_style(filled=False))
        # A blank title reserves its space in the first frame, which fixes the layout.
        self.curve.set_title(f"{errors[-1]:,.6g}" if len(errors) else " ", loc="right", size=11)


def _get_marker_style(filled: bool) -> dict[str, Any]:
    color = style.TEXT_COLOR
    return {"ls": "", "marker": "o", "markersize": 4.5, "color": color, "mfc": color if filled else "white"}
