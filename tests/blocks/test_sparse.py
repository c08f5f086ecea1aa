import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cumulo import InputError, KMeans
from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.sparse import SparseBlock
from cumulo.estimators import base
from cumulo.kernels.jit import threads
from tests import oracle


def make_sparse_array(seed, n=300, d=60, density=0.1):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < density)


def assert_matches_oracle(dense, centers):
    block, expected = SparseBlock(sparse.csr_array(dense)), oracle.compute_squared_distances(dense, centers)
    labels, squared_distances = block.find_nearest(centers)
    assert labels.dtype == np.int32
    assert np.array_equal(labels, expected.argmin(1))
    assert np.array_equal(block.compute_labels(centers), labels)
    np.testing.assert_allclose(squared_distances, expected.min(1), rtol=1e-11)
    np.testing.assert_allclose(block.compute_squared_distances(centers), expected, rtol=1e-11)


@given(
    st.integers(0, 2**32),
    st.integers(1, 70),
    st.integers(1, 40),
    st.sampled_from([0.0, 0.03, 0.3, 1.0]),
    st.sampled_from([1.0, 1e-120, 1e120, 1e-160]),
    st.sampled_from([0.0, 1e3, 1.7e9]),
)
def test_labels_and_distances_match_the_oracle(seed, d, k, density, unit, offset):
    dense = make_sparse_array(seed, 80, d, density)
    dense[:, 0] += offset
    centers = (dense[:k] + dense[-k:] * (seed % 2)) / (1 + seed % 2)
    assert_matches_oracle(dense * unit, centers * unit)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unit_rows_that_share_no_column_tie_up_to_rounding(dtype):
    dense = np.abs(make_sparse_array(0, 500, 400, 0.01))
    dense = (dense / np.maximum(np.linalg.norm(dense, axis=1, keepdims=True), 1e-9)).astype(dtype)
    assert_matches_oracle(dense, dense[dense.any(1)][:37].astype(float))


def test_exact_ties_go_to_the_lowest_index():
    dense = (make_sparse_array(1, 400, 12, 0.4) > 0).astype(float)
    assert_matches_oracle(dense, np.vstack([dense[:10], dense[:10]]))


@pytest.mark.parametrize("separation", [1e-6, 1e-8, 1e-12, 1e-16])
def test_centers_too_close_for_float32(separation):
    dense = make_sparse_array(2, density=0.5)
    assert_matches_oracle(dense, dense.mean(0) + separation * make_sparse_array(3, 9, density=1))


def test_block_methods_match_dense():
    values, weights = (
        make_sparse_array(4, density=0.05),
        np.random.default_rng(0).integers(0, 4, 300).astype(float),
    )
    values[:, 7] = 1 + np.abs(values[:, 7])
    values[5] = 0
    centers = np.vstack([values[:6], np.full(60, 1e6)])
    block, dense = SparseBlock(sparse.csr_array(values), weights), DenseBlock(values, weights)
    actual, expected = block.compute_cluster_stats(centers), dense.compute_cluster_stats(centers)
    np.testing.assert_allclose(actual.sums, expected.sums, atol=1e-12)
    np.testing.assert_allclose(actual.inertias, expected.inertias, rtol=1e-4)
    assert np.array_equal(actual.weights, expected.weights)
    assert actual.weights[-1] == 0
    assert np.array_equal(block.compute_column_range(), (values.min(0), values.max(0)))
    assert np.array_equal(block.take_rows(np.array([9, 5, 9])), values[[9, 5, 9]])
    assert block.take_rows(np.array([], int)).shape == (0, 60)
    assert block.compute_magnitude() == np.abs(values).max()
    assert np.array_equal(block.scale_rows(2.0**-900).values.toarray(), values * 2.0**-900)
    for factor in (1, 2.0**-900, 2.0**900):
        unit = block.scale_rows(factor).normalize_rows().values.toarray()
        np.testing.assert_allclose(unit, dense.normalize_rows().values, rtol=1e-14)
    assert np.array_equal(
        pickle.loads(pickle.dumps(block)).compute_labels(centers), dense.compute_labels(centers)
    )


def test_seeder_samples_by_distance_and_returns_gains():
    values, weights = make_sparse_array(5), np.random.default_rng(0).integers(0, 3, 300).astype(float)
    seeder = SparseBlock(sparse.csr_array(values), weights).create_seeder()
    weighted = oracle.compute_squared_distances(values, values) * weights
    seeder.propose_candidates(np.array([0.4]))
    first = seeder.accept_candidate(0)
    assert first == np.searchsorted(weights.cumsum(), 0.4 * weights.sum(), side="right")
    nearest = weighted[first]
    for draws in np.random.default_rng(1).random((5, 3)):
        candidates = np.searchsorted(nearest.cumsum(), draws * nearest.sum(), side="right")
        np.testing.assert_allclose(
            seeder.propose_candidates(draws), np.maximum(nearest - weighted[candidates], 0).sum(1)
        )
        assert seeder.accept_candidate(2) == candidates[2]
        nearest = np.minimum(nearest, weighted[candidates[2]])


def to_non_canonical_csr(dense):
    """Read-only CSR with int64 indices, in which every entry is split in two and columns descend."""
    canonical = sparse.csr_array(dense[:, ::-1])
    matrix = sparse.csr_array(
        (
            canonical.data.repeat(2) / 2,
            (dense.shape[1] - 1 - canonical.indices).repeat(2),
            2 * canonical.indptr,
        ),
        dense.shape,
    )
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


CONVERTERS = [
    to_non_canonical_csr,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_matrix,
    sparse.lil_array,
    sparse.dok_array,
]
CONVERTERS += [sparse.bsr_array, lambda dense: sparse.csr_array(dense.astype(np.int8))]


@pytest.mark.parametrize("convert", CONVERTERS)
def test_every_format_matches_dense_and_is_unchanged(convert, monkeypatch):
    monkeypatch.setattr(base, "_MAX_DENSIFIED_VALUES", 0)
    dense = np.rint(make_sparse_array(6) * 9)
    matrix, centers = convert(dense), make_sparse_array(7, 5, density=1) / 9
    stored = matrix.nnz
    actual, expected = (KMeans(5, init=centers).fit(X) for X in (matrix, dense))
    assert np.array_equal(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)
    assert matrix.nnz == stored
    assert np.array_equal(matrix.toarray(), dense)


def make_topics(n, d):
    rng = np.random.default_rng(0)
    topic = np.arange(n) % 4
    columns = rng.integers(0, 30, (n, 20)) + topic[:, None] * (d // 4)
    return sparse.csr_array((np.ones(n * 20), columns.ravel(), np.arange(n + 1) * 20), (n, d)), topic


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_huge_matrix_is_never_densified(metric):
    matrix, topic = make_topics(22_000, 100_000)
    KMeans(4, metric=metric, random_state=0).fit(matrix[:50])
    tracemalloc.start()
    labels = KMeans(4, metric=metric, random_state=0).fit(matrix).labels_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert len(set(zip(labels, topic, strict=True))) == len(set(labels)) == 4


def test_result_is_independent_of_thread_count():
    matrix = sparse.random_array((6000, 500), density=0.04, rng=0)
    fits = []
    for count in (1, 3):
        with threads.use_threads(count):
            fits.append(KMeans(9, max_iter=8, effort=0, random_state=0).fit(matrix))
    assert np.array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)
    assert fits[0].inertia_ == fits[1].inertia_


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_sparse_non_finite_error_matches_dense(value):
    values = make_sparse_array(8)
    values[:20], values[20, 0] = 0, value
    with pytest.raises(InputError) as dense:
        DenseBlock(values, first_row=1000).compute_magnitude()
    with pytest.raises(InputError) as actual:
        SparseBlock(sparse.csc_array(values), first_row=1000).compute_magnitude()
    assert str(actual.value) == str(dense.value)


@pytest.mark.parametrize("columns", [[7], [-1], np.array([2**32], np.int64)])
def test_out_of_range_column_index_raises(columns):
    with pytest.raises(InputError, match="malformed"):
        SparseBlock(sparse.csr_array(([1.0], columns, [0, 1]), (1, 3)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("effort", [0, 1])
def test_small_sparse_fit_equals_dense_fit(metric, effort):
    matrix = sparse.random(500, 60, 0.1, random_state=2, format="csr")
    matrix.data[:] = np.ceil(matrix.data * 3)
    model = KMeans(5, metric=metric, effort=effort, random_state=0)
    np.testing.assert_array_equal(
        model.fit(matrix).cluster_centers_, model.fit(matrix.toarray()).cluster_centers_
    )


def test_decreasing_row_pointers_raise():
    with pytest.raises(InputError, match="malformed"):
        SparseBlock(sparse.csr_array((np.ones(2), np.int32([0, 1]), np.int32([0, 9, 2])), (2, 3)))


def test_bisection_sums_match_dense():
    values, weights = make_sparse_array(9), np.random.default_rng(0).random(300)
    halves, labels = (
        make_sparse_array(10, 8, density=1).reshape(4, 2, 60) / 9,
        np.arange(300, dtype=np.int32) % 4,
    )
    actual = SparseBlock(sparse.csr_array(values), weights).sum_halves(labels, halves)
    for total, expected in zip(actual, DenseBlock(values, weights).sum_halves(labels, halves), strict=True):
        np.testing.assert_allclose(total, expected, atol=1e-12)
