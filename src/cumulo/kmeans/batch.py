"""Many independent k-means problems of one shape in one call, as in product quantization.

Large problems each run the loop on their own block. Small ones, where Python would take longer than the
arithmetic, are stacked: the loop sees one problem with all their centres. On a GPU, all problems are.

benchmarks/batch.py sets the constants.
"""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cumulo.blocks.dispatch import copy_to_host, make_block, to_array
from cumulo.blocks.stack import CpuProblemStack, ProblemStack, estimate_pass_ns
from cumulo.core.devices import is_on_gpu
from cumulo.core.errors import InputError
from cumulo.core.random_state import resolve_seed
from cumulo.core.rows import Array, MemoryRows
from cumulo.core.validation import check_row_count, check_unmasked
from cumulo.kernels.jit import threads
from cumulo.kmeans import initialization
from cumulo.kmeans.acceleration import accelerate_loop, run_with_relocation
from cumulo.kmeans.fit import KMeansOptions, build_result
from cumulo.kmeans.lloyd import Iteration, Loop
from cumulo.kmeans.metric import MAX_MAGNITUDE, MIN_MAGNITUDE, ScaledRows, prepare_rows

_MAX_STACKED_PASS_NS = 100_000
_MAX_STACK_VALUES, _MAX_GPU_STACK_VALUES = 2**20, 2**28
_GPU_CENTER_PADDING = 256  # a problem's float16 centres take up to this many more rows
_MAX_GPU_PROBLEMS = 65_535  # CUDA's limit on the second axis of a grid
_STACKED_TOLERANCE, _LARGE_TOLERANCE = 1e-3, 1e-2
_SAMPLE_ROWS_PER_CLUSTER, _MIN_SAMPLE_ROWS = 32, 4096
# Up to this many clusters, greedy k-means++ costs less than relocation from random rows.
_MAX_SEEDED_CLUSTERS = 32
# With more, a sample has few rows per cluster, and converging it further only overfits.
_RELOCATION_TOLERANCE_FACTOR = 3
# Overfitting alone leaves each cluster's inertia within this factor of the sample's estimate, except for this
# fraction of the total.
_MAX_SAMPLE_BIAS, _MAX_EXCESS_FRACTION = 3, 0.05
# On all rows, the loop also stops once an update would gain less than this fraction of `tol`.
_UPDATE_GAIN_FRACTION = 0.07
# More Python threads than this mostly wait for the GIL.
_MAX_CONCURRENT_PROBLEMS = 4


@dataclass(frozen=True)
class BatchResult:
    centers: np.ndarray  # (problems, n_clusters, columns) float64
    labels: Any  # (problems, rows) int32, on the device of X
    inertia: np.ndarray  # (problems,)


def fit_kmeans_batch(
    X: Any,
    n_clusters: int,
    *,
    max_iter: int = 100,
    tol: float | str = "auto",
    random_state: Any = None,
    device: str = "auto",
) -> BatchResult:
    """Cluster each of `X[0]`, `X[1]` ... on its own.

    Parameters
    ----------
    X : array of shape (problems, rows, columns)
        For product quantization, `vectors.reshape(len(vectors), problems, -1).swapaxes(0, 1)`.
    n_clusters, max_iter, random_state, device
        As in `KMeans`.
    tol : float or "auto"
        As in `KMeans`. "auto" is 0.001 for small problems and 0.01 for large ones.

    Returns
    -------
    A record with `centers` (problems, n_clusters, columns), `labels` (problems, rows) and `inertia`
    (problems,). Each label is the exact nearest centre. Clusters are in no particular order.
    """
    check_unmasked(X)
    values = to_array(X)
    if len(values.shape) != 3 or 0 in values.shape:
        raise InputError(f"X must have shape (problems, rows, columns), none 0, got {tuple(values.shape)}.")
    options = KMeansOptions(n_clusters, max_iter=max_iter, tol=0 if tol == "auto" else tol)  # type: ignore[arg-type]
    (problem_count, n, d), k = values.shape, int(n_clusters)
    check_row_count(n, k)
    rng = np.random.default_rng(resolve_seed(random_state))
    is_cpu = not is_on_gpu(values) and device in ("auto", "cpu")
    is_small = estimate_pass_ns(n, d, k) <= _MAX_STACKED_PASS_NS
    if tol == "auto":
        options = replace(options, tol=_STACKED_TOLERANCE if is_small else _LARGE_TOLERANCE)

    if (is_small or not is_cpu) and _has_safe_magnitudes(values):
        size = (
            _MAX_STACK_VALUES // (n * d)
            if is_cpu
            else min(_MAX_GPU_STACK_VALUES // ((n + k + _GPU_CENTER_PADDING) * d), _MAX_GPU_PROBLEMS)
        )
        size, fit = max(1, size), partial(_fit_stack, options, device, rng)
        results = [fit(values[start : start + size]) for start in range(0, problem_count, size)]
    else:
        seeds = rng.integers(2**63, size=problem_count).tolist()
        worker_count = (
            min(problem_count, threads.get_thread_count(), _MAX_CONCURRENT_PROBLEMS) if is_cpu else 1
        )
        fit_problem = partial(
            _fit_problem, values, options, device, threads.get_thread_count() // worker_count
        )
        with ThreadPoolExecutor(worker_count) as pool:
            results = list((pool.map if worker_count > 1 else map)(fit_problem, range(problem_count), seeds))
    return _concatenate_results(results)


def _has_safe_magnitudes(values: Any) -> bool:
    """Whether no problem needs its own block to report a NaN or to scale extreme values."""
    if is_on_gpu(values):
        extremes = [copy_to_host(reduce((1, 2)).double()) for reduce in (values.amax, values.amin)]
    elif values.dtype.kind in "biuf":
        extremes = [values.max((1, 2)), values.min((1, 2))]
    else:
        return False
    magnitudes = np.abs(np.array(extremes, np.float64)).max(0)
    return bool(((magnitudes == 0) | ((magnitudes > MIN_MAGNITUDE) & (magnitudes < MAX_MAGNITUDE))).all())


def _fit_stack(options: KMeansOptions, device: str, rng: np.random.Generator, values: Any) -> BatchResult:
    (problem_count, _, d), k = values.shape, int(options.n_clusters)
    # The loop only takes the column count and the device from its rows.
    rows, is_converged = MemoryRows(make_block(values[0], device=device)), np.zeros(problem_count, bool)
    stack: ProblemStack
    if rows.is_gpu:
        from cumulo.blocks.gpu.stack import GpuProblemStack

        stack = GpuProblemStack(values, k, device)
    else:
        stack = CpuProblemStack(values, k)

    def freeze_converged(iteration: Iteration, means: Array, _: bool) -> tuple[Array, bool]:
        """Apply the loop's rule to each problem, so that none depends on the others."""
        centers, stats = iteration.centers, iteration.stats
        is_frozen = rows.to_device(is_converged.repeat(k))
        excess = stats.compute_weighted_shifts(centers, means) - stats.inertias * (options.tol / d)
        is_converged[(rows.to_host(excess) <= 0).reshape(-1, k).all(1)] = True
        means[is_frozen] = centers[is_frozen]
        return means, bool(is_converged.all())

    loop = Loop(ScaledRows(rows), options.max_iter, options.tol, update=freeze_converged)
    centers = stack.init_centers(rng.random((problem_count, k, 2 + int(math.log(k)))))
    last = replace(loop, assign=lambda centers, _: stack.compute_cluster_stats(centers)).run(centers)
    labels, inertias = stack.compute_labels_and_inertias(last.centers)
    labels = labels if is_on_gpu(values) else rows.to_host(labels)
    return BatchResult(rows.to_host(last.centers).reshape(-1, k, d), labels, rows.to_host(inertias))


def _fit_problem(
    values: Any, options: KMeansOptions, device: str, thread_count: int, index: int, seed: int
) -> BatchResult:
    with threads.use_threads(thread_count):
        try:
            scaled = prepare_rows(MemoryRows(make_block(values[index], device=device)))
        except InputError as error:
            raise InputError(f"In X[{index}]: {error}") from None
        loop = Loop(scaled, options.max_iter, options.tol)
        last = _converge_from_sample(loop, int(options.n_clusters), np.random.default_rng(seed))
        fit = build_result(scaled, last.centers, np.empty(0), n_iter=last.number, converged=last.converged)
    labels = fit.labels if is_on_gpu(values) else scaled.rows.to_host(fit.labels)
    return BatchResult(fit.centers[None], labels[None], np.array([fit.inertia]))


def _converge_from_sample(loop: Loop, k: int, rng: np.random.Generator) -> Iteration:
    """Place the centres on a uniform sample, and refine them on all rows."""
    assert isinstance(loop.rows, MemoryRows)
    block = sample = loop.rows.block
    if block.n_rows >= 2 * (size := max(_SAMPLE_ROWS_PER_CLUSTER * k, _MIN_SAMPLE_ROWS)):
        indices = np.sort(rng.choice(block.n_rows, size, replace=False))
        sample = make_block(block.gather_rows(block.to_device(indices)))
    relocate = k > _MAX_SEEDED_CLUSTERS
    centers = initialization.init_centers(sample, k, "random" if relocate else "k-means++", rng)

    def converge(loop: Loop) -> Iteration:
        return run_with_relocation(loop, centers) if relocate else accelerate_loop(loop).run(centers)

    if sample is block:
        return converge(loop)
    sample_tol = loop.tol * (_RELOCATION_TOLERANCE_FACTOR if relocate else 1)
    last = converge(replace(loop, scaled=ScaledRows(MemoryRows(sample)), tol=sample_tol))

    inertias = block.compute_cluster_stats(last.centers).inertias
    excesses = inertias - last.stats.inertias * (_MAX_SAMPLE_BIAS * block.n_rows / sample.n_rows)
    if excesses[excesses > 0].sum() > _MAX_EXCESS_FRACTION * inertias.sum():  # the sample missed distant rows
        return run_with_relocation(loop, last.centers)

    def has_negligible_gain(iteration: Iteration) -> bool:
        stats = iteration.stats
        gain = stats.compute_weighted_shifts(iteration.centers, stats.compute_means()).sum()
        return bool(gain < _UPDATE_GAIN_FRACTION * loop.tol * stats.inertias.sum())

    return accelerate_loop(loop).run(last.centers, has_negligible_gain)


def _concatenate_results(results: list[BatchResult]) -> BatchResult:
    labels = [result.labels for result in results]
    concatenate = sys.modules["torch"].cat if is_on_gpu(labels[0]) else np.concatenate
    centers, inertias = zip(*((result.centers, result.inertia) for result in results), strict=True)
    return BatchResult(np.concatenate(centers), concatenate(labels), np.concatenate(inertias))
