"""The number of clusters as a user writes it: N, A-B or auto."""

import re
from typing import Literal

from cumulo.core.errors import InputError

ClusterCount = int | range | Literal["auto"]


def parse_cluster_count(text: str) -> ClusterCount:
    """A range includes both of its ends."""
    if text == "auto":
        return "auto"
    match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", text)
    low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= low <= high:
        raise InputError(f"-k must be an integer >= 1, a range such as 3-8, or auto, got {text!r}.")
    return low if low == high else range(low, high + 1)
