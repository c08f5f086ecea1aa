"""Fitting a `Scaling` to the features of a table."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from cumulo.tables.preprocessing.encoding import Encoder, read_columns
from cumulo.tables.preprocessing.preprocessor import read_weights
from cumulo.tables.preprocessing.scaling import Scaling, ScalingMethod
from cumulo.tables.preprocessing.statistics import Moments, Statistics, compute_moments, merge_moments
from cumulo.tables.preprocessing.warps import Warp, fit_warp, may_need_warp
from cumulo.tables.table import Chunk, Table

# Under "auto", the two values of a flag, and any two categories, are at most this far apart. Standardizing
# puts them 2 apart if they are equally frequent, and 10 apart if one has 1% of the rows.
MAX_FLAG_DISTANCE = 2.5
# Under "auto", beside measurements. One split removes all of a two-valued column's variance, about 0.9 of a
# measurement with two groups, and 0.64 of a normal one. So a category ranks between those measurements.
_CATEGORY_VARIANCE = 0.75
# In a sampled table, a row beyond a cap counts as at least this many sample rows. So a group needs at most 20
# rows of the whole table to escape the cap, which a chance gap in a heavy tail rarely has.
_MIN_TAIL_ROW_COUNT = 0.25
# Distances beyond a cap are rounded to this many mantissa bits, which bounds the number of distinct ones.
_TAIL_PRECISION = 10

_Histogram = tuple[np.ndarray, np.ndarray]  # distinct values, and the total weight of each


def fit_scaling(
    table: Table, encoder: Encoder, statistics: Statistics, method: ScalingMethod, weight: str | None
) -> tuple[Scaling, np.ndarray]:
    """The scaling, and whether `MAX_FLAG_DISTANCE` lowered the influence of each feature."""
    scaling = Scaling.from_statistics(method, statistics)
    if method not in ("auto", "standard"):
        return scaling, np.zeros(len(scaling.scales), bool)
    offsets, scales = scaling.offsets.copy(), scaling.scales.copy()
    # The indicators of a column share one scale, which gives them a total variance of 1.
    is_indicator, columns = encoder.feature_types == "categorical", encoder.column_indices
    variances = np.bincount(columns, np.where(is_indicator, scales, 0) ** 2)
    scales[is_indicator] = np.sqrt(variances)[columns[is_indicator]]
    if method == "standard":
        return replace(scaling, scales=scales), np.zeros(len(scales), bool)

    if not is_indicator.all():
        scales[is_indicator] /= np.sqrt(_CATEGORY_VARIANCE)
    # The distance between two categories before scaling; the steps of flags and ratings are added below.
    distances = np.where(is_indicator, np.sqrt(np.minimum(np.bincount(columns), 2))[columns], 0)
    warps: dict[int, Warp] = {}
    for index, warp, step in _fit_warps(table, encoder, statistics, weight):
        distances[index] = step
        if warp != Warp():
            warps[index] = warp
    if warps:
        by_name = {encoder.feature_names[index]: warp for index, warp in warps.items()}
        warped = merge_moments(table.map_chunks(partial(_compute_warped_moments, by_name, weight)))
        offsets[list(warps)], scales[list(warps)] = warped.means, warped.deviations
    is_damped = (scales > 0) & (scales < distances / MAX_FLAG_DISTANCE)
    scales[is_damped] = distances[is_damped] / MAX_FLAG_DISTANCE
    is_vector = encoder.feature_types == "vector"
    offsets[is_vector], scales[is_vector] = 0, 1
    return Scaling(method, offsets, scales, warps), is_damped


def _fit_warps(
    table: Table, encoder: Encoder, statistics: Statistics, weight: str | None
) -> list[tuple[int, Warp, float]]:
    """The feature index and the result of `fit_warp`, for each number column that may need it."""
    indices = np.flatnonzero(encoder.feature_types == "number")
    if not len(indices):
        return []
    statistics = Statistics(*(field[indices] for field in statistics))
    standard = Scaling.from_statistics("standard", statistics)
    names = [encoder.feature_names[index] for index in indices]
    sample, lows, highs = read_columns(table.sample, names), statistics.lows, statistics.highs
    counts, weight_unit = _read_row_counts(table.sample, weight)
    with np.errstate(over="ignore", invalid="ignore"):
        extremes = np.abs(standard.transform(np.array([lows, highs]))).max(0)
        is_candidate = may_need_warp(standard.transform(sample.T).T, counts, extremes)
    row_count, sampled_fraction = table.n_rows * counts.mean(), table.sample.n_rows / table.n_rows
    fits = {
        i: fit_warp(sample[i], counts, lows[i], highs[i], row_count) for i in np.flatnonzero(is_candidate)
    }

    # The sample can miss a small group, so caps are fitted again with all the rows beyond them.
    capped = {i: warp for i, (warp, step) in fits.items() if warp.has_caps and not step}
    if capped and sampled_fraction < 1:
        count_tails = partial(_count_tails, {names[i]: warp for i, warp in capped.items()}, weight)
        tails = reduce(_merge_tails, table.map_chunks(count_tails))
        tail_factor = max(sampled_fraction, _MIN_TAIL_ROW_COUNT)
        for (i, warp), (tail, tail_weights) in zip(capped.items(), tails, strict=True):
            is_inside = sample[i].clip(warp.low, warp.high) == sample[i]
            values = np.append(sample[i, is_inside], tail.clip(lows[i], highs[i]))
            totals = np.append(counts[is_inside] / sampled_fraction, tail_weights / weight_unit)
            fits[i] = fit_warp(values, totals * tail_factor, lows[i], highs[i], row_count)
    return [(int(indices[i]), *fit) for i, fit in fits.items()]


def _read_row_counts(sample: Chunk, weight: str | None) -> tuple[np.ndarray, float]:
    """Each row's count, and the weight of one row: 1 for integer weights, otherwise their mean."""
    weights = read_weights(sample, weight)
    if weights is None or not weights.any():
        return np.ones(sample.n_rows), 1
    unit = 1 if (weights == np.floor(weights)).all() else weights.mean()
    return weights / unit, unit


def _count_tails(warps: Mapping[str, Warp], weight: str | None, chunk: Chunk) -> list[_Histogram]:
    """For each column, the rounded values beyond its caps."""
    weights, tails = read_weights(chunk, weight), []
    for name, warp in warps.items():
        values = chunk.numbers(name)
        clipped = np.clip(values, warp.low, warp.high)
        rows = np.flatnonzero(np.abs(values - clipped) > 0)
        mantissas, exponents = np.frexp(values[rows] - clipped[rows])
        rounded = np.ldexp(np.rint(mantissas * 2**_TAIL_PRECISION), exponents - _TAIL_PRECISION)
        tails.append(_build_histogram(clipped[rows] + rounded, None if weights is None else weights[rows]))
    return tails


def _merge_tails(first: list[_Histogram], second: list[_Histogram]) -> list[_Histogram]:
    return [_build_histogram(*np.hstack(pair)) for pair in zip(first, second, strict=True)]


def _build_histogram(values: np.ndarray, weights: np.ndarray | None) -> _Histogram:
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, np.bincount(inverse, weights)


def _compute_warped_moments(warps: Mapping[str, Warp], weight: str | None, chunk: Chunk) -> Moments:
    columns = read_columns(chunk, list(warps))
    for column, warp in zip(columns, warps.values(), strict=True):
        column[:] = warp.transform(column)
    return compute_moments(columns, read_weights(chunk, weight))
