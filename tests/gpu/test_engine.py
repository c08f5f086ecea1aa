"""What is particular to the GPU engine: its screen, pruning, exact sums and kinds of input."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.gpu.block import GpuBlock
from cumulo.core.errors import InputError
from tests import oracle


def make_blobs(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(k, d))[rng.integers(k, size=n)] * 4 + rng.normal(size=(n, d))


def compute_labels(block, centers):
    return block.to_host(block.compute_labels(block.to_device(centers)))


def compute_stats(block, centers):
    stats = block.compute_cluster_stats(block.to_device(centers))
    return [block.to_host(part) for part in (stats.sums, stats.weights, stats.inertias)]


@pytest.mark.parametrize(("d", "k"), [(1, 3), (3, 9), (5, 1), (16, 70), (100, 140), (130, 20)])
@pytest.mark.parametrize("offset", [0, 10_000])
def test_every_pass_of_a_fit_matches_the_oracle(d, k, offset):
    values = (make_blobs(400, d, k) + offset).astype(np.float32)
    block, centers = GpuBlock(values), values[:k].astype(float)
    for _ in range(4):
        sums, weights, errors = compute_stats(block, centers)
        squared_distances = oracle.compute_squared_distances(values, centers)
        labels = squared_distances.argmin(1)
        np.testing.assert_array_equal(compute_labels(block, centers), labels)
        np.testing.assert_array_equal(weights, np.bincount(labels, minlength=k))
        np.testing.assert_allclose(sums, np.eye(k)[labels].T @ values, rtol=1e-14)
        np.testing.assert_allclose(
            errors, np.bincount(labels, squared_distances.min(1), k), rtol=1e-9, atol=1e-8
        )
        centers = np.where(weights[:, None] > 0, sums / np.maximum(weights, 1)[:, None], centers)


@settings(max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    d=st.sampled_from([2, 7, 140]),
    scale=st.sampled_from([1e-30, 1.0, 1e30]),
    offset=st.sampled_from([0.0, 100.0, 1e9]),
    outlier=st.sampled_from([1.0, 1e3, 1e7, 1e20]),
    nudge=st.sampled_from([0.0, 1e-15, 1e-7, 1e-4, 1e-2]),
)
def test_rows_on_and_near_boundaries(seed, d, scale, offset, outlier, nudge):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(6, d))
    centers[0] *= outlier
    values = centers[rng.integers(6, size=(2, 100))].mean(0) + nudge * rng.normal(size=(100, d))
    values, centers = (values + offset) * scale, (centers + offset) * scale
    block = GpuBlock(values)
    for _ in range(2):
        np.testing.assert_array_equal(compute_labels(block, centers), oracle.compute_labels(values, centers))
        centers = centers + nudge * scale * rng.normal(size=centers.shape)


def test_near_ties_match_column_order_sums():
    # Shuffles of one vector are equally far from 0, but for the rounding of the sum.
    rng = np.random.default_rng(0)
    centers = rng.permuted(np.tile(rng.lognormal(size=40), (20, 1)), axis=1)
    values = np.ones((30, 40)) * rng.normal(size=(30, 1))
    expected = oracle.compute_labels(values, centers)
    assert len(set(expected)) > 3
    np.testing.assert_array_equal(compute_labels(GpuBlock(values), centers), expected)


def test_candidates_at_every_bit_of_a_mask():
    rng = np.random.default_rng(0)
    centers = np.concatenate([50 + 1e-4 * rng.normal(size=(130, 6)), np.zeros((1, 6))])
    values = np.concatenate([centers, rng.normal(size=(200, 6))])
    np.testing.assert_array_equal(compute_labels(GpuBlock(values), centers)[:131], np.arange(131))


@pytest.mark.parametrize("d", [2, 6, 20])
def test_incremental_sums_equal_fresh_exact_sums(d):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, d)) * 10.0 ** rng.integers(-30, 30, size=(200, d))
    weights = rng.lognormal(sigma=10, size=200)
    block, centers = GpuBlock(values, weights), np.concatenate([np.zeros((1, d)), values[:3]])
    compute_stats(block, values[10:14])
    found = compute_stats(block, centers)
    for moved, fresh in zip(found, compute_stats(GpuBlock(values, weights), centers), strict=True):
        np.testing.assert_array_equal(moved, fresh)
    labels, terms = oracle.compute_labels(values, centers), values * weights[:, None]
    exact = [[math.fsum(column) for column in terms[labels == label].T] for label in range(4)]
    np.testing.assert_allclose(found[0], exact, rtol=1e-15)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T.contiguous().T, lambda x: x[::2, 1::2]])
def test_tensors_are_read_in_place(dtype, layout):
    values = layout(GpuBlock(make_blobs(200, 14, 4)).matrix.start.to(dtype))
    host = values.cpu().double().numpy().copy()
    block = GpuBlock(values)
    assert block.matrix.start.data_ptr() == values.data_ptr()
    labels = block.compute_labels(block.to_device(host[:4]))
    assert labels.device == values.device
    labels = block.to_host(labels)
    np.testing.assert_array_equal(labels, oracle.compute_labels(host, host[:4]))
    np.testing.assert_allclose(compute_stats(block, host[:4])[0], np.eye(4)[labels].T @ host, rtol=1e-12)
    np.testing.assert_array_equal(block.to_host(values), host)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(object),
        lambda x: x.astype(np.longdouble),
        lambda x: x[:1][::-1],
        lambda x: x[:1, :1][::-1, ::-1],
        lambda x: x[:, :1].copy()[:, ::-1],
    ],
)
def test_arrays_unsupported_by_pytorch_are_converted(convert):
    values = convert(make_blobs(20, 3, 2))
    block = GpuBlock(values)
    np.testing.assert_array_equal(block.to_host(block.matrix.start), values.astype(float))


def test_text_is_refused():
    with pytest.raises(InputError, match="takes real numbers"):
        GpuBlock(np.array([["a", "b"]]))


def test_lazily_negated_view_matches_the_oracle(device):
    values = make_blobs(50, 3, 2)
    block = GpuBlock(torch.tensor(-1j * values, device=device).conj().imag)
    np.testing.assert_array_equal(
        compute_labels(block, values[:4]), oracle.compute_labels(values, values[:4])
    )


@pytest.mark.parametrize("d", [3, 20])
def test_small_moves_expire_few_rows(d):
    values = make_blobs(500, d, 6)
    block, centers = GpuBlock(values), values[:6]
    compute_labels(block, centers)
    assert block.count_work().expired == 500
    np.testing.assert_array_equal(
        compute_labels(block, centers + 0.003), oracle.compute_labels(values, centers + 0.003)
    )
    assert block.count_work().expired < 50


@pytest.mark.parametrize("offset", [0, 1e9])
def test_offset_and_outlier_leave_few_rows_ambiguous(offset):
    values = make_blobs(500, 20, 6) + offset
    values[0] *= 1e12
    block = GpuBlock(values)
    np.testing.assert_array_equal(
        compute_labels(block, values[:7]), oracle.compute_labels(values, values[:7])
    )
    assert block.count_work().ambiguous < 25


def test_renumbering_moves_no_row():
    values, order = make_blobs(300, 8, 5), np.array([3, 0, 4, 1, 2])
    block = GpuBlock(values)
    before = compute_stats(block, values[:5])
    block.renumber_clusters(order)
    for found, expected in zip(compute_stats(block, values[order]), before, strict=True):
        np.testing.assert_array_equal(found, expected[order])
    assert block.count_work().changed == 0
    np.testing.assert_array_equal(
        compute_labels(block, values[order]), oracle.compute_labels(values, values[order])
    )


def test_cumulative_sum_is_order_independent():
    block, terms = GpuBlock(np.zeros((1, 1))), np.random.default_rng(0).lognormal(sigma=3, size=5000)
    forward, backward = (
        block.to_host(block.compute_cumulative_sum(block.to_device(x))) for x in (terms, terms[::-1])
    )
    np.testing.assert_array_equal(forward[-1] - forward[:-1], backward[-2::-1])
    np.testing.assert_allclose(forward, terms.cumsum(), atol=1e-12 * terms.sum())


def test_two_candidates_resolve_most_ambiguous_rows():
    rng = np.random.default_rng(0)
    groups = 30 * rng.normal(size=(4, 64))
    values = groups[np.arange(400) % 4] + rng.normal(size=(400, 64))
    centers = groups.repeat(4, 0) + 0.2 * rng.normal(size=(16, 64))
    centers = centers[np.arange(16).reshape(2, 4, 2).transpose(0, 2, 1).ravel()]
    block = GpuBlock(values)
    np.testing.assert_array_equal(compute_labels(block, centers), oracle.compute_labels(values, centers))
    assert 0 < 2 * block.count_work().unresolved < 1.5 * block.count_work().ambiguous


@pytest.mark.parametrize("d", [3, 17])
@pytest.mark.parametrize("weighted", [False, True])
def test_bisection_passes_match_the_cpu(d, weighted):
    rng = np.random.default_rng(0)
    values, weights = make_blobs(300, d, 5), rng.random(300) if weighted else None
    gpu, cpu = GpuBlock(values, weights), DenseBlock(values, weights)
    labels, halves = rng.integers(5, size=300, dtype=np.int32), values[:12].reshape(6, 2, d)
    found = gpu.sum_halves(gpu.to_device(labels), gpu.to_device(halves))
    for on_gpu, expected in zip(found, cpu.sum_halves(labels, halves), strict=True):
        np.testing.assert_allclose(gpu.to_host(on_gpu), expected, atol=1e-11)
    distances = rng.integers(9, size=300).astype(float)
    indices = gpu.find_farthest_indices(gpu.to_device(labels), gpu.to_device(distances), 6)
    np.testing.assert_array_equal(gpu.to_host(indices), cpu.find_farthest_indices(labels, distances, 6))


@pytest.mark.parametrize(("d", "k"), [(3, 5), (9, 3), (20, 70)])
def test_each_problem_is_labelled_with_its_own_centers(d, k):
    problems = np.stack([make_blobs(150, d, k, seed).round() for seed in range(3)])
    block = GpuBlock(problems.reshape(-1, d), problem_count=3)
    for centers in problems[:, :k], problems[:, -k:] + 0.5:
        expected = np.concatenate([oracle.compute_labels(problems[i], centers[i]) + i * k for i in range(3)])
        sums = compute_stats(block, centers.reshape(-1, d))[0]
        np.testing.assert_array_equal(compute_labels(block, centers.reshape(-1, d)), expected)
        np.testing.assert_array_equal(sums, np.eye(3 * k)[expected].T @ problems.reshape(-1, d))


@pytest.mark.parametrize(("dtype", "factor"), [("f2", 1), ("f4", 1e30), ("f8", 1e200), ("f8", 1e-200)])
def test_normalized_rows_match_the_oracle(dtype, factor):
    directions = make_blobs(150, 18, 4).astype("f2").astype(float)
    directions[7] = 0
    values = (directions * factor).astype(dtype)
    original = GpuBlock(values)
    block = original.normalize_rows()
    assert dtype == "f8" or block.matrix.start.data_ptr() == original.matrix.start.data_ptr()
    unit = block.take_rows(block.to_device(np.arange(150)))
    np.testing.assert_allclose(unit * np.linalg.norm(directions, axis=1)[:, None], directions, rtol=1e-6)
    labels = oracle.compute_labels(unit, unit[:4])
    np.testing.assert_array_equal(compute_labels(block, unit[:4]), labels)
    np.testing.assert_allclose(compute_stats(block, unit[:4])[0], np.eye(4)[labels].T @ unit, atol=1e-13)
