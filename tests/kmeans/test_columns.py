import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from cumulo import InputError, KMeans, history


def make_wide_rows(n_columns):
    rng = np.random.default_rng(0)
    columns = rng.choice(n_columns, 200, replace=False)[rng.integers(200, size=3000)]
    return sparse.csr_array((rng.random(3000), columns, np.arange(301) * 10), (300, n_columns))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_fit_matches_dense_from_centers_with_other_columns(metric):
    matrix = make_wide_rows(4000)
    init = matrix[:12].toarray().reshape(4, 3, -1).mean(1)
    init[:, :50] += np.random.default_rng(1).random((4, 50)) / 100
    actual, expected = (KMeans(4, init=init, metric=metric).fit(X) for X in (matrix, matrix.toarray()))
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-14)
    assert actual.n_iter_ == expected.n_iter_


def test_history_of_wide_sparse_rows_has_all_columns():
    matrix = make_wide_rows(2000)
    np.testing.assert_array_equal(history(matrix, 3, init="first").centers[0], matrix[:3].toarray())


def test_memory_is_the_result_plus_the_occupied_columns():
    matrix = make_wide_rows(2**20)
    KMeans(3, random_state=0).fit(make_wide_rows(4000))
    tracemalloc.start()
    model = KMeans(3, random_state=0).fit(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * model.cluster_centers_.nbytes


def test_non_finite_error_names_the_input_column():
    matrix = sparse.csr_array(([1.0, np.nan], ([0, 1], [7, 4321])), (2, 600_000))
    with pytest.raises(InputError, match="row 1, column 4321"):
        KMeans(2).fit(matrix)
