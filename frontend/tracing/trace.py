"""Runs a Python function with its tensor operations recorded as a graph.

When Python needs a value that depends on the arguments, the graph so far is compiled and run, and a new one
starts. Such a trace is right for this call only.
"""

from __future__ import annotations

import gc
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from ...backends.runtime.buffers import Array
from ...backends.runtime.slots import SharedSlot, Slot
from ...ir.errors import BoundsError, CellcError, Origin, ShapeError, TraceError
from ...ir.graph import INPUT, NOWHERE, Node, Value, extract
from ...ir.interpreter import evaluate, interpret
from ...ir.primitive import Primitive, recorder
from ...ir.sizes import symbols_in
from ...ir.types import BITS
from ...ir.walks import reachable
from ...passes.transforms.autodiff import pull_back
from ...passes.transforms.collective_gradients import can_keep_received, keep_received
from ...passes.transforms.deferring import PULL_BACK
from ..logs import log
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, array_of, base_of, check_writable, elements_of
from ..views import Contiguous, Reshape, Step, View
from .aliasing import has_unknown_links, held_by, propagate, shared_bases
from .functionalizer import Functionalizer, Link, links_of
from .recorder import CannotStage, Part, Restart, RunPart, Traced
from .reshaping import resolve_reshapes, unsure_reshape
from .traced_number import plain
from .varying import Tape

__all__ = ["CannotStage", "Restart", "Trace", "Traced"]

MOST_PEEKED, MOST_FLOATS = 32, 1024  # nodes, and elements of one value


class Trace(Functionalizer):
    """`run_part` runs the graph so far. Without it, a function that needs that is refused.

    A trace that is not `reusable` from the start is for one call: it has no guards, and stages no control flow.
    Without a `tape`, Python's numbers are constants of the graph even if they vary.
    """

    def __init__(self, run_part: RunPart | None, reusable: bool = True, tape: Tape | None = None) -> None:
        super().__init__(run_part, reusable, tape)
        self.write_count = 0
        self.keeps_history = False  # after a part has run, since a gradient may have to go back through it
        self.outlives_call = False  # as one of `vjp` does, which goes on when a gradient is pulled back
        self.assumes_whole_windows = False  # that no slice at a tensor's position is cut short, or broadcasts
        self.read_by_python: dict[int, tuple[Tensor, Origin]] = {}
        self.latest_calls = WeakKeyDictionary[Any, Any]()  # by Cell, for a gradient that repeats one

    def _begin_graph(self) -> None:
        super()._begin_graph()
        self.known: dict[Value, Array] = {}  # what the parts that have run gave
        self._ran_until = 0
        self._open: set[Node] = set()  # those that `is_open` has found, where its next search can stop

    def write(self, target: Tensor, value: Tensor) -> None:
        propagate(self, self.store(target, self.value_of(value)))
        self.write_count += 1

    def unsure_reshape(self, x: Tensor, step: Step, value: Value, is_view: bool) -> Tensor | None:
        """`is_view` goes by the layout of x. Only a link can put a view in doubt, and a copy also run-time sizes."""
        is_in_doubt = links_of(base_of(x)) or (self.symbols.in_use and not is_view)
        return unsure_reshape(self, x, step, value) if is_in_doubt and type(step) in (Reshape, Contiguous) else None

    def is_open(self, tensor: Tensor, even_if_constant: bool) -> bool:
        """Whether the tensor's value is not at hand, or may be another in the next call."""
        if (holder := self._holder(tensor)) is not None:
            return self.reusable and id(holder) not in self.constants
        value = self.value_of(tensor)
        if value in self.known or even_if_constant:
            return value not in self.known
        if any(_comes_from_outside(node) or node in self._open or node.symbols for node in self._needed([value.node])):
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

    def _needed(self, roots: Sequence[Node], again_from: float = math.inf) -> Iterator[Node]:
        """These nodes, and all before them that have not run or whose serial is at least `again_from`."""
        known = self.known

        def sources(node: Node) -> list[Node]:
            return [value.node for value in node.operands if value not in known or value.node.serial >= again_from]

        return reachable(roots, sources)

    def record(self, prim: Primitive, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Value:
        """Eagerly, an index is checked on its own line wherever that is cheap."""
        result = self.record_all(prim, operands, **attrs)[0]
        if prim.effect and not self.stages and (arrays := self.if_cheap(operands)) is not None:
            try:
                evaluate(result.node, list(map(np.asarray, arrays)))
            except CellcError:
                self.graph.remove([result.node])  # the function may catch the error, and go on
                raise
        return result

    def if_cheap(self, values: Sequence[Value]) -> list[Array] | None:
        """Returns these values of an eager trace, if they are at hand or a few nodes on few floats give them."""
        if not self.known and all(value in self.sources for value in values):
            return [array_of(self.sources[value]) for value in values]
        roots = [value.node for value in values if value not in self.known]
        needed = list(itertools.islice(self._needed(roots), MOST_PEEKED + 1))
        if len(needed) > MOST_PEEKED or not all(map(self._is_cheap, needed)):
            return None
        nodes = self._to_compute(needed)
        wanted = [value for value in dict.fromkeys(values) if value.node in nodes]
        found = dict(zip(wanted, self._run(nodes, wanted), strict=True)) if wanted else {}
        sources = [found[value] if value in found else self._source_of(value) for value in values]
        return [array_of(each) if isinstance(each, Tensor) else each for each in sources]

    def _is_cheap(self, node: Node) -> bool:
        if node.prim is INPUT:
            return node.result in self.sources  # and so is no placeholder in a body
        floats = (value for value in (*node.operands, *node.results) if value.dtype not in BITS)
        is_plain = node.prim is not PULL_BACK and not node.prim.communicates and not node.bodies()
        return is_plain and all(each.type.size <= MOST_FLOATS for each in floats)

    def pull_back(self, seeds: Sequence[tuple[Value, Value]], wanted: Sequence[Value]) -> Sequence[Value]:
        """Eagerly, an outermost gradient that calls no Python is one node, which only a new structure has to expand."""
        is_special = self.custom_vjps or self.gradient_hooks or self.graph.collectives()  # which need their turns now
        if self.stages or self.differentiating or len(self.writes.maps) > 1 or is_special:
            return pull_back(self.graph, seeds, wanted, self.custom_vjps, self.gradient_hooks)
        operands = [*(value for value, _ in seeds), *(gradient for _, gradient in seeds), *wanted]
        return self.graph.append(PULL_BACK, operands, {"count": len(seeds)}, NOWHERE).results if wanted else ()

    def peek(self, tensor: Tensor) -> int | None:
        """An integer's value in this call, if a few nodes give it. That is no read: it may only choose among graphs."""
        if self.run_part is None or self.speculating or self.mapping or self.known:
            return None
        value = self.value_of(tensor)
        needed = list(itertools.islice(self._needed([value.node]), MOST_PEEKED + 1))
        if len(needed) > MOST_PEEKED or any(node.symbols or node.has_effect or node.bodies() for node in needed):
            return None
        graph, inputs = extract(_in_order(needed), [value])
        return int(interpret(graph, [np.asarray(array_of(self.sources[given])) for given in inputs])[0].item())

    def lend(self, tensor: Tensor) -> np.ndarray:
        """The tensor's value, for Python to look at and perhaps to write to."""
        if type(view := tensor._data) is View:
            if view.is_read_only:
                return np.array(self.array_of(tensor), order="C")
            return self._strided(view, self.lend)
        array, holder = np.asarray(self.array_of(tensor)), self._current(tensor)
        if isinstance(holder._data, Array):
            array = holder._lend()
            if id(holder) in self.inputs:
                self.keep_if_exposed(*self.inputs[id(holder)])
            return array
        if not any(map(_comes_from_outside, self._needed([self.value_of(holder).node]))) and not self.known:
            holder._data = array
            self.constants[id(holder)] = self.live.pop(id(holder))
        return array

    def _strided(self, view: View, whole: Callable[[Tensor], Array]) -> np.ndarray:
        self.symbols.fix(symbols_in(view.layout))
        return elements_of(view, np.asarray(whole(view.base)), lambda start: int(np.asarray(self.array_of(start))))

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
                sum(map(_comes_from_outside, needed)) == sum(map(self._is_number, sources.values()))
            )
            if not is_constant and (self.speculating or self.mapping):
                raise CannotStage("Python needs the value of a tensor")
            if any(node.communicates for node in needed):
                self.needs_python("Python needs the value of a tensor that other ranks have a part in")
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
            if self.keeps_history and not self.stages and (arrays := self.if_cheap([value])) is not None:
                return arrays[0].copy()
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
        if self.obstacle:
            reason += f", and a branch or loop on it cannot go into the graph, as {self.obstacle}"
        if self.run_part is None:
            hint = "" if self.path_fails else "GRAPH_MODE can run it, by tracing it on each call."
            raise TraceError(f"This cannot be compiled to one graph: {reason}.", hint).at(user_origin())
        if not self.reusable:
            return
        if self.guard_builder.bypasses_copy and not self.has_had_effects():
            self.restart(reason)
        self.symbols.fix_inputs(reason)
        if has_unknown_links(self):
            self.restart("a variable may share memory with another after a branch or loop")
        self._join_originals()
        # What the graph assumes of sizes from data is checked while a restart is still possible.
        if (self.assumes_whole_windows or self.symbols.measured) and not self.mapping:
            try:
                self.run_so_far()
            except (BoundsError, ShapeError):
                self.restart("a size from data is not what the graph assumed")
        with self.active():
            resolve_reshapes(self)
        log.info("Tracing on each call, because %s (%s)", reason, user_origin().place)
        self.reusable = False
        for tensor, value in self.inputs.values():
            self.keep_if_exposed(tensor, value)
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

    def original_of(self, argument: Tensor) -> Tensor:
        return self._originals.get(id(argument), argument)

    def unlink(self) -> None:
        for tensor in self.linked_tensors():
            vars(tensor).pop("_links", None)
        self._linked = []

    def keeps_tensors(self, results: Sequence[Any]) -> bool:
        """Whether a tensor that was made in the trace has been stored somewhere, such as in a cache."""
        expected = held_by([*results, *(tensor for pair in self.writes.values() for tensor in pair)])
        if not expected.issuperset([*self.live, *self.constants]):
            gc.collect()  # it may be only garbage with a cycle
        return not expected.issuperset([*self.live, *self.constants])

    def run_so_far(self, last: bool = False) -> None:
        """Compute every tensor that still exists. Unless the history is still needed, each gets its array."""
        written = {key: base for key, (base, _) in self.writes.items() if key not in self._originals}
        if not all(isinstance(base, Parameter) for base in written.values()):
            shared_bases(written, {key: each for key, (each, _) in self.inputs.items() if key not in self._originals})
        tensors = [
            (each, data)
            for each in self.live.values()
            if isinstance(data := each._data, Value) and data.node in self.graph
        ]
        wanted = list({value: None for _, value in tensors if value not in self.known})
        counts = {name: value for name, value in self.symbols.measured.items() if value.node in self.graph}
        wanted += [value for value in counts.values() if value not in self.known and value not in wanted]
        effects = [node for node in self.graph.since(self._ran_until) if node.has_effect]
        for node in effects if self.keeps_history else ():
            if node.communicates:  # a gradient may need what it receives, and cannot get that again
                if can_keep_received(node):
                    keep_received(self.graph, node)
                wanted = list(dict.fromkeys([*wanted, *node.results]))
        if wanted or effects:
            roots = [value.node for value in wanted] + effects
            nodes = self._to_compute(self._needed(roots))
            if gradients := [node for node in nodes if node.prim is PULL_BACK]:
                wanted = list(dict.fromkeys([*wanted, *(value for node in gradients for value in node.results)]))
                if self.known:  # a gradient goes back through what has run, and computes that again
                    first = min(
                        value.node.serial for node in gradients for value in node.operands[-len(node.results) :]
                    )
                    nodes = self._to_compute(self._needed(roots, again_from=first))
            self.known.update(zip(wanted, self._run(nodes, wanted), strict=True))
        if counts:
            self.symbols.learn({name: int(np.asarray(self.known[value])) for name, value in counts.items()})
        self._ran_until, self._open = self.graph.now(), set()
        if last or not self.keeps_history:
            taken: set[Value] = set()
            for tensor, value in tensors:  # each gets memory of its own
                tensor._data = self.known[value].copy() if value in taken or self.outlives_call else self.known[value]
                taken.add(value)
        if not self.keeps_history:
            self._begin_graph()

    def _to_compute(self, nodes: Iterable[Node]) -> list[Node]:
        return _in_order([node for node in nodes if node not in self.data])

    def _run(self, nodes: Sequence[Node], wanted: Sequence[Value]) -> list[Array]:
        assert self.run_part
        return self.run_part(Part(nodes, wanted, self._source_of, self.keeps_history))

    def _source_of(self, value: Value) -> Tensor | Array:
        if value.node in self.data:
            return self.data[value.node]
        return self.known[value] if value in self.known else self.sources[value]

    def finish_by_parts(self) -> None:
        """For a trace that is not reused. A gradient may still go back through it, from its inputs as they were."""
        self.run_so_far(last=True)
        if self.outlives_call:
            self.known = {value: slot_of(tensor).share() for tensor, value in self.inputs.values()} | self.known
        else:
            self.known, self.data = {}, {}  # the trace itself goes only with the next garbage collection
        for key, (target, value) in self.writes.items():
            if key not in self._originals:
                target._store(array_of(value))
        self.inputs, self.sources, self.writes, self.constants = {}, {}, ChainMap(), WeakValueDictionary()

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


active_trace = cast("Callable[[], Trace | None]", recorder.get)


def _comes_from_outside(node: Node) -> bool:
    return node.prim is INPUT or node.communicates


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted([node for node in nodes if node.prim is not INPUT], key=attrgetter("rank"))


def slot_of(tensor: Tensor) -> Slot:
    return tensor.slot if isinstance(tensor, Parameter) else SharedSlot(tensor._writable())
