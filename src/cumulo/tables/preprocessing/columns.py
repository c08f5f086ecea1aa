"""Choosing the columns of a table to use and their encodings, with a reason for each of the others."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np

from cumulo.core.errors import InputError
from cumulo.tables.preprocessing import levels, semantic_types
from cumulo.tables.preprocessing.column_names import Names, find_columns
from cumulo.tables.preprocessing.column_summary import ColumnSummary, summarize_columns
from cumulo.tables.preprocessing.encoding import NUMBER, ColumnEncoding, Encoder
from cumulo.tables.preprocessing.missing_codes import reject_missing_codes
from cumulo.tables.preprocessing.scaling import is_constant
from cumulo.tables.privacy import is_personal
from cumulo.tables.schema import Column
from cumulo.tables.table import Chunk, Table

SemanticType = Literal["measurement", "category", "identifier", "dates", "other"]

_CLUSTER, _DISTANCE = re.compile(r"cluster(_\d+)?"), re.compile(r"distance(_\d+)?")
_GROUP = re.compile(r"group(_\d+)?")
_DISCRIMINANT_OUTPUT = re.compile(r"canonical(_\d+)+|held_out_group(_\d+)?|held_out_probability_.+")
_MEMBERSHIP = re.compile(r"membership(_\d+)+")
_ANNOTATION = re.compile(r"(far|cluster_name)(_\d+)?")


class _Inference(NamedTuple):
    semantic_type: SemanticType
    reason: str  # for leaving the column out
    is_usable: bool = False  # by default; for a category, only if categories are the majority


_CODES = "codes for categories"
_MEASUREMENT = _Inference("measurement", "not asked for", True)
_INFERENCE_BY_TYPE = {
    "date": _Inference("dates", "dates"),
    "empty": _Inference("other", "no values"),
    "vector": _Inference("other", "lists"),
    "other": _Inference("other", "not numbers"),
}


class EncodingOptions(NamedTuple):
    """Given to `choose_columns`, these let it use categories, ratings and vectors as well as numbers."""

    categorical: Names = None
    ordinal_levels: str | Iterable[str] | None = None
    # For a refit: the encoding of each of `columns`, in place of those inferred.
    encodings: tuple[ColumnEncoding, ...] | None = None


@dataclass(frozen=True)
class ColumnChoice:
    used: tuple[str, ...]
    encodings: tuple[ColumnEncoding, ...]  # of the used columns
    left_out: Mapping[str, str]  # each name, with the reason
    semantic_types: Mapping[str, SemanticType]  # of every column
    likely_codes: tuple[str, ...] = ()  # used as numbers, but they may denote categories
    likely_identifiers: tuple[str, ...] = ()  # used as numbers, but they may identify rows


def choose_columns(
    table: Table,
    columns: Names = None,
    exclude: Names = None,
    reserved: Mapping[str, str] | None = None,
    options: EncodingOptions | None = None,
) -> ColumnChoice:
    """Use `columns`, or else the usable ones, except those in `exclude`.

    `reserved` maps columns that have another role, such as holding weights, to that role.
    """
    reasons = dict.fromkeys(find_columns(table, exclude), "excluded") | dict(reserved or {})
    requested = None if columns is None else find_columns(table, columns)
    is_matrix = table.format == "array" and not any(column.has_name for column in table.columns)
    numeric = [column.name for column in table.columns if column.type == "number"]
    summaries = {} if is_matrix else summarize_columns(table, numeric)
    inferences = dict.fromkeys(table.names, _MEASUREMENT) if is_matrix else _infer_columns(table, summaries)
    if requested is None:
        _reject_adjacent_tables(table)
    candidates = [name for name in (table.names if requested is None else requested) if name not in reasons]

    encodings = {name: NUMBER for name in candidates if requested or inferences[name] is _MEASUREMENT}
    if options is not None and options.encodings is not None:
        encodings = dict(zip(requested or (), options.encodings, strict=True))
    elif options is not None:
        encodings = _infer_encodings(table, encodings, candidates, inferences, options, requested is not None)
    ordered = dict.fromkeys([*(requested or ()), *table.names])
    used = tuple(name for name in ordered if name in encodings and name not in reasons)
    left_out = {name: reasons.get(name, inferences[name].reason) for name in table.names}
    for name in used:
        del left_out[name]
    if not used:
        listed = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:8])
        raise InputError(
            f"No column of {table.name} is left to use ({listed}{'; ...' if len(left_out) > 8 else ''}). "
            "Name the columns to use with --columns."
        )
    encoder = Encoder(used, tuple(encodings[name] for name in used))
    encoder.prepare_table(table)

    types = {name: inference.semantic_type for name, inference in inferences.items()}
    for name, encoding in encoder.items():
        types[name] = "category" if encoding.type == "categorical" else "measurement"
    inferred = [
        summaries[name] for name in used if not requested and name in summaries and encodings[name] is NUMBER
    ]
    for summary in inferred:
        reject_missing_codes(summary)
    return ColumnChoice(
        used,
        encoder.encodings,
        left_out,
        types,
        tuple(summary.name for summary in inferred if semantic_types.is_likely_code(summary)),
        tuple(summary.name for summary in inferred if semantic_types.is_likely_identifier(summary)),
    )


def _infer_encodings(
    table: Table,
    numbers: dict[str, ColumnEncoding],
    candidates: list[str],
    inferences: Mapping[str, _Inference],
    options: EncodingOptions,
    is_requested: bool,
) -> dict[str, ColumnEncoding]:
    """Add the vectors, ratings and categories among `candidates` to the encodings in `numbers`."""
    categorical = find_columns(table, options.categorical)
    others = [table.get_column(name) for name in candidates if name not in categorical]
    vectors = {
        column.name: ColumnEncoding("vector", dimension=column.dimension)
        for column in others
        if column.type == "vector" and (is_requested or column.is_embedding)
    }
    texts = [
        column.name for column in others if column.type == "text" and (is_requested or not column.is_hidden)
    ]
    ratings = levels.infer_ordinal_encodings(table, texts, options.ordinal_levels)
    categories = [column for column in others if inferences[column.name].semantic_type == "category"]
    if is_requested:
        # A requested column of numbers stays numbers, unless `--categorical` names it.
        categorical += [column.name for column in categories if column.type != "number"]
    elif vectors:
        numbers = {}
    else:
        usable = [column.name for column in categories if inferences[column.name].is_usable]
        if len(set(usable).difference(ratings)) > len({*numbers, *ratings}.difference(categorical)):
            categorical += usable
    categorical = [name for name in categorical if name not in ratings]
    return numbers | vectors | ratings | levels.infer_categorical_encodings(table, categorical)


def _infer_columns(table: Table, summaries: Mapping[str, ColumnSummary]) -> dict[str, _Inference]:
    has_names = any(column.has_name and column.type == "number" for column in table.columns)
    inferences = {c.name: _infer_column(table, c, summaries.get(c.name), has_names) for c in table.columns}
    if not has_names and (name := semantic_types.find_unnamed_identifier(summaries.values())):
        inferences[name] = _Inference("identifier", "identifier")
    if not has_names and (name := semantic_types.find_unnamed_classes(list(summaries.values()))):
        inferences[name] = _Inference("category", _CODES)
    inferences |= dict.fromkeys(_find_side_tables(table), _Inference("other", "a shorter table at the side"))
    earlier_output = _Inference("other", "earlier output of Cumulo")
    return inferences | dict.fromkeys(_find_earlier_output(table, summaries), earlier_output)


def _infer_column(table: Table, column: Column, summary: ColumnSummary | None, has_names: bool) -> _Inference:
    if column.is_hidden:
        return _Inference("other", "hidden")
    if column.is_index:
        return _Inference("identifier", "index")
    if column.type in ("text", "boolean"):
        reason = "text" if column.type == "text" else "true or false"
        counts = levels.count_sample_levels(table, column.name)
        if counts is None or not (levels.is_categorical(counts) or (counts and column.type == "boolean")):
            return _Inference("other" if counts is not None and len(counts) < 2 else "identifier", reason)
        if is_personal(column.name, counts, table.n_rows):  # its values would appear in rules and centres
            return _Inference("category", "personal data")
        is_mostly_observed = 2 * counts.total() > table.sample.n_rows
        return _Inference(
            "category", reason, is_mostly_observed and 2 <= len(counts) <= levels.MAX_DEFAULT_LEVELS
        )
    if summary is None:
        return _INFERENCE_BY_TYPE[column.type]
    if has_names and not column.has_name:
        return _Inference("other", "no name")
    match semantic_types.infer_semantic_type(summary):
        case "category":
            is_usable = len(summary.distinct_sample) <= levels.MAX_DEFAULT_LEVELS
            return _Inference("category", _CODES, is_usable)
        case "dates" | "identifier" as semantic_type:
            return _Inference(semantic_type, semantic_type)
    # A column with a parse error is used, so that reading it raises the error.
    if column.parse_error is None and (not summary.count or is_constant(summary.low, summary.high)):
        return _Inference("other", "constant" if summary.count else "no values")
    return _MEASUREMENT


def _split_blocks(table: Table) -> list[list[Column]]:
    """The runs of columns between empty, unnamed ones, in a format where tables can be adjacent."""
    runs = groupby(table.columns, lambda column: column.type == "empty" and not column.has_name)
    blocks = [list(columns) for is_separator, columns in runs if not is_separator]
    return blocks if len(blocks) > 1 and table.format in ("text", "excel") else []


def _reject_adjacent_tables(table: Table) -> None:
    for first, second in pairwise(_split_blocks(table)[:2]):
        if (
            [f"{column.name}_2" for column in first] == [column.name for column in second]
            and {first[0].type, second[0].type} <= {"text", "date"}
            and not table.sample.get_text(first[0].name).equals(table.sample.get_text(second[0].name))
        ):
            raise InputError(
                f"{table.name} seems to hold two tables side by side, both starting with {first[0].name!r}. "
                "Put one under the other, or choose with --columns."
            )


def _find_side_tables(table: Table) -> Iterable[str]:
    """The columns of blocks that have no value in the lower half of the table."""
    for block in _split_blocks(table):
        if all(_is_empty_from(table.sample, column, table.sample.n_rows // 2) for column in block):
            yield from (column.name for column in block if column.has_name and column.type != "empty")


def _is_empty_from(chunk: Chunk, column: Column, start: int) -> bool:
    if column.type == "number":
        return bool(np.isnan(chunk.numbers(column.name, strict=False)[start:]).all())
    return column.type == "empty" or not chunk.get_text(column.name)[start:].count()


def _find_earlier_output(table: Table, summaries: Mapping[str, ColumnSummary]) -> Iterable[str]:
    """The columns that `-o` added. `distance` and `far` are common names, so they must follow another."""
    present = set(table.names)
    follows_output = follows_scores = False
    for previous, name in pairwise(["", *table.names]):
        if name.startswith("score_") and (probability := name.replace("score", "probability", 1)) in present:
            yield from (name, probability, *([previous] if _GROUP.fullmatch(previous) else []))
            follows_scores = True
        elif follows_scores and (_DISCRIMINANT_OUTPUT.fullmatch(name) or _ANNOTATION.fullmatch(name)):
            yield name
        is_cluster = bool(_CLUSTER.fullmatch(name)) and name in summaries and summaries[name].is_integer
        is_membership = _MEMBERSHIP.fullmatch(name) and name in summaries and summaries[name].high <= 1
        is_dependent = follows_output and (_DISTANCE.fullmatch(name) or _ANNOTATION.fullmatch(name))
        if follows_output := bool(is_cluster or is_membership or is_dependent):
            yield name
