"""ARFF, SPSS, Stata and JSON Lines files. A library loads each one whole."""

import io
import json
import re
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from cumulo.core.errors import InputError
from cumulo.tables.chunks.source import InputFile
from cumulo.tables.reading.encodings import resolve_encoding
from cumulo.tables.reading.frames import FrameSource
from cumulo.tables.schema import ReadOptions, quote_cell

# By the Python types of a column's values: its type, and the largest integer that this holds exactly.
_JSON_TYPES = {
    frozenset({bool}): (pl.Boolean, 0),
    frozenset({str}): (pl.String, 0),
    frozenset({int}): (pl.Int64, 2**63 - 1),
    frozenset({float}): (pl.Float64, 0),
    frozenset({int, float}): (pl.Float64, 2**53),
}
# liac-arff has no dates or value ranges, and truncates the fractions that an integer attribute may hold.
_ARFF_TYPE = r"""(?im)^(\s*@attribute\s+(?:'[^'\n]*'|"[^"\n]*"|\S+)\s+){}\b.*$"""


def open_record_file(file: InputFile, format: str, options: ReadOptions) -> FrameSource:
    try:
        frame = _READERS[format](file, options)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own exception types, and passes on built-in ones
        detail = str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"Can't read {file.name} as {format}: {detail!r}. Correct it, or save it as CSV."
        ) from error
    source = FrameSource(frame, name=file.name, format="records")
    source.path, source.inputs = file.path, [file.location]
    return source


def _read_text(file: InputFile, options: ReadOptions) -> str:
    return file.read_bytes().decode(resolve_encoding(file, options.encoding)).lstrip("\ufeff")


def _read_json_lines(file: InputFile, options: ReadOptions) -> pl.DataFrame:
    """`json` accepts the NaN that Python programs write and locates errors, unlike Polars' own parser."""
    records: list[dict[str, Any]] = []
    for number, line in enumerate(io.StringIO(_read_text(file, options), newline=None), 1):
        try:
            records += [dict(json.loads(line).items())] if line.strip() else []
        except (ValueError, AttributeError):
            raise InputError(
                f"Line {number} of {file.name} is not one JSON object: {quote_cell(line.strip())}. "
                "In JSON Lines, each line is one row."
            ) from None
    if len(records) == 1 and file.name.lower().removesuffix(".gz").endswith(".json"):
        raise InputError(f"{file.name} is one JSON document. Save it as JSON Lines, with one row a line.")
    names = dict.fromkeys(chain.from_iterable(records))
    return pl.DataFrame({name: _convert_json_values([each.get(name) for each in records]) for name in names})


def _convert_json_values(values: list[Any]) -> pl.Series:
    """Return a typed column if that changes no value, or else text. Polars would coerce mixed types."""
    present = [value for value in values if value is not None]
    is_list = set(map(type, present)) == {list}
    scalars = [each for each in chain.from_iterable(present) if each is not None] if is_list else present
    dtype, max_integer = _JSON_TYPES.get(frozenset(map(type, scalars)), (None, 0))
    if dtype is None or any(abs(each) > max_integer for each in scalars if type(each) is int):
        texts = (
            each if each is None or type(each) is str else json.dumps(each, ensure_ascii=False)
            for each in values
        )
        return pl.Series(texts, dtype=pl.String)
    return pl.Series(values, dtype=pl.List(dtype) if is_list else dtype, strict=False)


def _read_arff(file: InputFile, options: ReadOptions) -> pl.DataFrame:
    import arff

    text = "\n".join(line.strip() for line in io.StringIO(_read_text(file, options), newline=None))
    text = re.sub(_ARFF_TYPE.format("(?:integer|real|numeric)"), r"\1numeric", text)
    text = re.sub(_ARFF_TYPE.format("(?:date|string)"), r"\1string", text)
    content = arff.loads(re.sub(r"(?im)^(@attribute|@relation)\s+", r"\1 ", text))
    dtypes = {"NUMERIC": pl.Float64, "STRING": pl.String}
    schema = {name: dtypes.get(str(kind), pl.Categorical) for name, kind in content["attributes"]}
    return pl.DataFrame(list(map(_narrow_to_integers, pl.DataFrame(content["data"], schema, orient="row"))))


def _read_labelled(function_name: str, file: InputFile, options: ReadOptions) -> pl.DataFrame:
    """ReadStat returns declared missing codes as null."""
    import pyreadstat

    read = getattr(pyreadstat, function_name)
    encoding = options.encoding and resolve_encoding(file, options.encoding)
    frame, metadata = read(io.BytesIO(file.read_bytes()), encoding=encoding, output_format="polars")
    # ReadStat widens Stata's default type, float32, after which 0.1 would print as 0.10000000149.
    float32_names = {name for name, kind in metadata.readstat_variable_types.items() if kind == "float"}
    return pl.DataFrame(
        _apply_labels(
            _narrow_to_integers(
                cells.cast(pl.Float32) if cells.name in float32_names and cells.dtype.is_float() else cells
            ),
            metadata.variable_value_labels.get(cells.name, {}),
            metadata.variable_measure.get(cells.name),
        )
        for cells in frame
    )


def _apply_labels(cells: pl.Series, labels: dict[Any, str], measure: str | None) -> pl.Series:
    """A variable with a label for every value holds categories, unless it is declared as a rating."""
    values = cells.drop_nulls().unique().to_list() if labels else []
    is_rating = measure == "ordinal" or (measure == "scale" and len(labels) > 3)
    if not values or is_rating or not all(value in labels for value in values):
        return cells
    names = [labels[value] for value in values]
    return (
        cells.replace_strict(values, names, return_dtype=pl.String).cast(pl.Categorical)
        if len(set(names)) == len(names)
        else cells
    )


def _narrow_to_integers(cells: pl.Series) -> pl.Series:
    """These formats store every number as a float, and an identifier 17 must not be written as 17.0."""
    is_integer = cells.dtype.is_float() and ((cells == cells.floor()) & (cells.abs() < 2**53)).all()
    return cells.cast(pl.Int64) if is_integer else cells


_READERS: dict[str, Callable[[InputFile, ReadOptions], pl.DataFrame]] = {
    "ARFF": _read_arff,
    "JSON Lines": _read_json_lines,
    "SPSS": partial(_read_labelled, "read_sav"),
    "Stata": partial(_read_labelled, "read_dta"),
}
