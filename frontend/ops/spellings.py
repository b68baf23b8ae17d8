"""Makes an operator available as a class, a function or a Tensor method."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from ...ir.errors import ArgumentTypeError, UnsupportedError
from ..origins import blaming, user_origin
from ..tensor import Tensor
from ..versioned import Versioned
from .record import Operator

CLASSES: dict[str, type[Primitive]] = {}
FUNCTIONS: dict[str, Operator] = {}

_ARITHMETIC = {"__add__", "__sub__", "__mul__", "__truediv__", "__floordiv__", "__mod__", "__pow__", "__matmul__"}
_ARITHMETIC |= {"__and__", "__or__", "__xor__", "__lshift__", "__rshift__"}
_COMPARISONS = {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}


class Primitive(Versioned):
    """The base of the operator classes, such as `ops.MatMul`. It is MindSpore's name; the IR's primitives differ."""

    operator: ClassVar[Operator]
    constructor: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(self, "operator"):  # a user's subclass, which passes its name
            return
        convention = self.operator.convention
        values = {each.name: each.default for each in convention.attributes}
        if args or kwargs or inspect.Parameter.empty in values.values():
            with blaming(self.name):
                named = convention.respelled(kwargs)
                try:
                    values |= self.constructor.bind(*args, **named).arguments
                except TypeError as error:
                    raise ArgumentTypeError(f"was constructed wrongly: {error}.") from None
                convention.check_attributes(values)
        vars(self).update(values)

    def __call__(self, *args: Any, **operands: Any) -> Any:
        if not hasattr(self, "operator"):
            message = "needs a `__call__` of its own: cellc does not provide MindSpore's registry of kernels."
            raise UnsupportedError(message).at(user_origin(self.name))
        return self.operator(*args, **operands, **{name: vars(self)[name] for name in self.constructor.parameters})

    def __repr__(self) -> str:
        return f"Prim[{self.name}]"

    @property
    def name(self) -> str:
        return type(self).__name__

    def add_prim_attr(self, name: str, value: Any) -> Self:
        setattr(self, name, value)
        return self

    def _hint(self, *args: Any, **options: Any) -> Self:
        return self

    # They steer MindSpore's compiler or its choice of devices, and have no effect.
    init_prim_io_names = place = recompute = set_device = set_prim_instance_name = set_stage = shard = _hint


def prim_attr_register(constructor: Callable[..., None]) -> Callable[..., None]:
    """A decorator for the `__init__` of a user's subclass of Primitive. Its arguments become attributes."""

    @functools.wraps(constructor)
    def register(self: Primitive, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(constructor).bind(self, *args, **kwargs)
        bound.apply_defaults()
        vars(self).update(list(bound.arguments.items())[1:])
        constructor(self, *args, **kwargs)

    return register


def publish(spelling: str, record: Operator) -> None:
    if spelling.startswith("."):
        _define_method(spelling[1:], record)
    elif spelling[0].isupper():
        parameters = [each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in record.convention.attributes]
        members = {"operator": record, "constructor": inspect.Signature(parameters), "__doc__": record.__doc__}
        CLASSES[spelling] = type(spelling, (Primitive,), members | {"__module__": __name__})
    else:
        FUNCTIONS[spelling] = record


def __getattr__(name: str) -> type[Primitive]:
    """Where pickle finds the operator classes."""
    if name not in CLASSES:
        raise AttributeError(name)
    return CLASSES[name]


def _define_method(name: str, record: Operator) -> None:
    """Outside a compiled function, methods run at once in either mode: `x[i]` in a loop should not compile."""

    def method(self: Tensor, *args: Any, **attrs: Any) -> Any:
        return record.run(self, *args, **attrs)

    def arithmetic(self: Tensor, other: Any) -> Any:
        return record.run(self, Tensor(other) if isinstance(other, list | tuple) else other)

    def reflected(self: Tensor, other: Any) -> Any:
        return record.run(Tensor(other) if isinstance(other, list | tuple) else other, self)

    def comparison(self: Tensor, other: Any) -> Any:
        if isinstance(other, list | np.ndarray):
            return record.run(self, Tensor(other))
        return record.run(self, other) if isinstance(other, Tensor | int | float | np.generic) else NotImplemented

    methods = {name: comparison if name in _COMPARISONS else method}
    if name in _ARITHMETIC:
        methods = {name: arithmetic, f"__r{name[2:]}": reflected}
    for spelling, function in methods.items():
        function.__name__, function.__doc__, vars(function)["operator"] = spelling, record.__doc__, record
        setattr(Tensor, spelling, function)


def operator_of(member: Any) -> Operator | None:
    """Returns the record behind an operator's class, function or method."""
    record = member if isinstance(member, Operator) else getattr(member, "__dict__", {}).get("operator")
    return record if isinstance(record, Operator) else None
