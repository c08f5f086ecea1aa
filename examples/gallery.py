"""Draw the figures in the documentation: `python examples/gallery.py [DIRECTORY]`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from PIL import Image

import cumulo
from cumulo import plots

ROOT = Path(__file__).parents[1]
DATA = ROOT / "examples" / "data"


def draw_animation(path: Path) -> None:
    """Five clouds from a poor start, so that the centres move far."""
    rng = np.random.default_rng(3)
    true_centers = np.array([[1.5, 1.5], [2.5, 5.5], [6, 3.5], [9.5, 6], [10, 1.5]])
    rows = (true_centers[:, None] + 0.8 * rng.normal(size=(5, 70, 2))).reshape(-1, 2)
    start = [[0.5, 3], [3.5, 7.5], [2.5, 3], [5, 7], [4.5, 0.5]]
    cumulo.animate(pl.DataFrame(rows, schema=["x", "y"]), 5, init=start, scale="none").save(path, 84)


def draw_gallery(path: Path) -> None:
    penguins = pl.read_csv(DATA / "penguins.csv", null_values="NA").drop_nulls("bill_length_mm")
    names = {"flipper_length_mm": "Flipper length (mm)", "bill_length_mm": "Bill length (mm)"}
    X = penguins.select(list(names)).rename(names)
    scale = X.to_numpy().std(0, ddof=1)
    scaled = X.to_numpy() / scale
    hard = cumulo.KMeans(3, random_state=0).fit(scaled)
    fuzzy = cumulo.FuzzyKMeans(3, random_state=0).fit(scaled)
    discriminant = cumulo.DiscriminantAnalysis("quadratic").fit(X, penguins["species"])

    figure = Figure(figsize=(11, 7.4), layout="constrained")
    (first, second), (third, fourth) = figure.subplots(2, 2, gridspec_kw={"hspace": 0.06, "wspace": 0.04})
    plots.clusters(X, hard.labels_, hard.cluster_centers_ * scale, cells=True, scale=scale, ax=first)
    plots.memberships(X, fuzzy.predict_proba(scaled), fuzzy.cluster_centers_ * scale, ax=second)
    plots.boundaries(X, penguins["species"], discriminant, ax=third)
    plots.silhouettes(cumulo.silhouette_samples(scaled, hard.labels_), hard.labels_, ax=fourth)
    titles = ["k-means", "Fuzzy k-means", "Quadratic discriminant", "Silhouettes"]
    for ax, title in zip((first, second, third, fourth), titles, strict=True):
        ax.set_title(title, loc="left", fontweight="bold")
    figure.savefig(path, dpi=90)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(dither=Image.Dither.NONE)
    small.save(path, optimize=True)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs" / "images"
    draw_animation(output_directory / "kmeans.gif")
    draw_gallery(output_directory / "gallery.png")
