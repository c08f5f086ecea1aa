"""Test data, and the artists that a plot drew."""

import numpy as np


def make_blobs(n, d, k, seed=0):
    """Rows, their labels and the centres."""
    rng = np.random.default_rng(seed)
    centers, labels = rng.uniform(-8, 8, (k, d)), np.arange(n) % k
    return centers[labels] + rng.normal(size=(n, d)), labels, centers


def find_artists(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def get_line_points(line):
    return np.column_stack(line.get_data_3d() if hasattr(line, "get_data_3d") else line.get_data())


def get_points(ax, gid):
    return np.concatenate([get_line_points(line) for line in find_artists(ax, gid)])


def sort_rows(rows):
    return rows[np.lexsort(rows.T)]


def get_texts(ax):
    return [text.get_text() for text in ax.texts]


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
