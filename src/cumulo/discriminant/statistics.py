"""The tests and canonical functions of a discriminant analysis, with SPSS's and SAS's conventions.

All follow from the fitted rule and the group moments, with no pass over the rows. Formulas are as in
Rencher, Methods of Multivariate Analysis, chapters 6 to 8.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, fdtrc

from cumulo.discriminant import whitening
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.passes import Moments

# Importances need a singular value decomposition, which beyond this takes far longer than the fit.
_MAX_RANKED_BY_IMPORTANCE = 1000


class FTest(NamedTuple):
    f: float
    df1: float
    df2: float
    p_value: float

    @classmethod
    def from_statistic(cls, f: float, df1: float, df2: float) -> "FTest":
        return cls(float(f), float(df1), float(df2), float(fdtrc(df1, df2, f)))


class ChiSquareTest(NamedTuple):
    chi_square: float
    df: float
    p_value: float

    @classmethod
    def from_statistic(cls, chi_square: float, df: float) -> "ChiSquareTest":
        return cls(float(chi_square), float(df), float(chdtrc(df, chi_square)))


class BoxM(NamedTuple):
    """Box's (1949) test that the groups have equal covariances, with both of his approximations."""

    m: float
    chi_square_test: ChiSquareTest
    f_test: FTest


class CanonicalFunctions(NamedTuple):
    """The scores `(x - origin) @ raw` have mean 0 and pooled variance 1. Groups count by their size."""

    origin: np.ndarray  # (d,)
    raw: np.ndarray  # (d, functions); 0 for an unused column, as in the next two
    standardized: np.ndarray  # for columns with pooled standard deviation 1
    structure: np.ndarray  # pooled within-group correlations of the columns with the scores
    centroids: np.ndarray  # (groups, functions)
    variance_fractions: np.ndarray  # (functions,): of the between-group variance

    @property
    def constants(self) -> np.ndarray:
        return -self.origin @ self.raw


@dataclass(frozen=True, eq=False)
class Statistics:
    """A test that is undefined for the data is None, and `omitted` gives the reason under its name."""

    group_deviations: np.ndarray | None  # (groups, d); NaN for a group of one row
    predictor_tests: list[FTest | None]  # one-way ANOVAs; None for a column with no within-group variance
    importances: np.ndarray | None  # (d,); None if there are very many columns
    ranked_columns: list[int]  # the used columns, by descending importance, or by F without importances
    canonical: CanonicalFunctions
    eigenvalues: np.ndarray | None  # of inverse(W) @ B, largest first
    wilks_lambdas: np.ndarray | None  # entry i is for functions i and later
    function_tests: list[ChiSquareTest] | None  # Bartlett's, of `wilks_lambdas`
    wilks_test: FTest | None  # Rao's, of `wilks_lambda`
    box_m: BoxM | None
    omitted: dict[str, str]

    @property
    def wilks_lambda(self) -> float | None:
        return None if self.wilks_lambdas is None else float(self.wilks_lambdas[0])

    @property
    def canonical_correlations(self) -> np.ndarray | None:
        return None if self.eigenvalues is None else np.sqrt(self.eigenvalues / (1 + self.eigenvalues))


def compute_statistics(model: Discriminant, moments: Moments | None) -> Statistics:
    """`moments` are those of the fitted rows. Without them, Box's M and the deviations are left out."""
    df_between = int(np.count_nonzero(model.counts)) - 1
    df_within = model.sizes.sum() - df_between - 1
    canonical = compute_canonical_functions(model)
    eigenvalues = wilks_lambdas = function_tests = wilks_test = box_m = deviations = None
    omitted = {}
    if reason := _explain_singularity(model):
        omitted = {"wilks_lambda": reason, "box_m": reason}
    else:
        d, eigenvalues = len(model.used), model.sizes @ canonical.centroids**2 / df_within
        log_inverse_lambdas = np.log1p(eigenvalues)[::-1].cumsum()[::-1]
        wilks_lambdas = np.exp(-log_inverse_lambdas)
        multiplier = df_within - (d - df_between + 1) / 2
        function_tests = [
            ChiSquareTest.from_statistic(multiplier * value, (d - index) * (df_between - index))
            for index, value in enumerate(log_inverse_lambdas)
        ]
        wilks_test = _compute_rao_f(log_inverse_lambdas[0], d, df_between, multiplier)
        if isinstance(outcome := _compute_box_m(model, moments), str):
            omitted["box_m"] = outcome
        else:
            box_m = outcome
    if moments is not None:
        divisors = np.where(moments.counts > 1, moments.degrees_of_freedom, np.nan)
        deviations = np.sqrt(np.maximum(moments.squares, 0) / divisors[:, None]) / moments.units
    predictor_tests = _test_predictors(model, df_between, df_within)
    importances = compute_importances(model) if len(model.used) <= _MAX_RANKED_BY_IMPORTANCE else None
    strengths = (
        [test.f if test else np.inf for test in predictor_tests] if importances is None else importances
    )
    return Statistics(
        deviations,
        predictor_tests,
        importances,
        sorted(model.used.tolist(), key=lambda column: -strengths[column]),
        canonical,
        eigenvalues,
        wilks_lambdas,
        function_tests,
        wilks_test,
        box_m,
        omitted,
    )


def compute_canonical_functions(model: Discriminant) -> CanonicalFunctions:
    origin, raw = model.compute_canonical_axes(model.sizes)
    raw = raw[:, : max(1, np.count_nonzero(model.counts) - 1)]
    used, deviations = model.used, _get_effective_deviations(model)
    # In standardised units, the correlation matrix is inverse(whitener.T @ whitener).
    whitener, standardized = model.whitener[np.ix_(used, used)] * deviations, raw[used] * deviations[:, None]
    directions = solve_triangular(whitener, standardized, lower=True, trans="T")
    all_standardized, structure = np.zeros((2, *raw.shape))
    all_standardized[used], structure[used] = standardized, solve_triangular(whitener, directions, lower=True)
    centroids = (model.means - origin) @ raw
    between = model.sizes @ centroids**2
    return CanonicalFunctions(
        origin, raw, all_standardized, structure, centroids, between / (between.sum() or 1)
    )


def compute_importances(model: Discriminant) -> np.ndarray:
    """Each column's fraction of the separation between the groups, shape (d,).

    These are squared correlation-adjusted t scores (Zuber and Strimmer, 2009): the between-group
    variances of the uncorrelated variables that are closest to the standardised columns. The quadratic
    method adds each variable's log ratio of the arithmetic to the geometric mean of the group variances.
    """
    used = model.used
    whitener = model.whitener[np.ix_(used, used)]
    left, _, right = np.linalg.svd(whitener * _get_effective_deviations(model))
    decorrelator = (left @ right).T @ whitener
    scores = (model.means - model.geometry.origin)[:, used] @ decorrelator.T
    separations = model.priors @ (scores - model.priors @ scores) ** 2
    if model.group_whiteners is not None:
        variances = np.array(
            [
                (solve_triangular(own[np.ix_(used, used)], decorrelator.T, lower=True, trans="T") ** 2).sum(0)
                for own in model.group_whiteners
            ]
        )
        separations += np.maximum(np.log(model.priors @ variances) - model.priors @ np.log(variances), 0)
    importances = np.zeros(len(model.columns))
    importances[used] = separations / (separations.sum() or 1)
    return importances


def _get_effective_deviations(model: Discriminant) -> np.ndarray:
    """The pooled standard deviations of the used columns, with the substitute for any that is zero."""
    return np.maximum(model.deviations[model.used], 1 / model.whitener.diagonal()[model.used])


def _explain_singularity(model: Discriminant) -> str:
    if np.count_nonzero(model.counts) < 2:
        return "only one group has rows"
    if model.shrinkage:
        return "there are too few rows for this many columns"
    if model.separating:
        return f"{model.columns[model.separating[0]]} separates groups perfectly"
    return ""


def _test_predictors(model: Discriminant, df_between: float, df_within: float) -> list[FTest | None]:
    varying = whitening.is_above_rounding(model.deviations, model.means) & (df_between > 0)
    shifted = (model.means - model.geometry.origin) / np.where(varying, model.deviations, np.inf)
    between = model.sizes @ (shifted - np.average(shifted, 0, model.sizes)) ** 2
    return [
        FTest.from_statistic(scatter / df_between, df_between, df_within) if is_varying else None
        for scatter, is_varying in zip(between, varying, strict=True)
    ]


def _compute_rao_f(log_inverse_lambda: float, d: int, df_between: float, multiplier: float) -> FTest:
    """Exact for up to two columns or up to three groups."""
    df1, denominator = d * df_between, d**2 + df_between**2 - 5
    root = ((df1**2 - 4) / denominator) ** 0.5 if denominator > 0 else 1
    df2 = multiplier * root - (df1 - 2) / 2
    return FTest.from_statistic(np.expm1(log_inverse_lambda / root) * df2 / df1, df1, df2)


def _compute_box_m(model: Discriminant, moments: Moments | None) -> BoxM | str:
    """The test, or the reason why it is undefined."""
    if moments is None:
        return "it needs the fitted rows"
    if len(moments.scatters) == 1:
        return "there are too many groups and columns to hold a covariance for each group"
    used, present = model.used, np.flatnonzero(model.counts)
    d, df_between, df = len(used), len(present) - 1, model.sizes[present] - 1
    if (count := model.counts[present].min()) <= d:
        name = model.groups[present[model.counts[present].argmin()]]
        return f"group {name} has {count} of the {d + 1} rows that it needs"
    covariances = (
        moments.scatters[np.ix_(present, used, used)] / moments.degrees_of_freedom[present, None, None]
    )
    for group, covariance in zip(present, covariances, strict=True):
        if whitening.compute_full_rank_whiteners(covariance[None], abs(moments.means[group, used])) is None:
            return f"the covariance of group {model.groups[group]} is singular"
    # In standardised units, for the accuracy of the determinants.
    deviations = (model.deviations * moments.units)[used]
    covariances /= deviations * deviations[:, None]
    pooled = np.average(covariances, 0, df)
    m = max(0.0, float(df @ (np.linalg.slogdet(pooled)[1] - np.linalg.slogdet(covariances)[1])))

    c1 = ((1 / df).sum() - 1 / df.sum()) * (2 * d * d + 3 * d - 1) / (6 * (d + 1) * df_between)
    c2 = ((1 / df**2).sum() - 1 / df.sum() ** 2) * (d - 1) * (d + 2) / (6 * df_between)
    df1 = df_between * d * (d + 1) / 2
    df2 = (df1 + 2) / max(abs(c2 - c1 * c1), 1e-300)
    if c2 >= c1 * c1:
        f = m * (1 - c1 - df1 / df2) / df1
    else:
        limit = df2 / (1 - c1 + 2 / df2)
        # The approximating distribution ends at `limit`, so the p-value is 0 from there on.
        f = df2 * m / (df1 * max(limit - m, 1e-9 * limit))
    return BoxM(m, ChiSquareTest.from_statistic(m * (1 - c1), df1), FTest.from_statistic(f, df1, df2))
