"""Starting kernels."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from cumulo.kernels.gpu.matrix import Matrix


class Launch:
    """A kernel bound to its arguments, to be started any number of times.

    Every kernel here loops over its tiles in steps of the number of programs, so any number will do.
    The second axis of the grid selects one of `problem_count` independent problems.
    """

    def __init__(
        self,
        kernel: Any,
        programs: int,
        *arguments: Any,
        warps: int = 4,
        stages: int = 3,
        problem_count: int = 1,
        **constants: Any,
    ) -> None:
        self._kernel, self._grid = kernel, (max(programs, 1), problem_count, 1)
        self._arguments = (*arguments, *(constants[name] for name in kernel.arg_names[len(arguments) :]))
        # A fused multiply-add rounds once where the definition of a label rounds twice.
        self._options = {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False}
        self._compiled: Callable[..., None] | None = None

    def __call__(self) -> None:
        if self._compiled is not None:
            self._compiled(*self._arguments)
            return
        # Triton inspects every argument to find the compiled kernel. They never change, so once is enough.
        compiled = self._kernel[self._grid](*self._arguments, **self._options)
        if compiled is not None:  # the interpreter compiles nothing
            self._compiled = compiled[self._grid]


def count_programs(
    device: torch.device, n_items: int, tile: int, per_processor: int = 16, problem_count: int = 1
) -> int:
    """The programs for each problem: one per tile, up to enough to keep the device busy."""
    return max(1, min(-(-n_items // tile), per_processor * _count_multiprocessors(device) // problem_count))


def round_up_to_power_of_two(size: int, lowest: int = 1, highest: int = 2**30) -> int:
    """The power of two that covers a size, within limits."""
    return min(max(1 << (size - 1).bit_length(), lowest), highest)


def choose_row_tile(n_columns: int, size: int = 2048) -> dict[str, Any]:
    """The shape of a tile for kernels that read whole rows."""
    columns = round_up_to_power_of_two(n_columns, highest=128)
    return {"ROWS": min(max(size // columns, 1), 512), "COLUMNS": columns}


def launch_over_rows(
    kernel: Any, matrix: Matrix, *arguments: Any, size: int = 1024, **constants: Any
) -> None:
    """Run `kernel(matrix, n_rows, *arguments)` once, on tiles of about `size` values."""
    n_rows, tile = len(matrix.start), choose_row_tile(matrix.n_columns.value, size)
    programs = count_programs(matrix.start.device, n_rows, tile["ROWS"])
    Launch(kernel, programs, matrix, n_rows, *arguments, **tile, **constants)()


@cache
def _count_multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
