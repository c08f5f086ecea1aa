"""Default against default, k-means++ against k-means++, and `predict`, on the large cases."""

import argparse
from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import KMeans as ScikitKMeans
from sklearn.cluster import kmeans_plusplus
from sklearnex.cluster import KMeans as IntelKMeans

from benchmarks import cases, harness
from cumulo import KMeans
from cumulo.blocks.dense.block import DenseBlock
from cumulo.kmeans.initialization import select_greedy_rows

PEERS = {"scikit-learn": ScikitKMeans, "intelex": IntelKMeans}


def time_default_fits(make: Any, X: np.ndarray, k: int, seeds: int) -> tuple[float, float, Any]:
    """The mean time and inertia, and one of the models."""
    make(k).fit(X[:: max(1, len(X) // 20_000)])
    fits = [
        harness.measure_time(partial(make(k, random_state=seed).fit, X), max_repeats=1)
        for seed in range(seeds)
    ]
    inertias = [harness.compute_true_inertia(X, model.cluster_centers_) for _, model in fits]
    return float(np.mean([time for time, _ in fits])), float(np.mean(inertias)), fits[0][1]


def run_seeding(X: np.ndarray, k: int) -> np.ndarray:
    return select_greedy_rows(DenseBlock(X), k, np.random.default_rng(0))


def measure_speed_up(cumulo_call: Any, *peer_calls: Any, max_repeats: int = 25) -> float:
    return (
        min(harness.measure_time(call, 0.2, max_repeats)[0] for call in peer_calls)
        / harness.measure_time(cumulo_call, 0.2, max(max_repeats, 2))[0]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose name contains one of these")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    harness.print_header(
        *("data", "rows x columns", "k", "faster peer", "its time", "Cumulo", "speed-up", "error ratio"),
        *("k-means++", "predict", "predict one row"),
    )
    for case in cases.select_cases(arguments.names, large=True):
        X, k = case.load_rows(), case.k
        cumulo_seconds, cumulo_inertia, model = time_default_fits(KMeans, X, k, arguments.seeds)
        peers = {name: time_default_fits(make, X, k, arguments.seeds) for name, make in PEERS.items()}
        peer = min(peers, key=lambda name: peers[name][0])
        peer_seconds, peer_inertia = peers[peer][0], min(inertia for _, inertia, _ in peers.values())
        others = [
            measure_speed_up(
                partial(run_seeding, X, k), partial(kmeans_plusplus, X, k, random_state=0), max_repeats=1
            )
        ]
        for rows in (X, X[:1]):
            others.append(
                measure_speed_up(
                    *(partial(fit.predict, rows) for fit in (model, *(p[2] for p in peers.values())))
                )
            )
        times = (
            harness.format_seconds(peer_seconds),
            harness.format_seconds(cumulo_seconds),
            f"{peer_seconds / cumulo_seconds:.1f}x",
        )
        harness.print_row(
            *case.format_cells(X),
            peer,
            *times,
            f"{cumulo_inertia / peer_inertia:.4f}",
            *(f"{x:.1f}x" for x in others),
        )


if __name__ == "__main__":
    main()
