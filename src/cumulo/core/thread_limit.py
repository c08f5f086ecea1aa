"""The number of threads that this process may use, and its registration with threadpoolctl."""

import os
from functools import cache

import threadpoolctl


class _ThreadController(threadpoolctl.LibController):
    """Makes `threadpoolctl.threadpool_limits` apply to Cumulo's threads.

    threadpoolctl finds controllers through loaded shared libraries. Cumulo has none of its own and loads
    LLVM lazily, so this one attaches to the C library.
    """

    # Code written for scikit-learn limits k-means with `user_api="openmp"`.
    user_api, internal_api = "openmp", "cumulo"
    filename_prefixes = ("libc.so", "libc-2.", "ld-musl", "libsystem_c.", "ucrtbase")
    limit: int | None = None

    def get_num_threads(self) -> int:
        return get_thread_limit()

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving `threadpool_limits` sets the former count, which must not remain as a limit.
        _ThreadController.limit = max(num_threads, 1) if num_threads < _get_default_limit() else None

    def get_version(self) -> None:
        return None


threadpoolctl.register(_ThreadController)


def get_thread_limit() -> int:
    """Return the CPUs that this process may use, capped by `OMP_NUM_THREADS` and `threadpool_limits`."""
    return _ThreadController.limit or _get_default_limit()


def _get_default_limit() -> int:
    cpu_count = _get_cpu_quota()
    if hasattr(os, "sched_getaffinity"):
        cpu_count = min(cpu_count, len(os.sched_getaffinity(0)))
    # joblib and Dask pass their limits to worker processes in this variable.
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return min(cpu_count, int(requested)) if requested.isdecimal() and int(requested) else cpu_count


@cache
def _get_cpu_quota() -> int:
    """Return the CPU count within a container's limit."""
    import joblib

    return joblib.cpu_count()
