"""Intrinsics on the vectors of `vectors`.

A vector normally fills one register: `LANES` float32 or int32 values, or `DOUBLE_LANES` float64 or int64
ones. An index counts values from the start of a contiguous array, whatever its shape.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from cumulo.kernels.jit.target import DOUBLE_LANES, LANES
from cumulo.kernels.jit.vectors import INT32, Emitter, VectorType, define_lowering, find_vector_type

# The type of a vector in a kernel's annotations.
Vector = Any


def _get_register_type(dtype: Any) -> VectorType:
    return VectorType(dtype, LANES * 32 // max(dtype.bitwidth, 32))


# Memory


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load a register of consecutive values."""

    def emit(e: Emitter) -> Any:
        address, vector = e.get_vector_address(e.result_type.lanes)
        return e.builder.load(address, align=1, typ=vector)

    return define_lowering(_get_register_type(array.dtype)(array, index), emit)


@intrinsic
def load_doubles(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load `DOUBLE_LANES` values as float64. Lanes from `count` on are zero, and may be out of bounds."""

    def emit(e: Emitter) -> Any:
        requested, lanes = e.get_scalar(2), cgutils.intp_t(DOUBLE_LANES)
        requested = e.builder.select(e.builder.icmp_signed("<", requested, lanes), requested, lanes)
        address, vector = e.get_vector_address(DOUBLE_LANES, requested)
        lane_indices = ir.VectorType(INT32, DOUBLE_LANES)(list(range(DOUBLE_LANES)))
        mask = e.compare("<", lane_indices, e.broadcast(e.builder.trunc(requested, INT32), DOUBLE_LANES))
        # Masked loads streamed from memory at a third of the speed on Zen 5, and NEON has none. So they
        # are used only at the array's end.
        is_in_bounds = e.builder.icmp_signed(
            "<=", e.builder.add(e.get_scalar(1), lanes), e.get_array().nitems
        )
        values = cgutils.alloca_once(e.builder, vector)
        with e.builder.if_else(is_in_bounds, likely=True) as (in_bounds, at_end):
            with in_bounds:
                e.builder.store(e.builder.load(address, align=1, typ=vector), values)
            with at_end:
                partial = e.call_intrinsic(
                    "masked.load", vector, address, INT32(1), mask, vector(None), suffix=".p0"
                )
                e.builder.store(partial, values)
        doubles = e.convert(e.builder.load(values), array.dtype, types.float64)
        return e.builder.select(mask, doubles, doubles.type(None))

    return define_lowering(_get_register_type(types.float64)(array, index, count), emit)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write all lanes, converted to the array's type."""

    def emit(e: Emitter) -> None:
        address, _ = e.get_vector_address(vector.lanes)
        e.builder.store(e.convert(e.values[2], vector.dtype, array.dtype), address, align=1)

    return define_lowering(types.none(array, index, vector), emit)


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """Read one value, without the cost of handling a negative index."""
    return define_lowering(
        array.dtype(array, index), lambda e: e.builder.load(e.get_address(e.get_scalar(1), cgutils.intp_t(1)))
    )


@intrinsic
def write(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write one value, as `read` reads it."""
    return define_lowering(
        types.none(array, index, value),
        lambda e: e.builder.store(
            e.get_scalar(2, array.dtype), e.get_address(e.get_scalar(1), cgutils.intp_t(1))
        ),
    )


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """Load the values at a vector of indices."""

    def emit(e: Emitter) -> Any:
        def load_entry(index: Any) -> Any:
            return e.builder.load(e.get_address(e.builder.sext(index, cgutils.intp_t), cgutils.intp_t(1)))

        return e.map_lanes(load_entry)

    return define_lowering(VectorType(array.dtype, indices.lanes)(array, indices), emit)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching a value's cache line. Any index is safe."""

    return define_lowering(types.none(array, index), lambda e: e.prefetch(e.get_address(e.get_scalar(1))))


@intrinsic(prefer_literal=True)
def allocate_stack(_: Any, size: Any, dtype: Any) -> Any:
    """Allocate an uninitialised array on the caller's stack. `size` must be a named or literal constant."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(e: Emitter) -> Any:
        element = e.context.get_data_type(dtype.dtype)
        with e.builder.goto_entry_block():
            data = e.builder.alloca(element, size.literal_value)
        data.align = 64
        array = e.context.make_array(e.result_type)(e.context, e.builder)
        width, length = cgutils.intp_t(e.context.get_abi_sizeof(element)), cgutils.intp_t(size.literal_value)
        populate_array(array, data=data, shape=[length], strides=[width], itemsize=width, meminfo=None)
        return array._getvalue()

    return define_lowering(types.Array(dtype.dtype, 1, "C")(size, dtype), emit)


# Constructing and rearranging vectors


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Broadcast a scalar to a register."""
    return define_lowering(_get_register_type(scalar)(scalar), lambda e: e.get_vector(0))


@intrinsic(prefer_literal=True)
def splat_lanes(_: Any, scalar: Any, lanes: Any) -> Any:
    """Broadcast a scalar to a constant number of lanes, which may take several registers."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    return define_lowering(VectorType(scalar, lanes.literal_value)(scalar, lanes), lambda e: e.get_vector(0))


@intrinsic
def get_lane_indices(_: Any) -> Any:
    """Return 0, 1, 2 ... as int32."""
    return define_lowering(
        _get_register_type(types.int32)(), lambda e: ir.VectorType(INT32, LANES)(list(range(LANES)))
    )


@intrinsic
def permute_lanes(_: Any, vector: Any, lanes: Any) -> Any:
    """Select the vector's values at the given lane indices: a `gather` from a register."""
    return define_lowering(
        vector(vector, lanes),
        lambda e: e.map_lanes(lambda lane: e.builder.extract_element(e.values[0], lane)),
    )


@intrinsic
def deinterleave(_: Any, first: Any, second: Any) -> Any:
    """Return the even lanes of two concatenated vectors, and their odd lanes."""

    def emit(e: Emitter) -> Any:
        halves = [e.shuffle(e.values[0], e.values[1], range(start, 2 * first.lanes, 2)) for start in (0, 1)]
        return e.context.make_tuple(e.builder, e.result_type, halves)

    return define_lowering(types.UniTuple(first, 2)(first, second), emit)


@intrinsic
def concatenate_lanes(_: Any, first: Any, second: Any) -> Any:
    result = VectorType(first.dtype, 2 * first.lanes)
    return define_lowering(
        result(first, second), lambda e: e.shuffle(e.values[0], e.values[1], range(result.lanes))
    )


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to another type (so float64 may take two registers)."""
    result = VectorType(dtype.dtype, vector.lanes)
    return define_lowering(result(vector, dtype), lambda e: e.convert(e.values[0], vector.dtype, dtype.dtype))


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """View the bits of a vector as another element type, or those of a scalar as a type of the same width."""
    result = dtype.dtype
    if isinstance(value, VectorType):
        result = VectorType(result, value.lanes * value.dtype.bitwidth // result.bitwidth)
    return define_lowering(
        result(value, dtype), lambda e: e.builder.bitcast(e.values[0], e.context.get_value_type(result))
    )


# Arithmetic


@intrinsic
def fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend`, fused where the processor can."""

    def emit(e: Emitter) -> Any:
        operands = [e.get_vector(argument) for argument in range(3)]
        return e.call_intrinsic("fmuladd", operands[0].type, *operands)

    return define_lowering(find_vector_type(first, second, addend)(first, second, addend), emit)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return define_lowering(vector(vector), lambda e: e.call_intrinsic("sqrt", e.values[0].type, e.values[0]))


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    """Returns `second` where either is NaN."""
    signature = find_vector_type(first, second)(first, second)
    return define_lowering(signature, lambda e: e.select_extreme("<", e.get_vector(0), e.get_vector(1)))


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Returns `second` where either is NaN."""
    signature = find_vector_type(first, second)(first, second)
    return define_lowering(signature, lambda e: e.select_extreme(">", e.get_vector(0), e.get_vector(1)))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    signature = find_vector_type(chosen, otherwise)(mask, chosen, otherwise)
    return define_lowering(
        signature, lambda e: e.builder.select(e.values[0], e.get_vector(1), e.get_vector(2))
    )


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Add the lanes in a fixed order."""
    is_float = vector.dtype in types.real_domain
    return define_lowering(
        vector.dtype(vector), lambda e: e.reduce_lanes(e.builder.fadd if is_float else e.builder.add)
    )


@intrinsic
def reduce_min(_: Any, vector: Any) -> Any:
    return define_lowering(
        vector.dtype(vector), lambda e: e.reduce_lanes(lambda a, b: e.select_extreme("<", a, b))
    )


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    return define_lowering(
        vector.dtype(vector), lambda e: e.reduce_lanes(lambda a, b: e.select_extreme(">", a, b))
    )


@intrinsic
def to_bitmask(_: Any, mask: Any) -> Any:
    """Convert a mask to an integer, with lane 0 in the lowest bit."""

    def emit(e: Emitter) -> Any:
        return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(mask.lanes)), cgutils.intp_t)

    return define_lowering(types.intp(mask), emit)


@intrinsic
def count_trailing_zeros(_: Any, bitmask: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero integer."""
    return define_lowering(types.intp(bitmask), lambda e: e.builder.cttz(e.get_scalar(0), cgutils.true_bit))
