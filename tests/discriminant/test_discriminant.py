"""The fitted rule against published examples, R, and a naive version."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.utils.estimator_checks import check_estimator

from cumulo import DiscriminantAnalysis, InputError, load, save
from cumulo.discriminant.assessment import assess_classifier
from cumulo.discriminant.fit import DiscriminantOptions, fit_discriminant
from cumulo.discriminant.validation import compute_held_out_probabilities
from cumulo.kernels.jit.threads import use_threads
from cumulo.persistence.discriminant import deserialize_classifier
from tests.chunked_rows import ChunkedRows
from tests.discriminant.samples import METHODS, both_methods, make_classes, predict_by_refits


def compute_naive_distances(X, y, method, points, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    members = [(X[y == group], weights[y == group]) for group in np.unique(y)]
    means = [np.average(x, 0, w) for x, w in members]
    scatters = [(x - mean).T * w @ (x - mean) for (x, w), mean in zip(members, means, strict=True)]
    degrees_of_freedom = [w.sum() - 1 for _, w in members]
    columns = []
    for mean, scatter, divisor in zip(means, scatters, degrees_of_freedom, strict=True):
        covariance = sum(scatters) / sum(degrees_of_freedom) if method == "linear" else scatter / divisor
        squared = (np.linalg.solve(covariance, (points - mean).T).T * (points - mean)).sum(1)
        columns.append(squared + (method == "quadratic") * np.linalg.slogdet(covariance)[1])
    return np.array(columns).T


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 30), st.integers(2, 6), st.sampled_from(METHODS), st.booleans())
def test_distances_match_naive_oracle(seed, d, g, method, weighted):
    X, y = make_classes(seed, g * (2 * d + 3) + seed * (seed % 4), d, g, separation=0.5)
    X = X.astype([np.float64, np.float32][seed % 2])
    weights = 1 + np.random.default_rng(seed).exponential(size=len(X)) if weighted else None
    model = DiscriminantAnalysis(method).fit(X, y, weights)
    expected = compute_naive_distances(X.astype(float), y, method, X.astype(float), weights)
    np.testing.assert_allclose(model.squared_distances(X), expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), softmax(-expected / 2, 1), atol=1e-9)
    np.testing.assert_allclose(softmax(model.group_scores(X), 1), model.predict_proba(X), atol=1e-9)
    assert (model.predict(X) == expected.argmin(1)).all()


def test_one_variable_example_matches_reference():
    model = DiscriminantAnalysis().fit([[2], [2.01], [1.99], [3], [2.99], [3.01]], list("aaabbb"))
    np.testing.assert_allclose(model.intercept_, [-20000, -45000])
    np.testing.assert_allclose(model.coef_, [[20000], [30000]])
    np.testing.assert_allclose(model.group_distances_, [[0, 10000], [10000, 0]])
    assert model.boundaries()[0].thresholds == pytest.approx((2.5,))
    np.testing.assert_allclose(model.decision_function([[2.5], [3]]), [0, 5000], atol=1e-6)
    assert "x0 = 2.5: a below it, b above it" in str(model.report())


def test_salmon_matches_minitab():
    table = pd.read_csv("examples/data/salmon.csv")
    model = DiscriminantAnalysis().fit(table[["Freshwater", "Marine"]], table["Origin"])
    result, (boundary,) = model.report().fitted, model.boundaries()
    assert result.table.tolist() == [[44, 1], [6, 49]]
    assert round(model.group_distances_[0, 1], 5) == 8.29187
    assert model.intercept_.round(2).tolist() == [-100.68, -95.14]
    assert model.coef_.round(2).tolist() == [[0.37, 0.38], [0.50, 0.33]]
    assert np.round([boundary.constant, *boundary.linear], 5).tolist() == [-5.54120, -0.12839, 0.05194]
    rounded_scores = table[["Freshwater", "Marine"]].to_numpy() @ model.coef_.round(
        2
    ).T + model.intercept_.round(2)
    assert (model.classes_[rounded_scores.argmax(1)] == table["Origin"]).sum() == 90
    assert (result.rows + 1).tolist() == [1, 2, 12, 13, 30, 32, 71]
    to_alaska = [3.544, 8.1131, 4.7470, 4.7470, 3.230, 2.271, 2.045]
    to_canada = [2.960, 0.2729, 0.7270, 0.7270, 1.429, 1.985, 7.849]
    np.testing.assert_allclose(result.squared_distances.T, [to_alaska, to_canada], atol=5e-4)
    assert result.probabilities[:, 0].round(3).tolist() == [0.428, 0.019, 0.118, 0.118, 0.289, 0.464, 0.948]


def test_three_classes_match_reference():
    table = pd.read_csv("examples/data/three_classes.csv")
    model = DiscriminantAnalysis().fit(table[["x1", "x2"]].to_numpy(), table["clase"])
    assert model.group_distances_[[0, 0, 1], [1, 2, 2]].round(5).tolist() == [68.38708, 98.27189, 37.05985]
    assert model.intercept_.round(5).tolist() == [-157.76633, -277.81726, -375.77589]
    assert model.coef_.T.round(5).tolist() == [[19.31982, 19.56447, 27.56154], [10.53692, 18.17647, 18.17415]]
    assert model.predict([[16.1, 17.4]]).tolist() == ["w3"]


def test_posteriors_match_r(data):
    runs = json.loads((data / "reference/r_reference.json").read_text())["discriminant"]
    assert len(runs) == 12
    for name, run in runs.items():
        source, method, _ = name.split("_", 2)
        table = pd.read_csv(data / f"reference/{source}.csv")
        X, y = (
            table.select_dtypes("number").drop(columns="index", errors="ignore"),
            table.select_dtypes(exclude="number").sum(axis=1),
        )
        model = DiscriminantAnalysis(METHODS[method == "qda"], priors=run["priors"]).fit(X, y)
        report = model.report(cross_validate=True)
        assert model.classes_.tolist() == run["groups"]
        np.testing.assert_allclose(model.predict_proba(X), run["posterior"], rtol=0, atol=1e-10, err_msg=name)
        np.testing.assert_allclose(
            model.leave_one_out_proba(), run["cv_posterior"], rtol=0, atol=1e-10, err_msg=name
        )
        assert (report.fitted.rows + 1).tolist() == np.ravel(run["misclassified"]).tolist()
        assert (report.held_out.rows + 1).tolist() == np.ravel(run["cv_misclassified"]).tolist()


@both_methods
@pytest.mark.parametrize("kind", ["plain", "repeats", "fractions", "outlier"])
def test_leave_one_out_equals_refits(method, kind):
    X, y = make_classes(1, 36)
    rng = np.random.default_rng(0)
    weights = {"repeats": rng.integers(0, 4, 36), "fractions": rng.random(36) / 36}.get(kind, np.ones(36))
    X[0, 0] += 1e7 * (kind == "outlier")
    model = DiscriminantAnalysis(method, priors=[0.5, 0.3, 0.2]).fit(X, y, weights)
    expected = predict_by_refits(model, X, y, weights)
    np.testing.assert_allclose(model.leave_one_out_proba(), expected, atol=1e-8)
    held_out = model.report(cross_validate=True).held_out
    assert held_out.rows.tolist() == np.flatnonzero((expected.argmax(1) != y) & (weights > 0)).tolist()
    assert held_out.table.sum() == pytest.approx(weights.sum())


@pytest.mark.filterwarnings("ignore:Set aside")
def test_leave_one_out_refits_only_nonzero_row_of_column():
    X, y = make_classes(2, 30)
    X = np.c_[X, np.arange(30) == 7]
    model = DiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(
        model.leave_one_out_proba(), predict_by_refits(model, X, y, np.ones(30)), atol=1e-8
    )


def test_leave_one_out_misclassifies_a_group_of_one():
    X, y = make_classes(3, 30, g=2)
    y[0] = 2
    probabilities = DiscriminantAnalysis().fit(X, y).leave_one_out_proba()
    np.testing.assert_allclose(
        probabilities[0], [*DiscriminantAnalysis().fit(X[1:], y[1:]).predict_proba(X[:1])[0], 0]
    )


@both_methods
@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-3, 0), ([1e-9, 1, 1e9], 0), (1e200, 0), ([1e-200, 1e120, 1], 0), (1, 1.7e9)]
)
def test_results_are_invariant_to_scale_and_offset(method, scale, offset):
    X, y = make_classes(4, 300)
    transformed = X * scale + offset
    reference, model = (
        DiscriminantAnalysis(method).fit(X, y),
        DiscriminantAnalysis(method).fit(transformed, y),
    )
    np.testing.assert_allclose(model.predict_proba(transformed), reference.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(model.leave_one_out_proba(), reference.leave_one_out_proba(), atol=1e-5)
    np.testing.assert_allclose(model.transform(transformed), reference.transform(X), atol=1e-5)
    assert (model.decision_function(transformed).argmax(1) == reference.predict(X)).all()


def test_quadratic_method_fits_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    assert DiscriminantAnalysis("quadratic").fit(X, y).score(X, y) == pytest.approx(0.975, abs=0.002)


@both_methods
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_and_collinear_columns_are_set_aside(method, dtype):
    X, y = make_classes(5, 200)
    rounded = np.where(np.arange(200) % 2, 0.1 + 0.2, 0.3)
    wide = np.c_[np.full(200, 3.3), X, X.sum(1), rounded].astype(dtype)
    frame = pd.DataFrame(wide, columns=["same", "a", "b", "c", "sum", "rounded"])
    with pytest.warns(UserWarning, match="'same'.*'sum'"):
        model = DiscriminantAnalysis(method).fit(frame, y)
    assert model.set_aside_ == {"same": "constant", "sum": "collinear", "rounded": "constant"}
    assert "Set aside (constant): same, rounded" in str(model.report())
    reference = DiscriminantAnalysis(method).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(frame), reference.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(model.leave_one_out_proba(), reference.leave_one_out_proba(), atol=1e-5)


@both_methods
@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("kind", ["class", "tiny", "uneven", "hidden", "twice"])
def test_a_perfect_separator_is_used(method, kind):
    y = np.arange(300) % 3
    noise = np.random.default_rng(6).normal(size=300)
    columns = {
        "class": [y],
        "tiny": [1e-12 * y + 1e-6],
        "uneven": [np.array([0, 1, 1e6])[y]],
        "hidden": [50 * noise + y],
        "twice": [y, 0.1 * y + 7],
    }[kind]
    X = np.column_stack([noise, *columns])
    model = DiscriminantAnalysis(method).fit(X, y)
    report = model.report(cross_validate=True)
    assert model.score(X, y) == report.held_out.accuracy == 1
    assert model.set_aside_ == ({"x2": "collinear"} if kind == "twice" else {})
    assert "Separates groups perfectly" in str(report)


def test_quadratic_method_uses_a_column_that_is_constant_in_one_group():
    X, y = make_classes(7, 200, g=2, separation=0)
    X[y == 0, 1] = 0
    model = DiscriminantAnalysis("quadratic").fit(X, y)
    assert model.score(X, y) > 0.98
    assert "No variation of its own within 0: x1" in str(model.report())
    np.testing.assert_allclose(
        model.leave_one_out_proba(), predict_by_refits(model, X, y, np.ones(200)), atol=1e-4
    )


@both_methods
def test_weights_equal_repeated_rows(method):
    X, y = make_classes(9, 90)
    weights = np.arange(90) % 4
    model = DiscriminantAnalysis(method, priors="proportional")
    repeated = model.fit(X.repeat(weights, 0), y.repeat(weights)).group_scores(X)
    np.testing.assert_allclose(model.fit(X, y, weights).group_scores(X), repeated)
    reference = model.fit(X, y).group_scores(X)
    np.testing.assert_allclose(model.fit(X, y, np.full(90, 1 / 90)).group_scores(X), reference)


@both_methods
def test_results_are_invariant_to_blocks_sparsity_and_threads(method):
    X, y = make_classes(10, 20_000, 9)
    X, y = X[y.argsort()] + 1e6, np.sort(y)
    weights = np.where(np.arange(len(X)) < 3000, 0, 1 + np.arange(len(X)) % 3)
    with use_threads(1):
        single_thread = DiscriminantAnalysis(method).fit(X, y, weights)
    with use_threads(3):
        assert (
            DiscriminantAnalysis(method).fit(X, y, weights).predict_proba(X) == single_thread.predict_proba(X)
        ).all()
    sparse_model = DiscriminantAnalysis(method).fit(sparse.csr_array(X), y, weights)
    np.testing.assert_allclose(
        sparse_model.predict_proba(sparse.csr_array(X)), single_thread.predict_proba(X), atol=1e-8
    )

    rows = ChunkedRows(X, weights, y, size=2500)
    model, moments = fit_discriminant(rows, DiscriminantOptions(method), "abc", for_statistics=True)
    assert rows.pass_count == 1
    expected = single_thread.report(cross_validate=True)
    actual = assess_classifier(rows, model, moments, cross_validate=True)
    np.testing.assert_allclose(
        compute_held_out_probabilities(rows, model), single_thread.leave_one_out_proba(), atol=1e-8
    )
    for name, array in vars(expected.held_out).items():
        np.testing.assert_allclose(getattr(actual.held_out, name), array, atol=1e-7)
    np.testing.assert_allclose(actual.statistics.group_deviations, expected.statistics.group_deviations)
    assert actual.statistics.box_m.m == pytest.approx(expected.statistics.box_m.m)


def test_canonical_variates_match_r():
    X, y = load_iris(return_X_y=True)
    variates = DiscriminantAnalysis().fit(X, y).transform(X)
    within = variates - np.array([variates[y == group].mean(0) for group in range(3)])[y]
    np.testing.assert_allclose(within.T @ within / 147, np.eye(2), atol=1e-10)
    np.testing.assert_allclose(np.abs(variates[0]), [8.0617998, 0.3004206], atol=1e-6)


@both_methods
def test_boundaries_are_the_log_odds(method):
    X, y = make_classes(11)
    model = DiscriminantAnalysis(method, priors=[5, 3, 2]).fit(X, y)
    logs = model.predict_log_proba(X)
    for first, second, constant, linear, quadratic, _ in model.boundaries():
        curve = 0 if quadratic is None else (X @ quadratic * X).sum(1)
        np.testing.assert_allclose(constant + X @ linear + curve, logs[:, first] - logs[:, second], atol=1e-9)
    single = DiscriminantAnalysis(method, priors=[3, 2]).fit(X[y < 2, :1], y[y < 2])
    thresholds = single.boundaries()[0].thresholds
    assert len(thresholds) == 1 + (method == "quadratic")
    np.testing.assert_allclose(single.predict_proba(np.c_[list(thresholds)]), 0.5)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, [0] * 8, "only one class"),
        ({}, range(8), "just one row"),
        ({"priors": [-1, 2]}, [0, 1] * 4, "negative.*'0' is -1"),
        ({"priors": [0.2, 0.3, 0.5]}, [0, 1] * 4, "2 numbers.*length is 3"),
        ({"priors": [0, 0]}, [0, 1] * 4, "all be zero"),
        ({"priors": "even"}, [0, 1] * 4, "'proportional'"),
        ({"method": "cubic"}, [0, 1] * 4, "'linear' or 'quadratic'"),
        ({"method": "quadratic"}, list("aaabbbcd"), "'c' is too small.*1 of the 2 rows"),
        ({"method": "quadratic"}, list("aaaaabbb"), "'b' is too small.*3 of the 4 rows"),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_errors_name_the_cause(options, y, message):
    with pytest.raises(InputError, match=message):
        DiscriminantAnalysis(**options).fit(make_classes(12, 8)[0], list(y))


@both_methods
@pytest.mark.parametrize("stepwise", [False, True])
def test_all_constant_columns_raise(method, stepwise):
    with pytest.raises(InputError, match="Every column is constant"):
        DiscriminantAnalysis(method, stepwise=stepwise).fit(np.full((8, 2), 3.3), [0, 1] * 4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_error_names_row_and_column(value):
    X, y = make_classes(13, 300, 30)
    model = DiscriminantAnalysis().fit(X, y)
    X[205, 2] = value
    for call in (model.predict, model.transform, lambda X: DiscriminantAnalysis().fit(X, y)):
        with pytest.raises(InputError, match=r"(?i)row 205.*column 2"):
            call(X)


def test_report_rejects_modified_or_missing_training_rows():
    X, y = make_classes(14)
    model = DiscriminantAnalysis().fit(X, y)
    expected, saved = str(model.report()), pickle.dumps(model)
    assert X[0].tobytes() not in saved
    assert str(pickle.loads(saved).report(X, y)) == expected
    with pytest.raises(InputError, match=r"report\(X, y\)"):
        pickle.loads(saved).report()
    with pytest.raises(InputError, match="rows that were fitted"):
        model.report(X[1:], y[1:], cross_validate=True)
    X *= 2
    with pytest.raises(InputError, match="changed"):
        model.report()


@both_methods
def test_model_round_trips_json_and_rejects_invalid_fields(method, tmp_path):
    X, y = make_classes(15)
    model = DiscriminantAnalysis(method).fit(X, y)
    save(model, tmp_path / "rule.json")
    assert (load(tmp_path / "rule.json").predict_proba(X) == model.predict_proba(X)).all()
    record = json.loads((tmp_path / "rule.json").read_text())["model"]
    for name in record["rule"]:
        for invalid in ([[1, 2], 3], 0):
            with pytest.raises((ValueError, TypeError, LookupError)):
                deserialize_classifier(record | {"rule": record["rule"] | {name: invalid}})


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int64", "float32", "datetime64[D]", "datetime64[ns]", "U1", "object"]
)
def test_saved_classes_keep_their_type(dtype, tmp_path):
    X, y = make_classes(16, g=2, separation=20)
    y = y.astype(str).astype(dtype) if dtype == "object" else y.astype(dtype)
    save(DiscriminantAnalysis().fit(X, y), tmp_path / "rule.json")
    predicted = load(tmp_path / "rule.json").predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).all()


@both_methods
def test_class_without_weight_has_probability_zero(method, tmp_path):
    X, y = make_classes(17, 90)
    model = DiscriminantAnalysis(method).fit(X, y, y != 1)
    expected = DiscriminantAnalysis(method).fit(X[y != 1], y[y != 1]).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), np.insert(expected, 1, 0, axis=1), atol=1e-12)
    assert " nan" not in str(model.report(cross_validate=True))
    save(model, tmp_path / "rule.json")
    assert (load(tmp_path / "rule.json").predict(X) == model.predict(X)).all()


@both_methods
def test_bagging_tolerates_samples_that_lack_a_class(method):
    X, y = make_classes(18, 60, 2, separation=10)
    kept = (y < 2) | (np.cumsum(y == 2) <= 3)
    bagged = BaggingClassifier(DiscriminantAnalysis(method), 15, max_samples=0.3, random_state=0)
    bagged.fit(X[kept], y[kept])
    assert {0, 1} <= {member.model_.counts[2] for member in bagged.estimators_}
    assert bagged.score(X[y < 2], y[y < 2]) == 1


@both_methods
@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks(method):
    results = check_estimator(DiscriminantAnalysis(method), on_fail=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {
        name: error for name, error in failures.items() if "too small" not in f"{error}{error.__cause__}"
    } == {}


def test_priors_by_name_ignore_their_order(tmp_path):
    pandas = pytest.importorskip("pandas")
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.repeat(["a", "b"], [10, 30])
    by_frequency = pandas.Series(y).value_counts(normalize=True)
    for priors in (by_frequency, {"b": 3, "a": 1}, pandas.Series([1, 3])):
        model = DiscriminantAnalysis(priors=priors).fit(X, y)
        save(model, tmp_path / "rule.json")
        refitted = load(tmp_path / "rule.json").fit(X, y)
        assert model.priors_.tolist() == refitted.priors_.tolist() == pytest.approx([0.25, 0.75])
    for priors in ({"a": 1, "c": 3}, pandas.Series({"b": 3, "c": 1})):
        with pytest.raises(InputError, match="name each group once"):
            DiscriminantAnalysis(priors=priors).fit(X, y)


def test_masked_classes_raise():
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3
    with pytest.raises(InputError, match="masked"):
        DiscriminantAnalysis().fit(X, np.ma.masked_equal(y, 2))


def test_dask_classes_match_a_rule_whose_groups_are_not_sorted():
    dask_array = pytest.importorskip("dask.array")
    groups = np.arange(60) % 3
    X, names = (
        np.random.default_rng(0).normal(size=(60, 2)) + 20 * groups[:, None],
        np.array(["2", "10", "30"]),
    )
    model = DiscriminantAnalysis.from_model(DiscriminantAnalysis().fit(X, groups).model_, names)
    report = model.report(dask_array.from_array(X, (30, 2)), dask_array.from_array(names[groups], 30))
    assert report.fitted.accuracy == 1
