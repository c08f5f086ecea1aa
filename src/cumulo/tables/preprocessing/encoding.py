"""Reading columns as features in original units: numbers, ratings, indicators, vectors and coordinates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.coordinates import DEGREE_RANGES
from cumulo.tables.table import Chunk, Table

EncodingType = Literal["number", "ordinal", "categorical", "vector", "latitude", "longitude"]

# Differences of values must be finite in float64.
_MAX_VALUE = 1e300


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column becomes features. A cell that is none of `levels` is a missing value.

    An ordinal column becomes the position of its level, from 1. A categorical one becomes a 0/1 indicator
    for each level, or only for the second of two levels. Text matches a level in any letter case.
    """

    type: EncodingType = "number"
    levels: tuple[Any, ...] = ()  # all strings, or all floats
    dimension: int = 1  # of a vector

    @property
    def has_text_levels(self) -> bool:
        return bool(self.levels) and isinstance(self.levels[0], str)

    @property
    def indicator_indices(self) -> range:
        """The indices of the levels that have an indicator."""
        return range(len(self.levels) == 2, len(self.levels))

    @property
    def width(self) -> int:
        return len(self.indicator_indices) if self.type == "categorical" else self.dimension

    @cached_property
    def level_indices(self) -> dict[Any, int]:
        """The index of the level that each number, or each text in lower case, stands for."""
        indices = {
            level.lower() if self.has_text_levels else level: index for index, level in enumerate(self.levels)
        }
        if indices.keys() == {"false", "true"}:
            indices |= {"0": indices["false"], "1": indices["true"]}
        return indices

    def get_feature_names(self, name: str) -> list[str]:
        if self.type == "categorical":
            return [f"{name}={format_level(self.levels[index])}" for index in self.indicator_indices]
        return [f"{name}[{index}]" for index in range(self.width)] if self.type == "vector" else [name]

    def read_cells(self, chunk: Chunk, name: str) -> pl.Series:
        """A column as the type of `levels`, with null for an empty cell."""
        if self.has_text_levels:
            return chunk.get_text(name)
        return pl.Series(name, chunk.numbers(name), nan_to_null=True)

    def find_levels(self, cells: pl.Series) -> np.ndarray:
        """The index of each cell's level, as float64, or NaN."""
        distinct = cells.unique().drop_nulls()
        keys = [value.lower() for value in distinct] if self.has_text_levels else distinct
        indices = pl.Series([self.level_indices.get(key) for key in keys], dtype=pl.Float64)
        return cells.replace_strict(distinct, indices, default=None, return_dtype=pl.Float64).to_numpy()

    def read_features(self, chunk: Chunk, name: str) -> np.ndarray:
        """A (width, rows) array, which may be a view of the chunk."""
        if self.type == "number":
            return chunk.numbers(name)[None]
        if self.type in DEGREE_RANGES:
            return self._read_degrees(chunk, name)[None]
        if self.type == "vector":
            return chunk.get_vectors(name).T
        indices = self.find_levels(self.read_cells(chunk, name))
        if self.type == "ordinal":
            return indices[None] + 1
        return np.where(np.isnan(indices), np.nan, indices == np.c_[self.indicator_indices])

    def _read_degrees(self, chunk: Chunk, name: str) -> np.ndarray:
        degrees, (low, high) = chunk.numbers(name), DEGREE_RANGES[self.type]
        if (is_invalid := (degrees < low) | (degrees > high)).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"Column {name!r} of {chunk.name} has {degrees[row]:g} in row {chunk.row_numbers[row]}, but "
                f"a {self.type} is from {low} to {high} degrees. --coordinates takes the latitude first."
            )
        return degrees


NUMBER = ColumnEncoding()
COORDINATES = (ColumnEncoding("latitude"), ColumnEncoding("longitude"))


@dataclass(frozen=True, eq=False)
class Encoder:
    """Some columns of a table, each with its encoding."""

    columns: tuple[str, ...]
    encodings: tuple[ColumnEncoding, ...]

    @classmethod
    def from_numbers(cls, columns: Sequence[str]) -> Self:
        return cls(tuple(columns), (NUMBER,) * len(columns))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(
            feature for name, encoding in self.items() for feature in encoding.get_feature_names(name)
        )

    @cached_property
    def column_indices(self) -> np.ndarray:
        """For each feature, the index of its column."""
        return np.repeat(np.arange(len(self.columns)), [encoding.width for encoding in self.encodings])

    @cached_property
    def feature_types(self) -> np.ndarray:
        return np.array([encoding.type for encoding in self.encodings])[self.column_indices]

    @property
    def is_geographic(self) -> bool:
        """Whether the columns are a latitude and a longitude, which are clustered as unit vectors."""
        return self.encodings == COORDINATES

    @property
    def indicator_count(self) -> int:
        return int(np.count_nonzero(self.feature_types == "categorical"))

    @property
    def categories(self) -> dict[str, tuple[Any, ...]]:
        return {name: encoding.levels for name, encoding in self.items() if encoding.type == "categorical"}

    def items(self) -> list[tuple[str, ColumnEncoding]]:
        return list(zip(self.columns, self.encodings, strict=True))

    def prepare_table(self, table: Table) -> None:
        """Load the text that `read` needs, and raise `InputError` for a column of the wrong type."""
        table.load_text(name for name, encoding in self.items() if encoding.has_text_levels)
        for name, encoding in self.items():
            if encoding.type == "vector" and table.get_column(name).dimension != encoding.dimension:
                raise InputError(
                    f"Column {name!r} of {table.name} must hold lists of {encoding.dimension} numbers."
                )
            if encoding.type != "vector" and not encoding.has_text_levels:
                table.validate_numbers([name])

    def read(self, chunk: Chunk) -> np.ndarray:
        """A new (features, rows) float64 array in original units, with NaN for a missing value."""
        blocks = [encoding.read_features(chunk, name) for name, encoding in self.items()]
        features = np.concatenate(blocks, dtype=np.float64)
        self.validate_magnitude(chunk, features, _MAX_VALUE)
        if self.is_geographic:
            features[:, np.isnan(features).any(0)] = np.nan  # one coordinate alone is no position
        return features

    def validate_magnitude(self, chunk: Chunk, features: np.ndarray, limit: float) -> None:
        if max(np.fmax.reduce(features, None, initial=0), -np.fmin.reduce(features, None, initial=0)) > limit:
            feature, row = divmod(int(np.nanargmax(np.abs(features))), features.shape[1])
            name, encoding = self.items()[self.column_indices[feature]]
            value = max(encoding.read_features(chunk, name)[:, row], key=abs)
            raise InputError(
                f"Column {name!r} of {chunk.name} has {value:g} in row {chunk.row_numbers[row]}, "
                "which is too large to compute with. Correct it, or use other units."
            )

    def count_unseen(self, chunk: Chunk) -> Counter[tuple[str, Any]]:
        """The number of cells with each (column, value) that is not a level of its column."""
        counts: Counter[tuple[str, Any]] = Counter()
        for name, encoding in self.items():
            if encoding.levels:
                cells = encoding.read_cells(chunk, name).drop_nulls().alias("value")
                unseen = cells.filter(np.isnan(encoding.find_levels(cells))).value_counts()
                counts.update({(name, value): count for value, count in unseen.iter_rows()})
        return counts


def read_columns(chunk: Chunk, names: Sequence[str]) -> np.ndarray:
    """Number columns as a new (len(names), rows) array."""
    return Encoder.from_numbers(names).read(chunk)


def format_level(level: str | float) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"
