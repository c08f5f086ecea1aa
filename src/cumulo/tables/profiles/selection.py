"""Choosing the columns to profile, whether or not they were clustered."""

from collections import Counter
from typing import Any

import numpy as np

from cumulo.tables.preprocessing.encoding import ColumnEncoding, format_level
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.levels import MAX_DEFAULT_LEVELS, count_sample_levels
from cumulo.tables.privacy import MAX_LISTED_ROWS, is_personal
from cumulo.tables.table import Chunk, Table

_MAX_COLUMNS, _MIN_COLUMNS, _MAX_PROFILE_CELLS = 500, 20, 50_000  # cells are columns x clusters
_MAX_CATEGORIES = 50
# In a large table a rarer value could identify a row or, in a column of many levels, a repeat customer.
_MIN_LEVEL_ROWS, _MIN_LEVEL_FRACTION = 3, 0.02


def select_columns(
    features: Features, centers: np.ndarray
) -> tuple[tuple[str, ...], dict[str, ColumnEncoding]]:
    """The numeric columns, and the categorical ones with their most frequent values.

    Of too many clustered columns, those in which the scaled `centers` differ most are kept.
    """
    table, types = features.table, features.choice.semantic_types
    max_columns = np.clip(_MAX_PROFILE_CELLS // len(centers), _MIN_COLUMNS, _MAX_COLUMNS)
    clustered = []
    if not features.encoder.is_geographic:  # a mean of longitudes is wrong across the date line
        spreads = np.bincount(features.encoder.column_indices, np.ptp(centers, axis=0))
        indices = np.sort(np.argsort(-spreads, kind="stable")[:max_columns])
        clustered = [features.columns[index] for index in indices]
    others = [
        name
        for name, reason in features.choice.left_out.items()
        if types[name] in ("measurement", "category") and reason not in ("weights", "row names")
    ]
    numeric, categories = [], {}
    for name in [*clustered, *others[:max_columns]]:
        column = table.get_column(name)
        if column.type == "number" and column.parse_error and name not in features.columns:
            continue
        if column.type == "text" or types[name] == "category":
            if levels := _find_levels(table, name, name in features.columns):
                categories[name] = ColumnEncoding("categorical", levels)
        elif column.type != "vector":
            numeric.append(name)
    return tuple(numeric), categories


def _find_levels(table: Table, name: str, is_clustered: bool) -> tuple[Any, ...]:
    column = table.get_column(name)
    counts: Counter[Any]
    if column.type == "number" and not column.parse_error:
        numbers = table.sample.numbers(name)
        values, frequencies = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        counts = Counter(dict(zip(values.tolist(), frequencies.tolist(), strict=True)))
    else:
        counts = count_sample_levels(table, name) or Counter()
    if not is_clustered and is_personal(name, map(format_level, counts), table.n_rows):
        return ()
    min_count = 1.0
    if not is_clustered and table.n_rows > MAX_LISTED_ROWS:
        min_fraction = _MIN_LEVEL_FRACTION if len(counts) > MAX_DEFAULT_LEVELS else 0
        min_count = max(_MIN_LEVEL_ROWS, min_fraction * counts.total())
    return tuple(level for level, count in counts.most_common(_MAX_CATEGORIES) if count >= min_count)


def read_level_codes(chunk: Chunk, name: str, encoding: ColumnEncoding) -> np.ndarray:
    """The index of each cell's level; the number of levels for any other value, and NaN for an empty cell."""
    cells = encoding.read_cells(chunk, name)
    codes = np.nan_to_num(encoding.find_levels(cells), nan=len(encoding.levels))
    return np.where(cells.is_null().to_numpy(), np.nan, codes)
