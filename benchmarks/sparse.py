"""TF-IDF-like rows, 100,000 x 50,000, against scikit-learn. `--full` adds the default fit at k = 200."""

import sys
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.feature_extraction.text import TfidfTransformer

import cumulo
from benchmarks.harness import format_seconds, measure_time, print_header, print_row

ITERATIONS = 5


def make_documents(n: int = 100_000, words: int = 50_000, topics: int = 100) -> sparse.csr_array:
    """Texts of about 130 words by Zipf's law: 70% in the common order of words, 30% in their topic's own."""
    rng = np.random.default_rng(0)
    text = np.arange(n, dtype=np.int32).repeat(1 + rng.lognormal(4.7, 0.6, n).astype(int))
    zipf = (1 / np.arange(10, words + 10)).cumsum()
    ranks = np.searchsorted(zipf, rng.random(len(text)) * zipf[-1])
    orders = np.array([rng.permutation(words) for _ in range(topics + 1)], np.int32)
    source = np.where(rng.random(len(text)) < 0.3, rng.integers(topics, size=n)[text], topics)
    counts = sparse.csr_array((np.ones(len(text)), (text, orders[source, ranks])), (n, words))
    return sparse.csr_array(TfidfTransformer().fit_transform(counts))


def compute_sparse_inertia(X: sparse.csr_array, centers: np.ndarray) -> float:
    X, centers = X.astype(np.float64), centers.astype(np.float64)
    return float((X.data**2).sum() + ((centers**2).sum(1) - 2 * (X @ centers.T)).min(1).sum())


def compare_libraries(name: str, X: sparse.csr_array, k: int, **options: object) -> None:
    (cumulo_seconds, cumulo_fit), (peer_seconds, peer_fit) = (
        measure_time(partial(model(k, random_state=0, **options).fit, X))
        for model in (cumulo.KMeans, cluster.KMeans)
    )
    inertia_ratio = compute_sparse_inertia(X, cumulo_fit.cluster_centers_) / compute_sparse_inertia(
        X, peer_fit.cluster_centers_
    )
    iterations = f"{cumulo_fit.n_iter_} / {peer_fit.n_iter_}"
    print_row(
        name,
        X.dtype,
        k,
        iterations,
        format_seconds(cumulo_seconds),
        format_seconds(peer_seconds),
        f"{peer_seconds / cumulo_seconds:.1f}x",
        f"{inertia_ratio:.4f}",
    )


def main() -> None:
    X = make_documents()
    print(f"{X.shape[0]:,} x {X.shape[1]:,}, with {X.nnz / X.shape[0]:.0f} entries a row.")
    print_header("fit", "type", "k", "iterations", "Cumulo", "scikit-learn", "speed-up", "inertia ratio")
    for typed in (X, X.astype(np.float32)):
        cumulo.KMeans(3, max_iter=2).fit(typed[:500])
        for k in (20, 200):
            compare_libraries("same start", typed, k, init=typed[:k].toarray(), max_iter=ITERATIONS, tol=0)
    for k in (20, 200) if "--full" in sys.argv else (20,):
        compare_libraries("default", X, k)


if __name__ == "__main__":
    main()
