import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PENGUINS = Path(__file__).parents[2] / "examples" / "data" / "penguins.csv"


def test_penguins(cumulo):
    outcome = cumulo("choose-k", PENGUINS, "--plot", "k.svg", "--report", "k.html")
    assert outcome.text.startswith(("Recommended: k = 2.", "Recommended: k = 3."))
    assert max(map(len, outcome.out.splitlines())) <= 80
    assert "<svg" in Path("k.svg").read_text(encoding="utf-8")
    assert "Calinski-Harabasz" in Path("k.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "expected_ks"), [("Mall_Customers", {4, 5, 6}), ("penguins-raw", {2, 3})])
def test_real_tables_get_a_useful_k(cumulo, data, name, expected_ks, seed):
    assert (
        cumulo("choose-k", data / "tables" / f"{name}.csv", "--json", "--seed", seed).json["k"] in expected_ks
    )


def test_json_and_max_k(cumulo):
    record = cumulo("choose-k", PENGUINS, "--json", "--max-k", 4).json
    assert [row["k"] for row in record["table"]] == [1, 2, 3, 4]
    assert record["table"][0]["silhouette"] is None
    assert (record["rows"], len(record["columns"])) == (342, 4)


def test_noise_report_names_segment_count(cumulo):
    np.save("noise.npy", np.random.default_rng(0).random((300, 2)))
    text = cumulo("choose-k", "noise.npy").text
    assert text.startswith("No natural groups: k = 1. To segment the rows anyway, use k = ")
    assert "cumulo cluster uses that" in text


@pytest.mark.parametrize("options", [("--max-k", 0), ("--plot", "k.doc"), ("--columns", "no")])
def test_invalid_options_exit_with_status_2(cumulo, options):
    outcome = cumulo("choose-k", PENGUINS, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err


def test_scikit_learn_is_not_imported():
    script = (
        "import atexit, sys; atexit.register(lambda: print('sklearn' in sys.modules));"
        "from cumulo.cli.main import run; run(['choose-k', sys.argv[1]])"
    )
    process = subprocess.run([sys.executable, "-c", script, PENGUINS], capture_output=True, text=True)
    assert process.stdout.startswith("Recommended")
    assert process.stdout.endswith("False\n")
