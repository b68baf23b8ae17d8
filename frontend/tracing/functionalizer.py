"""Functionalization: the graph stays pure, while the traced function writes to tensors and to views of them.

A write gives its base a new value, and a view is read again from that when it is next used.
"""

from __future__ import annotations

import operator
import weakref
from bisect import bisect_left, insort
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from ...ir.conditions import Condition
from ...ir.errors import Origin
from ...ir.graph import Node, Value
from ...ir.primitives import WITH_GRADIENT
from ..parameter import Parameter
from ..tensor import Tensor, along_steps, base_of, steps_of, wrap
from ..views import Step, View, with_operands, write_through
from .recorder import Recorder, RunPart
from .varying import Tape

Writes = MutableMapping[int, tuple[Tensor, Tensor]]
"""By its id, each base that has been written to, with a tensor that holds its new value."""


class Reshaping(NamedTuple):
    """A step that is a copy under these conditions, and may be a view otherwise. See `reshaping`."""

    step: Step
    conditions: list[Condition]
    origin: Origin


class Link(NamedTuple):
    """A tensor is its `source` when the `test` is `expected`. The test is True for always, and None for unknown."""

    source: Tensor
    test: Tensor | bool | None
    expected: bool = True
    reshaping: Reshaping | None = None  # what an unknown test depends on, if the tensor was reshaped from its source


def links_of(tensor: Tensor) -> tuple[Link, ...]:
    return vars(tensor).get("_links", ())


class Subtrace:
    """A part of a trace whose writes the rest does not see. `subtrace` makes one."""

    def __init__(self, trace: Recorder) -> None:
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


class Functionalizer(Recorder):
    """The second layer of a `Trace`. `aliasing` explains the links."""

    def __init__(self, run_part: RunPart | None, reusable: bool, tape: Tape | None) -> None:
        super().__init__(run_part, reusable, tape)
        self.writes: ChainMap[int, tuple[Tensor, Tensor]] = ChainMap()  # one map of `Writes` for each subtrace
        self._linked: list[tuple[int, weakref.ref[Tensor]]] = []  # the tensors that have links, by their births
        self.symbolic_views: WeakSet[View] = WeakSet()
        self.stale: dict[int, list[Reshaping]] = {}  # by its birth, a tensor that missed a write if these are views
        self._first_birth = 0  # of the innermost subtrace

    def _begin_graph(self) -> None:
        super()._begin_graph()
        # Each view's value, after the value of its base that it was taken from.
        self._views: ChainMap[View, tuple[Value, Value]] = ChainMap(WeakKeyDictionary())
        # For each write to a Parameter, the value that it replaced, or None for the one in its slot.
        self.overwritten: list[tuple[Parameter, Value | None]] = []

    @contextmanager
    def subtrace(self, keeps_links: bool = False) -> Iterator[Subtrace]:
        """Afterwards, its writes and its links are undone. Its nodes stay, for the caller to move or remove."""
        inner, writes, views = Subtrace(self), self.writes, self._views
        self.writes, self._views = writes.new_child(inner.all_writes), views.new_child(WeakKeyDictionary())
        first_birth, self._first_birth = self._first_birth, inner.first_birth
        try:
            yield inner
        finally:
            self.writes, self._views, self._first_birth = writes, views, first_birth
            if not keeps_links:
                del self._linked[bisect_left(self._linked, inner.first_birth, key=operator.itemgetter(0)) :]

    def value_of(self, tensor: Tensor) -> Value:
        if type(view := tensor._data) is View:
            return self._value_of_view(view)
        for reshaping in self.stale.get(self.born[id(tensor)], ()) if self.stale and self.has_made(tensor) else ():
            self.require_copy(reshaping)
        return self._own_value(self._current(tensor))

    def _current(self, tensor: Tensor) -> Tensor:
        for writes in self.writes.maps:  # a ChainMap's own search takes five times as long
            if id(tensor) in writes:
                return writes[id(tensor)][1]
        return tensor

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

    def take_step(self, x: Tensor, step: Step) -> tuple[Value, Step]:
        """The value that a step leads to, and the step with the IR's sizes."""
        value = with_operands([step], self.value_of)[0].read(self.value_of(x))
        return value, self.symbols.inner(step) if self.symbols.in_use else step

    def add_view(self, view: View, value: Value) -> None:
        view.origin = value.node.origin
        if self.symbols.in_use:
            self.symbolic_views.add(view)
        if id(self._current(view.base)) not in self.constants:  # whose every use is a node of its own
            self._views[view] = self.value_of(view.base), value

    def is_local(self, tensor: Tensor) -> bool:
        """Whether it was made in the innermost subtrace, or in the trace if there is none."""
        return self.has_made(tensor) and self.born[id(tensor)] >= self._first_birth

    def require_copy(self, reshaping: Reshaping) -> None:
        for condition in reshaping.conditions:
            self.symbols.require(self.symbols.inner(condition), reshaping.origin)

    def as_the_caller_has_it(self, tensor: Tensor) -> Tensor:
        """For a trace that runs in parts: the tensor that its links say it is in this call, or a view of that."""

        def holds(link: Link) -> bool:
            return link.test is True or (isinstance(link.test, Tensor) and bool(link.test) == link.expected)

        while link := next(filter(holds, links_of(base_of(tensor))), None):
            tensor = along_steps(link.source, steps_of(tensor))
        return tensor

    def resolve_sizes(self, values: dict[str, int]) -> None:
        self.graph.resolve_sizes(values)
        for view in self.symbolic_views:
            view.resolve_sizes(values)

    def store(self, target: Tensor, new: Value) -> Tensor:
        """Write to this tensor alone, and not to those that are linked to it. Returns its base."""
        new, base = self.symbols.with_shape(new, target.ir_type.shape), base_of(target)
        if steps := steps_of(target):
            new = write_through(self.value_of(base), with_operands(steps, self.value_of), new)
            new = self.symbols.with_shape(new, base.ir_type.shape)
        if self.differentiating and isinstance(base, Parameter):  # as in MindSpore, it stays the same variable
            (new,) = self.record_all(WITH_GRADIENT, (new, self.value_of(base)), count=1, rule=None)
        if isinstance(base, Parameter):
            self.overwritten.append((base, self.value_of(base) if id(base) in self.writes else None))
        self.writes[id(base)] = base, wrap(new)
        return base

    def set_value(self, base: Tensor, holder: Tensor) -> None:
        """From here on, the base has the value of the holder, which nothing else refers to."""
        self.writes[id(base)] = base, holder

    def link(self, tensor: Tensor, link: Link) -> None:
        if not links_of(tensor):
            birth = self.born[id(tensor)] if self.has_made(tensor) else -1
            insort(self._linked, (birth, weakref.ref(tensor)), key=operator.itemgetter(0))
        vars(tensor)["_links"] = (*links_of(tensor), link)

    def linked_tensors(self) -> list[Tensor]:
        """Each comes after all that it may be."""
        self._linked = [each for each in self._linked if each[1]() is not None]
        return [tensor for _, each in self._linked if (tensor := each()) is not None]

    def written_arguments(self) -> list[int]:
        return [number for number, argument in enumerate(self.arguments) if id(argument) in self.writes]

    def captured(self) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
        """By id, the tensors from outside that the graph reads beside its arguments, and those that it writes to."""
        local = {*map(id, self.arguments), *self.constants, *self.live}
        read = {key: tensor for key, (tensor, _) in self.inputs.items() if key not in local}
        return read, {key: base for key, (base, _) in self.writes.items() if key not in local}
