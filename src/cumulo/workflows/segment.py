"""Segmenting an image, a volume or a set of image files by colour."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cumulo.core.cluster_count import parse_cluster_count
from cumulo.core.random_state import resolve_seed
from cumulo.estimators.image_model import SegmentedImage
from cumulo.images.colors import ColorTable, create_empty_error, create_rows
from cumulo.images.raster import Alpha, ChannelAxis, Raster
from cumulo.images.reading import list_image_files, read_raster
from cumulo.images.summary import PixelCounts, SegmentSummary
from cumulo.reports.segments import build_segmentation_report
from cumulo.reports.text import ReportElement
from cumulo.workflows.image_study import fit_study
from cumulo.workflows.palette_fit import PaletteFit, SegmentOptions, fit_palette
from cumulo.workflows.presentable import Presentable

if TYPE_CHECKING:
    from cumulo.model_selection.result import Choice
    from cumulo.model_selection.structure import Structure
    from cumulo.plots.results import FigureSpec


@dataclass(frozen=True, eq=False)
class Segmentation(SegmentedImage, Presentable):
    """An image with the palette that was fitted to it."""

    fit: PaletteFit = field(repr=False, kw_only=True)

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @property
    def choice(self) -> Choice | None:
        """The evidence for k, if it was chosen."""
        return self.fit.choice

    @property
    def structure(self) -> Structure:
        """Whether the segments are natural, stable or unstable."""
        return self.fit.structure

    def summarize(self) -> SegmentSummary:
        return self.fit.summarize(PixelCounts().add_raster(self.source))

    def build_report(self) -> list[ReportElement]:
        return build_segmentation_report(self.summarize())

    def build_figures(self) -> Iterator[FigureSpec]:
        from cumulo.plots.results import build_criteria_figure
        from cumulo.plots.segments import build_segments_figure

        yield build_segments_figure(self.source, self.labels, self.shares)
        if self.choice:
            yield build_criteria_figure(self.choice)


def segment_image(
    image: Any,
    k: int | range | str = "auto",
    *,
    channel_axis: ChannelAxis = "auto",
    alpha: Alpha = "auto",
    mask: Any = None,
    init: Any = None,
    smooth: bool | float = False,
    fuzzy: bool = False,
    m: float | Literal["auto"] = "auto",
    membership: Literal["bezdek", "exponential"] | None = None,
    effort: int | Literal["auto"] = "auto",
    random_state: Any = 0,
) -> Any:
    """Divide an image into k segments of similar colour, numbered from dark to light.

    Every included pixel counts, in proportion to its opacity. A grey image gets the exact optimum.

    Parameters
    ----------
    image : path, Pillow image or array; or a directory or a list of paths
        Several files get one fit, and are read one at a time.
    k : int, range, "A-B" or "auto"
        The number of segments, or the numbers to choose from. "auto" gives at least 2 if the pixels differ.
        An image with fewer colours than k gets one segment for each, and a warning.
    channel_axis : int, None or "auto"
        The axis of the channels, or None if all axes are spatial. "auto" takes a last axis of up to four
        entries as channels. A file keeps the channels that it declares, unless they are the planes of
        a TIFF file and this is None.
    alpha : bool or "auto"
        Whether the last channel is the opacity. "auto" follows a file's mode; in an array it is the last of
        four channels that are uint8 or floats from 0 to 1.
    mask : boolean array, path or Pillow image
        Only pixels where it is true or nonzero are segmented. A 2-D mask applies to every plane.
    init : (k, channels) array, or list of CSS colours
        The starting colours. The segments keep their order.
    smooth : bool or float
        Filter noise first, keeping edges. A number multiplies the default strength.
    fuzzy : bool
        Also compute each pixel's membership in every segment.
    m : float or "auto"
        The fuzzy exponent, as in `FuzzyKMeans`.
    membership : "bezdek" or "exponential"
        The membership function, as in `FuzzyKMeans`. It implies `fuzzy`.
    effort : 0, 1, 2, 3 or "auto"
        How hard to search for a better optimum, as in `KMeans`.
    random_state : int or None
        The seed; None for a fresh one.

    Returns
    -------
    Segmentation, or ImageStudy for a directory or a list of paths
    """
    seed = resolve_seed(random_state)
    k = parse_cluster_count(k) if isinstance(k, str) else k
    options = SegmentOptions(k, channel_axis, alpha, mask, init, smooth, fuzzy, m, membership, effort, seed)
    if isinstance(image, Iterator):
        image = list(image)
    elif isinstance(image, str | PathLike) and Path(image).is_dir():
        image = [image]
    if isinstance(image, list | tuple) and image and all(isinstance(item, str | PathLike) for item in image):
        return fit_study(list_image_files(image, mask), options)
    return segment_raster(read_raster(image, channel_axis=channel_axis, alpha=alpha, mask=mask), options)


def segment_raster(raster: Raster, options: SegmentOptions) -> Segmentation:
    colors = ColorTable(raster, float(options.smooth))
    if len(colors.values) == 0:
        raise create_empty_error(raster.name)
    if raster.path is None and len(raster.channels) == 4 and raster.alpha is None:
        # The fourth channel of later arrays is data too, whatever their values.
        options = replace(options, alpha=False)
    fit = fit_palette(
        create_rows(colors.values, colors.weights), raster.channels, raster.pixels.dtype, options
    )
    return Segmentation(**vars(fit.model.label_table(raster, colors)), fit=fit)
