"""Projection of rows with any number of columns onto one, two or three plot axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from cumulo.plots.style import is_3d

CELLS_PER_CHUNK = 1 << 20
MAX_COVARIANCE_COLUMNS = 1024


class PrincipalComponents(NamedTuple):
    directions: np.ndarray  # (columns, axes), orthonormal
    variance_fractions: np.ndarray  # (axes,)

    def project_incomplete_rows(self, partial_sums: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Project rows by least squares on their observed values, which avoids a bias towards the origin.

        As in probabilistic PCA, each axis is damped by the ratio of the residual variance to its own.
        """
        n_columns, n_axes = self.directions.shape
        residual_variance = max((1 - self.variance_fractions.sum()) / (n_columns - n_axes), 1e-9)
        damping = residual_variance / np.maximum(self.variance_fractions, residual_variance)
        grams = np.tensordot(observed, self.directions[:, :, None] * self.directions[:, None, :], 1)
        return np.linalg.solve(grams + np.diag(damping), partial_sums[..., None])[..., 0] * (1 + damping)


@dataclass(frozen=True)
class Projection:
    """The columns themselves, or `(rows - origin) @ basis`."""

    names: list[str]
    origin: np.ndarray | None = None
    basis: np.ndarray | None = None
    components: PrincipalComponents | None = None  # used to project rows with missing values

    @property
    def n_axes(self) -> int:
        return len(self.names)

    @property
    def projected(self) -> bool:
        return self.basis is not None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.basis is None:
            return values
        points = np.concatenate(
            [chunk @ self.basis for chunk in _iterate_centered_chunks(values, self.origin)]
        )
        if self.components is not None and (has_missing := np.isnan(values).any(1)).any():
            points[has_missing] = self.components.project_incomplete_rows(
                points[has_missing], ~np.isnan(values[has_missing])
            )
        return points


def get_max_axis_count(ax: Axes | None, n_columns: int) -> int:
    """3 for 3-D axes, or for three columns and no given axes; otherwise 2."""
    return 3 if is_3d(ax) or (ax is None and n_columns == 3) else 2


def fit_projection(values: np.ndarray, names: list[str], factors: np.ndarray, n_axes: int) -> Projection:
    """The columns if they fit on the axes, else the principal components of the scaled columns."""
    if values.shape[1] <= n_axes:
        return Projection(names)
    origin = _compute_column_means(values)
    # Scale the largest deviation to 1, so that squares neither overflow nor underflow.
    max_deviation = max(np.abs(chunk * factors).max() for chunk in _iterate_centered_chunks(values, origin))
    directions, fractions = _compute_principal_components(
        values, origin, factors / (max_deviation or 1), n_axes
    )
    # An eigenvector's sign is arbitrary: make its largest loading positive.
    dominant = np.abs(directions).argmax(0)
    directions = directions * np.sign(directions[dominant, range(n_axes)])
    titles = [
        f"Principal component {i + 1} ({fraction:.0%} of variance)" for i, fraction in enumerate(fractions)
    ]
    return Projection(
        titles, origin, directions * factors[:, None], PrincipalComponents(directions, fractions)
    )


def _compute_column_means(values: np.ndarray) -> np.ndarray:
    present = ~np.isnan(values)
    return values.sum(0, dtype=np.float64, where=present) / np.maximum(present.sum(0), 1)


def _iterate_centered_chunks(values: np.ndarray, origin: np.ndarray | None) -> Iterator[np.ndarray]:
    """Chunks of `values - origin` in float64, with 0 for missing values."""
    chunk_rows = max(CELLS_PER_CHUNK // values.shape[1], 1)
    for start in range(0, len(values), chunk_rows):
        chunk = values[start : start + chunk_rows] - origin
        chunk[np.isnan(chunk)] = 0
        yield chunk


def _compute_principal_components(
    values: np.ndarray, origin: np.ndarray, factors: np.ndarray, n_axes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenvectors as columns, and each one's fraction of the variance."""

    def iterate_chunks() -> Iterator[np.ndarray]:
        return (chunk * factors for chunk in _iterate_centered_chunks(values, origin))

    n_columns = values.shape[1]
    total = sum(float(np.vdot(chunk, chunk)) for chunk in iterate_chunks())
    if total == 0:
        return np.eye(n_columns, n_axes), np.zeros(n_axes)
    if n_columns <= MAX_COVARIANCE_COLUMNS:
        variances, directions = np.linalg.eigh(sum(chunk.T @ chunk for chunk in iterate_chunks()))
    else:
        import scipy.sparse.linalg

        scatter = scipy.sparse.linalg.LinearOperator(
            (n_columns, n_columns),
            lambda vector: sum(chunk.T @ (chunk @ vector) for chunk in iterate_chunks()),
            dtype=float,
        )
        start = np.random.default_rng(0).normal(size=n_columns)
        variances, directions = scipy.sparse.linalg.eigsh(scatter, n_axes, v0=start, tol=1e-4)
    leading = np.argsort(-variances)[:n_axes]
    return directions[:, leading], np.maximum(variances[leading], 0) / total
