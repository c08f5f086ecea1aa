"""Inputs whose rows, cells or missing values `cluster_table` must not lose or invent."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from cumulo import cluster_table, load, save

VALUES = np.array([[1.5, 2], [2.5, 3], [1.0, 2.5], [8.5, 9], [9.5, 8], [9.0, 9.5]])
FRAME = pd.DataFrame(VALUES, columns=["x", "y"])
EXPECTED_LABELS = [0, 0, 0, 1, 1, 1]


def test_unknown_keyword_error_names_the_function():
    with pytest.raises(TypeError, match=r"cluster_table\(\).*'bogus'"):
        cluster_table(VALUES, 2, bogus=1)
    with pytest.raises(TypeError, match=r"label\(\).*'bogus'"):
        cluster_table(VALUES, 2).model.label(VALUES, bogus=1)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_matrix_and_dask_frame_are_accepted():
    dask_frame = pytest.importorskip("dask.dataframe").from_pandas(FRAME, npartitions=2)
    for table in (np.matrix(VALUES), dask_frame):
        assert cluster_table(table, 2).labels.tolist() == EXPECTED_LABELS


def test_frame_index_is_written_but_not_clustered(tmp_path):
    frame = FRAME.set_axis(pd.Index([7.5, 900, 3, 880, 5, 910], name="customer"))
    result = cluster_table(frame, 2)
    assert result.columns == ["x", "y"]
    result.write(tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["customer"].to_list() == frame.index.tolist()
    assert cluster_table(VALUES, 2).model.predict(frame).tolist() == EXPECTED_LABELS


def test_frame_row_named_total_gets_a_label():
    frame = FRAME.assign(firm=["Eni", "BP", "Shell", "Exxon", "Repsol", "Total"])[["firm", "x", "y"]]
    result = cluster_table(frame, 2)
    assert result.labels.tolist() == result.model.predict(frame).tolist() == EXPECTED_LABELS


@pytest.mark.parametrize("options", [{}, {"fuzzy": True}, {"membership": "exponential"}])
def test_cluster_without_values_in_a_column_has_no_center_there(options):
    result = cluster_table(FRAME.assign(z=[np.nan] * 3 + [50.5, 51.5, 52.5]), 2, **options)
    np.testing.assert_allclose(result.centers[result.labels[[0, 3]], 2], [np.nan, 51.5], atol=0.05)


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_model_never_overwrites_the_input(tmp_path, memory):
    pd.concat([FRAME] * 5000).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(ValueError, match="overwrite the input"):
        save(cluster_table(tmp_path / "in.csv", 2, memory=memory), tmp_path / "in.csv")


def test_model_started_from_rows_does_not_hold_them(tmp_path):
    frame = pd.concat([FRAME, pd.DataFrame({"x": [1.625], "y": [2.625]})])
    save(cluster_table(frame, start_rows=[7, 4], scale="none"), tmp_path / "model.json")
    assert "1.625," not in (tmp_path / "model.json").read_text()
    assert load(tmp_path / "model.json").predict(VALUES).tolist() == EXPECTED_LABELS
