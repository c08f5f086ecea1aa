"""Running serial kernels on one pool of Python threads.

Numba's `prange` aborts under concurrent calls on one threading layer and kills forked children on
another, so kernels release the GIL and are scheduled here instead.

A job is an item count and an estimate of its total time on one core. The ranges that the items are divided
into depend on the thread count, so a kernel must write each item's result at that item's own index.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from cumulo.core.thread_limit import get_thread_limit
from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.workers import create_control_block, run_worker

# The minimum work that justifies one more worker.
_MIN_NS_PER_WORKER = 4_000
MIN_PARALLEL_NS = 2 * _MIN_NS_PER_WORKER
# Python handles Ctrl-C only between kernels. These limit the expected and the worst-case time of one call.
_MAX_EXPECTED_CALL_NS, _MAX_WORST_CASE_CALL_NS = 50_000_000, 500_000_000
# More tasks than workers balance uneven work, if the tasks are long enough to amortise claiming them.
_MAX_TASKS_PER_WORKER, _MIN_NS_PER_TASK = 32, 10_000
# A worker returns after this many polls without a task, which take about a millisecond.
_MAX_SPINS = 2000

_SERIAL_CONTROL_BLOCK = create_control_block(1)[0]  # never written to
_thread_count: ContextVar[int | None] = ContextVar("cumulo_threads", default=None)


def get_thread_count() -> int:
    """Return the count set by `use_threads`, or else the limit of the process."""
    return _thread_count.get() or get_thread_limit()


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Run this thread's kernels on exactly `count` threads."""
    token = _thread_count.set(count)
    try:
        yield
    finally:
        _thread_count.reset(token)


def run_parallel(
    kernel: Callable[..., None],
    item_count: int,
    estimated_ns: float,
    *arguments: Any,
    workspace: Any = None,
    worst_case_ns: float = 0,
) -> None:
    """Run a `parallel_kernel` on ranges that cover `range(item_count)` exactly once.

    `workspace` is an array or a tuple of arrays, zero-filled or uninitialised. It becomes the kernel's last
    argument, and each worker gets its own.
    """
    worker_count = round_count = tasks_per_worker = 1
    if estimated_ns >= MIN_PARALLEL_NS or worst_case_ns >= _MAX_WORST_CASE_CALL_NS:
        worker_count = max(1, min(get_thread_count(), item_count, int(estimated_ns / _MIN_NS_PER_WORKER)))
        # Each round returns to Python. Every task of a round has at least one item.
        call_count = max(estimated_ns / _MAX_EXPECTED_CALL_NS, worst_case_ns / _MAX_WORST_CASE_CALL_NS)
        round_count = max(1, min(1 + int(call_count / worker_count), item_count // worker_count))
        tasks_per_worker = min(
            _MAX_TASKS_PER_WORKER,
            1 + int(estimated_ns / round_count / worker_count / _MIN_NS_PER_TASK),
            item_count // round_count // worker_count,
        )
    team, stride = _get_team() if worker_count > 1 else None, 0
    if workspace is not None:
        if team is not None:
            # A worker of an earlier, larger job may still steal a task, so all of them need a workspace.
            workspace, stride = _replicate_workspace(workspace, max(worker_count, team.capacity))
        arguments = (*arguments, workspace)
    for index in range(round_count):
        control_block = _SERIAL_CONTROL_BLOCK if team is None else team.start_workers(worker_count)
        start, stop = item_count * index // round_count, item_count * (index + 1) // round_count
        kernel(control_block, start, stop, worker_count, tasks_per_worker, stride, arguments)


def _replicate_workspace(workspace: Any, worker_count: int) -> tuple[Any, int]:
    """Return the first of `worker_count` zero-filled workspaces in one buffer, and their stride in bytes."""
    arrays = workspace if isinstance(workspace, tuple) else (workspace,)
    *offsets, stride = accumulate((array.nbytes + -array.nbytes % 128 for array in arrays), initial=0)
    buffer = allocate_aligned((worker_count * stride,), np.uint8)
    views = [
        np.ndarray(array.shape, array.dtype, buffer, offset)
        for array, offset in zip(arrays, offsets, strict=True)
    ]
    return (tuple.__new__(type(workspace), views) if arrays is workspace else views[0]), stride


class _Team(threading.local):
    """The control block and the workers of one calling thread."""

    def __init__(self) -> None:
        self.capacity = 0
        # Compile here: on a worker thread, the compilation could outlast the job that started it.
        run_worker(create_control_block(1)[0], 0, 0)

    def start_workers(self, worker_count: int) -> np.ndarray:
        """Submit the workers that aren't running, without waiting for them. Return the control block."""
        if worker_count > self.capacity:
            self._control_block, self._is_running = create_control_block(worker_count)
            self.capacity = worker_count
        for worker_index in range(1, worker_count):
            if not self._is_running[worker_index]:
                self._is_running[worker_index] = 1
                # After the main thread has ended the pool rejects tasks, and the caller runs them all.
                with suppress(RuntimeError):
                    _get_pool().submit(run_worker, self._control_block, worker_index, _MAX_SPINS)
        return self._control_block


@cache
def _get_team() -> _Team:
    return _Team()


@cache
def _get_pool() -> ThreadPoolExecutor:
    # The spinning workers of one caller must not block those of another. Threads start on demand.
    return ThreadPoolExecutor(2 * (os.cpu_count() or 1), thread_name_prefix="cumulo")


if hasattr(os, "register_at_fork"):
    for _getter in _get_pool, _get_team:
        os.register_at_fork(after_in_child=_getter.cache_clear)
