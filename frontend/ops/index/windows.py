"""Views whose bounds are tensors that the graph computes, such as `cache[pos : pos + n]` and `cache[:n]`."""

from collections import Counter
from typing import Any, TypeGuard

from ....ir import primitives as prims
from ....ir.conditions import Condition
from ....ir.graph import Value
from ....ir.sizes import at_most
from ....ir.types import I32, I64
from ...parameter import Parameter
from ...tensor import Tensor, apply, as_dtype, base_of, constant, view_of
from ...tracing.symbolic_sizes import as_number
from ...tracing.trace import active_trace
from ...views import Window
from ..arguments import as_int, as_size
from ..shape.slices import Run, take_range


def is_position(item: Any) -> TypeGuard[Tensor]:
    """Whether it is one integer that is left to the graph, rather than read by Python."""
    trace = active_trace()
    if not trace or not isinstance(item, Tensor) or item.ir_type.size != 1 or item.dtype.numpy.kind not in "iu":
        return False
    return trace.is_open(item, even_if_constant=False)


def _as_i64(bound: Any) -> Tensor:
    if isinstance(bound := as_number(bound), Tensor):
        return apply(prims.RESHAPE, as_dtype(bound, I64), shape=())
    return constant(bound, I64)


def _checked_window(x: Tensor, axis: int, start: Tensor, length: int, from_end: bool) -> Tensor:
    """What is checked is the window's last position, so that an error has an index and a size that the user knows."""
    start, places = _as_i64(start), _as_i64(as_int(as_size(x.shape[axis], "size") - length + 1, "size"))
    if at_most(length, 1):
        return view_of(x, Window(axis, apply(prims.CHECK_INDEX, start, places, from_end=from_end), length))
    shift = (_as_i64(as_int(length, "length")) - 1).clamp(0)
    last = apply(prims.SELECT, (start < 0) | (start >= places + shift), start, start + shift)
    return view_of(x, Window(axis, apply(prims.CHECK_INDEX, last, places + shift, from_end=False) - shift, length))


def element_at(x: Tensor, axis: int, position: Tensor) -> Tensor:
    """The axis stays, with the size 1."""
    return _checked_window(x, axis, position, 1, from_end=True)


def window_at(x: Tensor, axis: int, start: Tensor, length: Any) -> Tensor | None:
    """`length` elements from `start`, or None if this trace must leave that to Python.

    The graph serves only calls in which they all lie inside x. It refuses others, which are then traced by themselves.
    """
    trace = active_trace()
    assert trace
    length, examples = as_size(length, "length"), trace.symbols.examples
    limits = Condition(0, "<=", length), Condition(length, "<=", as_size(x.shape[axis], "size"))
    if not (trace.reusable or trace.mapping) or False in (each.verdict(examples) for each in limits):
        return None
    if (first := trace.peek(start)) is not None and (
        first < 0 or Condition(first + length, "<=", limits[1].right).verdict(examples) is False
    ):
        return None
    trace.assumes_whole_windows = True
    return _checked_window(x, axis, start, length, from_end=False)


def slice_at(x: Tensor, axis: int, bounds: slice) -> Tensor | None:
    """For a slice that has a position among its bounds. None if this trace must leave that to Python."""
    trace = active_trace()
    assert trace
    if bounds.step is not None and (isinstance(bounds.step, Tensor) or bounds.step < 1):
        return None
    window = None
    if is_position(bounds.start) and is_position(bounds.stop):
        length = _difference(trace.value_of(bounds.stop), trace.value_of(bounds.start))
        window = None if length is None else window_at(x, axis, bounds.start, trace.symbols.outer(length))
    if window is None:
        positions = filter(is_position, (bounds.start, bounds.stop))
        is_state = trace.reusable and not trace.mapping
        if not all(
            trace.can_measure(each) or (is_state and isinstance(base_of(each), Parameter)) for each in positions
        ):
            return None
        trace.assumes_whole_windows = True
        size = _as_i64(x.shape[axis])
        start, stop = _placed(bounds.start, 0, size), _placed(bounds.stop, size, size)
        length = as_size(trace.symbols.measure((stop - start).clamp(0)), "length")
        is_prefix = bounds.start is None or (type(bounds.start) is int and not bounds.start)
        window = take_range(x, axis, Run(0, length)) if is_prefix else view_of(x, Window(axis, start, length))
    if bounds.step in (None, 1):
        return window
    return take_range(window, axis, Run.of(slice(None, None, bounds.step), window.shape[axis]))


def _placed(bound: Any, default: Any, size: Tensor) -> Tensor:
    """By Python's rules for a slice that runs forward."""
    if bound is None:
        return _as_i64(default)
    bound = _as_i64(bound)
    return apply(prims.SELECT, bound < 0, (bound + size).clamp(0), bound.minimum(size))


def _difference(a: Value, b: Value) -> int | None:
    """a - b, if the sums and multiples that made them show that no tensor changes it. It may be a run-time size."""
    terms, number = Counter[Value](), 0
    terms[a] += 1
    terms[b] -= 1
    while values := [value for value, times in terms.items() if times]:
        value = max(values, key=lambda each: each.node.serial)
        node, times = value.node, terms.pop(value)
        numbers = list(map(_number, node.operands))
        if (own := _number(value)) is not None:
            number += times * own
        elif value.dtype not in (I32, I64) or any(each.dtype not in (I32, I64) for each in node.operands):
            return None  # it may have wrapped round or been rounded
        elif node.prim is prims.RESHAPE or (node.prim is prims.CAST and value.dtype == I64):
            terms[node.operands[0]] += times
        elif node.prim in (prims.ADD, prims.SUB):
            terms[node.operands[0]] += times
            terms[node.operands[1]] += times if node.prim is prims.ADD else -times
        elif node.prim is prims.MUL and (places := [n for n in (0, 1) if type(numbers[n]) is int]):
            terms[node.operands[1 - places[0]]] += times * numbers[places[0]]
        else:
            return None
    return number


def _number(value: Value) -> Any:
    node = value.node
    if node.prim is prims.CAST and node.operands[0].node.prim is prims.SIZE and value.dtype in (I32, I64):
        node = node.operands[0].node
    if node.prim is prims.SIZE:
        return node.attrs["value"]
    return node.attrs["value"].item() if node.prim is prims.CONST and value.dtype.kind in "iu" else None
