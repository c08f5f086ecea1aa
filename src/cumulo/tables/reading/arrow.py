"""Arrow data. PyArrow carries its columns to the output unchanged; Polars sees a converted view."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from cumulo.tables.chunks.parsed import format_object
from cumulo.tables.chunks.source import Batch, number_rows

_GENERATED_INDEX_NAME = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True, eq=False)
class ArrowBatch(Batch):
    table: pa.Table
    range_index: range | None

    def read_cells(self, format_hints: np.ndarray | None = None) -> pl.DataFrame:
        columns = list(map(_convert_column, self.table.schema, self.table.columns))
        if (index := self.range_index) is not None:
            columns.append(pl.Series(index.start + index.step * (self.row_numbers - 1)).to_arrow())
        return pl.DataFrame(pa.table(columns, names=list(map(str, range(len(columns))))))

    def to_arrow(self) -> pa.Table:
        return self.table


class ArrowHeader:
    """The column names of a schema, and which of them hold the index of a pandas or Dask frame."""

    def __init__(self, schema: pa.Schema, row_count: int) -> None:
        self.schema, self._range_index = schema, None
        levels = _read_pandas_metadata(schema).get("index_columns", [])
        self.names = tuple("" if _GENERATED_INDEX_NAME.fullmatch(name) else name for name in schema.names)
        self.index_columns = [
            i for i, name in enumerate(schema.names) if name in levels or name != self.names[i]
        ]
        # A range index exists only in the metadata. If it has a name, other formats need it as a column.
        for level in levels:
            if isinstance(level, dict) and level.get("name") is not None and level["name"] not in self.names:
                values = range(level["start"], level["stop"], level["step"])
                if len(values) == row_count:
                    self.index_columns.append(len(self.names))
                    self.names, self._range_index = (*self.names, str(level["name"])), values

    def build_batch(self, start: int, table: pa.Table) -> ArrowBatch:
        return ArrowBatch(number_rows(start, len(table)), table, self._range_index)


def _read_pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    with suppress(ValueError):
        return schema.pandas_metadata or {}
    return {}


def drop_range_index(schema: pa.Schema) -> pa.Schema:
    """A range describes the rows in the order of the saved frame, which partitioning does not keep."""
    if not (metadata := _read_pandas_metadata(schema)):
        return schema
    metadata["index_columns"] = [
        level for level in metadata.get("index_columns", []) if isinstance(level, str)
    ]
    return schema.with_metadata(schema.metadata | {b"pandas": json.dumps(metadata)})


def append_columns(table: pa.Table, added: pl.DataFrame) -> pa.Table:
    """Return the table to write as Parquet, which has no dictionaries of extension values."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and isinstance(field.type.value_type, pa.BaseExtensionType):
            table = table.set_column(index, field.name, _decode_dictionary(table.column(index)))
    for cells in added:
        table = table.append_column(cells.name, cells.to_arrow())
    if metadata := _read_pandas_metadata(table.schema):
        metadata["column_indexes"] = []  # pandas would cast the added names to the type of the other labels
        table = table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(metadata)})
    return table


def convert_pandas_frame(frame: Any) -> pa.Table:
    """Convert a frame with its index. Columns that Arrow cannot represent become text."""
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    try:
        return pa.Table.from_pandas(frame, nthreads=1)
    except (pa.ArrowException, OverflowError, TypeError):
        levels = [_coerce_for_arrow(frame.index.get_level_values(i)) for i in range(frame.index.nlevels)]
        frame = frame.assign(**{name: _coerce_for_arrow(cells) for name, cells in frame.items()})
        is_range = hasattr(frame.index, "step")
        return pa.Table.from_pandas(frame if is_range else frame.set_index(levels), nthreads=1)


def _coerce_for_arrow(cells: Any) -> Any:
    cells = cells.sparse.to_dense() if hasattr(cells, "sparse") else cells
    try:
        pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return cells.astype(object).map(format_object, na_action="ignore")
    return cells


def _convert_column(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column that Polars can represent: the same one, or its cells as text."""
    dtype = field.type
    if pa.types.is_dictionary(dtype):  # categories are text, even if they are numbers
        values = _convert_column(field.with_type(dtype.value_type), _decode_dictionary(column))
        return values.cast(pa.large_string()).dictionary_encode()
    extension = getattr(
        dtype, "extension_name", (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    )
    if extension.startswith("pandas."):  # only pandas can format its periods and intervals
        with suppress(ImportError):
            import pandas.core.arrays.arrow.extension_types  # noqa: F401 (registers them)

            schema = pa.ipc.read_schema(pa.schema([field]).serialize())
            storage = [getattr(chunk, "storage", chunk) for chunk in column.chunks]
            cells = schema[0].type.wrap_array(pa.chunked_array(storage)).to_pandas()
            return pa.chunked_array([cells.astype(object).map(str, na_action="ignore")], pa.large_string())
    if extension == "arrow.fixed_shape_tensor" and isinstance(dtype, pa.BaseExtensionType):
        return pa.chunked_array([chunk.storage for chunk in column.chunks], dtype.storage_type)
    if _is_supported_by_polars(dtype):
        return column
    if pa.types.is_timestamp(dtype) or pa.types.is_decimal(dtype):
        return column.cast(pa.large_string())
    return pa.chunked_array([pl.Series(map(format_object, column.to_pylist()), dtype=pl.String).to_arrow()])


def _decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], column.type.value_type)


def _is_supported_by_polars(dtype: pa.DataType) -> bool:
    if pa.types.is_timestamp(dtype):
        return not re.match("[-+]", dtype.tz or "")
    is_unsupported = isinstance(dtype, pa.BaseExtensionType) or re.match(
        r"decimal256|month_day_nano|\w+_union|run_end_encoded|(large_)?list_view", str(dtype)
    )
    return not is_unsupported and all(
        _is_supported_by_polars(dtype.field(i).type) for i in range(dtype.num_fields)
    )
