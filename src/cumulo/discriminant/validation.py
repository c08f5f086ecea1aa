"""Classifying each row by a rule that was fitted without it, and splitting rows by group."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.blocks.dense.partitions import concatenate_chunks, iterate_dense_chunks
from cumulo.core.errors import InputError
from cumulo.core.rows import Block, Rows
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.fit import DiscriminantOptions, compute_group_moments, fit_moments
from cumulo.discriminant.passes import (
    NO_DOWNDATE,
    Moments,
    classify_block,
    compute_degrees_of_freedom,
    compute_moments,
    count_distinct_rows,
    get_groups,
    get_row_indices,
)
from cumulo.discriminant.prediction import validate_labels
from cumulo.kernels.cpu.discriminant import Downdate, Geometry, Outputs

FOLD_COUNT = 10
# Folds replace leave-one-out refits that would exceed this many multiplications, a few seconds' work.
_MAX_REFIT_COST = 2e10
# A refit's overhead in Python, in the same unit.
_REFIT_OVERHEAD = 1e7
_ROWS_PER_SLICE = 1 << 18

Result = TypeVar("Result")


class Predictor(Protocol):
    def classify(self, block: DenseBlock, indices: np.ndarray, details: bool) -> Outputs:
        """The labels of `block`, which holds the rows with these `indices`.

        `details` requests the squared distances and probabilities too.
        """


class RowSubset(NamedTuple):
    indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    @classmethod
    def from_block(cls, block: DenseBlock, positions: np.ndarray) -> "RowSubset":
        weights = np.ones(len(positions)) if block.weights is None else block.weights[positions]
        return cls(
            positions + block.first_row, block.values[positions], weights, get_groups(block)[positions]
        )

    def to_block(self) -> DenseBlock:
        return DenseBlock(self.values, self.weights, self.groups)


class StratifiedAssigner:
    """Assigns rows to subsets at random, with fixed counts per group, whatever the rows' chunking."""

    def __init__(self, group_sizes: np.ndarray, subsets: np.ndarray, seed: int) -> None:
        """`subsets` has the subset of each row, for rows sorted by group. It is shuffled in place."""
        self._subsets, self._cursors = subsets, group_sizes.cumsum() - group_sizes
        rng = np.random.default_rng(seed)
        for group_subsets in np.split(subsets, self._cursors[1:]):
            rng.shuffle(group_subsets)

    @classmethod
    def from_test_fraction(cls, group_sizes: np.ndarray, fraction: float, seed: int) -> "StratifiedAssigner":
        """Subset 1 is the test set. Every group keeps a training row."""
        if not 0 < fraction < 1:
            raise InputError(f"--test-fraction must be between 0 and 1, such as 0.3, got {fraction:g}.")
        test_sizes = np.diff(np.floor(group_sizes.cumsum() * fraction + 0.5), prepend=0).astype(np.intp)
        test_sizes = np.minimum(test_sizes, group_sizes - 1)
        if not test_sizes.any():
            raise InputError(
                f"--test-fraction {fraction:g} of {group_sizes.sum():,} rows leaves no test row. "
                "Raise it, or use --cross-validate."
            )
        run_lengths = np.column_stack([group_sizes - test_sizes, test_sizes]).ravel()
        return cls(
            group_sizes, np.resize(np.array([0, 1], np.int8), len(run_lengths)).repeat(run_lengths), seed
        )

    def assign_next(self, groups: np.ndarray) -> np.ndarray:
        """The subsets of the next rows, which are in these groups."""
        sizes = np.bincount(groups, minlength=len(self._cursors))
        positions = (self._cursors - (sizes.cumsum() - sizes)).repeat(sizes) + np.arange(len(groups))
        self._cursors += sizes
        subsets = np.empty(len(groups), self._subsets.dtype)
        subsets[groups.astype(np.uint16).argsort(kind="stable")] = self._subsets[positions]
        return subsets


def choose_fold_count(model: Discriminant) -> int | None:
    """None for leave-one-out, which is used unless it would take too many refits."""
    row_count, d = int(model.counts.sum()), len(model.columns)
    factorizations = 1 if model.method == "linear" else 1 + 4 * len(model.groups)
    refit_cost = factorizations * d**3 + row_count * d * d + _REFIT_OVERHEAD
    # After stepwise selection leave-one-out has a high variance, since all its fits select alike.
    needs_folds = model.selected or (model.shrinkage and row_count * refit_cost > _MAX_REFIT_COST)
    return FOLD_COUNT if needs_folds and row_count > FOLD_COUNT else None


def run_held_out(
    rows: Rows,
    model: Discriminant,
    task: Callable[[Predictor], Result],
    fold_count: int | None,
    seed: int = 0,
) -> tuple[Result, Predictor]:
    """Run `task` on a predictor that holds out each of the fitted `rows`, and return that predictor too.

    A refit repeats the selection of columns and the shrinkage, and keeps the priors.
    """
    predictor: Predictor
    if fold_count is not None:
        predictor = _fit_folds(rows, model, fold_count, seed)
    elif model.selected or model.shrinkage:
        predictor = _refit_each(rows, model, _collect_rows(rows), None)
    else:
        predictor = downdating = _DowndatePredictor(model.geometry, _build_downdate(model))
        try:
            return task(predictor), predictor
        except _RefitNeededError:
            predictor = _refit_each(rows, model, _collect_rows(rows, downdating), downdating)
    return task(predictor), predictor


def compute_held_out_probabilities(rows: Rows, model: Discriminant) -> np.ndarray:
    """Each fitted row's probabilities, shape (rows, groups), from a fit to all the other rows."""

    def predict(predictor: Predictor) -> np.ndarray:
        return concatenate_chunks(rows.reduce(partial(_predict_probabilities, predictor)))

    return run_held_out(rows, model, predict, None)[0]


def _predict_probabilities(predictor: Predictor, block: Block) -> list[np.ndarray]:
    chunks = iterate_dense_chunks(block)
    return [predictor.classify(chunk, get_row_indices(chunk), True).probabilities for chunk in chunks]


class _RefitNeededError(Exception):
    """A row alone spans some direction, so that a downdate would leave only rounding error there."""


@dataclass(frozen=True)
class _DowndatePredictor:
    """Leave-one-out by rank-one downdates."""

    geometry: Geometry
    downdate: Downdate

    def classify(self, block: DenseBlock, indices: np.ndarray, details: bool) -> Outputs:
        outputs = self.classify_where_possible(block, details)
        if outputs.labels.min(initial=0) < 0:
            raise _RefitNeededError
        return outputs

    def classify_where_possible(self, block: DenseBlock, details: bool) -> Outputs:
        return classify_block(
            block, self.geometry, squared_distances=details, probabilities=details, downdate=self.downdate
        )


@dataclass(frozen=True)
class _FoldPredictor:
    folds: np.ndarray  # (rows,)
    geometries: Iterable[Geometry]  # of the fit without each fold
    group_count: int

    def classify(self, block: DenseBlock, indices: np.ndarray, details: bool) -> Outputs:
        folds = self.folds[indices]
        outputs = Outputs.allocate(block.n_rows, self.group_count, details, details)
        for fold, geometry in enumerate(self.geometries):
            if (members := np.flatnonzero(folds == fold)).size:
                subset = DenseBlock(block.values[members])
                computed = classify_block(subset, geometry, squared_distances=details, probabilities=details)
                _copy_outputs(computed, slice(None), outputs, members)
        validate_labels(outputs.labels, block, indices)
        return outputs


@dataclass(frozen=True)
class _TabulatedPredictor:
    """Stored outputs for the rows in `indices`, and `fallback`'s for any others."""

    indices: np.ndarray  # sorted
    outputs: Outputs
    fallback: _DowndatePredictor | None = None

    def classify(self, block: DenseBlock, indices: np.ndarray, details: bool) -> Outputs:
        if self.fallback is None:
            outputs = Outputs.allocate(block.n_rows, self.outputs.probabilities.shape[1], details, details)
        else:
            outputs = self.fallback.classify_where_possible(block, details)
        stored = np.flatnonzero(np.isin(indices, self.indices))
        _copy_outputs(self.outputs, self.indices.searchsorted(indices[stored]), outputs, stored)
        return outputs


def _copy_outputs(
    source: Outputs, source_rows: np.ndarray | slice, target: Outputs, rows: np.ndarray
) -> None:
    for source_array, target_array in zip(source, target, strict=True):
        if len(target_array):
            target_array[rows] = source_array[source_rows]


def _build_downdate(model: Discriminant) -> Downdate:
    ranks = np.full(len(model.groups), float(len(model.used) - len(model.separating)))
    for group, columns in model.flat.items():
        ranks[group] -= len(columns)
    return NO_DOWNDATE._replace(
        group_weights=np.array(model.weights),
        counts=model.counts.astype(float),
        degrees_of_freedom=compute_degrees_of_freedom(model.counts, model.weights),
        ranks=ranks,
        means=np.linalg.qr(model.geometry.targets.T).R.T.copy(),
    )


def _fit_folds(rows: Rows, model: Discriminant, fold_count: int, seed: int) -> Predictor:
    group_count, pooled = len(model.groups), model.method == "linear"
    slices = rows.reduce(_get_group_slices)
    sizes = np.sum([np.bincount(groups, minlength=group_count) for groups in slices], axis=0)
    assigner = StratifiedAssigner(sizes, np.resize(np.arange(fold_count, dtype=np.int8), rows.n_rows), seed)
    folds = np.concatenate([assigner.assign_next(groups) for groups in slices])
    geometries = (
        _refit(rows, model, compute_group_moments(rows, group_count, pooled, excluded), excluded)
        for excluded in (np.flatnonzero(folds == fold) for fold in range(fold_count))
    )
    if rows.n_rows > rows.n_columns:
        return _FoldPredictor(folds, list(geometries), group_count)
    # The rows take less memory than the fits, so hold one fit at a time.
    subset = _collect_rows(rows)
    outputs = _FoldPredictor(folds, geometries, group_count).classify(subset.to_block(), subset.indices, True)
    return _TabulatedPredictor(subset.indices, outputs)


def _refit_each(
    rows: Rows, model: Discriminant, subset: RowSubset, fallback: _DowndatePredictor | None
) -> Predictor:
    """Classify each row of `subset` by a refit without it. The refits share the other rows' moments."""
    group_count, pooled, block = len(model.groups), model.method == "linear", subset.to_block()
    scales = compute_group_moments(rows, group_count, pooled).scales
    compute = partial(compute_moments, n_groups=group_count, pooled=pooled, scales=scales)
    others = rows.reduce(partial(compute, excluded=subset.indices))
    positions = np.arange(block.n_rows)

    def iter_geometries() -> Iterator[Geometry]:
        for excluded in positions[:, None]:
            yield _refit(rows, model, others + compute(block, excluded=excluded), subset.indices[excluded])

    outputs = _FoldPredictor(positions, iter_geometries(), group_count).classify(block, positions, True)
    return _TabulatedPredictor(subset.indices, outputs, fallback)


def _refit(rows: Rows, model: Discriminant, moments: Moments, excluded: np.ndarray) -> Geometry:
    options = DiscriminantOptions(model.method, model.priors, bool(model.selected))
    count_distinct = partial(count_distinct_rows, rows, moments.counts, excluded)
    try:
        return fit_moments(moments, options, model.groups, model.columns, count_distinct).geometry
    except InputError as error:
        raise InputError(f"Can't cross-validate, since too few rows remain for a refit. {error}") from None


def _get_group_slices(block: Block) -> list[np.ndarray]:
    return np.split(
        get_groups(block).astype(np.uint16), range(_ROWS_PER_SLICE, block.n_rows, _ROWS_PER_SLICE)
    )


def _collect_rows(rows: Rows, downdating: _DowndatePredictor | None = None) -> RowSubset:
    """The rows that `downdating` can't classify, or all rows without it."""
    subsets = rows.reduce(partial(_collect_block_rows, downdating))
    return RowSubset(*map(np.concatenate, zip(*subsets, strict=True)))


def _collect_block_rows(downdating: _DowndatePredictor | None, block: Block) -> list[RowSubset]:
    subsets = []
    for chunk in iterate_dense_chunks(block):
        positions = np.arange(chunk.n_rows)
        if downdating is not None:
            positions = positions[downdating.classify_where_possible(chunk, False).labels < 0]
        subsets.append(RowSubset.from_block(chunk, positions))
    return subsets
