"""The figures of a result, each with its title and caption. They are drawn on demand."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cumulo.core.operations import take_rows
from cumulo.core.rows import Rows
from cumulo.discriminant.classifier import Discriminant
from cumulo.kmeans.imputation import impute_missing
from cumulo.model_selection.result import Choice
from cumulo.plots import clustering, curves, style
from cumulo.plots.annotations import Annotator, set_original_ticks
from cumulo.plots.discriminant import draw_boundaries, sample_rows_by_group
from cumulo.plots.geography import create_map_scene
from cumulo.silhouette.scores import sample_silhouettes, silhouette_samples
from cumulo.tables.clustering import ClusteringRecord

# Euclidean silhouettes take quadratic time. Above this row count they are sampled, and the caption says so.
MAX_EXACT_SILHOUETTES = 10_000
SAMPLED_SILHOUETTES = 2_000
MAX_SHAPES = 500  # more Voronoi cells or silhouette bands are indistinguishable
FIGURE_SIZE_3D = (7.6, 5.8)
_NAMED_LEGEND_WIDTH = 1.4  # inches


class FigureSpec(NamedTuple):
    title: str
    caption: str
    size: tuple[float, float]  # inches
    draw: Callable[[Figure], object]

    def create_figure(self, factory: Callable[..., Figure] = Figure) -> Figure:
        figure = factory(figsize=self.size, layout="constrained")
        self.draw(figure)
        return figure


def build_axes_figure(
    title: str, caption: str, draw: Callable[..., Axes], *, is_3d: bool = False, height: float | None = None
) -> FigureSpec:
    """A figure with one axes, which `draw` receives as `ax`."""
    size = FIGURE_SIZE_3D if is_3d else (style.FIGURE_SIZE[0], height or style.FIGURE_SIZE[1])
    projection = "3d" if is_3d else None
    return FigureSpec(title, caption, size, lambda figure: draw(ax=figure.add_subplot(projection=projection)))


class MapRows(NamedTuple):
    """The rows that a clustering's map shows."""

    indices: np.ndarray  # ascending, among the table's data rows
    values: np.ndarray  # in the units of `Features.read_plot_values`
    labels: np.ndarray
    memberships: np.ndarray | None


def build_map_figure(result: ClusteringRecord, rows: MapRows) -> FigureSpec:
    """The rows and centres, with the names of members and, for a projection, the columns' loadings."""
    features, width = result.features, len(result.feature_names)
    # A cosine centre is a direction, and has no position among the rows.
    centers = features.to_plot_units(result.scaled_centers) if result.metric == "euclidean" else None
    has_cells = centers is not None and rows.memberships is None and width <= 2 and result.k <= MAX_SHAPES
    has_cells &= result.constrained is None  # offsets move the boundaries
    row_names = _select_row_names(result, rows.indices) if width > 1 else {}
    is_sample = len(rows.indices) < result.sizes.sum()
    axis_names = [name.replace("(logarithm)", "(log scale)") for name in features.plot_names]

    def draw(ax: Axes) -> Axes:
        if result.is_geographic:
            scene = create_map_scene(rows.values, result.scaled_centers, axis_names, ax)
        else:
            scene = clustering.Scene(rows.values, centers, axis_names, features.scaling.scales, ax)
        if rows.memberships is None:
            scene.draw_clusters(rows.labels, has_cells)
        else:
            clustering.draw_membership_plot(scene, rows.memberships)
        if rows.memberships is None or result.cluster_names:
            style.add_cluster_legend(ax, result.sizes, result.cluster_names)
        if is_sample:
            note = f"A sample of {len(rows.indices):,} of the {result.sizes.sum():,} rows"
            ax.set_title(note, loc="left", fontsize=9, color=style.MUTED_COLOR)
        for index, warp in features.scaling.warps.items():
            if warp.unit is not None and not scene.projection.projected:
                set_original_ticks(getattr(ax, f"{'xyz'[index]}axis"), warp, *scene.bounds[:, index])
        if width > 1:
            annotator = Annotator(scene)
            annotator.draw_loadings(features.names)
            annotator.draw_row_names(row_names)
        return ax

    is_curves = rows.memberships is not None and width == 1
    sentences = {
        "Each curve is the rows' membership in one cluster.": is_curves,
        "Each dot is a row.": not is_curves,
        "They are a sample, of equal size in each cluster.": is_sample,
        "The numbered circles are the centres.": (centers is not None or result.is_geographic)
        and result.k <= style.MAX_LABELED_CLUSTERS,
        "The paler a row, the more it is shared between clusters.": rows.memberships is not None
        and width > 1,
        "Each shaded region is nearest to its centre.": has_cells,
        "Typical and unusual rows are named where there is space.": bool(row_names),
        f"The {width:,} columns are projected onto the two directions in which the rows vary most, so "
        "overlapping clusters may still lie apart. Arrows show where each column increases.": width > 3,
    }
    caption = " ".join(sentence for sentence, applies in sentences.items() if applies)
    title = "Clusters" if rows.memberships is None else "Memberships"
    figure = build_axes_figure(title, caption, draw, is_3d=width == 3)
    legend_width = _NAMED_LEGEND_WIDTH if result.cluster_names else 0
    return figure._replace(size=(figure.size[0] + legend_width, figure.size[1]))


def _select_row_names(result: ClusteringRecord, indices: np.ndarray) -> dict[int, str]:
    """The members' names by their position in `indices`, taking turns among the clusters."""
    queues = []
    for members in result.description.members:
        examples = [*members.typical[:1], *members.unusual[:2]]
        queues.append([*examples, *(members.all_rows or ())])
    if result.k > style.MAX_LABELED_CLUSTERS and result.description.members[0].all_rows is None:
        return {}
    ordered = filter(None, chain.from_iterable(zip_longest(*queues)))
    return {int(indices.searchsorted(member.row - 1)): str(member) for member in ordered}


def build_silhouette_figures(
    result: ClusteringRecord, scaled: np.ndarray, labels: np.ndarray
) -> Iterator[FigureSpec]:
    """One figure, or none where the silhouette is undefined or has too many bands.

    The rows may be a sample within each cluster, because a silhouette compares mean distances to clusters.
    """
    sizes, metric, titles = result.sizes, result.metric, result.cluster_titles
    if not 2 <= np.count_nonzero(sizes) < min(len(labels), MAX_SHAPES):
        return
    caption = "Near 1, a row lies well inside its cluster; near 0, between two."
    if np.isnan(scaled).any():
        scaled = impute_missing(scaled, 0)
        caption += " For this figure, missing values were imputed from similar rows."
    if metric == "euclidean" and len(labels) > MAX_EXACT_SILHOUETTES:
        rows, scores = sample_silhouettes(scaled, labels, SAMPLED_SILHOUETTES, np.random.default_rng(0))
        labels = labels[rows]
    else:
        scores = silhouette_samples(scaled, labels, metric=metric, device="cpu")
    if len(labels) < sizes.sum():
        caption += f" Estimated from {len(labels):,} of the {sizes.sum():,} rows, drawn within each cluster."

    def draw(ax: Axes) -> Axes:
        curves.silhouettes(scores, labels, sizes=sizes, ax=ax)
        numbers = [int(tick.get_text()) for tick in ax.get_yticklabels()]
        curves.set_literal_y_ticks(ax, ax.get_yticks().tolist(), [titles[number - 1] for number in numbers])
        return ax

    yield build_axes_figure("Silhouettes", caption, draw, height=4)


def build_criteria_figure(choice: Choice) -> FigureSpec:
    names = [name for name, (field, _, _) in curves.CURVES.items() if np.isfinite(choice.table[field]).any()]
    row_count = len(names) // 2 + 1

    def draw(figure: Figure) -> None:
        # Fixed margins, because the layout engine would take longer than the drawing.
        figure.set_layout_engine("none")
        margins = {"left": 0.1, "right": 0.985, "bottom": 0.19 / row_count, "top": 1 - 0.12 / row_count}
        grid = figure.add_gridspec(row_count, 2, hspace=0.52, wspace=0.27, **margins)
        for index, name in enumerate(names):
            curves.criterion(choice, name, ax=figure.add_subplot(grid[index]))
        legend_axes = figure.add_subplot(grid[len(names)])
        legend_axes.legend(*curves.build_criterion_legend(), loc="center", frameon=False, labelspacing=1)
        legend_axes.set_axis_off()

    caption = "Each criterion at each k. A grey band spans one standard error on either side."
    return FigureSpec("Criteria for the number of clusters", caption, (8.6, 2.7 * row_count), draw)


def build_boundary_figure(
    rows: Rows,
    groups: np.ndarray,
    misclassified_rows: np.ndarray,
    model: Discriminant,
    heading: str,
    draw_all: bool,
) -> FigureSpec:
    """Unless `draw_all`, a large table is drawn by a sample, and the figure says so."""
    indices = np.arange(rows.n_rows) if draw_all else sample_rows_by_group(groups, model)
    values = take_rows(rows, indices)[:, sorted(model.selected) or slice(None)]
    model = model.drop_unselected_columns()
    caption = "Each row has the colour of its true group. Rings mark those that the rule puts into another."
    if len(model.columns) > 3:
        caption += " Canonical variates are the combinations of the columns that separate the groups best."
    draw = partial(
        draw_boundaries,
        values,
        groups[indices],
        np.isin(indices, misclassified_rows, kind="table"),
        model,
        model.columns,
        heading=heading,
        totals=(rows.n_rows, len(misclassified_rows)),
    )
    return build_axes_figure("Groups and boundaries", caption, draw, is_3d=len(model.columns) == 3)
