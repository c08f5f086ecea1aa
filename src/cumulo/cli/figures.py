"""`--plot` and `--report`. Matplotlib and Jinja are imported only if one is requested."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cumulo.workflows.presentable import Presentable


def validate_figure_paths(plot: Path | None, report: Path | None, inputs: list[str | Path]) -> None:
    """Reject, before any work, a `--plot` or `--report` path that can't be written."""
    if plot is not None:
        from cumulo.plots.files import check_plot_path

        check_plot_path(plot, inputs)
    if report is not None:
        from cumulo.reports.pages import validate_report_path

        validate_report_path(report, inputs)


def write_figures(result: Presentable, plot: Path | None, report: Path | None) -> None:
    if plot is not None:
        from cumulo.plots.files import save_figure

        save_figure(next(result.build_figures()).create_figure(), plot)
    if report is not None:
        result.save_report(report)
