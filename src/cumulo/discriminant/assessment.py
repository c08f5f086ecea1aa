"""How well a discriminant rule classifies rows whose groups are known."""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dense.partitions import iterate_dense_chunks
from cumulo.core.rows import Block, Rows
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.passes import Moments, classify_block, get_groups, get_row_indices
from cumulo.discriminant.prediction import ModelPredictor
from cumulo.discriminant.statistics import Statistics, compute_statistics
from cumulo.discriminant.stepwise import Step, select_columns
from cumulo.discriminant.validation import Predictor, RowSubset, choose_fold_count, run_held_out
from cumulo.discriminant.whitening import is_above_rounding

# With more groups, nothing is reported for each pair of groups.
MAX_PAIRED_GROUPS = 100
# Distances and probabilities are kept for the first misclassified rows: up to this many rows x groups, or
# with more than `MAX_PAIRED_GROUPS` groups, this many rows.
_MAX_DETAIL_VALUES, _MIN_DETAIL_ROWS = 1 << 18, 25
# Groups are taken for clusters if normal groups would have at least `_MIN_EXPECTED_ERRORS` misclassified
# rows (none has probability 0.007), and `_MIN_ERROR_RATIO` times as many as the nearest mean misclassifies.
_MIN_EXPECTED_ERRORS, _MIN_ERROR_RATIO = 5, 20
# Below this fitted accuracy, the passes of that check are skipped.
_MIN_CLUSTER_ACCURACY = 0.8


@dataclass(frozen=True, eq=False)
class ClassificationResult:
    """The correctly classified weight of each group, and the misclassified rows. Blocks' results add up."""

    correct: np.ndarray  # (groups,)
    rows: np.ndarray  # indices of the misclassified rows, ascending
    groups: np.ndarray  # their true groups
    labels: np.ndarray  # their predicted groups
    weights: np.ndarray | None
    squared_distances: np.ndarray  # (the first of `rows`, groups), generalised
    probabilities: np.ndarray  # likewise

    @property
    def totals(self) -> np.ndarray:
        """The weight of each true group."""
        return self.correct + np.bincount(self.groups, self.weights, len(self.correct))

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / self.totals.sum())

    @property
    def table(self) -> np.ndarray:
        """The confusion matrix: the weight of each (predicted group, true group)."""
        table = np.diag(self.correct)
        np.add.at(table, (self.labels, self.groups), 1.0 if self.weights is None else self.weights)
        return table

    def __add__(self, other: "ClassificationResult") -> "ClassificationResult":
        detail_count = _get_detail_limit(len(self.correct)) - len(self.probabilities)
        return ClassificationResult(
            self.correct + other.correct,
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.groups, other.groups]),
            np.concatenate([self.labels, other.labels]),
            None if self.weights is None else np.concatenate([self.weights, other.weights]),  # type: ignore[list-item]
            np.concatenate([self.squared_distances, other.squared_distances[:detail_count]]),
            np.concatenate([self.probabilities, other.probabilities[:detail_count]]),
        )


class CrossValidation(NamedTuple):
    result: ClassificationResult
    predictor: Predictor
    fold_count: int | None  # None for leave-one-out


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """A rule with its statistics and its results. If only test rows were given, `fitted` is `test`."""

    model: Discriminant
    statistics: Statistics
    fitted: ClassificationResult
    cross_validation: CrossValidation | None = None
    test: ClassificationResult | None = None
    steps: tuple[Step, ...] = ()
    has_clustered_groups: bool = False

    @property
    def held_out(self) -> ClassificationResult | None:
        return self.cross_validation and self.cross_validation.result


def assess_classifier(
    rows: Rows, model: Discriminant, moments: Moments, *, cross_validate: bool = False, seed: int = 0
) -> Assessment:
    """Assess `model` on the `rows` that it was fitted to, which have these `moments`."""
    cross_validation = None
    if cross_validate:
        fold_count = choose_fold_count(model)
        task = partial(_evaluate, rows, len(model.groups))
        cross_validation = CrossValidation(*run_held_out(rows, model, task, fold_count, seed), fold_count)
    fitted = evaluate_classifier(rows, model)
    return Assessment(
        model,
        compute_statistics(model, moments),
        fitted,
        cross_validation,
        steps=select_columns(moments).steps if model.selected else (),
        has_clustered_groups=fitted.accuracy >= _MIN_CLUSTER_ACCURACY and _is_kmeans_partition(rows, model),
    )


def _is_kmeans_partition(rows: Rows, model: Discriminant) -> bool:
    """Whether the groups adjoin, yet each row is nearest to its own group's mean, unscaled or standardised.

    Of a normal group at Mahalanobis distance D from its nearest neighbour, ndtr(-D / 2) lies beyond the
    midpoint. K-means puts no row there.
    """
    if len(model.groups) > MAX_PAIRED_GROUPS or not model.counts.all():
        return False
    linear = replace(model, group_whiteners=None, priors=np.full(len(model.groups), 1 / len(model.groups)))
    nearest_distances = np.sort(linear.compute_group_distances())[:, 1] ** 0.5
    expected_errors = model.counts @ ndtr(-nearest_distances / 2)
    deviations = model.total_deviations
    is_varying = is_above_rounding(deviations, model.means)
    rules = (
        replace(linear, whitener=np.diag(1 / np.where(is_varying, scales, np.inf)))
        for scales in (deviations, deviations.max())
    )
    return expected_errors >= _MIN_EXPECTED_ERRORS and any(
        rows.reduce(partial(_count_errors, rule)) * _MIN_ERROR_RATIO <= expected_errors for rule in rules
    )


def _count_errors(model: Discriminant, block: Block) -> int:
    return int((classify_block(block, model.reduced_geometry).labels != get_groups(block)).sum())


def assess_on_test_rows(rows: Rows, model: Discriminant) -> Assessment:
    result = evaluate_classifier(rows, model)
    return Assessment(model, compute_statistics(model, None), result, test=result)


def evaluate_classifier(rows: Rows, model: Discriminant) -> ClassificationResult:
    return _evaluate(rows, len(model.groups), ModelPredictor(model))


def compute_accuracy(rows: Rows, model: Discriminant) -> float:
    """Rows may also have the group `len(model.groups)`, for classes that the model lacks."""
    return _evaluate(rows, len(model.groups) + 1, ModelPredictor(model)).accuracy


def is_fit_of(moments: Moments, model: Discriminant) -> bool:
    """Whether `moments` have the model's group sizes, means and pooled variances, up to rounding."""
    if (moments.counts != model.counts).any():
        return False
    deviations = np.sqrt(np.abs(moments.squares.sum(0)) / moments.degrees_of_freedom.sum())
    tolerance = 1e-7 * model.deviations + 1e-13 * np.abs(model.means).max(0)
    return bool(
        (np.abs(moments.weights - model.weights) <= 1e-9 * model.weights).all()
        and (np.abs(moments.fill_empty_means() / moments.units - model.means) <= tolerance).all()
        and (np.abs(deviations / moments.units - model.deviations) <= tolerance).all()
    )


def _get_detail_limit(group_count: int) -> int:
    return _MAX_DETAIL_VALUES // group_count if group_count <= MAX_PAIRED_GROUPS else _MIN_DETAIL_ROWS


def _evaluate(rows: Rows, group_count: int, predictor: Predictor) -> ClassificationResult:
    return rows.reduce(partial(_evaluate_block, group_count, predictor))


def _evaluate_block(group_count: int, predictor: Predictor, block: Block) -> ClassificationResult:
    chunks = iterate_dense_chunks(block)
    return reduce(operator.add, (_evaluate_chunk(group_count, predictor, chunk) for chunk in chunks))


def _evaluate_chunk(group_count: int, predictor: Predictor, chunk: DenseBlock) -> ClassificationResult:
    labels = predictor.classify(chunk, get_row_indices(chunk), False).labels
    groups, weights = get_groups(chunk), chunk.weights
    correct = labels == groups
    misclassified = np.flatnonzero(~correct if weights is None else ~correct & (weights > 0))
    subset = RowSubset.from_block(chunk, misclassified[: _get_detail_limit(group_count)])
    details = predictor.classify(subset.to_block(), subset.indices, True)
    return ClassificationResult(
        np.bincount(groups, correct if weights is None else correct * weights, group_count),
        misclassified + chunk.first_row,
        groups[misclassified].astype(np.int16),
        labels[misclassified].astype(np.int16),
        None if weights is None else weights[misclassified],
        details.squared_distances,
        details.probabilities,
    )
