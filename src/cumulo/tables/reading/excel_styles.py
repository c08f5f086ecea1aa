"""What an .xlsx sheet shows, which Calamine does not report: hidden rows and columns, and number formats."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

# A format code, or the index of a built-in format. 0 is General.
NumberFormat = str | int

_DIGIT_TEMPLATE = re.compile(r"[-+ ()/]*(0[-+ ()/]*){2,}")  # 00000 or 000-00-0000
_BUILTIN_HOURS_MINUTES = 20
_HIDDEN_MARKERS = (b"hidden='", b'hidden="1', b'hidden="t', b' ht="0"', b' width="0"')


@dataclass
class SheetStyles:
    """Rows and columns are 0-based indices from the cell A1."""

    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    number_formats: dict[int, dict[int, NumberFormat]] = field(default_factory=dict)  # by column, then row


def read_sheet_styles(archive: zipfile.ZipFile, sheet: str, width: int, all_formats: bool) -> SheetStyles:
    """Without `all_formats`, read only those that `format_cell` applies, which often saves the parse."""
    styles = SheetStyles()
    if "xl/workbook.xml" not in archive.namelist():  # .xlsb or .ods
        return styles
    member = _find_sheet_member(archive, sheet)
    formats = {
        style: code
        for style, code in _read_number_formats(archive).items()
        if code and (all_formats or _parse_digit_template(code) or _hides_seconds(code))
    }
    blocks = read_blocks(archive, member)
    if not formats and not any(marker in block for block in blocks for marker in _HIDDEN_MARKERS):
        return styles
    row = column = -1

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        tag = tag.rpartition(":")[2]
        if tag == "c":
            letters = attributes.get("r", "").rstrip("0123456789")
            column = parse_column_letters(letters) - 1 if letters else column + 1
            if number_format := formats.get(attributes.get("s", "0")):
                styles.number_formats.setdefault(column, {})[row] = number_format
        elif tag == "row":
            row, column = int(attributes.get("r", row + 2)) - 1, -1
            if _is_hidden(attributes, "ht"):
                styles.hidden_rows.add(row)
        elif tag == "col" and _is_hidden(attributes, "width"):
            styles.hidden_columns.update(
                range(max(int(attributes["min"]) - 1, 0), min(int(attributes["max"]), width))
            )

    parser = expat.ParserCreate()
    parser.StartElementHandler = start_element
    with archive.open(member) as stream:
        parser.ParseFile(stream)
    return styles


def read_blocks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """The blocks overlap, so that each tag is complete in one of them."""
    block = b""
    with archive.open(member) as stream:
        while data := stream.read(2**22):
            block = block[-200:] + data
            yield block


def _is_hidden(attributes: dict[str, str], size_name: str) -> bool:
    return attributes.get("hidden") in ("1", "true") or float(attributes.get(size_name, 1)) == 0


def _find_sheet_member(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = next(element.attrib for element in sheets if element.get("name") == sheet)
    identifier = next(value for name, value in attributes.items() if name.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(element.attrib["Target"] for element in relationships if element.get("Id") == identifier)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _read_number_formats(archive: zipfile.ZipFile) -> dict[str, NumberFormat]:
    """The number format of each cell style, by the value of a cell's `s` attribute."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    root = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {each.get("numFmtId"): each.get("formatCode") for each in root.iterfind("{*}numFmts/{*}numFmt")}
    identifiers = (style.get("numFmtId", "0") for style in root.iterfind("{*}cellXfs/{*}xf"))
    return {
        str(index): codes.get(identifier) or int(identifier) for index, identifier in enumerate(identifiers)
    }


@cache
def parse_column_letters(letters: str) -> int:
    """The 1-based number of a column such as AB."""
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def format_cell(cell: Any, number_format: NumberFormat = 0) -> str:
    """Numbers keep all their digits and their leading zeros, and dates are ISO 8601."""
    if type(cell) is float:
        text = repr(cell).removesuffix(".0")
        template = _parse_digit_template(number_format) if number_format else None
        if template is None or not text.isdecimal() or len(text) > template.count("{"):
            return text
        return template.format(*text.zfill(template.count("{")))
    if isinstance(cell, datetime.timedelta):
        time = (datetime.datetime.min + abs(cell) % datetime.timedelta(days=1)).time()
        text = f"{'-' * (cell.days < 0)}{24 * abs(cell).days + time.hour}{time.isoformat()[2:]}"
    elif isinstance(cell, datetime.time):
        text = cell.isoformat()
    else:
        return str(cell).upper() if type(cell) is bool else str(cell)
    return text.removesuffix(":00") if _hides_seconds(number_format) else text


def _hides_seconds(number_format: NumberFormat) -> bool:
    return number_format == _BUILTIN_HOURS_MINUTES or bool(re.search(r":mm(?!:s)", str(number_format)))


@cache
def _parse_digit_template(number_format: NumberFormat) -> str | None:
    code = re.sub(r'[\\"]', "", str(number_format))
    return code.replace("0", "{}") if _DIGIT_TEMPLATE.fullmatch(code) else None
