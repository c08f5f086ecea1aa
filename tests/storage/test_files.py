"""Fits on .npy files and memory maps match fits in memory."""

import os
import pickle
import sys
import tempfile
import threading
import tracemalloc
from operator import methodcaller
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulo import DiscriminantAnalysis, FuzzyKMeans, InputError, KMeans, choose_k
from cumulo.core import operations
from cumulo.core.rows import MemoryRows
from cumulo.kernels.jit.threads import use_threads
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.storage import memory_budget, scratch
from cumulo.storage.arrays import ScratchArray
from cumulo.storage.files import FileRows
from cumulo.storage.sources import is_out_of_core, to_rows
from tests import oracle

pytestmark = pytest.mark.usefixtures("small_budget")


@pytest.fixture
def path(tmp_path, points):
    np.save(tmp_path / "points.npy", points)
    return tmp_path / "points.npy"


def fit(X, start, **arguments):
    return KMeans(len(start), init=start, max_iter=15).fit(X, **arguments)


def assert_same_fit(streamed, loaded):
    np.testing.assert_array_equal(streamed.labels_, loaded.labels_)
    np.testing.assert_allclose(streamed.cluster_centers_, loaded.cluster_centers_, rtol=1e-11, atol=1e-12)
    assert streamed.inertia_ == pytest.approx(loaded.inertia_, rel=1e-11)
    assert streamed.n_iter_ == loaded.n_iter_


def test_only_files_above_budget_are_streamed(path, points):
    mapped = np.load(path, mmap_mode="r")
    assert isinstance(to_rows(path), FileRows)
    assert isinstance(to_rows(mapped), FileRows)
    assert not is_out_of_core(points)
    assert not is_out_of_core(mapped[:100])
    with memory_budget.memory_budget("1GB"):
        assert isinstance(to_rows(path), MemoryRows)
        assert not is_out_of_core(mapped)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.astype(np.float32),
        lambda X: (X + 1e4).astype(np.float32),
        lambda X: X * 1e120,
        lambda X: X.astype(">f8"),
        lambda X: (X * 1000).astype(np.int16),
        np.asfortranarray,
    ],
    ids=["float64", "float32", "offset", "huge", "big-endian", "int16", "fortran"],
)
def test_streamed_fit_matches_memory(tmp_path, points, convert):
    X = convert(points)
    np.save(tmp_path / "X.npy", X)
    streamed = fit(tmp_path / "X.npy", X[:7])
    assert_same_fit(streamed, fit(X, X[:7]))
    np.testing.assert_array_equal(streamed.labels_, oracle.compute_labels(X, streamed.cluster_centers_))


def test_memory_map_view_fit_matches_memory(path, points):
    view = np.s_[:100:-1, 1:4]
    mapped = np.load(path, mmap_mode="r")[view]
    assert is_out_of_core(mapped)
    assert_same_fit(fit(mapped, points[view][:5]), fit(points[view], points[view][:5]))


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_memory_map_modifications_are_used_and_preserved(path, points, mode):
    mapped = np.load(path, mmap_mode=mode)
    mapped += 50
    assert_same_fit(fit(mapped, mapped[:4]), fit(points + 50, mapped[:4]))
    np.testing.assert_array_equal(mapped, points + 50)


def test_zero_weight_blocks_match_memory(path, points):
    weights = np.random.default_rng(1).random(len(points))
    weights[:5000] = 0
    assert_same_fit(*(fit(X, points[:4], sample_weight=weights) for X in (path, points)))


def test_paged_bounds_stay_valid_when_centers_change():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(60_000, 3))
    with memory_budget.memory_budget("12MB"):
        rows = FileRows(ScratchArray([X]))
    for k in (40, 3, 70, 40):
        centers = X[:k].copy()
        for _ in range(3):
            centers = rows.reduce(methodcaller("compute_cluster_stats", centers)).compute_means()
        np.testing.assert_array_equal(
            rows.map(methodcaller("compute_labels", centers)), oracle.compute_labels(X, centers)
        )


@settings(max_examples=15)
@given(st.lists(st.integers(0, 3000), min_size=1, max_size=6).filter(any))
def test_summaries_merge_in_row_order(lengths):
    X = np.arange(sum(lengths), dtype=float)[:, None]
    with memory_budget.memory_budget("1MB"):
        rows = FileRows(ScratchArray(np.split(X, np.cumsum(lengths))))
    assert rows.reduce(lambda block: block.values[:, 0].tolist()) == X[:, 0].tolist()
    np.testing.assert_array_equal(operations.take_rows(rows, np.array([len(X) - 1, 0])), X[[-1, 0]])


def test_result_is_bitwise_independent_of_thread_count(path):
    results = []
    for count in (1, 2, 5):
        with use_threads(count):
            results.append(KMeans(6, random_state=0, max_iter=5).fit(path).cluster_centers_.tobytes())
    assert len(set(results)) == 1


def test_passes_reuse_threads(path):
    rows = to_rows(path)
    with use_threads(2):
        passes = [rows.reduce(lambda block: {threading.current_thread()}, set.union) for _ in range(5)]
    assert len(set.union(*passes)) <= 2


def test_seeding_finds_rare_far_group(tmp_path):
    X = np.random.default_rng(3).normal(size=(60_000, 2))
    X[41_000:41_005] += 1000
    np.save(tmp_path / "X.npy", X)
    assert np.bincount(KMeans(2, random_state=0).fit(tmp_path / "X.npy").labels_).tolist() == [59_995, 5]


def test_streamed_cosine_predict_and_transform_match_memory(path, points):
    streamed, loaded = (
        KMeans(4, init=points[:4], metric="cosine", max_iter=5).fit(X) for X in (path, points)
    )
    assert_same_fit(streamed, loaded)
    np.testing.assert_array_equal(loaded.predict(path), loaded.labels_)
    np.testing.assert_array_equal(loaded.transform(path), loaded.transform(points))
    assert loaded.score(path) == pytest.approx(loaded.score(points))


def test_fuzzy_and_discriminant_accept_files(path, points):
    streamed, loaded = (FuzzyKMeans(3, m=1.5, init=points[:3], max_iter=300).fit(X) for X in (path, points))
    np.testing.assert_allclose(streamed.predict_proba(path), loaded.predict_proba(points), atol=1e-9)

    classes = np.array(["a", "b", "c"])[np.sort(loaded.labels_)]  # so that blocks lack some classes
    streamed, loaded = (DiscriminantAnalysis().fit(X, classes) for X in (path, points))
    np.testing.assert_allclose(streamed.coef_, loaded.coef_, atol=1e-9)
    np.testing.assert_array_equal(streamed.predict(path), loaded.predict(points))


def test_choose_k_accepts_files(tmp_path):
    X = np.random.default_rng(4).normal(size=(9000, 2)) + np.repeat([[0, 0], [20, 0], [0, 20]], 3000, axis=0)
    np.save(tmp_path / "X.npy", X)
    assert choose_k(tmp_path / "X.npy", range(1, 6), random_state=0).k == 3


def test_fit_stays_within_budget(tmp_path):
    X = np.random.default_rng(5).normal(size=(500_000, 16))
    np.save(tmp_path / "X.npy", X)
    fit(X[:2000], X[:20])  # loading the kernels takes memory too
    with memory_budget.memory_budget(X.nbytes // 8):
        tracemalloc.start()
        KMeans(20, init=X[:20], max_iter=2).fit(tmp_path / "X.npy")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 8


def test_wide_transform_stays_within_budget(tmp_path):
    X = np.random.default_rng(5).normal(size=(40_000, 2))
    np.save(tmp_path / "X.npy", X)
    model = fit(X[:2000], X[:100])
    expected = model.transform(X)
    with memory_budget.memory_budget("4MB"):
        tracemalloc.start()
        distances = model.transform(tmp_path / "X.npy")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * 2**20
    np.testing.assert_array_equal(distances, expected)


@pytest.mark.parametrize("k", [5, 200], ids=["without bounds", "with bounds"])
def test_unsaved_passes_do_not_change_labels(tmp_path, k):
    X = np.random.default_rng(6).normal(size=(45_000, 6))
    np.save(tmp_path / "X.npy", X)
    model = KMeans(k, init=X[:k], max_iter=25, tol=0)
    expected = model.fit(X).labels_
    with memory_budget.memory_budget("9MB"):
        assert isinstance(rows := to_rows(tmp_path / "X.npy"), FileRows)
        assert model.fit(rows).n_iter_ == 25
    np.testing.assert_array_equal(model.labels_, expected)


@pytest.mark.skipif(sys.platform != "linux" or not os.access("/var/tmp", os.W_OK), reason="Linux's layout")
def test_scratch_directory_is_var_tmp_unless_tmpdir_is_set(monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    assert scratch._get_scratch_directory() == "/var/tmp"
    monkeypatch.setenv("TMPDIR", tempfile.gettempdir())
    assert scratch._get_scratch_directory() == tempfile.gettempdir()


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(b"\0" * 8)


@pytest.mark.parametrize("open_input", [str, lambda path: np.load(path, mmap_mode="r")], ids=["path", "map"])
@pytest.mark.parametrize(
    ("modify_file", "message"),
    [
        (lambda path: os.truncate(path, 5000), "was truncated"),
        (overwrite, "changed"),
        (os.remove, "was moved"),
    ],
)
def test_file_modified_during_fit_raises(path, points, open_input, modify_file, message):
    os.utime(path, (0, 0))

    def observer(iteration):
        if iteration.number == 2:
            modify_file(path)

    with pytest.raises(InputError, match=f"points.npy {message}"):
        fit_kmeans(to_rows(open_input(path)), KMeansOptions(7, init=points[:7]), 0, observer)


def test_file_truncated_during_block_raises(path):
    rows = to_rows(path)
    writer = threading.Thread(target=os.truncate, args=(path, 5000))

    def read_all(block):
        if block.first_row + block.n_rows == rows.n_rows:
            writer.start()
            writer.join(0.2)  # the lease blocks the writer, or else the block is a copy
        return block.values.sum()

    def run_two_passes():
        rows.reduce(read_all)
        writer.join()
        rows.reduce(methodcaller("compute_magnitude"))

    with pytest.raises(InputError, match="truncated"):
        run_two_passes()


def test_file_open_for_writing_is_read_without_lease(path, points):
    with path.open("r+b"):
        assert_same_fit(fit(path, points[:4]), fit(points, points[:4]))


def test_truncated_file_raises(path):
    os.truncate(path, 5000)
    with pytest.raises(InputError, match="truncated"):
        to_rows(path)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_raises(path, monkeypatch):
    with open("/dev/full", "r+b", buffering=0) as full:
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: full)
        with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
            KMeans(3).fit(path)


def test_scratch_file_works_without_positional_io(path, points, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.delattr(os, "pwritev", raising=False)
    assert_same_fit(fit(path, points[:4]), fit(points, points[:4]))


def test_invalid_value_error_names_file_row(tmp_path, path, points):
    weights = np.ones(len(points))
    weights[9876] = -1
    with pytest.raises(InputError, match=r"9,?876"):
        KMeans(3).fit(path, sample_weight=weights)
    with pytest.raises(InputError, match="12000 rows"):
        KMeans(3).fit(path, sample_weight=weights[1:])
    with pytest.raises(InputError, match="weight"):
        KMeans(3).fit(path, sample_weight=weights * 0)
    points[11_111, 3] = np.nan
    np.save(tmp_path / "missing.npy", points)
    with pytest.raises(InputError, match=r"11,?111"):
        KMeans(3).fit(tmp_path / "missing.npy")


@pytest.mark.parametrize(
    "array", [np.zeros(9), np.zeros((0, 3)), np.zeros((9, 2), complex), np.zeros((9, 2), object)]
)
def test_non_numeric_or_non_matrix_file_raises(tmp_path, array):
    np.save(tmp_path / "X.npy", array)
    with pytest.raises(InputError):
        to_rows(tmp_path / "X.npy")


@pytest.mark.parametrize(("text", "size"), [("2GB", 2**31), ("1.5 GiB", 3 * 2**29), ("300m", 300 * 2**20)])
def test_budget_parses_size_units(text, size):
    with memory_budget.memory_budget(text):
        assert memory_budget.get_budget() == size


@pytest.mark.parametrize("text", ["lots", "-1GB", "512", "nan"])
def test_invalid_budget_raises(text):
    with pytest.raises(InputError, match="such as 500MB"), memory_budget.memory_budget(text):
        pass


def test_default_budget_does_not_need_sysconf(monkeypatch):
    """Windows has no `os.sysconf`."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**36))
    monkeypatch.setattr(memory_budget, "_CGROUP_LIMIT_FILES", ())
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert memory_budget._get_total_memory() == 2**36


def test_pickle_of_streamed_fit_holds_no_training_rows(path, points):
    classes = points[:, 0] > 0
    for model in (KMeans(2, max_iter=1), FuzzyKMeans(2, tol=1), DiscriminantAnalysis()):
        pickled = pickle.dumps(model.fit(path, classes))
        assert not any(value.tobytes() in pickled for value in points[::100, 0])
