"""Compiles functions to object code, through the disk cache. A warm cache needs only llvmlite."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ..cache.disk import cached, key_for
from ..llvm.binding import machine, optimized
from ..runtime.locks import using_compiler
from .runtime.objects import Object
from .target import Target, describe, host


@lru_cache(maxsize=256)
def compile_kernel(source: str, target: Target) -> Object:
    """Compiles the source of `kernel(args, begin, end, workspace)`."""
    return compile(source, target, partial(kernel_llvm, source))


def compile_native(name: str, get_function: Callable[[], Callable[..., Any]]) -> Object:
    """Compiles a function of cellc's own that is written for Numba, with integers as its arguments.

    `name` identifies it. `get_function` is called only if the cache lacks it, so it may import Numba.
    """

    def llvm_text(symbol: str) -> str:
        from ..llvm.toolchain import to_llvm

        return to_llvm(get_function(), symbol)

    return compile(name, describe(host().triple, "", ""), llvm_text)  # any CPU of this family runs it


def compile(source: str, target: Target, llvm_text: Callable[[str], str]) -> Object:
    """Compiles the function that `source` identifies. `llvm_text(symbol)` is called if the cache lacks it."""
    key = key_for(source, target)
    symbol = f"cellc_{key}"

    def emit() -> bytes:
        with optimized(llvm_text(symbol), target) as module:
            return machine(target).emit_object(module)

    return Object(symbol, cached(key, emit))


def kernel_llvm(source: str, symbol: str) -> str:
    from ..llvm.toolchain import to_llvm  # these import Numba
    from .codegen.intrinsics import VOCABULARY

    exec(source, scope := dict(VOCABULARY))
    return to_llvm(scope["kernel"], symbol)


def listing(source: str, symbol: str, target: Target, *, assembly: bool) -> str:
    """Returns a kernel's optimized LLVM IR or its assembly, for people to read."""
    with using_compiler(), optimized(kernel_llvm(source, symbol), target) as module:
        return machine(target).emit_assembly(module) if assembly else str(module)
