"""The disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, loads corrupt files, needs a lock around its
index, and raises at import if no directory is writable. This one has no index: each compilation is one file,
named by a hash of everything that determines the machine code, written atomically and checksummed.
A missing, corrupt or unwritable file only costs a compilation.
"""

import hashlib
import inspect
import logging
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, serialize

from cumulo.kernels.jit.target import DOT_PRODUCT, LANES

_SOURCE_ROOT = Path(__file__).parents[3]
_CHECKSUM_BYTES = 32
# Regular expressions, because `ast` would add 0.1 s to every start. The tests compare them with `ast`.
_DOCSTRING = re.compile(r'^( *)""".*?"""$', re.M | re.S)
_COMMENT = re.compile(r"^([^\"'#\n]*)#.*", re.M)  # after a quote, `#` may be inside a string
_IMPORT = re.compile(r"^(?:from|import) (cumulo[\w.]*)(?: import (\([^)]*|.*))?", re.M)


class KernelCache(caching.NullCache):
    """The cache of one function, with the interface that Numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._source_path = function.__qualname__, Path(inspect.getfile(function))
        # Hashed at import, since the file may be edited before the first call.
        self._source_hash = hash_source(self._source_path)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(OSError):
            content = self._get_path(signature, target_context.codegen()).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            # The pickle names the classes of the arguments, which may have moved to another module.
            with suppress(ImportError, AttributeError):
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        _log_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that are valid in this process only
            return
        path, payload = self._get_path(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        temporary_path = path.with_suffix(f".{os.urandom(6).hex()}")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), numba.__version__
        settings = LANES, DOT_PRODUCT, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        key = _hash_text(repr(([str(argument) for argument in signature], versions, settings)))
        directory = Path(get_cache_directory(), f"{self._source_path.stem}-{self._source_hash}")
        return directory / f"{self._name}-{key}.kernel"


def get_cache_directory() -> str:
    return os.environ.get("CUMULO_CACHE_DIR") or platformdirs.user_cache_dir("cumulo")


@cache
def hash_source(path: Path, root: Path = _SOURCE_ROOT) -> str:
    """Hash the code of a module and, transitively, of the Cumulo modules that it imports from `root`."""
    code = strip_comments(path.read_text("utf-8"))
    imported_paths = [
        root.joinpath(*module.split("."), name).with_suffix(".py")
        for module, names in _IMPORT.findall(code)
        for name in ["", *re.findall(r"\w+", names)]
    ]
    return _hash_text(code + "".join(hash_source(path, root) for path in imported_paths if path.is_file()))


def strip_comments(source: str) -> str:
    """Remove comments, blank lines and the text of docstrings, which don't affect the machine code."""
    lines = _COMMENT.sub(r"\1", _DOCSTRING.sub(r'\1"docstring"', source)).splitlines()
    return "\n".join(filter(None, map(str.rstrip, lines)))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _log_compilation() -> None:
    logging.getLogger("cumulo.compiler").warning(
        "Cumulo is compiling kernels for this processor, which takes some seconds. Later runs reuse them."
    )
