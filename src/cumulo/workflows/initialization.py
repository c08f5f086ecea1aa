"""Initial centres that the user gives: as rows, as a column of cluster numbers, or as an older model."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from cumulo.core.atomic_files import AnyPath
from cumulo.core.errors import InputError
from cumulo.estimators.table_model import TableModel
from cumulo.tables.preprocessing.column_names import Names, match_column_names
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.preprocessor import Preprocessor
from cumulo.tables.preprocessing.statistics import Moments, compute_moments, merge_moments
from cumulo.tables.table import Chunk, Table

# The report holds the distance between every two centres.
MAX_TABLE_CLUSTERS = 5000


def init_from_rows(features: Features, row_numbers: str | Iterable[int]) -> np.ndarray:
    """The scaled data rows with these numbers, which count from 1."""
    row_count = features.table.n_rows
    words = [
        str(word).strip()
        for word in (row_numbers.split(",") if isinstance(row_numbers, str) else row_numbers)
    ]
    for word in words or [""]:
        if not word.isdecimal() or len(word) > 18 or not 1 <= int(word) <= row_count:
            raise InputError(f"--start-rows takes numbers of data rows, from 1 to {row_count}, got {word!r}.")
    numbers = np.array(list(map(int, words)))
    distinct, counts = np.unique(numbers, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"--start-rows lists row {distinct[counts.argmax()]} twice. Give each row once.")
    scaled = features.preprocessor.transform(features.table.take(numbers - 1))
    if not scaled.is_kept.all():
        empty = numbers[scaled.is_kept.argmin()]
        raise InputError(f"Row {empty} has no values, so it can't start a cluster. Choose another.")
    return _impute_means(features, scaled.values)


def init_from_partition(features: Features, name: str, k: Any) -> tuple[np.ndarray, str]:
    """The mean of each group in a column, and a note on how the groups were numbered.

    Rows with an empty cell belong to no group. As in Minitab, nor do rows with 0, unless `k` counts them.
    """
    is_numeric = features.table.get_column(name).type == "number"
    if not is_numeric:
        features.table.load_text([name])
    moments = defaultdict(list)
    for by_group in features.table.map_chunks(
        partial(_summarize_groups, features.preprocessor, name, is_numeric)
    ):
        for group, chunk_moments in by_group.items():
            moments[group].append(chunk_moments)
    skips_zero = len(moments) != k and moments.pop(0, None) is not None
    groups = sorted(moments)
    if not groups:
        raise InputError(f"Column {name!r} puts no row in a starting cluster. Number the clusters from 1.")
    centers = np.array([merge_moments(moments[group]).means for group in groups])

    shown = ", ".join(f"{group:g}" if is_numeric else repr(group) for group in groups[:10])
    note = f"The clusters started from {name!r} = {shown}{', ...' * (len(groups) > 10)}, in that order."
    if skips_zero:
        note += f" Rows with 0 started in none; -k {len(groups) + 1} makes them a cluster."
    return _impute_means(features, centers), note


def _summarize_groups(
    preprocessor: Preprocessor, name: str, is_numeric: bool, chunk: Chunk
) -> dict[Any, Moments]:
    values, weights, is_kept, _ = preprocessor.transform(chunk)
    cells = pl.Series(chunk.numbers(name), nan_to_null=True) if is_numeric else chunk.get_text(name)
    members = (
        cells.filter(is_kept).to_frame("group").with_row_index().drop_nulls().group_by("group").agg("index")
    )
    if len(members) > MAX_TABLE_CLUSTERS + 1:
        raise InputError(f"--start-partition takes at most {MAX_TABLE_CLUSTERS:,} groups; {name!r} has more.")
    return {
        group: compute_moments(values[rows].T, None if weights is None else weights[rows])
        for group, rows in members.iter_rows()
    }


def _impute_means(features: Features, centers: np.ndarray) -> np.ndarray:
    if not np.isnan(centers).any():
        return centers
    scaling = features.scaling
    means = scaling.transform(features.statistics.means)
    means[list(scaling.warps)] = 0  # the mean of the warped values
    return np.where(np.isnan(centers), means, centers)


def init_from_model(features: Features, model: TableModel) -> np.ndarray:
    """An older model's centres under the new rows' scaling."""
    if model.metric == "cosine":
        return model.centers
    return features.scaling.transform(model.scaling.inverse_transform(model.centers))


def load_start_model(model: AnyPath | TableModel, *column_options: Names) -> TableModel:
    if any(option is not None for option in column_options):
        raise InputError(
            "A refit uses the older model's columns. Leave out --columns, --exclude, --categorical and "
            "--ordinal-levels."
        )
    from cumulo.persistence.models import load_table_model  # imports SciPy, which other runs do without

    older = load_table_model(model) if isinstance(model, str | PathLike) else model
    if not isinstance(older, TableModel):
        raise InputError("--start-model takes a model of clusters, such as `cumulo cluster --model` saves.")
    return older


def match_weight_column(table: Table, older: TableModel) -> str | None:
    """The table's column for the weights that the older model was fitted with."""
    if older.weight is None:
        return None
    if not (found := match_column_names(table, [older.weight])):
        raise InputError(
            f"The older model was weighted by {older.weight!r}, which {table.name} doesn't have. "
            "Add that column, or name another with --weight."
        )
    return found[older.weight]
