"""Edge-preserving denoising of an image or a volume.

A rank filter removes impulse noise. Total-variation denoising (Rudin, Osher and Fatemi, 1992) then removes
low-amplitude noise and keeps steps sharp. Its weight is proportional to the estimated noise.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from cumulo.images.raster import Raster, cast_pixels
from cumulo.kernels.cpu import smoothing as kernels
from cumulo.kernels.jit import threads

# The filter's weight in standard deviations of the noise, and its iterations (examples/noisy_image.py).
_WEIGHT = 1.5
_ITERATIONS = 20
# Noise is estimated from pixels this far apart, since JPEG and demosaicing correlate adjacent ones.
_NOISE_LAG = 2


def smooth_raster(raster: Raster, strength: float) -> Raster:
    """Denoise each frame over all its spatial axes. Excluded pixels have no influence."""
    included = np.ones(raster.shape, bool) if raster.included is None else raster.included
    spacing = raster.metadata.calibration.spacing
    pixels = np.zeros(raster.pixels.shape, raster.pixels.dtype)
    for frame in np.ndindex(raster.frame_shape):
        if included[frame].any():
            pixels[frame] = _smooth_frame(raster.pixels[frame], included[frame], spacing, strength)
    return replace(raster, pixels=pixels)


def _smooth_frame(
    pixels: np.ndarray, included: np.ndarray, spacing: tuple[float, ...], strength: float
) -> np.ndarray:
    channels = [
        _remove_impulses(np.where(included, channel, 0), included) for channel in np.moveaxis(pixels, -1, 0)
    ]
    # The channels share one projection, so the weight follows the norm of a pixel's noise vector.
    weight = strength * _WEIGHT * math.hypot(*(_estimate_noise(channel, included) for channel in channels))
    if weight > 0:
        channels = _minimize_total_variation(channels, included, spacing, weight)
    return np.stack(channels, -1)


def _remove_impulses(channel: np.ndarray, included: np.ndarray) -> np.ndarray:
    """Clip each pixel to the range from the second lowest to the second highest of its neighbours.

    That removes outliers of one or two pixels. Corners and thin lines have two similar neighbours, and stay.
    """
    # Along an axis of length 1, a pixel would be its own neighbour.
    radii = [int(size > 1) for size in channel.shape]
    if not any(radii):
        return channel
    padded, padded_included = (
        np.pad(array, [(r, r) for r in radii], "reflect") for array in (channel, included)
    )
    windows = [
        tuple(slice(offset, offset + size) for offset, size in zip(offsets, channel.shape, strict=True))
        for offsets in product(*(range(2 * radius + 1) for radius in radii))
        if list(offsets) != radii
    ]
    is_complete = included.all()
    neighbors = (
        padded[window] if is_complete else np.where(padded_included[window], padded[window], channel)
        for window in windows
    )
    first, second = next(neighbors), next(neighbors)
    lowest = second_highest = np.minimum(first, second)
    highest = second_lowest = np.maximum(first, second)
    for neighbor in neighbors:
        second_lowest = np.minimum(np.maximum(neighbor, lowest), second_lowest)
        second_highest = np.maximum(np.minimum(neighbor, highest), second_highest)
        lowest, highest = np.minimum(lowest, neighbor), np.maximum(highest, neighbor)
    return np.minimum(np.maximum(channel, second_lowest), second_highest)


def _estimate_noise(channel: np.ndarray, included: np.ndarray) -> float:
    """The noise's standard deviation, from the mixed second difference along the two longest axes.

    Ramps and axis-aligned edges contribute nothing to that difference.
    """
    axes = np.argsort(channel.shape, kind="stable")[-2:]
    channel, included = (np.moveaxis(array, np.sort(axes), (0, 1)) for array in (channel, included))
    head, tail = np.s_[:-_NOISE_LAG], np.s_[_NOISE_LAG:]
    usable = included[head, head] & included[head, tail] & included[tail, head] & included[tail, tail]
    if not usable.any():
        return 0.0
    differences = np.subtract(channel[head], channel[tail], dtype=np.float64)
    magnitudes = np.abs(differences[:, head] - differences[:, tail])[usable]
    # Slanted edges give large values. This cap limits them, and affects under 1% of normal noise.
    magnitudes = np.minimum(magnitudes, 2.5 * np.quantile(magnitudes, 0.75))
    return float(magnitudes.mean()) * math.sqrt(math.pi / 8)


def _minimize_total_variation(
    channels: list[np.ndarray], included: np.ndarray, spacing: tuple[float, ...], weight: float
) -> list[np.ndarray]:
    """Minimise half the squared change plus `weight` times the sum of the gradient magnitudes."""
    ndim, padded = included.ndim, np.pad(included, 1).astype(np.float32)
    interior, width = (slice(1, -1),) * ndim, padded.shape[-1]
    spacings = np.array((min(spacing),) * ndim + spacing)[-ndim:]
    strides = np.array(padded.strides) // padded.itemsize
    grid = kernels.Grid(padded.reshape(-1, width), strides, (spacings.min() / spacings).astype(np.float32))

    noisy = np.zeros((len(channels), *padded.shape), np.float32)
    for scaled, channel in zip(noisy, channels, strict=True):
        scaled[interior] = ((channel - np.float64(np.median(channel[included]))) / weight).clip(-1e12, 1e12)
    flat = noisy.reshape(len(channels), -1)
    state = kernels.State(
        flat, flat.copy(), flat.copy(), np.zeros((len(flat), ndim, padded.size), np.float32)
    )
    _run_primal_dual(grid, state)

    # Only the change is computed in float32, so values far from zero keep their precision.
    changes = np.subtract(state.primal, flat, out=state.extrapolated).reshape(noisy.shape)
    return [
        cast_pixels(channel + change[interior] * np.float64(weight), channel.dtype)
        for channel, change in zip(channels, changes, strict=True)
    ]


def _run_primal_dual(grid: kernels.Grid, state: kernels.State) -> None:
    """Chambolle and Pock's accelerated algorithm 2."""
    width = grid.included.shape[1]
    row_count = (grid.included.size - 2 * int(grid.strides[0])) // width
    squared_operator_norm = 4 * float((grid.scales**2).sum())

    run = partial(threads.run_parallel, workspace=np.zeros(width, np.float32))
    step_size = 1.0
    for _ in range(_ITERATIONS):
        momentum, dual_step_size = 1 / math.sqrt(1 + step_size), 1 / (squared_operator_norm * step_size)
        run(kernels.update_dual, row_count, state.dual.size / 2, grid, state, dual_step_size)
        run(kernels.update_primal, row_count, state.dual.size / 2, grid, state, step_size, momentum)
        step_size *= momentum
