from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cumulo import InputError, cluster_table, memory_budget
from cumulo.core.rows import MemoryRows

SURVEY = "tasty,cheap,fast,age\n" + "Yes,Yes,No,30\nYes,Yes,No,62\nNo,No,Yes,31\nNo,No,Yes,60\n" * 2
RATINGS = "food,staff,shop\n" + "Low,low,1\nLow,Mid,2\nHigh,High,3\nhigh,n/a,1\n" * 3


def read_labels(path="out.csv"):
    return pl.read_csv(path)["cluster"].to_list()


def test_survey_answers_are_used_by_default(cumulo):
    Path("t.csv").write_text(SURVEY)
    result = cumulo("cluster", "t.csv", "-k", 2, "-o", "out.csv", "--json").json
    assert result["columns"] == ["tasty", "cheap", "fast", "age"]
    assert result["features"] == ["tasty=Yes", "cheap=Yes", "fast=Yes", "age"]
    np.testing.assert_allclose(sorted(result["centers"]), [[0, 0, 1, 45.5], [1, 1, 0, 46]], atol=1e-12)
    assert cumulo("cluster", "out.csv", "-k", 2, "--json").json["columns"] == result["columns"]


def test_minority_of_categories_is_only_used_on_request():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.random(90), "y": rng.random(90), "kind": ["a", "b", "c"] * 30})
    assert cluster_table(frame, 3).columns == ["x", "y"]
    assert cluster_table(frame, 3, columns="kind,y").feature_names == ["kind=a", "kind=b", "kind=c", "y"]
    assert cluster_table(frame, 3, categorical="kind").columns == ["x", "y", "kind"]
    assert cluster_table(frame, 3, columns="x", categorical="kind").columns == ["x", "kind"]


def test_each_categorical_column_has_the_variance_of_one_number_column():
    frame = pl.DataFrame({"a": list("pqrst") * 12, "b": [10, 20, 20] * 20})
    result = cluster_table(frame, 2, categorical="a,b", scale="standard")
    assert result.feature_names[-2:] == ["a=t", "b=20"]
    assert result.total_sum_of_squares == pytest.approx(2 * 59)


def test_unrelated_answers_do_not_outweigh_a_measurement_with_groups():
    rng, groups = np.random.default_rng(0), np.arange(600) % 2
    answers = {name: rng.choice(["Yes", "No"], 600) for name in ("a", "b")}
    result = cluster_table(pl.DataFrame({"x": rng.normal(size=600) + 7 * groups, **answers}), 2)
    assert result.columns == ["x", "a", "b"]
    assert len(set(zip(result.labels, groups, strict=True))) == 2


def test_indicators_that_exceed_the_budget_give_the_same_labels(tmp_path):
    rng = np.random.default_rng(0)
    pl.DataFrame({"x": rng.normal(size=1500), "c": rng.integers(100, size=1500)}).write_csv(
        tmp_path / "t.csv"
    )
    options = {"categorical": "c", "start_rows": [1, 2]}
    streamed, loaded = (
        cluster_table(tmp_path / "t.csv", memory=memory, **options) for memory in ("1MB", None)
    )
    assert streamed.features.table.is_in_memory
    with memory_budget("1MB"):
        assert not isinstance(streamed.features.to_rows(), MemoryRows)
    np.testing.assert_array_equal(streamed.labels, loaded.labels)


def test_unseen_category_counts_as_missing_and_is_reported(cumulo):
    Path("t.csv").write_text(SURVEY)
    assert cumulo("cluster", "t.csv", "-k", 2, "--model", "model.json", "-o", "fit.csv").status == 0
    Path("new.csv").write_text("age,fast,cheap,tasty\n30,NO,yes,Maybe\n30,No,Yes,\n31,Yes,No,NA\n")
    outcome = cumulo("predict", "model.json", "new.csv", "-o", "out.csv", "--json")
    assert outcome.json["unseen_categories"] == {"tasty": {"Maybe": 1}}
    assert outcome.json["gaps"]["cells"] == 3
    assert "'Maybe'" in outcome.err
    assert read_labels() == [read_labels("fit.csv")[row] for row in (0, 0, 2)]
    Path("more.csv").write_text(SURVEY + "Maybe,No,Yes,40\n")
    assert "'Maybe'" in cumulo("cluster", "more.csv", "--start-model", "model.json").text


def test_ordinal_levels_become_numbers(cumulo):
    Path("t.csv").write_text(RATINGS)
    options = (
        "--ordinal-levels",
        "Low,Mid,High",
        "--exclude",
        "shop",
        "--model",
        "model.json",
        "-o",
        "fit.csv",
    )
    result = cumulo("cluster", "t.csv", "-k", 2, *options, "--json").json
    np.testing.assert_allclose(sorted(result["centers"]), [[1, 1.5], [3, 3]])
    assert cumulo("predict", "model.json", "t.csv", "-o", "out.csv").status == 0
    assert read_labels() == read_labels("fit.csv")


@pytest.mark.parametrize(
    ("levels", "message"),
    [("Low,High", "has 'Mid'"), ("Bad,Good", "No column"), ("Low,low", "different words")],
)
def test_invalid_ordinal_levels_are_rejected(cumulo, levels, message):
    Path("t.csv").write_text(RATINGS)
    assert message in cumulo("cluster", "t.csv", "--ordinal-levels", levels).err


def test_too_many_categories_are_rejected():
    with pytest.raises(InputError, match="over 1,000 different values"):
        cluster_table(pl.DataFrame({"x": np.arange(2000) / 7}), 2, categorical="x")


@pytest.mark.parametrize("memory", [[], ["--memory", "1MB"]])
def test_embedding_column_is_the_default_input(cumulo, memory):
    groups = np.arange(3000) % 3 == 0
    vectors = (np.random.default_rng(0).normal(size=(3000, 32)) + 5 * groups[:, None]).astype(np.float32)
    pl.DataFrame({"length": np.arange(3000) % 7 * 1e3, "embedding": vectors}).write_parquet("t.parquet")
    result = cumulo("cluster", "t.parquet", "-k", 2, "--model", "model.json", "--json", *memory).json
    assert (result["columns"], result["scale"]) == (["embedding"], "none")
    np.testing.assert_allclose(
        result["centers"], [vectors[~groups].mean(0), vectors[groups].mean(0)], atol=1e-4
    )
    assert cumulo("predict", "model.json", "t.parquet", "-o", "out.parquet", *memory).status == 0
    assert (pl.read_parquet("out.parquet")["cluster"].to_numpy() == groups + 1).all()
