"""Null distributions: synthetic rows that resemble the data but have no clusters."""

import numpy as np

from cumulo.blocks.dispatch import is_sparse
from cumulo.core.caching import cached_property
from cumulo.core.rows import Block
from cumulo.silhouette.passes import get_host_values, get_host_weights

# The distribution is estimated from about `_SAMPLE_VALUES` values, and at least `_MIN_SAMPLE_ROWS` rows.
_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 1_000_000, 200
# The number of positions tried for a column's mode.
_MODE_CANDIDATES = 11


class NullModel:
    """Samples three null distributions. Only distances matter, so samples may be in rotated coordinates."""

    def __init__(self, block: Block, rng: np.random.Generator) -> None:
        self.rng = rng
        size = min(block.n_rows, max(_SAMPLE_VALUES // block.n_columns, _MIN_SAMPLE_ROWS))
        order = rng.permutation(block.n_rows)
        cumulative_weights = get_host_weights(block)[order].cumsum()
        indices = cumulative_weights.searchsorted((np.arange(size) + 0.5) * (cumulative_weights[-1] / size))
        values = get_host_values(block)[order[indices]]
        if is_sparse(values):
            values = values[:, np.union1d([0], values.indices)].toarray()  # the sample's occupied columns
        self.values = values - values.mean(0, dtype=np.float64)

    def sample_box(self, n_rows: int) -> np.ndarray:
        """Uniform over the data's range along its principal axes: the gap statistic's reference."""
        return self._sample_cuboid(n_rows, np.ptp(self._principal_components, axis=0))

    def sample_uniform(self, n_rows: int) -> np.ndarray:
        """Uniform, with a covariance proportional to the data's."""
        return self._sample_cuboid(n_rows, self._principal_components.std(0))

    def sample_unimodal(self, n_rows: int) -> np.ndarray:
        """With the data's rank correlations and the nearest unimodal marginal distributions.

        This is the Gaussian copula of Helgeson, Vock and Bair (2021). It preserves skew and heavy tails.
        """
        from scipy.special import ndtr

        copula: tuple[list[np.ndarray], np.ndarray] = self._copula
        quantiles, mixing = copula
        probabilities = ndtr(self.rng.standard_normal((n_rows, len(mixing))) @ mixing)
        grid = np.linspace(0, 1, len(self.values))
        return np.column_stack(
            [
                np.interp(column, grid, values)
                for column, values in zip(probabilities.T, quantiles, strict=True)
            ]
        )

    def _sample_cuboid(self, n_rows: int, widths: np.ndarray) -> np.ndarray:
        return self.rng.random((n_rows, len(widths))) * widths

    @cached_property
    def _principal_components(self) -> np.ndarray:
        """The rows on their principal axes, shape (rows, min(rows, columns))."""
        values = self.values
        if values.shape[1] <= len(values):
            return values @ np.linalg.eigh(values.T @ values)[1]
        variances, coordinates = np.linalg.eigh(values @ values.T)
        return coordinates * np.sqrt(variances.clip(0))

    @cached_property
    def _copula(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each column's quantiles, and the matrix that gives normal samples the data's rank correlations."""
        from scipy.special import ndtri

        values = self.values if self.values.shape[1] <= len(self.values) else self._principal_components
        # Ties are broken at random, so that their order adds no correlation.
        ranks = np.lexsort((self.rng.random(values.shape), values), axis=0).argsort(0)
        scores = ndtri((ranks + 1) / (len(values) + 1))
        mixing = np.linalg.qr(scores / np.linalg.norm(scores, axis=0), mode="r")
        return [_fit_unimodal_quantiles(np.sort(column)) for column in values.T], np.asarray(mixing)


def _fit_unimodal_quantiles(sorted_values: np.ndarray) -> np.ndarray:
    """The nearest sorted values whose spacings decrease and then increase, as in a unimodal distribution."""
    from scipy.optimize import isotonic_regression

    spacings, fits = np.diff(sorted_values), []
    for mode in np.linspace(0, len(spacings), _MODE_CANDIDATES).astype(int):
        sides = (spacings[:mode], False), (spacings[mode:], True)
        fitted = [isotonic_regression(side, increasing=rising).x for side, rising in sides if len(side)]
        fits.append(np.concatenate([sorted_values[:1], *fitted]).cumsum())
    return min(fits, key=lambda fit: np.square(fit - sorted_values).sum())
