"""Upgrading the content of an older model file to the current format, one version at a time."""

from typing import Any

import numpy as np


def _migrate_1_to_2(content: dict[str, Any]) -> None:
    model = content["model"]
    if model["kind"] == "clusters":
        # Format 1 stored the weighted statistics of a weighted fit.
        model["has_weighted_statistics"] = model["weight"] is not None
        model["encodings"] = model["cluster_means"] = model["cluster_names"] = None
        model["size_limits"] = model["distance_offsets"] = None
        model["scaling"]["warps"] = []
    elif model["kind"] == "discriminant":
        # Format 1 kept the classes of an estimator in its attributes, and those of a table only as text.
        classes = (content.get("estimator") or {}).get("attributes", {}).pop("classes_", None)
        dtype = np.array(classes).dtype
        model["classes"] = classes and {
            "dtype": "str" if dtype.kind == "U" else dtype.name,
            "values": classes,
        }
        model["group"] = None
        model["rule"] |= {"shrinkage": [], "selected": []}


_MIGRATIONS = [_migrate_1_to_2]
VERSION = len(_MIGRATIONS) + 1


def migrate_content(content: dict[str, Any], version: int) -> None:
    """Upgrade `content` in place from format `version` to `VERSION`."""
    for migrate in _MIGRATIONS[version - 1 :]:
        migrate(content)
