"""Unused columns come back as they came, in every pair of input and output formats."""

import csv
import datetime
import decimal
import json
import uuid
import zipfile
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cumulo.tables.chunks import source
from cumulo.tables.reading.reader import read_table
from cumulo.tables.writing.writer import write_table


def rewrite(input, path, used=("x",)):
    table = read_table(input)
    write_table(table, table.map_chunks(lambda chunk: {"row": chunk.row_numbers}), path, used=used)
    return path


def read_csv_columns(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return {name: list(cells) for name, *cells in zip(*csv.reader(stream), strict=True)}


def read_text_columns(path):
    """Each column as a person would see it, with "" for an empty cell."""
    if path.suffix == ".xlsx":
        columns = {
            name: cells for name, *cells in zip(*openpyxl.load_workbook(path).active.values, strict=True)
        }
    elif path.suffix == ".parquet":
        columns = pq.read_table(path).to_pydict()
    else:
        return read_csv_columns(path)
    return {name: ["" if cell is None else str(cell) for cell in cells] for name, cells in columns.items()}


LOOKALIKES = [
    "+14155550123",
    "008.45",
    "1.10",
    "12E3",
    "02134",
    "1.0",
    "-0",
    "1,234",
    "5%",
    "NA",
    "inf",
    ".5",
]
CELLS = st.sampled_from(
    [*LOOKALIKES, "", "C502333", "TRUE", "2024-01-31", 'a "b", c', "é\nü", "9007199254740993"]
) | st.integers(-(10**20), 10**20).map(str)
COLUMNS = st.one_of(
    st.lists(cells, min_size=6, max_size=6)
    for cells in (CELLS, st.integers(-999, 999).map(str), st.sampled_from(["1", "7", "", *LOOKALIKES[:6]]))
)


@settings(max_examples=40)
@given(COLUMNS, st.sampled_from([".tsv", ".xlsx", ".parquet"]), st.sampled_from([20, 2**20]))
@example(["1", "2", "3", "4", "5", "C502333"], ".parquet", 20)
@example(["12134", "22134", "32134", "42134", "52134", "02134"], ".parquet", 20)
@example(["1", "", "9007199254740993", "4", "5", "6"], ".parquet", 20)
def test_unused_text_column_round_trips(tmp_path_factory, cells, suffix, batch_bytes):
    directory = tmp_path_factory.mktemp("text")
    with (directory / "in.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(
            [("x", "y", "unused"), *((n + 0.5, n % 2, cell) for n, cell in enumerate(cells))]
        )
    with mock.patch.object(source, "_MAX_BATCH_BYTES", batch_bytes):
        path = rewrite(directory / "in.csv", directory / f"out{suffix}")
    if suffix == ".tsv":
        with path.open(newline="", encoding="utf-8") as stream:
            assert [row[2] for row in csv.reader(stream, delimiter="\t")] == ["unused", *cells]
    else:
        # In a float column 1.0 and 1 are the same cell.
        is_float = suffix == ".parquet" and pq.read_schema(path).field("unused").type == pa.float64()
        actual = read_text_columns(path)["unused"]
        assert all(
            cell in (text, text.removesuffix(".0") if is_float else text)
            for cell, text in zip(cells, actual, strict=True)
        )


@pytest.mark.parametrize("cell", LOOKALIKES)
@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_unused_number_lookalike_stays_text(tmp_path, cell, suffix):
    (tmp_path / "in.csv").write_text(f'x,unused,n,f\n1.50,"{cell}",1,0.25\n2,"{cell}",2,3\n')
    columns = read_text_columns(path := rewrite(tmp_path / "in.csv", tmp_path / f"out{suffix}"))
    assert (columns["unused"], columns["x"][0]) == ([cell] * 2, "1.5")
    if suffix == ".parquet":
        assert pl.read_parquet(path).select("n", "f").dtypes == [pl.Int64, pl.Float64]


NOW = datetime.datetime(2024, 1, 31, 9)
ARROW_COLUMNS = {
    "json": (pa.array(['{"a": 1}', None], pa.json_()), '{"a": 1}'),
    "uuid": (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), str(uuid.UUID(int=1))),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2))), "[1.0, 1.0, 1.0, 1.0]"),
    "decimal": (pa.array([decimal.Decimal("1" * 50 + ".50"), None], pa.decimal256(60, 2)), "1" * 50 + ".50"),
    "offset": (pa.array([NOW, None], pa.timestamp("ms", "+05:30")), "2024-01-31 14:30:00.000+0530"),
    "zone": (pa.array([NOW, None], pa.timestamp("us", "Asia/Tokyo")), "2024-01-31 18:00:00+09:00"),
    "list": (pa.array([list(range(2000)), None]), json.dumps(list(range(2000)))),
    "struct": (pa.array([{"a": "é", "b": [1.5]}, None]), '{"a": "é", "b": [1.5]}'),
    "map": (pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())), None),
    "binary": (pa.array([b"\xff\x00", None]), "ff00"),
    "category": (pa.array(["b", "a"]).dictionary_encode(), "b"),
    "half": (pa.array(np.array([0.5, 2], np.float16)), "0.5"),
    "time": (pa.array([datetime.time(9, 30), None]), "09:30:00"),
    "null": (pa.nulls(2), ""),
}


@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_arrow_column_round_trips(tmp_path, name):
    cells, text = ARROW_COLUMNS[name]
    schema = pa.schema(
        [pa.field("x", pa.float64(), False), pa.field(name, cells.type, metadata={"unit": "kg"})]
    )
    pq.write_table(pa.table([[1.5, 2.5], cells], schema.with_metadata({"owner": "us"})), tmp_path / "in")
    written = pq.read_table(rewrite(tmp_path / "in", tmp_path / "out.parquet"))
    assert written.drop_columns("row").equals(pq.read_table(tmp_path / "in"), check_metadata=True)
    as_text = read_csv_columns(rewrite(tmp_path / "in", tmp_path / "out.csv"))[name][0]
    assert as_text == text or (text is None and "k" in as_text)
    assert read_text_columns(rewrite(tmp_path / "in", tmp_path / "out.xlsx"))[name][0] == as_text


@pytest.mark.parametrize(
    ("unit", "moment"), [("us", "9999-12-31T00:00:00.000001"), ("ns", "2024-01-31T00:00:00.000000001")]
)
def test_int96_timestamps_round_trip(tmp_path, unit, moment):
    table = pa.table({"x": [1.5], "at": np.array([moment], f"M8[{unit}]")})
    pq.write_table(table, tmp_path / "in", use_deprecated_int96_timestamps=True, store_schema=False)
    path = rewrite(tmp_path / "in", tmp_path / "out.parquet")
    assert pq.read_table(path, coerce_int96_timestamp_unit=unit)["at"].equals(table["at"])
    assert pq.read_metadata(path).schema.column(1).physical_type == "INT96"
    assert read_csv_columns(rewrite(tmp_path / "in", tmp_path / "out.csv"))["at"] == [
        moment.replace("T", " ")
    ]


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("index", [["ann", "bob"], pd.RangeIndex(7, 9)])
def test_pandas_types_and_index_round_trip(tmp_path, is_saved, index):
    frame = pd.DataFrame(
        {
            "x": [1.5, 2.5],
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "band": pd.cut([1, 7], [0, 5, 10]).astype("interval[int64, right]"),
            "seconds": np.array(["2024-01-31T09:00", "2024-02-01"], "M8[s]"),
            "at": pd.to_datetime(["2024-01-31 09:00"] * 2).tz_localize("Asia/Tokyo"),
        },
        index=pd.Index(index, name="customer"),
    )
    frame.to_parquet(tmp_path / "in")
    input = tmp_path / "in" if is_saved else frame
    written = pd.read_parquet(rewrite(input, tmp_path / "out.parquet"))
    pd.testing.assert_frame_equal(written.drop(columns="row"), pd.read_parquet(tmp_path / "in"))
    lines = rewrite(input, tmp_path / "out.csv").read_text().splitlines()
    assert lines[:2] == [
        "customer,x,month,band,seconds,at,row",
        f'{index[0]},1.5,2024-01,"(0, 5]",2024-01-31 09:00:00,2024-01-31 09:00:00+09:00,1',
    ]


def test_pandas_columns_without_arrow_type_become_text(tmp_path):
    frame = pd.DataFrame(
        {
            0: [1.5, 2.5],
            1: [1, "a"],
            2: [1j, 2j],
            3: pd.arrays.SparseArray([0, 1]),
            4: pd.cut([1, 7], [0, 5, 10]),
        },
        index=[1, "b"],
    )
    lines = rewrite(frame, tmp_path / "out.csv").read_text().splitlines()
    assert lines == [",0,1,2,3,4,row", '1,1.5,1,1j,0,"(0, 5]",1', 'b,2.5,a,2j,1,"(5, 10]",2']
    assert pd.read_parquet(rewrite(frame[[0, 4]], tmp_path / "out.parquet")).columns.tolist() == [
        "0",
        "4",
        "row",
    ]


FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+A1", "\t=1"]
HARMLESS = ["-5", "+1 (415) 555-0123", "-1.5e-07", "-", "-$5.00", "a=b"]


def test_formulas_are_escaped_unless_input_is_text(tmp_path):
    frame = pl.DataFrame({"=name": FORMULAS + HARMLESS}).with_columns(x=-pl.row_index().cast(pl.Float64))
    columns = read_csv_columns(rewrite(frame, tmp_path / "out.csv"))
    assert columns["'=name"] == ["'" + cell for cell in FORMULAS] + HARMLESS
    assert columns["x"][1] == "-1.0"
    frame.write_csv(tmp_path / "in.csv")
    assert (
        read_csv_columns(rewrite(tmp_path / "in.csv", tmp_path / "copy.csv"))["=name"] == FORMULAS + HARMLESS
    )


SHOWN = [
    (datetime.timedelta(hours=36), "[h]:mm", "36:00"),
    (datetime.datetime(1900, 1, 1), "yyyy-mm-dd", "1900-01-01"),
    (datetime.datetime(1900, 3, 1), "dd.mm.yyyy", "1900-03-01"),
    (datetime.time(9, 30, 15), "h:mm:ss", "09:30:15"),
    (2134, "00000", "02134"),
    (12345678, r"000\-00\-0000", "012-34-5678"),
    (0.125, "0.0%", "0.125"),
]


def test_excel_cells_keep_their_number_formats(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["x", *"abcdefg"])
    for row in (2, 3):
        book.active.cell(row, 1, row / 4)
        for column, (value, code, _) in enumerate(SHOWN, 2):
            book.active.cell(row, column, value).number_format = code
    book.save(tmp_path / "in.xlsx")
    sheet = openpyxl.load_workbook(rewrite(tmp_path / "in.xlsx", tmp_path / "out.xlsx")).active
    assert [(cell.value, cell.number_format) for cell in sheet[2][1:-1]] == [shown[:2] for shown in SHOWN]
    for suffix in (".csv", ".parquet"):
        columns = read_text_columns(rewrite(tmp_path / "in.xlsx", tmp_path / f"out{suffix}"))
        assert [columns[name][0] for name in "abcdefg"] == [shown[2] for shown in SHOWN]
    assert read_table(tmp_path / "in.xlsx").get_column("e").is_zero_padded


def test_hidden_excel_cells_are_neither_used_nor_revealed(tmp_path):
    book = openpyxl.Workbook()
    for row in [("Staff",), (None, "x", "salary", "y"), *((None, n, 900 + n, n * n) for n in range(4))]:
        book.active.append(row)
    book.active.column_dimensions["C"].hidden = book.active.row_dimensions[4].hidden = True
    book.save(tmp_path / "in.xlsx")
    table = read_table(tmp_path / "in.xlsx")
    assert ([column.is_hidden for column in table.columns], table.row_numbers.tolist()) == (
        [False, True, False],
        [3, 5, 6],
    )
    assert "hides 1 row and 1 column" in table.notes[-1]
    sheet = openpyxl.load_workbook(rewrite(tmp_path / "in.xlsx", tmp_path / "out.xlsx")).active
    assert (sheet.column_dimensions["B"].hidden, sheet.row_dimensions[3].hidden) == (True, True)
    assert [cell.value for cell in sheet[3]] == [1, 901, 1, None]
    for suffix in (".csv", ".parquet"):
        columns = read_text_columns(rewrite(tmp_path / "in.xlsx", tmp_path / f"out{suffix}"))
        assert columns == {"x": ["0", "2", "3"], "y": ["0", "4", "9"], "row": ["3", "5", "6"]}


@pytest.mark.parametrize("error", [b"#SPILL!", b"#CALC!", b"#FIELD!"])
def test_sheet_with_new_error_value_is_read(tmp_path, error):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("other")):
        for row in [(sheet.title, "y"), ("#N/A", 1), *((n, n * n) for n in range(9))]:
            sheet.append(row)
    book.save(tmp_path / "valid.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "valid.xlsx") as valid,
        zipfile.ZipFile(tmp_path / "in.xlsx", "w") as copy,
    ):
        for name in valid.namelist():
            copy.writestr(
                name, valid.read(name).replace(b"#N/A", error) if "sheet1" in name else valid.read(name)
            )
    np.testing.assert_array_equal(read_table(tmp_path / "in.xlsx").numbers("Sheet")[:2], [np.nan, 0])
