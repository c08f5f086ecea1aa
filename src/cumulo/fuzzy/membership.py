"""The functions that turn a row's distances into memberships."""

import math
from dataclasses import dataclass

import numpy as np

from cumulo.core.errors import InputError


@dataclass(frozen=True, slots=True)
class MembershipFunction:
    """Maps a row's squared distances d^2 to memberships u, which sum to 1 over the clusters.

    In Dunn and Bezdek's function u is proportional to (d^2)^(-1 / (m - 1)). With a `temperature` it is
    proportional to exp(-d^2 / temperature), and `m` is 1. A row's weight in a centre is its weight times u^m.
    """

    m: float = 2.0
    temperature: float | None = None

    def __post_init__(self) -> None:
        if self.temperature is None:
            if not 1 < self.m < math.inf:
                raise InputError(f"m must exceed 1 and be finite, got {self.m}. The usual value is 2.")
        elif not 0 < self.temperature < math.inf:
            raise InputError(f"temperature must exceed 0 and be finite, got {self.temperature}.")
        else:
            object.__setattr__(self, "m", 1.0)

    @property
    def membership(self) -> str:
        return "bezdek" if self.temperature is None else "exponential"

    @property
    def fuzziness(self) -> float:
        """The function's parameter: `m` or `temperature`."""
        return self.temperature or self.m

    def __str__(self) -> str:
        return f"{'m' if self.temperature is None else 'temperature'}={self.fuzziness:.10g}"

    def rescale(self, factor: float) -> "MembershipFunction":
        """The function that gives the same memberships after rows and centres are multiplied by `factor`."""
        if self.temperature is None:
            return self
        limits, temperature = np.finfo(float), self.temperature * factor * factor
        return MembershipFunction(temperature=min(max(temperature, float(limits.tiny)), float(limits.max)))

    def map_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        """The memberships for an array of shape (rows, k)."""
        minima = squared_distances.min(1, keepdims=True)
        if self.temperature is None:
            ratios = np.ones_like(squared_distances)
            np.divide(minima, squared_distances, out=ratios, where=squared_distances > 0)
            potentials = ratios ** (1 / (self.m - 1))
        else:
            with np.errstate(over="ignore"):
                potentials = np.exp((minima - squared_distances) / self.temperature)
        return potentials / potentials.sum(1, keepdims=True)
