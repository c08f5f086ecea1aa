"""A fitted clustering of a table, which labels the rows of any table that has its columns."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cumulo.blocks.missing import make_missing_aware_block
from cumulo.constrained.limits import SizeOptions
from cumulo.constrained.prediction import compute_offset_labels
from cumulo.core.rows import MemoryRows
from cumulo.fuzzy.fit import compute_memberships
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kmeans.assignment import find_nearest
from cumulo.kmeans.summary import Dispersion
from cumulo.tables.labelling import ChunkLabels, Labelling
from cumulo.tables.preprocessing.column_names import match_columns
from cumulo.tables.preprocessing.coordinates import to_kilometers
from cumulo.tables.preprocessing.encoding import NUMBER, ColumnEncoding, Encoder
from cumulo.tables.preprocessing.preprocessor import Preprocessor
from cumulo.tables.preprocessing.scaling import Scaling
from cumulo.tables.preprocessing.statistics import Statistics
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions
from cumulo.tables.table import Chunk, Table

# A row is far outside its cluster beyond `_FAR_FACTOR` times the cluster's radius: the distance of its
# farthest fitted row, and at least `_MIN_RADIUS` times the root mean square distance of the fit.
_FAR_FACTOR = 1.25
_MIN_RADIUS = 2.0


@dataclass(frozen=True, eq=False)
class TableModel:
    """Everything that labelling new rows needs. `centers` and `limits` are in scaled units.

    For coordinates, `centers` are unit vectors, and `limits` are in kilometres.
    """

    columns: tuple[str, ...] | None  # None where the fitted data had no names
    scaling: Scaling
    centers: np.ndarray
    metric: str = "euclidean"
    rule: MembershipFunction | None = None  # for fuzzy memberships
    statistics: Statistics | None = None  # of the fitted rows
    limits: np.ndarray | None = None  # (k,): the distance beyond which a row is far outside its cluster
    weight: str | None = None  # the column that weighted the fit
    missing: tuple[str, ...] = ()  # the fit's `--missing` values
    has_weighted_statistics: bool = False
    encodings: tuple[ColumnEncoding, ...] | None = None  # of the columns; None if all hold numbers
    cluster_means: np.ndarray | None = None  # in original units, if `scaling` has warps or for coordinates
    cluster_names: tuple[str, ...] | None = None
    size_options: SizeOptions | None = None
    distance_offsets: np.ndarray | None = None  # (k,): added to squared distances to choose a label

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def cluster_centers_(self) -> np.ndarray:
        """The centres in original units."""
        return (
            self.scaling.inverse_transform(self.centers) if self.cluster_means is None else self.cluster_means
        )

    def match_encoder(self, table: Table) -> Encoder:
        """The encoder that reads the model's features from this table's columns."""
        encodings = self.encodings or (NUMBER,) * self.centers.shape[1]
        encoder = Encoder(match_columns(table, self.columns, len(encodings)), encodings)
        encoder.prepare_table(table)
        return encoder

    def predict(self, data: Any) -> np.ndarray:
        """Each row's cluster, from 0, or -1 for a row with no values. `data` is a path, frame or array."""
        return self.label(data).labels

    def label(self, data: Any, *, device: str = "auto", **reading: Any) -> Labelling:
        """Label a path, frame or array. `reading` takes `sheet`, `encoding` and the other file options."""
        table = read_table(data, ReadOptions.from_keywords("label", reading).add_missing_values(self.missing))
        return self.label_table(table, device)

    def label_table(self, table: Table, device: str, fitted_labels: np.ndarray | None = None) -> Labelling:
        """`fitted_labels`, one for each row that has a value, are kept: size limits may split equal rows."""
        encoder = self.match_encoder(table)
        if fitted_labels is not None and len(fitted_labels) < table.n_rows:
            all_labels = self.label_table(table, device).labels.copy()
            all_labels[all_labels >= 0] = fitted_labels
            fitted_labels = all_labels
        label_chunk = partial(self._label_chunk, Preprocessor(encoder, self.scaling), device, fitted_labels)
        width = 2 + (0 if self.rule is None else self.k) + 4 * encoder.indicator_count
        return Labelling(table, encoder.columns, label_chunk, width)

    def _label_chunk(
        self, preprocessor: Preprocessor, device: str, fitted_labels: np.ndarray | None, chunk: Chunk
    ) -> ChunkLabels:
        scaled = preprocessor.transform(chunk)
        labels, distances, memberships = np.empty(0, np.int32), np.empty(0), np.empty((0, self.k))
        if len(scaled.values):
            block = make_missing_aware_block(scaled.values, device=device)
            given = None
            if fitted_labels is not None:
                given = fitted_labels[chunk.start : chunk.start + chunk.n_rows][scaled.is_kept]
            elif self.distance_offsets is not None:
                given = block.to_host(
                    compute_offset_labels(self.centers, self.distance_offsets, self.metric, block)
                )
            labels, distances = find_nearest(block, self.centers, self.metric, given)
            if preprocessor.encoder.is_geographic:
                distances = to_kilometers(distances)
            if self.rule is not None:
                memberships = block.to_host(compute_memberships(MemoryRows(block), self.centers, self.rule))
        far = None
        if self.limits is not None:
            far = scaled.scatter_rows(distances > self.limits[labels], False)
            far |= self._find_capped_outliers(preprocessor.encoder, chunk)
        return ChunkLabels(
            scaled.missing_counts,
            scaled.scatter_rows(labels, -1),
            scaled.scatter_rows(distances, np.nan),
            None if self.rule is None else scaled.scatter_rows(memberships, np.nan),
            far,
            cluster_names=self.cluster_names,
        )

    def _find_capped_outliers(self, encoder: Encoder, chunk: Chunk) -> np.ndarray:
        """The rows far outside the fitted range of a capped column, which their distances don't show."""
        is_outlier = np.zeros(chunk.n_rows, bool)
        for index, warp in self.scaling.warps.items():
            if warp.has_caps and self.statistics is not None:
                uncapped = warp._replace(low=None, high=None)
                low, high = uncapped.transform(
                    np.array([self.statistics.lows[index], self.statistics.highs[index]])
                )
                margin = (_FAR_FACTOR - 1) * (high - low)
                values = uncapped.transform(chunk.numbers(encoder.columns[encoder.column_indices[index]]))
                is_outlier |= (values < low - margin) | (values > high + margin)
        return is_outlier

    def __repr__(self) -> str:
        return f"<TableModel: {self.k} clusters in {len(self.encodings or self.centers[0])} columns>"


def compute_far_limits(dispersion: Dispersion) -> np.ndarray:
    root_mean_square = np.sqrt(dispersion.within.sum() / dispersion.weights.sum())
    return _FAR_FACTOR * np.maximum(dispersion.maximum_distances, _MIN_RADIUS * root_mean_square)
