"""Columns of numeric lists are read as matrices, in memory and streamed."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cumulo.core.errors import InputError
from cumulo.storage.memory_budget import memory_budget
from cumulo.tables.reading.reader import read_table

VECTORS = np.random.default_rng(0).normal(size=(4000, 24)).astype(np.float32)
SOURCES = {
    "polars array": lambda: pl.DataFrame({"v": VECTORS}),
    "polars list": lambda: pl.DataFrame({"v": VECTORS}).cast(pl.List(pl.Float32)),
    "pandas": lambda: pd.DataFrame({"v": list(VECTORS)}),
    "arrow list": lambda: pa.table({"v": list(VECTORS)}),
    "arrow tensor": lambda: pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)}),
}


def read_streamed(table, directory):
    pq.write_table(table, directory / "t.parquet")
    with memory_budget("1MB"):
        return read_table(directory / "t.parquet")


@pytest.mark.parametrize("name", SOURCES)
def test_vectors_match_source_matrix(tmp_path, name):
    streamed = read_streamed(pa.table(SOURCES[name]()), tmp_path)
    assert not streamed.is_in_memory
    for table in (read_table(SOURCES[name]()), streamed):
        column = table.get_column("v")
        assert (column.type, column.dimension, column.is_embedding) == ("vector", 24, True)
        matrix = np.vstack([chunk.get_vectors("v") for chunk in table.chunks()])
        np.testing.assert_array_equal(matrix, VECTORS, strict=True)
        np.testing.assert_array_equal(table.take([3999, 5]).get_vectors("v"), VECTORS[[3999, 5]])


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (None, "no vector"),
        ([], "no vector"),
        ([1.0] * 23, "a vector of length 23"),
        ([1.0] * 23 + [None], "a missing or infinite element"),
        ([np.inf] * 24, "a missing or infinite element"),
    ],
)
def test_invalid_vector_error_names_row(tmp_path, vector, message):
    vectors = VECTORS.tolist()
    vectors[3000], vectors[3001] = vector, None
    table = read_streamed(pa.table({"v": vectors}), tmp_path)
    assert table.get_column("v").is_embedding
    with pytest.raises(InputError, match=f"{message} in row 3001.* 24 finite"):
        next(table.chunks()).get_vectors("v")


def test_only_long_regular_float_lists_are_embeddings():
    frame = pl.DataFrame(
        {
            "short": VECTORS[:20, :15],
            "integers": np.arange(400).reshape(20, 20),
            "ragged": [[1.0] * (16 + n) for n in range(20)],
            "half": VECTORS[:20].astype(np.float16),
            "tags": [["a"]] * 20,
        }
    )
    table = read_table(frame)
    assert [column.type for column in table.columns] == ["vector"] * 4 + ["other"]
    assert [column.name for column in table.columns if column.is_embedding] == ["half"]
    np.testing.assert_array_equal(table.sample.get_vectors("integers"), np.arange(400.0).reshape(20, 20))
    np.testing.assert_array_equal(table.sample.get_vectors("half"), VECTORS[:20].astype(np.float16))
