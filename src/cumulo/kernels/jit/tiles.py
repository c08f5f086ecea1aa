"""The register tile: dot products of `TILE_ROWS` rows with up to `TILE_VECTORS` registers of centres.

The operands are 32-bit *words*. A float32 word is one column. An int32 word is four columns of one byte each,
and `DOT_PRODUCT` names the instructions that multiply them:

| `DOT_PRODUCT` | instructions | accumulators | row bytes |
|---|---|---|---|
| `vnni` | `vpdpbusd` | int32 | unsigned |
| `avx2` | `vpmaddubsw`, `vpaddw` | two int16 per word, widened after each column block | unsigned |
| `arm` | `sdot` | int32 | signed |
| `portable` | widening multiplications | int32 | unsigned |

An unsigned byte is its signed value plus `ROW_BIAS`. The accumulators start from minus `ROW_BIAS` times the
sum of the centre's bytes and wrap around, so only the signed result has to fit in them. Panels store these
start values after the centre's words, one word per column block.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cumulo.kernels.jit.target import DOT_PRODUCT, IS_ARM, LANES, NATIVE_LANES
from cumulo.kernels.jit.vectors import INT32, Emitter, define_lowering

# Accumulators, the centres' registers and one broadcast word must fit in the register file: 12 + 2 + 1 of
# AVX2's 16, 24 + 4 + 1 of NEON's 32. AVX-512 has 8 rows so that one register of centres already gives
# 8 independent sums, enough for two multiply-add units with a latency of 4 cycles.
TILE_ROWS = 8 if LANES == 16 else 6
TILE_VECTORS = 4 if LANES == 4 and (IS_ARM or NATIVE_LANES > 4) else 2
TILE_WIDTH = TILE_VECTORS * LANES
TILE_SIZE = TILE_ROWS * TILE_WIDTH

WORDS_PER_CACHE_LINE = 16
# Sums restart after this many columns. That bounds float32's rounding error, and keeps int16 in range.
BLOCK_COLUMNS = 64
HAS_INT16_SUMS = DOT_PRODUCT == "avx2"
INTEGER_BLOCK_WORDS = BLOCK_COLUMNS // 4 if HAS_INT16_SUMS else 2**20
ROW_BIAS = 0 if DOT_PRODUCT == "arm" else 128

_INDEX = cgutils.intp_t
_INSTRUCTION_LANES = min(LANES, NATIVE_LANES)


@intrinsic(prefer_literal=True)
def multiply_tile(
    _: Any,
    words: Any,
    first_row: Any,
    rows: Any,
    index: Any,
    panels: Any,
    tile: Any,
    vectors: Any,
    products: Any,
) -> Any:
    """Multiply `words[first_row + rows[index : index + TILE_ROWS]]` by `panels[tile : tile + vectors]`.

    `vectors` must be a constant. The result for row i and vector v goes to `i * TILE_WIDTH + v * LANES` of
    the float32 array `products`, an integer result as its bits. The rows are read in place, so rows that
    survive pruning run at matrix-product speed. The next `TILE_ROWS` entries of `rows` are prefetched.
    """
    if not isinstance(vectors, types.IntegerLiteral):
        return None
    signature = types.none(words, first_row, rows, index, panels, tile, vectors, products)
    return define_lowering(signature, lambda e: _TileEmitter(e, vectors.literal_value).emit_tile())


class _TileEmitter:
    """Emits the loops of `multiply_tile`: over column blocks, cache lines and words."""

    def __init__(self, e: Emitter, vector_count: int) -> None:
        self.e, self.builder = e, e.builder
        self.is_integer = e.argument_types[0].dtype == types.int32
        self.vector_type = ir.VectorType(INT32 if self.is_integer else ir.FloatType(), LANES)
        self.word_count = e.get_shape(0)[1]
        self.rows = [self._get_row_address(row) for row in range(2 * TILE_ROWS)]
        self.panels = [self._get_panel_address(vector) for vector in range(vector_count)]
        self.sums = {
            (row, vector): cgutils.alloca_once(e.builder, self.vector_type)
            for row in range(TILE_ROWS)
            for vector in range(vector_count)
        }

    def emit_tile(self) -> None:
        builder = self.builder
        block_words = INTEGER_BLOCK_WORDS if self.is_integer else BLOCK_COLUMNS
        with self._loop(_INDEX(0), self.word_count, block_words) as (start, stop):
            self._initialize_sums(builder.udiv(start, _INDEX(block_words)))
            is_one_line = block_words == WORDS_PER_CACHE_LINE
            lines = (
                nullcontext((start, stop)) if is_one_line else self._loop(start, stop, WORDS_PER_CACHE_LINE)
            )
            with lines as (line, line_stop):
                for address in self.rows[TILE_ROWS:]:
                    self.e.prefetch(builder.gep(address, [line]))
                with self._loop(line, line_stop, 1) as (word, _):
                    self._accumulate_word(word)
            self._flush_sums(builder.icmp_signed("==", start, _INDEX(0)))

    @contextmanager
    def _loop(self, start: Any, stop: Any, step: int) -> Iterator[tuple[Any, Any]]:
        """Emit a loop over a range that isn't empty. Yield the start and the end of each step."""
        builder, entry, body = self.builder, self.builder.block, self.builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(_INDEX)
        following = builder.add(index, _INDEX(step))
        yield index, self.e.select_extreme("<", following, stop)
        index.add_incoming(start, entry)
        index.add_incoming(following, builder.block)
        end = builder.append_basic_block()
        branch = builder.cbranch(builder.icmp_signed("<", following, stop), body, end)
        # Unrolling only adds code for the remainder. A loop's metadata starts with a reference to itself.
        options = builder.module.add_metadata([builder.module.get_unique_name("loop")])
        options.operands = (options, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
        branch.set_metadata("llvm.loop", options)
        builder.position_at_end(end)

    def _get_row_address(self, row: int) -> Any:
        e, builder = self.e, self.builder
        entry = builder.load(e.get_address(builder.add(e.get_scalar(3), _INDEX(row)), _INDEX(1), argument=2))
        row_index = builder.add(e.get_scalar(1), builder.sext(entry, _INDEX))
        return e.get_address(builder.mul(row_index, self.word_count), self.word_count)

    def _get_panel_address(self, vector: int) -> Any:
        e, builder = self.e, self.builder
        size = builder.mul(e.get_shape(4)[1], _INDEX(LANES))
        return e.get_address(
            builder.mul(builder.add(e.get_scalar(5), _INDEX(vector)), size), size, argument=4
        )

    def _load_centers(self, word: Any) -> list[Any]:
        builder, offset = self.builder, self.builder.mul(word, _INDEX(LANES))
        addresses = [
            builder.bitcast(builder.gep(p, [offset]), self.vector_type.as_pointer()) for p in self.panels
        ]
        return [builder.load(address, align=4) for address in addresses]

    def _initialize_sums(self, block: Any) -> None:
        starts = self._load_centers(self.builder.add(self.word_count, block)) if self.is_integer else None
        for (_, vector), address in self.sums.items():
            self.builder.store(starts[vector] if starts else self.vector_type(None), address)

    def _accumulate_word(self, word: Any) -> None:
        builder, centers = self.builder, self._load_centers(word)
        for row in range(TILE_ROWS):
            value = self.e.broadcast(builder.load(builder.gep(self.rows[row], [word])), LANES)
            for vector, center in enumerate(centers):
                total = builder.load(self.sums[row, vector])
                if self.is_integer:
                    total = _multiply_bytes(self.e, total, value, center)
                else:
                    total = self.e.call_intrinsic("fmuladd", self.vector_type, center, value, total)
                builder.store(total, self.sums[row, vector])

    def _flush_sums(self, is_first_block: Any) -> None:
        e, builder, results = self.e, self.builder, []
        for (row, vector), address in self.sums.items():
            target = e.get_address(_INDEX(row * TILE_WIDTH + vector * LANES), _INDEX(LANES), argument=7)
            total = builder.load(address)
            if self.is_integer and HAS_INT16_SUMS:
                ones = self.vector_type([0x10001] * LANES)
                total = _call_on_registers(e, _get_x86_name("pmaddw"), 32, (total, 16), (ones, 16))
            results.append((total, builder.bitcast(target, self.vector_type.as_pointer())))
        add = builder.add if self.is_integer else builder.fadd
        with builder.if_else(is_first_block) as (first_block, later_block):
            with first_block:
                for total, target in results:
                    builder.store(total, target, align=4)
            with later_block:
                for total, target in results:
                    builder.store(add(total, builder.load(target, align=4)), target, align=4)


def _multiply_bytes(e: Emitter, sums: Any, row: Any, centers: Any) -> Any:
    """Add the four byte products of each word to `sums`. All three are int32 vectors."""
    builder = e.builder
    if DOT_PRODUCT == "vnni":
        bits = 8 if binding.llvm_version_info[0] >= 22 else 32  # LLVM 22 changed the operand types
        return _call_on_registers(e, _get_x86_name("vpdpbusd"), 32, (sums, 32), (row, bits), (centers, bits))
    if DOT_PRODUCT == "avx2":
        pairs = _call_on_registers(e, _get_x86_name("pmaddubsw"), 16, (row, 8), (centers, 8))
        return builder.bitcast(builder.add(_view_as(e, sums, 16), _view_as(e, pairs, 16)), sums.type)
    if DOT_PRODUCT == "arm":
        return _call_on_registers(e, "aarch64.neon.sdot.v4i32.v16i8", 32, (sums, 32), (centers, 8), (row, 8))
    # A product of an unsigned and a signed byte fits in int16.
    int16_type = ir.VectorType(ir.IntType(16), 4 * LANES)
    products = builder.mul(
        builder.zext(_view_as(e, row, 8), int16_type), builder.sext(_view_as(e, centers, 8), int16_type)
    )
    for byte in range(4):
        sums = builder.add(
            sums, builder.sext(e.shuffle(products, products, range(byte, 4 * LANES, 4)), sums.type)
        )
    return sums


def _get_x86_name(instruction: str) -> str:
    names = {
        "vpdpbusd": ("avx512.vpdpbusd.128", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"),
        "pmaddubsw": ("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"),
        "pmaddw": ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
    }
    return "x86." + names[instruction][(4, 8, 16).index(_INSTRUCTION_LANES)]


def _call_on_registers(e: Emitter, name: str, result_bits: int, *operands: tuple[Any, int]) -> Any:
    """Call an LLVM intrinsic on each native register of int32 vectors, given with their element widths."""
    results = []
    for first in range(0, LANES, _INSTRUCTION_LANES):
        lanes = range(first, first + _INSTRUCTION_LANES)
        parts = [_view_as(e, e.shuffle(vector, vector, lanes), bits) for vector, bits in operands]
        result_type = ir.VectorType(ir.IntType(result_bits), _INSTRUCTION_LANES * 32 // result_bits)
        results.append(_view_as(e, e.call_function(f"llvm.{name}", result_type, *parts), 32))
    while len(results) > 1:
        pairs = zip(results[::2], results[1::2], strict=True)
        results = [e.shuffle(low, high, range(2 * low.type.count)) for low, high in pairs]
    return results[0]


def _view_as(e: Emitter, vector: Any, bits: int) -> Any:
    count = vector.type.count * vector.type.element.width // bits
    return e.builder.bitcast(vector, ir.VectorType(ir.IntType(bits), count))
