"""From a source to a table: parse every cell, drop the rows that are not data, and infer the columns."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cumulo.core.formatting import format_count
from cumulo.tables.chunks.source import Source
from cumulo.tables.chunks.store import ChunkStore
from cumulo.tables.reading.column_types import infer_columns
from cumulo.tables.reading.non_data_rows import drop_non_data_rows
from cumulo.tables.reading.vectors import infer_vector_columns
from cumulo.tables.schema import ReadOptions, validate_column_count
from cumulo.tables.table import Table


def scan_table(source: Source, options: ReadOptions, client: Any = None) -> Table:
    validate_column_count(source.width, source.name)
    store = ChunkStore(source, options, client)
    non_data_rows = drop_non_data_rows(store)
    header = source.header or [""] * source.width
    names = _make_unique_names(header)
    columns, decimal, column_notes = infer_columns(store, names)
    vector_columns = infer_vector_columns(store, names)
    for index, column in enumerate(columns):
        columns[index] = replace(
            vector_columns.get(index, column),
            has_name=bool(header[index].strip()),
            is_index=index in source.index_columns,
            is_hidden=index in source.hidden_columns,
        )
    notes = (*source.notes, *map(str, non_data_rows), *column_notes)
    if source.hidden_columns or source.hidden_rows:
        notes += (_describe_hidden_cells(len(source.hidden_rows), len(source.hidden_columns)),)
    indices = {name: index for index, name in enumerate(names)}
    return Table(source.name, source.format, tuple(columns), indices, store, notes, decimal)


def _describe_hidden_cells(row_count: int, column_count: int) -> str:
    counts = [
        format_count(count, noun) for count, noun in ((row_count, "row"), (column_count, "column")) if count
    ]
    return (
        f"The sheet hides {' and '.join(counts)}. Hidden cells are not used; they stay hidden in an .xlsx "
        "output, and are left out of other outputs. Unhide them to include them."
    )


def _make_unique_names(header: Sequence[str]) -> list[str]:
    """Normalize the names to one trimmed line each, and number the duplicates."""
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in header]
    reserved, seen = set(names), set()
    counts: defaultdict[str, int] = defaultdict(lambda: 1)
    for index, name in enumerate(names):
        if not name or name in seen:
            name = stem = name or f"column_{index + 1}"
            while name in reserved:
                counts[stem] += 1
                name = f"{stem}_{counts[stem]}"
            names[index] = name
            reserved.add(name)
        seen.add(name)
    return names
