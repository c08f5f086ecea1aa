"""`history`: every step of a plain or fuzzy k-means run, with a report to check by hand."""

from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from cumulo.core.errors import InputError
from cumulo.core.random_state import resolve_seed
from cumulo.core.rows import MemoryRows
from cumulo.estimators.inputs import get_column_names, open_table_file
from cumulo.fuzzy.fit import FuzzyOptions, compute_memberships, trace_fuzzy
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kmeans.history import LloydTrace
from cumulo.reports.history import build_step_report
from cumulo.reports.text import render_report
from cumulo.storage.sources import to_rows


@dataclass(frozen=True, eq=False)
class History(LloydTrace):
    """For a fuzzy run, `errors` holds the objective, and `updated_errors` is empty."""

    columns: list[str] | None = field(default=None, repr=False)
    membership_function: MembershipFunction | None = None

    def compute_memberships(self, step: int = -1) -> np.ndarray | None:
        """Each row's memberships at `step`, shape (rows, k); None unless the run is fuzzy."""
        if self.membership_function is None:
            return None
        return self._rows.to_host(
            compute_memberships(self._rows, self.centers[step], self.membership_function)
        )

    def report(self) -> str:
        """For each iteration: the centres, the table of distances, the assignments and the error."""
        return render_report(build_step_report(self, self.compute_memberships, self.columns))

    def rerun_fuzzy(self, options: FuzzyOptions, seed: int) -> Self:
        """The fuzzy run from the same initial centres."""
        centers, objectives, function, converged = trace_fuzzy(self._rows, self.centers[0], options, seed)
        run = replace(self, centers=centers)
        labels = chain([-1], map(run.labels, range(len(centers))))
        moved = [np.count_nonzero(previous != current) for previous, current in pairwise(labels)]
        return replace(
            run,
            errors=objectives,
            updated_errors=np.empty(0),
            moved=np.array(moved),
            relocated=np.zeros(run.n_iter, bool),
            converged=converged,
            membership_function=function,
        )


def history(
    X: Any,
    k: int,
    *,
    init: Any = "k-means++",
    max_iter: int = 300,
    sample_weight: Any = None,
    random_state: Any = None,
) -> History:
    """Run Lloyd's algorithm until no row changes cluster, and keep every step.

    `init` is as for `KMeans`. Clusters are numbered by their final size, unless the start is given.
    """
    rows = to_rows(open_table_file(X), sample_weight)
    if not isinstance(rows, MemoryRows):
        raise InputError("A history needs its rows in memory. Give an array, such as a sample of the rows.")
    run = History.from_run(rows, k, init, max_iter, resolve_seed(random_state))
    return replace(run, columns=get_column_names(X))
