"""The report of a k-means run: each iteration in full, or only its errors."""

from collections.abc import Callable, Sequence

import numpy as np

from cumulo.core.formatting import format_count
from cumulo.kmeans.history import LloydTrace
from cumulo.reports.text import ReportElement, Section, TextTable, format_number, format_numbers

MAX_TABULATED_ROWS = 60
_MAX_TABULATED_COLUMNS = 20


def build_step_report(
    run: LloydTrace,
    compute_memberships: Callable[[int], np.ndarray | None],
    columns: Sequence[str] | None,
    row_names: Sequence[str] | None = None,
) -> list[ReportElement]:
    """`compute_memberships` gives a step's memberships, or None unless the run is fuzzy."""
    names = columns or [f"column {number}" for number in range(1, run.centers.shape[2] + 1)]
    elements: list[ReportElement] = []
    for step, centers in enumerate(run.centers):
        memberships = compute_memberships(step)
        elements += [
            Section(f"Iteration {step + 1}"),
            _build_center_table(centers, names, _describe_centers(run, step, memberships is not None)),
            _build_distance_table(run, step, memberships, row_names),
        ]
    return [*elements, describe_ending(run)]


def _describe_centers(run: LloydTrace, step: int, is_fuzzy: bool) -> str:
    if step == 0:
        return "Initial centres"
    if run.relocated[step - 1]:
        return "Centres, after moving each one without rows to a far row"
    return f"Centres: the means of {'all rows, weighted by membership' if is_fuzzy else 'their rows'}"


def _build_center_table(centers: np.ndarray, names: Sequence[str], title: str) -> TextTable:
    shown = centers[:, :_MAX_TABULATED_COLUMNS]
    cells = zip(*(format_numbers(column, by_spread=True) for column in shown.T), strict=True)
    rows = [[str(cluster), *row] for cluster, row in enumerate(cells, 1)]
    note = f"The first {shown.shape[1]} of {len(names):,} columns." * (shown.shape[1] < len(names))
    return TextTable(title, ["cluster", *names[:_MAX_TABULATED_COLUMNS]], rows, note)


def _build_distance_table(
    run: LloydTrace, step: int, memberships: np.ndarray | None, row_names: Sequence[str] | None
) -> TextTable:
    labels, numbers = run.labels(step), range(1, run.centers.shape[1] + 1)
    count = min(len(labels), MAX_TABULATED_ROWS)
    previous = run.labels(step - 1) if step else labels
    header = ["row", *(f"to {number}" for number in numbers)]
    cells = np.reshape(format_numbers(run.compute_distances(step)[:count].ravel()), (count, -1)).tolist()
    if memberships is not None:
        header += [f"in {number}" for number in numbers]
        cells = [[*row, *(f"{value:.4f}" for value in memberships[index])] for index, row in enumerate(cells)]
    rows = [
        [
            row_names[index] if row_names else str(index + 1),
            *cells[index],
            f"{previous[index] + 1} -> " * int(previous[index] != labels[index]) + str(labels[index] + 1),
        ]
        for index in range(count)
    ]
    quantity = "Sum of squared errors" if memberships is None else "Objective"
    sentences = [
        f"The first {count} of {len(labels):,} rows." * (count < len(labels)),
        f"{format_count(int(run.moved[step]), 'row')} changed cluster." * (step > 0),
        f"{quantity} {format_number(run.errors[step], 6)}.",
    ]
    title = "Distances to the centres" + ", and memberships" * (memberships is not None)
    return TextTable(title, [*header, "cluster"], rows, " ".join(filter(None, sentences)))


def build_error_table(run: LloydTrace, is_fuzzy: bool) -> TextTable:
    errors = format_numbers([*run.errors, *run.updated_errors, np.nan], 6)
    columns = {
        "Iteration": [str(step + 1) for step in range(len(run.errors))],
        "Rows that moved": [f"{count:,}" for count in run.moved],
        "Objective" if is_fuzzy else "After assigning": errors[: len(run.errors)],
        **({} if is_fuzzy else {"After updating": errors[len(run.errors) :]}),
    }
    title = "" if is_fuzzy else "Sum of squared errors"
    return TextTable(title, list(columns), list(zip(*columns.values(), strict=True)))


def describe_ending(run: LloydTrace) -> str:
    if run.converged:
        return "Converged. This is one plain run from one start; a search may find a lower error."
    return "Stopped before convergence. Raise --max-iter (max_iter in Python) to see more."
