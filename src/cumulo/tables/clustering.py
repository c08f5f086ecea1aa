"""The record of a clustered table, which reports and plots render."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cumulo.core.caching import cached_property
from cumulo.kmeans.summary import Dispersion
from cumulo.tables.preprocessing.columns import ColumnChoice
from cumulo.tables.preprocessing.coordinates import to_degrees, to_kilometers
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.preprocessor import MissingCounts
from cumulo.tables.preprocessing.statistics import Statistics
from cumulo.tables.profiles.description import Description
from cumulo.tables.profiles.names import format_cluster_titles

if TYPE_CHECKING:
    from cumulo.constrained.fit import ConstrainedResult
    from cumulo.fuzzy.fit import FuzzyResult
    from cumulo.model_selection.result import Choice
    from cumulo.model_selection.structure import Structure


@dataclass(frozen=True, eq=False, repr=False)
class ClusteringRecord:
    """Sums of squares and distances are in the scaled units that were clustered, or in kilometres."""

    features: Features
    metric: str
    centers: np.ndarray  # (k, d) in original units; NaN where a cluster has no value in a column
    scaled_centers: np.ndarray
    spread: Dispersion
    total_sum_of_squares: float
    n_iter: int
    converged: bool
    structure: Structure
    notes: tuple[str, ...]
    description: Description
    cluster_names: tuple[str, ...] | None
    choice_of_k: Choice | None  # where k was chosen
    fuzzy: FuzzyResult | None
    constrained: ConstrainedResult | None  # the fit, if it had size limits

    @property
    def name(self) -> str:
        return self.features.table.name

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def n_rows(self) -> int:
        """All data rows, with or without a label."""
        return self.features.table.n_rows

    @property
    def choice(self) -> ColumnChoice:
        return self.features.choice

    @property
    def columns(self) -> list[str]:
        return list(self.features.columns)

    @property
    def feature_names(self) -> list[str]:
        """What the columns of `centers` stand for. A category has one for each indicator, like "sex=male"."""
        return list(self.features.names)

    @property
    def is_geographic(self) -> bool:
        return self.features.encoder.is_geographic

    @property
    def grand_mean(self) -> np.ndarray:
        """In original units. For coordinates it is the centres' weighted mean direction."""
        if self.is_geographic:
            return to_degrees(self.fractions[None] @ self.scaled_centers)[0]
        return self.statistics.means

    @property
    def statistics(self) -> Statistics:
        return self.features.statistics

    @property
    def gaps(self) -> MissingCounts:
        return self.features.missing_counts

    @property
    def weight(self) -> str | None:
        return self.features.preprocessor.weight

    @property
    def sizes(self) -> np.ndarray:
        return self.spread.sizes

    @property
    def fractions(self) -> np.ndarray:
        """Each cluster's fraction of the total weight."""
        return self.spread.weights / self.spread.weights.sum()

    @property
    def cluster_titles(self) -> list[str]:
        return format_cluster_titles(self.k, self.cluster_names)

    @property
    def sse(self) -> float:
        return float(self.spread.within.sum())

    @property
    def between_sum_of_squares(self) -> float:
        return max(self.total_sum_of_squares - self.sse, 0.0)

    @cached_property
    def center_distances(self) -> np.ndarray:
        """Between each pair of centres, (k, k)."""
        distances = np.array(
            [np.linalg.norm(self.scaled_centers - center, axis=1) for center in self.scaled_centers]
        )
        return to_kilometers(distances) if self.is_geographic else distances

    @cached_property
    def profiles(self) -> np.ndarray:
        """Each centre minus the grand mean, in standard deviations of each column, (k, d)."""
        _, means, deviations, _, _ = self.statistics
        varies = (deviations > 0) & (self.features.scaling.scales > 0)
        return (self.centers - means) / np.where(varies, deviations, np.inf)
