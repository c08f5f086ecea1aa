"""The update of the centres in the default fit: relocation first, then momentum until the gain is negligible.

Where groups overlap, Lloyd's centres drift in one direction for hundreds of iterations. Adding a fraction
of the means' last step (Nesterov, 1983), and dropping it whenever the inertia rises (O'Donoghue and Candès,
2015), covers that drift in about a quarter of the passes. The term vanishes once no row changes cluster,
so the fixed points are Lloyd's.
"""

import math
from dataclasses import replace

import numpy as np

from cumulo.core.rows import Array
from cumulo.kmeans.lloyd import Iteration, Loop
from cumulo.kmeans.relocation import Relocation

# benchmarks/defaults.py and benchmarks/many_centers.py set these.
_MOMENTUM = 0.85
_PLAIN_ITERATIONS = 2  # the first steps are large, and say little about the next
_GAIN_WINDOW = 4
_MAX_RELOCATIONS = 40
# Inertias exceed their estimates from a coreset by these factors if it lacks a far group of rows.
_MAX_CLUSTER_RATIO, _MAX_TOTAL_RATIO = 2.0, 1.03
_MIN_CLUSTER_EXCESS = 1e-3  # of the total


def accelerate_loop(loop: Loop) -> Loop:
    """A copy of `loop` for one run with momentum."""
    return replace(loop, update=_AcceleratedUpdate(loop, relocate=False))


def run_with_relocation(loop: Loop, centers: Array, expected_inertias: np.ndarray | None = None) -> Iteration:
    """Relocate from `centers`, and converge.

    The first rounds of relocation replace k-means++, so a small `max_iter` does not cut them short.
    """
    update = _AcceleratedUpdate(loop, relocate=True, expected_inertias=expected_inertias)
    if loop.max_iter < _MAX_RELOCATIONS:
        seeding_loop = Loop(loop.scaled, _MAX_RELOCATIONS, loop.tol, update=update)
        centers = seeding_loop.run(centers, lambda _: not update.is_relocating).centers
    return replace(loop, update=update).run(centers)


class _AcceleratedUpdate:
    """A stateful `Loop.update` for one run.

    The run converges by the loop's own rule, or once `_GAIN_WINDOW` iterations together lower the inertia
    by less than `tol` times its value. With `relocate`, it first relocates centres in every iteration until
    a round gains less than that, and tries again before it converges. If the start was searched on a
    coreset, its `expected_inertias` cancel the relocation unless the rows contradict them.
    """

    def __init__(self, loop: Loop, *, relocate: bool, expected_inertias: np.ndarray | None = None) -> None:
        self._scaled, self._tol, self._expected_inertias = loop.scaled, loop.tol, expected_inertias
        self._remaining_rounds = _MAX_RELOCATIONS if relocate else 0
        self.is_relocating = relocate
        self._inertias: list[float] = []  # since the last relocation
        self._last_means: Array = None

    def __call__(self, iteration: Iteration, means: Array, converged: bool) -> tuple[Array, bool]:
        inertia, history = float(iteration.stats.inertias.sum()), self._inertias
        is_descending = len(history) >= _PLAIN_ITERATIONS and inertia < history[-1]
        history.append(inertia)
        if len(history) > _GAIN_WINDOW and self._tol > 0:
            gain = min(history[:-_GAIN_WINDOW]) - min(history[-_GAIN_WINDOW:])
            converged = converged or (is_descending and gain < self._tol * inertia)

        if self._expected_inertias is not None:
            if _matches_coreset(iteration.stats.inertias, self._expected_inertias):
                self._remaining_rounds, self.is_relocating = 0, False
            self._expected_inertias = None
        if self._remaining_rounds and (self.is_relocating or converged):
            self._remaining_rounds -= 1
            relocation = Relocation(self._scaled, iteration.centers, means, iteration.stats.weights)
            moves = relocation.select_moves()
            # The gains are relative to the means, whose inertia is far lower if an outlier's centre moves.
            update_gain = float(iteration.stats.compute_weighted_shifts(iteration.centers, means).sum())
            min_gain = self._tol * max(inertia - update_gain, 0)
            self.is_relocating = math.fsum(moves.gains - moves.costs) > min_gain
            if self.is_relocating:
                history.clear()
                return relocation.apply_moves(moves), False

        last_means, self._last_means = self._last_means, means
        if converged or not is_descending or iteration.before_relocation is not None:
            return means, converged
        return self._scaled.project_centers(means + _MOMENTUM * (means - last_means)), False


def _matches_coreset(inertias: np.ndarray, expected: np.ndarray) -> bool:
    excess = (inertias - _MAX_CLUSTER_RATIO * expected).max()
    total = expected.sum()
    return bool(excess <= _MIN_CLUSTER_EXCESS * total and inertias.sum() <= _MAX_TOTAL_RATIO * total)
