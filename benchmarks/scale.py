"""A file 8 times the memory budget, and two Dask workers, against memory and against dask-ml."""

import argparse
import math
import multiprocessing
import pickle
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from benchmarks.harness import (
    compute_true_inertia,
    format_seconds,
    make_mixture,
    measure_time,
    print_header,
    print_row,
)
from cumulo import KMeans
from cumulo.kmeans.lloyd import Loop
from cumulo.kmeans.metric import ScaledRows
from cumulo.storage.arrays import NpyFile, StoredArray
from cumulo.storage.memory_budget import memory_budget
from cumulo.storage.paging import PagedBlock
from cumulo.storage.sources import to_rows

COLUMNS, ITERATIONS, WORKERS = 16, 30, 2
ROWS, K = 20_000_000, 100
PEER_ROWS, PEER_K = 3_000_000, 50
CHUNK_ROWS = 2_000_000  # 128 MB, Dask's default size
MB = 2**20


def fit(X: Any, k: int, **options: Any) -> KMeans:
    """With seeding and the search, unless the options give a start."""
    return KMeans(k, **{"max_iter": ITERATIONS, "random_state": 0} | options).fit(X)


def build_cases(start: np.ndarray) -> dict[str, dict[str, Any]]:
    return {"seeded": {}, f"{ITERATIONS} iterations from the first rows": {"init": start, "tol": 0}}


def read_resident_bytes(field: str) -> int:
    """A field of /proc/self/status in bytes. It includes mapped pages."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def measure_streamed_fit(path: Path, budget: int, options: dict[str, Any]) -> tuple[float, float, int, int]:
    """In a fresh process: seconds, error, bytes at start-up, and the most bytes beyond those."""
    fit(make_mixture(100_000, COLUMNS, K), K)
    start_up = read_resident_bytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    with memory_budget(budget):
        elapsed, model = measure_time(lambda: fit(path, K, **options), budget_seconds=math.inf, max_repeats=2)
    return elapsed, model.inertia_, start_up, read_resident_bytes("VmHWM") - start_up


def print_file_table(path: Path, start: np.ndarray, in_memory: dict[str, tuple[float, KMeans]]) -> None:
    budget = path.stat().st_size // 8
    print(f"\nA .npy file of {ROWS:,} x {COLUMNS} float32, k = {K}, with a budget of {budget / MB:.0f} MB.")
    print_header(
        "fit", "in memory", "from the file", "file / memory", "error ratio", "start-up", "peak beyond it"
    )
    for name, options in build_cases(start).items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            elapsed, error, start_up, peak = executor.submit(
                measure_streamed_fit, path, budget, options
            ).result()
        cumulo_seconds, model = in_memory[name]
        sizes = (f"{size / MB:.0f} MB" for size in (start_up, peak))
        print_row(
            name,
            format_seconds(cumulo_seconds),
            format_seconds(elapsed),
            f"{elapsed / cumulo_seconds:.2f}",
            f"{error / model.inertia_:.6f}",
            *sizes,
        )


def rebuild_and_run(block: PagedBlock, operation: Any) -> Any:
    """`PagedBlock.run` without paging: every pass builds the block from the file."""
    with block._borrow_rows(False) as values:
        return operation(block._build_block(values))


def print_paging_table(directory: Path) -> None:
    """What `storage/leases.py` and `storage/paging.py` gain over plain reads."""
    print(f"\n{ITERATIONS} iterations on a .npy file, k = {K}, with a budget of 160 MB.")
    print_header("float32 rows", "Cumulo", "without leases", "without paging")
    for row_count, column_count in ((2_000_000, 16), (300_000, 128)):
        values, path = make_mixture(row_count, column_count, K), directory / f"{column_count}.npy"
        np.save(path, values)
        run = partial(measure_time, partial(fit, path, K, init=values[:K], tol=0), 4)
        with memory_budget("160MB"):
            elapsed = run()[0]
            with mock.patch.object(NpyFile, "borrow_rows", StoredArray.borrow_rows):
                without_leases = run()[0]
            with mock.patch.object(PagedBlock, "run", rebuild_and_run):
                without_paging = run()[0]
        ratios = (f"{other / elapsed:.2f}x" for other in (without_leases, without_paging))
        print_row(f"{row_count:,} x {column_count}", format_seconds(elapsed), *ratios)


def read_chunk(path: Path, block_info: Any) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[slice(*block_info[None]["array-location"][0])])


def load_on_workers(path: Path, chunk_rows: int) -> da.Array:
    chunks = da.core.normalize_chunks((chunk_rows, -1), np.load(path, mmap_mode="r").shape)
    X = da.map_blocks(read_chunk, path, chunks=chunks, meta=np.empty((0, 0), np.float32)).persist()
    wait(X)
    return X


def fit_and_label(X: da.Array, k: int, **options: Any) -> KMeans:
    """A fit on Dask leaves `labels_` lazy, while one in memory makes them. This makes them too."""
    model = fit(X, k, **options)
    wait(model.labels_.persist())
    return model


def print_dask_table(X: da.Array, start: np.ndarray, in_memory: dict[str, tuple[float, KMeans]]) -> None:
    print(f"\n{ROWS:,} x {COLUMNS} float32, k = {K}, in {X.npartitions} chunks on {WORKERS} workers.")
    print_header("fit", "in memory", "on Dask", "Dask / memory", "with labels_ computed", "error ratio")
    for name, options in build_cases(start).items():
        cumulo_seconds, loaded = in_memory[name]
        elapsed, model = measure_time(
            lambda options=options: fit(X, K, **options), budget_seconds=math.inf, max_repeats=2
        )
        labelling, _ = measure_time(lambda model=model: wait(model.labels_.persist()), max_repeats=1)
        ratios = f"{elapsed / cumulo_seconds:.2f}", f"{(elapsed + labelling) / cumulo_seconds:.2f}"
        print_row(
            name,
            format_seconds(cumulo_seconds),
            format_seconds(elapsed),
            *ratios,
            f"{model.inertia_ / loaded.inertia_:.6f}",
        )


def print_iteration_table(X: da.Array, start: np.ndarray) -> None:
    rows = to_rows(X)
    rows.reduce(methodcaller("compute_magnitude"))
    ends = [time.perf_counter()]
    Loop(ScaledRows(rows), ITERATIONS, 0, lambda _: ends.append(time.perf_counter())).run(start)
    passes = np.diff(ends)
    step = methodcaller("compute_cluster_stats", start)
    sent, returned = len(pickle.dumps(step)), rows.reduce(lambda block: len(pickle.dumps(step(block))), max)
    print_header("cost of an iteration", "measured")
    print_row("the first, with no bounds", format_seconds(passes[0]))
    print_row(f"the median of the next {len(passes) - 1}", format_seconds(float(np.median(passes[1:]))))
    for count in (WORKERS, 1000):
        tiny = to_rows(da.ones((count, 1), chunks=1))
        tiny.reduce(methodcaller("compute_magnitude"))
        elapsed, _ = measure_time(lambda tiny=tiny: tiny.reduce(methodcaller("compute_magnitude")))
        print_row(f"scheduling alone, {count:,} chunks", format_seconds(elapsed))
    print_row("sent to each chunk", f"{sent:,} bytes")
    print_row("returned by each chunk", f"{returned:,} bytes")


def print_peer_table(directory: Path) -> None:
    from dask_ml.cluster import KMeans as PeerKMeans

    values = make_mixture(PEER_ROWS, COLUMNS, PEER_K)
    np.save(directory / "peer.npy", values)
    X = load_on_workers(directory / "peer.npy", PEER_ROWS // (2 * WORKERS))
    cumulo_seconds, model = measure_time(lambda: fit_and_label(X, PEER_K), budget_seconds=2, max_repeats=3)
    with warnings.catch_warnings(action="ignore"):
        PeerKMeans(2, max_iter=1, init_max_iter=1).fit(da.from_array(values[:4000], (1000, -1)))
        peer_seconds, peer = measure_time(
            lambda: PeerKMeans(PEER_K, max_iter=ITERATIONS, random_state=0).fit(X), max_repeats=1
        )
    errors = [compute_true_inertia(values, np.asarray(fitted.cluster_centers_)) for fitted in (model, peer)]
    print(f"\n{PEER_ROWS:,} x {COLUMNS} float32, k = {PEER_K}, seeded, on {WORKERS} workers.")
    print_header("dask-ml", "iterations", "Cumulo", "iterations", "speed-up", "error, Cumulo / dask-ml")
    times = format_seconds(peer_seconds), peer.n_iter_, format_seconds(cumulo_seconds), model.n_iter_
    print_row(*times, f"{peer_seconds / cumulo_seconds:.1f}x", f"{errors[0] / errors[1]:.4f}")


def start_local_cluster() -> LocalCluster:
    scheduler_options = {"dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=scheduler_options,
    )


def main() -> None:
    all_parts = ["file", "paging", "dask", "dask-ml"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=all_parts, action="append", help="run just this part")
    parts = parser.parse_args().only or all_parts
    small = make_mixture(100_000, COLUMNS, K)
    fit(small, K)

    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "rows.npy")
        if {"file", "dask"} & set(parts):
            values = make_mixture(ROWS, COLUMNS, K)
            np.save(path, values)
            start = values[:K].astype(np.float64)
            in_memory = {
                case: measure_time(
                    lambda options=options, X=values: fit(X, K, **options),
                    budget_seconds=math.inf,
                    max_repeats=2,
                )
                for case, options in build_cases(start).items()
            }
            del values
        if "file" in parts:
            print_file_table(path, start, in_memory)
        if "paging" in parts:
            print_paging_table(Path(name))
        if not {"dask", "dask-ml"} & set(parts):
            return
        with start_local_cluster() as cluster, Client(cluster):
            fit_and_label(da.from_array(small, (12_500, -1)), K)
            if "dask" in parts:
                X = load_on_workers(path, CHUNK_ROWS)
                print_dask_table(X, start, in_memory)
                print_iteration_table(X, start)
                del X
            if "dask-ml" in parts:
                print_peer_table(Path(name))


if __name__ == "__main__":
    main()
