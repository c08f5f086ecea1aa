"""Converting one chunk's columns to the scaled matrix that the algorithms take."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.coordinates import to_unit_vectors
from cumulo.tables.preprocessing.encoding import Encoder, read_columns
from cumulo.tables.preprocessing.scaling import Scaling
from cumulo.tables.table import Chunk

# Sums of squared differences must be finite in float64.
_MAX_SCALED_VALUE = 1e140


class MissingCounts(NamedTuple):
    cells: int = 0  # missing cells in the rows that have at least one value
    incomplete_rows: int = 0
    empty_rows: int = 0  # rows with no value, which get no label

    @classmethod
    def from_chunks(cls, chunk_counts: Iterable["MissingCounts"]) -> Self:
        return cls(*map(sum, zip(*chunk_counts, strict=True)))


class ScaledChunk(NamedTuple):
    """The rows of a chunk that have at least one value."""

    values: np.ndarray  # (kept rows, features) in C order, with NaN for a missing value
    weights: np.ndarray | None
    is_kept: np.ndarray  # for each row of the chunk
    missing_counts: MissingCounts

    def scatter_rows(self, per_kept_row: np.ndarray, fill_value: float) -> np.ndarray:
        """Expand an array with an entry for each kept row to one for each row of the chunk."""
        if len(per_kept_row) == len(self.is_kept):
            return per_kept_row
        per_row = np.full((len(self.is_kept), *per_kept_row.shape[1:]), fill_value, per_kept_row.dtype)
        per_row[self.is_kept] = per_kept_row
        return per_row


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A picklable function from any chunk with these columns to its scaled rows."""

    encoder: Encoder
    scaling: Scaling
    weight: str | None = None  # the name of the weight column

    def transform(self, chunk: Chunk) -> ScaledChunk:
        weights = read_weights(chunk, self.weight)
        if self.scaling.method == "none" and [encoding.type for encoding in self.encoder.encodings] == [
            "vector"
        ]:
            # Embeddings keep their float32 type, and are not copied.
            vectors = chunk.get_vectors(self.encoder.columns[0])
            return ScaledChunk(vectors, weights, np.ones(chunk.n_rows, bool), MissingCounts())
        features = self.encoder.read(chunk)
        is_kept, missing_counts = find_kept_rows(self.encoder, features)
        with np.errstate(over="ignore", invalid="ignore"):
            self.scaling.transform(features.T, in_place=True)
        self.encoder.validate_magnitude(chunk, features, _MAX_SCALED_VALUE)
        kept = is_kept if missing_counts.empty_rows else slice(None)
        values = np.ascontiguousarray(features.T[kept])
        if self.encoder.is_geographic:
            values = to_unit_vectors(values)
        return ScaledChunk(values, None if weights is None else weights[kept], is_kept, missing_counts)


def read_weights(chunk: Chunk, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    (weights,) = read_columns(chunk, [name])
    if (is_invalid := np.isnan(weights) | (weights < 0)).any():
        row = int(is_invalid.argmax())
        found = "no value" if np.isnan(weights[row]) else f"{weights[row]:g}"
        raise InputError(
            f"The weight column {name!r} has {found} in row {chunk.row_numbers[row]}. "
            "Every row needs a finite weight >= 0."
        )
    return weights


def find_kept_rows(encoder: Encoder, features: np.ndarray) -> tuple[np.ndarray, MissingCounts]:
    """Whether each row of `encoder.read`'s result has a value, and the counts of missing cells."""
    first_features = np.flatnonzero(np.diff(encoder.column_indices, prepend=-1))
    columns = features if len(first_features) == len(features) else features[first_features]
    missing_per_row = np.isnan(columns).sum(0, dtype=np.int32)
    is_kept = missing_per_row < len(columns)
    missing_per_row *= is_kept
    counts = missing_per_row.sum(), np.count_nonzero(missing_per_row), np.count_nonzero(~is_kept)
    return is_kept, MissingCounts(*map(int, counts))
