"""Arranging centres in slots and groups for the sweep."""

import numpy as np

from cumulo.kernels.cpu.bounds import Centers, Layout, update_centers
from cumulo.kernels.cpu.screen import AffineTransform, allocate_panels
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.simd import LANES

_POWER_ITERATIONS = 3
# With less of the variance along their principal direction, no split brings centres much closer together
# (benchmarks/embeddings.py; Fashion-MNIST in benchmarks/kmeans.py).
_MIN_EXPLAINED_VARIANCE, _MIN_ISOTROPIC_COLUMNS = 0.15, 48


def allocate_centers(order: np.ndarray, column_count: int, group_size: int, is_quantized: bool) -> Centers:
    """Allocate slots for the centres in `order`. `pack_centers` fills them."""
    k = len(order)
    # A single group keeps its padding, so that `find_neighbors` can read whole register tiles.
    tile_count = -(-max(k, group_size) // LANES)
    slot_mask = (1 << (tile_count * LANES - 1).bit_length()) - 1
    center_of, group_of = np.zeros(slot_mask + 1, np.int32), np.zeros(k + 1, np.int32)
    center_of[:k] = order
    if k > group_size:
        group_of[order] = np.arange(k) // group_size
    return Centers(
        np.full((k, column_count), np.inf),
        np.zeros(k + LANES, np.float32),
        np.zeros(-(-k // group_size), np.float32),
        Layout(center_of, group_of, group_size, slot_mask),
        allocate_panels(tile_count, column_count, is_quantized),
    )


def pack_centers(values: np.ndarray, transform: AffineTransform, centers: Centers) -> None:
    threads.run_parallel(
        update_centers, len(centers.group_shifts), 2 * values.size, values, transform, centers
    )


def order_centers(centers: np.ndarray, transform: AffineTransform, group_size: int) -> np.ndarray:
    """Order centres so that each run of `group_size` can be pruned together.

    They are bisected along principal directions, which makes groups compact. In many effective dimensions
    they are sorted by norm instead: outlying centres have few rows and move far, and one such centre would
    loosen its whole group's bound.
    """
    indices = np.arange(len(centers))
    if len(centers) <= group_size:
        return indices
    with np.errstate(all="ignore"):
        transformed = ((centers - transform.origin) * transform.scale).astype(np.float32)
        return _bisect_centers(transformed - transformed.mean(0), indices, group_size)


def _bisect_centers(centers: np.ndarray, indices: np.ndarray, group_size: int) -> np.ndarray:
    if len(indices) <= group_size:
        return indices
    members = centers[indices]
    deviations = members - members.mean(0)
    # `einsum`, because BLAS would leave threads spinning while the sweep runs.
    projections = np.einsum("ij,j", deviations, deviations[0])
    for _ in range(_POWER_ITERATIONS):
        direction = np.einsum("ij,i", deviations, projections / np.abs(projections).max())
        projections = np.einsum("ij,j", deviations, direction / np.sqrt((direction * direction).sum()))
    is_isotropic = (projections**2).sum() < _MIN_EXPLAINED_VARIANCE * np.einsum(
        "ij,ij", deviations, deviations
    )
    if is_isotropic and centers.shape[1] >= _MIN_ISOTROPIC_COLUMNS:
        return indices[np.einsum("ij,ij->i", members, members).argsort()]
    ordered, half = indices[projections.argsort()], -(-len(indices) // (2 * group_size)) * group_size
    return np.concatenate(
        [_bisect_centers(centers, part, group_size) for part in (ordered[:half], ordered[half:])]
    )
