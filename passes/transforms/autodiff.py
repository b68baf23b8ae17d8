"""Reverse-mode differentiation. It adds ordinary nodes, which fuse, and can be differentiated in turn."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from ...ir.builder import Term, terms
from ...ir.errors import CellcError, UnsupportedError
from ...ir.graph import Graph, Node, Value, inline, outline
from ...ir.primitives import ADD, BROADCAST, COND, CONST, DIV, MATMUL, MUL, WITH_GRADIENT
from ...ir.types import BOOL, COMPLEX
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
    active, nodes = set(wanted), []
    for node in graph.since(min((value.node.serial for value in wanted), default=graph.now())):
        if not active.isdisjoint(node.operands) and active.isdisjoint(node.results):
            active.update(value for value in node.results if value.dtype != BOOL)
            nodes.append(node)
    found: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value, like: Node) -> None:
        gradient = _summed_to(Term(graph, like.origin, gradient), value.shape).value
        found[value] = graph.add(ADD, found[value], gradient, like=like.origin) if value in found else gradient

    for value, gradient in seeds:
        if value in active:
            accumulate(value, gradient, value.node)
    for node in reversed(nodes):
        if any(value in found and value.type.size for value in node.results):
            for value in node.results:
                for hook in hooks.get(value, ()) if value in found else ():
                    found[value] = hook(found[value])
            needed = [value in active and value.type.size != 0 for value in node.operands]
            try:
                gradients = _of_operands(graph, node, [found.pop(value, None) for value in node.results], needed, own)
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
    if node.prim is COND:
        return _of_branches(graph, node, gradients, needed, own)
    if node.prim is WITH_GRADIENT:
        sources, blanks = node.operands[len(gradients) :], [None] * len(gradients)
        if node.attrs["rule"] is None:
            return [*blanks, *gradients[: len(sources)]]
        if node.attrs["rule"] not in own:
            raise UnsupportedError("has a `bprop`, which a saved or mapped graph does not keep.")
        filled = [each or zeros_like(graph, value) for each, value in zip(gradients, node.results, strict=True)]
        return [*blanks, *own[node.attrs["rule"]](sources, node.results, filled)]
    if node.prim not in RULES:
        raise UnsupportedError(f"has no gradient for the primitive {node.prim}.")
    gradient, *values = terms(graph, node.origin, [*gradients, node.result, *node.operands])
    if gradient.dtype in COMPLEX and node.prim in (MUL, DIV, MATMUL):  # the direction in which a real result grows
        values = [each.conjugate() for each in values]
    rules = RULES[node.prim](gradient, *values, **node.attrs)
    return [rule().value if rule and is_needed else None for rule, is_needed in zip(rules, needed, strict=True)]


def _of_branches(
    graph: Graph, node: Node, gradients: list[Any], needed: list[bool], own: Mapping[int, CustomVjp]
) -> list[Value | None]:
    """Another branch on the same test, which computes what it needs of the first one's insides again."""
    places, sides = [place for place, is_needed in enumerate(needed) if is_needed], []
    for body in node.bodies():
        start = graph.now()
        operands = [
            graph.alias(value) if is_needed else value for value, is_needed in zip(node.operands, needed, strict=True)
        ]
        seeds = [pair for pair in zip(inline(graph, body, operands[1:]), gradients, strict=True) if pair[1]]
        results = pull_back(graph, seeds, [operands[place] for place in places], own)
        sides.append((graph.since(start), results))
    bodies, captured = outline(graph, sides)
    branch = graph.append(
        COND, [node.operands[0], *captured], dict(zip(node.body_names(), bodies, strict=True)), node.origin
    )
    by_place = dict(zip(places, branch.results, strict=True))
    return [by_place.get(place) for place in range(len(needed))]
