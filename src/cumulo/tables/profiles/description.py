"""The profiles, decision rules and members of a labelled table, from at most two passes over its chunks.

The first pass adds up means and category counts, finds the members, and samples rows within each cluster.
Ranks, medians and the rules' conditions come from that sample, which depends only on row indices, not on the
chunks. If it is not the whole table, a second pass measures the rules on all rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulo.kmeans.summary import Dispersion
from cumulo.tables.labelling import ChunkLabels, Labelling
from cumulo.tables.preprocessing.encoding import ColumnEncoding, format_level
from cumulo.tables.preprocessing.features import Features
from cumulo.tables.preprocessing.preprocessor import read_weights
from cumulo.tables.privacy import MAX_LISTED_ROWS
from cumulo.tables.profiles import rules
from cumulo.tables.profiles.columns import ColumnProfile, compute_means, profile_categories, profile_numbers
from cumulo.tables.profiles.members import Candidates, ClusterMembers, find_label_column, list_members
from cumulo.tables.profiles.selection import read_level_codes, select_columns
from cumulo.tables.table import Chunk

MAX_RULE_CLUSTERS = 50
_MAX_RULE_COLUMNS = 20
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS, _MIN_SAMPLE_ROWS_PER_CLUSTER = 20_000, 1_000_000, 20
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Description:
    profiles: list[ColumnProfile]  # by decreasing separation
    rules: list[rules.DecisionRule]  # one for each cluster; none for 1 or over `MAX_RULE_CLUSTERS` clusters
    members: list[ClusterMembers]
    label_column: str | None
    sample_indices: np.ndarray  # the data rows behind medians, separations and the rules' conditions
    sample_labels: np.ndarray
    is_sampled: bool

    def list_plotted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The ascending indices and the labels of the sample and the members."""
        labels = dict(zip(self.sample_indices.tolist(), self.sample_labels.tolist(), strict=True))
        for cluster, members in enumerate(self.members):
            labels |= {
                member.row - 1: cluster for member in members.all_rows or members.typical + members.unusual
            }
        indices, sorted_labels = np.array(sorted(labels.items())).T
        return indices, sorted_labels


class _LabelledRows(NamedTuple):
    """The rows of a chunk that have a label and a positive weight."""

    indices: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    columns: dict[str, np.ndarray]  # numbers, or level codes

    def take(self, rows: np.ndarray) -> "_LabelledRows":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return _LabelledRows(self.indices[rows], self.labels[rows], self.weights[rows], columns)


@dataclass(frozen=True, eq=False)
class _Pass:
    numeric: tuple[str, ...]
    categories: Mapping[str, ColumnEncoding]
    clustered: frozenset[str]
    weight: str | None
    sampling_rates: np.ndarray  # (k,)
    lists_all_rows: bool
    distance_unit: float  # brings distances into the range of float32

    def read_rows(self, chunk: Chunk, labelled: ChunkLabels) -> _LabelledRows:
        columns = {name: chunk.numbers(name, strict=False) for name in self.numeric}
        for name, encoding in self.categories.items():
            columns[name] = read_level_codes(chunk, name, encoding)
        weights = read_weights(chunk, self.weight)
        weights = np.ones(chunk.n_rows) if weights is None else weights
        indices = chunk.start + np.arange(chunk.n_rows)
        rows = _LabelledRows(indices, labelled.labels.astype(np.intp), weights, columns)
        is_counted = (rows.labels >= 0) & (weights > 0)
        return rows if is_counted.all() else rows.take(np.flatnonzero(is_counted))

    def summarize(self, chunk: Chunk, labelled: ChunkLabels) -> tuple[np.ndarray, Candidates, _LabelledRows]:
        """Additive totals of shape (k, 2 x numeric columns + categories), the candidates and the sample."""
        rows, k = self.read_rows(chunk, labelled), len(self.sampling_rates)
        labels, weights = rows.labels, rows.weights
        cluster_weights = np.bincount(labels, weights, k)
        totals: list[np.ndarray] = [np.empty((k, 0))]
        is_complete = np.ones(chunk.n_rows, bool)
        for name in self.numeric:
            values, observed = rows.columns[name], cluster_weights
            if (is_missing := ~np.isfinite(values)).any():
                values, observed = (
                    np.where(is_missing, 0, values),
                    np.bincount(labels, weights * ~is_missing, k),
                )
                is_complete[rows.indices - chunk.start] &= ~is_missing | (name not in self.clustered)
            sums = np.bincount(labels, values if self.weight is None else values * weights, k)
            totals.append(np.column_stack([sums, observed]))
        for name, encoding in self.categories.items():
            width = len(encoding.levels) + 1
            cells = labels * width + np.fmin(rows.columns[name], width - 1).astype(np.intp)
            totals.append(np.bincount(cells, weights, k * width).reshape(k, width)[:, :-1])

        listed = np.flatnonzero(labelled.labels >= 0) if self.lists_all_rows else rows.indices - chunk.start
        distances = labelled.distances[listed] / self.distance_unit
        candidates = Candidates(
            chunk.start + listed, labelled.labels[listed], distances.astype(np.float32), is_complete[listed]
        )
        is_sampled = _hash_to_unit_interval(rows.indices) <= self.sampling_rates[labels]
        return (
            np.hstack(totals),
            candidates if self.lists_all_rows else candidates.select_extremes(k),
            rows.take(np.flatnonzero(is_sampled)),
        )

    def count_matches(
        self, conditions: list[tuple[rules.Condition, ...]], chunk: Chunk, labelled: ChunkLabels
    ) -> np.ndarray:
        rows = self.read_rows(chunk, labelled)
        return rules.count_matches(conditions, rows.columns, rows.labels, rows.weights)

    def decode_level(self, condition: rules.Condition) -> rules.Condition:
        if (encoding := self.categories.get(condition.column)) is None:
            return condition
        return condition._replace(value=format_level(encoding.levels[condition.value]))


def describe_clusters(
    labelling: Labelling,
    features: Features,
    centers: np.ndarray,
    dispersion: Dispersion,
    label_column: str | None,
) -> Description:
    table, k = features.table, len(dispersion.sizes)
    label_column = label_column or find_label_column(table)
    numeric, categories = select_columns(features, centers)
    max_rows = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // max(len(numeric) + len(categories), 1))
    rates = _compute_sampling_rates(dispersion.sizes, max_rows)
    first_pass = _Pass(
        numeric,
        categories,
        frozenset(features.columns),
        features.preprocessor.weight,
        rates,
        table.n_rows <= MAX_LISTED_ROWS,
        float(dispersion.maximum_distances.max()) or 1.0,
    )
    totals, chunk_candidates, samples = np.zeros(()), [], []
    for chunk_totals, candidates, sample in labelling.map_chunks(first_pass.summarize):
        totals = totals + chunk_totals
        chunk_candidates.append(candidates)
        samples.append(sample)
    sample = _concatenate_samples(samples, rates)
    profiles = _build_profiles(first_pass, totals, sample, dispersion.weights)
    candidates = Candidates(*map(np.concatenate, zip(*chunk_candidates, strict=True)))
    return Description(
        profiles,
        _build_rules(labelling, first_pass, profiles, sample, dispersion.weights),
        list_members(table, candidates, k, label_column),
        label_column,
        sample.indices,
        sample.labels,
        bool(rates.min() < 1),
    )


def _compute_sampling_rates(sizes: np.ndarray, max_rows: int) -> np.ndarray:
    """The same number of rows from every cluster, so that a small cluster is described as well as any."""
    if sizes.sum() <= max_rows:
        return np.ones(len(sizes))
    return np.minimum(max(max_rows / len(sizes), _MIN_SAMPLE_ROWS_PER_CLUSTER) / np.maximum(sizes, 1), 1)


def _hash_to_unit_interval(indices: np.ndarray) -> np.ndarray:
    """The fractional parts of multiples of the golden ratio, which are evenly spread over any range."""
    return indices.astype(np.uint64) * _FIBONACCI_MULTIPLIER / 2.0**64


def _concatenate_samples(samples: list[_LabelledRows], rates: np.ndarray) -> _LabelledRows:
    """One sample, whose weights represent all rows."""
    indices, labels, weights = (np.concatenate([sample[field] for sample in samples]) for field in range(3))
    columns = {name: np.concatenate([part.columns[name] for part in samples]) for name in samples[0].columns}
    return _LabelledRows(indices, labels, weights / rates[labels], columns)


def _build_profiles(
    plan: _Pass, totals: np.ndarray, sample: _LabelledRows, cluster_weights: np.ndarray
) -> list[ColumnProfile]:
    offset = 2 * len(plan.numeric)
    means = compute_means(totals[:, 0:offset:2], totals[:, 1:offset:2])
    profiles: list[ColumnProfile] = [
        profile_numbers(name, name in plan.clustered, means[:, index], sample.columns[name], *sample[1:3])
        for index, name in enumerate(plan.numeric)
    ]
    for name, encoding in plan.categories.items():
        values = list(map(format_level, encoding.levels))
        counts, offset = totals[:, offset : offset + len(values)], offset + len(values)
        profiles.append(profile_categories(name, name in plan.clustered, values, counts, cluster_weights))
    return sorted(profiles, key=lambda profile: -round(profile.separation, 9))


def _build_rules(
    labelling: Labelling,
    plan: _Pass,
    profiles: list[ColumnProfile],
    sample: _LabelledRows,
    cluster_weights: np.ndarray,
) -> list[rules.DecisionRule]:
    k = len(cluster_weights)
    if not 1 < k <= MAX_RULE_CLUSTERS:
        return []
    # Embeddings have no readable columns, so their clusters are described by the other ones.
    eligible = [profile for profile in profiles if profile.is_clustered] or profiles
    columns = {profile.column: sample.columns[profile.column] for profile in eligible[:_MAX_RULE_COLUMNS]}
    level_counts = {name: len(encoding.levels) for name, encoding in plan.categories.items()}
    conditions = rules.fit_conditions(columns, level_counts, sample.labels, sample.weights, k)
    if plan.sampling_rates.min() == 1:
        counts = rules.count_matches(conditions, columns, sample.labels, sample.weights)
    else:
        used = {condition.column for rule in conditions for condition in rule}
        second_pass = replace(
            plan,
            numeric=tuple(used.intersection(plan.numeric)),
            categories={name: plan.categories[name] for name in used.intersection(plan.categories)},
        )
        counts = np.asarray(sum(labelling.map_chunks(partial(second_pass.count_matches, conditions))))
    with np.errstate(invalid="ignore"):  # an empty cluster
        precisions, coverages = counts[:, 0] / counts[:, 1], counts[:, 0] / cluster_weights
    decoded = [tuple(map(plan.decode_level, rule)) for rule in conditions]
    return list(map(rules.DecisionRule, decoded, precisions.tolist(), coverages.tolist()))
