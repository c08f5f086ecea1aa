"""Fast, exact k-means and its companions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Imported eagerly, so that `threadpool_limits` applies to names that are first used inside its block.
from cumulo.core import thread_limit as thread_limit

if TYPE_CHECKING:
    from cumulo.core.errors import InputError as InputError
    from cumulo.estimators.constrained import ConstrainedKMeans as ConstrainedKMeans
    from cumulo.estimators.discriminant import DiscriminantAnalysis as DiscriminantAnalysis
    from cumulo.estimators.functions import k_means as k_means
    from cumulo.estimators.functions import kmeans_plusplus as kmeans_plusplus
    from cumulo.estimators.fuzzy import FuzzyKMeans as FuzzyKMeans
    from cumulo.estimators.kmeans import KMeans as KMeans
    from cumulo.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from cumulo.kmeans.batch import fit_kmeans_batch as fit_kmeans_batch
    from cumulo.kmeans.initialization import ChosenRows as ChosenRows
    from cumulo.kmeans.initialization import Partition as Partition
    from cumulo.persistence.models import load as load
    from cumulo.persistence.models import save as save
    from cumulo.silhouette.scores import silhouette_samples as silhouette_samples
    from cumulo.silhouette.scores import silhouette_score as silhouette_score
    from cumulo.storage.memory_budget import memory_budget as memory_budget
    from cumulo.workflows.animate import animate as animate
    from cumulo.workflows.choose_k import choose_k as choose_k
    from cumulo.workflows.cluster import cluster_table as cluster_table
    from cumulo.workflows.compilation import compile_kernels as compile_kernels
    from cumulo.workflows.history import history as history
    from cumulo.workflows.segment import segment_image as segment_image

__version__ = "0.2.0"

# Names load on first use, since Numba and scikit-learn take a second to import.
_MODULES = {
    "ChosenRows": "kmeans.initialization",
    "ConstrainedKMeans": "estimators.constrained",
    "DiscriminantAnalysis": "estimators.discriminant",
    "FuzzyKMeans": "estimators.fuzzy",
    "InputError": "core.errors",
    "KMeans": "estimators.kmeans",
    "MiniBatchKMeans": "estimators.minibatch",
    "Partition": "kmeans.initialization",
    "animate": "workflows.animate",
    "choose_k": "workflows.choose_k",
    "cluster_table": "workflows.cluster",
    "compile_kernels": "workflows.compilation",
    "history": "workflows.history",
    "fit_kmeans_batch": "kmeans.batch",
    "k_means": "estimators.functions",
    "kmeans_plusplus": "estimators.functions",
    "load": "persistence.models",
    "memory_budget": "storage.memory_budget",
    "save": "persistence.models",
    "segment_image": "workflows.segment",
    "silhouette_samples": "silhouette.scores",
    "silhouette_score": "silhouette.scores",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cumulo' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"cumulo.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
