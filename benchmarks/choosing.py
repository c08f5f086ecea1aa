"""Silhouettes and choosing k, against scikit-learn. `--full` adds larger cases, which take minutes."""

import sys
import time
from functools import partial

import numpy as np
from sklearn import cluster, metrics

import cumulo
from benchmarks.harness import (
    compute_geometric_mean,
    format_seconds,
    make_mixture,
    measure_time,
    print_header,
    print_row,
)

FULL = "--full" in sys.argv
NARROW = [(1000, 2), (2000, 32), (5000, 8), (10_000, 32), (20_000, 3)] + FULL * [(50_000, 16)]
WIDE = [(2000, 64), (10_000, 128), (2000, 784), (8000, 784)] + FULL * [(30_000, 256)]
CHOOSING = [(3000, 2), (3000, 32), (10_000, 8), (20_000, 4)] + FULL * [(10_000, 64), (50_000, 8)]
KS = range(2, 11)


def compare_silhouettes(title: str, shapes: list[tuple[int, int]], metric: str = "euclidean") -> None:
    print_header(title, "scikit-learn", "Cumulo", "ratio", "largest difference")
    ratios = []
    for n, d in shapes:
        X, labels = make_mixture(n, d, 8, np.float64), np.random.default_rng(0).integers(8, size=n)
        peer_seconds, expected = measure_time(partial(metrics.silhouette_samples, X, labels, metric=metric))
        own_seconds, scores = measure_time(partial(cumulo.silhouette_samples, X, labels, metric=metric))
        ratios.append(peer_seconds / own_seconds)
        difference = np.abs(scores - expected).max()
        print_row(
            f"{n:,} x {d}",
            format_seconds(peer_seconds),
            format_seconds(own_seconds),
            f"{ratios[-1]:.1f}x",
            f"{difference:.0e}",
        )
    print_row("geometric mean", "", "", f"**{compute_geometric_mean(ratios):.1f}x**", "")


def run_silhouette_loop(X: np.ndarray) -> int:
    fits = {k: cluster.KMeans(k, random_state=0).fit_predict(X) for k in KS}
    return max(KS, key=lambda k: metrics.silhouette_score(X, fits[k]))


def compare_choice_of_k() -> None:
    """Cumulo also computes four more criteria and tests for no clusters. By default it probes up to 100."""
    print_header(
        "Choosing k among 5 groups",
        "scikit-learn loop",
        "Cumulo, k = 2 to 10",
        "ratio",
        "Cumulo, default",
        "ratio",
        "silhouettes",
        "k: loop, Cumulo",
    )
    ratios = []
    for n, d in CHOOSING:
        X = make_mixture(n, d, 5, np.float64)
        peer_seconds, peer_k = measure_time(partial(run_silhouette_loop, X))
        same, choice = measure_time(partial(cumulo.choose_k, X, KS, random_state=0))
        default, _ = measure_time(partial(cumulo.choose_k, X, random_state=0))
        ratios.append((peer_seconds / same, peer_seconds / default))
        error = choice.table["silhouette_se"].max()
        print_row(
            f"{n:,} x {d}",
            format_seconds(peer_seconds),
            format_seconds(same),
            f"{peer_seconds / same:.1f}x",
            format_seconds(default),
            f"{peer_seconds / default:.1f}x",
            f"sampled, ±{error:.3f}" if error else "exact",
            f"{peer_k}, {choice.k}",
        )
    same, default = (f"**{compute_geometric_mean(column):.1f}x**" for column in zip(*ratios, strict=True))
    print_row("geometric mean", "", "", same, "", default, "", "")


def measure_million_rows() -> None:
    print_header("`choose_k` on a million rows", "time", "k")
    cases = {
        "5 groups, 8 columns": lambda: make_mixture(10**6, 8, 5),
        "30 groups, 32 columns": lambda: make_mixture(10**6, 32, 30),
        "uniform noise, 2 columns": lambda: np.random.default_rng(0).random((10**6, 2)),
    }
    for name, make in cases.items():
        X, start = make(), time.perf_counter()
        k = cumulo.choose_k(X, random_state=0).k
        print_row(name, format_seconds(time.perf_counter() - start), k)


def main() -> None:
    for dtype in (np.float32, np.float64):
        cumulo.choose_k(make_mixture(25_000, 8, 5, dtype), random_state=0)
    run_silhouette_loop(make_mixture(300, 2, 3))
    compare_silhouettes("Silhouette, up to 32 columns", NARROW)
    compare_silhouettes("Silhouette, above 32 columns", WIDE)
    compare_silhouettes("Cosine silhouette", [(2000, 32), (10_000, 128)], "cosine")
    compare_choice_of_k()
    measure_million_rows()


if __name__ == "__main__":
    main()
