"""Whether the valleys between clusters are more than a distribution without clusters shows by chance.

benchmarks/hit_rate.py sets the constants.
"""

import math
from collections.abc import Callable

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.caching import cached_property
from cumulo.core.rows import Block, MemoryRows
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.model_selection.null_model import NullModel
from cumulo.model_selection.valleys import DEEP_VALLEY, Valleys
from cumulo.silhouette.passes import get_host_weights

# The depths, in standard errors, of the deepest valley or of all valleys combined that justify a simulation.
_MIN_DEEPEST_VALLEY, _MIN_COMBINED_VALLEYS = 1.6, 2.0
# The standard deviations by which the data's log inertia must lie below that of each null distribution.
_UNIFORM_MARGIN, _UNIMODAL_MARGIN = 1.0, 3.0
_SIMULATION_COUNT, _MAX_SIMULATED_ROWS = 12, 2000


class SignificanceTest:
    """Tests partitions of one block."""

    def __init__(self, block: Block, rng: np.random.Generator) -> None:
        self.block, self.rng = block, rng

    @cached_property
    def null_model(self) -> NullModel:
        return NullModel(self.block, self.rng)

    def is_significant(self, centers: np.ndarray, valleys: Valleys, *, has_elbow: bool) -> bool:
        """Test the `valleys` of `centers`. Shallow valleys count only if the inertia has an elbow here."""
        if any(valley.is_certain for valley in valleys.tree):
            return True
        k, depths = len(centers), [0.0, *(valley.depth for valley in valleys.tree)]
        # The deepest of more valleys is deeper by chance.
        is_suggestive = max(depths) >= _MIN_DEEPEST_VALLEY + 0.3 * math.log(k - 1)
        is_suggestive |= sum(depths) >= _MIN_COMBINED_VALLEYS * math.sqrt(k - 1)
        if max(depths) < DEEP_VALLEY and not (is_suggestive and has_elbow):
            return False
        mean = self.block.compute_cluster_stats(centers[:1]).compute_means()
        statistic = math.log(valleys.inertia / self.block.compute_inertia(mean) + 1e-300)
        # A higher k was selected from more candidates, so it needs a wider margin.
        margin = _UNIFORM_MARGIN + math.log(k - 1)
        if statistic >= self._compute_critical_value(self.null_model.sample_uniform, k, margin):
            return False
        return statistic < self._compute_critical_value(self.null_model.sample_unimodal, k, _UNIMODAL_MARGIN)

    def _compute_critical_value(self, sample: Callable[[int], np.ndarray], k: int, margin: float) -> float:
        """The mean of log(inertia / total inertia) under a null, minus `margin` standard deviations."""
        weights = get_host_weights(self.block)
        effective_rows = round(1 / np.square(weights / weights.sum()).sum())
        n_rows = max(k + 1, min(effective_rows, max(_MAX_SIMULATED_ROWS, 20 * k)))
        statistics = []
        for _ in range(_SIMULATION_COUNT):
            values, seed = sample(n_rows), int(self.rng.integers(2**63))
            fit = fit_kmeans(MemoryRows(DenseBlock(values)), KMeansOptions(k, tol=1e-3), seed)
            if fit.inertia == 0:
                return -math.inf
            statistics.append(math.log(fit.inertia / (values.var(0).sum() * n_rows)))
        return float(np.mean(statistics) - margin * np.std(statistics, ddof=1))
