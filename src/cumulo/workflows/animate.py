"""`animate`: a k-means run on a table, as a report and as frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cumulo.core.atomic_files import AnyPath, validate_output_path, write_atomically
from cumulo.core.errors import InputError
from cumulo.core.random_state import resolve_seed
from cumulo.estimators.table_model import TableModel
from cumulo.kmeans.initialization import validate_centers
from cumulo.plots import frames
from cumulo.plots.files import check_suffix
from cumulo.plots.motion import FrameRenderer, Step, build_steps
from cumulo.reports.columns import build_feature_report
from cumulo.reports.history import MAX_TABULATED_ROWS, build_error_table, build_step_report, describe_ending
from cumulo.reports.html import render_template
from cumulo.reports.text import ReportElement, render_report
from cumulo.tables.preprocessing.column_names import Names
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.scaling import ScalingMethod
from cumulo.tables.profiles.members import find_label_column
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions
from cumulo.workflows.history import History
from cumulo.workflows.start import Start

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL import Image

ANIMATION_SUFFIXES = (".gif", ".html", ".png", ".pdf")
MAX_ITERATIONS, MAX_CLUSTERS = 300, 1000
GIF_DOTS_PER_INCH, PAGE_DOTS_PER_INCH, SLIDE_DOTS_PER_INCH = 100, 130, 200
_FUZZY_TOLERANCE = 1e-4  # smaller moves of the centres are invisible


@dataclass(frozen=True, eq=False)
class Animation:
    """A run of k-means on a table. In a notebook it shows as a player."""

    history: History  # in the scaled units that were clustered, of the rows that have a value
    features: Features = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)

    @property
    def centers(self) -> np.ndarray:
        """Every step's centres in the columns' own units, (n_iter + 1, k, columns)."""
        return self.features.scaling.inverse_transform(self.history.centers)

    @property
    def steps(self) -> list[Step]:
        return build_steps(self.history, self._is_fuzzy)

    @property
    def _is_fuzzy(self) -> bool:
        return self.history.membership_function is not None

    def frames(self, dots_per_inch: int = GIF_DOTS_PER_INCH) -> Iterator[Image.Image]:
        """An image of each of `steps`."""
        return frames.render_images(self._draw_figures(), dots_per_inch)

    def save(self, path: AnyPath, dots_per_inch: int | None = None) -> list[Path]:
        """Write a `.gif`, an `.html` player, a `.pdf` or numbered `.png` frames, and return the paths."""
        check_suffix(path, ANIMATION_SUFFIXES, "an animation")
        path, inputs = Path(path), list(filter(None, [self.features.table.path]))
        suffix = path.suffix.lower()
        if suffix == ".png":
            return frames.write_png_frames(self.frames(dots_per_inch or SLIDE_DOTS_PER_INCH), path, inputs)
        with write_atomically(path, inputs) as temporary_path:
            if suffix == ".gif":
                frames.write_gif(
                    self.frames(dots_per_inch or GIF_DOTS_PER_INCH), len(self.steps), temporary_path
                )
            elif suffix == ".pdf":
                frames.write_pdf(self._draw_figures(), temporary_path, dots_per_inch or SLIDE_DOTS_PER_INCH)
            else:
                temporary_path.write_text(self._render_page(dots_per_inch or PAGE_DOTS_PER_INCH), "utf-8")
        return [path]

    def report(self) -> str:
        """The text that `cumulo animate` prints."""
        return render_report(self.build_report())

    def build_report(self) -> list[ReportElement]:
        """Every iteration in full for a small table, and otherwise only the errors."""
        features, run = self.features, self.history
        elements = build_feature_report(features, self.notes)
        if features.scaling.method != "none":
            elements.append("The numbers below are in scaled units. For the table's own, add --scale none.")
        if self._is_fuzzy:
            elements.append(f"Fuzzy, with {run.membership_function}.")
        if features.table.n_rows > MAX_TABULATED_ROWS:
            return [*elements, build_error_table(run, self._is_fuzzy), describe_ending(run)]
        return [*elements, *build_step_report(run, run.compute_memberships, run.columns, self._name_rows())]

    def _name_rows(self) -> list[str]:
        table = self.features.table
        column = find_label_column(table)
        names = [None] * table.n_rows if column is None else table.get_text(column).to_list()
        is_kept = self.features.preprocessor.transform(table.sample).is_kept
        return [names[index] or str(index + 1) for index in np.flatnonzero(is_kept)]

    def _draw_figures(self) -> Iterator[Figure]:
        features, run = self.features, self.history
        compute_memberships: Any = run.compute_memberships if self._is_fuzzy else None
        values, centers = features.read_plot_values(), features.to_plot_units(run.centers)
        renderer = FrameRenderer(
            run, compute_memberships, values, centers, features.plot_names, features.scaling.scales
        )
        return renderer.draw_frames(self.steps)

    def _render_page(self, dots_per_inch: int) -> str:
        images = [
            {"png": frames.encode_png(image), "caption": f"{step.title}. {step.caption}"}
            for step, image in zip(self.steps, self.frames(dots_per_inch), strict=True)
        ]
        return render_template("player.html", frames=images, milliseconds=frames.STEP_MILLISECONDS)

    def _repr_html_(self) -> str:
        return render_template("framed.html", page=self._render_page(GIF_DOTS_PER_INCH))


def animate(
    data: Any,
    k: int | None = None,
    output: AnyPath | None = None,
    *,
    init: Any = "k-means++",
    max_iter: int = 50,
    columns: Names = None,
    exclude: Names = None,
    weight: str | None = None,
    scale: ScalingMethod | None = None,
    fuzzy: bool = False,
    m: float | Literal["auto"] = "auto",
    membership: Literal["bezdek", "exponential"] | None = None,
    start_rows: str | Iterable[int] | None = None,
    start_partition: str | None = None,
    start_model: AnyPath | TableModel | None = None,
    random_state: Any = 0,
    **reading: Any,
) -> Animation:
    """Show each assignment and each update of plain or fuzzy k-means, as `cumulo animate` does.

    `data` is a file, a frame or an array. `output` is a path for `Animation.save`. `init` is as for `KMeans`,
    with centres in the columns' own units. The other parameters are those of `cluster_table`; with one of its
    starts, `k` is optional.
    """
    options = ReadOptions.from_keywords("animate", reading)
    if output is not None:
        validate_animation_path(output, [data, start_model])
    start = Start(start_rows, start_partition, start_model, columns, exclude)
    if start.is_given and (not isinstance(init, str) or init != "k-means++"):
        raise InputError("Give just one of --init, --start-rows, --start-partition and --start-model.")
    if k is None and not start.is_given:
        raise InputError("Give the number of clusters with -k, or a start such as --start-rows.")
    _check_count("iterations", max_iter, MAX_ITERATIONS)
    fuzzy_options = start.resolve_fuzzy_options(fuzzy, m, membership, max_iter)
    table = read_table(data, start.extend_read_options(options))
    features, centers, notes = start.prepare_table(table, k, weight, scale)
    if centers is not None:
        init, k = centers, len(centers)
    assert k is not None
    _check_count("clusters", k, MAX_CLUSTERS)
    if k > features.n_rows:
        raise InputError(f"{table.name} has {features.n_rows:,} rows, too few for {k} clusters. Lower k.")
    if centers is None and not isinstance(init, str) and np.ndim(init):
        init = features.scaling.transform(validate_centers(init, k, len(features.names)))
    seed = resolve_seed(random_state)
    run = History.from_run(features.to_rows("cpu"), k, init, max_iter, seed)
    if fuzzy_options is not None:
        run = run.rerun_fuzzy(replace(fuzzy_options, n_clusters=k, tol=_FUZZY_TOLERANCE), seed)
    animation = Animation(replace(run, columns=list(features.names)), features, notes)
    if output is not None:
        animation.save(output)
    return animation


def validate_animation_path(path: AnyPath, inputs: Iterable[Any]) -> None:
    validate_output_path(path, [source for source in inputs if isinstance(source, str | PathLike)])
    check_suffix(path, ANIMATION_SUFFIXES, "an animation")


def _check_count(noun: str, count: object, limit: int) -> None:
    if not isinstance(count, Integral) or not 1 <= int(count) <= limit:
        raise InputError(f"An animation can show from 1 to {limit:,} {noun}, got {count!r}.")
