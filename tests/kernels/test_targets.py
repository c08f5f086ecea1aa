"""The engine on vector widths and instruction sets other than the host's."""

import platform
import re

import pytest

# An inline kernel is never assembled for the host, so its IR can be assembled for any target.
ASSEMBLE_TILE = """
import sys
from llvmlite import binding
from numba import float32, int32
from cumulo.kernels.jit.compiler import inline_kernel
from cumulo.kernels.jit.tiles import TILE_VECTORS, multiply_tile

@inline_kernel
def multiply(words, rows, panels, products):
    multiply_tile(words, 0, rows, 0, panels, 0, TILE_VECTORS, products)

triple, cpu = sys.argv[1:]
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu)
for dtype in float32, int32:
    signature = dtype[:, ::1], int32[::1], dtype[:, :, ::1], float32[::1]
    multiply.compile(signature)
    module = multiply.overloads[signature].library._get_module_for_linking().clone()
    module.triple, module.data_layout = triple, str(machine.target_data)
    print(machine.emit_assembly(module))
"""
X86_FEATURES = "+sse2,+ssse3,+avx,+avx2,+fma"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lanes", "dot_product"), [(4, "portable"), (4, "arm"), (8, ""), (8, "vnni"), (16, ""), (16, "vnni")]
)
def test_dense_block_passes_on_each_target_with_bounds_checking(start_python, lanes, dot_product):
    settings = {"CUMULO_LANES": lanes, "CUMULO_DOT_PRODUCT": dot_product, "NUMBA_BOUNDSCHECK": 1}
    plugins = ["-p", "tests.kernels.emulation"] if dot_product in ("arm", "vnni") else []
    process = start_python("-m", "pytest", "-q", "-x", *plugins, "tests/blocks/test_dense.py", **settings)
    assert " passed" in process.read_output()[0]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="cross-compiles from x86")
@pytest.mark.parametrize(
    ("triple", "cpu", "settings", "instructions", "accumulator_count"),
    [
        (
            "x86_64-linux-gnu",
            "icelake-server",
            {"NUMBA_CPU_FEATURES": f"{X86_FEATURES},+avx512f,+avx512bw,+avx512vnni"},
            ("vfmadd.*zmm", "vpdpbusd.*zmm"),
            16,
        ),
        (
            "x86_64-linux-gnu",
            "alderlake",
            {"NUMBA_CPU_FEATURES": f"{X86_FEATURES},+avxvnni"},
            ("vfmadd.*ymm", "vpdpbusd.*ymm"),
            12,
        ),
        (
            "x86_64-linux-gnu",
            "skylake-avx512",
            {"NUMBA_CPU_FEATURES": f"{X86_FEATURES},+avx512f,+avx512bw"},
            ("vfmadd.*zmm", "vpmaddubsw.*zmm"),
            16,
        ),
        (
            "aarch64-linux-gnu",
            "neoverse-n1",
            {"NUMBA_CPU_FEATURES": X86_FEATURES, "CUMULO_LANES": 4, "CUMULO_DOT_PRODUCT": "arm"},
            ("fmla", "sdot"),
            24,
        ),
    ],
    ids=["AVX-512 VNNI", "AVX-VNNI", "AVX-512", "Arm"],
)
def test_tile_loop_has_one_instruction_per_accumulator_and_no_spills(
    start_python, triple, cpu, settings, instructions, accumulator_count
):
    settings = {"CUMULO_LANES": "", "CUMULO_DOT_PRODUCT": "", "NUMBA_BOUNDSCHECK": 0} | settings
    assembly = start_python("-c", ASSEMBLE_TILE, triple, cpu, **settings).read_output()[0]
    for instruction in instructions:
        (block,) = (block for block in re.split(r"\.LBB\w+", assembly) if re.search(instruction, block))
        assert len(re.findall(instruction, block)) == accumulator_count
        assert not re.search(r"[yz]mm\d+, -?\d*\(%r[sb]p\)|st[rp]\s+q", block)
