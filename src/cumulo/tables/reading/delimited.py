"""Text files: their encoding, separator and header, and their records in batches."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO

import numpy as np
import polars as pl

from cumulo.core.errors import InputError
from cumulo.tables.chunks.parsing import CellFormat, parse_cells
from cumulo.tables.chunks.source import FileSource, InputFile
from cumulo.tables.reading.encodings import build_not_text_error, resolve_encoding
from cumulo.tables.reading.header import MAX_HEAD_ROWS, detect_flags, find_layout
from cumulo.tables.reading.records import IrregularBatch, RegularBatch, count_regular_lines
from cumulo.tables.reading.separators import (
    MAX_LINE_LENGTH,
    SEPARATOR_NAMES,
    SPACES,
    Alignment,
    Record,
    detect_separator,
    find_modal_width,
    parse_separator,
    split_delimited,
)
from cumulo.tables.schema import ReadOptions, quote_cell, validate_column_count

# Set by benchmarks/tables.py: larger batches are no faster, unless they would have few rows.
MAX_BATCH_CHARACTERS = 2**21
_MIN_BATCH_CHARACTERS_PER_COLUMN = 2**12
_FIRST_BATCH_CHARACTERS = 2**18  # small, since it is parsed as strings to infer the format hints
_HEAD_CHARACTERS = 2**18
_MAX_PADDED_CELLS = 5_000_000  # per batch, so that a small file cannot expand into a huge table
_MARKUP = re.compile(
    r'(?i)\s*((\[\s*)?\{\s*"|(\[\s*)+-?[0-9][-+0-9.e, ]*\],?\s*\n|<(!doctype|html|\?xml|table)\b)'
)
_REPEATED_TABS_NOTE = "Read repeated tabs as one separator in lines that had too many cells."


class TextSource(FileSource):
    format = "text"
    separator: str

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file)
        self._regular_counts: dict[tuple[int, int], int] = {}  # by first line and size, for later passes
        self.encoding = resolve_encoding(file, options.encoding)
        head = self._read_head(options)
        if options.header is None and _MARKUP.match("".join(head[:3])):
            raise InputError(
                f"{self.name} holds JSON, HTML or XML. Save it as CSV, Excel, Parquet or JSON Lines."
            )
        declared = re.fullmatch(r'"?sep=([ -!#-~\t])"?\s*', head[0]) if head else None
        self.declaration = head[0].rstrip("\r\n") if declared else None  # Excel's "sep=;"
        if declared:
            head[0] = "\n"
        requested = options.separator or (declared[1] if declared else None)
        table_lines = head[max(0, (options.header or 0) - 1) :]
        self.separator = parse_separator(requested) if requested else detect_separator(table_lines)
        terminators = (re.search(r"\r\n$|\n$|\r$", line[-2:]) for line in head[bool(declared) :])
        self.newline = next((match[0] for match in terminators if match), "\n")
        self._alignment = Alignment(table_lines) if self.separator == SPACES else None
        self._find_header(head, options)
        if not options.encoding and not self.encoding.startswith("utf"):
            self.notes += (f"Read the text as {self.encoding}. If it looks wrong, pass --encoding.",)

    def read_batches(self, max_bytes: int) -> Iterator[RegularBatch | IrregularBatch]:
        max_size = max(MAX_BATCH_CHARACTERS, _MIN_BATCH_CHARACTERS_PER_COLUMN * self.width)
        max_size = min(max_size, max_bytes)
        with self._open() as stream:
            for _ in range(self._first_line - 1):
                self._read_line(stream)
            line, size = self._first_line, min(max_size, _FIRST_BATCH_CHARACTERS)
            while text := stream.read(size):
                text += self._read_line(stream)
                if line == 1:
                    text = text.removeprefix("\ufeff")
                batch: RegularBatch | IrregularBatch | None = self._build_regular_batch(text, line)
                if batch is not None:
                    line += len(batch.row_numbers)
                else:
                    batch, line = self._build_irregular_batch(text, line, stream)
                if len(batch.row_numbers):
                    yield batch
                size = max_size

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        try:
            with self.file.open() as stream:
                yield io.TextIOWrapper(stream, self.encoding, newline="")
        except UnicodeError:
            raise InputError(
                f"Can't read {self.name} as {self.encoding} text. Name its encoding with --encoding, "
                "or save it as UTF-8."
            ) from None

    def _read_line(self, stream: IO[str]) -> str:
        line = stream.readline(MAX_LINE_LENGTH)
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(
                f"{self.name} has a line of over {MAX_LINE_LENGTH:,} characters. Put each row on a line."
            )
        return line

    def _read_head(self, options: ReadOptions) -> list[str]:
        lines: list[str] = []
        size, min_lines = 0, (options.header or 0) + 20
        with self._open() as stream:
            while len(lines) < min_lines or (len(lines) < MAX_HEAD_ROWS and size < _HEAD_CHARACTERS):
                if not (line := self._read_line(stream)):
                    break
                lines.append(line if lines else line.removeprefix("\ufeff"))
                size += len(line)
        if lines and lines[0].count("\0") > len(lines[0]) / 4:
            raise build_not_text_error(self.name)
        return lines

    def _split_lines(self, lines: Iterator[str], first_line: int) -> Iterator[Record]:
        if self._alignment is not None:
            return self._alignment.split_lines(lines, first_line)
        return split_delimited(lines, self.separator, first_line, self.name)

    def _find_header(self, head: list[str], options: ReadOptions) -> None:
        records: list[Record] = []
        try:
            records.extend(self._split_lines(iter(head), 1))
        except InputError:
            # The head may end inside a quoted cell. `read_batches` reports a quote that is never closed.
            if len(records) < 2:
                raise
        rows = [record.cells for record in records]
        validate_column_count(max(map(len, rows), default=0), self.name)
        layout = find_layout(rows, [record.line for record in records], self.name, options)
        self.notes, self.has_flags = layout.notes, detect_flags(rows, layout.header_index)
        body = [row for row in rows[layout.body_index :] if any(map(str.strip, row))]
        self.header_text: str | None = None
        if layout.header_index is None:
            self.header, self._first_line = None, records[layout.body_index].line
            self.width = self._alignment.width if self._alignment else find_modal_width(body)
            return
        line, names, text = records[layout.header_index]
        self._first_line = line + len(io.StringIO(text, newline="").readlines())
        is_commented = text.lstrip().startswith("#") if self._alignment else text.startswith("# ")
        if is_commented and "# of" not in text:
            names = [names[0].lstrip("# "), *names[1:]]
        if (
            body
            and all(len(row) > len(names) for row in body[:20])
            and find_modal_width(body) == len(names) + 1
        ):
            names, text = self._add_missing_name(names, text, body)
        self.header, self.header_text, self.width = tuple(names), text, len(names)

    def _add_missing_name(self, names: list[str], text: str, body: list[list[str]]) -> tuple[list[str], str]:
        """Extend a header that is one name short. As in R and pandas, the first column is the unnamed one."""
        first, last = (parse_cells(pl.Series([row[end] for row in body], dtype=pl.String)) for end in (0, -1))
        if not last.formats.any():  # every row ends with a separator
            return names, text
        is_counter = first.values[0] in (0, 1) and (np.diff(first.values) == 1).all()
        is_text = (first.formats == CellFormat.TEXT).all()
        separator = "" if self._alignment else self.separator
        if len({row[0] for row in body}) == len(body) and (is_counter or is_text):
            return ["", *names], separator + text
        if self.separator == "," and not any("." in cell for row in body for cell in row):
            return names, text  # the extra cell may be the fraction after an unquoted decimal comma
        is_last = (last.formats == CellFormat.TEXT).all() and not is_text  # a class label
        self.notes += (
            f"The header has {len(names)} names for {len(names) + 1} columns, so the "
            f"{'last' if is_last else 'first'} column was left unnamed. "
            "If that is wrong, add the missing name.",
        )
        return ([*names, ""], text + separator) if is_last else (["", *names], separator + text)

    def _build_regular_batch(self, text: str, line: int) -> RegularBatch | None:
        if self._alignment is not None:
            return None
        data = (text if text.endswith("\n") else text + "\n").encode()
        if (key := (line, len(data))) not in self._regular_counts:
            self._regular_counts[key] = count_regular_lines(data, self.separator, self.width)
        count = self._regular_counts[key]
        return (
            RegularBatch(np.arange(line, line + count), data, self.separator, self.width) if count else None
        )

    def _build_irregular_batch(self, text: str, line: int, stream: IO[str]) -> tuple[IrregularBatch, int]:
        """Return the batch and the number of the next line. A quoted cell may continue into `stream`."""
        lines = io.StringIO(text, newline="").readlines()
        stop = line + len(lines)

        def count_lines() -> Iterator[str]:
            nonlocal line
            for next_line in chain(lines, iter(lambda: self._read_line(stream), "")):
                line += 1
                yield next_line

        records = []
        for record in self._split_lines(count_lines(), line):
            if record.text.strip(" \x1a") and record.cells:  # DOS ends a file with Ctrl-Z
                records.append(record if len(record.cells) == self.width else self._fit_width(record))
            if len(records) * self.width > max(_MAX_PADDED_CELLS, 10 * len(text)):
                raise InputError(
                    f"The lines of {self.name} around line {record.line} have far fewer than its "
                    f"{self.width:,} columns. Pass --header or --separator."
                )
            if line >= stop:
                break
        return IrregularBatch(np.array([record.line for record in records], np.int64), records), line

    def _fit_width(self, record: Record) -> Record:
        """Pad a short record, and trim the empty cells of a long one."""
        line, cells, text = record
        separator, extra_count = self.separator, len(cells) - self.width
        is_remark = text.lstrip().startswith("#") and (extra_count > 0 or self._alignment is not None)
        if self._alignment is not None and not is_remark:
            # The columns of a short line are unknown, which is harmless only if it has no numbers.
            is_remark = bool((parse_cells(pl.Series(cells)).formats < CellFormat.PLAIN).all())
        if is_remark:
            cells, extra_count = [text], 1 - self.width
            text = text if self._alignment else '"' + text.replace('"', '""') + '"'
        elif separator == "\t" and any(cells[self.width :]) and len(cells) - cells.count("") == self.width:
            if _REPEATED_TABS_NOTE not in self.notes:
                self.notes += (_REPEATED_TABS_NOTE,)
            return Record(
                line, list(filter(None, cells)), re.sub(r'("[^"]*")|(\t)\t+', r"\1\2", text).strip("\t")
            )
        elif self._alignment is not None or any(cell.strip() for cell in cells[self.width :]):
            raise InputError(
                f"Line {line} of {self.name} has {len(cells)} cells where the table has {self.width}: "
                f"{quote_cell(text)}. Put quotes around cells that hold a "
                f"{SEPARATOR_NAMES.get(separator, repr(separator))}"
                f"{' and write NA for missing values' if self._alignment else ''}, "
                "add any name that the header lacks, or pass --separator or --header."
            )
        if extra_count > 0:
            return Record(line, cells[: self.width], text.rsplit(separator, extra_count)[0])
        return Record(line, cells + [""] * -extra_count, text + separator * -extra_count)
