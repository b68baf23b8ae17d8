"""Runs a Python function with its tensor operations recorded as a graph.

When Python needs a value that depends on the arguments, the graph so far is compiled and run, and a new one
starts. Such a trace is right for this call only.
"""

from __future__ import annotations

import gc
import itertools
import operator
import weakref
from bisect import bisect_left, insort
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import numpy as np

from ...backends.runtime.buffers import Array
from ...backends.runtime.slots import SharedSlot, Slot
from ...ir.errors import BoundsError, Origin, ShapeError, TraceError
from ...ir.graph import INPUT, Graph, Node, Value, extract
from ...ir.interpreter import interpret
from ...ir.primitive import Primitive, recorder
from ...ir.primitives import CONST, WITH_GRADIENT
from ...ir.sizes import symbols_in
from ...ir.types import TensorType
from ...passes.transforms.autodiff import CustomVjp
from ..jit.guard_builder import GuardBuilder
from ..logs import log
from ..origins import running_operator, user_origin
from ..parameter import Parameter
from ..tensor import Tensor, along_steps, array_of, base_of, check_writable, escaped, steps_of, wrap
from ..trees import map_leaves
from ..views import Step, View, strided, with_operands, write_through
from .aliasing import Link, has_unknown_links, held_by, links_of, propagate, shared_bases
from .symbolic_sizes import Symbols
from .traced_number import plain
from .varying import Tape, Varying

MAX_NODES = 200_000  # of a graph that is to be compiled, which ends an endless loop too


class Traced(NamedTuple):
    """A graph with what a Program needs beside it. `written` has the numbers of the arguments that it writes to."""

    graph: Graph
    slots: list[Slot]
    updates: list[Slot]
    written: Sequence[int] = ()


class Restart(BaseException):
    """Gives up a trace that has had no effect yet. The call is then traced for itself alone, with nothing staged."""


class CannotStage(BaseException):
    """Ends the speculative trace of a branch or loop. It is no Exception, so that the user's handlers let it pass."""


RunPart = Callable[[Traced, list[Array]], list[Array]]
Writes = MutableMapping[int, tuple[Tensor, Tensor]]
"""By its id, each base that has been written to, with a tensor that holds its new value."""


class Subtrace:
    """A part of a trace whose writes the rest does not see. `Trace.subtrace` makes one."""

    def __init__(self, trace: Trace) -> None:
        self._graph, self._first_node, self.first_birth = trace.graph, trace.graph.now(), next(trace.births)
        self._trace = trace
        self.all_writes: Writes = {}

    def nodes(self) -> list[Node]:
        return self._graph.since(self._first_node)

    def is_outer(self, tensor: Tensor) -> bool:
        """Whether the tensor was there before."""
        return not self._trace.has_made(tensor) or self._trace.born[id(tensor)] < self.first_birth

    def writes(self) -> Writes:
        """Those that can be seen from outside."""
        return {key: write for key, write in self.all_writes.items() if self.is_outer(write[0])}


class Trace:
    """`run_part` runs the graph so far. Without it, a function that needs that is refused.

    A trace that is not `reusable` from the start is for one call: it watches nothing, and stages no control flow.
    Without a `tape`, Python's numbers are constants of the graph even if they vary.
    """

    def __init__(self, run_part: RunPart | None, reusable: bool = True, tape: Tape | None = None) -> None:
        self.tape = tape
        self.run_part, self.reusable, self.stages = run_part, reusable, reusable
        self.guard_builder = GuardBuilder(reusable)
        self.guards = self.guard_builder.guards
        self.speculating: list[Hashable] = []  # the statements whose paths are being tried out
        self.unstaged: set[Hashable] = set()  # those for which that has failed
        self.obstacle = ""  # and the last reason
        self.differentiating = self.mapping = 0  # how many calls of `grad` and of `vmap` are under way
        self.has_numbers = False  # whether there are stand-ins for Python's numbers
        self.keeps_history = False  # after a part has run, since a gradient may have to go back through it
        self.custom_vjps: dict[int, CustomVjp] = {}
        self.symbols, self.fixed_because = Symbols(self), ""
        self.scope = ""
        self.scopes: dict[int, str] = {}  # the attribute path of each Cell, by id
        self.arguments: list[Tensor] = []
        self._originals: dict[int, Tensor] = {}  # the caller's tensor for each argument, by that one's id
        self.writes: ChainMap[int, tuple[Tensor, Tensor]] = ChainMap()  # one map of `Writes` for each subtrace
        self.write_count = 0
        self.linked: list[tuple[int, weakref.ref[Tensor]]] = []  # the tensors that have links, by their births
        self.born: dict[int, int] = {}  # by id, when each tensor of the trace was made
        self.births = itertools.count()
        self.assumes_whole_windows = False  # that no `x[pos : pos + n]` is cut short by the end of x
        self.outlives_call = False  # as one of `vjp` does, which goes on when a gradient is pulled back
        self.read_by_python: dict[int, tuple[Tensor, Origin]] = {}
        self._symbolic_views: WeakSet[View] = WeakSet()
        self._origin: Origin | None = None  # for the nodes of a view that is read again
        self._begin_graph()

    def _begin_graph(self) -> None:
        self.graph = Graph()
        self.known: dict[Value, Array] = {}  # what the parts that have run gave
        self._ran_until = 0
        self._open: set[Node] = set()  # those that `is_open` has found, where its next search can stop
        self.inputs: dict[int, tuple[Tensor, Value]] = {}
        self.constants: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        # Each view's value, after the value of its base that it was taken from.
        self._views: ChainMap[View, tuple[Value, Value]] = ChainMap(WeakKeyDictionary())
        self.live: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = recorder.set(self)
        try:
            yield
        finally:
            recorder.reset(token)

    @contextmanager
    def subtrace(self, keeps_links: bool = False) -> Iterator[Subtrace]:
        """Afterwards, its writes and its links are undone. Its nodes stay, for the caller to move or remove."""
        inner, writes, views = Subtrace(self), self.writes, self._views
        self.writes, self._views = writes.new_child(inner.all_writes), views.new_child(WeakKeyDictionary())
        try:
            yield inner
        finally:
            self.writes, self._views = writes, views
            if not keeps_links:
                del self.linked[bisect_left(self.linked, inner.first_birth, key=operator.itemgetter(0)) :]

    def add_argument(
        self, tensor: Tensor, name: str, type: TensorType | None = None, original: Tensor | None = None
    ) -> Tensor:
        """It must be a stand-in, since the function may also reach the `original` in another way.

        Its `type` may have symbols.
        """
        self.inputs[id(tensor)] = tensor, self.graph.add_input(type or tensor.ir_type, name)
        self.symbols.in_use |= bool(symbols_in(type))
        self.arguments.append(tensor)
        if original is not None:
            self._originals[id(tensor)] = original
        return tensor

    def register(self, tensor: Tensor) -> None:
        """A tensor that is made inside the trace is a constant, a value of the graph or a view."""
        (self.constants if isinstance(tensor._data, Array) else self.live)[id(tensor)] = tensor
        self.born[id(tensor)] = next(self.births)

    def has_made(self, tensor: Tensor) -> bool:
        return id(tensor) in self.live or id(tensor) in self.constants

    def record(self, prim: Primitive, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Value:
        return self.record_all(prim, operands, **attrs)[0]

    def record_all(self, prim: Primitive, operands: Sequence[Value], /, **attrs: Any) -> tuple[Value, ...]:
        origin = self._origin or user_origin(running_operator.get(), self.scope)
        if self.stages and len(self.graph) >= MAX_NODES:
            hint = "A Python loop unrolls. With a Tensor as its count or its test, it becomes one node."
            raise TraceError(f"would make a graph of more than {MAX_NODES:,} nodes.", hint).at(origin)
        if self.tape and self.tape.values:  # an attribute is part of the graph
            attrs = map_leaves(lambda leaf: leaf.specialize() if isinstance(leaf, Varying) else leaf, attrs)
        append = self.symbols.append if self.symbols.in_use else self.graph.append
        return append(prim, operands, attrs, origin).results

    def placeholder(self, type: TensorType) -> Value:
        """For the input of a body that is being traced. Its maker removes it."""
        return self.graph.add(INPUT, type=type, name="state", weight=False)

    # Functionalization: a write gives its base a new value, from which views are read again.

    def take_step(self, x: Tensor, step: Step) -> tuple[Value, Step]:
        """The value that a step leads to, and the step with the IR's sizes."""
        value = with_operands([step], self.value_of)[0].read(self.value_of(x))
        return value, self.symbols.inner(step) if self.symbols.in_use else step

    def add_view(self, view: View, value: Value) -> None:
        view.origin = value.node.origin
        if self.symbols.in_use:
            self._symbolic_views.add(view)
        if id(self._current(view.base)) not in self.constants:  # whose every use is a node of its own
            self._views[view] = self.value_of(view.base), value

    def resolve_sizes(self, values: dict[str, int]) -> None:
        self.graph.resolve_sizes(values)
        for view in self._symbolic_views:
            view.resolve_sizes(values)

    def _value_of_view(self, view: View) -> Value:
        base = self.value_of(view.base)

        def is_current(each: View) -> bool:
            found = self._views.get(each)
            return found is not None and found[0] is base and found[1].node in self.graph

        stale = view.chain(until=is_current)
        nearest = stale[0].parent if stale else view
        value = self._views[nearest][1] if nearest else base
        for each in stale:
            (step,) = with_operands([each.step], self.value_of)
            self._origin = each.origin
            try:
                value = step.read(value)
            finally:
                self._origin = None
            self._views[each] = base, value
        return value

    def write(self, target: Tensor, value: Tensor) -> None:
        propagate(self, self.store(target, self.value_of(value)))
        self.write_count += 1

    def store(self, target: Tensor, new: Value) -> Tensor:
        """Write to this tensor alone, and not to those that are linked to it. Returns its base."""
        new, base = self.symbols.with_shape(new, target.ir_type.shape), base_of(target)
        if steps := steps_of(target):
            new = write_through(self.value_of(base), with_operands(steps, self.value_of), new)
            new = self.symbols.with_shape(new, base.ir_type.shape)
        if self.differentiating and isinstance(base, Parameter):  # as in MindSpore, it stays the same variable
            (new,) = self.record_all(WITH_GRADIENT, (new, self.value_of(base)), count=1, rule=None)
        self.writes[id(base)] = base, wrap(new)
        return base

    def link(self, tensor: Tensor, link: Link) -> None:
        if not links_of(tensor):
            insort(
                self.linked,
                (self.born.get(id(tensor), -1) if self.has_made(tensor) else -1, weakref.ref(tensor)),
                key=operator.itemgetter(0),
            )
        vars(tensor)["_links"] = (*links_of(tensor), link)

    def linked_tensors(self) -> list[Tensor]:
        """Each comes after all that it may be."""
        self.linked = [each for each in self.linked if each[1]() is not None]
        return [tensor for _, each in self.linked if (tensor := each()) is not None]

    def restart(self, reason: str) -> NoReturn:
        """For what no graph can do for every call, and which is found too late for a graph break."""
        if self.reusable and self.run_part and not self.guard_builder.has_changed_state():
            log.info("Tracing on each call, because %s (%s)", reason, user_origin().place)
            raise Restart
        self.leave_speculation(reason)
        raise TraceError(f"This cannot be compiled: {reason}.", "Write to a .copy() of it.").at(user_origin())

    def _current(self, tensor: Tensor) -> Tensor:
        return self.writes[id(tensor)][1] if id(tensor) in self.writes else tensor

    def set_value(self, base: Tensor, holder: Tensor) -> None:
        """From here on, the base has the value of the holder, which nothing else refers to."""
        self.writes[id(base)] = base, holder

    def value_of(self, tensor: Tensor) -> Value:
        if type(view := tensor._data) is View:
            return self._value_of_view(view)
        tensor = self._current(tensor)
        if not isinstance(data := tensor._data, Array):
            if isinstance(data, TensorType) or data.node not in self.graph:
                raise escaped(tensor)
            return data
        if id(tensor) in self.constants:
            return self.record(CONST, (), {"value": np.array(data)})
        if id(tensor) not in self.inputs:
            name = "captured"
            if is_parameter := isinstance(tensor, Parameter):
                name = tensor.name
                self.guard_builder.watch(tensor)
            self.inputs[id(tensor)] = tensor, self.graph.add_input(tensor.ir_type, name, weight=is_parameter)
        return self.inputs[id(tensor)][1]

    def is_open(self, tensor: Tensor, even_if_constant: bool) -> bool:
        """Whether the tensor's value is not at hand, or may be another in the next call."""
        if (holder := self._holder(tensor)) is not None:
            return self.reusable and id(holder) not in self.constants
        value = self.value_of(tensor)
        if value in self.known or even_if_constant:
            return value not in self.known
        if any(node.prim is INPUT or node in self._open or node.symbols for node in self._needed([value.node])):
            self._open.add(value.node)
        return value.node in self._open

    def can_measure(self, tensor: Tensor) -> bool:
        """Whether a size that depends on this tensor belongs in the graph. Otherwise Python reads the tensor."""
        holder = self._holder(tensor)
        is_captured = holder is not None and not any(holder is each for each in self.arguments)
        return self.reusable and not self.mapping and not is_captured and self.is_open(tensor, even_if_constant=False)

    def _holder(self, tensor: Tensor) -> Tensor | None:
        """The tensor whose array has this one's present values, if there is one and their places in it are known."""
        if type(view := tensor._data) is View and (view.layout.shifts or symbols_in(view.layout)):
            return None
        holder = self._current(base_of(tensor))
        return holder if isinstance(holder._data, Array) else None

    def _needed(self, roots: Sequence[Node]) -> Iterator[Node]:
        """These nodes, and all before them that have not run."""
        seen, stack = set(roots), list(dict.fromkeys(roots))
        while stack:
            yield (node := stack.pop())
            fresh = {value.node: None for value in node.operands if value not in self.known and value.node not in seen}
            seen.update(fresh)
            stack += fresh

    def lend(self, tensor: Tensor) -> np.ndarray:
        """The tensor's value, for Python to look at and perhaps to write to."""
        if type(view := tensor._data) is View:
            if view.is_read_only:
                return np.array(self.array_of(tensor), order="C")
            return self._strided(view, self.lend)
        array, holder = np.asarray(self.array_of(tensor)), self._current(tensor)
        if isinstance(holder._data, Array):
            return holder._lend()
        if not any(node.prim is INPUT for node in self._needed([self.value_of(holder).node])) and not self.known:
            holder._data = array
            self.constants[id(holder)] = self.live.pop(id(holder))
        return array

    def _strided(self, view: View, whole: Callable[[Tensor], Array]) -> np.ndarray:
        self.symbols.fix(symbols_in(view.layout))
        start = view.layout.start(lambda position: int(np.asarray(self.array_of(position))))
        return strided(np.asarray(whole(view.base)), view.layout, start)

    def array_of(self, tensor: Tensor) -> Array:
        """The tensor's value, for Python to look at."""
        if type(view := tensor._data) is View:
            return self._strided(view, self.array_of)
        tensor = self._current(tensor)
        if isinstance(tensor._data, Array):
            self._depend_on([tensor])
            return tensor._data
        value = self.value_of(tensor)
        if value not in self.known and (self.reusable or self.speculating or self.mapping):
            needed = set(self._needed([value.node]))
            sources = {given: source for source, given in self.inputs.values() if given.node in needed}
            is_constant = self.known.keys().isdisjoint(value for node in needed for value in node.operands) and (
                sum(node.prim is INPUT for node in needed) == sum(map(self._is_number, sources.values()))
            )
            if not is_constant and (self.speculating or self.mapping):
                raise CannotStage("Python needs the value of a tensor")
            self._depend_on(list(sources.values()))
            if self.reusable and (names := frozenset().union(*(node.symbols for node in needed))):
                self.symbols.fix(names)
                return self.array_of(tensor)
            if self.reusable and value in sources:
                return array_of(sources[value]).copy()
            if self.reusable or is_constant:  # a constant, such as arithmetic on a shape
                graph, inputs = extract(_in_order(needed), [value])
                return interpret(graph, [np.asarray(array_of(sources[given])) for given in inputs])[0].copy()
        if value not in self.known:
            self.needs_python("Python needs the value of a tensor")
            self.run_so_far()
        return self.known[value].copy() if self.keeps_history else array_of(tensor)

    def _is_number(self, tensor: Tensor) -> bool:
        """Whether it is the input for a number that varies."""
        return bool(self.tape) and self.tape.number_of(tensor) is not None

    def _depend_on(self, sources: list[Tensor]) -> None:
        for source in filter(self._is_number, sources):
            assert self.tape
            plain(self.tape.number_of(source))
        sources = [source for source in sources if not self._is_number(source)]
        if any(source is argument for source in sources for argument in self.arguments):
            self.needs_python("Python needs the value of a tensor that depends on the arguments")
        if any(isinstance(source, Parameter) and source.slot.volatile for source in sources):
            self.needs_python("Python needs a random number")
        for source in sources if self.reusable else ():
            if id(source) in self.constants:
                continue
            self.read_by_python.setdefault(id(source), (source, user_origin()))
            if isinstance(source, Parameter):
                subject = f"the value of {source.name}, which Python reads,"
                self.guards.require(lambda slot=source.slot, seen=source.slot.version: slot.version is seen, subject)
            else:
                source._own()
                self.guards.keep_array(array_of(source))

    def needs_python(self, reason: str) -> None:
        """The function must be run again on every call."""
        if self.speculating:
            raise CannotStage(reason)
        reason += f", and a branch or loop on it cannot go into the graph, as {self.obstacle}" * bool(self.obstacle)
        if self.run_part is None:
            hint = "GRAPH_MODE can run it, by tracing it on each call."
            raise TraceError(f"This cannot be compiled to one graph: {reason}.", hint).at(user_origin())
        if not self.reusable:
            return
        self.symbols.fix_inputs(reason)
        if has_unknown_links(self):
            self.restart("a variable may share memory with another after a branch or loop")
        self._join_originals()
        if self.assumes_whole_windows and not self.mapping:  # which is checked while a restart is still possible
            try:
                self.run_so_far()
            except (BoundsError, ShapeError):
                self.restart("a slice does not lie inside its tensor")
        log.info("Tracing on each call, because %s (%s)", reason, user_origin().place)
        self.reusable = False
        self.guard_builder.stop()

    def _join_originals(self) -> None:
        """In a trace for one call, each argument is the caller's own tensor, however else the function reaches that."""
        known = {key: self._originals.get(key, tensor) for key, (tensor, _) in self.inputs.items()}
        known |= self._originals
        written = {key: self._originals.get(key, base) for key, (base, _) in self.writes.items()}
        if shared_bases(written, known):
            self.restart("it writes to a tensor that it also reaches in another way")
        with self.active():
            for argument in self.arguments:
                if (original := self._originals.get(id(argument))) is None:
                    continue
                self.link(argument, Link(original, True))
                if id(argument) in self.writes:
                    check_writable(original)
                    self.store(original, self.value_of(argument))

    def as_the_caller_has_it(self, tensor: Tensor) -> Tensor:
        """After a trace for one call, a result that is an argument or a view of one."""
        original = self._originals.get(id(base_of(tensor)))
        return tensor if original is None else along_steps(original, steps_of(tensor))

    def leave_speculation(self, reason: str) -> None:
        """Before something that cannot be undone."""
        if self.speculating or self.mapping:
            raise CannotStage(reason)

    def keeps_tensors(self, results: Sequence[Any]) -> bool:
        """Whether a tensor that was made in the trace has been stored somewhere, such as in a cache."""
        expected = held_by([*results, *(tensor for pair in self.writes.values() for tensor in pair)])
        if not expected.issuperset([*self.live, *self.constants]):
            gc.collect()  # it may be only garbage with a cycle
        return not expected.issuperset([*self.live, *self.constants])

    def run_so_far(self, last: bool = False) -> None:
        """Compute every tensor that still exists. Unless the history is still needed, each gets its array."""
        assert self.run_part
        own = {key: tensor for key, (tensor, _) in self.inputs.items() if key not in self._originals}
        shared_bases({key: base for key, (base, _) in self.writes.items() if key not in self._originals}, own)
        tensors = [
            (each, data)
            for each in self.live.values()
            if isinstance(data := each._data, Value) and data.node in self.graph
        ]
        wanted = list({value: None for _, value in tensors if value not in self.known})
        counts = {name: value for name, value in self.symbols.measured.items() if value.node in self.graph}
        wanted += [value for value in counts.values() if value not in self.known and value not in wanted]
        effects = [node for node in self.graph.since(self._ran_until) if node.has_effect]
        if wanted or effects:
            graph, inputs = extract(_in_order(self._needed([value.node for value in wanted] + effects)), wanted)
            sources = {value: tensor for tensor, value in self.inputs.values() if value not in self.known}
            passed, kept = {}, {}
            for outer, inner in zip(inputs, graph.inputs, strict=True):
                if isinstance(source := sources.get(outer), Parameter):
                    graph.set_attrs(inner.node, name=source.name, weight=True)
                    kept[inner] = source.slot
                else:
                    passed[inner] = self.known[outer] if source is None else array_of(source)
            graph.set_inputs([*passed, *kept])
            results = self.run_part(Traced(graph, [*kept.values()], []), [*passed.values()])
            self.known.update(zip(wanted, results, strict=True))
        if counts:
            self.symbols.learn({name: int(np.asarray(self.known[value])) for name, value in counts.items()})
        self._ran_until, self._open = self.graph.now(), set()
        if last or not self.keeps_history:
            taken: set[Value] = set()
            for tensor, value in tensors:  # each gets memory of its own
                tensor._data = self.known[value].copy() if value in taken or self.keeps_history else self.known[value]
                taken.add(value)
        if not self.keeps_history:
            self._begin_graph()

    def finish_by_parts(self) -> None:
        """For a trace that is not reused. A gradient may still go back through it, from its inputs as they were."""
        self.run_so_far(last=True)
        if self.outlives_call:
            self.known = {value: slot_of(tensor).share() for tensor, value in self.inputs.values()} | self.known
        for key, (target, value) in self.writes.items():
            if key not in self._originals:
                target._store(array_of(value))
        for tensor in self.linked_tensors():
            vars(tensor).pop("_links", None)
        self.inputs, self.writes, self.linked, self.constants = {}, ChainMap(), [], WeakValueDictionary()

    def written_arguments(self) -> list[int]:
        return [number for number, argument in enumerate(self.arguments) if id(argument) in self.writes]

    def captured(self) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
        """By id, the tensors from outside that the graph reads beside its arguments, and those that it writes to."""
        local = {*map(id, self.arguments), *self.constants, *self.live}
        read = {key: tensor for key, (tensor, _) in self.inputs.items() if key not in local}
        return read, {key: base for key, (base, _) in self.writes.items() if key not in local}

    def finish(self, results: Sequence[Tensor]) -> Traced:
        """The whole graph. Its outputs are the results, then the new values of written arguments and of slots."""
        written, updated = self.written_arguments(), list(self.captured()[1].values())
        with self.active():
            outputs = [self.value_of(tensor) for tensor in [*results, *(self.arguments[n] for n in written), *updated]]
        self.symbols.finish()
        self.graph.set_outputs(outputs)
        read = self.captured()[0]
        captured = [(tensor, value) for tensor, value in self._used_inputs() if id(tensor) in read]
        for tensor, value in captured:
            if id(tensor) in self.writes:  # it changes on every call
                self.graph.set_attrs(value.node, weight=False)
        passed = [self.inputs[id(argument)][1] for argument in self.arguments]
        self.graph.set_inputs([*passed, *(value for _, value in captured)])
        return Traced(self.graph, [slot_of(tensor) for tensor, _ in captured], list(map(slot_of, updated)), written)

    def _used_inputs(self) -> list[tuple[Tensor, Value]]:
        self.graph.sweep()
        return [(tensor, value) for tensor, value in self.inputs.values() if self.graph.users(value)]


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted((node for node in nodes if node.prim is not INPUT), key=lambda node: node.serial)


def slot_of(tensor: Tensor) -> Slot:
    return tensor.slot if isinstance(tensor, Parameter) else SharedSlot(tensor._writable())
