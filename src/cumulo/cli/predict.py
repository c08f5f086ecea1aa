"""`cumulo predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cumulo.cli import images, options
from cumulo.cli.console import print_json, print_message, print_report, print_written_files, show_progress
from cumulo.cli.reading import add_read_options
from cumulo.core.errors import InputError


@add_read_options
def command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file saved by --model, or by cumulo.save.")],
    data: Annotated[
        list[str],
        Argument(metavar="DATA", help="A table, or - for standard input; or images, or directories of them."),
    ],
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Write the labelled rows, or the recoloured images."),
    ] = None,
    json: options.Json = False,
    device: options.Device = "auto",
    memory: options.Memory = None,
    labels: images.Labels = None,
    overlay: images.Overlay = None,
    memberships: images.Memberships = None,
    measurements: images.Measurements = None,
    dither: images.Dither = False,
    mask: images.Mask = None,
    channel_axis: images.ChannelAxis = "auto",
    alpha: images.Alpha = None,
    **reading: Any,
) -> None:
    """Label the rows of a table, or segment images, with a saved model.

    For several images, -o, --labels, --overlay and --memberships name directories.
    """
    from cumulo.persistence.models import get_model_kind, read_model

    fitted = read_model(model)[0]
    outputs = {"labels": labels, "overlay": overlay, "memberships": memberships, "measurements": measurements}
    if get_model_kind(fitted) == "image":
        _reject_options(model, "images", reading | {"memory": memory, "device": device.startswith("cuda")})
        layout = images.parse_layout(channel_axis, alpha, mask)
        images.predict_images(fitted, model, data, layout, json, output=output, dither=dither, **outputs)
        return
    layout = {"mask": mask, "channel-axis": channel_axis != "auto", "alpha": alpha is not None}
    _reject_options(model, "tables", outputs | layout | {"dither": dither})
    if len(data) > 1:
        raise InputError(f"{model} is a model for tables, and takes one DATA at a time, got {len(data)}.")
    _predict_table(fitted, model, data[0], output, json, device, memory, reading)


def _reject_options(model: Path, kind: str, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if value is not None and value is not False:
            raise InputError(f"{model} is a model for {kind}, to which --{name} does not apply. Omit it.")


def _predict_table(
    fitted: Any,
    model: Path,
    data: str,
    output: Path | None,
    json: bool,
    device: str,
    memory: str | None,
    reading: dict[str, Any],
) -> None:
    options.validate_labelled_output(output, json, [data, model])
    with show_progress("Reading") as set_stage:
        from cumulo.reports.predictions import build_prediction_report, collect_prediction_warnings
        from cumulo.tables.reading.reader import open_table
        from cumulo.tables.schema import ReadOptions
        from cumulo.workflows.predict import predict_table

        with open_table(
            data, ReadOptions(**reading).add_missing_values(fitted.missing), memory=memory
        ) as table:
            set_stage("Labelling")
            result, added = predict_table(fitted, table, output, device)

    if json:
        print_json(result.as_json())
    else:
        print_report(build_prediction_report(result), output)
    for warning in collect_prediction_warnings(result):
        print_message(f"Warning: {warning}")
    print_written_files(output, added)
