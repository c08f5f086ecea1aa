"""A bounded, ordered parallel map for work that releases the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "cumulo-map"


def map_ordered(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Like `map`, on `thread_count` threads, with at most `thread_count + 1` results pending.

    A single item runs on the calling thread. So does a call from inside `function`, which could otherwise
    deadlock on its own executor. No call of `function` is running once the iterator is closed.
    """
    items = iter(items)
    head = deque(islice(items, 2))
    is_serial = len(head) < 2 or threading.current_thread().name.startswith(_THREAD_NAME)
    items = chain((head.popleft() for _ in range(len(head))), items)  # releases each item once it is used
    if is_serial:
        yield from map(function, items)
        return
    executor = _get_executor(thread_count, os.getpid())
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


@cache
def _get_executor(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """One executor for all calls, and a new one after a fork.

    The C allocator keeps freed memory per thread, so new threads for each pass would exceed the budget.
    """
    return ThreadPoolExecutor(thread_count, thread_name_prefix=_THREAD_NAME)
