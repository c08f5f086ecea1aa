"""Finding the levels of categorical and ordinal columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from cumulo.core.errors import InputError
from cumulo.tables.preprocessing.encoding import ColumnEncoding
from cumulo.tables.schema import quote_cell
from cumulo.tables.table import Chunk, Table

MAX_LEVELS = 1000
# Without `--categorical`, a column with more levels is only profiled.
MAX_DEFAULT_LEVELS = 20
# A text column with a larger fraction of distinct values holds names or free text.
_MAX_DISTINCT_FRACTION = 0.6
# "None" and "-" aren't listed, since they are categories as often as they mark a missing value.
_MISSING_MARKERS = frozenset(("na", "n/a", "n.a.", "<na>", "#n/a", "nan", "null", "missing", "?", "."))
_REGION = re.compile("[A-Z]{2}|EUR|EMEA|APAC|LATAM|ASIA")


def find_missing_markers(values: Iterable[Any]) -> frozenset[str]:
    """The texts, in lower case, that mark a missing value in a column that has these distinct values."""
    # Beside EU or APAC, NA is North America; beside other country codes, it is Namibia.
    has_regions = any(
        isinstance(value, str) and value != "NA" and _REGION.fullmatch(value) for value in values
    )
    return _MISSING_MARKERS - {"na"} if has_regions else _MISSING_MARKERS


def count_sample_levels(table: Table, name: str) -> Counter[str] | None:
    """The frequency of each level of a text column in the sample; None if it holds names or free text."""
    cells = table.sample.get_text(name).drop_nulls()
    if cells.n_unique() > max(MAX_LEVELS, _MAX_DISTINCT_FRACTION * len(cells)):
        return None
    return _merge_spellings(Counter(dict(cells.alias("value").value_counts().iter_rows())))


def is_categorical(counts: Counter[str] | None) -> bool:
    return counts is not None and 2 <= len(counts) <= min(MAX_LEVELS, _MAX_DISTINCT_FRACTION * counts.total())


def infer_categorical_encodings(table: Table, names: Sequence[str]) -> dict[str, ColumnEncoding]:
    """An encoding with the levels in all the rows, sorted, for each of these columns."""
    if not names:
        return {}
    text_names = {name for name in names if not _has_number_levels(table, name)}
    table.load_text(text_names)
    totals: dict[str, Counter[Any]] = {name: Counter() for name in names}
    for counts in table.map_chunks(partial(_count_values, names, text_names)):
        for name, total in totals.items():
            total.update(counts[name])
            if len(total) > MAX_LEVELS:
                raise InputError(
                    f"Column {name!r} of {table.name} has over {MAX_LEVELS:,} different values, too many for "
                    "categories. Merge the rare ones, or leave it out with --exclude."
                )
    encodings = {}
    for name, total in totals.items():
        levels = sorted(_merge_spellings(total), key=str.lower) if name in text_names else sorted(total)
        if not levels:
            raise InputError(f"Column {name!r} of {table.name} has no values. Leave it out with --exclude.")
        encodings[name] = ColumnEncoding("categorical", tuple(levels))
    return encodings


def _has_number_levels(table: Table, name: str) -> bool:
    column = table.get_column(name)
    return column.type == "number" and column.parse_error is None


def _count_values(names: Sequence[str], text_names: set[str], chunk: Chunk) -> dict[str, dict[Any, int]]:
    counts = {}
    for name in names:
        reader = ColumnEncoding("categorical", ("",) if name in text_names else ())
        cells = reader.read_cells(chunk, name).drop_nulls().alias("value")
        counts[name] = dict(cells.value_counts().head(MAX_LEVELS + 1).iter_rows())
    return counts


def _merge_spellings(counts: Counter[str]) -> Counter[str]:
    """Count texts that differ only in case under the most frequent one, and drop missing-value markers."""
    markers, spellings = find_missing_markers(counts), dict[str, str]()
    merged: Counter[str] = Counter()
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        if text.lower() not in markers:
            merged[spellings.setdefault(text.lower(), text)] += counts[text]
    return merged


def infer_ordinal_encodings(
    table: Table, names: Iterable[str], levels: str | Iterable[str] | None
) -> dict[str, ColumnEncoding]:
    """The encoding `levels` for those of the text columns `names` in which most cells are one of them."""
    if levels is None:
        return {}
    fields = next(csv.reader([levels], skipinitialspace=True), []) if isinstance(levels, str) else levels
    encoding = ColumnEncoding("ordinal", tuple(str(level).strip() for level in fields))
    if not 2 <= len({level.lower() for level in encoding.levels if level}) == len(encoding.levels):
        raise InputError(f"--ordinal-levels takes two or more different words, lowest first, got {levels!r}.")
    matching = []
    for name in names:
        counts = count_sample_levels(table, name) or Counter()
        match_count = sum(count for text, count in counts.items() if text.lower() in encoding.level_indices)
        if 2 * match_count > counts.total():
            matching.append(name)
    if not matching:
        raise InputError(
            f"No column of {table.name} holds mostly the words of --ordinal-levels: "
            f"{', '.join(encoding.levels)}. Check their spelling."
        )
    for name, found in infer_categorical_encodings(table, matching).items():
        if others := [level for level in found.levels if level.lower() not in encoding.level_indices]:
            raise InputError(
                f"Column {name!r} of {table.name} has {quote_cell(others[0])}, which isn't in "
                f"--ordinal-levels. Add it, or pass --missing {quote_cell(others[0])} if it means no answer."
            )
    return dict.fromkeys(matching, encoding)


def count_unseen_levels(chunk_counts: Iterable[Counter[tuple[str, Any]]]) -> dict[str, Counter[Any]]:
    """Add up the results of `Encoder.count_unseen` by column, without the missing-value markers."""
    totals: dict[str, Counter[Any]] = {}
    for counts in chunk_counts:
        for (name, value), count in sorted(counts.items(), key=str):
            if str(value).lower() not in _MISSING_MARKERS:
                total = totals.setdefault(name, Counter())
                total[value if value in total or len(total) < MAX_LEVELS else "..."] += count
    return totals
