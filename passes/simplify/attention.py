"""Finds attention: a matmul, elementwise steps, a softmax, and a matmul that sums along the softmax's axis.

The steps become the body of an `attention` node. Masks and biases that are cheap to compute move into that body too,
so that nothing with an element for each query and key is stored.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...ir import primitives as prims
from ...ir import scalar
from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value, copy_node
from ...ir.index import At, Index, flatten, free_vars, span, trips
from ...ir.primitive import Kind
from ...ir.primitives.attention import MAX_SCORE_NODES, score_of
from ...ir.scalar import Operand
from ...ir.sizes import at_most, divides
from ...ir.types import COMPLEX, FLOATS, HALVES, Shape, TensorType, computed_as
from ..planning.fusion import probe
from .constant_folding import constant
from .late_division import divide_first
from .nan_guards import move_nan_guards
from .softmax import Element, PathStep, softmax_input

MOST_STEPS = 40  # between the product and the softmax, and again for the masks
CHEAP = 4  # the cost of a step that is taken again for each head, rather than stored

_MOVES = (prims.RESHAPE, prims.TRANSPOSE, prims.WITH_GRADIENT)


class _Turn(NamedTuple):
    """A reshape to `shape`, in which the keys are the axis `key`, and then a transpose."""

    shape: Shape
    key: int
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Match:
    """An attention from the matmul `first` to the matmul `last`."""

    first: Node
    last: Node
    key_side: int  # which operand of `first` the keys are
    value_side: int  # which operand of `last` the values are
    turns: list[_Turn]  # that reorder the rows of the products, on their way to being weights
    score: Graph
    extras: list[Value]
    steps: list[Node]  # those that `score` is made from
    softmax: list[Node]  # those by which a weight comes from its own score

    @property
    def widths(self) -> tuple[int, int]:
        """Of a key and of a value."""
        return self.first.operands[0].shape[-1], _keys_last(self.last.result.shape, self.value_side)[-1]

    def operands(self, graph: Graph, like: Any) -> list[Term]:
        """Those of the `attention`. It adds the views that give queries, keys and values one batch."""
        q, k = _factors(terms(graph, like, self.first.operands), self.key_side)
        _, v = _factors(terms(graph, like, self.last.operands), self.value_side)
        *batch, rows, _ = self.score.inputs[0].shape
        own, depth = self.first.result.shape[:-2], q.shape[-1]
        q = q.broadcast((*own, *q.shape[-2:]))
        for shape, key, axes in self.turns:
            others = [axis - (axis > key) for axis in axes if axis != key]
            q = q.reshape((*shape[:key], *shape[key + 1 :], depth)).transpose([*others, len(others)])
        k, v = _repeated(_swapped(k), own, batch), _repeated(v, self.last.result.shape[:-2], batch)
        return [q.reshape((*batch, rows, depth)), k, v, *terms(graph, like, self.extras)]

    def result(self, attended: Term) -> Term:
        """The value of `last`, given that of the `attention`."""
        shape, attended = self.last.result.shape, attended.cast(self.last.result.dtype)
        return attended.reshape(shape) if self.value_side else _swapped(attended.reshape(_swap(shape)))

    def in_rows(self, x: Term, shape: Shape) -> Term:
        """The opposite of `result`, for anything of `last`'s shape. `shape` is the `attention`'s."""
        return (x if self.value_side else _swapped(x)).reshape(shape)


def fuse_attention(graph: Graph, is_wanted: Callable[[Match], bool] = lambda match: True) -> None:
    """Scores or weights that something else reads are stored anyway, so their attention stays as it is written."""
    move_nan_guards(graph)
    divide_first(graph, lambda node: bool((match := match_attention(node)) and is_wanted(match)))
    for node in graph.ordered(prims.MATMUL):
        if (match := match_attention(node)) and is_wanted(match) and _leads_only_to(graph, match.first, node):
            q, k, *others = match.operands(graph, node)
            k = _move_scale(k, match.score)
            graph.replace(node, match.result(q.apply(prims.ATTENTION, k, *others, score=match.score)).value)


def match_attention(last: Node, outside: Container[Value] = ()) -> Match | None:
    """The attention that ends in this matmul, if any. It changes nothing, and looks through `with_gradient`.

    A mask or bias that is among the values `outside` becomes an operand, however cheap it is to compute.
    """
    if last.result.dtype not in FLOATS or any(0 in each.shape for each in last.operands):
        return None
    return _match(last, 1, outside) or _match(last, 0, outside)


def _match(last: Node, value_side: int, outside: Container[Value]) -> Match | None:
    weights, batch = last.operands[1 - value_side], last.result.shape[:-2]
    given = (*batch, *_keys_last(weights.shape, value_side)[-2:])
    if given[-1] == 1 or math.prod(given) != weights.type.size:
        return None
    at = span("s", given)
    start = Element(weights, _keys_last(at[-weights.type.rank :], value_side))
    scores = softmax_input(start, *at[-1].vars)
    if not scores or scores.value.type.size != weights.type.size or not (found := _nearest_product(scores, at[-1])):
        return None
    product, between = found
    first, key_side = product.value.node, int(product.at[-1] == at[-1])
    if len({computed_as(each.dtype) for each in (product.value, scores.value, last.result)}) > 1:
        return None

    # Both matmuls are seen with the keys last, and the rows of the one may be in another order than the other's.
    base, base_at = _keys_last(product.value.shape, key_side), _keys_last(product.at, key_side)
    shape, to_weights = _common_shape(base, base_at, given, at), _turns(product.path, at[-1])
    if shape is None or to_weights is None:
        return None
    before = [] if key_side else [_Turn(base, len(base) - 1, _swap(range(len(base))))]
    after = [] if value_side else [_Turn(weights.shape, weights.type.rank - 2, _swap(range(weights.type.rank)))]
    turns = [] if flatten(base_at, base) == flatten(at, given) else [*before, *to_weights, *after]

    body, steps = Graph(), _steps(scores, between, at, outside)
    products = Term(body, first.origin, body.add_input(TensorType(product.value.dtype, shape), "products"))
    restored = _turned(_turned_back(products, turns).reshape(base), before)
    result, extras = _copy_steps(body, steps, {product.value: restored.value}, scores.value)
    from_scores = [*(_turns(scores.path, at[-1]) or ()), *after]
    body.set_outputs([_turned(products.of(result), from_scores).reshape(shape).value])
    if len(body.operations()) >= MAX_SCORE_NODES - 2 or not _is_elementwise(body):
        return None
    return Match(first, last, key_side, value_side, turns, body, extras, steps, [step.node for step in scores.path])


# The score's body.


def _nearest_product(scores: Element, key: Index) -> tuple[Element, set[Node]] | None:
    """A matmul that has one element for each score, and the nodes between the two."""
    found = [scores]
    for element in found:
        node = element.value.node
        if node.prim is prims.MATMUL and key in element.at[-2:] and not any(0 in each.shape for each in node.operands):
            between = {node}
            while more := {each.value.node for each in found if _reads_any(each.value.node, between)} - between:
                between |= more
            return element, between - {node}
        if _keeps_positions(node) and len(found) < MOST_STEPS:
            found += [x for x in element.operands() if x.value.type.size == scores.value.type.size and x not in found]
    return None


def _keeps_positions(node: Node) -> bool:
    is_elementwise = node.prim.kind is Kind.MAP and node.prim not in (prims.GATHER, prims.CONCAT)
    return (is_elementwise or node.prim in _MOVES) and _is_real(node)


def _is_real(node: Node) -> bool:
    return not any(each.dtype in COMPLEX for each in (*node.operands, *node.results))


def _reads_any(node: Node, others: set[Node]) -> bool:
    return _keeps_positions(node) and any(operand.node in others for operand in node.operands)


def _steps(scores: Element, between: set[Node], at: At, outside: Container[Value]) -> list[Node]:
    """The nodes of the body, producers first."""
    steps: list[Node] = []
    seen: set[Node] = set()

    def visit(element: Element) -> None:
        node = element.value.node
        may_move = len(seen) < 2 * MOST_STEPS and element.value not in outside
        if node not in seen and (node in between or (may_move and _is_worth_repeating(element, at))):
            seen.add(node)
            for operand in element.operands():
                visit(operand)
            steps.append(node)

    visit(scores)
    return steps


def _is_worth_repeating(element: Element, at: At) -> bool:
    """Whether it costs nothing, or is cheap and would take room for each pair of a query and a key."""
    node, variables = element.value.node, free_vars(element.at)
    if node.prim.kind not in (Kind.VIEW, Kind.MAP) or not _is_real(node):
        return False
    if node.prim.kind is Kind.VIEW:
        return node.prim is not prims.CONST or element.value.type.size == 1
    is_one_row = variables.isdisjoint(at[-2].vars) and at_most(element.value.type.size, trips(variables))
    if variables.isdisjoint(at[-1].vars) or is_one_row:
        return False
    if node.prim is prims.GATHER:  # of whole rows
        return all(at[-1].vars.isdisjoint(free_vars(x.at)) for x in element.operands() if x.value is node.operands[1])
    return node.prim.cost <= CHEAP or node.prim is prims.CONCAT


def _copy_steps(body: Graph, steps: list[Node], inner: dict[Value, Value], result: Value) -> tuple[Value, list[Value]]:
    """Returns the copy of `result`, and the values from outside that have become inputs of the body."""
    extras: list[Value] = []

    def enter(value: Value) -> Value:
        if value not in inner:
            extras.append(value)
            inner[value] = body.add_input(value.type, f"in{len(extras)}")
        return inner[value]

    for node in steps:
        if node.prim is prims.WITH_GRADIENT:
            inner.update(zip(node.results, map(enter, node.operands), strict=False))
        else:
            (inner[node.result],) = copy_node(body, node, list(map(enter, node.operands)))
    return inner[result], extras


def _is_elementwise(score: Graph) -> bool:
    products, *extras = score.inputs
    operands = [Operand(each.dtype, each.shape, partial(probe, each)) for each in extras]
    return score_of(score, span("s", products.shape), scalar.const(0, products.dtype), operands) is not None


def _move_scale(k: Term, score: Graph) -> Term:
    """Scales the products in the place of the keys, which would be stored again. Not for halves: they may overflow."""
    views, node = [], k.value.node
    while node.prim.kind is Kind.VIEW and len(node.operands) == 1:
        views.append(node)
        node = node.operands[0].node
    if node.prim not in (prims.MUL, prims.DIV) or k.dtype in HALVES:
        return k
    is_reversed = node.prim is prims.MUL and constant(node.operands[1]) is None
    x, factor = node.operands[::-1] if is_reversed else node.operands
    if (number := constant(factor)) is None or number.size != 1 or x.type != node.result.type:
        return k
    products = Term(score, node.origin, score.inputs[0])
    users, scaled = score.users(products.value), products.apply(node.prim, number.item()).value
    for user in users:
        score.set_operands(user, [scaled if each is products.value else each for each in user.operands])
    k = k.of(x)
    for view in reversed(views):
        k = k.apply(view.prim, **view.attrs)
    return k


def _leads_only_to(graph: Graph, first: Node, last: Node) -> bool:
    """Whether all that is computed from `first` is needed for `last` alone."""
    found = [first]
    for node in found:
        if node.prim.kind is Kind.STRUCTURE or node.has_effect or len(found) > 2 * MOST_STEPS:
            return False
        found += [user for user in graph.successors(node) if user is not last and user not in found]
    return True


# Shapes.


def _swap(items: Sequence[Any]) -> tuple[Any, ...]:
    return *items[:-2], items[-1], items[-2]


def _keys_last(items: Sequence[Any], side: int) -> tuple[Any, ...]:
    """For the axes of scores or weights, where the keys or values are that operand of their matmul."""
    return tuple(items) if side else _swap(items)


def _swapped(x: Term) -> Term:
    return x.transpose(_swap(range(len(x.shape))))


def _factors(operands: list[Term], side: int) -> list[Term]:
    """Of the same product or its transpose, such that this operand is the second."""
    return operands if side else [_swapped(each) for each in reversed(operands)]


def _common_shape(base: Shape, base_at: At, given: Shape, at: At) -> Shape | None:
    """A shape for the weights in which each matrix has rows from one matrix of the products. Both have the keys last.

    Heads that share their keys may count as rows in one of the two matmuls, and as a batch in the other.
    """
    matrix, rows = flatten(base_at[:-2], base[:-2]), base[-2]
    if not matrix.vars.isdisjoint(at[-2].vars):
        if not divides(rows, given[-2]):
            return None
        given, at = (*given[:-2], given[-2] // rows, rows, given[-1]), (*at[:-2], at[-2] // rows, at[-2] % rows, at[-1])
    is_grouped = divides(given[-2], rows) and matrix == flatten(at[:-2], given[:-2]) // (rows // given[-2])
    return given if is_grouped else None


def _repeated(x: Term, own: Shape, batch: Sequence[int]) -> Term:
    """Matrices that broadcast to the batch `own`, each as often in a row as the larger `batch` needs."""
    matrix, count = x.shape[-2:], math.prod(batch) // math.prod(own)
    x = x.broadcast((*own, *matrix))
    if count != 1:
        x = x.reshape((*own, 1, *matrix)).broadcast((*own, count, *matrix))
    return x.reshape((*batch, *matrix))


def _turns(path: Sequence[PathStep], key: Index) -> list[_Turn] | None:
    """The transposes on a path, the earliest first. None if one of them has the keys in no axis of their own."""
    turns = []
    for node, at in reversed(path):
        if node.prim is prims.TRANSPOSE:
            if key not in at:
                return None
            turns.append(_Turn(node.operands[0].shape, node.attrs["axes"][at.index(key)], node.attrs["axes"]))
    return turns


def _turned(x: Term, turns: Sequence[_Turn]) -> Term:
    for turn in turns:
        x = x.reshape(turn.shape).transpose(turn.axes)
    return x


def _turned_back(x: Term, turns: Sequence[_Turn]) -> Term:
    for shape, _, axes in reversed(turns):
        x = x.reshape([shape[axis] for axis in axes]).transpose([axes.index(axis) for axis in range(len(axes))])
    return x
