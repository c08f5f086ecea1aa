"""Detecting that an input file changes between the passes of a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cumulo.core.errors import InputError


class FileChangeDetector:
    """Compares a file's size and modification time with those at construction."""

    def __init__(self, path: Path) -> None:
        self._name, self.path = path, path.absolute()
        try:
            self._state = self._read_state()
        except OSError as error:
            raise InputError(f"Can't read {path}: {error.strerror or error}. Check the name.") from error

    def _read_state(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        """Raise `InputError` if the file has been modified, replaced or removed."""
        try:
            state = self._read_state()
        except OSError:
            change = "was moved or removed"
        else:
            if state == self._state:
                return
            change = "was truncated" if state[0] < self._state[0] else "changed"
        raise InputError(
            f"{self._name} {change} while it was being read. Run again once nothing is writing to it."
        )

    @contextmanager
    def guard_read(self) -> Iterator[None]:
        """Check before and after a read. After a failed one, a change is the more useful error."""
        self.check_unchanged()
        try:
            yield
        except OSError as error:
            raise InputError(f"Can't read {self._name}: {error.strerror or error}.") from error
        finally:
            self.check_unchanged()
