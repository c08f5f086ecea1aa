"""The result of `cluster_table`: its record, model and labels, with its report, figures and JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulo.core.atomic_files import AnyPath
from cumulo.core.caching import cached_property
from cumulo.estimators.table_model import TableModel
from cumulo.reports.clusters import build_cluster_report
from cumulo.reports.findings import build_findings_json, build_summary_sheet
from cumulo.reports.text import ReportElement
from cumulo.tables.clustering import ClusteringRecord
from cumulo.tables.labelling import Labelling
from cumulo.workflows.presentable import Presentable

if TYPE_CHECKING:
    from cumulo.plots.results import FigureSpec

_MAX_PLOTTED_ROWS = 100_000  # drawing more would take longer than clustering them


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(ClusteringRecord, Presentable):
    model: TableModel
    labelling: Labelling

    @property
    def labels(self) -> np.ndarray:
        """Each row's cluster, from 0; -1 for a row with no values."""
        return self.labelling.labels

    @property
    def distances(self) -> np.ndarray:
        return self.labelling.distances

    @property
    def memberships(self) -> np.ndarray | None:
        """(rows, k), for a fuzzy clustering."""
        return None if self.fuzzy is None else self.labelling.memberships

    @cached_property
    def frame(self) -> Any:
        """The input plus `cluster` (from 1) and `distance`: the type of frame that came in, or Polars."""
        return self.labelling.frame()

    @property
    def input_paths(self) -> list[AnyPath]:
        return list(filter(None, [self.features.table.path]))

    def write(self, path: AnyPath) -> list[str]:
        """Write what `-o` writes, and return the names of the added columns."""
        return self.labelling.write(path, build_summary_sheet(self))

    def build_report(self) -> list[ReportElement]:
        return build_cluster_report(self)

    def build_figures(self) -> Iterator[FigureSpec]:
        from cumulo.plots import results

        features = self.features
        if features.table.is_in_memory and features.n_rows <= _MAX_PLOTTED_ROWS:
            indices = np.flatnonzero(self.labels >= 0)
            values, labels = features.read_plot_values(), self.labels[indices]
        else:
            indices, labels = self.description.list_plotted_rows()
            values = features.to_plot_units(
                features.preprocessor.transform(features.table.take(indices)).values
            )
        memberships = None if self.memberships is None else self.memberships[indices]
        yield results.build_map_figure(self, results.MapRows(indices, values, labels, memberships))
        # The bands count rows, so they would misrepresent weighted rows.
        if self.weight is None:
            scaled = replace(features.scaling, warps={}).transform(values)
            yield from results.build_silhouette_figures(self, scaled, labels)
        if self.choice_of_k is not None:
            yield results.build_criteria_figure(self.choice_of_k)

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        record = {
            "k": self.k,
            **self.structure.as_json(),
            "rows": self.n_rows,
            "columns": self.columns,
            "features": self.feature_names,
            "left_out": dict(self.choice.left_out),
            "likely_codes": list(self.choice.likely_codes),
            "likely_identifiers": list(self.choice.likely_identifiers),
            "weight": self.weight,
            "scale": self.model.scaling.method,
            "warps": {
                self.feature_names[index]: warp._asdict() for index, warp in self.model.scaling.warps.items()
            },
            "metric": self.model.metric,
            "sse": self.sse,
            "between_ss": self.between_sum_of_squares,
            "total_ss": self.total_sum_of_squares,
            "sizes": self.sizes.tolist(),
            "weights": self.spread.weights.tolist(),
            "within_ss": self.spread.within.tolist(),
            "average_distance": self.spread.average_distances.tolist(),
            "maximum_distance": self.spread.maximum_distances.tolist(),
            "centers": self.centers.tolist(),
            "scaled_centers": self.model.centers.tolist(),
            "grand_mean": self.grand_mean.tolist(),
            "center_distances": self.center_distances.tolist(),
            "gaps": self.gaps._asdict(),
            "iterations": self.n_iter,
            "converged": self.converged,
            "notes": list(self.notes),
            "cluster_names": self.cluster_names and list(self.cluster_names),
            **build_findings_json(self),
        }
        if self.choice_of_k is not None:
            record["choice_of_k"] = self.choice_of_k.as_json()
        if self.constrained is not None:
            record["size_min"], record["size_max"] = (limit.tolist() for limit in self.constrained.limits)
            record["distance_offsets"] = self.constrained.distance_offsets.tolist()
        if self.is_geographic:
            record["distance_unit"] = "km"
        if self.fuzzy is not None:
            measures = ("objective", "partition_coefficient", "partition_entropy", "xie_beni")
            rule = self.fuzzy.membership_function
            record["fuzzy"] = {
                "membership": rule.membership,
                "m": rule.m,
                "temperature": rule.temperature,
            } | {measure: getattr(self.fuzzy, measure) for measure in measures}
        return record

    def __repr__(self) -> str:
        return f"<Clustering of {self.name}: k={self.k}, sizes={self.sizes.tolist()}, sse={self.sse:.6g}>"

    def __str__(self) -> str:
        return self.report()
