"""The `cumulo` command: its subcommands, and its exit status after an error."""

import atexit
import gc
import logging
import os
import sys
import warnings
from contextlib import suppress
from typing import Annotated

import typer

from cumulo import __version__
from cumulo.cli import animate, choose_k, cluster, compile_kernels, discriminate, export, predict, segment
from cumulo.cli.console import print_message
from cumulo.core.atomic_files import defer_commits
from cumulo.core.errors import InputError

app = typer.Typer(
    help="Fast, exact k-means and its companions, for tables and images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (cluster, choose_k, discriminate, predict, export, segment, animate, compile_kernels):
    app.command(_module.__name__.rpartition(".")[2].replace("_", "-"))(_module.command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cumulo {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def _run_and_commit(arguments: list[str] | None) -> int | str | None:
    """Keep all the command's output files or none. A report that is piped into `head` is no failure."""
    with defer_commits():
        try:
            app(arguments, prog_name="cumulo")
        except SystemExit as exit:
            if exit.code and not isinstance(exit.__context__, BrokenPipeError):
                raise
            return exit.code
    return 0


def run(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with status 0, with 2 after invalid input, or with 130 after Ctrl-C."""
    gc.set_threshold(100_000)  # collections would take 10% of the import and compile time
    atexit.register(gc.freeze)  # the final collections would traverse all of Numba's objects
    logger, handler = logging.getLogger("cumulo"), _StandardErrorHandler()
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings(), compile_kernels.compile_in_background():
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
            status = _run_and_commit(arguments)
        sys.exit(status)
    except InputError as error:
        print_message(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        print_message("Error: This job needs more memory than is free. Use fewer columns, rows or clusters.")
        sys.exit(2)
    except OSError as error:  # readers and writers of named files raise InputError themselves
        print_message(f"Error: Can't use {error.filename or 'standard output'}: {error.strerror or error}.")
        with suppress(OSError):  # or else the flush at exit would fail again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
