"""Compiles functions to object code, through the disk cache, and loads it. A warm cache needs only llvmlite."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ..cache import cached, key_for
from .target import Target, describe, host

METH_FASTCALL = 0x80  # part of Python's stable ABI

_lock = threading.RLock()
_addresses: dict[str, int] = {}


class Object(NamedTuple):
    """An object file, and its one function."""

    symbol: str
    code: bytes


@lru_cache(maxsize=4096)
def compile_kernel(source: str, target: Target) -> Object:
    """For `kernel(args, begin, end, workspace)`."""
    return compile(source, target, partial(kernel_llvm, source))


@cache
def compile_native(module: str, name: str) -> Object:
    """For a function of cellc's own that is written for Numba, with integers as its arguments."""

    def llvm_text(symbol: str) -> str:
        from ..toolchain import to_llvm

        return to_llvm(getattr(import_module(module), name), symbol)

    return compile(f"{module}.{name}", describe(host().triple, "", ""), llvm_text)  # any CPU of this family runs it


def compile(source: str, target: Target, llvm_text: Callable[[str], str]) -> Object:
    """For the function that `source` identifies. `llvm_text(symbol)` is called if the cache lacks it."""
    key = key_for(source, target)
    symbol = f"cellc_{key}"
    with _lock:
        return Object(symbol, cached(key, lambda: machine(target).emit_object(optimized(llvm_text(symbol), target))))


def load(compiled: Object) -> int:
    """The function's address. Equal objects load once."""
    with _lock:
        if compiled.symbol not in _addresses:
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(compiled.code))
            engine.finalize_object()
            _addresses[compiled.symbol] = engine.get_function_address(compiled.symbol)
        return _addresses[compiled.symbol]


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
    from ..toolchain import to_llvm  # these import Numba
    from .intrinsics import VOCABULARY

    exec(source, scope := dict(VOCABULARY))
    return to_llvm(scope["kernel"], symbol)


def optimized(llvm_text: str, target: Target) -> llvm.ModuleRef:
    module = llvm.parse_assembly(llvm_text)
    # The source is vectorized and unrolled already; more of either would only cost compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine(target), options)
    passes.getModulePassManager().run(module, passes)
    return module


def _new_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.arch, features=target.features, opt=3, jit=True)


machine = cache(_new_machine)


@cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    keep_forever(engine)
    return engine


def keep_forever(owner: object) -> None:
    """Workers may still be spinning in native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
