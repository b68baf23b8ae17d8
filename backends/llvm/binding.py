"""Optimizes, emits and links with LLVM itself. This needs llvmlite, but not Numba."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import llvmlite.binding as llvm

LOCK = llvm.ffi.lib._lock  # llvmlite's, which any thread takes as it frees a program's code


class Cpu(Protocol):
    """A kind of processor, in LLVM's words."""

    @property
    def triple(self) -> str: ...

    @property
    def cpu(self) -> str: ...

    @property
    def features(self) -> str: ...

    @property
    def is_pic(self) -> bool: ...

    def __hash__(self) -> int: ...


@contextmanager
def optimized(llvm_text: str, cpu: Cpu, as_a_whole: bool = False) -> Iterator[llvm.ModuleRef]:
    """Gives the optimized module, in a context of its own, since a context keeps every constant that it has seen.

    A kernel is one function, and needs none of the passes that see the module `as_a_whole`, such as inlining.
    """
    with llvm.create_context() as context, llvm.parse_assembly(llvm_text, context) as module:
        module.triple, module.data_layout = cpu.triple, str(machine(cpu).target_data)
        _optimize(module, cpu, as_a_whole)
        yield module


def _optimize(module: llvm.ModuleRef, cpu: Cpu, as_a_whole: bool) -> None:
    # The source is vectorized and unrolled already; more of either would only cost compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine(cpu), options)
    passes = builder.getModulePassManager() if as_a_whole else builder.getFunctionPassManager()
    passes.add_simplify_cfg_pass()
    for unit in [module] if as_a_whole else [each for each in module.functions if not each.is_declaration]:
        passes.run(unit, builder)
    llvm.NewPassManager._dispose(passes)  # `close` finds an empty method of this name first, and leaks 60 KB
    passes.detach()


def link(objects: Iterable[bytes], cpu: Cpu) -> llvm.ExecutionEngine:
    """Loads object files. Their code stays for as long as the result lives."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(cpu))  # it takes over its machine
    for code in objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _new_machine(cpu: Cpu) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    if cpu.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # A JIT may put code and constants far apart, so its code holds whole addresses.
    models: dict[str, Any] = {"reloc": "pic", "codemodel": "small"} if cpu.is_pic else {"jit": True}
    return llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.cpu, cpu.features, opt=3, **models)


machine = cache(_new_machine)
