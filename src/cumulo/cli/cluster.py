"""`cumulo cluster`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cumulo.cli import options
from cumulo.cli.console import print_json, print_message, print_report, print_written_files, show_progress
from cumulo.cli.figures import validate_figure_paths, write_figures
from cumulo.cli.reading import add_read_options
from cumulo.core.cluster_count import parse_cluster_count

StartRows = Annotated[
    str | None, Option("--start-rows", metavar="2,78,15", help="Start from these data rows, counted from 1.")
]
StartPartition = Annotated[
    str | None, Option("--start-partition", metavar="COLUMN", help="Start from the groups in this column.")
]
StartModel = Annotated[
    Path | None, Option("--start-model", metavar="FILE", help="Refit a saved model, keeping its numbering.")
]
LabelColumn = Annotated[
    str | None, Option("--label-column", metavar="COLUMN", help="Name rows in the report by this column.")
]
ClusterNames = Annotated[
    str | None,
    Option("--cluster-names", metavar="A,B,C", help="Name the clusters, in the order of their numbers."),
]
SizeMin = Annotated[int | None, Option("--size-min", metavar="N", help="Give each cluster at least N rows.")]
SizeMax = Annotated[int | None, Option("--size-max", metavar="N", help="Give each cluster at most N rows.")]
Balanced = Annotated[bool, Option("--balanced", help="Make the clusters' sizes differ by at most 1.")]
Coordinates = Annotated[
    str | None,
    Option("--coordinates", metavar="LAT,LON", help="Cluster these two columns by great-circle distance."),
]
Exponent = Annotated[
    float | None, Option("--m", metavar="M", help="The exponent for --fuzzy, above 1.  [default: auto]")
]


@add_read_options
def command(
    data: options.Data,
    k: options.K = "auto",
    output: options.Output = None,
    model: options.Model = None,
    report: options.Report = None,
    plot: options.Plot = None,
    json: options.Json = False,
    label_column: LabelColumn = None,
    cluster_names: ClusterNames = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    ordinal_levels: options.OrdinalLevels = None,
    weight: options.Weight = None,
    scale: options.Scale = None,
    fuzzy: options.Fuzzy = False,
    m: Exponent = None,
    membership: options.Membership = None,
    metric: options.Metric = None,
    coordinates: Coordinates = None,
    size_min: SizeMin = None,
    size_max: SizeMax = None,
    balanced: Balanced = False,
    effort: options.Effort = "auto",
    seed: options.Seed = 0,
    start_rows: StartRows = None,
    start_partition: StartPartition = None,
    start_model: StartModel = None,
    device: options.Device = "auto",
    memory: options.Memory = None,
    scheduler: options.Scheduler = None,
    **reading: Any,
) -> None:
    """Group the rows of a table into clusters, and describe them."""
    count = parse_cluster_count(k)
    inputs: list[str | Path] = [data, *filter(None, [start_model])]
    options.validate_outputs(output, report, plot, inputs=inputs)
    # A refit may replace the model that it started from.
    options.validate_outputs(output, report, plot, model, inputs=[data])
    options.validate_labelled_output(output, json, inputs)
    validate_figure_paths(plot, report, inputs)

    with show_progress("Starting") as set_stage:
        from cumulo.reports.clusters import collect_warnings
        from cumulo.workflows.cluster import cluster_table

        result = cluster_table(
            data,
            count,
            columns=columns,
            exclude=exclude,
            categorical=categorical,
            ordinal_levels=ordinal_levels,
            weight=weight,
            scale=scale,
            fuzzy=fuzzy,
            m="auto" if m is None else m,
            membership=membership,
            metric=metric,
            coordinates=coordinates,
            size_min=size_min,
            size_max=size_max,
            balanced=balanced,
            effort=options.parse_effort(effort),
            random_state=seed,
            device=device,
            start_rows=start_rows,
            start_partition=start_partition,
            start_model=start_model,
            label_column=label_column,
            cluster_names=cluster_names,
            memory=memory,
            scheduler=scheduler,
            progress=set_stage,
            **reading,
        )
        set_stage("Writing")
        added = [] if output is None else result.write(output)
        if model is not None:
            from cumulo.persistence.models import save

            save(result, model, [data])
        write_figures(result, plot, report)
    if json:
        print_json(result.as_json())
        for warning in collect_warnings(result):
            print_message(warning)
    else:
        print_report(result.build_report(), output)
    print_written_files(output, added, model, plot, report)
