"""Writing files completely or not at all, one at a time or as a group."""

import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import IO, Any

from cumulo.core.errors import InputError

AnyPath = str | PathLike[str]

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Transaction:
    """Temporary files that replace their outputs together."""

    def __init__(self) -> None:
        self.completed: list[tuple[Path, AnyPath]] = []  # temporary paths, with their output paths
        self._temporary_paths: list[Path] = []
        self._new_directories: list[Path] = []
        self._process_id = os.getpid()

    def reserve_path(self, path: AnyPath) -> Path:
        """Return an unused name beside `path`, which `remove_files` will remove."""
        name = f".cumulo-{secrets.token_hex(6)}{Path(path).suffix}"
        self._temporary_paths.append(Path(path).resolve().with_name(name))
        return self._temporary_paths[-1]

    def create_directory(self, path: Path) -> None:
        """Create a directory for outputs, which `remove_files` will remove if it is empty."""
        with _translate_write_errors(path):
            path.mkdir()
        self._new_directories.append(path.resolve())

    def commit(self) -> None:
        with ExitStack() as rollback:
            for temporary_path, path in self.completed:
                with _translate_write_errors(path):
                    target = Path(path).resolve()
                    if not target.exists():
                        rollback.callback(target.unlink, missing_ok=True)
                    elif len(self.completed) > 1:
                        backup = self.reserve_path(path)
                        try:
                            backup.hardlink_to(target)
                        except OSError:
                            shutil.copy2(target, backup)
                        rollback.callback(backup.replace, target)
                    temporary_path.replace(target)
            rollback.pop_all()

    def remove_files(self) -> None:
        if os.getpid() != self._process_id:
            return
        for path in self._temporary_paths:
            with suppress(OSError):
                path.unlink()
        for path in reversed(self._new_directories):
            with suppress(OSError):
                path.rmdir()

    def terminate(self, signal_number: int, _frame: Any) -> None:
        self.remove_files()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)


_transaction: ContextVar[_Transaction | None] = ContextVar("cumulo_transaction", default=None)


def validate_output_path(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Reject a path that is an input or cannot be written. The input "-" is standard input."""
    target = Path(path)
    with _translate_write_errors(path):
        if not target.parent.is_dir():
            raise InputError(
                f"Can't write {path}: the directory {target.parent} doesn't exist. Create it first."
            )
        if target.exists():
            if not target.is_file():
                raise InputError(f"Can't write {path}: it isn't a regular file. Give a file name.")
            # An input may be a directory of files.
            _reject_inputs(path, [each.stat() for each in (target, *target.resolve().parents)], inputs)
            target.open("r+b").close()  # fails if it is read-only, or locked by a spreadsheet on Windows
        with defer_commits() as transaction:
            probe = transaction.reserve_path(path)
            probe.touch(exist_ok=False)
            probe.unlink()


def validate_standard_output(inputs: Iterable[AnyPath]) -> None:
    """Reject standard output that is redirected to an input file."""
    if (status := _stat_regular_stream(sys.stdout)) is not None:
        _reject_inputs("on standard output", [status], inputs)


def _reject_inputs(path: AnyPath, statuses: list[os.stat_result], inputs: Iterable[AnyPath]) -> None:
    for source in inputs:
        status = _stat_regular_stream(sys.stdin) if str(source) == "-" else _stat_path(source)
        if status is not None and any(os.path.samestat(status, each) for each in statuses):
            raise InputError(f"Won't overwrite the input {path}. Choose another name for the output.")


def _stat_path(path: AnyPath) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(os.path.expanduser(path))
    return None


def _stat_regular_stream(stream: IO[str]) -> os.stat_result | None:
    with suppress(OSError, ValueError, AttributeError):  # it is closed, absent or not a file
        return os.fstat(stream.fileno()) if stream.seekable() and not stream.isatty() else None
    return None


@contextmanager
def write_atomically(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only if the block succeeds."""
    validate_output_path(path, inputs)
    with defer_commits() as transaction, _translate_write_errors(path):
        temporary_path = transaction.reserve_path(path)
        temporary_path.touch(exist_ok=False)
        if os.path.exists(path):
            shutil.copymode(path, temporary_path)
        yield temporary_path
        transaction.completed.append((temporary_path, path))


@contextmanager
def defer_commits() -> Iterator[_Transaction]:
    """Commit all the block's `write_atomically` files at its end, or none. Nested blocks join the outer."""
    if (outer := _transaction.get()) is not None:
        yield outer
        return
    transaction = _Transaction()
    with ExitStack() as cleanup:
        cleanup.callback(_transaction.reset, _transaction.set(transaction))
        # The default action of these signals ends the process without unwinding the stack.
        for number in _TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                cleanup.callback(signal.signal, number, signal.signal(number, transaction.terminate))
        cleanup.callback(transaction.remove_files)
        yield transaction
        transaction.commit()


@contextmanager
def _translate_write_errors(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}. Nothing was written.") from error
