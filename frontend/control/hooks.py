"""What a rewritten function calls. Outside a trial, and on values that Python has, each does what Python would."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from typing import Any

from ...ir.primitives import NOT
from ...ir.types import I64
from ..cell import Cell
from ..ops.index.gathers import checked
from ..parameter import Parameter
from ..tensor import Tensor, active_trace, apply, as_dtype
from ..tracing.symbolic_sizes import as_number
from ..tracing.trace import CannotStage
from ..tracing.traced_number import Number, plain
from . import staging
from .calls import callee
from .joining import UNBOUND, UNSET
from .staging import Statement, Turn, choose, is_traced, truth

__all__ = ["UNBOUND", "UNSET", "callee", "choose", "plain", "truth"]


def _statement(names: Sequence[str], live: Sequence[str]) -> Statement:
    frame = sys._getframe(2)

    def read() -> dict[str, Any]:
        found = frame.f_locals
        return {name: found.get(name, UNBOUND) for name in names}

    return Statement((frame.f_code, frame.f_lasti), read, live, frame.f_code.co_name == "construct")


def branch(test: Any, names: Sequence[str], live: Sequence[str]) -> Iterator[Turn]:
    return staging.branch(test, _statement(names, live))


def loop(names: Sequence[str], live: Sequence[str]) -> Iterator[Turn]:
    return staging.loop(_statement(names, live))


def none_of(*values: Any) -> Any:
    truths = list(map(truth, values))
    if not (open := [each for each in truths if isinstance(each, Tensor)]) or any(each is True for each in truths):
        return not any(each is True for each in truths)
    return Number.of(apply(NOT, open[0] if len(open) == 1 else staging.truth(sum(open[1:], open[0]))))


def logic(is_and: bool, value: Any, *others: Callable[[], Any]) -> Any:
    """`value and other() and ...`, or the same with `or`."""
    if not others:
        return value
    ways = (lambda: logic(is_and, others[0](), *others[1:])), (lambda: value)
    return choose(value, *ways[:: 1 if is_and else -1])


# Changes to Python's state.


def changes(what: str) -> None:
    if (trace := active_trace()) and trace.speculating:
        raise CannotStage(f"it changes {what}")


def owner(target: Any, name: str) -> Any:
    if not (isinstance(target, Cell) and isinstance(vars(target).get(name), Parameter)):
        changes(f"the attribute {name!r}")
    return target


def container(target: Any) -> Any:
    if not isinstance(target, Tensor):
        changes(f"a {type(target).__name__}")
    return target


def updated(target: Any) -> None:
    """Before `target += ...` and the like."""
    if not isinstance(target, Tensor | int | float | str | tuple):
        changes(f"a {type(target).__name__}")


# What a `for` loop runs over.


class Items:
    """After a `break` on a tensor, the rest of a sequence is traced under a branch. An iterator may have no end."""

    def __init__(self, source: Any) -> None:
        self.is_finite, self.rest, self.item = isinstance(source, Sized), iter(source), UNSET

    def has(self, count: int, going: Any) -> bool:
        if going is False or not (self.is_finite or going):
            return False
        self.item = next(self.rest, UNSET)
        return self.item is not UNSET

    def at(self, count: int) -> Any:
        return self.item


class _Counting:
    def __init__(self, *bounds: Any) -> None:
        numbers = [
            Number.of(as_dtype(each.reshape(()), I64)) if is_traced(each) else operator.index(each) for each in bounds
        ]
        self.start, self.stop = (0, *numbers) if len(numbers) == 1 else numbers[:2]
        self.step = operator.index(numbers[2]) if len(numbers) > 2 else 1

    def has(self, count: Any, going: Any) -> Any:
        more = self.at(count) < self.stop if self.step > 0 else self.at(count) > self.stop
        return going is not False and more is not False and (more if going is True else going & more)

    def at(self, count: Any) -> Any:
        return self.start + count * self.step


def _is_traced_integer(value: Any) -> bool:
    return is_traced(value) and value.size == 1 and value.dtype.numpy.kind in "iu"


def counting(function: Any, *args: Any) -> Any:
    """For `function(*args)`, where that is spelled `range`."""
    if function is not range:
        return Items(callee(function)(*args))
    args = tuple(map(as_number, args))
    range(*(1 if _is_traced_integer(each) else each for each in args))  # raises what Python would
    return _Counting(*args)


# A tensor as an index into a Python sequence.


def indexed(target: Any) -> Any:
    is_sequence = type(target) in (list, tuple) or (isinstance(target, Cell) and hasattr(target, "append"))
    return _Indexed(target) if is_sequence else target


class _Indexed:
    def __init__(self, items: Any) -> None:
        self.items = items

    def __getitem__(self, index: Any) -> Any:
        if not _is_traced_integer(index) or not len(self.items):
            return self.items[plain(index)]
        items = list(self.items)
        if all(map(callable, items)):
            return _Chosen(items, index)
        return _switch([partial(operator.getitem, items, number) for number in range(len(items))], index)


class _Chosen:
    def __init__(self, functions: list[Any], index: Tensor) -> None:
        self._functions, self._index = functions, index

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _switch([lambda each=each: callee(each)(*args, **kwargs) for each in self._functions], self._index)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._functions[self._index], name)


def _switch(ways: Sequence[Callable[[], Any]], index: Tensor) -> Any:
    position = checked(index.reshape(()), len(ways), from_end=True)

    def among(start: int, end: int) -> Any:
        if (middle := (start + end) // 2) == start:
            return ways[start]()
        return choose(position < middle, lambda: among(start, middle), lambda: among(middle, end))

    return among(0, len(ways))
