import numpy as np
import pandas as pd
import pytest

from cumulo import DiscriminantAnalysis, InputError, plots
from cumulo.plots import discriminant
from tests.plots.artists import find_artists, get_legend_texts, get_points, get_texts, make_blobs, sort_rows


def fit_and_plot(X, y, *arguments, **options):
    model = DiscriminantAnalysis(*arguments, **options).fit(X, y)
    return model, plots.boundaries(X, y, model)


def compute_margin(model, positions):
    """The probability of the likeliest group, minus that of the next."""
    return np.diff(np.sort(model.predict_proba(positions))[:, -2:])


def test_one_column_has_a_threshold():
    _, ax = fit_and_plot(np.array([[2, 2.01, 1.99, 3, 2.99, 3.01]]).T, list("aaabbb"))
    assert get_points(ax, "boundary")[:, 0] == pytest.approx(2.5)
    assert get_texts(ax) == ["2.5000"]


def test_a_narrow_group_inside_a_wide_one_has_two_thresholds():
    X = np.array([[-1000, 30, 1000, 7, 7.001, 7.002]]).T
    _, ax = fit_and_plot(X, list("aaabbb"), "quadratic")
    low, high = np.unique(get_points(ax, "boundary")[:, 0])
    assert 6.99 < low < 7 < 7.002 < high < 7.01


def test_salmon_plot_has_boundary_and_seven_errors(examples):
    table = pd.read_csv(examples / "salmon.csv")
    X = table[["Freshwater", "Marine"]]
    _, ax = fit_and_plot(X, table["Origin"])
    np.testing.assert_allclose(get_points(ax, "boundary") @ [-0.12839, 0.05194], 5.5412, atol=0.005)
    np.testing.assert_array_equal(get_points(ax, "rings"), X.iloc[[0, 1, 11, 12, 29, 31, 70]])
    assert get_legend_texts(ax) == ["Alaska", "Canada", "Misclassified (7)"]
    assert ax.get_xlabel() == "Freshwater"


@pytest.mark.parametrize("method", ["linear", "quadratic"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_the_two_likeliest_groups_tie_along_each_curve(method, offset):
    X, y, _ = make_blobs(80, 2, 4)
    model, ax = fit_and_plot(X + offset, y, method)
    assert len(find_artists(ax, "boundary")) >= 3
    assert np.quantile(compute_margin(model, get_points(ax, "boundary")), 0.98) < 0.01


@pytest.mark.parametrize(
    ("method", "shape"), [("linear", "Poly3DCollection"), ("quadratic", "Line3DCollection")]
)
def test_two_likeliest_groups_tie_on_surfaces(method, shape, monkeypatch):
    drawn, original = [], getattr(discriminant, shape)
    monkeypatch.setattr(
        discriminant, shape, lambda parts, **properties: drawn.extend(parts) or original(parts, **properties)
    )
    X, y, _ = make_blobs(90, 3, 3)
    model, ax = fit_and_plot(X, y, method)
    ax.figure.canvas.draw()
    assert np.quantile(compute_margin(model, np.concatenate(drawn)), 0.95) < (
        1e-6 if method == "linear" else 0.05
    )


def test_canonical_variates_keep_the_linear_rule():
    X, y, _ = make_blobs(200, 5, 2)
    X += np.random.default_rng(1).normal(size=X.shape) * 9
    model, ax = fit_and_plot(X, y, priors=[0.8, 0.2])
    variate = (
        X - model.model_.compute_canonical_axes(model.model_.sizes)[0]
    ) @ model.model_.compute_canonical_axes(model.model_.sizes)[1][:, 0]
    np.testing.assert_array_equal(variate > get_points(ax, "boundary")[0, 0], model.predict(X) == 1)
    np.testing.assert_allclose(
        sort_rows(get_points(ax, "rings"))[:, 0], np.sort(variate[model.predict(X) != y])
    )


@pytest.mark.parametrize(("method", "groups"), [("quadratic", 3), ("linear", 4)])
def test_no_boundary_is_drawn_where_it_would_mislead(method, groups):
    _, ax = fit_and_plot(*make_blobs(80, 5, groups)[:2], method)
    assert not find_artists(ax, "boundary")
    assert get_texts(ax)[0].startswith("No boundaries")


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_group_with_a_prior_of_zero_has_no_region(d, recwarn):
    _, ax = fit_and_plot(*make_blobs(60, d, 3)[:2], priors=[0.5, 0, 0.5])
    assert len(find_artists(ax, "boundary")) == 1
    assert not recwarn.list


def test_invalid_input_errors_name_the_cause():
    X, y, _ = make_blobs(20, 2, 2)
    with pytest.raises(InputError, match="fitted"):
        plots.boundaries(X, y, DiscriminantAnalysis())
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(InputError, match="in this order: a, b"):
        plots.boundaries(frame[["b", "a"]], y, DiscriminantAnalysis().fit(frame, y))
    with pytest.raises(InputError, match="group 2"):
        plots.boundaries(X, y + 1, DiscriminantAnalysis().fit(X, y))
