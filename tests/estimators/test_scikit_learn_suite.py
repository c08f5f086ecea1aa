"""scikit-learn's own k-means tests, loaded from the installed package with Cumulo's names substituted."""

import importlib.util
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from sklearn import cluster

from cumulo import KMeans, k_means, kmeans_plusplus

REPLACEMENTS = {"KMeans": KMeans, "k_means": k_means, "kmeans_plusplus": kmeans_plusplus}
# Where the installed version has them, these must fail in this way. docs/migrating.md gives the reasons.
DIFFERENCES = {
    "test_float_precision": AssertionError,
    "test_score_max_iter": AssertionError,
    "test_warning_elkan_1_cluster": pytest.fail.Exception,
    "test_kmeans_init_auto_with_initial_centroids": AttributeError,
    "test_n_init_auto": AttributeError,
    "test_sample_weight_init": AttributeError,
    "test_sample_weight_zero": AttributeError,
    "test_kmeans_tol_scaled_by_mean_feature_variance": AttributeError,
    "test_kmeans_blas_limited_in_openmp_loop": AssertionError,
    "test_kmeans_plusplus_sparse_int64_indices": pytest.fail.Exception,
}


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


def load_upstream_tests():
    spec = importlib.util.find_spec("sklearn.cluster.tests.test_k_means")
    module = importlib.util.module_from_spec(spec)
    with patch.multiple(cluster, **REPLACEMENTS):
        spec.loader.exec_module(module)
    return {name: test for name, test in vars(module).items() if name.startswith("test_")}


def filter_cases(test):
    """Drop the test's cases for MiniBatchKMeans, and return whether the rest use Cumulo."""
    uses_cumulo = bool(REPLACEMENTS.keys() & set(test.__code__.co_names))
    for mark in getattr(test, "pytestmark", []):
        if mark.name != "parametrize":
            continue
        cases = mark.args[1]
        classes = [case[0] if isinstance(case, tuple) else case for case in cases]
        if any(klass is KMeans for klass in classes):
            cases[:] = [case for case, klass in zip(cases, classes, strict=True) if klass is KMeans]
            uses_cumulo = True
    return uses_cumulo


SUITE = {name: test for name, test in load_upstream_tests().items() if filter_cases(test)}
for _name in DIFFERENCES.keys() & SUITE.keys():
    pytest.mark.xfail(raises=DIFFERENCES[_name], strict=True, reason="see docs/migrating.md")(SUITE[_name])
globals().update(SUITE)


def test_upstream_suite_runs_on_cumulo():
    assert len(SUITE) >= 40
    assert SUITE["test_kmeans_results"].__globals__["KMeans"] is KMeans
    assert cluster.KMeans is not KMeans


@pytest.mark.parametrize("name", DIFFERENCES)
def test_each_difference_is_explained(name):
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs" / "migrating.md").read_text("utf-8")
