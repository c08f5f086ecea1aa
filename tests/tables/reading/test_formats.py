"""Workbooks, Parquet files, arrays and frames."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from cumulo.core.errors import InputError
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions
from cumulo.tables.writing.writer import build_output_frame, write_table


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_default_sheet_is_first_with_table(tmp_path):
    rows = [["x", "y"], *([n, n * n] for n in range(9))]
    path = save_workbook(
        tmp_path / "a.xlsx", Notes=[["Read me"], ["Version", 2]], Empty=[], May=rows, June=rows[:4]
    )
    assert read_table(path).n_rows == 9
    assert "'May'" in read_table(path).notes[0]
    assert [read_table(path, ReadOptions(sheet=sheet)).n_rows for sheet in ("june", "4")] == [3, 3]
    with pytest.raises(InputError, match=r"--sheet.*'June'"):
        read_table(path, ReadOptions(sheet="July"))


def test_cover_sheet_is_skipped(tmp_path):
    cover, rows = [[f"figure {n}", n] for n in range(12)], [["x", "y"], *([n, n * n] for n in range(9))]
    assert read_table(save_workbook(tmp_path / "a.xlsx", Cover=cover, May=rows)).names == ["x", "y"]


def test_sheet_title_units_and_totals_are_dropped(tmp_path):
    rows = [[], [None, "Sales"], [], [None, "shop", "x", "y"], [None, None, "kg", "m"]]
    rows += [
        [None, "a", 0.100000000001, "1.234,5"],
        [None, "b", 1.234, "2.000"],
        [None, "c", "#DIV/0!", 1.234],
    ]
    table = read_table(save_workbook(tmp_path / "a.xlsx", S=[*rows, [None, "Total", "=SUM(C6:C8)"]]))
    assert table.names == ["shop", "x", "y"]
    assert table.row_numbers.tolist() == [6, 7, 8]
    np.testing.assert_array_equal(table.numbers("x"), [0.100000000001, 1.234, np.nan])
    assert table.numbers("y").tolist() == [1234.5, 2000, 1.234]


def test_sheet_cells_round_trip(tmp_path):
    rows = [
        ("id", "region", "day", "at", "paid", "x", "mixed"),
        ("0877076", "NA", datetime.datetime(2024, 1, 31), datetime.time(9, 30), True, 1e-12, 5),
        ("12", "NULL", datetime.datetime(2024, 2, 1, 8, 15), datetime.time(17, 5), False, 1 / 4, "true"),
        ("13", "EU", "2024-03-01 00:00:00", None, None, "n/a", "5"),
    ]
    table = read_table(save_workbook(tmp_path / "a.xlsx", Mine=rows))
    assert [column.type for column in table.columns[1:6]] == ["text", "date", "date", "boolean", "number"]
    write_table(table, [{"cluster": np.array([1, 2, 1])}], tmp_path / "b.xlsx")
    written = list(openpyxl.load_workbook(tmp_path / "b.xlsx")["Mine"].values)
    assert written == [(*row, label) for row, label in zip(rows, ("cluster", 1, 2, 1), strict=True)]


@pytest.mark.parametrize("dimension", [b"A1:XFD1048576", b"A1"])
def test_oversized_sheet_raises_before_loading(tmp_path, dimension):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = 1, 2
    book.save(tmp_path / "true.xlsx")
    with zipfile.ZipFile(tmp_path / "true.xlsx") as true, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as copy:
        for name in true.namelist():
            copy.writestr(name, true.read(name).replace(b"A1:XFD1048576", dimension))
    with pytest.raises(InputError, match="stray cells"):
        read_table(tmp_path / "a.xlsx")


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame(
        {
            "id": [2**60 + 1, 2**60 + 2],
            "x": pl.Series([1.5, None], dtype=pl.Float32),
            "price": pl.Series(["1.10", "2.25"]).cast(pl.Decimal(5, 2)),
            "day": [datetime.date(2024, 1, 31)] * 2,
            "wait": [datetime.timedelta(hours=1)] * 2,
            "tags": [["a"], []],
            "size": pl.Series(["1", "2"], dtype=pl.Categorical),
        }
    )
    frame.write_parquet(tmp_path / "a[1].parquet")
    table = read_table(tmp_path / "a[1].parquet")
    assert [column.type for column in table.columns] == ["number"] * 3 + ["date"] * 2 + ["other", "text"]
    assert table.numbers("price").tolist() == [1.1, 2.25]
    for name in ("b.parquet", "b.csv", "b.xlsx"):
        write_table(table, [{"cluster": np.array([1, 2])}], tmp_path / name)
        assert read_table(tmp_path / name).get_text("id").to_list() == [str(2**60 + 1), str(2**60 + 2)]
    assert pl.read_parquet(tmp_path / "b.parquet").equals(frame.with_columns(cluster=pl.Series([1, 2])))


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "f2", "u1", ">i8", "?", "g"])
def test_arrays_of_any_real_type(tmp_path, dtype):
    array = np.asfortranarray([[1, 0], [1, 1], [0, 1]], dtype)
    np.save(tmp_path / "a.npy", array)
    for source in (array, tmp_path / "a.npy"):
        table = read_table(source)
        assert table.format == "array"
        assert [table.numbers(name).tolist() for name in table.names] == [[1, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize("array", [np.zeros((2, 2, 2)), np.array([1j]), np.array([{}]), np.zeros((0, 3))])
def test_non_tabular_array_raises(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=r"a\.npy"):
        read_table(tmp_path / "a.npy")


def test_pandas_output_keeps_index_and_dtypes():
    frame = pd.DataFrame(
        {
            0: [1.5, np.nan, 3],
            "n": pd.array([1, None, 3], dtype="Int64"),
            "typed": np.array([1, "2.5", None], dtype=object),
            "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"], utc=True),
            "cluster": pd.Categorical(["a", "b", None]),
            "flag": [True, False, True],
        },
        index=["r", "q", "q"],
    )
    before = frame.copy()
    table = read_table(frame)
    assert [column.type for column in table.columns] == ["number"] * 3 + ["date", "text", "boolean", "text"]
    assert [column.name for column in table.columns if column.is_index] == ["column_7"]
    np.testing.assert_array_equal(table.numbers("n"), [1, np.nan, 3])
    np.testing.assert_array_equal(table.numbers("typed"), [1, 2.5, np.nan])
    result = build_output_frame(table, [{"cluster": pl.Series([2, None, 1])}])
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(result, before.assign(cluster_2=pd.array([2, None, 1], dtype="Int64")))


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_frame_keeps_row_named_total(kind):
    table = read_table(kind({"shop": ["a", "b", "Total"], "x": [1.0, 2.0, 7.0]}))
    result = build_output_frame(table, [{"distance": np.array([0.5, 1.5])}, {"distance": np.array([2.5])}])
    assert type(result) is kind
    distances = (result.collect() if kind is pl.LazyFrame else result)["distance"].to_numpy()
    np.testing.assert_array_equal(distances, [0.5, 1.5, 2.5])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1, 2], "from a list"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        (pl.DataFrame(), "no rows"),
    ],
)
def test_invalid_frame_raises(source, message):
    with pytest.raises(InputError, match=message):
        read_table(source)
