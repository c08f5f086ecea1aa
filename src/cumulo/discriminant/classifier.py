"""A fitted discriminant rule, and the quantities derived from its parameters."""

from dataclasses import dataclass, replace

import numpy as np

from cumulo.core.caching import cached_property
from cumulo.kernels.cpu.discriminant import Geometry
from cumulo.kernels.cpu.panels import BAND_LINES, pad_to_band


@dataclass(frozen=True, eq=False)
class Discriminant:
    """Normal groups with one covariance (the linear method) or one each (the quadratic method).

    A whitener is lower triangular, and `whitener @ (x - mean)` has the Mahalanobis distance as its
    length. It has zeros for the columns that were set aside.
    """

    groups: tuple[str, ...]
    columns: tuple[str, ...]
    priors: np.ndarray  # (groups,)
    counts: np.ndarray  # (groups,): rows with positive weight
    weights: np.ndarray  # (groups,)
    means: np.ndarray  # (groups, d)
    deviations: np.ndarray  # (d,): pooled standard deviations
    whitener: np.ndarray  # (d, d): of the pooled covariance
    group_whiteners: np.ndarray | None  # (groups, d, d), for the quadratic method
    set_aside: dict[int, str]  # column: one of the reasons in `whitening`
    separating: tuple[int, ...]  # columns that differ between groups, with zero residual variance within them
    flat: dict[int, tuple[int, ...]]  # group: its other columns with zero residual variance, if quadratic
    shrinkage: tuple[float, ...] = ()  # if there were too few rows: the pooled intensity, then the groups'
    selected: tuple[int, ...] = ()  # by stepwise selection, in order of entry

    @property
    def method(self) -> str:
        return "linear" if self.group_whiteners is None else "quadratic"

    @property
    def used(self) -> np.ndarray:
        """The indices of the columns that weren't set aside."""
        return np.flatnonzero(self.whitener.diagonal())

    @property
    def sizes(self) -> np.ndarray:
        """Each group's sample size: its weight, or its row count if the weights average below 1."""
        return np.maximum(self.weights, self.counts)

    @property
    def total_deviations(self) -> np.ndarray:
        """Each column's standard deviation over all the groups together."""
        fractions = self.weights / self.weights.sum()
        between = (self.means - fractions @ self.means) * fractions[:, None] ** 0.5
        return np.hypot(self.deviations, np.hypot.reduce(between))

    @property
    def equal_priors(self) -> bool:
        return bool(self.priors.min() == self.priors.max())

    @cached_property
    def log_priors(self) -> np.ndarray:
        """Zeros if the priors are equal, as in Minitab."""
        if self.equal_priors:
            return np.zeros(len(self.groups))
        with np.errstate(divide="ignore"):
            return np.log(self.priors)

    @cached_property
    def offsets(self) -> np.ndarray:
        """What a generalised squared distance adds to Mahalanobis's: ln det(covariance) - 2 ln(prior)."""
        if self.group_whiteners is None:
            return -2 * self.log_priors
        diagonals = self.group_whiteners.diagonal(axis1=1, axis2=2)[:, self.used]
        return -2 * (self.log_priors + np.log(diagonals).sum(1))

    @cached_property
    def geometry(self) -> Geometry:
        """The kernels' input for generalised squared distances."""
        origin = self.means[self.weights.argmax()].copy()
        if self.group_whiteners is None:
            maps, targets = self.whitener[None], (self.means - origin) @ self.whitener.T
        else:
            maps = self.group_whiteners
            targets = (maps @ (self.means - origin)[..., None])[..., 0]
        return Geometry(origin, pad_to_band(maps), pad_to_band(targets), self.offsets, True)

    @cached_property
    def reduced_geometry(self) -> Geometry:
        """As `geometry`, but each row's distances may be shifted by a constant, if that saves work."""
        full, (groups, d) = self.geometry, self.means.shape
        if self.group_whiteners is not None or d <= 2 * (groups + BAND_LINES):
            return full
        # Distances to the groups differ only within the subspace that the means span.
        targets = full.targets[:groups]
        basis = np.linalg.qr(np.delete(targets, self.weights.argmax(), axis=0).T).Q
        return Geometry(
            full.origin,
            pad_to_band((basis.T @ self.whitener)[None]),
            pad_to_band(targets @ basis),
            full.offsets,
            False,
        )

    def compute_linear_functions(self) -> tuple[np.ndarray, np.ndarray]:
        """The linear method's coefficients, (groups, d), and constants. The largest value gives the label."""
        whitened = self.means @ self.whitener.T
        return whitened @ self.whitener, self.log_priors - (whitened * whitened).sum(1) / 2

    def compute_group_distances(self) -> np.ndarray:
        """Squared distances from each mean (rows) to each group (columns); generalised if quadratic."""
        distances = np.empty((len(self.groups),) * 2)
        for group, target in enumerate(self.geometry.targets[: len(distances)]):
            if self.group_whiteners is None:
                differences = self.geometry.targets[: len(distances)] - target
            else:
                differences = (self.means - self.means[group]) @ self.group_whiteners[group].T
            distances[:, group] = (differences * differences).sum(1)
        return distances if self.group_whiteners is None else distances + self.offsets

    def compute_canonical_axes(
        self, group_weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the axes, (d, variates), that maximise the between-group variance, largest first.

        The variates are uncorrelated within the groups, with pooled variance 1. The first group's mean is
        on the negative side of each. `group_weights` default to the priors.
        """
        fractions = self.priors if group_weights is None else group_weights / group_weights.sum()
        origin = self.geometry.origin + fractions @ (self.means - self.geometry.origin)
        whitener = self.whitener[self.used]
        whitened = (self.means - origin) @ whitener.T
        directions = np.linalg.svd(whitened * fractions[:, None] ** 0.5, full_matrices=False).Vh
        directions = directions[: len(self.groups) - 1]
        return origin, whitener.T @ directions.T * np.where(directions @ whitened[0] > 0, -1, 1)

    def drop_unselected_columns(self) -> "Discriminant":
        """The same rule on only the columns that stepwise selection chose."""
        kept = sorted(self.selected)
        if not kept:
            return self
        new_index = {column: index for index, column in enumerate(kept)}
        return replace(
            self,
            columns=tuple(self.columns[column] for column in kept),
            means=self.means[:, kept],
            deviations=self.deviations[kept],
            whitener=self.whitener[kept][:, kept],
            group_whiteners=None
            if self.group_whiteners is None
            else self.group_whiteners[:, kept][..., kept],
            set_aside={
                new_index[column]: self.set_aside[column] for column in kept if column in self.set_aside
            },
            separating=tuple(map(new_index.__getitem__, self.separating)),
            flat={group: tuple(map(new_index.__getitem__, columns)) for group, columns in self.flat.items()},
            selected=tuple(map(new_index.__getitem__, self.selected)),
        )
