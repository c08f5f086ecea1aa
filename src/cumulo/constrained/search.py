"""Runs of the loop under size limits, and a search for a better optimum among them.

An unconstrained optimum puts centres where the inertia is high, but size limits need them where the rows
are. The offsets show the mismatch: a high one marks a region with too few centres, and a low one a region
with too many. So a swap moves a centre from a low offset into a cluster with a high one.

benchmarks/constrained.py sets the constants.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.constrained.assignment import SizeLimitedAssignment, draw_sample
from cumulo.constrained.limits import SizeLimits
from cumulo.core.rows import MemoryRows
from cumulo.kmeans.acceleration import accelerate_loop
from cumulo.kmeans.lloyd import Iteration, Loop

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 1024, 48
# Each later sample is this many times larger than the last.
_SAMPLE_GROWTH = 6
_MIN_SAMPLING_RATIO = 3
_SAMPLE_TOLERANCE, _TRIAL_TOLERANCE = 1e-3, 1e-2
# At effort 1: the swaps in all, and the consecutive ones that may fail to gain `_MIN_RELATIVE_GAIN`, which
# grow with k.
_MAX_SWAPS, _MIN_FAILURES, _MIN_RELATIVE_GAIN = 32, 6, 1e-3
# A trial is abandoned if this many more iterations at its last gain would not reach the best inertia.
_LOOKAHEAD_ITERATIONS = 2


class Solution(NamedTuple):
    last: Iteration
    assignment: SizeLimitedAssignment

    @property
    def inertia(self) -> float:
        return float(self.last.stats.inertias.sum())


class ConstrainedProblem(NamedTuple):
    """A loop whose rows are one dense block, and the limits for those rows."""

    loop: Loop
    limits: SizeLimits

    @property
    def block(self) -> DenseBlock:
        assert isinstance(self.loop.rows, MemoryRows)
        assert isinstance(self.loop.rows.block, DenseBlock)
        return self.loop.rows.block

    def solve(
        self,
        centers: np.ndarray,
        potentials: np.ndarray | None = None,
        *,
        accelerate: bool = True,
        should_stop: Callable[[Iteration], bool] | None = None,
    ) -> Solution:
        """Run the loop from `centers`. `potentials` are a warm start for the first assignment."""
        assignment = SizeLimitedAssignment(self.block, self.limits, potentials)
        loop = replace(self.loop, assign=assignment)
        loop = accelerate_loop(loop) if accelerate else loop
        return Solution(loop.run(centers, should_stop), assignment)

    def draw_sample(self, size: int, tol: float, rng: np.random.Generator) -> "ConstrainedProblem":
        """The same problem on `size` rows, or on all if they are not many more, with the tolerance `tol`."""
        loop = replace(self.loop, tol=tol, observer=None)
        if self.block.n_rows < _MIN_SAMPLING_RATIO * size:
            return ConstrainedProblem(loop, self.limits)
        block, limits = draw_sample(self.block, self.limits, size, rng)
        return ConstrainedProblem(replace(loop, scaled=replace(loop.scaled, rows=MemoryRows(block))), limits)


def count_sample_rows(k: int, effort: int) -> int:
    return max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k) * 3 ** (effort - 1)


def search_centers(
    problem: ConstrainedProblem, centers: np.ndarray, effort: int, rng: np.random.Generator
) -> Solution:
    """Swap centres on a sample, starting from `centers`, and converge on all rows."""
    k, size, multiplier = len(centers), count_sample_rows(len(centers), effort), 8 ** (effort - 1)
    sample = problem.draw_sample(size, _TRIAL_TOLERANCE, rng)
    best, failure_count = sample.solve(centers), 0
    for _ in range(_MAX_SWAPS * multiplier):
        if failure_count == min(max(_MIN_FAILURES, k // 5), k // 2, _MAX_SWAPS) * multiplier:
            break
        trial = sample.solve(
            *_swap_center(sample.block, best, rng), should_stop=_make_trial_check(best.inertia)
        )
        failure_count = 0 if trial.inertia < best.inertia * (1 - _MIN_RELATIVE_GAIN) else failure_count + 1
        best = min(best, trial, key=lambda solution: solution.inertia)

    # Large shifts cost many shortest paths, so the centres first settle on samples of growing size.
    n_rows = problem.block.n_rows
    for level in range(int(math.log(max(n_rows / size / 2, 1), _SAMPLE_GROWTH)), 0, -1):
        sample = problem.draw_sample(n_rows // _SAMPLE_GROWTH**level, _SAMPLE_TOLERANCE, rng)
        best = sample.solve(best.last.centers, best.assignment.potentials)
    return problem.solve(best.last.centers, best.assignment.potentials)


def _swap_center(
    block: DenseBlock, solution: Solution, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and potentials in which one centre has moved to a row of another cluster."""
    centers, potentials = solution.last.centers.copy(), solution.assignment.potentials.copy()
    by_offset = solution.assignment.offsets.argsort()
    # Cubing the draws favours the extreme offsets.
    low_rank, high_rank = (rng.random(2) ** 3 * len(centers)).astype(np.int64)
    removed, split = by_offset[low_rank], by_offset[-1 - high_rank]
    centers[removed] = block.values[rng.choice(np.flatnonzero(solution.assignment.labels == split))]
    potentials[removed] = potentials[split]
    return centers, potentials


def _make_trial_check(best_inertia: float) -> Callable[[Iteration], bool]:
    inertias = [math.inf]

    def is_hopeless(iteration: Iteration) -> bool:
        inertias.append(float(iteration.stats.inertias.sum()))
        return inertias[-1] - _LOOKAHEAD_ITERATIONS * max(inertias[-2] - inertias[-1], 0) > best_inertia

    return is_hopeless
