"""The standard cluster validity criteria, and the k that each one selects."""

import math

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.kmeans.separations import compute_squared_separations
from cumulo.model_selection.null_model import NullModel
from cumulo.model_selection.solution_path import Solution, SolutionPath

# The gap statistic samples about `_TOTAL_REFERENCE_ROWS` rows, in 3 to 20 reference sets. Its standard
# error reports the resulting precision.
_TOTAL_REFERENCE_ROWS, _MAX_ROWS_PER_REFERENCE = 3000, 1000


def compute_calinski_harabasz(inertia: float, total_inertia: float, k: int, n_rows: float) -> float:
    """The ratio of between-cluster to within-cluster variance (Calinski and Harabasz, 1974)."""
    if k == 1 or n_rows <= k:
        return math.nan
    return (total_inertia - inertia) / inertia * (n_rows - k) / (k - 1) if inertia else math.inf


def compute_davies_bouldin(solution: Solution, labels: np.ndarray, weighted_distances: np.ndarray) -> float:
    """The mean over clusters of the largest sum of radii over separation (Davies and Bouldin, 1979)."""
    radii = np.bincount(labels, weighted_distances, len(solution.centers)) / solution.weights
    separations = np.sqrt(compute_squared_separations(solution.centers))
    return float(((radii + radii[:, None]) / separations).max(1).mean())


def compute_gap_statistic(
    path: SolutionPath, ks: list[int], null_model: NullModel
) -> tuple[np.ndarray, np.ndarray]:
    """For each k, the log inertia of uniform rows minus that of the data, and its standard error.

    As in Tibshirani, Walther and Hastie (2001), with squared distances and a box on the principal axes.
    """
    n_rows, cluster_counts = path.block.n_rows, np.array(ks)
    reference_rows = min(n_rows, max(_MAX_ROWS_PER_REFERENCE, 10 * ks[-1]))
    reference_count = min(max(_TOTAL_REFERENCE_ROWS // reference_rows, 3), 20)
    inertias = np.full((reference_count, len(ks)), np.nan)
    for row in inertias:
        block = DenseBlock(null_model.sample_box(reference_rows))
        reference = SolutionPath(block, "euclidean", path.rng, tol=1e-3)
        reference.extend_path(ks)
        row[:] = [reference.solutions[k].inertia if k in reference.solutions else np.nan for k in ks]
    with np.errstate(divide="ignore", invalid="ignore"):
        # Inertia per degree of freedom, so that a reference with fewer rows is comparable.
        expected = np.log(inertias / (reference_rows - cluster_counts))
        mean_inertias = [path.solutions[k].inertia / path.weights.sum() for k in ks]
        observed = np.log(mean_inertias / (1 - cluster_counts / n_rows))
        return expected.mean(0) - observed, expected.std(0, ddof=1) * math.sqrt(1 + 1 / reference_count)


def pick_k_by_criterion(table: np.ndarray) -> dict[str, int | None]:
    """The k that each criterion selects by its textbook rule."""
    ks = table["k"]

    def find_best_k(values: np.ndarray) -> int | None:
        return None if np.isnan(values).all() else int(ks[np.nanargmax(values)])

    # The elbow is the point farthest below the chord between the ends of the inertia curve.
    with np.errstate(invalid="ignore"):
        below_chord = np.interp(ks, ks[[0, -1]], table["sse"][[0, -1]]) - table["sse"]
    # The gap statistic selects the first k that the next k does not exceed by a standard error.
    is_gap_stop = np.append(table["gap"][:-1] >= table["gap"][1:] - table["gap_se"][1:], True)
    return {
        "elbow": find_best_k(np.where(below_chord > 0, below_chord, np.nan)),
        "silhouette": find_best_k(table["silhouette"]),
        "calinski_harabasz": find_best_k(table["calinski_harabasz"]),
        "davies_bouldin": find_best_k(-table["davies_bouldin"]),
        "gap": find_best_k(np.where(is_gap_stop & ~np.isnan(table["gap"]), 1.0, np.nan)),
    }
