"""Fits, labels and memory on token embeddings, beside rabitqlib, SuperKMeans and faiss."""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import rabitqlib
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from superkmeans import SuperKMeans

from benchmarks import harness
from cumulo import KMeans

# The repository and tensor of each model's token embedding matrix, by its number of columns.
MODELS = {
    384: ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "embeddings.word_embeddings.weight"),
    768: ("distilbert/distilgpt2", "transformer.wte.weight"),
}
MAX_ROWS = 60_000
ITERATIONS = 10
NEAREST_COUNT = 10
# Returns the centres, after computing the labels where the library does that.
Fit = Callable[[np.ndarray, int], np.ndarray]


def load_embeddings(column_count: int) -> np.ndarray:
    repository, name = MODELS[column_count]
    with safe_open(hf_hub_download(repository, "model.safetensors"), "np") as tensors:
        X = tensors.get_tensor(name)
    return X[np.random.default_rng(0).permutation(len(X))[:MAX_ROWS]]


def fit_cumulo(X: np.ndarray, k: int, **options: Any) -> np.ndarray:
    return KMeans(k, random_state=0, **options).fit(X).cluster_centers_


def fit_rabitq(model_class: type, X: np.ndarray, k: int) -> np.ndarray:
    model = model_class(X.shape[1], k, niter=ITERATIONS, min_points_per_centroid=1)
    model.train(X)
    return model.centroids


def fit_superkmeans(X: np.ndarray, k: int, **options: Any) -> np.ndarray:
    model = SuperKMeans(k, X.shape[1], sampling_fraction=1.0, max_points_per_cluster=len(X), **options)
    centers = model.train(X)
    model.assign_training_points(X, centers)
    return centers


def fit_faiss(X: np.ndarray, k: int) -> np.ndarray:
    model = faiss.Kmeans(X.shape[1], k, min_points_per_centroid=1)
    model.train(X)
    return model.centroids


FITS: dict[str, tuple[Fit, dict[str, Fit]]] = {
    "iterations": (
        partial(fit_cumulo, init="random", n_init=1, effort=0, max_iter=ITERATIONS, tol=0),
        {
            "rabitqlib": partial(fit_rabitq, rabitqlib.RaBitQKMeans),
            "SuperKMeans": partial(
                fit_superkmeans, hierarchical=False, iters=ITERATIONS, early_termination=False
            ),
        },
    ),
    "hierarchical": (
        partial(fit_cumulo, init="hierarchical", n_init=1, effort=0, max_iter=1),
        {"SuperKMeans": partial(fit_superkmeans, hierarchical=True)},
    ),
    "default": (fit_cumulo, {"faiss": fit_faiss}),
}


def compare_fits(X: np.ndarray, k: int, fit: Fit, peers: dict[str, Fit]) -> tuple[str, float, float, str]:
    """Return the faster peer, its time, Cumulo's time, and the ratio of the inertias."""
    fit(X[:8000], 64)
    seconds, centers = harness.measure_time(partial(fit, X, k))
    results = {name: harness.measure_time(partial(peer, X, k)) for name, peer in peers.items()}
    peer = min(results, key=lambda name: results[name][0])
    ratio = harness.compute_true_inertia(X, centers) / harness.compute_true_inertia(X, results[peer][1])
    return peer, results[peer][0], seconds, f"{ratio:.4f}"


def compare_searches(X: np.ndarray, k: int, n_nearest: int) -> tuple[str, float, float, str]:
    """Time the nearest centres of all rows, for centres from two iterations."""
    model = KMeans(k, init="random", n_init=1, effort=0, max_iter=2, random_state=0).fit(X[: 8 * k])
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(model.cluster_centers_.astype(np.float32))
    search = model.predict if n_nearest == 1 else partial(model.find_nearest_centers, n_nearest=n_nearest)
    search(X[:8000])
    seconds = harness.measure_time(partial(search, X))[0]
    return "faiss", harness.measure_time(partial(index.search, X, n_nearest))[0], seconds, ""


def measure_peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def print_memory(X: np.ndarray, k: int) -> None:
    X = X.astype(np.float16)
    for metric in "euclidean", "cosine":
        model = KMeans(k, metric=metric, max_iter=5, random_state=0)
        model.fit(X[:8000]).predict(X[:8000])
        peaks = (measure_peak_bytes(partial(method, X)) for method in (model.fit, model.predict))
        harness.print_row(
            f"{len(X):,} x {X.shape[1]}", k, metric, *(f"{peak / X.nbytes:.2f}" for peak in peaks)
        )


def main() -> None:
    comparisons = {name: partial(compare_fits, fit=fit, peers=peers) for name, (fit, peers) in FITS.items()}
    comparisons["predict"] = partial(compare_searches, n_nearest=1)
    comparisons["nearest"] = partial(compare_searches, n_nearest=NEAREST_COUNT)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--work", nargs="+", choices=[*comparisons, "memory"], default=[*comparisons, "memory"]
    )
    parser.add_argument("--columns", nargs="+", type=int, choices=MODELS, default=list(MODELS))
    parser.add_argument("-k", nargs="+", type=int, default=[256, 1024, 4096])
    arguments = parser.parse_args()
    cases = [(X, k) for X in map(load_embeddings, arguments.columns) for k in arguments.k]
    for work in arguments.work:
        if work == "memory":
            harness.print_header("float16 rows x columns", "k", "metric", "fit, peak / input", "predict")
            for X, k in cases:
                print_memory(X, k)
            continue
        harness.print_header(
            f"{work}: rows x columns", "k", "faster peer", "its time", "Cumulo", "speed-up", "error ratio"
        )
        for X, k in cases:
            peer, peer_seconds, seconds, inertia_ratio = comparisons[work](X, k)
            times = map(harness.format_seconds, (peer_seconds, seconds))
            harness.print_row(
                f"{len(X):,} x {X.shape[1]}", k, peer, *times, f"{peer_seconds / seconds:.1f}x", inertia_ratio
            )


if __name__ == "__main__":
    main()
