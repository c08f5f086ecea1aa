import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from cumulo import KMeans
from cumulo.blocks.dense.block import DenseBlock
from cumulo.kernels.jit import threads
from cumulo.kmeans.row_space import project_to_span

rng = np.random.default_rng(0)
GROUPS = np.arange(60) % 6
X = rng.normal(size=(60, 900)) + 0.6 * rng.normal(size=(6, 900))[GROUPS]


@pytest.mark.parametrize(
    "values", [X, X + 1.7e9, X * 1e-90, np.float32(X), np.vstack([1e12 * X[:1], X]), X[:, :5] @ X[:5]]
)
def test_projection_keeps_the_distances(values):
    np.testing.assert_allclose(pdist(project_to_span(DenseBlock(values)).values), pdist(values), rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_few_wide_rows_are_grouped_at_any_thread_count(metric):
    fits = []
    for thread_count in (1, 3):
        with threads.use_threads(thread_count):
            fits.append(KMeans(6, metric=metric, random_state=0).fit(X, sample_weight=np.arange(60) % 7))
    assert adjusted_rand_score(fits[0].labels_, GROUPS) == 1
    np.testing.assert_array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)


@pytest.mark.parametrize("distinct_count", [1, 3])
def test_duplicate_wide_rows_have_zero_inertia(distinct_count):
    with pytest.warns(ConvergenceWarning, match=f"only {distinct_count} rows"):
        assert KMeans(5, random_state=0).fit(X[:distinct_count].repeat(9, 0)).inertia_ < 1e-20
