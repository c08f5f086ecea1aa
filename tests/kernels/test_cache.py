"""The disk cache of compiled kernels: its key, and damaged or unwritable files."""

import ast
import shutil
from pathlib import Path

import grimp
import pytest

import cumulo
from cumulo.kernels.jit.cache import hash_source, strip_comments
from cumulo.kernels.jit.compiler import kernel

PACKAGE_DIRECTORY = Path(cumulo.__file__).parent
KERNEL_PATHS = sorted(PACKAGE_DIRECTORY.glob("kernels/[cj]*/[!_]*.py"))
ONE_KERNEL = """
import numpy as np
from cumulo.blocks.dense.block import DenseBlock
print(DenseBlock(np.array([[3.0, 4.0]])).compute_squared_distances(np.zeros((1, 2)))[0, 0])
"""


def increment(value):
    return value + 1


def count_compilations():
    """Call a new dispatcher, which can only load its code from disk or compile it."""
    dispatcher = kernel(increment)
    assert dispatcher(1) == 2
    return sum(dispatcher.stats.cache_misses.values())


def test_editing_a_file_changes_the_key_of_exactly_its_dependents(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY / "kernels", tmp_path / "cumulo/kernels")
    paths = {f"cumulo.kernels.{path.parent.name}.{path.stem}": path for path in KERNEL_PATHS}
    paths = {module: tmp_path / path.relative_to(PACKAGE_DIRECTORY.parent) for module, path in paths.items()}
    graph = grimp.build_graph("cumulo", cache_dir=None)

    def compute_keys():
        hash_source.cache_clear()
        return {module: hash_source(path, tmp_path) for module, path in paths.items()}

    keys = compute_keys()
    for module, path in paths.items():
        path.write_text(path.read_text("utf-8") + "\nEDITED = 1\n", "utf-8")
        previous_keys, keys = keys, compute_keys()
        changed = {name for name in keys if keys[name] != previous_keys[name]}
        assert changed == {module} | (graph.find_downstream_modules(module) & set(paths)), module


def test_stripping_comments_changes_only_docstrings_in_the_syntax_tree():
    def dump_code(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
        return ast.dump(tree)

    sources = [path.read_text("utf-8") for path in KERNEL_PATHS]
    for source in [*sources, "text = '# kept' + \"#\"  # it's removed\nother = 'a'"]:
        assert dump_code(strip_comments(source)) == dump_code(source)
    assert strip_comments('"""One\ntwo."""\n\n# Comment\nx = 1  # comment\n') == '"docstring"\nx = 1'


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:1000] + bytes(512) + content[1512:],
        lambda content: bytes(len(content)),
    ],
    ids=["empty", "truncated", "partly zeroed", "zeroed"],
)
def test_corrupt_file_is_recompiled_and_replaced(corrupt, tmp_path, monkeypatch):
    monkeypatch.setenv("CUMULO_CACHE_DIR", str(tmp_path))
    assert count_compilations() == 1
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [count_compilations(), count_compilations()] == [1, 0]


def test_cache_works_where_file_locks_fail(tmp_path, monkeypatch):
    monkeypatch.setenv("CUMULO_CACHE_DIR", str(tmp_path))
    fcntl = pytest.importorskip("fcntl")
    for name in "flock", "lockf":
        monkeypatch.delattr(fcntl, name)
    assert [count_compilations(), count_compilations()] == [1, 0]


def test_unwritable_directory_compiles_every_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUMULO_CACHE_DIR", str(tmp_path / "file/cache"))
    assert [count_compilations(), count_compilations()] == [1, 1]


def test_concurrent_first_runs_log_compilation_and_leave_a_valid_cache(start_python, tmp_path):
    processes = [start_python("-c", ONE_KERNEL, CUMULO_CACHE_DIR=tmp_path) for _ in range(2)]
    outputs, messages = zip(*(process.read_output() for process in processes), strict=True)
    assert outputs == ("25.0\n", "25.0\n")
    assert "compiling" in "".join(messages)
    assert start_python("-c", ONE_KERNEL, CUMULO_CACHE_DIR=tmp_path).read_output() == ("25.0\n", "")
