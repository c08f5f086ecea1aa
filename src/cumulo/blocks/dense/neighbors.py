"""The several nearest centres of each row of a dense block."""

import numpy as np

from cumulo.blocks.dense.centers import allocate_centers, pack_centers
from cumulo.blocks.dense.labellers import choose_chunk_rows
from cumulo.blocks.dense.transform import TransformedRows
from cumulo.kernels.cpu.neighbors import Neighbors, find_neighbors
from cumulo.kernels.jit import threads
from cumulo.kernels.jit.tiles import TILE_ROWS, TILE_WIDTH

# A strip has enough rows to amortise reading the centres, if their scores fit in a few megabytes.
_MAX_STRIP_TILES, _MAX_STRIP_SCORES = 8, 2**20


def find_nearest_centers(
    rows: TransformedRows, centers: np.ndarray, count: int, *, is_quantized: bool
) -> Neighbors:
    """`count` is at most the number of centres, and at most `MAX_NEIGHBORS`."""
    (n, d), k = rows.values.shape, len(centers)
    slot_count = k + -k % TILE_WIDTH
    packed = allocate_centers(np.arange(k), d, slot_count, is_quantized)
    pack_centers(centers, rows.get_transform(is_quantized), packed)
    strip_rows = TILE_ROWS * max(1, min(_MAX_STRIP_TILES, _MAX_STRIP_SCORES // slot_count // TILE_ROWS))
    scores = np.empty((strip_rows, slot_count), np.float32)
    result = Neighbors(np.empty((n, count)), np.empty((n, count), np.int32))
    for start, values, screen in rows.iterate_chunks(is_quantized, choose_chunk_rows(d)):
        row_count, out = values.shape[0], Neighbors(*(array[start:] for array in result))
        estimated_ns = row_count * (k * (0.2 + 0.02 * d) + count * (50 + 0.3 * d))
        strip_count = -(-row_count // strip_rows)
        threads.run_parallel(
            find_neighbors, strip_count, estimated_ns, values, screen, packed, out, workspace=scores
        )
    # Near ties are ordered by the definition, whose sums can differ from these in the last bits.
    np.maximum.accumulate(result.squared_distances, 1, out=result.squared_distances)
    return result
