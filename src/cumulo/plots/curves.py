"""Plots of the criteria for k, of silhouettes and of cluster profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, ScalarFormatter

from cumulo.core.errors import InputError
from cumulo.model_selection.result import Choice
from cumulo.plots import inputs, marks, style
from cumulo.plots.text import format_literal_text
from cumulo.tables.preprocessing.scaling import Scaling
from cumulo.tables.preprocessing.statistics import compute_moments, merge_moments

# Each criterion's field in `Choice.table`, its title and its axis.
CURVES = {
    "elbow": ("sse", "Elbow: look for the bend", "Sum of squared errors"),
    "silhouette": ("silhouette", "Silhouette: higher is better", "Mean silhouette"),
    "calinski_harabasz": ("calinski_harabasz", "Calinski-Harabasz: higher is better", "Variance ratio"),
    "davies_bouldin": ("davies_bouldin", "Davies-Bouldin: lower is better", "Index"),
    "gap": ("gap", "Gap: look for where it stops rising", "Gap statistic"),
}
RECOMMENDED_COLOR = "#d55e00"
MAX_SILHOUETTE_STEPS = 600  # more than the pixels that a cluster's silhouettes span
MAX_PROFILE_COLUMNS = 30
MAX_PROFILE_LINES = 8


def criterion(choice: Choice, name: str = "elbow", *, ax: Axes | None = None) -> Axes:
    """Draw one criterion of `choose_k` over k. A line marks the recommended k, a ring the criterion's own.

    `name` is "elbow", "silhouette", "calinski_harabasz", "davies_bouldin" or "gap".
    """
    if name not in CURVES:
        raise InputError(f"There is no criterion {name!r}. Choose from {', '.join(CURVES)}.")
    field, title, y_label = CURVES[name]
    ks, values = choice.table["k"], choice.table[field]
    values = np.where(np.isfinite(values), values, np.nan)
    ax = style.prepare_axes(ax)
    ax.plot(ks, values, marker="o", markersize=4, color=style.TEXT_COLOR, linewidth=1.3, gid="curve")
    if f"{field}_se" in (choice.table.dtype.names or ()):
        standard_errors = choice.table[f"{field}_se"]
        ax.fill_between(
            ks,
            values - standard_errors,
            values + standard_errors,
            color=style.TEXT_COLOR,
            alpha=0.12,
            linewidth=0,
        )
    ax.axvline(choice.k, color=RECOMMENDED_COLOR, linewidth=1.3, zorder=1, gid="choice")
    ax.annotate(
        "no clusters" if choice.k == 1 else f"k = {choice.k}",
        (choice.k, 1),
        xycoords=ax.get_xaxis_transform(),
        xytext=(5, -2),
        textcoords="offset points",
        va="top",
        color=RECOMMENDED_COLOR,
        fontweight="bold",
        fontsize=9,
        path_effects=marks.WHITE_OUTLINE,
    )
    is_pick = ks == choice.picks.get(name)
    ax.plot(ks[is_pick], values[is_pick], gid="pick", **style.get_ring_style(11))
    ax.margins(y=0.15)
    if name == "elbow":
        ax.set_ylim(bottom=0)
    _format_k_axis(ax, ks)
    ax.grid(axis="y", color=style.GRID_COLOR)
    style.set_title(ax, title)
    style.set_axis_labels(ax, "Number of clusters, k", y_label)
    return ax


def build_criterion_legend() -> tuple[list[Line2D], list[str]]:
    """The legend handles and labels for `criterion`."""
    handles = [Line2D([], [], color=RECOMMENDED_COLOR), Line2D([], [], **style.get_ring_style(11))]
    return handles, ["Recommended k", "This criterion's own choice"]


def _format_k_axis(ax: Axes, ks: np.ndarray) -> None:
    if ks.max() > 40 and ks.max() - ks.min() > 2 * len(ks):  # a widened range skips values
        ax.set_xscale("log", base=2)
        ax.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    else:
        ax.set_xlim(ks.min() - 0.5, ks.max() + 0.5)
        ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def silhouettes(values: Any, labels: Any, *, sizes: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each row's silhouette, as `silhouette_samples` gives it, sorted within its cluster.

    If the rows were sampled within each cluster, `sizes` gives the clusters' true sizes, which then set
    the height of each band and its weight in the mean.
    """
    scores = inputs.validate_matrix(values, "values")
    if scores.shape[1] != 1:
        raise InputError(f"values must have one silhouette per row, got shape {scores.shape}.")
    labels, names = inputs.encode_labels(labels)
    labels = inputs.validate_labels(labels, len(scores), None if sizes is None else len(sizes))
    is_valid = (labels >= 0) & ~np.isnan(scores[:, 0])
    if not is_valid.any():
        raise InputError("No row has both a cluster and a silhouette.")
    scores, labels = scores[is_valid, 0], labels[is_valid]
    counts = inputs.count_labels(labels)
    present = np.flatnonzero(counts)
    heights = (counts if sizes is None else np.asarray(sizes))[present].astype(np.float64)
    bands = np.split(scores[np.argsort(labels, kind="stable")], np.cumsum(counts[present])[:-1])
    mean = float(np.average([band.mean() for band in bands], weights=heights))

    ax = style.prepare_axes(ax)
    spacing = heights.sum() * min(0.035, 0.6 / len(present))
    tops = np.cumsum(heights + spacing) - heights
    for label, band, top, height in zip(present.tolist(), bands, tops, heights, strict=True):
        shown = np.sort(band)[::-1][
            np.linspace(0, len(band) - 1, min(len(band), MAX_SILHOUETTE_STEPS)).astype(int)
        ]
        edges = np.linspace(top, top + height, len(shown) + 1)
        band_style = {"facecolor": style.color(label), "edgecolor": style.color(label), "linewidth": 0.6}
        ax.stairs(shown, edges, orientation="horizontal", fill=True, **band_style)
    tick_stride = -(-len(present) // style.MAX_LABELED_CLUSTERS)
    tick_names = [names[label] if names else label + 1 for label in present[::tick_stride]]
    set_literal_y_ticks(ax, (tops + heights / 2)[::tick_stride], tick_names)
    ax.set(ylim=(tops[-1] + heights[-1] + spacing, 0), xlim=(min(scores.min(), 0) - 0.05, 1))
    ax.axvline(mean, color=style.TEXT_COLOR, linestyle="--", linewidth=1, gid="mean")
    ax.annotate(
        f"mean {mean:.2f}",
        (mean, 1),
        xycoords=ax.get_xaxis_transform(),
        ha="center",
        va="bottom",
        fontsize=9,
        color=style.TEXT_COLOR,
    )
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    style.set_axis_labels(ax, "Silhouette (below 0: nearer to another cluster)", "Cluster")
    return ax


def profiles(X: Any, centers: Any, *, columns: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw how far each centre lies from each column's mean, in that column's standard deviations.

    Up to 8 clusters are dots on a line for each column; more make a heat map. Of over 30 columns, the 30
    in which the centres differ most are shown.
    """
    values = inputs.validate_matrix(X)
    names = inputs.resolve_column_names(X, columns, values.shape[1])
    scaling = Scaling.from_statistics(
        "standard", merge_moments([compute_moments(values.T.astype(np.float64))])
    )
    z_scores = scaling.transform(inputs.validate_centers(centers, len(names)))
    differences = np.ptp(np.nan_to_num(z_scores), axis=0)
    shown = np.sort(np.argsort(-differences, kind="stable")[:MAX_PROFILE_COLUMNS])
    ax = style.prepare_axes(ax)
    if len(z_scores) <= MAX_PROFILE_LINES:
        _draw_profile_lines(ax, z_scores[:, shown])
    else:
        _draw_profile_heatmap(ax, z_scores[:, shown])
    set_literal_y_ticks(ax, range(len(shown)), [names[column] for column in shown])
    ax.tick_params(axis="y", length=0, labelcolor=style.TEXT_COLOR)
    ax.spines["left"].set_visible(False)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if len(shown) < len(names):
        style.add_footnote(
            ax, f"The {len(shown)} of {len(names):,} columns in which the centres differ most."
        )
    return ax


def set_literal_y_ticks(ax: Axes, positions: Any, names: Sequence[object]) -> None:
    ticks = [format_literal_text(name, max_length=32) for name in names]
    ax.set_yticks(positions, [text for text, _ in ticks])
    for tick, (_, properties) in zip(ax.get_yticklabels(), ticks, strict=True):
        tick.set(**properties)


def _draw_profile_lines(ax: Axes, z_scores: np.ndarray) -> None:
    for label, profile in enumerate(z_scores):
        ax.plot(
            profile, range(len(profile)), marker="o", markersize=7, color=style.color(label), gid="profile"
        )
    ax.axvline(0, color=style.MUTED_COLOR, linewidth=0.8, zorder=1)
    ax.grid(axis="y", color=style.GRID_COLOR)
    style.set_axis_labels(ax, "Standard deviations from the mean of all rows")
    labels = range(len(z_scores))
    style.add_legend(
        ax, [style.create_swatch(label) for label in labels], [str(n + 1) for n in labels], "Cluster"
    )


def _draw_profile_heatmap(ax: Axes, z_scores: np.ndarray) -> None:
    k, n_columns = z_scores.shape
    largest = np.abs(np.nan_to_num(z_scores)).max()
    limit = float(np.clip(largest, 0.5, 3))
    colormap = LinearSegmentedColormap.from_list("departure", ["#2166ac", "white", "#b2182b"], N=255)
    colors = colormap.with_extremes(bad="#bbbbbb")  # a cluster with no value in a column
    extent = (0.5, k + 0.5, n_columns - 0.5, -0.5)
    image = ax.imshow(
        z_scores.T, colors, aspect="auto", interpolation="none", vmin=-limit, vmax=limit, extent=extent
    )
    ax.xaxis.set_major_locator(MaxNLocator(style.MAX_LABELED_CLUSTERS, integer=True))
    style.set_axis_labels(ax, "Cluster")
    extend = "both" if largest > limit else "neither"
    style.add_colorbar(ax, image, "Standard deviations from the mean", extend=extend)
