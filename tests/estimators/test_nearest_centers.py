"""`KMeans.find_nearest_centers` on each kind of input."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from cumulo import InputError, KMeans
from cumulo.core import rows
from tests import oracle

X = np.random.default_rng(0).normal(size=(400, 6))


@pytest.fixture(scope="module", params=["euclidean", "cosine"])
def model(request):
    return KMeans(20, init=X[:20], max_iter=2, metric=request.param).fit(X)


@pytest.mark.parametrize("n_nearest", [1, 3, 20])
@pytest.mark.parametrize("kind", ["array", "one row", "sparse", "file", "dask"])
def test_result_matches_a_sort_of_all_distances(model, kind, n_nearest, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_MAX_DISTANCES", 0)  # so that the default method merges chunks of centres
    np.save(tmp_path / "X.npy", X)
    inputs = {"array": X, "one row": X[:1], "sparse": sparse.csr_array(X), "file": tmp_path / "X.npy"}
    distances, indices = map(
        np.asarray, model.find_nearest_centers(inputs.get(kind, da.from_array(X, (150, 6))), n_nearest)
    )
    values = X / np.linalg.norm(X, axis=1, keepdims=True) if model.metric == "cosine" else X
    expected = oracle.compute_squared_distances(values, model.cluster_centers_)[: len(indices)] ** 0.5
    assert indices.dtype == np.int32
    np.testing.assert_array_equal(indices, expected.argsort(1, kind="stable")[:, :n_nearest])
    np.testing.assert_allclose(distances, np.sort(expected, 1)[:, :n_nearest], rtol=1e-10)


@pytest.mark.parametrize(
    ("n_nearest", "message"), [(0, "integer >= 1"), (1.5, "integer >= 1"), (21, "<= n_clusters=20")]
)
def test_invalid_n_nearest_raises(model, n_nearest, message):
    with pytest.raises(InputError, match=f"n_nearest must be .*{message}"):
        model.find_nearest_centers(X, n_nearest)
