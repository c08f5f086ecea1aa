"""Fuzzy k-means with the membership function of Dunn (1973) and Bezdek (1981), or Rose's (1990)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, MemoryRows, Rows
from cumulo.core.validation import check_total_weight
from cumulo.fuzzy import passes
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kmeans import initialization
from cumulo.kmeans.columns import drop_empty_columns
from cumulo.kmeans.fit import KMeansOptions, KMeansResult, build_result, fit_kmeans
from cumulo.kmeans.lloyd import Iteration, Loop, Observer
from cumulo.kmeans.metric import prepare_rows
from cumulo.kmeans.numbering import argsort_by_size

# Two centres have merged once their separation is below this fraction of its initial value. An automatic
# setting must keep them clearly apart; an explicit one is refused only if they nearly coincide.
_MIN_AUTO_SEPARATION, _MIN_EXPLICIT_SEPARATION = 0.3, 0.05
# The number of iterations between checks for merged centres.
_MERGE_CHECK_INTERVAL = 8
_DEFAULT_EXPONENTS = (2.0, 1.8, 1.6, 1.5, 1.4, 1.3, 1.2, 1.15, 1.1, 1.05, 1.02, 1.01, 1.001, 1.000001)
_TEMPERATURE_FACTORS = (*(0.5**halvings for halvings in range(8)), 1e-3, 1e-6, 1e-12)
# A membership weight is about k^-m at large m. This bound on m ln k keeps it within float64's range.
_MAX_LOG_DECAY = 400
_MIN_TEMPERATURE = float(np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class FuzzyOptions:
    """`init`, `n_init` and `effort` are for the k-means start; `max_iter` and `tol` for the fuzzy loop."""

    n_clusters: int
    m: float | str = "auto"
    membership: str = "bezdek"
    temperature: float | str = "auto"
    init: Any = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-8
    effort: Any = "auto"

    def __post_init__(self) -> None:
        if self.membership not in ("bezdek", "exponential"):
            raise InputError(f"membership must be 'bezdek' or 'exponential', got {self.membership!r}.")
        for name, value in (("m", self.m), ("temperature", self.temperature)):
            if not (isinstance(value, Real) or (isinstance(value, str) and value == "auto")):
                raise InputError(f"{name} must be a number or 'auto', got {value!r}.")
        if self.membership == "exponential" and self.m != "auto":
            raise InputError("membership='exponential' has no m. Omit m, or use membership='bezdek'.")
        if self.membership == "bezdek" and self.temperature != "auto":
            raise InputError("Only membership='exponential' has a temperature. Select it, or set m instead.")
        if callable(self.init):
            raise InputError(
                "A fuzzy fit takes no function as init. Call it, and pass the centres it returns."
            )
        replace(self.to_kmeans_options(), max_iter=self.max_iter, tol=self.tol)
        function = self.get_membership_function()
        if function and function.m * math.log(self.n_clusters) > _MAX_LOG_DECAY:
            raise InputError(
                f"{function} is too large for {self.n_clusters} clusters: u^m would underflow. "
                f"Keep m below {_MAX_LOG_DECAY / math.log(self.n_clusters):.0f}; the usual value is 2."
            )

    def get_membership_function(self) -> MembershipFunction | None:
        """The function for an explicit `m` or `temperature`; None for "auto"."""
        if self.m != "auto":
            return MembershipFunction(m=float(self.m))
        return None if self.temperature == "auto" else MembershipFunction(temperature=float(self.temperature))

    def to_kmeans_options(self) -> KMeansOptions:
        return KMeansOptions(self.n_clusters, init=self.init, n_init=self.n_init, effort=self.effort)


@dataclass(frozen=True)
class FuzzyResult(KMeansResult):
    """`weights`, `labels` and `inertia` are those of the nearest centres, as in k-means."""

    membership_function: MembershipFunction
    objective: float  # the sum of u^m d^2; for exponential memberships, of u d^2 + temperature u ln u
    partition_coefficient: float  # the mean over rows of the sum of u^2
    partition_entropy: float  # the same of -u ln u
    xie_beni: float  # the same of u^2 d^2, over the minimum squared separation of centres; NaN for k = 1
    lowered: bool  # whether the default m or temperature merged centres, so that a lower one was used


class FuzzyTrace(NamedTuple):
    """Every step of a fuzzy run. Step 0 is the start, and step i holds the centres after i updates."""

    centers: np.ndarray  # (n_iter + 1, k, columns)
    objectives: np.ndarray  # (n_iter + 1,)
    membership_function: MembershipFunction
    converged: bool


def fit_fuzzy(
    rows: Rows,
    options: FuzzyOptions,
    seed: int,
    observer: Observer | None = None,
    start: KMeansResult | None = None,
) -> FuzzyResult:
    """Fit from a k-means result, which is computed unless `start` gives it, and keep the centres apart.

    An array in `options.init` is used directly, unless its centres merge or a temperature is needed.
    """
    fitter = _FuzzyFitter(rows, options, observer)
    init = fitter.get_given_centers()
    if start is not None or (compact := drop_empty_columns(rows, init)) is None:
        return fitter.fit_centers(seed, start)
    options = options if init is None else replace(options, init=init[:, compact.columns])
    observer = observer and compact.wrap_observer(observer)
    result = _FuzzyFitter(compact.rows, options, observer, rows.n_columns).fit_centers(seed, None)
    return replace(result, centers=compact.expand_centers(result.centers))


def trace_fuzzy(rows: Rows, start_centers: np.ndarray, options: FuzzyOptions, seed: int) -> FuzzyTrace:
    """Record each step from `start_centers`, with the membership function that `fit_fuzzy` selects."""
    function = fit_fuzzy(rows, replace(options, init=start_centers), seed).membership_function
    iterations: list[Iteration] = []
    fitter = _FuzzyFitter(rows, options, iterations.append)
    fitter.run_loop(start_centers, function, min_separation=0)
    centers = [fitter.scaled.unscale(fitter.rows.to_host(step.centers)) for step in iterations]
    objectives = [fitter.compute_objective(step, function)[0] for step in iterations]
    return FuzzyTrace(np.array(centers), np.array(objectives), function, iterations[-1].converged)


def compute_memberships(rows: Rows, centers: np.ndarray, function: MembershipFunction) -> Any:
    """Each row's membership of each cluster, shape (rows, k)."""
    return rows.map(partial(_compute_block_memberships, centers, function))


def _compute_block_memberships(centers: np.ndarray, function: MembershipFunction, block: Block) -> Array:
    scaled = prepare_rows(MemoryRows(block), centers=centers)
    operation = partial(_run_pass, passes.compute_memberships, function.rescale(scaled.factor))
    return scaled.rows.map(partial(operation, scaled.scale_centers(centers)))


def _run_pass(
    operation: Callable[..., Any], function: MembershipFunction, centers: Array, block: Block
) -> Any:
    return operation(block, centers, function)


class _FuzzyFitter:
    """Runs the loop on scaled rows. Its arguments and results are in the input's units.

    `n_columns` is the input's number of columns, if all-zero ones were dropped from `rows`.
    """

    def __init__(
        self, rows: Rows, options: FuzzyOptions, observer: Observer | None, n_columns: int | None = None
    ) -> None:
        self.input_rows, self.options, self.observer = rows, options, observer
        self.n_columns = n_columns or rows.n_columns
        self.scaled = prepare_rows(rows)
        self.rows = self.scaled.rows
        check_total_weight(operations.compute_total_weight(rows))

    def fit_centers(self, seed: int, start: KMeansResult | None) -> FuzzyResult:
        explicit = self.options.get_membership_function()
        min_separation = _MIN_EXPLICIT_SEPARATION if explicit else _MIN_AUTO_SEPARATION
        given = self.get_given_centers() if start is None else None
        if given is not None and (explicit or self.options.membership == "bezdek") and self._is_usable(given):
            function = explicit or MembershipFunction(_DEFAULT_EXPONENTS[0])
            if last := self.run_loop(given, function, min_separation):
                return self._build_result(last, function, lowered=False)

        start = start or fit_kmeans(self.input_rows, self.options.to_kmeans_options(), seed)
        if explicit and (last := self.run_loop(start.centers, explicit, min_separation)):
            return self._build_result(last, explicit, lowered=False)
        for attempt, function in enumerate(self._iterate_default_functions(start)):
            is_crisper = explicit is None or function.fuzziness < explicit.fuzziness
            if is_crisper and (last := self.run_loop(start.centers, function, _MIN_AUTO_SEPARATION)):
                if explicit:
                    raise InputError(
                        f"Centres merge at {explicit}, leaving fewer than {self.options.n_clusters} "
                        f"clusters. {function} keeps them apart; use that, or 'auto'."
                    )
                return self._build_result(last, function, lowered=attempt > 0)
        raise InputError(
            "Centres merge however low m or the temperature is. Use 'auto', or request fewer clusters."
        )

    def get_given_centers(self) -> np.ndarray | None:
        """The validated `init`, if it is an array of centres."""
        init = self.options.init
        if isinstance(init, str | initialization.ChosenRows | initialization.Partition):
            return None
        return initialization.validate_centers(init, self.options.n_clusters, self.rows.n_columns)

    def run_loop(
        self, centers: np.ndarray, function: MembershipFunction, min_separation: float
    ) -> Iteration | None:
        """The last iteration, or None if two centres come within `min_separation` of their separation."""
        initial = centers * self.scaled.factor

        def has_merged(iteration: Iteration) -> bool:
            neighbors, squared_separations = _find_nearest_neighbors(self.rows.to_host(iteration.centers))
            limits = min_separation**2 * np.square(initial - initial[neighbors]).sum(1)
            return bool((squared_separations < limits).any())

        assign = partial(_run_pass, passes.compute_cluster_stats, function.rescale(self.scaled.factor))
        loop = Loop(self.scaled, self.options.max_iter, self.options.tol, self.observer, assign)
        last = loop.run(
            initial, lambda step: (step.number + 1) % _MERGE_CHECK_INTERVAL == 0 and has_merged(step)
        )
        return None if has_merged(last) else last

    def compute_objective(
        self, iteration: Iteration, function: MembershipFunction
    ) -> tuple[float, np.ndarray]:
        """The objective at the iteration's centres, and the result of `passes.compute_partition_sums`."""
        operation = partial(_run_pass, passes.compute_partition_sums, function.rescale(self.scaled.factor))
        sums = self.rows.reduce(partial(operation, iteration.centers))
        inertia = self.scaled.unscale_squared(float(iteration.stats.inertias.sum()))
        return inertia - (function.temperature or 0) * float(sums[2]), sums

    def _is_usable(self, centers: np.ndarray) -> bool:
        """Whether given centres are distinct and within range. K-means repairs or refuses any others."""
        if len(centers) > self.rows.n_rows or float(np.abs(centers).max()) * self.scaled.factor >= 1e140:
            return False
        return bool(_find_nearest_neighbors(centers * self.scaled.factor)[1].all())

    def _iterate_default_functions(self, start: KMeansResult) -> Iterator[MembershipFunction]:
        """The default function, followed by successively crisper ones."""
        if self.options.membership == "bezdek":
            return map(MembershipFunction, _DEFAULT_EXPONENTS)
        # At this temperature, memberships are the posteriors of spherical normals with the k-means variance.
        temperature = 2 * start.inertia / (float(start.weights.sum()) * self.n_columns)
        if not _MIN_TEMPERATURE < temperature < math.inf and self.scaled.factor != 1:
            raise InputError(
                "The values are too large or too small for a temperature in their units. Rescale them."
            )
        temperatures = (max(temperature * factor, _MIN_TEMPERATURE) for factor in _TEMPERATURE_FACTORS)
        return (MembershipFunction(temperature=value) for value in temperatures)

    def _build_result(self, last: Iteration, function: MembershipFunction, lowered: bool) -> FuzzyResult:
        centers, init = self.rows.to_host(last.centers), self.options.init
        objective, sums = self.compute_objective(last, function)
        _, mean_square, mean_entropy, mean_inertia = (sums / sums[0]).tolist()
        weights = operations.compute_weights_and_inertia(self.rows, last.centers)[0]
        if isinstance(init, str) and init in initialization.RANDOM_INITS:
            order = argsort_by_size(centers, weights)
            centers, weights = centers[order], weights[order]
        hard = build_result(
            self.scaled, self.rows.to_device(centers), weights, n_iter=last.number, converged=last.converged
        )
        squared_separation = float(_find_nearest_neighbors(centers)[1].min())
        return FuzzyResult(
            **vars(hard),
            membership_function=function,
            objective=objective,
            partition_coefficient=mean_square,
            partition_entropy=mean_entropy,
            xie_beni=mean_inertia / squared_separation if 0 < squared_separation < math.inf else math.nan,
            lowered=lowered,
        )


def _find_nearest_neighbors(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each centre's nearest other centre and the squared distance to it, without a k x k array."""
    if len(centers) == 1:
        return np.zeros(1, int), np.full(1, np.inf)
    squared_distances, indices = DenseBlock(centers).find_nearest_centers(centers, 2)
    # A centre is its own nearest, unless an equal one has a lower index.
    return np.where(
        indices[:, 0] == np.arange(len(centers)), indices[:, 1], indices[:, 0]
    ), squared_distances[:, 1]
