"""After `compile_kernels`, no job compiles."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from cumulo import InputError, compile_kernels
from cumulo.cli import compile_kernels as command

# A dispatcher gains a signature when it compiles or loads from disk, so a warm cache hides nothing.
COMPARE_SIGNATURES = """
import importlib, pkgutil, warnings
import numpy as np, polars as pl
import cumulo, cumulo.kernels.cpu
from cumulo.kernels.jit.cache import KernelCache

kernels = {
    value: f"{module.name}.{name}"
    for module in pkgutil.iter_modules(cumulo.kernels.cpu.__path__)
    for name, value in vars(importlib.import_module(f"cumulo.kernels.cpu.{module.name}")).items()
    if isinstance(getattr(value, "_cache", None), KernelCache)
}
assert len(kernels) > 30
cumulo.compile_kernels()
counts = {kernel: len(kernel.signatures) for kernel in kernels}
print("never compiled:", [name for kernel, name in kernels.items() if not counts[kernel]])

warnings.simplefilter("ignore")
rng = np.random.default_rng(1)
for dtype in "float64", "float32", "float16", "uint8", "int64":
    for shape, k in ((500, 1), 4), ((900, 5), 6), ((700, 40), 30), ((600, 90), 7):
        X = np.asfortranarray(rng.gamma(3, 9, shape).astype(dtype))
        weights, groups = rng.integers(1, 4, len(X)), rng.integers(3, size=len(X))
        for metric in "euclidean", "cosine":
            model = cumulo.KMeans(k, metric=metric, max_iter=3).fit(X, sample_weight=weights)
            model.predict(X[:1]), model.transform(X), model.partial_fit(X)
        cumulo.silhouette_score(X, groups)
        cumulo.FuzzyKMeans(2, membership="exponential", max_iter=2).fit(X).predict_proba(X)
        cumulo.DiscriminantAnalysis().fit(X, groups).predict(X)
    image = rng.integers(200, size=(20, 30, 3)).astype(dtype)
    for pixels in image, image[..., 0]:
        cumulo.segment_image(pixels, 3, smooth=True).predict(pixels)
X = rng.standard_normal((17_000, 128), np.float32)
for values in X, X.astype(np.float16):
    cumulo.KMeans(100, max_iter=2).fit(values).predict(values)
X = rng.normal(size=(400, 4))
X[rng.random(X.shape) < 0.1] = np.nan
table = pl.DataFrame(X).with_columns(weight=rng.random(400), region=rng.choice(["a", "b"], 400))
for options in {"k": "2-4"}, {"k": 3, "fuzzy": True}, {"k": 3, "weight": "weight", "categorical": ["region"]}:
    cumulo.cluster_table(table, **options).report()
print("compiled later:", [name for kernel, name in kernels.items() if len(kernel.signatures) >
counts[kernel]])
"""


@pytest.mark.slow
def test_every_kernel_is_compiled_and_later_jobs_compile_nothing():
    process = subprocess.run([sys.executable, "-c", COMPARE_SIGNATURES], capture_output=True, text=True)
    assert process.stdout == "never compiled: []\ncompiled later: []\n", process.stderr


def test_unwritable_cache_directory_raises(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUMULO_CACHE_DIR", str(Path(tmp_path, "file", "cache")))
    with pytest.raises(InputError, match="Set CUMULO_CACHE_DIR"):
        compile_kernels()


@pytest.mark.slow
def test_first_cache_miss_of_a_command_starts_processes_that_run(monkeypatch):
    commands, start_process = [], subprocess.Popen

    def record_command(arguments, **options):
        commands.append(arguments)
        return start_process([sys.executable, "-c", "import time; time.sleep(600)"], **options)

    with monkeypatch.context() as patch, command.compile_in_background():  # which kills them on exit
        patch.setattr(command, "get_thread_limit", lambda: 2)
        patch.setattr(subprocess, "Popen", record_command)
        assert not commands
        logging.getLogger("cumulo.compiler").warning("Compiling.")
    (arguments,) = commands
    subprocess.run(arguments, check=True)
