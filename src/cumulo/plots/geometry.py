"""Convex polygons clipped by half-spaces: Voronoi cells, and planes inside a cube.

Clipping needs no triangulation, so two centres, collinear centres and equal centres are not special cases.
"""

import numpy as np


def clip_polygon(polygon: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The part of a convex polygon where a linear function, `values` at the vertices, is <= 0.

    This is one step of the Sutherland-Hodgman algorithm.
    """
    if (values <= 0).all():
        return polygon
    vertices = []
    for current in range(len(polygon)):
        previous = current - 1
        if (values[previous] > 0) != (values[current] > 0):
            fraction = values[previous] / (values[previous] - values[current])
            vertices.append(polygon[previous] + fraction * (polygon[current] - polygon[previous]))
        if values[current] <= 0:
            vertices.append(polygon[current])
    return np.array(vertices).reshape(-1, polygon.shape[1])


def compute_voronoi_cells(centers: np.ndarray, bounds: np.ndarray, factors: np.ndarray) -> list[np.ndarray]:
    """The vertices of each centre's cell within `bounds` (2, 2), for columns scaled by `factors`."""
    (left, bottom), (right, top) = bounds
    rectangle = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    factors = factors / (((bounds[1] - bounds[0]) * factors).max() or 1)
    return [
        center + _compute_cell(rectangle - center, centers - center, i, factors)
        for i, center in enumerate(centers)
    ]


def _compute_cell(polygon: np.ndarray, others: np.ndarray, index: int, factors: np.ndarray) -> np.ndarray:
    """The cell of the centre at the origin, which is `others[index]`."""
    others = others * factors
    squared_distances = (others * others).sum(1)
    if (squared_distances[:index] == 0).any():  # the lowest index wins a tie
        return polygon[:0]
    for other in np.argsort(squared_distances):
        scaled = polygon * factors
        if len(polygon) == 0 or squared_distances[other] > 4 * (scaled * scaled).sum(1).max():
            break
        polygon = clip_polygon(polygon, scaled @ others[other] - squared_distances[other] / 2)
    return polygon


def intersect_plane_with_cube(normal: np.ndarray, offset: float) -> np.ndarray:
    """The vertices of the plane `normal @ x + offset = 0` within the cube from -1 to 1."""
    norm = np.linalg.norm(normal)
    if norm == 0:
        return np.empty((0, 3))
    basis = np.linalg.svd(normal[None])[2][1:]
    square = 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    polygon = square @ basis - (offset / norm) * (normal / norm)
    for axis in range(3):
        for side in (-1, 1):
            polygon = clip_polygon(polygon, side * polygon[:, axis] - 1)
    return polygon
