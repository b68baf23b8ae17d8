"""How the hooks tell the active trace what a function reads, makes and changes. Outside a trace they do nothing."""

import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..jit.guard_builder import GuardBuilder
from ..jit.guards import Source
from ..jit.purity import ATOMS
from ..jit.reach import CONVERSIONS, Reach
from ..jit.reads import namespace
from ..tensor import Tensor
from ..tracing.trace import CannotStage, active_trace
from ..tracing.traced_number import plain
from ..tracing.varying import NUMBERS, Varying
from ..trees import is_sequence, map_items

_IDLE = GuardBuilder(enabled=False)


def reads() -> GuardBuilder:
    return trace.guard_builder if (trace := active_trace()) else _IDLE


def read(source: Source) -> Any:
    """Reads a place whose value goes to the function. A number that varies gets a stand-in, and no guard.

    A list or dict that is an argument too is the same object by either name.
    """
    trace, value = active_trace(), source.value()
    if trace and id(value) in trace.guard_builder.copies:
        return trace.guard_builder.copies[id(reads().keep(*source))]
    if not trace or not trace.tape or type(value) not in NUMBERS or trace.guard_builder.is_made(source.owner):
        return reads().keep(*source)
    if (number := trace.tape.source(source, value)) is None:
        return reads().keep(*source)
    trace.has_numbers = True
    return number


def real(value: Any) -> Any:
    """Is for a value that leaves the trace's sight. All through it, real numbers take the place of stand-ins."""
    trace, seen = active_trace(), set[int]()
    if not trace or not trace.tape or not trace.tape.values:
        return plain(value)

    def converted(each: Any) -> Any:
        if isinstance(each, Varying):
            return each.specialize()
        if isinstance(each, tuple) and is_sequence(each):
            items = map_items(converted, each)
            return each if all(map(operator.is_, items, each)) else items
        if trace.guard_builder.is_made(each) and id(each) not in seen and not isinstance(each, Tensor):
            seen.add(id(each))
            holder: Any = each if isinstance(each, list | dict) else namespace(each)
            for key, item in list(enumerate(holder) if isinstance(holder, list) else holder.items()):
                if (new_item := converted(item)) is not item:
                    holder[key] = new_item
            trace.guard_builder.add_outer(each)  # so that what is put into it later is real too
        return each

    return converted(plain(value))


def speculation() -> Any:
    """Returns an object that stands for the speculative trace that is under way, or None."""
    trace = active_trace()
    return trace.speculating[-1] if trace and trace.speculating else None


def new(value: Any) -> Any:
    """Notes an object that the function has just made. It needs no guards, and a change to it is no effect."""
    if trace := active_trace():
        trace.guard_builder.add_made(value, speculation())
    return value


def result(value: Any) -> Any:
    """Notes what a call returned. If nothing else refers to it, it is as good as new."""
    if type(value) is not Tensor and type(value) not in ATOMS and sys.getrefcount(value) <= _UNSHARED:
        new(value)
    return value


def _references(value: Any) -> int:
    return sys.getrefcount(value)


_UNSHARED = _references(object())  # which depends on Python's version


def refuse_speculation(reason: str) -> None:
    """Comes before something that a path which is not taken must not do."""
    if speculation() is not None:
        raise CannotStage(reason)


def changes(target: Any, what: str, surely: bool = False) -> None:
    """Comes before something that may change an object. If it does, the object's guards will tell."""
    builder, current = reads(), speculation()
    builder.touch(target)
    if current is not None and not builder.is_made_in(target, current):
        raise CannotStage(f"it changes {what}")
    if (surely and builder.is_outer(target)) or id(target) in builder.copies:
        unseen(f"it changes {what}")
    if isinstance(target, np.ndarray) and (trace := active_trace()) and trace.has_read_from(target):
        unseen("it writes to an array that a Tensor shares")


def unseen(reason: str) -> None:
    """Comes before code that may read or change anything."""
    refuse_speculation(reason)
    reads().give_up(reason)
    _break_graph()


def _break_graph() -> None:
    """A trace that has no guards must know so before any effect. `cellc.compile` needs none, and goes on."""
    trace = active_trace()
    if trace and trace.reusable and trace.guard_builder.obstacle and trace.run_part and not trace.mapping:
        trace.needs_python(trace.guard_builder.obstacle)


def uses_up(source: Any, what: str) -> None:
    """Comes before an iterator or a random generator is advanced."""
    if not reads().is_made(source):
        unseen(f"it reads from {what}")
    changes(source, what)


def follow(values: Iterable[Any], names: Iterable[str], calls: bool = False) -> Reach | None:
    """Comes before these values go to code that has no hooks, and may use the attributes with these names."""
    builder, current = reads(), speculation()
    if not builder.enabled and current is None:
        return None
    reach = Reach(builder, names, calls, current)
    builder.follow(reach, *values)
    if reach.effect:
        refuse_speculation(reach.effect)
    _break_graph()
    return reach


def watched(value: Any, names: Iterable[str] = CONVERSIONS, calls: bool = False) -> Any:
    """Is `follow` for one value, which it returns."""
    if type(value) is Tensor or type(value) in ATOMS:
        return value
    follow([value], names, calls)
    return value


def watched_items(items: Iterator[Any], names: Iterable[str]) -> Iterator[Any]:
    return new(map(lambda item: watched(item, names), items))  # noqa: C417 (a generator would end at an error)
