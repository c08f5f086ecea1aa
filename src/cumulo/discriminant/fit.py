"""Fitting linear and quadratic discriminant rules from per-group moments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.core.rows import Rows
from cumulo.discriminant import whitening
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.passes import Moments, compute_moments, count_distinct_rows
from cumulo.discriminant.shrinkage import shrink_covariances
from cumulo.discriminant.stepwise import select_columns

MAX_GROUPS = 10_000
# In all the covariance matrices: 1 GB, or one matrix of 11,000 columns.
MAX_COVARIANCES = 1 << 27
# Squares of values between this and its inverse, and of their rounding errors, stay within float64.
_MAX_SAFE_MAGNITUDE = 1e100
# The linear method keeps each group's scatter, for Box's M, up to this many values in all.
_MAX_GROUP_SCATTER_VALUES = 1 << 20
# Beside groups with full-rank covariances, a singular one needs this many rows to be worth shrinking.
_MIN_ROWS_TO_SHRINK = 4


@dataclass(frozen=True)
class DiscriminantOptions:
    """`priors` is None or "equal", "proportional", or a number for each group: in order, or by name."""

    method: str = "linear"
    priors: Any = None
    stepwise: bool = False

    def __post_init__(self) -> None:
        if self.method not in ("linear", "quadratic"):
            raise InputError(f"method must be 'linear' or 'quadratic', got {self.method!r}.")


def fit_discriminant(
    rows: Rows,
    options: DiscriminantOptions,
    groups: Sequence[str],
    columns: Sequence[str] | None = None,
    *,
    for_statistics: bool = False,
) -> tuple[Discriminant, Moments]:
    """Fit in one pass. The rows' groups index the names in `groups`.

    `for_statistics` requests moments that serve Box's M too.
    """
    pooled, d = options.method == "linear", rows.n_columns
    if len(groups) < 2:
        found = f"there is only one class, {groups[0]!r}" if len(groups) else "there are none"
        raise InputError(f"Discriminant analysis needs two groups or more, but {found}.")
    if len(groups) > MAX_GROUPS:
        raise InputError(
            f"There are {len(groups):,} groups; the limit is {MAX_GROUPS:,}. Merge or drop some."
        )
    if (size := d * d * (1 if pooled else len(groups))) > MAX_COVARIANCES:
        raise InputError(
            f"The {options.method} method would hold {size:,} covariances of these {d:,} columns; "
            f"the limit is {MAX_COVARIANCES:,}. Use fewer columns."
        )
    names = [f"x{column}" for column in range(d)] if columns is None else columns
    pooled = pooled and not (for_statistics and can_hold_group_scatters(len(groups), d))
    moments = compute_group_moments(rows, len(groups), pooled)
    model = fit_moments(moments, options, groups, names, partial(count_distinct_rows, rows, moments.counts))
    # Zero weights come from resampling, as in bagging, where a class can be left with any number of rows.
    if options.method == "quadratic" and model.shrinkage and model.counts.sum() == rows.n_rows:
        _check_group_sizes(model)
    return model, moments


def can_hold_group_scatters(group_count: int, column_count: int) -> bool:
    return group_count * column_count**2 <= _MAX_GROUP_SCATTER_VALUES


def compute_group_moments(
    rows: Rows, n_groups: int, pooled: bool, excluded: np.ndarray | None = None
) -> Moments:
    """The moments of the rows, in one pass unless a column must be rescaled for its squares to fit float64.

    Each column gets its own scale: unlike k-means, the result depends on no column's units, so one of
    1e-200 counts beside one of 1e200.
    """
    operation = partial(compute_moments, n_groups=n_groups, pooled=pooled, excluded=excluded)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = rows.reduce(operation)
        sizes = np.abs(moments.means).max(0)
    largest = max(moments.scatters.max() ** 0.5, sizes.max())
    if largest < _MAX_SAFE_MAGNITUDE and sizes.min(where=sizes > 0, initial=1) > 1 / _MAX_SAFE_MAGNITUDE:
        return moments
    operations.compute_magnitude(rows)  # raises at a NaN or an infinity
    exponents = np.frexp(np.abs(operations.compute_column_range(rows)).max(0).astype(float))[1]
    return rows.reduce(partial(operation, scales=np.ldexp(1.0, -exponents.clip(-960, 960))))


def fit_moments(
    moments: Moments,
    options: DiscriminantOptions,
    groups: Sequence[str],
    columns: Sequence[str],
    count_distinct: Callable[[], np.ndarray],
) -> Discriminant:
    """A group without rows gets prior 0. `count_distinct` is called only if a covariance is singular."""
    if not moments.counts.any():
        raise InputError("The weights are all zero. Give some rows a positive weight.")
    if moments.counts.max() == 1:
        raise InputError(
            "Every group has just one row, so the within-group variance is undefined. Give more rows."
        )
    priors = _resolve_priors(options.priors, moments.weights, groups)
    if not moments.counts.all():
        priors = _resolve_priors(priors * (moments.counts > 0), moments.weights, groups)
    pooled, means = moments.compute_pooled_covariance(), moments.fill_empty_means()
    deviations = np.sqrt(np.abs(pooled.diagonal()))
    by_group = None
    if options.method == "quadratic":
        divisors = np.where(moments.counts > 1, moments.degrees_of_freedom, np.inf)
        by_group = moments.scatters / divisors[:, None, None]
        by_group[moments.counts == 0] = pooled

    selected: tuple[int, ...] = ()
    unselected: list[int] = []
    if options.stepwise:
        selected = select_columns(moments).columns
        unselected = np.setdiff1d(range(len(columns)), selected).tolist()
        # Zeroed columns are set aside as constant.
        for covariances in (pooled,) if by_group is None else (pooled, by_group):
            covariances[..., unselected] = covariances[..., unselected, :] = 0
    selected_means = means * np.isin(range(len(columns)), selected) if unselected else means
    fitted = _factor_full_rank(pooled, by_group, selected_means, moments.counts) or _factor_singular(
        pooled, by_group, selected_means, moments.counts, cache(count_distinct)
    )
    return Discriminant(
        tuple(groups),
        tuple(columns),
        priors,
        moments.counts,
        moments.weights,
        means / moments.units,
        deviations / moments.units,
        fitted.whitener * moments.units,
        None if fitted.group_whiteners is None else fitted.group_whiteners * moments.units,
        fitted.set_aside | dict.fromkeys(unselected, whitening.NOT_SELECTED),
        fitted.separating,
        fitted.flat,
        fitted.shrinkage,
        selected,
    )


def _factor_full_rank(
    pooled: np.ndarray, by_group: np.ndarray | None, means: np.ndarray, counts: np.ndarray
) -> whitening.Whitening | None:
    """The usual case, in a few LAPACK calls. None if a covariance is singular."""
    if len(pooled) > (counts.sum() - len(counts) if by_group is None else counts.min() - 1):
        return None
    covariances = pooled[None] if by_group is None else np.concatenate([pooled[None], by_group])
    whiteners = whitening.compute_full_rank_whiteners(covariances, np.abs(means).max(0))
    if whiteners is None:
        return None
    return whitening.Whitening(whiteners[0], None if by_group is None else whiteners[1:], {}, (), {})


def _factor_singular(
    pooled: np.ndarray,
    by_group: np.ndarray | None,
    means: np.ndarray,
    counts: np.ndarray,
    count_distinct: Callable[[], np.ndarray],
) -> whitening.Whitening:
    """Set dependent columns aside, or shrink if a covariance has more columns than its rows allow."""

    def count_independent_rows() -> np.ndarray:
        return np.maximum(count_distinct() - 1, 0)

    def shrink() -> whitening.Whitening:
        return shrink_covariances(pooled, by_group, means, count_distinct())

    varying = whitening.find_varying_columns(pooled, means)
    if varying.sum() > counts.sum() - np.count_nonzero(counts):
        return shrink()
    screening = whitening.screen_columns(pooled, means)
    if len(screening.set_aside) == len(pooled):
        raise InputError("Every column is constant, so none can separate the groups. Give other columns.")
    # Any column beyond the rank of the distinct rows appears to separate the groups.
    if varying[list(screening.separating)].any() and varying.sum() > count_independent_rows().sum():
        return shrink()
    group_whiteners = None
    flat: dict[int, tuple[int, ...]] = {}
    if by_group is not None:
        if counts[counts > 0].min() <= max(
            1, len(pooled) - len(screening.set_aside) - len(screening.separating)
        ):
            return shrink()
        group_whiteners, flat = whitening.compute_group_whiteners(by_group, means, screening)
        group_varying = whitening.find_varying_columns(by_group, means) & (screening.residuals.variances > 0)
        if flat and (group_varying.sum(1) > count_independent_rows())[counts > 0].any():
            return shrink()
    whitener = screening.residuals.compute_whitener()
    return whitening.Whitening(whitener, group_whiteners, screening.set_aside, screening.separating, flat)


def _check_group_sizes(model: Discriminant) -> None:
    smallest, full_rank_count = int(model.counts.argmin()), len(model.used) - len(model.separating) + 1
    required = 2 if model.counts.max() < full_rank_count else np.clip(full_rank_count, 2, _MIN_ROWS_TO_SHRINK)
    if model.counts[smallest] < required:
        raise InputError(
            f"The class {model.groups[smallest]!r} is too small for the quadratic method: it has "
            f"{model.counts[smallest]} of the {required} rows that its covariance needs. Use the linear "
            "method, or leave the class out."
        )


def _resolve_priors(requested: Any, weights: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    if requested is None or (isinstance(requested, str) and requested == "equal"):
        return np.full(len(groups), 1 / len(groups))
    if isinstance(requested, str) and requested == "proportional":
        return weights / weights.sum()
    if hasattr(requested, "items"):
        # A pandas series is in order only if its index doesn't name the groups.
        named = {str(name): prior for name, prior in requested.items()}
        if len(requested) == len(groups) and named.keys() == set(groups):
            requested = [named[group] for group in groups]
        elif isinstance(requested, Mapping) or list(requested.keys()) != list(range(len(requested))):
            raise InputError(f"priors must name each group once: {format_list(list(map(repr, groups)))}.")
    try:
        priors = np.array(requested, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"priors must be 'equal', 'proportional' or a list of numbers, got {requested!r}."
        ) from None
    if priors.shape != (len(groups),):
        raise InputError(
            f"priors must be a list of {len(groups)} numbers, one for each group in sorted order "
            f"({groups[0]!r} first), but its length is {priors.size}."
        )
    for group, prior in zip(groups, priors, strict=True):
        if not 0 <= prior < np.inf:
            raise InputError(f"priors can't be negative or infinite, but the prior of {group!r} is {prior}.")
    if not priors.any():
        raise InputError("priors can't all be zero.")
    priors /= priors.max()
    return priors / priors.sum()
