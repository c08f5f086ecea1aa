import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulo.tables.preprocessing.scaling import Scaling
from cumulo.tables.preprocessing.statistics import compute_moments, merge_moments


@given(
    st.sampled_from([1e-200, 1.0, 1e200]),
    st.sampled_from([0, 1e6]),
    st.booleans(),
    st.lists(st.integers(1, 59), max_size=5, unique=True),
)
def test_merged_moments_match_numpy_on_repeated_rows(unit, offset, is_weighted, boundaries):
    rng = np.random.default_rng(0)
    values = rng.normal(size=60) + np.linspace(0, 5, 60) + offset
    values[:20] = np.nan
    weights = rng.integers(3, size=60) if is_weighted else np.ones(60, int)
    statistics = merge_moments(
        compute_moments(unit * values[None, rows], weights[rows] * 1.0 if is_weighted else None)
        for rows in np.split(np.arange(60), sorted(boundaries))
    )
    repeated = np.repeat(values[20:], weights[20:])
    expected = repeated.mean(), repeated.std(ddof=1), repeated.min(), repeated.max()
    np.testing.assert_allclose(np.ravel(statistics[1:]) / unit, expected, rtol=1e-9)
    assert statistics.counts == np.count_nonzero(weights[20:])


@pytest.mark.parametrize("method", ["standard", "minmax"])
@pytest.mark.parametrize("values", [[3.3] * 7, [0.3, 0.1 + 0.2] * 3, np.float32([1, 0.99999994, 1]), [5.5]])
def test_constant_column_scales_to_zero(method, values):
    column = np.array(values, float)
    scaling = Scaling.from_statistics(method, merge_moments([compute_moments(column[None])]))
    assert not scaling.transform(column[:, None]).any()
    assert scaling.inverse_transform(np.zeros(1)) == pytest.approx(column[0])
