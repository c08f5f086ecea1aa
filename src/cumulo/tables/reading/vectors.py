"""Columns of numeric lists: their dimension, and the first row that is not a finite vector of it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cumulo.tables.chunks.parsed import ParsedChunk, is_vector
from cumulo.tables.chunks.store import ChunkStore
from cumulo.tables.schema import Column

_MIN_EMBEDDING_DIMENSION = 16
# A few ragged rows among embeddings are errors to report. Many mean that the lists are something else.
_MIN_EMBEDDING_FRACTION = 0.9


class _VectorSummary(NamedTuple):
    length_counts: Counter[int]  # a null vector has length 0
    first_rows: dict[int | None, int]  # row numbers by length; None is a vector with a non-finite element

    def merge(self, later: "_VectorSummary") -> "_VectorSummary":
        return _VectorSummary(self.length_counts + later.length_counts, later.first_rows | self.first_rows)


def infer_vector_columns(store: ChunkStore, names: Sequence[str]) -> dict[int, Column]:
    summaries = {i: _VectorSummary(Counter(), {}) for i, dtype in enumerate(store.dtypes) if is_vector(dtype)}
    for chunk_summaries in store.map(_summarize_chunk) if summaries else ():
        summaries = {index: summary.merge(chunk_summaries[index]) for index, summary in summaries.items()}
    return {
        index: _build_column(names[index], store.dtypes[index], summary, store.source.name)
        for index, summary in summaries.items()
    }


def _summarize_chunk(chunk: ParsedChunk) -> dict[int, _VectorSummary]:
    summaries = {}
    for index, vectors in chunk.vectors.items():
        lengths = (vectors.list if vectors.dtype == pl.List else vectors.arr).len().fill_null(0).to_numpy()
        distinct, rows, counts = np.unique(lengths, return_index=True, return_counts=True)
        first_rows = dict(zip(distinct.tolist(), chunk.row_numbers[rows].tolist(), strict=True))
        present = np.flatnonzero(lengths)
        elements = (vectors if lengths.all() else vectors.gather(present)).explode()
        if not (is_finite := np.isfinite(elements.to_numpy())).all():
            row = np.searchsorted(np.cumsum(lengths[present]), is_finite.argmin(), side="right")
            first_rows[None] = int(chunk.row_numbers[present[row]])
        length_counts = Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        summaries[index] = _VectorSummary(length_counts, first_rows)
    return summaries


def _build_column(name: str, dtype: pl.DataType, summary: _VectorSummary, table_name: str) -> Column:
    counts = {length: count for length, count in summary.length_counts.items() if length}
    if not counts:
        return Column(name, "other")
    dimension = max(counts, key=lambda length: (counts[length], -summary.first_rows[length]))
    error = None
    if invalid := {row: length for length, row in summary.first_rows.items() if length != dimension}:
        length = invalid[min(invalid)]
        content = {None: "a missing or infinite element", 0: "no vector"}.get(
            length, f"a vector of length {length}"
        )
        error = (
            f"Column {name!r} of {table_name} has {content} in row {min(invalid)}. "
            f"Every row needs a vector of {dimension} finite numbers: correct the row or remove it."
        )
    is_regular = counts[dimension] >= min(
        _MIN_EMBEDDING_FRACTION * sum(counts.values()), sum(counts.values()) - 1
    )
    is_embedding = dtype.inner.is_float() and dimension >= _MIN_EMBEDDING_DIMENSION and is_regular  # type: ignore[attr-defined]
    return Column(name, "vector", parse_error=error, dimension=dimension, is_embedding=is_embedding)
