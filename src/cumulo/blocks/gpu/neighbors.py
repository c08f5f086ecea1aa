"""Each row's several nearest centres on a GPU, exactly.

The screen's lower bounds select a few candidates, which get float64 distances. A row is finished once its
farthest neighbour is nearer than the lower bound of every other centre. Other rows get more candidates.
"""

import torch

from cumulo.blocks.gpu.rounding import bind_center_rounding, get_column_step
from cumulo.kernels.gpu.launch import Launch, count_programs
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.neighbors import compute_candidate_distances, compute_lower_bounds
from cumulo.kernels.gpu.points import Points
from cumulo.kernels.gpu.pruning import UP, AffineTransform

_MAX_BOUNDS = 2**25  # held at a time
_EXTRA_CANDIDATES, _CANDIDATE_GROWTH = 8, 8


def find_nearest_centers(
    matrix: Matrix, transform: AffineTransform, points: Points, centers: torch.Tensor, n_nearest: int
) -> tuple[torch.Tensor, torch.Tensor]:
    n_rows, k = len(matrix.start), len(centers)
    targets, round_centers = bind_center_rounding(centers, transform, points, points.errors.new_zeros(2))
    round_centers()
    squared_distances = centers.new_empty((n_rows, n_nearest))
    indices = centers.new_empty((n_rows, n_nearest), dtype=torch.int32)
    pending, count = torch.arange(n_rows, device=centers.device), min(n_nearest + _EXTRA_CANDIDATES, k)
    while len(pending):
        is_finished = []
        for rows in pending.split(max(1, _MAX_BOUNDS // k)):
            bounds, candidates = _compute_lower_bounds(points, rows, targets, k).topk(count, largest=False)
            candidates = candidates.sort().values  # so that the stable sort orders ties by index
            ascending, order = _compute_distances(matrix, rows, centers, candidates).sort(stable=True)
            squared_distances[rows] = ascending[:, :n_nearest]
            indices[rows] = candidates.gather(1, order[:, :n_nearest]).int()
            is_finished.append(
                ascending[:, n_nearest - 1].sqrt() * transform.scale * UP.value < bounds[:, -1]
            )
        if count == k:
            break
        pending, count = pending[~torch.cat(is_finished)], min(count * _CANDIDATE_GROWTH, k)
    return squared_distances, indices


def _compute_lower_bounds(points: Points, rows: torch.Tensor, targets: Points, k: int) -> torch.Tensor:
    bounds = points.errors.new_empty((len(rows), k))
    tile = {"ROWS": 64, "CENTERS": 64, "COLUMNS": get_column_step(points)}
    programs = count_programs(rows.device, len(rows), tile["ROWS"])
    Launch(compute_lower_bounds, programs, points, rows, len(rows), targets, k, bounds, **tile)()
    return bounds


def _compute_distances(
    matrix: Matrix, rows: torch.Tensor, centers: torch.Tensor, candidates: torch.Tensor
) -> torch.Tensor:
    squared_distances, tile = centers.new_empty(candidates.shape), 128
    Launch(
        compute_candidate_distances,
        count_programs(rows.device, candidates.numel(), tile),
        *(matrix, rows, Matrix.from_tensor(centers), candidates.contiguous()),
        *(candidates.numel(), candidates.shape[1], squared_distances),
        PAIRS=tile,
    )()
    return squared_distances
