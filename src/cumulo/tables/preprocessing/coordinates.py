"""Latitude and longitude as unit vectors. Their chord grows with the great-circle distance."""

import numpy as np

EARTH_RADIUS_KM = 6371.0088  # the IUGG mean radius
# Longitudes may run from -180 to 180, or from 0 to 360.
DEGREE_RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}


def to_unit_vectors(degrees: np.ndarray) -> np.ndarray:
    """Convert (rows, 2) latitudes and longitudes to (rows, 3)."""
    latitudes, longitudes = np.radians(degrees.T)
    cosines = np.cos(latitudes)
    return np.column_stack([cosines * np.cos(longitudes), cosines * np.sin(longitudes), np.sin(latitudes)])


def to_degrees(vectors: np.ndarray) -> np.ndarray:
    """The inverse of `to_unit_vectors`, for vectors of any length. Longitudes are from -180 to 180."""
    x, y, z = vectors.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def to_kilometers(chords: np.ndarray) -> np.ndarray:
    """Convert distances between unit vectors to great-circle distances."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))
