"""Removes the results of branches, and the state of loops, that nothing needs."""

from collections.abc import Iterable, Sequence

from ...ir.graph import Graph, Node, Value, extract
from ...ir.primitives import COND, CONTROL, WHILE


def remove_dead_code(graph: Graph) -> None:
    """Readers first, since what one node no longer takes may be what only it needed of an earlier one."""
    graph.sweep()
    if not graph.ordered(*CONTROL):
        return
    order, live = graph.ordered(), set(graph.outputs)
    for node in reversed(order):
        if node.prim in CONTROL and (node.has_effect or not live.isdisjoint(node.results)):
            live.update(_prune(graph, node, [each.position for each in node.results if each in live]).operands)
        elif node.has_effect or not live.isdisjoint(node.results):
            live.update(node.operands)
        else:
            graph.remove([node])


def _prune(graph: Graph, node: Node, kept: Sequence[int]) -> Node:
    """The node with just those results, or for a loop also with the state that they depend on."""
    if node.prim is WHILE:
        kept = _state_needed(node.attrs["body"], kept)
    if len(kept) == len(node.results):
        return node
    bodies = [extract(body.ordered(), body.outputs, body.inputs)[0] for body in node.bodies()]
    for body in bodies:
        test, results = ([], body.outputs) if node.prim is COND else (body.outputs[:1], body.outputs[1:])
        body.set_outputs([*test, *(results[number] for number in kept)])
        remove_dead_code(body)
    state = set(kept) if node.prim is WHILE else set()
    read = [
        n for n in range(len(node.operands) - 1) if n in state or any(each.users(each.inputs[n]) for each in bodies)
    ]
    for body in bodies:
        body.set_inputs([body.inputs[number] for number in read])
    operands = [node.operands[0], *(node.operands[1 + number] for number in read)]
    new = graph.append(node.prim, operands, dict(zip(node.body_names(), bodies, strict=True)), node)
    results = dict(zip(kept, new.results, strict=True))
    graph.replace(node, *(results.get(number, node.results[number]) for number in range(len(node.results))))
    return new


def _state_needed(body: Graph, wanted: Iterable[int]) -> list[int]:
    """Of a loop: that state, and all that it, the test or a check depends on in any number of steps."""
    test, *following = body.outputs
    numbers = {value.node: number for number, value in enumerate(body.inputs[: len(following)])}
    pending = [test.node, *(body.inputs[number].node for number in wanted)]
    pending += [node for node in body.operations() if node.has_effect]
    seen: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            sources: Sequence[Value] = [following[numbers[node]]] if node in numbers else node.operands
            pending += [value.node for value in sources]
    return [number for node, number in numbers.items() if node in seen]
