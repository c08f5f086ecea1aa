"""Compiling every CPU kernel in advance, by running a small job through each of them.

A kernel is compiled for each combination of argument types, so the jobs vary the type of the rows, the
weights and the screen. tests/workflows/test_compilation.py fails if a kernel is missing.
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.errors import InputError
from cumulo.kernels.jit.cache import get_cache_directory
from cumulo.kernels.jit.threads import use_threads

_ROW_COUNT, _CLUSTER_COUNT = 240, 3
_GROUPS = np.arange(_ROW_COUNT) % _CLUSTER_COUNT


def compile_kernels(progress: Callable[[int, int], None] | None = None) -> str:
    """Compile the CPU kernels for this processor, so that no later job waits for the compiler.

    Parameters
    ----------
    progress : called with the numbers of finished and of all steps, before each step.

    Returns
    -------
    The cache directory. `CUMULO_CACHE_DIR` sets it.
    """
    jobs: list[Callable[[], None]] = [_run_image_jobs, _run_sparse_jobs]
    for dtype in np.float64, np.float32:
        jobs += [
            partial(job, dtype) for job in (_run_kmeans_jobs, _run_companion_jobs, _run_missing_value_jobs)
        ]
    jobs += [partial(_run_wide_jobs, dtype) for dtype in (np.float64, np.float32, np.uint8)]
    _check_cache_is_writable()
    # Two threads, so that the workers' own kernel is compiled on any machine.
    with use_threads(2), warnings.catch_warnings(action="ignore"):
        for index, job in enumerate(jobs):
            if progress is not None:
                progress(index, len(jobs))
            job()
    return get_cache_directory()


def compile_table_kernels(process_index: int, process_count: int) -> None:
    """Compile one process's part of the kernels that a small table needs after its seeding, latest first."""
    from cumulo.kmeans.hartigan import HartiganState
    from cumulo.silhouette.scores import silhouette_samples

    X = _generate_rows(3, np.float64)
    centers = X[:_CLUSTER_COUNT]
    jobs: list[Callable[[], object]] = [
        lambda: (silhouette_samples(X, _GROUPS), DenseBlock(centers).compute_inertia(centers)),
        lambda: HartiganState(DenseBlock(X), _GROUPS, _CLUSTER_COUNT).run_descent(np.inf),
        lambda: DenseBlock(X).compute_cluster_stats(centers),
    ]
    for job in jobs[process_index::process_count]:
        job()


def _check_cache_is_writable() -> None:
    try:
        os.makedirs(get_cache_directory(), exist_ok=True)
        tempfile.TemporaryFile(dir=get_cache_directory()).close()
    except OSError as error:
        raise InputError(
            f"Can't write the kernel cache {get_cache_directory()}: {error.strerror or error}. "
            "Set CUMULO_CACHE_DIR to a writable directory."
        ) from error


def _generate_rows(column_count: int, dtype: Any) -> np.ndarray:
    noise = np.random.default_rng(0).normal(size=(_ROW_COUNT, column_count))
    return (100 + 10 * _GROUPS[:, None] + noise).astype(dtype)


def _run_kmeans_jobs(dtype: Any) -> None:
    from cumulo import ConstrainedKMeans, KMeans, fit_kmeans_batch

    X = _generate_rows(3, dtype)
    # These are deduplicated, fitted exactly, and searched in batches.
    repeated, single_column, many = (
        np.tile(X, (250, 1)),
        X[:, :1],
        np.random.default_rng(0).random((9000, 3), dtype),
    )
    for values in X, repeated, single_column, many:
        for weights in None, np.ones(len(values)):
            model = KMeans(_CLUSTER_COUNT, random_state=0).fit(values, sample_weight=weights)
        model.transform(values[:100])
        model.score(values)
    fit_kmeans_batch(np.stack([X, X]), _CLUSTER_COUNT, random_state=0)
    KMeans(_CLUSTER_COUNT, random_state=0).fit(_generate_rows(600, dtype)[:30])  # searched in its row space
    ConstrainedKMeans(2, size_max=_ROW_COUNT // 2, random_state=0).fit(X).score(X)
    KMeans(40, random_state=0).fit(np.random.default_rng(0).random((50_000, 1), dtype))


def _run_wide_jobs(dtype: Any) -> None:
    """Run the pruning sweep, seeding and the search for neighbours with both screens."""
    from cumulo.blocks.dense.assignment import Assignment
    from cumulo.blocks.dense.labellers import PruningLabeller
    from cumulo.blocks.dense.neighbors import find_nearest_centers
    from cumulo.blocks.dense.seeder import DenseSeeder
    from cumulo.blocks.dense.transform import TransformedRows

    X = _generate_rows(80, dtype)
    block, centers = DenseBlock(X), X[:40].astype(np.float64)
    rows = TransformedRows(block.source, 0)
    for is_quantized in False, True:
        labeller = PruningLabeller(rows, centers, is_iterative=True, is_quantized=is_quantized)
        Assignment(rows, labeller, len(centers)).update_labels(centers)
        find_nearest_centers(rows, centers, 2, is_quantized=is_quantized)
        seeder = DenseSeeder(rows, None, is_quantized=is_quantized)
        for _ in range(2):
            seeder.propose_candidates(np.array([0.5]))
            seeder.accept_candidate(0)
    block.compute_cluster_stats(centers)
    block.sum_halves(block.find_nearest(centers)[0], np.stack([centers, centers + 1], 1))


def _run_companion_jobs(dtype: Any) -> None:
    from cumulo.estimators.discriminant import DiscriminantAnalysis
    from cumulo.estimators.fuzzy import FuzzyKMeans
    from cumulo.workflows.choose_k import choose_k

    X = _generate_rows(3, dtype)
    for weights in None, np.ones(len(X)):
        choose_k(X, range(2, 5), sample_weight=weights, random_state=0)
        FuzzyKMeans(_CLUSTER_COUNT, random_state=0).fit(X, sample_weight=weights).predict_proba(X)
        for method in "linear", "quadratic":
            model = DiscriminantAnalysis(method).fit(X, _GROUPS, weights)
            model.predict_proba(X)
            model.report(cross_validate=True)


def _run_missing_value_jobs(dtype: Any) -> None:
    from cumulo.workflows.cluster import cluster_table

    X = _generate_rows(3, dtype)
    X[::7, 0] = np.nan
    for is_fuzzy in False, True:
        cluster_table(X, _CLUSTER_COUNT, fuzzy=is_fuzzy).model.predict(X)


def _run_image_jobs() -> None:
    from cumulo.workflows.segment import segment_image

    image = _generate_rows(3, np.uint8).reshape(12, -1, 3)
    segment_image(image, _CLUSTER_COUNT).predict(image)
    segment_image(image, _CLUSTER_COUNT, smooth=True)


def _run_sparse_jobs() -> None:
    from scipy.sparse import eye_array

    from cumulo.blocks.sparse import SparseBlock
    from cumulo.estimators.kmeans import KMeans

    for dtype in np.float64, np.float32:
        X = eye_array(4096, dtype=dtype, format="csr")  # too large to be converted to dense rows
        for metric in "euclidean", "cosine":
            KMeans(_CLUSTER_COUNT, metric=metric, effort=0, random_state=0).fit(X).transform(X)
        SparseBlock(X).sum_halves(np.zeros(4096, np.int32), np.zeros((1, 2, 4096)))
