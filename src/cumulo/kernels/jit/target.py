"""The instruction set that kernels are compiled for."""

import os

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

_CPU_NAME = config.CPU_NAME or binding.get_host_cpu_name()
_FEATURES = {
    feature[1:]
    for feature in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
        ","
    )
    if feature.startswith("+")
}
IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))

# The number of 32-bit values in a register.
NATIVE_LANES = 16 if {"avx512f", "avx512bw"} <= _FEATURES else 8 if "avx2" in _FEATURES else 4
# LLVM splits vectors that are wider than the registers, so every width can be tested on any processor.
LANES = int(os.environ.get("CUMULO_LANES") or NATIVE_LANES)
DOUBLE_LANES = LANES // 2
# Without an instruction for it, converting float16 calls a runtime library that Numba doesn't link.
HAS_FLOAT16 = IS_ARM or "f16c" in _FEATURES


def _detect_dot_product() -> str:
    if ("avx512vnni" if NATIVE_LANES == 16 else "avxvnni") in _FEATURES:
        return "vnni"
    if "avx2" in _FEATURES:
        return "avx2"
    # On Arm, LLVM derives most features from the processor's name and doesn't list them.
    if "dotprod" in _FEATURES or _CPU_NAME.startswith(("apple-m", "neoverse-", "ampere")):
        return "arm"
    return "portable"


# The instructions that multiply bytes: see `tiles`.
DOT_PRODUCT = os.environ.get("CUMULO_DOT_PRODUCT") or _detect_dot_product()
