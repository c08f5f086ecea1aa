import csv

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from cumulo import segment_image
from tests.images.samples import COLORS, TRUTH

VOLUME = np.uint16([TRUTH, TRUTH, 2 - TRUTH, TRUTH, TRUTH]) * 1000
GEO_KEYS = (1, 1, 0, 3, 1024, 0, 1, 1, 3072, 0, 1, 32633, 3076, 0, 1, 9001)
GEO_TAGS = [
    (33550, "d", 3, (30.0, 20.0, 0.0)),
    (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
    (34735, "H", 16, GEO_KEYS),
]
IMAGEJ = {"imagej": True, "resolution": (2, 4)}
OME_SIZES = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3000, "PhysicalSizeZUnit": "nm"}


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([(12, 15), (4, 6, 7)]))
def test_measurements_match_oracle(seed, shape):
    rng = np.random.default_rng(seed)
    image, mask = 1e9 + rng.normal(size=(*shape, 2)), rng.random(shape) < 0.8
    result = segment_image(image, 3, mask=mask)
    for label, row in enumerate(result.measure()):
        pixels = image[result.labels == label] - 1e9
        components = ndimage.label(result.labels == label, np.ones((3,) * len(shape)))[1]
        assert (row["segment"], row["pixels"], row["components"]) == (label + 1, len(pixels), components)
        assert (row["area"], row["area_unit"]) == (len(pixels), "pixel")
        assert row["band_2_mean"] - 1e9 == pytest.approx(pixels[:, 1].mean(), abs=1e-5)
        assert row["band_1_std"] == pytest.approx(pixels[:, 0].std())


@pytest.mark.parametrize(
    ("samples", "options", "pixel_area", "unit"),
    [
        (VOLUME[0], {"extratags": GEO_TAGS}, 600, "m^2"),
        (VOLUME[0], {"resolution": (254, 127), "resolutionunit": "inch"}, 0.02, "mm^2"),
        (VOLUME[0], {"resolution": (72, 72), "resolutionunit": "inch"}, 1, "pixel"),
        (VOLUME, IMAGEJ | {"metadata": {"axes": "ZYX", "unit": "um", "spacing": 3}}, 0.375, "um^3"),
        (VOLUME, IMAGEJ | {"metadata": {"axes": "CYX", "unit": "um"}}, 0.125, "um^2"),
        (np.stack([VOLUME] * 2, 1), IMAGEJ | {"metadata": {"axes": "TCYX", "unit": "um"}}, 0.125, "um^2"),
        (np.stack([VOLUME] * 2), {"ome": True, "metadata": {"axes": "CZYX", **OME_SIZES}}, 0.375, "µm^3"),
    ],
)
def test_calibration_gives_areas_and_carries_over_to_outputs(samples, options, pixel_area, unit):
    tifffile.imwrite("a.tif", samples, **options)
    result = segment_image("a.tif", 3)
    row = result.measure()[0]
    assert (row["area"], row["area_unit"]) == (pytest.approx(row["pixels"] * pixel_area), unit)
    for save in (result.save, result.save_labels, result.save_overlay):
        save("out.tif")
        output = segment_image("out.tif", 3).source
        assert output.shape == result.labels.shape
        assert output.metadata.calibration == result.source.metadata.calibration
        assert output.frame_shape == result.source.frame_shape
        with tifffile.TiffFile("out.tif") as file:
            assert all(
                file.pages[0].tags[code].value == value for code, *_, value in options.get("extratags", ())
            )
    result.save("out.tif")
    assert np.array_equal(segment_image("out.tif", 3).source.pixels, result.source.pixels)


def test_scan_resolution_carries_over_but_camera_data_does_not(tmp_path):
    Image.fromarray(COLORS[TRUTH]).save("scan.png", dpi=(254, 254))
    segment_image("scan.png", 3).save("out.tif")
    assert segment_image("out.tif", 3).measure()[0]["area"] == pytest.approx(768 * 0.01)

    exif = Image.Exif()
    exif[0x010F], exif[0x8825], exif[0x8769] = "Camera Maker", {1: "N", 2: (48.0, 51.0, 0.0)}, {0x8827: 100}
    for name in ("photo.jpg", "photo.tif"):
        Image.fromarray(COLORS[TRUTH]).save(name, exif=exif.tobytes(), dpi=(350, 350))
        segment_image(name, 3).save("out.tif")
        with tifffile.TiffFile("out.tif") as file:
            assert not {0x010F, 0x8825, 0x8769} & {tag.code for tag in file.pages[0].tags}
        assert b"Camera Maker" not in (tmp_path / "out.tif").read_bytes()
        assert segment_image(name, 3).measure()[0]["area_unit"] == "pixel"


def test_csv_keeps_names_as_text_and_leaves_undefined_statistics_empty():
    Image.fromarray(COLORS[TRUTH % 2]).save("=1+1.png")
    segment_image(COLORS[TRUTH], 3).predict("=1+1.png").save_measurements("m.csv")
    with open("m.csv") as file:
        rows = list(csv.DictReader(file))
    assert [(row["image"], row["pixels"], row["red_mean"]) for row in rows] == [
        ("'=1+1.png", "1024", "10.0"),
        ("'=1+1.png", "512", "200.0"),
        ("'=1+1.png", "0", ""),
    ]


def test_value_calibration_carries_over_to_the_recolored_image_only():
    scale = '<Item name="SCALE" sample="0" role="scale">0.01</Item>'
    xml = f'<GDALMetadata><Item name="EXIF_GPSLatitude">48</Item>{scale}</GDALMetadata>'
    fields = {"cf": 0, "c0": -32768, "c1": 1, "vunit": "HU"}
    tifffile.imwrite("a.tif", VOLUME[0], imagej=True, metadata=fields, extratags=[(42112, "s", 0, xml)])
    result = segment_image("a.tif", 3)
    result.save("out.tif")
    result.save_labels("labels.tif")
    with tifffile.TiffFile("out.tif") as output, tifffile.TiffFile("labels.tif") as labels:
        assert output.pages[0].tags[42112].value == f"<GDALMetadata>{scale}</GDALMetadata>"
        assert fields.items() <= output.imagej_metadata.items()
        assert 42112 not in labels.pages[0].tags
        assert "c0" not in labels.imagej_metadata
