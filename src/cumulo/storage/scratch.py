"""A temporary file for data that exceeds the memory budget."""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from cumulo.core.errors import InputError
from cumulo.storage.leases import map_file_range

_DISK_BACKED_DIRECTORY = "/var/tmp"


class Extent(NamedTuple):
    """A byte range of a scratch file."""

    start: int
    size: int


class ScratchFile:
    """An unlinked temporary file, so nothing is left behind however the process exits.

    Writes use system calls, where a full disk is an `OSError`. Through a memory map it would be SIGBUS.
    """

    def __init__(self) -> None:
        with _translate_disk_errors():
            self._file = tempfile.TemporaryFile(prefix="cumulo-", dir=_get_scratch_directory(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._end = 0
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)

    def store(self, data: np.ndarray) -> Extent:
        """Allocate an extent and write `data` to it in C order."""
        capacity = _round_allocation(data.nbytes)
        with self._lock:
            if self._free_offsets[capacity]:
                start = self._free_offsets[capacity].pop()
            else:
                start, self._end = self._end, self._end + capacity
        self.write(start, data)
        return Extent(start, data.nbytes)

    def release(self, extent: Extent) -> None:
        """Make `extent` available to `store` again."""
        with self._lock:
            self._free_offsets[_round_allocation(extent.size)].append(extent.start)

    def write(self, start: int, data: np.ndarray) -> None:
        self._transfer(start, view_as_bytes(np.ascontiguousarray(data)), "pwritev", self._file.write)

    def read(self, extent: Extent) -> np.ndarray:
        """A copy of the bytes."""
        data = np.empty(extent.size, np.uint8)
        self._transfer(extent.start, data, "preadv", self._file.readinto)
        return data

    def _transfer(
        self, start: int, data: np.ndarray, positional_call: str, sequential_call: Callable[[Any], Any]
    ) -> None:
        """Positional I/O needs no lock. Windows lacks it, and uses seek under the lock."""
        transferred = 0
        with _translate_disk_errors():
            while transferred < len(data):
                if hasattr(os, positional_call):
                    transferred += getattr(os, positional_call)(
                        self._file.fileno(), [data[transferred:]], start + transferred
                    )
                    continue
                with self._lock:
                    self._file.seek(start + transferred)
                    transferred += sequential_call(data[transferred:])

    def map_extent(self, extent: Extent) -> np.ndarray:
        return map_file_range(self._file.fileno(), *extent)


def _get_scratch_directory() -> str:
    """Many Linux systems keep /tmp in memory, and /var/tmp on disk for large files (file-hierarchy(7))."""
    if (
        sys.platform == "linux"
        and not os.environ.get("TMPDIR")
        and os.access(_DISK_BACKED_DIRECTORY, os.W_OK)
    ):
        return _DISK_BACKED_DIRECTORY
    return tempfile.gettempdir()


def view_as_bytes(contiguous: np.ndarray) -> np.ndarray:
    return contiguous.reshape(-1).view(np.uint8)


def _round_allocation(size: int) -> int:
    """Round up to a power of two, so that freed extents are reusable. The file is sparse."""
    return max(mmap.ALLOCATIONGRANULARITY, 1 << (size - 1).bit_length())


@contextmanager
def _translate_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Can't write a scratch file in {_get_scratch_directory()}: {error.strerror or error}. "
            "Free some space there, or set TMPDIR to a directory on a larger disk."
        ) from error
