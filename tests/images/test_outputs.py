import imageio.v3 as imageio
import numpy as np
import pytest
import skimage.io
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

from cumulo import InputError, segment_image
from tests.images.samples import COLORS, TRUTH, read_pixels

NOISE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


@pytest.mark.parametrize("name", ["out.png", "out.gif"])
@pytest.mark.parametrize(("image", "k"), [(NOISE, 2), (NOISE, 256), (NOISE[..., 0], 5)])
def test_up_to_256_colors_are_written_indexed(name, image, k):
    result = segment_image(image, k, effort=0)
    result.save(name)
    assert np.array_equal(read_pixels(name), result.labels)
    assert np.array_equal(read_pixels(name, "RGB" if image.ndim == 3 else "L"), result.image)


@pytest.mark.parametrize(
    ("levels", "k", "mode"),
    [([0, 255], 255, "P"), ([0, 255], 256, "RGBA"), ([0, 9, 99], 8, "P"), (range(99), 8, "RGBA")],
)
def test_png_keeps_every_opacity_and_is_indexed_if_that_fits(levels, k, mode):
    alpha = np.random.default_rng(0).choice(np.uint8(levels), NOISE.shape[:2])
    result = segment_image(np.dstack([NOISE, alpha]), k, effort=0)
    result.save("out.png")
    with Image.open("out.png") as image:
        assert image.mode == mode
    assert np.array_equal(read_pixels("out.png", "RGBA"), result.image)
    if k == 255:
        result.save("out.gif")
        assert np.array_equal(read_pixels("out.gif", "RGBA"), result.image)
    else:
        with pytest.raises(InputError, match="transparency"):
            result.save("out.gif")


@pytest.mark.parametrize("channels", [1, 3])
def test_dithering_preserves_local_means_with_palette_colors(channels):
    ramp = np.tile(np.linspace(0, 255, 120).astype(np.uint8)[:, None], (60, 1, channels))
    result = segment_image(ramp, 4)
    result.save("out.png", dither=True)
    dithered = read_pixels("out.png", "RGB")[..., 0]
    assert set(dithered.ravel()) == set(result.image.ravel())
    errors = [
        np.abs(ndimage.uniform_filter(image - ramp[..., 0] * 1.0, 7))[:, 20:-20].mean()
        for image in (dithered, result.image[..., 0])
    ]
    assert errors[0] < errors[1] / 4


def test_dithering_keeps_pixels_that_have_a_palette_color():
    stripes = np.uint8([[100, 101, 102, 103, 200]]).repeat(8, 0).repeat(8, 1)
    segment_image(stripes, 5).save("out.png", dither=True)
    assert np.array_equal(read_pixels("out.png", "L"), stripes)


def test_dithering_ignores_excluded_pixels():
    mask = np.indices(NOISE.shape[:2]).sum(0) % 7 > 0
    outputs = []
    for hidden in (0, 255):
        segment_image(np.where(mask[..., None], NOISE, hidden), 4, mask=mask).save("out.png", dither=True)
        outputs.append(read_pixels("out.png", "RGBA"))
    assert np.array_equal(*outputs)
    assert np.array_equal(outputs[0][..., 3] > 0, mask)
    with pytest.raises(InputError, match="8-bit"):
        segment_image(NOISE * np.uint16(9), 4).save("out.png", dither=True)


@pytest.mark.parametrize("name", ["labels.png", "labels.tif", "labels.bmp", "labels.gif"])
def test_labels_keep_their_values_and_have_distinct_bright_colors(name):
    segment_image(COLORS[TRUTH], 2, mask=TRUTH < 2).save_labels(name)
    assert np.array_equal(read_pixels(name), (TRUTH + 1) % 3)
    colors = read_pixels(name, "RGB")[[0, 0, -1], [0, -1, -1]].astype(int)
    assert (colors.max(1) > 150).tolist() == [True, True, False]
    assert np.abs(colors[0] - colors[1]).max() > 100


def test_documented_readers_return_label_values():
    result = segment_image(COLORS[TRUTH], 3)
    result.save_labels("labels.png")
    result.save_labels("labels.tif")
    assert np.array_equal(imageio.imread("labels.png", mode="P"), TRUTH + 1)
    assert np.array_equal(imageio.imread("labels.tif"), TRUTH + 1)
    assert np.array_equal(skimage.io.imread("labels.tif"), TRUTH + 1)


def test_mask_that_excludes_nothing_allows_opaque_formats():
    segment_image(COLORS[TRUTH], 3, mask=TRUTH >= 0).save("out.bmp")
    assert np.array_equal(read_pixels("out.bmp"), COLORS[TRUTH])


def test_labels_above_255_are_written_in_16_bits():
    result = segment_image(NOISE, 300, effort=0)
    result.save_labels("labels.png")
    assert np.array_equal(read_pixels("labels.png"), result.labels + 1)


def test_overlay_changes_only_boundary_pixels():
    segment_image(COLORS[TRUTH], 3).save_overlay("overlay.png")
    expected = np.zeros(TRUTH.shape, bool)
    expected[:16, 15] = expected[15, 16:] = expected[16:, 31] = True
    assert np.array_equal((read_pixels("overlay.png") != COLORS[TRUTH]).any(-1), expected)


def test_plot_shows_the_middle_plane_with_boundaries_and_a_legend():
    result = segment_image(COLORS[np.stack([2 - TRUTH, TRUTH, 2 - TRUTH])], 3)
    outlines, segments = next(result.build_figures()).create_figure().axes
    shown = outlines.images[0].get_array()[..., :3]
    assert np.array_equal(shown[[0, 0, -1], [0, -1, -1]], COLORS)
    assert len(np.unique(shown.reshape(-1, 3), axis=0)) == 4
    assert outlines.get_title("left") == "Boundaries, plane 2 of 3"
    assert segments.get_legend().get_texts()[1].get_text() == "2  (33.3%)"
    assert np.array_equal(result.plot(Figure().add_subplot()).images[0].get_array()[..., :3], shown)
