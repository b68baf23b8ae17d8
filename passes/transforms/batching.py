"""`vmap`: runs a graph for each element along a new first axis, with one rule for each primitive."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.errors import UnsupportedError
from ...ir.graph import Graph, Node, Value
from ...ir.loops import Loop
from ...ir.primitive import Kind, Primitive
from ...ir.types import TensorType
from ..lowering.attention_gradient import WRITTEN_OUT
from ..lowering.windows import BY_POSITIONS


def inline_batched(graph: Graph, body: Graph, operands: Sequence[Value], mapped: set[Value], size: int) -> list[Value]:
    """Like `inline`. The values in `mapped` have the new axis, and those that get it are added."""
    values = dict(zip(body.inputs, operands, strict=True))
    for node in body.ordered():
        inputs = [values[operand] for operand in node.operands]
        if mapped.isdisjoint(inputs):
            results = graph.append(node.prim, inputs, node.attrs, node.origin).results
        elif node.prim in prims.LOOPS:
            results = _batch_loop(graph, node, inputs, mapped, size)
        else:
            results = _batch(graph, node, inputs, mapped, size)
            mapped.update(results)
        values.update(zip(node.results, results, strict=True))
    return [values[output] for output in body.outputs]


def batched(body: Graph, inputs: Sequence[bool], outputs: Sequence[bool], size: int) -> Graph:
    """The body with the new axis on the inputs and outputs that are marked. No other output may depend on those."""
    result = Graph()
    for value, is_mapped in zip(body.inputs, inputs, strict=True):
        type = TensorType(value.dtype, (size, *value.shape)) if is_mapped else value.type
        result.add_input(type, value.node.attrs["name"])
    mapped = set(itertools.compress(result.inputs, inputs))
    values = inline_batched(result, body, result.inputs, mapped, size)
    result.set_outputs(
        _whole(Term(result, value.node.origin, value), mapped, size).value if is_mapped else value
        for value, is_mapped in zip(values, outputs, strict=True)
    )
    return result


def _whole(x: Term, mapped: set[Value], size: int) -> Term:
    return x if x.value in mapped else x.broadcast((size, *x.shape))


def _batch_loop(graph: Graph, node: Node, inputs: list[Value], mapped: set[Value], size: int) -> Sequence[Value]:
    """The new axis goes on the state that comes to depend on it, and in a stack after that of the steps."""
    loop = Loop.of(node)
    given = terms(graph, node.origin, inputs[len(loop.next_test) :])
    varying = loop.downstream(
        inner for inner, outer in zip(loop.body.inputs, given, strict=True) if outer.value in mapped
    )
    if loop.test and (inputs[0] in mapped or loop.next_test[0] in varying):
        raise UnsupportedError("cannot be mapped by vmap, because a loop's test differs between elements.").at(
            node.origin
        )
    carried, first_fixed = len(loop.state), len(loop.state) + len(loop.stacks)
    has_axis = [value in varying for value in loop.body.inputs]
    gets_axis = [*has_axis[:carried], *(value in varying for value in loop.outputs[carried:])]
    for number in itertools.compress(range(first_fixed), has_axis):
        given[number] = _whole(given[number], mapped, size) if number < carried else given[number].move_axes(0, 1)
    body = batched(loop.body, has_axis, [False] * len(loop.next_test) + gets_axis, size)
    new = Loop(body, *loop.split([each.value for each in given]), loop.count, loop.reverse, loop.test and inputs[0])
    results = terms(graph, node.origin, new.add_to(graph, node.origin).results)
    for number in itertools.compress(range(len(results)), gets_axis):
        results[number] = results[number] if number < carried else results[number].move_axes(1, 0)
        mapped.add(results[number].value)
    return [each.value for each in results]


def _batch(graph: Graph, node: Node, inputs: list[Value], mapped: set[Value], size: int) -> Sequence[Value]:
    def whole(value: Value) -> Term:
        return _whole(Term(graph, node.origin, value), mapped, size)

    if node.prim is prims.WITH_GRADIENT:  # a `bprop` is for one element, so its number must not be found again
        rule = None if node.attrs["rule"] is None and "of" not in node.attrs else -1
        return graph.append(
            node.prim, [whole(each).value for each in inputs], node.attrs | {"rule": rule}, node.origin
        ).results
    if node.prim is prims.COND and not node.has_effect:
        sides = [inline_batched(graph, body, inputs[1:], mapped, size) for body in node.bodies()]
        test = whole(inputs[0])
        return [
            whole(a).where(_aligned(test, len(whole(a).shape)), whole(b)).value for a, b in zip(*sides, strict=True)
        ]
    if node.prim is prims.COND and inputs[0] not in mapped:
        has_axis, gets_axis = [value in mapped for value in inputs[1:]], [True] * len(node.results)
        bodies = {name: batched(node.attrs[name], has_axis, gets_axis, size) for name in node.body_names()}
        return graph.append(prims.COND, inputs, bodies, node.origin).results
    if node.prim in BY_POSITIONS and not mapped.isdisjoint(inputs[len(inputs) - len(node.attrs["axes"]) :]):
        # A window that starts elsewhere for each element is a gather or a scatter.
        return inline_batched(graph, _as_body(node, BY_POSITIONS[node.prim]), inputs, mapped, size)
    if node.prim in WRITTEN_OUT:
        return inline_batched(graph, _as_body(node, WRITTEN_OUT[node.prim]), inputs, mapped, size)
    if node.prim in prims.ELEMENTWISE_COLLECTIVES:
        return graph.append(node.prim, [whole(each).value for each in inputs], node.attrs, node.origin).results
    given, attrs = terms(graph, node.origin, inputs), node.attrs
    if node.prim.communicates:  # along the first axis
        return [given[0].move_axes(0, 1).apply(node.prim, **attrs).move_axes(1, 0).value]
    if node.prim in _RULES:
        return [
            _RULES[node.prim](_Call(node, [value in mapped for value in inputs], size, whole), *given, **attrs).value
        ]
    if node.prim.kind in (Kind.MAP, Kind.BARRIER) or node.prim is prims.MATMUL:  # these broadcast their operands
        first, *others = (_aligned(each, 1 + node.result.type.rank) if each.value in mapped else each for each in given)
        return [first.apply(node.prim, *others, **attrs).value]
    what = "a branch that checks indices or communicates" if node.prim is prims.COND else f"the primitive {node.prim}"
    raise UnsupportedError(f"cannot be mapped by vmap, because it needs {what}.").at(node.origin)


def _as_body(node: Node, other_form: Callable[..., Term]) -> Graph:
    body = Graph()
    operands = terms(body, node.origin, [body.add_input(each.type, "operand") for each in node.operands])
    body.set_outputs([other_form(*operands, **node.attrs).value])
    return body


def _aligned(x: Term, rank: int) -> Term:
    return x.reshape((x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:]))


class _Call:
    """`whole` gives an operand the new axis, if it lacks it. `shape` is the result's."""

    def __init__(self, node: Node, mapped: list[bool], size: int, whole: Callable[[Value], Term]) -> None:
        self.mapped, self.size, self.shape, self._whole = mapped, size, (size, *node.result.shape), whole

    def whole(self, x: Term) -> Term:
        return self._whole(x.value)

    def merged(self, x: Term) -> Term:
        """With the new axis and the next as one."""
        x = self.whole(x)
        return x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))

    def shifted(self, rows: Term, count: int) -> Term:
        """Positions in an axis of `count`, as positions in that axis merged with the new one."""
        rows = self.whole(rows)
        return rows + _aligned(rows.iota(self.size) * count, len(rows.shape))


def _after(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _pad(call: _Call, x: Term, fill: Term, *, padding: Any) -> Term:
    if not call.mapped[1]:
        return x.pad(((0, 0), *padding), fill)
    inside = x.constant(1, bool).broadcast(call.whole(x).shape[1:]).pad(padding)  # pyright: ignore[reportArgumentType]
    return call.whole(x).pad(((0, 0), *padding)).where(inside, _aligned(fill, len(call.shape)))


def _gather(call: _Call, x: Term, indices: Term, *, axis: int) -> Term:
    if not call.mapped[1]:
        return x.apply(prims.GATHER, indices, axis=axis + 1)
    if call.mapped[0]:
        indices, x = call.shifted(indices, x.shape[axis + 1]), x.move_axes(0, axis)
        x = x.reshape((*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))
    return x.apply(prims.GATHER, indices, axis=axis).move_axes(axis, 0)


def _scatter(call: _Call, base: Term, rows: Term, updates: Term, *, depth: int, op: str) -> Term:
    rows = call.shifted(rows, math.prod(call.shape[1 : depth + 1]))
    flat = rows.reshape([math.prod(rows.shape)])
    return call.whole(base).apply(prims.SCATTER, flat, call.merged(updates), depth=depth + 1, op=op)


def _dynamic_slice(call: _Call, x: Term, *starts: Term, axes: Sequence[int], sizes: Sequence[int]) -> Term:
    return x.apply(prims.DYNAMIC_SLICE, *starts, axes=_after(axes), sizes=sizes)


def _update_slice(call: _Call, x: Term, update: Term, *starts: Term, axes: Sequence[int], steps: Sequence[int]) -> Term:
    return call.whole(x).apply(prims.UPDATE_SLICE, call.whole(update), *starts, axes=_after(axes), steps=steps)


def _conv(call: _Call, x: Term, w: Term, *, groups: int, **attrs: Any) -> Term:
    """Different weights make more groups."""
    if not call.mapped[1]:
        return call.merged(x).apply(prims.CONV, w, groups=groups, **attrs).reshape(call.shape)
    x = call.whole(x).move_axes(0, 1)
    x = x.reshape((x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]))
    y = x.apply(prims.CONV, call.merged(w), groups=groups * call.size, **attrs)
    return y.reshape((x.shape[0], call.size, *call.shape[2:])).move_axes(1, 0)


_RULES: dict[Primitive, Callable[..., Term]] = {
    prims.RESHAPE: lambda call, x, shape: x.apply(prims.RESHAPE, shape=call.shape),
    prims.BROADCAST: lambda call, x, shape: _aligned(x, len(call.shape)).broadcast(call.shape),
    prims.TRANSPOSE: lambda call, x, axes: x.apply(prims.TRANSPOSE, axes=(0, *_after(axes))),
    prims.TILE: lambda call, x, multiples: x.apply(prims.TILE, multiples=(1, *multiples)),
    prims.SLICE: lambda call, x, starts, sizes, steps: x.slice((0, *starts), call.shape, (1, *steps)),
    prims.CONCAT: lambda call, x, *more, axis: call.whole(x).apply(prims.CONCAT, *map(call.whole, more), axis=axis + 1),
    prims.REDUCE: lambda call, x, op, axes, **attrs: x.reduce(_after(axes), op, **attrs),
    prims.POOL: lambda call, x, **attrs: call.merged(x).apply(prims.POOL, **attrs).reshape(call.shape),
    prims.SCAN: lambda call, x, op, axis: x.apply(prims.SCAN, op=op, axis=axis + 1),
    prims.ARGSORT: lambda call, x, axis: x.apply(prims.ARGSORT, axis=axis + 1),
    prims.AS_REAL: lambda call, x: x.apply(prims.AS_REAL),
    prims.PAD: _pad,
    prims.GATHER: _gather,
    prims.SCATTER: _scatter,
    prims.DYNAMIC_SLICE: _dynamic_slice,
    prims.UPDATE_SLICE: _update_slice,
    prims.CONV: _conv,
}
