"""A table's rows with known groups, and a classification result in terms of that table's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from cumulo.core.rows import Rows
from cumulo.discriminant.assessment import MAX_PAIRED_GROUPS, ClassificationResult
from cumulo.discriminant.validation import StratifiedAssigner
from cumulo.tables.preprocessing.groups import Grouping, GroupKey
from cumulo.tables.stacking import make_rows, stack_chunks
from cumulo.tables.table import Table


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """The complete rows of a table that have a group. The arrays are on disk for a streamed table."""

    table_name: str
    rows: Rows
    groups: np.ndarray  # from 0
    indices: np.ndarray  # among the table's data rows, ascending
    lines: np.ndarray  # in the user's file

    @classmethod
    def from_table(
        cls,
        table: Table,
        grouping: Grouping,
        group_indices: Mapping[GroupKey, int],
        assigner: StratifiedAssigner | None = None,
        subset: int = 0,
    ) -> Self:
        """The rows whose group is in `group_indices` and that `assigner`, if any, puts into `subset`."""

        def select_subset(arrays: list[Any]) -> list[Any]:
            if assigner is None:
                return arrays
            is_member = assigner.assign_next(arrays[2]) == subset
            return [None if array is None else array[is_member] for array in arrays]

        chunk_arrays = table.map_chunks(partial(grouping.read_kept_rows, group_indices))
        values, weights, groups, indices, lines = stack_chunks(table, map(select_subset, chunk_arrays))
        rows = make_rows(values, weights, groups, has_missing=False)
        return cls(table.name, rows, groups[:], indices[:], lines[:])

    @property
    def line_offset(self) -> int | None:
        """What to add to a row's number to get its line, or None if that varies."""
        first, last = self.lines[[0, -1]] - self.indices[[0, -1]] - 1
        return int(first) if first == last else None

    def name_row(self, row: int) -> str:
        """Rows count from 1 at the table's first data row, including those that were left out."""
        number = self.indices[row] + 1
        return f"{number} (line {self.lines[row]})" if self.line_offset is None else str(number)

    def serialize_result(self, result: ClassificationResult, groups: Sequence[str]) -> dict[str, Any]:
        """For `--json`. It lists the misclassified rows whose distances were kept."""
        listed, names = slice(len(result.probabilities)), np.array(groups, dtype=object)
        fields = {
            "row": self.indices[result.rows[listed]] + 1,
            "line": self.lines[result.rows[listed]],
            "true": names[result.groups[listed]],
            "predicted": names[result.labels[listed]],
            "squared_distances": result.squared_distances,
            "probabilities": result.probabilities,
        }
        records = zip(*(field.tolist() for field in fields.values()), strict=True)
        return {
            "accuracy": result.accuracy,
            "classification": result.table.tolist() if len(groups) <= MAX_PAIRED_GROUPS else None,
            "correct": result.correct.tolist(),
            "totals": result.totals.tolist(),
            "misclassified_count": len(result.rows),
            "misclassified": [dict(zip(fields, record, strict=True)) for record in records],
        }


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a rule classifies rows that it was not fitted to."""

    rows: GroupedRows
    result: ClassificationResult
    notes: tuple[str, ...] = ()
