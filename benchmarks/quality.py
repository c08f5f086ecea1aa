"""How near the best known inertias a fit ends, and how fast, beside scikit-learn's ten restarts."""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as ScikitKMeans

from benchmarks import harness
from cumulo import KMeans

WITH_TRUE_CLUSTERS = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2")
CONFIGURATIONS: dict[str, Callable[..., Any]] = {
    "default": KMeans,
    "effort=3": partial(KMeans, effort=3),
    "scikit-learn": partial(ScikitKMeans, n_init=10),
}


def finds_all_clusters(centers: np.ndarray, X: np.ndarray, labels: np.ndarray) -> bool:
    """Fränti's centroid index is 0: nearest neighbours pair the centres with the true means one to one."""
    distances = cdist(centers, [X[labels == label].mean(0) for label in np.unique(labels)])
    return all(len(set(distances.argmin(axis))) == len(centers) for axis in (0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("names", nargs="*", help="run only these sets")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    directory = harness.get_data_directory() / "quality"
    KMeans(3).fit(np.load(directory / "iris.npy"))

    harness.print_header(
        "set", "values of k", *(f"{name}, % above best" for name in CONFIGURATIONS), "speed-up", "found all"
    )
    all_excess, all_ratios = [], []
    for name, best in json.loads((directory / "best_known.json").read_text()).items():
        if arguments.names and name not in arguments.names:
            continue
        X = np.load(directory / f"{name}.npy")
        shape = (len(CONFIGURATIONS), len(best), len(seeds))
        times, centers = np.empty(shape), np.empty(shape, object)
        for configuration, make in enumerate(CONFIGURATIONS.values()):
            time.sleep(0.2)  # for the previous library's threads to stop spinning
            for case, k in enumerate(best):
                for seed in seeds:
                    start = time.perf_counter()
                    centers[configuration, case, seed] = (
                        make(int(k), random_state=seed).fit(X).cluster_centers_
                    )
                    times[configuration, case, seed] = time.perf_counter() - start
        inertias = np.vectorize(partial(harness.compute_true_inertia, X))(centers).mean(2)
        excess = 100 * (inertias / [entry["sse"] for entry in best.values()] - 1)
        ratios = times[2].mean(1) / times[0].mean(1)
        found = ""
        if name in WITH_TRUE_CLUSTERS:
            labels = np.load(directory / f"{name}_labels.npy")
            found = f"{sum(finds_all_clusters(fit, X, labels) for fit in centers[0, 0])} of {len(seeds)}"
        cells = (f"{percent:.2f}" for percent in excess.mean(1))
        harness.print_row(name, len(best), *cells, f"{harness.compute_geometric_mean(ratios):.1f}x", found)
        all_excess.append(excess)
        all_ratios.extend(ratios)

    excess = np.concatenate(all_excess, 1)
    cells = (f"{percent:.2f}" for percent in excess.mean(1))
    harness.print_row(
        "**all**", excess.shape[1], *cells, f"{harness.compute_geometric_mean(all_ratios):.1f}x", ""
    )
    worst = 100 * ((100 + excess[0]) / (100 + excess[2]) - 1).max()
    print(f"\nThe default's worst set and k is {worst:.2f}% above scikit-learn's ten restarts.")


if __name__ == "__main__":
    main()
