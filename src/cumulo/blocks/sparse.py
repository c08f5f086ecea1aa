"""Rows in a SciPy sparse matrix. They get the labels that dense rows would, without a dense copy."""

from typing import Any

import numpy as np
from scipy import sparse

from cumulo.core.caching import cached_property
from cumulo.core.errors import InputError
from cumulo.core.rows import Block, ClusterStats
from cumulo.core.validation import make_non_finite_error, validate_weights
from cumulo.kernels.cpu import sparse as kernels
from cumulo.kernels.jit import simd, threads

_MAX_COLUMNS = 2**31 - 1
_MIN_SCREENED_NORM = 1e-120  # below this, underflow adds to the rounding errors


class SparseBlock(Block):
    """`values` is a `csr_array` of float32 or float64, with strictly ascending columns in each row."""

    def __init__(
        self,
        values: Any,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        first_row: int = 0,
    ) -> None:
        self.n_rows, self.n_columns = values.shape
        if self.n_columns > _MAX_COLUMNS:
            raise InputError(
                f"The matrix has {self.n_columns:,} columns, and the limit is {_MAX_COLUMNS:,}, "
                "since centres are dense. Drop the columns that are always zero."
            )
        self.values, self._rows = _to_canonical_csr(values)
        self.weights = None if weights is None else validate_weights(weights, self.n_rows, first_row)
        self.groups = None if groups is None else np.asarray(groups)
        self.first_row = first_row

    @cached_property
    def _weights(self) -> np.ndarray:
        return _to_read_only(np.ones(self.n_rows) if self.weights is None else self.weights, np.float64)

    def compute_magnitude(self) -> float:
        entries = self.values.data
        magnitude = float(np.maximum(entries.max(initial=0), -entries.min(initial=0)))
        if not np.isfinite(magnitude):
            index = int(np.argmin(np.isfinite(entries)))
            row = int(np.searchsorted(self.values.indptr, index, side="right")) - 1
            raise make_non_finite_error(
                self.first_row + row, int(self.values.indices[index]), float(entries[index])
            )
        return magnitude

    def compute_cluster_stats(self, centers: np.ndarray) -> ClusterStats:
        sums = np.zeros(centers.shape)
        return ClusterStats(sums, *self._accumulate_clusters(centers, sums)[2])

    def compute_labels(self, centers: np.ndarray) -> np.ndarray:
        return self._label_rows(_prepare_centers(centers))

    def find_nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._accumulate_clusters(centers, np.empty((0, 0)))[:2]

    def _label_rows(self, centers: kernels.Centers) -> np.ndarray:
        rows, table, labels = self._rows, _build_table(centers, np.float32), np.empty(self.n_rows, np.int32)
        k = len(centers.norms)
        buffers = np.empty(table.shape[1], np.float32), np.empty(k + -k % simd.DOUBLE_LANES)
        arguments = rows, centers, table, _screen_centers(centers, table.shape[1]), labels
        threads.run_parallel(
            kernels.label_rows, self.n_rows, self._estimate_ns(table), *arguments, workspace=buffers
        )
        return labels

    def _accumulate_clusters(
        self, centers: np.ndarray, sums: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels, squared distances, and each cluster's weight and inertia. Fills `sums` unless empty."""
        k, prepared = len(centers), _prepare_centers(centers)
        labels, squared_distances, totals = (
            self._label_rows(prepared),
            np.empty(self.n_rows),
            np.empty((2, k)),
        )
        members = kernels.Members(np.empty(self.n_rows, np.int64), np.zeros(k + 1, np.int64), self._weights)
        kernels.sort_by_label(labels, members)
        estimated_ns = 3 * self.values.nnz + 10 * self.n_rows
        threads.run_parallel(
            kernels.accumulate_clusters,
            k,
            estimated_ns,
            self._rows,
            prepared,
            members,
            squared_distances,
            sums,
            totals,
        )
        return labels, squared_distances, totals

    def compute_squared_distances(self, centers: np.ndarray) -> np.ndarray:
        rows, prepared = self._rows, _prepare_centers(centers)
        table, squared_distances = _build_table(prepared, np.float64), np.empty((self.n_rows, len(centers)))
        arguments, cosines = (rows, prepared, table, squared_distances), np.empty(table.shape[1])
        threads.run_parallel(
            kernels.compute_all_distances,
            self.n_rows,
            self._estimate_ns(table),
            *arguments,
            workspace=cosines,
        )
        return squared_distances

    def _estimate_ns(self, table: np.ndarray) -> float:
        return (self.values.nnz + 20 * self.n_rows) * (1 + table.strides[0] / 64)

    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        return self.values[indices].astype(np.float64).toarray()

    def sum_halves(self, labels: np.ndarray, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normals = np.ascontiguousarray(halves[:, 1] - halves[:, 0])
        sums, totals = np.zeros(halves.shape), np.zeros(halves.shape[:2])
        thresholds = (normals * halves.mean(1)).sum(1)
        kernels.sum_halves(self._rows, self._weights, labels, normals, thresholds, sums, totals)
        return sums, totals

    def compute_column_range(self) -> tuple[np.ndarray, np.ndarray]:
        by_column = self.values.tocsc()
        low, high = by_column.min(axis=0), by_column.max(axis=0)
        return low.toarray().astype(np.float64), high.toarray().astype(np.float64)

    def create_seeder(self) -> "_SparseSeeder":
        return _SparseSeeder(self, self._weights)

    def scale_rows(self, factor: float) -> "SparseBlock":
        return self._replace_entries(self.values.data * np.float64(factor))

    def normalize_rows(self) -> "SparseBlock":
        entries = np.empty(self.values.nnz)
        threads.run_parallel(kernels.normalize_rows, self.n_rows, 4 * len(entries), self._rows, entries)
        return self._replace_entries(entries)

    def _replace_entries(self, entries: np.ndarray) -> "SparseBlock":
        matrix = sparse.csr_array((entries, self.values.indices, self.values.indptr), self.values.shape)
        return SparseBlock(matrix, self.weights, self.groups, self.first_row)


class _SparseSeeder:
    def __init__(self, block: SparseBlock, weights: np.ndarray) -> None:
        self._block, self._weights = block, weights
        self._squared_distances: np.ndarray | None = None  # weighted squared distances to the centres so far

    def propose_candidates(self, draws: np.ndarray) -> np.ndarray:
        probabilities = (
            self._squared_distances
            if self._squared_distances is not None and self._squared_distances.any()
            else self._weights
        )
        cumulative = probabilities.cumsum()
        # A target that rounds up to the total goes to the last row of positive probability.
        last = np.searchsorted(cumulative, cumulative[-1])
        self._candidate_rows = np.minimum(
            np.searchsorted(cumulative, draws * cumulative[-1], side="right"), last
        )
        squared_distances = self._block.compute_squared_distances(self._block.take_rows(self._candidate_rows))
        self._candidate_distances = np.multiply(squared_distances.T, self._weights, order="C")
        if self._squared_distances is None:
            totals = self._candidate_distances.sum(1)
            return totals.max() - totals
        np.minimum(self._candidate_distances, self._squared_distances, out=self._candidate_distances)
        return (self._squared_distances - self._candidate_distances).sum(1)

    def accept_candidate(self, candidate: int) -> int:
        self._squared_distances = self._candidate_distances[candidate]
        return int(self._candidate_rows[candidate])


def _to_canonical_csr(values: Any) -> tuple[sparse.csr_array, kernels.SparseRows]:
    """The matrix and its kernel arrays, which share the input's where they can and never write to them."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"X holds {values.dtype} values. It must hold real numbers.")
    try:
        matrix = sparse.csr_array(values)  # checks the arrays' lengths
        # The kernel checks the indices too, but only once they are cast to int32.
        if matrix.indices.dtype == np.int32 and matrix.dtype in (np.float32, np.float64):
            rows = _measure_rows(matrix)
            if not (rows.squared_norms < 0).any():
                return matrix, rows
        matrix.check_format()
    except ValueError as error:
        raise InputError(f"The sparse matrix is malformed: {error}. Build it again.") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix = matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float64)
    return matrix, _measure_rows(matrix)


def _measure_rows(matrix: sparse.csr_array) -> kernels.SparseRows:
    (n, d), entries = matrix.shape, _to_read_only(matrix.data, matrix.dtype)
    starts, columns = _to_read_only(matrix.indptr, np.int64), _to_read_only(matrix.indices, np.int32)
    rows = kernels.SparseRows(starts, columns, entries, np.empty(n))
    threads.run_parallel(kernels.compute_row_norms, n, 3 * n + len(entries), rows, d)
    return rows


def _to_read_only(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A read-only view, so that writable and read-only inputs share one compiled kernel."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _prepare_centers(values: np.ndarray) -> kernels.Centers:
    k = len(values)
    counts, columns = np.empty(k, np.int64), np.empty(values.shape, np.int32)
    centers = kernels.Centers(_to_read_only(values, np.float64), np.empty(k), np.empty(k), counts, columns)
    threads.run_parallel(kernels.compute_center_norms, k, values.size, centers)
    return centers


def _screen_centers(centers: kernels.Centers, width: int) -> kernels.CenterScreen:
    norms, squared_norms = np.zeros(width, np.float32), np.full(width, np.inf, np.float32)
    if not _MIN_SCREENED_NORM < (max_norm := float(centers.norms.max())) < np.inf:
        return kernels.CenterScreen(norms, squared_norms, 0.0)
    ratios = centers.norms / max_norm
    norms[: len(ratios)], squared_norms[: len(ratios)] = ratios, ratios * ratios
    return kernels.CenterScreen(norms, squared_norms, max_norm)


def _build_table(centers: kernels.Centers, dtype: Any) -> np.ndarray:
    """The centres at unit length, transposed, with each row padded to full vectors and aligned."""
    k, n_columns = centers.values.shape
    row_bytes = -(-k * np.dtype(dtype).itemsize // (4 * simd.LANES)) * 4 * simd.LANES
    memory = np.zeros(n_columns * row_bytes + 64, np.uint8)
    table = memory[-memory.ctypes.data % 64 :][: n_columns * row_bytes].view(dtype).reshape(n_columns, -1)
    inverse_norms = np.divide(1, centers.norms, out=np.zeros(k), where=centers.norms > 0)
    threads.run_parallel(kernels.fill_table, n_columns, 2 * table.size, centers, inverse_norms, table)
    return table
