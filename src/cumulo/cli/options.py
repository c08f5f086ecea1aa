"""Arguments and options that several commands share, so that each is defined once."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cumulo.cli.console import STANDARD_OUTPUT
from cumulo.core.atomic_files import validate_output_path
from cumulo.core.errors import InputError

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, text, Excel, Parquet, .npy, ARFF, SPSS, Stata or JSON Lines file, "
        "or - for standard input.",
    ),
]
Columns = Annotated[
    str | None,
    Option("--columns", metavar="A,B", help="Use just these columns; A:D is the range from A to D."),
]
Exclude = Annotated[str | None, Option("--exclude", metavar="A,B", help="Leave these columns out too.")]
Categorical = Annotated[
    str | None,
    Option("--categorical", metavar="A,B", help="Use these columns as categories, even numeric codes."),
]
OrdinalLevels = Annotated[
    str | None,
    Option("--ordinal-levels", metavar="LOW,MID,HIGH", help="Use columns that hold these words as ratings."),
]
Weight = Annotated[str | None, Option("--weight", metavar="COLUMN", help="The column of row weights.")]
Scale = Annotated[
    Literal["auto", "standard", "minmax", "none"] | None,
    Option("--scale", help="How to put columns on one scale.  [default: auto; none for .npy and vectors]"),
]

K = Annotated[
    str, Option("-k", metavar="N|A-B|auto", help="The number of clusters, a range to choose from, or auto.")
]
Fuzzy = Annotated[bool, Option("--fuzzy", help="Give a degree of membership in every cluster.")]
Membership = Annotated[
    Literal["bezdek", "exponential"] | None,
    Option("--membership", help="The fuzzy membership function; implies --fuzzy.  [default: bezdek]"),
]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="The same seed gives the same result.")]
Effort = Annotated[
    Literal["auto", "0", "1", "2", "3"],
    Option("--effort", help="How hard to search for a better optimum; 0 is plain Lloyd."),
]
Metric = Annotated[
    Literal["euclidean", "cosine"] | None,
    Option("--metric", help="Compare rows by distance, the default, or by direction."),
]
Device = Annotated[str, Option("--device", metavar="auto|cpu|cuda", help="What to compute on.")]
Memory = Annotated[
    str | None, Option("--memory", metavar="SIZE", help="Stream a file that needs more than this, as in 2GB.")
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]

Output = Annotated[
    Path | None,
    Option("-o", "--output", metavar="FILE", help="Write the rows with their labels: CSV, Excel or Parquet."),
]
Model = Annotated[Path | None, Option("--model", metavar="FILE", help="Save the model, for cumulo predict.")]
Report = Annotated[Path | None, Option("--report", metavar="FILE.html", help="Write a report with plots.")]
Plot = Annotated[Path | None, Option("--plot", metavar="FILE", help="Draw the result: PNG, SVG or PDF.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def parse_effort(text: str) -> int | Literal["auto"]:
    """The value of `--effort`."""
    return "auto" if text == "auto" else int(text)


def validate_outputs(*outputs: Path | None, inputs: list[str | Path]) -> None:
    """Reject, before any work, outputs that can't be written, that are inputs, or that share a name."""
    seen: set[Path] = set()
    for path in filter(None, outputs):
        validate_output_path(path, inputs)
        if path.resolve() in seen:
            raise InputError(f"Two outputs are both named {path}. Give each its own name.")
        seen.add(path.resolve())


def validate_labelled_output(output: Path | None, json: bool, inputs: list[str | Path]) -> None:
    """Reject, before any work, an `-o` that can't take a table."""
    if output == STANDARD_OUTPUT and json:
        raise InputError("-o - and --json would both write to standard output. Give -o a file name.")
    if output is not None:
        from cumulo.tables.writing.writer import validate_table_output

        validate_table_output(output, inputs)
