"""Classifying a table's rows with a saved discriminant rule."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cumulo.blocks.dispatch import make_block
from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count, format_list
from cumulo.core.rows import MemoryRows
from cumulo.discriminant.assessment import evaluate_classifier, is_fit_of
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.fit import compute_group_moments
from cumulo.discriminant.prediction import ModelPredictor, compute_scores
from cumulo.tables.classification import Evaluation, GroupedRows
from cumulo.tables.labelling import ChunkLabels, Labelling
from cumulo.tables.preprocessing.column_names import match_column_names, match_columns
from cumulo.tables.preprocessing.group_names import fold_name
from cumulo.tables.preprocessing.groups import GroupCounts, Grouping, GroupKey
from cumulo.tables.preprocessing.preprocessor import MissingCounts, read_columns
from cumulo.tables.preprocessing.statistics import Statistics
from cumulo.tables.reading.reader import read_table
from cumulo.tables.schema import ReadOptions, quote_cell
from cumulo.tables.stacking import stack_chunks
from cumulo.tables.table import Chunk, Table

# A normal row's Mahalanobis distance exceeds the root of the column count by this with probability < 4e-6.
_FAR_MARGIN = 5.0
_DATE_TYPES = ("M8[D]", "M8[ms]", "M8[us]", "M8[ns]")  # those that Polars takes


@dataclass(frozen=True, eq=False, kw_only=True)
class ChunkGroups(ChunkLabels):
    """`memberships` holds the groups' probabilities, and `distances` are Mahalanobis distances."""

    groups: tuple[str, ...]
    group_values: pl.Series
    scores: np.ndarray
    canonical_scores: np.ndarray

    def build_output_columns(self) -> dict[str, Any]:
        assert self.memberships is not None
        return {
            "group": self.group_values.gather(self.mask_unlabelled(np.maximum(self.labels, 0))),
            **{f"score_{name}": self.scores[:, index] for index, name in enumerate(self.groups)},
            **{f"probability_{name}": self.memberships[:, index] for index, name in enumerate(self.groups)},
            "far": self.mask_unlabelled(self.far),
            **{f"canonical_{number}": column for number, column in enumerate(self.canonical_scores.T, 1)},
        }


@dataclass(frozen=True, eq=False)
class TableClassifier:
    rule: Discriminant
    columns: tuple[str, ...] | None  # None where the fitted data had no names
    missing: tuple[str, ...] = ()  # the fit's `--missing` values
    classes: np.ndarray | None = None  # the groups' labels in their own type; None for their names
    group: str | None = None  # the column that held the groups

    @property
    def k(self) -> int:
        return len(self.rule.groups)

    @property
    def has_weighted_statistics(self) -> bool:
        return bool((self.rule.weights != self.rule.counts).any())

    @property
    def statistics(self) -> Statistics:
        """Of the fitted rows. The rule doesn't record their range, so it is estimated from the groups."""
        rule = self.rule
        means = np.average(rule.means, axis=0, weights=rule.weights)
        counts, margins = np.full(len(means), rule.counts.sum()), _FAR_MARGIN * rule.deviations
        lows, highs = rule.means.min(0) - margins, rule.means.max(0) + margins
        return Statistics(counts, means, rule.total_deviations, lows, highs)

    @cached_property
    def group_values(self) -> pl.Series:
        """The groups as the output holds them: as numbers, booleans or dates if they were those."""
        is_typed = self.classes is not None and (
            self.classes.dtype.kind in "biuf" or self.classes.dtype in _DATE_TYPES
        )
        return pl.Series(self.classes if is_typed else self.rule.groups)

    @cached_property
    def _canonical_axes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rule.compute_canonical_axes(self.rule.sizes)

    def label(self, table: Table, *, device: str = "auto", extra_width: int = 0) -> Labelling:
        """Classify the rows that have a value in every column that the rule uses.

        `extra_width` is the number of values that the caller computes for each row.
        """
        names = match_columns(table, self.columns, len(self.rule.columns))
        table.validate_numbers(names)
        return Labelling(table, names, partial(self._classify_chunk, names, device), 8 * self.k + extra_width)

    def read_values(self, data: Any) -> Any:
        """The rule's columns of a file or frame, as an array in memory or on disk."""
        table = read_table(data, ReadOptions(missing=self.missing))
        names = match_columns(table, self.columns, len(self.rule.columns))

        def read_complete_rows(chunk: Chunk) -> list[np.ndarray]:
            values = self._read_chunk(names, chunk)
            if np.isnan(values).any():
                row, column = np.argwhere(np.isnan(values))[0]
                raise InputError(
                    f"Column {names[column]!r} of {table.name} has no value in data row "
                    f"{chunk.start + row + 1}. Drop such rows, or use cumulo predict, which skips them."
                )
            return [values]

        return stack_chunks(table, table.map_chunks(read_complete_rows))[0]

    def evaluate(self, table: Table, weight: str | None = None) -> Evaluation | str:
        """Compare the rule with the table's true groups, or return the reason why that is impossible.

        The rows are weighted if the table has the column `weight`.
        """
        found = match_column_names(table, list(filter(None, [self.group, weight])))
        if (group := found.get(self.group or "")) is None or _is_earlier_prediction(table, group):
            return f"{table.name} has no column {self.group!r} with the true groups."
        names = match_columns(table, self.columns, len(self.rule.columns))
        grouping = Grouping.from_table(
            table, group, names, found.get(weight or ""), self.missing, self.rule.groups
        )
        counts = grouping.count_groups(table)
        indices = self._match_groups(counts)
        if not indices:
            groups = format_list(list(map(quote_cell, self.rule.groups)), 5)
            return f"{table.name} has no complete row whose {group!r} is one of {groups}."
        rows = GroupedRows.from_table(table, grouping, indices)
        notes = [
            f"Test set: {format_count(rows.rows.n_rows, 'row')} of {table.name}.",
            *counts.describe_unused_rows("Test rows"),
        ]
        if rows.rows.n_rows == self.rule.counts.sum() and is_fit_of(
            compute_group_moments(rows.rows, self.k, pooled=True), self.rule
        ):
            notes.append("The rule was fitted to these same rows, so their accuracy is optimistic.")
        if unknown := sorted(counts.kept.keys() - indices.keys()):
            count = sum(counts.kept[key] for key in unknown)
            examples = format_list([counts.names[key] for key in unknown], 5)
            notes.append(
                f"Test rows left out for having a group that the rule lacks: {count:,} ({examples})."
            )
        return Evaluation(rows, evaluate_classifier(rows.rows, self.rule), tuple(notes))

    def _match_groups(self, counts: GroupCounts) -> dict[GroupKey, int]:
        """Each key's group in the rule: by value, by name, or by a name that differs only in spelling."""
        names = [unicodedata.normalize("NFC", name) for name in self.rule.groups]
        folded_counts = Counter(map(fold_name, names))
        by_folded = {
            fold_name(name): index for index, name in enumerate(names) if folded_counts[fold_name(name)] == 1
        }
        exact: dict[GroupKey, int] = {name: index for index, name in enumerate(names)}
        if self.classes is not None and self.classes.dtype.kind in "biuf":
            exact |= {float(value): index for index, value in enumerate(self.classes)}
        indices = {}
        for key in counts.kept:
            name = unicodedata.normalize("NFC", counts.names[key])
            if (index := exact.get(key, exact.get(name, by_folded.get(fold_name(name))))) is not None:
                indices[key] = index
        return indices

    def _read_chunk(self, names: tuple[str, ...], chunk: Chunk) -> np.ndarray:
        """Shape (rows, columns). An unused column is filled, so that its missing values don't matter."""
        values, unused = read_columns(chunk, names).T, list(self.rule.set_aside)
        values[:, unused] = self.rule.means[0, unused]
        return values

    def _classify_chunk(self, names: tuple[str, ...], device: str, chunk: Chunk) -> ChunkGroups:
        rule, values = self.rule, self._read_chunk(names, chunk)
        is_complete = ~np.isnan(values).any(1)

        labels, distances = np.full(chunk.n_rows, -1), np.full(chunk.n_rows, np.nan)
        scores, probabilities = np.full((2, chunk.n_rows, self.k), np.nan)
        if is_complete.any():
            block = make_block(values[is_complete], device=device)
            outputs = ModelPredictor(rule).classify(block, chunk.start + np.flatnonzero(is_complete), True)
            labels[is_complete], probabilities[is_complete] = outputs.labels, outputs.probabilities
            scores[is_complete] = block.to_host(compute_scores(MemoryRows(block), rule))
            squared_distances = outputs.squared_distances.min(1) - rule.offsets[outputs.labels]
            distances[is_complete] = np.sqrt(np.maximum(squared_distances, 0))
        origin, axes = self._canonical_axes
        return ChunkGroups(
            MissingCounts(empty_rows=int((~is_complete).sum())),
            labels,
            distances,
            probabilities,
            far=distances > np.sqrt(len(rule.used)) + _FAR_MARGIN,
            groups=rule.groups,
            group_values=self.group_values,
            scores=scores,
            canonical_scores=(values - origin) @ axes,
        )


def _is_earlier_prediction(table: Table, column: str) -> bool:
    following = table.names[table.column_indices[column] + 1 :]
    return bool(following) and following[0].replace("score_", "probability_", 1) in following[1:]
