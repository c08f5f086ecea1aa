"""The interface that each input format implements: a header, and raw cells in batches of rows."""

import gzip
import io
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import numpy as np
import polars as pl

from cumulo.core.atomic_files import AnyPath
from cumulo.core.concurrency import map_ordered
from cumulo.core.errors import InputError
from cumulo.core.file_changes import FileChangeDetector
from cumulo.storage.memory_budget import get_budget
from cumulo.tables.schema import TableFormat

Result = TypeVar("Result")

MAX_UNPACKED_BYTES = 4 * 2**30
# A batch takes several times its size while it is parsed, and a few batches are pending at once.
_BATCHES_PER_BUDGET = 32
_MAX_BATCH_BYTES = 2**23
_MAX_THREADS = 6  # one thread reads the batches, and it cannot keep more workers busy


@dataclass(frozen=True, eq=False)
class Batch(ABC):
    """Consecutive rows under the header, as the source holds them."""

    row_numbers: np.ndarray  # 1-based and increasing over the whole source

    @abstractmethod
    def read_cells(self, format_hints: np.ndarray | None = None) -> pl.DataFrame:
        """The columns in order. A text format may return numbers where `format_hints` expects them."""

    def get_number_mask(self, column_index: int) -> np.ndarray | None:
        """Which cells of a string column the source stores as numbers, independent of any decimal mark."""
        return None

    def to_arrow(self) -> Any:
        return self.read_cells().cast({pl.Int128: pl.Decimal(38, 0)}).to_arrow()  # Arrow has no int128


class Source(ABC):
    name: str  # for messages
    format: TableFormat
    header: tuple[str, ...] | None  # the column names as written, or None
    width: int
    notes: tuple[str, ...] = ()
    separator: str | None = None  # of a text file
    path: Path | None = None
    inputs: Sequence[AnyPath] = ()  # files that an output must not overwrite
    index_columns: Collection[int] = ()
    hidden_columns: Collection[int] = ()
    hidden_rows: Sequence[int] = ()  # row numbers
    uses_int96 = False  # Parquet's legacy timestamps, as Spark writes them
    has_flags = False  # numbers may be followed by observation flags, as in Eurostat's "8.2 p"
    is_in_memory = False  # if so, the memory budget does not apply
    is_cheap_to_reread = False  # if so, `get_partitions` replaces a scratch file

    @abstractmethod
    def read_batches(self, max_bytes: int) -> Iterator[Batch]:
        """Yield batches of about `max_bytes`. Raise `InputError` if the file changed after it was opened."""

    def get_partitions(self, max_bytes: int) -> Sequence[Callable[[], Batch]]:
        """Picklable functions that read the batches independently, if the format has random access."""
        return ()

    @property
    def is_typed(self) -> bool:
        """Whether the columns have declared types. If not, people may have typed around the table."""
        return self.format not in ("text", "excel")


class InputFile:
    """A file that can be read repeatedly. Pipes are buffered in memory, and gzip is decompressed."""

    def __init__(self, location: str) -> None:
        self.location = location if location == "-" else Path(location).expanduser().absolute()
        self.path: Path | None = None
        self._detector = None
        if isinstance(self.location, str):
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to standard input. Pipe a table in, or give a file name.")
            self.name, self._buffer = "standard input", sys.stdin.buffer.read()
        elif self.location.is_char_device() or self.location.is_block_device():
            raise InputError(f"{location} is a device. Give the name of a file.")
        elif self.location.is_file():
            self.name, self.path = self.location.name, self.location
            self._detector = FileChangeDetector(self.path)
        else:
            self.name, self._buffer = self.location.name, self.location.read_bytes()
        self.is_compressed = False
        with self.open() as stream:
            self.is_compressed = stream.read(2) == b"\x1f\x8b"

    def guard_read(self) -> AbstractContextManager[None]:
        return self._detector.guard_read() if self._detector else nullcontext()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.guard_read(), self.path.open("rb") if self.path else io.BytesIO(self._buffer) as stream:
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if self.is_compressed else stream
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"Can't decompress {self.name}: it is damaged or truncated.") from error

    def read_bytes(self) -> bytes:
        """The whole content, for formats that are not streamed."""
        content = io.BytesIO()
        with self.open() as stream:
            while block := stream.read(_MAX_BATCH_BYTES):
                content.write(block)
                if self.is_compressed and content.tell() > MAX_UNPACKED_BYTES:
                    raise InputError(f"{self.name} unpacks to more than 4 GiB. Save it as CSV or Parquet.")
        return content.getvalue()


class FileSource(Source):
    def __init__(self, file: InputFile) -> None:
        self.file, self.name, self.path, self.inputs = file, file.name, file.path, [file.location]
        self.is_in_memory = file.path is None


def map_batches(function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    """An ordered `map` on threads, which suffice because Polars and NumPy release the GIL."""
    return map_ordered(function, items, min(pl.thread_pool_size(), _MAX_THREADS))


def compute_batch_bytes(column_count: int) -> int:
    """The target size of a batch. A wide table gets larger ones, since each column has a cost per batch."""
    return min(get_budget() // _BATCHES_PER_BUDGET, _MAX_BATCH_BYTES * max(1, column_count // 2048))


def split_rows(row_count: int, row_bytes: int, max_bytes: int) -> list[slice]:
    step = max(1, max_bytes // max(1, row_bytes))
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def number_rows(start: int, row_count: int) -> np.ndarray:
    """The 1-based row numbers of the rows from the 0-based index `start`."""
    return np.arange(start + 1, start + row_count + 1)
