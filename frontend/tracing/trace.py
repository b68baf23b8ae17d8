"""Runs a Python function with its tensor operations recorded as a graph.

When Python needs a value that depends on the arguments, the graph so far is compiled and run, and a new one
starts. Such a trace is right for this call only.
"""

from __future__ import annotations

import builtins
import functools
import gc
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ...backends.runtime.buffers import Array
from ...backends.runtime.locks import hold_across_fork
from ...backends.runtime.slots import SharedSlot, Slot
from ...ir.errors import TraceError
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
from ..tensor import Tensor, active_trace, array_of, escaped, wrap
from .symbolic_sizes import Symbols

MAX_NODES = 200_000  # of a graph that is to be compiled, which ends an endless loop too

hold_across_fork(_print_lock := threading.Lock())
_tracing = [0]  # how many traces are under way


class Traced(NamedTuple):
    """A graph with what a Program needs beside it."""

    graph: Graph
    slots: list[Slot]
    updates: list[Slot]


class CannotStage(BaseException):
    """Ends a trial of a branch or loop. It is no Exception, so that the user's handlers let it pass."""


RunPart = Callable[[Traced, list[Array]], list[Array]]


class Trace:
    """`run_part` runs the graph so far. Without it, a function that needs that is refused.

    A trace that is not `reusable` from the start is for one call: it watches nothing, and stages no control flow.
    """

    def __init__(self, run_part: RunPart | None, reusable: bool = True) -> None:
        self.run_part, self.reusable, self.stages = run_part, reusable, reusable
        self.guard_builder = GuardBuilder(reusable)
        self.guards = self.guard_builder.guards
        self.speculating: list[Hashable] = []  # the statements whose paths are being tried out
        self.unstaged: set[Hashable] = set()  # those for which that has failed
        self.obstacle = ""  # and the last reason
        self.differentiating = self.mapping = 0  # how many calls of `grad` and of `vmap` are under way
        self.has_numbers = False
        self.keeps_history = False  # after a part has run, since a gradient may have to go back through it
        self.custom_vjps: dict[int, CustomVjp] = {}
        self.symbols, self.fixed_because = Symbols(self), ""
        self.scope = ""
        self.scopes: dict[int, str] = {}  # the attribute path of each Cell, by id
        self.arguments: list[Tensor] = []
        self.writes: dict[int, tuple[Tensor, Tensor]] = {}  # each target, with its new value
        self.write_count = 0
        self._begin_graph()

    def _begin_graph(self) -> None:
        self.graph = Graph()
        self.known: dict[Value, Array] = {}  # what the parts that have run gave
        self._ran_until = 0
        self._open: set[Node] = set()  # those that `is_open` has found, where its next search can stop
        self.inputs: dict[int, tuple[Tensor, Value]] = {}
        self.constants: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self.live: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = recorder.set(self)
        try:
            with _noticing_print(1):
                yield
        finally:
            recorder.reset(token)

    def add_argument(self, tensor: Tensor, name: str, type: TensorType | None = None) -> Tensor:
        """It must be a stand-in, since the function may also reach the caller's tensor in another way.

        Its `type` may have symbols.
        """
        self.inputs[id(tensor)] = tensor, self.graph.add_input(type or tensor.ir_type, name)
        self.symbols.in_use |= bool(symbols_in(type))
        self.arguments.append(tensor)
        return tensor

    def register(self, tensor: Tensor) -> None:
        """A tensor that is made inside the trace is a constant, or a value of the graph."""
        (self.constants if isinstance(tensor._data, Array) else self.live)[id(tensor)] = tensor

    def record(self, prim: Primitive, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Value:
        return self.record_all(prim, operands, **attrs)[0]

    def record_all(self, prim: Primitive, operands: Sequence[Value], /, **attrs: Any) -> tuple[Value, ...]:
        origin = user_origin(running_operator.get(), self.scope)
        if self.stages and len(self.graph) >= MAX_NODES:
            hint = "A Python loop unrolls. With a Tensor as its count or its test, it becomes one node."
            raise TraceError(f"would make a graph of more than {MAX_NODES:,} nodes.", hint).at(origin)
        append = self.symbols.append if self.symbols.in_use else self.graph.append
        return append(prim, operands, attrs, origin).results

    def placeholder(self, type: TensorType) -> Value:
        """For the input of a body that is being traced. Its maker removes it."""
        return self.graph.add(INPUT, type=type, name="state", weight=False)

    def write(self, target: Tensor, value: Tensor) -> None:
        new = self.value_of(value)
        if self.symbols.in_use:
            new = self.symbols.with_shape(new, target.ir_type.shape)
        if self.differentiating and isinstance(target, Parameter):  # as in MindSpore, it stays the same variable
            (new,) = self.record_all(WITH_GRADIENT, (new, self.value_of(target)), count=1, rule=None)
        self.writes[id(target)] = target, wrap(new)
        self.write_count += 1

    def watch_writes(self) -> Callable[[], dict[int, tuple[Tensor, Tensor]]]:
        """Returns a function that gives the writes from now on, to the tensors that exist now."""
        writes, made = dict(self.writes), {*self.live, *self.constants}

        def is_new(key: int) -> bool:
            return key not in made and (key in self.live or key in self.constants)

        return lambda: {
            key: each for key, each in self.writes.items() if each is not writes.get(key) and not is_new(key)
        }

    def _current(self, tensor: Tensor) -> Tensor:
        return self.writes[id(tensor)][1] if id(tensor) in self.writes else tensor

    def value_of(self, tensor: Tensor) -> Value:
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
        tensor = self._current(tensor)
        if isinstance(tensor._data, Array):
            return self.reusable and id(tensor) not in self.constants
        value = self.value_of(tensor)
        if value in self.known or even_if_constant:
            return value not in self.known
        if any(node.prim is INPUT or node in self._open or node.symbols for node in self._needed([value.node])):
            self._open.add(value.node)
        return value.node in self._open

    def can_measure(self, tensor: Tensor) -> bool:
        """Whether a size that depends on this tensor belongs in the graph. Otherwise Python reads the tensor."""
        is_captured = isinstance(self._current(tensor)._data, Array) and not any(
            tensor is each for each in self.arguments
        )
        return self.reusable and not self.mapping and not is_captured and self.is_open(tensor, even_if_constant=False)

    def _needed(self, roots: Sequence[Node]) -> Iterator[Node]:
        """These nodes, and all before them that have not run."""
        seen, stack = set(roots), list(dict.fromkeys(roots))
        while stack:
            yield (node := stack.pop())
            fresh = {value.node: None for value in node.operands if value not in self.known and value.node not in seen}
            seen.update(fresh)
            stack += fresh

    def array_of(self, tensor: Tensor) -> Array:
        """The tensor's value, for Python to look at."""
        tensor = self._current(tensor)
        if isinstance(tensor._data, Array):
            self._depend_on([tensor])
            return tensor._data
        value = self.value_of(tensor)
        if value not in self.known and (self.reusable or self.speculating or self.mapping):
            needed = set(self._needed([value.node]))
            is_constant = not any(
                node.prim is INPUT or not self.known.keys().isdisjoint(node.operands) for node in needed
            )
            if not is_constant and (self.speculating or self.mapping):
                raise CannotStage("Python needs the value of a tensor")
            sources = {given: source for source, given in self.inputs.values() if given.node in needed}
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

    def _depend_on(self, sources: list[Tensor]) -> None:
        if any(source is argument for source in sources for argument in self.arguments):
            self.needs_python("Python needs the value of a tensor that depends on the arguments")
        for source in sources if self.reusable else ():
            if id(source) in self.constants:
                continue
            if isinstance(source, Parameter):
                subject = f"the value of {source.name}, which Python reads,"
                self.guards.require(lambda slot=source.slot, array=source.slot.array: slot.array is array, subject)
            else:
                self.guards.keep_array(array_of(source))

    def needs_python(self, reason: str) -> None:
        """The function must be run again on every call."""
        if self.speculating:
            raise CannotStage(reason)
        reason += f", and a branch or loop on it cannot go into the graph, as {self.obstacle}" * bool(self.obstacle)
        if self.run_part is None:
            hint = "GRAPH_MODE can run it, by tracing it on each call."
            raise TraceError(f"This cannot be compiled to one graph: {reason}.", hint).at(user_origin())
        if self.reusable:
            log.info("Tracing on each call, because %s (%s)", reason, user_origin().place)
        self.symbols.fix_inputs(reason)
        self.reusable = False

    def leave_speculation(self, reason: str) -> None:
        """Before something that cannot be undone."""
        if self.speculating or self.mapping:
            raise CannotStage(reason)

    def keeps_tensors(self, results: Sequence[Any]) -> bool:
        """Whether a tensor that was made in the trace has been stored somewhere, such as in a cache."""
        expected = {*map(id, results), *(id(tensor) for pair in self.writes.values() for tensor in pair)}
        if not expected.issuperset([*self.live, *self.constants]):
            gc.collect()  # it may be only garbage with a cycle
        return not expected.issuperset([*self.live, *self.constants])

    def run_so_far(self, last: bool = False) -> None:
        """Compute every tensor that still exists. Unless the history is still needed, each gets its array."""
        assert self.run_part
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
            with _noticing_print(-1 if active_trace() else 0):  # Numba, as it is imported, takes note of `print`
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
        self.known = {value: array_of(tensor) for tensor, value in self.inputs.values()} | self.known
        for target, value in self.writes.values():
            target._store(array_of(value))
        self.inputs, self.writes, self.constants = {}, {}, WeakValueDictionary()

    def finish(self, results: Sequence[Tensor]) -> Traced:
        """The whole graph. Its outputs are the results, then the new values of its slots."""
        local = {*map(id, self.arguments), *self.constants, *self.live}
        written = [target for target, _ in self.writes.values() if id(target) not in local]
        self.symbols.finish()
        self.graph.set_outputs([self.value_of(tensor) for tensor in [*results, *written]])
        captured = [(tensor, value) for tensor, value in self._used_inputs() if id(tensor) not in local]
        for tensor, value in captured:
            if id(tensor) in self.writes:  # it changes on every call
                self.graph.set_attrs(value.node, weight=False)
        self.graph.set_inputs([*self.graph.inputs[: len(self.arguments)], *(value for _, value in captured)])
        return Traced(self.graph, [slot_of(tensor) for tensor, _ in captured], list(map(slot_of, written)))

    def _used_inputs(self) -> list[tuple[Tensor, Value]]:
        self.graph.sweep()
        return [(tensor, value) for tensor, value in self.inputs.values() if self.graph.users(value)]


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted((node for node in nodes if node.prim is not INPUT), key=lambda node: node.serial)


@contextmanager
def _noticing_print(step: int) -> Iterator[None]:
    """While any thread traces, `print` tells that thread's trace that it must run on every call."""

    def count(change: int) -> None:
        with _print_lock:
            plain = getattr(builtins.print, "plain", builtins.print)
            _tracing[0] += change
            builtins.print = _noticing(plain) if _tracing[0] else plain

    count(step)
    try:
        yield
    finally:
        count(-step)


def _noticing(plain: Callable[..., None]) -> Any:
    @functools.wraps(plain)
    def print(*args: Any, **kwargs: Any) -> None:
        if trace := active_trace():
            trace.needs_python("it prints")
        plain(*args, **kwargs)

    vars(print)["plain"] = plain
    return print


def slot_of(tensor: Tensor) -> Slot:
    return tensor.slot if isinstance(tensor, Parameter) else SharedSlot(array_of(tensor))
