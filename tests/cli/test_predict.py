from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cumulo import DiscriminantAnalysis, KMeans, save

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"
PENGUINS, SALMON = EXAMPLES / "penguins.csv", EXAMPLES / "salmon.csv"


def read_csv_file(path):
    return pl.read_csv(path, null_values=["NA", ""])


@pytest.fixture
def fitted(cumulo):
    assert cumulo("cluster", PENGUINS, "-k", 3, "--model", "model.json", "-o", "fitted.csv").status == 0
    return read_csv_file("fitted.csv")


def test_columns_are_matched_by_name_and_scaled_as_in_the_fit(cumulo, fitted):
    later = fitted.filter(pl.col("year") == 2009)
    later.select(reversed(read_csv_file(PENGUINS).columns)).write_csv("later.csv")
    outcome = cumulo("predict", "model.json", "later.csv", "-o", "out.csv", "--json")
    assert (outcome.json["shifted"], outcome.json["far"]) == ([], [0, 0, 0])
    assert "Warning" not in outcome.err
    assert read_csv_file("out.csv").select("cluster", "distance").equals(later.select("cluster", "distance"))


@pytest.mark.parametrize("rows", [1, 20, 344])
@pytest.mark.parametrize("factor", [100, 0.001])
def test_a_column_in_other_units_is_named(cumulo, fitted, rows, factor):
    read_csv_file(PENGUINS).head(rows).with_columns(pl.col("body_mass_g") * factor).write_csv("later.csv")
    outcome = cumulo("predict", "model.json", "later.csv", "--json")
    assert "body_mass_g" in [shift["column"] for shift in outcome.json["shifted"]]
    assert "Column 'body_mass_g' has shifted" in outcome.err


def test_a_row_far_outside_its_cluster_is_flagged(cumulo, fitted):
    later = read_csv_file(PENGUINS)
    later[9, "bill_depth_mm"] = 40.0
    later.write_csv("later.csv")
    assert "data row 10" in cumulo("predict", "model.json", "later.csv", "-o", "out.csv").err
    assert read_csv_file("out.csv")["far"].arg_true().to_list() == [9]
    again = cumulo("cluster", "out.csv", "-k", 2, "--json").json
    assert len(again["columns"]) == 4


def test_a_missing_column_is_refused(cumulo, fitted):
    read_csv_file(PENGUINS).rename({"body_mass_g": "body_mass"}).write_csv("later.csv")
    status, _, err = cumulo("predict", "model.json", "later.csv", "-o", "out.csv")
    assert status == 2
    assert "If 'body_mass' is 'body_mass_g', rename it" in err
    assert not Path("out.csv").exists()


def test_rows_and_columns_without_values(cumulo, fitted):
    read_csv_file(PENGUINS)[[3, 271]].write_csv("later.csv")
    outcome = cumulo("predict", "model.json", "later.csv", "-o", "out.csv")
    assert "2 rows had no values" in outcome.text
    assert "'bill_depth_mm' has no values now" in outcome.err
    assert read_csv_file("out.csv")["cluster"].null_count() == 2


def test_arguments_in_the_wrong_order(cumulo, fitted):
    status, _, err = cumulo("predict", PENGUINS, "model.json")
    assert status == 2
    assert "isn't a Cumulo model" in err


def test_a_refit_keeps_its_cluster_numbers(cumulo, fitted):
    # The largest cluster becomes the smallest, so numbering by size would change.
    later = fitted.filter((pl.col("cluster") > 1) | (pl.col("year") == 2007))
    later.write_csv("later.csv")
    options = "--start-model", "model.json", "--model", "model.json", "-o", "out.csv", "--json"
    assert np.argmin(cumulo("cluster", "later.csv", *options).json["sizes"]) == 0
    refitted = read_csv_file("out.csv")
    assert (refitted["cluster"] == refitted["cluster_2"]).mean() > 0.9


def test_refit_keeps_the_fuzzy_exponent(cumulo):
    assert cumulo("cluster", SALMON, "-k", 2, "--fuzzy", "--m", 1.5, "--model", "model.json").status == 0
    assert cumulo("cluster", SALMON, "--start-model", "model.json", "--json").json["fuzzy"]["m"] == 1.5


def test_an_estimator_without_names_takes_columns_in_order(cumulo):
    values = read_csv_file(SALMON).drop("Origin").to_numpy()
    model = KMeans(3, random_state=0).fit(values)
    save(model, "model.json")
    assert cumulo("predict", "model.json", SALMON, "-o", "out.csv").status == 0
    assert (read_csv_file("out.csv")["cluster"].to_numpy() == model.labels_ + 1).all()
    assert "takes 2 number columns" in cumulo("predict", "model.json", PENGUINS).err


def test_a_discriminant_rule_gives_groups_and_probabilities(cumulo):
    salmon = read_csv_file(SALMON)
    model = DiscriminantAnalysis().fit(salmon.drop("Origin"), salmon["Origin"].to_numpy())
    save(model, "model.json")
    salmon[99, "Marine"] = None
    salmon.select("Marine", "Origin", "Freshwater").write_csv("later.csv")
    assert "1 row had a missing value" in cumulo("predict", "model.json", "later.csv", "-o", "out.csv").text
    written = read_csv_file("out.csv")
    assert (written["group"] == written["Origin"]).sum() == 92
    assert written["group"][99] is None
    assert written["probability_Alaska"][0] == pytest.approx(0.428, abs=5e-4)
    assert cumulo("cluster", "out.csv", "-k", 2, "--json").json["columns"] == ["Marine", "Freshwater"]


def test_names_may_change_their_case_and_spacing(cumulo, fitted):
    read_csv_file(PENGUINS).rename(lambda name: name.replace("_", " ").title()).write_csv("later.csv")
    assert cumulo("predict", "model.json", "later.csv", "-o", "out.csv").status == 0
    assert read_csv_file("out.csv")["cluster"].equals(fitted["cluster"])
    read_csv_file("later.csv").with_columns(BodyMassG=0).write_csv("twice.csv")
    assert "needs 'body_mass_g'" in cumulo("predict", "model.json", "twice.csv").err


@pytest.mark.parametrize("fit", [("cluster", "-k", 2), ("discriminate", "--group", "Origin")])
def test_model_keeps_missing_value_markers(cumulo, fit):
    assert cumulo(*fit, SALMON, "--missing", "-1", "--model", "model.json").status == 0
    Path("later.csv").write_text("Freshwater,Marine\n100,400\n-1,-1\n")
    assert cumulo("predict", "model.json", "later.csv", "--json").json["gaps"]["empty_rows"] == 1


@pytest.mark.parametrize("fit", [("cluster", "-k", 2), ("discriminate", "--group", "g")])
def test_weighted_fit_reports_no_shift_on_its_own_file(cumulo, fit):
    rows = "1.5,1,a\n2.5,1,a\n0.5,1,a\n10.5,50,b\n11.5,50,b\n9.5,50,b\n" * 20
    Path("t.csv").write_text("x,w,g\n" + rows)
    assert cumulo(*fit, "t.csv", "--weight", "w", "--model", "model.json").status == 0
    assert cumulo("predict", "model.json", "t.csv", "--json").json["shifted"] == []
    read_csv_file("t.csv").with_columns(pl.col("x") * 100).write_csv("cents.csv")
    assert "'x' has shifted" in cumulo("predict", "model.json", "cents.csv").err


def test_a_refit_keeps_the_weights(cumulo):
    Path("t.csv").write_text("x,n\n0,3\n4,1\n100,1\n108,7\n")
    first = cumulo("cluster", "t.csv", "-k", 2, "--weight", "n", "--model", "model.json", "--json").json
    again = cumulo("cluster", "t.csv", "--start-model", "model.json", "--json").json
    np.testing.assert_allclose([first["centers"], again["centers"]], [[[107], [1]]] * 2)
    Path("bare.csv").write_text("x\n0\n4\n100\n108\n")
    assert "weighted by 'n'" in cumulo("cluster", "bare.csv", "--start-model", "model.json").err
