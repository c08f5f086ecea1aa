"""`ConstrainedKMeans` beside k-means-constrained (`n_init=1`), and beside the unconstrained fit."""

import argparse
import math
import tracemalloc
from functools import partial
from typing import NamedTuple

import numpy as np
from k_means_constrained import KMeansConstrained

from benchmarks import cases, harness
from cumulo import ConstrainedKMeans, KMeans


class Case(NamedTuple):
    name: str
    n_rows: int
    k: int
    slack: float = 0.0  # the limits are this fraction below and above the mean size
    is_slow: bool = False  # whether the peer takes over 30 s

    def load_rows(self) -> np.ndarray:
        X = cases.Case(self.name, self.k, "float64").load_rows()
        X = X[np.random.default_rng(0).permutation(len(X))[: self.n_rows]]
        return (X - X.mean(0)) / X.std(0)

    def get_limits(self) -> dict[str, int]:
        mean_size = self.n_rows / self.k
        return {
            "size_min": int(mean_size * (1 - self.slack)),
            "size_max": math.ceil(mean_size * (1 + self.slack)),
        }


CASES = (
    Case("satellite", 5000, 8),
    Case("uniform:5000:2", 5000, 50),
    Case("letter", 10_000, 26, 0.2),
    Case("mixture:20000:8:30", 20_000, 20),
    Case("diamonds", 50_000, 8, 0.1),
    Case("letter", 20_000, 50, is_slow=True),
    Case("diamonds", 50_000, 50, is_slow=True),
)
LARGE_INPUTS = ("mixture:1000000:10:100", "mixture:1000000:10:30", "uniform:1000000:10")


def compute_partition_inertia(X: np.ndarray, labels: np.ndarray) -> float:
    return sum(
        float(X[labels == label].var(0).sum()) * count for label, count in enumerate(np.bincount(labels))
    )


def compare_with_peer(includes_slow: bool) -> None:
    harness.print_header(
        "data", "rows x columns", "k", "sizes", "peer", "Cumulo", "speed-up", "inertia ratio"
    )
    ratios = []
    for case in (case for case in CASES if includes_slow or not case.is_slow):
        X, limits = case.load_rows(), case.get_limits()
        model = ConstrainedKMeans(case.k, **limits, random_state=0).fit(X)
        cumulo_seconds, _ = harness.measure_time(partial(model.fit, X), 0.2)
        peer = KMeansConstrained(case.k, **limits, n_init=1, random_state=0)
        peer_seconds, _ = harness.measure_time(partial(peer.fit, X), max_repeats=1)
        ratios.append(peer_seconds / cumulo_seconds)
        inertia_ratio = compute_partition_inertia(X, model.labels_) / compute_partition_inertia(
            X, peer.labels_
        )
        harness.print_row(
            *(
                case.name.split(":")[0],
                f"{len(X):,} x {X.shape[1]}",
                case.k,
                "{:,} to {:,}".format(*limits.values()),
            ),
            *map(harness.format_seconds, (peer_seconds, cumulo_seconds)),
            *(f"{ratios[-1]:.0f}x", f"{inertia_ratio:.4f}"),
        )
    print(f"\nGeometric mean {harness.compute_geometric_mean(ratios):.0f}x, minimum {min(ratios):.0f}x.")


def compare_with_unconstrained() -> None:
    harness.print_header(
        "1,000,000 x 10, k = 100", "unconstrained", "balanced", "ratio", "peak beyond the input"
    )
    for name in LARGE_INPUTS:
        X = cases.Case(name, 100, "float64").load_rows()
        ConstrainedKMeans(100, size_max=300, max_iter=1).fit(X[:30_000])
        free_seconds, _ = harness.measure_time(partial(KMeans(100, random_state=0).fit, X), max_repeats=2)
        model = ConstrainedKMeans(100, size_min=10_000, size_max=10_000, random_state=0)
        balanced_seconds, _ = harness.measure_time(partial(model.fit, X), max_repeats=1)
        tracemalloc.start()
        model.set_params(max_iter=1).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        label = "uniform" if name.startswith("uniform") else f"{name.split(':')[-1]} groups"
        times = map(harness.format_seconds, (free_seconds, balanced_seconds))
        harness.print_row(label, *times, f"{balanced_seconds / free_seconds:.1f}x", f"{peak / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["peer", "large"], help="run only this table")
    parser.add_argument("--full", action="store_true", help="add the cases on which the peer takes minutes")
    arguments = parser.parse_args()
    if arguments.part != "large":
        compare_with_peer(arguments.full)
    if arguments.part != "peer":
        compare_with_unconstrained()


if __name__ == "__main__":
    main()
