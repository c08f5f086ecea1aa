"""Fuzzy memberships and their sums, a panel of rows at a time.

A `temperature` above 0 selects the exponential membership function, and `m` is then 1.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.panels import (
    PANEL_ROWS,
    add_products,
    compute_panel_distances,
    exp2,
    find_line_minimum,
    log2,
    pack_rows,
    softmin,
    unpack_rows,
)
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import DOUBLE_LANES, fma, load, reduce_sum, splat, store, where
from cumulo.kernels.jit.workers import parallel_kernel


class FuzzyParameters(NamedTuple):
    centers: np.ndarray  # (padded k, d)
    origin: np.ndarray  # (d,) zeros
    k: int
    m: float
    temperature: float


class Workspace(NamedTuple):
    """One thread's panels."""

    rows: np.ndarray  # one line for each column
    squared_distances: np.ndarray  # one line for each centre
    memberships: np.ndarray
    membership_weights: np.ndarray  # weight times membership to the power m
    weights: np.ndarray  # only the first line is used


@inline_kernel
def _compute_bezdek_memberships(parameters: FuzzyParameters, workspace: Workspace) -> None:
    """Memberships proportional to (d^2)^(-1 / (m - 1)), and their m-th powers.

    Each potential is relative to the nearest centre's, so it lies in [0, 1] for any m. Since
    potential^(m - 1) is the ratio of squared distances, the m-th powers need one more power for each row.
    """
    exponent, end = 1 / (parameters.m - 1), parameters.k * PANEL_ROWS
    for lane_offset in range(0, PANEL_ROWS, DOUBLE_LANES):
        minimum, total = find_line_minimum(workspace.squared_distances, parameters.k, lane_offset), splat(0.0)
        for offset in range(lane_offset, end, PANEL_ROWS):
            squared_distances = load(workspace.squared_distances, offset)
            potential = ratio = where(squared_distances == minimum, 1.0, minimum / squared_distances)
            if exponent != 1:
                potential = where(ratio == 0.0, 0.0, exp2(log2(ratio) * exponent))
            store(workspace.memberships, offset, potential)
            store(workspace.membership_weights, offset, potential * ratio)
            total += potential
        inverse = 1.0 / total
        power = inverse * inverse if exponent == 1 else exp2(log2(inverse) * parameters.m)
        for offset in range(lane_offset, end, PANEL_ROWS):
            store(workspace.memberships, offset, load(workspace.memberships, offset) * inverse)
            store(workspace.membership_weights, offset, load(workspace.membership_weights, offset) * power)


@inline_kernel
def _add_cluster_stats(
    parameters: FuzzyParameters, workspace: Workspace, sums: np.ndarray, totals: np.ndarray
) -> None:
    powers = workspace.memberships if parameters.temperature > 0 else workspace.membership_weights
    for center in range(parameters.k):
        weight, inertia = splat(0.0), splat(0.0)
        for lane_offset in range(0, PANEL_ROWS, DOUBLE_LANES):
            offset = center * PANEL_ROWS + lane_offset
            membership_weight = load(powers, offset) * load(workspace.weights, lane_offset)
            store(workspace.membership_weights, offset, membership_weight)
            weight += membership_weight
            inertia = fma(membership_weight, load(workspace.squared_distances, offset), inertia)
        totals[0, center] += reduce_sum(weight)
        totals[1, center] += reduce_sum(inertia)
    add_products(workspace.membership_weights, workspace.rows, False, sums)


@inline_kernel
def _add_partition_sums(
    parameters: FuzzyParameters, workspace: Workspace, partition_sums: np.ndarray
) -> None:
    squares, entropy_bits, inertia = splat(0.0), splat(0.0), splat(0.0)
    for center in range(parameters.k):
        for lane_offset in range(0, PANEL_ROWS, DOUBLE_LANES):
            offset = center * PANEL_ROWS + lane_offset
            membership = load(workspace.memberships, offset)
            weighted = membership * load(workspace.weights, lane_offset)
            squares = fma(weighted, membership, squares)
            entropy_bits = fma(weighted, log2(membership), entropy_bits)
            inertia = fma(weighted * membership, load(workspace.squared_distances, offset), inertia)
    partition_sums[0] += reduce_sum(squares)
    partition_sums[1] -= reduce_sum(entropy_bits)
    partition_sums[2] += reduce_sum(inertia)


class Outputs(NamedTuple):
    """The arrays that a pass adds to or writes. It skips the empty ones."""

    sums: np.ndarray  # (parts, padded k, padded d)
    totals: np.ndarray  # (parts, 2, k): membership weights, and those times squared distances
    partition_sums: np.ndarray  # (parts, 3): weighted sums of u^2, -u log2 u and u^2 d^2
    memberships: np.ndarray  # (rows, k)


@parallel_kernel
def run_fuzzy_pass(
    start: int,
    stop: int,
    part_rows: int,
    values: np.ndarray,
    weights: np.ndarray,
    parameters: FuzzyParameters,
    outputs: Outputs,
    workspace: Workspace,
) -> None:
    """Process parts `start` to `stop`, of `part_rows` rows (whole panels) each. Empty `weights` mean 1."""
    for first_row in range(start * part_rows, min(stop * part_rows, len(values)), PANEL_ROWS):
        row_count = pack_rows(values, first_row, parameters.origin, workspace.rows)
        for lane_offset in range(PANEL_ROWS):
            workspace.weights[0, lane_offset] = (
                0.0 if lane_offset >= row_count else weights[first_row + lane_offset] if len(weights) else 1.0
            )
        compute_panel_distances(parameters.centers, workspace.rows, workspace.squared_distances)
        if parameters.temperature > 0:
            softmin(workspace.squared_distances, parameters.k, parameters.temperature, workspace.memberships)
        else:
            _compute_bezdek_memberships(parameters, workspace)

        part = first_row // part_rows
        if len(outputs.sums):
            _add_cluster_stats(parameters, workspace, outputs.sums[part], outputs.totals[part])
        if len(outputs.partition_sums):
            _add_partition_sums(parameters, workspace, outputs.partition_sums[part])
        if len(outputs.memberships):
            unpack_rows(workspace.memberships, first_row, row_count, outputs.memberships)
