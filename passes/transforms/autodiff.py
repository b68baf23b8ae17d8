"""Reverse-mode differentiation. It adds ordinary nodes, which fuse, and can be differentiated in turn."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from types import MappingProxyType
from typing import Any

import numpy as np

from ...ir.builder import Term, terms
from ...ir.errors import CellcError, Origin, UnsupportedError
from ...ir.graph import Graph, Node, Value, copy_node, inline, outline
from ...ir.loops import Loop
from ...ir.primitives import BROADCAST, COND, CONST, CONTROL, DIV, LOOP, MATMUL, MUL, WITH_GRADIENT
from ...ir.types import BOOL, COMPLEX
from ..lowering.attention_gradient import WRITTEN_OUT
from .attention_gradients import attention_gradients, find_attention
from .collective_gradients import collective_gradients, keep_received, replay
from .reverse_loops import Totals, as_branches, count_steps, pull_through_loop
from .sums import added
from .vjp_rules import RULES

CustomVjp = Callable[[Sequence[Value], Sequence[Value], Sequence[Value]], Sequence[Value | None]]
"""Takes a `with_gradient` node's sources, its results and their gradients. Gives the sources' gradients."""

GradientHook = Callable[[Value], Value]


def pull_back(
    graph: Graph,
    seeds: Sequence[tuple[Value, Value]],
    wanted: Sequence[Value],
    own: Mapping[int, CustomVjp],
    hooks: Mapping[Value, Sequence[GradientHook]] = MappingProxyType({}),
) -> list[Value]:
    """The gradient for each of `wanted`, given that of some results. No path goes on through one of them.

    The whole gradient of a value on the way goes through that value's `hooks`.
    """
    active, watched, nodes = set(wanted), {*wanted, *hooks}, list[Node]()
    found: dict[Value, Value] = {}

    def take_in(serial: int) -> None:
        """Adds to `nodes` those from that one on that depend on what is wanted."""
        for node in graph.since(serial):
            if not active.isdisjoint(node.operands) and active.isdisjoint(node.results):
                active.update(value for value in node.results if value.dtype != BOOL)
                nodes.append(node)

    def accumulate(value: Value, gradient: Value, like: Node) -> None:
        term = _summed_to(Term(graph, like.origin, gradient), value.shape)
        found[value] = (added(term.of(found[value]), term) if value in found else term).value

    def pass_attention(last: Node) -> bool:
        """If the matmul ends a long attention, its gradient goes to new views of the queries, keys and values."""
        inner = partial(pull_back, own=own)
        if not (attention := find_attention(last, active, watched, inner)):
            return False
        start = graph.now()
        operands = attention.match.operands(graph, last.origin)
        take_in(start)
        given = Term(graph, last.origin, found.pop(last.result))
        for operand, gradient in attention_gradients(attention, operands, given, active, inner):
            accumulate(operand.value, gradient.value, last)
        return True

    take_in(min((value.node.serial for value in wanted), default=graph.now()))
    for value, gradient in seeds:
        if value in active:
            accumulate(value, gradient, value.node)
    while nodes:
        node = nodes.pop()
        if any(value in found and value.type.size for value in node.results):
            for value in node.results:
                for hook in hooks.get(value, ()) if value in found else ():
                    found[value] = hook(found[value])
            if node.prim is MATMUL and pass_attention(node):
                continue
            needed = [value in active and value.type.size != 0 for value in node.operands]
            given = [found.pop(value, None) for value in node.results]
            try:
                if node.prim in CONTROL:  # it adds to the totals itself, as it may change only a few of their elements
                    totals = {n: found.pop(value, None) for n, value in enumerate(node.operands) if needed[n]}
                    totals = _of_control(graph, node, given, totals, own)
                    gradients = [totals.get(number) for number in range(len(needed))]
                else:
                    gradients = _of_operands(graph, node, given, needed, own)
            except CellcError as error:
                raise error.at(node.origin) from None
            for value, gradient, is_needed in zip(node.operands, gradients, needed, strict=True):
                if gradient and is_needed:
                    accumulate(value, gradient, node)
    return [found.get(value) or zeros_like(graph, value) for value in wanted]


def zeros_like(graph: Graph, value: Value) -> Value:
    zero = graph.add(CONST, like=value.node.origin, value=np.zeros((), value.dtype))
    return graph.add(BROADCAST, zero, like=value.node.origin, shape=value.shape)


def _summed_to(gradient: Term, shape: Sequence[int]) -> Term:
    aligned = (1,) * (len(gradient.shape) - len(shape)) + tuple(shape)
    return gradient.reduce([axis for axis, size in enumerate(gradient.shape) if size != aligned[axis]]).reshape(shape)


def _of_operands(
    graph: Graph, node: Node, gradients: list[Any], needed: list[bool], own: Mapping[int, CustomVjp]
) -> Sequence[Value | None]:
    if node.prim.body is not None or node.prim in WRITTEN_OUT:  # a composite, whose insides are computed again
        inputs = [
            graph.alias(value) if is_needed else value for value, is_needed in zip(node.operands, needed, strict=True)
        ]
        seeds = [pair for pair in zip(_insides(graph, node, inputs), gradients, strict=True) if pair[1]]
        pulled = iter(pull_back(graph, seeds, list(compress(inputs, needed)), own))
        return [next(pulled) if is_needed else None for is_needed in needed]
    if node.prim is WITH_GRADIENT:
        sources, blanks = node.operands[len(gradients) :], [None] * len(gradients)
        if node.attrs["rule"] is None and "of" in node.attrs:
            return [*blanks, *collective_gradients(graph, node, node.attrs["of"], sources, gradients)]
        if node.attrs["rule"] is None:
            return [*blanks, *gradients[: len(sources)]]
        if node.attrs["rule"] not in own:
            raise UnsupportedError("has a `bprop`, which a saved or mapped graph does not keep.")
        filled = [each or zeros_like(graph, value) for each, value in zip(gradients, node.results, strict=True)]
        return [*blanks, *own[node.attrs["rule"]](sources, node.results, filled)]
    if node.prim.communicates:
        return collective_gradients(graph, node, node.prim.name, node.operands, gradients)
    if node.prim not in RULES:
        raise UnsupportedError(f"has no gradient for the primitive {node.prim}.")
    gradient, *values = terms(graph, node.origin, [*gradients, node.result, *node.operands])
    if gradient.dtype in COMPLEX and node.prim in (MUL, DIV, MATMUL):  # the direction in which a real result grows
        values = [each.conjugate() for each in values]
    rules = RULES[node.prim](gradient, *values, **node.attrs)
    return [rule().value if rule and is_needed else None for rule, is_needed in zip(rules, needed, strict=True)]


def _insides(graph: Graph, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.prim in WRITTEN_OUT:
        return [WRITTEN_OUT[node.prim](*terms(graph, node.origin, inputs), **node.attrs).value]
    return copy_node(graph, node, inputs)


def _of_control(graph: Graph, node: Node, gradients: list[Any], totals: Totals, own: Mapping[int, CustomVjp]) -> Totals:
    if node.communicates:
        received = keep_received(graph, node)
        graph.remove([again := replay(graph, node, node.operands, received)])  # only its gradient is wanted
        place = len(node.operands) - (len(Loop.of(node).fixed) if node.prim is LOOP else 0)
        moved = {number: number if number < place else number + len(received) for number in totals}
        gradients = [*gradients, *[None] * (len(node.results) - len(gradients))]
        found = _of_control(graph, again, gradients, {moved[number]: totals[number] for number in totals}, own)
        return {number: found[moved[number]] for number in totals}
    if node.prim is LOOP:
        return pull_through_loop(
            graph, Loop.of(node), node.origin, gradients, totals, partial(pull_back, graph, own=own)
        )
    if node.prim is COND:
        branches = dict(zip(node.body_names(), node.bodies(), strict=True))
        return _of_branches(graph, node.operands, branches, node.origin, gradients, totals, own)
    loop = Loop.of(node)
    count = Term(graph, node.origin, count_steps(graph, loop, node.origin))
    branches = as_branches(loop, f"_steps{count.value.node.serial}", node.origin)
    operands = [(count > 0).value, *loop.operands, count.value]
    return _of_branches(graph, operands, branches, node.origin, gradients, totals, own)


def _of_branches(
    graph: Graph,
    operands: Sequence[Value],
    branches: dict[str, Graph],
    origin: Origin,
    gradients: list[Any],
    totals: Totals,
    own: Mapping[int, CustomVjp],
) -> Totals:
    """Another branch on the same test, which computes what it needs of the first one's insides again."""
    sides = []
    for body in branches.values():
        start = graph.now()
        inputs = [graph.alias(value) if number in totals else value for number, value in enumerate(operands)]
        seeds = [(inputs[number], total) for number, total in totals.items() if total]
        seeds += [pair for pair in zip(inline(graph, body, inputs[1:]), gradients, strict=True) if pair[1]]
        results = pull_back(graph, seeds, [inputs[number] for number in totals], own)
        sides.append((graph.since(start), results))
    bodies, captured = outline(graph, sides)
    for body in bodies:
        body.sweep()
    branch = graph.append(COND, [operands[0], *captured], dict(zip(branches, bodies, strict=True)), origin)
    return dict(zip(totals, branch.results, strict=True))
