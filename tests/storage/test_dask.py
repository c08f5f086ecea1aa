"""Rows on a real cluster of worker processes, on loopback."""

import os
import pickle
import signal
from operator import methodcaller

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cumulo import DiscriminantAnalysis, FuzzyKMeans, InputError, KMeans, choose_k
from cumulo.kernels.jit.threads import get_thread_count
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.storage.sources import to_rows

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def fit(X, start, **arguments):
    return KMeans(len(start), init=start, max_iter=4).fit(X, **arguments)


def assert_same_fit(lazy, loaded):
    assert dask.is_dask_collection(lazy.labels_)
    np.testing.assert_array_equal(lazy.labels_.compute(), loaded.labels_)
    np.testing.assert_allclose(lazy.cluster_centers_, loaded.cluster_centers_, rtol=1e-11, atol=1e-12)
    assert lazy.inertia_ == pytest.approx(loaded.inertia_, rel=1e-11)


@pytest.mark.parametrize(
    "chunks", [((1, 0, 7000, 0, 4999), (5,)), (700, 5), (5000, 2)], ids=["uneven", "tree", "columns"]
)
def test_fit_is_independent_of_chunking(client, points, chunks):
    assert_same_fit(fit(da.from_array(points, chunks), points[:7]), fit(points, points[:7]))


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 300), min_size=1, max_size=40).filter(lambda lengths: sum(lengths) > 20))
def test_fit_without_client_is_independent_of_chunking(points, lengths):
    X = points[: sum(lengths)]
    assert_same_fit(fit(da.from_array(X, (tuple(lengths), (5,))), X[:4]), fit(X, X[:4]))


@pytest.mark.parametrize("lazy_weights", [False, True])
def test_weights_align_with_unknown_chunk_sizes(client, points, lazy_weights):
    kept = (points[:, 0] > -1) & (np.arange(len(points)) >= 3000)
    weights = np.abs(points[:, 1])
    X = da.from_array(points, (3000, 5))[da.from_array(kept, 3000)]
    given = da.from_array(weights, 5000)[da.from_array(kept, 5000)] if lazy_weights else weights[kept]
    assert_same_fit(
        fit(X, points[:4], sample_weight=given), fit(points[kept], points[:4], sample_weight=weights[kept])
    )


def test_dask_frame_fit_matches_pandas(client, points):
    dd = pytest.importorskip("dask.dataframe")
    frame = pytest.importorskip("pandas").DataFrame(points, columns=list("abcde"))
    frame["a"] = (frame["a"] * 100).round().astype("Int64")
    lazy = dd.from_pandas(frame, npartitions=3)
    model = fit(lazy, points[:4])
    assert_same_fit(model, fit(frame.astype(float), points[:4]))
    assert model.feature_names_in_.tolist() == list("abcde")
    np.testing.assert_array_equal(model.predict(lazy).compute(), model.labels_.compute())
    with pytest.raises(ValueError, match="names"):
        model.predict(lazy[list("edcba")])
    with pytest.raises(InputError, match="'f' holds"):
        fit(lazy.assign(f="text"), points[:4])


def test_predict_and_transform_are_lazy(points):
    def fail_if_computed(part):
        raise AssertionError("computed")

    model = fit(points, points[:4])
    X = da.from_array(points, (4000, 5)).map_blocks(fail_if_computed, meta=points[:0])
    assert model.predict(X).chunks == ((4000,) * 3,)
    assert model.transform(X[X[:, 0] > 0]).shape[1] == 4


def test_fit_survives_killed_worker(client, points):
    rows = to_rows(da.from_array(points, (2000, 5)))
    process_ids = []

    def observer(iteration):
        process_ids.append(rows.reduce(lambda block: {os.getpid()}, set.union))
        if iteration.number == 2:
            os.kill(min(process_ids[-1]), signal.SIGKILL)

    options = KMeansOptions(7, init=points[:7], max_iter=5)
    lazy, loaded = fit_kmeans(rows, options, 0, observer), fit_kmeans(to_rows(points), options, 0)
    assert min(process_ids[2]) not in process_ids[-1]
    np.testing.assert_array_equal(lazy.labels.compute(), loaded.labels)
    client.wait_for_workers(2, timeout=60)


def test_workers_keep_block_caches_and_use_one_thread(client, points):
    rows = to_rows(da.from_array(points, (3000, 5)))
    rows.reduce(methodcaller("compute_cluster_stats", points[:40]))
    seen = rows.reduce(lambda block: [(os.getpid(), block.cache is not None, get_thread_count())])
    assert os.getpid() not in {process for process, _, _ in seen}
    assert [(cached, threads) for _, cached, threads in seen] == [(True, 1)] * 4


def test_seeded_fit_finds_rare_group(client):
    sizes = [20_000, 10_000, 5000, 5]
    X = np.random.default_rng(0).normal(size=(sum(sizes), 2)) + np.repeat([0, 15, 30, 1000], sizes)[:, None]
    labels = KMeans(4, random_state=0).fit(da.from_array(X, (9000, 2))).labels_
    np.testing.assert_array_equal(labels.compute(), np.repeat(range(4), sizes))


def test_fuzzy_discriminant_and_choose_k_accept_dask(client):
    classes = np.repeat([7, 8, 9], 1000)
    X = np.random.default_rng(1).normal(size=(3000, 2)) + 10 * classes[:, None]
    lazy = da.from_array(X, (1100, 2))

    fuzzy = [FuzzyKMeans(3, m=2, init=X[::1000]).fit(data).predict_proba(data) for data in (lazy, X)]
    assert isinstance(fuzzy[0], da.Array)
    np.testing.assert_allclose(fuzzy[0].compute(), fuzzy[1], atol=1e-9)

    model = DiscriminantAnalysis().fit(lazy, da.from_array(classes, 700))
    np.testing.assert_allclose(model.coef_, DiscriminantAnalysis().fit(X, classes).coef_, rtol=1e-9)
    assert isinstance(model.predict(lazy), da.Array)
    np.testing.assert_array_equal(model.predict(lazy).compute(), classes)

    np.testing.assert_allclose(model.predict_log_proba(lazy).compute(), model.predict_log_proba(X))

    assert choose_k(lazy, range(1, 5), random_state=0).k == 3


@pytest.mark.parametrize("names", [[1, 3, 2, 9], ["b", "d", "a", "z"]])
def test_score_counts_unknown_class_as_wrong(points, names):
    X, weights = points[:400], np.abs(points[:400, 1])
    y = np.array(names)[np.digitize(X[:, 0], [0, 1, 2])]
    is_known = np.isin(y, names[:2])
    model = DiscriminantAnalysis().fit(X[is_known], y[is_known])
    for lazy_y in (y, da.from_array(y, 90)):
        score = model.score(da.from_array(X, (150, 5)), lazy_y, weights)
        assert score == pytest.approx(model.score(X, y, weights))


def test_invalid_input_error_names_row_and_cause(client, points):
    model = fit(points, points[:3])
    points[7777, 2] = np.inf
    X = da.from_array(points, (3000, 5))
    with pytest.raises(InputError, match=r"7,?777"):
        KMeans(3).fit(X)
    with pytest.raises(InputError, match=r"7,?777"):
        model.predict(X[X[:, 0] < 99]).compute()
    with pytest.raises(InputError, match="no rows"):
        KMeans(3).fit(X[X[:, 0] > 99])
    with pytest.raises(InputError, match="12000 rows"):
        KMeans(3).fit(X, sample_weight=np.ones(5))


def test_wrong_chunk_shapes_and_masked_chunks_raise(points):
    X = da.from_array(points, (3000, 5))
    filtered = X.map_blocks(lambda part: part[part[:, 0] > 0], meta=points[:0])
    with pytest.raises(InputError, match=r"declares \(3000, 5\)"):
        fit(filtered, points[:3])
    assert_same_fit(
        fit(filtered.compute_chunk_sizes(), points[:3]), fit(points[points[:, 0] > 0], points[:3])
    )
    with pytest.raises(InputError, match="masked"):
        fit(da.ma.masked_greater(X, 3), points[:3])


def test_fit_accepts_unknown_column_count(points):
    kept = np.array([True, False, True, True, False])
    X = da.from_array(points, (5000, 5))[:, da.from_array(kept)]
    assert_same_fit(fit(X, points[:3, kept]), fit(points[:, kept], points[:3, kept]))


@pytest.fixture(params=["shuffle", "merge", "set_index", "sort_values"])
def shuffled(request):
    """A frame whose row order differs between computations. Group 0 has x near 0, and group 1 near 10."""
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    columns = {"key": rng.integers(9, size=2000), "x": 10 * groups + rng.normal(size=2000), "g": groups}
    frame = dd.from_pandas(pd.DataFrame(columns), npartitions=4)
    if request.param == "merge":
        other = dd.from_pandas(pd.DataFrame({"key": range(9), "other": range(9)}), npartitions=3)
        return frame.merge(other, on="key", broadcast=False)
    return getattr(frame, request.param)("key")


def assert_rows_stay_paired(frame):
    X = frame[["x"]]
    weighted = KMeans(1, init=[[3]]).fit(X, sample_weight=frame.g)
    assert weighted.cluster_centers_[0, 0] == pytest.approx(10, abs=0.2)
    model = KMeans(2, init=[[0], [10]]).fit(X)
    result = frame.assign(a=model.labels_, b=model.predict(X), d=model.transform(X)[1]).compute()
    assert result.g.tolist() == result.a.tolist() == result.b.tolist() == (result.d < 5).tolist()
    names = frame.g.map({0: "low", 1: "high"}, meta=("g", object))
    classifier = DiscriminantAnalysis().fit(X, names)
    np.testing.assert_allclose(classifier.means_, [[10], [0]], atol=0.2)
    assert classifier.score(X, names) == 1
    result = frame.assign(name=classifier.predict(X), odds=classifier.decision_function(X)).compute()
    assert result.g.tolist() == (result.name == "high").tolist() == (result.odds < 0).tolist()
    with pytest.raises(InputError, match=r"can't be paired.*persist"):
        model.fit(X, sample_weight=np.ones(2000))


def test_shuffled_frame_stays_paired_on_threads(shuffled):
    assert_rows_stay_paired(shuffled)


@pytest.mark.parametrize("shuffled", ["shuffle", "merge"], indirect=True)
def test_shuffled_frame_stays_paired_on_workers(client, shuffled):
    assert_rows_stay_paired(shuffled)


def test_pairing_within_a_frame_needs_no_task_names(shuffled, monkeypatch):
    monkeypatch.setattr("cumulo.storage.dask_inputs._TRANSFER_TASKS", ())
    model = KMeans(1, init=[[3]]).fit(shuffled[["x"]], sample_weight=shuffled.g)
    assert model.cluster_centers_[0, 0] == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize("shuffled", ["shuffle"], indirect=True)
def test_arrays_from_separate_shuffles_raise_until_persisted(shuffled):
    model = KMeans(1, init=[[3]])
    with pytest.raises(InputError, match="can't be paired"):
        model.fit(shuffled[["x"]].values, sample_weight=shuffled.g.values)
    frame, array = shuffled.persist(), shuffled[["x", "g"]].values
    for X, weights in [(frame[["x"]].values, frame.g.compute()), (array[:, :1], array[:, 1])]:
        assert model.fit(X, sample_weight=weights).cluster_centers_[0, 0] == pytest.approx(10, abs=0.2)
    model.fit(shuffled[["x"]], sample_weight=shuffled.g)
    assert model.score(shuffled[["x"]], sample_weight=shuffled.g) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("estimator", [KMeans, FuzzyKMeans])
def test_pickle_holds_no_training_rows(estimator, points):
    model = estimator(2, init=[[-3] * 5, [3] * 5]).fit(da.from_array(points, (5000, 5)))
    pickled = pickle.dumps(model)
    assert len(pickled) < 3000
    np.testing.assert_array_equal(pickle.loads(pickled).predict(points), model.labels_.compute())


def test_pickle_of_choice_holds_no_training_rows(points):
    pickled = pickle.dumps(choose_k(da.from_array(points[:300], (200, 5)), [2, 3], random_state=0))
    assert not any(value.tobytes() in pickled for value in points[:300, 0])
