"""Parsing the text of cells as numbers.

Each cell is parsed independently into a value and a format. The meaning of `1.234` or `1,234` depends on the
rest of the file, so such a cell gets its decimal value and a format that `resolve_numbers` acts on later.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl


class CellFormat(IntEnum):
    BLANK = 0
    MISSING = 1  # NA, ?, #DIV/0!
    TEXT = 2
    PLAIN = 3  # a number that is the same under either decimal mark; all later formats are numbers too
    PADDED = 4  # 0877076
    POINT = 5  # 12.5 or 1,234,567: a number only where the decimal mark is a point
    COMMA = 6  # 12,5 or 1.234.567
    POINT_OR_THOUSANDS = 7  # 1.234
    COMMA_OR_THOUSANDS = 8  # 1,234


AMBIGUOUS_FORMATS = [CellFormat.POINT_OR_THOUSANDS, CellFormat.COMMA_OR_THOUSANDS]
_AMBIGUOUS_OFFSET = CellFormat.POINT_OR_THOUSANDS - CellFormat.POINT


class ParsedCells(NamedTuple):
    values: np.ndarray  # float64, NaN where the cell is not a number
    formats: np.ndarray  # uint8
    symbols: np.ndarray  # uint8: 0, or 1 + the index in SYMBOLS of the cell's currency or unit


CURRENCY_SIGNS = tuple("$€£¥₹₩₽₺₪฿")
_CURRENCY_CODES = "USD EUR GBP CHF JPY CNY INR CAD AUD BRL MXN SEK NOK DKK PLN"
_CURRENCY_NAMES = "US$ R$ A$ C$ kr kr. Rs Rs. zł Kč 元 円"
_UNITS = "% mg g kg lb lbs oz mm cm m km ft m² ml kWh ° °C °F"
_CURRENCIES = (*CURRENCY_SIGNS, *_CURRENCY_CODES.split(), *_CURRENCY_NAMES.split())
FLAG = "flag"
SYMBOLS = (*_CURRENCIES, *_UNITS.split(), FLAG)
# Eurostat's observation flags, which it writes in alphabetical order: b is a break, p is provisional.
_FLAGGED = r"([0-9:]) +(?:b?c?d?e?f?n?p?r?s?u?z?|[im])$"
_RATING_LABEL = r"[^\W\d_]\D*?"
_RATING = re.compile(
    rf"([-+]?\d\d?)\b[-=:.)( ]*{_RATING_LABEL}|{_RATING_LABEL}(?:(?=[-+]\d)|[(=:] ?)([-+]?\d\d?)\)?"
)

_MISSING_MARKERS = (
    *("na", "n/a", "n.a.", "n.a", "n/d", "n.d.", "k.a.", "nan", "-nan", "<na>", "nat", "null", "(null)"),
    *("none", "nil", "missing", "(blank)", "\\n", "?", ".", "..", "...", "*", "-", "--", ":"),
    *("\N{EN DASH}", "\N{EM DASH}", "\N{HORIZONTAL ELLIPSIS}"),
    *("#n/a", "#na", "#n/a n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"),
    *("#spill!", "#calc!"),
)

# The zeros of Arabic, Persian, Devanagari, Bengali, Thai and full-width digits.
_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10)
_TO_ASCII = {chr(zero + digit): str(digit) for zero in _ZEROS for digit in range(10)} | {
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{FULLWIDTH HYPHEN-MINUS}": "-",
    "\N{FULLWIDTH FULL STOP}": ".",
    "\N{FULLWIDTH COMMA}": ",",
    "\N{FULLWIDTH PERCENT SIGN}": "%",
    "\N{ARABIC DECIMAL SEPARATOR}": ".",
    "\N{ARABIC THOUSANDS SEPARATOR}": " ",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{THIN SPACE}": " ",
    "\N{ZERO WIDTH SPACE}": "",
    "\N{LEFT-TO-RIGHT MARK}": "",
    "\N{RIGHT-TO-LEFT MARK}": "",
}
_HORIZONTAL_RULE = "[-=:+]{3,}"  # printed under the header by databases and Markdown
_MISSING = f"^(?i:{_HORIZONTAL_RULE}|{'|'.join(map(pl.escape_regex, _MISSING_MARKERS))})$"
_PREFIX, _SUFFIX = (
    "|".join(map(pl.escape_regex, sorted(symbols, key=len, reverse=True)))
    for symbols in ((*_CURRENCIES, "%"), SYMBOLS[:-1])  # Turkish writes %12
)
_NOT_PLAIN_TEXT = rf"^$|[-0-9{''.join(_TO_ASCII)}]|{_MISSING}"
_DIGITS = rf"[-+0-9.,' ()eEdD{''.join(_TO_ASCII)}]"
_NUMBER_CHARACTERS = rf"^({_DIGITS}*({_PREFIX}))?{_DIGITS}+(({_SUFFIX})\)?)?$"


def _build_number_pattern(decimal: str, thousands: str) -> str:
    in_threes = rf"[1-9][0-9]{{0,2}}([{thousands} '][0-9]{{3}})+"
    in_twos = rf"[1-9][0-9]?([{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"  # India's 12,34,567
    grouped = f"{in_threes}|{in_twos}"
    return rf"^[-+]?(([0-9]+|{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


def parse_cells(cells: pl.Series, missing: tuple[str, ...] = (), has_flags: bool = False) -> ParsedCells:
    """Parse a series of strings. `missing` extends the default missing-value markers."""
    cells = cells.fill_null("").str.strip_chars()
    if not missing and not any(part.str.contains(_NOT_PLAIN_TEXT).any() for part in (cells.head(9), cells)):
        formats = np.full(len(cells), CellFormat.TEXT, np.uint8)
        return ParsedCells(np.full(len(cells), np.nan), formats, np.zeros_like(formats))
    has_comma = cells.str.contains(",", literal=True)
    normalized = cells.str.replace(",", ".", literal=True) if has_comma.any() else cells
    values = normalized.cast(pl.Float64, strict=False).to_numpy(writable=True)
    is_number = np.isfinite(values)
    formats = np.zeros(len(cells), np.uint8)
    formats[is_number] = _classify_literals(normalized.filter(is_number))
    if has_comma.any():
        formats[is_number & has_comma.to_numpy()] += CellFormat.COMMA - CellFormat.POINT
    symbols = np.zeros(len(cells), np.uint8)
    if not is_number.all():
        others = np.flatnonzero(~is_number)
        values[others], formats[others], symbols[others] = _parse_non_literals(cells.gather(others))
        if has_flags and (is_flagged := cells.gather(others).str.contains(_FLAGGED).to_numpy()).any():
            flagged = others[is_flagged]
            values[flagged], formats[flagged], _ = parse_cells(
                cells.gather(flagged).str.replace(_FLAGGED, "$1")
            )
            symbols[flagged[formats[flagged] >= CellFormat.PLAIN]] = SYMBOLS.index(FLAG) + 1
    if missing:
        is_missing = match_markers(cells, missing).to_numpy() | np.isin(values, _parse_codes(missing))
        values[is_missing], formats[is_missing] = np.nan, CellFormat.MISSING
    return ParsedCells(values, formats, symbols)


def parse_numbers(
    cells: pl.Series, missing: tuple[str, ...], values: np.ndarray, formats: np.ndarray
) -> None:
    """Copy a numeric series to `values`, and update `formats` where a cell is missing or infinite (text)."""
    values[:] = (cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
    if missing:  # a code such as -999.9 is rounded to the precision of the column
        codes = pl.Series(_parse_codes(missing)).cast(cells.dtype if cells.dtype.is_float() else pl.Float64)
        values[np.isin(values, codes.cast(pl.Float64).to_numpy())] = np.nan
    if not np.isfinite(values).all():
        formats[np.isnan(values)] = CellFormat.MISSING
        formats[cells.is_null().to_numpy()] = CellFormat.BLANK
        formats[np.isinf(values)] = CellFormat.TEXT
        values[np.isinf(values)] = np.nan


def parse_rating(text: str) -> float | None:
    """The number of a labelled rating: `+3 great`, `1 = poor`, `I hate it!-5`, `Good (4)`."""
    match = _RATING.fullmatch(text)
    return None if match is None else float(match[1] or match[2])


def match_markers(cells: pl.Series, markers: tuple[str, ...]) -> pl.Series:
    return cells.str.to_lowercase().is_in([marker.strip().lower() for marker in markers])


def _parse_codes(missing: tuple[str, ...]) -> np.ndarray:
    """Numeric markers are matched by value too, since the file may write -999 as -999.0."""
    return (
        pl.Series(missing).str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
    )


def resolve_numbers(values: np.ndarray, formats: np.ndarray, decimal: str | np.ndarray) -> np.ndarray:
    """The values under a decimal mark, or an array of marks. Cells that need the other mark are NaN."""
    invalid_format = np.where(decimal == ".", CellFormat.COMMA, CellFormat.POINT).astype(np.uint8)
    if (is_thousands := formats == invalid_format + _AMBIGUOUS_OFFSET).any():
        values = np.where(is_thousands, np.rint(np.where(is_thousands, values, 0) * 1000), values)
    if (is_invalid := formats == invalid_format).any():
        values = np.where(is_invalid, np.nan, values)
    return values


def count_formats(formats: np.ndarray) -> np.ndarray:
    """For `formats` of shape (columns, rows), each column's count of each format."""
    counts = np.zeros((len(formats), len(CellFormat)), np.int64)
    for cell_format in range(formats.min(initial=0), formats.max(initial=0) + 1):
        # Counting bits is several times faster than `bincount` or `sum`, which widen each byte.
        counts[:, cell_format] = np.bitwise_count(np.packbits(formats == cell_format, axis=1)).sum(axis=1)
    return counts


def infer_column_decimal(counts: Sequence[int]) -> str | None:
    """The decimal mark that most of a column's unambiguous cells need, from its format counts."""
    points, commas = counts[CellFormat.POINT], counts[CellFormat.COMMA]
    return None if not points and not commas else "." if points >= commas else ","


def infer_format_hints(counts: np.ndarray, decimal: str | None) -> np.ndarray:
    """For each column, PLAIN, POINT or COMMA if a CSV parser could have read its numbers so; else TEXT."""
    hints = np.full(len(counts), CellFormat.TEXT, np.uint8)
    other_counts = counts.sum(axis=1) - counts[:, CellFormat.BLANK] - counts[:, CellFormat.PLAIN]
    hints[(other_counts == 0) & (counts[:, CellFormat.PLAIN] > 0)] = CellFormat.PLAIN
    for mark, certain, ambiguous in zip(
        ".,", (CellFormat.POINT, CellFormat.COMMA), AMBIGUOUS_FORMATS, strict=True
    ):
        if decimal in (None, mark):
            hints[(counts[:, certain] > 0) & (other_counts == counts[:, certain] + counts[:, ambiguous])] = (
                certain
            )
    return hints


def _classify_literals(cells: pl.Series) -> np.ndarray:
    """The formats of valid floating-point literals."""
    formats = np.full(len(cells), CellFormat.PLAIN, np.uint8)
    has_point = cells.str.contains(".", literal=True)
    is_ambiguous = cells.filter(has_point).str.contains(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$").to_numpy()
    formats[has_point.to_numpy()] = np.where(is_ambiguous, CellFormat.POINT_OR_THOUSANDS, CellFormat.POINT)
    has_leading_zero = cells.str.starts_with("0") & ~has_point & (cells.str.len_bytes() > 1)
    if has_leading_zero.any():
        is_padded = cells.filter(has_leading_zero).str.contains("^[0-9]+$").to_numpy()
        formats[np.flatnonzero(has_leading_zero.to_numpy())[is_padded]] = CellFormat.PADDED
    return formats


def _parse_non_literals(cells: pl.Series) -> ParsedCells:
    """Parse blanks, missing-value markers, text and formatted numbers."""
    values = np.full(len(cells), np.nan)
    formats = np.full(len(cells), CellFormat.TEXT, np.uint8)
    symbols = np.zeros(len(cells), np.uint8)
    formats[(cells == "").to_numpy()] = CellFormat.BLANK
    indices = np.flatnonzero(cells.str.contains(f"{_MISSING}|{_NUMBER_CHARACTERS}").to_numpy())
    if len(indices):
        is_missing = cells.gather(indices).str.contains(_MISSING).to_numpy()
        formats[indices[is_missing]] = CellFormat.MISSING
        indices = indices[~is_missing]
    if len(indices):
        values[indices], formats[indices], symbols[indices] = _parse_formatted(cells.gather(indices))
    return ParsedCells(values, formats, symbols)


def _parse_formatted(cells: pl.Series) -> ParsedCells:
    symbols = np.zeros(len(cells), np.uint8)
    if cells.str.contains("[^0-9.,-]|.-").any():
        cells, symbols = _strip_symbols(cells)
    unspaced = cells.str.replace_all("[ ']", "") if cells.str.contains("[ ']").any() else cells
    as_comma = _parse_with_marks(cells, unspaced, ",", ".")
    as_point = _parse_with_marks(cells, unspaced, ".", ",")
    is_point, is_comma = np.isfinite(as_point), np.isfinite(as_comma)
    formats = np.select(
        [~is_point & ~is_comma, ~is_comma, ~is_point, as_point == as_comma, abs(as_point) < abs(as_comma)],
        [
            CellFormat.TEXT,
            CellFormat.POINT,
            CellFormat.COMMA,
            CellFormat.PLAIN,
            CellFormat.POINT_OR_THOUSANDS,
        ],
        CellFormat.COMMA_OR_THOUSANDS,
    ).astype(np.uint8)
    uses_comma = (formats == CellFormat.COMMA) | (formats == CellFormat.COMMA_OR_THOUSANDS)
    values = np.where(formats == CellFormat.TEXT, np.nan, np.where(uses_comma, as_comma, as_point))
    return ParsedCells(values, formats, symbols * (formats != CellFormat.TEXT))


def _strip_symbols(cells: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the cells in ASCII with a leading minus and no currency or unit, and their symbol codes."""
    cells = cells.str.replace_many(list(_TO_ASCII), list(_TO_ASCII.values()))
    codes = {symbol: code for code, symbol in enumerate(SYMBOLS, 1)}
    symbols = cells.str.extract(f"({_SUFFIX})").replace_strict(codes, default=0, return_dtype=pl.UInt8)
    cells = (
        cells.str.replace(f"^({_PREFIX}) *-$|^- *({_PREFIX})$", "0")  # zero in the accounting format
        .str.replace(rf"^([-+(]?) *(?:{_PREFIX}) *| *(?:{_SUFFIX})(\)?)$", "${1}${2}")
        .str.replace(r"^\((.*)\)$|^(.*[0-9])-$", "-${1}${2}")  # negatives in the accounting format
        .str.replace("([0-9])[dD]([-+][0-9]+)$", "${1}e${2}")  # Fortran exponents
    )
    return cells, symbols.to_numpy()


def _parse_with_marks(cells: pl.Series, unspaced: pl.Series, decimal: str, thousands: str) -> np.ndarray:
    is_valid = cells.str.contains(_build_number_pattern(decimal, thousands)).to_numpy()
    literals = unspaced.str.replace_many([thousands, decimal], ["", "."])
    return np.where(is_valid, literals.cast(pl.Float64, strict=False).to_numpy(), np.nan)
