"""The time and memory that profiles, rules and members add to `cumulo cluster`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import format_seconds, make_mixture, print_header, print_row

ROWS, COLUMNS, K = 1_000_000, 10, 6
CARS = Path(__file__).parents[1] / "examples" / "data" / "cars.csv"
# Runs the command, and then prints the seconds spent in `describe_clusters` and the peak resident kilobytes.
_SCRIPT = """
import atexit, resource, sys, time
from cumulo.cli.main import run
from cumulo.workflows import cluster

def describe_and_time(*arguments, describe=cluster.describe_clusters):
    start = time.perf_counter()
    description = describe(*arguments)
    seconds = time.perf_counter() - start
    atexit.register(lambda: print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    return description

cluster.describe_clusters = describe_and_time
run(["cluster", *sys.argv[1:]])
"""


def run_command(arguments: list[object]) -> tuple[float, float, float]:
    """The seconds in total and for the description, and the peak megabytes."""
    start = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-c", _SCRIPT, *map(str, arguments)], capture_output=True, check=True
    )
    seconds, kilobytes = map(float, output.stdout.split()[-2:])
    return time.perf_counter() - start, seconds, kilobytes / 1024


def write_large_table(path: Path) -> None:
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(make_mixture(ROWS, COLUMNS, K, np.float64).round(3))
    categories = {
        name: pl.Series(list("abcdefgh")).gather(rng.integers(8, size=ROWS)) for name in ("region", "plan")
    }
    frame.with_columns(**categories).write_csv(path)


def main() -> None:
    print_header("`cumulo cluster`", "whole command", "profiles, rules and members", "added", "peak memory")
    with tempfile.TemporaryDirectory() as directory:
        write_large_table(large := Path(directory, "large.csv"))
        page = ["--report", Path(directory, "report.html")]
        cases: dict[str, list[object]] = {
            "406 cars": [CARS],
            "406 cars, `--report`": [CARS, *page],
            f"{ROWS:,} x {COLUMNS + 2}, `-k {K}`": [large, "-k", K],
            "the same, `--report`": [large, "-k", K, *page],
            "the same, `--memory 50MB`": [large, "-k", K, "--memory", "50MB"],
            "the same, `--memory 50MB --report`": [large, "-k", K, "--memory", "50MB", *page],
        }
        for name, arguments in cases.items():
            total, seconds, megabytes = min(run_command(arguments) for _ in range(2))
            added = f"{seconds / (total - seconds):.0%}"
            print_row(name, format_seconds(total), format_seconds(seconds), added, f"{megabytes:.0f} MB")


if __name__ == "__main__":
    main()
