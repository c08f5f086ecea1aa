"""The CPU engine's own tests against the oracle, with a GPU block substituted."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from cumulo.blocks.gpu.block import GpuBlock
from cumulo.core.rows import ClusterStats
from tests.blocks import test_dense


class HostAdapter:
    """A GPU block that takes and returns NumPy arrays."""

    def __init__(self, values, weights=None):
        self.block = GpuBlock(values, weights)
        self.renumber_clusters = self.block.renumber_clusters

    def compute_labels(self, centers):
        return self.block.to_host(self.block.compute_labels(self.block.to_device(centers)))

    def find_nearest_centers(self, centers, n_nearest):
        return map(
            self.block.to_host, self.block.find_nearest_centers(self.block.to_device(centers), n_nearest)
        )

    def compute_cluster_stats(self, centers):
        stats = self.block.compute_cluster_stats(self.block.to_device(centers))
        return ClusterStats(*map(self.block.to_host, (stats.sums, stats.weights, stats.inertias)))


@pytest.fixture
def contract(monkeypatch):
    monkeypatch.setattr(test_dense, "DenseBlock", HostAdapter)
    return test_dense.TestAgainstTheOracle()


# Hypothesis's sixty draws would take the interpreter minutes.
@pytest.mark.parametrize("kind", test_dense.KINDS)
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype", "weighted"), [(513, 3, 17, np.float64, True), (130, 9, 7, np.float32, False)]
)
def test_labels_and_sums_stay_exact_as_centers_move(contract, kind, n, d, k, dtype, weighted):
    test = contract.test_labels_and_sums_stay_exact_as_centers_move.hypothesis.inner_test
    test(contract, kind, n, d, k, dtype, weighted, seed=0)


@pytest.mark.parametrize("kind", test_dense.KINDS)
@pytest.mark.parametrize(("n", "d", "k"), [(70, 3, 9), (70, 20, 100)])
def test_nearest_centers_match_a_stable_sort_of_all_distances(contract, kind, n, d, k):
    test = contract.test_nearest_centers_match_a_stable_sort_of_all_distances.hypothesis.inner_test
    test(contract, kind, n, d, k, seed=3)


@pytest.mark.parametrize("d", [2, 6])
def test_rows_near_a_boundary_match_the_oracle(contract, d):
    contract.test_rows_near_a_boundary_match_the_oracle(d)


def test_centers_beyond_float32_range_match_the_oracle(contract):
    contract.test_centers_beyond_float32_range_match_the_oracle(8)


def test_cluster_inertias_match_the_oracle(contract):
    contract.test_cluster_inertias_match_the_oracle()
