"""The memory budget for out-of-core jobs, and the block size derived from it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from cumulo.core.errors import InputError

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_SIZE_PATTERN = re.compile(r"(\d+\.?\d*)\s*([kmgt]?)(?:i?b)?")
_MIN_BUDGET_BYTES = 2**20
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# Larger blocks are no faster (benchmarks/scale.py). With this cap, all budgets >= 320 MB give the same
# blocks, and so bitwise identical results.
_MAX_BLOCK_BYTES = 128 * 2**20
# Two blocks are in memory, so that one is read while the other computes. The rest is for summaries.
_BLOCKS_PER_BUDGET = 2.5
DEFAULT_OUTPUT_BYTES = 8  # per row: a label or a distance, included in `estimate_row_bytes`

_budget_override: ContextVar[int | None] = ContextVar("cumulo_memory", default=None)


@contextmanager
def memory_budget(size: int | str | None) -> Iterator[None]:
    """Set the budget to `size`: bytes, or a string such as "500MB". None keeps the current budget."""
    token = _budget_override.set(
        _budget_override.get() if size is None else _parse_size(size, "The memory budget")
    )
    try:
        yield
    finally:
        _budget_override.reset(token)


def get_budget() -> int:
    """The budget in bytes: from `memory_budget`, else `CUMULO_MEMORY`, else a quarter of the memory."""
    from_environment = os.environ.get("CUMULO_MEMORY")
    return _budget_override.get() or (
        _parse_size(from_environment, "CUMULO_MEMORY") if from_environment else _get_total_memory() // 4
    )


def estimate_row_bytes(n_columns: int, itemsize: int) -> int:
    """An upper bound on the working memory per row: values, screening copy, bounds and outputs."""
    return n_columns * (max(itemsize, 4) + 8) + 128


def fits_in_memory(n_rows: int, n_columns: int, itemsize: int) -> bool:
    return n_rows * estimate_row_bytes(n_columns, itemsize) <= get_budget()


def compute_rows_per_block(n_columns: int, itemsize: int, output_bytes: int = 0) -> int:
    """The block size. It is independent of the thread count, because it determines summation order.

    `output_bytes` counts twice, because finished outputs are queued while the next blocks compute.
    """
    return max(1, _compute_block_bytes() // (estimate_row_bytes(n_columns, itemsize) + 2 * output_bytes))


def compute_max_concurrent_blocks() -> int:
    return max(2, get_budget() // _compute_block_bytes() - 1)


def _compute_block_bytes() -> int:
    return min(_MAX_BLOCK_BYTES, int(get_budget() / _BLOCKS_PER_BUDGET))


def _parse_size(size: int | str, setting_name: str) -> int:
    match = _SIZE_PATTERN.fullmatch(str(size).strip().lower())
    byte_count = int(float(match[1]) * _UNITS[match[2]]) if match else 0
    if byte_count < _MIN_BUDGET_BYTES:
        raise InputError(f"{setting_name} is {size!r}. Give a size of at least 1MB, such as 500MB or 2GB.")
    return byte_count


def _get_total_memory() -> int:
    import psutil

    memory = psutil.virtual_memory().total
    for limit_file in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no container, or the limit is "max"
            memory = min(memory, int(Path(limit_file).read_text()))
    return memory
