"""Writing a table as delimited or aligned text."""

import codecs
import io
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from cumulo.core.errors import InputError
from cumulo.tables.chunks.parsed import format_cells
from cumulo.tables.chunks.source import map_batches
from cumulo.tables.reading.delimited import TextSource
from cumulo.tables.reading.separators import SPACES
from cumulo.tables.writing.batches import OutputBatch, OutputBatches

_ALIGNED_WIDTH = 24  # fits any float64
_FORMULA_START = r"^\s*[-+=@]"
# Numbers, amounts, phone numbers and dashes start like formulas, but cannot call a function.
_SIGNED_NUMBER = r"^\s*[-+]([-+0-9 ().,/:'%\p{Sc}]|[0-9][eE][-+]?[0-9])*((?i:x|ext\.?) ?[0-9]+)?\s*$"


class _Dialect(NamedTuple):
    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    newline: str = "\n"


def write_text(batches: OutputBatches, stream: IO[bytes], suffix: str) -> None:
    """Write in the dialect of the input, unless `suffix` implies another separator."""
    source, dialect = batches.source, _Dialect()
    if isinstance(source, TextSource):
        dialect = _Dialect(source.separator, batches.table.decimal, source.encoding, source.newline)
    if suffix in (".tsv", ".tab"):
        dialect = dialect._replace(separator="\t")
    elif suffix == ".csv" and dialect.separator == SPACES:
        dialect = dialect._replace(separator="," if dialect.decimal == "." else ";")
    encoder = codecs.getincrementalencoder(dialect.encoding)()
    try:
        for lines in _generate_lines(batches, dialect):
            stream.write(lines if dialect.encoding == "utf-8" else encoder.encode(lines.decode()))
    except UnicodeEncodeError as error:
        raise InputError(
            f"Can't write {error.object[error.start]!r} in the input's encoding, {dialect.encoding}. "
            "Write .xlsx or .parquet, or save the input as UTF-8."
        ) from None


def _generate_lines(batches: OutputBatches, dialect: _Dialect) -> Iterator[bytes]:
    """Yield the output in UTF-8. Records are copied where possible, with their quotes, spaces and digits."""
    source, header = batches.source, pl.Series(batches.get_header(batches.visible_indices))
    escape = (lambda cells: cells) if isinstance(source, TextSource) else _escape_formulas
    names = [pl.Series([name]) for name in escape(header)]
    copied = source if isinstance(source, TextSource) and source.separator == dialect.separator else None

    def format_batch(batch: OutputBatch) -> bytes:
        added = list(map(_escape_formulas, batch.added))
        if copied:
            return _format_lines(batch.source.read_records(), added, dialect)  # type: ignore[attr-defined]
        cells = batch.source.read_cells().get_columns()
        columns = [*(escape(cells[index]) for index in batches.visible_indices), *added]
        if source.hidden_rows:
            is_visible = np.isin(batch.source.row_numbers, source.hidden_rows, invert=True)
            columns = [column.filter(is_visible) for column in columns]
        return _format_lines(None, columns, dialect)

    if copied and copied.declaration:
        yield _format_lines(pl.Series([copied.declaration]), [], dialect)
    if copied and copied.header_text is not None:
        yield _format_lines(pl.Series([copied.header_text]), names[source.width :], dialect)
    else:
        yield _format_lines(None, names, dialect)
    yield from map_batches(format_batch, batches)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = cells.cast(pl.String)
    is_formula = text.str.contains(_FORMULA_START)
    if not is_formula.any():
        return text
    return ("'" + text).zip_with((is_formula & ~text.str.contains(_SIGNED_NUMBER)).fill_null(False), text)


def _format_lines(records: pl.Series | None, columns: Iterable[pl.Series], dialect: _Dialect) -> bytes:
    """Join the formatted `records`, if any, with the cells of `columns`."""
    fields = [_format_column(cells, dialect) for cells in columns]
    if records is not None:
        if dialect.separator == SPACES:
            records = records.str.pad_end(int(records.str.len_chars().to_numpy().max()))
        fields.insert(0, records)
    lines = io.BytesIO()
    pl.DataFrame({str(index): cells for index, cells in enumerate(fields)}).write_csv(
        lines,
        include_header=False,
        quote_style="never",
        separator=dialect.separator,
        line_terminator=dialect.newline,
    )
    return lines.getvalue()


def _format_column(cells: pl.Series, dialect: _Dialect) -> pl.Series:
    separator = dialect.separator
    if cells.dtype.is_float() and dialect.decimal != ".":
        cells = cells.cast(pl.String).str.replace(".", dialect.decimal, literal=True)
        if separator in ";\t|":
            return cells
    if cells.dtype.is_numeric() and separator in ",;\t|":
        return cells
    text = format_cells(cells)
    if (needs_quotes := text.str.contains(f'[{pl.escape_regex(separator)}"\n\r]').fill_null(False)).any():
        text = ('"' + text.str.replace_all('"', '""', literal=True) + '"').zip_with(needs_quotes, text)
    return text.fill_null("NA").str.pad_start(_ALIGNED_WIDTH) if separator == SPACES else text
