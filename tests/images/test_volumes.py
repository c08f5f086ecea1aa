import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from cumulo import InputError, segment_image
from cumulo.images.raster import create_raster
from cumulo.images.smoothing import _minimize_total_variation, _remove_impulses, smooth_raster
from tests.images.samples import COLORS, TRUTH, read_pixels

FRAMES = np.stack([TRUTH, 2 - TRUTH, TRUTH[::-1]])


def make_ball(size=40, radius=12):
    return (np.square(np.indices((size,) * 3) - (size - 1) / 2).sum(0) < radius**2).astype(int)


@pytest.mark.parametrize("channel_axis", [0, 1, -2, 3])
def test_channel_axis_gives_the_same_labels_and_keeps_the_layout(channel_axis):
    bands = np.arange(21, dtype=np.int16).reshape(3, 7) * 100
    volume = np.moveaxis(bands[FRAMES], -1, channel_axis)
    result = segment_image(volume, 3, channel_axis=channel_axis)
    assert np.array_equal(result.labels, FRAMES)
    assert np.array_equal(result.image, volume)
    assert np.array_equal(result.predict(volume).labels, FRAMES)


def test_channel_axis_none_makes_every_axis_spatial():
    result = segment_image(FRAMES.T, 3, channel_axis=None)
    assert np.array_equal(result.labels, FRAMES.T)
    assert np.array_equal(result.image, FRAMES.T)


def test_smoothing_recovers_a_noisy_ball_better_than_plane_by_plane():
    ball = make_ball()
    noisy = ball + np.random.default_rng(0).normal(0, 0.5, ball.shape)
    error_rate = np.mean(segment_image(noisy, 2, channel_axis=None, smooth=True).labels != ball)
    planes = np.stack([smooth_raster(create_raster(plane, ""), 1).pixels[..., 0] for plane in noisy])
    assert error_rate < 0.005
    assert error_rate < np.mean(segment_image(planes, 2, channel_axis=None).labels != ball) / 1.5


@pytest.mark.parametrize("shape", [(6, 7), (4, 5, 6), (3, 3, 4, 5)])
def test_impulse_filter_matches_sorted_neighbors(shape):
    image = np.random.default_rng(0).normal(size=shape)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "reflect"), (3,) * len(shape))
    neighbors = np.sort(np.delete(windows.reshape(*shape, -1), 3 ** len(shape) // 2, -1))
    expected = image.clip(neighbors[..., 1], neighbors[..., -2])
    assert np.array_equal(_remove_impulses(image, np.ones(shape, bool)), expected)


@pytest.mark.parametrize(("shape", "spacing"), [((9, 11), (1, 1)), ((5, 6, 7), (3, 1, 1))])
def test_total_variation_matches_numpy_oracle(shape, spacing):
    noisy = np.random.default_rng(0).normal(size=(2, *shape))
    scales, axes = 1 / np.array(spacing), range(1, len(shape) + 1)
    primal, extrapolated, dual, step = noisy, noisy, np.zeros((len(shape), *noisy.shape)), 1.0
    for _ in range(20):
        gradient = [
            np.diff(extrapolated, axis=a, append=extrapolated.take([-1], a)) * scales[a - 1] for a in axes
        ]
        dual = dual + np.array(gradient) / (4 * (scales**2).sum() * step)
        dual /= np.maximum(np.sqrt((dual**2).sum((0, 1))), 1)
        divergence = sum(np.diff(dual[a - 1], axis=a, prepend=0) * scales[a - 1] for a in axes)
        change, momentum = step / (1 + step) * (noisy + divergence - primal), (1 + step) ** -0.5
        primal, extrapolated, step = primal + change, primal + change * (1 + momentum), step * momentum
    actual = _minimize_total_variation(list(noisy), np.ones(shape, bool), spacing, 1.0)
    np.testing.assert_allclose(actual, primal, atol=1e-5)


@pytest.mark.parametrize("source", ["a.gif", "a.png", "a.webp"])
@pytest.mark.parametrize("output", ["out.gif", "out.png", "out.webp"])
@pytest.mark.parametrize("is_transparent", [False, True])
def test_every_frame_of_an_animation_is_kept(source, output, is_transparent):
    rgba = np.column_stack([COLORS, [255] * 3]).astype(np.uint8)
    rgba[2] *= not is_transparent
    first, *others = map(Image.fromarray, rgba[FRAMES])
    disposal = {"disposal": 2} if source == "a.gif" else {"lossless": True}
    first.save(source, save_all=True, append_images=others, duration=[50, 120, 300], loop=2, **disposal)
    result = segment_image(source, 3 - is_transparent)
    assert np.array_equal(result.labels, np.where(rgba[FRAMES, 3], FRAMES, -1))
    result.save(output)
    with Image.open(output) as image:
        frames = [(np.asarray(f.convert("RGBA")), f.info["duration"]) for f in ImageSequence.Iterator(image)]
        assert image.info["loop"] == 2
    assert np.array_equal([pixels * (pixels[..., 3:] > 0) for pixels, _ in frames], rgba[FRAMES])
    assert [duration for _, duration in frames] == [50, 120, 300]


@pytest.mark.parametrize("is_masked", [False, True])
def test_gif_keeps_frames_that_segmentation_makes_equal(is_masked):
    labels = np.stack([TRUTH, TRUTH, TRUTH, TRUTH])
    labels[2:, 5:9, 20:30] = 0
    first, *others = map(Image.fromarray, COLORS[labels] + np.uint8([0, 1, 0, 1])[:, None, None, None])
    first.save("a.gif", save_all=True, append_images=others, duration=[20, 30, 40, 50])
    mask = np.indices(TRUTH.shape)[0] >= is_masked
    result = segment_image("a.gif", 3, mask=mask, fuzzy=True)
    result.save("out.gif")
    with Image.open("out.gif") as image:
        frames = [(np.asarray(f.convert("RGBA")), f.info["duration"]) for f in ImageSequence.Iterator(image)]
        assert "loop" not in image.info
    pixels, durations = map(np.array, zip(*frames, strict=True))
    assert durations.tolist() == [20, 30, 40, 50]
    assert np.array_equal(pixels[:, mask, :3], result.image[:, mask])
    assert (pixels[..., 3] == mask * 255).all()
    with Image.open(result.save_memberships("map.gif")[0]) as image:
        maps = [np.asarray(frame.convert("L")) for frame in ImageSequence.Iterator(image)]
    assert np.array_equal(maps, np.rint(result.memberships[..., 0] * 255))
    assert result.report().startswith("4 planes of 48 x 32 pixels in 3 ")


def test_labels_of_an_animation_need_tiff():
    first, *others = map(Image.fromarray, COLORS[FRAMES])
    first.save("a.gif", save_all=True, append_images=others)
    result = segment_image("a.gif", 3)
    with pytest.raises(InputError, match=r"\.tif"):
        result.save_labels("labels.png")
    result.save_labels("labels.tif")
    assert np.array_equal(tifffile.imread("labels.tif"), FRAMES + 1)
    result.save("out.gif")
    assert np.array_equal(read_pixels("out.gif", "RGB"), COLORS[TRUTH])
    with Image.open("a.gif") as image, pytest.warns(UserWarning, match="Only frame 1"):
        assert np.array_equal(segment_image(image, 3).labels, TRUTH)


def test_time_frames_are_smoothed_separately():
    frames = np.zeros((3, 20, 20), np.uint8)
    frames[1] = 10
    frames = frames + np.random.default_rng(0).integers(0, 6, frames.shape, np.uint8)
    tifffile.imwrite("a.tif", frames, imagej=True, metadata={"axes": "TYX"})
    result = segment_image("a.tif", 2, smooth=True)
    np.testing.assert_allclose(result.palette.ravel(), [2.5, 12.5], atol=0.5)
    assert [row["pixels"] for row in result.measure()] == [400, 0, 0, 400, 400, 0]


def test_time_axis_after_depth_still_indexes_volumes():
    stack = np.uint8(np.stack([FRAMES] * 2, 1))
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite("a.ome.tif", stack, photometric="minisblack", metadata={"axes": "ZTYX", **sizes})
    result = segment_image("a.ome.tif", 3)
    assert np.array_equal(result.labels, [FRAMES] * 2)
    rows = [(row["frame"], row["area"], row["area_unit"]) for row in result.measure()[::3]]
    assert rows == [(frame, (FRAMES == 0).sum() / 2, "µm^3") for frame in (1, 2)]


@pytest.mark.parametrize("options", [{"photometric": "rgb", "planarconfig": "separate"}, {"imagej": True}])
def test_channel_axis_none_reads_planar_channels_as_a_volume(options):
    volume = np.uint8([*FRAMES, TRUTH])
    tifffile.imwrite("a.tif", volume, **options)
    result = segment_image("a.tif", 3, channel_axis=None)
    assert np.array_equal(result.labels, volume)
    result.save("out.tif")
    assert np.array_equal(segment_image("out.tif", 3).labels, volume)


def test_axes_before_the_last_three_index_frames():
    result = segment_image(np.stack([FRAMES] * 2), 3, channel_axis=None, smooth=True)
    assert [(row["frame"], row["components"]) for row in result.measure()[::3]] == [(1, 1), (2, 1)]


def test_narrow_volume_is_saved_as_a_volume():
    segment_image(FRAMES.T, 3, channel_axis=None).save("out.tif")
    assert np.array_equal(segment_image("out.tif", 3).labels, FRAMES.T)
