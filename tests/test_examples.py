"""The scripts in examples/ print the answers of the textbooks and programs that they follow."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"
# Substrings of each script's output, with runs of white space as one space.
EXPECTED_OUTPUT = {
    "four_points": [
        "1 1.0000 3.0000 2 1.9333 2.3333",
        "1 0.0000 1.1470 1 2 0.5385 0.9690 1 3 0.3606 0.7867 1 4 2.8284 1.7075 2",
        "1 1.2667 3.0000 2 3.0000 1.0000",
        "0 rows changed cluster. Sum of squared errors 0.206667. Converged.",
    ],
    "cereals": [
        "From the first six rows: error 97.8333",
        "The same as Minitab's: True With the default search: error 37.0000",
        "k = 2: 4643.4000 k = 3: 845.9444 k = 4: 252.3750 k = 5: 124.3571 k = 6: 37.0000 k = 7: 10.2500",
    ],
    "three_blobs": ["Recommended: k = 3.", "The elbow says k = 3, and the silhouette k = 3."],
    "fuzzy_iris": ["Objective 60.50571"],
    "two_classes": [
        "Constant -20000.00000 -45000.00000 x0 20000.00000 30000.00000",
        "w1 0.00000 10000.00000",
        "x0 = 2.5: w1 below it",
    ],
    "salmon": [
        "Alaska 44 1 Canada 6 49",
        "Alaska 0.00000 8.29187",
        "Constant -100.68",
        "2 Alaska Canada Alaska 8.1131 0.019 Canada 0.2729",
        "Marine = 106.6783 + 2.4716899 Freshwater",
        "that matter is -5.541204 - 0.12838726 Freshwater + 0.05194311 Marine = 0",
    ],
    "three_classes": [
        "w1 0.00000 68.38708 98.27189 w2 68.38708 0.00000 37.05985",
        "Constant -157.76633 -277.81726 -375.77589",
        "x1 19.31982 19.56447 27.56154 x2 10.53692 18.17647 18.17415",
        "so it belongs to w3.",
    ],
}


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return " ".join(capsys.readouterr().out.split())

    return run_example


@pytest.mark.parametrize("name", EXPECTED_OUTPUT)
def test_example_prints_expected_output(run_example, name):
    output = run_example(name)
    assert [expected for expected in EXPECTED_OUTPUT[name] if expected not in output] == []


def test_bears(run_example, data):
    output = run_example("bears", data / "reference" / "bears.csv")
    assert "1 41 28.7% 63.075 1.125 2.488 2 67 46.9% 78.947 0.997 2.048" in output
    assert "3 35 24.5% 65.149 1.311 2.449" in output


def test_bears_without_data_names_its_source(run_example):
    with pytest.raises(SystemExit, match="sample worksheet"):
        run_example("bears")


def test_noisy_image(run_example):
    lines = re.findall(r"(\S+) (\S+)% (\S+)% (\S+)%", run_example("noisy_image", "square.png"))
    error_rates = {float(sigma): [float(percent) for percent in percents] for sigma, *percents in lines}
    assert error_rates[0.5] == [0, 0, 0]
    assert error_rates[2][:2] == pytest.approx([0.7, 0.7], abs=0.15)
    assert error_rates[5][:2] == pytest.approx([17, 17], abs=0.5)
    assert error_rates[5][2] < 0.8
    assert is_nontrivial_image("square.png")


def test_segment_photo(run_example):
    run_example("segment_photo")
    assert is_nontrivial_image("segments.png")


def test_gallery(run_example, tmp_path):
    run_example("gallery", tmp_path)
    assert is_nontrivial_image("gallery.png")
    assert is_nontrivial_image("kmeans.gif")


def is_nontrivial_image(path):
    with Image.open(path) as image:
        return image.convert("L").entropy() > 0.5


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_every_script_is_tested_and_listed(name):
    assert name in EXPECTED_OUTPUT or f"test_{name}" in globals()
    assert f"({name}.py)" in (EXAMPLES / "README.md").read_text("utf-8")
