"""Parquet files and directories, saved indices, and unusual frames and arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cumulo.core.errors import InputError
from cumulo.storage.memory_budget import memory_budget
from cumulo.tables.reading.reader import open_source, read_table
from cumulo.tables.schema import ReadOptions
from cumulo.tables.writing.writer import build_output_frame, write_table


def save_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_saved_index_is_marked(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"x": np.arange(10.0)}).sample(5, random_state=0)
    frame.to_parquet(tmp_path / "file")
    dd.from_pandas(frame, npartitions=2).to_parquet(tmp_path / "directory")
    for source in (frame, tmp_path / "file", tmp_path / "directory"):
        assert [column.name for column in read_table(source).columns if not column.is_index] == ["x"]


@pytest.mark.parametrize(
    ("log", "part", "name"),
    [
        ("_delta_log/0.json", "", "Delta"),
        ("_delta_log/0.json", "data", "Delta"),
        ("metadata/v1.metadata.json", "data", "Iceberg"),
    ],
)
def test_table_with_transaction_log_raises(tmp_path, log, part, name):
    save_parquet(tmp_path / "data/0.parquet", x=[1.0])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / part)


def test_directory_includes_links_and_files_without_suffix(tmp_path):
    save_parquet(tmp_path / "t/_year=1/000000_0", x=[1])
    save_parquet(tmp_path / "elsewhere/0.parquet", x=[2.5])
    save_parquet(tmp_path / "t/_temporary/0.parquet", x=[3])
    (tmp_path / "t/_year=2").symlink_to(tmp_path / "elsewhere")
    for name in ("_SUCCESS", "late.csv"):
        (tmp_path / "t" / name).write_text("x\n4\n")
    table = read_table(tmp_path / "t")
    assert (table.numbers("x").tolist(), table.numbers("_year").tolist()) == ([1, 2.5], [1, 2])
    assert table.notes == (
        "Read 2 Parquet files. Skipped as hidden or not Parquet: '_temporary', 'late.csv'.",
    )
    (tmp_path / "t/_year=3").symlink_to(tmp_path / "t")
    with pytest.raises(InputError, match="twice"):
        read_table(tmp_path / "t")


def test_incompatible_column_types_raise(tmp_path):
    save_parquet(tmp_path / "0.parquet", x=[1])
    save_parquet(tmp_path / "1.parquet", x=["a"])
    with pytest.raises(InputError, match=r"type differs.* x "):
        read_table(tmp_path)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_missing_code_matches_at_column_precision(dtype):
    values = np.array([1.5, -999.9], dtype)
    for source in (values, pd.DataFrame({"column_1": values})):
        numbers = read_table(source, ReadOptions(missing=[-999.9])).numbers("column_1")
        np.testing.assert_array_equal(numbers, [1.5, np.nan])


def test_parquet_batches_respect_budget_with_long_text(tmp_path):
    save_parquet(tmp_path / "t.parquet", x=np.arange(3000.0), text=["a" * 2000] * 3000)
    batches = open_source(tmp_path / "t.parquet", ReadOptions()).read_batches(2**17)
    assert max(batch.to_arrow().nbytes for batch in batches) < 2**18


@pytest.mark.parametrize(("last", "row_count"), [(12.0, 3), (5.0, 4)])
def test_total_row_of_typed_source_needs_sums(tmp_path, last, row_count):
    frame = pl.DataFrame({"firm": ["BP", "Eni", "Shell", "Total"], "x": [1.0, 2, 9, last]})
    frame.write_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").n_rows == row_count
    table = read_table(frame)
    assert (table.n_rows, any("row 4 seems to hold totals" in note for note in table.notes)) == (
        4,
        row_count == 3,
    )


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrix_and_lazy_frames_are_read():
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"column_1": [1.5, 2.5, 4], "column_2": [3, 4, 5]}, index=[9, 8, 7])
    assert read_table(np.matrix(frame)).numbers("column_2").tolist() == [3, 4, 5]
    for source in (
        dd.from_pandas(frame, npartitions=2, sort=False),
        pa.table(frame),
        pl.from_pandas(frame).lazy(),
    ):
        table = read_table(source)
        result = build_output_frame(table, [{"copy": table.numbers("column_2")}])
        assert type(result) is type(source)
        assert read_table(result).numbers("copy").tolist() == [3, 4, 5]


@pytest.mark.parametrize("width", [1001, 3000])
def test_wide_text_is_the_same_when_streamed(tmp_path, width):
    values = np.random.default_rng(0).normal(size=(40, width)).round(2)
    np.savetxt(
        tmp_path / "t.csv", values, "%.2f", ",", header=",".join(f"c{n}" for n in range(width)), comments=""
    )
    with memory_budget("1MB"):
        table = read_table(tmp_path / "t.csv")
    assert not table.is_in_memory
    np.testing.assert_array_equal([table.sample.numbers(name) for name in table.names], values.T)


def test_take_and_split_chunks_match_whole_columns(tmp_path):
    (tmp_path / "t.csv").write_text(
        "n,name\n" + "".join(f"{n},a{n}\n" + ",\n" * (n % 999 == 0) for n in range(9000))
    )
    with memory_budget("1MB"):
        table = read_table(tmp_path / "t.csv")
    chunk = table.take([8999, 0, 5000, 0])
    assert chunk.get_text("name").to_list() == ["a8999", "a0", "a5000", "a0"]
    parts = list(table.map_chunks(lambda chunk: (chunk.start, chunk.numbers("n")), max_rows=700))
    assert max(len(numbers) for _, numbers in parts) == 700
    assert all(start == numbers[0] for start, numbers in parts)
    assert np.concatenate([numbers for _, numbers in parts]).tolist() == list(range(9000))


def test_series_and_other_arrays_are_read():
    da, values = pytest.importorskip("dask.array"), np.array([1.5, 2.5])
    for source in (pd.Series(values), pl.Series("x", values), da.from_array(values), values.astype(object)):
        table = read_table(source)
        assert table.numbers(table.names[0]).tolist() == [1.5, 2.5]
        assert len(build_output_frame(table, [{"copy": values}]).columns) == 2


def test_int128_is_written_as_decimal(tmp_path):
    table = read_table(pl.DataFrame({"x": pl.Series([2**100 + 1], dtype=pl.Int128)}))
    write_table(table, [{"row": table.row_numbers}], tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet")["x"].to_pylist() == [2**100 + 1]


def test_directory_unifies_categorical_with_plain_column(tmp_path):
    save_parquet(tmp_path / "t/0.parquet", x=[1], region=pa.array(["North"]).dictionary_encode())
    save_parquet(tmp_path / "t/1.parquet", x=[2], region=["South"])
    assert read_table(tmp_path / "t").get_text("region").to_list() == ["North", "South"]


def test_range_index_is_not_assigned_to_partitioned_rows(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "part": [0, 1, 0, 1]}, pd.RangeIndex(1, 5, name="customer"))
    frame.to_parquet(tmp_path / "t", partition_cols=["part"])
    assert read_table(tmp_path / "t").names == ["x", "part"]


def test_parquet_with_invalid_utf8_is_rejected(tmp_path):
    save_parquet(tmp_path / "t.parquet", x=[1], name=pa.array([b"\xff"]).view(pa.string()))
    with pytest.raises(InputError, match="damaged"):
        read_table(tmp_path / "t.parquet")
