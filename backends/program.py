"""A compiled graph, ready to call. Nothing here needs the compiler."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError, DeviceError
from ..ir.sizes import without_zero
from ..ir.types import TensorType
from .formats import program_file
from .runtime.arguments import Checker
from .runtime.buffers import HOST, Array, is_writable, overlap
from .runtime.device_arrays import Accelerator, DeviceArray
from .runtime.dlpack import as_array, is_on_gpu
from .runtime.executable import Clock, Executable, Kernel, Model, Packer, Place, Target
from .runtime.locks import interrupt_deferred
from .runtime.random import drawing
from .runtime.recipes import Preparation
from .runtime.runners import FixedRunner, runner_for
from .runtime.signature import Signature
from .runtime.slots import SharedSlot, Slot
from .runtime.state import State
from .runtime.turns import Access, in_turn
from .runtime.undo import Save, UndoLog
from .targets import executor_for

if TYPE_CHECKING:
    from ..ir.graph import Graph


_Copies = Sequence[tuple[Array, Array]]
"""Arrays that a call must write to, each with the copy that its kernels get instead."""


class _Setup(NamedTuple):
    """What a Program works out once, before its first call.

    state        see `Model.state`
    exact_types  the arguments' dtypes and shapes, if `run_if_exact` can serve the program
    draws        whether it has a random stream
    logged       where the state lies that it writes to while it may yet fail
    """

    runner: Any
    state: list[Slot]
    access: Access
    exact_types: list[tuple[Any, ...]] | None
    draws: bool
    logged: frozenset[Place]


class _Binding(NamedTuple):
    """All that a call needs beside its arguments. It holds for as long as `Slot.latest_change` is `seen`.

    fetched   the slots that each call reads anew, by their places in `persistent`
    updated   the ids of what owns the memory of the slots that it updates
    is_plain  whether a call can launch at once: it has nothing to fetch, and nobody updates its slots
    """

    seen: object
    persistent: tuple[Array, ...]
    fetched: dict[int, Slot]
    updated: frozenset[int]
    is_plain: bool


class Program:
    """NumPy arrays in and out, nested as the function has them. If an input is on a GPU, results stay there.

    graph    the optimized graph
    kernels  what a call launches, in order
    target   the name of the back end that runs it
    memory   the device that it runs on
    state    what `reset` and `clone` act on. It is empty for the Programs that cellc makes for its own use

    `loader` makes it picklable, since reading one back may mean compiling it again.
    """

    model: Model
    executable: Executable[Any]
    state = State()

    def __init__(self, target: Target) -> None:
        self.target, self.arch, self.memory = target.name, target.arch, target.memory
        self.lock = threading.RLock()  # held while it is set up or bound
        self._setup: _Setup | None = None
        self._binding = _Binding(None, (), {}, frozenset(), False)
        self.preparation: Preparation | None = None  # its constants and packed weights
        self._runners: list[Any] = []  # the loaded machine code, once this Program or a clone has been set up
        self._graph: Graph | None = None
        self._inputs: dict[str, TensorType] | None = None
        self._checker: Checker | None = None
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
        return displayable(self._graph, len(self.inputs))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(action for action, _ in self.executable.steps if isinstance(action, Kernel))

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The name and the type of each array among the arguments. A nested one has its path, such as "past.0.1"."""
        if self._inputs is None:
            inputs = self.executable.inputs
            self._inputs = dict(without_zero(inputs[: len(inputs) - len(self.model.state)]))
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorType, ...]:
        return without_zero(tuple(self.executable.outputs))

    @property
    def signature(self) -> Signature:
        return self.model.signature

    def __repr__(self) -> str:
        return f"<Program({self._arguments()}) of {len(self.kernels)} {self.target} kernels on {self.memory}>"

    def _arguments(self) -> str:
        return ", ".join(f"{name}: {type}" for name, type in self.inputs.items())

    def _repr_svg_(self) -> str:
        from ..ir.drawing.svg import to_svg

        return to_svg(self.graph, len(self.inputs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.cellc` file, with the Parameters' present values. `cellc.load` reads it.

        A path that ends in `.o` gets an object file for C instead, with a header beside it.
        """
        save(path, {program_file.ONLY_ENTRY: self})

    def reset(self) -> None:
        """Give all that calls update the values that it had when the Program was compiled or loaded."""
        self.state.reset()

    def clone(self) -> Program:
        """Returns a Program with its own copy of the present state. It shares the weights and the machine code."""
        return self.with_state(*self.state.clone())

    def with_state(self, state: State, replacements: Mapping[int, Slot]) -> Program:
        """Returns the same Program with other slots in the places of some, which are given by their identities."""
        program = Program.of(self.model.with_slots(replacements), self.executable, self._graph)
        program.state, program._runners, program.preparation = state, self._runners, self.preparation
        return program

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        signature = self.model.signature
        is_flat = signature.is_flat and not keywords and len(args) == signature.counts[0]
        arrays = args if is_flat else signature.flatten(args, keywords)
        is_ready = [each for each in arrays if type(each) is np.ndarray and each.flags.carray]
        if len(is_ready) < len(arrays) or (results := self.run_if_exact(arrays)) is None:
            ready = self.check(arrays)
            results = self._run_writing(arrays, ready) if self.model.written else self.run(ready)
            if self.target != "cpu" and all(isinstance(array, np.ndarray) for array in ready):
                results = list(map(np.asarray, results))
        return signature.unflatten(results)

    def _run_writing(self, given: Sequence[Any], ready: list[Array]) -> list[Array]:
        """`check` may have made a contiguous copy of an argument that the program writes into."""
        names, others = list(self.inputs), [*given, *(slot.array for slot in self.model.state if not slot.is_computed)]
        for number in self.model.written:
            _check_target(names[number], given[number], [*others[:number], *others[number + 1 :]])
        copied = [n for n in self.model.written if isinstance(given[n], np.ndarray) and not given[n].flags.carray]
        return self.run(ready, copies=[(given[number], ready[number]) for number in copied])

    def run_if_exact(self, arrays: Sequence[Any]) -> list[Any] | None:
        """`run` for the usual call, in the least Python: NumPy arrays of exactly the right types, and no slot changed.

        For any other call it returns None. The arrays must be contiguous and aligned.
        """
        seen, persistent, _, _, is_plain = self._binding
        if seen is not Slot.latest_change or (setup := self._setup) is None:
            return None
        if (types := setup.exact_types) is None or len(arrays) != len(types):
            return None
        for number, array in enumerate(arrays):
            if type(array) is not np.ndarray or (array.dtype, array.shape) != types[number]:
                return None
        if not is_plain:
            return self.run(arrays)
        outputs = [*map(call, setup.runner.allocators)]
        setup.runner.launch((*arrays, *outputs), persistent, None)
        if seen is not Slot.latest_change and any(slot.is_updated for slot in setup.state):
            return None  # another thread has begun to update them meanwhile
        return outputs

    def check(self, arrays: Sequence[Any]) -> list[Array]:
        """The arguments, as `run` needs them, given a value for each of `inputs`."""
        if len(arrays) != len(self.inputs):
            message = f"The program needs one array for each input ({self._arguments()}), but got {len(arrays)}."
            raise ArgumentTypeError(message)
        if self._checker is None:
            self._checker = Checker(dict(self.executable.inputs[: len(self.inputs)]))
        return self._checker(arrays)

    def run(self, arrays: Iterable[Array], clock: Clock = None, copies: _Copies = ()) -> list[Array]:
        """The call itself, for contiguous arrays that are known to have the right types. See `Launch` for the clock."""
        setup = self._setup or self._set_up()
        if self.memory is not HOST:
            with cast(Accelerator, self.memory), drawing():  # the device is made current once, for all that follows
                return in_turn(setup.access, self._run, setup, [*arrays], clock, copies)
        if setup.draws:
            with drawing():
                return in_turn(setup.access, self._run, setup, [*arrays], clock, copies)
        return in_turn(setup.access, self._run, setup, [*arrays], clock, copies)

    def _run(self, setup: _Setup, arrays: list[Array], clock: Clock, copies: _Copies) -> list[Array]:
        """It writes all of the state, or none."""
        model, memory = self.model, self.memory
        for slot in model.updates:
            array = slot.writable()
            if isinstance(slot, SharedSlot):
                _check_writable("a tensor that it has captured", array)
                arrays = [each.copy() if overlap(each, array) else each for each in arrays]
        binding = self._binding
        if binding.seen is not Slot.latest_change:
            binding = self._bind(setup)
        placed, persistent = [*map(memory.put, arrays)], binding.persistent
        if binding.updated:  # an argument keeps its values, even if it is a slot's own array
            placed = [each.copy() if _owner(each) in binding.updated else each for each in placed]
        for number in model.written:
            _check_writable(list(self.inputs)[number], arrays[number])
            if placed[number] is not arrays[number]:
                copies = [(arrays[number], placed[number]), *copies]
        if binding.fetched:
            persistent = list(persistent)
            for number, slot in binding.fetched.items():
                persistent[number] = slot.read(memory)
                if slot.identity in setup.access.writes and persistent[number] is not slot.array:
                    copies = [(slot.array, persistent[number]), *copies]
            persistent = tuple(persistent)
        if setup.logged or copies:
            return _run_atomically(setup, placed, persistent, clock, copies)
        return setup.runner.run(placed, persistent, clock)

    def _set_up(self) -> _Setup:
        executable, model = self.executable, self.model  # before the lock: a subclass may compile only now
        with self.lock:
            if self._setup:
                return self._setup
            if obstacle := executable.target.obstacle():
                raise DeviceError(f"This program cannot run here: {obstacle}.", "Compile it without `arch`.")
            if not self._runners:
                self._runners.append(runner_for(executable, executor_for))
            runner, state, types = self._runners[0], model.state, None
            if isinstance(runner, FixedRunner) and self.memory is HOST and not model.written:
                types = [*map(tuple, self.inputs.values())]
            for slot in model.updates:
                if not slot.is_updated and not slot.volatile:
                    slot.is_updated, Slot.latest_change = True, object()
            access = Access(_identities(state), _identities(model.updates))
            logged = frozenset(places[0] for action, places in executable.steps if isinstance(action, Save))
            self._setup = _Setup(runner, state, access, types, any(slot.volatile for slot in state), logged)
            return self._setup

    def _bind(self, setup: _Setup) -> _Binding:
        executable, state, memory = self.executable, setup.state, self.memory
        with self.lock:
            seen = Slot.latest_change
            executable.check_state(state)
            recipe = executable.persistent
            self.preparation = preparation = recipe.preparation_for(state, self.preparation)
            packed = {number for packer in executable.packers for number in _pack(packer, state, preparation)}
            recipe.compute(state, preparation, [number for number in recipe.outputs if number not in packed])
            slots = {number: state[each] for number, each in enumerate(recipe.outputs) if each < len(state)}
            persistent = tuple(
                slots[number].read(memory) if number in slots else preparation.values[each].on(memory)
                for number, each in enumerate(recipe.outputs)
            )
            fetched = {n: slot for n, slot in slots.items() if slot.volatile or persistent[n] is not slot.array}
            updated = frozenset(
                _owner(slot.array) for slot in self.model.updates if not (slot.volatile or isinstance(slot, SharedSlot))
            )
            is_plain = not fetched and not any(slot.is_updated for slot in (*_with_sources(state), *self.model.updates))
            if any(slot.may_change_unseen for slot in state):
                seen = None
            self._binding = _Binding(seen, persistent, fetched, updated, is_plain)
            return self._binding


SAVERS: dict[str, Any] = {}  # by suffix. `loader` adds those that may have to compile again


def save(path: str | os.PathLike[str], entries: Mapping[str, Program]) -> None:
    if os.fspath(path).lower().endswith((".mindir", ".onnx")):
        raise ArgumentError(f"A Program is saved as a .cellc file, not as {path}.", "mindspore.export writes those.")
    check_entries(entries)
    SAVERS.get(os.path.splitext(path)[1].lower(), program_file.save)(path, entries)


def check_entries(entries: Mapping[str, Program]) -> None:
    """In a file or a clone, a narrow weight would no longer follow the Parameter that it is made from."""
    updaters = {slot.identity: name for name, program in entries.items() for slot in program.model.updates}
    for name, program in entries.items():
        sources = {source.identity for slot in program.model.slots for source in slot.sources}
        if updated := sources & updaters.keys():
            message = f"The entry {name!r} has narrow weights, but {updaters[min(updated)]!r} updates one of them."
            raise ArgumentError(message, "Compile it without `weights`, or keep the Programs apart.")


def _pack(packer: Packer, slots: Sequence[Slot], preparation: Preparation) -> list[int]:
    """Computes those of its values that are missing, and returns the numbers of all. No slot moves for that."""
    executable, memory = packer.executable, packer.executable.target.memory
    for number, sources in packer.jobs:
        if not (prepared := preparation.values[number]).serves(memory):
            program = Program.of(Model(executable.graph, [], [], Signature({}, None)), executable)
            prepared.keep(memory, *program.run([slots[each].values() for each in sources]))
    return [number for number, _ in packer.jobs]


def _run_atomically(
    setup: _Setup, arrays: list[Array], persistent: tuple[Array, ...], clock: Clock, copies: _Copies
) -> list[Array]:
    """Whatever stops the call, Ctrl-C included, it is undone up to its commit and completed after that."""
    log = UndoLog({at: persistent[at.number] if at.persistent else arrays[at.number - 1] for at in setup.logged})
    try:
        results = setup.runner.run(arrays, persistent, clock, log)
        log.commit()
        _copy_back(copies)
    except BaseException:
        with interrupt_deferred():
            if not log.roll_back():
                _copy_back(copies)
        raise
    return results


def _copy_back(copies: _Copies) -> None:
    for target, source in copies:
        target[...] = source


def _identities(slots: Iterable[Slot]) -> frozenset[int]:
    return frozenset(slot.identity for slot in _with_sources(slots) if not slot.volatile)


def _with_sources(slots: Iterable[Slot]) -> list[Slot]:
    return [each for slot in slots for each in (slot, *slot.sources)]


def _owner(array: Array) -> int:
    """The same for an array and its views."""
    if isinstance(array, np.ndarray):
        return id(array if array.base is None else array.base)
    return _owner(array.owner) if isinstance(array.owner, DeviceArray) else id(array)


def _renew_locks() -> None:
    """The threads that held them are not in a forked child."""
    for program in _programs:
        program.lock = threading.RLock()


_programs: weakref.WeakSet[Program] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_locks)


def _check_writable(name: str, target: Array) -> None:
    if not is_writable(target):
        raise ArgumentError(f"The program writes into {name}, but that array is read-only.", "Pass a copy.")


def _check_target(name: str, target: Any, others: Sequence[Any]) -> None:
    if not isinstance(target, np.ndarray) and not is_on_gpu(target):
        kind = type(target).__name__
        raise ArgumentTypeError(f"The program writes into {name}, so it needs an array there, but got a {kind}.")
    _check_writable(name, target if isinstance(target, np.ndarray) else as_array(target))
    if any(_share_memory(target, other) for other in others):
        message = f"The program writes into {name}, but that array shares memory with another of its inputs."
        raise ArgumentError(message, "Pass a copy.")


def _share_memory(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.shares_memory(a, b)
    return overlap(as_array(a), as_array(b))
