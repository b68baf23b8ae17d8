"""Runs kernels on buffers that border on guard pages, so that a stray access ends the process."""

import ctypes
import itertools
import mmap
from collections import defaultdict
from unittest import mock

import numpy as np

from cellc.backends.build import compile_kernel
from cellc.backends.cpu.runtime import objects
from cellc.ir import interpreter
from cellc.ir.errors import out_of_range
from cellc.ir.primitives import FUSED, fused_nodes
from cellc.ir.sizes import resolved
from cellc.passes.planning.layout import memory_order

POISON = 0xFF  # NaN in every float dtype
_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def fenced(array, at_end):
    """A copy that starts right after, or ends right before, a page that cannot be touched."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert not _libc.mprotect(ctypes.c_void_p(block.ctypes.data + start), ctypes.c_size_t(page), 0)
    block[page : page + room] = POISON
    copy = np.ndarray(array.shape, array.dtype, block, page + (room - array.nbytes) * at_end)
    copy[...] = array
    return copy


_libc = ctypes.CDLL(None)


def _poisoned(shape, dtype, at_end):
    return fenced(np.full(int(np.prod(shape)) * dtype.itemsize, POISON, np.uint8).view(dtype).reshape(shape), at_end)


class FencedKernels:
    """The interpreter, with each fused node run by its machine code.

    In a Program, most buffers lie side by side in the arena. Here each has its own pages, and results start as poison,
    but for those that take over the memory of an operand.
    """

    def __init__(self, graph, written, target):
        self.graph, self.kernels, nodes = graph, defaultdict(list), fused_nodes(graph)
        compiled = [(compile_kernel(kernel, code, target), buffers) for kernel, code, buffers in written]
        for kernel, buffers in compiled:
            self.kernels[nodes[kernel.node]].append((kernel, buffers))
        self.library = objects.Library(kernel.binary for kernel, _ in compiled)
        self.can_share = any(kernel.tasks != 1 for kernel, _ in compiled)

    def __call__(self, arrays, threads, at_end):
        """The tasks are divided between that many threads, whose turns come last to first."""
        plain = interpreter._rule

        def rule(node):
            return (
                (lambda *operands: self._launch(node, operands, threads, at_end)) if node.prim is FUSED else plain(node)
            )

        with mock.patch.object(interpreter, "_rule", rule):
            return interpreter.interpret(self.graph, arrays)

    def _launch(self, node, operands, threads, at_end):
        sizes, given = interpreter._sizes.get(), dict(zip(node.operands, operands, strict=True))
        stored = {value: fenced(array.transpose(memory_order(value)), at_end) for value, array in given.items()}
        overwritten = {
            value: node.operands[number]
            for value, number in zip(node.results, node.attrs.get("in_place", ()), strict=False)
            if number is not None
        }
        for value in node.results:
            shape = resolved(value.shape, sizes)
            shape = [shape[axis] for axis in memory_order(value)]
            if value in overwritten:
                stored[value] = np.ndarray(shape, value.dtype, stored[overwritten[value]].reshape(-1).view(np.uint8))
            else:
                stored[value] = _poisoned(shape, value.dtype, at_end)
        fault = np.zeros(3, np.int64)
        for kernel, buffers in self.kernels[node]:
            passed = [fault, *map(stored.get, buffers), np.array(resolved(tuple(kernel.sizes), sizes), np.int64)]
            args = np.array([each.ctypes.data for each in passed], np.int64)
            args[1:-1] += np.array(kernel.offsets, np.int64)
            workspace = _poisoned([-(-resolved(kernel.workspace, sizes) // 64) * 64], np.dtype("u1"), at_end)
            tasks, run = resolved(kernel.tasks, sizes), _Kernel(self.library.addresses[kernel.binary.symbol])
            for begin, end in reversed(list(itertools.pairwise(tasks * n // threads for n in range(threads + 1)))):
                if begin < end:
                    run(args.ctypes.data, begin, end, workspace.ctypes.data)
            if fault[0]:
                raise out_of_range(*fault[1:])
        for value in given.keys() - overwritten.values():
            before = given[value].transpose(memory_order(value))
            assert stored[value].tobytes() == before.tobytes(), "an input has changed"
        return [stored[value].transpose(np.argsort(memory_order(value))) for value in node.results]
