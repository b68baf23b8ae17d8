"""Runs a Python function with its tensor operations recorded as a graph.

When Python needs a value that depends on the arguments, the graph so far is compiled and run, and a new one
starts. Such a trace is right for this call only.
"""

from __future__ import annotations

import builtins
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import networkx as nx
import numpy as np

from ..backends.buffers import Array
from ..backends.program import Program
from ..backends.slots import SharedSlot, Slot
from ..ir.errors import TraceError
from ..ir.graph import INPUT, Graph, Value, extract
from ..ir.interpreter import interpret
from ..ir.primitive import Primitive, recorder
from ..ir.primitives import CONST
from .logs import log
from .origins import running_operator, user_origin
from .parameter import Parameter
from .tensor import Tensor, active_trace, array_of, escaped
from .watcher import Watcher

_print_lock = threading.Lock()
_plain_prints: list[Callable[..., None]] = []  # the real `print`, once for each trace that is under way


class Traced(NamedTuple):
    """A graph with what a Program needs beside it."""

    graph: Graph
    slots: list[Slot]
    updates: list[Slot]


class Trace:
    """`compile_part` compiles the graph so far. Without it, a function that needs that is refused."""

    def __init__(self, compile_part: Callable[[Traced], Program] | None) -> None:
        self.compile_part = compile_part
        self.watcher = Watcher()
        self.guards = self.watcher.guards
        self.reusable = True
        self.scope = ""
        self.scopes: dict[int, str] = {}  # the attribute path of each Cell, by id
        self.arguments: list[Tensor] = []
        self.writes: dict[int, tuple[Tensor, Tensor]] = {}  # each target, with its new value
        self._begin_graph()

    def _begin_graph(self) -> None:
        self.graph = Graph()
        self.inputs: dict[int, tuple[Tensor, Value]] = {}
        self.constants: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self.live: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = recorder.set(self)
        try:
            with _noticing_print():
                yield
        finally:
            recorder.reset(token)

    def add_argument(self, tensor: Tensor, name: str) -> Tensor:
        """It must be a stand-in, since the function may also reach the caller's tensor in another way."""
        self.inputs[id(tensor)] = tensor, self.graph.add_input(tensor.ir_type, name)
        self.arguments.append(tensor)
        return tensor

    def register(self, tensor: Tensor) -> None:
        """A tensor that is made inside the trace is a constant, or a value of the graph."""
        (self.constants if isinstance(tensor._data, Array) else self.live)[id(tensor)] = tensor

    def draws(self, tensor: Tensor) -> None:
        """This tensor was drawn at random, so it is an input rather than a constant."""
        self.needs_python("it draws random numbers")
        del self.constants[id(tensor)]

    def record(self, prim: Primitive, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Value:
        return self.graph.append(prim, operands, attrs, user_origin(running_operator.get(), self.scope)).result

    def write(self, target: Tensor, value: Tensor) -> None:
        self.writes[id(target)] = target, value.snapshot()

    def _current(self, tensor: Tensor) -> Tensor:
        return self.writes[id(tensor)][1] if id(tensor) in self.writes else tensor

    def value_of(self, tensor: Tensor) -> Value:
        tensor = self._current(tensor)
        if not isinstance(data := tensor._data, Array):
            if data.node not in self.graph:
                raise escaped(tensor)
            return data
        if id(tensor) in self.constants:
            return self.record(CONST, (), {"value": np.array(data)})
        if id(tensor) not in self.inputs:
            name = "captured"
            if is_parameter := isinstance(tensor, Parameter):
                name = tensor.name
                self.watcher.watch(tensor)
            self.inputs[id(tensor)] = tensor, self.graph.add_input(tensor.ir_type, name, weight=is_parameter)
        return self.inputs[id(tensor)][1]

    def array_of(self, tensor: Tensor) -> Array:
        """The tensor's value, for Python to look at."""
        tensor = self._current(tensor)
        if isinstance(tensor._data, Array):
            self._depend_on([tensor])
            return tensor._data
        value = self.value_of(tensor)
        if self.reusable:
            needed = nx.ancestors(self.graph, value.node) | {value.node}
            sources = {given: source for source, given in self.inputs.values() if given.node in needed}
            self._depend_on(list(sources.values()))
            if self.reusable and value in sources:
                return array_of(sources[value]).copy()
            if self.reusable:  # a constant, such as arithmetic on a shape
                nodes = sorted((node for node in needed if node.prim is not INPUT), key=lambda node: node.rank)
                graph, inputs = extract(nodes, [value])
                return interpret(graph, [np.asarray(array_of(sources[given])) for given in inputs])[0].copy()
        self.run_so_far()
        return array_of(tensor)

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
        if self.compile_part is None:
            hint = "GRAPH_MODE can run it, by tracing it on each call."
            raise TraceError(f"This cannot be compiled to one graph: {reason}.", hint).at(user_origin())
        if self.reusable:
            log.info("Tracing on each call, because %s (%s)", reason, user_origin().place)
        self.reusable = False

    def keeps_tensors(self, results: Sequence[Any]) -> bool:
        """Whether a tensor that was made in the trace has been stored somewhere, such as in a cache."""
        expected = {*map(id, results), *(id(tensor) for pair in self.writes.values() for tensor in pair)}
        if not expected.issuperset([*self.live, *self.constants]):
            gc.collect()  # it may be only garbage with a cycle
        return not expected.issuperset([*self.live, *self.constants])

    def run_so_far(self) -> None:
        """Give every tensor that still exists its array, and start a new graph."""
        assert self.compile_part
        tensors = list(self.live.values())
        self.graph.set_outputs(tensor._data for tensor in tensors if isinstance(tensor._data, Value))
        if tensors or any(node.has_effect for node in self.graph.operations()):
            used = self._used_inputs()
            passed = [(tensor, value) for tensor, value in used if not isinstance(tensor, Parameter)]
            kept = [(tensor, value) for tensor, value in used if isinstance(tensor, Parameter)]
            self.graph.set_inputs([value for _, value in passed + kept])
            program = self.compile_part(Traced(self.graph, [tensor.slot for tensor, _ in kept], []))
            for tensor, array in zip(tensors, program.run([array_of(tensor) for tensor, _ in passed]), strict=True):
                tensor._data = array
        self._begin_graph()

    def commit_writes(self) -> None:
        """After `run_so_far`, for a trace that is not reused."""
        for target, value in self.writes.values():
            target._store(array_of(value))

    def finish(self, results: Sequence[Tensor]) -> Traced:
        """The whole graph. Its outputs are the results, then the new values of its slots."""
        local = {*map(id, self.arguments), *self.constants, *self.live}
        written = [target for target, _ in self.writes.values() if id(target) not in local]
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


@contextmanager
def _noticing_print() -> Iterator[None]:
    """While any thread traces, `print` tells that thread's trace that it must run on every call."""
    with _print_lock:
        plain = _plain_prints[0] if _plain_prints else builtins.print
        _plain_prints.append(plain)
        builtins.print = partial(_print, plain)
    try:
        yield
    finally:
        with _print_lock:
            _plain_prints.pop()
            if not _plain_prints:
                builtins.print = plain


def _print(plain: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if trace := active_trace():
        trace.needs_python("it prints")
    plain(*args, **kwargs)


def slot_of(tensor: Tensor) -> Slot:
    return tensor.slot if isinstance(tensor, Parameter) else SharedSlot(array_of(tensor))
