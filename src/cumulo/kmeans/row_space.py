"""Coordinates within the span of the rows, for far fewer rows than columns.

n rows span at most n dimensions. The Cholesky factor of their Gram matrix gives each row n coordinates with
the same pairwise distances, so a partition has the same inertia there and costs n / d as much to search.
"""

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.rows import MemoryRows, Rows
from cumulo.kernels.cpu.cholesky import factorize_gram
from cumulo.kernels.jit.simd import DOUBLE_LANES

# benchmarks/shapes.py sets these. The Gram matrix costs n^2 d.
_MAX_ROWS, _MIN_COLUMNS_PER_ROW, _MIN_COLUMNS = 512, 4, 512
_MIN_PIVOT_FRACTION = 1e-10


def has_small_span(rows: Rows) -> bool:
    is_dense = isinstance(rows, MemoryRows) and isinstance(rows.block, DenseBlock)
    is_wide = rows.n_columns >= max(_MIN_COLUMNS_PER_ROW * rows.n_rows, _MIN_COLUMNS)
    return is_dense and is_wide and rows.n_rows <= _MAX_ROWS


def project_to_span(block: DenseBlock) -> DenseBlock:
    """Rows of about n columns, whose distances are the block's up to rounding in the Gram matrix."""
    origin = block.screen.transform.origin
    centered = np.subtract(block.values, origin, dtype=np.float64)
    factor = np.zeros((block.n_rows, block.n_rows + -block.n_rows % DOUBLE_LANES))
    factorize_gram(centered @ centered.T, _MIN_PIVOT_FRACTION, factor)
    return DenseBlock(factor, block.weights)


def compute_means(block: DenseBlock, labels: np.ndarray, k: int) -> np.ndarray:
    """Each label's weighted mean. A label without rows gets the first row."""
    weights = np.ones(block.n_rows) if block.weights is None else block.weights
    memberships = (labels == np.arange(k)[:, None]) * weights
    memberships[memberships.sum(1) == 0, 0] = 1
    return memberships / memberships.sum(1, keepdims=True) @ block.values
