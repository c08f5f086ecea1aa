"""The record of an `ImageModel` in a model file."""

from typing import Any

import numpy as np

from cumulo.estimators.image_model import ImageModel
from cumulo.images.raster import check_layout_options
from cumulo.persistence.fields import read_array, read_membership_function, read_strings

_DTYPES = {np.dtype(code).name for code in np.typecodes["AllInteger"] + np.typecodes["Float"]}


def serialize_image_model(model: ImageModel) -> dict[str, Any]:
    function = model.membership_function
    return {
        "kind": "image",
        "channels": model.channels,
        "dtype": model.dtype.name,
        "palette": model.palette,
        "smooth": model.smooth,
        "fuzzy": function and {"m": function.m, "temperature": function.temperature},
        "channel_axis": model.channel_axis,
        "alpha": model.alpha,
    }


def deserialize_image_model(record: dict[str, Any]) -> ImageModel:
    channels = read_strings(record, "channels")
    if not (channels and record["palette"] and record["dtype"] in _DTYPES):
        raise ValueError("the palette is empty, or its dtype is unknown")
    check_layout_options(record["channel_axis"], record["alpha"])
    return ImageModel(
        palette=read_array(record, "palette", len(record["palette"]), len(channels)),
        channels=channels,
        dtype=np.dtype(record["dtype"]),
        smooth=float(read_array(record, "smooth", minimum=0)),
        membership_function=None if record["fuzzy"] is None else read_membership_function(record["fuzzy"]),
        channel_axis=record["channel_axis"],
        alpha=record["alpha"],
    )
