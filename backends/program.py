"""A compiled graph, ready to call. Nothing here needs the compiler."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError, DeviceError, ShapeError
from ..ir.frozen import FrozenGraph
from ..ir.sizes import Values, resolved, symbols_in
from ..ir.types import TensorType, sizes_given
from .buffers import HOST, Array
from .cpu.executor import launcher as cpu_launcher
from .cuda.executor import Launcher as cuda_launcher
from .sharing import as_array
from .slots import Slot
from .steps import Clock, Executable, Kernel, Launch, Target
from .varying import Varying, varies

if TYPE_CHECKING:
    from ..ir.graph import Graph

# Each gives the launcher for one Program, whose launches for different sizes share their arenas.
_LAUNCHERS: dict[str, Callable[[bool], Callable[[Executable[Any]], Launch]]] = {
    "cpu": lambda varies: partial(cpu_launcher, arenas=[], is_shared=varies),
    "cuda": lambda _: cuda_launcher,
}

Shortcut = Callable[[Sequence[Any]], list[Any] | None]


def _never(arrays: Sequence[Any]) -> None:
    """The Shortcut of a program that has none."""


class Model(NamedTuple):
    """What a Program computes, on any target.

    graph    as it was traced. Its inputs are the arguments, then the slots; its outputs are the results, then the
             new values of the slots in `updates`
    slots    the Parameters and other arrays that it reads beside its arguments
    single   whether a call returns one array, rather than a tuple
    """

    graph: FrozenGraph
    slots: Sequence[Slot]
    updates: Sequence[Slot]
    single: bool


class Program:
    """NumPy arrays in, a NumPy array or a tuple of them out. If an input is on a GPU, results stay where they are made.

    graph    the optimized graph
    kernels  what a call launches, in order
    target   the name of the back end that runs it
    memory   the device that it runs on
    """

    model: Model
    executable: Executable[Any]

    def __init__(self, target: Target) -> None:
        self.target, self.arch, self.memory = target.name, target.arch, target.memory
        self._binding: tuple[object, tuple[Array, ...]] = (None, ())
        self.again: Shortcut = _never  # see `_shortcut`
        self._placed: dict[int, tuple[np.ndarray, Array]] = {}
        self.lock = threading.RLock()  # held while the slots are bound, updated or saved

    @staticmethod
    def of(model: Model, executable: Executable[Any]) -> Program:
        program = Program(executable.target)
        program.model, program.executable = model, executable
        return program

    @cached_property
    def graph(self) -> Graph:
        return self.executable.graph.thaw()

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(action for action, _ in self.executable.steps if isinstance(action, Kernel))

    @cached_property
    def inputs(self) -> dict[str, TensorType]:
        """The name and the type of each argument."""
        inputs = self.executable.inputs
        return dict(inputs[: len(inputs) - len(self.model.slots)])

    @property
    def outputs(self) -> tuple[TensorType, ...]:
        outputs = self.executable.outputs
        return tuple(outputs[: len(outputs) - len(self.model.updates)])

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}: {type}" for name, type in self.inputs.items())
        return f"<Program({arguments}) of {len(self.kernels)} {self.target} kernels on {self.memory}>"

    def _repr_svg_(self) -> str:
        return self.graph._repr_svg_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.cellc` file, with the Parameters' present values. `cellc.load` reads it."""
        from .saving import save

        if os.fspath(path).lower().endswith((".mindir", ".onnx")):
            raise ArgumentError(
                f"A Program is saved as a .cellc file, not as {path}.", "mindspore.export writes those."
            )
        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from .saving import from_bytes, to_bytes

        return from_bytes, (to_bytes(self), getattr(self.memory, "number", 0))

    def __call__(self, *arrays: Any) -> Any:
        is_ready = [each for each in arrays if type(each) is np.ndarray and each.flags.carray]
        if len(is_ready) < len(arrays) or (results := self.again(arrays)) is None:
            results = self.run(ready := self.check(arrays))
            if self.target != "cpu" and all(isinstance(array, np.ndarray) for array in ready):
                results = list(map(np.asarray, results))
        return results[0] if self.model.single else tuple(results)

    def _shortcut(self, seen: object, bound: tuple[Array, ...]) -> Shortcut:
        """`run` for the usual call, in the least Python: NumPy arrays of exactly the right types, and no slot changed.

        For any other call it returns None. The arrays must be contiguous and aligned.
        """
        if self.memory is not HOST or self.model.updates or self._varying:
            return _never
        types, allocators, launch = [*map(tuple, self.inputs.values())], self._allocators, self._launch

        def run(arrays: Sequence[Any]) -> list[Any] | None:
            if seen is not Slot.latest_change or len(arrays) != len(types):
                return None
            for number, array in enumerate(arrays):
                if type(array) is not np.ndarray or (array.dtype, array.shape) != types[number]:
                    return None
            outputs = [*map(call, allocators)]
            launch((*arrays, *outputs), bound, None)
            return outputs

        return run

    def check(self, arrays: Sequence[Any]) -> list[Array]:
        """The arguments, as `run` needs them."""
        if len(arrays) != len(self.inputs):
            wanted = ", ".join(f"{name}: {type}" for name, type in self.inputs.items())
            raise ArgumentTypeError(f"The program needs one array for each input ({wanted}), but got {len(arrays)}.")
        ready = list(map(as_array, arrays))
        sizes = sizes_given([*self.inputs.values()], [array.shape for array in ready]) if self._varying else {}
        for (name, expected), array in zip(self.inputs.items(), ready, strict=True):
            _check_type(name, expected, array, sizes)
        return ready

    def run(self, arrays: Iterable[Array], clock: Clock = None) -> list[Array]:
        """The call itself, for contiguous arrays that are known to have the right types. See `Launch` for the clock."""
        if not self.model.updates:
            return self._run(arrays, clock)
        with self.lock:  # or one thread's update would undo another's
            outputs = self._run(arrays, clock)
            for slot in reversed(self.model.updates):
                slot.write(outputs.pop())
        return outputs

    def _run(self, arrays: Iterable[Array], clock: Clock) -> list[Array]:
        seen, bound = self._binding
        if seen is not Slot.latest_change:
            bound = self._bind()
        if varying := self._varying:
            return varying.run(list(map(self.memory.put, arrays)), bound, clock)
        outputs = [*map(call, self._allocators)]
        self._launch((*map(self.memory.put, arrays), *outputs), bound, clock)
        return outputs

    @cached_property
    def _varying(self) -> Varying | None:
        return Varying(self.executable, _LAUNCHERS[self.target](True)) if varies(self.executable) else None

    @cached_property
    def _allocators(self) -> list[Callable[[], Array]]:
        return list(map(self.memory.allocator, self.executable.outputs))

    @cached_property
    def _launch(self) -> Launch:
        return _LAUNCHERS[self.target](False)(self.executable)

    @cached_property
    def _obstacle(self) -> str:
        return self.executable.target.obstacle()

    def _bind(self) -> tuple[Array, ...]:
        with self.lock:
            seen, slots = Slot.latest_change, self.model.slots
            if self._obstacle:
                raise DeviceError(f"This program cannot run here: {self._obstacle}.", "Compile it without `arch`.")
            for (name, expected), slot in zip(self.executable.inputs[len(self.inputs) :], slots, strict=True):
                _check_type(name, expected, slot.array, {})
            sources = self.executable.lasting([slot.array for slot in slots])
            self._placed = placed = {
                id(each): self._placed.get(id(each)) or (each, self.memory.put(each))
                for each in sources
                if not isinstance(each, int)
            }
            bound = tuple(
                slots[each].read(self.memory) if isinstance(each, int) else placed[id(each)][1] for each in sources
            )
            self._binding, self.again = (seen, bound), self._shortcut(seen, bound)
        return bound


def _has_empty_symbol(type: TensorType, sizes: Values) -> bool:
    return any(sizes.get(name) == 0 for name in symbols_in(type))


def _check_type(name: str, expected: TensorType, array: Array, sizes: Values) -> None:
    if array.dtype != expected.dtype:
        raise ArgumentTypeError(f"The program was compiled for {name}: {expected}, but got the dtype {array.dtype}.")
    if array.shape != (resolved(expected.shape, sizes) if sizes else expected.shape) or (
        sizes and _has_empty_symbol(expected, sizes)
    ):
        found = TensorType(array.dtype, array.shape)
        given = " and ".join(f"{each} is {sizes[each]}" for each in sorted(symbols_in(expected) & sizes.keys()))
        hint = f"Here {given}. A symbol has one value in a call, of 1 or more." * bool(given)
        raise ShapeError(f"The program was compiled for {name}: {expected}, but got {found}.", hint)
