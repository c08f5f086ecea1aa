"""The default fit with many centres, beside `effort=0`, and its gain from a second core."""

import time

import numpy as np

from benchmarks import harness
from cumulo import KMeans
from cumulo.kernels.jit import threads

# Rows, columns, groups and k. Where the groups number k, their means are the optimum.
SHAPES = (100_000, 128, 1024, 1024), (100_000, 64, 4096, 4096), (100_000, 32, 40, 1000)


def time_fit(X: np.ndarray, k: int, **options: object) -> tuple[float, float]:
    start = time.perf_counter()
    model = KMeans(k, random_state=0, **options).fit(X)
    return time.perf_counter() - start, model.inertia_


def main() -> None:
    harness.print_header(
        *("rows x columns, groups", "k", "effort=0", "default", "speed-up", "inertia over effort=0's"),
        *("over the true groups'", "gain from all cores"),
    )
    for row_count, column_count, group_count, k in SHAPES:
        rng = np.random.default_rng(0)
        means = 3 * rng.standard_normal((group_count, column_count), np.float32)
        X = means[rng.integers(group_count, size=row_count)]
        X += rng.standard_normal(X.shape, np.float32)
        for effort in 0, 1:
            time_fit(X[:10_000], 300, effort=effort)
        (plain_seconds, plain_inertia), (seconds, inertia) = time_fit(X, k, effort=0), time_fit(X, k)
        with threads.use_threads(1):
            serial_seconds = time_fit(X, k)[0]
        harness.print_row(
            *(f"{row_count:,} x {column_count}, {group_count:,}", f"{k:,}"),
            *(harness.format_seconds(plain_seconds), harness.format_seconds(seconds)),
            *(f"{plain_seconds / seconds:.2f}x", f"{inertia / plain_inertia:.4f}"),
            f"{inertia / time_fit(X, k, init=means)[1]:.4f}" if k == group_count else "",
            f"{serial_seconds / seconds:.2f}x",
        )


if __name__ == "__main__":
    main()
