"""A map of clustered coordinates, whose aspect keeps distances true at its centre."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from cumulo.plots.clustering import Scene
from cumulo.tables.preprocessing.coordinates import EARTH_RADIUS_KM, to_degrees

# If the rows' median latitude is beyond this, meridians converge too fast for axes in degrees.
_MIN_POLAR_LATITUDE = 78
# A map is cut elsewhere than at the date line only if that narrows it by this many degrees.
_MIN_UNWRAP_GAIN = 20
_AXES_RATIO = 1.45  # width over height


def create_map_scene(vectors: np.ndarray, centers: np.ndarray, names: list[str], ax: Axes) -> Scene:
    """A scene of rows and centres, given as unit vectors. `names` are the latitude and longitude columns."""
    latitudes, longitudes = to_degrees(np.vstack([vectors, centers])).T
    median_latitude = np.median(latitudes)
    if is_polar := abs(median_latitude) > _MIN_POLAR_LATITUDE:
        hemisphere = np.sign(median_latitude)
        radii = np.radians(90 - hemisphere * latitudes) * EARTH_RADIUS_KM  # azimuthal equidistant
        angles = np.radians(longitudes)
        points = np.column_stack([radii * np.sin(angles), -hemisphere * radii * np.cos(angles)])
        pole = "North" if hemisphere > 0 else "South"
        names = [
            f"km from the {pole} Pole, towards {longitude}°" for longitude in (90, 180 * (hemisphere > 0))
        ]
        aspect = 1.0
    else:
        points, names = np.column_stack([_unwrap_longitudes(longitudes), latitudes]), names[::-1]
        aspect = 1 / np.cos(np.radians((latitudes.min() + latitudes.max()) / 2))
    ax.set_aspect(aspect)
    scene = Scene(points[: len(vectors)], points[len(vectors) :], names, None, ax)
    # Widen the narrower range, so that the map fills the axes.
    width, height = np.ptp(scene.bounds, axis=0)
    spans = np.maximum([width, height], [height * aspect * _AXES_RATIO, width / aspect / _AXES_RATIO])
    scene.bounds = scene.bounds.mean(0) + np.outer([-0.5, 0.5], spans)
    if not is_polar:
        scene.bounds[:, 1] = scene.bounds[:, 1].clip(-90, 90)
        ax.xaxis.set_major_formatter(FuncFormatter(_format_longitude))
    return scene


def _unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Cut the circle of longitudes at its widest empty range, preferring the date line."""
    ascending = np.sort(longitudes)
    gaps = np.diff(ascending, prepend=ascending[-1] - 360)
    first = ascending[gaps.argmax()] if gaps.max() > gaps[0] + _MIN_UNWRAP_GAIN else ascending[0]
    return np.where(longitudes < first, longitudes + 360, longitudes)


def _format_longitude(longitude: float, _: int) -> str:
    return f"{round(longitude - 360 * (longitude > 180) + 360 * (longitude < -180), 6):.9g}".replace(
        "-", "\N{MINUS SIGN}"
    )
