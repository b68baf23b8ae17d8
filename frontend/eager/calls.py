"""Traces an operator once for each signature, and serves later calls from that graph.

On small tensors, an operator's Python costs many times its arithmetic, and on large ones NumPy does. Outside a trace
the graph runs as a Plan. In an eager gradient's trace it is one node, so that a step is quick to trace and to look up.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...backends.runtime.random import drawing
from ...backends.runtime.slots import Slot
from ...ir.errors import CellcError
from ...ir.graph import Graph, extract
from ...ir.interpreter import Interpreter, interpreter
from ...ir.primitive import Kind, Primitive
from ...ir.primitives import CONST
from ..context import Placement
from ..jit.program_cache import Programs
from ..jit.results import Results
from ..jit.signature import PLAIN_VALUES, is_plain, signature_of
from ..jit.writes import Writes
from ..origins import running_operator, user_origin
from ..parameter import Parameter
from ..tensor import Tensor, base_of, layout_of, untracked, wrap
from ..tracing.functionalizer import links_of
from ..tracing.trace import Trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .caches import OVERHEAD, Cache
from .costs import share_of_tracing
from .operands import runner
from .plans import Plan, situation

CALLS_BEFORE = 16  # of a small call, which cost about as much as tracing it does
LARGE = 1 << 16  # elements in the arguments, from which a call may be worth tracing at once
MOST_ON_TRUST = 32  # signatures of one operator; one that meets more may never meet them again
MOST_COUNTED = 1 << 14

UNSERVED: Any = object()
"""What the functions here return for a call that the operator's body must make itself. Nothing has changed then."""

_Function = Callable[..., Any]

_served = Cache[Callable[..., Any]](room=1 << 18)
_counts = Cache[Counter[int]](room=1)  # by a signature's hash, which keeps no argument alive
_traced = Cache[tuple[int, float]](room=1 << 12)  # by operator: its large signatures, and what an element can repay


def operator() -> None:
    """Names the files in which `save_graphs` keeps an operator's graphs."""


_programs = Programs(operator, general=True)


def run(owner: Hashable, function: _Function, args: tuple[Any, ...], attrs: dict[str, Any], at_once: bool) -> Any:
    """Returns the result of a call outside any trace. The `owner` tells functions apart."""
    signature, found = signature_of(args, attrs, (owner, where := situation(at_once)), False, {})
    if (serve := _served.get(signature)) is None:
        when, elements = where[1], sum(each.size for each in found.values())
        if not _is_due(owner, signature, when, elements) or not is_plain(signature):
            return UNSERVED
        call = _Call.trace(function, args, attrs, found, differentiating=0)
        if when == "hot" and elements >= LARGE:
            traces, rate = _traced.get(owner) or (0, 0)
            _traced.put(owner, (traces + 1, max(rate, share_of_tracing(call.traced.graph) / elements if call else 0)))
        serve = _served.put(signature, call.planned(when, found) if call else _refuse, call.size if call else 1)
    try:
        return serve([*found.values()])
    except CellcError:  # such as a bad index, which the body reports with the user's line
        return UNSERVED


def record(trace: Trace, owner: Any, function: _Function, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    """Returns the result of a call in an eager trace."""
    signature, found = signature_of(args, attrs, (owner, trace.differentiating > 0), False, {})
    if (serve := _served.get(signature)) is None:
        # A call that has come in other shapes will come again. One whose numbers differ keeps them as data instead.
        if _count((signature[0], *[each for each in signature if type(each) is not tuple])) == 1:
            return UNSERVED
        # So does one whose numbers are drawn from many, since each would give the step another structure.
        if not is_plain(signature) or _count((owner, *[each.ir_type for each in found.values()])) > MOST_ON_TRUST:
            return UNSERVED
        call = _Call.trace(function, args, attrs, found, trace.differentiating)
        serve = _served.put(signature, call.summarized(owner.name) if call else _refuse, call.size if call else 1)
    return serve([*found.values()], trace)


def _is_due(owner: Hashable, signature: Hashable, when: str, elements: int) -> bool:
    """Whether to trace a call. Where sizes or numbers keep changing, its work must be worth the tracing."""
    if when == "always" or (calls := _count(signature)) > CALLS_BEFORE:
        return True
    traces, rate = (when == "hot" and _traced.get(owner)) or (0, 0)
    return elements >= LARGE and (traces < MOST_ON_TRUST or calls * elements * rate >= 1)


def _count(signature: Hashable) -> int:
    if (counts := _counts.get(None)) is None or len(counts) > MOST_COUNTED:
        counts = _counts.put(None, Counter())
    counts[number := hash(signature)] += 1
    return counts[number]


def _refuse(*_: Any) -> Any:
    return UNSERVED


class _Call:
    """An operator's graph for one signature. Beside its arguments, it may read and write only random `streams`."""

    def __init__(self, trace: Trace, result: Any) -> None:
        self.results, self.writes = Results(trace, result, copies_parameters=False), Writes(trace)
        read, written = trace.captured()
        self.traced = trace.finish(self.results.take_outputs())
        by_slot = {id(each.slot): each for each in (read | written).values()}
        self.streams = [by_slot[id(slot)] for slot in self.traced.slots]
        self.drawn = [by_slot[id(slot)] for slot in self.traced.updates]
        constants = sum(node.result.type.nbytes for node in self.traced.graph.ordered(CONST))
        self.size = OVERHEAD + len(self.traced.graph) + constants // 1024

    @staticmethod
    def trace(
        function: _Function, args: Any, attrs: Any, found: dict[int, Tensor], differentiating: int
    ) -> "_Call | None":
        """Returns None if the call depends on more than its signature, such as on a value that Python reads."""
        trace = Trace(None)
        trace.differentiating = differentiating
        token = running_operator.set("")
        try:
            stand_ins = {key: trace.add_argument(_stand_in(each), "x") for key, each in found.items()}
            args, attrs = map_leaves(lambda leaf: stand_ins.get(id(leaf), leaf), (args, attrs))
            with trace.active():
                result = function(*args, **attrs)
            if not all(type(leaf) in (Tensor, Parameter) or isinstance(leaf, PLAIN_VALUES) for leaf in leaves(result)):
                return None
            if trace.symbols.in_use or trace.assumes_whole_windows or trace.custom_vjps or trace.read_by_python:
                return None
            if trace.graph.collectives():  # a call that fails would be made again
                return None
            captured = [each for tensors in trace.captured() for each in tensors.values()]
            if not all(isinstance(each, Parameter) and each.slot.volatile for each in captured):
                return None
            call = _Call(trace, result)
        except Exception:  # the body will raise it again, if it is the user's fault
            return None
        finally:
            running_operator.reset(token)
        trace.guard_builder.finish()
        return None if trace.guard_builder.obstacle or not (call.streams or trace.guards.are_empty()) else call

    def planned(self, when: str, found: dict[int, Tensor]) -> Callable[[list[Tensor]], Any]:
        traced, results, writes, memory = self.traced, self.results, self.writes, Placement.memory
        graph, build = traced.graph, results.build
        if not graph.outputs and not graph.operations():  # it only takes views
            return lambda tensors: build([], tensors)
        if not writes:
            run = runner(graph, _programs, when, [*found.values()])
            return lambda tensors: build(run(tensors), tensors)
        if when != "always" and any(node.prim.in_place for node in graph) and traced.written:
            return _refuse  # an update of a part must cost only what it writes
        plan = Plan(traced, _programs, when, [number for number, each in enumerate(found.values()) if each._has_slot])

        def run_with_state(tensors: list[Tensor]) -> Any:
            if writes.shared(tensors):
                return UNSERVED
            with drawing():
                return build(writes.run(plan.run, memory, tensors), tensors)

        return run_with_state

    def summarized(self, name: str) -> Callable[[list[Tensor], Trace], Any]:
        (graph, _, _, written), build, streams, drawn = self.traced, self.results.build, self.streams, self.drawn
        if not graph.outputs and not graph.operations():
            return lambda tensors, _: build([], tensors)
        types, (checks, checked) = [value.type for value in graph.outputs], _checks(graph)
        prim = Primitive(
            name, Kind.STRUCTURE, lambda *_: types, NotImplemented, effect=bool(checks), body=graph, is_listed=False
        )
        count = len(types) - len(written) - len(drawn)

        def record(tensors: list[Tensor], trace: Trace) -> Any:
            if written and not _are_apart(tensors, written):
                return UNSERVED
            operands = [*map(trace.value_of, [*tensors, *streams] if streams else tensors)]
            origin = user_origin(name, trace.scope)
            if checks and (arrays := trace.if_cheap([operands[number] for number in checked])) is not None:
                try:
                    checks(list(map(np.asarray, arrays)))
                except CellcError:
                    return UNSERVED
            outputs = trace.graph.append(prim, operands, {}, origin, types).results
            if count < len(outputs):
                for target, new in zip([*(tensors[n] for n in written), *drawn], outputs[count:], strict=True):
                    target.assign(wrap(new))
            return build(outputs[:count], tensors, wrap)

        return record


def _stand_in(tensor: Tensor) -> Tensor:
    """Returns a tensor of the same type and strides, whose values take no memory and are never read."""
    if isinstance(tensor, Number):
        raise TypeError("Only its own trace knows a number's rules.")
    array = np.broadcast_to(np.zeros((), tensor._data.dtype), tensor._data.shape)
    if isinstance(tensor, Parameter):
        stand_in = Parameter.__new__(Parameter)
        vars(stand_in).update(slot=Slot(array), name=tensor.name, requires_grad=tensor.requires_grad)
        return stand_in
    stand_in, layout = untracked(array), layout_of(tensor)
    stand_in._is_borrowed, stand_in._strides = True, None if layout.is_contiguous else layout.strides
    return stand_in


def _checks(graph: Graph) -> tuple[Interpreter | None, list[int]]:
    """Returns what makes just a graph's checks of indices, and the numbers of the inputs that it takes."""
    if not any(node.has_effect for node in graph.operations()):
        return None, []
    checks, _ = extract(graph.ordered(), [], graph.inputs)
    checks.sweep()
    used = [number for number, value in enumerate(checks.inputs) if checks.users(value)]
    checks.set_inputs([checks.inputs[number] for number in used])
    return interpreter(checks), used


def _are_apart(tensors: Sequence[Tensor], written: Sequence[int]) -> bool:
    """Whether those that are written to are Parameters, which no other of the tensors is a view of."""
    bases = [id(base_of(each)) for tensor in tensors for each in (tensor, *[link.source for link in links_of(tensor)])]
    return all(isinstance(tensors[n], Parameter) and bases.count(id(tensors[n])) == 1 for n in written)
