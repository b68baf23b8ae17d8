"""The gradients of collectives. Each rank has a loss of its own, and gets the gradient of the sum of all of them.

The gradient of a branch or loop computes its insides again, but must not communicate again. So the first run keeps what
it has received, and in the second a `with_gradient` mark on that stands for each collective.
"""

from collections.abc import Sequence
from typing import Any

from ...ir.builder import Term, terms
from ...ir.errors import UnsupportedError
from ...ir.graph import Graph, Node, Value, copy_node, extract
from ...ir.loops import Loop
from ...ir.primitive import Primitive
from ...ir.primitives import ALL_GATHER, ALL_REDUCE, BROADCAST_FROM, COND, LOOP, REDUCE_SCATTER, WITH_GRADIENT
from ...ir.sizes import is_measured, symbols_in
from ...ir.types import I32, TensorType


def collective_gradients(
    graph: Graph, node: Node, name: str, operands: Sequence[Value], gradients: Sequence[Value | None]
) -> Sequence[Value | None]:
    """For a collective of that name, or its mark. Takes a gradient for each result, and gives one for each operand."""
    if name == BROADCAST_FROM.name:  # as in MindSpore, each rank keeps its own
        return gradients
    group = {key: node.attrs[key] for key in ("size", "ranks") if key in node.attrs}

    def together(prim: Primitive, *sent: Term, **attrs: Any) -> list[Term]:
        values = [each.value for each in sent]
        return terms(graph, node.origin, graph.append(prim, values, attrs | group, node.origin).results)

    given = {number: Term(graph, node.origin, each) for number, each in enumerate(gradients) if each}
    if name == ALL_GATHER.name:
        return [together(REDUCE_SCATTER, given[0], op="add")[0].value]
    is_whole = name == ALL_REDUCE.name
    totals = together(ALL_REDUCE, *given.values(), op="add") if is_whole else together(ALL_GATHER, given[0])
    found: dict[int, Value] = {}
    for number, total in zip(given, totals, strict=True):
        x, result = terms(graph, node.origin, [operands[number], node.results[number]])
        if node.attrs["op"] == "mul":  # the product of the others, without a division by zero
            is_zero = x.equals(0)
            factor, is_counted = x.constant(1).where(is_zero, x), is_zero.cast(I32)
            (product,), (zeros,) = together(ALL_REDUCE, factor, op="mul"), together(ALL_REDUCE, is_counted, op="add")
            total = (total * product / factor).where(zeros.equals(is_counted), 0)
        elif node.attrs["op"] != "add":
            total = total.where(x.equals(result if is_whole else together(ALL_GATHER, result)[0]), 0)
        found[number] = total.value
    return [found.get(number) for number in range(len(gradients))]


def can_keep_received(node: Node) -> bool:
    """There is no room to keep it in if the number of steps, or a size, is known only inside."""
    if node.prim.communicates:
        return True
    inner = [each for body in node.bodies() for each in body.collectives()]
    sizes = symbols_in([value.shape for each in inner for value in each.results])
    return node.prim in (COND, LOOP) and all(map(can_keep_received, inner)) and not any(map(is_measured, sizes))


def keep_received(graph: Graph, node: Node) -> list[Value]:
    """Returns the results that hold all that a node receives from other ranks. A branch or loop gets those it lacks."""
    if node.prim.communicates:
        return list(node.results)
    if not can_keep_received(node):
        raise UnsupportedError("has no gradient for a collective in a `while`, or on a size from data in a body.")
    bodies = [extract(body.ordered(), body.outputs, body.inputs)[0] for body in node.bodies()]
    first, places = node.attrs.get("carried", 0), []
    for body in bodies:
        for value in [value for inner in body.collectives() for value in keep_received(body, inner)]:
            if value not in body.outputs[first:]:
                for each in bodies:
                    each.set_outputs([*each.outputs, value if each is body else _zeros(each, node, value)])
            places.append(body.outputs.index(value, first))
    graph.add_results(node, **dict(zip(node.body_names(), bodies, strict=True)))
    return [node.results[place] for place in places]


def _zeros(graph: Graph, node: Node, like: Value) -> Value:
    return Term(graph, node.origin, like).full(0).value


def replay(graph: Graph, node: Node, operands: Sequence[Value], received: Sequence[Value]) -> Node:
    """Adds a node that computes the same from what this one has received. That comes before a loop's fixed operands."""
    if node.prim.communicates:
        attrs = {name: node.attrs[name] for name in ("op", "size", "ranks") if name in node.attrs}
        attrs |= {"count": len(received), "rule": None, "of": node.prim.name}
        return graph.append(WITH_GRADIENT, [*received, *operands], attrs, node.origin)
    if node.prim is COND:
        types, bodies, start = [value.type for value in received], {}, 0
        for name, body in zip(node.body_names(), node.bodies(), strict=True):
            bodies[name], start = _replayed(body, types, len(body.inputs), start)
        return graph.append(COND, [*operands, *received], bodies, node.origin)
    loop, rows = Loop.of(node), [value.type._replace(shape=value.shape[1:]) for value in received]
    state, stacks, fixed = loop.split(operands)
    body, _ = _replayed(loop.body, rows, len(state) + len(stacks), 0)
    return loop._replace(body=body, state=state, stacks=[*stacks, *received], fixed=fixed).add_to(graph, node.origin)


def _replayed(body: Graph, types: Sequence[TensorType], place: int, start: int) -> tuple[Graph, int]:
    """The body with inputs of these types at that place. It reads them from `start` on; returns where it stops too."""
    new = Graph()
    values = {value: new.add_input(value.type, f"in{number}") for number, value in enumerate(body.inputs)}
    own, added = [*new.inputs], [new.add_input(type, f"received{number}") for number, type in enumerate(types)]
    new.set_inputs([*own[:place], *added, *own[place:]])
    for node in body.ordered():
        operands = [values[each] for each in node.operands]
        if node.communicates:
            received = added[start : start + _count_received(node)]
            results, start = replay(new, node, operands, received).results, start + len(received)
        else:
            results = copy_node(new, node, operands)
        values.update(zip(node.results, results, strict=True))
    new.set_outputs(values[each] for each in body.outputs)
    return new, start


def _count_received(node: Node) -> int:
    if node.prim.communicates:
        return len(node.results)
    return sum(_count_received(inner) for body in node.bodies() for inner in body.collectives())
