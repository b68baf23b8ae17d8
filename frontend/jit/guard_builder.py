"""Builds the guards of a trace, from what converted functions really read and what other code could read."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from ...backends.runtime.locks import hold_across_fork
from ..parameter import ParameterTuple
from ..tensor import Tensor, tracer
from ..versioned import Versioned
from . import purity
from .purity import is_atom, is_own
from .reach import CONVERSIONS, Reach, named_in
from .reads import Reads, namespace

_CONVERTED = ("construct", "bprop")  # a Cell calls these through `callee`

# Every trace reads that generator's state. NumPy's stubs lack the function.
hold_across_fork(np.random.get_bit_generator().lock)  # pyright: ignore[reportAttributeAccessIssue]


class GuardBuilder(Reads):
    def __init__(self, enabled: bool = True) -> None:
        super().__init__(enabled)
        self.unconverted: Reach | None = None  # that of the function which is running, if it has no hooks
        self._random_state = _random_state() if enabled else None  # which cellc's initializers draw from

    def finish(self) -> None:
        """Completes the guards. If none will do, `obstacle` then says why."""
        if self.enabled and _random_state() != self._random_state:
            self.give_up("it draws from NumPy's random generator")
        super().finish()
        if not self.obstacle and not self.guards.hold():
            self.obstacle = f"it changes {next(self.guards.changes(), 'what it reads')}"

    def watch(self, value: Any) -> None:
        """Guards a value that cellc's own code reads."""
        if not self.enabled or (kind := type(value)) is Tensor:
            return
        if not issubclass(kind, Versioned):
            self.follow(Reach(self, CONVERSIONS, calls=False), value)
            return
        if not self.has_seen("version", value):
            self._keep_model(value)
        if (trace := tracer()) and trace.differentiating and hasattr(kind, "construct"):
            self.keep_inherited(kind, "bprop")

    def watch_receiver(self, receiver: Any) -> None:
        """Guards an object that one of cellc's own methods is called on."""
        kind = type(receiver)
        if issubclass(kind, Versioned | Tensor | tuple | dict):
            self.watch(receiver)
        elif any(base in purity.STATEFUL for base in kind.__mro__):
            self.give_up(f"it uses a {kind.__name__}")
        elif not is_atom(receiver) and not issubclass(kind, type | ModuleType) and self.is_first("receiver", receiver):
            for name, value in list(namespace(receiver).items()):
                if not callable(value):  # such an object calls the user's function through `callee`
                    self._keep_setting(value)
                if not self.is_made(receiver):
                    self.keep_own(receiver, name)
            self._keep_overrides(receiver)

    def follow(self, reach: Reach, *values: Any) -> None:
        reach.add(*values)
        while reach.own:
            self.watch_receiver(reach.own.pop())

    def _keep_model(self, root: Versioned) -> None:
        """Guards what cellc reads of a Cell, a Parameter or an operator object, and of all those below it."""
        pending, seen = [root], {id(root)}
        while pending and self.enabled:
            owner = pending.pop()
            is_read = _names_read(tuple(filter(is_own, type(owner).__mro__)), is_own(type(owner)))
            self.keep_version(owner, is_read)
            for name, value in list(vars(owner).items()):
                for each in value if type(value) is ParameterTuple else [value]:
                    if not issubclass(type(each), Versioned):
                        if is_read(name) and name not in (*_CONVERTED, "_version"):
                            self._keep_setting(each)
                    elif id(each) not in seen and not self.has_seen("version", each):
                        seen.add(id(each))
                        pending.append(each)
            if self.is_first("class", kind := type(owner)) and hasattr(kind, "construct"):
                self.keep_inherited(kind, "construct")
            self._keep_overrides(owner)

    def _keep_setting(self, value: Any) -> None:
        kind = type(value)
        if not is_atom(value) and not issubclass(kind, Tensor | type) and (not is_own(kind) or kind is ParameterTuple):
            self.follow(Reach(self, CONVERSIONS | {"__call__"}, calls=True), value)

    def _keep_overrides(self, owner: Any) -> None:
        """cellc calls a method that a user's subclass overrides as it would call its own."""
        bases = type(owner).__mro__
        if not is_own(bases[0]):
            overridden = _names(base for base in bases if not is_own(base)) & _names(filter(is_own, bases))
            if overridden := overridden - {*_CONVERTED, "extend_repr"}:
                self.follow(Reach(self, overridden, calls=True), owner)


@functools.cache
def _names_read(own_bases: tuple[type, ...], is_own_class: bool) -> Callable[[str], bool]:
    """Returns a test for the attributes that cellc may read of an object with these bases.

    A user's subclass may add attributes of its own, which none of the bases declares or names in its code.
    """
    if is_own_class and len(own_bases) > 2:
        return lambda name: True
    members = [each for base in own_bases for each in vars(base).values()]
    functions = [getattr(each, "fget", getattr(each, "__func__", each)) for each in members]
    names = {name for base in own_bases for name in (*vars(base), *inspect.get_annotations(base))}
    names |= {name for each in functions if inspect.isfunction(each) for name in named_in(each.__code__).attributes}
    names |= {name for base in own_bases for name in getattr(vars(base).get("constructor"), "parameters", ())}
    return names.__contains__


def _names(classes: Iterable[type]) -> set[str]:
    return {name for each in classes for name in vars(each) if not name.startswith("__")}


def _random_state() -> Any:
    state = np.random.get_bit_generator().state  # pyright: ignore[reportAttributeAccessIssue]
    return [np.asarray(each).tobytes() for each in state["state"].values()]
