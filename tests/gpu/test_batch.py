"""`fit_kmeans_batch` with all problems in one stack on the device."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from cumulo import InputError, fit_kmeans_batch
from cumulo.blocks.gpu import stack
from tests import oracle


def make_problems(d, row_count=96):
    """Three problems of different scales and offsets, each with four clear groups."""
    rng = np.random.default_rng(0)
    X = 50 * rng.normal(size=(3, 4, d))[:, np.arange(row_count) % 4] + rng.normal(size=(3, row_count, d))
    return X * np.array([1, 1e-3, 1e4])[:, None, None] + np.array([0, 1e6, 0])[:, None, None]


def assert_matches_oracle(X, result, labels):
    for problem, centers, own_labels, inertia in zip(X, result.centers, labels, result.inertia, strict=True):
        np.testing.assert_array_equal(own_labels, oracle.compute_labels(problem, centers))
        assert inertia == pytest.approx(oracle.compute_inertia(problem, centers), rel=1e-12)


@pytest.mark.parametrize("d", [2, 6])
def test_each_problem_gets_its_own_groups(d, device):
    X = make_problems(d)
    result = fit_kmeans_batch(torch.tensor(X, device=device), 4, random_state=0)
    labels = result.labels.cpu().numpy()
    assert_matches_oracle(X, result, labels)
    np.testing.assert_array_equal(np.sort(labels[:, :4]), np.tile(np.arange(4), (3, 1)))
    np.testing.assert_array_equal(labels, np.tile(labels[:, :4], 24))


def test_sampled_seeding_keeps_a_distant_row(monkeypatch):
    monkeypatch.setattr(stack, "_MIN_SEEDING_ROWS", 0)
    X = make_problems(2, 400)
    X[0, 123] = 1e5
    result = fit_kmeans_batch(X, 5, random_state=0, device="cuda")
    assert_matches_oracle(X, result, result.labels)
    assert (result.labels[0] == result.labels[0, 123]).sum() == 1


def test_empty_clusters_are_relocated_within_their_problem():
    X = make_problems(2)
    X[2] = X[2, :2].repeat(48, 0)
    problems = stack.GpuProblemStack(X, 4, "cuda")
    centers = torch.tensor(X[:, :1].repeat(4, 1).reshape(-1, 2), device=problems.device)
    weights = problems.compute_cluster_stats(centers).weights.tolist()
    assert min(weights) > 0
    assert (sum(weights[:4]), sum(weights[4:8]), sorted(weights[8:])) == (96, 96, [1, 1, 48, 48])


def test_nan_is_reported_with_its_problem(device):
    X = make_problems(2)
    X[0, 5, 1] = np.nan
    with pytest.raises(InputError, match=r"In X\[0\].*row 5, column 1"):
        fit_kmeans_batch(torch.tensor(X, device=device), 4)
