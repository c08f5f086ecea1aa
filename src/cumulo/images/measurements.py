"""Each segment's size, channel statistics and connected components, as rows of a CSV file."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cumulo.images.raster import Raster


def measure_segments(raster: Raster, labels: np.ndarray, k: int) -> Iterator[dict[str, Any]]:
    """One record for each frame and segment, numbered from 1. A segment with no pixels has NaN statistics."""
    spacing, unit = raster.metadata.calibration
    area_unit = unit if unit == "pixel" else f"{unit}^{len(spacing)}"
    for frame_number, frame in enumerate(np.ndindex(raster.frame_shape), 1):
        # Bin 0 collects the excluded pixels.
        bins = labels[frame] + 1
        components = _count_components(bins, k)
        bins = bins.ravel().astype(np.intp)
        counts = np.bincount(bins, minlength=k + 1)
        statistics = {}
        for name, channel in zip(raster.channels, np.moveaxis(raster.pixels[frame], -1, 0), strict=True):
            statistics[f"{name}_mean"], statistics[f"{name}_std"] = _compute_moments(channel, bins, counts)
        for segment in range(1, k + 1):
            yield {
                "frame": frame_number,
                "segment": segment,
                "pixels": int(counts[segment]),
                "area": int(counts[segment]) * math.prod(spacing),
                "area_unit": area_unit,
                "components": int(components[segment]),
                **{name: float(values[segment]) for name, values in statistics.items()},
            }


def _count_components(bins: np.ndarray, k: int) -> np.ndarray:
    """Pixels that share a face, an edge or a corner are connected, as in scikit-image."""
    from skimage.measure import label

    component_ids, component_count = label(bins, background=0, return_num=True)
    component_bins = np.zeros(component_count + 1, bins.dtype)
    component_bins[component_ids] = bins
    return np.bincount(component_bins, minlength=k + 1)


def _compute_moments(
    channel: np.ndarray, bins: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's mean and population standard deviation, in two passes to avoid cancellation."""
    values = channel.astype(np.float64, order="C").ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.bincount(bins, values, len(counts)) / counts
        values -= means[bins]
        return means, np.sqrt(np.bincount(bins, np.square(values, out=values), len(counts)) / counts)
