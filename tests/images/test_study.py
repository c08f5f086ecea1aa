import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import cumulo
from cumulo import InputError, segment_image
from cumulo.images import accumulation
from tests import oracle
from tests.images.samples import COLORS, TRUTH, read_pixels, run_command

FRAME_LABELS = {"f1.png": TRUTH % 2, "f2.bmp": 2 - TRUTH % 2, "f10.tif": TRUTH}


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for name, labels in FRAME_LABELS.items():
        Image.fromarray(COLORS[labels]).save(f"frames/{name}")
    return tmp_path / "frames"


@pytest.mark.parametrize(
    ("dtype", "channels", "k"), [("u1", 1, 9), ("u1", 3, 9), ("u1", 3, 65), ("f4", 3, 9)]
)
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (37, 41), (300, 200)])
def test_predict_matches_nearest_center_oracle(dtype, channels, k, shape):
    rng = np.random.default_rng(0)
    result = segment_image(rng.integers(0, 256, (20, 20, channels)).astype(dtype), k)
    image = rng.integers(0, 256, (*shape, channels)).astype(dtype)
    squared_distances = oracle.compute_squared_distances(
        image.reshape(-1, channels).astype(float), result.palette
    )
    result.predict(image[::2])
    predicted = result.predict(image)
    assert np.array_equal(predicted.labels.ravel(), squared_distances.argmin(1))
    assert predicted.error == pytest.approx(squared_distances.min(1).sum())
    np.testing.assert_allclose(
        predicted.shares, np.bincount(predicted.labels.ravel(), minlength=k) / np.prod(shape)
    )


def test_predict_breaks_ties_by_the_lowest_index_and_pickles_without_colors():
    model = segment_image(np.uint8([[[20] * 3, [10] * 3]]), init=[[20] * 3, [10] * 3]).model
    assert model.predict(np.uint8([[[15] * 3, [14] * 3]])).labels.tolist() == [[0, 1]]
    assert len(pickle.dumps(model)) < 2000


@pytest.mark.parametrize("options", [{}, {"smooth": 2}, {"fuzzy": True}, {"membership": "exponential"}])
def test_saved_model_reproduces_the_fit(options):
    image = np.moveaxis(COLORS[TRUTH] + np.random.default_rng(0).normal(0, 50, (*TRUTH.shape, 3)), -1, 0)
    result = segment_image(image, 3, channel_axis=0, **options)
    cumulo.save(result, "model.json")
    predicted = cumulo.load("model.json").predict(image)
    assert np.array_equal(predicted.labels, result.labels)
    assert np.array_equal(predicted.image, result.image)
    assert np.array_equal(predicted.memberships, result.memberships)


def test_format_2_image_model_loads():
    model = cumulo.load(Path(__file__).with_name("v2-image.json"))
    assert model.predict(np.int16([[200, 350, 500]])).labels.tolist() == [[0, 1, 2]]


def test_exponential_memberships_match_the_formula_however_grey_is_stored():
    grey = TRUTH * 40 + np.random.default_rng(0).integers(0, 60, TRUTH.shape)
    result, as_rgb = (segment_image(x, 3, membership="exponential") for x in (grey, np.dstack([grey] * 3)))
    weights = np.exp(-((grey[..., None] - result.palette[:, 0]) ** 2) / result.as_json()["temperature"])
    np.testing.assert_allclose(result.memberships, weights / weights.sum(-1, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(as_rgb.memberships, result.memberships, atol=1e-6)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (COLORS[TRUTH] / 255, "float64 pixels"),
        (np.uint16(COLORS[TRUTH]), "uint16"),
        (COLORS[TRUTH, :2], "2 channels"),
    ],
)
def test_predict_rejects_other_channels_or_units(image, message):
    with pytest.raises(InputError, match=message):
        segment_image(COLORS[TRUTH], 3).predict(image)


def test_predict_accepts_grey_for_rgb_and_an_empty_mask():
    result = segment_image(np.dstack([np.uint8(TRUTH)] * 3), 3, fuzzy=True)
    assert np.array_equal(result.predict(np.uint8(TRUTH)).labels, TRUTH)
    empty = result.predict(np.uint8(TRUTH), mask=TRUTH < 0)
    assert ((empty.labels == -1).all(), empty.error, empty.shares.sum(), empty.memberships.sum()) == (
        True,
        0,
        0,
        0,
    )


@pytest.mark.parametrize("is_spilled", [False, True])
def test_study_equals_one_fit_on_all_pixels(monkeypatch, is_spilled):
    if is_spilled:
        monkeypatch.setattr(accumulation, "_MAX_RESIDENT_BYTES", 20_000)
        monkeypatch.setattr(accumulation, "_FIT_BUDGET_BYTES", 2**20)
    images = COLORS[TRUTH] + np.random.default_rng(0).integers(0, 15, (8, *TRUTH.shape, 3), np.uint8)
    images[0], images[5] = images[0, ..., :1], images[5, ..., :1]
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0] if index in (0, 5) else image).save(f"{index}.png")
    study, stacked = segment_image([f"{index}.png" for index in range(8)], 6), segment_image(images, 6)
    np.testing.assert_allclose(study.palette, stacked.palette)
    np.testing.assert_allclose(study.shares, stacked.shares)
    assert study.as_json()["sse"] == pytest.approx(stacked.error)
    assert np.array_equal(study.predict("5.png").labels, stacked.labels[5])


def test_file_named_twice_counts_once(frames):
    assert segment_image(iter([frames, frames / "f1.png"]), 3).as_json()["images"] == 3


def test_command_fits_a_directory_and_predict_repeats_it(capsys, frames, tmp_path):
    (frames / "notes.txt").write_text("")
    outputs = "-o {0}/out --labels {0}/labels --overlay {0}/overlay --measurements {0}/m.csv --json"
    for directory, command in (("a", "segment frames -k 3 --model m.json"), ("b", "predict m.json frames")):
        (tmp_path / directory).mkdir()
        status, out, err = run_command(capsys, f"{command} {outputs.format(directory)}")
        assert (status, json.loads(out)["images"], json.loads(out)["palette"]) == (0, 3, COLORS.tolist())
        assert "notes.txt" in err
        for name, labels in FRAME_LABELS.items():
            name = name.replace(".bmp", ".png")
            assert np.array_equal(read_pixels(f"{directory}/out/{name}", "RGB"), COLORS[labels])
            assert np.array_equal(read_pixels(f"{directory}/labels/{name}"), labels + 1)
            assert read_pixels(f"{directory}/overlay/{name}").shape == (32, 48, 3)
        with open(f"{directory}/m.csv") as file:
            rows = list(csv.DictReader(file))
        assert [row["image"] for row in rows[::3]] == [f"frames/{name}" for name in FRAME_LABELS]
        assert [row["pixels"] for row in rows[:3]] == ["1024", "512", "0"]


def test_command_applies_the_mask_and_layout_options(capsys):
    tifffile.imwrite("bands.tif", np.uint8([TRUTH] * 5))
    Image.fromarray(TRUTH < 2).save("mask.png")
    fit = "segment bands.tif -k 2 --channel-axis 0 --no-alpha --membership exponential --model m.json"
    assert "left out: 256" in run_command(capsys, f"{fit} --mask mask.png")[1]
    assert run_command(capsys, "predict m.json bands.tif --mask mask.png --memberships m.png")[0] == 0
    assert np.array_equal(read_pixels("m-2.png"), (TRUTH == 1) * 255)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segment frames bad.png -k 2 -o out", "bad.png is truncated"),
        ("predict m.json frames bad.png -o out --measurements m.csv", "bad.png is truncated"),
        ("segment frames deep.png -k 2 -o out", "deep.png has 1-channel uint16"),
        ("predict m.json frames deep.png -o out", "deep.png has uint16"),
        ("segment frames f1.jpg -k 2 -o out", "frames/f1.png and f1.jpg would both"),
        ("segment frames -k 2 -o frames", "overwrite the input"),
        ("segment frames -k 2 -o out --labels out", "Two outputs"),
        ("segment frames -k 2 -o out.png", "directory"),
        ("segment frames -k 2 -o missing/out", "Can't write missing/out"),
        ("segment frames -k 2 -o out --model missing/m.json", "doesn't exist"),
        ("segment f1.jpg -k 2 -o -", "standard output"),
        ("segment frames -k 2 --dither", "Add -o"),
        ("segment f1.jpg -k 2 --mask deep.png -o deep.png", "overwrite the input"),
        ("segment f1.jpg -k 2 --channel-axis x", "--channel-axis must"),
        ("predict m.json f1.jpg --memberships m.png -o out.png", "no memberships"),
        ("predict m.json f1.jpg --sheet 1", "--sheet"),
    ],
)
def test_invalid_study_names_the_cause_and_writes_nothing(capsys, frames, tmp_path, line, message):
    (tmp_path / "bad.png").write_bytes((frames / "f1.png").read_bytes()[:60])
    Image.fromarray(np.uint16(TRUTH)).save("deep.png")
    Image.fromarray(COLORS[TRUTH]).save("f1.jpg")
    cumulo.save(segment_image(frames, 3), "m.json")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    status, out, err = run_command(capsys, line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
