"""Rebuilding a block after it has been dropped from memory or lost with a worker."""

from collections.abc import Callable
from typing import Any

from cumulo.blocks.dispatch import make_block
from cumulo.core.rows import Block


class BlockFactory:
    """Builds a block, then applies the transforms from `Rows.transform_blocks` in order.

    With `allow_missing`, every block is a `MissingValueBlock`, even one without NaN, because the statistics
    of all blocks must have one type.
    """

    def __init__(self, *transforms: Callable[[Block], Block], allow_missing: bool = False) -> None:
        self._transforms, self._allow_missing = transforms, allow_missing

    def with_transform(self, transform: Callable[[Block], Block]) -> "BlockFactory":
        return BlockFactory(*self._transforms, transform, allow_missing=self._allow_missing)

    def build_block(self, values: Any, weights: Any, groups: Any, first_row: int) -> Block:
        block: Block
        if self._allow_missing:
            from cumulo.blocks.missing import MissingValueBlock

            block = MissingValueBlock(values, weights, groups, first_row)
        else:
            block = make_block(values, weights, groups, device="cpu", first_row=first_row)
        for transform in self._transforms:
            block = transform(block)
        return block
