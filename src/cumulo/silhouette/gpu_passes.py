"""The silhouette's sums of distances on a GPU."""

from typing import Any

import numpy as np
import torch

from cumulo.blocks.gpu.devices import on_device
from cumulo.kernels.gpu.launch import Launch, count_programs
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.pairs import sum_by_cluster


@on_device
def sum_sorted_distances(
    block: Any, labels: np.ndarray, order: np.ndarray, weights: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """`sum_pair_distances` for a `GpuBlock`, given the `order` that sorts `labels` and the host `weights`."""
    edges = np.concatenate([[0], np.bincount(labels, minlength=k).cumsum()])
    # Column by column, so that neighbouring threads read neighbouring rows.
    columns = block.gather_rows(block.to_device(order)).T.to(
        torch.float64, memory_format=torch.contiguous_format
    )
    own, other = (columns.new_empty(block.n_rows) for _ in range(2))
    tile = {"ROWS": 256, "PARTNERS": 8}
    Launch(
        sum_by_cluster,
        count_programs(block.device, block.n_rows, tile["ROWS"], per_processor=64),
        *(
            Matrix.from_tensor(columns.contiguous().T),
            block.n_rows,
            block.to_device(weights[order]),
            block.to_device(edges),
        ),
        *(block.to_device(np.bincount(labels, weights, k)), k, own, other),
        **tile,
    )()
    found = np.empty((2, block.n_rows))
    found[:, order] = block.to_host(own), block.to_host(other)
    return found[0], found[1]
