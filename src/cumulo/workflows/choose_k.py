"""`choose_k`: the choice of k, with a fitted `KMeans`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from cumulo.estimators.kmeans import KMeans
from cumulo.kmeans.fit import KMeansOptions
from cumulo.model_selection.selection import select_k
from cumulo.workflows.choice_result import ChoiceResult


@dataclass(frozen=True, eq=False)
class ChoiceWithModel(ChoiceResult):
    model: KMeans = field(repr=False)


def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    random_state: Any = None,
    sample_weight: Any = None,
    metric: str = "euclidean",
    device: str = "auto",
) -> ChoiceWithModel:
    """Recommend a number of clusters.

    Parameters
    ----------
    X : anything that `KMeans.fit` takes, of shape (rows, columns). It is not scaled.
    ks : the values of k to compare, which are never extended. By default 1 to 10, widened up to
        min(100, rows / 10) while the criteria improve.
    random_state, sample_weight, metric, device : as for `KMeans`.

    Returns
    -------
    A record with `k` (1 means no natural groups), `segment_count` (the k that `cluster_table` would use),
    `reason`, `disagreement`, `notes`, `closest_k`, `picks` (each criterion's own choice), `table` (a
    structured array with a row for each k) and `model` (a `KMeans` with k clusters, fitted to all rows).
    """
    model = KMeans(random_state=random_state, metric=metric, device=device)
    rows = model._validate_rows(X, sample_weight, reset=True)
    choice = select_k(rows, ks, options=KMeansOptions(1, metric=metric), seed=model._resolve_seed())
    model.set_params(n_clusters=choice.k)._store_result(choice.fit, X, rows)
    # The sample and the graph of lazy labels hold training rows, which a pickle of the result must not.
    choice = replace(choice, working_rows=None, fit=replace(choice.fit, labels=None))
    return ChoiceWithModel(**vars(choice), model=model)
