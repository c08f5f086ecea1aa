"""A million rows to a PNG, every row drawn, against Matplotlib's scatter of the same points."""

import io
from functools import partial

import matplotlib
import numpy as np
from matplotlib import pyplot

from benchmarks.harness import format_seconds, make_mixture, measure_time, print_header, print_row
from cumulo import DiscriminantAnalysis, KMeans, plots

ROWS, K = 1_000_000, 8


def render_png(draw: partial) -> None:
    draw().figure.savefig(io.BytesIO(), format="png", dpi=150)
    pyplot.close("all")


def draw_scatter(X: np.ndarray, labels: np.ndarray) -> object:
    ax = pyplot.figure(figsize=(7, 4.8)).add_subplot()
    return ax.scatter(*X.T, c=labels, s=1.2, linewidths=0)


def main() -> None:
    matplotlib.use("agg")
    render_png(partial(plots.clusters, np.eye(2), [0, 1]))
    print_header(f"plot of {ROWS:,} rows, k = {K}", "Cumulo", "`scatter`", "ratio")
    for n_columns in (1, 2, 3, 20):
        X = make_mixture(ROWS, n_columns, K)
        model = KMeans(K, random_state=0).fit(X)
        labels, centers = model.labels_, model.cluster_centers_
        cases = {"clusters": partial(plots.clusters, X, labels, centers, cells=n_columns <= 2)}
        peer = None
        if n_columns == 2:
            peer = measure_time(partial(render_png, partial(draw_scatter, X, labels)), max_repeats=1)[0]
            affinities = 1 / (model.transform(X) ** 2 + 1e-12)
            discriminant = DiscriminantAnalysis().fit(X, labels)
            cases["memberships"] = partial(
                plots.memberships, X, affinities / affinities.sum(1)[:, None], centers
            )
            cases["boundaries"] = partial(plots.boundaries, X, labels, discriminant)
        for name, draw in cases.items():
            elapsed = measure_time(partial(render_png, draw), max_repeats=1)[0]
            compared = ("", "") if peer is None else (format_seconds(peer), f"{peer / elapsed:.1f}x")
            print_row(f"{name}, {n_columns}-D", format_seconds(elapsed), *compared)


if __name__ == "__main__":
    main()
