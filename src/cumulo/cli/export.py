"""`cumulo export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cumulo.cli.console import print_written_files
from cumulo.core.atomic_files import write_atomically
from cumulo.core.errors import InputError


def command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file saved by --model, or by cumulo.save.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.sql", help="Where to write the query.")],
    table: Annotated[str, Option("--table", metavar="NAME", help="The table or view to label.")] = "data",
) -> None:
    """Write a model as one SQL query, for SQLite, DuckDB or PostgreSQL."""
    from cumulo.persistence.models import load_table_model
    from cumulo.persistence.sql import build_query

    if output.suffix.lower() != ".sql":
        raise InputError(f"Can't write a query as {output}: the name must end in .sql.")
    with write_atomically(output, [model]) as temporary_path:
        # As bytes, so that a line break inside a name or category is not translated.
        temporary_path.write_bytes(build_query(load_table_model(model), table).encode())
    print_written_files(None, [], output)
