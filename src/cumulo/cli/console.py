"""Results go to standard output; messages and progress go to standard error."""

import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from cumulo.reports.text import ReportElement, escape_unprintable, render_report

STANDARD_OUTPUT = Path("-")
# Work that ends sooner than this shows no progress bar.
_PROGRESS_DELAY_SECONDS = 1.0


def print_report(elements: Iterable[ReportElement], output: Path | None = None) -> None:
    """Print a report. It goes to standard error if the `output` table goes to standard output."""
    _write_line(sys.stderr if output == STANDARD_OUTPUT else sys.stdout, render_report(elements))


def print_json(record: dict[str, Any]) -> None:
    """Print one JSON object. NumPy values become plain ones, and NaN and infinity become null."""
    text = json.dumps(record, default=lambda value: value.tolist())
    _write_line(sys.stdout, json.dumps(json.loads(text, parse_constant=lambda *_: None)))


def print_message(message: str) -> None:
    """Print a message that is not part of the result."""
    _write_line(sys.stderr, "\n".join(map(escape_unprintable, message.split("\n"))))


def print_written_files(table: Path | None, added: Sequence[str], *others: Path | None) -> None:
    """Name the files that were written, and the columns that the table gained."""
    if table not in (None, STANDARD_OUTPUT):
        names = added if len(added) <= 5 else [*added[:3], "...", added[-1]]
        print_message(f"Wrote {table}, adding {', '.join(names)}.")
    for path in filter(None, others):
        print_message(f"Wrote {path}.")


def _write_line(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def show_progress(stage: str) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal after a delay. Yields `set_stage(text, fraction=None)`, which updates it."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        BarColumn(bar_width=16),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(escape_unprintable(stage), total=None)

    def set_stage(text: str, fraction: float | None = None) -> None:
        bar.tasks[0].total = None if fraction is None else 1  # `update` ignores total=None
        bar.update(task, description=escape_unprintable(text), completed=fraction)

    timer = threading.Timer(_PROGRESS_DELAY_SECONDS, bar.start)
    timer.start()
    try:
        yield set_stage
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
