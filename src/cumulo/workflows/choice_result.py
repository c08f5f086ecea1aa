"""A choice of k with its report and figure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cumulo.model_selection.result import Choice
from cumulo.reports.model_selection import build_choice_report
from cumulo.reports.text import ReportElement
from cumulo.workflows.presentable import Presentable

if TYPE_CHECKING:
    from cumulo.plots.results import FigureSpec


@dataclass(frozen=True, eq=False)
class ChoiceResult(Choice, Presentable):
    def build_report(self) -> list[ReportElement]:
        return build_choice_report(self)

    def build_figures(self) -> Iterator[FigureSpec]:
        from cumulo.plots.results import build_criteria_figure

        yield build_criteria_figure(self)
