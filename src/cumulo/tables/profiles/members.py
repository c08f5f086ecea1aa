"""The most typical and the most unusual rows of each cluster."""

from typing import NamedTuple

import numpy as np

from cumulo.tables.privacy import MAX_LISTED_ROWS, has_contact_details
from cumulo.tables.table import Table

_EXAMPLE_COUNT = 3


class Member(NamedTuple):
    row: int  # among the data rows, from 1
    name: str | None  # its cell in the label column

    def __str__(self) -> str:
        return self.name or f"row {self.row}"


class ClusterMembers(NamedTuple):
    typical: list[Member]  # nearest to the centre first
    unusual: list[Member]  # farthest first; none of them is also typical
    all_rows: list[Member] | None  # nearest first; None for more than `MAX_LISTED_ROWS` rows


class Candidates(NamedTuple):
    """Labelled rows in table order. Selecting from each chunk and then from their union is exact."""

    indices: np.ndarray
    labels: np.ndarray
    distances: np.ndarray  # float32, so that rows at equal distances tie despite rounding errors
    is_complete: np.ndarray  # a row with few values can be near a centre without being typical

    def select_extremes(self, k: int) -> "Candidates":
        rows = np.union1d(self.find_typical(k), self.find_unusual(k))
        return Candidates(*(field[rows] for field in self))

    def find_typical(self, k: int) -> np.ndarray:
        # The bits of non-negative floats sort as the floats do.
        keys = self.distances.view(np.int32) + (~self.is_complete).astype(np.int64) * 2**31
        return _find_smallest(keys, self.labels, k)

    def find_unusual(self, k: int) -> np.ndarray:
        return _find_smallest(-self.distances.view(np.int32).astype(np.int64), self.labels, k)


def _find_smallest(keys: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """The indices of each cluster's `_EXAMPLE_COUNT` smallest keys, by rank. Overwrites `keys`."""
    taken, found = np.iinfo(np.int64).max, []
    for _ in range(_EXAMPLE_COUNT):
        minima = np.full(k, taken - 1)
        np.minimum.at(minima, labels, keys)
        ties = np.flatnonzero(keys == minima[labels])
        found.append(ties[np.unique(labels[ties], return_index=True)[1]])
        keys[found[-1]] = taken
    return np.concatenate(found)


def find_label_column(table: Table) -> str | None:
    """The first text column that identifies the rows of a small table, other than contact details."""
    for column in table.columns if table.n_rows <= MAX_LISTED_ROWS else ():
        if column.type == "text" and not column.is_hidden:
            names = table.get_text(column.name).drop_nulls()
            if 0.9 * table.n_rows <= len(names) == names.n_unique() and not has_contact_details(names):
                return column.name
    return None


def list_members(
    table: Table, candidates: Candidates, k: int, label_column: str | None
) -> list[ClusterMembers]:
    """For a table of at most `MAX_LISTED_ROWS` rows, `candidates` must hold all labelled rows."""
    is_listed = table.n_rows <= MAX_LISTED_ROWS
    if not is_listed:
        candidates = candidates.select_extremes(k)
    names = [None] * len(candidates.indices)
    if label_column is not None:
        names = table.take(candidates.indices).get_text(label_column).to_list()
    members = [
        Member(index + 1, name) for index, name in zip(candidates.indices.tolist(), names, strict=True)
    ]

    def group_by_cluster(rows: np.ndarray) -> list[list[Member]]:
        groups: list[list[Member]] = [[] for _ in range(k)]
        for row in rows:
            groups[candidates.labels[row]].append(members[row])
        return groups

    typical, unusual = map(group_by_cluster, (candidates.find_typical(k), candidates.find_unusual(k)))
    sizes = np.bincount(candidates.labels, minlength=k)
    everyone = group_by_cluster(np.argsort(candidates.distances, kind="stable"))
    result = []
    for cluster, size in enumerate(sizes):
        nearest = typical[cluster][: (size + 1) // 2]
        farthest = [member for member in unusual[cluster] if member not in nearest]
        result.append(ClusterMembers(nearest, farthest, everyone[cluster] if is_listed else None))
    return result
