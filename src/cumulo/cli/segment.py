"""`cumulo segment`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cumulo.cli import images, options
from cumulo.cli.console import show_progress
from cumulo.core.cluster_count import parse_cluster_count

Images = Annotated[
    list[Path],
    Argument(
        metavar="IMAGE",
        help="PNG, JPEG, TIFF, WebP, AVIF, GIF, BMP, PNM or JPEG 2000 files, or directories of them.",
    ),
]
Output = Annotated[
    Path | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        help="Write the recoloured image: PNG, TIFF, GIF, WebP, BMP or JPEG.",
    ),
]
Palette = Annotated[
    Path | None, Option("--palette", metavar="FILE.csv", help="Write each segment's colour and share.")
]
Smooth = Annotated[bool, Option("--smooth", help="Filter noise first, keeping edges.")]
Strength = Annotated[
    float | None, Option("--strength", min=0, metavar="X", help="Smooth X times as strongly as --smooth.")
]


def command(
    paths: Images,
    k: options.K = "auto",
    output: Output = None,
    labels: images.Labels = None,
    overlay: images.Overlay = None,
    memberships: images.Memberships = None,
    measurements: images.Measurements = None,
    palette: Palette = None,
    model: options.Model = None,
    dither: images.Dither = False,
    mask: images.Mask = None,
    channel_axis: images.ChannelAxis = "auto",
    alpha: images.Alpha = None,
    smooth: Smooth = False,
    strength: Strength = None,
    fuzzy: options.Fuzzy = False,
    membership: options.Membership = None,
    effort: options.Effort = "auto",
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Divide images into segments of similar colour.

    Several images get one palette. -o, --labels, --overlay and --memberships then name directories.
    """
    from cumulo.images.reading import list_image_files, read_raster
    from cumulo.workflows.image_outputs import ImageOutputs, apply_model, open_outputs
    from cumulo.workflows.image_study import fit_study
    from cumulo.workflows.palette_fit import SegmentOptions
    from cumulo.workflows.segment import segment_raster

    layout = images.parse_layout(channel_axis, alpha, mask)
    fit_options = SegmentOptions(
        parse_cluster_count(k),
        smooth=smooth if strength is None else strength,
        fuzzy=fuzzy or memberships is not None,
        membership=membership,
        effort=options.parse_effort(effort),
        seed=seed,
        **layout,
    )
    outputs = ImageOutputs(output, labels, overlay, memberships, measurements, palette, model, dither)
    files, is_study = list_image_files(paths, mask), images.is_study(paths)
    with (
        show_progress("Reading") as set_stage,
        open_outputs(outputs, [*files, *filter(None, [mask])], has_many_images=is_study) as writer,
    ):
        result: Any
        if is_study:
            advance = images.create_progress_callback(set_stage, "Reading", len(files))

            def on_read(raster: Any) -> None:
                advance(raster)
                writer.validate_image(raster, fit_options.min_k)

            result = fit_study(files, fit_options, on_read, lambda: set_stage("Fitting the palette"))
            if writer.needs_labels:
                advance = images.create_progress_callback(set_stage, "Writing", len(files))
                apply_model(result.model, files, writer, advance, **layout)
        else:
            raster = read_raster(files[0], **layout)
            writer.validate_image(raster, fit_options.min_k)
            set_stage("Segmenting")
            result = segment_raster(raster, fit_options)
            set_stage("Writing")
            writer.write_image(result)
        summary = result.summarize()
        writer.write_shared(result.model, summary)
    images.print_result(summary, writer, as_json)
