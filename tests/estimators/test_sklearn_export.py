import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import cumulo
from cumulo import KMeans

X = np.random.default_rng(0).normal(size=(300, 3))
CONVERTERS = [
    np.asarray,
    sparse.csr_array,
    lambda X: pd.DataFrame(X, columns=["a", "b", "c"]),
    lambda X: pl.DataFrame(X, schema=["a", "b", "c"]),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("convert", CONVERTERS)
def test_exported_model_predicts_the_same_without_cumulo(convert, dtype, metric):
    values = convert((100 * X).astype(dtype))
    model = KMeans(5, metric=metric, random_state=0).fit(values)
    pickled = pickle.dumps(model.to_sklearn())
    assert b"cumulo" not in pickled
    exported = pickle.loads(pickled)
    np.testing.assert_array_equal(exported.predict(values), model.labels_)
    np.testing.assert_allclose(exported.transform(values), model.transform(values), rtol=1e-3)
    assert exported.get_feature_names_out().tolist() == model.get_feature_names_out().tolist()


def test_exported_model_has_the_fitted_attributes_and_can_be_refitted(tmp_path):
    model = KMeans(4, random_state=0).fit(X.astype(np.float32))
    exported = model.to_sklearn()
    assert type(exported) is cluster.KMeans
    assert (exported.inertia_, exported.n_iter_) == (model.inertia_, model.n_iter_)
    np.testing.assert_array_equal(exported.labels_, model.labels_)
    assert len(clone(exported).fit(X).cluster_centers_) == 4
    cumulo.save(model, tmp_path / "model.json")
    loaded = cumulo.load(tmp_path / "model.json").to_sklearn()
    np.testing.assert_array_equal(loaded.predict(X.astype(np.float32)), model.labels_)


def test_unfitted_model_raises():
    with pytest.raises(NotFittedError):
        KMeans().to_sklearn()
