"""Initialization, the search for a better optimum, numbering, cosine and batches."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from cumulo import ChosenRows, InputError, KMeans, Partition, history
from cumulo.kmeans.coreset import build_coreset
from cumulo.storage.sources import to_rows
from tests import oracle
from tests.chunked_rows import ChunkedRows
from tests.kmeans.test_guarantees import make_groups

CEREALS = pd.read_csv(Path(__file__).parents[2] / "examples/data/cereals.csv")
NUTRIENTS = CEREALS.select_dtypes("number").drop(columns="clase")
GRID = 8 * np.indices((5, 5)).reshape(2, -1).T


def test_four_points_match_the_worked_example():
    X = np.array([[1, 3], [1.5, 3.2], [1.3, 2.8], [3, 1]])
    start = Partition([0, 1, 1, 1])
    np.testing.assert_allclose(history(X, 2, init=start).centers[0], [[1, 3], [1.9333, 2.3333]], atol=1e-4)
    model = KMeans(2, init=start).fit(X)
    assert model.labels_.tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(model.cluster_centers_, [[1.2667, 3], [3, 1]], atol=1e-4)
    assert model.inertia_ == pytest.approx(0.206667, abs=1e-6)


@pytest.mark.parametrize("init", ["first", ChosenRows(range(6))])
def test_cereals_from_first_rows_match_minitab(init):
    model = KMeans(6, init=init).fit(NUTRIENTS)
    np.testing.assert_array_equal(model.labels_ + 1, CEREALS["clase"])
    assert model.inertia_ == pytest.approx(97.8333, abs=1e-4)
    assert KMeans(6, init=init, effort=1, random_state=0).fit(NUTRIENTS).inertia_ == pytest.approx(37)


@pytest.mark.parametrize(
    ("k", "best"), list(enumerate([4643.4, 845.944444, 252.375, 124.357143, 37, 10.25], 2))
)
def test_default_fit_finds_cereals_optima(k, best):
    X = NUTRIENTS.to_numpy(float)
    assert [KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(20)] == pytest.approx([best] * 20)


@pytest.mark.parametrize("size", [20, 1000])
@pytest.mark.parametrize("init", ["k-means++", "random", "uniform", "partition"])
def test_every_seed_finds_the_grid_with_equal_labels(size, init):
    X, true_labels = make_groups(GRID, size, 1)
    fits = [KMeans(25, init=init, tol=0, random_state=seed).fit(X) for seed in range(10)]
    assert adjusted_rand_score(fits[0].labels_, true_labels) > 0.995
    assert (np.diff(fits[0].cluster_weights_) <= 0).all()
    for fit in fits:
        np.testing.assert_array_equal(fit.labels_, fits[0].labels_)


def test_equal_sizes_are_ordered_by_center():
    X = np.repeat([[1.0, 5, 0], [1, 2, 7], [0, 9, 9], [1, 2, 3]], 3, 0)
    assert KMeans(4).fit(X).cluster_centers_.tolist() == [[0, 9, 9], [1, 2, 3], [1, 2, 7], [1, 5, 0]]


@pytest.mark.parametrize("common", [5000, 300_000])
@pytest.mark.parametrize("d", [1, 3])
def test_rare_group_gets_its_own_cluster(common, d):
    X = make_groups([[0] * d, [1000] * d], [common, 5], 1)[0]
    for seed in range(3):
        assert KMeans(2, random_state=seed).fit(X).cluster_weights_.tolist() == [common, 5]


def test_coreset_estimates_weight_and_inertia():
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(50_000, 3)), rng.integers(0, 4, 50_000)
    sample = build_coreset(to_rows(X, weights), 10, 3000, rng)
    assert len(sample.values) <= 3001
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.03)
    inertia = oracle.compute_inertia(sample.values, X[:10], sample.weights)
    assert inertia == pytest.approx(oracle.compute_inertia(X, X[:10], weights), rel=0.03)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("block_size", [7, 1999])
def test_coreset_is_independent_of_blocks(is_weighted, block_size):
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(5000, 3)), rng.integers(0, 4, 5000) if is_weighted else None
    chunked, expected = (
        build_coreset(rows, 5, 300, np.random.default_rng(1))
        for rows in (ChunkedRows(X, weights, size=block_size), to_rows(X, weights))
    )
    np.testing.assert_array_equal(chunked.values, expected.values)
    np.testing.assert_allclose(chunked.weights, expected.weights)


@pytest.mark.parametrize("n", [2000, 9000])
def test_effort_and_restarts_lower_the_inertia(n):
    X = np.random.default_rng(0).random((n, 20))
    plain, restarted, searched = (
        np.mean([KMeans(30, random_state=seed, **options).fit(X).inertia_ for seed in range(3)])
        for options in ({"effort": 0}, {"effort": 0, "n_init": 4}, {})
    )
    assert searched < restarted < plain


def test_default_fit_is_near_best_known_inertia(data):
    best = json.loads((data / "quality/best_known.json").read_text())
    excess = [
        KMeans(int(k), random_state=0).fit(np.load(data / f"quality/{name}.npy")).inertia_ / entry["sse"] - 1
        for name in best
        for k, entry in best[name].items()
    ]
    assert np.mean(excess) < 0.001
    assert max(excess) < 0.025


@pytest.mark.parametrize(
    "init",
    [ChosenRows([0, 9]), ChosenRows([0]), Partition([0, 0, 0]), Partition([0, 1]), Partition([0, 1, 2])],
)
def test_invalid_init_raises(init):
    with pytest.raises(InputError, match="start"):
        KMeans(2, init=init).fit(np.eye(3))


@pytest.mark.parametrize("effort", [0, 1])
def test_cosine_ignores_length(effort):
    directions, true_labels = make_groups(np.eye(8)[:4], [80, 60, 40, 20], 0.05)
    X = directions * 10.0 ** np.random.default_rng(0).uniform(-200, 200, (200, 1))
    model = KMeans(4, metric="cosine", effort=effort, tol=0, random_state=0).fit(X)
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    sums = oracle.compute_sums(unit, true_labels, 4)[0]
    np.testing.assert_array_equal(model.predict(X), true_labels)
    np.testing.assert_allclose(model.cluster_centers_, sums / np.linalg.norm(sums, axis=1, keepdims=True))
    assert model.inertia_ == pytest.approx(2 * (1 - (unit @ model.cluster_centers_.T).max(1)).sum())


def test_cosine_with_rows_of_zeros_and_rows_that_cancel():
    X = np.array([[1.0, 0], [-1, 0], [0, 0], [0, 2], [0, 3]])
    for k in (1, 2, 3):
        model = KMeans(k, metric="cosine", random_state=0).fit(X[: 2 + k])
        assert model.converged_
        assert np.isfinite(model.cluster_centers_).all()


def test_partial_fit_keeps_running_means():
    X, true_labels = make_groups([[0, 0], [20, 0], [0, 20]], 300, 1)
    order = np.random.default_rng(0).permutation(900)
    model = KMeans(3, init=[[0, 0], [20, 0], [0, 20]])
    for batch in np.split(order, [50, 51, 400]):
        model.partial_fit(X[batch])
        np.testing.assert_array_equal(model.labels_, true_labels[batch])
    np.testing.assert_allclose(model.cluster_centers_, X.reshape(3, 300, 2).mean(1), atol=1e-12)
    assert model.cluster_weights_.tolist() == [300] * 3
