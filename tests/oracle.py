"""k-means by its definition, as a naive reference for the fast paths."""

import math

import numpy as np


def compute_squared_distances(X, centers):
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    squared_distances = np.zeros((len(X), len(centers)))
    for column in range(X.shape[1]):
        squared_distances += (X[:, column, None] - centers[:, column]) ** 2
    return squared_distances


def compute_labels(X, centers):
    return compute_squared_distances(X, centers).argmin(1)


def compute_inertia(X, centers, weights=1.0):
    return math.fsum(compute_squared_distances(X, centers).min(1) * weights)


def compute_sums(X, labels, k, weights=None):
    """Each cluster's weighted sums and its weight, correctly rounded."""
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    terms = np.column_stack([np.asarray(X, np.float64), np.ones(len(X))]) * weights[:, None]
    totals = np.array([[math.fsum(column) for column in terms[labels == c].T] for c in range(k)])
    return totals[:, :-1], totals[:, -1]


def run_lloyd(X, centers, weights=None, max_iter=1000):
    """Returns the centres, labels and number of updates. No cluster may become empty."""
    centers = np.asarray(centers, np.float64)
    for n_iter in range(1, max_iter + 1):
        totals, sizes = compute_sums(X, compute_labels(X, centers), len(centers), weights)
        assert sizes.all()
        centers, previous = totals / sizes[:, None], centers
        if np.array_equal(centers, previous):
            return centers, compute_labels(X, centers), n_iter
    return centers, compute_labels(X, centers), max_iter
