"""A compiled graph, ready to call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.errors import ArgumentTypeError, ShapeError
from ..ir.types import TensorType
from .buffers import Array, Memory
from .sharing import as_array
from .steps import Kernel, Launch

if TYPE_CHECKING:
    from ..ir.graph import Graph


class Slot:
    """An array that programs read on every call, such as a Parameter's. It is replaced, never written to."""

    latest_change = object()  # differs after any slot has been replaced

    def __init__(self, array: Array) -> None:
        self.array = array

    def write(self, array: Array) -> None:
        self.array = array
        Slot.latest_change = object()

    def read(self, memory: Memory) -> Array:
        """The array moves to where it is read, and stays there."""
        moved = memory.put(array := self.array)
        if self.array is array:  # another thread may have replaced it meanwhile
            self.array = moved
        return moved


class SharedSlot(Slot):
    """An array that its owner may write to at any time, so nothing computed or copied from it is kept."""

    def write(self, array: Array) -> None:
        self.array[...] = array

    def read(self, memory: Memory) -> Array:
        if (array := memory.put(self.array)) is not self.array:
            Slot.latest_change = object()  # so that the next call reads it again
        return array


@dataclass(frozen=True)
class Executable:
    """What a back end makes of a graph. `bind` makes all the arrays that outlive a call from the slots."""

    target: str
    memory: Memory
    kernels: tuple[Kernel, ...]
    launch: Launch
    bind: Callable[[Sequence[Slot]], tuple[Array, ...]]


class Program:
    """NumPy arrays in, a NumPy array or a tuple of them out. If an input is on a GPU, results stay where they are made.

    graph    the optimized graph. Its inputs are the arguments, then the slots; its outputs are the results, then
             the new values of the slots in `updates`
    slots    the Parameters and other arrays that it reads beside its arguments
    kernels  what a call launches, in order
    target   the back end that runs it
    memory   the device that it runs on
    """

    def __init__(
        self, graph: Graph, executable: Executable, slots: Sequence[Slot], updates: Sequence[Slot], single: bool
    ) -> None:
        self.graph, self.kernels, self.target = graph, executable.kernels, executable.target
        self.memory, self._executable, self._launch = executable.memory, executable, executable.launch
        self.slots, self._updates, self._single = slots, updates, single
        self._inputs: list[tuple[str, TensorType]] = [(value.node.attrs["name"], value.type) for value in graph.inputs]
        self._arguments = self._inputs[: len(self._inputs) - len(slots)]
        self._allocators = [self.memory.allocator(value.type) for value in graph.outputs]
        self._binding: tuple[object, tuple[Array, ...]] = (None, ())

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}: {type}" for name, type in self._arguments)
        return f"<Program({arguments}) of {len(self.kernels)} {self.target} kernels on {self.memory}>"

    def __call__(self, *arrays: Any) -> Any:
        if len(arrays) != len(self._arguments):
            raise ArgumentTypeError(f"{self!r} needs one array for each input, but got {len(arrays)}.")
        ready = list(map(as_array, arrays))
        for (name, expected), array in zip(self._arguments, ready, strict=True):
            _check_type(name, expected, array)
        results = self.run(ready)
        if self.target != "cpu" and all(isinstance(array, np.ndarray) for array in ready):
            results = list(map(np.asarray, results))
        return results[0] if self._single else tuple(results)

    def run(self, arrays: Iterable[Array]) -> list[Array]:
        """The call itself, for contiguous arrays that are known to have the right types."""
        seen, bound = self._binding
        if seen is not Slot.latest_change:
            bound = self._bind()
        outputs = [allocate() for allocate in self._allocators]
        self._launch((*map(self.memory.put, arrays), *outputs), bound)
        for slot in reversed(self._updates):
            slot.write(outputs.pop())
        return outputs

    def _bind(self) -> tuple[Array, ...]:
        seen = Slot.latest_change
        for (name, expected), slot in zip(self._inputs[len(self._arguments) :], self.slots, strict=True):
            _check_type(name, expected, slot.array)
        self._binding = seen, (bound := self._executable.bind(self.slots))
        return bound


def _check_type(name: str, expected: TensorType, array: Array) -> None:
    if array.dtype != expected.dtype:
        raise ArgumentTypeError(f"The program was compiled for {name}: {expected}, but got the dtype {array.dtype}.")
    if array.shape != expected.dims:
        found = TensorType(array.dtype, array.shape)
        raise ShapeError(f"The program was compiled for {name}: {expected}, but got {found}.")
