"""Seeding, fuzzy k-means and the silhouette's sums give what the CPU gives."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.gpu.block import GpuBlock
from cumulo.fuzzy import gpu_passes as gpu_fuzzy
from cumulo.fuzzy import passes
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.silhouette.passes import sum_pair_distances
from tests import oracle


def rows_and_weights(n, d, weighted):
    rng = np.random.default_rng(0)
    values = 1e6 + 4 * rng.normal(size=(5, d))[rng.integers(5, size=n)] + rng.normal(size=(n, d))
    return values, rng.integers(0, 4, n) / 3 if weighted else None


@pytest.mark.parametrize(("n", "d"), [(2500, 2), (300, 20), (200, 140)])
@pytest.mark.parametrize("weighted", [False, True])
def test_seeding_samples_by_potential_and_measures_gains(n, d, weighted):
    values, weights = rows_and_weights(n, d, weighted)
    block, rng = GpuBlock(values, weights), np.random.default_rng(1)
    seeder, weights = block.create_seeder(), np.ones(n) if weights is None else weights
    potentials = weights
    for step in range(5):
        draws = rng.random(3)
        gains = block.to_host(seeder.propose_candidates(draws))
        candidates = np.searchsorted(potentials.cumsum(), draws * potentials.sum(), side="right")
        offered = oracle.compute_squared_distances(values, values[candidates]) * weights[:, None]
        if step:
            np.testing.assert_allclose(gains, np.maximum(potentials[:, None] - offered, 0).sum(0), rtol=1e-12)
        assert int(seeder.accept_candidate(step % 3)) == candidates[step % 3]
        potentials = np.minimum(potentials, offered[:, step % 3]) if step else offered[:, 0]


@pytest.mark.parametrize(
    "function",
    [
        MembershipFunction(2),
        MembershipFunction(1.3),
        MembershipFunction(1.001),
        MembershipFunction(temperature=9),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_fuzzy_passes_match_the_cpu(function, weighted, monkeypatch):
    monkeypatch.setattr(gpu_fuzzy, "_BATCH_VALUES", 2000)
    monkeypatch.setattr(gpu_fuzzy, "_SPLIT_ROWS", 64)
    values, weights = rows_and_weights(300, 6, weighted)
    centers = values[[0, 0, 1, 2, 3, 4, 5, 6, 7]]  # on rows, and two of them together
    gpu, cpu = GpuBlock(values, weights), DenseBlock(values, weights)
    device_centers = gpu.to_device(centers)
    found, expected = (
        passes.compute_cluster_stats(gpu, device_centers, function),
        passes.compute_cluster_stats(cpu, centers, function),
    )
    for name in "sums", "weights", "inertias":
        np.testing.assert_allclose(gpu.to_host(getattr(found, name)), getattr(expected, name), rtol=1e-9)
    memberships = gpu.to_host(passes.compute_memberships(gpu, device_centers, function))
    np.testing.assert_allclose(memberships, passes.compute_memberships(cpu, centers, function), atol=1e-9)
    quality = passes.compute_partition_sums(gpu, device_centers, function)
    np.testing.assert_allclose(quality, passes.compute_partition_sums(cpu, centers, function), rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_pair_distance_sums_match_the_cpu(weighted):
    values, weights = rows_and_weights(300, 3, weighted)
    labels = np.random.default_rng(0).choice([0, 1, 3], 300)
    labels[7] = 4
    if weighted:
        weights[labels == 1] = 0
    members = np.eye(5)[labels] * (1 if weights is None else weights[:, None])
    sums = np.sqrt(oracle.compute_squared_distances(values, values)) @ members
    others = (members.sum(0) > 0) & (labels[:, None] != np.arange(5))
    own, other = sum_pair_distances(GpuBlock(values, weights), labels, 5)
    np.testing.assert_allclose(own, sums[np.arange(300), labels], rtol=1e-12)
    means = np.divide(sums, members.sum(0), out=np.full_like(sums, np.inf), where=others)
    np.testing.assert_allclose(other, means.min(1), rtol=1e-12)
