import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from cumulo import InputError, segment_image
from cumulo.images.raster import MAX_PIXELS
from tests.images.samples import COLORS, TRUTH, read_pixels


def write_png_header(path, width, height):
    """An RGB file whose header declares more pixels than it holds."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    encoded = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded))


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGB", "a.bmp"),
        ("RGB", "a.ppm"),
        ("RGB", "a.jp2"),
        ("CMYK", "a.tif"),
        ("CMYK", "a.jpg"),
        ("LAB", "a.tif"),
    ],
)
def test_color_modes_convert_to_rgb(mode, name):
    Image.fromarray(COLORS[TRUTH]).convert(mode).save(name)
    result = segment_image(name, 3)
    assert np.array_equal(result.labels, TRUTH)
    np.testing.assert_allclose(result.palette, COLORS, atol=9 if mode == "LAB" else 3)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_transparent_palette_entry_is_excluded(name):
    image = Image.fromarray((2 - TRUTH).astype(np.uint8))
    image.putpalette(COLORS[::-1].tobytes())
    image.save(name, transparency=0)
    result = segment_image(name, 2)
    assert np.array_equal(result.palette, COLORS[:2])
    assert np.array_equal(result.labels, np.where(TRUTH == 2, -1, TRUTH))
    result.save("out.png")
    assert np.array_equal(read_pixels("out.png", "RGBA")[..., 3] == 0, TRUTH == 2)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<u2")])
def test_sixteen_bit_grey_keeps_its_levels(name, dtype):
    levels = np.array([300, 310, 65_000], dtype)
    Image.fromarray(levels[TRUTH]).save(name)
    segment_image(name, 3).save("out.png")
    assert np.array_equal(read_pixels("out.png"), levels[TRUTH])


def test_float_tiff_keeps_its_levels():
    levels = np.float32([-0.5, 0.25, 1e6])
    Image.fromarray(levels[TRUTH]).save("a.tif")
    segment_image("a.tif", 3).save("out.tif")
    assert np.array_equal(read_pixels("out.tif"), levels[TRUTH])


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_orientation_is_applied_and_exif_is_dropped(name):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "the photographer"
    Image.fromarray(np.rot90(COLORS[TRUTH])).save(
        name, exif=exif, **({"subsampling": 0} if "jpg" in name else {})
    )
    result = segment_image(name, 3)
    assert np.array_equal(result.labels, TRUTH)
    result.save("out.jpg")
    with Image.open("out.jpg") as out:
        assert not out.getexif()


def test_icc_profile_is_preserved():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(COLORS[TRUTH]).save("a.png", icc_profile=profile)
    segment_image("a.png", 3).save("out.png")
    with Image.open("out.png") as out:
        assert out.info["icc_profile"] == profile


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_matches_pillow(name, orientation):
    image = Image.fromarray(COLORS[TRUTH])
    image.getexif()[0x0112] = orientation
    image.save(name, exif=image.getexif())
    assert np.array_equal(segment_image(name, 3).image, ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("entry", "turns"),
    [
        (struct.pack("<HHI4s", 0x011A, 2, 3, b"72"), 1),  # XResolution as text
        (struct.pack("<HHIHH", 0x010F, 3, 2, 7, 7), 1),  # Make as integers
        (struct.pack("<HHI4s", 0x8769, 2, 3, b"no"), 1),  # the EXIF directory's offset as text
        (struct.pack("<HHI4s", 0x0112, 2, 3, b"up"), 0),  # Orientation as text
    ],
)
def test_mistyped_exif_tag_is_ignored(entry, turns):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) * turns
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 1 + turns) + orientation + entry + bytes(4)
    Image.fromarray(np.rot90(COLORS[TRUTH], turns)).save("a.jpg", exif=exif, subsampling=0)
    assert np.array_equal(segment_image("a.jpg", 3).labels, TRUTH)


DEEP_COLORS = np.uint16([[300, 301, 302], [303, 304, 305], [65_000, 1, 40_000]])
DEEP_ENCODERS = {
    "a.png": imagecodecs.png_encode,
    "a.jp2": imagecodecs.jpeg2k_encode,
    "a.ppm": lambda image: b"P6 48 32 65535\n" + image.astype(">u2").tobytes(),
    "text.ppm": lambda image: f"P3 48 32 65535\n{' '.join(map(str, image.ravel()))}\n".encode(),
}


@pytest.mark.parametrize("name", DEEP_ENCODERS)
@pytest.mark.parametrize("open_image", [str, Image.open])
def test_sixteen_bit_color_keeps_its_levels(tmp_path, name, open_image):
    (tmp_path / name).write_bytes(DEEP_ENCODERS[name](DEEP_COLORS[TRUTH]))
    result = segment_image(open_image(name), 3)
    assert np.array_equal(result.palette, DEEP_COLORS)
    result.save("out.png")
    assert np.array_equal(imagecodecs.imread("out.png"), DEEP_COLORS[TRUTH])


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bit_png_keeps_its_opacity(channels):
    image = np.dstack([DEEP_COLORS[TRUTH, :channels], np.uint16([0, 999, 65_535])[TRUTH]])
    imagecodecs.imwrite("a.png", image)
    segment_image("a.png", 2).save("out.png")
    assert np.array_equal(imagecodecs.imread("out.png"), image * (TRUTH > 0)[..., None])


@pytest.mark.parametrize("image", [COLORS[TRUTH] / 255, COLORS[TRUTH] * 1.0, COLORS[TRUTH].astype(int)])
@pytest.mark.parametrize("name", ["out.png", "out.bmp", "out.gif", "out.webp"])
def test_float_and_wide_integer_images_are_saved_in_8_bits(image, name):
    segment_image(image, 3).save(name)
    assert np.array_equal(read_pixels(name, "RGB"), COLORS[TRUTH])


def test_unit_range_opacity_is_saved_in_8_bits():
    image = np.dstack([COLORS[TRUTH], np.uint8([255, 51, 255])[TRUTH]])
    segment_image(image / 255, 3).save("out.png")
    assert np.array_equal(read_pixels("out.png", "RGBA"), image)


def test_values_that_png_cannot_hold_are_saved_as_tiff():
    image = np.array([-7.5, 0.1, 1e9])[TRUTH]
    result = segment_image(image, 3)
    with pytest.raises(InputError, match=r"End the name in \.tif"):
        result.save("out.png")
    result.save("out.tif")
    np.testing.assert_allclose(tifffile.imread("out.tif"), image, rtol=1e-14)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".gif", ".webp", ".bmp"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_truncated_file_error_names_the_file(tmp_path, suffix, fraction):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=rf"a\{suffix} .*damaged"):
        segment_image(path, 2)


def test_oversized_file_is_rejected_from_its_header(tmp_path):
    write_png_header(tmp_path / "huge.png", 60_000, 60_000)
    with pytest.raises(InputError, match=f"{MAX_PIXELS:,} pixels"):
        segment_image("huge.png", 2)
