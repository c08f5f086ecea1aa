"""The whole `fit` from the same start for the same iterations, beside the fastest peer."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from sklearn.cluster import KMeans as ScikitKMeans
from sklearnex.cluster import KMeans as IntelKMeans

from benchmarks import cases, harness
from cumulo import KMeans

ITERATIONS = 50
# Elkan keeps a rows x k array of bounds. Past this size it is neither fastest nor quick to time.
MAX_ELKAN_BOUNDS = 2**26
Fit = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


def fit_estimator(make: Any, X: np.ndarray, init: np.ndarray, iterations: int, **options: Any) -> np.ndarray:
    model = make(len(init), init=init, n_init=1, max_iter=iterations, tol=0, **options)
    return model.fit(X).cluster_centers_


def fit_faiss(X: np.ndarray, init: np.ndarray, iterations: int) -> np.ndarray:
    """faiss works in float32, whatever it is given, and returns no labels."""
    model = faiss.Kmeans(
        X.shape[1], len(init), niter=iterations, max_points_per_centroid=len(X), min_points_per_centroid=1
    )
    model.train(X, init_centroids=init.astype(np.float32))
    return model.centroids


PEERS: dict[str, Fit] = {
    "scikit-learn": partial(fit_estimator, ScikitKMeans),
    "scikit-learn, Elkan": partial(fit_estimator, ScikitKMeans, algorithm="elkan"),
    "intelex": partial(fit_estimator, IntelKMeans),
    "faiss": fit_faiss,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose name contains one of these")
    harness.print_header(
        "data",
        "rows x columns",
        "k",
        "iterations",
        "fastest peer",
        "its time",
        "Cumulo",
        "speed-up",
        "error ratio",
    )
    warnings.simplefilter("ignore")  # the peers warn about their warm-up fits
    ratios = []
    for case in cases.select_cases(parser.parse_args().names):
        X = case.load_rows()
        init = harness.sample_distinct_rows(X, case.k)
        iterations = KMeans(case.k, init=init, max_iter=ITERATIONS, tol=0).fit(X).n_iter_
        cumulo_seconds, centers = harness.measure_time(partial(fit_estimator, KMeans, X, init, iterations))
        timings = {}
        for name, fit in PEERS.items():
            if "Elkan" not in name or len(X) * case.k <= MAX_ELKAN_BOUNDS:
                fit(X[: 20 * case.k], init, 1)
                timings[name] = harness.measure_time(partial(fit, X, init, iterations))
        peer = min(timings, key=lambda name: timings[name][0])
        peer_seconds, peer_centers = timings[peer]
        inertia_ratio = harness.compute_true_inertia(X, centers) / harness.compute_true_inertia(
            X, peer_centers
        )
        times = harness.format_seconds(peer_seconds), harness.format_seconds(cumulo_seconds)
        harness.print_row(
            *case.format_cells(X),
            iterations,
            peer,
            *times,
            f"{peer_seconds / cumulo_seconds:.1f}x",
            f"{inertia_ratio:.4f}",
        )
        if peer_seconds >= 1e-3:
            ratios.append(peer_seconds / cumulo_seconds)
    print(
        "\nWhere the peer takes 1 ms or more:",
        f"geometric mean {harness.compute_geometric_mean(ratios):.1f}x, minimum {min(ratios):.1f}x.",
    )


if __name__ == "__main__":
    main()
