"""The tests and canonical functions against published output and direct computation."""

import re

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectFromModel

from cumulo import DiscriminantAnalysis, KMeans
from tests.discriminant.samples import METHODS, both_methods, make_classes

IRIS = load_iris(return_X_y=True)


def compute_scatters(X, y):
    within = sum(
        np.atleast_2d(np.cov(X[y == group].T, bias=True)) * (y == group).sum() for group in np.unique(y)
    )
    return within, np.atleast_2d(np.cov(X.T, bias=True)) * len(X)


def test_iris_matches_spss_and_r():
    statistics = DiscriminantAnalysis().fit(*IRIS).report().statistics
    assert statistics.eigenvalues == pytest.approx([32.1919292, 0.2853910], abs=1e-7)
    assert statistics.canonical_correlations == pytest.approx([0.9848209, 0.4711970], abs=1e-7)
    assert statistics.wilks_lambdas == pytest.approx([0.02343863, 0.77797337], abs=1e-8)
    assert statistics.wilks_test == pytest.approx((199.14534, 8, 288, 1.365006e-112), rel=1e-6, abs=0)
    assert [round(test.chi_square, 3) for test in statistics.function_tests] == [546.115, 36.530]
    assert statistics.function_tests[1][1:] == pytest.approx((3, 5.78605e-8), rel=1e-5)
    assert [round(test.f, 3) for test in statistics.predictor_tests] == [119.265, 49.160, 1180.161, 960.007]
    assert statistics.box_m.m == pytest.approx(146.663, abs=1e-3)
    assert statistics.box_m.chi_square_test == pytest.approx((140.94, 20, 3.35e-20), rel=1e-3, abs=0)
    assert statistics.box_m.f_test[:3] == pytest.approx((7.045, 20, 77566.751), abs=1e-3)
    # The sign of a function is arbitrary.
    canonical, signs = statistics.canonical, [1, -1]
    assert (canonical.raw * signs).T.round(3).tolist() == [
        [-0.829, -1.534, 2.201, 2.810],
        [0.024, 2.165, -0.932, 2.839],
    ]
    assert (canonical.constants * signs).round(3).tolist() == [-2.105, -6.661]
    assert canonical.standardized[:, 0].round(3).tolist() == [-0.427, -0.521, 0.947, 0.575]
    assert canonical.structure[:, 0].round(3).tolist() == [0.223, -0.119, 0.706, 0.633]
    assert (canonical.centroids * signs).round(3).tolist() == [
        [-7.608, 0.215],
        [1.825, -0.728],
        [5.783, 0.513],
    ]


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(2, 5), st.sampled_from(METHODS))
def test_statistics_match_direct_computation(seed, d, g, method):
    X, y = make_classes(seed, 12 * g, d, g, separation=0.5)
    weights = np.random.default_rng(seed).integers(1, 3 + 2 * y)
    statistics = DiscriminantAnalysis(method).fit(X, y, weights).report().statistics
    X, y = X.repeat(weights, 0), y.repeat(weights)
    members, (within, total) = [X[y == group] for group in range(g)], compute_scatters(X, y)

    np.testing.assert_allclose(statistics.group_deviations, [rows.std(0, ddof=1) for rows in members])
    np.testing.assert_allclose(
        np.array(statistics.predictor_tests)[:, [0, 3]].T, scipy.stats.f_oneway(*members)
    )
    eigenvalues = scipy.linalg.eigvalsh(total - within, within)[::-1][: g - 1]
    np.testing.assert_allclose(statistics.eigenvalues, eigenvalues, atol=1e-12)
    assert statistics.wilks_lambda == pytest.approx(np.linalg.det(within) / np.linalg.det(total))

    scores = X @ statistics.canonical.raw + statistics.canonical.constants
    joint = compute_scatters(np.c_[X, scores], y)[0] / (len(X) - g)
    np.testing.assert_allclose(scores.mean(0), 0, atol=1e-10)
    np.testing.assert_allclose(joint[d:, d:], np.eye(len(eigenvalues)), atol=1e-10)
    np.testing.assert_allclose(
        statistics.canonical.structure, joint[:d, d:] / joint.diagonal()[:d, None] ** 0.5
    )

    pooled = np.linalg.slogdet(within / (len(X) - g))[1]
    m = sum(
        (len(rows) - 1) * (pooled - np.linalg.slogdet(np.atleast_2d(np.cov(rows.T)))[1]) for rows in members
    )
    assert statistics.box_m.m == pytest.approx(m)
    assert statistics.box_m.f_test.p_value == pytest.approx(
        statistics.box_m.chi_square_test.p_value, abs=0.02
    )
    if d == 1:
        assert statistics.wilks_test == pytest.approx(statistics.predictor_tests[0])
        assert statistics.box_m.chi_square_test.p_value == pytest.approx(
            scipy.stats.bartlett(*members).pvalue[0], abs=1e-3
        )


@pytest.mark.parametrize(("scale", "offset"), [([1e-200, 1e120, 1], 0), (1, 1.7e9)])
def test_statistics_are_invariant_to_scale_and_offset(scale, offset):
    X, y = make_classes(0)
    expected, actual = (
        DiscriminantAnalysis().fit(values, y).report().statistics for values in (X, X * scale + offset)
    )
    np.testing.assert_allclose(actual.group_deviations / scale, expected.group_deviations, rtol=1e-4)
    np.testing.assert_allclose(actual.canonical.structure, expected.canonical.structure, atol=1e-4)
    for name in ("eigenvalues", "importances", "predictor_tests"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4, rtol=1e-4)
    assert actual.box_m.m == pytest.approx(expected.box_m.m, rel=1e-4)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("single row", "Box's M is left out: group 3 has 1 of the 4 rows"),
        ("constant in one group", "Box's M is left out: the covariance of group 0 is singular"),
        ("separating", "eigenvalues are left out: x0 separates groups perfectly"),
        ("wide", "eigenvalues are left out: there are too few rows"),
        ("equal means", "no evidence that the groups' means differ"),
    ],
)
def test_undefined_test_is_omitted_with_its_reason(case, reason):
    X, y = make_classes(1, 30, 40 if case == "wide" else 3)
    if case == "single row":
        y[0] = 3
    elif case == "constant in one group":
        X[y == 0, 1] = 5
    elif case == "separating":
        X[:, 0] = y
    elif case == "equal means":
        X, y = np.r_[X, X], np.repeat([0, 1], 30)
    text = " ".join(str(DiscriminantAnalysis().fit(X, y).report(cross_validate=True)).split())
    assert reason in text
    assert not re.search(r"\bnan\b", text)


@both_methods
def test_importances_select_the_petals_in_any_units(method):
    selector = SelectFromModel(DiscriminantAnalysis(method), importance_getter="feature_importances_")
    assert selector.fit(IRIS[0] * [1e-3, 1, 1e3, 1], IRIS[1]).get_support().tolist() == [
        False,
        False,
        True,
        True,
    ]
    assert selector.estimator_.feature_importances_.sum() == pytest.approx(1)


def test_weights_that_sum_to_one_give_the_unweighted_tests():
    X, y = make_classes(4, 61, 5, separation=0.4)
    expected, actual = (
        DiscriminantAnalysis(stepwise=True).fit(X, y, weights).report()
        for weights in (None, np.full(61, 1 / 61))
    )
    np.testing.assert_allclose(actual.steps, expected.steps)
    assert actual.statistics.wilks_test == pytest.approx(expected.statistics.wilks_test)
    assert actual.statistics.box_m.f_test == pytest.approx(expected.statistics.box_m.f_test)


def test_quadratic_importances_count_differences_in_spread():
    X, y = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) % 2
    X[:, 1] *= 1 + 4 * y
    assert DiscriminantAnalysis("quadratic").fit(X, y).feature_importances_[1] > 0.95


def test_report_on_other_rows_is_headed_as_a_test_set():
    X, y = make_classes(2, 90)
    report = DiscriminantAnalysis().fit(X[:60], y[:60]).report(X[60:], y[60:])
    assert report.fitted.table.sum() == 30
    assert "Summary of classification in the test set" in str(report)
    assert "on the fitted rows" not in str(report)


def test_report_and_result_stay_small_with_many_groups():
    X, y = make_classes(3, 3000, 2, 600)
    report = DiscriminantAnalysis().fit(X, y).report(cross_validate=True)
    assert len(str(report).splitlines()) < 250
    assert report.fitted.probabilities.size < 300_000 < 600 * len(report.fitted.rows)
    assert report.fitted.table.sum() == 3000


@pytest.mark.parametrize("method", ["linear", "quadratic"])
@pytest.mark.parametrize("is_standardized", [False, True])
def test_clustered_noise_is_called_separable_by_construction(method, is_standardized):
    X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 2, 3] + 100
    labels = KMeans(3, random_state=0).fit_predict(X / X.std(0) if is_standardized else X)
    assert "separable by construction" in str(DiscriminantAnalysis(method).fit(X, labels).report())


@pytest.mark.parametrize("separation", [2, 4, 20])
def test_normal_groups_are_not_taken_for_clusters(separation):
    y = np.arange(600) % 3
    X = np.random.default_rng(0).normal(size=(600, 2)) + separation * y[:, None]
    assert not DiscriminantAnalysis().fit(X, y).report().has_clustered_groups
