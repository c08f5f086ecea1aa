"""How close the CPU engine is to the machine's multiply-add rate and memory bandwidth."""

from functools import partial

import numpy as np

from benchmarks import harness
from cumulo.blocks.dense.block import DenseBlock
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import LANES, Vector, concatenate_lanes, fma, load, splat, splat_lanes, store
from cumulo.kernels.jit.workers import parallel_kernel

# (rows, columns, k): few centres are limited by memory, and many by arithmetic.
SHAPES = (8_000_000, 16, 2), (1_000_000, 16, 64), (200_000, 128, 1024), (100_000, 784, 10), (50_000, 784, 256)
STEP_COUNT = 10**7
# Three vectors of this width are twelve independent sums in registers.
SUM_LANES = 4 * LANES


@parallel_kernel
def multiply_add(start: int, stop: int, out: np.ndarray) -> None:
    factor = splat_lanes(out[0], SUM_LANES)
    first, second, third = (
        concatenate_registers(out, 0),
        concatenate_registers(out, SUM_LANES),
        concatenate_registers(out, 2 * SUM_LANES),
    )
    for _ in range((stop - start) * STEP_COUNT):
        first, second, third = (
            fma(factor, factor, first),
            fma(factor, factor, second),
            fma(factor, factor, third),
        )
    store(out, 0, first + second + third)


@inline_kernel
def concatenate_registers(values: np.ndarray, index: int) -> Vector:
    low = concatenate_lanes(load(values, index), load(values, index + LANES))
    high = concatenate_lanes(load(values, index + 2 * LANES), load(values, index + 3 * LANES))
    return concatenate_lanes(low, high)


@parallel_kernel
def sum_rows(start: int, stop: int, values: np.ndarray, out: np.ndarray) -> None:
    total = splat(np.float32(0))
    for index in range(start * values.shape[1], stop * values.shape[1], LANES):
        total += load(values, index)
    store(out, 0, total)


def measure_ceilings() -> tuple[float, float]:
    """Return the float32 multiply-adds and the bytes read per second, on all threads."""
    thread_count, out = threads.get_thread_count(), np.zeros(3 * SUM_LANES, np.float32)
    values = np.ones((thread_count, 2**26), np.float32)
    arithmetic_seconds, memory_seconds = (
        harness.measure_time(
            partial(threads.run_parallel, kernel, thread_count, 1e7, *arguments, workspace=out), 5
        )[0]
        for kernel, *arguments in ((multiply_add,), (sum_rows, values))
    )
    return thread_count * STEP_COUNT * 3 * SUM_LANES / arithmetic_seconds, values.nbytes / memory_seconds


def measure_pass_seconds(X: np.ndarray, centers: np.ndarray) -> float:
    """Time the labelling of rows that are already validated, with no bounds to prune by."""
    block = DenseBlock(X)
    block.compute_labels(centers)
    return harness.measure_time(partial(block.compute_labels, centers))[0]


def main() -> None:
    rate, bandwidth = measure_ceilings()
    print(f"Measured ceilings: {rate / 1e9:.0f} billion multiply-adds a second, {bandwidth / 1e9:.0f} GB/s")
    harness.print_header("rows x columns", "k", "one pass", "of the multiply-add rate", "of the bandwidth")
    for n, d, k in SHAPES:
        X = harness.make_mixture(n, d, k)
        seconds = measure_pass_seconds(X, X[:k].astype(np.float64))
        fractions = n * d * k / rate / seconds, X.nbytes / bandwidth / seconds
        harness.print_row(
            f"{n:,} x {d}", k, harness.format_seconds(seconds), *(f"{value:.0%}" for value in fractions)
        )


if __name__ == "__main__":
    main()
