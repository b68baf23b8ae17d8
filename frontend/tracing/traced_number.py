"""A Python number that a staged branch or loop has made depend on a tensor.

It is held in 64 bits. Where Python would raise, go past those, or give another type, a check in the graph fails. A
compiled function then runs that call with Python's own numbers, and a Program raises.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import primitives as prims
from ...ir.errors import OTHER_TYPE, TOO_LARGE, ZERO_DIVISOR
from ...ir.graph import Value
from ...ir.types import BOOL, F32, F64, I64, DType
from ..origins import running_operator
from ..tensor import Tensor, Variable, apply, as_dtype, constant, tracer

_LIMIT = 9.2e18  # below 2**63 by more than a float's rounding
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SYMBOLS |= {"lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_TYPES = {"b": bool, "i": int, "f": float}


class Specializable:
    """The base of what stands for a number that is known now, but may be another in the next call."""

    def specialize(self) -> Any:
        raise NotImplementedError


class Number(Tensor):
    """Like the number, it takes on the dtype of a tensor that it meets, and it leaves a compiled function as one."""

    # Where this is true, Python has an int, although the graph has a float: as for `2 ** -i` and `max(0, x)`.
    is_int_if: Tensor | None = None

    @staticmethod
    def of(tensor: Tensor, is_int_if: Tensor | None = None) -> "Number":
        number: Any = Tensor.snapshot(tensor)
        if trace := tracer():
            trace.has_numbers = True
        number.__class__, number.is_int_if = Number, is_int_if
        return number

    def snapshot(self) -> Tensor:
        return Number.of(self, self.is_int_if)

    def _default_dtype(self) -> DType:
        return F32 if self._data.dtype == F64 else self._data.dtype

    def item(self) -> Any:
        value = super().item()
        return int(value) if self.is_int_if is not None and self.is_int_if.item() else value

    def __bool__(self) -> bool:
        """A comparison of run-time sizes has its own way to `decide`."""
        return vars(self).get("decide", super().__bool__)()

    def __hash__(self) -> int:
        return hash(self.item())

    def __repr__(self) -> str:
        return repr(self.item())

    __str__ = __repr__

    def __neg__(self) -> Any:
        return _negated(prims.NEG, self)

    def __abs__(self) -> Any:
        return _negated(prims.ABS, self)

    def __pos__(self) -> Any:
        return Number.of(_widened(self), self.is_int_if)

    def __invert__(self) -> Any:
        return ~plain(self) if _is_float(self) else Number.of(-1 - _widened(self))

    def __round__(self, digits: Any = None) -> Any:
        return _to_int(prims.RINT, self) if digits is None else round(plain(self), digits)

    def __floor__(self) -> Any:
        return _to_int(prims.FLOOR, self)

    def __ceil__(self) -> Any:
        return _to_int(prims.CEIL, self)

    def __trunc__(self) -> Any:
        return _to_int(prims.TRUNC, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (hasattr(int, name) or hasattr(float, name)):
            raise AttributeError(f"A number has no attribute {name!r}.")
        return getattr(self.item(), name)


def plain(value: Any) -> Any:
    """Is for where only the number itself will do. The trace must then compute it, or guard it."""
    if isinstance(value, Specializable):
        return value.specialize()
    return value.item() if isinstance(value, Number) else value


def of_one_type(value: Any) -> Any:
    """Is for where it matters whether a number is an int or a float."""
    if type(value) is not Number or value.is_int_if is None:
        return value
    _check(value.is_int_if, OTHER_TYPE, "An operation on Python's numbers")
    return Number.of(value)


def _check(fails: Any, error: int, subject: str) -> None:
    token = running_operator.set(subject)
    try:
        code = apply(prims.SELECT, fails, constant(error, I64), constant(0, I64))
        apply(prims.CHECK_INDEX, code, constant(1, I64), from_end=False)
    finally:
        running_operator.reset(token)


def _is_float(number: Any) -> bool:
    return number._data.dtype.kind not in "biu" if isinstance(number, Tensor) else isinstance(number, float)


def _as_tensor(number: Any, dtype: DType) -> Tensor:
    return as_dtype(Tensor.snapshot(number), dtype) if isinstance(number, Tensor) else constant(number, dtype)


def _widened(number: Number) -> Tensor:
    return _as_tensor(number, F64 if _is_float(number) else I64)


def _negated(prim: Any, number: Number) -> Number:
    x = _widened(number)
    if not _is_float(x):
        _check(x == -(2**63), TOO_LARGE, "A change of sign")
    return Number.of(apply(prim, x), number.is_int_if)


def _to_int(rounding: Any, number: Number) -> Number:
    if not _is_float(x := _widened(number)):
        return Number.of(x)
    _check(~(abs(x) < _LIMIT), TOO_LARGE, "A conversion to int")
    return Number.of(as_dtype(apply(rounding, x), I64))


def _int_if(*numbers: Any) -> Tensor | None:
    """Returns where all these numbers are ints in Python, or None if one of them never is."""
    conditions = [getattr(each, "is_int_if", None) for each in numbers if _is_float(each)]
    if not conditions or any(each is None for each in conditions):
        return None
    return conditions[0] & conditions[-1]  # pyright: ignore[reportOptionalOperand]


def _arithmetic(name: str, a: Any, b: Any) -> Any:
    """Applies an operator to two numbers, of which the graph holds one or both."""
    function, subject = getattr(operator, f"__{name}__"), f"The operator {_SYMBOLS.get(name)}"
    has_float = _is_float(a) or _is_float(b)
    if name in ("and", "or", "xor", "lshift", "rshift") and has_float:
        return function(plain(a), plain(b))
    if name in ("and", "or", "xor"):
        dtype = BOOL if python_type(a) is python_type(b) is bool else I64
        return Number.of(function(_as_tensor(a, dtype), _as_tensor(b, dtype)))
    if name == "pow":
        return _power(a, b, subject)
    x, y = (_as_tensor(each, F64 if has_float or name == "truediv" else I64) for each in (a, b))
    if name in _COMPARISONS:
        return Number.of(function(x, y))
    if name in ("truediv", "floordiv", "mod") and (isinstance(b, Tensor) or not b):
        _check(y == 0, ZERO_DIVISOR, subject)
    if has_float or name == "truediv":
        return Number.of(function(x, y), None if name == "truediv" else _int_if(a, b))
    if name in ("lshift", "rshift"):
        _check((y < 0) | (y > 62), TOO_LARGE, subject)
        return _arithmetic("mul" if name == "lshift" else "floordiv", a, Number.of(2**y))
    if name in ("add", "sub", "mul"):
        _check(abs(function(as_dtype(x, F64), as_dtype(y, F64))) > _LIMIT, TOO_LARGE, subject)
    elif name == "floordiv" and (isinstance(b, Tensor) or b == -1):
        _check((x == -(2**63)) & (y == -1), TOO_LARGE, subject)
    return Number.of(function(x, y))


def _power(a: Any, b: Any, subject: str) -> Number:
    """Of two ints, it is a float if the exponent is negative. The graph expects that of an exponent that is negated."""
    x, y = _as_tensor(a, F64), _as_tensor(b, F64)
    real, are_ints = x**y, not _is_float(a) and not _is_float(b)
    if are_ints and not (_is_negated(b) if isinstance(b, Tensor) else b < 0):
        if isinstance(b, Tensor):
            _check(y < 0, OTHER_TYPE, subject)
        _check(abs(real) > _LIMIT, TOO_LARGE, subject)
        return Number.of(_as_tensor(a, I64) ** _as_tensor(b, I64))
    _check((y < 0) & (x == 0), ZERO_DIVISOR, subject)
    _check((x < 0) & (y != y.floor()), OTHER_TYPE, subject)  # Python has a complex number
    is_int = y >= 0 if are_ints else None if (both := _int_if(a, b)) is None else both & (y >= 0)
    is_too_large = real.isinf() & x.isfinite() & y.isfinite()
    _check(is_too_large if is_int is None else is_too_large | (is_int & (abs(real) > 2.0**53)), TOO_LARGE, subject)
    return Number.of(real, is_int)


def _is_negated(number: Tensor) -> bool:
    return isinstance(value := number._data, Value) and value.node.prim is prims.NEG


def _fits(number: Any) -> bool:
    return isinstance(number, Number | float) or (isinstance(number, int) and abs(number) < 2**63)


def _define(name: str, is_reflected: bool) -> None:
    function, own = getattr(operator, f"__{name}__"), f"__{'r' if is_reflected else ''}{name}__"

    def method(self: Number, other: Any) -> Any:
        other = other.number() if isinstance(other, Variable) else other
        other = other.specialize() if isinstance(other, Specializable) else other
        other = other.item() if type(other) is np.float64 else other
        if isinstance(other, Tensor) and type(other) is not Number:
            number = self if _is_float(other) or name in _COMPARISONS else of_one_type(self)
            return getattr(Tensor, own)(number, other)
        if isinstance(other, np.generic) or not _fits(other):
            return function(other, plain(self)) if is_reflected else function(plain(self), other)
        return _arithmetic(name, other, self) if is_reflected else _arithmetic(name, self, other)

    setattr(Number, own, method)


for _name in (*_SYMBOLS, *_COMPARISONS):
    _define(_name, is_reflected=False)
for _name in _SYMBOLS:
    _define(_name, is_reflected=True)


# What a traced function gets for these built-ins, so that Python need not have the number.


def python_type(value: Any) -> type:
    if isinstance(value, Specializable):
        return value.__class__
    if type(value) is Number:
        return _TYPES[of_one_type(value)._data.dtype.kind]
    return int if isinstance(value, Variable) else type(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    if type(value) is Number and value.is_int_if is not None and issubclass(int, kinds) == issubclass(float, kinds):
        return issubclass(float, kinds)
    return issubclass(python_type(value), kinds) if isinstance(value, Number | Variable) else isinstance(value, kinds)


def _extreme(is_better: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        if not isinstance(is_other := is_better(other, best), Tensor):
            return other if is_other else best
        if bool in (python_type(each) for each in (best, other) if not _is_float(each)):
            return other if is_other else best
        dtype, test = F64 if _is_float(best) or _is_float(other) else I64, Tensor.snapshot(is_other)
        chosen = apply(prims.SELECT, test, _as_tensor(other, dtype), _as_tensor(best, dtype))
        ints = [getattr(each, "is_int_if", None) if _is_float(each) else True for each in (other, best)]
        if dtype == I64 or all(each is None for each in ints):
            return Number.of(chosen)
        flags = (_as_tensor(False if each is None else each, BOOL) for each in ints)
        return Number.of(chosen, apply(prims.SELECT, test, *flags))

    def extreme(best: Any, *others: Any) -> Any:
        for other in others:
            best = better(best, other)
        return best

    return extreme


_OF_ONE: dict[Any, Callable[[Any], Any]] = {
    **{function: function for function in (abs, round, math.floor, math.ceil, math.trunc)},
    int: math.trunc,
    float: lambda number: Number.of(_as_tensor(number, F64)),
    bool: lambda number: number != 0,
}
_OF_MANY = {min: _extreme(operator.lt), max: _extreme(operator.gt)}


def in_graph(function: Any, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """Returns what computes a built-in in the graph, for these arguments, if anything does."""
    if function is isinstance or function is type:
        return _isinstance if function is isinstance else python_type
    numbers = [each for each in args if type(each) in (Number, bool, int, float) and _fits(each)]
    if len(numbers) < len(args) or Number not in map(type, args):
        return None
    table = _OF_ONE if len(args) == 1 else _OF_MANY | {divmod: divmod} | ({pow: pow} if len(args) == 2 else {})
    return next((model for known, model in table.items() if known is function), None)
