"""How the hooks tell the active trace what a function reads, makes and changes. Outside a trace they do nothing."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ..jit.guard_builder import GuardBuilder
from ..jit.purity import ATOMS
from ..jit.reach import CONVERSIONS, Reach
from ..tensor import Tensor, active_trace
from ..tracing.trace import CannotStage

_IDLE = GuardBuilder(enabled=False)


def reads() -> GuardBuilder:
    return trace.guard_builder if (trace := active_trace()) else _IDLE


def trial() -> Any:
    """Returns an object that stands for the speculative trace that is under way, or None."""
    trace = active_trace()
    return trace.speculating[-1] if trace and trace.speculating else None


def new(value: Any) -> Any:
    """Notes an object that the function has just made. It needs no guards, and a change to it is no effect."""
    if trace := active_trace():
        trace.guard_builder.add_made(value, trial())
    return value


def result(value: Any) -> Any:
    """Notes what a call returned. If nothing else refers to it, it is as good as new."""
    if type(value) is not Tensor and type(value) not in ATOMS and sys.getrefcount(value) <= _UNSHARED:
        new(value)
    return value


def _references(value: Any) -> int:
    return sys.getrefcount(value)


_UNSHARED = _references(object())  # which depends on Python's version


def refuse_in_trial(reason: str) -> None:
    """Comes before something that a path which is not taken must not do."""
    if trial() is not None:
        raise CannotStage(reason)


def changes(target: Any, what: str, surely: bool = False) -> None:
    """Comes before something that may change an object. If it does, the object's guards will tell."""
    builder, current = reads(), trial()
    if current is not None and not builder.is_made_in(target, current):
        raise CannotStage(f"it changes {what}")
    if surely and builder.is_outer(target):
        unseen(f"it changes {what}")


def unseen(reason: str) -> None:
    """Comes before code that may read or change anything."""
    refuse_in_trial(reason)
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
    builder, current = reads(), trial()
    if not builder.enabled and current is None:
        return None
    reach = Reach(builder, names, calls, current)
    builder.follow(reach, *values)
    if reach.effect:
        refuse_in_trial(reach.effect)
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
