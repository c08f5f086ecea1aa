import numpy as np
import pytest

import cumulo
from cumulo import KMeans


def test_cosine_batches_give_the_direction_of_the_overall_mean():
    model = KMeans(1, metric="cosine").partial_fit([[1, 3], [1, -3]]).partial_fit([[0, 1]])
    np.testing.assert_allclose(model.cluster_centers_, [[0.535, 0.845]], atol=1e-3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_batches_of_separated_groups_match_one_fit(metric):
    rng = np.random.default_rng(0)
    init = 9 * np.eye(3)
    X, weights = init[np.arange(300) % 3] + rng.normal(size=(300, 3)), rng.random(300)
    model = KMeans(3, init=init, metric=metric)
    for batch in np.split(np.arange(300), [9, 10, 12, 200]):
        model.partial_fit(X[batch], sample_weight=weights[batch])
    expected = KMeans(3, init=init, metric=metric).fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)


def test_cosine_batches_continue_after_saving(tmp_path):
    cumulo.save(KMeans(1, metric="cosine").fit([[1, 3], [1, -3]]), tmp_path / "model.json")
    model = cumulo.load(tmp_path / "model.json").partial_fit([[0, 1]])
    np.testing.assert_allclose(model.cluster_centers_, [[0.535, 0.845]], atol=1e-3)
