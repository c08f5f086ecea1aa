"""Splitting lines of text into cells, and detecting the separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cumulo.core.errors import InputError
from cumulo.tables.chunks.parsing import CellFormat, parse_cells

SPACES = " "  # as a separator, any run of whitespace
MAX_LINE_LENGTH = 2**24
SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", SPACES: "space"}
_SAMPLE_ROWS = 60
_WORD = re.compile(r'"(?:[^"]|"")*"(?![^ \t])|[^ \t]+')
_PHRASE = re.compile(r'"(?:[^"]|"")*"(?![^ \t])|[^ \t]+(?: [^ \t]+)*')
_NUMBER = "[-+]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?"
_NUMBER_AT_EDGE = re.compile(f"^{_NUMBER} | {_NUMBER}$")


class Record(NamedTuple):
    line: int  # the 1-based number of its first line
    cells: list[str]
    text: str  # as written, without the line terminator


def parse_separator(name: str) -> str:
    by_name = {"\\t": "\t"} | {word: separator for separator, word in SEPARATOR_NAMES.items()}
    separator = by_name.get(name.lower(), name)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(
            f"--separator must be 'tab', 'space' or one ASCII character such as ';', got {name!r}."
        )
    return separator


def split_delimited(lines: Iterable[str], separator: str, first_line: int, name: str) -> Iterator[Record]:
    """Yield the records in `lines`, consuming no more lines than each record needs."""
    consumed: list[str] = []

    def consume_lines() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line
        if consumed:
            raise csv.Error

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    try:
        for cells in csv.reader(consume_lines(), delimiter=separator, skipinitialspace=True):
            text = "".join(consumed).rstrip("\r\n")
            if len(consumed) > 1:  # two stray quotes must not merge the rows between them
                next(csv.reader(consumed, delimiter=separator, skipinitialspace=True, strict=True))
            if f"{separator} " in separator + text and f'{separator} "' not in re.sub(
                " +", " ", separator + text
            ):
                cells = next(csv.reader(consumed, delimiter=separator))  # keep leading spaces, as Polars does
            yield Record(first_line, cells, text)
            first_line += len(consumed)
            consumed.clear()
    except csv.Error:
        raise InputError(
            f"Line {first_line} of {name} opens a quotation mark that is never closed. Close or remove it."
        ) from None


class Alignment:
    """The columns of space-aligned text, inferred from its first lines.

    A single space is part of a cell, as in `New York`, unless single spaces separate numbers.
    """

    def __init__(self, lines: Sequence[str]) -> None:
        lines = [line.rstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
        phrases = [_PHRASE.findall(line) for line in lines]
        merged_count = sum(_has_merged_number(cells) or len(cells) == 1 for cells in phrases)
        # "Item 1" is one cell if only then every row has as many cells as the header has names.
        phrases_fit = (
            len(set(map(len, phrases))) == 1 < len(phrases[0])
            and _WORD.findall(lines[0]) == phrases[0]
            and not any(re.search(f"(^| ){_NUMBER} {_NUMBER}( |$)", line) for line in lines)
        )
        self._pattern = _WORD if 2 * merged_count > len(lines) and not phrases_fit else _PHRASE
        self.width = find_modal_width(map(self._pattern.findall, lines))
        rows = ([cell.span() for cell in self._pattern.finditer(line)] for line in lines)
        spans = [row for row in rows if len(row) == self.width]
        self._starts, self._stops = np.zeros((2, 0))
        if spans:
            starts, stops = np.min(spans, axis=0)[:, 0], np.max(spans, axis=0)[:, 1]
            if (starts[1:] >= stops[:-1]).all():
                self._starts, self._stops = starts, stops

    def split_lines(self, lines: Iterable[str], first_line: int) -> Iterator[Record]:
        for number, line in enumerate(lines, first_line):
            text = line.rstrip("\r\n")
            cells = self._pattern.findall(text)
            if cells and (len(cells) != self.width or cells[0] == "#"):
                cells = self._split_irregular(text)
            yield Record(number, [_unquote(cell) for cell in cells] if '"' in text else cells, text)

    def _split_irregular(self, line: str) -> list[str]:
        words, phrases = _WORD.findall(line), _PHRASE.findall(line)
        if line.lstrip().startswith("#"):
            names = line.lstrip("# \t").split()  # as numpy.savetxt writes a header
            if len(names) == self.width:
                return ["#" + names[0], *names[1:]]
            return words if len(words) == self.width else [line]
        if len(words) == self.width and (_has_merged_number(phrases) or not len(self._starts)):
            return words
        if len(phrases) == self.width:
            return phrases
        if "  " not in line or not len(self._starts):
            return words
        return self._split_by_offset(_PHRASE, line) or self._split_by_offset(_WORD, line) or words

    def _split_by_offset(self, pattern: re.Pattern[str], line: str) -> list[str]:
        """Assign each cell to the nearest column. Return no cells if one overlaps two columns."""
        cells = [""] * self.width
        for match in pattern.finditer(line):
            distances = np.maximum(self._starts - match.end(), match.start() - self._stops)
            if (distances < 0).sum() > 1:
                return []
            column = int(distances.argmin())
            cells[column] = f"{cells[column]} {match[0]}".lstrip()
        return cells


def _has_merged_number(phrases: list[str]) -> bool:
    """Whether only a single space separates a number from its neighbour."""
    return any(" " in phrase and phrase[0] != '"' and _NUMBER_AT_EDGE.search(phrase) for phrase in phrases)


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def find_modal_width(rows: Iterable[list[str]]) -> int:
    """The most frequent cell count. Narrow rows, which may be titles, have less weight."""
    counts = Counter(len(row) for row in rows if row)
    return max(counts, key=lambda width: (counts[width] * min(width, 4), width), default=1)


class _SeparatorFit(NamedTuple):
    regular_count: int  # of rows with the modal width
    regular_fraction: float  # of the rows from the first such row on
    number_fraction: float  # of their cells
    has_only_decimal_commas: bool  # every comma is part of a number

    @property
    def score(self) -> float:
        return self.regular_fraction * (0.01 + self.number_fraction)


def detect_separator(head: Sequence[str]) -> str:
    """The separator that gives rows of equal width with the most numbers."""
    lines = [line for line in head if line.strip()]
    lines = [line for line in lines if not line.lstrip().startswith(("#", "```"))] or lines
    if not lines:
        return ","
    sample = lines[-_SAMPLE_ROWS:]
    if _is_one_column(lines[0], sample):
        return ";" if any("," in line for line in lines) else ","
    fits = {
        separator: _measure_fit(_split_leniently(lines, separator)[-_SAMPLE_ROWS:])
        for separator in "\t;|,"  # the first wins a tie
        if any(separator in line for line in sample)
    }
    # Splitting `Paris;1,5` at its decimal comma gives as many numbers, but no more regular rows.
    if "," in fits and any(
        fit.has_only_decimal_commas
        and fit.number_fraction > 0
        and fit.regular_count >= fits[","].regular_count
        for separator, fit in fits.items()
        if separator != ","
    ):
        del fits[","]
    best = max(
        fits, key=lambda separator: (fits[separator].score, fits[separator].regular_count), default=","
    )
    best_fit = fits.get(best, _SeparatorFit(0, 0, 0, False))
    is_convincing = best_fit.regular_fraction >= 0.8 and best_fit.number_fraction > 0
    if (is_convincing and best != ",") or not any(" " in line or "\t" in line for line in sample):
        return best
    if is_convincing and not any(re.search("[0-9] +[-0-9]", line) for line in sample):
        return best
    aligned = _measure_fit([record.cells for record in Alignment(sample).split_lines(sample, 1)])
    is_plausible = aligned.has_only_decimal_commas if is_convincing else aligned.number_fraction > 0
    return SPACES if is_plausible and aligned.score > best_fit.score else best


def _is_one_column(first_line: str, sample: Sequence[str]) -> bool:
    """Whether lines such as `12,5` or `1 234` are single numbers, as they are under a single name."""
    if "," in first_line or any(separator in line for line in sample for separator in "\t;|"):
        return False
    is_number = parse_cells(pl.Series(sample, dtype=pl.String)).formats >= CellFormat.PLAIN
    has_comma = np.array(["," in line for line in sample])
    if has_comma.any():
        return bool(is_number[has_comma].all())
    has_space = np.array([" " in line.strip() for line in sample])
    return bool(
        (is_number & ~has_space).mean() > 0.5 or (" " not in first_line.strip() and is_number[1:].all())
    )


def _split_leniently(lines: Sequence[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line.split(separator) for line in lines]


def _measure_fit(rows: list[list[str]]) -> _SeparatorFit:
    width = find_modal_width(rows)
    if width == 1:
        return _SeparatorFit(0, 0, 0, False)
    is_regular = [len(row) == width for row in rows]
    cells = pl.Series([cell for row in rows if len(row) == width for cell in row], dtype=pl.String)
    formats = parse_cells(cells).formats
    is_number, is_text = formats >= CellFormat.PLAIN, formats == CellFormat.TEXT
    body = slice(width if sum(is_regular) > 1 else 0, None)  # the header must not lower the score
    return _SeparatorFit(
        regular_count=sum(is_regular),
        regular_fraction=float(np.mean(is_regular[is_regular.index(True) :])),
        number_fraction=is_number[body].sum() / max(1, is_number[body].sum() + is_text[body].sum()),
        has_only_decimal_commas=not (is_text & cells.str.contains(",", literal=True).to_numpy()).any(),
    )
