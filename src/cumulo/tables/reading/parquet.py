"""A Parquet file, or a directory of them, read in batches that respect the memory budget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cumulo.core.errors import InputError
from cumulo.tables.chunks.source import Batch, InputFile, Source
from cumulo.tables.reading.arrow import ArrowHeader, drop_range_index
from cumulo.tables.reading.directories import find_parquet_files, parse_partition_keys

_PROBE_ROWS = 64
_MAX_BATCH_ROWS = 2**16  # bounds a batch whose rows are much larger than the probed ones
_BUFFER_BYTES = 2**16  # per column; without a buffer, PyArrow reads a whole row group at once


@dataclass(frozen=True, eq=False)
class _ParquetFile:
    file: InputFile
    partition_keys: dict[str, str | None]  # from directory names such as year=2024
    int96_unit: str = "us"

    @contextmanager
    def open(self) -> Iterator[pq.ParquetFile]:
        with self.file.guard_read():
            try:
                content = self.file.path or pa.BufferReader(self.file.read_bytes())
                with pq.ParquetFile(
                    content,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit=self.int96_unit,
                ) as reader:
                    yield reader
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise InputError(
                    f"Can't read {self.file.location} as Parquet: it is damaged or truncated. "
                    "Export it again."
                ) from error

    def conform(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """Add the partition keys, and convert to the schema of the whole directory."""
        for field, cells in zip(table.schema, table.columns, strict=True):
            if "string" in str(field.type):  # the reader does not validate UTF-8, and Polars would panic
                cells.validate(full=True)
        for key, value in self.partition_keys.items():
            if key not in table.schema.names:
                table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        if table.schema.equals(schema):
            return table.replace_schema_metadata(schema.metadata)
        try:
            return table.select(schema.names).cast(schema)
        except pa.ArrowException as error:
            raise _build_schema_error(error) from error

    def read_row_group(self, index: int, header: ArrowHeader, start: int) -> Batch:
        with self.open() as reader:
            return header.build_batch(start, self.conform(reader.read_row_group(index), header.schema))

    def fits_nanoseconds(self, columns: set[str]) -> bool:
        """Whether these INT96 timestamps lie within the range of int64 nanoseconds, 1678 to 2261."""
        with self.open() as reader:
            batches = reader.iter_batches(columns=sorted(columns))
            columns_read = (cells for batch in batches for cells in batch.columns)
            return all(
                pa.types.is_timestamp(cells.type)
                and np.abs(cells.drop_null().to_numpy().view(np.int64)).max(initial=0) < 2**63 // 1000
                for cells in columns_read
            )


class ParquetSource(Source):
    format = "parquet"

    def __init__(self, location: InputFile | Path) -> None:
        self.name = location.name
        if isinstance(location, Path):
            self.path, (paths, self.notes) = location, find_parquet_files(location)
            self._files = [
                _ParquetFile(InputFile(str(path)), parse_partition_keys(path, location)) for path in paths
            ]
        else:
            self.path, self._files = location.path, [_ParquetFile(location, {})]
        self.is_in_memory = self.path is None
        self.inputs = [each.file.location for each in self._files]
        self._choose_int96_unit()
        self._row_groups: list[tuple[_ParquetFile, int, int]] = []  # file, index and row count
        schemas = list(map(self._read_metadata, self._files))
        self._header = ArrowHeader(self._unify_schemas(schemas), sum(group[2] for group in self._row_groups))
        self.header, self.index_columns = self._header.names, self._header.index_columns
        self.width = len(self.header)

    def _choose_int96_unit(self) -> None:
        """INT96 holds nanoseconds and the year 9999, but no Arrow type holds both."""
        with self._files[0].open() as reader:
            leaves = [reader.schema.column(index) for index in range(len(reader.schema))]
            int96_columns = {leaf.path.partition(".")[0] for leaf in leaves if leaf.physical_type == "INT96"}
            self.uses_int96 = bool(int96_columns) and all(
                leaf.logical_type.type != "TIMESTAMP" for leaf in leaves
            )
        if int96_columns and all(file.fits_nanoseconds(int96_columns) for file in self._files):
            self._files = [replace(file, int96_unit="ns") for file in self._files]

    def _read_metadata(self, file: _ParquetFile) -> pa.Schema:
        """Record the file's row groups, and return its schema with the partition keys."""
        with file.open() as reader:
            schema, groups = reader.schema_arrow, map(reader.metadata.row_group, range(reader.num_row_groups))
            self._row_groups += [(file, index, group.num_rows) for index, group in enumerate(groups)]
        keys = [pa.field(key, pa.string()) for key in file.partition_keys if key not in schema.names]
        return pa.schema([*schema, *keys], schema.metadata)

    def _unify_schemas(self, schemas: list[pa.Schema]) -> pa.Schema:
        for path, schema in zip(self.inputs, schemas, strict=True):
            if difference := set(schema.names) ^ set(schemas[0].names):
                raise InputError(
                    f"Only one of {self.inputs[0]} and {path} has a column {min(difference)!r}. "
                    "Give them the same columns."
                )
        if len(schemas) == 1:
            return schemas[0]
        # Arrow cannot unify a dictionary with the type of its values.
        plain = {
            field.name for schema in schemas for field in schema if not pa.types.is_dictionary(field.type)
        }
        schemas = [
            pa.schema(
                (_decode_field(each) if each.name in plain else each for each in schema), schema.metadata
            )
            for schema in schemas
        ]
        try:
            return drop_range_index(pa.unify_schemas(schemas, promote_options="permissive"))
        except pa.ArrowException as error:
            raise _build_schema_error(error) from error

    def read_batches(self, max_bytes: int) -> Iterator[Batch]:
        start = 0
        for file in self._files:
            with file.open() as reader:
                for batch in reader.iter_batches(self._compute_batch_rows(reader, max_bytes)):
                    table = file.conform(pa.Table.from_batches([batch]), self._header.schema)
                    yield self._header.build_batch(start, table)
                    start += len(table)
                    pa.default_memory_pool().release_unused()  # it would retain 40 MB of freed batches

    def _compute_batch_rows(self, reader: pq.ParquetFile, max_bytes: int) -> int:
        """The metadata gives encoded sizes, which understate dictionary-encoded text, so probe some rows."""
        groups = map(reader.metadata.row_group, range(reader.num_row_groups))
        sizes = [8 * self.width + 1, *(group.total_byte_size // max(1, group.num_rows) for group in groups)]
        if (probe := next(reader.iter_batches(_PROBE_ROWS), None)) is not None:
            sizes.append(probe.nbytes // len(probe))
        return min(max(1, max_bytes // max(sizes)), _MAX_BATCH_ROWS)

    def get_partitions(self, max_bytes: int) -> Sequence[Callable[[], Batch]]:
        partitions, start = [], 0
        for file, index, row_count in self._row_groups:
            if row_count:
                partitions.append(partial(file.read_row_group, index, self._header, start))
            start += row_count
        return partitions


def _decode_field(field: pa.Field) -> pa.Field:
    return field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field


def _build_schema_error(error: Exception) -> InputError:
    return InputError(f"A column's type differs between the files ({str(error)[:200]}). Export them alike.")
