"""Per-group moments, and each row's distances to the groups, a panel of rows at a time."""

import math
from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.panels import (
    PANEL_ROWS,
    add_products,
    compute_panel_distances,
    find_line_minimum,
    gather_rows,
    multiply_panel,
    pack_rows,
    softmin,
    unpack_rows,
)
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import DOUBLE_LANES, allocate_stack, fma, load, reduce_sum, splat, store, where
from cumulo.kernels.jit.workers import parallel_kernel

# Below this ratio of determinants, a rank-one downdate loses over half the digits.
_MIN_DETERMINANT_RATIO = 1e-7


class RowOrder(NamedTuple):
    order: np.ndarray  # row indices, sorted by group
    ends: np.ndarray  # (groups,): where each group ends in `order`
    origins: np.ndarray  # (groups, d): one of each group's rows


@inline_kernel
def _sum_squares(panel: np.ndarray, line: int) -> float:
    left, right = splat(0.0), splat(0.0)
    for index in range(line * PANEL_ROWS, (line + 1) * PANEL_ROWS, 2 * DOUBLE_LANES):
        a, b = load(panel, index), load(panel, index + DOUBLE_LANES)
        left, right = fma(a, a, left), fma(b, b, right)
    return reduce_sum(left + right)


@parallel_kernel
def add_moments(
    start: int,
    stop: int,
    part_rows: int,
    values: np.ndarray,
    weights: np.ndarray,
    row_order: RowOrder,
    products: np.ndarray,
    sums: np.ndarray,
    pooled: bool,
    panel: np.ndarray,
) -> None:
    """Weighted sums and lower-triangular products of the rows minus their group's origin.

    A line of `sums` holds d sums, the total weight, and d sums of squares.
    Parts and groups both increase along `order`, so `part + group` is a unique index into `sums` and
    `products`. Pooled products are indexed by part. Line d of the panel holds the square roots of the
    weights, so line d of the products accumulates the sums and the total weight.
    """
    order, d, group, rows = row_order.order, values.shape[1], 0, allocate_stack(PANEL_ROWS, np.intp)
    for part in range(start, stop):
        first, part_end = part * part_rows, min((part + 1) * part_rows, len(order))
        while first < part_end:
            while row_order.ends[group] <= first:
                group += 1
            row_count = min(PANEL_ROWS, part_end - first, row_order.ends[group] - first)
            for lane in range(PANEL_ROWS):
                rows[lane] = row = order[first + min(lane, row_count - 1)]
                panel[d, lane] = (
                    0.0 if lane >= row_count else math.sqrt(weights[row]) if len(weights) else 1.0
                )
            gather_rows(values, rows, row_order.origins[group], panel)
            if len(weights) or row_count < PANEL_ROWS:
                for index in range(0, d * PANEL_ROWS, DOUBLE_LANES):
                    store(panel, index, load(panel, index) * load(panel, d * PANEL_ROWS + index % PANEL_ROWS))

            target = products[part if pooled else part + group]
            add_products(panel, panel, True, target)
            for column in range(d + 1):
                sums[part + group, column] += target[d, column]
                target[d, column] = 0.0
            for column in range(d):
                sums[part + group, d + 1 + column] += _sum_squares(panel, column)
            first += row_count


class Geometry(NamedTuple):
    """Rows minus `origin` are mapped to a space where a group's distance is Euclidean.

    There is one map for all groups, or a triangular one for each. A group's target is its mean there.
    """

    origin: np.ndarray  # (d,)
    maps: np.ndarray  # (1 or groups, padded r, d)
    targets: np.ndarray  # (padded groups, r)
    offsets: np.ndarray  # (groups,): added to the squared distances
    triangular: bool


class Downdate(NamedTuple):
    """The inputs of the leave-one-out downdate. Empty `groups` disables it."""

    groups: np.ndarray  # (rows,)
    weights: np.ndarray  # (rows,), or empty for all 1
    group_weights: np.ndarray  # (groups,)
    counts: np.ndarray  # (groups,): rows with positive weight
    degrees_of_freedom: np.ndarray  # (groups,)
    ranks: np.ndarray  # (groups,): the rank of each group's covariance
    means: np.ndarray  # (padded groups, r): the whitened means in a basis of their span, if pooled


class Workspace(NamedTuple):
    rows: np.ndarray  # a line for each column
    mapped: np.ndarray
    squared_distances: np.ndarray  # a line for each group
    probabilities: np.ndarray


class Outputs(NamedTuple):
    """Only `labels` is always written; the others are skipped if empty."""

    labels: np.ndarray  # (rows,): -1 where no distance is finite
    squared_distances: np.ndarray  # (rows, groups)
    probabilities: np.ndarray  # (rows, groups)

    @classmethod
    def allocate(cls, row_count: int, group_count: int, distances: bool, probabilities: bool) -> "Outputs":
        matrices = (
            np.empty((row_count * is_requested, group_count)) for is_requested in (distances, probabilities)
        )
        return cls(np.empty(row_count, np.int32), *matrices)


@inline_kernel
def _compute_distances(geometry: Geometry, workspace: Workspace) -> None:
    for group in range(len(geometry.maps)):
        multiply_panel(geometry.maps[group], geometry.triangular, workspace.rows, workspace.mapped)
        if len(geometry.maps) == 1:
            compute_panel_distances(geometry.targets, workspace.mapped, workspace.squared_distances)
            return
        for lane in range(0, PANEL_ROWS, 2 * DOUBLE_LANES):
            left, right = splat(0.0), splat(0.0)
            for line in range(geometry.targets.shape[1]):
                index, target = line * PANEL_ROWS + lane, geometry.targets[group, line]
                a = load(workspace.mapped, index) - target
                b = load(workspace.mapped, index + DOUBLE_LANES) - target
                left, right = fma(a, a, left), fma(b, b, right)
            store(workspace.squared_distances, group * PANEL_ROWS + lane, left)
            store(workspace.squared_distances, group * PANEL_ROWS + lane + DOUBLE_LANES, right)


@inline_kernel
def _compute_mean_distances(means: np.ndarray, groups: np.ndarray, workspace: Workspace) -> None:
    """Write the squared distances from each row's group mean to each mean to `workspace.probabilities`."""
    for lane, group in enumerate(groups):
        for line in range(means.shape[1]):
            workspace.mapped[line, lane] = means[group, line]
    compute_panel_distances(means, workspace.mapped, workspace.probabilities)


@inline_kernel
def _downdate_distances(
    downdate: Downdate, row: int, pooled_divisor: float, workspace: Workspace, lane: int
) -> None:
    """Convert a row's squared distances to those of a fit without it, or to NaN if it needs a refit.

    Removing the row subtracts `coefficient * u u'` from the covariance, where u is the row minus its
    group's mean. The Sherman-Morrison formula gives the new inverse, and the matrix determinant lemma
    the new determinant. `pooled_divisor` is 0 for the quadratic method.
    """
    squared_distances, mean_distances = workspace.squared_distances, workspace.probabilities
    group, weight = downdate.groups[row], downdate.weights[row] if len(downdate.weights) else 1.0
    if weight == 0:
        return
    if downdate.counts[group] == 1:
        squared_distances[group, lane] = math.inf
        return
    pooled, own_distance = pooled_divisor > 0, squared_distances[group, lane]
    remaining_weight = downdate.group_weights[group] - weight
    remaining_degrees = remaining_weight - min(1.0, remaining_weight / (downdate.counts[group] - 1))
    divisor = pooled_divisor if pooled else downdate.degrees_of_freedom[group]
    divisor_ratio = 1 + (remaining_degrees - downdate.degrees_of_freedom[group]) / divisor
    weight_ratio = downdate.group_weights[group] / remaining_weight
    coefficient = weight * weight_ratio / divisor
    determinant_ratio = 1 - coefficient * own_distance
    if not min(determinant_ratio, 1 / weight_ratio) > _MIN_DETERMINANT_RATIO:
        determinant_ratio = math.nan
    gain = coefficient / determinant_ratio
    for other in range(len(downdate.counts) if pooled else 0):
        cross = (own_distance + squared_distances[other, lane] - mean_distances[other, lane]) / 2
        squared_distances[other, lane] = divisor_ratio * (
            squared_distances[other, lane] + gain * cross * cross
        )
    squared_distances[group, lane] = (
        divisor_ratio * weight_ratio * weight_ratio * own_distance / determinant_ratio
    )
    if not pooled:
        squared_distances[group, lane] += math.log(determinant_ratio) - downdate.ranks[group] * math.log(
            divisor_ratio
        )


@inline_kernel
def _find_labels(squared_distances: np.ndarray, groups: int, out: np.ndarray) -> None:
    """Write the argmin over groups to line 0 of `out`; -1 if a distance is NaN or all are infinite."""
    for lane in range(0, PANEL_ROWS, DOUBLE_LANES):
        min_distance = find_line_minimum(squared_distances, groups, lane)
        label, total = splat(-1.0), splat(0.0)
        for group in range(groups - 1, -1, -1):
            distance = load(squared_distances, group * PANEL_ROWS + lane)
            label = where(distance == min_distance, float(group), label)
            total += distance
        store(out, lane, where((min_distance < math.inf), where(total == total, label, -1.0), -1.0))


@parallel_kernel
def classify_panels(
    start: int,
    stop: int,
    values: np.ndarray,
    geometry: Geometry,
    downdate: Downdate,
    out: Outputs,
    workspace: Workspace,
) -> None:
    """Classify the rows of panels `start` to `stop`."""
    groups, pooled_divisor = len(geometry.offsets), 0.0
    if len(geometry.maps) == 1:
        for divisor in downdate.degrees_of_freedom:
            pooled_divisor += divisor
    for first in range(start * PANEL_ROWS, min(stop * PANEL_ROWS, len(values)), PANEL_ROWS):
        row_count = pack_rows(values, first, geometry.origin, workspace.rows)
        _compute_distances(geometry, workspace)
        if pooled_divisor > 0:
            _compute_mean_distances(downdate.means, downdate.groups[first : first + row_count], workspace)
        for lane in range(row_count if len(downdate.groups) else 0):
            _downdate_distances(downdate, first + lane, pooled_divisor, workspace, lane)
        for index in range(0, groups * PANEL_ROWS, DOUBLE_LANES):
            offset = geometry.offsets[index // PANEL_ROWS]
            store(workspace.squared_distances, index, load(workspace.squared_distances, index) + offset)

        _find_labels(workspace.squared_distances, groups, workspace.probabilities)
        for lane in range(row_count):
            out.labels[first + lane] = workspace.probabilities[0, lane]
        if len(out.squared_distances):
            unpack_rows(workspace.squared_distances, first, row_count, out.squared_distances)
        if len(out.probabilities):
            softmin(workspace.squared_distances, groups, 2.0, workspace.probabilities)
            unpack_rows(workspace.probabilities, first, row_count, out.probabilities)
