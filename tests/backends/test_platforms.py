"""Other machines, as far as this one can tell. `make installs` covers other releases of Python and of NumPy."""

import re
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import numbers

import mindspore as ms
from cellc.backends.build import passes_for, write_kernels
from cellc.backends.cpu import compiler, target
from cellc.backends.cpu.codegen import native_executor
from cellc.backends.cpu.runtime.executor import Runtime
from cellc.backends.llvm import binding
from cellc.backends.llvm.toolchain import to_llvm
from cellc.frontend.api.compile import trace_whole
from cellc.ir.errors import UnsupportedError
from cellc.passes.pipeline import run_passes
from mindspore import ops

MACHINES = [
    ("aarch64-unknown-linux-gnu", "neoverse-n1"),
    ("arm64-apple-darwin", "apple-m1"),
    ("x86_64-pc-windows-msvc", "x86-64"),
]


def varied(x, w, rows):
    """A register tile, a reduction, a checked gather, a mask, float16, and calls of the C library."""
    y = ops.softmax(ops.matmul(x, w))
    return (ops.pad(ops.gather(y, rows, 0), (1, 1)).sin() % 0.3).astype(ms.float16)


@pytest.mark.parametrize(("triple", "cpu"), MACHINES)
def test_kernels_and_the_executor_compile_for_other_machines_without_a_compilers_runtime(triple, cpu):
    there = target.describe(triple, cpu, "")
    graph = trace_whole(varied, [numbers(9, 20), numbers(20, 13), np.int32([2, 0])])[0].graph
    run_passes(graph, passes_for(there))
    texts = [compiler.kernel_llvm(code.source, "entry") for _, code, _ in write_kernels(graph, there)]
    texts += [to_llvm(getattr(native_executor, name), "entry", triple) for name in Runtime._fields]
    texts = [f'target triple = "{triple}"\n' + re.sub(r"(?m)^target .*", "", text) for text in texts]
    assembly = ""
    for text in texts:
        with binding.optimized(text, there) as module:
            assembly += binding.machine(there).emit_assembly(module)
    assert assembly.count("entry:") == len(texts) and "fmodf" in assembly
    assert not re.findall(r"__(?:gnu_\w+|[a-z]+[23]\b)", assembly)  # such as __truncsfhf2, which a process may lack


def test_a_cpu_whose_features_are_unknown_is_assumed_to_have_none(monkeypatch):
    def fail():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_host_cpu_features", fail)
    found = target.host.__wrapped__()
    assert (found.arch, found.features, found.vector_bytes) == ("generic", "", 16)


@pytest.mark.parametrize(("name", "value"), [("maxsize", 2**31 - 1), ("byteorder", "big")])
def test_a_machine_that_kernels_cannot_serve_is_refused(monkeypatch, name, value):
    with monkeypatch.context() as patch, pytest.raises(UnsupportedError, match="64-bit, little-endian"):
        patch.setattr(sys, name, value)
        target.host.__wrapped__()
