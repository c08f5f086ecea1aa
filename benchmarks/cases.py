"""The inputs of the k-means speed benchmarks."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks import harness


class Case(NamedTuple):
    name: str
    k: int
    dtype: str
    large: bool = False

    def load_rows(self) -> np.ndarray:
        return np.ascontiguousarray(_load_dataset(self.name), self.dtype)

    def format_cells(self, X: np.ndarray) -> tuple[str, str, int]:
        return f"{self.name.split(':')[0]}, {self.dtype}", f"{len(X):,} x {X.shape[1]}", self.k


CASES = (
    Case("iris", 3, "float64"),
    Case("satellite", 6, "float64"),
    Case("letter", 26, "float32"),
    Case("mnist5k", 50, "float32"),
    Case("diamonds", 8, "float64"),
    Case("shuttle", 7, "float32"),
    Case("skin", 2, "float64"),
    Case("flights", 10, "float32", large=True),
    Case("flights", 100, "float64", large=True),
    Case("photo_bythewater", 16, "float32", large=True),
    Case("photo_path", 64, "float32"),
    Case("Fashion-MNIST", 10, "float32", large=True),
    Case("Fashion-MNIST", 256, "float32", large=True),
    Case("mixture:1000000:2:100", 100, "float64", large=True),
    Case("mixture:500000:32:64", 64, "float32", large=True),
    Case("mixture:100000:128:1024", 1024, "float32"),
    Case("uniform:100000:64", 64, "float32", large=True),
    Case("uniform:200000:8", 1024, "float32"),
)


def select_cases(names: list[str], *, large: bool = False) -> Iterator[Case]:
    for case in CASES:
        if (case.large or not large) and (
            not names or any(name in f"{case.name}/{case.k}" for name in names)
        ):
            yield case


@lru_cache(maxsize=1)
def _load_dataset(name: str) -> np.ndarray:
    kind, *sizes = name.split(":")
    if kind == "mixture":
        return harness.make_mixture(*map(int, sizes), dtype=np.float64)
    if kind == "uniform":
        return np.random.default_rng(0).random([int(size) for size in sizes])
    if kind == "Fashion-MNIST":
        return harness.load_fashion_mnist()
    if kind == "iris":
        return np.load(harness.get_data_directory() / "quality/iris.npy")
    if kind.startswith("photo"):
        return np.asarray(Image.open(harness.get_data_directory() / f"speed/{name}.jpg")).reshape(-1, 3)
    return np.load(harness.get_data_directory() / f"speed/{name}.npz")["X"]
