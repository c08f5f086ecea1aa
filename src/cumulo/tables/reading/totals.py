"""Rows that aggregate other rows. A label alone rarely suffices: Total is a company, and Max a name."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from cumulo.tables.chunks.parsed import ParsedChunk
from cumulo.tables.chunks.parsing import CellFormat, infer_column_decimal, resolve_numbers
from cumulo.tables.chunks.store import ChunkStore

MAX_FOOTER_ROWS = 50

_TOTAL = (
    r"(?i)^((grand|sub)[- ]?)?(totals?|totale|totaal|totaux|total g[ée]n[ée]ral|sum|summe|somme|suma|soma|"
    r"gesamt(summe|ergebnis)?|insgesamt|итого|всего|合计|总计|合計|총계|합계|المجموع|جمع)( *\(.*\))?:?$"
)
_SUBTOTAL = r"(?i)(^| )(sub-?)?totals?( |:|$)|^(all|overall|zwischensumme)$|^total/"
_STATISTIC = (
    r"(?i)^(average|avg|mean|median|min(imum)?|max(imum)?|count|n|sd|std|st\.? ?dev|standard deviation|"
    r"moyenne|media|promedio|mittelwert|durchschnitt)\.?:?$"
)
_MIN_UNLABELLED_DIGITS = 6  # an unlabelled row is a total only if its sums agree in this many digits
_LABELLED_TOLERANCE = 1e-3  # the terms may have been rounded after they were summed


class NumberColumns(NamedTuple):
    """The columns that hold mostly numbers, with provisional decimal marks."""

    indices: list[int]
    decimals: list[str]

    @classmethod
    def from_store(cls, store: ChunkStore) -> "NumberColumns":
        counts = store.format_counts
        is_numeric = counts[:, CellFormat.PLAIN :].sum(axis=1) >= np.maximum(counts[:, CellFormat.TEXT], 1)
        marks = list(map(infer_column_decimal, counts[is_numeric].tolist()))
        default = store.options.decimal or max(
            ",." if store.source.separator == ";" else ".,", key=marks.count
        )
        return cls(np.flatnonzero(is_numeric).tolist(), [mark or default for mark in marks])

    def select(self, positions: Sequence[int] | np.ndarray) -> "NumberColumns":
        return NumberColumns([self.indices[i] for i in positions], [self.decimals[i] for i in positions])

    def resolve(self, chunk: ParsedChunk) -> np.ndarray:
        """The values of these columns, (columns, rows)."""
        decimals = np.array(self.decimals)[:, None]
        return resolve_numbers(chunk.values[self.indices], chunk.formats[self.indices], decimals)


def match_rows(chunk: ParsedChunk, pattern: str) -> np.ndarray:
    """For each row, whether any of its text cells matches `pattern`."""
    if not chunk.texts:
        return np.zeros(len(chunk), dtype=bool)
    matches = pl.concat(chunk.texts.values()).str.contains(pattern).fill_null(False)
    return np.logical_or.reduce(matches.to_numpy().reshape(len(chunk.texts), len(chunk)))


class TotalsFinder:
    def __init__(self, store: ChunkStore, numbers: NumberColumns) -> None:
        self._store, self._numbers = store, numbers

    def find_subtotals(self) -> np.ndarray | list[int]:
        """The labelled rows that sum the rows since the previous labelled row."""
        if not self._store.format_counts[:, CellFormat.TEXT].any():
            return []
        found, label_count, carry = [], 0, np.zeros(len(self._numbers.indices))
        for row_numbers, totals, sums in self._store.map(partial(_sum_between_labels, self._numbers)):
            with np.errstate(all="ignore"):
                sums[:, 0] += carry
                sum_counts = (np.abs(sums[:, :-1] - totals) < _LABELLED_TOLERANCE * np.abs(totals)).sum(
                    axis=0
                )
            found.append(row_numbers[(sum_counts > 0) & (2 * sum_counts >= (np.abs(totals) > 0).sum(axis=0))])
            label_count, carry = label_count + len(row_numbers), sums[:, -1]
        subtotals = np.concatenate(found)
        # Among many rows of a category named "All", some are sums by chance.
        return subtotals if 2 * len(subtotals) >= label_count - 1 else []

    def find_grand_totals(self) -> list[int]:
        """The labelled aggregates in the footer, and a first or last row of sums."""
        stop = len(self._store)
        indices = np.union1d(np.arange(min(stop, 20)), np.arange(max(0, stop - MAX_FOOTER_ROWS - 20), stop))
        edges = self._store.take(indices)
        values = self._numbers.resolve(edges)
        labels: list[str] = []
        while len(labels) < min(stop - 1, MAX_FOOTER_ROWS) and (
            label := self._get_label(edges, -1 - len(labels))
        ):
            labels.append(label)
        stop -= len(labels)
        found = [
            int(edges.row_numbers[row])
            for row, label in zip(range(-1, -len(labels) - 1, -1), labels, strict=True)
            if (re.match(_TOTAL, label) and not self._store.source.is_typed)
            or self._is_sum_row(values[:, row], range(stop))
            or (re.match(_STATISTIC, label) and self._is_statistic_row(edges, row, stop))
        ]
        body = values[:, : len(edges) - len(labels)]
        is_labelled = match_rows(edges, f"({_TOTAL})|({_SUBTOTAL})")[0]
        if stop > (2 if is_labelled else 4) and self._is_sum_row(
            body[:, 0], range(1, stop), None if is_labelled else body[:, 1:]
        ):
            found.append(int(edges.row_numbers[0]))
        elif stop > 4 and self._is_sum_row(body[:, -1], range(stop - 1), body[:, :-1]):
            found.append(int(edges.row_numbers[-1 - len(labels)]))
        return found

    def _get_label(self, chunk: ParsedChunk, row: int) -> str:
        """The row's label, such as Total or Mean, unless another row has the same text."""
        for index, text in chunk.get_row_texts(row).items():
            is_label = any(re.search(pattern, text) for pattern in (_TOTAL, _SUBTOTAL, _STATISTIC))
            if is_label and sum(self._store.map(partial(_count_text, index, text))) == 1:
                return text
        return ""

    def _is_sum_row(self, cells: np.ndarray, rows: range, some_terms: np.ndarray | None = None) -> bool:
        """Whether half of `cells` are sums or means of `rows`, and some are sums.

        A row without a label comes with `some_terms`. It needs exact sums that exceed all their terms.
        """
        positions = np.flatnonzero(~np.isnan(cells))
        if some_terms is not None:  # most rows fail on these few terms, without a pass over the table
            candidates = np.flatnonzero(np.abs(cells) > np.fmax.reduce(np.abs(some_terms), axis=1, initial=0))
            if not len(candidates) or not self._compare_aggregates(cells, candidates, rows, True)[0].any():
                return False
        is_sum, is_mean = self._compare_aggregates(cells, positions, rows, some_terms is not None)
        matches = cells[positions[is_sum | is_mean]]
        digit_count = sum(len(f"{abs(cell):.10g}".replace(".", "").strip("0")) for cell in set(matches))
        is_significant = some_terms is None or digit_count >= _MIN_UNLABELLED_DIGITS
        return bool(is_sum.any()) and 2 * len(matches) >= len(positions) and is_significant

    def _compare_aggregates(
        self, cells: np.ndarray, positions: np.ndarray, rows: range, is_exact: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each cell at `positions`, whether it is the sum of `rows`, and whether it is their mean."""
        aggregate = partial(_aggregate_rows, self._numbers.select(positions), rows)
        counts, sums, lows, highs = np.stack(list(self._store.map(aggregate)), axis=1)
        count, low, high, cells = counts.sum(0), np.fmin.reduce(lows), np.fmax.reduce(highs), cells[positions]
        rounding, magnitude = np.array(list(map(_compute_rounding_error, cells))), np.abs(cells)
        with np.errstate(all="ignore"):
            tolerance = (
                np.minimum(rounding, 1e-4 * magnitude) if is_exact else _LABELLED_TOLERANCE * magnitude
            )
            is_sum = (np.abs(sums.sum(0) - cells) <= tolerance) & (cells != 0)
            is_mean = (low < high) & (np.abs(sums.sum(0) / count - cells) <= rounding)
        return is_sum & (magnitude > np.fmax(-low, high)) if is_exact else is_sum, is_mean

    def _is_statistic_row(self, edges: ParsedChunk, row: int, stop: int) -> bool:
        """Whether the row holds one statistic of the first `stop` rows."""
        cells = self._numbers.resolve(edges)[:, row]
        positions = np.flatnonzero(~np.isnan(cells))
        statistics = (np.mean, np.median, np.min, np.max, len, np.std, partial(np.std, ddof=1))
        match_counts = np.zeros(len(statistics))
        for position, cell in zip(positions, cells[positions], strict=True):
            values = np.hstack(list(self._store.map(self._numbers.select([int(position)]).resolve)))[0, :stop]
            if len(values := values[~np.isnan(values)]) > 1:
                with np.errstate(all="ignore"):
                    errors = np.abs([statistic(values) - cell for statistic in statistics])  # type: ignore[operator]
                match_counts += errors <= _compute_rounding_error(cell)
        is_sparse = len(edges.get_row_texts(row)) == 1 and len(positions) < len(cells)
        return bool(match_counts.max() >= (len(positions) // 2 + 1 if is_sparse else max(len(positions), 1)))


def _sum_between_labels(numbers: NumberColumns, chunk: ParsedChunk) -> tuple[np.ndarray, ...]:
    """The labelled rows' numbers and values, and the sums of the runs of rows around them."""
    labelled = np.flatnonzero(match_rows(chunk, f"({_TOTAL})|({_SUBTOTAL})"))
    values = numbers.resolve(chunk)
    totals = values[:, labelled]
    values[:, labelled] = 0
    values[np.isnan(values)] = 0
    with np.errstate(all="ignore"):
        return chunk.row_numbers[labelled], totals, np.add.reduceat(values, np.append(0, labelled), axis=1)


def _aggregate_rows(numbers: NumberColumns, rows: range, chunk: ParsedChunk) -> np.ndarray:
    """The count, sum, minimum and maximum of each column, over the chunk's part of `rows`."""
    values = numbers.resolve(chunk)[:, max(0, rows.start - chunk.start) : max(0, rows.stop - chunk.start)]
    with np.errstate(all="ignore"):
        extremes = (function.reduce(values, axis=1, initial=np.nan) for function in (np.fmin, np.fmax))
        return np.array([(~np.isnan(values)).sum(axis=1), np.nansum(values, axis=1), *extremes])


def _count_text(index: int, text: str, chunk: ParsedChunk) -> int:
    return int((chunk.texts[index] == text).sum()) if index in chunk.texts else 0


def _compute_rounding_error(value: float) -> float:
    """Half a unit in the last decimal place that `value` shows."""
    decimals = len(np.format_float_positional(value, trim="-").partition(".")[2])
    return max(0.5 * 10.0**-decimals, 1e-9 * abs(value))
