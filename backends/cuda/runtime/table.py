"""An Executable's launches, laid out once for all sizes and all addresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ....ir.sizes import Values, resolver
from ....ir.types import U64
from ...runtime.executable import Executable, Kernel, Place
from ...runtime.words import SizeWords
from .binaries import Binary
from .cublas import Gemm
from .device import Device

# Each kernel that checks indices has a record after the arena: the low and the high half of a bad index, then those
# of its axis's size. Above each half stands a rank, which is higher for an earlier place and never 0.
FAULT_BYTES = 32
ZERO, ARENA, FAULTS = range(-3, 0)  # the last of a call's addresses, after those of its arrays


@dataclass(frozen=True, repr=False)
class CudaKernel(Kernel):
    """`spills` and `shared_bytes` are in bytes. One with a `gemm` calls cuBLAS, and any code of its own is a fallback.

    Its arguments are its buffers, then a fault record if it `checks` indices, then its `numbers` and its `sizes`.
    """

    binary: Binary = Binary("", "", b"", 0, 0)  # noqa: RUF009  (it is frozen)
    gemm: Gemm | None = None
    numbers: Sequence[int] = ()
    checks: bool = False
    blocks: int = 0
    threads: int = 0
    shared_bytes: int = 0

    llvm = property(lambda self: self.binary.llvm)
    ptx = assembly = property(lambda self: self.binary.ptx)
    cubin = property(lambda self: self.binary.cubin)
    registers = property(lambda self: self.binary.registers)
    spills = property(lambda self: self.binary.spills)

    def __str__(self) -> str:
        shape = f"{self.blocks} x {self.threads} threads, {self.shared_bytes} bytes shared"
        if not self.blocks:
            return self.name
        return f"{self.name}: {shape}, {self.registers} registers, {self.spills} bytes spilled"


class Filled(NamedTuple):
    """A Table for one Sizing. The last three go by step.

    offsets  what each argument adds to its address
    actions  with numbers as their sizes. A kernel's is its Gemm if cuBLAS runs it, and otherwise None
    places   with numbers too, for the steps that need more than their arguments
    """

    offsets: np.ndarray
    blocks: list[int]
    actions: Sequence[Any]
    places: Sequence[Sequence[Place]]


class Table:
    """Each argument of each step is one of a call's addresses plus an offset. New sizes take a few calls of NumPy.

    Whoever writes `arguments` holds the device's lock. The driver copies them as a kernel is launched.
    """

    def __init__(self, executable: Executable[CudaKernel], passed: int) -> None:
        self.steps, self.passed, device = executable.steps, passed, cast(Device, executable.target.memory)
        self.checking: list[CudaKernel] = []
        self.starts: list[int] = []  # of each step's arguments
        self.functions: list[int | None] = []
        sources, offsets, blocks, actions, kept = [], [], [], [], []
        for action, places in self.steps:
            self.starts.append(len(sources))
            sources += map(self.position, places)
            offsets += [place.offset for place in places]
            is_kernel, function = isinstance(action, CudaKernel), None
            if isinstance(action, CudaKernel):
                if action.checks:
                    sources.append(FAULTS)
                    offsets.append(FAULT_BYTES * len(self.checking))
                    self.checking.append(action)
                sources += [ZERO] * (len(action.numbers) + len(action.sizes))
                offsets += [*((bits + 2**63) % 2**64 - 2**63 for bits in action.numbers), *action.sizes]
                gemm = action.gemm if action.gemm and device.cublas_library else None
                if action.blocks and not gemm:
                    function = device.function(action.binary)
                blocks.append(action.blocks)
                actions.append(gemm)
            else:
                blocks.append(0)
                actions.append(action)
            self.functions.append(function)
            kept.append(places if not is_kernel or any(place.moves for place in places) else ())
        self.calls_cublas = any(isinstance(action, Gemm) for action in actions)
        self.sources = np.array(sources, np.intp)
        self.arguments = np.zeros(len(sources), U64)
        self.pointers = self.arguments.ctypes.data + 8 * np.arange(len(sources), dtype=U64)
        self._words, self._rest = SizeWords([*offsets, *blocks]), resolver((actions, kept))

    def position(self, place: Place) -> int:
        """Among a call's addresses: those of the arrays that it passes, of the persistent ones, and three more."""
        if place.persistent:
            return self.passed + place.number
        return place.number - 1 if place.number else ARENA

    def fill(self, values: Values) -> Filled:
        words, count = self._words(values), len(self.sources)
        return Filled(words[:count].view(U64), words[count:].tolist(), *self._rest(values))
