"""The Numba type of explicit vectors, its operators, and the emitter that intrinsics write LLVM IR with.

Arithmetic, bitwise and comparison operators work lane by lane. A scalar operand is converted to the vector's
element type and broadcast. Comparisons return masks. Nothing is fused or reordered implicitly.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def find_vector_type(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


class Emitter:
    """Writes the LLVM instructions of one call, whose arguments are `values`."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.argument_types, self.values, self.result_type = signature.args, values, signature.return_type

    def get_scalar(self, argument: int, dtype: Any = types.intp) -> Any:
        return self.context.cast(self.builder, self.values[argument], self.argument_types[argument], dtype)

    def get_vector(self, argument: int, vector_type: VectorType | None = None) -> Any:
        """Return an argument, broadcast to `vector_type` (by default the result's) if it is a scalar."""
        if isinstance(self.argument_types[argument], VectorType):
            return self.values[argument]
        vector_type = vector_type or self.result_type
        return self.broadcast(self.get_scalar(argument, vector_type.dtype), vector_type.lanes)

    def get_array(self, argument: int = 0) -> Any:
        array_class = self.context.make_array(self.argument_types[argument])
        return array_class(self.context, self.builder, self.values[argument])

    def get_shape(self, argument: int) -> list[Any]:
        return cgutils.unpack_tuple(self.builder, self.get_array(argument).shape)

    def get_address(self, index: Any, count: Any = None, argument: int = 0) -> Any:
        """Return the address of a flat index in an array argument, after checking `count` values if given."""
        array = self.get_array(argument)
        if count is not None:
            self.check_bounds(index, count, array.nitems)
        return self.builder.gep(array.data, [index])

    def get_vector_address(self, lanes: int, count: Any = None) -> tuple[Any, Any]:
        """Return the pointer and type for `lanes` values of the first argument, at the second argument."""
        address = self.get_address(self.get_scalar(1), cgutils.intp_t(lanes) if count is None else count)
        vector_type = ir.VectorType(self.context.get_data_type(self.argument_types[0].dtype), lanes)
        return self.builder.bitcast(address, vector_type.as_pointer()), vector_type

    def check_bounds(self, index: Any, count: Any, size: Any) -> None:
        """Raise `IndexError` unless `count` values from `index` on exist. Only with `NUMBA_BOUNDSCHECK`."""
        if self.context.enable_boundscheck:
            for checked in (index, self.builder.add(index, self.builder.sub(count, cgutils.intp_t(1)))):
                cgutils.do_boundscheck(self.context, self.builder, checked, size)

    def shuffle(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        indices = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(indices))(indices))

    def broadcast(self, scalar: Any, lanes: int) -> Any:
        vector_type = ir.VectorType(scalar.type, lanes)
        vector = self.builder.insert_element(vector_type(ir.Undefined), scalar, INT32(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(INT32, lanes)(None))

    def call_function(self, name: str, return_type: Any, *operands: Any) -> Any:
        function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, function_type, name), operands
        )

    def call_intrinsic(self, name: str, vector_type: Any, *operands: Any, suffix: str = "") -> Any:
        """Call an LLVM intrinsic that is overloaded on the vector type that it returns."""
        name = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}{suffix}"
        return self.call_function(name, vector_type, *operands)

    def prefetch(self, address: Any) -> None:
        address = self.builder.bitcast(address, cgutils.voidptr_t)
        self.call_function("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    def compare(self, symbol: str, first: Any, second: Any) -> Any:
        if isinstance(getattr(first.type, "element", first.type), ir.IntType):
            return self.builder.icmp_signed(symbol, first, second)
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return compare(symbol, first, second)

    def select_extreme(self, symbol: str, first: Any, second: Any) -> Any:
        return self.builder.select(self.compare(symbol, first, second), first, second)

    def convert(self, value: Any, source: Any, target: Any) -> Any:
        builder, result_type = (
            self.builder,
            ir.VectorType(self.context.get_value_type(target), value.type.count),
        )
        is_widening = target.bitwidth > source.bitwidth
        if source == target:
            return value
        if source in types.real_domain and target in types.real_domain:
            return (builder.fpext if is_widening else builder.fptrunc)(value, result_type)
        if source in types.real_domain or target in types.real_domain:
            return (builder.fptosi if source in types.real_domain else builder.sitofp)(value, result_type)
        return (builder.sext if is_widening else builder.trunc)(value, result_type)

    def reduce_lanes(self, merge: Callable[[Any, Any], Any]) -> Any:
        """Reduce the first argument by merging its halves repeatedly."""
        value = self.values[0]
        while (half := value.type.count // 2) > 0:
            value = merge(*(self.shuffle(value, value, range(start, start + half)) for start in (0, half)))
        return self.builder.extract_element(value, INT32(0))

    def map_lanes(self, read: Callable[[Any], Any]) -> Any:
        """Build a vector of `read(index)` for each index in the second argument."""
        result = self.context.get_value_type(self.result_type)(None)
        for lane in map(INT32, range(self.result_type.lanes)):
            value = read(self.builder.extract_element(self.values[1], lane))
            result = self.builder.insert_element(result, value, lane)
        return result


def define_lowering(signature: Any, emit: Callable[[Emitter], Any]) -> tuple[Any, Any]:
    """Return what the typing function of a Numba intrinsic returns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(Emitter(context, builder, signature, values))
        return context.get_dummy_value() if signature.return_type == types.none else result

    return signature, generate


def _define_operator(function: Any, emit: Callable[..., Any], *, is_comparison: bool = False) -> None:
    @type_callable(function)
    def create_typer(_: Any) -> Any:
        def infer_type(first: Any, second: Any) -> Any:
            vector = find_vector_type(first, second)
            return VectorType(types.boolean, vector.lanes) if is_comparison and vector is not None else vector

        return infer_type

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        e, vector_type = Emitter(context, builder, signature, values), find_vector_type(*signature.args)
        return emit(e, e.get_vector(0, vector_type), e.get_vector(1, vector_type))


def _define_arithmetic(name: str, integer_instruction: str, float_instruction: str) -> None:
    def emit(e: Emitter, first: Any, second: Any) -> Any:
        instruction = float_instruction if e.result_type.dtype in types.real_domain else integer_instruction
        return getattr(e.builder, instruction)(first, second)

    for method in (f"__{name}__", f"__i{name}__"):
        _define_operator(getattr(operator, method), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    _define_operator(function, lambda e, first, second: e.compare(symbol, first, second), is_comparison=True)


_define_arithmetic("add", "add", "fadd")
_define_arithmetic("sub", "sub", "fsub")
_define_arithmetic("mul", "mul", "fmul")
_define_arithmetic("truediv", "", "fdiv")
_define_arithmetic("and", "and_", "")
_define_arithmetic("or", "or_", "")
_define_arithmetic("lshift", "shl", "")
_define_arithmetic("rshift", "ashr", "")
_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")
_define_comparison(operator.eq, "==")
_define_comparison(operator.ne, "!=")
