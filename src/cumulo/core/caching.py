"""A `cached_property` that is safe across `fork`."""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """`functools.cached_property` without the lock that Python 3.12 removed.

    All instances of a class share that lock. It serialises threads that work on different blocks, and a
    child that is forked while another thread holds it deadlocks.
    """

    if sys.version_info < (3, 12):

        def __init__(self, function: Callable[[Any], Value]) -> None:
            super().__init__(function)
            self.lock = nullcontext()
