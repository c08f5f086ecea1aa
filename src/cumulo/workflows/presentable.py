"""The presentation methods that all results share. Matplotlib and Jinja are imported on first use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cumulo.core.atomic_files import AnyPath
from cumulo.reports.text import ReportElement, render_report

if TYPE_CHECKING:
    from cumulo.plots.results import FigureSpec


class Presentable(ABC):
    """A result with a text report, figures, and an HTML page that combines them."""

    @abstractmethod
    def build_report(self) -> list[ReportElement]:
        """The report's elements. The first is a sentence, which is also the page's title."""

    @abstractmethod
    def build_figures(self) -> Iterator[FigureSpec]:
        """The figures of the page. The first is the one that `plot` draws."""

    def plot(self) -> Any:
        """Draw what `--plot` writes in a new pyplot figure, and return its first axes."""
        from matplotlib import pyplot

        return next(self.build_figures()).create_figure(pyplot.figure).axes[0]

    def report(self) -> str:
        """The text that the command prints."""
        return render_report(self.build_report())

    def save_report(self, path: AnyPath) -> None:
        """Write what `--report` writes: one self-contained HTML page."""
        from cumulo.reports.pages import write_page

        write_page(self.build_report(), self.build_figures(), path)

    def _repr_html_(self) -> str:
        from cumulo.reports.pages import render_page

        return render_page("fragment.html", self.build_report(), self.build_figures())
