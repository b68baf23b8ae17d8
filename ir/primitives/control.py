"""Branches, loops, and the mark that gives values a gradient of their own."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import IRError
from ..graph import Graph, Node
from ..interpreter import interpret
from ..primitive import Kind, Primitive
from ..types import BOOL, Fixed, TensorType
from .checks import in_brackets
from .structure import FUSED, InPlace, Offsets, Reasons, body_types, check_plan

TRUTH = TensorType(BOOL, ())


def _check_test(test: TensorType) -> None:
    if test != TRUTH:
        raise IRError(f"needs a {TRUTH} to decide by, but got {test}.")


def _cond_type(
    test: TensorType,
    *operands: TensorType,
    then: Graph,
    otherwise: Graph,
    in_place: InPlace = (),
    copied: Reasons = (),
    offsets: Offsets = (),
) -> list[TensorType]:
    _check_test(test)
    if (results := body_types(operands, then)) != (others := body_types(operands, otherwise)):
        raise IRError(f"has a branch that gives {in_brackets(results)} and one that gives {in_brackets(others)}.")
    check_plan([test, *operands], results, in_place, copied, offsets)
    return results


def _cond(test: np.ndarray, *operands: np.ndarray, then: Graph, otherwise: Graph, **plan: Any) -> Any:
    return interpret(then if test else otherwise, operands)


def _while_type(
    test: TensorType,
    *operands: TensorType,
    body: Graph,
    in_place: InPlace = (),
    copied: Reasons = (),
    offsets: Offsets = (),
) -> list[TensorType]:
    _check_test(test)
    results = body_types(operands, body)
    if not results or results != [test, *operands][: len(results)]:
        raise IRError(f"needs a body that gives a {TRUTH} and then its first inputs anew, not {in_brackets(results)}.")
    check_plan([test, *operands], results[1:], in_place, copied, offsets)
    return results[1:]


def _while(test: np.ndarray, *operands: np.ndarray, body: Graph, **plan: Any) -> list[np.ndarray]:
    state = list(operands[: len(body.outputs) - 1])
    while test:
        test, *state = interpret(body, [*state, *operands[len(state) :]])
    return state


def _marked(*operands: Any, count: Fixed, rule: Fixed | None) -> list[Any]:
    if not 0 <= count <= len(operands):
        raise IRError(f"cannot give {count} of its {len(operands)} operands.")
    return list(operands[:count])


# Both bodies take the operands after the test. `in_place`, `copied` and `offsets` are as for `fused`.
COND = Primitive("cond", Kind.STRUCTURE, _cond_type, _cond)

# After the first test come the state, and then values that stay as they are. The body takes both, and gives the next
# test and the next state. The results are the last state.
WHILE = Primitive("while", Kind.STRUCTURE, _while_type, _while)

# Gives its first `count` operands. Their gradients go to the other operands instead, if there are any: one for one, or
# through the function that the tracer knows by the number `rule`.
WITH_GRADIENT = Primitive("with_gradient", Kind.STRUCTURE, _marked, _marked)

CONTROL = (COND, WHILE)


def regions(graph: Graph) -> Iterator[Graph]:
    """The graph, and the bodies of its branches and loops at any depth."""
    yield graph
    for node in graph.ordered(*CONTROL):
        for body in node.bodies():
            yield from regions(body)


def fused_nodes(graph: Graph) -> list[Node]:
    """Those of all regions, in the order of the text."""
    found: list[Node] = []
    for node in graph.ordered(FUSED, *CONTROL):
        found += [node] if node.prim is FUSED else [each for body in node.bodies() for each in fused_nodes(body)]
    return found
