"""Fuzzy k-means against scikit-fuzzy, per iteration, from the same start and in float64."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import skfuzzy
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from sklearn.datasets import make_blobs

from benchmarks.harness import compute_geometric_mean, format_seconds, measure_time, print_header, print_row
from cumulo import FuzzyKMeans, KMeans

# Rows, columns, clusters, and the iterations that scikit-fuzzy is given.
CASES = [
    (2_000, 2, 3, 30),
    (2_000, 64, 10, 30),
    (20_000, 16, 26, 6),
    (20_000, 784, 10, 3),
    (200_000, 50, 20, 3),
    (1_000_000, 3, 8, 3),
]
ITERATIONS = 31


def compute_memberships(X: np.ndarray, centers: np.ndarray, m: float) -> np.ndarray:
    return softmax(-np.log(cdist(X, centers, "sqeuclidean")) / (m - 1), axis=1)


def measure_iteration_time(run: Callable[[int], tuple[np.ndarray, int]], iterations: int) -> float:
    """The time of a long run minus that of a one-iteration run, which excludes the setup."""
    long_seconds, (_, n_iter) = measure_time(partial(run, iterations), 0.1)
    return (long_seconds - measure_time(partial(run, 1), 0.1)[0]) / (n_iter - 1)


def run_cumulo(
    X: np.ndarray, start: np.ndarray, options: dict[str, Any], iterations: int
) -> tuple[np.ndarray, int]:
    model = FuzzyKMeans(len(start), init=start, max_iter=iterations, tol=0, **options).fit(X)
    return model.cluster_centers_, model.n_iter_


def run_scikit_fuzzy(X: np.ndarray, start: np.ndarray, m: float, iterations: int) -> tuple[np.ndarray, int]:
    centers, *_, n_iter, _ = skfuzzy.cmeans(X.T, len(start), m, error=0, maxiter=iterations, init=start)
    return centers, n_iter


def main() -> None:
    warnings.simplefilter("ignore")
    print_header(
        "rows x columns, k",
        *("m = 2: scikit-fuzzy", "Cumulo", "ratio"),
        *("m = 1.6: scikit-fuzzy", "Cumulo", "ratio"),
        *("exponential", "ratio to m = 1.6's peer"),
        "centres differ by",
    )
    ratios = []
    for n, d, k, peer_iterations in CASES:
        X, _ = make_blobs(n, d, centers=k, random_state=0)
        start = KMeans(k, random_state=0).fit(X).cluster_centers_
        run_cumulo(X, start, {"m": 1.1}, 1)
        cells, case, difference = [], [], 0.0
        for m in (2, 1.6):
            first = np.ascontiguousarray(compute_memberships(X, start, m).T)
            peer, own = (
                measure_iteration_time(partial(run_scikit_fuzzy, X, first, m), peer_iterations),
                measure_iteration_time(partial(run_cumulo, X, start, {"m": m}), ITERATIONS),
            )
            difference = max(
                difference,
                np.abs(run_scikit_fuzzy(X, first, m, 1)[0] - run_cumulo(X, start, {"m": m}, 1)[0]).max(),
            )
            cells += [format_seconds(peer), format_seconds(own), f"{peer / own:.1f}x"]
            case.append(peer / own)
        # A temperature at which the centres keep moving, as they do with Bezdek's memberships.
        options = {"membership": "exponential", "temperature": pdist(start).min() ** 2 / (3 + np.log(k))}
        own = measure_iteration_time(partial(run_cumulo, X, start, options), ITERATIONS)
        ratios.append([*case, peer / own])
        print_row(f"{n:,} x {d}, {k}", *cells, format_seconds(own), f"{peer / own:.1f}x", f"{difference:.0e}")
    at_two, other, exponential = (
        f"**{compute_geometric_mean(column):.1f}x**" for column in zip(*ratios, strict=True)
    )
    print_row("geometric mean", "", "", at_two, "", "", other, "", exponential, "")


if __name__ == "__main__":
    main()
