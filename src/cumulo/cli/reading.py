"""The file options, which every command on tables takes."""

import inspect
from collections.abc import Callable
from typing import Annotated

from typer import Option

_OPTIONS = {
    "sheet": Annotated[str | None, Option("--sheet", metavar="NAME", help="The Excel sheet to read.")],
    "encoding": Annotated[
        str | None, Option("--encoding", metavar="NAME", help="The character encoding, such as cp1256.")
    ],
    "separator": Annotated[
        str | None,
        Option("--separator", metavar="MARK", help="The field separator: one character, tab or space."),
    ],
    "decimal": Annotated[str | None, Option("--decimal", metavar=".|,", help="The decimal mark.")],
    "header": Annotated[
        int | None,
        Option("--header", metavar="ROW", help="The header row; 0 if there is none."),
    ],
    "missing": Annotated[
        list[str] | None,
        Option("--missing", metavar="WORD", help="A further missing-value marker. Repeatable."),
    ],
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `**reading` with the file options in the signature that Typer inspects."""
    signature = inspect.signature(command)
    *parameters, _ = signature.parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]
    vars(command)["__signature__"] = signature.replace(parameters=[*parameters, *added])
    return command
