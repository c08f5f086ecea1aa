"""Memory beyond the input, start-up times from the shell, and how soon Ctrl-C stops a fit. Linux only."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

SHAPES = (
    (8_000_000, 2, 100, "float64"),
    (4_000_000, 3, 1024, "float32"),
    (2_000_000, 16, 50, "float64"),
    (500_000, 128, 1024, "float64"),
    (70_000, 784, 256, "float32"),
)
COMMAND = [sys.executable, "-m", "cumulo", "cluster", "examples/data/penguins.csv"]
LONG_FIT = """
import numpy as np
from cumulo import KMeans
X = np.random.default_rng(0).random((1_000_000, 64), np.float32)
KMeans(100).fit(X[:9000])
print(flush=True)
KMeans(2000, effort={effort}).fit(X)
"""


def read_status_kilobytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def print_extra_bytes(n: int, d: int, k: int, dtype: str) -> None:
    """Runs in a process of its own. The offset makes a float32 copy necessary."""
    from cumulo import KMeans

    X = harness.make_mixture(n, d, k, np.dtype(dtype))
    X += 100
    KMeans(min(k, 300)).fit(X[:25_000])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_status_kilobytes("VmRSS")
    KMeans(k, max_iter=10, random_state=0).fit(X)
    print((read_status_kilobytes("VmHWM") - before) * 1024)


def time_command(*options: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, *options], env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def time_interrupt(effort: int, delay_seconds: float) -> float:
    code = LONG_FIT.format(effort=effort)
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as fit:
        fit.stdout.readline()
        time.sleep(delay_seconds)
        start = time.perf_counter()
        fit.send_signal(signal.SIGINT)
        if fit.wait() != -signal.SIGINT:
            sys.exit("The fit ended before it was interrupted.")
        return time.perf_counter() - start


def main() -> None:
    harness.print_header("rows x columns", "k", "type", "input", "peak beyond it", "allowed")
    for n, d, k, dtype in SHAPES:
        code = f"from benchmarks.footprint import *; print_extra_bytes({n}, {d}, {k}, {dtype!r})"
        extra = int(subprocess.check_output([sys.executable, "-c", code]))
        sizes = n * d * np.dtype(dtype).itemsize, extra, 8 * n * d + 64 * n + 2 * 8 * k * d + 100e6
        harness.print_row(f"{n:,} x {d}", k, dtype, *(f"{size / 1e6:.0f} MB" for size in sizes))

    harness.print_header("what", "time")
    for options in (("-k", "3"), ()):
        name = " ".join(("cumulo cluster penguins.csv", *options))
        with tempfile.TemporaryDirectory() as cache:
            first, *later = (time_command(*options, CUMULO_CACHE_DIR=cache) for _ in range(4))
        harness.print_row(f"`{name}`, first run ever", harness.format_seconds(first))
        harness.print_row(f"`{name}`, later runs", harness.format_seconds(min(later)))
    slowest = max(time_interrupt(effort, delay_seconds) for effort in (0, 1) for delay_seconds in (0.7, 3))
    harness.print_row(
        "Ctrl-C to exit, 1,000,000 x 64, k = 2,000, slowest of 4", harness.format_seconds(slowest)
    )


if __name__ == "__main__":
    main()
