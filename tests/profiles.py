"""Comparison of the profiles of two clusterings."""

import numpy as np


def assert_profiles_match(first, second):
    for actual, expected in zip(first.description.profiles, second.description.profiles, strict=True):
        assert actual.column == expected.column
        field = "fractions" if hasattr(actual, "fractions") else "typical_values"
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), rtol=1e-9, atol=1e-12)
