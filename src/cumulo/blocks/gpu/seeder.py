"""The state of k-means++ on a GPU. Nothing here waits for the device."""

import math
from typing import Any

import numpy as np
import torch

from cumulo.blocks.gpu.devices import on_device
from cumulo.blocks.gpu.rounding import get_column_step
from cumulo.kernels.gpu import seeding
from cumulo.kernels.gpu.launch import Launch, choose_row_tile, count_programs, round_up_to_power_of_two
from cumulo.kernels.gpu.matrix import Matrix
from cumulo.kernels.gpu.points import Points
from cumulo.kernels.gpu.pruning import AffineTransform, WorkList

_SEGMENTS = 1024


class GpuSeeder:
    def __init__(
        self,
        matrix: Matrix,
        weights: torch.Tensor | None,
        transform: AffineTransform,
        points: Points | None,
    ) -> None:
        values = matrix.start
        self.device, n_rows = values.device, len(values)
        self._matrix, self._weights, self._transform, self._points = matrix, weights, transform, points
        self._potentials = (
            values.new_ones(n_rows, dtype=torch.float64) if weights is None else weights.clone()
        )
        self._totals = self._potentials.new_empty(min(_SEGMENTS, -(-n_rows // _SEGMENTS)))
        self._total = self._potentials.new_empty(())
        self._center = values.new_zeros((), dtype=torch.int64)
        self._draws = self._potentials.new_empty(0)
        self._has_center = False
        # The list holds every row until the screen first writes it.
        every_row = torch.arange(n_rows, dtype=torch.int32, device=self.device)
        self._nearby = WorkList(every_row, every_row.new_full((1,), n_rows))
        self._tile = choose_row_tile(values.shape[1], 1024)
        self._programs = count_programs(self.device, n_rows, self._tile["ROWS"])
        self._sum_segments = Launch(
            seeding.sum_segments, len(self._totals), self._potentials, n_rows, self._totals, ROWS=1024
        )
        self._update_potentials = Launch(
            seeding.update_potentials,
            self._programs,
            *(matrix, weights, self._potentials, self._center, self._nearby),
            **self._tile,
        )

    @on_device
    def propose_candidates(self, draws: np.ndarray) -> torch.Tensor:
        if len(draws) != len(self._draws):
            self._bind(len(draws))
        self._draws.copy_(torch.from_numpy(draws), non_blocking=True)
        self._sum_segments()
        torch.sum(self._totals, 0, out=self._total)
        self._sample_candidates()
        self._gains.zero_()
        if self._has_center:
            if self._list_nearby_rows is not None:
                self._nearby.length.zero_()
                self._list_nearby_rows()
            self._sum_gains()
        return self._gains.to(torch.float64).div_(seeding.GAIN_UNITS.value).mul_(self._total)

    @on_device
    def accept_candidate(self, candidate: Any) -> torch.Tensor:
        row = self._candidates.take(torch.as_tensor(candidate, device=self.device))
        self._center.copy_(row)
        if not self._has_center:
            self._potentials.fill_(math.inf)
            self._has_center = True
        self._update_potentials()
        return row

    def _bind(self, count: int) -> None:
        """Allocate buffers and bind kernels for `count` candidates at a time."""
        n_rows, potentials, points = len(self._potentials), self._potentials, self._points
        self._draws = potentials.new_empty(count)
        self._candidates, self._gains = (self._center.new_empty(count) for _ in range(2))
        self._sample_candidates = Launch(
            seeding.sample_candidates,
            count,
            *(
                potentials,
                n_rows,
                self._totals,
                len(self._totals),
                self._total,
                self._draws,
                self._candidates,
            ),
            ROWS=1024,
        )
        self._sum_gains = Launch(
            seeding.sum_gains,
            self._programs,
            *(self._matrix, self._weights, potentials, self._total),
            *(self._candidates, count, self._nearby, self._gains),
            **self._tile,
        )
        self._list_nearby_rows = points and Launch(
            seeding.list_nearby_rows,
            count_programs(self.device, n_rows, 128),
            *(
                points,
                n_rows,
                self._transform,
                self._weights,
                potentials,
                self._candidates,
                count,
                self._nearby,
            ),
            ROWS=128,
            CANDIDATES=round_up_to_power_of_two(count, 16),
            COLUMNS=get_column_step(points),
        )
