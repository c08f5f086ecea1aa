"""Converting `random_state` to an integer seed."""

from numbers import Integral
from typing import Any

import numpy as np

from cumulo.core.errors import InputError


def resolve_seed(random_state: Any) -> int:
    """An integer is the seed itself. As in scikit-learn, None draws one from NumPy's global state."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    source: Any = np.random if random_state is None else random_state
    if source is np.random or isinstance(source, np.random.RandomState):
        return int(source.randint(2**31))
    raise InputError(
        f"random_state must be an integer >= 0, a NumPy generator or None, got {random_state!r}."
    )
