"""Memory-mapping a file that another process could modify.

Accessing a mapped page beyond the end of a truncated file raises SIGBUS. On Linux, a read lease blocks
other processes from opening the file for writing (fcntl(2), "Leases"). Mapping wide rows is faster than
reading them (`python -m benchmarks.scale --only paging`).
"""

import mmap
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

if sys.platform == "linux":
    import fcntl


@contextmanager
def acquire_read_lease(path: Path) -> Iterator[int | None]:
    """Yield a file descriptor that holds a read lease on `path`, or None if no lease is available.

    Leases are unavailable on other operating systems, on most network file systems, on another user's file,
    and on a file that is open for writing.
    """
    with path.open("rb", buffering=0) as file:
        if not _try_set_lease(file.fileno()):
            yield None
            return
        try:
            yield file.fileno()
        finally:
            # An mmap duplicates the descriptor, so closing this one would not release the lease.
            with suppress(BlockingIOError):  # the kernel has already broken the lease
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _try_set_lease(descriptor: int) -> bool:
    if sys.platform != "linux":
        return False
    try:
        # A blocked writer triggers a signal. The default, SIGIO, terminates; SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return False
    return True


def map_file_range(descriptor: int, start: int, size: int) -> np.ndarray:
    """Map `size` bytes from offset `start` as a read-only uint8 array."""
    alignment_bytes = start % mmap.ALLOCATIONGRANULARITY
    mapping = mmap.mmap(
        descriptor, alignment_bytes + size, access=mmap.ACCESS_READ, offset=start - alignment_bytes
    )
    return np.frombuffer(mapping, np.uint8, offset=alignment_bytes)
