import numpy as np
import pytest

from cumulo import InputError, choose_k, plots
from cumulo.plots.curves import CURVES
from tests.plots.artists import get_points, get_texts, make_blobs


@pytest.fixture(scope="module")
def choice():
    return choose_k(make_blobs(90, 2, 3)[0], range(1, 7), random_state=0)


@pytest.mark.parametrize("name", CURVES)
def test_criterion_draws_values_recommendation_and_pick(choice, name):
    ax = plots.criterion(choice, name)
    np.testing.assert_array_equal(
        get_points(ax, "curve").T, [choice.table["k"], choice.table[CURVES[name][0]]]
    )
    assert get_points(ax, "choice")[0, 0] == choice.k == 3
    assert get_points(ax, "pick")[0, 0] == choice.picks[name]
    assert get_texts(ax) == ["k = 3"]


def test_unknown_criterion_error_lists_criteria(choice):
    with pytest.raises(InputError, match="elbow, silhouette"):
        plots.criterion(choice, "knee")


def test_silhouettes_are_sorted_within_clusters():
    ax = plots.silhouettes([0.2, -0.4, 0.8, 0.6], [0, 5, 0, 0])
    assert [band.get_data().values.tolist() for band in ax.patches] == [[0.8, 0.6, 0.2], [-0.4]]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["1", "6"]
    assert get_points(ax, "mean")[0, 0] == pytest.approx(0.3)
    assert ax.get_xlim()[0] < -0.4


def test_sampled_silhouettes_use_true_sizes():
    ax = plots.silhouettes([1.0, 0.0], [0, 1], sizes=[900, 100])
    assert [np.ptp(band.get_data().edges) for band in ax.patches] == [900, 100]
    assert get_texts(ax) == ["mean 0.90"]


def test_profiles_are_in_standard_deviations():
    X = np.array([[0, 3.3, 100], [2, 3.3, 0], [4, np.nextafter(3.3, 4), np.nan]])
    ax = plots.profiles(X, [[4, 3.3, 0], [2, 3.3, 100]], columns=["a", "flat", "c"])
    np.testing.assert_allclose(get_points(ax, "profile")[:, 0], [1, 0, -(0.5**0.5), 0, 0, 0.5**0.5])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["a", "flat", "c"]


def test_large_profile_is_heatmap_of_most_separating_columns():
    X, _, centers = make_blobs(100, 40, 12)
    centers[:, :10] = 0
    ax = plots.profiles(X, centers)
    assert ax.images[0].get_array().shape == (30, 12)
    assert ax.get_yticklabels()[0].get_text() == "Column 11"
    assert "30 of 40" in get_texts(ax)[0]
