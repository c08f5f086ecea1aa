"""Saving and loading models. A file holds only numbers and names, and reading it executes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from cumulo.core.atomic_files import AnyPath
from cumulo.core.errors import InputError
from cumulo.persistence.model_file import read_model_file, translate_field_errors, write_model_file

if TYPE_CHECKING:
    from cumulo.estimators.table_classifier import TableClassifier
    from cumulo.estimators.table_model import TableModel

# The "kind" field of a model's record, by the name of the model's class.
_KINDS = {"TableModel": "clusters", "TableClassifier": "discriminant", "ImageModel": "image"}


@runtime_checkable
class FitResult(Protocol):
    """A workflow's result: the model to save, and the files that it must not overwrite."""

    model: Any
    input_paths: Iterable[AnyPath]


def save(model: Any, path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Save a fitted estimator, a result with a model, or a loaded model, never over `inputs`."""
    estimator = None
    if isinstance(model, FitResult):
        model, inputs = model.model, [*inputs, *model.input_paths]
    elif hasattr(model, "get_params"):
        from cumulo.persistence.estimators import split_estimator

        model, estimator = split_estimator(model)
    if (kind := get_model_kind(model)) is None:
        raise InputError(
            f"Can't save a {type(model).__name__}. Give a fitted estimator of Cumulo's, or the result of "
            "cluster_table or segment_image, and then the path."
        )
    serialize, _ = _import_codec(kind)
    write_model_file({"model": serialize(model), "estimator": estimator}, path, inputs)


def load(path: AnyPath) -> Any:
    """Load a model file.

    An estimator comes back as that estimator. `cumulo cluster` and `cluster_table` give a `TableModel`,
    whose `predict` takes a path or a frame in original units, and `cumulo discriminate` gives a
    `DiscriminantAnalysis`. `cumulo segment` and `segment_image` give an `ImageModel`.
    """
    model, estimator = read_model(path)
    if estimator is None and get_model_kind(model) != "discriminant":
        return model
    from cumulo.persistence.estimators import join_estimator

    with translate_field_errors(path):
        return join_estimator(model, estimator)


def load_table_model(path: AnyPath) -> TableModel | TableClassifier:
    """A model file in the form that labels tables."""
    model = read_model(path)[0]
    if get_model_kind(model) == "image":
        raise InputError(f"{path} is a model for images. Give one that was fitted to a table.")
    return model


def read_model(path: AnyPath) -> tuple[Any, dict[str, Any] | None]:
    """The model, and the record of its estimator if it has one. This never imports scikit-learn."""
    content = read_model_file(path)
    with translate_field_errors(path):
        _, deserialize = _import_codec(content["model"]["kind"])
        return deserialize(content["model"]), content.get("estimator")


def get_model_kind(model: Any) -> str | None:
    return _KINDS.get(type(model).__name__) if type(model).__module__.startswith("cumulo.") else None


def _import_codec(kind: str) -> tuple[Callable[[Any], dict[str, Any]], Callable[[dict[str, Any]], Any]]:
    """A kind's serializer and deserializer. Importing only one kind's libraries shortens start-up."""
    match kind:
        case "clusters":
            from cumulo.persistence.clusters import deserialize_clusters, serialize_clusters

            return serialize_clusters, deserialize_clusters
        case "discriminant":
            from cumulo.persistence.discriminant import deserialize_classifier, serialize_classifier

            return serialize_classifier, deserialize_classifier
        case "image":
            from cumulo.persistence.images import deserialize_image_model, serialize_image_model

            return serialize_image_model, deserialize_image_model
    raise KeyError(kind)
