"""The non-linear part of `--scale auto`: a logarithm for a skewed column, and caps on its outliers.

Both are fitted to the table's sample. The thresholds were set on the tuning half of
benchmarks/segments.py.
"""

import math
from typing import NamedTuple

import numpy as np

# Fewer rows say too little about a column's shape.
_MIN_ROWS = 20
# Integers within this range are ratings or small counts, which are not warped.
_MAX_RATING_RANGE = 10
# A column in which one value has this fraction of the rows is treated as a flag.
_MIN_MODE_FRACTION = 0.9
# A logarithm is considered beyond these. A left skew is more often that of a bounded percentage.
_MIN_SKEWNESS, _MAX_LEFT_SKEWNESS, _MIN_KURTOSIS = 1.0, -2.0, 6.0
_QUANTILE_COUNT = 48
_MAX_COMPONENTS = 4
# The candidate units of the logarithm are the column's range times these.
_UNIT_FRACTIONS = 4.0 ** -np.arange(1, 11)
# The gain in log-likelihood that a logarithm must bring, for each row and in total.
_MIN_MEAN_GAIN, _MIN_TOTAL_GAIN = 0.05, 6.0
# In robust standard deviations: the caps, and the distance of a value that makes them necessary.
_CAP, _MIN_OUTLIER_DISTANCE = 3.0, 4.5
# A tail with more of the rows than this can be a segment of its own.
_MAX_CAPPED_FRACTION = 0.02
# No cap is set unless the farthest value is this many times as far.
_MIN_CAP_RATIO = 1.5
_WINSORIZING_ITERATIONS = 12
# A tight, isolated group of this many rows is a real group, and is not capped.
_MIN_GROUP_ROWS = 5
_MIN_GROUP_GAP = 1.5
# A group with under this fraction of the rows may be errors, such as values in another unit. It is capped
# where it has `_MAX_RARE_VARIANCE` times the other rows' variance, so it stays separate and they still count.
_MAX_RARE_FRACTION, _MAX_RARE_VARIANCE = 0.002, 4.0


class Warp(NamedTuple):
    """Clip to [low, high], then take sign(x - origin) ln(1 + |x - origin| / unit). None skips a step."""

    low: float | None = None
    high: float | None = None
    origin: float = 0.0
    unit: float | None = None

    @property
    def has_caps(self) -> bool:
        return self.low is not None or self.high is not None

    def transform(self, values: np.ndarray) -> np.ndarray:
        if self.has_caps:
            values = np.clip(values, self.low, self.high)
        if self.unit is None:
            return values
        offsets = np.atleast_1d(values - self.origin)
        # `log1p` takes three times as long, and its precision near 0 is lost when the mean is subtracted.
        warped = np.abs(offsets)
        warped /= self.unit
        warped += 1
        return np.copysign(np.log(warped, out=warped), offsets, out=warped).reshape(np.shape(values))

    def inverse_transform(self, warped: np.ndarray) -> np.ndarray:
        """The inverse between the caps."""
        if self.unit is None:
            return warped
        return self.origin + np.copysign(np.expm1(np.abs(warped)) * self.unit, warped)


def may_need_warp(standardized: np.ndarray, counts: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """A quick test of each row of a standardized (features, rows) sample, given its largest z-score."""
    values = np.nan_to_num(standardized)
    skewness = (values * values * values * counts).sum(1) / np.maximum(
        (~np.isnan(standardized) * counts).sum(1), 1
    )
    return (np.abs(skewness) > 0.7 * _MIN_SKEWNESS) | (extremes > 0.8 * _MIN_OUTLIER_DISTANCE)


def fit_warp(
    sample: np.ndarray, counts: np.ndarray, low: float, high: float, row_count: float
) -> tuple[Warp, float]:
    """A column's warp, and its step if it is discrete like a flag or a rating; otherwise a step of 0.

    `counts` are the sample's weights in rows. The other arguments describe the whole column.
    """
    is_observed = ~np.isnan(sample) & (counts > 0)
    values, inverse = np.unique(sample[is_observed], return_inverse=True)
    counts = np.bincount(inverse, counts[is_observed])
    if np.isin(values, (low, high)).all():
        return Warp(), high - low
    if high - low <= _MAX_RATING_RANGE and (values == np.floor(values)).all():
        return Warp(), 1
    if counts.sum() < _MIN_ROWS:
        return Warp(), 0
    if counts.max() >= _MIN_MODE_FRACTION * counts.sum():
        return _fit_flag(values, counts, low, high)
    return _fit_continuous(values, counts, low, high, row_count), 0


def _fit_flag(values: np.ndarray, counts: np.ndarray, low: float, high: float) -> tuple[Warp, float]:
    """Cap a nearly constant column at the median of its other values on each side, which makes it a flag."""
    mode = int(counts.argmax())
    below, above = (
        float(_find_quantiles(values[side], counts[side], 0.5)) if len(values[side]) else extreme
        for side, extreme in ((slice(mode), low), (slice(mode + 1, None), high))
    )
    warp = Warp(below if below > low else None, above if above < high else None)
    return warp, max(values[mode] - below, above - values[mode])


def _find_quantiles(values: np.ndarray, counts: np.ndarray, fractions: float | np.ndarray) -> np.ndarray:
    return values[np.searchsorted(counts.cumsum(), fractions * counts.sum())]


def _fit_continuous(
    values: np.ndarray, counts: np.ndarray, low: float, high: float, row_count: float
) -> Warp:
    warp = _fit_logarithm(values, counts)
    warped, (warped_low, warped_high) = warp.transform(values), warp.transform(np.array([low, high]))
    span = warped[-1] - warped[0]  # dividing by it keeps the squares in range
    center, deviation = _compute_robust_moments(warped / span, counts)
    scores = (warped / span - center) / deviation
    # The largest of n normal values is near sqrt(2 ln n).
    threshold = max(_MIN_OUTLIER_DISTANCE, math.sqrt(2 * math.log(max(row_count, 2))) + 1.2)
    caps: list[float | None] = []
    for sign, extreme in ((-1, warped_low), (1, warped_high)):
        cap = _find_cap(sign * scores[::sign], counts[::sign])
        is_needed = sign * (extreme / span - center) / deviation > max(threshold, _MIN_CAP_RATIO * cap)
        value = warp.inverse_transform(np.array((center + sign * cap * deviation) * span))
        caps.append(float(value) if is_needed else None)
    return warp._replace(low=caps[0], high=caps[1])


def _fit_logarithm(values: np.ndarray, counts: np.ndarray) -> Warp:
    """The logarithm under which a skewed column is most like a few groups of equal variance, if any is.

    This is Box and Cox's (1964) criterion, with the model that k-means assumes in place of one normal
    distribution. So groups that are skewed only by their sizes are left as they are.
    """
    quantiles = _find_quantiles(values, counts, (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT)
    if len(np.unique(quantiles)) < 4:
        return Warp()
    span = quantiles[-1] - quantiles[0]
    residuals = (quantiles - quantiles.mean()) / span
    residuals /= residuals.std()
    skewness, kurtosis = (residuals**3).mean(), (residuals**4).mean()
    # The origin is opposite the long tail, or in the middle if both tails are long.
    origins = [quantiles[0]] * bool(skewness > _MIN_SKEWNESS) + [quantiles[-1]] * bool(
        skewness < _MAX_LEFT_SKEWNESS
    )
    origins += [quantiles[_QUANTILE_COUNT // 2]] * bool(
        kurtosis > _MIN_KURTOSIS and quantiles[0] < 0 < quantiles[-1]
    )
    best, best_gain = Warp(), max(_MIN_MEAN_GAIN, _MIN_TOTAL_GAIN / counts.sum())
    for origin in origins:
        offsets = (quantiles - origin) / span
        distances = np.abs(offsets)
        # Values at the origin would make the likelihood grow without bound as the unit shrinks.
        positive = np.sort(distances[distances > 0])
        units = _UNIT_FRACTIONS[
            : max(1, np.count_nonzero(positive[len(positive) // 10] <= 2 * _UNIT_FRACTIONS))
        ]
        candidates = np.vstack([offsets, np.copysign(np.log1p(distances / units[:, None]), offsets)])
        likelihoods = _compute_mixture_likelihoods(candidates)
        gains = likelihoods[1:] - np.log(distances + units[:, None]).mean(1) - likelihoods[0]
        if gains.max() > best_gain:
            best, best_gain = (
                Warp(origin=float(origin), unit=float(units[gains.argmax()] * span)),
                gains.max(),
            )
    return best


def _compute_mixture_likelihoods(candidates: np.ndarray) -> np.ndarray:
    """For each row of ascending values, the best mean classification log-likelihood of its widest splits."""
    count = candidates.shape[1]
    sums = np.pad(candidates.cumsum(1), ((0, 0), (1, 0)))
    total = (candidates**2).sum(1)
    boundaries = np.zeros(sums.shape, bool)
    boundaries[:, [0, -1]] = True
    indices, rows = np.arange(count + 1), np.arange(len(candidates))[:, None]
    best = np.full(len(candidates), -np.inf)
    for _ in range(_MAX_COMPONENTS):
        ends = np.nonzero(boundaries)[1].reshape(len(candidates), -1)
        sizes = np.diff(ends)
        within = total - (np.diff(sums[rows, ends]) ** 2 / sizes).sum(1)
        entropy = -(sizes / count * np.log(sizes / count)).sum(1)
        best = np.maximum(best, -0.5 * np.log(np.maximum(within, 1e-12 * total)) - entropy)
        # Bisect the group in which a split lowers the sum of squares most.
        starts = np.maximum.accumulate(np.where(boundaries, indices, 0), 1)
        stops = np.minimum.accumulate(np.where(boundaries, indices, count)[:, ::-1], 1)[:, ::-1]
        left, right = np.maximum(indices - starts, 1), np.maximum(stops - indices, 1)
        differences = (sums - sums[rows, starts]) / left - (sums[rows, stops] - sums) / right
        gains = np.where(boundaries, -1, differences**2 * left * right / (left + right))
        boundaries[rows[:, 0], gains.argmax(1)] = True
    return best


def _compute_robust_moments(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation after winsorizing at `_CAP` of them (Huber's proposal 2, 1964)."""
    fractions = counts / counts.sum()
    # The central 90% are never clipped. They hold two values or more, so the deviation is positive.
    inner_low, inner_high = _find_quantiles(values, counts, np.array([0.05, 0.95]))
    low, high = inner_low, inner_high
    for _ in range(_WINSORIZING_ITERATIONS):
        clipped = values.clip(low, high)
        center = float((fractions * clipped).sum())
        deviation = math.sqrt((fractions * (clipped - center) ** 2).sum())
        deviation = max(deviation, (inner_high - center) / _CAP, (center - inner_low) / _CAP)
        low, high = center - _CAP * deviation, center + _CAP * deviation
    return center, deviation


def _find_cap(scores: np.ndarray, counts: np.ndarray) -> float:
    """The upper cap: at least `_CAP`, and beyond any real group. `scores` are distinct and ascending."""
    max_capped = max(_MAX_CAPPED_FRACTION * counts.sum(), _MIN_GROUP_ROWS - 1)
    cap = max(_CAP, float(_find_quantiles(scores, counts, 1 - max_capped / counts.sum())))
    start = max(int(np.searchsorted(scores, _CAP)), 1)
    gaps = np.diff(scores[start - 1 :])
    firsts = start + np.flatnonzero(gaps > _MIN_GROUP_GAP)
    for first in firsts[::-1]:
        gap = scores[first] - scores[first - 1]
        stop = np.searchsorted(scores, scores[first] + 2 * gap)
        # The group must end, unlike a heavy tail that continues after a chance gap.
        following = np.searchsorted(scores, scores[first] + 4 * gap)
        if counts[first:stop].sum() >= max(_MIN_GROUP_ROWS, 4 * counts[stop:following].sum()):
            fraction = counts[first:].sum() / counts.sum()
            limit = math.sqrt(_MAX_RARE_VARIANCE / fraction) if fraction < _MAX_RARE_FRACTION else math.inf
            return max(cap, min(float(scores[stop - 1]), limit))
    return cap
