"""A Cholesky factorization whose rounding, unlike LAPACK's, does not depend on the thread count."""

import numpy as np

from cumulo.kernels.jit.compiler import kernel
from cumulo.kernels.jit.simd import DOUBLE_LANES, fma, load, reduce_sum, splat


@kernel
def factorize_gram(gram: np.ndarray, min_pivot_fraction: float, factor: np.ndarray) -> None:
    """Write the lower triangular `factor`, which must be zeros with rows padded to whole vectors.

    A row whose pivot is under `min_pivot_fraction` of its squared norm counts as dependent on earlier rows.
    """
    width = factor.shape[1]
    for row in range(len(gram)):
        for column in range(row + 1):
            products = splat(0.0)
            for index in range(0, column, DOUBLE_LANES):
                products = fma(
                    load(factor, row * width + index), load(factor, column * width + index), products
                )
            residual = gram[row, column] - reduce_sum(products)
            if column < row:
                factor[row, column] = residual / factor[column, column] if factor[column, column] else 0.0
            elif residual > min_pivot_fraction * gram[row, row]:
                factor[row, row] = np.sqrt(residual)
