"""The record of a `TableModel` in a model file."""

from dataclasses import asdict
from typing import Any, get_args

from cumulo.constrained.limits import parse_size_options
from cumulo.estimators.table_model import TableModel
from cumulo.kmeans.metric import METRICS
from cumulo.persistence.fields import read_array, read_column_names, read_membership_function, read_strings
from cumulo.tables.preprocessing.encoding import COORDINATES, ColumnEncoding, EncodingType
from cumulo.tables.preprocessing.scaling import Scaling, ScalingMethod
from cumulo.tables.preprocessing.statistics import Statistics
from cumulo.tables.preprocessing.warps import Warp


def serialize_clusters(model: TableModel) -> dict[str, Any]:
    scaling, function = model.scaling, model.rule
    return {
        "kind": "clusters",
        "columns": model.columns,
        "encodings": model.encodings and list(map(asdict, model.encodings)),
        "scaling": {
            "method": scaling.method,
            "warps": [{"feature": index, **warp._asdict()} for index, warp in scaling.warps.items()],
            "offsets": scaling.offsets,
            "scales": scaling.scales,
        },
        "metric": model.metric,
        "centers": model.centers,
        "cluster_means": model.cluster_means,
        "cluster_names": model.cluster_names,
        "size_limits": model.size_options and model.size_options._asdict(),
        "distance_offsets": model.distance_offsets,
        "fuzzy": function and {"m": function.m, "temperature": function.temperature},
        "statistics": model.statistics and model.statistics._asdict(),
        "has_weighted_statistics": model.has_weighted_statistics,
        "limits": model.limits,
        "weight": model.weight,
        "missing": model.missing,
    }


def deserialize_clusters(record: dict[str, Any]) -> TableModel:
    k, width = len(record["centers"]), len(record["centers"][0])
    if record["metric"] not in METRICS or width == 0:
        raise ValueError("the metric is unknown, or the centres are empty")
    if not isinstance(record["weight"], str | None):
        raise ValueError("weight must be a column name")
    encodings = None if record["encodings"] is None else tuple(map(_read_encoding, record["encodings"]))
    center_width, statistics = width, record["statistics"]
    if any(encoding in COORDINATES for encoding in encodings or ()):
        width = len(COORDINATES)
        if (encodings, center_width, record["metric"]) != (COORDINATES, 3, "cosine"):
            raise ValueError("coordinates need a latitude, a longitude, and unit vectors as centres")
    if statistics is not None:
        statistics = Statistics(*(read_array(statistics, field, width) for field in Statistics._fields))
    if encodings is not None and sum(encoding.width for encoding in encodings) != width:
        raise ValueError(f"the encodings must give {width} features")
    names = None if record["cluster_names"] is None else read_strings(record, "cluster_names")
    if names is not None and len(names) != k:
        raise ValueError(f"cluster_names must have {k} entries")
    return TableModel(
        columns=read_column_names(record, width if encodings is None else len(encodings)),
        encodings=encodings,
        cluster_means=None
        if record["cluster_means"] is None
        else read_array(record, "cluster_means", k, width),
        cluster_names=names,
        scaling=_read_scaling(record["scaling"], width),
        centers=read_array(record, "centers", k, center_width),
        size_options=record["size_limits"] and parse_size_options(**record["size_limits"]),
        distance_offsets=None
        if record["distance_offsets"] is None
        else read_array(record, "distance_offsets", k),
        metric=record["metric"],
        rule=None if record["fuzzy"] is None else read_membership_function(record["fuzzy"]),
        statistics=statistics,
        has_weighted_statistics=bool(record["has_weighted_statistics"]),
        limits=None if record["limits"] is None else read_array(record, "limits", k, minimum=0),
        weight=record["weight"],
        missing=read_strings(record, "missing"),
    )


def _read_scaling(record: dict[str, Any], width: int) -> Scaling:
    if record["method"] not in get_args(ScalingMethod):
        raise ValueError("the scaling method is unknown")
    offsets, scales = read_array(record, "offsets", width), read_array(record, "scales", width, minimum=0)
    warps = {range(width).index(warp["feature"]): _read_warp(warp) for warp in record["warps"]}
    return Scaling(record["method"], offsets, scales, warps)


def _read_warp(record: dict[str, Any]) -> Warp:
    low, high = (
        None if record[name] is None else float(read_array(record, name)) for name in ("low", "high")
    )
    unit = None if record["unit"] is None else float(read_array(record, "unit", minimum=5e-324))
    return Warp(low, high, float(read_array(record, "origin")), unit)


def _read_encoding(record: dict[str, Any]) -> ColumnEncoding:
    levels, dimension = record["levels"], int(read_array(record, "dimension", minimum=1))
    if record["type"] not in get_args(EncodingType) or bool(levels) != (
        record["type"] in ("ordinal", "categorical")
    ):
        raise ValueError("an encoding has an unknown type, or the wrong levels for it")
    if dimension > 1 and record["type"] != "vector":
        raise ValueError("only a vector has a dimension")
    if levels and not isinstance(levels[0], str):
        return ColumnEncoding(record["type"], tuple(read_array(record, "levels", len(levels)).tolist()))
    return ColumnEncoding(record["type"], read_strings(record, "levels"), dimension)
