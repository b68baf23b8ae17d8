"""How a call enters a trace: its tensors become the graph's inputs, and the function runs on stand-ins for them."""

import inspect
import itertools
from collections.abc import Callable, Collection
from functools import partial
from types import GeneratorType
from typing import Any

from ...ir.types import sizes_given
from ..control.calls import callee
from ..control.recording import real
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor, array_of, base_of, layout_of, untracked
from ..tracing.symbolic_sizes import as_number
from ..tracing.trace import Trace
from ..tracing.varying import NUMBERS
from ..trees import is_mapping, is_sequence, leaves, map_items, map_leaves
from .guards import is_same
from .signature import Types, attributes_of, is_argument

# An iterator would compute after its trace has ended, and be empty on the next call. MindSpore gives these too.
_GATHERED = {zip: tuple, map: tuple, enumerate: tuple, reversed: tuple, filter: list, GeneratorType: list}


def trace_call(trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    def returned(leaf: Any) -> Any:
        """A Parameter is returned as its present value, which later calls do not change."""
        if isinstance(leaf, ParameterTuple):
            return tuple(map(returned, leaf))
        if kind := _GATHERED.get(type(leaf)):
            return map_leaves(returned, kind(leaf))
        if isinstance(leaf, Tensor) and isinstance(base := base_of(leaf), Parameter):
            return leaf if any(base is each for each in trace.arguments) else leaf.snapshot()
        leaf = as_number(leaf)
        return leaf if isinstance(leaf, Tensor) else real(leaf)

    with trace.active():
        return map_leaves(returned, callee(function)(*args, **kwargs))


def _stand_in(tensor: Tensor) -> Tensor:
    """Another object with the same values: in the same slot or the same memory, where that can be."""
    if isinstance(tensor, Parameter):
        stand_in = tensor.__new__(type(tensor))
        vars(stand_in).update(vars(tensor))
        return stand_in
    array, layout = array_of(tensor), layout_of(tensor)
    is_shared = layout.is_contiguous and not (base := base_of(tensor))._is_borrowed and not isinstance(base, Parameter)
    stand_in = untracked(array if is_shared else array.copy())
    stand_in.__class__, stand_in._strides = type(tensor), None if layout.is_contiguous else layout.strides
    return stand_in


class StandIns:
    """The arguments, with the tensors that `signature_of` collects made inputs of the graph, in its order.

    `varying` has the positions, among the numbers, of those that get stand-ins too.
    """

    def __init__(
        self,
        trace: Trace,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        types: Types,
        varying: Collection[int] = (),
    ) -> None:
        self._varying, self._positions = varying, itertools.count()
        self._trace, self._types = trace, types
        self._entered: dict[int, Any] = {}  # by the id of the caller's object
        self._originals: dict[int, Any] = {}  # by the id of its stand-in
        self._copies: list[tuple[Any, tuple[Any, ...]]] = []  # each container's, with the items that it started with
        self._given: list[tuple[Any, tuple[Any, ...]]] = []  # the same for the caller's lists and dicts
        self.args = tuple(map(self._enter, argument_names(function, len(args)), args))
        self.kwargs = {name: self._enter(name, value) for name, value in kwargs.items()}

    def _enter(self, name: str, value: Any) -> Any:
        if type(value) in NUMBERS:
            return self._number(value)
        if id(value) in self._entered:
            for first, again in zip(leaves(self._entered[id(value)]), leaves(value), strict=True):
                if type(again) in NUMBERS:  # in another call, these may be two containers
                    bool(first == self._number(again))
            return self._entered[id(value)]
        if is_mapping(value) or is_sequence(value):
            entered = map_items(partial(self._enter, name), value)
            self._copies.append((entered, _items(entered)))
            self._trace.guard_builder.add_made(entered, None)
            if not isinstance(value, tuple):
                self._trace.guard_builder.copies[id(value)] = entered
                self._trace.guard_builder.originals[id(entered)] = value
                self._given.append((value, _items(value)))
        elif is_argument(value, weights=True):
            entered = self._trace.add_argument(_stand_in(value), name, declared := self._types.get(id(value)), value)
            self._trace.symbols.examples |= sizes_given([declared], [value.shape]) if declared else {}
        else:
            self._trace.guard_builder.add_outer(entered := value)
        self._entered[id(value)], self._originals[id(entered)] = entered, value
        return entered

    def _number(self, value: Any) -> Any:
        position, tape = next(self._positions), self._trace.tape
        if tape is None or position not in self._varying:
            return value
        self._trace.has_numbers = True
        return tape.argument(position, value)

    def are_out_of_step(self) -> bool:
        """Whether the function has used both a list or dict and its copy, and one of them has changed."""
        return self._trace.guard_builder.bypasses_copy and bool(_changed([*self._given, *self._copies]))

    def are_changed(self) -> bool:
        return bool(_changed(self._copies) or self._with_attributes())

    def _with_attributes(self) -> list[Tensor]:
        return [
            each
            for each in self._trace.arguments
            if id(each) in self._originals and not isinstance(each, Parameter) and attributes_of(each)
        ]

    def write_back(self) -> None:
        """Repeats on the caller's lists, dicts and Tensors what the function did to their stand-ins."""
        for stand_in in self._with_attributes():
            vars(self._originals[id(stand_in)]).update(attributes_of(stand_in))
        for copy in _changed(self._copies):
            original = self._originals[id(copy)]
            with self._trace.active():
                items = map_items(lambda item: self._originals.get(id(item), real(item)), copy)
            original.clear()
            original.update(items) if is_mapping(copy) else original.extend(items)


def _changed(containers: list[tuple[Any, tuple[Any, ...]]]) -> list[Any]:
    return [container for container, before in containers if not is_same(_items(container), before)]


def _items(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if is_mapping(container) else tuple(container)


def shared_containers(args: Any, kwargs: Any, captured: Collection[int]) -> list[int]:
    """What `is` could tell of the lists and dicts among the arguments: which are the same, and which are captured."""
    found, pending, places = [], [*args, *kwargs.values()], dict[int, int]()
    while pending:
        if isinstance(each := pending.pop(), (tuple, list, dict)) and (is_mapping(each) or is_sequence(each)):
            pending += each.values() if isinstance(each, dict) else each
            if not isinstance(each, tuple):
                found.append(id(each) if id(each) in captured else places.setdefault(id(each), len(places)))
    return found


def construct_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a Cell or its `__call__`, the method that names its arguments."""
    if getattr(function, "__name__", "__call__") != "__call__":
        return function
    return getattr(getattr(function, "__self__", function), "construct", function)


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(construct_of(function)).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "input")
    return (names + [f"{rest}{number}" for number in range(count)])[:count]
