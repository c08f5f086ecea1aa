"""Portable SQL for a model's preprocessing. Users' text appears only in quoted identifiers and literals."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.encoding import ColumnEncoding
from cumulo.tables.preprocessing.warps import Warp

# SQLite limits the depth of an expression to 1,000, so longer chains are parenthesized in groups.
_MAX_CHAIN_LENGTH = 100
# A file that is imported into SQLite keeps these as text, which a cast would turn into 0.
_MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?", ".", ":")


def build_column_expression(name: str, encoding: ColumnEncoding, missing: Sequence[str]) -> str:
    """The column's number, or its level counted from 1; NULL for a missing value or an unseen level."""
    if encoding.type == "vector":
        raise InputError(
            f"Column {name!r} holds vectors, which have no portable SQL type. Use cumulo predict."
        )
    cell = f"source.{quote_identifier(name)}"
    if encoding.has_text_levels:
        # `predict` strips all whitespace. TRIM can't take the no-break space where it compares bytes.
        text = f"LOWER(TRIM(REPLACE(CAST({cell} AS TEXT), '\xa0', ' '), ' \t\r\n'))"
        branches = [
            f"WHEN {quote_string(spelling)} THEN {index + 1}"
            for spelling, index in _build_spelling_indices(encoding).items()
        ]
        return f"CASE {text} {' '.join(branches)} END"

    text = f"LOWER(TRIM(CAST({cell} AS TEXT)))"
    markers = dict.fromkeys([*_MISSING_MARKERS, *(marker.strip().lower() for marker in missing)])
    number = f"CAST({cell} AS DOUBLE PRECISION)"
    for code in _parse_numbers(missing):
        number = f"NULLIF({number}, {format_double(code)})"
    number = f"CASE WHEN {text} NOT IN ({', '.join(map(quote_string, markers))}) THEN {number} END"
    if not encoding.levels:
        return number
    branches = [f"WHEN {format_double(level)} THEN {index}" for index, level in enumerate(encoding.levels, 1)]
    return f"CASE {number} {' '.join(branches)} END"


def _build_spelling_indices(encoding: ColumnEncoding) -> dict[str, int]:
    """The level index for each result that LOWER can give for a level's usual spellings."""
    indices = {}
    for key, index in encoding.level_indices.items():
        for spelling in (key.upper(), key.capitalize(), key.title(), encoding.levels[index]):
            if spelling.lower() == key:
                # SQLite changes only ASCII letters. The others map each letter to one, without context.
                indices[spelling.encode().lower().decode()] = index
                indices["".join(letter.lower()[0] for letter in spelling)] = index
    return {text.replace("\xa0", " "): index for text, index in (indices | encoding.level_indices).items()}


def _parse_numbers(texts: Iterable[str]) -> Iterable[float]:
    for text in texts:
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                yield number


def build_warp_expression(value: str, warp: Warp) -> str:
    caps = [
        (operator, format_double(cap))
        for operator, cap in (("<", warp.low), (">", warp.high))
        if cap is not None
    ]
    if caps:
        branches = " ".join(f"WHEN {value} {operator} {cap} THEN {cap}" for operator, cap in caps)
        value = f"CASE {branches} ELSE {value} END"
    if warp.unit is None:
        return value
    offset = f"{value} - {format_double(warp.origin)}"
    return f"SIGN({offset}) * LN(1 + ABS({offset}) / {format_double(warp.unit)})"


def join_terms(terms: Sequence[str], operator: str, spacing: str = "\n    ") -> str:
    if len(terms) > _MAX_CHAIN_LENGTH:
        starts = range(0, len(terms), _MAX_CHAIN_LENGTH)
        terms = [
            f"({join_terms(terms[start : start + _MAX_CHAIN_LENGTH], operator, spacing)})" for start in starts
        ]
    return f"{spacing}{operator} ".join(terms)


def format_double(value: float) -> str:
    """A literal that reads back exactly. Without an exponent, DuckDB would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def quote_identifier(name: str) -> str:
    if not name:
        raise InputError("A table's name can't be empty. Give --table NAME or --table SCHEMA.NAME.")
    return _quote_text(name, '"')


def quote_string(text: str) -> str:
    return _quote_text(text, "'")


def _quote_text(text: str, quote: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL can't hold the NUL character in {text[:40]!r}. Remove it, and fit again.")
    return quote + text.replace(quote, 2 * quote) + quote
