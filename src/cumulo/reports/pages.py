"""A result as one self-contained HTML page: the text report with figures."""

from collections.abc import Iterable
from itertools import takewhile

from cumulo.core.atomic_files import AnyPath, validate_output_path, write_atomically
from cumulo.plots import style
from cumulo.plots.files import check_suffix, render_png
from cumulo.plots.results import FigureSpec
from cumulo.reports.html import render_template
from cumulo.reports.text import ReportElement, Section

_PIXELS_PER_INCH = 100


def validate_report_path(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Raise `InputError` for a path that no report can be written to."""
    validate_output_path(path, inputs)
    check_suffix(path, (".html", ".htm"), "a report")


def write_page(report: Iterable[ReportElement], figures: Iterable[FigureSpec], path: AnyPath) -> None:
    validate_report_path(path)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(render_page("report.html", report, figures), encoding="utf-8")


def render_page(template: str, report: Iterable[ReportElement], figures: Iterable[FigureSpec]) -> str:
    """The main figure goes before the first `Section`, or else after the opening paragraphs."""
    title, *elements = filter(None, report)
    opening = list(takewhile(lambda element: not isinstance(element, Section), elements))
    if len(opening) == len(elements):
        opening = list(takewhile(lambda element: isinstance(element, str), elements))
    images = [
        {
            "title": figure.title,
            "caption": figure.caption,
            "width": round(figure.size[0] * _PIXELS_PER_INCH),
            "png": render_png(figure.create_figure()),
        }
        for figure in figures
    ]
    parts = [*opening, *images[:1], *elements[len(opening) :], *images[1:]]
    return render_template(template, title=str(title).removesuffix("."), parts=parts, get_color=style.color)
