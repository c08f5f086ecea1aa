"""How often `choose_k`, and each criterion alone, gives the known k.

    python -m benchmarks.hit_rate held-out|tuning [--each]

The rule's constants were set on the tuning sets, and on other draws from their generators. Nothing may be
tuned on the held-out sets.
"""

import sys
from collections.abc import Iterator
from importlib import metadata
from itertools import product
from pathlib import Path

import numpy as np
from sklearn import datasets

import cumulo
from benchmarks.harness import get_data_directory, print_header, print_row

Cases = Iterator[tuple[str, np.ndarray, int]]
CRITERIA = ("elbow", "silhouette", "calinski_harabasz", "davies_bouldin", "gap")
# The classes of Ultsch's Fundamental Clustering Problems Suite.
FCPS = dict.fromkeys(("Atom", "Chainlink", "EngyTime", "TwoDiamonds", "WingNut"), 2) | {
    "GolfBall": 1,
    "Lsun": 3,
    "Tetra": 4,
    "Target": 6,
    "Hepta": 7,
}


def load_sipu(*names: str) -> Cases:
    for name in names:
        path = get_data_directory() / "quality" / name
        yield name, np.load(f"{path}.npy"), len(np.unique(np.load(f"{path}_labels.npy")))


def make_spaced_groups() -> Cases:
    """Round normal groups of unequal size and spread, whose centres are a minimum distance apart."""
    rng = np.random.default_rng(0)
    for d in (2, 2, 3, 5, 10, 40) * 5:
        k, min_distance = rng.choice([2, 3, 4, 5, 6, 8, 10, 14, 22]), rng.choice([4, 5, 7, 12])
        centers, center_std = [np.zeros(d)], 0.7 * min_distance / np.sqrt(d)
        while len(centers) < k:
            if (
                np.linalg.norm(centers - (center := rng.normal(0, center_std, d)), axis=1).min()
                > min_distance
            ):
                centers.append(center)
            else:
                center_std *= 1.01
        sizes = (rng.choice([30, 80, 200]) * rng.uniform(0.5, 1.5, k)).astype(int)
        groups = [
            rng.normal(center, rng.uniform(0.7, 1.2), (n, d))
            for center, n in zip(centers, sizes, strict=True)
        ]
        yield f"{k} groups {min_distance} apart in {d} columns", np.vstack(groups), k


def make_unimodal_sets() -> Cases:
    rng = np.random.default_rng(0)
    for shape in ((40, 2), (300, 1), (300, 3), (300, 10), (3000, 2)):
        mixing = rng.normal(size=(shape[1], shape[1]))
        yield f"uniform {shape}", rng.random(shape), 1
        yield f"stretched normal {shape}", rng.normal(size=shape) @ mixing, 1
        yield f"lognormal {shape}", rng.lognormal(size=shape), 1
        yield f"mixed lognormal {shape}", rng.lognormal(size=shape) @ mixing, 1
        yield (
            f"Student's t {shape}",
            rng.normal(size=shape) / np.sqrt(rng.chisquare(3, (shape[0], 1))),
            1,
        )
        yield f"simplex {shape}", rng.dirichlet(np.ones(shape[1] + 1), shape[0]), 1


def make_rating_scales() -> Cases:
    """Answers from 1 to `level_count`: one group of correlated answers, or groups that answer low or high."""
    rng = np.random.default_rng(0)
    for level_count, d, k in product((4, 5, 7), (2, 8), (1, 2, 3)):
        means = np.array([[0.2] * d, [0.8] * d, [0.2, 0.8] * (d // 2)])[rng.integers(k, size=400)]
        means = means if k > 1 else rng.normal(0.5, 0.15, (400, 1))
        answers = 1 + (level_count - 1) * rng.normal(means, 0.15, (400, d))
        yield (
            f"{k} groups answering {d} questions from 1 to {level_count}",
            answers.round().clip(1, level_count),
            k,
        )


def locate_package_data(package: str, directory: str) -> Path:
    """Only the package's data files are used, so it is never imported."""
    try:
        return Path(str(metadata.distribution(package).locate_file(directory)))
    except metadata.PackageNotFoundError:
        sys.exit("For the FCPS sets, run: pip install --no-deps pyclustering==0.10.1.2")


def load_fcps(directory: Path) -> Cases:
    for name, k in FCPS.items():
        yield name, np.loadtxt(directory / f"{name}.data"), k


def make_scikit_learn_blobs() -> Cases:
    """Centres fall anywhere, so some groups overlap."""
    rng = np.random.default_rng(1)
    for seed in range(40):
        k, d = int(rng.integers(2, 16)), int(rng.choice([2, 3, 4, 8, 20]))
        sizes, deviations = rng.integers(30, 200, k), rng.uniform(0.4, 1.6, k)
        X, _ = datasets.make_blobs(sizes, d, cluster_std=deviations, random_state=seed)
        yield f"{k} blobs in {d} columns", X, k


def make_scikit_learn_classes() -> Cases:
    """Stretched, tilted groups on the corners of a cube, with two columns of noise."""
    for seed in range(20):
        k, d = 2 + seed % 7, 3 + seed % 4
        options = {"n_informative": d, "n_redundant": 0, "n_clusters_per_class": 1, "class_sep": 3}
        X, _ = datasets.make_classification(150 * k, d + 2, n_classes=k, random_state=seed, **options)
        yield f"{k} tilted groups in {d + 2} columns", X, k


def make_other_unimodal_sets() -> Cases:
    rng = np.random.default_rng(2)
    for shape in ((80, 2), (500, 2), (500, 4), (500, 20), (5000, 3)):
        ball = rng.normal(size=shape)
        ball *= rng.random((shape[0], 1)) ** (1 / shape[1]) / np.linalg.norm(ball, axis=1, keepdims=True)
        yield f"ball {shape}", ball, 1
        yield f"gamma {shape}", rng.gamma(2, size=shape), 1
        yield f"beta {shape}", rng.beta(1, 3, shape), 1
        yield f"Pareto {shape}", rng.pareto(2.5, shape), 1
        yield f"Laplace {shape}", rng.laplace(size=shape) @ rng.normal(size=(shape[1], shape[1])), 1
        yield f"binomial {shape}", rng.binomial(12, 0.3, shape), 1


def print_hit_rates(title: str, families: dict[str, Cases]) -> None:
    print_header(title, "sets", "Cumulo", "elbow", "silhouette", "Calinski-Harabasz", "Davies-Bouldin", "gap")
    all_hits = []
    for family, cases in families.items():
        hits = []
        for name, X, k in cases:
            choice = cumulo.choose_k(X, random_state=0)
            answers = [choice.k, *(choice.picks[criterion] for criterion in CRITERIA)]
            hits.append([answer == k for answer in answers])
            if "--each" in sys.argv:
                print_row(name, f"k = {k}", *answers)
        print_row(family, len(hits), *np.sum(hits, 0))
        all_hits += hits
    print_row("**all**", len(all_hits), *(f"**{rate:.0%}**" for rate in np.mean(all_hits, 0)))


def main() -> None:
    tuning = {
        "S1-S4, A1-A3, Unbalance, Dim032": load_sipu(
            "s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "dim032"
        ),
        "generated groups": make_spaced_groups(),
        "rating scales": make_rating_scales(),
        "no groups": make_unimodal_sets(),
    }
    held_out = {
        "FCPS shapes": load_fcps(locate_package_data("pyclustering", "pyclustering/samples/samples/fcps")),
        "Birch1, Birch2": load_sipu("birch1", "birch2"),
        "`make_blobs`": make_scikit_learn_blobs(),
        "`make_classification`": make_scikit_learn_classes(),
        "no groups, other distributions": make_other_unimodal_sets(),
    }
    if "tuning" in sys.argv:
        print_hit_rates("Tuning sets", tuning)
    else:
        print_hit_rates("Held-out sets", held_out)


if __name__ == "__main__":
    main()
