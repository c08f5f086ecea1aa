"""Converting an estimator to a model that labels tables plus a record of its settings, and back."""

from typing import Any

import numpy as np

from cumulo.constrained.prediction import check_offsets
from cumulo.core.errors import InputError
from cumulo.estimators.constrained import ConstrainedKMeans
from cumulo.estimators.discriminant import DiscriminantAnalysis
from cumulo.estimators.fuzzy import FuzzyKMeans
from cumulo.estimators.kmeans import BaseKMeans, KMeans
from cumulo.estimators.minibatch import MiniBatchKMeans
from cumulo.estimators.table_classifier import TableClassifier
from cumulo.estimators.table_model import TableModel
from cumulo.tables.preprocessing.scaling import Scaling

# The fitted attributes that the model itself doesn't give. Labels belong to the data, and aren't saved.
_KMEANS_ATTRIBUTES = (
    "cluster_weights_",
    "inertia_",
    "n_iter_",
    "converged_",
    "_resultant_lengths",
    "_is_float32",
)
_ATTRIBUTES = {  # subclasses first
    MiniBatchKMeans: (*_KMEANS_ATTRIBUTES, "n_steps_"),
    KMeans: _KMEANS_ATTRIBUTES,
    ConstrainedKMeans: _KMEANS_ATTRIBUTES,
    FuzzyKMeans: (
        "objective_",
        "partition_coefficient_",
        "partition_entropy_",
        "xie_beni_",
        "n_iter_",
        "converged_",
    ),
    DiscriminantAnalysis: (),
}
_CLASSES = {estimator_class.__name__: estimator_class for estimator_class in _ATTRIBUTES}


def split_estimator(estimator: Any) -> tuple[TableModel | TableClassifier, dict[str, Any]]:
    estimator_class = next(
        (estimator_class for estimator_class in _ATTRIBUTES if isinstance(estimator, estimator_class)), None
    )
    if estimator_class is None:
        raise InputError(
            f"Can't save a {type(estimator).__module__}.{type(estimator).__name__}, only Cumulo's own "
            f"{', '.join(_CLASSES)}. To save scaling with the centres, use cluster_table."
        )
    if not estimator.__sklearn_is_fitted__():
        raise InputError(f"This {estimator_class.__name__} isn't fitted yet. Call fit before saving it.")
    names = getattr(estimator, "feature_names_in_", None)
    columns = None if names is None else tuple(name.strip() for name in names)
    if columns is not None and len(set(columns)) < len(columns):
        raise InputError(
            "Two columns have the same name, so a saved model couldn't tell them apart. Rename one."
        )
    parameters = {name: getattr(estimator, name) for name in estimator_class().get_params()}
    if not isinstance(parameters.get("init", ""), str):
        del parameters["init"]  # given centres are often rows of the training data
    record = {
        "class": estimator_class.__name__,
        "parameters": _to_json_fields(parameters),
        "attributes": _to_json_fields(
            {name: getattr(estimator, name, None) for name in _ATTRIBUTES[estimator_class]}
        ),
        "feature_names": None if names is None else list(names),
    }
    if estimator_class is DiscriminantAnalysis:
        missing = () if estimator._saved is None else estimator._saved.missing
        return TableClassifier(
            estimator.model_, columns, missing, estimator.classes_, estimator._group_column
        ), record
    centers, metric = estimator.cluster_centers_, getattr(estimator, "metric", "euclidean")
    scaling = Scaling.from_identity(centers.shape[1])
    rule, offsets = getattr(estimator, "rule_", None), getattr(estimator, "distance_offsets_", None)
    if offsets is not None:
        check_offsets(offsets)
    return TableModel(columns, scaling, centers, metric, rule, distance_offsets=offsets), record


def _to_json_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that JSON can hold, which leaves out functions, random generators and priors by name."""
    ordered = {name: value for name, value in fields.items() if not hasattr(value, "items")}
    arrays = {name: np.asarray(value) for name, value in ordered.items() if value is not None}
    return {
        name: array.tolist()
        for name, array in arrays.items()
        if (array.dtype.kind != "f" or np.isfinite(array).all())
        and all(isinstance(item, str | int | float) for item in array.ravel().tolist())
    }


def join_estimator(model: TableModel | TableClassifier, record: dict[str, Any] | None) -> Any:
    """The inverse of `split_estimator`. A discriminant rule needs no record."""
    record = record or {"class": "DiscriminantAnalysis", "parameters": {}, "attributes": {}}
    estimator_class = _CLASSES[record["class"]]
    # Where a model was fitted says nothing of the machine that loads it.
    parameters = {
        name: _from_json_value(value) for name, value in record["parameters"].items() if name != "device"
    }
    attributes = {name: _from_json_value(value) for name, value in record["attributes"].items()}
    if not set(attributes) <= set(_ATTRIBUTES[estimator_class]):
        raise ValueError("it has an unknown attribute")

    estimator: Any
    if isinstance(model, TableClassifier) and estimator_class is DiscriminantAnalysis:
        estimator = DiscriminantAnalysis.from_model(model.rule, model.classes, **parameters)
        estimator._group_column, estimator._saved = model.group, model
    elif isinstance(model, TableModel) and estimator_class is FuzzyKMeans and model.rule is not None:
        estimator = FuzzyKMeans.from_model(model.centers, model.rule, **parameters)
    elif isinstance(model, TableModel) and issubclass(estimator_class, BaseKMeans):
        estimator = estimator_class(**parameters).set_params(metric=model.metric)
        estimator.cluster_centers_, estimator.n_features_in_ = model.centers, model.centers.shape[1]
        if (model.distance_offsets is not None) != (estimator_class is ConstrainedKMeans):
            raise ValueError("only ConstrainedKMeans has distance offsets, and it always does")
        if model.distance_offsets is not None:
            estimator.distance_offsets_ = model.distance_offsets
    else:
        raise ValueError("the estimator's class doesn't match its model")
    vars(estimator).update(attributes)
    if model.columns is not None:
        names = record.get("feature_names") or model.columns
        if tuple(name.strip() for name in names) != model.columns:
            raise ValueError("its feature names aren't the model's columns")
        estimator.feature_names_in_ = np.array(names, dtype=object)
    return estimator


def _from_json_value(value: Any) -> Any:
    return np.array(value) if isinstance(value, list) else value
