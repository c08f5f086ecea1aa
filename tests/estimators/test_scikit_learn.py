"""KMeans as a scikit-learn estimator."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cumulo import KMeans

IRIS = load_iris(as_frame=True).data
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "weighted and repeated rows draw different starts"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([KMeans(n_clusters=2)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_has_every_scikit_learn_argument_and_member():
    actual, expected = KMeans(3).fit(IRIS), cluster.KMeans(3).fit(IRIS)
    assert {name for name in dir(expected) if not name.startswith("_")} <= set(dir(actual))
    for name, parameter in inspect.signature(cluster.KMeans).parameters.items():
        assert inspect.signature(KMeans).parameters[name].default == parameter.default


def test_matches_scikit_learn_from_the_same_init():
    start = IRIS.to_numpy()[[0, 60, 120]]
    actual, expected = (make(3, init=start, tol=0).fit(IRIS) for make in (KMeans, cluster.KMeans))
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.transform(IRIS), expected.transform(IRIS))
    assert actual.score(IRIS) == pytest.approx(expected.score(IRIS))
    assert actual.n_iter_ == expected.n_iter_


def test_pipeline_search_clone_pickle_and_frames():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(transform="pandas")
    best = GridSearchCV(clone(pipeline), {"kmeans__n_clusters": [2, 3]}, cv=3).fit(IRIS).best_estimator_
    distances = pickle.loads(pickle.dumps(best)).transform(IRIS)
    assert distances.columns.tolist() == ["kmeans0", "kmeans1", "kmeans2"]
    pd.testing.assert_frame_equal(distances, best.transform(IRIS))


def test_column_names_are_matched_and_reset_by_refit():
    model = KMeans(3).fit(IRIS)
    with pytest.raises(ValueError, match="same order"):
        model.predict(IRIS.iloc[:, ::-1])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(IRIS.to_numpy())
    assert not hasattr(model.fit(IRIS.to_numpy()), "feature_names_in_")


def test_callable_init_with_verbose_output(capsys):
    model = KMeans(3, init=lambda X, k, random_state: X[:k], verbose=1).fit(IRIS)
    assert model.inertia_ == pytest.approx(78.85144)
    assert "inertia 78.851441.\nConverged at" in capsys.readouterr().out
