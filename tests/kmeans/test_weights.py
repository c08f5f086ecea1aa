"""Integer weights are equivalent to repeated rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulo import KMeans

seeds = st.integers(0, 10_000)
metrics = st.sampled_from(["euclidean", "cosine"])


def draw_weights(rng, n_rows):
    return np.append(np.ones(8, int), rng.integers(0, 5, n_rows - 8))


def assert_same_fit(weighted, repeated, weights):
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(weighted.cluster_weights_, repeated.cluster_weights_)
    np.testing.assert_array_equal(weighted.labels_.repeat(weights), repeated.labels_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-9, abs=1e-12)


@given(seeds, st.integers(2, 20), st.integers(1, 8), metrics, st.sampled_from([0, 1e-4, 0.1]), st.booleans())
def test_fits_from_given_centers_are_equal(seed, d, k, metric, tol, has_empty_cluster):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_t(2, (200, d)), draw_weights(rng, 200)
    init = X[:k].copy()
    init[-1] = init[0] if has_empty_cluster else init[-1]
    weighted, repeated = (KMeans(k, init=init, metric=metric, tol=tol) for _ in range(2))
    assert_same_fit(weighted.fit(X, sample_weight=weights), repeated.fit(X.repeat(weights, 0)), weights)
    assert weighted.n_iter_ == repeated.n_iter_

    batch = rng.normal(size=(200, d))
    weighted.partial_fit(batch, sample_weight=weights)
    assert_same_fit(weighted, repeated.partial_fit(batch.repeat(weights, 0)), weights)


@given(seeds, st.sampled_from([1, 8]), st.integers(1, 8))
def test_default_fits_are_equal_where_the_optimum_is_clear(seed, d, k):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(300, d)), draw_weights(rng, 300)
    if d > 1:  # one column is solved exactly, so it needs no groups
        X += 30 * np.eye(d)[np.arange(300) % k]
    weighted = KMeans(k, tol=0, random_state=seed).fit(X, sample_weight=weights)
    assert_same_fit(weighted, KMeans(k, tol=0, random_state=seed).fit(X.repeat(weights, 0)), weights)
