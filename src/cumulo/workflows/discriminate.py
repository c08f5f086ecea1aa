"""Discriminant analysis of a table: what `cumulo discriminate` does."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.atomic_files import AnyPath
from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count, format_list
from cumulo.discriminant.assessment import Assessment, assess_classifier, evaluate_classifier
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.fit import DiscriminantOptions, fit_discriminant
from cumulo.discriminant.validation import StratifiedAssigner
from cumulo.discriminant.whitening import NOT_SELECTED
from cumulo.estimators.table_classifier import TableClassifier
from cumulo.reports.columns import build_column_report
from cumulo.reports.discriminant import CLUSTERED_GROUPS_CAVEAT, build_discriminant_report
from cumulo.reports.discriminant_json import serialize_rule, serialize_statistics
from cumulo.reports.text import ReportElement
from cumulo.tables.classification import Evaluation, GroupedRows
from cumulo.tables.labelling import ChunkLabels
from cumulo.tables.preprocessing.column_names import Names, find_column
from cumulo.tables.preprocessing.columns import ColumnChoice, choose_columns
from cumulo.tables.preprocessing.groups import GroupCounts, Grouping, Groups
from cumulo.tables.preprocessing.preprocessor import read_columns, read_weights
from cumulo.tables.table import Chunk, Table
from cumulo.tables.writing.writer import write_table
from cumulo.workflows.presentable import Presentable

if TYPE_CHECKING:
    from cumulo.plots.results import FigureSpec

_CLUSTER_COLUMN = re.compile(r"cluster(_name)?(_\d+)?")


@dataclass(frozen=True, eq=False, repr=False)
class TableDiscriminant(Presentable):
    """A rule fitted to a table's complete rows, and how well it classifies them."""

    table: Table
    grouping: Grouping
    choice: ColumnChoice
    counts: GroupCounts
    classifier: TableClassifier  # without the columns that stepwise selection left out
    assessment: Assessment
    training: GroupedRows
    test: Evaluation | None
    is_split: bool  # whether `test` holds rows of `table`
    notes: tuple[str, ...]

    @property
    def model(self) -> Discriminant:
        return self.assessment.model

    def build_report(self) -> list[ReportElement]:
        test_rows = self.training if self.test is None else self.test.rows
        unselected = {
            name: NOT_SELECTED for name in self.choice.used if name not in self.classifier.rule.columns
        }
        choice = replace(
            self.choice, used=self.classifier.rule.columns, left_out={**self.choice.left_out, **unselected}
        )
        elements = build_discriminant_report(
            self.assessment,
            f", by {self.grouping.group} in {self.table.name}",
            build_column_report(choice, notes=self.notes),
            self.training.name_row,
            test_rows.name_row,
        )
        offsets = {rows.table_name: rows.line_offset for rows in (self.training, test_rows)}
        return [
            *elements,
            *(f"Row 1 is line {offset + 1} of {name}." for name, offset in offsets.items() if offset),
        ]

    def build_figures(self) -> Iterator[FigureSpec]:
        from cumulo.plots.results import build_boundary_figure

        rows, misclassified = self.training, self.assessment.fitted.rows
        yield build_boundary_figure(
            rows.rows, rows.groups, misclassified, self.model, self.grouping.group, self.table.is_in_memory
        )

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        groups, validation = self.model.groups, self.assessment.cross_validation
        record = {
            "group": self.grouping.group,
            "rows": self.training.rows.n_rows,
            "rows_without_group": self.counts.without_group,
            "rows_with_gaps": self.counts.incomplete,
            "left_out": dict(self.choice.left_out),
            **serialize_rule(self.model),
            **serialize_statistics(self.assessment),
            **self.training.serialize_result(self.assessment.fitted, groups),
            "test_accuracy": self.test and self.test.result.accuracy,
            "notes": [*self.notes, *[CLUSTERED_GROUPS_CAVEAT] * self.assessment.has_clustered_groups],
        }
        if validation is not None:
            folds = validation.fold_count or self.training.rows.n_rows
            record["cross_validation"] = {
                "folds": folds,
                **self.training.serialize_result(validation.result, groups),
            }
        if self.test is not None:
            record["test"] = self.test.rows.serialize_result(self.test.result, groups)
        return record

    def write(self, path: AnyPath) -> list[str]:
        """Write the table with each row's classification, and return the names of the added columns."""
        labelling = self.classifier.label(self.table, extra_width=3 * len(self.model.groups))
        return write_table(
            self.table, labelling.map_chunks(self._build_output_columns), path, used=self.choice.used
        )

    def _build_output_columns(self, chunk: Chunk, labels: ChunkLabels) -> dict[str, Any]:
        columns, groups = labels.build_output_columns(), self.model.groups
        indices, positions = _locate_rows(self.training, chunk)
        if self.assessment.cross_validation is not None:
            weights = read_weights(chunk, self.grouping.weight)
            block = DenseBlock(
                read_columns(chunk, self.model.columns).T[positions],
                None if weights is None else weights[positions],
                self.training.groups[indices],
            )
            held_out = self.assessment.cross_validation.predictor.classify(block, indices, True)
            probabilities = np.full((chunk.n_rows, len(groups)), np.nan)
            probabilities[positions] = held_out.probabilities
            names = self.classifier.group_values.gather(held_out.labels)
            columns["held_out_group"] = names.clear(chunk.n_rows).scatter(positions, names)
            columns |= {
                f"held_out_probability_{name}": probabilities[:, index] for index, name in enumerate(groups)
            }
        if self.test is not None and self.is_split:
            subsets = pl.Series(dtype=pl.String).clear(chunk.n_rows).scatter(positions, "training")
            columns["subset"] = subsets.scatter(_locate_rows(self.test.rows, chunk)[1], "test")
        return columns


def discriminate_table(
    table: Table,
    group: str,
    *,
    columns: Names = None,
    exclude: Names = None,
    weight: str | None = None,
    quadratic: bool = False,
    priors: str | None = None,
    stepwise: bool = False,
    cross_validate: bool = False,
    test_data: Table | None = None,
    test_fraction: float | None = None,
    seed: int = 0,
    missing: Sequence[str] = (),
) -> TableDiscriminant:
    """`priors` is "equal", "proportional", or a list such as "0.7,0.3" or "Alaska=0.7,Canada=0.3".

    `missing` adds to the values that mark a missing group.
    """
    group = find_column(table, group, "--group")
    reserved = {group: "the groups"}
    if weight is not None:
        weight = find_column(table, weight, "--weight")
        if weight == group:
            raise InputError(f"Column {group!r} can't hold both the groups and the weights.")
        reserved[weight] = "weights"
    choice = choose_columns(table, columns, exclude, reserved)
    grouping = Grouping.from_table(table, group, choice.used, weight, missing)
    counts = grouping.count_groups(table)
    groups = Groups.from_counts(table, grouping, counts, check_spelling="=" not in (priors or ""))
    options = DiscriminantOptions(
        "quadratic" if quadratic else "linear", _parse_priors(priors, groups.names), stepwise
    )

    def read_subset(subset: int) -> GroupedRows:
        assigner = None
        if test_fraction is not None:
            assigner = StratifiedAssigner.from_test_fraction(groups.sizes, test_fraction, seed)
        return GroupedRows.from_table(table, grouping, groups.indices, assigner, subset)

    training = read_subset(0)
    model, moments = fit_discriminant(training.rows, options, groups.names, choice.used, for_statistics=True)
    rule = model.drop_unselected_columns()
    classifier = TableClassifier(rule, rule.columns, tuple(missing), groups.classes, group)
    test = None
    if test_data is not None:
        if isinstance(outcome := classifier.evaluate(test_data, weight), str):
            raise InputError(f"Can't use --test-data: {outcome}")
        test = outcome
    elif test_fraction is not None:
        test_rows = read_subset(1)
        size = format_count(test_rows.rows.n_rows, "row")
        note = f"Test set: {size}, drawn at random within each group with --seed {seed}."
        test = Evaluation(test_rows, evaluate_classifier(test_rows.rows, model), (note,))
    assessment = assess_classifier(training.rows, model, moments, cross_validate=cross_validate, seed=seed)
    notes = (*table.notes, *counts.describe_unused_rows(), *groups.notes, *(test.notes if test else ()))
    # The name also identifies clusters that were made on another scale or from other columns too.
    is_clustered = assessment.has_clustered_groups or bool(_CLUSTER_COLUMN.fullmatch(group))
    assessment = replace(assessment, test=test.result if test else None, has_clustered_groups=is_clustered)
    return TableDiscriminant(
        table,
        grouping,
        choice,
        counts,
        classifier,
        assessment,
        training,
        test,
        test_fraction is not None,
        notes,
    )


def _locate_rows(rows: GroupedRows, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """The indices in `rows` of those that are in `chunk`, and their positions in it."""
    start, stop = rows.indices.searchsorted([chunk.start, chunk.start + chunk.n_rows])
    return np.arange(start, stop), rows.indices[start:stop] - chunk.start


def _parse_priors(text: str | None, groups: list[str]) -> str | list[float] | None:
    if text in (None, "equal", "proportional"):
        return text
    entries = [entry.rpartition("=") for entry in str(text).split(",")]
    try:
        priors = [float(number) for _, _, number in entries]
    except ValueError:
        raise InputError(
            f"--priors must be equal, proportional, or a number for each group, as in 0.7,0.3; got {text!r}."
        ) from None
    if not any(sign for _, sign, _ in entries):
        return priors
    named = [unicodedata.normalize("NFC", name.strip()) for name, _, _ in entries]
    if sorted(named) != sorted(groups):
        raise InputError(
            f"--priors must name each group once. The groups are {format_list(list(map(repr, groups)))}."
        )
    return [priors[named.index(group)] for group in groups]
