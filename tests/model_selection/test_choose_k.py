import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn import datasets, metrics
from sklearn.preprocessing import normalize, scale

from cumulo import InputError, KMeans, choose_k, silhouette_score
from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.missing import MissingValueBlock
from cumulo.core.rows import MemoryRows
from cumulo.kernels.jit.threads import use_threads
from cumulo.model_selection.selection import select_k

TRIANGLE = [(0, 0), (10, 0), (5, 9)]


def make_blobs(centers, sizes, deviations=1.0, seed=0):
    centers = np.array(centers, dtype=float)
    sizes = np.broadcast_to(sizes, len(centers))
    noise = np.random.default_rng(seed).normal(size=(sizes.sum(), centers.shape[1]))
    return centers.repeat(sizes, 0) + noise * np.broadcast_to(deviations, len(centers)).repeat(sizes)[:, None]


def choose_seeded(X, ks=None, **options):
    return choose_k(X, ks, random_state=0, **options)


def load_reference_table(data, name):
    frame = pd.read_csv(data / "reference" / f"{name.removesuffix('_scaled')}.csv").select_dtypes("number")
    return (frame - frame.mean()) / frame.std() if name.endswith("_scaled") else frame


@pytest.mark.parametrize(
    ("name", "k"),
    {
        "s1": 15,
        "s2": 15,
        "s3": 15,
        "s4": 15,
        "a1": 20,
        "a2": 35,
        "a3": 50,
        "unbalance": 8,
        "dim032": 16,
        "ruspini": 4,
    }.items(),
)
def test_benchmark_sets(data, name, k):
    choice = choose_seeded(np.load(data / "quality" / f"{name}.npy"))
    assert choice.k == k
    assert (np.diff(choice.table["sse"]) <= 0).all()


@pytest.mark.parametrize("name", ["iris", "ruspini", "xclara", "usarrests_scaled"])
def test_inertias_and_silhouettes_match_r(data, name):
    expected = json.loads((data / "reference" / "r_reference.json").read_text())["kmeans"][name]
    table = choose_seeded(load_reference_table(data, name), range(1, 7)).table
    assert table["sse"][0] == pytest.approx(expected["2"]["totss"])
    # Past its true k, the large set has many optima that are almost equally good.
    for row in table[1 : 3 if name == "xclara" else None]:
        assert row["sse"] == pytest.approx(expected[str(row["k"])]["tot_withinss"])
        assert row["silhouette"] == pytest.approx(expected[str(row["k"])]["mean_silhouette"])
    assert table["sse"][1:] == pytest.approx([fit["tot_withinss"] for fit in expected.values()], rel=0.01)


def test_gap_equals_r_within_simulation_error(data):
    expected = json.loads((data / "reference" / "r_reference.json").read_text())["clusGap_ruspini"][
        "d.power_2"
    ]
    choice = choose_seeded(load_reference_table(data, "ruspini"), range(1, 9))
    assert choice.picks["gap"] == expected["k_Tibs2001SEmax"] == 4
    assert choice.table["gap"] == pytest.approx([row["gap"] for row in expected["table"]], abs=0.06)
    assert np.mean(choice.table["gap_se"] / [row["SE.sim"] for row in expected["table"]]) == pytest.approx(
        1, abs=0.25
    )


def test_three_blobs_criteria_match_scikit_learn():
    X = make_blobs([(-2, -2), (2, 2), (6, 6)], 1000, np.sqrt([0.3, 0.4, 0.5]))
    choice = choose_seeded(X)
    assert choice.k == choice.picks["elbow"] == choice.picks["silhouette"] == 3
    assert choice.table["k"].tolist() == list(range(1, 11))
    row, labels = choice.table[2], choice.model.labels_
    assert row["sse"] == pytest.approx(choice.model.inertia_)
    assert row["calinski_harabasz"] == pytest.approx(metrics.calinski_harabasz_score(X, labels))
    assert row["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(X, labels))
    assert (row["silhouette"], row["silhouette_se"]) == pytest.approx((silhouette_score(X, labels), 0))


def test_pairs_of_groups():
    choice = choose_seeded(make_blobs([(x + offset, 0) for x in (0, 100, 200) for offset in (0, 15)], 100))
    assert choice.k == choice.picks["calinski_harabasz"] == 6
    assert "the elbow and the silhouette" in choice.disagreement.replace(", the sil", " and the sil")
    assert "would choose 3" in choice.disagreement


CLUSTERED = {
    "one column": (make_blobs([[0], [7], [14]], 100), 3),
    "one rounded column": (make_blobs([[0], [12]], 500, 2).round(), 2),
    "a grid": (make_blobs([(8 * i, 8 * j) for i in range(5) for j in range(5)], 20), 25),
    "a rare group": (make_blobs([(0, 0), (1000, 1000)], [5000, 5]), 2),
    "few rows": (make_blobs(TRIANGLE, 5), 3),
    "skewed groups": (np.repeat(TRIANGLE, 200, 0) + np.exp(make_blobs([(0, 0)], 600, 0.6)), 3),
    "duplicates": (np.repeat([[0.1, 0.7], [0.3, 0.2], [0.9, 0.9]], 20, 0), 3),
    "far from zero": (1.7e9 + make_blobs([[0], [10], [20]], 50, 0.5), 3),
    "huge": (make_blobs(TRIANGLE, 30) * 1e120, 3),
    "minute": (make_blobs(TRIANGLE, 30) * 1e-170, 3),
    "wider than tall": (make_blobs(2 * np.random.default_rng(1).normal(size=(4, 300)), 15), 4),
}


@pytest.mark.parametrize("name", CLUSTERED)
def test_edge_case_groups_are_counted(name):
    X, k = CLUSTERED[name]
    assert choose_seeded(X).k == k


UNCLUSTERED = {
    "uniform": lambda rng: rng.random((300, 2)),
    "uniform line": lambda rng: rng.random((300, 1)),
    "round": lambda rng: rng.normal(size=(500, 3)),
    "stretched": lambda rng: rng.normal(size=(500, 2)) @ [[10, 8], [0, 1]],
    "lognormal": lambda rng: rng.lognormal(size=(500, 2)),
    "lognormal line": lambda rng: rng.lognormal(size=(500, 1)),
    "long tails": lambda rng: rng.standard_t(2, (500, 3)),
    "ratings": lambda rng: rng.integers(1, 6, (500, 2)),
    "wider than tall": lambda rng: rng.normal(size=(50, 400)),
    "one outlier": lambda rng: np.vstack([rng.normal(size=(200, 2)), [[500, 500]]]),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(UNCLUSTERED)))
def test_unimodal_data_has_no_natural_groups(name, seed):
    choice = choose_seeded(UNCLUSTERED[name](np.random.default_rng(seed)))
    assert choice.k == choice.model.n_clusters == 1
    assert choice.closest_k in choice.table["k"][1:]


@pytest.mark.parametrize("max_k", [2, 9, 60])
def test_noise_has_no_natural_groups_for_any_range(max_k):
    choice = choose_seeded(np.random.default_rng(5).random((300, 2)), range(1, max_k + 1))
    assert (choice.k, len(choice.table)) == (1, max_k)


@pytest.mark.parametrize(("load", "expected_ks"), [(datasets.load_iris, {2, 3}), (datasets.load_wine, {3})])
def test_overlapping_real_groups_are_found(load, expected_ks):
    assert choose_seeded(scale(load().data)).k in expected_ks


def test_dominant_column_gets_note():
    assert any("One column holds 99.8%" in note for note in choose_seeded(datasets.load_wine().data).notes)


def test_an_outlier_does_not_hide_the_clusters():
    choice = choose_seeded(np.vstack([make_blobs(TRIANGLE, 100), [[1e6, 0]]]))
    assert choice.model.cluster_weights_.tolist() == [100, 100, 100, 1]
    assert "1 holds only a row or two" in choice.notes[-1]


def test_requested_range_is_not_extended():
    choice = choose_seeded(CLUSTERED["a grid"][0], [30, 5, 25, 20])
    assert (choice.k, choice.table["k"].tolist()) == (25, [5, 20, 25, 30])
    narrow_choice = choose_seeded(make_blobs([(20 * i * i, 0) for i in range(8)], 30), range(2, 5))
    assert narrow_choice.table["k"].tolist() == [2, 3, 4]
    assert narrow_choice.k in (2, 3, 4)


def test_range_without_one_returns_closest_k():
    choice = choose_seeded(UNCLUSTERED["round"](np.random.default_rng(0)), range(2, 6))
    assert choice.k == choice.closest_k > 1
    assert "comes closest" in choice.reason


def test_more_clusters_than_the_widest_range_is_no_natural_k():
    X = make_blobs([(20 * i, 20 * j) for i in range(8) for j in range(8)], 5)
    choice = choose_seeded(X)
    assert (choice.k, choice.table["k"][-1]) == (1, 32)
    assert choose_seeded(X, range(60, 70)).k == 64


def test_the_model_is_a_fitted_kmeans_numbered_by_size():
    frame = pd.DataFrame(make_blobs(TRIANGLE, [20, 60, 40]), columns=["a", "b"])
    model = choose_seeded(frame).model
    assert isinstance(model, KMeans)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert np.bincount(model.labels_).tolist() == [60, 40, 20]
    assert np.array_equal(model.predict(frame), model.labels_)


def test_large_data_is_sampled_with_note_and_fitted_in_full(tmp_path):
    X = make_blobs([*TRIANGLE, (900, 900)], [30_000, 20_000, 10_000, 6]).astype(np.float32)
    np.save(tmp_path / "rows.npy", X)
    for source in (X, tmp_path / "rows.npy"):
        choice = choose_seeded(source)
        assert choice.k == 4
        assert choice.model.cluster_weights_ == pytest.approx([30_000, 20_000, 10_000, 6], abs=2)
        assert "summary" in choice.notes[0]
        assert "standard error" in choice.notes[-1]
        assert choice.table["sse"][3] == pytest.approx(choice.model.inertia_, rel=0.05)


def test_weights_equal_repeated_rows_in_table():
    X = make_blobs(TRIANGLE, 40)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = (
        choose_seeded(X, range(1, 4), sample_weight=weights),
        choose_seeded(X.repeat(weights, 0), range(1, 4)),
    )
    assert weighted.k == repeated.k == 3
    for name in ("sse", "silhouette", "calinski_harabasz", "davies_bouldin"):
        assert weighted.table[name] == pytest.approx(repeated.table[name], nan_ok=True)
    assert choose_seeded(TRIANGLE, sample_weight=[20, 30, 40]).k == 3


@pytest.mark.parametrize(("deviation", "second", "k"), [(0.5, 20, 2), (1, 20, 2), (2, 20, 2), (2, 10, 1)])
def test_a_histogram_counts_as_its_rows(deviation, second, k):
    X = make_blobs([[10], [second]], [10_000, 6000], deviation).round()
    levels, counts = np.unique(X, return_counts=True)
    assert choose_seeded(levels[:, None], sample_weight=counts).k == choose_seeded(X).k == k


@pytest.mark.parametrize(
    ("means", "level_count"),
    [
        ([(2.5, 2.5)], 4),
        ([(2,) * 6], 3),
        ([(3,) * 8], 5),
        ([(1.8, 1.8), (4.2, 4.2)], 5),
        ([(1.5,) * 6, (3.5,) * 6, (1.5, 3.5) * 3], 4),
    ],
)
def test_the_levels_of_a_rating_scale_are_not_groups(means, level_count):
    assert choose_seeded(make_blobs(means, 150, 0.7).round().clip(1, level_count)).k == len(means)


def test_the_table_describes_rounded_rows_as_given():
    X = make_blobs([[10], [20]], 300, 0.5).round()
    choice, n_levels = choose_seeded(X, range(1, 30)), len(np.unique(X))
    assert choice.table["k"].tolist() == list(range(1, n_levels + 1))
    assert choice.table["sse"][[0, 1, -1]] == pytest.approx([X.var() * 600, choice.model.inertia_, 0])
    assert choice.table["silhouette"][1] == pytest.approx(metrics.silhouette_score(X, choice.model.labels_))


@pytest.mark.parametrize("levels", [(10, 60, 90, 200, 250), (10, 50, 90, 200, 250, 305)])
def test_uneven_exact_levels_are_groups(levels):
    choice = choose_seeded(np.array(levels)[:, None], sample_weight=np.full(len(levels), 3277))
    assert (choice.k, choice.table["sse"][-1]) == (len(levels), 0)


def test_nearly_constant_scales_do_not_hide_the_groups():
    flags = np.zeros((600, 2))
    flags[[0, 1], 0] = flags[[2, 3], 1] = 20, 40
    choice = choose_seeded(np.hstack([make_blobs([(0, 0), (12, 0)], 300), flags]))
    labels = choice.model.labels_
    assert len(set(labels[4:300])) == len(set(labels[300:])) == 1
    assert labels[4] != labels[300]


@pytest.mark.parametrize(("name", "seed"), [("uniform", 17), ("uniform line", 18), ("lognormal line", 10)])
def test_chance_valleys_at_high_k_are_not_significant(name, seed):
    assert choose_k(UNCLUSTERED[name](np.random.default_rng(seed)), random_state=seed - 9).k == 1


def test_reason_mentions_small_row_count():
    choice = choose_seeded(make_blobs([(0, 0)], 15))
    assert choice.k == 1
    assert "only 15 distinct rows" in choice.reason


def test_large_weights_add_no_evidence():
    rng = np.random.default_rng(0)
    assert choose_seeded(rng.normal(size=(50, 3)), sample_weight=rng.integers(10**5, 10**6, 50)).k == 1


def test_cosine_compares_directions():
    X = make_blobs(10 * np.eye(4), 50) * np.random.default_rng(1).lognormal(0, 2, (200, 1))
    choice = choose_seeded(X, metric="cosine")
    assert (choice.k, choice.model.metric) == (4, "cosine")
    assert choice.table["silhouette"][3] == pytest.approx(
        metrics.silhouette_score(X, choice.model.labels_, metric="cosine")
    )


@pytest.mark.parametrize("n_columns", [100, 10_000])
def test_sparse_rows(n_columns):
    rng = np.random.default_rng(0)
    words = (np.arange(300) % 3)[:, None] * 20 + rng.integers(20, size=(300, 15))
    X = sparse.csr_array(
        (rng.random(words.size), (np.arange(300).repeat(15), words.ravel())), (300, n_columns)
    )
    assert choose_seeded(X, range(1, 6)).k == 3


def test_missing_values_are_imputed_for_table_only():
    X = make_blobs(10 * np.eye(3), 60)
    X[::5, 1] = np.nan
    choice = select_k(MemoryRows(MissingValueBlock(X)))
    assert (choice.k, choice.fit.weights.tolist()) == (3, [60, 60, 60])
    assert "imputed" in choice.notes[0]


def test_result_is_independent_of_thread_count():
    X = make_blobs(TRIANGLE, 700, 2.5)
    with use_threads(1):
        single_threaded = choose_seeded(X).table
    with use_threads(3):
        assert choose_seeded(X).table.tobytes() == single_threaded.tobytes()


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(
    arrays(
        float,
        st.tuples(st.integers(1, 25), st.integers(1, 3)),
        elements=st.sampled_from([0, 0.1, 1, 2, 3, 4, -50]),
    ),
    st.sampled_from(["euclidean", "cosine"]),
)
def test_any_small_table_gets_a_consistent_answer(X, metric):
    choice = choose_seeded(X, metric=metric)
    assert choice.k in choice.table["k"]
    assert len(set(choice.model.labels_)) == choice.k <= len(np.unique(X, axis=0))
    assert (np.diff(choice.table["sse"]) <= 0).all()
    assert json.loads(json.dumps(choice.as_json(), allow_nan=False))["k"] == choice.k
    assert choice.reason in " ".join(choice.report().split())


@pytest.mark.parametrize(
    ("ks", "message"),
    [
        (5, "must list"),
        ([], "empty"),
        ([0, 1], "got 0"),
        ([2.5], "got 2.5"),
        ([5000], "distinct rows is 1200"),
        (range(1, 10**12), "At most"),
    ],
)
def test_invalid_ks_are_rejected(ks, message):
    with pytest.raises(InputError, match=message):
        choose_seeded(make_blobs(TRIANGLE, 400), ks)


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(4, 60), st.sampled_from([0, 0.3, 1]), st.booleans())
def test_repeating_rows_equals_weighting_them(seed, n_rows, separation, is_rounded):
    rng = np.random.default_rng(seed)
    X = separation * np.array(TRIANGLE)[rng.integers(3, size=n_rows)] + rng.normal(size=(n_rows, 2))
    X, weights = X.round() if is_rounded else X, rng.integers(0, 12, n_rows) + (np.arange(n_rows) == 0)
    weighted, repeated = (
        choose_seeded(X, sample_weight=weights),
        choose_seeded(rng.permutation(X.repeat(weights, 0))),
    )
    assert (weighted.k, weighted.segment_count) == (repeated.k, repeated.segment_count)
    for name in weighted.table.dtype.names:
        assert weighted.table[name] == pytest.approx(repeated.table[name], nan_ok=True)


def test_repeated_noise_has_no_natural_groups():
    assert choose_seeded(np.random.default_rng(0).normal(size=(300, 4)).repeat(10, 0)).k == 1


def test_few_heavily_weighted_rows_are_grouped():
    X = [(1.1, 2.3), (1.9, 1.2), (1.4, 1.7), (8.2, 9.1), (9.3, 8.4), (8.8, 9.9)]
    assert choose_seeded(X, sample_weight=[5200, 81000, 9400, 12000, 66000, 7100]).k == 2


def test_point_mass_is_a_group():
    assert choose_seeded(np.vstack([make_blobs([(0, 0)], 300), np.full((200, 2), 12.0)])).k == 2


def test_sparse_topics_are_found_despite_empty_columns():
    rng, n_columns = np.random.default_rng(0), 2**20
    words = (np.arange(600) % 3)[:, None] * 200 + rng.random((600, 200)).argsort(1)[:, :30]
    X = sparse.csr_array((np.ones(words.size), (np.arange(600).repeat(30), words.ravel())), (600, n_columns))
    choice = choose_seeded(X, range(1, 6), metric="cosine")
    assert choice.model.cluster_weights_.tolist() == [200] * 3
    assert choice.model.cluster_centers_.shape == (3, n_columns)


@pytest.mark.parametrize("ks", [range(5, 11), range(1, 3)])
def test_best_k_outside_the_range_is_reported(ks):
    choice = choose_seeded(make_blobs(TRIANGLE, 100), ks)
    assert choice.k in ks
    assert "best k is 3, which is outside" in " ".join(choice.report().split())


@pytest.mark.parametrize("ks", [range(2, 7), range(25, 27)])
def test_best_k_above_the_default_range_is_reported(ks):
    choice = choose_seeded(make_blobs(10 * np.indices((4, 4)).reshape(2, -1).T, 25), ks)
    assert choice.table["k"].tolist() == list(ks)
    assert choice.reason == "The best k is 16, which is outside the requested range."


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_topics_with_more_words_than_rows_are_not_split(metric):
    rng = np.random.default_rng(0)
    topics = [sparse.random(150, 300, 20 / 300, random_state=rng) for _ in range(2)]
    choice = choose_seeded(normalize(sparse.block_diag(topics, "csr")), metric=metric)
    assert choice.k == 2


@pytest.mark.parametrize("k", [11, 20])
@pytest.mark.parametrize("is_gradient", [False, True])
def test_flat_colors_are_groups(k, is_gradient):
    colors = (
        12.0 * np.arange(k)[:, None] if is_gradient else np.random.default_rng(0).integers(256, size=(k, 3))
    )
    assert select_k(MemoryRows(DenseBlock(colors, np.full(k, 400))), max_rounding_step=1).k == k
