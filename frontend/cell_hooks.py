"""Functions that a Cell calls around its `construct`. They take its place, so a Cell without any pays nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

from ..ir.errors import ArgumentTypeError
from ..ir.types import FLOATS
from .control.calls import callee
from .dtype import Type
from .origins import user_origin
from .tensor import Tensor
from .tracing.trace import active_trace
from .transforms.custom_gradients import through
from .trees import map_leaves

When = Enum("When", "BEFORE AFTER BEFORE_BACKWARD AFTER_BACKWARD")


@dataclass(eq=False)
class Hook:
    """Also the handle that removes it."""

    cell: Any
    function: Callable[..., Any]
    when: When
    with_kwargs: bool = False

    def add(self, prepend: bool) -> Self:
        if not callable(self.function):
            raise ArgumentTypeError(f"A hook must be a function, but got {self.function!r}.").at(user_origin())
        others = _hooks(self.cell)
        _set_hooks(self.cell, (self, *others) if prepend else (*others, self))
        return self

    def remove(self) -> None:
        _set_hooks(self.cell, tuple(each for each in _hooks(self.cell) if each is not self))


@dataclass
class Cast:
    """A hook that rounds float inputs or results to a dtype. A Cell with Parameters of its own computes in theirs."""

    dtype: Type

    @staticmethod
    def around(cell: Any, dtype: Type) -> None:
        for old in [each for each in _hooks(cell) if isinstance(each.function, Cast)]:
            old.remove()
        for when in (When.BEFORE, When.AFTER):
            Hook(cell, Cast(dtype), when, with_kwargs=True).add(prepend=when is When.AFTER)

    def __call__(self, cell: Any, args: Any, kwargs: Any, *result: Any) -> Any:
        if result:
            return _cast(result[0], self.dtype)
        own = (each.dtype for each in cell.get_parameters(expand=False) if _is_float(each))
        return _cast(_cast((args, kwargs), self.dtype), next(own, self.dtype))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.ir_type.dtype in FLOATS


def _cast(tree: Any, dtype: Type) -> Any:
    return map_leaves(lambda leaf: leaf.astype(dtype) if _is_float(leaf) and leaf.dtype != dtype else leaf, tree)


def _hooks(cell: Any) -> tuple[Hook, ...]:
    return getattr(cell.construct, "hooks", ())


def _set_hooks(cell: Any, hooks: tuple[Hook, ...]) -> None:
    present = vars(cell).get("construct")
    cell.construct = _Hooked(cell, hooks, present.own if isinstance(present, _Hooked) else present)


@dataclass(eq=False)
class _Hooked:
    cell: Any
    hooks: tuple[Hook, ...]
    own: Any  # a `construct` that was set on the Cell itself, rather than on its class

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A hook that returns something replaces the arguments, or the result."""

        def run(hook: Hook, *result: Any) -> Any:
            given = (args, kwargs) if hook.with_kwargs else (args,)
            return callee(hook.function)(self.cell, *given, *result)

        for hook in self._at(When.BEFORE):
            if (new := run(hook)) is not None:
                args, kwargs = new if hook.with_kwargs else (_as_tuple(new), kwargs)
        result = self._construct(args, kwargs)
        for hook in self._at(When.AFTER):
            if (new := run(hook, result)) is not None:
                result = new
        return result

    def _at(self, when: When) -> list[Hook]:
        return [hook for hook in self.hooks if hook.when is when]

    def _construct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The backward hooks see the gradients where they enter and leave `construct`."""
        construct = callee(self.own or type(self.cell).construct.__get__(self.cell))
        entering, leaving, trace = self._at(When.BEFORE_BACKWARD), self._at(When.AFTER_BACKWARD), active_trace()
        if not (entering or leaving) or not trace or not trace.differentiating:
            return construct(*args, **kwargs)
        trace.leave_speculation("a Cell has a backward hook")
        of_results: list[tuple[Tensor, ...]] = []

        def chained(hooks: list[Hook], gradients: tuple[Tensor, ...], *others: Any) -> tuple[Tensor, ...]:
            for hook in hooks:
                if (new := callee(hook.function)(self.cell, gradients, *others)) is not None:
                    gradients = _as_tuple(new)
            return gradients

        def enter(gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            of_results[:] = [chained(entering, gradients)]
            return of_results[0]

        if leaving:
            args = through(trace, lambda gradients: chained(leaving, gradients, *of_results or [()]), args)
        return through(trace, enter, construct(*args, **kwargs))


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return given if isinstance(given, tuple) else (given,)
