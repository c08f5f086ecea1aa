import inspect

import numpy as np
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import load_digits

import cumulo
from cumulo import InputError, KMeans, MiniBatchKMeans

X = load_digits().data[:600]


def test_has_every_scikit_learn_argument_and_member():
    actual, expected = MiniBatchKMeans(3).fit(X), cluster.MiniBatchKMeans(3).fit(X)
    assert {name for name in dir(expected) if not name.startswith("_")} <= set(dir(actual))
    for name, parameter in inspect.signature(cluster.MiniBatchKMeans).parameters.items():
        assert inspect.signature(MiniBatchKMeans).parameters[name].default == parameter.default


def test_fit_is_the_exact_fit_and_beats_scikit_learn():
    options = {"batch_size": 50, "init_size": 100, "n_init": 2, "reassignment_ratio": 0, "random_state": 0}
    model = clone(MiniBatchKMeans(10, **options)).fit(X)
    expected = KMeans(10, n_init=2, random_state=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ < cluster.MiniBatchKMeans(10, **options).fit(X).inertia_


def test_partial_fit_counts_steps_and_survives_saving(tmp_path):
    model = MiniBatchKMeans(4, batch_size=7, random_state=0)
    for batch in np.split(X, 3):
        model.partial_fit(batch)
    cumulo.save(model, tmp_path / "model.json")
    loaded = cumulo.load(tmp_path / "model.json").partial_fit(X[:5])
    assert (type(loaded), loaded.batch_size, loaded.n_steps_) == (MiniBatchKMeans, 7, 4)
    np.testing.assert_array_equal(loaded.cluster_centers_, model.partial_fit(X[:5]).cluster_centers_)


@pytest.mark.parametrize(
    "name", ["batch_size", "init_size", "max_no_improvement", "reassignment_ratio", "tol"]
)
def test_invalid_option_raises(name):
    with pytest.raises(InputError, match=name):
        MiniBatchKMeans(**{name: -1}).fit(X)
