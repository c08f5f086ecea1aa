"""`cumulo discriminate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cumulo.cli import options
from cumulo.cli.console import print_json, print_report, print_written_files, show_progress
from cumulo.cli.figures import validate_figure_paths, write_figures
from cumulo.cli.reading import add_read_options
from cumulo.core.errors import InputError

Group = Annotated[str, Option("--group", metavar="COLUMN", help="The column that holds each row's group.")]
Quadratic = Annotated[bool, Option("--quadratic", help="Give each group its own covariance.")]
CrossValidate = Annotated[
    bool, Option("--cross-validate", help="Also classify each row by a rule fitted without it.")
]
Priors = Annotated[
    str,
    Option("--priors", metavar="PRIORS", help="equal, proportional, 0.7,0.3 or Alaska=0.7,Canada=0.3."),
]
Stepwise = Annotated[bool, Option("--stepwise", help="Select the columns stepwise, by Wilks' lambda.")]
TestData = Annotated[
    str | None,
    Option("--test-data", metavar="FILE", help="Test the rule on this table, which has the groups too."),
]
TestFraction = Annotated[
    float | None,
    Option("--test-fraction", metavar="F", help="Hold out this fraction of each group as a test set."),
]


@add_read_options
def command(
    data: options.Data,
    group: Group,
    quadratic: Quadratic = False,
    cross_validate: CrossValidate = False,
    test_data: TestData = None,
    test_fraction: TestFraction = None,
    stepwise: Stepwise = False,
    priors: Priors = "equal",
    output: options.Output = None,
    model: options.Model = None,
    report: options.Report = None,
    plot: options.Plot = None,
    json: options.Json = False,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    weight: options.Weight = None,
    seed: options.Seed = 0,
    memory: options.Memory = None,
    **reading: Any,
) -> None:
    """Fit a rule that classifies rows into known groups, and report its accuracy."""
    if test_data is not None and test_fraction is not None:
        raise InputError("Give --test-data or --test-fraction, not both.")
    inputs: list[str | Path] = [data] if test_data is None else [data, test_data]
    options.validate_outputs(output, model, report, plot, inputs=inputs)
    options.validate_labelled_output(output, json, inputs)
    validate_figure_paths(plot, report, inputs)
    with show_progress("Reading") as set_stage:
        from cumulo.tables.reading.reader import open_table, read_table
        from cumulo.tables.schema import ReadOptions
        from cumulo.workflows.discriminate import discriminate_table

        read_options = ReadOptions(**reading)
        with open_table(data, read_options, memory=memory) as table:
            set_stage("Fitting")
            result = discriminate_table(
                table,
                group,
                columns=columns,
                exclude=exclude,
                weight=weight,
                quadratic=quadratic,
                priors=priors,
                cross_validate=cross_validate,
                stepwise=stepwise,
                test_data=None if test_data is None else read_table(test_data, read_options),
                test_fraction=test_fraction,
                seed=seed,
                missing=read_options.missing,
            )
            set_stage("Writing")
            added = [] if output is None else result.write(output)
        if model is not None:
            from cumulo.persistence.models import save

            save(result.classifier, model, inputs)
        write_figures(result, plot, report)
    if json:
        print_json(result.as_json())
    else:
        print_report(result.build_report(), output)
    print_written_files(output, added, model, plot, report)
