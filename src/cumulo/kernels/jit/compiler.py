"""The `kernel` and `inline_kernel` decorators: Numba's compiler, configured for short compile times."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba import types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock

from cumulo.kernels.jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, wrapped: Callable[..., Any] | None = None) -> Function:
    """Compile a function that Python calls. It runs without the GIL and can't allocate.

    A wrapper is cached under the name and source of the function `wrapped`.
    """
    dispatcher = _create_dispatcher(function)
    dispatcher._cache = KernelCache(wrapped or function)
    # This hook loads Numba extensions without holding the compiler lock, which races with a compilation on
    # another thread. The compiler loads them too, with the lock held, and cached kernels don't need them.
    dispatcher._compilation_chain_init_hook = lambda: None
    return dispatcher


def inline_kernel(function: Function) -> Function:
    """Compile a function that only kernels call; it is inlined into them."""
    dispatcher = _create_dispatcher(
        function, forceinline=True, no_cpython_wrapper=True, pipeline_class=_InlineCompiler
    )
    # Numba would compile the function again for each constant argument. LLVM folds those after inlining.
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kwargs: get_template(
        tuple(map(types.unliteral, args)), kwargs
    )
    return dispatcher


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    # Without Numba's runtime (`_nrt`) arrays have no reference counts, which are atomic operations
    # that would otherwise run at every call of an inline kernel.
    return numba.njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, **options)(function)


class _InlineLibrary(codegen.JITCodeLibrary):
    """Keeps an inline kernel's code for its callers, and neither optimises nor assembles it on its own."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage.name in ("external", "linkonce_odr"):
                    function.linkage = linkage


class _InlineCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _InlineLibrary(target.codegen(), "inline"), *rest)


# A fork waits for a compilation on another thread. Otherwise the child would inherit a lock that no thread
# releases, and the compiler's state in the middle of an update.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
