"""A compiled graph, ready to call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..ir.errors import ArgumentTypeError, Origin, ShapeError
from ..ir.primitives.indexing import out_of_range
from ..ir.types import TensorType, type_of
from .buffers import aligned_bytes, allocator

if TYPE_CHECKING:
    from ..ir.graph import Graph

FAULT_BYTES = 64  # at the head of the arena, where a kernel reports a bad index


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    origin: Origin


class Slot:
    """An array that programs read on every call, such as a Parameter's. It is replaced, never written to."""

    latest_change = object()  # differs after any slot has been replaced

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def write(self, array: np.ndarray) -> None:
        self.array = array
        Slot.latest_change = object()


class SharedSlot(Slot):
    """An array that its owner may write to at any time, so nothing computed from it is kept."""

    def write(self, array: np.ndarray) -> None:
        self.array[...] = array


class Launch(Protocol):
    def __call__(self, passed: tuple[np.ndarray, ...], bound: tuple[np.ndarray, ...], /) -> int:
        """Run every kernel on (arena, *arguments, *outputs) and the arrays that outlive a call.

        Returns 0, or one more than the number of the kernel that found a bad index.
        """
        ...


@dataclass(frozen=True)
class Executable:
    """What a back end makes of a graph. `bind` turns the slots' arrays into all the arrays that outlive a call."""

    target: str
    kernels: tuple[Kernel, ...]
    launch: Launch
    bind: Callable[[Sequence[np.ndarray]], tuple[np.ndarray, ...]]
    arena_bytes: int


class Program:
    """NumPy arrays in, a NumPy array or a tuple of them out.

    graph    the optimized graph. Its inputs are the arguments, then the slots; its outputs are the results, then
             the new values of the slots in `updates`
    slots    the Parameters and other arrays that it reads beside its arguments
    kernels  what a call launches, in order
    target   the back end that runs it
    """

    def __init__(
        self, graph: Graph, executable: Executable, slots: Sequence[Slot], updates: Sequence[Slot], single: bool
    ) -> None:
        self.graph, self.kernels, self.target = graph, executable.kernels, executable.target
        self._executable, self._launch = executable, executable.launch
        self.slots, self._updates, self._single = slots, updates, single
        self._inputs: list[tuple[str, TensorType]] = [(value.node.attrs["name"], value.type) for value in graph.inputs]
        self._arguments = self._inputs[: len(self._inputs) - len(slots)]
        self._allocators = [allocator(value.type) for value in graph.outputs]
        self._arenas: list[np.ndarray] = []  # one for each thread that has been inside a call at once
        self._binding: tuple[object, tuple[np.ndarray, ...]] = (None, ())

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}: {type}" for name, type in self._arguments)
        return f"<Program({arguments}) of {len(self.kernels)} {self.target} kernels>"

    def __call__(self, *arrays: Any) -> Any:
        if len(arrays) != len(self._arguments):
            raise ArgumentTypeError(f"{self!r} needs one array for each input, but got {len(arrays)}.")
        ready = [np.asarray(array, order="C") for array in arrays]
        for (name, expected), array in zip(self._arguments, ready, strict=True):
            _check_type(name, expected, array)
        results = self.run([array if array.flags.aligned else array.copy() for array in ready])
        return results[0] if self._single else tuple(results)

    def run(self, arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
        """The call itself, for contiguous arrays that are known to have the right types."""
        seen, bound = self._binding
        if seen is not Slot.latest_change:
            bound = self._bind()
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = aligned_bytes(FAULT_BYTES + self._executable.arena_bytes)
            arena[:FAULT_BYTES] = 0
        outputs = [allocate() for allocate in self._allocators]
        if failed := self._launch((arena, *arrays, *outputs), bound):
            _, index, size = arena[:24].view(np.int64)
            raise out_of_range(index, size).at(self.kernels[failed - 1].origin)
        self._arenas.append(arena)
        for slot in reversed(self._updates):
            slot.write(outputs.pop())
        return outputs

    def _bind(self) -> tuple[np.ndarray, ...]:
        seen = Slot.latest_change
        arrays = [slot.array for slot in self.slots]
        for (name, expected), array in zip(self._inputs[len(self._arguments) :], arrays, strict=True):
            _check_type(name, expected, array)
        self._binding = seen, (bound := self._executable.bind(arrays))
        return bound


def _check_type(name: str, expected: TensorType, array: np.ndarray) -> None:
    if array.dtype != expected.dtype:
        raise ArgumentTypeError(f"The program was compiled for {name}: {expected}, but got the dtype {array.dtype}.")
    if array.shape != expected.dims:
        raise ShapeError(f"The program was compiled for {name}: {expected}, but got {type_of(array)}.")
