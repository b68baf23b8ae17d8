"""Functions that a Cell calls around its `construct`. They take its place, so a Cell without any pays nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any, Self

from ..ir.errors import ArgumentTypeError
from .control.calls import callee
from .origins import user_origin
from .tensor import active_trace


def followed(function: Callable[..., Any]) -> Callable[..., Any]:
    """For calling a function of the user's from cellc's own code: a trace then sees its state and its control flow."""
    if trace := active_trace():
        trace.watcher.watch_call(function)
    return callee(function)


@dataclass(eq=False)
class Hook:
    """Also the handle that removes it."""

    cell: Any
    function: Callable[..., Any]
    is_before: bool
    with_kwargs: bool

    def add(self, prepend: bool) -> Self:
        if not callable(self.function):
            raise ArgumentTypeError(f"A hook must be a function, but got {self.function!r}.").at(user_origin())
        others = _hooks(self.cell)
        self.cell.construct = _Hooked(self.cell, (self, *others) if prepend else (*others, self))
        return self

    def remove(self) -> None:
        self.cell.construct = _Hooked(self.cell, tuple(each for each in _hooks(self.cell) if each is not self))
        if not _hooks(self.cell):
            del self.cell.construct


def _hooks(cell: Any) -> tuple[Hook, ...]:
    return getattr(cell.construct, "hooks", ())


@dataclass(eq=False)
class _Hooked:
    cell: Any
    hooks: tuple[Hook, ...]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A hook that returns something replaces the arguments, or the result."""

        def run(hook: Hook, *result: Any) -> Any:
            return followed(hook.function)(self.cell, args, *[kwargs] * hook.with_kwargs, *result)

        for hook in self.hooks:
            if hook.is_before and (new := run(hook)) is not None:
                args, kwargs = new if hook.with_kwargs else (new if isinstance(new, tuple) else (new,), kwargs)
        result = followed(MethodType(type(self.cell).construct, self.cell))(*args, **kwargs)
        for hook in self.hooks:
            if not hook.is_before and (new := run(hook, result)) is not None:
                result = new
        return result
