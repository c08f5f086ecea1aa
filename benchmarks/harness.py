"""Shared by the benchmarks: timing, the float64 inertia, data, and Markdown tables."""

import gzip
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def get_data_directory() -> Path:
    if not os.environ.get("CUMULO_DATA"):
        sys.exit("Set CUMULO_DATA to the directory of reference data: see docs/benchmarks.md.")
    return Path(os.environ["CUMULO_DATA"])


def measure_time(
    call: Callable[[], Any], budget_seconds: float = 0.5, max_repeats: int = 25
) -> tuple[float, Any]:
    """The minimum time in seconds, and a result. Repeats for `budget_seconds`; warm up first."""
    # OpenMP and BLAS threads spin for a while after their work, which would slow the next measurement.
    time.sleep(min(budget_seconds, 0.25))
    times: list[float] = []
    while not times or (sum(times) < budget_seconds and len(times) < max_repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def compute_true_inertia(X: np.ndarray, centers: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The sum of squared distances to the nearest centre, in float64 on all rows, without Cumulo."""
    mean = X.mean(0, dtype=np.float64)
    centers = centers - mean
    half_norms, inertia = (centers**2).sum(1) / 2, 0.0
    stride = max(1, 2**20 // max(len(centers), X.shape[1]))
    for start in range(0, len(X), stride):
        chunk = X[start : start + stride] - mean
        squared_distances = ((chunk - centers[(half_norms - chunk @ centers.T).argmin(1)]) ** 2).sum(1)
        inertia += (
            squared_distances.sum()
            if weights is None
            else squared_distances @ weights[start : start + stride]
        )
    return float(inertia)


def make_mixture(n: int, d: int, groups: int, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    """Unit normal clusters around centres with a standard deviation of 3."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), dtype)
    X += (3 * rng.standard_normal((groups, d), dtype))[rng.integers(groups, size=n)]
    return X


def sample_distinct_rows(X: np.ndarray, k: int) -> np.ndarray:
    """Initial centres, the same for every library."""
    rng = np.random.default_rng(0)
    sample = X[rng.choice(len(X), min(len(X), 4 * k), replace=False)]
    return rng.permutation(np.unique(sample, axis=0))[:k]


def load_fashion_mnist() -> np.ndarray:
    files = [FASHION_MNIST / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    images = [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16) for file in files]
    return np.concatenate(images).reshape(-1, 784)


def compute_geometric_mean(ratios: Iterable[float]) -> float:
    logs = [math.log(ratio) for ratio in ratios]
    return math.exp(sum(logs) / len(logs))


def format_seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_header(*names)
    for cells in rows:
        print_row(*cells)
