"""Removes the nodes, the results of branches and the state of loops that nothing needs."""

from collections.abc import Sequence

from ...ir.graph import Graph, Node, Value, extract
from ...ir.loops import Loop
from ...ir.primitives import COND, CONTROL


def remove_dead_code(graph: Graph) -> None:
    graph.sweep()
    if not graph.ordered(*CONTROL):
        return
    order, live = graph.ordered(), set(graph.outputs)
    # Readers first, since what one node no longer takes may be what only it needed of an earlier one.
    for node in reversed(order):
        if node.prim in CONTROL and (node.has_effect or not live.isdisjoint(node.results)):
            live.update(_prune(graph, node, [each.position for each in node.results if each in live]).operands)
        elif node.has_effect or not live.isdisjoint(node.results):
            live.update(node.operands)
        else:
            graph.remove([node])


def _prune(graph: Graph, node: Node, kept: Sequence[int]) -> Node:
    """The node with just those results, or for a loop also with the state that they depend on."""
    if node.prim is not COND:
        kept = _with_state_needed(Loop.of(node), kept)
    if len(kept) == len(node.results):
        return node
    new = (
        _branch_giving(graph, node, kept)
        if node.prim is COND
        else _loop_giving(Loop.of(node), kept).add_to(graph, node)
    )
    results = dict(zip(kept, new.results, strict=True))
    graph.replace(node, *(results.get(number, node.results[number]) for number in range(len(node.results))))
    return new


def _giving(body: Graph, outputs: Sequence[Value]) -> Graph:
    body, _ = extract(body.ordered(), outputs, body.inputs)
    remove_dead_code(body)
    return body


def _branch_giving(graph: Graph, node: Node, kept: Sequence[int]) -> Node:
    test, *operands = node.operands
    bodies = [_giving(body, [body.outputs[number] for number in kept]) for body in node.bodies()]
    read = [n for n in range(len(operands)) if any(body.users(body.inputs[n]) for body in bodies)]
    for body in bodies:
        body.set_inputs([body.inputs[number] for number in read])
    return graph.append(
        COND, [test, *(operands[n] for n in read)], dict(zip(node.body_names(), bodies, strict=True)), node
    )


def _loop_giving(loop: Loop, kept: Sequence[int]) -> Loop:
    body = _giving(loop.body, [*loop.next_test, *(loop.outputs[number] for number in kept)])
    operands, (state, rows, fixed) = dict(zip(body.inputs, loop.operands, strict=True)), loop.split(body.inputs)
    parts = [[state[n] for n in kept if n < len(state)], *(list(filter(body.users, each)) for each in (rows, fixed))]
    body.set_inputs([value for part in parts for value in part])
    state, stacks, fixed = ([operands[value] for value in part] for part in parts)
    return loop._replace(body=body, state=state, stacks=stacks, fixed=fixed)


def _with_state_needed(loop: Loop, wanted: Sequence[int]) -> list[int]:
    """Those results, and all the state that they, the test or a check depend on in any number of steps."""
    state = loop.split(loop.body.inputs)[0]
    checked = [value for node in loop.body.operations() if node.has_effect for value in node.operands]
    needed = loop.upstream([*loop.next_test, *checked, *(loop.outputs[number] for number in wanted)])
    return sorted({*wanted, *(number for number, value in enumerate(state) if value in needed)})
