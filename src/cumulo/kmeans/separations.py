"""Distances between centres."""

import numpy as np

from cumulo.blocks.dense.block import DenseBlock


def compute_squared_separations(centers: np.ndarray) -> np.ndarray:
    """Pairwise squared distances, shape (k, k). The diagonal is infinite, so that minima skip it."""
    squared_distances = DenseBlock(centers).compute_squared_distances(centers)
    np.fill_diagonal(squared_distances, np.inf)
    return squared_distances
