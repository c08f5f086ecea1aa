"""Applying a fitted discriminant rule to rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cumulo.blocks.dense.partitions import concatenate_chunks, iterate_dense_chunks
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Block, Rows
from cumulo.discriminant.classifier import Discriminant
from cumulo.discriminant.passes import classify_block, get_row_indices
from cumulo.kernels.cpu.discriminant import Geometry, Outputs


@dataclass(frozen=True)
class ModelPredictor:
    model: Discriminant

    def classify(self, block: Block, indices: np.ndarray, details: bool) -> Outputs:
        geometry = self.model.geometry if details else self.model.reduced_geometry
        outputs = classify_block(block, geometry, squared_distances=details, probabilities=details)
        validate_labels(outputs.labels, block, indices)
        return outputs


def validate_labels(labels: np.ndarray, block: Block, indices: np.ndarray | None = None) -> None:
    """Raise if a row of `block` has no finite distance. `indices` default to the block's own."""
    if labels.min(initial=0) < 0:
        block.compute_magnitude()  # raises at a NaN or an infinity
        row = (get_row_indices(block) if indices is None else indices)[labels.argmin()]
        raise InputError(f"Row {row} (from 0) is too far from every group to be classified. Check its units.")


def predict_labels(rows: Rows, model: Discriminant) -> Any:
    """Each row's most probable group, from 0; the first wins a tie."""
    return rows.map(partial(_compute_output, model.reduced_geometry, "labels"))


def predict_probabilities(rows: Rows, model: Discriminant) -> Any:
    """Each group's posterior probability, (rows, groups)."""
    return rows.map(partial(_compute_output, model.reduced_geometry, "probabilities"))


def compute_squared_distances(rows: Rows, model: Discriminant) -> Any:
    """Generalised squared distances, (rows, groups): Mahalanobis's plus `model.offsets`."""
    return rows.map(partial(_compute_output, model.geometry, "squared_distances"))


def compute_scores(rows: Rows, model: Discriminant) -> Any:
    """The groups' linear functions, (rows, groups), or if quadratic minus half the squared distances."""
    if model.method == "quadratic":
        return rows.map(partial(_compute_quadratic_scores, model.geometry))
    coefficients, constants = model.compute_linear_functions()
    return rows.map(partial(_apply_affine, np.zeros(rows.n_columns), coefficients.T, constants))


def compute_variates(rows: Rows, model: Discriminant) -> Any:
    """The canonical variates: one fewer than the groups, or as many as the columns used."""
    return rows.map(partial(_apply_affine, *model.compute_canonical_axes(), 0.0))


def _compute_output(geometry: Geometry, field: str, block: Block) -> Array:
    out = classify_block(
        block,
        geometry,
        squared_distances=field == "squared_distances",
        probabilities=field == "probabilities",
    )
    validate_labels(out.labels, block)
    return block.to_device(getattr(out, field))


def _compute_quadratic_scores(geometry: Geometry, block: Block) -> Array:
    return -0.5 * _compute_output(geometry, "squared_distances", block)


def _apply_affine(origin: np.ndarray, matrix: np.ndarray, constants: Any, block: Block) -> Array:
    block.compute_magnitude()
    chunks = [(chunk.values - origin) @ matrix + constants for chunk in iterate_dense_chunks(block)]
    return block.to_device(concatenate_chunks(chunks))
