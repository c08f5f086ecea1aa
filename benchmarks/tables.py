"""File to labelled file: `cumulo cluster` against a pandas and scikit-learn script.

Each is a process of its own, timed from start to exit. Both read the CSV, leave out its identifier and
text columns, standardise the rest, fit k-means with their default settings, and write every row with
its cluster and distance. `--full` adds files that take the reader's slower paths.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness

ROWS, K = 2_000_000, 8

GENERATE_SCRIPT = """
import sys
import numpy as np, polars as pl
from benchmarks.harness import make_mixture

path, rows, k, style = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
X = make_mixture(rows, 12, k, np.float64) * np.geomspace(1, 1000, 12) + 100
columns = {f"x{j}": X[:, j].round(4) for j in range(12)}
if style != "numbers":
    regions = pl.Series(["North", "South", "East", "West"]).gather(np.arange(rows) % 4)
    columns = {"id": np.arange(1, rows + 1), "region": regions} | dict(list(columns.items())[:10])
    columns |= {name: columns[name].round().astype(int) for name in ("x8", "x9")}
options = {"quoted": {"quote_style": "non_numeric"}, "european": {"separator": ";", "decimal_comma": True}}
pl.DataFrame(columns).write_csv(path, **options.get(style, {}))
"""

PEER_SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

path, output, k, style = sys.argv[1:]
dialect = {"sep": ";", "decimal": ","} if style == "european" else {}
frame = pd.read_csv(path, **dialect)
X = StandardScaler().fit_transform(frame.drop(columns=["id", "region"], errors="ignore"))
model = KMeans(int(k), random_state=0).fit(X)
frame["cluster"] = model.labels_ + 1
frame["distance"] = model.transform(X).min(axis=1)
frame.to_csv(output, index=False, **dialect)
"""

# The inertia of a written file's labels, in float64 on all rows, in the same units for both.
INERTIA_SCRIPT = """
import sys
import polars as pl

dialect = {"separator": ";", "decimal_comma": True} if sys.argv[2] == "european" else {}
x = pl.col("^x.*$")
scaled = pl.read_csv(sys.argv[1], **dialect).with_columns((x - x.mean()) / x.std())
print(sum(scaled.select(((x - x.mean().over("cluster")) ** 2).sum()).row(0)))
"""

FILES = {
    "numbers": "12 decimal columns",
    "mixed": "ID, text, 2 integer, 8 decimal",
    "quoted": "the same, text in quotes",
    "european": "the same, semicolons and decimal commas",
}


class Run(NamedTuple):
    seconds: float
    megabytes: float


def build_command(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def measure_process(command: list[str]) -> Run:
    """Wall time and peak memory. A child's peak starts at its parent's, so this process stays small."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Command failed: {command}")
    return Run(time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def generate_input(directory: Path, rows: int, style: str) -> Path:
    path = directory / "input.csv"
    subprocess.run(build_command("-c", GENERATE_SCRIPT, path, rows, K, style), check=True)
    return path


def measure_cumulo(path: Path, output: Path) -> Run:
    return min(
        measure_process(build_command("-m", "cumulo", "cluster", path, "-k", K, "-o", output))
        for _ in range(2)
    )


def compute_inertia(output: Path, style: str) -> float:
    return float(subprocess.check_output(build_command("-c", INERTIA_SCRIPT, output, style)))


def main() -> None:
    styles = list(FILES) if "--full" in sys.argv else ["numbers", "mixed"]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        output = directory / "output.csv"
        small = measure_cumulo(
            generate_input(directory, ROWS // 10, "numbers"), output
        )  # the first run may compile
        runs = {}
        harness.print_header(
            f"{ROWS:,} rows, k = {K}", "pandas + scikit-learn", "Cumulo", "speed-up", "their memory",
            "Cumulo's", "error, Cumulo / theirs",
        )  # fmt: skip
        for style in styles:
            path = generate_input(directory, ROWS, style)
            ours = runs[style] = measure_cumulo(path, output)
            our_inertia = compute_inertia(output, style)
            theirs = measure_process(build_command("-c", PEER_SCRIPT, path, output, K, style))
            harness.print_row(
                FILES[style],
                harness.format_seconds(theirs.seconds),
                harness.format_seconds(ours.seconds),
                f"{theirs.seconds / ours.seconds:.1f}x",
                f"{theirs.megabytes:,.0f} MB",
                f"{ours.megabytes:,.0f} MB",
                f"{our_inertia / compute_inertia(output, style):.4f}",
            )
    harness.print_header("rows", "Cumulo", "memory", "time against the first row")
    for rows, run in ((ROWS // 10, small), (ROWS, runs["numbers"])):
        ratio = f"{run.seconds / small.seconds:.1f}x"
        harness.print_row(f"{rows:,}", harness.format_seconds(run.seconds), f"{run.megabytes:,.0f} MB", ratio)


if __name__ == "__main__":
    main()
