"""Choosing and scaling a table's columns, and opening the scaled rows for a fit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cumulo.core.errors import InputError
from cumulo.core.rows import Rows
from cumulo.storage.arrays import NpyFile
from cumulo.storage.block_factory import BlockFactory
from cumulo.storage.memory_budget import compute_rows_per_block
from cumulo.storage.sources import open_stored_rows, require_cpu
from cumulo.tables.preprocessing.column_names import Names, find_column
from cumulo.tables.preprocessing.columns import ColumnChoice, EncodingOptions, choose_columns
from cumulo.tables.preprocessing.encoding import Encoder
from cumulo.tables.preprocessing.preprocessor import (
    MissingCounts,
    Preprocessor,
    find_kept_rows,
    read_weights,
)
from cumulo.tables.preprocessing.scaling import Scaling, ScalingMethod
from cumulo.tables.preprocessing.scaling_fit import fit_scaling
from cumulo.tables.preprocessing.statistics import Moments, Statistics, compute_moments, merge_moments
from cumulo.tables.stacking import make_rows, stack_chunks
from cumulo.tables.table import Chunk, Table


@dataclass(frozen=True, eq=False)
class Features:
    """The chosen columns of a table, and their scaling. Rows with no value in them are not kept."""

    table: Table
    choice: ColumnChoice
    statistics: Statistics  # weighted
    preprocessor: Preprocessor
    missing_counts: MissingCounts
    kept_counts: Sequence[int]  # of each chunk
    damped_columns: tuple[str, ...]  # rare flags and categories, whose influence was limited

    @property
    def columns(self) -> tuple[str, ...]:
        return self.choice.used

    @property
    def encoder(self) -> Encoder:
        return self.preprocessor.encoder

    @property
    def names(self) -> tuple[str, ...]:
        """Of the features. They are the columns' names, except for categories and vectors."""
        return self.encoder.feature_names

    @property
    def scaling(self) -> Scaling:
        return self.preprocessor.scaling

    @property
    def n_rows(self) -> int:
        """The number of kept rows."""
        return sum(self.kept_counts)

    def to_rows(self, device: str = "auto") -> Rows:
        """The kept rows, scaled: in memory, in scratch files or on Dask workers. NaN stays NaN."""
        has_missing = self.missing_counts.cells > 0
        if self.table.client is not None:
            from cumulo.storage.dask import ScatteredRows

            require_cpu(device, "a Dask cluster", "leave out --scheduler")
            return (
                self._to_dask_rows() if self.table.is_read_by_workers else ScatteredRows(self._to_dask_rows)
            )
        if (array := self._open_unchanged_array()) is not None:
            return open_stored_rows(array, device=device, allow_missing=has_missing)
        values, weights = stack_chunks(self.table, self._map_chunks(partial(_scale, self.preprocessor)))
        return make_rows(values, weights, device=device, has_missing=has_missing)

    def read_plot_values(self) -> np.ndarray:
        """The kept rows in original units, but for logarithms and caps. `scaling.scales` does the rest."""
        zeros = np.zeros(len(self.names))
        preprocessor = Preprocessor(self.encoder, replace(self.scaling, offsets=zeros, scales=zeros + 1))
        return stack_chunks(self.table, self._map_chunks(partial(_scale, preprocessor)))[0][:]

    def to_plot_units(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self.encoder.is_geographic else scaled * self.scaling.scales + self.scaling.offsets

    @property
    def plot_names(self) -> list[str]:
        """The axis labels for `read_plot_values`."""
        names = list(self.names)
        for index, warp in self.scaling.warps.items():
            names[index] += " (capped)" if warp.unit is None else " (logarithm)"
        return names

    def compute_unweighted_statistics(self) -> Statistics:
        if self.preprocessor.weight is None:
            return self.statistics
        summaries = self._map_chunks(partial(_summarize_chunk, self.encoder, None))
        return merge_moments(moments for moments, _, _ in summaries)

    def _map_chunks(self, function: Callable[[Chunk], Any]) -> Iterator[Any]:
        return self.table.map_chunks(function, _compute_max_rows(self.table, self.encoder))

    def _open_unchanged_array(self) -> NpyFile | None:
        """The table's .npy file, if it can be streamed in place instead of through a float64 copy."""
        table = self.table
        is_unchanged = self.scaling.method == "none" and list(self.names) == table.names
        is_unchanged &= not self.encoder.is_geographic
        if table.is_in_memory or table.format != "array" or table.path is None or not is_unchanged:
            return None
        array = NpyFile(table.path)
        return array if array.shape == (self.n_rows, len(self.columns)) else None

    def _to_dask_rows(self) -> Rows:
        from dask import delayed

        from cumulo.storage.dask import DaskRows, concatenate_delayed

        table, scale = self.table, partial(_scale, self.preprocessor)
        if table.is_read_by_workers:
            tasks = [delayed(partial(_load_and_apply, scale, load))() for load in table.get_chunk_loaders()]
        else:
            tasks = [delayed(table.client.scatter([pair], hash=False)[0]) for pair in table.map_chunks(scale)]
        values = concatenate_delayed(
            [task[0] for task in tasks],
            self.kept_counts,
            (len(self.names) + self.encoder.is_geographic,),
            np.float64,
        )
        weights = concatenate_delayed([task[1] for task in tasks], self.kept_counts, (), np.float64)
        factory = BlockFactory(allow_missing=self.missing_counts.cells > 0)
        return DaskRows(values, None if self.preprocessor.weight is None else weights, None, factory)


def prepare_features(
    table: Table,
    *,
    columns: Names = None,
    exclude: Names = None,
    weight: str | None = None,
    scale: ScalingMethod | None = None,
    reserved: Mapping[str, str] | None = None,
    encoding: EncodingOptions | None = None,
) -> Features:
    """Choose a table's columns and fit their scaling. `reserved` maps columns with another role to it."""
    reserved = dict(reserved or {})
    if weight is not None:
        weight = find_column(table, weight, "--weight")
        reserved[weight] = "weights"
    choice = choose_columns(table, columns, exclude, reserved, encoding or EncodingOptions())
    encoder = Encoder(choice.used, choice.encodings)
    moments, missing_counts, kept_counts = zip(
        *table.map_chunks(partial(_summarize_chunk, encoder, weight), _compute_max_rows(table, encoder)),
        strict=True,
    )
    statistics = merge_moments(moments)
    if weight is not None and not statistics.counts.any():
        raise InputError(f"Every weight in column {weight!r} is 0. Give some rows a positive weight.")
    if not statistics.counts.all():
        name = choice.used[encoder.column_indices[statistics.counts.argmin()]]
        where = "" if weight is None else " in the rows with a positive weight"
        raise InputError(
            f"Column {name!r} of {table.name} has no values{where}. Leave it out with --exclude."
        )
    is_unscaled = table.format == "array" or (encoder.feature_types == "vector").all()
    method = scale or ("none" if is_unscaled else "auto")
    scaling, is_damped = fit_scaling(table, encoder, statistics, method, weight)
    return Features(
        table,
        choice,
        statistics,
        Preprocessor(encoder, scaling, weight),
        MissingCounts.from_chunks(missing_counts),
        kept_counts,
        tuple(choice.used[index] for index in np.unique(encoder.column_indices[is_damped])),
    )


def _compute_max_rows(table: Table, encoder: Encoder) -> int | None:
    """Indicators make a chunk wider than it was read, so it is split. Chunks for Dask keep their lengths."""
    if table.client is not None or not encoder.indicator_count:
        return None
    return compute_rows_per_block(len(encoder.feature_names), 8, 32 * encoder.indicator_count)


def _summarize_chunk(
    encoder: Encoder, weight: str | None, chunk: Chunk
) -> tuple[Moments, MissingCounts, int]:
    weights, features = read_weights(chunk, weight), encoder.read(chunk)
    _, missing_counts = find_kept_rows(encoder, features)
    return compute_moments(features, weights), missing_counts, chunk.n_rows - missing_counts.empty_rows


def _scale(preprocessor: Preprocessor, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
    scaled = preprocessor.transform(chunk)
    return scaled.values, scaled.weights


def _load_and_apply(function: Callable[[Chunk], Any], load_chunk: Callable[[], Chunk]) -> Any:
    return function(load_chunk())
