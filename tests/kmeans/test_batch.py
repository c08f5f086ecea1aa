import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from cumulo import InputError, fit_kmeans_batch
from cumulo.blocks.stack import CpuProblemStack
from cumulo.kernels.jit import threads
from cumulo.kmeans import batch
from tests import oracle


@pytest.fixture(params=["stacked", "separate"])
def _each_path(request, monkeypatch):
    monkeypatch.setattr(batch, "_MAX_STACKED_PASS_NS", np.inf if request.param == "stacked" else 0)
    monkeypatch.setattr(batch, "_MAX_STACK_VALUES", 2000)


each_path = pytest.mark.usefixtures("_each_path")


@each_path
@given(
    st.integers(0, 10_000),
    st.sampled_from([12, 37, 300]),
    st.integers(1, 9),
    st.integers(1, 12),
    st.booleans(),
    st.sampled_from([0, 1.7e9]),
)
def test_each_problem_converges_to_a_fixed_point(seed, n, d, k, rounded, offset):
    X = np.random.default_rng(seed).normal(size=(3, n, d)).round(0 if rounded else 9) + offset
    result = fit_kmeans_batch(X, k, tol=0, random_state=seed)
    assert result.labels.dtype == np.int32
    for values, centers, labels, inertia in zip(
        X, result.centers, result.labels, result.inertia, strict=True
    ):
        np.testing.assert_array_equal(labels, oracle.compute_labels(values, centers))
        assert inertia == pytest.approx(oracle.compute_inertia(values, centers), rel=1e-12, abs=0)
        sums, sizes = oracle.compute_sums(values, labels, k)
        assert np.count_nonzero(sizes) == min(k, len(np.unique(values, axis=0)))
        means = sums[sizes > 0] / sizes[sizes > 0, None]
        np.testing.assert_allclose(centers[sizes > 0], means, rtol=1e-15, atol=1e-13)


@each_path
@pytest.mark.parametrize("scales", [[1, 1e-30, 1e30], [1e-200, 1, 1e200]])
@pytest.mark.parametrize("n", [200, 20_000])
def test_separated_and_rare_groups_are_found_at_any_scale(scales, n):
    true_labels = np.append(np.arange(n - 2) % 4, [4, 4])
    X = np.diag([90, 90, 90, 90, 9000])[true_labels] + np.random.default_rng(0).normal(size=(3, n, 5))
    result = fit_kmeans_batch(X * np.reshape(scales, (3, 1, 1)), 5, random_state=0)
    assert [adjusted_rand_score(true_labels, labels) for labels in result.labels] == [1, 1, 1]


@each_path
def test_result_is_independent_of_thread_count_and_layout():
    vectors = np.random.default_rng(0).random((900, 24), np.float32)
    X = vectors.reshape(900, 6, 4).swapaxes(0, 1)
    with threads.use_threads(1):
        expected = fit_kmeans_batch(X.copy(), 16, random_state=0)
    with threads.use_threads(3):
        np.testing.assert_array_equal(fit_kmeans_batch(X, 16, random_state=0).centers, expected.centers)


def test_stack_relocates_empty_clusters_within_their_own_problem():
    stack = CpuProblemStack(np.array([[[0.0], [1], [9]], [[50], [50], [50]]]), 2)
    centers = np.array([[0.0], [-99], [50], [-99]])
    means = stack.compute_cluster_stats(centers).compute_means()
    assert (centers.ravel().tolist(), means.ravel().tolist()) == ([0, 9, 50, -99], [0.5, 9, 50, -99])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {}, r"shape \(problems, rows, columns\)"),
        (np.zeros((0, 5, 2)), {}, "none 0"),
        (np.zeros((2, 1, 2)), {}, "n_samples=1"),
        ([[[0], [1]], [[2], [np.nan]]], {}, r"X\[1\].*NaN at row 1, column 0"),
        (np.full((2, 3, 1), "a"), {}, "real numbers"),
        (np.zeros((2, 3, 1)), {"tol": "low"}, "tol must"),
        (np.zeros((2, 3, 1)), {"device": "tpu"}, "device must"),
    ],
)
def test_invalid_input_error_names_the_cause(X, options, message):
    with pytest.raises(InputError, match=message):
        fit_kmeans_batch(X, 2, **options)


def test_one_iteration_finds_separated_groups_in_large_problems():
    rng = np.random.default_rng(0)
    true_labels = np.arange(6000) % 100
    X = 10 * rng.normal(size=(100, 16))[true_labels] + rng.normal(size=(6000, 16))
    labels = fit_kmeans_batch(X[None], 100, max_iter=1, random_state=0).labels[0]
    assert adjusted_rand_score(labels, true_labels) == 1
