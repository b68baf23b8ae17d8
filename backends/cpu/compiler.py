"""Compiles functions to object code, through the disk cache. A warm cache needs only llvmlite."""

import hashlib
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ..cache.disk import cached, key_for
from ..llvm.binding import machine, optimized
from ..runtime.locks import using_compiler
from .runtime.objects import Object
from .target import Target, describe, host

_NUMBERED = re.compile(r"\b[a-z]+\d+[ab]*\b(?!\()")


@lru_cache(maxsize=256)
def compile_kernel(source: str, target: Target) -> Object:
    """Compiles the source of `kernel(args, begin, end, workspace)`, and those of the routines before it."""
    routines = tuple(_compile_routine(text, target) for text in _split(source)[0].values())
    return compile(_canonical(source), target, partial(kernel_llvm, source))._replace(routines=routines)


def key_of(source: str, target: Target) -> str:
    return key_for(_canonical(source), target)


def _canonical(source: str) -> str:
    """With its numbered variables renamed in order: a loop is named after its axis, which changes no code."""
    names: dict[str, str] = {}
    return _NUMBERED.sub(lambda match: names.setdefault(match[0], f"n{len(names)}"), source)


@lru_cache(maxsize=256)
def _compile_routine(source: str, target: Target) -> Object:
    return compile(source, target, partial(kernel_llvm, source), _routine_symbol(source))


def _split(source: str) -> tuple[dict[str, str], str]:
    """The routines by their names, each as a kernel of its own, and the kernel that calls them."""
    *routines, kernel = source.split("\n\n")
    parts = [text.removeprefix("def ").partition("(") for text in routines]
    return {name: f"def kernel({rest}\n" for name, _, rest in parts}, kernel


def _routine_symbol(source: str) -> str:
    return f"cellc_routine_{hashlib.sha256(source.encode()).hexdigest()[:24]}"


def compile_native(
    name: str, get_function: Callable[[], Callable[..., Any]], target: Target | None = None, symbol: str = ""
) -> Object:
    """Compiles a function of cellc's own that is written for Numba, with integers as its arguments.

    `name` identifies it. `get_function` is called only if the cache lacks it, so it may import Numba.
    Any CPU of the target's family runs it.
    """
    target = target or host()
    family = describe(target.triple, "", "", target.is_pic)

    def llvm_text(symbol: str) -> str:
        from ..llvm.toolchain import to_llvm

        return to_llvm(get_function(), symbol, family.triple)

    return compile(name, family, llvm_text, symbol)


def compile(
    source: str, target: Target, llvm_text: Callable[[str], str], symbol: str = "", *, as_a_whole: bool = False
) -> Object:
    """Compiles the function that `source` identifies. `llvm_text(symbol)` is called if the cache lacks it."""
    key = key_for(source, target)
    symbol = symbol or f"cellc_{key}"

    def emit() -> bytes:
        with optimized(llvm_text(symbol), target, as_a_whole) as module:
            return machine(target).emit_object(module)

    return Object(symbol, cached(key, emit))


def kernel_llvm(source: str, symbol: str) -> str:
    """The kernel alone: it only declares its routines."""
    from ..llvm.toolchain import to_llvm, vocabulary  # these import Numba
    from .codegen.intrinsics import VOCABULARY, routine

    routines, kernel = _split(source)
    calls = vocabulary({name: partial(routine, _routine_symbol(text)) for name, text in routines.items()})
    exec(kernel, scope := VOCABULARY | calls)
    return to_llvm(scope["kernel"], symbol)


def listing(source: str, symbol: str, target: Target, *, assembly: bool) -> str:
    """Returns the optimized LLVM IR or the assembly of a kernel and then of its routines, for people to read."""
    functions, listings = {symbol: source} | {_routine_symbol(text): text for text in _split(source)[0].values()}, []
    for name, text in functions.items():
        with using_compiler(), optimized(kernel_llvm(text, name), target) as module:
            listings.append(machine(target).emit_assembly(module) if assembly else str(module))
    return "\n".join(listings)
