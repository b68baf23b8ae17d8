"""Branches, loops, and the mark that gives values a gradient of their own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import IRError
from ..interpreter import interpret, interpreter, present_shape
from ..primitive import Kind, Primitive
from ..types import BOOL, Fixed, TensorType
from .checks import at_least, in_brackets
from .structure import FUSED, InPlace, Offsets, Reasons, body_types, check_plan

if TYPE_CHECKING:
    from ..graph import Graph, Node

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
    state, run = list(operands[: len(body.outputs) - 1]), interpreter(body)
    while test:
        test, *state = run([*state, *operands[len(state) :]])
    return state


def _loop_type(
    *operands: TensorType,
    count: int,
    carried: Fixed,
    sliced: Fixed,
    reverse: bool,
    body: Graph,
    in_place: InPlace = (),
    copied: Reasons = (),
    offsets: Offsets = (),
) -> list[TensorType]:
    if min(carried, sliced) < 0 or carried + sliced > len(operands) or not at_least(0, count):
        raise IRError(f"cannot take {count} steps that carry {carried} and slice {sliced} of {len(operands)} operands.")
    state, stacks = list(operands[:carried]), operands[carried : carried + sliced]
    if any(stack.shape[:1] != (count,) for stack in stacks):
        raise IRError(f"needs a row for each of {count} steps, but got {in_brackets(stacks)}.")
    rows = [TensorType(stack.dtype, stack.shape[1:]) for stack in stacks]
    outputs = body_types([*state, *rows, *operands[carried + sliced :]], body)
    if outputs[:carried] != state:
        raise IRError(f"needs a body that gives its first {carried} inputs anew, not {in_brackets(outputs)}.")
    results = [*state, *(TensorType(row.dtype, (count, *row.shape)) for row in outputs[carried:])]
    check_plan(operands, results, in_place, copied, offsets)
    return results


def _loop(
    *operands: np.ndarray, count: int, carried: int, sliced: int, reverse: bool, body: Graph, **plan: Any
) -> list[np.ndarray]:
    state, stacks, fixed = operands[:carried], operands[carried : carried + sliced], operands[carried + sliced :]
    results = [np.empty((count, *present_shape(row.shape)), row.dtype) for row in body.outputs[carried:]]
    run = interpreter(body)
    for step in reversed(range(count)) if reverse else range(count):
        outputs = run([*state, *(stack[step, ...] for stack in stacks), *fixed])
        state = outputs[:carried]
        for result, row in zip(results, outputs[carried:], strict=True):
            result[step] = row
    return [*state, *results]


def _marked(
    *operands: Any,
    count: Fixed,
    rule: Fixed | None,
    same: bool = False,
    of: str = "",
    op: str = "",
    size: Fixed = 1,
    ranks: tuple[Fixed, ...] = (),
) -> list[Any]:
    if not 0 <= count <= len(operands):
        raise IRError(f"cannot give {count} of its {len(operands)} operands.")
    return list(operands[:count])


# Both bodies take the operands after the test. `in_place`, `copied` and `offsets` are as for `fused`.
COND = Primitive("cond", Kind.STRUCTURE, _cond_type, _cond)

# After the first test come the state, and then values that stay as they are. The body takes both, and gives the next
# test and the next state. The results are the last state.
WHILE = Primitive("while", Kind.STRUCTURE, _while_type, _while)

# Takes `count` steps. Its operands are `carried` values of state, `sliced` stacks with a row for each step, and values
# that stay as they are. The body takes the state, a row of each stack and the rest, and gives the next state and more
# rows. The results are the last state and the stacks of those. With `reverse`, the steps go from the last row up.
LOOP = Primitive("loop", Kind.STRUCTURE, _loop_type, _loop)

# Gives its first `count` operands. Their gradients go to the other operands instead, if there are any: one for one, or
# through the function that the tracer knows by the number `rule`. With `same`, its second operand is a longer way to
# compute its first, which may take that one's place. With `of`, they are what the collective of that name, with the
# remaining attributes, has given for the others, and they have its gradient.
WITH_GRADIENT = Primitive("with_gradient", Kind.STRUCTURE, _marked, _marked)

LOOPS = (WHILE, LOOP)
CONTROL = (COND, *LOOPS)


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
