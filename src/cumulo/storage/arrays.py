"""Arrays on disk, read a range of rows at a time: `stored[start:stop]` is a C-ordered NumPy array."""

import math
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from cumulo.core.errors import InputError
from cumulo.core.file_changes import FileChangeDetector
from cumulo.storage.leases import acquire_read_lease, map_file_range
from cumulo.storage.scratch import Extent, ScratchFile, view_as_bytes

# With rows this narrow, even a pruned pass touches most pages, and reading a page is cheaper than mapping
# it (benchmarks/scale.py).
_MAX_COPIED_ROW_BYTES = 256


class StoredArray(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def __getitem__(self, rows: slice) -> np.ndarray: ...

    @contextmanager
    def borrow_rows(self, rows: slice, reads_all_rows: bool) -> Iterator[np.ndarray]:
        """Yield the rows, valid only inside the `with` block, without a copy if possible.

        `reads_all_rows` is a hint that the caller will access most pages of the range.
        """
        yield self[rows]

    def check_unchanged(self) -> None:  # noqa: B027 (a scratch file cannot change)
        """Raise `InputError` if the file has been modified since it was opened."""


class NpyFile(StoredArray):
    """A .npy file. Rows are memory-mapped under a read lease where that is faster, and otherwise read."""

    def __init__(self, path: Path) -> None:
        self._change_detector = FileChangeDetector(path)
        self._path = path.absolute()
        try:
            header = np.lib.format.open_memmap(path, "r")
        except (ValueError, OSError) as error:
            raise InputError(
                f"Can't read {path} as an array of numbers: {error}. It may be truncated; "
                "save it again with numpy.save."
            ) from error
        self.shape, self.dtype = header.shape, header.dtype
        self._offset, self._is_fortran_order = header.offset, not header.flags.c_contiguous

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        values_per_row = math.prod(self.shape[1:])
        values = np.empty(
            (stop - start, *self.shape[1:]), self.dtype, order="F" if self._is_fortran_order else "C"
        )
        if self._is_fortran_order:
            segments = [
                (column * self.shape[0] + start, values[:, column]) for column in range(values_per_row)
            ]
        else:
            segments = [(start * values_per_row, values)]
        with self._change_detector.guard_read(), self._path.open("rb") as file:
            for position, segment in segments:
                file.seek(self._offset + position * self.dtype.itemsize)
                file.readinto(view_as_bytes(segment).data)
        return np.ascontiguousarray(values)

    @contextmanager
    def borrow_rows(self, rows: slice, reads_all_rows: bool) -> Iterator[np.ndarray]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        should_copy = self._is_fortran_order or (reads_all_rows and row_bytes <= _MAX_COPIED_ROW_BYTES)
        with ExitStack() as stack:
            with self._change_detector.guard_read():
                descriptor = None if should_copy else stack.enter_context(acquire_read_lease(self._path))
            if descriptor is None:
                yield self[rows]
                return
            byte_range = self._offset + rows.start * row_bytes, (rows.stop - rows.start) * row_bytes
            # With a cold page cache, one sequential read is much faster than a fault for each page.
            os.posix_fadvise(descriptor, *byte_range, os.POSIX_FADV_WILLNEED)
            yield map_file_range(descriptor, *byte_range).view(self.dtype).reshape(-1, *self.shape[1:])

    def check_unchanged(self) -> None:
        self._change_detector.check_unchanged()


class MappedArray(StoredArray):
    """A `numpy.memmap` from the caller, or a view of one."""

    def __init__(self, array: np.ndarray, memory_map: np.memmap) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._array, self._mapping = array, memory_map.base
        filename = memory_map.filename
        self._change_detector = (
            FileChangeDetector(Path(filename)) if filename and os.path.exists(filename) else None
        )
        # Dropping the pages of a copy-on-write map would discard its modifications.
        self._can_drop_pages = memory_map.mode != "c" and hasattr(mmap, "MADV_DONTNEED")

    def __getitem__(self, rows: slice) -> np.ndarray:
        self.check_unchanged()
        view = self._array[rows]
        values = np.array(view, order="C")
        if self._can_drop_pages and values.size:
            self._drop_pages(view)
        return values

    def _drop_pages(self, view: np.ndarray) -> None:
        assert isinstance(self._mapping, mmap.mmap)
        origin = byte_bounds(np.frombuffer(self._mapping, np.uint8))[0]
        low, high = (address - origin for address in byte_bounds(view))
        low -= low % mmap.PAGESIZE
        self._mapping.madvise(mmap.MADV_DONTNEED, low, high - low)

    def check_unchanged(self) -> None:
        if self._change_detector is not None:
            self._change_detector.check_unchanged()


def find_memory_map(array: object) -> np.memmap | None:
    """The `numpy.memmap` at the base of `array`, or None."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


class ScratchArray(StoredArray):
    """An append-only array in a scratch file, for rows that are expensive to recompute."""

    def __init__(self, batches: Iterable[np.ndarray] = ()) -> None:
        self.shape: tuple[int, ...] = (0,)
        self.dtype = np.dtype(np.float64)
        self._scratch = ScratchFile()
        for batch in batches:
            self.append(batch)

    def append(self, batch: np.ndarray) -> None:
        """Append `batch`, which must have the dtype and row shape of the first batch."""
        n_rows = self.shape[0]
        if n_rows and (batch.dtype, batch.shape[1:]) != (self.dtype, self.shape[1:]):
            raise TypeError(f"Can't append {batch.dtype} {batch.shape} to {self.dtype} {self.shape}.")
        self.shape, self.dtype = (n_rows + len(batch), *batch.shape[1:]), batch.dtype
        self._scratch.write(n_rows * self._get_row_bytes(), batch)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        extent = Extent(start * self._get_row_bytes(), (stop - start) * self._get_row_bytes())
        data = self._scratch.map_extent(extent) if extent.size else np.empty(0, np.uint8)
        return data.view(self.dtype).reshape(stop - start, *self.shape[1:])

    def _get_row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize
