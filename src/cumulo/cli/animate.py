"""`cumulo animate`: every step of a k-means run."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from cumulo.cli import console, options
from cumulo.cli.cluster import Exponent, StartModel, StartPartition, StartRows
from cumulo.cli.reading import add_read_options

_OUTPUT_HELP = "A .gif, an .html player, a .pdf, or a .png name for numbered frames."


@add_read_options
def command(
    data: options.Data,
    k: Annotated[
        int | None, Option("-k", metavar="N", help="The number of clusters, unless a start gives it.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help=_OUTPUT_HELP)] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    weight: options.Weight = None,
    scale: options.Scale = None,
    fuzzy: options.Fuzzy = False,
    m: Exponent = None,
    membership: options.Membership = None,
    init: Annotated[
        Literal["k-means++", "random", "uniform", "partition", "first"],
        Option("--init", help="How to choose the initial centres."),
    ] = "k-means++",
    start_rows: StartRows = None,
    start_partition: StartPartition = None,
    start_model: StartModel = None,
    max_iter: Annotated[
        int, Option("--max-iter", metavar="N", help="The maximum number of iterations.")
    ] = 50,
    seed: options.Seed = 0,
    **reading: Any,
) -> None:
    """Show each assignment and update of k-means, as tables and as an animation."""
    from cumulo.workflows.animate import animate, validate_animation_path

    if output is not None:
        validate_animation_path(output, [data, start_model])
    with console.show_progress("Drawing the frames"):
        animation = animate(
            data,
            k,
            init=init,
            max_iter=max_iter,
            columns=columns,
            exclude=exclude,
            weight=weight,
            scale=scale,
            fuzzy=fuzzy,
            m="auto" if m is None else m,
            membership=membership,
            start_rows=start_rows,
            start_partition=start_partition,
            start_model=start_model,
            random_state=seed,
            **reading,
        )
        paths = [] if output is None else animation.save(output)
    console.print_report(animation.build_report())
    if paths:
        target = paths[0] if len(paths) == 1 else f"{paths[0]} ... {paths[-1].name}"
        console.print_message(f"Wrote {len(animation.steps)} frames to {target}.")
