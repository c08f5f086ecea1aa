"""Odd shapes and awkward inputs, each beside scikit-learn."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.cluster import KMeans as ScikitKMeans

from benchmarks import harness
from cumulo import KMeans

ITERATIONS = 20


class Input(NamedTuple):
    name: str
    n: int
    d: int
    k: int
    convert: Callable[[np.ndarray], Any] = np.asarray
    weighted: bool = False


def add_outliers(X: np.ndarray) -> np.ndarray:
    X[:: len(X) // 10] *= 1e7
    return X


def separate_groups(X: np.ndarray) -> np.ndarray:
    """No shift brings all groups near zero, so float32 can't tell centres within a group apart."""
    return X + 1e6 * np.random.default_rng(0).integers(5, size=(len(X), 1))


INPUTS = (
    Input("tiny", 30, 4, 3),
    Input("small", 1000, 10, 8),
    Input("usual", 30_000, 20, 10),
    Input("ten times usual", 300_000, 20, 10),
    Input("one column", 300_000, 1, 17),
    Input("5 columns", 300_000, 5, 17),
    Input("17 columns", 100_000, 17, 17),
    Input("3,000 columns", 5000, 3000, 17),
    Input("few rows, 3,000 columns", 200, 3000, 5),
    Input("one cluster", 300_000, 17, 1),
    Input("two clusters", 300_000, 17, 2),
    Input("10,000 clusters", 50_000, 17, 10_000),
    Input("k near the row count", 2000, 17, 1900),
    Input("heavy duplicates", 300_000, 5, 17, lambda X: np.tile(X[:60], (len(X) // 60, 1))),
    Input("skewed weights", 100_000, 17, 17, weighted=True),
    Input("far outliers", 100_000, 17, 17, add_outliers),
    Input("offset by 1e9", 100_000, 17, 17, lambda X: X + 1e9),
    Input("groups 1e6 apart", 100_000, 17, 50, separate_groups),
    Input("uint8", 100_000, 64, 17, lambda X: (X * 10 + 128).clip(0, 255).astype(np.uint8)),
    Input("Fortran order", 300_000, 17, 17, np.asfortranarray),
    Input("pandas frame", 300_000, 17, 17, pd.DataFrame),
    Input("Polars frame", 300_000, 17, 17, pl.DataFrame),
    Input("sparse, narrow", 100_000, 50, 17, lambda X: sparse.csr_array(X * (X > 4))),
)


def time_pair(calls: list[Callable[[], Any]]) -> tuple[str, list[Any]]:
    """Cumulo's time and speed-up, and both results. Cumulo's call comes first. Each is timed twice."""
    (cumulo_seconds, cumulo_result), (peer_seconds, peer_result) = (
        min((harness.measure_time(call, 0.15) for _ in range(2)), key=lambda timing: timing[0])
        for call in calls
    )
    return f"{harness.format_seconds(cumulo_seconds)}, {peer_seconds / cumulo_seconds:.1f}x", [
        cumulo_result,
        peer_result,
    ]


def compare_libraries(case: Input) -> list[str]:
    X = case.convert(harness.make_mixture(case.n, case.d, 25, np.float64, seed=1))
    dense = np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)
    weights = np.random.default_rng(0).lognormal(sigma=5, size=case.n) if case.weighted else None
    start = harness.sample_distinct_rows(dense, case.k)
    iterations = KMeans(case.k, init=start, max_iter=ITERATIONS, tol=0).fit(X, sample_weight=weights).n_iter_

    def make_fit_calls(**options: Any) -> list[Callable[[], Any]]:
        makers = KMeans, ScikitKMeans
        return [partial(make(case.k, **options).fit, X, sample_weight=weights) for make in makers]

    same_start, _ = time_pair(make_fit_calls(init=start, max_iter=iterations, tol=0))
    default, models = time_pair(make_fit_calls(random_state=0))
    cumulo_inertia, peer_inertia = (
        harness.compute_true_inertia(dense, model.cluster_centers_, weights) for model in models
    )
    predict, _ = time_pair([partial(model.predict, X) for model in models])
    few = X if case.n * case.k < 10**8 else X[:5000]
    transform, _ = time_pair([partial(model.transform, few) for model in models])
    return [same_start, default, f"{cumulo_inertia / peer_inertia:.3g}", predict, transform]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the inputs whose name contains one of these")
    names = parser.parse_args().names
    warnings.simplefilter("ignore")
    harness.print_header(
        "input", "rows x columns", "k", "same start", "default fit", "its error ratio", "predict", "transform"
    )
    for case in INPUTS:
        if not names or any(name in case.name for name in names):
            harness.print_row(case.name, f"{case.n:,} x {case.d:,}", f"{case.k:,}", *compare_libraries(case))


if __name__ == "__main__":
    main()
