"""Labelled samples, and leave-one-out by brute force."""

import numpy as np
import pytest

from cumulo import DiscriminantAnalysis

METHODS = ["linear", "quadratic"]
both_methods = pytest.mark.parametrize("method", METHODS)


def make_classes(seed, n=60, d=3, g=3, separation=1.5):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % g)
    return rng.normal(size=(n, d)) * (1 + y[:, None] / g) + separation * rng.normal(size=(g, d))[y], y


def predict_by_refits(model, X, y, weights):
    probabilities = []
    for row in range(len(X)):
        others = np.arange(len(X)) != row
        refit = DiscriminantAnalysis(model.method, priors=model.priors_, stepwise=model.stepwise).fit(
            X[others], y[others], weights[others]
        )
        probabilities.append(refit.predict_proba(X[[row]])[0])
    return np.array(probabilities)
