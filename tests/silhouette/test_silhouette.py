import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics

from cumulo import InputError, silhouette_samples, silhouette_score
from cumulo.blocks.dense.block import DenseBlock
from cumulo.kernels.jit.threads import use_threads
from cumulo.silhouette.scores import estimate_silhouette, sample_silhouettes

METRICS = ["euclidean", "sqeuclidean", "cosine"]


def compute_naive_silhouettes(X, labels, metric="euclidean"):
    distances, scores = cdist(X, X, metric), np.zeros(len(X))
    for row, label in enumerate(labels):
        if (size := np.sum(labels == label)) > 1:
            own = distances[row, labels == label].sum() / (size - 1)
            other = min(distances[row, labels == name].mean() for name in set(labels) - {label})
            scores[row] = (other - own) / max(own, other) if own or other else 0
    return scores


def make_groups(sizes, d=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(labels), d)) + 2 * rng.normal(size=(len(sizes), d))[labels], labels


def test_three_points():
    assert silhouette_samples([[0], [2], [10]], [0, 0, 5]) == pytest.approx([0.8, 0.75, 0])


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 120), min_size=1, max_size=6),
    st.integers(2, 40),
    st.sampled_from(METRICS),
    st.integers(0, 99),
)
def test_silhouettes_match_naive_oracle(sizes, d, metric, seed):
    X, labels = make_groups([2, *sizes], d, seed)
    assert silhouette_samples(X, labels, metric=metric) == pytest.approx(
        compute_naive_silhouettes(X, labels, metric), abs=1e-9
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("sizes", "d"), [([256, 512, 1, 300], 2), ([3] * 200, 5), ([70, 90], 1500)])
def test_equals_scikit_learn_across_chunks(sizes, d, metric):
    X, labels = make_groups(sizes, d)
    X[:3] = 0
    expected = metrics.silhouette_samples(X, labels, metric=metric)
    assert silhouette_samples(X, labels, metric=metric) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("lanes", [4, 8])
def test_other_vector_widths(lanes):
    script = (
        "import numpy as np; from cumulo.blocks.dense import block as dense;"
        "from cumulo.silhouette import passes; r = np.random.default_rng(0);"
        "block = dense.DenseBlock(r.random((601, 5)));"
        "print(passes.sum_pair_distances(block, r.integers(7, size=601), 7)[0].sum())"
    )
    environment = os.environ | {"CUMULO_LANES": str(lanes), "NUMBA_BOUNDSCHECK": "1"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    rng = np.random.default_rng(0)
    X, labels = rng.random((601, 5)), rng.integers(7, size=601)
    assert float(process.stdout) == pytest.approx(cdist(X, X)[labels == labels[:, None]].sum(), rel=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_large_offset_keeps_precision(metric):
    labels = np.arange(300) % 3
    X = 1.7e9 + 10 * labels[:, None] + np.random.default_rng(0).normal(0, 0.5, (300, 1))
    assert silhouette_samples(X, labels, metric=metric) == pytest.approx(
        compute_naive_silhouettes(X - 1.7e9, labels, metric), abs=1e-7
    )
    assert silhouette_score(X, labels) == pytest.approx(0.94, abs=0.01)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "dtype"), [(1e200, "f8"), (1e-200, "f8"), (1e30, "f4"), (1e-30, "f4")])
def test_silhouettes_are_scale_invariant(scale, dtype, metric):
    X, labels = make_groups([30, 40])
    scaled = (X * scale).astype(dtype)
    assert silhouette_samples(scaled, labels, metric=metric) == pytest.approx(
        compute_naive_silhouettes(X, labels, metric), abs=1e-5
    )


@pytest.mark.parametrize("metric", METRICS)
def test_weights_equal_repeated_rows(metric):
    X, labels = make_groups([150, 200, 1, 4])
    weights = np.random.default_rng(1).integers(0, 4, len(X))
    weights[labels == 2], weights[labels == 3] = 3, 0
    expected = compute_naive_silhouettes(X.repeat(weights, 0), labels.repeat(weights), metric)
    scores = silhouette_samples(X, labels, metric=metric, sample_weight=weights)
    assert scores.repeat(weights) == pytest.approx(expected, abs=1e-9)
    assert silhouette_score(X, labels, metric=metric, sample_weight=weights) == pytest.approx(expected.mean())


def test_equal_fractional_weights_equal_no_weights():
    X, labels = make_groups([20, 30, 1])
    assert silhouette_samples(X, labels, sample_weight=np.full(51, 1 / 51)) == pytest.approx(
        compute_naive_silhouettes(X, labels)
    )


@pytest.mark.parametrize("metric", METRICS)
def test_equal_rows_in_two_clusters_score_zero(metric):
    assert not silhouette_samples(np.full((10, 3), 0.1), [0] * 3 + [1] * 7, metric=metric).any()


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_equals_dense(metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 200)) * (rng.random((120, 200)) < 0.03)
    X[:, 0] = rng.normal(size=120) + (0 if metric == "cosine" else 1e7)
    X[1], labels = X[0], np.arange(120) // 30
    scores = silhouette_samples(sparse.csr_array(X), labels, metric=metric)
    assert scores == pytest.approx(compute_naive_silhouettes(X, labels, metric), abs=1e-7)


def test_frames_and_text_labels():
    X, labels = make_groups([20, 30, 10])
    names = pd.Series(np.array(["b", "a", "c"])[labels])
    assert silhouette_score(pd.DataFrame(X), names) == pytest.approx(
        compute_naive_silhouettes(X, labels).mean()
    )


def test_result_is_independent_of_thread_count():
    X, labels = make_groups([900, 1500, 600])
    with use_threads(1):
        single_threaded = silhouette_samples(X, labels)
    with use_threads(3):
        assert np.array_equal(silhouette_samples(X, labels), single_threaded)


def test_memory_is_linear_even_with_many_clusters():
    X, labels = make_groups([2] * 2000)
    silhouette_score(X[:50], labels[:50] % 2)
    tracemalloc.start()
    silhouette_score(X, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(X)


def test_a_sample_represents_the_small_cluster():
    X, labels = make_groups([2000, 3])
    rows, scores = sample_silhouettes(X, labels, 100, np.random.default_rng(0))
    assert np.bincount(labels[rows]).tolist() == [100, 3]
    assert scores == pytest.approx(silhouette_samples(X, labels)[rows])
    estimate = silhouette_score(X, labels, sample_size=100, random_state=np.random.RandomState(0))
    assert estimate == pytest.approx(silhouette_score(X, labels), abs=0.06)


def test_random_state_none_uses_the_global_state_and_invalid_is_rejected():
    X, labels = make_groups([300, 300])
    scores = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        scores.append(silhouette_score(X, labels, sample_size=50))
    assert scores[0] == scores[1]
    with pytest.raises(InputError, match="random_state"):
        silhouette_score(X, labels, sample_size=50, random_state="0")


@pytest.mark.parametrize("weighted", [False, True])
def test_standard_error_is_calibrated(weighted):
    X, labels = make_groups([15_000, 7000, 200])
    weights = np.random.default_rng(1).lognormal(size=len(X)) if weighted else None
    exact, block = silhouette_score(X, labels, sample_weight=weights), DenseBlock(X, weights)
    values, errors = np.array(
        [estimate_silhouette(block, labels, 200, np.random.default_rng(s)) for s in range(40)]
    ).T
    assert 0.7 < np.sqrt(np.mean(((values - exact) / errors) ** 2)) < 1.35


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 0, 0, 0], {}, "Number of labels is 1"),
        ([0, 1, 2, 3], {}, "Number of labels is 4"),
        ([0, 0, 1, 1], {"sample_weight": [1, 1, 0, 0]}, "Number of labels is 1"),
        ([0, 1, 1], {}, "4 rows"),
        ([0, 1, np.nan, 1], {}, r"labels\[2\] is missing"),
        (["a", None, "b", "b"], {}, "missing values"),
        ([0, 0, 1, 1], {"metric": "manhattan"}, "sqeuclidean"),
        ([0, 0, 1, 1], {"sample_size": 0}, "sample_size"),
        ([0, 0, 1, 1], {"sample_weight": [1, -1, 1, 1]}, "weight"),
    ],
)
def test_invalid_input_is_rejected(labels, options, message):
    with pytest.raises(InputError, match=message):
        silhouette_score([[0], [1], [5], [7]], labels, **options)


@pytest.mark.parametrize("metric", METRICS)
def test_nan_error_names_row(metric):
    X, labels = make_groups([20, 20])
    X[7, 2] = np.nan
    with pytest.raises(InputError, match="row 7"):
        silhouette_score(X, labels, metric=metric)


def test_masked_values_are_rejected():
    with pytest.raises(InputError, match="masked"):
        silhouette_score(np.ma.masked_equal(np.eye(3), 1), [0, 0, 1])
