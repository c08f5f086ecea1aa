"""Assignment under size limits: a minimum-cost flow, solved by successive shortest paths.

The graph has a node for each of the k clusters, and a sink. Edge (a, b) costs the least increase in
squared distance from moving one of a's rows to b. Edges between a cluster and the sink cost nothing, and
change the cluster's quota within its limits. The node potentials are the distance offsets: every row is
in a cluster that minimizes `squared distance + offset`, so no reduced cost
`cost(a, b) + offset[b] - offset[a]` is negative, and Dijkstra's algorithm applies (Ahuja, Magnanti and
Orlin, 1993, section 9.7).

Each edge keeps only its cheapest moves, in a bounded heap, and a lower bound for all others. A shortest
path is verified before it is used, and an edge whose heap has run out is rebuilt from the rows.
"""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.exact import compute_squared_distance
from cumulo.kernels.jit.compiler import inline_kernel, kernel
from cumulo.kernels.jit.simd import (
    DOUBLE_LANES,
    LANES,
    allocate_stack,
    concatenate_lanes,
    convert,
    count_trailing_zeros,
    fma,
    load,
    load_doubles,
    maximum,
    minimum,
    prefetch,
    read,
    reduce_min,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    where,
    write,
)
from cumulo.kernels.jit.workers import parallel_kernel

MAX_CLUSTERS = 4096
# The statuses of `augment_flow`.
OPTIMAL, INTERRUPTED, MEMBERS_FULL = range(3)
# Four vectors of centres give four independent sums.
TILE_SIZE = 4 * LANES
_TILE_MASK = (1 << TILE_SIZE) - 1 if TILE_SIZE < 64 else -1
MAX_SQUARED_NORM = 2.0**100
_BUFFER_SIZE = MAX_CLUSTERS + TILE_SIZE
_PREFETCH_ROWS = 8
# A row keeps its cluster unless another is better by this fraction of the terms compared. Rows that tie
# therefore stay where the last solution put them.
_TIE_TOLERANCE = 2.0**-46


class CenterScreen(NamedTuple):
    """Centres as `(c - origin) * scale`, for the score `(1 - slack)(|x|^2 + |c|^2) - 2 x.c` in float32."""

    by_column: np.ndarray  # (d, width) float32: -2 c
    terms: np.ndarray  # (width,) float32: (1 - slack) |c|^2, or -inf if the score could overflow
    origin: np.ndarray  # (d,)
    scale: float
    squared_scale: float
    slack: float


class Problem(NamedTuple):
    """Arrays over nodes are padded to `width`, a multiple of `TILE_SIZE` above k. The sink is node k."""

    values: np.ndarray  # (rows, d)
    centers: np.ndarray  # (k, d)
    screen: CenterScreen
    offsets: np.ndarray  # (width,)
    labels: np.ndarray  # (rows,) int32


class Members(NamedTuple):
    """Each cluster's row indices. A row that leaves stays listed until the rows are grouped again."""

    rows: np.ndarray  # int32
    starts: np.ndarray  # (k + 1,) int64: each cluster's segment of `rows`, including spare capacity
    stops: np.ndarray  # (k,) int64: the end of the used part


class Edges(NamedTuple):
    """The cheapest moves from cluster a to cluster b. Entries of departed rows are removed lazily."""

    heap_costs: np.ndarray  # (k * k, capacity): a binary min-heap for each edge
    heap_rows: np.ndarray  # (k * k, capacity) int32
    heap_sizes: np.ndarray  # (k * k,) int32
    bounds: np.ndarray  # (k, width): no row of a that is missing from the heap moves to b for less
    costs: np.ndarray  # (k + 1, width): a lower bound of each edge's cost; infinite if there is no edge


class Flow(NamedTuple):
    size_min: np.ndarray  # (k,) int64
    size_max: np.ndarray  # (k,) int64
    quotas: np.ndarray  # (k,) int64: the flow from each cluster to the sink, within its limits
    excesses: np.ndarray  # (k + 1,) int64: each node's inflow minus its outflow


@kernel
def group_rows(rows: np.ndarray, labels: np.ndarray, spare: int, members: Members) -> None:
    """Counting sort of `rows` by label, with `spare` unused entries after each cluster's."""
    k = len(members.stops)
    for cluster in range(k):
        members.stops[cluster] = spare
    for row in rows:
        write(members.stops, read(labels, row), read(members.stops, read(labels, row)) + 1)
    members.starts[0] = 0
    for cluster in range(k):
        members.starts[cluster + 1] = members.starts[cluster] + members.stops[cluster]
        members.stops[cluster] = members.starts[cluster]
    for row in rows:
        _append_member(members, read(labels, row), row)


@inline_kernel
def _append_member(members: Members, cluster: int, row: int) -> None:
    index = read(members.stops, cluster)
    write(members.rows, index, row)
    write(members.stops, cluster, index + 1)


@inline_kernel
def _read_member(values: np.ndarray, members: Members, cluster: int, index: int) -> int:
    """A listed row's index. This also prefetches a later row, since a cluster's rows are scattered."""
    d, upcoming = values.shape[1], min(index + _PREFETCH_ROWS, read(members.stops, cluster) - 1)
    prefetch(values, read(members.rows, upcoming) * d)
    prefetch(values, read(members.rows, upcoming) * d + d - 1)
    return read(members.rows, index)


@parallel_kernel
def sum_clusters(
    start: int, stop: int, problem: Problem, members: Members, sums: np.ndarray, inertias: np.ndarray
) -> None:
    """Add each cluster's rows to `sums`, relative to its first row, and write its inertia."""
    values, d = problem.values, problem.values.shape[1]
    for cluster in range(start, stop):
        first, inertia = members.rows[members.starts[cluster]], 0.0
        for index in range(members.starts[cluster], members.stops[cluster]):
            row = _read_member(values, members, cluster, index)
            inertia += compute_squared_distance(values, row, problem.centers, cluster)
            for j in range(0, d, DOUBLE_LANES):
                difference = load_doubles(values, row * d + j, d - j) - load_doubles(
                    values, first * d + j, d - j
                )
                position = cluster * sums.shape[1] + j
                store(sums, position, load(sums, position) + difference)
        inertias[cluster] = inertia


@parallel_kernel
def scan_members(
    start: int, stop: int, problem: Problem, members: Members, edges: Edges, screened_row: np.ndarray
) -> None:
    """Add the listed rows' moves to the edges, and relabel the rows that have a better cluster."""
    for cluster in range(start, stop):
        for index in range(members.starts[cluster], members.stops[cluster]):
            row = _read_member(problem.values, members, cluster, index)
            write(problem.labels, row, _add_moves(problem, edges, cluster, row, True, screened_row))


@inline_kernel
def _add_moves(
    problem: Problem, edges: Edges, cluster: int, row: int, may_leave: bool, screened_row: np.ndarray
) -> int:
    """Add a row of `cluster` to the heap of each edge whose bound it is under, and return `cluster`.

    If the row `may_leave` and has a move of negative reduced cost, return the best target instead.

    Float32 lower bounds of the squared distances rule out most edges, as in `screen.py`.
    """
    values, screen, (d, width) = problem.values, problem.screen, problem.screen.by_column.shape
    own, offset = (
        compute_squared_distance(values, row, problem.centers, cluster),
        read(problem.offsets, cluster),
    )
    best_cluster, best_reduced_cost = cluster, -_TIE_TOLERANCE * (own + abs(offset))
    row_term = _transform_row(values, row, screen, screened_row)
    for first in range(0, width, TILE_SIZE):
        s0, s1 = load(screen.terms, first) + row_term, load(screen.terms, first + LANES) + row_term
        s2, s3 = (
            load(screen.terms, first + 2 * LANES) + row_term,
            load(screen.terms, first + 3 * LANES) + row_term,
        )
        for j in range(d):
            value, line = read(screened_row, j), j * width + first
            s0 = fma(load(screen.by_column, line), value, s0)
            s1 = fma(load(screen.by_column, line + LANES), value, s1)
            s2 = fma(load(screen.by_column, line + 2 * LANES), value, s2)
            s3 = fma(load(screen.by_column, line + 3 * LANES), value, s3)
        scores, excluded = (s0, s1, s2, s3), 0
        for i in range(4):
            line = cluster * width + first + i * LANES
            bounds = concatenate_lanes(load(edges.bounds, line), load(edges.bounds, line + DOUBLE_LANES))
            excluded |= (
                to_bitmask(convert(scores[i], np.float64) >= (bounds + own) * screen.squared_scale)
                << i * LANES
            )
        mask = ~excluded & _TILE_MASK
        while mask:
            target = first + count_trailing_zeros(mask)
            mask &= mask - 1
            if target < len(problem.centers) and target != cluster:
                cost = compute_squared_distance(values, row, problem.centers, target) - own
                reduced_cost = cost + (read(problem.offsets, target) - offset)
                if may_leave and reduced_cost < best_reduced_cost:
                    best_cluster, best_reduced_cost = target, reduced_cost
                elif best_cluster == cluster:
                    _add_move(edges, cluster, target, cost, row)
    return best_cluster


@inline_kernel
def _transform_row(values: np.ndarray, row: int, screen: CenterScreen, screened_row: np.ndarray) -> float:
    """Write a row in the screen's units, and return its term of the scores: -inf if they could overflow."""
    d, squares = values.shape[1], splat(0.0)
    for j in range(0, d, DOUBLE_LANES):
        part = (
            load_doubles(values, row * d + j, d - j) - load_doubles(screen.origin, j, d - j)
        ) * screen.scale
        squares = fma(part, part, squares)
        store(screened_row, j, part)
    squared_norm = reduce_sum(squares)
    return squared_norm * (1 - screen.slack) if squared_norm < MAX_SQUARED_NORM else -np.inf


@inline_kernel
def _add_move(edges: Edges, source: int, target: int, cost: float, row: int) -> None:
    edge = source * len(edges.bounds) + target
    if read(edges.heap_sizes, edge) == edges.heap_costs.shape[1]:
        edges.bounds[source, target] = _shrink_heap(edges, edge)
    if cost < edges.bounds[source, target]:
        _push_entry(edges, edge, cost, row)
        edges.costs[source, target] = edges.heap_costs[edge, 0]


@inline_kernel
def _push_entry(edges: Edges, edge: int, cost: float, row: int) -> None:
    base, index = edge * edges.heap_costs.shape[1], np.int64(read(edges.heap_sizes, edge))
    write(edges.heap_sizes, edge, index + 1)
    while index and read(edges.heap_costs, base + ((index - 1) >> 1)) > cost:
        _copy_entry(edges, base + ((index - 1) >> 1), base + index)
        index = (index - 1) >> 1
    write(edges.heap_costs, base + index, cost)
    write(edges.heap_rows, base + index, row)


@inline_kernel
def _pop_entry(edges: Edges, edge: int) -> None:
    costs, base, size = edges.heap_costs, edge * edges.heap_costs.shape[1], read(edges.heap_sizes, edge) - 1
    write(edges.heap_sizes, edge, size)
    index, child = 0, 1
    while child < size:
        child += child + 1 < size and read(costs, base + child + 1) < read(costs, base + child)
        if read(costs, base + child) >= read(costs, base + size):
            break
        _copy_entry(edges, base + child, base + index)
        index, child = child, 2 * child + 1
    _copy_entry(edges, base + size, base + index)


@inline_kernel
def _copy_entry(edges: Edges, source: int, target: int) -> None:
    write(edges.heap_costs, target, read(edges.heap_costs, source))
    write(edges.heap_rows, target, read(edges.heap_rows, source))


@inline_kernel
def _shrink_heap(edges: Edges, edge: int) -> float:
    """Drop a full heap's entries from its mean cost up, and return that bound. The cheapest always stays."""
    capacity = edges.heap_costs.shape[1]
    base = edge * capacity
    lowest = highest = read(edges.heap_costs, base)
    mean = 0.0
    for index in range(base, base + capacity):
        highest = max(highest, read(edges.heap_costs, index))
        mean += read(edges.heap_costs, index)
    bound = max(lowest, min(mean / capacity, highest))
    write(edges.heap_sizes, edge, 0)
    for index in range(base, base + capacity):
        cost = read(edges.heap_costs, index)
        if cost < bound or (cost == lowest and 2 * read(edges.heap_sizes, edge) < capacity):
            _push_entry(edges, edge, cost, read(edges.heap_rows, index))
    return bound


@kernel
def augment_flow(
    problem: Problem,
    members: Members,
    edges: Edges,
    flow: Flow,
    max_path_count: int,
    screened_row: np.ndarray,
) -> int:
    """Send one unit at a time from a node with an excess to the nearest with a deficit. Returns a status."""
    sink, source = len(flow.quotas), 0
    parents = allocate_stack(_BUFFER_SIZE, np.float64)
    for cluster in range(sink):
        _change_quota(edges, flow, cluster, 0)
    for _ in range(max_path_count):
        source = _find_excess(flow, source)
        if source < 0:
            return OPTIMAL
        end = _find_shortest_path(problem.offsets, edges, flow, source, parents)

        node, is_verified = end, True
        while node != source:
            parent = int(read(parents, node))
            if node != sink and parent != sink:
                if members.stops[node] == members.starts[node + 1]:
                    return MEMBERS_FULL
                is_verified &= _refresh_edge(problem, members, edges, parent, node)
            node = parent
        if not is_verified:
            continue

        # Walking backwards moves each verified row before another can join its cluster.
        flow.excesses[source] -= 1
        flow.excesses[end] += 1
        node = end
        while node != source:
            parent = int(read(parents, node))
            if node == sink or parent == sink:
                _change_quota(edges, flow, min(node, parent), 1 if node == sink else -1)
            else:
                row = edges.heap_rows[parent * sink + node, 0]
                problem.labels[row] = node
                _append_member(members, node, row)
                _add_moves(problem, edges, node, row, False, screened_row)
                _drop_departed_rows(problem.labels, edges, parent, node)
            node = parent
    return INTERRUPTED


@inline_kernel
def _find_excess(flow: Flow, previous: int) -> int:
    """The next node after `previous` that has an excess, or -1. Rotating keeps the offsets' steps small."""
    node_count = len(flow.excesses)
    for step in range(1, node_count + 1):
        node = previous + step - (node_count if previous + step >= node_count else 0)
        if read(flow.excesses, node) > 0:
            return node
    return -1


@inline_kernel
def _change_quota(edges: Edges, flow: Flow, cluster: int, change: int) -> None:
    sink = len(flow.quotas)
    flow.quotas[cluster] += change
    edges.costs[cluster, sink] = 0.0 if flow.quotas[cluster] < flow.size_max[cluster] else np.inf
    edges.costs[sink, cluster] = 0.0 if flow.quotas[cluster] > flow.size_min[cluster] else np.inf


@inline_kernel
def _find_shortest_path(
    offsets: np.ndarray, edges: Edges, flow: Flow, source: int, parents: np.ndarray
) -> int:
    """Dijkstra's algorithm on reduced costs. Returns the first node with a deficit, and updates the offsets.

    `parents` is float64 so that it shares vector masks with the distances. A visited node's tentative
    distance is NaN, which no comparison selects.
    """
    width, node_count = len(offsets), len(flow.excesses)
    tentative, final = allocate_stack(_BUFFER_SIZE, np.float64), allocate_stack(_BUFFER_SIZE, np.float64)
    for first in range(0, node_count, DOUBLE_LANES):
        store(tentative, first, splat(np.inf))
        store(final, first, splat(np.inf))
    node, distance = source, 0.0
    while read(flow.excesses, node) >= 0:
        write(tentative, node, np.nan)
        write(final, node, distance)
        nearest, offset = splat(np.inf), read(offsets, node)
        for first in range(0, node_count, DOUBLE_LANES):
            reduced_cost = load(edges.costs, node * width + first) + (load(offsets, first) - offset)
            candidate, current = maximum(reduced_cost, 0.0) + distance, load(tentative, first)
            store(parents, first, where(candidate < current, np.float64(node), load(parents, first)))
            store(tentative, first, minimum(candidate, current))
            nearest = minimum(minimum(candidate, current), nearest)
        distance, first = reduce_min(nearest), 0
        while not to_bitmask(load(tentative, first) == distance):
            first += DOUBLE_LANES
        node = first + count_trailing_zeros(to_bitmask(load(tentative, first) == distance))
    for first in range(0, node_count, DOUBLE_LANES):
        store(offsets, first, load(offsets, first) + maximum(distance - load(final, first), 0.0))
    return node


@inline_kernel
def _drop_departed_rows(labels: np.ndarray, edges: Edges, source: int, target: int) -> bool:
    """Pop entries until the cheapest is for a row of `source`. Returns whether there is one."""
    edge = source * len(edges.bounds) + target
    while edges.heap_sizes[edge] and labels[edges.heap_rows[edge, 0]] != source:
        _pop_entry(edges, edge)
    has_entry = edges.heap_sizes[edge] > 0
    edges.costs[source, target] = edges.heap_costs[edge, 0] if has_entry else edges.bounds[source, target]
    return has_entry


@inline_kernel
def _refresh_edge(problem: Problem, members: Members, edges: Edges, source: int, target: int) -> bool:
    """Make an edge's cost exact, with its row at the top of the heap. Returns False if the cost rose."""
    values, centers, previous_cost = problem.values, problem.centers, edges.costs[source, target]
    if not _drop_departed_rows(problem.labels, edges, source, target):
        edges.bounds[source, target] = edges.costs[source, target] = np.inf
        for index in range(members.starts[source], members.stops[source]):
            row = _read_member(values, members, source, index)
            cost = compute_squared_distance(values, row, centers, target)
            cost -= compute_squared_distance(values, row, centers, source)
            if cost < edges.bounds[source, target] and read(problem.labels, row) == source:
                _add_move(edges, source, target, cost, row)
    return edges.costs[source, target] <= previous_cost
