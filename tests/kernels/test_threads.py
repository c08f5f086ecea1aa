"""The scheduler, thread limits, forks and Ctrl-C, mostly in subprocesses."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from cumulo import KMeans
from cumulo.kernels.cpu.unique_rows import gather_entries
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.workers import parallel_kernel

requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")


@parallel_kernel
def copy_through_workspace(start, stop, out, workspace):
    for item in range(start, stop):
        for array in workspace:
            for i in range(array.size):
                array[i] = item
        for array in workspace:
            for i in range(array.size):
                out[item] += array[i]


def test_importing_the_command_line_loads_no_heavy_library(start_python):
    code = "import sys, cumulo.cli.main; print({'numba', 'numpy', 'sklearn', 'polars'} & set(sys.modules))"
    assert start_python("-c", code).read_output()[0] == "set()\n"


@requires_fork
def test_fit_in_a_forked_child_matches_the_parent(start_python):
    code = """
import multiprocessing, numpy as np
from cumulo import KMeans
X = np.random.default_rng(0).normal(size=(100_000, 4))
def fit():
    return KMeans(5, random_state=0, max_iter=5).fit(X).cluster_centers_.tobytes()
expected = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(fit) == expected)
"""
    assert start_python("-c", code).read_output()[0] == "True\n"


@requires_fork
def test_child_forked_while_another_thread_holds_locks_finishes(start_python):
    code = """
import os, signal, threading, time, numpy as np
from numba.core.compiler_lock import global_compiler_lock
from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.caching import cached_property

class Lazy:
    @cached_property
    def value(self):
        if threading.current_thread() is not threading.main_thread():
            with global_compiler_lock:
                locked.set()
                time.sleep(0.2)
            threading.Event().wait()
        return 1

locked = threading.Event()
threading.Thread(target=lambda: Lazy().value, daemon=True).start()
locked.wait()
if os.fork() == 0:
    signal.alarm(120)
    squared_distances = DenseBlock(np.ones((1, 2))).compute_squared_distances(np.zeros((1, 2)))
    print(Lazy().value, squared_distances[0, 0], flush=True)
    os._exit(0)
os.wait()
"""
    assert start_python("-c", code).read_output()[0] == "1 2.0\n"


def test_only_the_calling_thread_compiles_and_loads_numba_extensions(start_python, tmp_path):
    (tmp_path / "extension-1.dist-info").mkdir()
    (tmp_path / "extension-1.dist-info/METADATA").write_text("Name: extension\nVersion: 1\n")
    (tmp_path / "extension-1.dist-info/entry_points.txt").write_text(
        "[numba_extensions]\ninit = __main__:init\n"
    )
    code = f"""
import sys, threading, numpy as np
sys.path.append({str(tmp_path)!r})
from numba.core import compiler_lock, event
from cumulo.kernels.cpu.unique_rows import gather_entries
from cumulo.kernels.jit import threads

def init():
    print("loaded with the lock:", compiler_lock.global_compiler_lock.is_locked())

class Listener(event.Listener):
    def on_start(self, _):
        names.add(threading.current_thread().name)
    on_end = on_start

names, entries = set(), np.zeros(1000, np.int32)
with event.install_listener("numba:compiler_lock", Listener()), threads.use_threads(3):
    threads.run_parallel(gather_entries, 1000, 1e6, entries, entries, entries)
    threads._get_pool().shutdown()
print(names)
"""
    output = start_python("-c", code, CUMULO_CACHE_DIR=tmp_path).read_output()[0]
    assert output == "loaded with the lock: True\n{'MainThread'}\n"


def test_fit_finishes_after_the_main_thread_ends(start_python):
    code = """
import threading, numpy as np
from cumulo import FuzzyKMeans
X = np.random.default_rng(0).normal(size=(100_000, 4))
FuzzyKMeans(5, max_iter=2).fit(X)
def fit():
    threading.main_thread().join()
    print(len(FuzzyKMeans(5, max_iter=2).fit(X).labels_))
threading.Thread(target=fit).start()
"""
    assert start_python("-c", code).read_output()[0] == "100000\n"


def test_concurrent_fits_at_any_thread_count_are_bit_identical():
    X = np.random.default_rng(0).normal(size=(60_000, 6))

    def fit_model(thread_count):
        with threads.use_threads(thread_count):
            model = KMeans(20, random_state=1, max_iter=20).fit(X)
        return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(fit_model, [1, 2, 3, 8]))) == 1


def test_omp_num_threads_limits_the_thread_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.get_thread_count() == 1


@pytest.mark.parametrize(("user_api", "is_limited"), [(None, True), ("openmp", True), ("blas", False)])
def test_threadpool_limits_applies_inside_its_block(user_api, is_limited):
    default_count = threads.get_thread_count()
    with threadpoolctl.threadpool_limits(1, user_api):
        assert threads.get_thread_count() == (1 if is_limited else default_count)
    assert threads.get_thread_count() == default_count


def test_threadpool_limits_applies_before_the_engine_is_imported(start_python):
    code = """
import cumulo, threadpoolctl
with threadpoolctl.threadpool_limits(1):
    from cumulo.core.thread_limit import get_thread_limit
    print(get_thread_limit())
"""
    assert start_python("-c", code).read_output()[0] == "1\n"


def test_long_job_is_split_into_short_calls_and_stops_at_an_interrupt():
    ranges = []

    def record_range(control_block, start, stop, *_):
        ranges.append((start, stop))
        if len(ranges) == 3:
            raise KeyboardInterrupt

    with threads.use_threads(1), pytest.raises(KeyboardInterrupt):
        threads.run_parallel(record_range, 10_000, 100e9 - 1)
    assert ranges == [(0, 5), (5, 10), (10, 15)]


def test_parallel_jobs_cover_each_item_once():
    rng = np.random.default_rng(0)
    jobs = list(zip(rng.integers(1, 5000, 2000).tolist(), 10 ** rng.uniform(3, 9, 2000), strict=True))

    def run_jobs(thread_count):
        with threads.use_threads(thread_count):
            for item_count, estimated_ns in jobs:
                # Gathering in place adds 1 to an entry at every visit.
                entries, table = np.zeros(item_count, np.int32), np.arange(1, 9, dtype=np.int32)
                threads.run_parallel(gather_entries, item_count, estimated_ns, table, entries, entries)
                assert (entries == 1).all()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_jobs, [2, 3, 9]))


def test_each_worker_has_its_own_workspace():
    for thread_count in [5, 1, 2, 3] * 5:
        out, workspace = np.zeros(3000), (np.empty(300), np.empty(7))
        with threads.use_threads(thread_count):
            threads.run_parallel(copy_through_workspace, len(out), 1e6, out, workspace=workspace)
        np.testing.assert_array_equal(out, np.arange(3000) * 307)


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
def test_sigint_interrupts_a_fit(start_python):
    code = """
import signal, numpy as np
from cumulo import KMeans
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).random((200_000, 20))
KMeans(1000, init="first", max_iter=10**6, tol=0, verbose=1).fit(X)
"""
    process = start_python("-u", "-c", code)
    assert process.stdout.readline().startswith("Initialization complete")
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
