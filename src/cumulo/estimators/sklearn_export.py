"""Converting a fitted `KMeans` to scikit-learn's own estimators, for serving without Cumulo."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer
from sklearn.utils import check_array


def export_to_sklearn(model: Any, dtype: type) -> Any:
    """`KMeans.to_sklearn` documents the result."""
    centers: np.ndarray = np.array(model.cluster_centers_, dtype, order="C")
    # A trivial fit sets the private attributes that `predict` needs, which differ between versions.
    exported = cluster.KMeans(1, init=centers[:1], n_init=1).fit(centers[:1])
    exported.set_params(
        n_clusters=len(centers),
        init="k-means++",
        n_init="auto",
        max_iter=model.max_iter,
        random_state=model.random_state if isinstance(model.random_state, Integral) else None,
    )
    exported.cluster_centers_, exported._n_features_out = centers, len(centers)
    del exported.labels_, exported.inertia_, exported.n_iter_
    vars(exported).update(
        {name: getattr(model, name) for name in ("inertia_", "n_iter_") if hasattr(model, name)}
    )
    if isinstance(getattr(model, "labels_", None), np.ndarray):  # not on a GPU, nor lazy
        exported.labels_ = model.labels_.copy()

    steps = [exported]
    if model.metric == "cosine":
        # `Normalizer` and `KMeans` choose different dtypes for some inputs, such as Polars frames.
        options = {"dtype": dtype, "accept_sparse": "csr"}
        cast = FunctionTransformer(check_array, kw_args=options, feature_names_out="one-to-one")
        # Their outputs stay arrays under any global `transform_output`, as the last step expects.
        steps[:0] = [step.set_output(transform="default").fit(centers) for step in (Normalizer(), cast)]
    if hasattr(model, "feature_names_in_"):
        steps[0].feature_names_in_ = model.feature_names_in_.copy()
    return make_pipeline(*steps) if len(steps) > 1 else exported
