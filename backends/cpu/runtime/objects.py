"""Compiles functions to object code, through the disk cache, and loads it. A warm cache needs only llvmlite."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ...cache.disk import cached, key_for
from ...runtime.locks import using_compiler
from ..target import Target, describe, host

METH_FASTCALL = 0x80  # part of Python's stable ABI


class Object(NamedTuple):
    """An object file, and its one function."""

    symbol: str
    code: bytes


@lru_cache(maxsize=256)
def compile_kernel(source: str, target: Target) -> Object:
    """For `kernel(args, begin, end, workspace)`."""
    return compile(source, target, partial(kernel_llvm, source))


@cache
def compile_native(module: str, name: str) -> Object:
    """For a function of cellc's own that is written for Numba, with integers as its arguments."""

    def llvm_text(symbol: str) -> str:
        from ...llvm.toolchain import to_llvm

        return to_llvm(getattr(import_module(module), name), symbol)

    return compile(f"{module}.{name}", describe(host().triple, "", ""), llvm_text)  # any CPU of this family runs it


def compile(source: str, target: Target, llvm_text: Callable[[str], str]) -> Object:
    """For the function that `source` identifies. `llvm_text(symbol)` is called if the cache lacks it."""
    key = key_for(source, target)
    symbol = f"cellc_{key}"

    def emit() -> bytes:
        with optimized(llvm_text(symbol), target) as module:
            return machine(target).emit_object(module)

    return Object(symbol, cached(key, emit))


class Library:
    """Objects in memory, ready to run for as long as this lives. `addresses` has their functions', by symbol."""

    def __init__(self, compiled: Iterable[Object]) -> None:
        codes = dict(compiled)
        with using_compiler():
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
            for code in codes.values():
                engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.addresses = {symbol: engine.get_function_address(symbol) for symbol in codes}
        # The collector cannot see into an array, so it unloads no code that a `__del__` in the same cycle may call.
        self._engine = np.array([engine], object)


@cache
def load(compiled: Object) -> int:
    """The address of a function that stays for the life of the process."""
    keep_forever(library := Library([compiled]))
    return library.addresses[compiled.symbol]


class _MethodDef(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


def as_builtin(compiled: Object, owner: object) -> Callable[..., Any]:
    """For `function(owner, arguments, count)`. A call through ctypes would cost more than a small program."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(_definition(load(compiled))), owner, None)


@cache
def _definition(function: int) -> _MethodDef:
    keep_forever(definition := _MethodDef(b"run", function, METH_FASTCALL, None))
    return definition


def kernel_llvm(source: str, symbol: str) -> str:
    from ...llvm.toolchain import to_llvm  # these import Numba
    from ..codegen.intrinsics import VOCABULARY

    exec(source, scope := dict(VOCABULARY))
    return to_llvm(scope["kernel"], symbol)


@contextmanager
def optimized(llvm_text: str, target: Target) -> Iterator[llvm.ModuleRef]:
    """In a context of its own, since a context keeps every constant that it has seen."""
    with llvm.create_context() as context, llvm.parse_assembly(llvm_text, context) as module:
        _optimize(module, target)
        yield module


def _optimize(module: llvm.ModuleRef, target: Target) -> None:
    # The source is vectorized and unrolled already; more of either would only cost compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine(target), options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    llvm.NewPassManager._dispose(passes)  # `close` finds an empty method of this name first, and leaks 60 KB
    passes.detach()


def _new_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.arch, features=target.features, opt=3, jit=True)


machine = cache(_new_machine)


def keep_forever(owner: object) -> None:
    """Workers may still be spinning in native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
