import csv
import json

import numpy as np
import pytest
from PIL import Image

from tests.images.samples import COLORS, TRUTH, read_pixels, run_command


@pytest.fixture(autouse=True)
def _write_input(_use_temporary_directory):
    Image.fromarray(COLORS[TRUTH]).save("in.png")


def run_segment(capsys, line):
    return run_command(capsys, f"segment {line}")


def test_command_writes_every_output(capsys):
    line = "in.png -k 3 -o out.png --labels labels.png --palette p.csv --memberships m.png --smooth --json"
    status, out, _ = run_segment(capsys, line)
    assert status == 0
    assert json.loads(out)["hex"] == ["#0a14a0", "#c83c28", "#f0e65a"]
    assert np.array_equal(read_pixels("out.png", "RGB"), COLORS[TRUTH])
    assert np.array_equal(read_pixels("labels.png"), TRUTH + 1)
    assert np.array_equal(read_pixels("m-2.png"), (TRUTH == 1) * 255)
    with open("p.csv") as file:
        assert [float(row["share"]) for row in csv.DictReader(file)] == pytest.approx([3 / 6, 2 / 6, 1 / 6])


def test_command_chooses_k_and_prints_the_palette(capsys):
    status, out, _ = run_segment(capsys, "in.png")
    assert status == 0
    assert out.startswith("48 x 32 pixels in 3 segments.\n\nThese are natural groups")
    assert json.loads(run_segment(capsys, "in.png -k 1-2 --json")[1])["k"] == 2
    assert out.count("#") == 3
    assert "50.0%" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.png -k 2 -o out.png", "No such file"),
        (". -k 2 -o out.png", "written to a directory"),
        ("text.png -k 2 -o out.png", "isn't an image"),
        ("in.png -k 0 -o out.png", "-k must"),
        ("in.png -k 2 -o in.png", "overwrite the input"),
        ("m-1.png -k 2 -o out.png --memberships m.png", "overwrite the input"),
        ("in.png -k 2 -o out.png --labels out.png", "Two outputs"),
        ("in.png -k 2 -o out.png --labels labels.jpg", ".jpg can't keep"),
        ("in.png -k 2 -o out.png --palette p.png", ".csv"),
        ("in.png -k 2 -o out.doc", ".png, .tif"),
        ("m-1.png -k 2 -o out.jpg", "transparency"),
    ],
)
def test_invalid_command_prints_one_error_and_writes_nothing(capsys, tmp_path, line, message):
    (tmp_path / "text.png").write_text("a,b\n1,2\n")
    Image.fromarray(np.dstack([COLORS[TRUTH], np.uint8(TRUTH * 100)])).save("m-1.png")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run_segment(capsys, line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_failure_of_one_output_discards_the_others(capsys, tmp_path):
    (tmp_path / "m-2.png").mkdir()
    status, _, err = run_segment(capsys, "in.png -o out.png --palette p.csv --memberships m.png")
    assert status == 2
    assert "m-2.png" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "m-2.png"]


@pytest.mark.filterwarnings("default")
def test_stale_membership_maps_are_named(capsys):
    assert "Warning" not in run_segment(capsys, "in.png -k 3 --memberships m.png")[2]
    assert "left unchanged: m-3.png." in run_segment(capsys, "in.png -k 2 --memberships m.png")[2]
