"""The GPU engine against FlashLib, on one card in one run. Needs `pip install ".[gpu]" flashlib`.

    python -m benchmarks.gpu [speed] [labels] [fits] [batch] [kernels] [companions] [first_call]

With no part named, all of them run. CUMULO_EMBEDDINGS may name a .npy file of embeddings, for two more cases.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from flashlib import flash_kmeans

from benchmarks.harness import compute_geometric_mean, format_seconds, print_header, print_row
from cumulo import KMeans, choose_k, fit_kmeans_batch, silhouette_score
from cumulo.blocks.gpu.block import GpuBlock
from cumulo.core.rows import MemoryRows
from cumulo.fuzzy import passes
from cumulo.fuzzy.membership import MembershipFunction
from cumulo.kmeans.lloyd import Loop
from cumulo.kmeans.metric import ScaledRows


class Case(NamedTuple):
    n: int
    d: int
    k: int
    groups: int | str  # normal clusters in the data, 0 for uniform noise, or the path of embeddings

    def __str__(self) -> str:
        kind = f" ({self.groups} groups)" if self.groups else " (noise)"
        kind = " (embeddings)" if isinstance(self.groups, str) else "" if self.groups == self.k else kind
        return f"{self.n / 1e6:.3g}M x {self.d}, {self.k}{kind}"

    def load_rows(self) -> torch.Tensor:
        """Unit normal clusters around centres with a standard deviation of 3, as in the CPU benchmarks."""
        torch.manual_seed(0)
        if isinstance(self.groups, str):
            return torch.from_numpy(np.load(self.groups)).cuda().float()[torch.randperm(self.n)]
        if not self.groups:
            return torch.rand(self.n, self.d, device="cuda")
        X = torch.randn(self.n, self.d, device="cuda")
        centers = 3 * torch.randn(self.groups, self.d, device="cuda")
        return X.add_(centers[torch.randint(self.groups, (self.n,), device="cuda")])


CASES = [
    Case(20_000_000, 3, 16, 16),
    Case(10_000_000, 16, 64, 64),
    Case(1_000_000, 128, 1024, 1024),
    Case(1_000_000, 128, 4096, 4096),
    Case(1_000_000, 768, 1024, 1024),
    Case(5_000_000, 50, 100, 100),
    Case(2_000_000, 256, 256, 40),
    Case(4_000_000, 64, 256, 0),
]
if path := os.environ.get("CUMULO_EMBEDDINGS"):
    CASES += [Case(*np.load(path, mmap_mode="r").shape, k, path) for k in (1024, 4096)]
# Problems, rows, columns and k.
BATCHES = (48, 65_536, 16, 256), (32, 20_000, 128, 64), (1024, 1000, 32, 16)


def measure_seconds(call: Callable[[], Any], repeats: int = 3) -> float:
    """The median time in seconds, after one call to warm up. With no repeats, that call's."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def run_cumulo_lloyd(X: torch.Tensor, k: int, iterations: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Labels and centres from the first k rows, with all preparation. A negative `tol` never stops early.

    These labels belong to the last centres, which takes one pass more than FlashLib makes.
    """
    block = GpuBlock(X)
    last = Loop(ScaledRows(MemoryRows(block)), iterations, tol=-1).run(X[:k].double())
    assert last.number == iterations
    return block.compute_labels(last.centers), last.centers


def run_flashlib_lloyd(X: torch.Tensor, k: int, iterations: int, start: torch.Tensor | None = None) -> Any:
    start = (X[:k] if start is None else start).clone()
    labels, centers, done = flash_kmeans(X, k, max_iters=iterations, tol=0.0, init_centroids=start)
    assert done == iterations
    return labels, centers


def compute_oracle(X: torch.Tensor, centers: torch.Tensor) -> tuple[torch.Tensor, float]:
    """Labels and inertia by float64 direct differences in column order, in plain PyTorch.

    A float64 matrix product picks each row's 8 nearest centres first.
    """
    centers = centers.double()
    middle = centers.mean(0)
    shifted, by_column = centers - middle, centers.T.contiguous()
    labels, inertia = [], 0.0
    for part in X.split(2**29 // max(centers.shape)):
        part = part.double()
        scores = torch.addmm((shifted**2).sum(1), part - middle, shifted.T, alpha=-2)
        near = scores.topk(8, largest=False).indices.sort().values
        squared_distances = part.new_zeros(near.shape)
        for column, of_centers in zip(part.T, by_column, strict=True):
            squared_distances += (column[:, None] - of_centers[near]).square_()
        labels.append(near.gather(1, squared_distances.argmin(1, keepdim=True))[:, 0])
        inertia += float(squared_distances.amin(1).sum())
    return torch.cat(labels), inertia


def compare_speed() -> None:
    for dtype, iterations in (torch.float32, 25), (torch.float16, 25):
        print_header(
            f"{dtype}, {iterations} iterations".removeprefix("torch."), "FlashLib", "Cumulo", "ratio"
        )
        ratios = []
        for case in CASES:
            X = case.load_rows().to(dtype)
            theirs, ours = (
                measure_seconds(partial(fit, X, case.k, iterations))
                for fit in (run_flashlib_lloyd, run_cumulo_lloyd)
            )
            ratios.append(theirs / ours)
            print_row(case, format_seconds(theirs), format_seconds(ours), f"{ratios[-1]:.2f}x")
        print_row("geometric mean", "", "", f"{compute_geometric_mean(ratios):.2f}x")
        print_row("lowest", "", "", f"{min(ratios):.2f}x")


def compare_labels() -> None:
    """Cumulo's labels after 25 iterations, and FlashLib's for those centres rounded to float32."""
    offsets = 0, 100, 10_000
    print_header("wrong labels: Cumulo / FlashLib", *(f"+{offset:,}" for offset in offsets), "Cumulo repeats")
    for case in CASES:
        cells, repeats = [], True
        for offset in offsets:
            X = case.load_rows() + offset
            ours, centers = run_cumulo_lloyd(X, case.k, 25)
            repeats &= torch.equal(centers, run_cumulo_lloyd(X, case.k, 25)[1])
            theirs, _ = run_flashlib_lloyd(X, case.k, 1, centers.float())
            wrong = (
                int((ours != compute_oracle(X, centers)[0]).sum()),
                int((theirs != compute_oracle(X, centers.float())[0]).sum()),
            )
            cells.append("{:,} / {:,}".format(*wrong))
        print_row(case, *cells, "bit for bit" if repeats else "no")


def compare_fits() -> None:
    """Whole fits, against FlashLib's 25 iterations from random rows."""
    print_header(
        "float32", "FlashLib", "default fit", "time ratio", "inertia ratio", "iterations", "effort=0"
    )
    ratios = []
    for case in CASES:
        X = case.load_rows()
        flashlib_seconds = measure_seconds(partial(run_flashlib_lloyd, X, case.k, 25), 1)
        flashlib_inertia = compute_oracle(X, run_flashlib_lloyd(X, case.k, 25)[1])[1]
        model, plain = KMeans(case.k, random_state=0), KMeans(case.k, random_state=0, effort=0)
        seconds = measure_seconds(partial(model.fit, X))
        inertia = compute_oracle(X, torch.from_numpy(model.cluster_centers_).cuda())[1]
        ratios.append(seconds / flashlib_seconds)
        print_row(
            *(case, format_seconds(flashlib_seconds), format_seconds(seconds), f"{ratios[-1]:.2f}"),
            *(
                f"{inertia / flashlib_inertia:.4f}",
                model.n_iter_,
                format_seconds(measure_seconds(partial(plain.fit, X), 1)),
            ),
        )
    print_row("geometric mean", "", "", f"{compute_geometric_mean(ratios):.2f}", "", "", "")


def compare_batches() -> None:
    """`fit_kmeans_batch` with its defaults, against FlashLib's batched call for 25 iterations."""
    print_header("problems x rows x columns, k", "FlashLib", "Cumulo", "ratio", "inertia ratio")
    for problem_count, n, d, k in BATCHES:
        X = Case(problem_count * n, d, k, 4 * k).load_rows().view(problem_count, n, d)
        calls = partial(flash_kmeans, X, k, max_iters=25), partial(fit_kmeans_batch, X, k, random_state=0)
        theirs, ours = map(measure_seconds, calls)
        their_inertia, our_inertia = (
            sum(
                compute_oracle(rows, torch.as_tensor(own).cuda())[1]
                for rows, own in zip(X[:32], centers[:32], strict=True)
            )
            for centers in (calls[0]()[1], calls[1]().centers)
        )
        times = format_seconds(theirs), format_seconds(ours), f"{theirs / ours:.2f}x"
        print_row(f"{problem_count:,} x {n:,} x {d}, {k}", *times, f"{our_inertia / their_inertia:.4f}")


def profile_kernels(call: Callable[[], Any]) -> dict[str, list[float]]:
    """The seconds of each launch of each kernel."""
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    times = defaultdict(list)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name].append(event.device_time / 1e6)
    return times


def print_kernel_times() -> None:
    """Where the time of 25 iterations goes."""
    names = (
        "list_expired",
        "label_directly",
        "screen_rows",
        "refine_pairs",
        "refine_labels",
        "add_rows",
        "move_rows",
    )
    print_header("float32, 25 iterations", *names, "other kernels", "device idle")
    for case in CASES:
        call = partial(run_cumulo_lloyd, case.load_rows(), case.k, 25)
        totals = {name: sum(times) for name, times in profile_kernels(call).items()}
        idle = max(measure_seconds(call) - sum(totals.values()), 0)
        cells = [format_seconds(totals.pop(name)) if name in totals else "" for name in names]
        print_row(case, *cells, format_seconds(sum(totals.values())), format_seconds(idle))


def time_companions() -> None:
    print_header("float32", "time")
    for case in Case(10_000_000, 16, 64, 64), Case(1_000_000, 128, 256, 256):
        X = case.load_rows()
        step = partial(passes.compute_cluster_stats, GpuBlock(X), X[: case.k].double(), MembershipFunction(2))
        print_row(f"one fuzzy iteration, {case}", format_seconds(measure_seconds(step)))
    for case in Case(200_000, 16, 10, 10), Case(100_000, 128, 10, 10):
        X = case.load_rows()
        found = run_cumulo_lloyd(X, case.k, 5)[0]
        print_row(
            f"exact silhouette, {case}",
            format_seconds(measure_seconds(partial(silhouette_score, X, found), 1)),
        )
    X = Case(10_000_000, 16, 6, 6).load_rows()
    print_row("choose_k, 10M x 16", format_seconds(measure_seconds(partial(choose_k, X, random_state=0), 1)))


def time_first_call() -> None:
    """In a new process: with Triton's cache empty, and then with it filled."""
    script = (
        "import time, torch; from cumulo import KMeans; X = torch.randn(100_000, 128, device='cuda');"
        "model = KMeans(256, init=X[:256].cpu().numpy(), max_iter=5); torch.cuda.synchronize();"
        "start = time.perf_counter(); model.fit(X); print(time.perf_counter() - start)"
    )
    print_header("first fit in a process, 0.1M x 128, 256", "time")
    with tempfile.TemporaryDirectory() as cache:
        for name in "compiling", "from the disk cache":
            seconds = subprocess.check_output(
                [sys.executable, "-c", script], env=os.environ | {"TRITON_CACHE_DIR": cache}
            )
            print_row(name, format_seconds(float(seconds)))


PARTS = {
    "speed": compare_speed,
    "labels": compare_labels,
    "fits": compare_fits,
    "batch": compare_batches,
    "kernels": print_kernel_times,
    "companions": time_companions,
    "first_call": time_first_call,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part {min(unknown)}. Choose from {', '.join(PARTS)}.")
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
