"""Any input gives a table or an InputError, and the fast paths agree with the standard library."""

import csv
import io
import re
import zipfile
from contextlib import suppress
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulo.core.errors import InputError
from cumulo.tables.chunks import source
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions
from cumulo.tables.writing.writer import write_table

FRAGMENTS = [
    *',,,;;\t|  ""\n\n\n\r#.-%$é\0\ufeff\x1a\x0c\u2028',
    *(
        "\r\n",
        "1",
        "2",
        "0",
        "007",
        "1.5",
        "2,5",
        "1.234",
        "1e308",
        "2020",
        "NA",
        "a",
        "Total",
        "Mean",
        "sep=;",
    ),
]
OPTIONS = st.builds(
    ReadOptions,
    separator=st.sampled_from([None, None, None, ",", "space"]),
    decimal=st.sampled_from([None, None, ",", "."]),
    header=st.sampled_from([None, None, None, 0, 1, 2]),
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def read_and_write(directory, content, options=None, suffix=".csv"):
    (directory / "in").write_bytes(content)
    with suppress(InputError):
        table = read_table(directory / "in", options)
        table.load_text(table.names)
        for column in table.columns:
            assert len(table.get_text(column.name)) == table.n_rows > 0
            assert not np.isinf(table.sample.numbers(column.name, strict=False)).any()
        write_table(table, [{"row": table.row_numbers}], directory / f"out{suffix}")


@settings(max_examples=150)
@given(
    st.binary(max_size=60)
    | st.lists(st.sampled_from(FRAGMENTS), max_size=40).map(lambda s: "".join(s).encode()),
    OPTIONS,
    st.sampled_from([".csv", ".txt", ".tsv", ".xlsx", ".parquet"]),
)
def test_arbitrary_bytes_give_table_or_input_error(directory, content, options, suffix):
    read_and_write(directory, content, options, suffix)


SHOPS = """Sales, 2024

id,shop,opened,sales,share,paid,rain
007,"Nord, Est",2024-01-31,"$1,234.50",12%,TRUE,3 mm
012,Süd,2024-02-29,$980.00,7.5%,FALSE,0 mm
013,West,2024-03-31,($12.25),NA,TRUE,41 mm
021,Mid,2024-04-30,$77.10,1%,TRUE,8 mm
034,Port,2024-05-31,$5.00,60%,FALSE,12 mm
,Total,,"$2,284.35",,,64 mm
"""
ALIGNED = "city        rain   sun\nNew York    12.5     3\nOslo                 4\nRio          7.5     9\n"


def generate_edits(fragments):
    """Each edit is an offset, a count of tokens to delete there, and the text to insert."""
    edit = st.tuples(
        st.integers(0, 10_000), st.sampled_from([0, 1, 1, 2, 9]), st.sampled_from(["", *fragments])
    )
    return st.lists(edit, min_size=1, max_size=6)


def apply_edits(text, changes):
    tokens = re.findall(r"\w+|\W", text)
    for offset, deleted_count, fragment in changes:
        start = offset % (len(tokens) + 1)
        tokens[start : start + deleted_count] = [fragment]
    return "".join(tokens)


@settings(max_examples=100)
@given(
    st.sampled_from([SHOPS, SHOPS.translate(str.maketrans(",.", ";,")), ALIGNED]),
    generate_edits([*FRAGMENTS, "\n\n", "-999", "time", "month", "\n\nx,2023,2024,2025\n"]),
    st.sampled_from([".csv", ".xlsx", ".parquet"]),
)
def test_edited_text_gives_table_or_input_error(directory, sample, changes, suffix):
    read_and_write(directory, apply_edits(sample, changes).encode(), None, suffix)


@pytest.fixture(scope="module")
def workbook_parts(directory):
    frame = pl.read_csv(SHOPS.encode(), skip_lines=2, try_parse_dates=True).with_columns(x=pl.row_index() / 8)
    frame.write_excel(directory / "parts.xlsx")
    with zipfile.ZipFile(directory / "parts.xlsx") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@settings(max_examples=60)
@given(
    st.sampled_from(["worksheets/sheet1", "worksheets/sheet1", "sharedStrings", "styles", "workbook"]),
    generate_edits(
        [*'<>"/', "0", "99", "1e308", "NaN", "-1", "A1", "B99", "ZZ2", "XFD1048576", "b", "e", "d", "str"]
    ),
)
def test_edited_workbook_gives_table_or_input_error(directory, workbook_parts, part, changes):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, xml in workbook_parts.items():
            archive.writestr(name, apply_edits(xml, changes) if name == f"xl/{part}.xml" else xml)
    read_and_write(directory, content.getvalue(), None, ".xlsx")


@pytest.fixture(scope="module", params=["xlsx", "parquet", "npy"])
def valid_file(request, directory):
    path, frame = directory / f"valid.{request.param}", pl.DataFrame({"a": [1.5, 2.5], "b": [3, 4]})
    if request.param == "npy":
        np.save(path, frame.to_numpy())
    else:
        write_table(read_table(frame), [{"c": np.arange(2)}], path)
    return path.read_bytes()


@settings(max_examples=40)
@given(st.floats(0, 1), st.binary(min_size=1, max_size=4), st.booleans())
def test_damaged_file_gives_table_or_input_error(directory, valid_file, fraction, damage, is_truncated):
    offset = int(fraction * len(valid_file))
    read_and_write(
        directory,
        valid_file[:offset] + (b"" if is_truncated else damage + valid_file[offset + len(damage) :]),
    )


def test_corrupt_sheet_stream_raises(directory):
    pl.DataFrame({"a": range(50)}).write_excel(directory / "whole.xlsx")
    content = (directory / "whole.xlsx").read_bytes()
    start = content.index(b"xl/worksheets/sheet1.xml") + len("xl/worksheets/sheet1.xml")
    (directory / "broken.xlsx").write_bytes(content[:start] + b"\xff" * 4 + content[start + 4 :])
    with pytest.raises(InputError, match="damaged"):
        read_table(directory / "broken.xlsx")


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.text('ab ,;"\n', max_size=4).map("x{}y".format),
            st.floats(-1e6, 1e6) | st.just(np.nan),
            st.integers(-9999, 9999),
            st.sampled_from(["1", "12", "12", "012"]),
        ),
        min_size=2,
        max_size=25,
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (",", ",")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 120),
)
def test_any_batch_size_matches_csv_module(directory, rows, marks, quoting, newline, size):
    separator, decimal = marks
    rows = [("first", 0.5, 1, "1"), *rows]
    cells = [["name", "x", "n", "code"]]
    cells += [
        [name, "" if np.isnan(x) else repr(x).replace(".", decimal), str(n), code]
        for name, x, n, code in rows
    ]
    content = io.StringIO()
    csv.writer(content, delimiter=separator, quoting=quoting, lineterminator=newline).writerows(cells)
    (directory / "in.csv").write_bytes(content.getvalue().encode())
    with mock.patch.multiple(source, _MAX_BATCH_BYTES=size):
        table = read_table(directory / "in.csv")
        write_table(table, [{"row": np.arange(len(rows))}], directory / "out.csv")
    names, xs, ns, codes = zip(*rows, strict=True)
    assert table.get_text("name").to_list() == list(names)
    np.testing.assert_array_equal([table.numbers("x"), table.numbers("n")], [xs, ns])
    assert table.get_column("code").is_zero_padded == ("012" in codes)
    with (directory / "out.csv").open(newline="") as stream:
        written = list(csv.reader(stream, delimiter=separator))
    assert written == [
        [*row, str(added)] for row, added in zip(cells, ["row", *range(len(rows))], strict=True)
    ]


EXTRA_LINES = [
    *("", ",,", ",kg,m", "name,x,y", "# note", "Source: us", "\nRows,6", "\nland,a,b\nPeru,1,2"),
    *("Total,21,2100.5", ",21,2100.5", "Mean,3.5,350.08", "Max,6,600", "A total,6,600.5", '"two\nlines",1,2'),
    *("g,oops,1", "g,007,$5", 'g,"1,5",NA', "7,inf,1.234"),
]


def describe_table(path):
    try:
        table = read_table(path)
    except InputError as error:
        return str(error)
    columns = [(column.type, column.parse_error, column.is_zero_padded) for column in table.columns]
    numbers = [str(table.sample.numbers(name, strict=False)) for name in table.names]
    return table.notes, table.row_numbers.tolist(), columns, numbers


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from([1, 4, 99, 99]), st.sampled_from(EXTRA_LINES)), min_size=1, max_size=3)
)
def test_table_is_independent_of_chunk_size(directory, insertions):
    lines = ["name,x,y", "a,1,100.5", "b,2,200", "c,3,300", "d,4,400", "e,5,500", "f,6,600"]
    for index, line in insertions:
        lines.insert(index, line)
    (directory / "in.csv").write_text("\n".join(lines))
    expected = describe_table(directory / "in.csv")
    with mock.patch.object(source, "_MAX_BATCH_BYTES", 12):
        assert describe_table(directory / "in.csv") == expected
