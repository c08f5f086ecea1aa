"""Fitting a palette to weighted colours, which come from one image or from many."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ImageColor

from cumulo.core import operations
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.rows import Rows
from cumulo.estimators.image_model import ImageModel
from cumulo.images.raster import GREY, RGB, Alpha, ChannelAxis
from cumulo.images.summary import PixelCounts, SegmentSummary
from cumulo.kmeans.fit import KMeansOptions, KMeansResult, fit_kmeans

if TYPE_CHECKING:
    from cumulo.model_selection.result import Choice
    from cumulo.model_selection.structure import Structure

# The lightness of red, green and blue (ITU-R BT.601).
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True, eq=False)
class SegmentOptions:
    """The validated options of `segment_image`, which documents them."""

    k: Any = "auto"
    channel_axis: ChannelAxis = "auto"
    alpha: Alpha = "auto"
    mask: Any = None
    init: Any = None
    smooth: bool | float = False
    fuzzy: bool = False
    m: float | str = "auto"
    membership: str | None = None
    effort: int | str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        k, smooth = self.k, self.smooth
        bounds = [k[0], k[-1]] if isinstance(k, range) and k else [k]
        if not (
            k == "auto"
            if isinstance(k, str)
            else all(isinstance(n, Integral) and int(n) >= 1 for n in bounds)
        ):
            raise InputError(f"k must be an integer >= 1, a range or 'auto', got {k!r:.60}.")
        if not (isinstance(smooth, Real | np.bool_) and 0 <= float(smooth) < math.inf):
            raise InputError(f"smooth must be True, False or a strength >= 0, got {smooth!r:.60}.")
        if self.m != "auto" and not self.is_fuzzy:
            raise InputError("m is the exponent of a fuzzy segmentation. Pass fuzzy=True, or omit m.")
        KMeansOptions(1, effort=self.effort)
        if self.is_fuzzy:
            self.create_fuzzy_options(1)

    @property
    def min_k(self) -> int:
        return self.k[0] if isinstance(self.k, range) else 1 if self.k == "auto" else int(self.k)

    @property
    def is_fuzzy(self) -> bool:
        return self.fuzzy or self.membership is not None

    def create_fuzzy_options(self, k: int) -> Any:
        from cumulo.fuzzy.fit import FuzzyOptions

        return FuzzyOptions(k, self.m, self.membership or "bezdek")


@dataclass(frozen=True, eq=False)
class PaletteFit:
    model: ImageModel
    weights: np.ndarray  # (k,)
    inertia: float
    converged: bool
    choice: Choice | None = field(repr=False)
    assess_structure: Callable[[], Structure] = field(repr=False)

    @cached_property
    def structure(self) -> Structure:
        """Computed on first use, since it can take longer than the fit."""
        return self.assess_structure()

    def summarize(self, counts: PixelCounts) -> SegmentSummary:
        summary = self.model.summarize(counts, self.weights, self.inertia)
        return replace(summary, converged=self.converged, choice=self.choice, structure=self.structure)


def fit_palette(
    rows: Rows, channels: tuple[str, ...], dtype: np.dtype, options: SegmentOptions
) -> PaletteFit:
    """`rows` has a column for each channel, or one column if all channels are equal."""
    repeats, choice = len(channels) // rows.n_columns, None
    fit: KMeansResult
    if options.init is not None:
        init = _parse_colors(options.init, channels, dtype, options.k)
        init = init.mean(1, keepdims=True) if repeats > 1 else init
        fit = _fit_hard_clusters(rows, KMeansOptions(len(init), init, effort=options.effort), options.seed)
    elif isinstance(options.k, Integral) or options.min_k > rows.n_rows:
        fit = _fit_hard_clusters(rows, KMeansOptions(options.min_k, effort=options.effort), options.seed)
    else:
        from cumulo.model_selection.selection import select_k

        choice = select_k(
            rows,
            None if options.k == "auto" else options.k,
            options=KMeansOptions(1, effort=options.effort),
            seed=options.seed,
            always_segment=True,
            max_rounding_step=_estimate_level_step(rows, dtype),
        )
        fit = choice.fit

    function = None
    if options.is_fuzzy:
        from cumulo.fuzzy.fit import fit_fuzzy

        # An array as `init` keeps the clusters in the order of the start.
        fuzzy_options = replace(options.create_fuzzy_options(len(fit.centers)), init=fit.centers)
        fit = fit_fuzzy(rows, fuzzy_options, options.seed, start=fit)
        function = fit.membership_function.rescale(math.sqrt(repeats))

    palette = fit.centers.repeat(repeats, axis=1)
    lightness = palette @ _LUMA if channels == RGB else palette.mean(1)
    order = np.lexsort([*palette.T, lightness]) if options.init is None else np.arange(len(palette))
    model = ImageModel(
        palette[order], channels, dtype, float(options.smooth), function, options.channel_axis, options.alpha
    )
    assess = partial(_assess_structure, rows, fit.centers[order], dtype, options.seed, choice)
    return PaletteFit(model, fit.weights[order], fit.inertia * repeats, fit.converged, choice, assess)


def _assess_structure(
    rows: Rows, centers: np.ndarray, dtype: np.dtype, seed: int, choice: Choice | None
) -> Structure:
    from cumulo.model_selection.structure import assess_structure

    step = _estimate_level_step(rows, dtype)
    return assess_structure(rows, centers, seed=seed, choice=choice, max_rounding_step=step)


def _estimate_level_step(rows: Rows, dtype: np.dtype) -> float:
    """One 8-bit level in the pixels' units. Colours that are farther apart have a real gap between them."""
    if dtype in (np.uint8, np.uint16):
        return np.iinfo(dtype).max / 255
    lows, highs = operations.compute_column_range(rows)
    is_unit_range = dtype.kind == "f" and max(-lows.min(), highs.max()) <= 1
    return max(float(highs.max() / 255 - lows.min() / 255), 1 / 255 if is_unit_range else 1)


def _fit_hard_clusters(rows: Rows, options: KMeansOptions, seed: int) -> KMeansResult:
    """Fit k clusters, or one for each colour if there are fewer."""
    k = min(options.n_clusters, rows.n_rows)
    while True:
        init = options.init if isinstance(options.init, str) else options.init[:k]
        fit = fit_kmeans(rows, replace(options, n_clusters=k, init=init), seed)
        if np.count_nonzero(fit.weights) == k:
            break
        k = int(np.count_nonzero(fit.weights))
    if k < options.n_clusters:
        message = f"The image has fewer colours than k = {options.n_clusters}, so k = {k} was used."
        warnings.warn(message, stacklevel=5)
    return fit


def _parse_colors(init: Any, channels: tuple[str, ...], dtype: np.dtype, k: Any) -> np.ndarray:
    """`init` as (k, channels) in the pixels' units. A CSS colour is scaled to the type's range."""
    try:
        colors = np.array([_parse_color(color, channels, dtype) for color in init], np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"init must be a list of colours, as numbers or CSS names ({error!s:.120})."
        ) from error
    if colors.ndim != 2 or colors.shape[1] != len(channels):
        raise InputError(
            f"init has shape {colors.shape}, and must be (k, {len(channels)}): a value per channel."
        )
    if len(colors) != k if isinstance(k, Integral) else k != "auto":
        raise InputError(f"init has {len(colors)} colours, but k is {k}. Omit k, or make them agree.")
    return colors


def _parse_color(color: Any, channels: tuple[str, ...], dtype: np.dtype) -> np.ndarray:
    if not isinstance(color, str):
        return np.atleast_1d(color)
    if channels not in (GREY, RGB):
        raise ValueError("bands have no named colours")
    scale = 1 / 255 if dtype.kind == "f" else 257 if dtype == np.uint16 else 1
    return np.atleast_1d(ImageColor.getcolor(color, "RGB" if channels == RGB else "L")) * scale
