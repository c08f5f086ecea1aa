"""Reading rows as float64, from a float array or from `EncodedRows`, with no converted copy."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cumulo.kernels.jit.target import HAS_FLOAT16
from cumulo.kernels.jit.vectors import INT32, Emitter, VectorType, define_lowering

_INDEX = cgutils.intp_t
# The element type of each item size.
_ELEMENT_TYPES = {4: ir.FloatType(), 8: ir.DoubleType(), 1: ir.IntType(8)} | (
    {2: ir.HalfType()} if HAS_FLOAT16 else {}
)
ENCODED_DTYPES = (np.uint8, np.float16) if HAS_FLOAT16 else (np.uint8,)

_NO_SCALES = np.empty(0)
_NO_SCALES.flags.writeable = False


class EncodedRows(NamedTuple):
    """uint8, float16, float32 or float64 rows, each times an optional scale.

    The element type is a run-time value, so one compilation of a kernel serves all of them.
    """

    data: np.ndarray  # (bytes,) uint8
    shape: tuple[int, int]
    itemsize: int
    scales: np.ndarray  # (rows,) float64; empty for all 1

    @classmethod
    def from_array(cls, values: np.ndarray, scales: np.ndarray = _NO_SCALES) -> "EncodedRows":
        """`values` is C-contiguous. Both arrays are read-only."""
        return cls(values.reshape(-1).view(np.uint8), values.shape, values.itemsize, scales)

    def to_array(self) -> np.ndarray:
        """Return the stored rows, without their scales."""
        return self.data.view(np.uint8 if self.itemsize == 1 else f"f{self.itemsize}").reshape(self.shape)

    def decode_rows(self, indices: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a new float64 array."""
        values = self.to_array()[indices].astype(np.float64)
        if self.scales.size:
            values *= self.scales[indices, None]
        return values

    def select_rows(self, indices: slice | np.ndarray) -> "EncodedRows":
        values, scales = self.to_array()[indices], self.scales[indices] if self.scales.size else self.scales
        values.flags.writeable = scales.flags.writeable = False
        return self.from_array(values, scales)


RowSource = np.ndarray | EncodedRows


@intrinsic(prefer_literal=True)
def load_row(_: Any, values: Any, row: Any, column: Any, count: Any, lanes: Any) -> Any:
    """Load `lanes` (a constant) columns of a row as float64. A 1-D array is row 0.

    Lanes from `count` on are zero, and may lie past the end of the array. `count=None` loads all lanes.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    signature = VectorType(types.float64, lanes.literal_value)(values, row, column, count, lanes)
    return define_lowering(
        signature,
        lambda e: _RowReader(e).load(lanes.literal_value, None if count == types.none else e.get_scalar(3)),
    )


@intrinsic
def read_value(_: Any, values: Any, row: Any, column: Any) -> Any:
    """Read one value as float64."""
    signature = types.float64(values, row, column)
    return define_lowering(
        signature, lambda e: e.builder.extract_element(_RowReader(e).load(1, None), INT32(0))
    )


@intrinsic
def prefetch_row(_: Any, values: Any, row: Any, column: Any) -> Any:
    """Start fetching a value's cache line. Any index is safe."""
    return define_lowering(types.none(values, row, column), lambda e: e.prefetch(_RowReader(e).address))


class _RowReader:
    """Emits reads at the row and column that are an intrinsic's second and third arguments."""

    def __init__(self, e: Emitter) -> None:
        self.e, builder, source_type = e, e.builder, e.argument_types[0]
        self.scales: Any = None
        if isinstance(source_type, types.Array):
            array, shape = e.get_array(), e.get_shape(0)
            self.itemsize, self.size = _INDEX(source_type.dtype.bitwidth // 8), array.nitems
        else:
            data, packed_shape, self.itemsize, scales = cgutils.unpack_tuple(builder, e.values[0], 4)
            array = e.context.make_array(source_type[0])(e.context, builder, data)
            self.scales = e.context.make_array(source_type[3])(e.context, builder, scales)
            shape = cgutils.unpack_tuple(builder, packed_shape, 2)
            self.size = builder.mul(*shape)
        self.index = builder.add(builder.mul(e.get_scalar(1), shape[-1]), e.get_scalar(2))
        data = builder.bitcast(array.data, cgutils.voidptr_t)
        self.address = builder.gep(data, [builder.mul(self.index, self.itemsize)])

    def load(self, lanes: int, count: Any) -> Any:
        e, builder = self.e, self.e.builder
        loaded = _INDEX(lanes) if count is None else e.select_extreme("<", count, _INDEX(lanes))
        e.check_bounds(self.index, loaded, self.size)
        address = self.address if count is None else self._copy_if_at_end(lanes, loaded)
        if self.scales is None:
            result = self._convert(address, lanes, self.itemsize.constant)
        else:
            result = self._apply_scale(self._convert_any(address, lanes), lanes)
        if count is None:
            return result
        lane_indices = ir.VectorType(_INDEX, lanes)(list(range(lanes)))
        return builder.select(
            e.compare("<", lane_indices, e.broadcast(loaded, lanes)), result, result.type(None)
        )

    def _copy_if_at_end(self, lanes: int, count: Any) -> Any:
        """Return an address at which `lanes` values can be read."""
        builder = self.e.builder
        buffer = builder.bitcast(cgutils.alloca_once(builder, ir.DoubleType(), lanes), cgutils.voidptr_t)
        is_at_end = builder.icmp_signed(">", builder.add(self.index, _INDEX(lanes)), self.size)
        with builder.if_then(is_at_end, likely=False):
            cgutils.raw_memcpy(builder, buffer, self.address, count, self.itemsize)
        return builder.select(is_at_end, buffer, self.address)

    def _convert(self, address: Any, lanes: int, itemsize: int) -> Any:
        builder, vector_type = self.e.builder, ir.VectorType(_ELEMENT_TYPES[itemsize], lanes)
        values = builder.load(builder.bitcast(address, vector_type.as_pointer()), align=1)
        convert = builder.uitofp if itemsize == 1 else builder.fpext
        return values if itemsize == 8 else convert(values, ir.VectorType(ir.DoubleType(), lanes))

    def _convert_any(self, address: Any, lanes: int) -> Any:
        builder = self.e.builder
        blocks = {itemsize: builder.append_basic_block() for itemsize in _ELEMENT_TYPES}
        switch, end = builder.switch(self.itemsize, blocks[4]), builder.append_basic_block()
        with builder.goto_block(end):
            result = builder.phi(ir.VectorType(ir.DoubleType(), lanes))
        for itemsize, block in blocks.items():
            switch.add_case(_INDEX(itemsize), block)
            builder.position_at_end(block)
            result.add_incoming(self._convert(address, lanes, itemsize), block)
            builder.branch(end)
        builder.position_at_end(end)
        return result

    def _apply_scale(self, values: Any, lanes: int) -> Any:
        e, builder = self.e, self.e.builder
        scale = cgutils.alloca_once_value(builder, ir.DoubleType()(1.0))
        with builder.if_then(builder.icmp_signed("!=", self.scales.nitems, _INDEX(0))):
            builder.store(builder.load(builder.gep(self.scales.data, [e.get_scalar(1)])), scale)
        return builder.fmul(values, e.broadcast(builder.load(scale), lanes))
