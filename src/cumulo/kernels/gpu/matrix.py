"""Reading the user's rows where they lie, and measuring them in float64."""

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


class Matrix(NamedTuple):
    """A two-dimensional tensor of any real type and any strides, whose rows may be scaled as they load."""

    start: torch.Tensor
    row_stride: int
    column_stride: int
    n_columns: tl.constexpr
    row_scales: torch.Tensor | None  # (rows,) float64

    @classmethod
    def from_tensor(cls, tensor: torch.Tensor, row_scales: torch.Tensor | None = None) -> Self:
        return cls(tensor, tensor.stride(0), tensor.stride(1), tl.constexpr(tensor.shape[1]), row_scales)


@triton.jit
def get_tile_indices(tile: tl.tensor, n_items: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The positions in a tile, and which of them exist."""
    positions = tl.cast(tile, tl.int64) * SIZE + tl.arange(0, SIZE)
    return positions, positions < n_items


@triton.jit
def load_values(
    matrix: Matrix, rows: tl.tensor, columns: tl.tensor, valid: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Entries as float64, and 0 outside `mask`. `valid` has the shape of `rows`, and says which exist."""
    offsets = rows.to(tl.int64) * matrix.row_stride + tl.cast(columns, tl.int64) * matrix.column_stride
    entries = tl.load(matrix.start + offsets, mask, other=0.0)
    if entries.dtype.is_bf16():
        entries = entries.to(tl.float32)
    entries = entries.to(tl.float64)
    if matrix.row_scales is not None:
        entries *= tl.load(matrix.row_scales + rows, valid, other=0.0)
    return entries


@triton.jit
def load_column(matrix: Matrix, rows: tl.tensor, valid: tl.tensor, column: tl.tensor) -> tl.tensor:
    return load_values(matrix, rows, column, valid, valid)


@triton.jit
def load_tile(matrix: Matrix, rows: tl.tensor, valid: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """These columns of these rows as float64, and 0 where there is none."""
    mask = valid[:, None] & (columns < matrix.n_columns)[None, :]
    return load_values(matrix, rows[:, None], columns[None, :], valid[:, None], mask)


@triton.jit
def sum_squares_in_order(
    left: Matrix,
    left_rows: tl.tensor,
    left_valid: tl.tensor,
    right: Matrix,
    right_rows: tl.tensor,
    right_valid: tl.tensor,
) -> tl.tensor:
    """Squared distances as they are defined: summed in column order. The two sides broadcast."""
    difference = load_column(left, left_rows, left_valid, 0) - load_column(right, right_rows, right_valid, 0)
    squared_distances = difference * difference
    for column in tl.range(1, left.n_columns, loop_unroll_factor=2):
        value = load_column(left, left_rows, left_valid, column)
        difference = value - load_column(right, right_rows, right_valid, column)
        squared_distances += difference * difference
    return squared_distances


@triton.jit
def sum_squares_unordered(
    matrix: Matrix,
    rows: tl.tensor,
    valid: tl.tensor,
    centers: Matrix,
    labels: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Each row's squared distance to one centre, reading memory in the order that it lies in."""
    squared_distances = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    for start in range(0, matrix.n_columns, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        difference = load_tile(matrix, rows, valid, columns) - load_tile(centers, labels, valid, columns)
        squared_distances += difference * difference
    return tl.sum(squared_distances, 1)


@triton.jit
def sum_squares_to_pair(
    matrix: Matrix,
    rows: tl.tensor,
    valid: tl.tensor,
    centers: Matrix,
    first_labels: tl.tensor,
    second_labels: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """As `sum_squares_unordered`, to two centres for one read of the rows."""
    first = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    second = first
    for start in range(0, matrix.n_columns, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        values = load_tile(matrix, rows, valid, columns)
        to_first = values - load_tile(centers, first_labels, valid, columns)
        to_second = values - load_tile(centers, second_labels, valid, columns)
        first += to_first * to_first
        second += to_second * to_second
    return tl.sum(first, 1), tl.sum(second, 1)


@triton.jit
def is_near_tie(matrix: Matrix, first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """Whether two unordered sums of squares might compare differently if summed in column order."""
    return tl.abs(first - second) < first * ((matrix.n_columns + 2) * 2.0**-51)


@triton.jit(do_not_specialize=["n_rows"])
def scan_extremes(
    matrix: Matrix, n_rows: tl.tensor, extremes: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """Write each program's largest absolute value (infinite at a NaN), and minus its smallest but 0."""
    largest = tl.zeros((ROWS, COLUMNS), tl.float64)
    smallest = tl.full((ROWS, COLUMNS), INFINITY, tl.float64)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        for start in range(0, matrix.n_columns, COLUMNS):
            sizes = tl.abs(load_tile(matrix, rows, valid, start + tl.arange(0, COLUMNS)))
            largest = tl.where(sizes <= largest, largest, tl.where(sizes < INFINITY, sizes, INFINITY))
            smallest = tl.where((sizes > 0) & (sizes < smallest), sizes, smallest)
    tl.store(extremes + 2 * tl.program_id(0), tl.max(largest))
    tl.store(extremes + 2 * tl.program_id(0) + 1, -tl.min(smallest))


@triton.jit(do_not_specialize=["n_rows"])
def compute_own_distances(
    matrix: Matrix,
    n_rows: tl.tensor,
    centers: Matrix,
    labels: tl.tensor,
    squared_distances: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write each row's squared distance to the centre that its label names."""
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        own = tl.load(labels + rows, valid, other=0)
        tl.store(
            squared_distances + rows, sum_squares_unordered(matrix, rows, valid, centers, own, COLUMNS), valid
        )


@triton.jit(do_not_specialize=["n_rows", "k"])
def compute_all_distances(
    matrix: Matrix,
    n_rows: tl.tensor,
    centers: Matrix,
    k: tl.tensor,
    squared_distances: tl.tensor,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Write every row's squared distance to every centre, as (k, rows): a thread keeps to one row."""
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows, valid = get_tile_indices(tile, n_rows, ROWS)
        for start in range(0, k, CENTERS):
            labels = (start + tl.arange(0, CENTERS))[:, None]
            found = sum_squares_in_order(matrix, rows[None, :], valid[None, :], centers, labels, labels < k)
            tl.store(
                squared_distances + labels.to(tl.int64) * n_rows + rows[None, :],
                found,
                valid[None, :] & (labels < k),
            )
