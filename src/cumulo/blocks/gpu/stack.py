"""A stack of independent problems on a GPU. The number of launches does not depend on their number."""

from typing import Any

import numpy as np
import torch

from cumulo.blocks.gpu.block import GpuBlock
from cumulo.blocks.gpu.devices import on_device, to_tensor
from cumulo.core import operations
from cumulo.core.rows import ClusterStats, MemoryRows
from cumulo.kernels.gpu.launch import Launch, choose_row_tile
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.seeding import seed_problems

# One program seeds a problem, so large problems are seeded from a sample.
_MIN_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER = 1024, 8
_FAR_ROW_FRACTION = 1 / 8


class GpuProblemStack:
    """See `ProblemStack`."""

    def __init__(self, values: Any, k: int, device: str) -> None:
        self._problem_count, self._n_rows, d = values.shape
        self._k, flat = k, to_tensor(values).reshape(-1, d)
        self._block = GpuBlock(flat, device=device, problem_count=self._problem_count)
        self.device = self._block.device

    @on_device
    def init_centers(self, draws: np.ndarray) -> torch.Tensor:
        sample, weights = self._sample_rows(np.random.default_rng(int(draws.flat[0] * 2**53)))
        rows = sample.new_empty(self._problem_count * self._k, dtype=torch.int64)
        Launch(
            seed_problems,
            self._problem_count,
            *(Matrix.from_tensor(sample), len(weights), weights, self._block.to_device(draws)),
            *(self._k, draws.shape[2], weights.repeat(self._problem_count), rows),
            **choose_row_tile(sample.shape[1], 4096),
            warps=8,
        )()
        return sample[rows].double()

    def _sample_rows(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Each problem's rows farthest from its mean, so that rare groups survive, and a uniform sample."""
        values, size = self._block.matrix.start, max(_MIN_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER * self._k)
        if self._n_rows <= 2 * size:
            return values, self._block.to_device(np.ones(self._n_rows))
        far_count, problems = int(size * _FAR_ROW_FRACTION), values.unflatten(0, (self._problem_count, -1))
        uniform = self._block.to_device(rng.choice(self._n_rows, size - far_count, replace=False))
        squared_distances = self._block.find_nearest(problems[:, uniform].double().mean(1))[1]
        farthest = squared_distances.view(self._problem_count, -1).topk(far_count).indices.sort().values
        sample = torch.cat([problems.take_along_dim(farthest[..., None], 1), problems[:, uniform]], 1)
        weights = np.repeat([1, (self._n_rows - far_count) / len(uniform)], [far_count, len(uniform)])
        return sample.flatten(0, 1), self._block.to_device(weights)

    @on_device
    def compute_cluster_stats(self, centers: torch.Tensor) -> ClusterStats:
        stats = self._block.compute_cluster_stats(centers)
        while bool((is_empty := stats.weights == 0).any()):
            if not self._relocate_empty_clusters(centers, is_empty):
                return ClusterStats(
                    stats.sums + centers * is_empty[:, None], stats.weights + is_empty, stats.inertias
                )
            stats = self._block.compute_cluster_stats(centers)
        return stats

    def _relocate_empty_clusters(self, centers: torch.Tensor, is_empty: torch.Tensor) -> bool:
        """Move a problem's i-th empty centre to its i-th farthest row. Returns whether any moved."""
        farthest = operations.find_farthest_rows(MemoryRows(self._block), centers)
        descending, order = farthest.squared_distances.view(-1, self._k).sort(descending=True, stable=True)
        ranks = (is_empty.view(-1, self._k).cumsum(1) - 1).clamp(min=0)
        targets = (is_empty & (descending.gather(1, ranks) > 0).flatten()).nonzero()[:, 0]
        donors = order.gather(1, ranks).flatten()[targets] + targets // self._k * self._k
        centers[targets] = farthest.values[donors].double()
        return len(targets) > 0

    @on_device
    def compute_labels_and_inertias(self, centers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        labels, squared_distances = self._block.find_nearest(centers)
        shape = self._problem_count, self._n_rows
        return labels.view(shape) % self._k, squared_distances.view(shape).sum(1)
