"""A search for a better optimum of rows with missing values.

The ordinary search sees column means in the missing cells, which blurs the clusters if many are missing.
Each round of this one doubles the centres, converges them on the observed cells, and clusters those 2 k
complete centres back into k. It keeps the result if the inertia fell.
"""

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.missing import MissingValueBlock
from cumulo.core import operations
from cumulo.core.rows import Block, MemoryRows
from cumulo.kmeans import search
from cumulo.kmeans.coreset import build_coreset
from cumulo.kmeans.lloyd import Iteration, Loop
from cumulo.kmeans.metric import ScaledRows

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 4096, 48
# At effort 1: the number of rounds, and of consecutive rounds without an improvement.
_MAX_ROUNDS, _MAX_NO_IMPROVEMENT = 12, 3
_MIN_RELATIVE_GAIN = 5e-3
_MAX_ITERATIONS, _TOLERANCE = 10, 1e-3


def search_with_imputation(loop: Loop, last: Iteration, effort: int, rng: np.random.Generator) -> Iteration:
    """Search on a sample from the result `last`, and converge on all rows if that finds better centres."""
    rows, k = loop.rows, len(last.centers)
    if k == 1:
        return last
    size = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k)
    if rows.n_rows <= size:
        sample = operations.collect_weighted_rows(rows, keep_missing=True)
    else:
        sample = build_coreset(rows, k, size, rng, keep_missing=True)
    if len(sample.values) <= 2 * k:
        return last
    centers = _search_sample(MissingValueBlock(*sample), last.centers, effort, rng)
    if centers is last.centers:
        return last
    is_better = operations.compute_inertia(rows, centers) < operations.compute_inertia(rows, last.centers)
    return loop.run(centers) if is_better else last


def _search_sample(
    block: MissingValueBlock, centers: np.ndarray, effort: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns `centers` itself if no round improves on them."""
    k, loop = len(centers), _make_short_loop(block)
    best = loop.run(centers).centers
    best_inertia, failure_count = block.compute_inertia(best), 0
    for _ in range(_MAX_ROUNDS * effort):
        if best_inertia == 0 or failure_count == _MAX_NO_IMPROVEMENT * effort:
            break
        labels, squared_distances = block.find_nearest(best)
        contributions = squared_distances * block.weights
        drawn = rng.choice(block.n_rows, k, p=contributions / contributions.sum())
        added = np.where(np.isnan(block.cells[drawn]), best[labels[drawn]], block.cells[drawn])
        finer = loop.run(np.vstack([best, added]))
        complete = _make_short_loop(DenseBlock(finer.centers, finer.stats.weights))
        candidate = loop.run(search.run_local_search(complete, k, "k-means++", 1, 1, rng).centers).centers
        inertia = block.compute_inertia(candidate)
        failure_count = 0 if inertia < best_inertia * (1 - _MIN_RELATIVE_GAIN) else failure_count + 1
        if inertia < best_inertia:
            centers = best = candidate
            best_inertia = inertia
    return centers


def _make_short_loop(block: Block) -> Loop:
    return Loop(ScaledRows(MemoryRows(block)), _MAX_ITERATIONS, _TOLERANCE)
