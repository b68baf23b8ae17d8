"""A compiled graph, ready to call. Nothing here needs the compiler."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError, DeviceError, ShapeError
from ..ir.sizes import Values, resolved, symbols_in
from ..ir.types import TensorType, sizes_given
from .formats import program_file
from .runtime.buffers import HOST, Array, overlap
from .runtime.dlpack import as_array, is_on_gpu
from .runtime.executable import Clock, Executable, Kernel, Model, Target
from .runtime.random import drawing
from .runtime.runners import Fixed, runner_for
from .runtime.slots import SharedSlot, Slot, write_all
from .targets import executor_for

if TYPE_CHECKING:
    from ..ir.graph import Graph


class _Binding(NamedTuple):
    """All that a call needs beside its arguments. It holds for as long as `Slot.latest_change` is `seen`.

    exact_types  the arguments' dtypes and shapes, if `run_if_exact` can serve the program
    """

    seen: object
    runner: Any
    persistent: tuple[Array, ...]
    exact_types: list[tuple[Any, ...]] | None


class Program:
    """NumPy arrays in, a NumPy array or a tuple of them out. If an input is on a GPU, results stay where they are made.

    graph    the optimized graph
    kernels  what a call launches, in order
    target   the name of the back end that runs it
    memory   the device that it runs on

    `loader` makes it picklable, since reading one back may mean compiling it again.
    """

    model: Model
    executable: Executable[Any]

    def __init__(self, target: Target) -> None:
        self.target, self.arch, self.memory = target.name, target.arch, target.memory
        self.lock = threading.RLock()  # held while the slots are bound, updated or saved
        self._binding = _Binding(None, None, (), None)
        self._placed: dict[int, tuple[np.ndarray, Array]] = {}  # constants and packed weights, here and in `memory`
        self._graph: Graph | None = None
        self._inputs: dict[str, TensorType] | None = None
        _programs.add(self)

    @staticmethod
    def of(model: Model, executable: Executable[Any], graph: Graph | None = None) -> Program:
        """`graph` is the optimized one, if it is at hand. Its origins have whole paths, unlike those of the text."""
        program = Program(executable.target)
        program.model, program.executable, program._graph = model, executable, graph
        return program

    # Python 3.11's `cached_property` holds one lock for all instances, which can deadlock with `lock` or in a fork.
    @property
    def graph(self) -> Graph:
        from ..ir.drawing.svg import displayable  # these need networkx, which a saved program does without
        from ..ir.parser import thaw

        if self._graph is None:
            self._graph = thaw(self.executable.graph)
        return displayable(self._graph)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(action for action, _ in self.executable.steps if isinstance(action, Kernel))

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The name and the type of each argument."""
        if self._inputs is None:
            inputs = self.executable.inputs
            self._inputs = dict(inputs[: len(inputs) - len(self.model.slots)])
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorType, ...]:
        outputs = self.executable.outputs
        return tuple(outputs[: len(outputs) - len(self.model.written) - len(self.model.updates)])

    def __repr__(self) -> str:
        return f"<Program({self._arguments()}) of {len(self.kernels)} {self.target} kernels on {self.memory}>"

    def _arguments(self) -> str:
        return ", ".join(f"{name}: {type}" for name, type in self.inputs.items())

    def _repr_svg_(self) -> str:
        from ..ir.drawing.svg import to_svg

        return to_svg(self.graph)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.cellc` file, with the Parameters' present values. `cellc.load` reads it."""
        if os.fspath(path).lower().endswith((".mindir", ".onnx")):
            raise ArgumentError(
                f"A Program is saved as a .cellc file, not as {path}.", "mindspore.export writes those."
            )
        program_file.save(path, self.model, self.executable, self.snapshot())

    def __call__(self, *arrays: Any) -> Any:
        is_ready = [each for each in arrays if type(each) is np.ndarray and each.flags.carray]
        if len(is_ready) < len(arrays) or (results := self.run_if_exact(arrays)) is None:
            ready = self.check(arrays)
            results = self._run_on_copies(arrays, ready) if self.model.written else self.run(ready)
            if self.target != "cpu" and all(isinstance(array, np.ndarray) for array in ready):
                results = list(map(np.asarray, results))
        return results[0] if self.model.single else tuple(results)

    def _run_on_copies(self, given: Sequence[Any], ready: list[Array]) -> list[Array]:
        """`run`, where `check` may have made a contiguous copy of an argument that the program writes into."""
        names, others = list(self.inputs), [*given, *(slot.array for slot in self.model.slots)]
        for number in self.model.written:
            _check_writable(names[number], given[number], [*others[:number], *others[number + 1 :]])
        results = self.run(ready)
        for number in self.model.written:
            if isinstance(given[number], np.ndarray) and not np.may_share_memory(given[number], ready[number]):
                given[number][...] = ready[number]
        return results

    def run_if_exact(self, arrays: Sequence[Any]) -> list[Any] | None:
        """`run` for the usual call, in the least Python: NumPy arrays of exactly the right types, and no slot changed.

        For any other call it returns None. The arrays must be contiguous and aligned.
        """
        seen, runner, persistent, types = self._binding
        if seen is not Slot.latest_change or types is None or len(arrays) != len(types):
            return None
        for number, array in enumerate(arrays):
            if type(array) is not np.ndarray or (array.dtype, array.shape) != types[number]:
                return None
        outputs = [*map(call, runner.allocators)]
        runner.launch((*arrays, *outputs), persistent, None)
        return outputs

    def check(self, arrays: Sequence[Any]) -> list[Array]:
        """The arguments, as `run` needs them."""
        inputs = self.inputs
        if len(arrays) != len(inputs):
            message = f"The program needs one array for each input ({self._arguments()}), but got {len(arrays)}."
            raise ArgumentTypeError(message)
        ready = list(map(as_array, arrays))
        sizes = sizes_given([*inputs.values()], [array.shape for array in ready])
        for (name, expected), array in zip(inputs.items(), ready, strict=True):
            _check_type(name, expected, array, sizes)
        return ready

    def run(self, arrays: Iterable[Array], clock: Clock = None) -> list[Array]:
        """The call itself, for contiguous arrays that are known to have the right types. See `Launch` for the clock."""
        if not self.model.updates and not self.model.written:
            return self._run(arrays, clock)
        if self._binding.runner is None:
            self._bind()  # which may compile, and must not do so under the lock
        with self.lock, drawing():  # or one thread's update would undo another's
            arrays = list(arrays)
            targets = [*(SharedSlot(arrays[number]) for number in self.model.written), *self.model.updates]
            write_all(targets, outputs := self._run(arrays, clock))
        return outputs

    def _run(self, arrays: Iterable[Array], clock: Clock) -> list[Array]:
        binding = self._binding
        if binding.seen is not Slot.latest_change:
            binding = self._bind()
        return binding.runner.run([*map(self.memory.put, arrays)], binding.persistent, clock)

    def snapshot(self) -> tuple[dict[int, Array], Sequence[int | np.ndarray]]:
        """The present value of each slot, by its identity, and what `Executable.persistent` gives for those values."""
        model, executable = self.model, self.executable
        with self.lock:
            arrays = {slot.identity: slot.share() for slot in (*model.slots, *model.updates)}
            return arrays, executable.persistent(model.slots)

    def _bind(self) -> _Binding:
        executable, slots = self.executable, self.model.slots  # before the lock: a subclass may compile only now
        with self.lock:
            seen, runner, types = Slot.latest_change, self._binding.runner, self._binding.exact_types
            if runner is None:
                if obstacle := executable.target.obstacle():
                    raise DeviceError(f"This program cannot run here: {obstacle}.", "Compile it without `arch`.")
                runner = runner_for(executable, executor_for)
                if isinstance(runner, Fixed) and self.memory is HOST and not (self.model.updates or self.model.written):
                    types = [*map(tuple, self.inputs.values())]
            for (name, expected), slot in zip(executable.inputs[len(self.inputs) :], slots, strict=True):
                _check_type(name, expected, slot.array, {})
            sources = executable.persistent(slots)
            self._placed = placed = {
                id(each): self._placed.get(id(each)) or (each, self.memory.put(each))
                for each in sources
                if not isinstance(each, int)
            }
            persistent = tuple(
                slots[each].read(self.memory) if isinstance(each, int) else placed[id(each)][1] for each in sources
            )
            if any(slot.may_change_unseen for slot in slots):
                seen = None
            self._binding = _Binding(seen, runner, persistent, types)
            return self._binding


def _renew_locks() -> None:
    """The threads that held them are not in a forked child."""
    for program in _programs:
        program.lock = threading.RLock()


_programs: weakref.WeakSet[Program] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_locks)


def _check_writable(name: str, target: Any, others: Sequence[Any]) -> None:
    if not isinstance(target, np.ndarray) and not is_on_gpu(target):
        kind = type(target).__name__
        raise ArgumentTypeError(f"The program writes into {name}, so it needs an array there, but got a {kind}.")
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise ArgumentError(f"The program writes into {name}, but that array is read-only.", "Pass a copy.")
    if any(_share_memory(target, other) for other in others):
        message = f"The program writes into {name}, but that array shares memory with another of its inputs."
        raise ArgumentError(message, "Pass a copy.")


def _share_memory(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.shares_memory(a, b)
    return overlap(as_array(a), as_array(b))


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
