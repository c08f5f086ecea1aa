"""Paging a block and its cache out to disk between operations.

The cache holds the bounds that prune a pass, so this is several times faster than rebuilding each block
from the file (`python -m benchmarks.scale --only paging`).
"""

import pickle
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

import numpy as np

from cumulo.core.rows import Block, Summary
from cumulo.storage.scratch import Extent, ScratchFile, view_as_bytes

# A smaller buffer is cheaper to copy with the pickle than to read separately.
_MIN_OUT_OF_BAND_BYTES = 2**16
# Once centres move little, recomputing the bounds is cheaper than writing them (benchmarks/scale.py). Every
# _PASSES_PER_STAGE passes, one more consecutive pass skips the write, up to _MAX_UNSAVED_PASSES.
_PASSES_PER_STAGE, _MAX_UNSAVED_PASSES = 8, 2


class _BufferLocation(NamedTuple):
    """The position of an out-of-band buffer in `extent`, or in the source rows if `extent` is None."""

    extent: Extent | None
    start: int
    size: int
    writable: bool


class PagedBlock:
    """A block that is in memory only while an operation runs on it.

    Between operations it is a protocol 5 pickle with out-of-band buffers: the rows stay in their source
    file, and other arrays go to the scratch file. This class is therefore independent of the block's
    fields. Read-only buffers are mapped. Writable ones are copied, which is several times faster than a
    page fault for each page written through a map (benchmarks/scale.py).

    The stored state is always a consistent snapshot. A cache computes the centre shifts since its own last
    pass, so skipping a write is safe.
    """

    def __init__(
        self,
        borrow_rows: Callable[[bool], AbstractContextManager[np.ndarray]],
        build_block: Callable[[np.ndarray], Block],
        scratch: ScratchFile,
    ) -> None:
        self._borrow_rows, self._build_block, self._scratch = borrow_rows, build_block, scratch
        self._lock = threading.Lock()
        self._pickled: Extent | None = None
        self._locations: list[_BufferLocation] = []
        self._pass_count = self._unsaved_count = 0  # since the last new out-of-band buffer; the last write

    def run(self, operation: Callable[[Block], Summary]) -> Summary:
        with self._lock, ExitStack() as stack:
            # After an exception `_pickled` stays None, so the next operation rebuilds the block.
            pickled, self._pickled = self._pickled, None
            regions: dict[Extent | None, np.ndarray] = {}
            if pickled is None or any(location.extent is None for location in self._locations):
                values = stack.enter_context(self._borrow_rows(self._reads_source_rows()))
                regions[None] = view_as_bytes(values)
            block = self._build_block(values) if pickled is None else self._page_in(pickled, regions)
            result = operation(block)
            self._pass_count += 1
            # An operation that returns None exists to modify the cache, so it is always saved.
            if result is not None and self._unsaved_count < min(
                self._pass_count // _PASSES_PER_STAGE, _MAX_UNSAVED_PASSES
            ):
                self._pickled, self._unsaved_count = pickled, self._unsaved_count + 1
            else:
                self._page_out(block, regions, pickled)
            return result

    def _reads_source_rows(self) -> bool:
        """Whether repeated passes read the source rows, because the block caches no float32 copy."""
        source_bytes = max(
            (location.size for location in self._locations if location.extent is None), default=0
        )
        scratch_bytes = max(
            (location.size for location in self._locations if location.extent is not None), default=0
        )
        return self._pass_count >= _PASSES_PER_STAGE and 2 * scratch_bytes < source_bytes

    def _page_in(self, pickled: Extent, regions: dict[Extent | None, np.ndarray]) -> Block:
        writable = {location.extent for location in self._locations if location.writable}
        for extent in filter(None, {location.extent for location in self._locations}):
            regions[extent] = (
                self._scratch.read(extent) if extent in writable else self._scratch.map_extent(extent)
            )
        buffers = [regions[extent][start : start + size] for extent, start, size, _ in self._locations]
        return pickle.loads(self._scratch.read(pickled).data, buffers=buffers)

    def _page_out(
        self, block: Block, regions: dict[Extent | None, np.ndarray], previous_pickle: Extent | None
    ) -> None:
        addresses = {extent: _get_address(region) for extent, region in regions.items()}
        restored, locations = set(regions), []

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _MIN_OUT_OF_BAND_BYTES:
                return True
            data = np.frombuffer(buffer.raw(), np.uint8)
            address = _get_address(data)
            for extent, region in regions.items():
                if 0 <= address - addresses[extent] <= region.nbytes - data.nbytes:
                    break
            else:
                extent, self._pass_count = self._scratch.store(data), 0
                regions[extent], addresses[extent] = data, address
            locations.append(
                _BufferLocation(extent, address - addresses[extent], data.nbytes, data.flags.writeable)
            )
            return False

        pickled = pickle.dumps(block, protocol=5, buffer_callback=keep_in_band)
        # The cache stores its centres, so an unchanged `pickled` means an unchanged cache: skip the write.
        if (
            previous_pickle is not None
            and locations == self._locations
            and self._scratch.read(previous_pickle).tobytes() == pickled
        ):
            self._pickled = previous_pickle
            return
        for extent in filter(None, [*restored, previous_pickle]):
            if all(location.extent != extent for location in locations):
                self._scratch.release(extent)
            elif regions[extent].flags.writeable:
                self._scratch.write(extent.start, regions[extent])
        self._locations, self._pickled = locations, self._scratch.store(np.frombuffer(pickled, np.uint8))
        self._unsaved_count = 0


def _get_address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
