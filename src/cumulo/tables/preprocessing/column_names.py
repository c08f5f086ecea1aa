"""Resolving column names: those that options give, and those that a saved model expects."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_list
from cumulo.tables.table import Table

# A list of names, or one comma-separated string.
Names = str | Iterable[str | int] | None

_GENERATED_NAME = re.compile(r"column_\d+")


def find_columns(table: Table, names: Names) -> list[str]:
    """Resolve names, positions from 1, and ranges such as `A:D`."""
    if names is None:
        return []
    indices = {name: index for index, name in enumerate(table.names)}
    if isinstance(names, str):
        fields = next(csv.reader([" ".join(names.splitlines())], skipinitialspace=True), [])
        names = [names] if names in indices else fields

    def find_index(name: str) -> int:
        if name not in indices and name.isdecimal() and len(name) < 9 and 0 < int(name) <= len(indices):
            return int(name) - 1
        return indices[table.get_column(name).name]

    found: list[int] = []
    for name in filter(None, (str(name).strip() for name in names)):
        endpoints = [name] if name in indices else [end.strip() for end in name.split(":", 1)]
        first, last = sorted([find_index(endpoints[0]), find_index(endpoints[-1])])
        found += range(first, last + 1)
    return [table.columns[index].name for index in dict.fromkeys(found)]


def find_column(table: Table, name: str | int, option: str) -> str:
    """Resolve the one column that `option` names."""
    found = find_columns(table, [name])
    if len(found) != 1:
        raise InputError(f"{option} takes one column, got {name!r}.")
    return found[0]


def match_column_names(table: Table, names: Sequence[str]) -> dict[str, str]:
    """Map each of `names` to the table's equal name, or to its only one that differs in case or spacing."""
    present = set(table.names)
    unmatched = defaultdict(list)
    for name in present.difference(names):
        unmatched[_normalize_name(name)].append(name)
    expected = Counter(_normalize_name(name) for name in names if name not in present)
    return {
        name: name if name in present else unmatched[_normalize_name(name)][0]
        for name in names
        if name in present or len(unmatched[_normalize_name(name)]) == expected[_normalize_name(name)] == 1
    }


def _normalize_name(name: str) -> str:
    return re.sub(r"(?<=\D)[\s_]+|[\s_]+(?=\D)", "", unicodedata.normalize("NFC", name).casefold())


def match_columns(table: Table, columns: tuple[str, ...] | None, column_count: int) -> tuple[str, ...]:
    """The table's columns for a model's: by name, or by position where either side has no names."""
    found = match_column_names(table, columns or ())
    if columns is not None and len(found) == len(columns):
        return tuple(found.values())
    own_columns = [column for column in table.columns if not column.is_index]
    has_names = any(column.has_name for column in own_columns)
    if columns is None or all(map(_GENERATED_NAME.fullmatch, columns)) or not has_names:
        numeric = tuple(column.name for column in own_columns if column.type in ("number", "empty"))
        if len(numeric) != column_count:
            raise InputError(
                f"The model takes {column_count} number columns, and {table.name} has {len(numeric)}. There "
                "are no names to match them by, so give only the model's columns, in the same order."
            )
        return numeric
    absent = [name for name in columns if name not in found]
    similar = get_close_matches(absent[0], list(set(table.names).difference(found.values())), n=1)
    remedy = f"If {similar[0]!r} is {absent[0]!r}, rename it." if similar else "Add what is missing."
    needed = format_list(list(map(repr, absent)), 10)
    raise InputError(f"The model needs {needed}, which {table.name} doesn't have. {remedy}")
