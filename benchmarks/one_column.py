"""The exact optimum for one column, against one start of scikit-learn."""

from functools import partial

import numpy as np
from sklearn import cluster

import cumulo
from benchmarks.harness import compute_true_inertia, format_seconds, measure_time, print_header, print_row


def main() -> None:
    rng = np.random.default_rng(0)
    columns = {"normal": rng.normal(size=(10**6, 1)), "lognormal": rng.lognormal(0, 2, (10**6, 1))}
    cumulo.KMeans(3).fit(columns["normal"][:1000])
    print_header("1,000,000 rows", "k", "Cumulo, exact", "scikit-learn", "speed-up", "inertia ratio")
    for name, X in columns.items():
        for k in (4, 16, 100):
            (cumulo_seconds, cumulo_fit), (peer_seconds, peer_fit) = (
                measure_time(partial(model(k, random_state=0).fit, X))
                for model in (cumulo.KMeans, cluster.KMeans)
            )
            inertia_ratio = compute_true_inertia(X, cumulo_fit.cluster_centers_) / compute_true_inertia(
                X, peer_fit.cluster_centers_
            )
            print_row(
                name,
                k,
                format_seconds(cumulo_seconds),
                format_seconds(peer_seconds),
                f"{peer_seconds / cumulo_seconds:.1f}x",
                f"{inertia_ratio:.4f}",
            )


if __name__ == "__main__":
    main()
