"""Compiles functions to object code, through the disk cache, and loads it. A warm cache needs only llvmlite."""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

import llvmlite.binding as llvm

from ..cache import cached, key_for
from .target import Target, host

_lock = threading.RLock()
_addresses: dict[str, int] = {}


def load_kernel(source: str, target: Target) -> int:
    """The address of `kernel(args, begin, end)`. Equal sources compile and load once."""
    return load(source, target, partial(kernel_llvm, source))


def load_native(module: str, name: str) -> int:
    """The address of a function of cellc's own that is written for Numba, with three integers as its arguments."""

    def llvm_text(symbol: str) -> str:
        from ..toolchain import to_llvm

        return to_llvm(getattr(import_module(module), name), symbol)

    # The layout of tuples and arrays may be compiled in, so the key names the interpreter.
    return load(f"{module}.{name} for {sys.version}", host(), llvm_text)


def load(source: str, target: Target, llvm_text: Callable[[str], str]) -> int:
    """The address of the function that `source` identifies. `llvm_text(symbol)` is called if it must be compiled."""
    key = key_for(source, target)
    symbol = f"cellc_{key}"
    with _lock:
        if key not in _addresses:
            code = cached(key, lambda: machine(target).emit_object(optimized(llvm_text(symbol), target)))
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[key] = engine.get_function_address(symbol)
        return _addresses[key]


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
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=3, jit=True)


machine = cache(_new_machine)


@cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    keep_forever(engine)
    return engine


def keep_forever(owner: object) -> None:
    """Workers may still be spinning in native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
