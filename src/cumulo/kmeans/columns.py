"""Dropping the empty columns of wide sparse rows, so that dense centres cost only the occupied ones."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cumulo.blocks.dispatch import is_sparse, make_block
from cumulo.core.rows import MemoryRows, Rows
from cumulo.kmeans.lloyd import Iteration, Observer

# With fewer columns, or with more than half of them occupied, copying the indices costs more than it saves.
_MIN_COLUMNS = 1024


class CompactRows(NamedTuple):
    """Rows without some columns of zeros. Distances between rows and their means are unchanged."""

    rows: Rows
    columns: np.ndarray  # the ascending input indices of the remaining columns
    input_column_count: int

    def expand_centers(self, centers: np.ndarray) -> np.ndarray:
        """Insert the dropped columns, as zeros."""
        expanded = np.zeros((len(centers), self.input_column_count))
        expanded[:, self.columns] = centers
        return expanded

    def wrap_observer(self, observer: Observer) -> Observer:
        """An observer of the compact rows that shows `observer` all columns."""

        def observe(iteration: Iteration) -> None:
            number, centers, stats, converged, before_relocation = iteration
            if before_relocation is not None:
                before_relocation = self.expand_centers(before_relocation)
            stats = replace(stats, sums=self.expand_centers(stats.sums))
            observer(Iteration(number, self.expand_centers(centers), stats, converged, before_relocation))

        return observe


def drop_empty_columns(rows: Rows, centers: np.ndarray | None = None) -> CompactRows | None:
    """Drop the columns that are zero in all rows and `centers`. Returns None unless that is worthwhile."""
    if rows.n_columns < _MIN_COLUMNS or not isinstance(rows, MemoryRows):
        return None
    block = rows.block
    # Not `getattr`: on a dense block, `values` may convert all the rows.
    matrix: Any = vars(block).get("values")
    if not is_sparse(matrix):
        return None
    block.compute_magnitude()  # reports a NaN at its input column
    is_occupied = np.zeros(rows.n_columns, bool) if centers is None else np.asarray(centers.any(0))
    is_occupied[0] = is_occupied[matrix.indices] = True
    columns = np.flatnonzero(is_occupied)
    if 2 * len(columns) > rows.n_columns:
        return None
    compact = make_block(matrix[:, columns], block.weights, block.groups, first_row=block.first_row)
    return CompactRows(MemoryRows(compact), columns, rows.n_columns)
