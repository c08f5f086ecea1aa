from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from sklearn.decomposition import PCA

from cumulo import InputError, plots
from cumulo.plots import style
from cumulo.plots.geometry import compute_voronoi_cells
from cumulo.plots.projections import fit_projection
from tests import oracle
from tests.plots.artists import (
    find_artists,
    get_legend_texts,
    get_line_points,
    get_points,
    get_texts,
    make_blobs,
    sort_rows,
)


@pytest.mark.parametrize(("n", "d"), [(60, 1), (60, 2), (60, 3), (20_001, 2)])
def test_each_row_is_drawn_once_in_its_cluster_color(n, d):
    X, labels, centers = make_blobs(n, d, 3)
    ax = plots.clusters(X, labels, centers)
    for label in range(3):
        lines = [
            line
            for line in find_artists(ax, "rows")
            if np.allclose(line.get_color(), to_rgb(plots.color(label)))
        ]
        drawn = np.concatenate([get_line_points(line)[:, :d] for line in lines])
        np.testing.assert_array_equal(sort_rows(drawn), sort_rows(X[labels == label]))
    assert (ax.name == "3d") == (d == 3)
    assert get_texts(ax) == ["1", "2", "3"]
    assert get_legend_texts(ax) == [f"{label + 1}  ({n // 3:,})" for label in range(3)]


def test_many_rows_are_rasterized_in_svg(tmp_path):
    X, labels, _ = make_blobs(30_000, 2, 3)
    plots.clusters(X, labels).figure.savefig(tmp_path / "many.svg")
    assert (tmp_path / "many.svg").stat().st_size < 500_000


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_axis_labels_are_frame_column_names(frame):
    _, given_ax = pyplot.subplots()
    ax = plots.clusters(frame({"Mass (g)": [3000, 5000], "Bill (mm)": [40.0, 50.0]}), [0, 1], ax=given_ax)
    assert ax is given_ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Mass (g)", "Bill (mm)")
    assert ax.get_xlim()[0] < 3000 < 5000 < ax.get_xlim()[1]


@pytest.mark.parametrize("n_columns", [6, 1100])
def test_wide_rows_project_onto_principal_components(n_columns):
    X, _, _ = make_blobs(50, n_columns, 3)
    scale = np.linspace(1, 3, n_columns)
    projection = fit_projection(X * scale + 1e6, ["x"] * n_columns, 1 / scale, 2)
    reference = PCA(2, svd_solver="full").fit(X)
    np.testing.assert_allclose(np.abs(projection(X * scale + 1e6)), np.abs(reference.transform(X)), atol=1e-2)
    assert f"{reference.explained_variance_ratio_[0]:.0%}" in projection.names[0]


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_projection_is_scale_invariant(unit):
    X, _, _ = make_blobs(50, 5, 3)
    plain, scaled = (fit_projection(rows, ["x"] * 5, np.ones(5), 2)(rows) for rows in (X, X * unit))
    np.testing.assert_allclose(scaled / unit, plain, atol=1e-9)


def test_given_axes_determine_dimension_count():
    X, labels, _ = make_blobs(30, 5, 3)
    axes_2d = plots.clusters(X[:, :3], labels, ax=pyplot.subplots()[1])
    axes_3d = plots.clusters(
        scipy.sparse.csr_array(X), labels, ax=pyplot.figure().add_subplot(projection="3d")
    )
    assert axes_2d.get_ylabel().startswith("Principal component 2")
    assert axes_3d.get_zlabel().startswith("Principal component 3")


def test_footnote_counts_rows_with_missing_values():
    X, labels, _ = make_blobs(30, 4, 3)
    X[:2, 0] = np.nan
    assert "Rows with missing values (2) are not drawn." in get_texts(plots.clusters(X[:, :2], labels))
    assert np.isfinite(get_points(plots.clusters(X, labels), "rows")).sum() == 60


def test_incomplete_row_projects_near_complete_row():
    X = np.outer(np.linspace(-1, 1, 50), np.ones(8)) + np.random.default_rng(0).normal(0, 0.01, (50, 8))
    projection, incomplete = (
        fit_projection(X, ["x"] * 8, np.ones(8), 2),
        np.where(np.arange(8) < 4, np.nan, X),
    )
    np.testing.assert_allclose(projection(incomplete)[:, 0], projection(X)[:, 0], atol=0.2)


@given(
    st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=9),
    st.sampled_from([(1, 1), (1, 20), (1, 0)]),
    st.sampled_from([0, 1.7e9]),
)
def test_voronoi_cell_contains_nearest_points(centers, factors, offset):
    """A small grid gives two centres, centres in a line, on a circle, and on each other."""
    centers, factors = np.array(centers, float), np.array(factors, float)
    cells = compute_voronoi_cells(centers + offset, np.array([[-4, -4], [4, 4]]) + offset, factors)
    probes = np.random.default_rng(0).uniform(-4, 4, (200, 2))
    nearest = oracle.compute_labels(probes * factors, centers * factors)
    for label, cell in enumerate(cells):
        inside = Path(cell - offset).contains_points(probes) if len(cell) else np.zeros(200, bool)
        np.testing.assert_array_equal(inside, nearest == label)


def test_voronoi_cells_use_scaled_distances():
    X, scale = np.random.default_rng(0).uniform(size=(200, 2)) * [1, 1000], np.array([1, 1000])
    labels = oracle.compute_labels(X / scale, X[:4] / scale)
    (cells,) = find_artists(plots.clusters(X, labels, X[:4], cells=True, scale=scale), "cells")
    for label, cell in enumerate(cells.get_paths()):
        np.testing.assert_array_equal(cell.contains_points(X), labels == label)


def test_voronoi_fills_given_axes():
    _, ax = pyplot.subplots()
    ax.plot([-10, 10], [-10, 10])
    (cells,) = find_artists(plots.voronoi([[0, 0], [2, 0]], ax=ax), "cells")
    assert cells.get_paths()[0].get_extents().intervalx == pytest.approx([ax.get_xlim()[0], 1])
    assert ax.get_xlim()[0] < -10
    (bands,) = find_artists(plots.voronoi([0, 4]), "cells")
    assert bands.get_paths()[1].get_extents().x0 == 2


@pytest.mark.parametrize("d", [2, 3])
def test_paths_connect_center_steps(d):
    X, labels, centers = make_blobs(30, d, 3)
    steps = np.array([centers + 50, centers + 1, centers])
    ax = plots.paths(X, labels, steps)
    np.testing.assert_array_equal(
        [get_line_points(line) for line in find_artists(ax, "path")], steps.transpose(1, 0, 2)
    )
    assert ax.get_xlim()[1] > steps[..., 0].max()


def test_lower_membership_is_paler():
    ax = plots.memberships([[0, 0], [1, 1], [2, 2]], [[1, 0], [0.55, 0.45], [0, 1]])
    colors = {get_line_points(line)[0, 0]: np.array(line.get_color()) for line in find_artists(ax, "rows")}
    np.testing.assert_allclose([colors[0], colors[2]], [to_rgb(plots.color(0)), to_rgb(plots.color(1))])
    assert (colors[1] > colors[0]).all()


def test_one_column_memberships_are_curves():
    ax = plots.memberships([2, 0, 1], [[0, 1], [1, 0], [0.6, 0.4]], [0, 2])
    np.testing.assert_array_equal(get_line_points(ax.lines[0]), [[0, 1], [1, 0.6], [2, 0]])


# Machado, Oliveira and Fernandes (2009), for linear RGB.
COLOR_BLINDNESS_MATRICES = {
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("kind", COLOR_BLINDNESS_MATRICES)
def test_first_ten_colors_are_color_blind_safe(kind):
    linear = np.array([to_rgb(plots.color(label)) for label in range(10)]) ** 2.2
    simulated = (linear @ np.transpose(COLOR_BLINDNESS_MATRICES[kind])).clip(0, 1) ** (1 / 2.2)
    assert min(np.linalg.norm(first - second) for first, second in combinations(simulated, 2)) > 0.1


def test_forty_clusters_have_distinct_styles():
    assert len({(style.color(label), style.get_marker(label)) for label in range(40)}) == 40


@pytest.mark.parametrize(
    "X", [np.zeros((1, 1)), np.zeros((5, 2)), np.full((5, 3), 3.3), np.ones((2, 6)), np.full((3, 2), np.nan)]
)
def test_degenerate_rows_draw_without_warnings(X, recwarn):
    ax = plots.clusters(X, np.zeros(len(X), int), np.nan_to_num(X[:1]))
    ax.figure.canvas.draw()
    assert len(get_points(ax, "rows")) == len(X)
    assert not recwarn.list


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [["a", "b"]] * 4}, "only numbers"),
        ({"X": [[0, np.inf]] * 4}, r"X\[0, 1\] is infinite"),
        ({"X": np.empty((0, 2))}, "must have rows"),
        ({"labels": [0, 1]}, "each of the 4 rows"),
        ({"labels": [0, 1, 2, 0]}, "below 2"),
        ({"centers": np.ones((2, 3))}, "centres have 3"),
        ({"columns": ["a"]}, "1 column names"),
        ({"scale": [1, -1]}, "positive number"),
        ({"centers": None, "cells": True}, "need the centres"),
    ],
)
def test_invalid_arguments_raise_and_leave_no_figure(change, message):
    arguments = {"X": np.eye(4, 2), "labels": [0, 1, 0, 1], "centers": np.eye(2)}
    with pytest.raises(InputError, match=message):
        plots.clusters(**arguments | change)
    assert not pyplot.get_fignums()


def test_3d_view_separates_centers():
    def compute_view_direction(elevation, azimuth):
        elevation_radians, azimuth_radians = np.radians([elevation, azimuth])
        return np.array(
            [
                np.cos(elevation_radians) * np.cos(azimuth_radians),
                np.cos(elevation_radians) * np.sin(azimuth_radians),
                np.sin(elevation_radians),
            ]
        )

    default_direction = compute_view_direction(30, -60)  # Matplotlib's own view
    corners = np.array([[-2.0, -2, -2], [2, 2, 2]])
    ax = plots.clusters(corners, [0, 1], np.array([-default_direction, default_direction]))
    assert abs(compute_view_direction(ax.elev, ax.azim) @ default_direction) < 0.3


@pytest.mark.parametrize("container", [list, pl.Series, pd.Categorical, lambda x: pd.array(x, "string")])
def test_text_labels_are_named_and_matched_with_centers(container):
    labels = container(["small", "small", "big", None])
    X = [[0, 0], [1, 0], [9, 9], [5, 5]]
    assert get_legend_texts(plots.clusters(X, labels)) == ["1  big (1)", "2  small (2)"]
    assert get_legend_texts(plots.clusters(X, labels, [[0.5, 0], [9, 9]])) == ["1  small (2)", "2  big (1)"]
    ticks = plots.silhouettes([0.5] * 4, labels).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["big", "small"]


@pytest.mark.parametrize("row_count", [3, 3000])
def test_center_does_not_hide_row_at_its_position(row_count):
    X = np.vstack([np.random.default_rng(0).normal(size=(row_count, 2)), [[20, 20]]])
    ax = plots.clusters(X, [0] * row_count + [1], [[0, 0], [20, 20]])

    def render_pixels():
        ax.figure.canvas.draw()
        return np.array(ax.figure.canvas.buffer_rgba())

    with_row = render_pixels()
    for line in find_artists(ax, "rows"):
        line.set_visible(get_line_points(line)[0, 0] != 20)
    assert (render_pixels() != with_row).any()
