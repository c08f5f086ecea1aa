"""`cumulo choose-k`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from cumulo.cli import options
from cumulo.cli.console import print_json, print_report, print_written_files, show_progress
from cumulo.cli.figures import validate_figure_paths, write_figures
from cumulo.cli.reading import add_read_options

MaxK = Annotated[
    int | None,
    Option(
        "--max-k",
        min=2,
        metavar="N",
        help="Try k from 1 to N.  [default: 10, raised if the criteria still improve]",
    ),
]


@add_read_options
def command(
    data: options.Data,
    max_k: MaxK = None,
    plot: options.Plot = None,
    report: options.Report = None,
    json: options.Json = False,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    ordinal_levels: options.OrdinalLevels = None,
    weight: options.Weight = None,
    scale: options.Scale = None,
    metric: options.Metric = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    memory: options.Memory = None,
    scheduler: options.Scheduler = None,
    **reading: Any,
) -> None:
    """Recommend a number of clusters, and show the evidence."""
    options.validate_outputs(plot, report, inputs=[data])
    validate_figure_paths(plot, report, [data])
    with show_progress("Reading") as stage:
        from cumulo.kmeans.fit import KMeansOptions
        from cumulo.model_selection.selection import select_k
        from cumulo.reports.columns import build_feature_report
        from cumulo.tables.preprocessing.columns import EncodingOptions
        from cumulo.tables.preprocessing.features import prepare_features
        from cumulo.tables.reading.reader import open_table
        from cumulo.tables.schema import ReadOptions
        from cumulo.workflows.choice_result import ChoiceResult

        with open_table(data, ReadOptions(**reading), memory=memory, scheduler=scheduler) as table:
            features = prepare_features(
                table,
                columns=columns,
                exclude=exclude,
                weight=weight,
                scale=scale,
                encoding=EncodingOptions(categorical, ordinal_levels),
            )
            rows = features.to_rows(device)
            stage("Choosing k")
            ks = None if max_k is None else range(1, max_k + 1)
            choice = select_k(rows, ks, options=KMeansOptions(1, metric=metric or "euclidean"), seed=seed)
        notes = (f"Read {table.name}.", *table.notes)
        about = build_feature_report(features, notes)
        choice = replace(ChoiceResult(**vars(choice)), notes=(*choice.notes, *map(str, about)))
        stage("Writing")
        write_figures(choice, plot, report)
    if json:
        print_json(choice.as_json() | {"rows": rows.n_rows, "columns": features.columns})
    else:
        print_report(choice.build_report())
    print_written_files(None, [], plot, report)
