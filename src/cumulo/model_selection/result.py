"""The record of a choice of k."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from cumulo.kmeans.fit import KMeansResult
    from cumulo.model_selection.working_rows import WorkingRows

# An undefined value, such as the silhouette at k = 1, is NaN.
TABLE_FIELDS = np.dtype(
    [
        ("k", np.int64),
        ("sse", np.float64),
        ("silhouette", np.float64),
        ("silhouette_se", np.float64),  # 0 where the silhouette is exact
        ("calinski_harabasz", np.float64),
        ("davies_bouldin", np.float64),
        ("gap", np.float64),
        ("gap_se", np.float64),
    ]
)

# The keys of `Choice.picks`, and their names in a sentence.
CRITERIA = {
    "elbow": "the elbow",
    "silhouette": "the silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "gap": "the gap statistic",
}


@dataclass(frozen=True, eq=False)
class Choice:
    """A recommended number of clusters, and the evidence for it."""

    k: int  # 1 means that there are no natural groups
    reason: str  # one sentence
    disagreement: str  # one sentence; empty if every criterion agrees
    closest_k: int | None  # without natural groups: `segment_count`, if any k above 1 was tried
    picks: dict[str, int | None]  # each criterion's own choice; None if it has none
    notes: tuple[str, ...]  # sentences on what was estimated, and on changes to the range
    segment_reason: str  # the reason for `segment_count`
    natural_k: int | None  # the number of natural groups, even if it is outside the requested range
    table: np.ndarray = field(repr=False)  # a structured array of `TABLE_FIELDS`, by ascending k
    fit: "KMeansResult" = field(repr=False)  # on all rows; `select_k` describes its number of clusters
    working_rows: "WorkingRows | None" = field(repr=False)  # kept for `assess_structure`

    @property
    def segment_count(self) -> int:
        """The k that `cluster` and `segment` use: at least 2, unless all rows are equal."""
        return self.closest_k or self.k

    def as_json(self) -> dict[str, Any]:
        """The choice and the table, in plain types. Values that are not finite become None."""
        table = [
            {name: row[name].item() if np.isfinite(row[name]) else None for name in row.dtype.names}
            for row in self.table
        ]
        names = ("k", "reason", "disagreement", "closest_k", "segment_count", "picks", "notes")
        return {name: getattr(self, name) for name in names} | {"table": table}
