"""Finds one type for what two ways through a branch or loop leave in a variable."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...ir.graph import Value
from ...ir.primitives import BROADCAST, CAST, CONST, TRUTH
from ...ir.sizes import symbols_in
from ...ir.types import BOOL, F64, I64, TensorType
from ..dtype import is_narrowing
from ..jit.signature import PLAIN_VALUES
from ..parameter import Parameter
from ..tensor import Tensor, Variable, wrap
from ..tracing.symbolic_sizes import as_number
from ..tracing.trace import CannotStage, Trace, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves

UNBOUND, UNSET = object(), object()  # a variable without a value; one whose value will not be read
_WIDE = {bool: BOOL, int: I64, float: F64}


class JoinedType(NamedTuple):
    """A Python number that varies is a Number. If it is an int on some paths only, a second value says when."""

    type: TensorType
    is_number: bool
    may_be_int: bool = False

    @property
    def types(self) -> list[TensorType]:
        return [self.type, TRUTH] if self.may_be_int else [self.type]

    def tensor(self, values: Iterator[Value]) -> Tensor:
        """Takes a value for each of the `types`."""
        tensor, *flag = (wrap(next(values)) for _ in self.types)
        return Number.of(tensor, *flag) if self.is_number else tensor

    def values(self, trace: Trace, leaf: Any, held: dict[int, Value]) -> list[Value]:
        """The reverse of `tensor`."""
        value = as_value(trace, leaf, self.type, held)
        if not self.may_be_int:
            return [value]
        is_int = getattr(leaf, "is_int_if", None) if isinstance(leaf, Number) else None
        if is_int is None:
            is_int = (kind := kind_of(leaf)) is not None and kind.type.dtype.kind == "i"
        return [value, as_value(trace, is_int, TRUTH, held)]


def paired(name: str, a: Any, b: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """The structure of both, and their leaves side by side."""
    if a is UNBOUND or b is UNBOUND:
        raise CannotStage(f"{name} is not assigned on every path")
    a, b = (map_leaves(lambda _: UNSET, other) if own is UNSET else own for own, other in ((a, b), (b, a)))
    if map_leaves(lambda _: None, a) != map_leaves(lambda _: None, b):
        raise CannotStage(f"{name} has another structure on each path")
    return a, list(zip(leaves(a), leaves(b), strict=True))


def is_same(a: Any, b: Any) -> bool:
    return a is b or (
        type(a) is type(b) and isinstance(a, PLAIN_VALUES) and not isinstance(a, Variable) and repr(a) == repr(b)
    )


def kind_of(leaf: Any) -> JoinedType | None:
    if isinstance(leaf, Tensor):
        if (trace := active_trace()) and trace.symbols.local & symbols_in(leaf.ir_type):
            raise CannotStage("a size that is found inside it is needed after it")
        return JoinedType(
            leaf.ir_type, isinstance(leaf, Number), isinstance(leaf, Number) and leaf.is_int_if is not None
        )
    if isinstance(leaf, Variable):
        return JoinedType(TensorType(F64 if isinstance(leaf, float) else I64, ()), True)
    fits = type(leaf) in _WIDE and (type(leaf) is not int or abs(leaf) < 2**63)
    return JoinedType(TensorType(_WIDE[type(leaf)], ()), True) if fits else None


def join(name: str, a: Any, b: Any, copies_parameters: bool) -> JoinedType:
    """For leaves that are not the same."""
    given = [each for each in (a, b) if each is not UNSET]
    if not copies_parameters and any(isinstance(each, Parameter) for each in given):
        raise CannotStage(f"{name} is a Parameter on one path only; its `.value()` would do")
    kinds = sorted(filter(None, map(kind_of, given)), key=lambda kind: (kind.is_number, kind.type.dtype.kind in "biu"))
    if len(kinds) == len(given):
        wide, other = kinds[0], kinds[-1]
        widens = other.is_number and not wide.type.shape and not is_narrowing(other.type.dtype, wide.type.dtype)
        if _is_one_type(wide.type, other.type) or (widens and BOOL not in (wide.type.dtype, other.type.dtype)):
            is_mixed = wide.type.dtype.kind != other.type.dtype.kind or wide.may_be_int or other.may_be_int
            return wide._replace(may_be_int=wide.is_number and is_mixed)
    raise CannotStage(f"{name} is {_described(a)} on one path and {_described(b)} on another")


def _is_one_type(a: TensorType, b: TensorType) -> bool:
    trace = active_trace()
    return a == b or bool(trace and a.dtype == b.dtype and trace.symbols.are_equal(a.shape, b.shape))


def _described(leaf: Any) -> str:
    return "unset" if leaf is UNSET else str(leaf.ir_type) if type(leaf) is Tensor else f"a {type(leaf).__name__}"


def as_value(trace: Trace, leaf: Any, type: TensorType, held: dict[int, Value]) -> Value:
    """`held` has the values that tensors had when their path ended."""
    if not isinstance(leaf := as_number(leaf), Tensor):
        number = trace.record(CONST, (), {"value": np.array(0 if leaf is UNSET else leaf).astype(type.dtype)})
        return trace.record(BROADCAST, (number,), {"shape": type.shape}) if type.shape else number
    value = trace.symbols.with_shape(held.get(id(leaf)) or trace.value_of(leaf), type.shape)
    return value if value.dtype == type.dtype else trace.record(CAST, (value,), {"dtype": type.dtype})
