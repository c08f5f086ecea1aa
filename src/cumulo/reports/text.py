"""The elements of a report, and their layout for a terminal.

A report is a list of elements: a string is a paragraph, and a `TextTable` is a table. Elements hold plain
text, so the terminal and the HTML page show the same report.
"""

import math
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

LINE_WIDTH = 80
_ROUNDING_TOLERANCE = 1e-15  # values this close, relatively, differ by rounding alone
_COLUMN_SEPARATOR = "  "
_MAX_NAME_WIDTH = 32
_MAX_HEADING_WIDTH = 26
# Control codes, line breaks, lone surrogates, and the marks that reverse the direction of what follows.
_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}
_BIDIRECTIONAL_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class TextTable(NamedTuple):
    """A table of text. Its first column names the rows, and the others hold numbers.

    With `prose`, the last column holds sentences instead, which are left-aligned and wrapped.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    prose: bool = False
    shades: Sequence[Sequence[float]] = ()  # for the page: from -1 to 1, for the cells after each row's first


class Card(NamedTuple):
    """One cluster on the page."""

    label: int
    title: str
    facts: Sequence[str]
    fraction: float
    description: str
    traits: Sequence[
        tuple[str, str, str, str]
    ]  # a name, "high", "low" or "", its value and the overall value
    details: Sequence[tuple[str, str]]  # a heading and its text


class CardGrid(NamedTuple):
    """Cards for the page, and the tables that a terminal shows instead."""

    cards: Sequence[Card]
    tables: Sequence[TextTable]


class Section(NamedTuple):
    """A heading. The page puts the main figure before the first one."""

    heading: str


ReportElement = str | TextTable | CardGrid | Section


def render_report(elements: Iterable[ReportElement], width: int = LINE_WIDTH) -> str:
    """Lay a report out in lines of at most `width`. A wide table continues below itself."""
    return "\n\n".join(_render_element(element, width) for element in elements if element)


def _render_element(element: ReportElement, width: int) -> str:
    if isinstance(element, CardGrid):
        return render_report(element.tables, width)
    if isinstance(element, Section):
        return f"{element.heading}\n{'=' * len(element.heading)}"
    return "\n".join(
        _wrap_text(element, width) if isinstance(element, str) else _render_table(element, width)
    )


def escape_unprintable(text: str) -> str:
    """The text on one line, with control characters replaced by escape sequences."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNPRINTABLE
        or unicodedata.bidirectional(character) in _BIDIRECTIONAL_CONTROLS
        else character
        for character in text
    )


def format_number(value: float, digits: int = 5) -> str:
    """One number with about `digits` significant digits; a dash for NaN."""
    return format_numbers([value], digits)[0]


def format_numbers(
    values: Iterable[float], digits: int = 5, *, by_spread: bool = False, group_digits: bool = False
) -> list[str]:
    """Numbers with the same decimals, enough to give the largest `digits` significant digits.

    `by_spread` adds decimals where values are close together, until their range shows three digits.
    `group_digits` adds thousands separators from 10,000, which leaves years as they are.
    """
    values = [float(value) for value in values]
    finite = [value for value in values if math.isfinite(value)]
    largest = max(map(abs, finite), default=0.0)
    exponent = math.floor(math.log10(largest)) if largest else 0
    if (
        by_spread
        and finite
        and largest * _ROUNDING_TOLERANCE < (spread := max(finite) - min(finite)) < math.inf
    ):
        digits = min(15, max(digits, exponent - math.floor(math.log10(spread)) + 3))
    separator = "," * (group_digits and exponent >= 4)
    style = f"z{separator}.{max(0, digits - 1 - exponent)}f" if -5 < exponent < 13 else f"z.{digits - 1}e"
    return ["-" if math.isnan(value) else format(value, style) for value in values]


def format_percent(fraction: float, decimals: int = 1) -> str:
    """A fraction that rounds to none or all without being so is written as an inequality."""
    text, step = f"{fraction:z.{decimals}%}", 10.0 ** -(decimals + 2)
    if 1e-9 < fraction < step / 2:
        return f"<{step:.{decimals}%}"
    if 1e-9 < 1 - fraction < step / 2:
        return f">{1 - step:.{decimals}%}"
    return "-" if math.isnan(fraction) else text


def _wrap_text(text: str, width: int) -> list[str]:
    text = escape_unprintable(text)
    # `textwrap` counts characters, and some scripts take two cells a character.
    for characters in range(width, 0, -1):
        lines = textwrap.wrap(text, characters, break_on_hyphens=False)
        if all(cell_len(line) <= width for line in lines):
            break
    return lines


def truncate_text(text: str, width: int) -> str:
    """Remove the middle, since long names often differ only at their end."""
    if cell_len(text) <= width:
        return text
    tail = (width - 3) // 2
    return set_cell_size(text, width - 3 - tail) + "..." + set_cell_size(text[::-1], tail)[::-1]


def _render_table(table: TextTable, width: int) -> Iterator[str]:
    yield from _wrap_text(table.title, width)
    header = [truncate_text(escape_unprintable(heading), _MAX_HEADING_WIDTH) for heading in table.header]
    rows = [
        [truncate_text(escape_unprintable(row[0]), _MAX_NAME_WIDTH), *map(escape_unprintable, row[1:])]
        for row in table.rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    if table.prose:
        yield from _render_prose_rows(header, rows, widths[:-1], width)
    else:
        for index, column_group in enumerate(_split_columns(widths, width)):
            if index:
                yield ""
            rule = ["-" * column_width for column_width in widths]
            yield from (_format_row(row, widths, column_group) for row in (header, rule, *rows))
    yield from _wrap_text(table.note, width)


def _split_columns(widths: list[int], width: int) -> list[list[int]]:
    """The columns in groups that fit beside the first one."""
    column_groups: list[list[int]] = [[]]
    used = widths[0]
    for column in range(1, len(widths)):
        needed = len(_COLUMN_SEPARATOR) + widths[column]
        if column_groups[-1] and used + needed > width:
            column_groups.append([])
            used = widths[0]
        column_groups[-1].append(column)
        used += needed
    return column_groups


def _format_row(row: Sequence[str], widths: list[int], columns: Iterable[int]) -> str:
    cells = (" " * (widths[column] - cell_len(row[column])) + row[column] for column in columns)
    return _COLUMN_SEPARATOR.join([set_cell_size(row[0], widths[0]), *cells]).rstrip()


def _render_prose_rows(
    header: list[str], rows: list[list[str]], widths: list[int], width: int
) -> Iterator[str]:
    indent = sum(widths) + len(_COLUMN_SEPARATOR) * len(widths)
    text_width = max(width - indent, _MAX_HEADING_WIDTH)
    longest = min(text_width, max(cell_len(row[-1]) for row in (header, *rows)))
    for row in (header, ["-" * column_width for column_width in (*widths, longest)], *rows):
        start = _format_row(row, widths, range(1, len(widths)))
        for line in _wrap_text(row[-1], text_width) or [""]:
            yield (set_cell_size(start, indent) + line).rstrip()
            start = ""
