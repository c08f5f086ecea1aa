import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"
PENGUINS, CEREALS = EXAMPLES / "penguins.csv", EXAMPLES / "cereals.csv"
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def test_the_demo_chooses_k_and_says_what_it_did(cumulo):
    outcome = cumulo("cluster", PENGUINS)
    for expected in ("Chose k =", "year (dates)", "2 rows had no values", "Gentoo (100%)", "grand mean"):
        assert expected in outcome.text
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_json_and_output_agree_with_each_other(cumulo):
    result = cumulo("cluster", PENGUINS, "-k", 3, "--json", "-o", "out.csv").json
    assert (result["k"], result["rows"], result["columns"]) == (3, 344, MEASUREMENTS)
    assert result["sizes"] == [132, 123, 87]
    assert result["sse"] == pytest.approx(378.2832, abs=1e-4)

    lines = Path("out.csv").read_text().splitlines()
    assert [line.rsplit(",", 2)[0] for line in lines] == PENGUINS.read_text().splitlines()
    written = pl.read_csv("out.csv", null_values=["NA", ""])
    assert written["cluster"].is_null().arg_true().to_list() == [3, 271]
    assert (written["distance"] ** 2).sum() == pytest.approx(result["sse"])
    means = written.drop_nulls("cluster").group_by("cluster").agg(pl.mean(*MEASUREMENTS)).sort("cluster")
    np.testing.assert_allclose(means.drop("cluster"), result["centers"])


def test_four_points_from_a_partition(cumulo):
    Path("four.csv").write_text("x,y,start\n1,3,1\n1.5,3.2,2\n1.3,2.8,2\n3,1,2\n")
    result = cumulo("cluster", "four.csv", "--start-partition", "start", "--scale", "none", "--json").json
    np.testing.assert_allclose(result["centers"], [[1.2667, 3], [3, 1]], atol=1e-4)
    assert result["sse"] == pytest.approx(0.206667, abs=1e-6)
    assert result["left_out"] == {"start": "starting clusters"}


def test_cereals_from_the_first_rows_give_minitabs_answer(cumulo):
    options = "--exclude", "clase", "--scale", "none", "--json", "-o", "out.csv"
    result = cumulo("cluster", CEREALS, "--start-rows", "1,2,3,4,5,6", *options).json
    assert result["sse"] == pytest.approx(97.8333, abs=1e-4)
    written = pl.read_csv("out.csv")
    assert written["cluster"].to_list() == written["clase"].to_list()


@pytest.mark.parametrize(
    ("k", "best"), list(enumerate([4643.4, 845.944444, 252.375, 124.357143, 37, 10.25], 2))
)
def test_the_default_fit_finds_the_cereals_optimum(cumulo, k, best):
    result = cumulo("cluster", CEREALS, "-k", k, "--exclude", "clase", "--scale", "none", "--json").json
    assert result["sse"] == pytest.approx(best)


def test_bears_match_minitab(cumulo, data):
    bears = pl.read_csv(data / "reference" / "bears.csv", null_values="NA")
    starts = np.zeros(len(bears), int)
    starts[[1, 77, 14]] = 1, 2, 3
    bears.with_columns(initial=starts).write_csv("bears.csv")
    for start in (("--start-rows", "2,78,15"), ("--start-partition", "initial")):
        result = cumulo(
            "cluster", "bears.csv", "--columns", "Head.L:Weight", "--scale", "standard", *start, "--json"
        ).json
        assert result["sizes"] == [41, 67, 35]
        np.testing.assert_allclose(result["within_ss"], [63.075, 78.947, 65.149], atol=5e-4)
        np.testing.assert_allclose(result["average_distance"], [1.125, 0.997, 1.311], atol=5e-4)
        np.testing.assert_allclose(result["maximum_distance"], [2.488, 2.048, 2.449], atol=5e-4)
        assert result["total_ss"] == pytest.approx(142 * 6)


def test_an_array_is_used_whole_and_unscaled(cumulo):
    values = np.column_stack([np.arange(20), np.repeat([0.0, 100.0], 10), np.ones(20)])
    np.save("values.npy", values)
    result = cumulo("cluster", "values.npy", "-k", 2, "--json").json
    assert (result["scale"], result["centers"]) == ("none", [[4.5, 0, 1], [14.5, 100, 1]])


def test_its_own_output_can_be_clustered_again(cumulo):
    first = cumulo("cluster", PENGUINS, "-k", 3, "--fuzzy", "--json", "-o", "once.csv").json
    second = cumulo("cluster", "once.csv", "-k", 3, "--fuzzy", "--json", "-o", "twice.csv").json
    third = cumulo("cluster", "twice.csv", "-k", 3, "--fuzzy", "--json").json
    assert first["columns"] == second["columns"] == third["columns"] == MEASUREMENTS
    twice = pl.read_csv("twice.csv", null_values=["NA", ""]).drop_nulls("cluster")
    assert twice["cluster"].equals(twice["cluster_2"])
    memberships = twice.select("membership_1", "membership_2", "membership_3").to_numpy()
    np.testing.assert_allclose(memberships.sum(1), 1)
    assert (memberships.argmax(1) + 1 == twice["cluster"].to_numpy()).all()


def test_noise_is_segmented_but_not_called_natural(cumulo):
    pl.DataFrame(np.random.default_rng(0).random((300, 2)), schema=["x", "y"]).write_csv("noise.csv")
    result = cumulo("cluster", "noise.csv", "--json").json
    assert len(result["stability"]) == result["k"] >= 2
    assert result["structure_type"] != "natural"
    assert result["choice_of_k"]["k"] == 1
    assert 5 <= cumulo("cluster", "noise.csv", "-k", "5-6", "--json").json["k"] <= 6


def test_report_leads_with_the_structure_type(cumulo):
    assert "natural groups" in cumulo("cluster", PENGUINS, "-k", 2).out.split("\n\n")[1]


def test_too_few_distinct_rows_are_reported(cumulo):
    Path("few.csv").write_text("x,y\n" + "1.5,2\n3.5,7\n9.5,1\n" * 20)
    assert "Only 3 distinct rows" in cumulo("cluster", "few.csv", "-k", 5).text
    result = cumulo("cluster", "few.csv", "-k", 5, "--json").json
    assert result["sizes"] == [20, 20, 20, 0, 0]
    assert result["sse"] == pytest.approx(0, abs=1e-20)


def test_the_table_can_go_to_standard_output(cumulo):
    outcome = cumulo("cluster", CEREALS, "-k", 2, "-o", "-")
    assert len(outcome.out.splitlines()) == 13
    assert "Sums of squares" in outcome.err


def test_plot_and_report_are_written(cumulo):
    assert cumulo("cluster", CEREALS, "-k", 2, "--plot", "plot.png", "--report", "page.html").status == 0
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "VitaminA" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv"], "nowhere.csv"),
        (["t.csv", "-k", "0"], "-k must be"),
        (["t.csv", "-k", "three"], "-k must be"),
        (["t.csv", "-k", "8-3"], "-k must be"),
        (["t.csv", "-k", "9"], "9 clusters from t.csv, whose usable rows number 3"),
        (["t.csv", "--columns", "x,z"], "no column 'z'"),
        (["t.csv", "--columns", "name"], "holds text"),
        (["t.csv", "--exclude", "x,y,w"], "No column of t.csv is left"),
        (["t.csv", "--weight", "w"], "has -1 in row 3"),
        (["t.csv", "--weight", "y"], "has no value in row 4"),
        (["t.csv", "--start-rows", "1,5"], "from 1 to 4"),
        (["t.csv", "--start-rows", "1,1"], "row 1 twice"),
        (["t.csv", "--start-rows", "1,2", "-k", "3"], "the start has 2"),
        (["t.csv", "--start-rows", "1,4"], "Row 4 has no values"),
        (["t.csv", "--start-rows", "1", "--start-partition", "w"], "just one of"),
        (["t.csv", "-k", "2", "--metric", "cosine"], "no direction"),
        (["t.csv", "-k", "2", "--m", "1.5"], "Add --fuzzy"),
        (["t.csv", "-k", "2", "--fuzzy", "--m", "1"], "m must exceed 1"),
        (["t.csv", "-o", "t.csv"], "overwrite the input"),
        (["t.csv", "--model", "t.csv"], "overwrite the input"),
        (["t.csv", "-o", "a.csv", "--model", "a.csv"], "both named"),
        (["t.csv", "-o", "no/a.csv"], "doesn't exist"),
        (["t.csv", "-o", "a.docx"], "End its name"),
        (["t.csv", "-o", "-", "--json"], "standard output"),
    ],
)
def test_invalid_input_gets_one_message_and_writes_nothing(cumulo, arguments, message):
    text = "name,x,y,w\na,1.5,2,1\nb,2.5,4,-1\nc,7.5,,2\nd,,,\n"
    Path("t.csv").write_text(text)
    status, out, err = cumulo("cluster", *arguments)
    assert (status, out) == (2, "")
    (error,) = [line for line in err.splitlines() if "compiling" not in line]
    assert error.startswith("Error: ")
    assert message in error
    assert os.listdir() == ["t.csv"]
    assert Path("t.csv").read_text() == text


def test_text_in_number_column_is_an_error_unless_excluded(cumulo):
    rows = [f"{row * 1.5},{'broken' if row == 7 else 2.5}" for row in range(30)]
    Path("t.csv").write_text("\n".join(["x,y", *rows]))
    status, _, err = cumulo("cluster", "t.csv", "-k", 2)
    assert status == 2
    assert "broken" in err
    assert cumulo("cluster", "t.csv", "-k", 2, "--exclude", "y", "--json").json["columns"] == ["x"]


def get_loaded_modules(*arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import cumulo.__main__"
    process_result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return set(process_result.stdout.splitlines()[-1].split())


def test_only_what_is_needed_is_imported():
    assert not get_loaded_modules("--help") & {"numpy", "numba", "polars"}
    used = get_loaded_modules("cluster", PENGUINS, "-k", "3")
    assert "polars" in used
    assert not used & {"sklearn", "matplotlib", "pandas", "torch", "dask"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal and POSIX signals")
def test_long_work_shows_progress_and_stops_cleanly_at_ctrl_c(tmp_path):
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).random((200_000, 16)))
    primary_descriptor, secondary_descriptor = os.openpty()
    arguments = "cluster", "noise.npy", "-k", "2000", "--effort", "3", "-o", "out.csv"
    with subprocess.Popen(
        [sys.executable, "-m", "cumulo", *arguments],
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80"},
        stderr=secondary_descriptor,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        os.close(secondary_descriptor)
        shown = b""
        while b"Clustering" not in shown:
            shown += os.read(primary_descriptor, 4096)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while more := os.read(primary_descriptor, 4096):
                shown += more
    os.close(primary_descriptor)
    assert process.returncode == 130
    assert b"Traceback" not in shown
    assert os.listdir(tmp_path) == ["noise.npy"]
