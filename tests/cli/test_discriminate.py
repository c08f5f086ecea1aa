"""`cumulo discriminate`, as a user runs it."""

import re
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cumulo import DiscriminantAnalysis, InputError, load
from cumulo.tables.reading.reader import open_table
from cumulo.workflows.discriminate import discriminate_table

SALMON = Path("examples/data/salmon.csv").resolve()


def test_report_matches_minitab(cumulo):
    text = cumulo("discriminate", SALMON, "--group", "Origin").text
    assert "Alaska 44 1 Canada 6 49 Total N 50 50 N correct 44 49 Proportion 0.880 0.980" in text
    assert "Alaska 0.00000 8.29187" in text
    assert "Constant -100.68337 -95.14216 Freshwater 0.37107 0.49946 Marine 0.38370 0.33176" in text
    assert "71 Canada Alaska Alaska 2.0448 0.948 Canada 7.8489 0.052" in text


def test_quadratic_report_has_no_functions(cumulo):
    text = cumulo("discriminate", SALMON, "--group", "Origin", "--quadratic", "--cross-validate").text
    assert "Generalized squared distance" in text
    assert "Linear discriminant function" not in text
    assert re.findall(r"N correct = (\d+)", text) == ["93", "92"]


@pytest.mark.parametrize(
    ("scale", "offset", "method"),
    [(1, 0, "linear"), (1e-7, 0, "linear"), (1e6, 0, "linear"), (1, 1e8, "linear"), (1e3, 1e6, "quadratic")],
)
def test_printed_boundary_equals_log_odds(cumulo, scale, offset, method):
    table = pd.read_csv(SALMON)
    X = table[["Freshwater", "Marine"]] = table[["Freshwater", "Marine"]] * scale + offset
    table.to_csv("transformed.csv", index=False)
    text = cumulo(
        "discriminate", "transformed.csv", "--group", "Origin", *["--quadratic"][: method == "quadratic"]
    ).text
    equation = re.search(r"\(below 0\): (.*?) = 0", text)[1]
    printed = X.eval(re.sub(r"(\d) ([A-Z])", r"\1 * \2", equation).replace("^", "**"))
    expected = -DiscriminantAnalysis(method).fit(X, table["Origin"]).decision_function(X)
    np.testing.assert_allclose(printed, expected, atol=1e-5)


def test_rows_left_out_are_counted_and_the_rest_keep_their_numbers(cumulo):
    table = pd.read_csv(SALMON)
    extra = pd.DataFrame(
        {"Origin": [None, "Alaska", "Norway"], "Freshwater": [100, None, None], "Marine": 400}
    )
    pd.concat([table[:5], extra, table[5:]]).assign(Same=3.3).to_csv("missing.csv", index=False)
    result = cumulo("discriminate", "missing.csv", "--group", "Origin", "--json").json
    assert (result["rows"], result["rows_without_group"], result["rows_with_gaps"]) == (100, 1, 2)
    assert [row["row"] for row in result["misclassified"]] == [1, 2, 15, 16, 33, 35, 74]
    assert [row["line"] for row in result["misclassified"]] == [2, 3, 16, 17, 34, 36, 75]
    assert result["left_out"]["Same"] == "constant"
    text = cumulo("discriminate", "missing.csv", "--group", "Origin").text
    assert "no rows left: Norway" in text
    assert "74 Canada Alaska" in text


def test_one_variable_gives_a_threshold_and_numbered_groups_sort_as_numbers(cumulo):
    Path("two.csv").write_text("g,x\n10,2\n10,2.01\n10.0,1.99\n9,3\n9,2.99\n9,3.01\n")
    text = cumulo("discriminate", "two.csv", "--group", "g").text
    assert "Constant -45000.00000 -20000.00000" in text
    assert "x = 2.5: 10 below it, 9 above it" in text


def test_model_classifies_new_rows_by_column_name(cumulo):
    assert (
        cumulo("discriminate", SALMON, "--group", "Origin", "--model", "m.json", "-o", "own.csv").status == 0
    )
    pd.read_csv(SALMON)[["Marine", "Freshwater"]].to_csv("new.csv", index=False)
    assert cumulo("predict", "m.json", "new.csv", "-o", "out.csv").status == 0
    own, out = pd.read_csv("own.csv"), pd.read_csv("out.csv")
    assert (out["group"] == own["Origin"]).sum() == 93
    assert out["probability_Alaska"][0] == pytest.approx(0.4275231846)
    assert out["score_Alaska"][0] == pytest.approx(-100.68337 + 0.37107 * 108 + 0.38370 * 368, abs=0.01)


def test_loaded_model_names_a_missing_value_in_a_file(cumulo):
    assert cumulo("discriminate", SALMON, "--group", "Origin", "--model", "m.json").status == 0
    Path("new.csv").write_text("Marine,Freshwater\n368,108\n400,\n")
    with pytest.raises(InputError, match=r"'Freshwater' of new.csv has no value in data row 2"):
        load("m.json").predict("new.csv")


def test_earlier_output_columns_are_not_predictors(cumulo):
    assert cumulo("discriminate", SALMON, "--group", "Origin", "-o", "own.csv").status == 0
    assert cumulo("discriminate", "own.csv", "--group", "Origin", "--json").json["columns"] == [
        "Freshwater",
        "Marine",
    ]
    assert cumulo("cluster", SALMON, "-k", 3, "--fuzzy", "-o", "clustered.csv").status == 0
    assert cumulo("discriminate", "clustered.csv", "--group", "cluster", "--json").json["columns"] == [
        "Freshwater",
        "Marine",
    ]


@pytest.mark.parametrize("priors", ["0.7,0.3", "Canada=3, Alaska=7"])
def test_priors_by_order_or_by_name(cumulo, priors):
    result = cumulo("discriminate", SALMON, "--group", "Origin", "--priors", priors, "--json").json
    assert result["priors"] == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--group", "Species"], "no column 'Species'"),
        (["--group", "Marine"], "doesn't name groups"),
        (["--group", "Origin", "--priors", "1,2,3"], "2 numbers"),
        (["--group", "Origin", "--priors", "Alaska=1,Norway=2"], "name each group once"),
        (["--group", "Origin", "--priors", "half"], "--priors must be"),
        (["--group", "Origin", "--test-fraction", "30"], "between 0 and 1"),
        (["--group", "Origin", "--test-fraction", "0.001"], "leaves no test row"),
        (["--group", "Origin", "--test-fraction", "0.3", "--test-data", SALMON], "not both"),
        (["--group", "Origin", "--model", SALMON], "overwrite the input"),
    ],
)
def test_invalid_arguments_exit_with_an_error(cumulo, arguments, message):
    outcome = cumulo("discriminate", SALMON, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(
    ("names", "options", "groups"),
    [
        (["MALE", "FEMALE", "NA"], [], ["FEMALE", "MALE"]),
        (["EU", "APAC", "NA"], [], ["APAC", "EU", "NA"]),
        (["Low", "High", "None"], [], ["High", "Low", "None"]),
        (["Low", "High", "Unknown"], ["--missing", "unknown"], ["High", "Low"]),
    ],
)
def test_missing_value_markers_are_not_groups(cumulo, names, options, groups):
    Path("t.csv").write_text("kind,x\n" + "".join(f"{names[row % 3]},{row * row}.5\n" for row in range(9)))
    result = cumulo("discriminate", "t.csv", "--group", "kind", "--json", *options).json
    assert (result["groups"], result["rows_without_group"]) == (groups, 9 - 3 * len(groups))


def write_groups(path, names, n=60, d=2, separation=6, seed=0):
    """A table whose column `g` cycles through `names`. Returns it as a frame."""
    indices = np.arange(n) % len(names)
    values = np.random.default_rng(seed).normal(size=(n, d)) + separation * indices[:, None]
    table = pd.DataFrame(values.round(5)).add_prefix("m").assign(g=pd.Series(names).take(indices).array)
    table.to_parquet(path) if path.endswith("parquet") else table.to_csv(path, index=False)
    return table


def test_report_leads_with_accuracy_and_predictors_and_solves_the_boundary(cumulo):
    text = cumulo("discriminate", SALMON, "--group", "Origin", "--cross-validate").text
    assert "in salmon.csv. Accuracy: 93.0% by leave-one-out cross-validation" in text
    assert "Freshwater 60%, Marine 40%" in text[:400]
    assert "Freshwater 98.38 (16.14) 137.46 (18.06)" in text
    assert "Marine = 106.6783 + 2.4716899 Freshwater: Alaska above this line" in text
    assert "by construction" not in text


def test_json_has_the_statistics(cumulo):
    result = cumulo("discriminate", SALMON, "--group", "Origin", "--json").json
    # For two groups the eigenvalue is n1 n2 / (n (n - 2)) times Minitab's squared distance.
    eigenvalue = 50 * 50 / (100 * 98) * 8.29187
    assert result["eigenvalues"] == pytest.approx([eigenvalue])
    assert result["wilks_lambda"] == pytest.approx(1 / (1 + eigenvalue))
    assert result["predictor_tests"]["Marine"]["df2"] == 98
    assert result["box_m"]["df"] == 3
    assert result["test_accuracy"] is None


def test_test_data_and_predict_report_the_same_table(cumulo):
    table = pd.read_csv(SALMON)
    training, test = table[::2], table[1::2]
    training.to_csv("training.csv", index=False)
    extra = pd.DataFrame({"Origin": ["Norway", None], "Freshwater": 100, "Marine": 400})
    pd.concat([test.replace("Alaska", "ALASKA"), extra]).iloc[:, ::-1].to_csv("test.csv", index=False)
    model = DiscriminantAnalysis().fit(training.drop(columns="Origin"), training["Origin"])
    expected = model.report(test.drop(columns="Origin"), test["Origin"]).fitted
    fit = "discriminate", "training.csv", "--group", "Origin", "--test-data", "test.csv", "--model", "m.json"
    for arguments in fit, ("predict", "m.json", "test.csv"):
        result = cumulo(*arguments, "--json").json
        assert result["test_accuracy"] == expected.accuracy
        assert result["test"]["classification"] == expected.table.tolist()
        assert [row["row"] - 1 for row in result["test"]["misclassified"]] == expected.rows.tolist()
        text = cumulo(*arguments).text
        assert "Summary of classification in the test set" in text
        assert "the rule lacks: 1 (Norway)" in text
    assert "overwrite the input" in cumulo(*fit, "-o", "test.csv").err
    test.drop(columns="Origin").to_csv("test.csv", index=False)
    assert "no column 'Origin'" in cumulo(*fit).err


def test_test_fraction_is_stratified_and_left_out_of_the_fit(cumulo):
    write_groups("t.csv", ["a", "a", "a", "b"], 200, 30, separation=0.2)
    arguments = "discriminate", "t.csv", "--group", "g", "--test-fraction", 0.3, "--stepwise", "--json"
    result = cumulo(*arguments, "-o", "out.csv").json
    assert (result["counts"], result["test"]["totals"]) == ([105, 35], [45, 15])
    out = pd.read_csv("out.csv")
    training, test = (out[out["subset"] == subset] for subset in ("training", "test"))
    model = DiscriminantAnalysis(stepwise=True).fit(training.iloc[:, :30], training["g"])
    assert result["selected_columns"] == model.selected_columns_
    assert (
        result["test_accuracy"]
        == model.score(test.iloc[:, :30], test["g"])
        == (test["group"] == test["g"]).mean()
    )
    assert cumulo(*arguments, "--seed", 1).json["means"] != result["means"]


@pytest.mark.parametrize("options", [[], ["--quadratic"], ["--stepwise"]])
def test_output_has_held_out_predictions_and_canonical_scores(cumulo, options):
    table = write_groups("t.csv", ["a", "b", "c", "a"], 80, 3, separation=1)
    table.loc[4, "g"] = table.loc[9, "m0"] = None
    table.to_csv("t.csv", index=False)
    result = cumulo(
        "discriminate", "t.csv", "--group", "g", "--cross-validate", "-o", "o.csv", "--json", *options
    ).json
    out = pd.read_csv("o.csv")
    assert np.flatnonzero(out["held_out_group"].isna()).tolist() == [4, 9]
    out = out.drop(index=[4, 9])
    misclassified = result["cross_validation"]["misclassified"]
    assert (out.index[out["held_out_group"] != out["g"]] + 1).tolist() == [
        row["row"] for row in misclassified
    ]
    np.testing.assert_allclose(
        out.filter(like="held_out_probability")[out["held_out_group"] != out["g"]],
        [row["probabilities"] for row in misclassified],
    )
    np.testing.assert_allclose(out.filter(like="canonical").groupby(out["g"]).mean(), result["centroids"])
    assert cumulo("discriminate", "o.csv", "--group", "g", "--json").json["columns"] == ["m0", "m1", "m2"]


def test_stepwise_model_needs_only_the_selected_columns(cumulo):
    table = pd.read_csv(SALMON)
    table.assign(Noise=np.resize([1.5, 2.25, 0.75, 4.0, 3.5], 100)).to_csv("t.csv", index=False)
    result = cumulo(
        "discriminate", "t.csv", "--group", "Origin", "--stepwise", "--model", "m.json", "--json"
    ).json
    assert result["selected_columns"] == ["Freshwater", "Marine"]
    assert "Noise (not selected)" in cumulo("discriminate", "t.csv", "--group", "Origin", "--stepwise").text
    assert cumulo("predict", "m.json", SALMON, "--json").json["test_accuracy"] == 0.93


def test_streamed_run_equals_run_in_memory(cumulo):
    write_groups("t.csv", list("abc"), 20_000, 4, separation=2)
    arguments = (
        "discriminate",
        "t.csv",
        "--group",
        "g",
        "--stepwise",
        "--cross-validate",
        "--test-fraction",
        0.2,
    )
    assert cumulo(*arguments, "-o", "a.csv").text == cumulo(*arguments, "-o", "b.csv", "--memory", "1MB").text
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))


def test_clustered_groups_are_called_separable_by_construction(cumulo):
    assert cumulo("cluster", SALMON, "-k", 3, "-o", "clustered.csv").status == 0
    text = cumulo("discriminate", "clustered.csv", "--group", "cluster").text
    assert "separable by construction" in text[:600]
    assert "stability" in text
    pd.read_csv("clustered.csv").rename(columns={"cluster": "segment"}).to_csv("renamed.csv", index=False)
    arguments = (
        "discriminate",
        "renamed.csv",
        "--group",
        "segment",
        "--columns",
        "Freshwater,Marine",
        "--json",
    )
    assert "separable by construction" in cumulo(*arguments).json["notes"][-1]


def test_fitted_rows_as_test_set_are_called_optimistic(cumulo):
    pd.read_csv(SALMON)[::-1].to_csv("same.csv", index=False)
    pd.read_csv(SALMON).eval("Marine = Marine + 1").to_csv("other.csv", index=False)
    for path in ("same.csv", "other.csv"):
        fit = "discriminate", SALMON, "--group", "Origin", "--test-data", path, "--model", "m.json"
        for arguments in fit, ("predict", "m.json", path):
            assert ("fitted to these same rows" in cumulo(*arguments).text) == (path == "same.csv")


def test_predict_prints_a_few_rows(cumulo):
    assert cumulo("discriminate", SALMON, "--group", "Origin", "--model", "m.json").status == 0
    Path("new.csv").write_text("Freshwater,Marine\n108,368\n,400\n")
    text = cumulo("predict", "m.json", "new.csv").text
    assert re.search(r"1 Canada Alaska 80\.59\d+ 0\.428 Canada 80\.88\d+ 0\.572 2 - - - -", text)
    assert "Accuracy" not in text


def test_predict_does_not_evaluate_against_its_own_output(cumulo):
    table = write_groups("t.csv", ["a", "b"])
    table.rename(columns={"g": "group"}).to_csv("t.csv", index=False)
    table.drop(columns="g").to_csv("new.csv", index=False)
    assert cumulo("discriminate", "t.csv", "--group", "group", "--model", "m.json").status == 0
    assert cumulo("predict", "m.json", "new.csv", "-o", "out.csv").status == 0
    assert "test_accuracy" not in cumulo("predict", "m.json", "out.csv", "--json").json


@pytest.mark.parametrize(
    ("names", "path"),
    [
        ([1, 2, 10], "t.csv"),
        ([0.5, 1.5], "t.csv"),
        ([True, False], "t.csv"),
        (["1", "2"], "t.parquet"),
        ([2**60, 2**60 + 1], "t.parquet"),
        ([date(2024, 1, 31), date(2023, 5, 1)], "t.parquet"),
        (pd.to_datetime(["2024-01-31", "2023-05-01"]), "t.parquet"),
    ],
)
def test_loaded_model_predicts_labels_of_the_columns_type(cumulo, names, path):
    table = write_groups(path, names)
    outputs = "--model", "m.json", "-o", "o.parquet", "--cross-validate"
    assert cumulo("discriminate", path, "--group", "g", *outputs).status == 0
    out = pd.read_parquet("o.parquet")
    assert out["group"].tolist() == out["held_out_group"].tolist() == table["g"].tolist()
    model = load("m.json")
    for data in (table[["m0", "m1"]], table[["m1", "g", "m0"]], table.rename(columns=str.upper), path):
        assert model.predict(data).tolist() == table["g"].to_numpy().tolist()
    assert model.report(path, table["g"], cross_validate=True).held_out.accuracy == 1
    assert cumulo("predict", "m.json", path, "--json").json["test_accuracy"] == 1


@pytest.mark.parametrize(
    "variant", ["NORTH", "North.", "Nörth", "No rth", "Nroth", "Nort", "North\u200b", "north-", "(North)"]
)
def test_two_spellings_of_a_group_raise(cumulo, variant):
    table = write_groups("t.csv", ["North", "South"])
    table.loc[0, "g"] = variant
    table.to_csv("t.csv", index=False)
    outcome = cumulo("discriminate", "t.csv", "--group", "g")
    assert outcome.status == 2
    assert f"'North' (29 rows) and {variant!r} (1 row)" in outcome.err
    priors = f"North=1,South=1,{variant}=1"
    assert (
        len(cumulo("discriminate", "t.csv", "--group", "g", "--priors", priors, "--json").json["groups"]) == 3
    )


def test_typing_error_in_an_upper_case_name_raises(cumulo):
    write_groups("t.csv", ["NORTH", "SOUTH"] * 29 + ["NORTH", "SUOTH"])
    assert "'SOUTH' (29 rows) and 'SUOTH' (1 row)" in cumulo("discriminate", "t.csv", "--group", "g").err


@pytest.mark.parametrize(
    "names",
    [
        ["A+", "A", "A-"],
        ["AA", "Aa", "aa"],
        ["v1.5", "v15"],
        ["9007199254740992", "9007199254740993"],
        ["Stage II"] * 29 + ["Stage III"],
        ["HER2+"] * 29 + ["HER2-"],
        ["Stage VII"] * 29 + ["Stage VIII"],
        ["Type a"] * 29 + ["Type b"],
    ],
)
def test_distinct_groups_with_similar_names_are_kept(cumulo, names):
    write_groups("t.csv", names)
    assert cumulo("discriminate", "t.csv", "--group", "g", "--json").json["groups"] == sorted(set(names))


def test_unicode_equivalent_names_are_one_group(cumulo):
    write_groups("t.csv", ["Bogot\u00e1", "Cali", "Bogota\u0301", "Cali"], separation=0)
    result = cumulo("discriminate", "t.csv", "--group", "g", "--json").json
    assert (result["groups"], result["counts"]) == (["Bogot\u00e1", "Cali"], [30, 30])


def test_output_is_capped_for_many_groups(cumulo):
    write_groups("t.csv", [f"g{number}" for number in range(1000)], 3000, separation=0.1)
    assert len(cumulo("discriminate", "t.csv", "--group", "g").out) < 15_000
    result = cumulo("discriminate", "t.csv", "--group", "g", "--json").json
    assert result["boundaries"] is result["classification"] is None
    assert len(result["misclassified"]) < 300 < result["misclassified_count"]


def test_report_is_short_for_six_overlapping_groups(cumulo):
    write_groups("t.csv", list("abcdef"), 300, 9, separation=0.1)
    outcome = cumulo("discriminate", "t.csv", "--group", "g", "--quadratic", "--cross-validate")
    assert len(outcome.out.splitlines()) < 450


def test_streamed_plot_draws_a_stated_sample_with_every_group(cumulo, monkeypatch):
    monkeypatch.setattr("cumulo.plots.discriminant._MAX_SAMPLE_ROWS", 2000)
    table = write_groups("t.csv", ["a", "b"], 30_000)
    table.loc[:2, "g"], table.loc[:2, "m0"] = "rare", [50, 51, 53]
    table.to_csv("t.csv", index=False)
    with open_table("t.csv", memory="1MB") as opened:
        ax = next(discriminate_table(opened, "g").build_figures()).create_figure().axes[0]
    points = np.concatenate([line.get_xydata() for line in ax.lines if line.get_gid() == "rows"])
    assert len(points) < 2300
    assert (points[:, 0] >= 50).sum() == 3
    assert f"A sample of {len(points):,} of the 30,000 rows." in [text.get_text() for text in ax.texts]
