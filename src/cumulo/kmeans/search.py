"""The search for a better optimum than one run of Lloyd's iteration finds.

It improves the centres on a sample, and then converges on all rows. With few centres, the sample is a
coreset on the host and single swaps improve it (`swaps.py`). With many, or on a GPU, the sample stays where
the rows are, and many centres move at once (`relocation.py`).

benchmarks/quality.py, benchmarks/defaults.py and benchmarks/many_centers.py set the constants.
"""

from collections.abc import Callable

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dispatch import is_sparse, make_block, make_subset_block
from cumulo.core import operations
from cumulo.core.operations import SamplingRates
from cumulo.core.rows import Block, MemoryRows, Rows
from cumulo.kmeans import initialization, row_space
from cumulo.kmeans.acceleration import accelerate_loop, run_with_relocation
from cumulo.kmeans.coreset import build_coreset, build_full_block
from cumulo.kmeans.lloyd import Iteration, Loop
from cumulo.kmeans.metric import ScaledRows
from cumulo.kmeans.relocation import Moves, Relocation
from cumulo.kmeans.swaps import (
    MAX_VALUES,
    MIN_SAMPLE_ROWS,
    Budget,
    count_sample_rows,
    improve_centers,
    refine_boundary_rows,
)

_MIN_ROWS_PER_CLUSTER = 8
# Swaps cost about k^2 d. Above this many values in the centres, relocation is faster at equal inertia.
_MAX_SWAPPED_CENTER_VALUES = 8192
_MAX_SWAPPED_CENTERS = 128
# Up to this many values in few rows, swaps are fast enough for any k, and worth a copy from a GPU.
_MAX_TINY_VALUES = 2**18
# From here on, Hartigan's serial moves can take twice as long as the rest of the fit, so effort 1 omits them.
_MIN_UNREFINED_CENTERS = 1000
# A GPU labels this many rows in the time that it takes to launch the kernels.
_MIN_GPU_SAMPLE_ROWS = 2**16
_MAX_GPU_SAMPLE_VALUES = 2**26  # of rows that are streamed to it
# A sample only has to place the centres roughly.
_SAMPLE_TOLERANCE, _SAMPLE_ITERATIONS = 3e-3, 60
# Ward's cost ignores that the neighbours adapt to a move, so moves that nearly pay are worth a trial.
_TRIAL_COST_FACTOR, _MAX_FAILED_TRIALS = 0.5, 2


def run_local_search(
    loop: Loop, k: int, init: str | np.ndarray, n_init: int, effort: int, rng: np.random.Generator
) -> Iteration:
    """Search from given centres or from the best of `n_init` random ones, and converge on all rows."""
    rows = loop.rows
    last = _Search(loop, k, init, n_init, effort, rng).select_method()()
    if isinstance(init, str):
        return last
    initial_inertia = operations.compute_inertia(rows, rows.to_device(init))
    return last if operations.compute_inertia(rows, last.centers) <= initial_inertia else loop.run(init)


def run_restarts(loop: Loop, k: int, init: str, n_init: int, rng: np.random.Generator) -> Iteration:
    """The best of `n_init` plain runs. Out-of-core rows are seeded from a coreset."""
    rows = loop.rows
    block = _get_seeding_block(rows, k, rng)
    fits = (loop.run(initialization.init_centers(block, k, init, rng)) for _ in range(n_init))
    if n_init == 1:
        return next(fits)
    return min(fits, key=lambda fit: operations.compute_inertia(rows, fit.centers))


def _get_seeding_block(rows: Rows, k: int, rng: np.random.Generator) -> Block:
    if isinstance(rows, MemoryRows):
        return rows.block
    size = max(Budget.from_effort(rows, k, 1).coreset_size, _MIN_ROWS_PER_CLUSTER * k)
    return DenseBlock(*build_coreset(rows, k, size, rng))


class _Search:
    """The search methods, each of which ends with the loop on all rows, and the choice among them."""

    def __init__(
        self, loop: Loop, k: int, init: str | np.ndarray, n_init: int, effort: int, rng: np.random.Generator
    ) -> None:
        self.loop, self.k, self.init, self.n_init, self.effort, self.rng = loop, k, init, n_init, effort, rng
        self.rows = rows = loop.rows
        self.budget = Budget.from_effort(rows, k, effort)
        self.is_coreset_needed = (
            rows.n_rows > 1.5 * self.budget.coreset_size or rows.n_rows * rows.n_columns > MAX_VALUES * effort
        )

    def select_method(self) -> Callable[[], Iteration]:
        if self.k == 1:
            return self._run_restarts
        if isinstance(self.init, str) and row_space.has_small_span(self.rows):
            return self._swap_in_span
        if not self._prefers_swaps():
            return self._relocate
        if not self.is_coreset_needed:
            return self._swap_on_all_rows
        if self.budget.coreset_size < _MIN_ROWS_PER_CLUSTER * self.k:
            return self._run_restarts  # sparse rows that are too wide for a dense coreset
        return self._swap_on_coreset

    def _prefers_swaps(self) -> bool:
        rows, k = self.rows, self.k
        is_tiny = rows.n_rows <= 1.5 * MIN_SAMPLE_ROWS and rows.n_rows * rows.n_columns <= _MAX_TINY_VALUES
        # Reading `values` of a dense block could decode all of its rows.
        has_sparse_rows = isinstance(rows, MemoryRows) and is_sparse(vars(rows.block).get("values"))
        has_few_centers = (
            k <= _MAX_SWAPPED_CENTERS * self.effort and k * rows.n_columns <= _MAX_SWAPPED_CENTER_VALUES
        )
        return is_tiny or has_sparse_rows or (has_few_centers and not rows.is_gpu)

    def _run_restarts(self) -> Iteration:
        if not isinstance(self.init, str):
            return self.loop.run(self.init)
        restart_count = self.n_init * (3 ** (self.effort - 1) if self.k > 1 else 1)
        return run_restarts(self.loop, self.k, self.init, restart_count, self.rng)

    def _swap_in_span(self) -> Iteration:
        block = build_full_block(self.rows)
        projected = row_space.project_to_span(block)
        labels = projected.compute_labels(self._swap_centers(projected))
        return self.loop.run(row_space.compute_means(block, labels, self.k))

    def _swap_on_all_rows(self) -> Iteration:
        return self.loop.run(self._swap_centers(build_full_block(self.rows)))

    def _swap_on_coreset(self) -> Iteration:
        """All rows are relocated too, if they turn out to include groups that the coreset lacks."""
        coreset = DenseBlock(*build_coreset(self.rows, self.k, self.budget.coreset_size, self.rng))
        centers = self._swap_centers(coreset)
        labels, squared_distances = coreset.find_nearest(centers)
        expected_inertias = np.bincount(labels, squared_distances * coreset.weights, self.k)
        last = run_with_relocation(self.loop, centers, expected_inertias)
        return refine_boundary_rows(self.loop, last, self.budget)

    def _swap_centers(self, block: DenseBlock) -> np.ndarray:
        starts = self._init_centers(block, self.init) if isinstance(self.init, str) else [self.init]
        return improve_centers(block, starts, self.budget, self.rng)

    def _init_centers(self, block: Block, init: str) -> list[np.ndarray]:
        return [initialization.init_centers(block, self.k, init, self.rng) for _ in range(self.n_init)]

    def _relocate(self) -> Iteration:
        rows, loop = self.rows, self.loop
        size = max(_MIN_GPU_SAMPLE_ROWS * rows.is_gpu, count_sample_rows(self.k, self.effort))
        if (sample := _draw_sample(rows, size, self.rng)) is None:
            last = self._relocate_from_starts(loop, try_uncertain_moves=self.effort > 1)
        else:
            sample_loop = Loop(ScaledRows(sample, loop.scaled.metric), _SAMPLE_ITERATIONS, _SAMPLE_TOLERANCE)
            centers = self._relocate_from_starts(sample_loop, try_uncertain_moves=True).centers
            del sample, sample_loop  # frees the sample's screens before those of all rows are allocated
            last = run_with_relocation(loop, centers)

        if self.effort == 1 and self.k >= _MIN_UNREFINED_CENTERS:
            return last
        if self.effort > 1 and not self.is_coreset_needed and not rows.is_gpu:
            return loop.run(improve_centers(build_full_block(rows), [last.centers], self.budget, self.rng))
        return refine_boundary_rows(loop, last, self.budget)

    def _relocate_from_starts(self, loop: Loop, *, try_uncertain_moves: bool) -> Iteration:
        fits = (run_with_relocation(loop, start) for start in self._draw_relocation_starts(loop.rows))
        best = min(fits, key=_get_inertia)
        if try_uncertain_moves:
            return _try_uncertain_moves(loop, best, _MAX_FAILED_TRIALS * self.effort)
        return best

    def _draw_relocation_starts(self, rows: Rows) -> list[np.ndarray]:
        if not isinstance(self.init, str):
            return [self.init]
        # Relocation repairs what k-means++ would avoid, without its k sequential steps.
        init = "random" if self.init == "k-means++" else self.init
        if init == "random" and not isinstance(rows, MemoryRows):
            sample = operations.sample_rows(rows, *_choose_uniform_rates(rows, 2 * self.k, self.rng))
            return self._init_centers(DenseBlock(*sample), init)
        return self._init_centers(_get_seeding_block(rows, self.k, self.rng), init)


def _choose_uniform_rates(rows: Rows, size: int, rng: np.random.Generator) -> tuple[SamplingRates, int]:
    """The rates and the seed of a sample of about `size` rows, drawn by weight."""
    return operations.compute_uniform_rates(rows, size), int(rng.integers(2**63))


def _draw_sample(rows: Rows, size: int, rng: np.random.Generator) -> Rows | None:
    """About `size` rows, drawn by weight, on the rows' device; None if that is too many to pay or to hold."""
    if rows.n_rows < 3 * size:
        return None
    rates, seed = _choose_uniform_rates(rows, size, rng)
    if isinstance(rows, MemoryRows):
        indices, weights = operations.draw_indices(rows.block, rates, seed)
        is_uniform = rows.block.weights is None
        return MemoryRows(make_subset_block(rows.block, indices, None if is_uniform else weights))
    if size * rows.n_columns > (_MAX_GPU_SAMPLE_VALUES if rows.is_gpu else MAX_VALUES):
        return None
    sample = operations.sample_rows(rows, rates, seed)
    return MemoryRows(make_block(rows.to_device(sample.values), sample.weights))


def _try_uncertain_moves(loop: Loop, best: Iteration, max_failures: int) -> Iteration:
    """Make moves that may pay once the loop has converged again, and keep the results that are better."""
    failure_count, relocation = 0, None
    while failure_count < max_failures and best.stats.weights.all():
        if relocation is None:
            means = loop.scaled.project_centers(best.stats.compute_means())
            relocation = Relocation(loop.scaled, best.centers, means, best.stats.weights)
            moves = relocation.select_moves(_TRIAL_COST_FACTOR)
        if len(moves.split) == 0:
            break
        trial = accelerate_loop(loop).run(relocation.apply_moves(moves))
        if _get_inertia(trial) < _get_inertia(best) * (1 - loop.tol):
            best, relocation = trial, None
        else:
            failure_count += 1
            moves = Moves(*(field[: len(field) // 2] for field in moves))
            best = min(best, trial, key=_get_inertia)
    return best


def _get_inertia(iteration: Iteration) -> float:
    return float(iteration.stats.inertias.sum())
