import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulo import InputError, segment_image
from cumulo.images.colors import ColorTable
from cumulo.images.reading import read_raster
from cumulo.kernels.jit import threads
from cumulo.kmeans.one_column import find_optimal_centers
from tests import oracle

DARK_TO_LIGHT = np.array([[20, 20, 230], [220, 30, 30], [30, 210, 30]])


def make_stripes(sd=5.0):
    truth = np.tile(np.repeat([2, 0, 1], [30, 20, 10]), (40, 1))
    noise = np.random.default_rng(0).normal(0, sd, (*truth.shape, 3))
    return np.rint(DARK_TO_LIGHT[truth] + noise).clip(0, 255).astype(np.uint8), truth


def make_noisy_square(sigma, seed):
    truth = np.zeros((128, 128), int)
    truth[25:103, 25:103] = 1
    return 10 + 10 * truth + np.random.default_rng(seed).normal(0, sigma, truth.shape), truth


def compute_error_rate(sigma, **options):
    cases = [make_noisy_square(sigma, seed) for seed in range(5)]
    return np.mean([segment_image(image, 2, **options).labels != truth for image, truth in cases])


@given(
    st.integers(0, 2**32),
    st.sampled_from(["u1", "i1", "<u2", ">u2", "i8", "f2", "f4", "f8"]),
    st.integers(2, 5),
    st.booleans(),
    st.sampled_from([2, 100, 30_000]),
)
def test_color_table_reconstructs_the_pixels(seed, dtype, channels, alpha, levels):
    image = np.random.default_rng(seed).integers(0, levels, (23, 40, channels)).astype(dtype)[:, ::2]
    image[..., -1] = image[..., -1] % 3
    raster = read_raster(image, channel_axis=-1, alpha=alpha)
    colors = ColorTable(raster)
    opacity = raster.alpha.astype(float) / raster.alpha.max() if alpha else np.ones((23, 20))
    visible = opacity > 0
    indices = colors.expand_entries(np.arange(len(colors.values)))
    assert np.array_equal(indices == -1, ~visible)
    assert np.array_equal(colors.values[indices[visible]], raster.pixels[visible])
    np.testing.assert_allclose(colors.weights, np.bincount(indices[visible], opacity[visible]))
    if raster.pixels[0, 0].nbytes <= 3:
        assert len(colors.values) == len(np.unique(raster.pixels[visible].astype(float), axis=0))


@pytest.mark.parametrize("alpha", [False, True])
def test_color_table_merges_repeated_wide_colors(alpha):
    image = np.random.default_rng(0).integers(1, 4, (300, 200, 4)) / 3
    colors = ColorTable(read_raster(image, alpha=alpha))
    indices = colors.expand_entries(np.arange(len(colors.values)))
    assert len(colors.values) < 200
    assert np.array_equal(colors.values[indices], image[..., : 4 - alpha])
    np.testing.assert_allclose(colors.weights, np.bincount(indices.ravel(), image[..., 3].ravel() ** alpha))


def test_counts_and_smoothing_are_independent_of_thread_count():
    image = np.random.default_rng(0).integers(236, 256, (500, 700, 3), np.uint8)
    distinct, counts = np.unique(image.reshape(-1, 3) @ [1, 2**8, 2**16], return_counts=True)
    results = []
    for count in (1, 3):
        with threads.use_threads(count):
            colors = ColorTable(read_raster(image))
            results.append(segment_image(image[..., 0] / 3, 3, smooth=True))
        assert np.array_equal(colors.values @ [1, 2**8, 2**16], distinct)
        assert np.array_equal(colors.weights, counts)
    assert np.array_equal(results[0].palette, results[1].palette)


def test_segments_are_numbered_by_lightness():
    image, truth = make_stripes()
    result = segment_image(image, 3)
    assert np.array_equal(result.labels, truth)
    np.testing.assert_allclose(result.palette, [image[truth == label].mean(0) for label in range(3)])
    np.testing.assert_allclose(result.shares, [2 / 6, 1 / 6, 3 / 6])
    assert result.image.dtype == np.uint8
    assert np.array_equal(result.image, np.rint(result.palette)[truth])
    assert result.memberships is None


def test_labels_match_nearest_center_oracle():
    image = np.random.default_rng(0).integers(0, 12, (60, 50, 3), np.uint8)
    result = segment_image(image, 7)
    squared_distances = oracle.compute_squared_distances(image.reshape(-1, 3).astype(float), result.palette)
    assert np.array_equal(result.labels.ravel(), squared_distances.argmin(1))
    assert result.error == pytest.approx(squared_distances.min(1).sum())


@pytest.mark.parametrize("channels", [None, 1, 3])
def test_grey_image_gets_exact_optimum_for_any_channel_count(channels):
    grey = (np.random.default_rng(0).random((50, 60)) ** 2 * 255).astype(np.uint8)
    image = grey if channels is None else np.dstack([grey] * channels)
    result = segment_image(image, 23)
    np.testing.assert_allclose(result.palette[:, -1], find_optimal_centers(grey.ravel(), None, 23)[:, 0])
    assert result.image.shape == image.shape
    assert result.error == pytest.approx(((np.atleast_3d(image) - result.palette[result.labels]) ** 2).sum())


@pytest.mark.parametrize("options", [{}, {"smooth": True}, {"fuzzy": True}])
def test_transparent_pixels_are_excluded_and_stay_transparent(options):
    image, truth = make_stripes()
    alpha = np.full(truth.shape, 255, np.uint8)
    alpha[:15], alpha[20] = 0, 9
    other = image.copy()
    other[:15] = 255
    result, same = (segment_image(np.dstack([pixels, alpha]), 3, **options) for pixels in (image, other))
    assert np.array_equal(result.palette, same.palette)
    assert np.array_equal(result.labels, np.where(alpha > 0, truth, -1))
    assert np.array_equal(result.image[..., 3], alpha)
    assert not result.image[:15].any()


@pytest.mark.parametrize(("dtype", "channels"), [("u2", 2), ("u1", 2), ("u2", 4), ("f4", 4), ("i4", 4)])
def test_last_channel_is_data_unless_rgba(dtype, channels):
    image = np.zeros((20, 20, channels), dtype)
    image[:, :10, 0], image[:10, :, -1] = 100, 200
    result = segment_image(image, 4)
    assert np.bincount(result.labels.ravel()).tolist() == [100] * 4
    assert np.array_equal(result.image, image)
    assert (segment_image(image, 2, alpha=True).labels[10:] == -1).all()


@pytest.mark.parametrize("scale", [np.uint8(255), 1.0])
def test_four_byte_or_unit_range_channels_are_rgba(scale):
    image = np.zeros((20, 20, 4), np.uint8)
    image[:, :10, 0], image[:10, :, 3] = 1, 1
    assert (segment_image(image * scale, 2).labels[10:] == -1).all()
    assert segment_image(image * scale, 4, alpha=False).palette.shape == (4, 4)


def test_masked_array_pixels_are_excluded():
    image = np.ma.masked_invalid([[1.0, np.nan, 9.0], [1.0, 9.0, 9.0]])
    assert segment_image(image, 2).labels.tolist() == [[0, -1, 1], [0, 1, 1]]


def test_memberships_match_bezdek_formula():
    image, truth = make_stripes(25)
    result = segment_image(image, 3, fuzzy=True, m=2)
    inverse_distances = 1 / ((image[:, :, None] - result.palette) ** 2).sum(3)
    np.testing.assert_allclose(
        result.memberships, inverse_distances / inverse_distances.sum(2, keepdims=True), rtol=1e-6
    )
    assert np.array_equal(result.memberships.argmax(2), result.labels)
    assert np.mean(result.labels != truth) < 0.001


@pytest.mark.parametrize(("k", "fuzzy"), [(5, False), (5, True), ("5-8", False)])
def test_k_is_reduced_to_the_color_count(k, fuzzy):
    image, truth = make_stripes(0)
    with pytest.warns(UserWarning, match="k = 3 was used"):
        result = segment_image(image, k, fuzzy=fuzzy)
    assert np.array_equal(result.image, image)
    assert np.array_equal(result.labels, truth)


def test_auto_k_finds_the_color_groups():
    assert segment_image(make_stripes()[0], "auto").k == 3
    assert segment_image(make_stripes(0)[0], "auto").k == 3
    assert segment_image(make_noisy_square(1, 0)[0].round().astype(np.uint8), "auto").k == 2
    assert segment_image(np.zeros((5, 5)), "auto").k == 1


@pytest.mark.parametrize("fuzzy", [False, True])
def test_noisy_square_error_rates_match_reference(fuzzy):
    assert compute_error_rate(0.5, fuzzy=fuzzy) == 0
    assert compute_error_rate(2, fuzzy=fuzzy) == pytest.approx(0.007, abs=0.002)
    assert compute_error_rate(5, fuzzy=fuzzy) == pytest.approx(0.17, abs=0.015)
    assert compute_error_rate(5, fuzzy=fuzzy, smooth=True) < 0.005
    assert compute_error_rate(0.5, fuzzy=fuzzy, smooth=True) == 0


@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e30, 0), (1, 1.7e9)])
def test_smoothing_is_invariant_to_scale_and_offset(factor, offset):
    image, _ = make_noisy_square(5, 0)
    moved = segment_image(image * factor + offset, 2, smooth=True)
    assert np.array_equal(moved.labels, segment_image(image, 2, smooth=True).labels)


def test_smoothing_keeps_corners_and_lines_and_removes_impulses():
    clean = np.full((60, 60), 100, np.uint8)
    clean[10:30, 10:30], clean[45] = 200, 0
    noisy = clean.copy()
    noisy[5, 40], noisy[20, 20:22], noisy[55, 8] = 255, 0, 0
    result = segment_image(noisy, 3, smooth=True)
    assert np.array_equal(result.image, clean)


def test_smoothing_color_adds_no_halo_between_segments():
    image, truth = make_stripes(70)
    assert np.mean(segment_image(image, 3).labels != truth) > 0.02
    assert np.mean(segment_image(image, 3, smooth=True).labels != truth) < 0.002


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 2, 3), (3, 3, 4)])
def test_smoothing_accepts_tiny_images(shape):
    image = np.full(shape, 7, np.uint8)
    assert np.array_equal(segment_image(image, 1, smooth=True).image, image)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 20, 20)), {}, "channel_axis=None"),
        (np.zeros(9), {}, "shape"),
        ([np.eye(2), np.eye(3)], {}, "differ in shape"),
        (np.zeros((0, 4)), {}, "shape"),
        (np.zeros((4, 4), complex), {}, "real numbers"),
        (np.zeros((4, 4, 4)), {}, "wholly transparent"),
        (np.full((4, 4, 2), -1), {"alpha": True}, "negative"),
        (np.array([[0, 1, np.nan], [0, 1, 2]]), {}, "x = 2, y = 0"),
        (np.eye(3), {"alpha": True}, "one channel"),
        (np.eye(3), {"alpha": np.eye(3)}, "alpha must"),
        (np.eye(3), {"channel_axis": -1}, "channel_axis=-1 is invalid"),
        (np.ones((3, 3, 3)), {"channel_axis": 3}, "channel_axis=3 is invalid"),
        (np.eye(3), {"channel_axis": "last"}, "channel_axis must"),
        (np.eye(3), {"k": 0}, "k must"),
        (np.eye(3), {"mask": np.ones((3, 2))}, "mask has shape"),
        (np.eye(3), {"mask": np.zeros((3, 3))}, "Check mask"),
        (np.eye(3), {"init": [0, 1, 2]}, "init has 3 colours"),
        (np.eye(3), {"init": [[0, 1], [1, 2]]}, "init has shape"),
        (np.eye(3), {"init": ["black", "blurple"]}, "init must"),
        (np.eye(3), {"membership": "soft"}, "membership must"),
        (np.eye(3), {"k": 2.5}, "k must"),
        (np.eye(3), {"smooth": -1}, "smooth must"),
        (np.eye(3), {"m": 1.5}, "fuzzy"),
        (np.eye(3), {"m": 1, "fuzzy": True}, "m must exceed 1"),
        (np.eye(3), {"random_state": -1}, "random_state"),
    ],
)
def test_invalid_input_error_names_the_cause(image, options, message):
    with pytest.raises(InputError, match=message):
        segment_image(image, **{"k": 2} | options)


def test_smoothing_preserves_noiseless_slanted_edges():
    y, x = np.mgrid[:90, :90]
    drawing = np.uint8([40, 220])[(x + y + 5) // 21 % 2]
    assert np.array_equal(segment_image(drawing, 2, smooth=True).image, drawing)


@pytest.mark.parametrize("options", [{}, {"smooth": True}])
def test_masked_pixels_have_no_influence(options):
    image, truth = make_stripes()
    mask = np.arange(40)[:, None] + np.arange(60) > 25
    hidden = np.where(mask[..., None], image, np.nan)
    result, expected = (segment_image(x, 3, mask=mask, **options) for x in (hidden, image * 1.0))
    assert np.array_equal(result.labels, np.where(mask, truth, -1))
    assert np.array_equal(result.palette, expected.palette)
    assert np.array_equal(segment_image(np.stack([image] * 2), 3, mask=mask).labels[1], result.labels)


@pytest.mark.parametrize("fuzzy", [False, True])
@pytest.mark.parametrize(
    ("scale", "init"),
    [
        (1, [[255, 0, 0], [0, 255, 0], [0, 0, 255]]),
        (257, ["red", "#0f0", "blue"]),
        (1 / 255, ["red", "lime", "blue"]),
    ],
)
def test_segments_keep_the_order_of_init(scale, init, fuzzy):
    image, truth = make_stripes()
    result = segment_image(image * (np.uint16(scale) if scale == 257 else scale), init=init, fuzzy=fuzzy)
    assert np.array_equal(result.labels, np.array([2, 0, 1])[truth])


def test_init_determines_the_local_optimum():
    grey = np.uint8([[0, 10, 100, 200]])
    assert segment_image(grey, init=[0, 10, 150]).palette.ravel().tolist() == [0, 10, 150]
    assert segment_image(grey, 3).palette.ravel().tolist() == [5, 100, 200]


@pytest.mark.parametrize("k", [2, 11, 20])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), 1 / 255])
@pytest.mark.parametrize("channels", [1, 3])
def test_auto_k_counts_flat_colors(k, scale, channels):
    colors = (
        np.random.default_rng(0).permuted(np.tile(np.arange(k, dtype=np.uint8) * 12, (channels, 1)), axis=1).T
    )
    result = segment_image(colors[np.tile(np.arange(k).repeat(5), (20, 1))] * scale)
    assert (result.k, result.structure.structure_type) == (k, "natural")


def test_noise_is_segmented_but_not_called_natural():
    noise = np.random.default_rng(0).normal(128, 3, (30, 30)).astype(np.uint8)
    result = segment_image(noise)
    assert result.k >= 2
    assert result.as_json()["structure_type"] != "natural"
    assert segment_image(noise, "5-7").k in (5, 6, 7)
