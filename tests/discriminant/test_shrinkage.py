"""Data with more columns than its rows can estimate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.covariance import oas
from sklearn.datasets import load_digits

from cumulo import DiscriminantAnalysis
from tests.discriminant.samples import METHODS, both_methods, make_classes, predict_by_refits


def make_wide(seed, n, d, shifted_count):
    y = np.arange(n) % 2
    X = np.random.default_rng(seed).normal(size=(n, d))
    X[:, -shifted_count:] += 4 * y[:, None]
    return X, y


@pytest.mark.parametrize(
    ("method", "n", "d", "shifted_count"),
    [("linear", 40, 100, 20), ("quadratic", 40, 100, 20), ("quadratic", 8, 6, 6)],
)
def test_wide_data_classifies_new_rows(method, n, d, shifted_count):
    model = DiscriminantAnalysis(method).fit(*make_wide(0, n, d, shifted_count))
    assert model.score(*make_wide(1, 200, d, shifted_count)) == 1
    assert model.set_aside_ == {}
    report = str(model.report())
    assert "Shrinkage" in report
    assert " nan" not in report


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(3, 6), st.integers(16, 30), st.sampled_from(METHODS))
def test_result_is_invariant_to_column_order_units_and_duplicates(seed, group_size, d, method):
    X, y = make_classes(seed, 3 * group_size, d, separation=0.3)
    rng = np.random.default_rng(seed)
    X[:, :8] += 2 * rng.normal(size=(len(X), 1))
    X[:, 9] = X[:, 10] + X[:, 11]
    new, order, units = rng.normal(size=(20, d)), rng.permutation(d), 10.0 ** rng.integers(-9, 9, d)
    expected = DiscriminantAnalysis(method).fit(X, y).predict_proba(new)
    permuted = DiscriminantAnalysis(method).fit(X[:, order] * units, y)
    np.testing.assert_allclose(permuted.predict_proba(new[:, order] * units), expected, atol=1e-8)
    weights = rng.integers(1, 9, len(X))
    np.testing.assert_allclose(
        DiscriminantAnalysis(method).fit(X.repeat(weights, 0), y.repeat(weights)).predict_proba(new),
        DiscriminantAnalysis(method).fit(X, y, weights).predict_proba(new),
        atol=1e-8,
    )


def test_quadratic_method_shrinks_a_group_of_few_distinct_rows():
    X, y = make_wide(0, 200, 10, 10)
    X[y == 1] = X[y == 1][np.arange(100) % 5]
    model = DiscriminantAnalysis("quadratic").fit(X, y)
    assert model.shrinkage_ > 0
    assert model.score(*make_wide(1, 200, 10, 10)) == 1


def test_intensity_matches_scikit_learns_oas():
    X, y = make_classes(0, 20, 30, 2)
    X += np.random.default_rng(1).normal(size=(20, 1))
    # 18 uncentred rows with the within-group correlations, which have 18 degrees of freedom.
    residuals = X - np.array([X[y == group].mean(0) for group in (0, 1)])[y]
    _, singular_values, axes = np.linalg.svd(
        residuals / np.linalg.norm(residuals, axis=0), full_matrices=False
    )
    _, expected = oas(singular_values[:18, None] * axes[:18], assume_centered=True)
    assert 0 < expected < 1
    assert DiscriminantAnalysis().fit(X, y).shrinkage_ == pytest.approx(expected)


def test_full_rank_data_is_not_shrunk():
    X, y = make_classes(0, 12, 9)
    assert DiscriminantAnalysis().fit(X, y).shrinkage_ == 0
    assert DiscriminantAnalysis().fit(X[1:], y[1:]).shrinkage_ > 0


@both_methods
@pytest.mark.filterwarnings("ignore:Set aside")
def test_five_digits_of_each_class_classify_the_rest(method):
    X, y = load_digits(return_X_y=True)
    assert DiscriminantAnalysis(method).fit(X[:50], y[:50]).score(X[50:], y[50:]) > 0.72


@both_methods
@pytest.mark.filterwarnings("ignore:Set aside")
def test_constant_and_separating_columns_are_recognized(method):
    X, y = make_classes(1, 15, 30, separation=0)
    model = DiscriminantAnalysis(method).fit(np.c_[X, np.full(15, 3.3), y], y)
    assert model.set_aside_ == {"x30": "constant"}
    assert model.report(cross_validate=True).held_out.accuracy == 1


@both_methods
@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("group_size", [4, 5])
def test_binary_column_that_separates_by_chance_does_not_decide(method, group_size):
    rng, (X, y), (new, expected) = (
        np.random.default_rng(0),
        make_wide(0, 2 * group_size, 100, 20),
        make_wide(1, 200, 100, 20),
    )
    model = DiscriminantAnalysis(method).fit(np.c_[X, y, rng.integers(0, 2, (len(y), 59))], y)
    assert model.score(np.c_[new, rng.integers(0, 2, (200, 60))], expected) == 1
    assert "Separates groups perfectly" not in str(model.report())


@both_methods
@pytest.mark.parametrize(("d", "scale"), [(12, 1), (30, 1), (30, 1e200)])
def test_leave_one_out_equals_refits(method, d, scale):
    X, y = make_classes(2, 15, d, separation=0.3)
    model = DiscriminantAnalysis(method).fit(X * scale, y)
    np.testing.assert_allclose(
        model.leave_one_out_proba(), predict_by_refits(model, X, y, np.ones(15)), atol=1e-8
    )
