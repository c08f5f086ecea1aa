"""Swaps of single centres with Hartigan's moves: the search for few centres on dense rows in memory.

A swap moves a centre with a low removal cost to a row with a large squared distance (as in Fritzke's
breathing k-means and Fränti's random swap). Hartigan's single-row moves then repair the neighbourhood,
and the swap is kept if the inertia fell. benchmarks/quality.py sets the constants.
"""

from dataclasses import dataclass

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.rows import MemoryRows, Rows
from cumulo.kmeans.acceleration import accelerate_loop
from cumulo.kmeans.coreset import build_boundary_block
from cumulo.kmeans.hartigan import HartiganState
from cumulo.kmeans.lloyd import Iteration, Loop
from cumulo.kmeans.metric import ScaledRows

# The search holds several copies of its rows, about 24 bytes per value in total.
MAX_VALUES = 2**22
MIN_SAMPLE_ROWS = 4096
# Above this many rows per cluster, single-row moves gain nothing over Lloyd's iteration.
_MAX_ROWS_PER_CLUSTER = 4096
# On wider rows they are serial work that gains under 0.1% (benchmarks/embeddings.py).
_MAX_REFINED_COLUMNS = 64
_SWAPS_PER_CALL = 32
# A swap is abandoned if this many more passes at the last pass's gain would not lower the inertia.
_LOOKAHEAD_PASSES = 20


def count_sample_rows(k: int, effort: int) -> int:
    return max(MIN_SAMPLE_ROWS, 48 * k) * 3 ** (effort - 1)


@dataclass(frozen=True)
class Budget:
    """The limits of a search."""

    coreset_size: int
    work_ns: float  # estimated from array sizes, never read from a clock
    max_failures: float  # consecutive rejected swaps

    @classmethod
    def from_effort(cls, rows: Rows, k: int, effort: int) -> "Budget":
        d, multiplier = rows.n_columns, 8 ** (effort - 1)
        size = count_sample_rows(k, effort)
        work_ns = 8e5 + 6e4 * k + 0.7 * min(rows.n_rows, 8 * size) * min(k, 256) * (40 + min(d, 64))
        return cls(
            min(size, MAX_VALUES * effort // d), work_ns * multiplier, min(10 * k, 60 + 1.5 * k) * multiplier
        )


def improve_centers(
    block: DenseBlock, initial_centers: list[np.ndarray], budget: Budget, rng: np.random.Generator
) -> np.ndarray:
    """Run Hartigan's descent from each set of centres, and then swaps on the best result."""
    assign_only = Loop(ScaledRows(MemoryRows(block)), max_iter=0, tol=0)
    best: HartiganState | None = None
    for centers in initial_centers:
        first = assign_only.run(centers)
        if not first.stats.weights.all():
            return first.centers  # every distinct row has its own centre
        state = HartiganState(block, block.compute_labels(first.centers), len(centers))
        state.run_descent(budget.work_ns)
        if best is None or state.inertia < best.inertia:
            best = state
    assert best is not None
    _swap_centers(best, budget, rng)
    return best.centers


def _swap_centers(state: HartiganState, budget: Budget, rng: np.random.Generator) -> None:
    failure_count = 0
    while failure_count < budget.max_failures and state.work_ns < budget.work_ns and state.inertia > 0:
        if failure_count == 0:
            by_removal_cost = state.removal_costs.argsort()
            cumulative = state.squared_distances.cumsum()
            inertias = np.bincount(state.labels, state.squared_distances)
        draws = rng.random((3, _SWAPS_PER_CALL))
        # Cubing the draw favours low removal costs. Of two rows drawn by squared distance, the one whose
        # cluster has the larger inertia becomes the new centre.
        removed = by_removal_cost[(draws[0] ** 3 * len(by_removal_cost)).astype(np.int64)]
        first, second = cumulative.searchsorted(draws[1:] * cumulative[-1])
        added = np.where(inertias[state.labels[first]] >= inertias[state.labels[second]], first, second)
        trial_count, accepted = state.try_swaps(removed, added, _LOOKAHEAD_PASSES, budget.work_ns)
        failure_count = 0 if accepted else failure_count + trial_count


def refine_boundary_rows(loop: Loop, last: Iteration, budget: Budget) -> Iteration:
    """Apply Hartigan's moves to the rows near a cluster boundary. This needs dense rows in memory."""
    rows, k = loop.rows, len(last.centers)
    if not (isinstance(rows, MemoryRows) and isinstance(rows.block, DenseBlock)) or loop.scaled.spherical:
        return last
    if (
        rows.n_rows > _MAX_ROWS_PER_CLUSTER * k
        or rows.n_columns > _MAX_REFINED_COLUMNS
        or last.number == loop.max_iter
        or not last.stats.weights.all()
    ):
        return last
    state = HartiganState(
        *build_boundary_block(rows.block, last.centers, last.stats, min(budget.coreset_size, rows.n_rows)), k
    )
    state.run_descent(budget.work_ns)
    return accelerate_loop(loop).resume(last, state.centers)
