"""A pytest plugin that runs the VNNI and Arm code paths on any processor.

    CUMULO_LANES=16 CUMULO_DOT_PRODUCT=vnni python -m pytest -p tests.kernels.emulation tests/blocks

Only the dot product instruction is replaced, by its definition in the Intel and Arm manuals.
"""

from llvmlite import ir

from cumulo.kernels.jit import tiles
from cumulo.kernels.jit.target import LANES
from cumulo.kernels.jit.vectors import INT32, Emitter

call_function = Emitter.call_function


def emulate_function(e, name, return_type, *operands):
    """Add the products of bytes 4 i to 4 i + 3 of two sources to lane i, without saturation.

    `vpdpbusd` reads its first source as unsigned and its second as signed. `sdot` reads both as signed.
    """
    builder, byte_count = e.builder, 4 * LANES
    if name == f"llvm.x86.avx512.vpdpbusd.{8 * byte_count}":
        extend_first = builder.zext
    elif name == "llvm.aarch64.neon.sdot.v4i32.v16i8":
        extend_first = builder.sext
    else:
        return call_function(e, name, return_type, *operands)
    sums, *sources = operands
    first, second = (builder.bitcast(source, ir.VectorType(ir.IntType(8), byte_count)) for source in sources)
    product_type = ir.VectorType(INT32, byte_count)
    products = builder.mul(extend_first(first, product_type), builder.sext(second, product_type))
    for byte in range(4):
        sums = builder.add(sums, e.shuffle(products, products, range(byte, byte_count, 4)))
    return sums


def pytest_configure():
    Emitter.call_function, tiles._INSTRUCTION_LANES = emulate_function, LANES
