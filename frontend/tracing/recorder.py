"""Records primitives as the nodes of a graph, and knows which tensors stand for its inputs and values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, cast
from weakref import WeakValueDictionary

import numpy as np

from ...backends.runtime.buffers import Array
from ...backends.runtime.slots import Slot
from ...backends.runtime.undo import as_bytes
from ...ir.errors import Origin, TraceError
from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.mpi import transfer_count
from ...ir.primitive import Primitive, recorder
from ...ir.primitives import CONST
from ...ir.sizes import symbols_in
from ...ir.types import TensorType
from ...passes.transforms.autodiff import CustomVjp, GradientHook
from ..jit.guard_builder import GuardBuilder
from ..logs import log
from ..origins import running_operator, user_origin
from ..parameter import Parameter
from ..tensor import Tensor, escaped, is_exposed
from ..trees import map_leaves
from .symbolic_sizes import Host, Symbols
from .varying import Tape, Varying

MAX_NODES = 200_000  # of a graph that is to be compiled, which ends an endless loop too

_type_of = lru_cache(maxsize=1024)(TensorType)  # which checks its shape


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


class Part(NamedTuple):
    """Nodes of a trace that must run now, in order, for the values that are `wanted`.

    `source_of` gives the tensor or the array that holds any other value which they read.
    """

    nodes: Sequence[Node]
    wanted: Sequence[Value]
    source_of: Callable[[Value], Tensor | Array]
    is_differentiated: bool


RunPart = Callable[[Part], list[Array]]


class Recorder:
    """The first of the three layers of a `Trace`, which explains the arguments."""

    def __init__(self, run_part: RunPart | None, reusable: bool, tape: Tape | None) -> None:
        self.run_part, self.reusable, self.stages, self.tape = run_part, reusable, reusable, tape
        self.guard_builder = GuardBuilder(reusable)
        self.guards = self.guard_builder.guards
        self.speculating: list[Hashable] = []  # the statements whose paths are being traced speculatively
        self.unstaged: set[Hashable] = set()  # those for which that has failed
        self.obstacle = ""  # and the last reason
        self.path_fails = False  # whether that is an error in one of its paths
        self.differentiating = self.mapping = 0  # how many calls of `grad` and of `vmap` are under way
        self.has_numbers = False  # whether there are stand-ins for Python's numbers
        self.names_composites = False  # whether an export wants to know them
        self.custom_vjps: dict[int, CustomVjp] = {}
        self.gradient_hooks: dict[Value, list[GradientHook]] = {}
        self.in_jit = False  # whether a function that `jit` has wrapped is running
        self.symbols, self.fixed_because = Symbols(cast(Host, self)), ""
        self.scope = ""
        self.scopes: dict[int, str] = {}  # the attribute path of each Cell, by id
        self.arguments: list[Tensor] = []
        self._originals: dict[int, Tensor] = {}  # the caller's tensor for each argument, by that one's id
        self.born: dict[int, int] = {}  # by id, when each tensor of the trace was made
        self.births = itertools.count()
        self._origin: Origin | None = None  # for new nodes, in place of the user's present line
        self._earlier_transfers = transfer_count()
        self._begin_graph()

    def _begin_graph(self) -> None:
        self.graph = Graph()
        self.inputs: dict[int, tuple[Tensor, Value]] = {}
        self.sources: dict[Value, Tensor] = {}  # the same, by the values
        self.data: dict[Node, np.ndarray] = {}  # copies of exposed inputs, and constants that another call may change
        self.constants: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self.live: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = recorder.set(self)
        try:
            yield
        finally:
            recorder.reset(token)

    def add_argument(
        self, tensor: Tensor, name: str, type: TensorType | None = None, original: Tensor | None = None
    ) -> Tensor:
        """It must be a stand-in, since the function may also reach the `original` in another way.

        Its `type` may have symbols.
        """
        self._add_input(tensor, type or tensor.ir_type, name)
        self.symbols.in_use |= bool(symbols_in(type))
        self.arguments.append(tensor)
        if original is not None:
            self._originals[id(tensor)] = original
        return tensor

    def _add_input(self, tensor: Tensor, type: TensorType, name: str, weight: bool = False) -> Value:
        self.inputs[id(tensor)] = tensor, (value := self.graph.add_input(type, name, weight))
        self.sources[value] = tensor
        self.keep_if_exposed(tensor, value)
        return value

    def keep_if_exposed(self, tensor: Tensor, value: Value) -> None:
        """In a trace for one call, Python may write to an input's array before the nodes that read it have run."""
        if not (self.reusable or tensor._has_slot) and is_exposed(tensor._data) and value.node not in self.data:
            self.data[value.node] = np.array(tensor._data)

    def has_read_from(self, array: np.ndarray) -> bool:
        held = (tensor._data for tensor, _ in self.inputs.values())
        return any(is_exposed(each) and np.may_share_memory(each, array) for each in held)  # pyright: ignore

    def _was_rewritten(self, tensor: Tensor, value: Value) -> bool:
        kept = self.data.get(value.node)
        return kept is not None and not np.array_equal(as_bytes(kept), as_bytes(np.asarray(tensor._data)))

    def register(self, tensor: Tensor) -> None:
        """A tensor that is made inside the trace is a constant, a value of the graph or a view."""
        is_constant = type(tensor._data) is not Value and isinstance(tensor._data, Array)
        (self.constants if is_constant else self.live)[key := id(tensor)] = tensor
        self.born[key] = next(self.births)

    def has_made(self, tensor: Tensor) -> bool:
        return id(tensor) in self.born and (id(tensor) in self.live or id(tensor) in self.constants)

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

    def _own_value(self, tensor: Tensor) -> Value:
        """The value of a tensor that is no view, before any write to it."""
        if (found := self.inputs.get(id(tensor))) and not (self.data and self._was_rewritten(*found)):
            return found[1]
        if type(data := tensor._data) is Value and data.node in self.graph:
            return data
        if not isinstance(data, Array):
            raise escaped(tensor)
        if id(tensor) in self.born and id(tensor) in self.constants:
            value = self.record(CONST, (), {"value": np.array(data)})
            if not self.stages:
                self.data[value.node] = value.node.attrs["value"]
            return value
        if not isinstance(tensor, Parameter):
            return self._add_input(tensor, _type_of(data.dtype, data.shape), "captured")
        self.guard_builder.watch(tensor)
        return self._add_input(tensor, _type_of(data.dtype, data.shape), tensor.name, weight=True)

    def leave_speculation(self, reason: str) -> None:
        """Before something that cannot be undone."""
        if self.speculating or self.mapping:
            raise CannotStage(reason)

    def has_had_effects(self) -> bool:
        """Whether the function has changed Python's state, or communicated, so that it cannot start again."""
        return self.guard_builder.has_changed_state() or transfer_count() != self._earlier_transfers

    def restart(self, reason: str) -> NoReturn:
        """For what no graph can do for every call, and which is found too late for a graph break."""
        if self.reusable and self.run_part and not self.has_had_effects():
            log.info("Tracing on each call, because %s (%s)", reason, user_origin().place)
            raise Restart
        self.leave_speculation(reason)
        raise TraceError(
            f"This cannot be compiled: {reason}.",
            "PYNATIVE_MODE runs it. Or take a .copy(), or make the position a number.",
        ).at(user_origin())
