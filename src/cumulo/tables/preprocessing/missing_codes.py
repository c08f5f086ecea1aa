"""Detecting numbers such as -999 or 99 that instruments and surveys write for a missing value."""

import re
from functools import partial

import numpy as np

from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.column_summary import ColumnSummary
from cumulo.tables.preprocessing.semantic_types import split_words
from cumulo.tables.table import Chunk

_NEGATIVE_CODE = re.compile(r"-(9+|9+[78]|9{2,}\.(9+|25)|8{2,}|7{2,})")
_POSITIVE_CODE = re.compile(r"9{2,}|9+[78]|9{3,}\.9+|8{2,}|7{2,}")
_PRICE = re.compile(r"\b(price|cost|fee|fare|charge|amount|msrp|preis|prix|precio|prezzo|preço)s?\b")
_PERCENTAGE = re.compile(r"\b(percent|percentage|percentile|pct|prozent|porcentaje)\b")
# Fewer distinct values are a rating scale or a small count.
_MIN_TAIL_VALUES = 12


def reject_missing_codes(column: ColumnSummary) -> None:
    """Raise `InputError` if such a number is far from the other values: it would get its own cluster."""
    table = column.table
    if table.get_column(column.name).parse_error is not None:
        return
    codes, side = _find_low_codes(column), "below"
    if not codes:
        codes, side = _find_high_codes(column), "above"
    if codes:
        row = next(filter(None, table.map_chunks(partial(_find_row_number, column.name, codes[0]))))
        options = " ".join(f"--missing {code:.10g}" for code in codes)
        raise InputError(
            f"Column {column.name!r} of {table.name} has {codes[0]:.10g} in row {row}, far {side} its other "
            f"values. If that means no value, pass {options}. To keep it, list the columns in --columns."
        )


def _split_codes(
    extreme: float, inward: np.ndarray, pattern: re.Pattern[str]
) -> tuple[list[float], np.ndarray]:
    """The leading values that match `pattern` and the rest, given distinct values from the extreme inward."""
    if not pattern.fullmatch(f"{extreme:.7g}"):
        return [], inward[:0]
    values = np.append(extreme, inward[inward != extreme])
    count = next(
        (index for index, value in enumerate(values) if not pattern.fullmatch(f"{value:.7g}")), len(values)
    )
    return [float(f"{value:.7g}") for value in values[:count]], values[count:]


def _find_low_codes(column: ColumnSummary) -> list[float]:
    if column.low > -7:
        return []
    codes, others = _split_codes(column.low, column.distinct_sample, _NEGATIVE_CODE)
    if not len(others):
        return []
    code = codes[0]
    if code <= -99 and others[0] > code / 2 and column.high < -10 * code:
        return codes
    # A short code, or one beside large values, stands out only as the sole negative value.
    is_repeated = np.count_nonzero(column.sample == code) > 1
    return codes if others[0] >= 0 and len(others) > 1 and is_repeated else []


def _find_high_codes(column: ColumnSummary) -> list[float]:
    if not _POSITIVE_CODE.fullmatch(f"{column.high:.7g}"):
        return []
    codes, others = _split_codes(column.high, column.distinct_sample[::-1], _POSITIVE_CODE)
    if len(others) < 2 or _is_plausible_maximum(column, others):
        return []
    span = others[0] - min(others[-1], 0)
    is_all_nines = set(f"{codes[0]:.7g}") <= set("9.")
    # 99 and 999 are the usual codes, so they need less evidence than 98 or 888.
    min_gap = (1.5 if is_all_nines else 5) * span
    distant = [code for code in codes if code - others[0] > min_gap]
    return distant if distant and min(distant) > 2 * max(set(codes) - set(distant), default=0) else []


def _is_plausible_maximum(column: ColumnSummary, others: np.ndarray) -> bool:
    """Whether `column.high` is a price, a percentage or the end of a long tail. `others` are descending."""
    words, high = split_words(column.name.replace("%", " percent ")), column.high
    if (_PRICE.search(words) and high < 1000) or (_PERCENTAGE.search(words) and high <= 100):
        return True
    is_price_point = (np.floor(others) % 10 == 9) | (np.rint(others * 100) % 100 == 99)  # 199 or 4.99
    has_long_tail = len(others) >= _MIN_TAIL_VALUES and others[0] > 4 * np.median(column.sample) > 0
    is_single = np.count_nonzero(column.sample > others[0]) <= 1
    return bool(is_price_point.mean() > 0.5 or (has_long_tail and is_single and high < 10 * others[0]))


def _find_row_number(name: str, value: float, chunk: Chunk) -> int | None:
    return next(iter(chunk.row_numbers[np.isclose(chunk.numbers(name), value, 1e-6, 0)]), None)
