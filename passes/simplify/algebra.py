"""Applies algebraic rules that keep every bit of the result: NaN, infinities and the sign of zero included."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ...ir import primitives as prims
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Primitive
from ...ir.sizes import minimum, size_hint
from ...ir.types import FLOATS
from .constant_folding import constant

Rule = Callable[[Graph, Node], Value | None]
"""Returns a value that equals the node's result wherever it has the same type, or None."""

RULES: dict[Primitive, list[Rule]] = defaultdict(list)


def simplify(graph: Graph) -> None:
    for node in graph.ordered():
        pending = [node]
        for current in pending:
            for apply in RULES.get(current.prim, ()):
                value = apply(graph, current)
                if value is not None and value.type == current.result.type:
                    if not graph.out_degree(value.node):
                        pending.append(value.node)  # a new node may simplify further
                    graph.replace(current, value)
                    break


def rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for prim in primitives:
            RULES[prim].append(function)
        return function

    return register


def _number(value: Value) -> float | None:
    array = constant(value)
    return array.item() if array is not None and array.size == 1 else None


@rule(prims.RESHAPE, prims.BROADCAST, prims.PAD, prims.CAST)
def nothing_changes(graph: Graph, node: Node) -> Value:
    """These primitives change the type whenever they change anything."""
    return node.operands[0]


@rule(prims.RESHAPE, prims.BROADCAST)
def only_the_last_shape_counts(graph: Graph, node: Node) -> Value | None:
    inner = node.operands[0].node
    return graph.add(node.prim, *inner.operands, like=node, **node.attrs) if inner.prim is node.prim else None


@rule(prims.TRANSPOSE)
def compose_transposes(graph: Graph, node: Node) -> Value | None:
    (x,), axes = node.operands, node.attrs["axes"]
    if axes == tuple(sorted(axes)):
        return x
    if x.node.prim is not prims.TRANSPOSE:
        return None
    return graph.add(node.prim, *x.node.operands, like=node, axes=tuple(x.node.attrs["axes"][axis] for axis in axes))


@rule(prims.SLICE)
def slice_of_everything(graph: Graph, node: Node) -> Value | None:
    return node.operands[0] if min(node.attrs["steps"], default=1) > 0 else None


@rule(prims.CONCAT)
def concat_of_one(graph: Graph, node: Node) -> Value:
    return max(node.operands, key=lambda part: size_hint(part.type.size))


@rule(prims.SCATTER)
def scatter_of_nothing(graph: Graph, node: Node) -> Value | None:
    base, _, updates = node.operands
    return None if updates.type.size else base


@rule(prims.DYNAMIC_SLICE)
def slice_at_known_starts(graph: Graph, node: Node) -> Value | None:
    (x, *given), shape = node.operands, node.result.shape
    starts = [0] * len(shape)
    for axis, start in zip(node.attrs["axes"], map(constant, given), strict=True):
        if start is None:
            return None
        starts[axis] = minimum(max(start.item(), 0), x.shape[axis] - shape[axis])
    return graph.add(prims.SLICE, x, like=node, starts=tuple(starts), sizes=shape, steps=(1,) * len(shape))


@rule(prims.UPDATE_SLICE)
def update_of_all_or_nothing(graph: Graph, node: Node) -> Value | None:
    base, update, *_ = node.operands
    if not update.type.size:
        return base
    return update if min(node.attrs["steps"], default=1) > 0 else None


@rule(prims.CAST)
def widen_and_narrow(graph: Graph, node: Node) -> Value | None:
    (wide,) = node.operands
    if wide.node.prim is not prims.CAST:
        return None
    (x,) = wide.node.operands
    is_alike = x.dtype.kind == wide.dtype.kind or (x.dtype in FLOATS and wide.dtype in FLOATS)
    return x if is_alike and x.dtype.itemsize < wide.dtype.itemsize else None


@rule(prims.NEG, prims.NOT)
def twice_is_never(graph: Graph, node: Node) -> Value | None:
    inner = node.operands[0].node
    return inner.operands[0] if inner.prim is node.prim else None


@rule(prims.MUL, prims.DIV, prims.POW)
def by_one(graph: Graph, node: Node) -> Value | None:
    a, b = node.operands
    return a if _number(b) == 1 else b if node.prim is prims.MUL and _number(a) == 1 else None


@rule(prims.ADD, prims.SUB)
def by_zero(graph: Graph, node: Node) -> Value | None:
    """For floats only `x + -0.0` and `x - 0.0` are x: `-0.0 + 0.0` is 0.0."""
    a, b = node.operands
    sign = -1 if node.prim is prims.ADD else 1
    for x, other in [(a, b), (b, a)] if node.prim is prims.ADD else [(a, b)]:
        if (zero := _number(other)) == 0 and (x.dtype not in FLOATS or math.copysign(1, zero) == sign):
            return x
    return None


@rule(prims.POW)
def square(graph: Graph, node: Node) -> Value | None:
    x, exponent = node.operands
    return graph.add(prims.MUL, x, x, like=node) if _number(exponent) == 2 else None


@rule(prims.DIV)
def divide_by_a_power_of_two(graph: Graph, node: Node) -> Value | None:
    x, divisor = node.operands
    mantissa, exponent = math.frexp(_number(divisor) or 0)
    if x.dtype.kind != "f" or abs(mantissa) != 0.5 or abs(exponent) >= np.finfo(x.dtype).maxexp - 2:
        return None
    reciprocal = np.full(divisor.shape, math.ldexp(1 / mantissa, -exponent), x.dtype)
    return graph.add(prims.MUL, x, graph.add(prims.CONST, like=node, value=reciprocal), like=node)


@rule(prims.SELECT)
def known_choice(graph: Graph, node: Node) -> Value | None:
    mask, a, b = node.operands
    choice = True if a is b else _number(mask)
    if choice is None:
        return None
    return a if choice else b
