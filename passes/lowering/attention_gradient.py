"""Other forms of an `attention_gradient`: cut up as a target's threads need it, and in plain primitives."""

import math
from collections.abc import Callable, Sequence

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, inline
from ...ir.primitive import Primitive
from ...ir.primitives import ATTENTION, ATTENTION_GRADIENT, CONCAT, EXP
from ...ir.primitives.attention_gradient import gradient_shapes
from ...ir.sizes import size_hint
from .attention import written_out


def gradient_terms(operands: Sequence[Term], of: str, score: Graph, slope: Graph, parts: int = 1) -> list[Term]:
    """Adds an `attention_gradient`, and gives each gradient in the shape of its operand."""
    q, k, v, *_ = operands
    attrs = {"of": of, **({"parts": parts} if parts > 1 else {}), "score": score, "slope": slope}
    flat, axis, start, found = q.apply(ATTENTION_GRADIENT, *operands[1:], **attrs), len(q.shape) - 2, 0, []
    for count, *matrix in gradient_shapes(q.shape, k.shape, v.shape, of, parts).values():
        starts = [start + part * math.prod(matrix) for part in range(count + 1)]
        first, *rest = (flat.along(axis, each, math.prod(matrix)) for each in starts[:-1])
        found.append(sum(rest, first).reshape((*q.shape[:-2], *matrix)))
        start = starts[-1]
    return found


def _flattened(gradients: Sequence[Term]) -> Term:
    first, *rest = (each.reshape((*each.shape[:-2], math.prod(each.shape[-2:]))) for each in gradients)
    return first.apply(CONCAT, *rest, axis=len(first.shape) - 1) if rest else first


def _replace(graph: Graph, node: Node, gradients: Sequence[Term]) -> None:
    """A slice that took one gradient from the node takes that gradient itself, which no kernel then copies."""
    flat, start = [_flattened([each]) for each in gradients], 0
    runs = {}
    for each in flat:
        runs[(0,) * (len(each.shape) - 1) + (start,), each.shape] = each.value
        start += each.shape[-1]
    for user in graph.users(node.result):
        run = user.attrs.get("starts"), user.attrs.get("sizes")
        if run in runs and set(user.attrs["steps"]) == {1}:
            graph.replace(user, runs[run])
    graph.replace(node, _flattened(gradients).value)


def share_gradients(graph: Graph, gradient_parts: Callable[[int, int], int]) -> None:
    """For a kernel whose task is a matrix of the batch. It is asked for parts with the number of those, and of keys."""
    for node in graph.ordered(ATTENTION_GRADIENT):
        operands = terms(graph, node, node.operands)
        *batch, keys, _ = operands[1].shape
        if "parts" not in node.attrs and (parts := gradient_parts(size_hint(math.prod(batch)), keys)) > 1:
            _replace(graph, node, gradient_terms(operands, **node.attrs, parts=parts))


def separate_gradients(graph: Graph) -> None:
    """For a kernel that keeps the sums of one gradient in registers, so that no two blocks add to one element."""
    for node in graph.ordered(ATTENTION_GRADIENT):
        operands, of = terms(graph, node, node.operands), node.attrs["of"]
        if len(of) > 1 or "parts" in node.attrs:
            found = [gradient_terms(operands, **node.attrs | {"of": name, "parts": 1})[0] for name in of]
            _replace(graph, node, _in_parts(found, of, node.attrs.get("parts", 1)))


def _in_parts(gradients: list[Term], of: str, parts: int) -> list[Term]:
    """With zeros for the further terms of the gradient for q."""
    first, *rest = gradients
    return [first, *(first.full(0) for _ in range(parts - 1) if "q" in of), *rest]


def _swapped(x: Term) -> Term:
    return x.move_axes(len(x.shape) - 1, len(x.shape) - 2)


def of_scores(operands: Sequence[Term], score: Graph) -> tuple[Term, Term, Term, Term]:
    """From an `attention_gradient`'s operands: the products, the scores, the weights and the scores' gradient."""
    q, k, v, g, peak, total, mean, *extras = operands
    products = q @ _swapped(k)
    scores = q.of(*inline(q.graph, score, [each.value for each in (products, *extras)], q.place))
    weights = (scores.cast(peak.dtype) - peak).apply(EXP) / total
    of_weights = g.cast(peak.dtype) @ _swapped(v.cast(peak.dtype))
    return products, scores, weights, (weights * (of_weights - mean)).cast(scores.dtype)


def _gradient_written_out(*operands: Term, of: str, parts: int = 1, score: Graph, slope: Graph) -> Term:
    products, _, weights, gradient = of_scores(operands, score)
    q, k, _, g = (each.cast(weights.dtype) for each in operands[:4])
    inputs = [each.value for each in (products, gradient, *operands[7:])]
    slopes = q.of(*inline(q.graph, slope, inputs, q.place)).cast(weights.dtype)
    factors = {"q": (slopes, k), "k": (_swapped(slopes), q), "v": (_swapped(weights), g)}
    return _flattened(_in_parts([a @ b for a, b in map(factors.__getitem__, of)], of, parts))


WRITTEN_OUT: dict[Primitive, Callable[..., Term]] = {ATTENTION: written_out, ATTENTION_GRADIENT: _gradient_written_out}
"""Each takes a node's operands and attributes, and computes the same in plain primitives."""


def write_out(graph: Graph, has_kernel: Callable[[int, int], bool]) -> None:
    """Those attentions and gradients for which the target has no kernel, given the widths of a key and a value."""
    for node in graph.ordered(*WRITTEN_OUT):
        if not has_kernel(*(each.shape[-1] for each in node.operands[1:3])):
            graph.replace(node, WRITTEN_OUT[node.prim](*terms(graph, node, node.operands), **node.attrs).value)
