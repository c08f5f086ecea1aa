import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from cumulo import silhouette_score
from cumulo.blocks.missing import make_missing_aware_block
from cumulo.core.rows import MemoryRows
from cumulo.kmeans.fit import KMeansOptions, fit_kmeans
from cumulo.model_selection.selection import select_k
from cumulo.model_selection.stability import match_clusters
from cumulo.model_selection.structure import assess_structure
from cumulo.reports.model_selection import describe_structure
from tests.chunked_rows import ChunkedRows

TRIANGLE = np.array([(0, 0), (10, 0), (5, 9)])


def make_rows(X):
    return MemoryRows(make_missing_aware_block(np.asarray(X, float)))


def assess_fit(rows, k):
    return assess_structure(rows, fit_kmeans(rows, KMeansOptions(k), 0).centers)


def segment_rows(X, ks=None):
    choice = select_k(rows := make_rows(X), ks, always_segment=True)
    return choice, assess_structure(rows, choice.fit.centers, choice=choice)


def make_triangle(n_rows=300):
    return TRIANGLE.repeat(n_rows // 3, 0) + np.random.default_rng(0).normal(size=(n_rows, 2))


def remove_values(X, fraction, rng):
    X = np.where(rng.random(X.shape) < fraction, np.nan, X)
    return X[~np.isnan(X).all(1)]


@settings(max_examples=30)
@given(st.integers(1, 6), st.integers(0, 99))
def test_cluster_matches_equal_naive_jaccard(k, seed):
    rng = np.random.default_rng(seed)
    (labels, other), weights = rng.integers(k, size=(2, 20)), rng.random(20)
    expected = [
        max(
            weights[(labels == a) & (other == b)].sum() / weights[(labels == a) | (other == b)].sum()
            for b in set(other)
        )
        for a in range(k)
    ]
    assert match_clusters(labels, other, weights, k) == pytest.approx(expected)


def test_separated_groups_are_natural_with_exact_silhouette():
    X = make_triangle()
    structure = assess_fit(make_rows(X), 3)
    assert (structure.structure_type, structure.group_count) == ("natural", 3)
    assert structure.stability == pytest.approx(np.ones(3))
    assert structure.silhouette == pytest.approx(silhouette_score(X, np.arange(300) // 100))
    assert describe_structure(structure).startswith("These are natural groups")


def test_split_group_is_not_natural_and_its_parts_are_the_unstable_clusters():
    structure = assess_fit(make_rows(make_triangle()), 4)
    assert (structure.structure_type, structure.group_count) == ("unstable", 3)
    assert structure.stability[:2].min() > structure.stability[2:].max()
    assert "form 3 natural groups" in describe_structure(structure)


def test_elongated_continuum_is_stable_and_spherical_noise_is_unstable():
    X = np.random.default_rng(0).normal(size=(500, 6))
    assert assess_fit(make_rows(X * [6, 1, 1, 1, 1, 1]), 2).structure_type == "stable"
    assert assess_fit(make_rows(X), 3).structure_type == "unstable"


def test_large_chunked_rows_are_assessed_on_a_sample_that_keeps_a_rare_group():
    X = np.vstack([make_triangle(120_000), np.random.default_rng(1).normal(500, 1, (10, 2))])
    structure = assess_structure(ChunkedRows(X, size=50_000), np.vstack([TRIANGLE, [500.0, 500.0]]))
    assert structure.structure_type == "natural"
    assert structure.stability.min() > 0.95
    assert structure.silhouette == pytest.approx(0.81, abs=0.02)


def test_groups_with_missing_values_are_natural():
    rng = np.random.default_rng(0)
    X = remove_values(np.tile(6 * np.eye(3), 2).repeat(100, 0) + rng.normal(size=(300, 6)), 0.2, rng)
    assert assess_fit(make_rows(X), 3).structure_type == "natural"


NOISE = {
    "uniform": lambda rng: rng.random((300, 2)),
    "wide": lambda rng: rng.normal(size=(60, 100)),
    "rare flag": lambda rng: scale(np.c_[rng.normal(size=(300, 3)), np.arange(300) % 20 == 0]),
    "yes/no answers": lambda rng: rng.random((300, 3)) < 0.5,
    "category": lambda rng: np.c_[rng.normal(size=(300, 2)), 2 * np.eye(3)[rng.integers(3, size=300)]],
    "missing values": lambda rng: remove_values(rng.normal(size=(1000, 2)), 0.3, rng),
}


@pytest.mark.parametrize("name", NOISE)
def test_noise_is_segmented_but_never_natural(name):
    X = NOISE[name](np.random.default_rng(0))
    choice, structure = segment_rows(X)
    assert choice.k == 1 < choice.segment_count == len(choice.fit.centers)
    assert choice.fit.weights.min() >= 0.02 * len(X)
    types = {structure.structure_type, *(assess_fit(make_rows(X), k).structure_type for k in (2, 3))}
    assert "natural" not in types


GROUP_SHAPES = {
    "long": (
        [(0, 0), (30, 0), (12, 25)],
        lambda rng, size: rng.random(size) * [18, 1] @ [[0.7, 0.7], [-0.7, 0.7]],
    ),
    "parallel": ([(0, 0), (0, 7)], lambda rng, size: rng.normal(size=size) * [5, 0.6]),
    "skewed": ([(0, 0), (20, 20)], lambda rng, size: rng.lognormal(size=size)),
    "yes/no profiles": (
        np.zeros((2, 10)),
        lambda rng, size: rng.random(size) < np.repeat([[0.1], [0.9]], 250, 0),
    ),
}


@pytest.mark.parametrize("name", GROUP_SHAPES)
def test_natural_groups_are_not_split(name):
    centers, sample_noise = GROUP_SHAPES[name]
    X = np.repeat(centers, 250, 0)
    choice, structure = segment_rows(X + sample_noise(np.random.default_rng(0), X.shape))
    assert (choice.k, structure.structure_type) == (len(centers), "natural")
    assert adjusted_rand_score(np.arange(len(X)) // 250, choice.fit.labels) > 0.95


def test_small_separated_group_keeps_its_own_segment():
    X = np.random.default_rng(0).normal(size=(1012, 3))
    X[-12:, 0] += 8
    labels = segment_rows(X)[0].fit.labels
    assert np.flatnonzero(labels == labels[-1]).tolist() == list(range(1000, 1012))


def test_range_limits_the_segment_count():
    choice, structure = segment_rows(make_triangle(), range(5, 9))
    assert 5 <= len(choice.fit.centers) <= 8
    assert structure.structure_type != "natural"
    assert "best k is 3, which is outside" in choice.segment_reason


@pytest.mark.parametrize(
    ("X", "k"), [([[0], [1]], 2), ([[0], [1], [3]], 2), ([[1, 2]] * 5, 1), ([[0]] * 9 + [[1]], 2)]
)
def test_rows_that_differ_get_at_least_two_segments(X, k):
    choice, structure = segment_rows(X)
    assert len(choice.fit.centers) == len(structure.stability) == k


@pytest.mark.filterwarnings("error")
@settings(max_examples=12)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 30), st.integers(1, 3)),
        elements=st.sampled_from([0, 1, 2, 3.3, -50, np.nan]),
    ),
    st.integers(1, 4),
)
def test_any_small_table_is_segmented_and_assessed(X, k):
    X[:, 0], X[0] = np.nan_to_num(X[:, 0]), 7
    choice, structure = segment_rows(X)
    assert np.count_nonzero(choice.fit.weights) == choice.segment_count == len(structure.stability) >= 2
    given_k = assess_fit(make_rows(X), min(k, len(X)))
    for stability in (structure.stability, given_k.stability):
        assert ((stability >= 0) & (stability <= 1)).all()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_noise_with_more_columns_than_rows_is_unstable(metric):
    rows = make_rows(np.random.default_rng(0).normal(size=(100, 200)))
    centers = fit_kmeans(rows, KMeansOptions(4, metric=metric), 0).centers
    assert assess_structure(rows, centers, metric=metric).structure_type == "unstable"
