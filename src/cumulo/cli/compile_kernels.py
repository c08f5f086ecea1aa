"""`cumulo compile-kernels`, and compiling on spare cores during a command's first run."""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from cumulo.cli.console import print_message
from cumulo.core.thread_limit import get_thread_limit

_MAX_PROCESSES = 3
_COMPILE_PART = """
import gc
gc.disable()
from cumulo.workflows.compilation import compile_table_kernels
compile_table_kernels({}, {})
"""


def command() -> None:
    """Compile every CPU kernel now, so that no later job waits for the compiler."""
    from cumulo.workflows.compilation import compile_kernels

    directory = compile_kernels(
        lambda index, count: print_message(f"Compiling, step {index + 1} of {count}.")
    )
    print(f"The compiled kernels are in {directory}.")


@contextmanager
def compile_in_background() -> Iterator[None]:
    """At the first cache miss, start processes that compile the kernels which a table needs next.

    Numba compiles on one thread per process. The command finds their results in the disk cache.
    """

    def start_processes(_: logging.LogRecord) -> bool:
        count = min(_MAX_PROCESSES, get_thread_limit() - 1)
        for index in range(count):
            # -P keeps files in the working directory from shadowing the modules that the process imports.
            arguments, null = (
                [sys.executable, "-P", "-c", _COMPILE_PART.format(index, count)],
                subprocess.DEVNULL,
            )
            with suppress(OSError):
                process = subprocess.Popen(arguments, stdin=null, stdout=null, stderr=null)
                processes.enter_context(process)
                processes.callback(process.kill)
        return True

    logger = logging.getLogger("cumulo.compiler")  # which logs once, at the first cache miss
    with ExitStack() as processes:
        logger.addFilter(start_processes)
        processes.callback(logger.removeFilter, start_processes)
        yield
