"""Discriminant analysis: speed against scikit-learn, accuracy on wide data, and the statistics' cost."""

import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from benchmarks.harness import format_seconds, measure_time, print_header, print_row
from cumulo import DiscriminantAnalysis
from cumulo.discriminant.assessment import assess_classifier, evaluate_classifier
from cumulo.discriminant.fit import DiscriminantOptions, fit_discriminant
from cumulo.reports.discriminant_statistics import build_statistics_report
from cumulo.storage.sources import to_rows

CASES = [(1_000, 5, 3), (1_000, 5, 10), (1_000_000, 50, 10)]
PEERS = {
    "linear": (LinearDiscriminantAnalysis, ("svd", "lsqr", "eigen")),
    "quadratic": (QuadraticDiscriminantAnalysis, ("svd", "eigen")),
}


def fit_and_predict(model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return model.fit(X, y).predict(X)


def fit_and_cross_validate(model: DiscriminantAnalysis, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return model.fit(X, y).leave_one_out_proba()


def make_classes(n: int, d: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.permutation(n) % groups
    return rng.standard_normal((n, d)) + (rng.standard_normal((groups, d)) * 2 / d**0.5)[y], y


def compare_speed() -> None:
    print_header(
        *("rows x columns, groups", "method", "scikit-learn", "its solver", "Cumulo", "ratio", "same label"),
        *("fit and leave-one-out", "over fit and predict"),
    )
    for n, d, groups in CASES:
        X, y = make_classes(n, d, groups)
        for method, (peer, solvers) in PEERS.items():
            model = DiscriminantAnalysis(method)
            fit_and_cross_validate(model, X[:1000], y[:1000])
            peer_seconds, peer_labels, solver = min(
                (
                    (
                        *measure_time(partial(fit_and_predict, peer(solver=solver), X, y), max_repeats=200),
                        solver,
                    )
                    for solver in solvers
                ),
                key=lambda run: run[0],
            )
            own_seconds, own_labels = measure_time(partial(fit_and_predict, model, X, y), max_repeats=200)
            held_out, _ = measure_time(partial(fit_and_cross_validate, model, X, y), max_repeats=200)
            print_row(
                *(
                    f"{n:,} x {d}, {groups}",
                    method,
                    format_seconds(peer_seconds),
                    solver,
                    format_seconds(own_seconds),
                    f"{peer_seconds / own_seconds:.1f}x",
                ),
                *(
                    f"{(own_labels == peer_labels).mean():.2%}",
                    format_seconds(held_out),
                    f"{held_out / own_seconds:.1f}x",
                ),
            )


def compare_wide_accuracy() -> None:
    """Mean test accuracy over 20 small training sets."""
    print_header("data", "rows x columns", "linear", "quadratic", "scikit-learn's linear with shrinkage")
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage="auto")
    models = DiscriminantAnalysis(), DiscriminantAnalysis("quadratic"), peer
    warnings.filterwarnings("ignore", "Set aside")
    for load, class_size in (load_digits, 5), (load_breast_cancer, 10), (load_wine, 4):
        (X, y), rng, scores = load(return_X_y=True), np.random.default_rng(0), []
        for _ in range(20):
            is_training = np.zeros(len(y), bool)
            for label in np.unique(y):
                is_training[rng.choice(np.flatnonzero(y == label), class_size, replace=False)] = True
            training, test = (X[is_training], y[is_training]), (X[~is_training], y[~is_training])
            scores.append([model.fit(*training).score(*test) for model in models])
        shape = f"{is_training.sum()} x {X.shape[1]}"
        print_row(load.__name__.removeprefix("load_"), shape, *(f"{s:.1%}" for s in np.mean(scores, 0)))


def run_python(*arguments: object) -> str:
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def measure_statistics(X: np.ndarray, y: np.ndarray) -> float:
    """The seconds that the statistics add: scatters, tests, the cluster check, tables and an import."""
    names = list(map(str, np.unique(y)))
    rows = to_rows(X, None, y)
    fit = partial(fit_discriminant, rows, DiscriminantOptions(), names)

    def fit_and_describe() -> list[Any]:
        model, moments = fit(for_statistics=True)
        return list(build_statistics_report(model, assess_classifier(rows, model, moments).statistics))

    script = "import scipy.linalg, timeit; print(timeit.timeit('import scipy.special', number=1))"
    import_seconds = min(float(run_python("-c", script)) for _ in range(3))
    baseline_seconds = measure_time(lambda: evaluate_classifier(rows, fit()[0]))[0]
    return import_seconds + max(0, measure_time(fit_and_describe)[0] - baseline_seconds)


def measure_command() -> None:
    """The whole command on Parquet, which is the quickest format to read and so the hardest case."""
    print_header("rows x columns, groups", "command", "of which statistics", "added", "with --stepwise")
    for d, groups in (10, 4), (50, 10):
        X, y = make_classes(1_000_000, d, groups)
        with TemporaryDirectory() as directory:
            path = Path(directory, "table.parquet")
            pl.DataFrame(X).with_columns(kind=y).write_parquet(path, compression="uncompressed")
            command = partial(run_python, "-m", "cumulo", "discriminate", path, "--group", "kind")
            command()
            seconds, stepwise_seconds = (
                measure_time(partial(command, *extra), 3)[0] for extra in ([], ["--stepwise"])
            )
        added = measure_statistics(X, y)
        cells = format_seconds(seconds), format_seconds(added), f"{added / (seconds - added):.1%}"
        print_row(f"1,000,000 x {d}, {groups}", *cells, format_seconds(stepwise_seconds))


BENCHMARKS = {"speed": compare_speed, "wide": compare_wide_accuracy, "command": measure_command}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
