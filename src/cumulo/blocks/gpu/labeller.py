"""A block's cache: labels, margins and sums for the last centres, and the kernels that update them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from cumulo.blocks.gpu.accumulators import ClusterSums, Summands
from cumulo.blocks.gpu.rounding import MAX_RESIDENT_WIDTH, bind_center_rounding, get_column_step
from cumulo.kernels.gpu import pruning, refinement, screen
from cumulo.kernels.gpu.launch import (
    Launch,
    choose_row_tile,
    count_programs,
    round_up_to_power_of_two,
)
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.points import Points
from cumulo.kernels.gpu.pruning import AffineTransform, Bounds, Changes, WorkList

# Tile shapes and thresholds are estimates: no run of benchmarks/gpu.py has set them.
DIRECT_COLUMNS = 4  # up to here there is no screen
_MAX_MASK_WORDS = 2**26  # in all; a program needs about one for each centre
_ALIGNMENT = 4  # int32 values; Triton specializes on addresses that are multiples of 16 bytes
_PAIR_TILE_VALUES = 1024


class Work(NamedTuple):
    """The numbers of rows that a pass screened, moved, measured against two centres, and screened again."""

    expired: int
    changed: int
    ambiguous: int
    unresolved: int


class Labeller:
    """Keeps every row's label exact as `center_count` centres move. Nothing here waits for the device.

    The rows and the centres are divided evenly among `problem_count` independent problems.
    """

    def __init__(
        self,
        matrix: Matrix,
        transform: AffineTransform,
        points: Points | None,
        center_count: int,
        problem_count: int = 1,
    ) -> None:
        values, self.center_count = matrix.start, center_count
        self._matrix, self._transform, self._problem_count = matrix, transform, problem_count
        self._n_rows, self._k = len(values) // problem_count, center_count // problem_count
        self._centers, self._previous = values.new_zeros(
            (2, center_count, values.shape[1]), dtype=torch.float64
        )
        # Four list lengths and the maxima of moves and rounding errors, which one call clears.
        self._counters = values.new_zeros((6, problem_count + -problem_count % _ALIGNMENT), dtype=torch.int32)
        self.labels = values.new_zeros(len(values), dtype=torch.int32)
        margins, moves = (values.new_zeros(size, dtype=torch.float32) for size in (len(values), center_count))
        self._bounds = Bounds(self.labels, margins, moves, self._counters[4].view(torch.float32))
        self._expired = WorkList(self._allocate_list(), self._counters[0])
        self._changes = Changes(self._allocate_list(), self._counters[1], self._allocate_list())
        self._steps: list[Callable[[], Any]] = [self._counters.zero_, *self._bind_pruning()]
        self._steps += [self._bind_direct_labelling()] if points is None else self._bind_screening(points)
        self.sums: ClusterSums | None = None

    def update_labels(self, centers: torch.Tensor) -> None:
        """Bring the labels, and the sums if they are tracked, up to date with these centres."""
        self._centers.copy_(centers)
        for step in self._steps:
            step()

    def count_work(self) -> Work:
        """What the last pass had to do. This waits for the device."""
        return Work(*self._counters[:4].sum(1).tolist())

    def track_sums(self, summands: Summands) -> ClusterSums:
        """Sum the clusters as they stand, and follow the rows that move from now on."""
        self.sums = ClusterSums(summands, self.labels, self._centers)
        self._steps += [self.sums.bind_changes(self._changes), self.sums.update_stats]
        return self.sums

    def renumber_clusters(self, order: torch.Tensor, new_labels: torch.Tensor) -> None:
        self._previous.copy_(self._previous[order])
        self.labels.copy_(new_labels.int()[self.labels])
        if self.sums is not None:
            self.sums.renumber_clusters(order)

    def _allocate_list(self) -> torch.Tensor:
        return torch.empty_like(self.labels)

    def _bind(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> Launch:
        return Launch(kernel, programs, *arguments, problem_count=self._problem_count, **options)

    def _count_programs(self, tile_rows: int, per_processor: int = 16) -> int:
        return count_programs(self.labels.device, self._n_rows, tile_rows, per_processor, self._problem_count)

    def _get_exact_arguments(self) -> tuple[Any, ...]:
        """The first arguments of the kernels that compute float64 distances."""
        return self._matrix, self._n_rows, Matrix.from_tensor(self._centers), self._k, self._transform

    def _bind_pruning(self) -> list[Launch]:
        tile = choose_row_tile(self._centers.shape[1], 512)
        centers, previous = Matrix.from_tensor(self._centers), Matrix.from_tensor(self._previous)
        measure_moves = Launch(
            pruning.measure_moves,
            count_programs(self.labels.device, self.center_count, tile["ROWS"]),
            *(centers, previous, self.center_count, self._transform, self._bounds),
            **tile,
        )
        arguments = self._n_rows, self._bounds, self._expired
        return [
            measure_moves,
            self._bind(pruning.list_expired, self._count_programs(1024), *arguments, ROWS=1024),
        ]

    def _bind_direct_labelling(self) -> Launch:
        arguments = *self._get_exact_arguments(), self._bounds, self._expired, self._changes
        return self._bind(pruning.label_directly, self._count_programs(512), *arguments, ROWS=512)

    def _bind_screening(self, points: Points) -> list[Launch]:
        errors = self._counters[5].view(torch.float32)
        targets, round_centers = bind_center_rounding(
            self._centers, self._transform, points, errors, self._problem_count
        )
        ambiguous = screen.AmbiguousRows(
            WorkList(self._allocate_list(), self._counters[2]), self._allocate_list(), self._allocate_list()
        )
        unresolved = WorkList(self._expired.rows, self._counters[3])  # the screen has consumed that buffer
        tile = _choose_screen_tile(points, self._k)
        screen_rows = self._bind(
            screen.screen_rows,
            self._count_programs(tile["ROWS"], 32),
            *(points, self._n_rows, targets, self._k, tile["CENTERS"] - 1),
            *(self._bounds, self._expired, ambiguous, self._changes),
            **tile,
        )
        pair_tile = _choose_pair_tile(self._centers.shape[1])
        refine_pairs = self._bind(
            refinement.refine_pairs,
            self._count_programs(pair_tile["ROWS"]),
            *(*self._get_exact_arguments(), self._bounds, ambiguous, unresolved, self._changes),
            **pair_tile,
        )
        return [round_centers, screen_rows, refine_pairs, self._bind_refinement(points, targets, unresolved)]

    def _bind_refinement(self, points: Points, targets: Points, unresolved: WorkList) -> Launch:
        exact_columns = round_up_to_power_of_two(self._centers.shape[1], highest=32)
        tile = {"ROWS": 64, "COLUMNS": get_column_step(points), "EXACT_COLUMNS": exact_columns}
        programs = min(self._count_programs(tile["ROWS"], 8), max(1, _MAX_MASK_WORDS // self.center_count))
        shape = programs * self._problem_count, tile["ROWS"], -(-self._k // refinement.WORD.value)
        masks = refinement.CandidateMasks(
            *(self.labels.new_empty(shape, dtype=dtype) for dtype in (torch.int64, torch.int32))
        )
        arguments = (
            *self._get_exact_arguments(),
            points,
            targets,
            self._bounds,
            unresolved,
            self._changes,
            masks,
        )
        return self._bind(refinement.refine_labels, programs, *arguments, **tile)


def _choose_screen_tile(points: Points, k: int) -> dict[str, Any]:
    centers, columns = round_up_to_power_of_two(k, 32, 128), get_column_step(points)
    if points.width.value <= MAX_RESIDENT_WIDTH:
        return {"ROWS": 128, "CENTERS": min(centers, 64), "COLUMNS": columns, "warps": 4, "stages": 2}
    return {"ROWS": 128, "CENTERS": centers, "COLUMNS": columns, "warps": 4, "stages": 3}


def _choose_pair_tile(n_columns: int) -> dict[str, Any]:
    columns = round_up_to_power_of_two(n_columns, highest=32)
    return {"ROWS": _PAIR_TILE_VALUES // columns, "COLUMNS": columns}
