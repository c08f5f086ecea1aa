"""Sources that are in memory or memory-mapped: data frames, arrays and .npy files."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cumulo.core.errors import InputError
from cumulo.storage.arrays import NpyFile
from cumulo.storage.memory_budget import get_budget
from cumulo.storage.sources import is_dask
from cumulo.tables.chunks.parsed import format_object
from cumulo.tables.chunks.source import Batch, InputFile, Source, number_rows, split_rows
from cumulo.tables.chunks.store import MEMORY_PER_PARSED_BYTE
from cumulo.tables.schema import TableFormat


@dataclass(frozen=True, eq=False)
class PolarsBatch(Batch):
    cells: pl.DataFrame

    @classmethod
    def from_rows(cls, start: int, cells: pl.DataFrame) -> "PolarsBatch":
        return cls(number_rows(start, len(cells)), cells)

    def read_cells(self, format_hints: np.ndarray | None = None) -> pl.DataFrame:
        return self.cells


class FrameSource(Source):
    """A Polars frame or an Arrow table. `native` is the frame that the user passed, if any."""

    is_in_memory = True

    def __init__(
        self, cells: Any, native: Any = None, name: str = "the table", format: TableFormat = "frame"
    ) -> None:
        self._cells, self.native, self.name, self.format = cells, native, name, format
        if isinstance(cells, pl.DataFrame):
            self.header, self._nbytes = tuple(cells.columns), int(cells.estimated_size())
            self._build_batch: Callable[[int, Any], Batch] = PolarsBatch.from_rows
        else:
            from cumulo.tables.reading.arrow import ArrowHeader

            header = ArrowHeader(cells.schema, len(cells))
            self.header, self.index_columns = header.names, header.index_columns
            self._nbytes, self._build_batch = cells.nbytes, header.build_batch
        self.width = len(self.header)

    def read_batches(self, max_bytes: int) -> Iterator[Batch]:
        row_bytes = max(8 * self.width, self._nbytes // max(1, len(self._cells)))
        for rows in split_rows(len(self._cells), row_bytes, max_bytes) if self.width else ():
            yield self._build_batch(rows.start, self._cells[rows])


def open_frame(native: Any) -> FrameSource:
    """Open any frame that Narwhals supports. A lazy one is computed once."""
    import narwhals as nw

    computed = native.compute() if is_dask(native) else native
    try:
        frame: Any = nw.from_native(computed.to_frame() if hasattr(type(computed), "to_frame") else computed)
    except nw.exceptions.DuplicateError:
        raise InputError("The table has two columns of the same name. Rename one of them.") from None
    except TypeError:
        raise InputError(
            f"Can't read a table from a {type(native).__name__}. Give a file name, a pandas or Polars "
            "DataFrame, or a NumPy array."
        ) from None
    eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if eager.implementation.is_polars():
        cells = eager.to_native()
        objects = cells.select(pl.selectors.object())
        cells = cells.with_columns(
            pl.Series(each.name, map(format_object, each), pl.String) for each in objects
        )
    elif eager.implementation.is_pandas_like():
        from cumulo.tables.reading.arrow import convert_pandas_frame

        cells = convert_pandas_frame(eager.to_pandas())
    else:
        cells = eager.to_arrow()
    return FrameSource(cells, NativeFrame(native, eager))


@dataclass(frozen=True, eq=False)
class NativeFrame:
    original: Any
    computed: Any  # a Narwhals data frame

    def add_columns(self, added: pl.DataFrame) -> Any:
        """Return a copy of the user's frame, of the same class, with the columns of `added`."""
        frame, implementation = self.computed.to_native(), self.computed.implementation
        if implementation.is_polars():
            return (
                frame.hstack(added).lazy() if isinstance(self.original, pl.LazyFrame) else frame.hstack(added)
            )
        if not implementation.is_pandas_like():
            for cells in added:
                frame = frame.append_column(cells.name, cells.to_arrow())
            return frame
        # NumPy's integers and booleans cannot be missing; pandas has nullable types that can.
        to_nullable = implementation.to_native_namespace().array
        frame = frame.assign(
            **{
                cells.name: to_nullable(cells.to_list())
                if cells.null_count() and not cells.dtype.is_float()
                else cells.to_numpy()
                for cells in added
            }
        )
        if is_dask(self.original):
            from dask import dataframe

            return dataframe.from_pandas(frame, npartitions=self.original.npartitions, sort=False)
        return frame


class ArraySource(Source):
    format = "array"

    def __init__(self, array: np.ndarray | NpyFile, name: str) -> None:
        shape, dtype = array.shape, array.dtype
        if dtype.names and len(shape) == 1:
            if nested := [field for field in dtype.names if dtype[field].shape]:
                raise InputError(
                    f"Field {nested[0]!r} of {name} has several values a row. Give each a field."
                )
        elif len(shape) not in (1, 2) or dtype.kind not in "biuf":
            raise InputError(
                f"{name} is an array of shape {shape} and type {str(dtype)[:80]}. "
                "It must hold real numbers, in rows and columns."
            )
        self._array, self.name, self.header = array, name, dtype.names
        self.width = len(dtype.names) if dtype.names else (*shape, 1)[1]
        self.is_in_memory = isinstance(array, np.ndarray)
        parsed_bytes = 10 * shape[0] * self.width
        self.is_cheap_to_reread = (
            not self.is_in_memory and parsed_bytes * MEMORY_PER_PARSED_BYTE > get_budget()
        )

    def get_partitions(self, max_bytes: int) -> Sequence[Callable[[], Batch]]:
        slices = split_rows(self._array.shape[0], 8 * self.width, max_bytes) if self.width else []
        return [partial(_read_array_rows, self._array, rows) for rows in slices]

    def read_batches(self, max_bytes: int) -> Iterator[Batch]:
        return (read() for read in self.get_partitions(max_bytes))


def open_npy(file: InputFile) -> ArraySource:
    try:
        array = NpyFile(file.path) if file.path else np.lib.format.read_array(io.BytesIO(file.read_bytes()))
    except Exception as error:  # NumPy's header parser raises half a dozen exception types
        raise InputError(
            f"Can't read {file.name} as a .npy array: it is damaged, or holds Python objects. "
            "Save an array of numbers with numpy.save."
        ) from error
    source = ArraySource(array, file.name)
    source.path, source.inputs = file.path, [file.location]
    return source


def _read_array_rows(array: np.ndarray | NpyFile, rows: slice) -> Batch:
    values = array[rows]
    if values.dtype.names:
        columns = {name: values[name] for name in values.dtype.names}
    else:
        matrix = values.reshape(len(values), -1).view(np.uint8 if values.dtype == bool else values.dtype)
        columns = {f"column_{number}": cells for number, cells in enumerate(matrix.T, 1)}
    cells = pl.DataFrame([_convert_array_column(name, cells) for name, cells in columns.items()])
    return PolarsBatch.from_rows(rows.start, cells)


def _convert_array_column(name: str, cells: np.ndarray) -> pl.Series:
    if cells.dtype.kind not in "biuf":
        return pl.Series(name, cells.astype(str), pl.String)
    dtype = np.float64 if cells.itemsize > 8 else cells.dtype.newbyteorder("=")
    series = pl.Series(name, np.ascontiguousarray(cells, dtype))
    return series.set(pl.Series(np.ma.getmaskarray(cells)), None) if np.ma.is_masked(cells) else series
