"""Connecting to a Dask scheduler for the duration of one command."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cumulo.core.errors import InputError

# Applies to the connection, and again to the wait for the first worker.
TIMEOUT_SECONDS = 30


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Any]:
    """Yield a client that is Dask's default inside the block. Dask's failures become `InputError`."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
        from distributed.comm import CommClosedError
    except ModuleNotFoundError as error:
        raise InputError(
            '--scheduler needs Dask. Install the dask extra (pip install ".[dask]" in a clone).'
        ) from error
    try:
        client = Client(address, timeout=TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Can't reach a Dask scheduler at {address!r} ({error}). Give the address that `dask scheduler` "
            "printed, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        try:
            _check_workers(client, address)
            yield client
        except (KilledWorker, FutureCancelledError, CommClosedError) as error:
            raise InputError(
                f"The cluster at {address} lost part of the job and couldn't redo it. The workers' logs say "
                "why; most often they are short of memory. Add workers, and run again."
            ) from error


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=TIMEOUT_SECONDS)
    except TimeoutError:
        raise InputError(f"The scheduler has no workers. Start some with: dask worker {address}") from None
    try:
        client.run(_import_cumulo)
    except ModuleNotFoundError as error:
        raise InputError(f"A worker lacks {error.name}. Install Cumulo on every worker.") from error


def _import_cumulo() -> None:
    """Does nothing: unpickling this function on a worker imports Cumulo there."""
