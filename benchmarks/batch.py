"""`fit_kmeans_batch` beside faiss's ProductQuantizer, both training and encoding all rows."""

import argparse
import math
from functools import partial

import faiss
import numpy as np

from benchmarks import harness
from cumulo import fit_kmeans_batch

# Rows, problems, columns per problem, and k. faiss trains on at most 256 rows per centre.
SHAPES = (
    (65_536, 8, 8, 256),
    (65_536, 8, 4, 256),
    (65_536, 4, 16, 256),
    (20_000, 8, 8, 256),
    (65_536, 32, 2, 16),
    (2000, 16, 4, 16),
)


def load_datasets() -> dict[str, np.ndarray]:
    """64 columns each: Fashion-MNIST under a random projection, and normal noise, which has no clusters."""
    rng = np.random.default_rng(0)
    projected = harness.load_fashion_mnist() @ rng.standard_normal((784, 64), np.float32)
    return {"Fashion-MNIST": projected, "normal": rng.standard_normal(projected.shape, np.float32)}


def run_faiss(vectors: np.ndarray, problem_count: int, k: int) -> np.ndarray:
    quantizer = faiss.ProductQuantizer(vectors.shape[1], problem_count, int(math.log2(k)))
    quantizer.train(vectors)
    quantizer.compute_codes(vectors)
    return faiss.vector_to_array(quantizer.centroids).reshape(problem_count, k, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the data sets whose name contains one of these")
    names = parser.parse_args().names
    harness.print_header(
        "data", "problems x rows x columns", "k", "faiss", "Cumulo", "speed-up", "inertia ratio"
    )
    ratios = []
    for name, dataset in load_datasets().items():
        for n, problem_count, d, k in SHAPES if not names or any(part in name for part in names) else ():
            vectors = np.ascontiguousarray(dataset[:n, : problem_count * d])
            X = vectors.reshape(n, problem_count, d).swapaxes(0, 1)
            fit_kmeans_batch(X[:1], k)
            cumulo_seconds, result = harness.measure_time(
                partial(fit_kmeans_batch, X, k, random_state=0), 0.3
            )
            peer_seconds, peer_centers = harness.measure_time(
                partial(run_faiss, vectors, problem_count, k), 0.3
            )
            cumulo_inertia, peer_inertia = (
                sum(map(harness.compute_true_inertia, X, centers))
                for centers in (result.centers, peer_centers)
            )
            ratios.append(peer_seconds / cumulo_seconds)
            times = map(harness.format_seconds, (peer_seconds, cumulo_seconds))
            shape = f"{problem_count} x {n:,} x {d}"
            harness.print_row(
                name, shape, k, *times, f"{ratios[-1]:.1f}x", f"{cumulo_inertia / peer_inertia:.4f}"
            )
    print(f"\nGeometric mean {harness.compute_geometric_mean(ratios):.1f}x, minimum {min(ratios):.1f}x.")


if __name__ == "__main__":
    main()
