"""The options and steps that `segment` and `predict` share for images."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cumulo.cli.console import print_json, print_message, print_report, show_progress
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count, format_list

if TYPE_CHECKING:
    from cumulo.estimators.image_model import ImageModel
    from cumulo.images.summary import SegmentSummary
    from cumulo.workflows.image_outputs import OutputWriter

Labels = Annotated[
    Path | None, Option("--labels", metavar="FILE", help="Write an image of each pixel's segment number.")
]
Overlay = Annotated[
    Path | None, Option("--overlay", metavar="FILE", help="Write the original with the segments outlined.")
]
Memberships = Annotated[
    Path | None,
    Option(
        "--memberships", metavar="FILE.png", help="Write fuzzy membership maps: FILE-1.png, FILE-2.png ..."
    ),
]
Measurements = Annotated[
    Path | None,
    Option(
        "--measurements",
        metavar="FILE.csv",
        help="Write each image's and segment's area, channel statistics and connected components.",
    ),
]
Dither = Annotated[bool, Option("--dither", help="Dither the recoloured image.")]
Mask = Annotated[
    Path | None, Option("--mask", metavar="FILE", help="Leave out the pixels that are black in this image.")
]
ChannelAxis = Annotated[
    str,
    Option(
        "--channel-axis", metavar="N|none|auto", help="The axis of a TIFF stack that holds channels, from 0."
    ),
]
Alpha = Annotated[
    bool | None,
    Option(
        "--alpha/--no-alpha",
        help="Whether an image's last channel is its opacity.  [default: as in the file]",
    ),
]


def parse_layout(channel_axis: str, alpha: bool | None, mask: Path | None) -> dict[str, Any]:
    """The arguments `channel_axis`, `alpha` and `mask` of `segment_image`."""
    named = {"auto": "auto", "none": None}
    try:
        axis = named[channel_axis.lower()] if channel_axis.lower() in named else int(channel_axis)
    except ValueError:
        raise InputError(f"--channel-axis must be an integer, none or auto, got {channel_axis!r}.") from None
    return {"channel_axis": axis, "alpha": "auto" if alpha is None else alpha, "mask": mask}


def create_progress_callback(set_stage: Callable[..., None], verb: str, total: int) -> Callable[[Any], None]:
    """A callback that advances the progress bar by one image."""
    numbers = count(1)

    def advance_progress(_: Any) -> None:
        number = next(numbers)
        set_stage(f"{verb} image {number:,} of {total:,}", (number - 1) / total)

    return advance_progress


def predict_images(
    model: ImageModel,
    model_path: Path,
    data: list[str],
    layout: dict[str, Any],
    as_json: bool,
    **outputs: Any,
) -> None:
    """`cumulo predict` with an image model. `outputs` holds fields of `ImageOutputs`."""
    from cumulo.images.reading import list_image_files
    from cumulo.workflows.image_outputs import ImageOutputs, apply_model, open_outputs

    paths = list(map(Path, data))
    files = list_image_files(paths, layout["mask"])
    inputs = [*files, model_path, *filter(None, [layout["mask"]])]
    with (
        show_progress("Reading") as set_stage,
        open_outputs(ImageOutputs(**outputs), inputs, has_many_images=is_study(paths)) as writer,
    ):
        advance = create_progress_callback(set_stage, "Segmenting", len(files))
        summary = apply_model(model, files, writer, advance, **layout)
        writer.write_shared(model, summary)
    print_result(summary, writer, as_json)


def is_study(images: list[Path]) -> bool:
    return len(images) > 1 or images[0].is_dir()


def print_result(summary: SegmentSummary, writer: OutputWriter, as_json: bool) -> None:
    from cumulo.reports.segments import build_segmentation_report

    if as_json:
        print_json(summary.as_json())
    else:
        print_report(build_segmentation_report(summary))
    written = [
        f"{format_count(len(paths), 'file')} in {paths[0].parent}" if len(paths) > 4 else format_list(paths)
        for paths in writer.written.values()
    ]
    if written := written + list(map(str, writer.outputs.shared)):
        print_message(f"Wrote {', '.join(written)}.")
    elif summary.counts.image_count > 1:
        print_message("To save the recoloured images, add -o DIRECTORY.")
    else:
        print_message(f"To save the recoloured image, add -o FILE{writer.suggested_suffix}.")
