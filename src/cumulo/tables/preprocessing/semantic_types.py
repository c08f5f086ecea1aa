"""Inferring from a number column's name and values that it holds dates, identifiers or category codes."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from cumulo.tables.preprocessing.column_summary import ColumnSummary

_WORD = re.compile(r"[A-Z]+s?(?![^\W\dA-Z_])|[^\W\d_][^\W\dA-Z_]*|#|\d+")
_IDENTIFIER = re.compile(
    r"\b(id|uid|uuid|guid|identifier|identifiant|zip|zipcode|postcode|postal code|ssn|isbn|ean|upc|sku|fips)$"
    r"|\b(plz|postleitzahl|code postal|c[oó]digo postal|pincode|barcode|gtin)$"
    r"|^id\b|^(row ?names?|unnamed \d+)$"
    r"|^(customer|cust|client|user|member|order|product|item|patient|student|employee|emp|store|account"
    r"|record|row|subject|sample|case|person|passenger|transaction|session|object|obj)id$"
    r"|(编号|序号)$"
)
# These suffixes also occur in the names of counts and of small code sets, so the values must confirm them.
_SERIAL = re.compile(r". (number|no|nr|num|key|#)$|.nummer$")
_COUNTER = re.compile(r"^(index|idx|row|obs|number|no|nr|key|ref|serial|#)$")
_LONG_NUMBER = re.compile(r"\b(phone|telephone|tel|telefon|fax|mobile|account|card|iban)$")
_DOCUMENT = re.compile(r"^(invoice|order|receipt|ticket|customer|reference)$")
_CATEGORY = re.compile(
    r"\b(class|clase|classe|klasse|label|target|group|type|tipo|category|categoria|kategorie|key|sex|sexo|sexe"
    r"|gender|geschlecht|channel|region|región|région|province|state|country|county|district|zone|branch"
    r"|department|segment|species|race|ethnicity|religion|marital status|occupation|industry|sector|brand)$"
)
_CODE_WORD = "code|c[oó]digo|codice|kode|k[oó]d|kodu|koodi|код"
_CODE = re.compile(
    rf"(?<!\bof )\b({_CODE_WORD})$|^({_CODE_WORD}|cod|cd|kd|mã) |. (cd|cod)$"
    r"|(kennziffer|schl(ü|ue)ssel|(post|area|zip|country|region|province)code)$|代码|代碼|编码|編碼|コード|코드"
)
# With these, "code" is source code, and "COD" is chemical oxygen demand or cash on delivery.
_QUANTITY = re.compile(
    r"\b(count|size|lines?|length|coverage|smells|churn|reviews|changes|quality|complexity|total|amount|level"
    r"|mg|ppm|load|orders|avg|mean|influent|effluent)\b"
)
_RANK = re.compile(r"\b(rank|ranking|rang|position)\b")
_YEAR = re.compile(
    r"^((fiscal|calendar|financial) year|fy|year|yr|año|ano|année|annee"
    r"|jahr|anno|an|jaar|år|vuosi|rok|év|godina|y\u0131l|tahun|năm|год|年|年份|年度|연도|년도)$"
)
_DATE = re.compile(r"(?<!\bto )\b(date|datetime|timestamp|fecha|datum|dob|birthday)\b")
_TIMESTAMP = re.compile(r"\b(time|timestamp|ts|epoch|created|updated|modified|at)$")
_EVENT = re.compile(
    r"^(joined|created|updated|modified|opened|closed|hired|born|registered|signed up|signup|start|started"
    r"|end|ended|day|due|shipped|ordered)( on| at)?$|\bsince$"
)
_MONTH = re.compile(r"\b(month|period|yyyymm|monat|mois|mes)$")
# Where measurements would have this many equal pairs on average, having none has probability 6e-6.
_MIN_EXPECTED_DUPLICATES = 12
_MIN_COUNTER_LENGTH = 6
_MAX_CODES = 12
_MAX_CATEGORY_CODES = 60
_MIN_LONG_NUMBER = 100_000
# A longer permutation of 1 to n is a shuffled row number, unless its name says that it is a rank.
_MAX_RANK = 1000


def infer_semantic_type(column: ColumnSummary) -> Literal["dates", "category", "identifier"] | None:
    """Return "dates", "category" or "identifier" for a column that is no measurement, and otherwise None."""
    words = split_words(column.name)
    if _is_date(words, column):
        return "dates"
    if column.is_integer and (_has_code_name(words) or _CATEGORY.search(words)) and _has_few_values(column):
        return "category"
    is_zero_padded = column.table.get_column(column.name).is_zero_padded
    return "identifier" if is_zero_padded or (column.is_integer and _is_identifier(words, column)) else None


def split_words(name: str) -> str:
    """`CustomerID` and `customer_id` both give "customer id"."""
    return " ".join(_WORD.findall(name)).lower()


def _is_date(words: str, column: ColumnSummary) -> bool:
    low, high = column.low, column.high
    # Unix times since 1990, in seconds, milliseconds, microseconds or nanoseconds.
    if _TIMESTAMP.search(words) and any(
        6e8 * unit <= low and high <= 3e9 * unit for unit in (1, 1e3, 1e6, 1e9)
    ):
        return True
    if _MONTH.search(words) and low >= 1 and high <= 2100_12 and _are_months(column.sample, low > 13):
        return True
    is_serial_day = low >= 18_264 and high <= 54_789  # a spreadsheet's day numbers, 1950 to 2050
    if _DATE.search(words) and (is_serial_day or (column.is_integer and low >= 10_000)):
        return True
    if not column.is_integer:
        return False
    if _YEAR.match(words):
        return low >= 1000 and high <= 2200
    if _EVENT.search(words) and is_serial_day:
        return True
    if low < 1900_00_00 or high > 2100_00_00 or column.count < _MIN_COUNTER_LENGTH:
        return False
    months, days = np.divmod(column.sample % 10_000, 100)  # 20240131
    return bool(((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all())


def _are_months(values: np.ndarray, is_year_first: bool) -> bool:
    """Whether all values are written like 202401, or all like 01.2024."""
    years, months = (
        np.divmod(values, 100) if is_year_first else np.divmod(np.rint(values * 1e4), 10_000)[::-1]
    )
    return bool(((years >= 1900) & (years <= 2100) & np.isin(months, range(1, 13))).all())


def _is_identifier(words: str, column: ColumnSummary) -> bool:
    if _IDENTIFIER.search(words) or _has_code_name(words):
        return True
    count, low, span = column.count, column.low, column.high - column.low + 1
    if _COUNTER.match(words) or (_LONG_NUMBER.search(words) and low >= 10**6):
        return low >= 1000 or column.is_unique
    if _DOCUMENT.match(words) and low >= max(10_000, 2 * span):
        return True
    if _SERIAL.search(words):
        has_many_values = len(column.distinct_sample) > max(len(column.sample) / 4, 2 * _MAX_CODES)
        return low >= 1000 or has_many_values or column.is_unique
    if count >= _MIN_COUNTER_LENGTH and _is_counter(column):
        return True
    if _RANK.search(words) or (low == 1 and count <= _MAX_RANK and span <= 1.3 * count):
        return False
    return count <= span <= count * count / (2 * _MIN_EXPECTED_DUPLICATES) and column.is_unique


def _is_counter(column: ColumnSummary) -> bool:
    """Ascending in steps of 1, or from 0 or 1 with a few repeated or skipped numbers."""
    steps, span = np.diff(column.sample), column.high - column.low + 1
    if span == column.count and (steps > 0).all():
        return True
    is_long = column.low in (0, 1) and column.count >= 2 * _MAX_CODES and (steps >= 0).all()
    return bool(is_long and 0.8 <= span / column.count <= 1.25 and (steps > 0).mean() >= 0.8)


def _has_code_name(words: str) -> bool:
    return bool(_CODE.search(words)) and not _QUANTITY.search(words)


def _has_few_values(column: ColumnSummary) -> bool:
    return 2 <= len(column.distinct_sample) <= min(_MAX_CATEGORY_CODES, len(column.sample) / 2)


def find_unnamed_identifier(columns: Iterable[ColumnSummary]) -> str | None:
    """In a table without names, the only column of long integers, if they are nearly unique and not round."""
    large = [column for column in columns if max(column.high, -column.low) >= _MIN_LONG_NUMBER / 10]
    if len(large) != 1 or not large[0].is_integer or large[0].count < 2 * _MAX_CODES or large[0].low < 1:
        return None
    (column,) = large
    digit_counts = np.bincount(np.log10(column.sample).astype(int))
    is_long = digit_counts.max() >= len(column.sample) / 2 and 10 ** digit_counts.argmax() >= _MIN_LONG_NUMBER
    is_distinct = len(column.distinct_sample) >= 0.8 * len(column.sample) and (column.sample % 10).any()
    return column.name if is_long and is_distinct and len(column.table.columns) > 1 else None


def find_unnamed_classes(columns: Sequence[ColumnSummary]) -> str | None:
    """In a table without names, a first or last column of a few small integers, unlike all the others."""
    for index in (-1, 0) if len(columns) > 2 else ():
        column, others = columns[index], (other for other in columns if other is not columns[index])
        is_enumerated = column.is_integer and column.low >= -1 and column.high <= _MAX_CODES
        if is_enumerated and _has_few_values(column):
            min_distinct = 3 * len(column.distinct_sample)
            if all(len(other.distinct_sample) >= min_distinct for other in others):
                return column.name
    return None


def is_likely_code(column: ColumnSummary) -> bool:
    """Named as a category though it has many values, or a few irregular integers of one length."""
    if not column.is_integer:
        return False
    if _CATEGORY.search(split_words(column.name)):
        return True
    if column.low < 10 or not _has_fixed_length(column):
        return False
    codes = column.distinct_sample
    is_sparse = 3 <= len(codes) <= min(_MAX_CODES, column.count / 4, (column.high - column.low) / 3)
    return bool(is_sparse and (codes % 5).any() and len(np.unique(np.diff(codes))) > 1)


def is_likely_identifier(column: ColumnSummary) -> bool:
    """Long unique integers of one length, as account numbers are; but so are some prices."""
    is_long = column.is_integer and column.low >= _MIN_LONG_NUMBER and _has_fixed_length(column)
    return is_long and column.count >= 2 * _MAX_CODES and column.is_unique


def _has_fixed_length(column: ColumnSummary) -> bool:
    return len(f"{column.low:.0f}") == len(f"{column.high:.0f}")
