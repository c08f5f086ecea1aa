"""Stepwise selection, and cross-validation that repeats it in each fold."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from cumulo import DiscriminantAnalysis
from cumulo.discriminant.validation import StratifiedAssigner
from tests.discriminant.samples import both_methods, make_classes, predict_by_refits


def select_naively(X, y):
    """SPSS's rule, with each Wilks' lambda from its own determinants. Returns each step's column and F."""
    residuals, centered = X - np.array([X[y == g].mean(0) for g in np.unique(y)])[y], X - X.mean(0)
    group_count, selected, steps = len(np.unique(y)), [], []

    def compute_lambda(columns):
        within, total = (
            np.linalg.det(rows[:, columns].T @ rows[:, columns]) for rows in (residuals, centered)
        )
        return within / total

    def compute_f(column):
        others = [other for other in selected if other != column]
        ratio = compute_lambda(others) / compute_lambda([*others, column])
        return (ratio - 1) * (len(X) - group_count - len(others)) / (group_count - 1)

    while True:
        weakest = min(selected, key=compute_f, default=None)
        strongest = max(set(range(X.shape[1])) - set(selected), key=compute_f, default=None)
        if len(selected) > 1 and compute_f(weakest) < 2.71:
            steps.append((weakest, compute_f(weakest)))
            selected.remove(weakest)
        elif strongest is not None and (not selected or compute_f(strongest) >= 3.84):
            steps.append((strongest, compute_f(strongest)))
            selected.append(strongest)
        else:
            return steps


def test_iris_steps_match_sas():
    model = DiscriminantAnalysis(stepwise=True).fit(*load_iris(return_X_y=True))
    steps = model.report().steps
    assert model.selected_columns_ == ["x2", "x1", "x3", "x0"]
    assert [round(step.f, 2) for step in steps] == [1180.16, 43.04, 34.57, 4.72]
    assert [step.wilks_lambda for step in steps] == pytest.approx(
        [0.05862828, 0.03688411, 0.02497554, 0.02343863]
    )


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(2, 4))
def test_steps_match_naive_selection(seed, d, g):
    X, y = make_classes(seed, 71, d, g, separation=0.5)
    X = X @ np.random.default_rng(seed).normal(size=(d, d))
    steps = DiscriminantAnalysis(stepwise=True).fit(X, y).report().steps
    np.testing.assert_allclose([(step.column, step.f) for step in steps], select_naively(X, y), rtol=1e-5)


def test_redundant_column_is_removed():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    parts = rng.normal(size=(400, 2)) + 2 * y[:, None]
    X = np.c_[parts, parts.sum(1) + 0.7 * rng.normal(size=400)]
    model = DiscriminantAnalysis(stepwise=True).fit(X, y)
    steps = model.report().steps
    assert [(step.column, step.entered) for step in (steps[0], steps[-1])] == [(2, True), (2, False)]
    np.testing.assert_allclose([(step.column, step.f) for step in steps], select_naively(X, y), rtol=1e-5)
    assert model.set_aside_ == {"x2": "not selected"}


@both_methods
def test_rule_equals_a_fit_to_the_selected_columns(method):
    X, y = make_classes(1, 60, 3)
    X = np.c_[np.ones(60), np.random.default_rng(0).normal(size=(60, 70)), X, X[:, 0] * 2]
    model = DiscriminantAnalysis(method, stepwise=True).fit(X, y)
    columns = sorted(model.model_.selected)
    assert len({71, 74} & set(columns)) == 1
    expected = DiscriminantAnalysis(method).fit(X[:, columns], y).predict_proba(X[:, columns])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    reduced = DiscriminantAnalysis.from_model(model.model_.drop_unselected_columns())
    np.testing.assert_allclose(reduced.predict_proba(X[:, columns]), expected, atol=1e-9)


@pytest.mark.parametrize("hidden", [False, True])
def test_perfect_separator_is_selected(hidden):
    X, y = make_classes(2, 90, 4, separation=0.5)
    model = DiscriminantAnalysis(stepwise=True).fit(np.c_[X, 3 * y + hidden * X[:, 0]], y)
    assert model.report(cross_validate=True).held_out.accuracy == 1


@pytest.mark.parametrize(("n", "d"), [(100, 300), (400, 200)])
def test_held_out_accuracy_on_noise_is_chance(n, d):
    X, y = np.random.default_rng(0).normal(size=(n, d)), np.arange(n) % 2
    report = DiscriminantAnalysis(stepwise=True).fit(X, y).report(cross_validate=True)
    assert report.fitted.accuracy > 0.62
    assert report.held_out.accuracy == pytest.approx(0.5, abs=1.2 / n**0.5)
    assert "10-fold" in str(report)


def test_folds_equal_refits():
    X, y = make_classes(3, 80, 12, separation=0.4)
    validation = DiscriminantAnalysis(stepwise=True).fit(X, y).report(cross_validate=True).cross_validation
    folds, predicted = validation.predictor.folds, np.empty(80)
    for fold in range(10):
        refit = DiscriminantAnalysis(stepwise=True).fit(X[folds != fold], y[folds != fold])
        predicted[folds == fold] = refit.predict(X[folds == fold])
    assert np.bincount(folds).tolist() == [8] * 10
    assert validation.result.rows.tolist() == np.flatnonzero(predicted != y).tolist()


def test_leave_one_out_repeats_the_selection():
    X, y = make_classes(4, 24, 8, separation=0.5)
    model = DiscriminantAnalysis(stepwise=True).fit(X, y)
    np.testing.assert_allclose(
        model.leave_one_out_proba(), predict_by_refits(model, X, y, np.ones(24)), atol=1e-8
    )


def test_split_is_stratified_and_independent_of_chunking():
    groups = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100, 30, 1]))
    whole, chunked = (StratifiedAssigner.from_test_fraction(np.bincount(groups), 0.3, 0) for _ in range(2))
    subsets = whole.assign_next(groups)
    assert np.bincount(groups, subsets).tolist() == [30, 9, 0]
    assert (
        np.concatenate([chunked.assign_next(part) for part in np.array_split(groups, 7)]).tolist()
        == subsets.tolist()
    )
