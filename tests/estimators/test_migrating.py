"""What code written for scikit-learn relies on, beyond scikit-learn's own tests."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_wine, make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from cumulo import DiscriminantAnalysis, InputError, KMeans, k_means, kmeans_plusplus

X, GROUPS = make_blobs(200, n_features=3, centers=4, cluster_std=0.05, random_state=0)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.coo_array, lambda X: X * 1e200])
def test_kmeans_plusplus_finds_one_row_in_each_group(convert):
    rows = convert(X)
    centers, indices = kmeans_plusplus(rows, 4, random_state=0)
    assert sorted(GROUPS[indices]) == [0, 1, 2, 3]
    np.testing.assert_array_equal(centers, (X if sparse.issparse(rows) else np.asarray(rows))[indices])


@pytest.mark.parametrize("trials", [None, 1, 50])
def test_kmeans_plusplus_never_selects_a_zero_weight_row(trials):
    _, indices = kmeans_plusplus(X, 10, sample_weight=GROUPS > 0, n_local_trials=trials, random_state=0)
    assert len(set(indices)) == 10
    assert GROUPS[indices].all()


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": 0}, {"n_clusters": 201}, {"n_local_trials": 0}, {"sample_weight": np.zeros(200)}],
)
def test_kmeans_plusplus_rejects_invalid_options(options):
    with pytest.raises(InputError):
        kmeans_plusplus(X, **{"n_clusters": 3} | options)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_initialization_uses_the_weights(init):
    model = KMeans(3, init=init, n_init=1, effort=0, max_iter=1, random_state=0)
    labels = model.fit_predict(X, sample_weight=GROUPS == 0)
    assert len(set(labels[GROUPS == 0])) == 3


def test_k_means_forwards_its_options():
    centers, labels, inertia, n_iter = k_means(X, 4, init=X[:4], max_iter=1, return_n_iter=True)
    model = KMeans(4, init=X[:4], max_iter=1).fit(X)
    np.testing.assert_array_equal(centers, model.cluster_centers_)
    np.testing.assert_array_equal(labels, model.labels_)
    assert (inertia, n_iter) == (model.inertia_, 1)


@pytest.mark.parametrize(("options", "expected_count"), [({}, 1), ({"effort": 0}, 10), ({"n_init": 3}, 3)])
def test_callable_init_is_called_n_init_times(options, expected_count):
    calls = []
    KMeans(4, init=lambda X, k, random_state: calls.append(k) or X[:k], **options).fit(X)
    assert len(calls) == expected_count


def test_more_iterations_score_better_without_the_search():
    noise = np.random.default_rng(0).normal(size=(100, 10))
    one, ten = (KMeans(effort=0, max_iter=n, random_state=0).fit(noise).score(noise) for n in (1, 10))
    assert ten > one


@pytest.mark.parametrize("method", ["linear", "quadratic"])
def test_proportional_priors_give_scikit_learns_classes(method):
    rows, classes = load_wine(return_X_y=True)
    rows = rows[:, :2]
    theirs = LinearDiscriminantAnalysis() if method == "linear" else QuadraticDiscriminantAnalysis()
    ours = DiscriminantAnalysis(method, priors="proportional")
    # Some of scikit-learn's versions and solvers divide a covariance by the rows, not the degrees of freedom.
    np.testing.assert_allclose(*(m.fit(rows, classes).predict_proba(rows) for m in (ours, theirs)), atol=0.01)


def test_centers_can_be_assigned_by_hand():
    model = KMeans(2)
    model.cluster_centers_ = np.array([[0, 0], [10, 10]], np.float32)
    assert model.predict([[9, 9], [1, 1]]).tolist() == [1, 0]
    with pytest.raises(InputError, match="expecting 2 features"):
        model.predict(X)


def test_failed_refit_keeps_the_old_column_count():
    model = KMeans(2).fit(X[:, :2])
    with pytest.raises(InputError, match="n_samples=1"):
        model.fit(X[:1])
    with pytest.raises(InputError, match="expecting 2 features"):
        model.predict(X)


def test_float32_input_is_unchanged_and_gives_float64():
    rows = X.astype(np.float32)
    model = KMeans(4, copy_x=False).fit(rows)
    assert model.cluster_centers_.dtype == model.transform(rows).dtype == np.float64
    assert model.labels_.dtype == model.predict(rows).dtype == np.int32
    np.testing.assert_array_equal(rows, X.astype(np.float32))
