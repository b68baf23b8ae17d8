"""Other forms of an `attention`: in parts that threads can share, and in plain primitives."""

import math
from collections.abc import Callable

import numpy as np

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Value, inline
from ...ir.index import free_vars, span
from ...ir.primitives import ATTENTION, BROADCAST, CAST, CONCAT, COPY, EXP, MAXIMUM, RESHAPE, TILE, TRANSPOSE
from ...ir.primitives.attention import STATISTICS
from ...ir.sizes import at_most, size_hint
from ...ir.types import I64, computed_as
from ..planning.fusion import WORTH_TURNING
from ..simplify.softmax import Element

FEW_PARTS = 8  # the shares of more are stored, so that threads can take single elements of the result, not whole rows

KeyParts = Callable[[int, int, int], int]
"""Into how many parts the target wants the keys cut, to keep its threads busy.

It is given how many distinct matrices of keys there are, the queries for each, and the keys in each.
"""


def split_keys(graph: Graph, key_parts: KeyParts) -> None:
    """A few queries, as in decoding, leave threads nothing else to share."""
    for node in graph.ordered(ATTENTION):
        q, k, *others = terms(graph, node, node.operands)
        matrices = max(1, size_hint(_distinct_elements(k.value)) // max(1, size_hint(math.prod(k.shape[-2:]))))
        rows = size_hint(math.prod(q.shape[:-2])) * q.shape[-2] // matrices
        if not node.attrs.get("parts") and (parts := key_parts(matrices, rows, k.shape[-2])) > 1:
            shared = q.apply(ATTENTION, k, *others, parts=parts, score=node.attrs["score"]).apply(COPY)
            graph.replace(node, combine_parts(shared, k.shape[-2])[0].value)


def turn_queries(graph: Graph) -> None:
    """A kernel reads one query at a time, so many that lie transposed are turned first."""
    for node in graph.ordered(ATTENTION):
        q, at = Term(graph, node, node.operands[0]), span("q", node.operands[0].shape)
        stored = [index for index in Element(q.value, at).source().at if index.vars]
        if at[-1].vars and size_hint(q.value.type.size) >= WORTH_TURNING and not at[-1].vars & free_vars(stored[-1:]):
            graph.set_operands(node, [q.apply(COPY).value, *node.operands[1:]])


def _distinct_elements(x: Value) -> int:
    while x.node.prim in (BROADCAST, CAST, RESHAPE, TILE, TRANSPOSE):
        (x,) = x.node.operands
    return x.type.size


def combine_parts(parts: Term, keys: int) -> tuple[Term, Term, Term]:
    """From an `attention` with `parts`: the result without them, and each row's largest score and total weight."""
    axis, width = len(parts.shape) - 1, parts.shape[-1] - STATISTICS
    sums, peaks, totals = (parts.along(axis, *run) for run in [(0, width), (width, 1), (width + 1, 1)])

    def divided(x: Term, total: Term) -> Term:
        return x / (total if at_most(1, keys) else total.where(total.constant(keys, I64) > 0, 1))  # no keys give zeros

    if parts.shape[0] == 1:
        sums, peak, total = (each.reshape(each.shape[1:]) for each in (sums, peaks, totals))
        return divided(sums, total), peak, total
    scales = (peaks - (peak := peaks.reduce([0], "maximum"))).apply(EXP)
    shares = divided(scales, total := (totals * scales).reduce([0]))
    return (sums * (shares.apply(COPY) if parts.shape[0] > FEW_PARTS else shares)).reduce([0]), peak, total


def written_out(q: Term, k: Term, v: Term, *extras: Term, score: Graph, parts: int = 0) -> Term:
    """For what cannot take an `attention` whole."""
    dtype, axis, column = computed_as(q.dtype), len(q.shape) - 1, (*q.shape[:-1], 1)
    products = q @ k.move_axes(axis, axis - 1)
    scores = q.of(*inline(q.graph, score, [each.value for each in (products, *extras)], q.place)).cast(dtype)
    lowest = scores.constant(np.finfo(dtype).min)
    peak = (
        scores.reduce([axis], "maximum", **({} if at_most(1, k.shape[-2]) else {"may_be_empty": True}))
        .reshape(column)
        .apply(MAXIMUM, lowest)
    )
    weights = (scores - peak).apply(EXP)
    total = weights.reduce([axis]).reshape(column)
    if not parts:
        return weights / total @ v.cast(dtype)
    first = (weights @ v.cast(dtype)).apply(CONCAT, peak, total, axis=axis)
    first = first.reshape((1, *first.shape))
    empty = lowest.where(first.positions(axis + 1).equals(v.shape[-1]), 0).broadcast((parts - 1, *first.shape[1:]))
    return first.apply(CONCAT, empty, axis=0) if parts > 1 else first
