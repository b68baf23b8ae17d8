"""Passes on loops: two that repeat each other's work become one, and work that needs no loop moves out of it."""

from collections import defaultdict
from collections.abc import Hashable

from ...ir.graph import Graph, Node, Value, extract, inline
from ...ir.loops import Loop, ancestors
from ...ir.primitive import Kind
from ...ir.primitives import LOOP, LOOPS, MATMUL, MEASURE
from ...ir.sizes import size_hint
from ...ir.walks import reachable
from ..transforms.batching import batched
from .cse import merge_duplicates

MOST_GROWTH = 16  # of a product that is stacked ahead of its loop, over the rows that it is made from


def merge_loops(graph: Graph) -> None:
    """Makes one loop of two that compute the same state.

    A gradient runs its loop again, to stack what the way back needs. The first run can do that on its way.
    """
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.ordered(LOOP):
        if node.communicates:
            continue
        loop = Loop.of(node)
        earlier = alike[loop.count, loop.reverse, len(loop.state), len(loop.stacks), *loop.operands]
        for number, other in enumerate(earlier):
            if merged := _merged(graph, other, node):
                earlier[number] = merged
                break
        else:
            earlier.append(node)


def _merged(graph: Graph, first: Node, second: Node) -> Node | None:
    """For two with the same operands. None if their states differ."""
    loop, carried = Loop.of(first), first.attrs["carried"]
    body, _ = extract(loop.body.ordered(), loop.body.outputs, loop.body.inputs)
    body.set_outputs([*body.outputs, *inline(body, second.attrs["body"], body.inputs)])
    merge_duplicates(body)
    own, others = body.outputs[: len(first.results)], body.outputs[len(first.results) :]
    if own[:carried] != others[:carried]:
        return None
    rows = list(dict.fromkeys([*own[carried:], *others[carried:]]))
    body.set_outputs([*own[:carried], *rows])
    node = loop._replace(body=body).add_to(graph, first)
    stacks = dict(zip(rows, node.results[carried:], strict=True))
    for old, outputs in ((first, own), (second, others)):
        graph.replace(old, *node.results[:carried], *(stacks[row] for row in outputs[carried:]))
    return node


def hoist_from_loops(graph: Graph, marks_weights: bool = False) -> None:
    """Moves out of a loop the products, reductions and copies that do not depend on its state.

    With `marks_weights`, what is fixed becomes a weight of the body, which is worth packing for any product.
    """
    for node in graph.ordered(*LOOPS):
        loop = hoisted(graph, Loop.of(node), node)
        for value in loop.split(loop.body.inputs)[2]:
            loop.body.set_attrs(value.node, weight=marks_weights)
        if loop.body is not node.attrs["body"]:
            graph.replace(node, *loop.add_to(graph, node).results)


def hoisted(graph: Graph, loop: Loop, like: Node | None = None) -> Loop:
    """The loop without what does not depend on its state, which is added to the graph, in the place of a node.

    Work on fixed values alone runs once. A product of a stack's rows becomes one product of the whole stack.
    """
    once, ahead = _independent_work(loop)
    if not once and not ahead:
        return loop
    body, (state, rows, fixed) = loop.body, loop.split(loop.body.inputs)
    order, outer = body.ordered(), dict(zip(body.inputs, loop.operands, strict=True))

    def computing(values: list[Value]) -> tuple[Graph, list[Value]]:
        nodes = ancestors(values, outer)
        part, inputs = extract([node for node in order if node in nodes], values)
        return part, [outer[each] for each in inputs]

    if once:
        outer.update(zip(once, inline(graph, *computing(once), like), strict=True))
    if ahead:
        part, operands = computing(ahead)
        is_row = [operand.type != inner.type for operand, inner in zip(operands, part.inputs, strict=True)]
        whole = batched(part, is_row, [True] * len(ahead), loop.count)
        outer.update(zip(ahead, inline(graph, whole, operands, like), strict=True))
    effects = [node for node in order if node.has_effect]
    kept = ancestors([*body.outputs, *(value for node in effects for value in node.operands)], outer).union(effects)
    read = {*body.outputs, *(value for node in kept for value in node.operands)}
    rows, fixed = ([value for value in values if value in read] for values in ([*rows, *ahead], [*fixed, *once]))
    body, _ = extract([node for node in order if node in kept], body.outputs, [*state, *rows, *fixed])
    return loop._replace(body=body, stacks=[outer[each] for each in rows], fixed=[outer[each] for each in fixed])


def _independent_work(loop: Loop) -> tuple[list[Value], list[Value]]:
    """The values to compute once, and those to stack ahead. What fuses into its readers for free stays with them."""
    body, (_, rows, fixed) = loop.body, loop.split(loop.body.inputs)
    has_own_sizes = bool(body.ordered(MEASURE))
    invariant = set(fixed)
    sliced = {row: size_hint(row.type.size) for row in rows}  # what depends on no state, with the size of its rows
    once, ahead = [], []
    for node in body.ordered():
        if node.has_effect or node.prim.kind is Kind.STRUCTURE or (has_own_sizes and node.symbols):
            continue
        value, kind = node.result, node.prim.kind
        if invariant.issuperset(node.operands):
            invariant.add(value)
            if kind is not Kind.VIEW and (kind is not Kind.MAP or _is_factor(body, value)):
                once.append(value)
        elif all(operand in invariant or operand in sliced for operand in node.operands):
            source = max(sliced.get(operand, 0) for operand in node.operands)
            if size_hint(value.type.size) > MOST_GROWTH * source:
                continue
            if node.prim is MATMUL and node.operands[1] in invariant:
                ahead.append(value)
            elif kind not in (Kind.VIEW, Kind.MAP):
                continue
            sliced[value] = source
    return once, ahead


def _is_factor(body: Graph, value: Value) -> bool:
    """Whether a product reads it, which it does from memory."""
    users = reachable(body.users(value), lambda user: body.users(user.result) if user.prim.kind is Kind.VIEW else ())
    return any(user.prim.kind is Kind.CONTRACTION for user in users)
