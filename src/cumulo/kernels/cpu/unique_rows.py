"""Finding the unique rows of an array, with a hash table."""

from typing import NamedTuple

import numpy as np

from cumulo.kernels.cpu.exact import are_rows_equal
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.simd import allocate_stack, prefetch, read, reinterpret, write
from cumulo.kernels.jit.workers import parallel_kernel

CAPACITY_EXCEEDED = -1
# Rows are hashed this many at a time, so that their buckets can be prefetched.
_PREFETCH_ROWS = 64
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class RowHashTable(NamedTuple):
    """The unique rows of each part, in order of first appearance. `weights` and `buckets` start as zeros."""

    values: np.ndarray  # (parts, capacity, d)
    weights: np.ndarray  # (parts, capacity) float64: the total of the equal rows
    counts: np.ndarray  # (parts,) int64, or CAPACITY_EXCEEDED
    buckets: np.ndarray  # (parts, a power of two above `capacity`) int32: 1 + an index in the part
    inverse: np.ndarray  # (rows,) int32: part * capacity + the index in the part


@parallel_kernel
def find_unique_rows(
    start: int, stop: int, values: np.ndarray, weights: np.ndarray, table: RowHashTable
) -> None:
    """Deduplicate a range of parts, each an equal slice of the rows. Empty `weights` are 1."""
    n, parts = values.shape[0], table.counts.size
    for part in range(start, stop):
        table.counts[part] = _insert_rows(
            values, weights, n * part // parts, n * (part + 1) // parts, part, table
        )


@inline_kernel
def _insert_rows(
    values: np.ndarray, weights: np.ndarray, begin: int, end: int, part: int, table: RowHashTable
) -> int:
    (capacity, d), bucket_count = table.values.shape[1:], table.buckets.shape[1]
    buckets, count = allocate_stack(_PREFETCH_ROWS, np.int64), 0
    for first in range(begin, end, _PREFETCH_ROWS):
        rows = min(_PREFETCH_ROWS, end - first)
        for i in range(rows):
            write(buckets, i, _hash_row(values, first + i) & (bucket_count - 1))
            prefetch(table.buckets, part * bucket_count + read(buckets, i))
        for i in range(rows):
            row, bucket = first + i, read(buckets, i)
            while True:
                entry = read(table.buckets, part * bucket_count + bucket)
                if entry == 0 or are_rows_equal(values, row, table.values, part * capacity + entry - 1):
                    break
                bucket = (bucket + 1) & (bucket_count - 1)
            if entry == 0:
                if count == capacity:
                    return CAPACITY_EXCEEDED
                for j in range(d):
                    write(table.values, (part * capacity + count) * d + j, read(values, row * d + j))
                entry = count = count + 1
                write(table.buckets, part * bucket_count + bucket, entry)
            index = part * capacity + entry - 1
            weight = read(weights, row) if weights.size else 1.0
            write(table.weights, index, read(table.weights, index) + weight)
            write(table.inverse, row, index)
    return count


@inline_kernel
def _hash_row(values: np.ndarray, row: int) -> int:
    d, hash_value = values.shape[1], 0
    for j in range(d):
        bits = reinterpret(np.float64(read(values, row * d + j)), np.int64)
        # Integer values differ only in their high bits, which a multiplication doesn't propagate downward.
        hash_value = (hash_value + (bits ^ bits >> 40)) * _HASH_MULTIPLIER
    return hash_value >> 32


@parallel_kernel
def gather_entries(start: int, stop: int, entries: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    """Compute `out = entries[indices]`."""
    for row in range(start, stop):
        write(out, row, read(entries, read(indices, row)))
