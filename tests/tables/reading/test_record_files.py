"""ARFF, SPSS, Stata, JSON Lines and gzip files keep their names, labels and missing codes."""

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from cumulo.core.errors import InputError
from cumulo.storage.memory_budget import memory_budget
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions
from cumulo.tables.writing.writer import write_table

ARFF = """% A comment, with a comma
@RELATION\tshops

@attribute 'floor area'\tINTEGER [0,20]
@attribute opened date "yyyy-MM-dd"
@attribute owner string
@attribute kind {0, 1, 'São João'}
@data
17, 2024-01-31, 'Ann, Jr.', 0
% another comment
2.5,?,Bob,'São João'
{0 4, 1 2024-02-01, 2 Cy, 3 1}
"""
JSON_LINES = '{"x": 1, "name": "a"}\n\n{"name": null, "x": 2.5, "late": {"k": [1]}}\n{"x": NaN}\n'


def rewrite_as_csv(path):
    table = read_table(path)
    write_table(table, [{"row": table.row_numbers}], path.with_name("out.csv"))
    return path.with_name("out.csv").read_text("utf-8").splitlines()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_arff_attributes_become_columns(tmp_path, newline, encoding):
    (tmp_path / "t").write_text(ARFF, encoding, newline=newline)
    assert [column.type for column in read_table(tmp_path / "t").columns] == [
        "number",
        "date",
        "text",
        "text",
    ]
    assert rewrite_as_csv(tmp_path / "t") == [
        "floor area,opened,owner,kind,row",
        '17.0,2024-01-31,"Ann, Jr.",0,1',
        "2.5,,Bob,São João,2",
        "4.0,2024-02-01,Cy,1,3",
    ]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_json_lines_schema_comes_from_all_rows(tmp_path, compress):
    (tmp_path / "t").write_bytes(compress(JSON_LINES.encode()))
    assert rewrite_as_csv(tmp_path / "t") == [
        "x,name,late,row",
        "1.0,a,,1",
        '2.5,,"{""k"": [1]}",2',
        "NaN,,,3",
    ]


def test_json_lines_mixed_types_are_parsed_as_cells(tmp_path):
    (tmp_path / "t").write_text('{"x": 1.5, "name": "Zu\\u0308rich"}\n{"x": "n/a", "name": "Z\\u00fcrich"}\n')
    table = read_table(tmp_path / "t")
    np.testing.assert_array_equal(table.numbers("x"), [1.5, np.nan])
    assert table.get_text("name").to_list() == ["Zürich"] * 2


@pytest.mark.parametrize(
    "values",
    [[10**40, 3], [2**60 + 1, 3.5], [True, 2], [[1, "a"], [2.5]], [[1], 2], [{"a": 1}, {"b": "z"}], [{}, {}]],
    ids=str,
)
def test_json_lines_values_without_common_type_are_kept_as_json(tmp_path, values):
    (tmp_path / "t").write_text("".join(json.dumps({"v": value, "x": 1}) + "\n" for value in values))
    write_table(read_table(tmp_path / "t"), [{"row": np.arange(2)}], tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["v"].to_list() == list(map(json.dumps, values))


def test_json_lines_number_lists_are_vectors(tmp_path):
    (tmp_path / "t").write_text('{"v": [1, 2.5]}\n{"v": [0.5, 3]}\n')
    np.testing.assert_array_equal(read_table(tmp_path / "t").sample.get_vectors("v"), [[1, 2.5], [0.5, 3]])


def test_stata_float32_keeps_its_digits_and_matches_missing_code(tmp_path):
    pd.DataFrame({"x": np.float32([0.1, -999.9])}).to_stata(tmp_path / "t", write_index=False)
    assert rewrite_as_csv(tmp_path / "t") == ["x,row", "0.1,1", "-999.9,2"]
    table = read_table(tmp_path / "t", ReadOptions(missing=("-999.9",), encoding="latin-1"))
    assert np.isnan(table.numbers("x")).tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("t.json", b'{"x": {"0": 1, "1": 2}}', "one JSON document"), ("t.csv.zip", b"PK\x03\x04", "Unpack it")],
)
def test_unsupported_container_error_names_remedy(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


SURVEY = pd.DataFrame({"region": [1.0, 2, 1], "liking": [1.0, 3, 5], "age": [30.0, 99, 41]})
LABELS = {"region": {1: "North", 2: "South"}, "liking": {1: "poor", 5: "great"}}
SURVEY_LINES = ["region,liking,age,row", "North,1,30,1", "South,3,,2", "North,5,41,3"]


@pytest.mark.parametrize("compress", [False, True])
def test_spss_labels_and_missing_codes_apply(tmp_path, compress):
    labels = LABELS | {"liking": {1: "poor", 3: "fair", 5: "great"}}
    pyreadstat.write_sav(
        SURVEY,
        tmp_path / "t",
        compress=compress,
        variable_value_labels=labels,
        variable_measure={"liking": "ordinal"},
        missing_ranges={"age": [99]},
    )
    assert rewrite_as_csv(tmp_path / "t") == SURVEY_LINES


@pytest.mark.parametrize("version", [10, 15])
def test_stata_labels_and_missing_codes_apply(tmp_path, version):
    survey = SURVEY.assign(age=np.array([30.0, "a", 41.0], object))
    pyreadstat.write_dta(
        survey,
        tmp_path / "t",
        version=version,
        variable_value_labels=LABELS,
        missing_user_values={"age": ["a"]},
    )
    assert rewrite_as_csv(tmp_path / "t") == SURVEY_LINES


def test_gzip_text_is_streamed(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a;b\n" + b"1,5;2\n" * 20_000))
    with memory_budget("1MB"):
        assert not read_table(tmp_path / "t.csv.gz").is_in_memory
        assert rewrite_as_csv(tmp_path / "t.csv.gz")[-1] == "1,5;2;20001"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF.replace("Bob,", "").encode(), "as ARFF.*line 11"),
        (JSON_LINES.encode() + b'{"x": \n', "Line 5 .* JSON object"),
        (b"$FL2@(#) SPSS DATA FILE", "as SPSS"),
        (b"<stata_dta><header>", "as Stata"),
        (gzip.compress(b"x\n" + b"1\n" * 100_000)[:-20], "damaged or truncated"),
        (gzip.compress(b"PAR1\x15"), "Unpack it first"),
    ],
    ids=["arff", "json", "spss", "stata", "gzip", "parquet"],
)
def test_damaged_file_error_names_format(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t")
