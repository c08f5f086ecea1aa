"""The integer screen's error bound, and when the engine chooses that screen."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulo import KMeans
from cumulo.blocks.dense import labellers
from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dense.transform import TransformedRows
from cumulo.kernels.cpu.quantization import ERROR, NORM, SCALE
from cumulo.kernels.jit.target import DOT_PRODUCT, HAS_FLOAT16
from cumulo.kernels.jit.threads import use_threads
from cumulo.kernels.jit.tiles import ROW_BIAS
from tests import oracle

requires_byte_instructions = pytest.mark.skipif(DOT_PRODUCT == "portable", reason="float32 is as fast")


def generate_embeddings(row_count, column_count):
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((300, column_count), np.float32)
    return topics[rng.integers(300, size=row_count)] + rng.standard_normal(
        (row_count, column_count), np.float32
    )


@given(
    d=st.integers(32, 200),
    exponent=st.integers(-30, 30),
    tail=st.sampled_from([0.3, 1, 100]),
    seed=st.integers(0, 2**32),
)
def test_error_and_norm_bound_the_rounding_of_each_row(d, exponent, tail, seed):
    X = np.random.default_rng(seed).standard_t(tail, (40, d)) * 10.0**exponent
    words, _, transform, terms = TransformedRows(DenseBlock(X).source, 0).get_screen(is_quantized=True)
    integers = (words.view(np.uint8) - np.uint8(ROW_BIAS)).view(np.int8)
    rows, rounded = (
        (X - transform.origin) * transform.scale,
        integers[:, :d] * terms[:, SCALE, None].astype(float),
    )
    assert not integers[:, d:].any()
    assert (np.linalg.norm(rows - rounded, axis=1) <= terms[:, ERROR]).all()
    assert (np.linalg.norm([rows, rounded], axis=2) <= terms[:, NORM]).all()


@requires_byte_instructions
@pytest.mark.parametrize(("first_column_scale", "expected"), [(1, True), (1e3, False)])
def test_integer_screen_is_chosen_unless_a_huge_column_makes_it_loose(first_column_scale, expected):
    X = generate_embeddings(8000, 256)
    X[:, 0] *= first_column_scale
    rows = TransformedRows(DenseBlock(X).source, 0)
    assert labellers.should_quantize(rows, X[:400], is_iterative=True) == expected


@requires_byte_instructions
def test_fit_switches_to_float32_when_later_centers_make_the_screen_loose():
    X = generate_embeddings(6000, 128)
    block, centers = DenseBlock(X), X[:256].astype(np.float64)
    block.compute_cluster_stats(centers)
    assert block.cache._labeller._is_quantized
    for factor in 1e-3, -1e-3, 2e-3:  # nearly equal centres far from the origin
        labels = block.compute_labels(centers * factor + 5)
    assert not block.cache._labeller._is_quantized
    np.testing.assert_array_equal(labels[:300], oracle.compute_labels(X[:300], centers * factor + 5))


@pytest.mark.skipif(not HAS_FLOAT16, reason="float16 is converted")
@pytest.mark.parametrize(
    ("metric", "first_column_scale"), [("euclidean", 1), ("cosine", 1), ("euclidean", 1e3)]
)
def test_float16_fit_and_predict_allocate_no_wide_copy(metric, first_column_scale):
    X = generate_embeddings(60_000, 128).astype(np.float16)
    X[:, 0] *= first_column_scale
    model = KMeans(40, init=X[:40], max_iter=2, metric=metric)
    with use_threads(2):
        model.fit(X).predict(X)  # compiles
        tracemalloc.start()
        labels = model.fit(X).predict(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 1.2 * X.nbytes
    np.testing.assert_array_equal(labels, model.labels_)
