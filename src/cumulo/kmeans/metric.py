"""The metric and the overflow factor. Everything below this module computes plain Euclidean distances."""

import math
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from cumulo.core import operations
from cumulo.core.errors import InputError
from cumulo.core.rows import Array, Rows

METRICS = ("euclidean", "cosine")
# Squared differences of values in this range neither overflow nor underflow, even with weights.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-100, 1e100


@dataclass(frozen=True)
class ScaledRows:
    """Rows normalized for the cosine metric, then multiplied by `factor`, a power of two.

    `ScaledRows(rows, metric)` wraps rows that are in that form already, such as a sample of other scaled
    rows. Use `prepare_rows` for any others.
    """

    rows: Rows
    metric: str = "euclidean"
    factor: float = 1.0

    @property
    def spherical(self) -> bool:
        """Whether rows and centres have unit length."""
        return self.metric == "cosine"

    def project_centers(self, centers: Array) -> Array:
        """The nearest valid centres for the metric: unit vectors for cosine, otherwise `centers` itself."""
        return normalize_centers(centers) if self.spherical else centers

    def scale_centers(self, centers: np.ndarray) -> Array:
        """Convert centres in the input's units to the units and device of `rows`."""
        centers = np.ascontiguousarray(centers, np.float64)
        return self.rows.to_device(centers if self.factor == 1 else centers * self.factor)

    def unscale(self, values: Array) -> Array:
        """Convert centres, sums or distances to the input's units. The result may be `values` itself."""
        return values if self.factor == 1 else values / self.factor

    def unscale_squared(self, values: Array) -> Array:
        """Convert squared distances or inertias to the input's units. They may overflow to infinity."""
        if self.factor == 1:
            return values
        with np.errstate(over="ignore"):
            return values / self.factor / self.factor


def prepare_rows(rows: Rows, metric: str = "euclidean", centers: np.ndarray | None = None) -> ScaledRows:
    """Check that the rows are finite, and scale them for distances to each other or to `centers`."""
    if metric not in METRICS:
        raise InputError(f'metric must be "euclidean" or "cosine", got {metric!r}.')
    if metric == "cosine":
        rows = rows.transform_blocks(methodcaller("normalize_rows"))
    magnitude = operations.compute_magnitude(rows)
    if centers is not None:
        magnitude = max(magnitude, float(np.max(centers)), -float(np.min(centers)))
    if magnitude == 0 or MIN_MAGNITUDE < magnitude < MAX_MAGNITUDE:
        return ScaledRows(rows, metric)
    # Large data is scaled to 2^300, not to 1, so that its small values do not underflow when squared.
    target_exponent = 300 if magnitude > 1 else 0
    factor = 2.0 ** min(target_exponent - math.frexp(min(magnitude, 1e308))[1], 1000)
    return ScaledRows(rows.transform_blocks(methodcaller("scale_rows", factor)), metric, factor)


def normalize_centers(centers: Array) -> Array:
    """Scale each centre to unit length. A zero vector stays zero."""
    norms = (centers * centers).sum(1)[:, None] ** 0.5
    return centers / (norms + (norms == 0))
