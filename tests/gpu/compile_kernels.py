"""Compile every kernel as the engine calls it, for GPUs that needn't be here.

    python -m tests.gpu.compile_kernels 80 90

Nothing runs. A kernel fails if it doesn't compile, needs more shared memory than the smallest card
of that architecture has, should use tensor cores and doesn't, or fuses a float64 product into a sum.
"""

import importlib
import pkgutil
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from cumulo.blocks.gpu import block as blocks
from cumulo.blocks.gpu.stack import GpuProblemStack
from cumulo.blocks.gpu.transform import Extremes
from cumulo.fuzzy import passes
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kernels import gpu as kernels
from cumulo.kernels.gpu.launch import Launch
from cumulo.silhouette.passes import sum_pair_distances

SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}  # 8.6 and 8.9 get the same tiles as 8.0, with less memory
ON_TENSOR_CORES = {"screen_rows", "refine_labels", "list_nearby_rows", "compute_lower_bounds"}
# No screen; the largest tiles of resident rows; and those of normalized rows that are read in steps.
CASES = [(torch.float64, 3, 5, True), (torch.bfloat16, 128, 300, False), (torch.float32, 200, 300, True)]


def call_all_kernels(dtype, d, k, weighted):
    block = blocks.GpuBlock(torch.randn(500, d).to(dtype), np.ones(500) if weighted else None)
    block = block.normalize_rows() if d == 200 else block
    centers = torch.randn(k, d, dtype=torch.float64)
    block.compute_cluster_stats(centers)
    block.find_nearest(centers)
    labels = torch.zeros(500, dtype=torch.int32)
    block.find_farthest_indices(labels, torch.zeros(500, dtype=torch.float64), k)
    block.sum_halves(labels, centers[:, None].repeat(1, 2, 1))
    block.find_nearest_centers(centers[:3], 2)
    with mock.patch.object(torch.Tensor, "new_empty", torch.Tensor.new_zeros):  # no kernel fills the indices
        GpuProblemStack(torch.randn(2, 50, d).to(dtype), 3, "cuda").init_centers(np.zeros((2, 3, 2)))
    seeder = block.create_seeder()
    for _ in range(2):
        seeder.propose_candidates(np.zeros(3))
        seeder.accept_candidate(0)
    rule = {
        3: MembershipFunction(2),
        128: MembershipFunction(1.5),
        200: MembershipFunction(temperature=1),
    }[d]
    (passes.compute_cluster_stats if weighted else passes.compute_memberships)(block, centers, rule)
    sum_pair_distances(block, np.arange(500) % 2, 2)


def compile_for(architecture):
    """Returns the names of the kernels that were compiled."""
    names = set()

    def compile_only(launch):
        compiled = launch._kernel.warmup(*launch._arguments, grid=(1,), **launch._options)
        assert compiled.metadata.target.arch == architecture
        assert compiled.metadata.shared <= SHARED_MEMORY[architecture], compiled.name
        assert compiled.name not in ON_TENSOR_CORES or "mma" in compiled.asm["ptx"], compiled.name
        assert compiled.name == "convert_distances" or "fma.rn.f64" not in compiled.asm["ptx"], compiled.name
        names.add(compiled.name)

    def fake_extremes(values, measure=blocks.find_extremes):
        measure(values)
        return Extremes(4.0, 0.001)

    driver = SimpleNamespace(
        get_current_device=lambda: architecture,  # kernels are cached by device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(driver)
    with (
        mock.patch.object(Launch, "__call__", compile_only),
        mock.patch.object(blocks, "find_device", return_value=torch.device("cpu")),
        mock.patch.object(blocks, "find_extremes", fake_extremes),
    ):
        for case in CASES:
            call_all_kernels(*case)
    return names


def is_kernel(function):
    return "program_id(0)" in function.src and not function.__name__.startswith("_")


def list_kernels():
    """The names of the compiled functions that can be launched."""
    modules = [
        importlib.import_module(f"{kernels.__name__}.{m.name}")
        for m in pkgutil.iter_modules(kernels.__path__)
    ]
    functions = [f for module in modules for f in vars(module).values() if isinstance(f, triton.JITFunction)]
    return {function.__name__ for function in functions if is_kernel(function)}


if __name__ == "__main__":
    for architecture in map(int, sys.argv[1:]):
        names = compile_for(architecture)
        assert names == list_kernels(), names ^ list_kernels()
        print(f"sm_{architecture}: {len(names)} kernels compile with Triton {triton.__version__}")
