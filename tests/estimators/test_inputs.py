"""Array types other than NumPy's."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from cumulo import InputError, KMeans

X = np.random.default_rng(0).normal(size=(1000, 200))


class HostArray:
    """Like a JAX array on the CPU: the type has the CUDA interface, but the instance does not."""

    def __init__(self, values):
        self._values, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values, dtype)

    @property
    def __cuda_array_interface__(self):
        raise AttributeError("only defined for GPU buffers")


def test_host_array_of_a_gpu_library_is_fitted_on_the_cpu():
    model = KMeans(3, init=HostArray(X[:3])).fit(HostArray(X))
    np.testing.assert_array_equal(model.predict(HostArray(X)), KMeans(3, init=X[:3]).fit(X).labels_)


@pytest.mark.parametrize("convert", [sparse.coo_matrix, sparse.dia_array, pd.DataFrame, HostArray, tuple])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_callable_init_can_index_any_input(convert):
    values = X[:30, :4]
    model = KMeans(3, init=lambda X, k, random_state: X[np.arange(k)], effort=0, n_init=1).fit(
        convert(values)
    )
    np.testing.assert_array_equal(model.labels_, KMeans(3, init=values[:3]).fit(values).labels_)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({}, pa.array(X.tolist())),
        ({}, pd.Series(list(X))),
        ({}, [["x" * 10**6, "y"]] * 9),
        ({"n_clusters": list(range(10**5))}, X),
        ({"init": "x" * 10**6}, X),
    ],
    ids=["arrow", "series", "text", "n_clusters", "init"],
)
def test_error_messages_stay_short(options, values):
    with pytest.raises(InputError) as error:
        KMeans(**options).fit(values)
    assert len(str(error.value)) < 2000
    assert error.value.__cause__ is None
