"""Python numbers that change from call to call, such as a rate or a position, and so become inputs of the graph.

A trace gets a stand-in for such a number. Python's arithmetic on it is written on a tape, which each call evaluates
with Python's own operators, so the results are exactly Python's. What meets a tensor is an input of the graph. What
Python decides by it, or needs the value of, is a guard.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir import primitives as prims
from ...ir.types import F64, I64
from ..jit.guards import MISSING, Source, is_same
from ..tensor import Tensor, Variable, apply, constant, tracer, untracked
from ..trees import leaves, map_leaves
from .traced_number import Number, Specializable, plain

VALUES_BEFORE = 3  # a number varies from the trace in which it has its third value
MOST_ARGUMENTS = 64  # that may vary in one call
MOST_REMEMBERED = 4096  # places, of one function


class MutableInt(int):
    """An int that varies from the first call."""


class MutableFloat(float):
    """A float that varies from the first call."""


_MUTABLE = {int: MutableInt, float: MutableFloat}
_PYTHON = (int, float, MutableInt, MutableFloat)
NUMBERS = frozenset([*_PYTHON, np.float64, np.float32, np.float16, np.int64, np.int32])


def mutable(input_data: Any, dynamic_len: bool = False) -> Any:
    """Marks the numbers in it as inputs of a compiled function, as its Tensors are anyway.

    A list of another length is traced again, whatever `dynamic_len` says.
    """
    if not any(type(leaf) in _MUTABLE for leaf in leaves(input_data)):
        return input_data
    return map_leaves(lambda leaf: _MUTABLE[type(leaf)](leaf) if type(leaf) in _MUTABLE else leaf, input_data)


class NumberHistory:
    """What the traces of one function have found out about the numbers that it reads. A key names a place."""

    def __init__(self) -> None:
        self.has_varied = False
        self.varying: set[Hashable] = set()
        self.pinned: set[Hashable] = set()  # those that the function needs the values of
        self.suspects: set[Hashable] = set()  # those that varied in a trace that failed
        self._breaking: set[Hashable] = set()  # those that were inputs of a trace with a graph break
        self._breaks_anyway = False
        self._values: dict[tuple[Hashable, type], set[str]] = {}

    def observe(self, key: Hashable, value: Any) -> None:
        if key not in self.varying:
            if len(self._values) >= MOST_REMEMBERED:
                self._values = {}
            (values := self._values.setdefault((key, type(value)), set())).add(repr(value))
            if len(values) >= VALUES_BEFORE:
                self.varying.add(key)

    def varies(self, key: Hashable, value: Any) -> bool:
        if key not in self.varying and type(value) is not MutableInt and type(value) is not MutableFloat:
            return False
        return key not in self.pinned and (self._breaks_anyway or key not in self._breaking)

    def learn(self, tape: Tape, is_reusable: bool) -> None:
        if not tape.fed:
            self._breaks_anyway = not is_reusable
        if is_reusable:
            self.pinned |= tape.specialized - tape.fed
        else:
            self._breaking |= tape.fed


class NumberArguments:
    """The numbers among a call's arguments, in the order of the signature. A position is a key of the `history`."""

    __slots__ = ("history", "values", "varying")

    def __init__(self, history: NumberHistory | None) -> None:
        self.history, self.values, self.varying = history, list[Any](), list[int]()

    def add(self, value: Any) -> bool:
        """Returns whether the number varies, so that its value is no part of the signature."""
        position = len(self.values)
        self.values.append(value)
        if self.history and position < MOST_ARGUMENTS and self.history.varies(position, value):
            self.varying.append(position)
            return True
        return False

    def observe(self) -> bool:
        """Comes before a new trace. Returns whether more of the numbers vary now."""
        if not (history := self.history):
            return False
        values = list(enumerate(self.values[:MOST_ARGUMENTS]))
        for position, value in values:
            history.observe(position, value)
        count = sum(history.varies(*each) for each in values)
        history.has_varied |= count > 0
        return count > len(self.varying)


class _Step(NamedTuple):
    """Computes one of a tape's values from others. It must have the same type again or, if `is_guard`, be the same."""

    result: int
    function: Callable[..., Any]
    operands: tuple[int, ...]
    is_guard: bool


class Tape:
    """What one trace has computed from varying numbers. `values` has all that they were in that trace."""

    def __init__(self, history: NumberHistory) -> None:
        self.history, self.is_open, self.calls = history, True, 0
        self.values: list[Any] = []
        self.steps: list[_Step] = []
        self.arguments: list[tuple[int, int]] = []  # each one's place in `values`, and among a call's numbers
        self.inputs: list[int] = []  # of the graph, after the tensors that are passed
        self.varying: set[Hashable] = set()  # the keys of all its numbers,
        self.specialized: set[Hashable] = set()  # of those whose own values Python needed,
        self.guarded: set[Hashable] = set()  # of those that any guard depends on,
        self.fed: set[Hashable] = set()  # and of those that any input depends on
        self._observed: set[Hashable] = set()
        self._sources: dict[Hashable, Varying] = {}
        self._tensors: dict[int, tuple[Tensor, Varying]] = {}  # by their places in `values`

    def argument(self, position: int, value: Any) -> Varying:
        self.arguments.append((len(self.values), position))
        return self._leaf(self._add(value), position)

    def source(self, source: Source, value: Any) -> Varying | None:
        """Returns the stand-in for a number in Python's state, if that varies."""
        key = id(source.owner), source.key
        if (known := self._sources.get(key)) is not None and is_same(known.value, value):
            return known
        if key not in self._observed:
            self._observed.add(key)
            self.history.observe(key, value)
        if not self.history.varies(key, value):
            return None
        self._sources[key] = self._leaf(self._step(source.read, (source.owner, source.key, MISSING), value), key)
        return self._sources[key]

    def _leaf(self, index: int, key: Hashable) -> Varying:
        self.history.has_varied = True
        self.varying.add(key)
        leaf = _stand_in(self, index, frozenset([key]))
        leaf.is_leaf = True
        return leaf

    def _add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _step(self, function: Callable[..., Any], operands: Sequence[Any], value: Any, is_guard: bool = False) -> int:
        places = tuple(each.index if isinstance(each, Varying) else self._add(each) for each in operands)
        self.steps.append(_Step(index := self._add(value), function, places, is_guard))
        return index

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Calls a pure function of numbers."""
        operands = tuple(
            plain(each) if isinstance(each, Varying) and each.tape is not self else each for each in operands
        )
        varying = [each for each in operands if isinstance(each, Varying)]
        try:
            value = function(*(each.value if isinstance(each, Varying) else each for each in operands))
        except Exception:  # which the function may catch
            for each in varying:
                each.specialize()
            raise
        if not self.is_open:
            return value
        keys = frozenset[Hashable]().union(*(each.keys for each in varying))
        if type(value) in NUMBERS:
            result = _stand_in(self, self._step(function, operands, value), keys)
            result.formula = function, operands
            return result
        if isinstance(value, bool | np.bool_):
            self._step(function, operands, value, is_guard=True)
            self.guarded |= keys
        else:
            for each in varying:
                each.specialize()
        return value

    def specialize(self, number: Varying) -> None:
        self._step(operator.pos, [number], +number.value, is_guard=True)
        self.guarded |= number.keys
        if number.is_leaf:
            self.specialized |= number.keys

    def tensor(self, number: Varying, add_input: Callable[[Tensor], Tensor]) -> Tensor:
        if number.index not in self._tensors:
            self.inputs.append(number.index)
            self.fed |= number.keys
            self._tensors[number.index] = add_input(untracked(_as_array(number.value))), number
        return self._tensors[number.index][0]

    def number_of(self, tensor: Tensor) -> Varying | None:
        return next((number for each, number in self._tensors.values() if each is tensor), None)

    def close(self) -> None:
        """A stand-in that outlives the trace is from now on just its value."""
        self.is_open, self._sources, self._tensors = False, {}, {}

    def evaluate(self, numbers: Sequence[Any]) -> list[Tensor] | None:
        """Returns the graph's inputs for a call with these numbers among its arguments, or None if a guard fails."""
        values = self.values.copy()
        for index, position in self.arguments:
            values[index] = numbers[position]
        try:
            for result, function, operands, is_guard in self.steps:
                old, new = values[result], function(*[values[each] for each in operands])
                if type(new) is not type(old) or (is_guard and not is_same(new, old)):
                    return None
                values[result] = new
            inputs = [untracked(_as_array(values[index])) for index in self.inputs]
        except Exception:  # a new trace meets the error again, at the user's line
            return None
        self.calls += 1
        return inputs

    def inputs_of_trace(self) -> list[Tensor]:
        return [untracked(_as_array(self.values[index])) for index in self.inputs]

    def has_the_same_sources(self) -> bool:
        """Whether the function has left the numbers that it read as they were."""
        reads = (step for step in self.steps if self.values[step.operands[-1]] is MISSING)
        return all(
            is_same(step.function(*(self.values[each] for each in step.operands)), self.values[step.result])
            for step in reads
        )


def _as_array(number: Any) -> np.ndarray:
    return np.array(number, F64 if isinstance(number, float) else I64)


def _fits(number: Any) -> bool:
    return isinstance(number, float) or -(2**63) <= number < 2**63


class Varying(Specializable):
    """Stands for a number, and claims its class. Code that knows nothing of it ends up asking for the value."""

    is_leaf = False
    formula: tuple[Any, tuple[Any, ...]] = None, ()

    def __init__(self, tape: Tape, index: int, keys: frozenset[Hashable]) -> None:
        self.tape, self.index, self.keys, self.value = tape, index, keys, tape.values[index]
        self._is_specialized = False

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return type(self.value)

    def specialize(self) -> Any:
        if self.tape.is_open and not self._is_specialized:
            self._is_specialized = True
            self.tape.specialize(self)
        return self.value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(type(self.value), name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        if name in ("item", "is_integer"):
            return lambda: self.tape.apply(getattr(type(self.value), name), self)
        return getattr(self.specialize(), name)

    def __bool__(self) -> bool:
        return bool(self.tape.apply(bool, self))

    def __round__(self, *digits: Any) -> Any:
        return self.tape.apply(round, self, *digits)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.specialize(), dtype)

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(is_number, operands)):
            return self.tape.apply(function, *operands)
        return getattr(function, method)(*map(plain, operands), **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (+self.specialize(),)


def is_number(value: Any) -> bool:
    """Whether a tape can take it as an operand."""
    return type(value) in NUMBERS or type(value) is bool or isinstance(value, Varying)


def _define_binary(name: str, is_reflected: bool) -> None:
    function = getattr(operator, f"__{name}__")

    def method(self: Varying, other: Any) -> Any:
        if is_number(other):
            return self.tape.apply(function, other, self) if is_reflected else self.tape.apply(function, self, other)
        if isinstance(other, Tensor):
            return NotImplemented
        if name in ("eq", "ne") and (other is None or type(other) in (str, tuple, list)):
            return name == "ne"
        return function(other, self.specialize()) if is_reflected else function(self.specialize(), other)

    setattr(Varying, f"__{'r' if is_reflected else ''}{name}__", method)


def _define_unary(name: str, function: Callable[..., Any], needs_value: bool) -> None:
    def method(self: Varying, *args: Any) -> Any:
        return function(self.specialize(), *args) if needs_value else self.tape.apply(function, self)

    setattr(Varying, f"__{name}__", method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    _define_binary(_name, is_reflected=False)
    _define_binary(_name, is_reflected=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define_binary(_name, is_reflected=False)
for _function in (operator.neg, operator.pos, operator.invert, abs, math.floor, math.ceil, math.trunc):
    _define_unary(_function.__name__, _function, needs_value=False)
for _function in (int, float, complex, str, repr, format, hash):
    _define_unary(_function.__name__, _function, needs_value=True)

_LINEAR = {operator.add: prims.ADD, operator.sub: prims.SUB, operator.mul: prims.MUL}


class _PythonNumber(Varying, Variable):
    """Stands for one of Python's own numbers, which follow the dtype of a tensor. NumPy's do so after `.item()`."""

    def number(self) -> Any:
        trace = tracer()
        if not trace or trace.tape is not self.tape or not self.tape.is_open:
            return self.specialize()
        if not isinstance(self.value, float) and not self.tape.apply(_fits, self):
            return self.specialize()
        function, operands = self.formula
        if function in _LINEAR and all(isinstance(each, int) and _fits(_value(each)) for each in operands):
            # The graph does this too, and so can tell the length of `x[position : position + 2]`.
            terms = [each.number() if isinstance(each, Variable) else constant(each, I64) for each in operands]
            return Number.of(apply(_LINEAR[function], *terms))
        return Number.of(self.tape.tensor(self, lambda tensor: trace.add_argument(tensor, "number")))


class _Integer(Varying):
    def __index__(self) -> int:
        return int(self.specialize())


class _PythonInt(_PythonNumber, _Integer):
    pass


def _value(number: Any) -> Any:
    return number.value if isinstance(number, Varying) else number


def _stand_in(tape: Tape, index: int, keys: frozenset[Hashable]) -> Varying:
    value = tape.values[index]
    if type(value) in _PYTHON:
        return (_PythonNumber if isinstance(value, float) else _PythonInt)(tape, index, keys)
    return (_Integer if isinstance(value, np.integer) else Varying)(tape, index, keys)
