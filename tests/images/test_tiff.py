import numpy as np
import pytest
import tifffile
from PIL import Image

from cumulo import InputError, segment_image
from tests.images.samples import COLORS, TRUTH

STACK = np.stack([TRUTH, 2 - TRUTH, TRUTH[::-1], TRUTH[:, ::-1], TRUTH])


def make_no_data_tag(text):
    return (42113, "s", 0, text, True)


@pytest.mark.parametrize(
    ("dtype", "no_data", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -999.9, "-999.9"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.nan, "nan"),
        ("i2", -32768, "-32768"),
        ("u1", 0, "0.0"),
    ],
)
def test_no_data_pixels_are_excluded_and_written_back(dtype, no_data, text):
    image = np.array([[no_data, 10, 10, 20, 20]] * 4, dtype)
    tifffile.imwrite("a.tif", image, extratags=[make_no_data_tag(text)])
    result = segment_image("a.tif", 2)
    assert result.palette.tolist() == [[10], [20]]
    assert result.labels[0].tolist() == [-1, 0, 0, 1, 1]
    result.save("out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), image)
    assert np.array_equal(segment_image("out.tif", 2).labels, result.labels)


def test_no_data_in_one_band_excludes_the_pixel():
    image = np.int16([[[5, -9999], [5, 6], [9, 9]]] * 2)
    tifffile.imwrite("a.tif", image, planarconfig="contig", extratags=[make_no_data_tag("-9999")])
    assert segment_image("a.tif", 2).labels[0].tolist() == [-1, 0, 1]


def test_mask_page_excludes_pixels_and_overviews_are_ignored():
    with tifffile.TiffWriter("a.tif", shaped=False) as file:
        file.write(COLORS[TRUTH])
        file.write(TRUTH < 2, photometric="mask", subfiletype=4)
        file.write(COLORS[TRUTH][::2, ::2], subfiletype=1)
    assert np.array_equal(segment_image("a.tif", 2).labels, np.where(TRUTH < 2, TRUTH, -1))


@pytest.mark.parametrize(
    "levels",
    [
        np.uint32([7, 3e9, 4e9]),
        np.int8([-100, 3, 90]),
        np.int16([-300, 0, 9]),
        np.float64([0.125, 1e9, 1e200]),
    ],
)
@pytest.mark.parametrize("byteorder", "<>")
def test_sample_types_keep_their_values(levels, byteorder):
    tifffile.imwrite("a.tif", levels[TRUTH], byteorder=byteorder)
    segment_image("a.tif", 3).save("out.tif")
    output = tifffile.imread("out.tif")
    assert output.dtype == levels.dtype
    np.testing.assert_allclose(output, levels[TRUTH], rtol=1e-14)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_white_is_zero_is_inverted(dtype):
    levels = np.array([3, 100, 200], dtype)
    tifffile.imwrite("a.tif", ~levels[TRUTH], photometric="miniswhite")
    assert np.array_equal(segment_image("a.tif", 3).image, levels[TRUTH])


@pytest.mark.parametrize(
    ("mode", "compression"), [("1", "group4"), ("P", "tiff_lzw"), ("YCbCr", "jpeg"), ("RGB", "packbits")]
)
def test_compressed_modes_match_pillow(mode, compression):
    Image.fromarray(COLORS[TRUTH]).convert(mode, dither=False).save("a.tif", compression=compression)
    with Image.open("a.tif") as image:
        expected = np.asarray(image.convert("L" if mode == "1" else "RGB"))
    np.testing.assert_allclose(segment_image("a.tif", 2 if mode == "1" else 3).image, expected * 1.0, atol=3)


@pytest.mark.parametrize(
    ("photometric", "bands"), [("rgb", 3), ("rgb", 4), ("minisblack", 2), ("minisblack", 7)]
)
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_every_band_is_clustered_and_written(photometric, bands, planarconfig):
    image = np.full((*TRUTH.shape, bands), 1000, np.uint16)
    image[..., -1] = TRUTH
    samples = image if planarconfig == "contig" else np.moveaxis(image, -1, 0)
    extra = ["unspecified"] * (bands - (3 if photometric == "rgb" else 1))
    tifffile.imwrite("a.tif", samples, photometric=photometric, planarconfig=planarconfig, extrasamples=extra)
    result = segment_image("a.tif", 3)
    assert np.array_equal(result.labels, TRUTH)
    result.save("out.tif")
    assert np.array_equal(tifffile.imread("out.tif"), image)
    assert segment_image("out.tif", 3).channels == result.channels


@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
def test_declared_alpha_is_the_opacity(kind):
    opacity = np.uint16([0, 13_107, 65_535])[TRUTH]
    colors = COLORS[TRUTH] * np.uint16(5)
    stored = colors * (opacity[..., None] / 65_535) if kind == "assocalpha" else colors
    tifffile.imwrite("a.tif", np.dstack([stored.round().astype("u2"), opacity]), extrasamples=[kind])
    result = segment_image("a.tif", 2)
    assert np.array_equal(result.palette, COLORS[1:] * 5.0)
    result.save("out.tif")
    assert np.array_equal(tifffile.imread("out.tif")[..., 3], opacity)
    assert segment_image("a.tif", 3, alpha=False).palette.shape == (3, 4)


@pytest.mark.parametrize("writer", ["one call", "appended", "pillow"])
def test_every_page_of_a_stack_is_read(writer):
    pages = COLORS[STACK]
    if writer == "pillow":
        first, *others = map(Image.fromarray, pages)
        first.save("a.tif", save_all=True, append_images=others)
    for samples in {"one call": [pages], "appended": pages, "pillow": []}[writer]:
        tifffile.imwrite("a.tif", samples, append=True)
    result = segment_image("a.tif", 3)
    assert np.array_equal(result.labels, STACK)
    result.save("out.tif")
    assert np.array_equal(tifffile.imread("out.tif"), pages)
    with pytest.raises(InputError, match="a stack of 5 planes"):
        result.save("out.png")


def test_channel_axis_selects_pages_as_bands():
    tifffile.imwrite("a.tif", np.uint8(STACK))
    assert segment_image("a.tif", 3, channel_axis=0).labels.shape == TRUTH.shape
    tifffile.imwrite("last.tif", np.uint8(STACK).transpose(1, 2, 0))
    with pytest.raises(InputError, match="--channel-axis"):
        segment_image("last.tif", 3)
    assert segment_image("last.tif", 3, channel_axis=-1).palette.shape == (3, 5)


def test_pages_of_different_shapes_are_rejected():
    for samples in (np.uint8(TRUTH), np.uint8(TRUTH.T)):
        tifffile.imwrite("a.tif", samples, append=True)
    with pytest.raises(InputError, match="different shapes"):
        segment_image("a.tif", 3)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("fraction", [0.3, 0.6])
def test_truncated_stack_is_rejected(tmp_path, options, fraction):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.uint8(STACK), **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match="truncated"):
        segment_image(path, 3)


def test_sixteen_bit_cmyk_matches_eight_bit():
    cmyk = np.dstack([COLORS[TRUTH], np.uint8(TRUTH * 40)])
    tifffile.imwrite("8.tif", cmyk, photometric="separated")
    tifffile.imwrite("16.tif", cmyk * np.uint16(257), photometric="separated")
    np.testing.assert_allclose(
        segment_image("16.tif", 3).palette / 257, segment_image("8.tif", 3).palette, atol=1
    )


@pytest.mark.parametrize(("dtype", "no_data"), [("uint8", 0), ("uint8", 255), ("int16", 0), ("float32", 0)])
def test_palette_value_equal_to_no_data_stays_data(dtype, no_data):
    model = segment_image(np.array([[no_data, 100]], dtype), 2)
    pixels = np.array([[no_data, abs(no_data - 5), 100]], dtype)
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, str(no_data))])
    model.predict("a.tif").save("out.tif")
    assert (tifffile.imread("out.tif") == no_data).tolist() == [[True, False, False]]
    np.testing.assert_allclose(tifffile.imread("out.tif"), [[no_data, no_data, 100]], atol=1)


@pytest.mark.parametrize(("darkest", "expected"), [(10, [[-1, 0, 1]]), (0, [[0, 0, 1]])])
def test_masked_integer_pixels_are_tagged_as_no_data_if_zero_is_unused(darkest, expected):
    segment_image(np.uint16([[50, darkest, 99]]), 2, mask=[[False, True, True]]).save("out.tif")
    assert segment_image("out.tif", 2).labels.tolist() == expected
