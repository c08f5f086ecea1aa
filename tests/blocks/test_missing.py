import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cumulo.blocks.missing import MissingValueBlock
from cumulo.fuzzy import passes
from cumulo.fuzzy.membership import MembershipFunction


@st.composite
def draw_cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    n, d, k = draw(st.integers(2, 60)), draw(st.integers(1, 9)), draw(st.integers(1, 11))
    values = rng.normal(size=(n, d))
    missing = rng.random((n, d)) < draw(st.sampled_from([0, 0.1, 0.7]))
    missing[np.arange(n), rng.integers(0, d, n)] = False
    values[missing] = np.nan
    return values, rng.random(n), rng.normal(size=(k, d))


def split_in_halves(values, weights):
    middle = len(values) // 2
    return MissingValueBlock(values[:middle], weights[:middle]), MissingValueBlock(
        values[middle:], weights[middle:]
    )


def assert_stats(stats, values, membership_weights, squared_distances):
    np.testing.assert_allclose(stats.sums, membership_weights.T @ np.nan_to_num(values), atol=1e-9)
    np.testing.assert_allclose(stats.observed_weights, membership_weights.T @ ~np.isnan(values), atol=1e-9)
    np.testing.assert_allclose(stats.weights, membership_weights.sum(0), atol=1e-9)
    np.testing.assert_allclose(
        stats.inertias, (membership_weights * squared_distances).sum(0), rtol=1e-4, atol=1e-6
    )


@given(draw_cases())
def test_block_stats_add_up_to_the_naive_stats(case):
    values, weights, centers = case
    squared_distances = np.nansum((values[:, None] - centers) ** 2, axis=2)
    block = MissingValueBlock(values, weights)
    np.testing.assert_allclose(block.compute_squared_distances(centers), squared_distances)
    assert (block.compute_labels(centers) == squared_distances.argmin(1)).all()
    first, second = (half.compute_cluster_stats(centers) for half in split_in_halves(values, weights))
    assert_stats(
        first + second,
        values,
        np.eye(len(centers))[squared_distances.argmin(1)] * weights[:, None],
        squared_distances,
    )


@given(
    draw_cases(),
    st.sampled_from(
        [
            MembershipFunction(2.0),
            MembershipFunction(1.4),
            MembershipFunction(temperature=3.0),
        ]
    ),
)
def test_fuzzy_memberships_follow_the_partial_distances(case, rule):
    values, weights, centers = case
    squared_distances = np.nansum((values[:, None] - centers) ** 2, axis=2)
    memberships = (
        np.exp(-squared_distances / 3) if rule.temperature else squared_distances ** (-1 / (rule.m - 1))
    )
    memberships /= memberships.sum(1, keepdims=True)
    block = MissingValueBlock(values, weights)
    np.testing.assert_allclose(passes.compute_memberships(block, centers, rule), memberships, atol=1e-9)
    first, second = (
        passes.compute_cluster_stats(half, centers, rule) for half in split_in_halves(values, weights)
    )
    assert_stats(first + second, values, memberships**rule.m * weights[:, None], squared_distances)
    terms = (
        memberships,
        memberships**2,
        -memberships * np.log(memberships),
        memberships**2 * squared_distances,
    )
    expected = [weights @ term.sum(1) for term in terms]
    np.testing.assert_allclose(passes.compute_partition_sums(block, centers, rule), expected, atol=1e-8)


def test_unobserved_column_gets_the_overall_mean():
    values = np.array([[0, np.nan], [1, np.nan], [10, 4], [11, 6]])
    means = (
        MissingValueBlock(values)
        .compute_cluster_stats(np.array([[0.0, 0], [10, 0], [99, 99]]))
        .compute_means()
    )
    np.testing.assert_array_equal(means, [[0.5, 5], [10.5, 5], [np.nan, np.nan]])


@given(
    draw_cases(),
    st.sampled_from([1.0, 1e-90, 1e90]),
    st.sampled_from([0.0, 1e9]),
    st.sampled_from([1.0, 1e7, 1e45]),
    st.booleans(),
)
def test_pruned_labels_match_the_oracle_as_centers_move(case, unit, offset, outlier_factor, rounded):
    values, _, centers = case
    values[0] *= outlier_factor
    centers = np.vstack([centers, centers + 1e-7, centers[::-1] + 1, centers * outlier_factor])
    values = ((values.round() if rounded else values) + offset) * unit
    block, rng = MissingValueBlock(values), np.random.default_rng(0)
    for step_size in (0, 1e-9, 0.01, 0, 0.5, 0.01):
        centers = centers + step_size * rng.normal(size=centers.shape)
        moved = ((centers.round() if rounded else centers) + offset) * unit
        expected = sum(np.nan_to_num((values[:, j, None] - moved[:, j]) ** 2) for j in range(values.shape[1]))
        labels, squared_distances = block.find_nearest(moved)
        np.testing.assert_array_equal(labels, expected.argmin(1))
        np.testing.assert_allclose(squared_distances, expected.min(1), rtol=1e-14)
