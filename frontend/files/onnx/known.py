"""Reads the small tensors by which ONNX gives axes and shapes.

Exporters compute a shape with ordinary operators, from `Shape` on. Those are traced like any others, and where a shape
is needed, the nodes that lead to it are evaluated on formulas. A size for which that fails is measured at run time.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ....ir import primitives as prims
from ....ir import sizes
from ....ir.conditions import Condition
from ....ir.errors import ArgumentError, ShapeError
from ....ir.graph import Node, Value
from ....ir.interpreter import evaluate
from ....ir.primitive import Primitive
from ....ir.sizes import Size, at_most, symbols_in
from ....ir.types import BOOL, F32, F64, I32, I64, MAX_BYTES, DType
from ...ops.index.gathers import checked
from ...ops.shape.shapes import reshape
from ...tensor import Tensor, as_dtype, constant
from ...tracing.trace import Trace, active_trace

MOST_ELEMENTS = 256
MOST_STEPS = 2000  # of one search for the nodes behind a tensor

_MOVES = (prims.RESHAPE, prims.BROADCAST, prims.TILE, prims.SLICE, prims.TRANSPOSE, prims.CONCAT, prims.PAD)
_found = WeakKeyDictionary[Trace, dict[Value, np.ndarray]]()


class _Ratio(NamedTuple):
    """A float that is a size over a power of two, as half a height is. No rounding changes those."""

    top: int
    bottom: int


def numbers(value: Any) -> list[Any]:
    """The elements of an attribute, or of a tensor that Python must know, such as a list of axes."""
    if not isinstance(value, Tensor):
        return list(value) if isinstance(value, tuple | list) else [value]
    found = formulas(value)
    if all(isinstance(each, int | float) for each in found):
        return found
    return np.ravel(value.tolist()).tolist()


def number(value: Any) -> Any:
    return _only(numbers(value))


def formulas(value: Any) -> list[Any]:
    """Each element as a number or a run-time size, or None where it depends on data."""
    if not isinstance(value, Tensor):
        return numbers(value)
    if not (trace := active_trace()) or not trace.can_measure(value):
        return np.ravel(value.tolist()).tolist()
    if symbols_in(value.ir_type) or value.size > MOST_ELEMENTS:
        return [None] * int(value.size)
    return [_outer(trace, each) for each in _elements(trace, trace.value_of(value)).ravel().tolist()]


def formula(value: Any) -> Any:
    return _only(formulas(value))


def fixed_number(value: Tensor) -> Any:
    """The one element of a constant, or else None. It is for a shortcut, so the trace pays nothing for it."""
    trace = active_trace()
    if not trace:
        return value.item()
    if not trace.is_open(value, even_if_constant=False) and trace.stages:
        return value.item()
    return formula(value) if trace.can_measure(value) else None


def settled(part: Tensor) -> Tensor:
    """Fixed sizes that were taken from a shape which varies, as a constant, so that the passes fold what follows."""
    trace, (dtype, shape) = active_trace(), part.ir_type
    if not trace or not trace.symbols.in_use or dtype != I64 or shape not in ((), (1,)) or not trace.can_measure(part):
        return part
    return constant(np.reshape(found, shape), I64) if type(found := formula(part)) is int else part


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise ShapeError(f"needs one number, but got {len(items)}.")
    return items[0]


def sizes_of(value: Any) -> list[int]:
    """The elements as sizes. Those that depend on data are measured."""
    found = formulas(value)
    if any(each is None for each in found):
        trace = active_trace()
        assert trace
        line = reshape(value, len(found))
        found = [measure(line[place]) if each is None else each for place, each in enumerate(found)]
        if not trace.speculating and value.dtype.numpy in (I32, I64):  # so that other readers get the same symbols
            known = _object_array(trace.symbols.inner(found)).reshape(value.shape)
            _found.setdefault(trace, {})[trace.value_of(value)] = known
    if any(isinstance(each, int | float) and each < 0 for each in found):
        raise ArgumentError(f"needs sizes of 0 or more, but got {found}.")
    return found


def size_of(value: Any) -> int:
    return _only(sizes_of(value))


def measure(count: Tensor) -> int:
    trace = active_trace()
    assert trace
    return trace.symbols.measure(checked(as_dtype(count, I64), MAX_BYTES, from_end=False))


def truth(value: Tensor) -> Any:
    """One boolean, as `choose` takes it. A comparison of sizes that cannot become a branch becomes a requirement."""
    if (found := formula(value)) is not None:
        return bool(found)
    trace = active_trace()
    assert trace
    test = reshape(value, ())
    if isinstance(condition := _elements(trace, trace.value_of(value)).item(), Condition):
        left, right = trace.symbols.outer(condition.left), trace.symbols.outer(condition.right)
        return (
            left <= right
            if condition.relation == "<="
            else left == right
            if condition.relation == "=="
            else left != right
        )
    return test


def _outer(trace: Trace, element: Any) -> Any:
    if isinstance(element, _Ratio):
        return trace.symbols.outer(element.top) if element.bottom == 1 else None
    return None if isinstance(element, Condition) else trace.symbols.outer(element)


def _object_array(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _elements(trace: Trace, root: Value) -> np.ndarray:
    """An array of the value's own dtype, or else of objects: numbers, Sizes, Ratios, Conditions, and None."""
    found, stack = _found.setdefault(trace, {}), [root]
    for _ in range(MOST_STEPS):
        if root in found:
            return found[root]
        if (value := stack[-1]) in found:
            stack.pop()
        elif not _is_followed(node := value.node):
            found[value] = np.full(value.shape, None)
        elif waiting := [each for each in node.operands if each not in found]:
            stack += waiting
        else:
            found[value] = _evaluated(trace, node, [found[each] for each in node.operands])
    return np.full(root.shape, None)


def _is_followed(node: Node) -> bool:
    if node.prim is prims.SIZE:
        return True
    is_small = all(not symbols_in(each.shape) and each.type.size <= MOST_ELEMENTS for each in node.operands)
    return bool(node.operands or node.prim in (prims.CONST, prims.IOTA)) and is_small and _is_plain(node)


def _is_plain(node: Node) -> bool:
    return len(node.results) == 1 and not node.symbols and not node.bodies() and node.prim is not prims.WITH_GRADIENT


def _evaluated(trace: Trace, node: Node, operands: list[np.ndarray]) -> np.ndarray:
    prim, result = node.prim, node.result
    if prim is prims.SIZE:
        return _object_array([node.attrs["value"]]).reshape(())
    if all(each.dtype != object for each in operands):
        return np.asarray(evaluate(node, operands)[0])
    if prim in _MOVES or (prim is prims.GATHER and operands[1].dtype != object):
        moved = [each.astype(object) for each in operands] if prim is not prims.GATHER else operands
        found = prim.eager(*moved, **node.attrs)
        items = found.ravel().tolist() if isinstance(found, np.ndarray) else [found]
    elif prim is prims.REDUCE and node.attrs["op"] in ("add", "mul") and result.type.size == 1:
        factors, combine = operands[0].ravel().tolist(), sum if node.attrs["op"] == "add" else math.prod
        items = [combine(factors) if result.dtype == I64 and all(map(_is_whole, factors)) else None]
    elif prim is prims.SELECT or prim is prims.CAST or prim in _RULES:
        columns = [np.broadcast_to(each, result.shape).ravel().tolist() for each in operands]
        items = [_element(trace, node, each) for each in zip(*columns, strict=True)]
    else:
        items = [None] * result.type.size
    is_plain = all(isinstance(each, int | float) for each in items)
    return (np.array(items, result.dtype) if is_plain else _object_array(items)).reshape(result.shape)


def _element(trace: Trace, node: Node, args: tuple[Any, ...]) -> Any:
    dtype = node.operands[0].dtype
    if all(isinstance(each, int | float) for each in args):
        arrays = [np.array(each, operand.dtype) for each, operand in zip(args, node.operands, strict=True)]
        with np.errstate(all="ignore"):
            return np.asarray(node.prim.eager(*arrays, **node.attrs)).item()
    if node.prim is prims.SELECT:
        test, yes, no = args
        if (
            isinstance(test, Condition)
            and test.relation == "=="
            and any(at_most(each, -1) for each in (test.left, test.right))
        ):
            # PyTorch asks so whether a size stands for "as it is". One that is computed is required not to.
            trace.symbols.required.setdefault(test.negated(), node.origin)
            return no
        return (yes if test else no) if isinstance(test, bool) else None
    if any(each is None for each in args):
        return None
    if node.prim is prims.CAST:
        return _cast(args[0], node.result.dtype)
    if dtype == BOOL:
        return _logic(node.prim, args)
    if dtype in (I32, I64):
        return _RULES[node.prim](*args) if node.prim not in _LOGIC else None
    ratios = list(map(_as_ratio, args))
    return _float_arithmetic(node.prim, ratios) if dtype in (F32, F64) and all(ratios) else None


def _is_whole(element: Any) -> bool:
    return isinstance(element, int | Size)


def _decided(left: int, relation: str, right: int) -> Any:
    return condition if (verdict := (condition := Condition(left, relation, right)).verdict()) is None else verdict


def _quotient(a: int, b: int) -> int | None:
    """Rounded toward zero. A size that a positive number divides may be negative, but then so is no shape."""
    if b == 0 or not at_most(0, b):
        return None
    if at_most(0, a) or sizes.divides(b, a):
        return a // b
    return sizes.maximum(a, 0) // b - sizes.maximum(-a, 0) // b


def _remainder(a: int, b: int) -> int | None:
    return None if (whole := _quotient(a, b)) is None else a - whole * b


_LOGIC = (prims.NOT, prims.AND, prims.OR)
_RULES: dict[Primitive, Callable[..., Any]] = {
    prims.ADD: lambda a, b: a + b,
    prims.SUB: lambda a, b: a - b,
    prims.MUL: lambda a, b: a * b,
    prims.DIV: _quotient,
    prims.REM: _remainder,
    prims.NEG: lambda a: -a,
    prims.ABS: lambda a: sizes.maximum(a, -a),
    prims.MINIMUM: sizes.minimum,
    prims.MAXIMUM: sizes.maximum,
    prims.EQUAL: lambda a, b: _decided(a, "==", b),
    prims.NOT_EQUAL: lambda a, b: _decided(a, "!=", b),
    prims.LESS: lambda a, b: _decided(a + 1, "<=", b),
    prims.LESS_EQUAL: lambda a, b: _decided(a, "<=", b),
    **dict.fromkeys([*_LOGIC, prims.FLOOR, prims.CEIL, prims.TRUNC], lambda *args: None),
}


def _logic(prim: Primitive, args: tuple[Any, ...]) -> Any:
    if prim is prims.NOT:
        return args[0].negated()
    settled, open = [each for each in args if isinstance(each, bool)], [each for each in args if type(each) is not bool]
    if prim not in _LOGIC or not settled:
        return None
    return open[0] if settled[0] == (prim is prims.AND) else settled[0]


def _cast(element: Any, dtype: DType) -> Any:
    if isinstance(element, Condition):
        return None
    if dtype == BOOL:
        return _decided(element, "!=", 0) if _is_whole(element) else None
    if dtype in (F32, F64):
        return _as_ratio(element)
    if dtype not in (I32, I64):
        return None
    return _quotient(*element) if isinstance(element, _Ratio) else element


def _as_ratio(element: Any) -> _Ratio | None:
    if isinstance(element, _Ratio | Size):
        return element if isinstance(element, _Ratio) else _Ratio(element, 1)
    if not math.isfinite(element):
        return None
    exact = Fraction(element)
    return _Ratio(exact.numerator, exact.denominator) if max(abs(exact.numerator), exact.denominator) <= 256 else None


def _float_arithmetic(prim: Primitive, args: list[Any]) -> Any:
    """Only what is exact in float32, for sizes below 2^16."""
    (a, p), (b, q) = args[0], args[-1]
    if prim in (prims.ADD, prims.SUB):
        top, bottom = _RULES[prim](a * q, b * p), p * q
    elif prim is prims.MUL and not (isinstance(a, Size) and isinstance(b, Size)):
        top, bottom = a * b, p * q
    elif prim is prims.DIV and isinstance(b, int) and b > 0 and b.bit_count() == 1:
        top, bottom = a * q, p * b
    elif prim in (prims.FLOOR, prims.CEIL):
        top, bottom = a // p if prim is prims.FLOOR else -(-a // p), 1
    else:
        return None
    if not isinstance(top, Size):
        return top / bottom
    factor = math.gcd(sizes.content(top), bottom)
    return _Ratio(top // factor, bottom // factor) if sizes.content(top) <= 256 * factor else None
