"""The assignment step under size limits. `kernels.cpu.transport` describes the method."""

import math
from functools import partial

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.constrained.limits import SizeLimits
from cumulo.core.rows import Block, ClusterStats
from cumulo.kernels.cpu import transport
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.simd import DOUBLE_LANES

# A cold start takes its offsets from one row in 8, if that leaves this many rows per cluster.
_SAMPLE_STRIDE, _MIN_SAMPLE_ROWS_PER_CLUSTER = 8, 32
# Python handles Ctrl-C only between kernel calls.
_MAX_NS_PER_CALL = 2e8
# Offsets that shrink by more than this factor in one solution have lost precision, so it is repeated.
_MAX_CANCELLATION = 2.0**10
# Offsets are centred until no row is nearer to a boundary than this fraction of a mean squared distance.
_MIN_MARGIN, _MAX_CENTERING_SWEEPS = 1e-9, 100
_MAX_SCALE_EXPONENT, _UNDERFLOW_MARGIN = 400, 2.0**-100


class SizeLimitedAssignment:
    """A `Loop.assign` for one block: the labels of least inertia whose cluster sizes are within `limits`.

    `labels` and `potentials` describe the last call, and are the warm start of the next.
    """

    def __init__(self, block: DenseBlock, limits: SizeLimits, potentials: np.ndarray | None = None) -> None:
        self._block, self._limits = block, limits
        n, k = block.n_rows, len(limits.minimum)
        width = (k // transport.TILE_SIZE + 1) * transport.TILE_SIZE
        self.labels = np.empty(0, np.int32)
        self._offsets, self._has_offsets = np.zeros(width), potentials is not None
        if potentials is not None:
            self.potentials[:] = potentials
        self._all_rows = np.arange(n, dtype=np.int32)
        capacity = max(2, n // (2 * k * k))
        self._edges = transport.Edges(
            np.empty((k * k, capacity)),
            np.empty((k * k, capacity), np.int32),
            np.empty(k * k, np.int32),
            np.full((k, width), -np.inf),
            np.full((k + 1, width), np.inf),
        )
        self._edges.bounds[:, :k] = np.inf

    @property
    def potentials(self) -> np.ndarray:
        """The clusters' offsets, then the sink's."""
        return self._offsets[: len(self._limits.minimum) + 1]

    @property
    def offsets(self) -> np.ndarray:
        """Above the sink's only for a cluster at its maximum size, and below only for one at its minimum."""
        return self.potentials[:-1]

    def __call__(self, centers: np.ndarray, _: Block) -> ClusterStats:
        k, d = centers.shape
        centers = np.array(centers, np.float64, order="C")
        if not len(self.labels):
            self._initialize(centers)
        screen = _screen_centers(centers, len(self._offsets))
        problem = transport.Problem(self._block.values, centers, screen, self._offsets, self.labels)
        while True:
            initial_magnitude = np.abs(self.offsets).max()
            self._relabel_rows(problem)
            self._repair_sizes(problem)
            self._members = self._group_rows(self._all_rows)
            sums, inertias = np.zeros((k, d + -d % DOUBLE_LANES)), np.empty(k)
            cost_ns = self._block.n_rows * (5 + 0.5 * d)
            threads.run_parallel(transport.sum_clusters, k, cost_ns, problem, self._members, sums, inertias)
            self._mean_squared_distance = inertias.sum() / self._block.n_rows
            magnitude = np.abs(self.offsets).max() + self._mean_squared_distance
            if initial_magnitude <= _MAX_CANCELLATION * magnitude:
                break
        sizes = self._count_members().astype(np.float64)
        first_rows = self._block.values[self._members.rows[self._members.starts[:-1]]]
        return ClusterStats(sums[:, :d] + first_rows * sizes[:, None], sizes, inertias)

    def compute_interior_offsets(self) -> np.ndarray:
        """Equally optimal offsets under which no row ties, unless the limits split rows of equal cost.

        Shortest paths leave rows exactly on the boundaries, where rounding would decide a prediction. Each
        sweep moves every offset halfway to the middle of the interval that keeps all reduced costs >= 0.
        """
        k = len(self.offsets)
        costs, offsets = self._edges.costs[:, : k + 1], self.potentials.copy()
        # Clusters at neither limit share the sink's offset, so they move with it as one node.
        is_free = np.append((costs[:k, k] == 0) & (costs[k, :k] == 0), True)
        costs = np.where(is_free[:, None] & is_free, np.inf, costs)
        for _ in range(_MAX_CENTERING_SWEEPS if k > 1 else 0):
            reduced_costs = costs + offsets - offsets[:, None]
            margins = np.array([reduced_costs.min(1), reduced_costs.min(0)])  # outgoing and incoming
            margins[:, is_free] = margins[:, is_free].min(1, keepdims=True)
            if margins.min() > _MIN_MARGIN * self._mean_squared_distance:
                break
            outgoing, incoming = np.where(np.isfinite(margins).all(0), margins, 0)
            offsets += (outgoing - incoming) / 4
        return self._center_potentials(offsets, self._count_members())[:k]

    def _initialize(self, centers: np.ndarray) -> None:
        """Start from the nearest centres, and from the optimal offsets of a sample."""
        n, k = self._block.n_rows, len(centers)
        if not self._has_offsets and n >= _SAMPLE_STRIDE * _MIN_SAMPLE_ROWS_PER_CLUSTER * k:
            sample, limits = draw_sample(
                self._block, self._limits, n // _SAMPLE_STRIDE, np.random.default_rng(0)
            )
            assignment = SizeLimitedAssignment(sample, limits)
            assignment(centers, sample)
            self.potentials[:] = assignment.potentials
        self.labels = np.array(self._block.compute_labels(centers))
        self._members = self._group_rows(self._all_rows)

    def _relabel_rows(self, problem: transport.Problem) -> None:
        """Give each row its best cluster under the current offsets, and rebuild the edges."""
        (n, d), k, edges = problem.values.shape, len(problem.centers), self._edges
        edges.heap_sizes.fill(0)
        # The last solution's bounds suit the next, and spare the scan most insertions.
        np.maximum(edges.bounds[:, :k], self.offsets[:, None] - self.offsets, out=edges.bounds[:, :k])
        edges.costs[:k, :k] = edges.bounds[:, :k]
        np.fill_diagonal(edges.bounds, -np.inf)
        np.fill_diagonal(edges.costs, np.inf)
        screened_row, row_ns = _allocate_row_buffer(d), _estimate_row_ns(d, k)
        scan = partial(threads.run_parallel, transport.scan_members, k, workspace=screened_row)
        previous_labels = self.labels.copy()
        scan(n * row_ns, problem, self._members, edges)
        moved = np.flatnonzero(self.labels != previous_labels).astype(np.int32)
        has_moved = len(moved) > 0
        while len(moved):  # again only if a cluster that the first scan chose was best by rounding alone
            previous_labels = self.labels[moved]
            scan(len(moved) * row_ns, problem, self._group_rows(moved), edges)
            moved = moved[self.labels[moved] != previous_labels]
        if has_moved:
            self._members = self._group_rows(self._all_rows)

    def _repair_sizes(self, problem: transport.Problem) -> None:
        """Move rows along shortest paths until the sizes are within the limits."""
        (n, d), k, edges = problem.values.shape, len(problem.centers), self._edges
        screened_row, row_ns = _allocate_row_buffer(d), _estimate_row_ns(d, k)
        # Complementary slackness: an offset other than the sink's requires the matching limit.
        sizes, (minimum, maximum) = self._count_members(), self._limits
        gaps = self.offsets - self.potentials[k]
        quotas = np.where(gaps > 0, maximum, np.where(gaps < 0, minimum, sizes.clip(minimum, maximum)))
        flow = transport.Flow(minimum, maximum, quotas, np.append(sizes - quotas, quotas.sum() - n))
        max_path_count = 1 + int(_MAX_NS_PER_CALL / (k * k + 10 * row_ns))
        status = transport.INTERRUPTED
        while status != transport.OPTIMAL:
            status = transport.augment_flow(problem, self._members, edges, flow, max_path_count, screened_row)
            if status == transport.MEMBERS_FULL:
                self._members = self._group_rows(self._all_rows)
        self.potentials[:] = self._center_potentials(self.potentials, quotas)

    def _center_potentials(self, potentials: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Equivalent potentials whose median offset is 0, so that a distant cluster rounds no other's."""
        offsets, (minimum, maximum), middle = potentials[:-1], self._limits, len(sizes) // 2
        # Any potential between these bounds is optimal for the sink: take the most central.
        lowest = offsets.max(where=sizes < maximum, initial=-np.inf)
        highest = offsets.min(where=sizes > minimum, initial=np.inf)
        sink = min(max(np.sort(offsets)[middle], lowest), highest)
        # Remove rounding errors that would mark a cluster as being at a limit.
        offsets = np.where(np.where(offsets > sink, sizes < maximum, sizes > minimum), sink, offsets)
        return np.append(offsets, sink) - np.sort(offsets)[middle]

    def _group_rows(self, rows: np.ndarray) -> transport.Members:
        k = len(self.offsets)
        spare = 1 + len(rows) // (2 * k)
        members = transport.Members(
            np.empty(len(rows) + k * spare, np.int32), np.empty(k + 1, np.int64), np.empty(k, np.int64)
        )
        transport.group_rows(rows, self.labels, spare, members)
        return members

    def _count_members(self) -> np.ndarray:
        return self._members.stops - self._members.starts[:-1]


def _allocate_row_buffer(d: int) -> np.ndarray:
    return np.empty(d + DOUBLE_LANES, np.float32)


def _estimate_row_ns(d: int, k: int) -> float:
    return 25 + 0.5 * d + k * (0.1 + 0.02 * d)


def _screen_centers(centers: np.ndarray, width: int) -> transport.CenterScreen:
    k, d = centers.shape
    origin = np.sort(centers, 0)[k // 2]
    shifted = centers - origin
    radius = np.sort(np.abs(shifted).max(1))[k // 2]
    scale = 2.0 ** -min(max(math.frexp(radius)[1], -_MAX_SCALE_EXPONENT), _MAX_SCALE_EXPONENT)
    slack = (d + 12) * 2.0**-23  # as in `screen.compute_slack`, for one run over all columns
    with np.errstate(over="ignore"):
        shifted *= scale
        squared_norms = (shifted * shifted).sum(1)
    is_safe = squared_norms < transport.MAX_SQUARED_NORM
    by_column, terms = np.zeros((d, width), np.float32), np.zeros(width, np.float32)
    by_column[:, :k] = np.where(is_safe, -2 * shifted.T, 0)
    terms[:k] = np.where(is_safe, squared_norms * (1 - slack) - _UNDERFLOW_MARGIN, -np.inf)
    return transport.CenterScreen(by_column, terms, origin, scale, scale * scale, slack)


def draw_sample(
    block: DenseBlock, limits: SizeLimits, size: int, rng: np.random.Generator
) -> tuple[DenseBlock, SizeLimits]:
    """One random row from each of `size` equal ranges of rows, and proportional limits."""
    boundaries = np.arange(size + 1) * block.n_rows // size
    indices = rng.integers(boundaries[:-1], boundaries[1:])
    return DenseBlock(block.values.take(indices, 0)), limits.scale_to_sample(size, block.n_rows)
