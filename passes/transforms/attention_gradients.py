"""The gradient of attention, without its weights: only each row's largest score and total weight are kept.

Reverse mode meets an attention at its last matmul, and goes from there straight to the queries, keys and values. The
written steps in between stay in the graph, for whatever else reads them.
"""

import math
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value, inline
from ...ir.index import At, Index, flatten, span
from ...ir.primitives.attention import score_fault, score_of
from ...ir.primitives.attention_gradient import is_elementwise
from ...ir.scalar import Operand, Scalar, const
from ...ir.sizes import at_most
from ...ir.types import FLOATS, computed_as
from ..lowering.attention import combine_parts
from ..lowering.attention_gradient import gradient_terms, of_scores
from ..planning.fusion import probe
from ..simplify.algebra import simplify
from ..simplify.attention import Match, match_attention
from ..simplify.constant_folding import fold_constants
from ..simplify.cse import merge_duplicates

SHORT = 192  # up to this many queries or keys, storing the weights is quicker than computing them again

PullBack = Callable[[Graph, Sequence[tuple[Value, Value]], Sequence[Value]], list[Value]]


class Attention(NamedTuple):
    """One whose gradient can do without its weights. `slope` is the body that `attention_gradient` takes."""

    match: Match
    slope: Graph


def find_attention(
    last: Node, active: Container[Value], watched: Container[Value], pull_back: PullBack
) -> Attention | None:
    """The long attention that ends in this matmul, unless a value inside it is `watched`, as by a hook."""
    # A gradient meets many matmuls, and their shapes rule most of them out.
    if all(map(_is_short, last.operands)) or not (match := match_attention(last, watched)):
        return None
    if _is_short(match.score.inputs[0]) or not _has_plain_gradient(match, active, watched):
        return None
    slope, gradient, scores = _with_gradient_input(match.score)
    slope.set_outputs(pull_back(slope, [(scores, gradient)], slope.inputs[:1]))
    _tidy(match.score)
    return Attention(match, slope) if _suits_a_kernel(match.score, slope) else None


def _is_short(weights: Value) -> bool:
    return any(at_most(size, SHORT) for size in weights.shape[-2:])


def _has_plain_gradient(match: Match, active: Container[Value], watched: Container[Value]) -> bool:
    """Whether nothing between the two matmuls stops its gradient, has one of its own, or must see it."""
    inside = {match.first, *match.steps}
    if any(node.prim is prims.WITH_GRADIENT and value in active for node in inside for value in node.results):
        return False
    pending = [match.last.operands[1 - match.value_side]]
    for value in pending:  # through the softmax
        node = value.node
        if node in inside or value not in active or _is_peak(value, watched):
            continue
        inside.add(node)
        if node.prim is not prims.WITH_GRADIENT:
            pending += node.operands
        elif node.attrs["rule"] is None and len(node.operands) > len(node.results):  # the library's better formula
            pending.append(node.operands[value.position])
        else:
            return False
    return not any(value in watched for node in inside for value in node.results)


def _is_peak(x: Value, watched: Container[Value]) -> bool:
    """The largest score cancels in a softmax, so it does not matter whether its gradient is stopped."""
    while x not in watched:
        node = x.node
        if node.prim is prims.WITH_GRADIENT and node.attrs["rule"] is None:
            x = node.operands[x.position]
        elif node.prim in (prims.RESHAPE, prims.BROADCAST, prims.TRANSPOSE, prims.CAST):
            x = node.operands[0]
        else:
            return node.prim is prims.REDUCE and node.attrs["op"] == "maximum"
    return False


def _with_gradient_input(score: Graph) -> tuple[Graph, Value, Value]:
    """A copy that takes the scores' gradient second, with that input and the scores. It has no output yet."""
    body, (products, *extras) = Graph(), score.inputs
    first, gradient = body.add_input(products.type, "products"), body.add_input(score.outputs[0].type, "gradient")
    others = [body.add_input(each.type, each.node.attrs["name"]) for each in extras]
    return body, gradient, inline(body, score, [first, *others])[0]


def _tidy(body: Graph) -> None:
    """No pass looks inside the body later."""
    for run in (Graph.sweep, fold_constants, simplify, merge_duplicates, Graph.sweep):
        run(body)


def _suits_a_kernel(score: Graph, slope: Graph) -> bool:
    _tidy(slope)
    return not score_fault(score) and not score_fault(slope) and is_elementwise(score, slope)


def attention_gradients(
    attention: Attention, operands: Sequence[Term], gradient: Term, active: Container[Value], pull_back: PullBack
) -> list[tuple[Term, Term]]:
    """Each active one of the match's operands with its gradient, given that of the last matmul."""
    (match, slope), (q, k, v, *extras) = attention, operands
    parts = q.apply(prims.ATTENTION, k, v, *extras, parts=1, score=match.score)
    attended, peak, total = combine_parts(parts, k.shape[-2])
    # The mark lets the forward pass take its result from here too, so that one kernel serves both.
    result = match.result(attended).apply(prims.WITH_GRADIENT, q.of(match.last.result), count=1, rule=None, same=True)
    g, result = (match.in_rows(each, attended.shape) for each in (gradient, result))
    mean = (g.cast(peak.dtype) * result.cast(peak.dtype)).reduce([len(g.shape) - 1]).reshape(peak.shape)
    given = [q, k, v, g, peak, total, mean, *extras]

    found = []
    if wanted := {name: x for name, x in zip("qkv", operands, strict=False) if x.value in active}:
        found += zip(wanted.values(), gradient_terms(given, "".join(wanted), match.score, slope), strict=True)
    for number, extra in enumerate(extras, 1):
        if extra.value in active and extra.dtype in FLOATS:
            arguments = given, match.score, number, pull_back
            found.append((extra, _summed_by_kernel(*arguments) or _from_whole_matrices(*arguments)))
    return [(x, each.cast(x.dtype)) for x, each in found]


def _summed_by_kernel(given: Sequence[Term], score: Graph, number: int, pull_back: PullBack) -> Term | None:
    """The gradient for an input of the body that is the same for all keys or all queries, as a temperature is.

    The kernel sums over either with a factor. So the keys or the queries get a column of ones, and the others zeros.
    """
    kept, extra = _broadcast_shape(score, number), score.inputs[number]
    if kept is None or 1 not in kept[-2:]:
        return None
    slope, gradient, scores = _with_gradient_input(score)
    inner = Term(slope, scores.node.origin, slope.inputs[number + 1])
    (pulled,) = pull_back(slope, [(scores, gradient)], [inner.value])
    (rates,) = pull_back(slope, [(pulled, inner.full(1).value)], [gradient])  # of each score, as the input grows
    slope.set_outputs([(inner.of(gradient) * inner.of(rates)).cast(score.inputs[0].dtype).value])
    if not _suits_a_kernel(score, slope):
        return None
    (q, k, *others), axis, by_rows = given, len(kept) - 1, kept[-1] == 1
    padded = q.pad_along(axis, (0, 1), not by_rows), k.pad_along(axis, (0, 1), by_rows)
    (sums,) = gradient_terms([*padded, *others], "q" if by_rows else "k", score, slope)
    sums = sums.along(axis, q.shape[-1], 1)
    sums = sums if by_rows else sums.move_axes(axis, axis - 1)
    return sums.reduce([n for n, size in enumerate(kept) if size == 1]).reshape(extra.shape)


def _broadcast_shape(score: Graph, number: int) -> list[int] | None:
    """The shape from which that input of the body is broadcast to the scores, if it is read in no other way."""
    (products, *extras), extra = score.inputs, score.inputs[number]
    at, reads = span("s", products.shape), set[At]()

    def read(value: Value, position: At) -> Scalar:
        if value is extra:
            reads.add(position)
        return probe(value, position)

    score_of(
        score, at, const(0, computed_as(products.dtype)), [Operand(x.dtype, x.shape, partial(read, x)) for x in extras]
    )
    if len(reads) != 1:
        return None
    offset = flatten(reads.pop(), extra.shape)
    kept = [size if index.vars & offset.vars else 1 for index, size in zip(at, products.shape, strict=True)]
    position = [Index() if size == 1 else index for index, size in zip(at, kept, strict=True)]
    return kept if math.prod(kept) == extra.type.size and flatten(position, kept) == offset else None


def _from_whole_matrices(given: Sequence[Term], score: Graph, number: int, pull_back: PullBack) -> Term:
    """For any other, such as a bias for each pair. The scores are computed again, so one layer's exist at a time."""
    graph, like, extra = given[0].graph, given[0].like, given[6 + number]
    alias = graph.alias(extra.value)
    operands = [*given[: 6 + number], extra.of(alias), *given[7 + number :]]
    _, scores, _, gradient = of_scores(operands, score)
    return terms(graph, like, pull_back(graph, [(scores.value, gradient.value)], [alias]))[0]
