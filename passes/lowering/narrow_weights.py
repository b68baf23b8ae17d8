"""Rewrites a traced graph so that its weight matrices are stored in fewer bits.

The narrow form of each is the result of a `prepare` node in the outermost graph, even if a branch or a loop reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...ir.builder import Term, terms
from ...ir.errors import ArgumentError
from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.loops import Loop
from ...ir.primitives import (
    BROADCAST,
    CAST,
    COND,
    CONTROL,
    GATHER,
    MATMUL,
    PREPARE,
    QUANTIZED_MATMUL,
    RESHAPE,
    TRANSPOSE,
    WITH_GRADIENT,
)
from ...ir.primitives.quantized import GROUP
from ...ir.types import BF16, F16, F32, HALVES, Shape
from ..simplify.algebra import simplify
from .hoist_weights import steady_values
from .quantization import dequantize_weights, quantize_activations, quantize_weights

HALF_WIDTHS, INTEGER_WIDTHS = {"bf16": BF16, "f16": F16}, {"int8": 8, "int4": 4}
WIDTHS = (*HALF_WIDTHS, *INTEGER_WIDTHS)
NARROWED = (F32, *HALVES)
HIGHEST_RANK = 3  # a stack of matrices. More axes are those of attention's keys, which another program may update


def _replace(graph: Graph, node: Node, narrow: Value, weight: str) -> None:
    graph.replace(node, narrow)


def narrow_weights(graph: Graph, width: str, put: Callable[[Graph, Node, Value, str], None] = _replace) -> int:
    """Returns how many products and lookups now read narrow weights. No two nodes of the graph may share a body.

    `put` gets each of those nodes, with its narrow form and the name of its weight.
    """
    if not isinstance(width, str) or width not in WIDTHS:
        raise ArgumentError(f"needs one of {', '.join(map(repr, WIDTHS))} or None as its weights, but got {width!r}.")
    regions = list(_Region(graph).and_inner())
    uses = [use for region in regions for use in _uses(region) if width in HALF_WIDTHS or use.matrix.shape[-1] >= GROUP]
    # Errors in an embedding table and in the output matrix of its shape reach the logits directly, so they keep 8 bits.
    tables = [use.matrix for use in uses if use.node.prim is GATHER]
    vocabulary = max((table.shape for table in tables), default=None)
    stored: dict[_Matrix, list[Value]] = {}
    wide = set(tables)
    for region, node, matrix, side in uses:
        bits = 8 if matrix in wide or matrix.shape == vocabulary else INTEGER_WIDTHS.get(width, 0)
        key = matrix._replace(is_turned=False) if width in HALF_WIDTHS else matrix
        if key not in stored:
            stored[key] = _store(graph, key, width, bits, node)
        parts = terms(region.graph, node, list(map(region.reach, stored[key])))
        other = parts[0].of(node.operands[1 - side])
        if width in HALF_WIDTHS:
            result = _with_halves(node, other, parts[0], matrix.is_turned, side)
        else:
            result = _with_integers(node, other, *parts, bits=bits, side=side)
        maker = stored[key][0].node
        weight = (maker.operands[0].node if maker.operands else maker).attrs["name"]
        put(region.graph, node, result.cast(node.result.dtype).broadcast(node.result.shape).value, weight)
    for region in reversed(regions):
        region.drop_unread()
    return len(uses)


class _Region:
    """A graph or a body in it. `outer` has the operand behind each input that stays the same."""

    def __init__(self, graph: Graph, parent: _Region | None = None, node: Node | None = None) -> None:
        self.graph, self.parent, self.node = graph, parent, node
        if parent and node:
            count = len(graph.inputs) if node.prim is COND else len(Loop.of(node).fixed)
            self.outer = dict(zip(graph.inputs[::-1][:count], node.operands[::-1], strict=False))
            weights = [inner for inner, outer in self.outer.items() if outer in parent.steady]
        else:
            self.outer, weights = {}, [value for value in graph.inputs if value.node.attrs["weight"]]
        for mark in graph.ordered(WITH_GRADIENT):  # what is narrowed has no gradient
            graph.replace(mark, *mark.operands[: len(mark.results)])
        simplify(graph)
        self.steady = steady_values(graph, weights)
        self.learned = set(weights)  # what is steady, and not made of constants alone
        for each in graph.ordered():
            if not self.learned.isdisjoint(each.operands):
                self.learned.update(self.steady.intersection(each.results))
        self.passed: dict[tuple[Node, Value], dict[Graph, Value]] = {}  # the inputs that bodies got for a value

    def and_inner(self) -> Iterator[_Region]:
        yield self
        for node in self.graph.ordered(*CONTROL):
            for body in node.bodies():
                yield from _Region(body, self, node).and_inner()

    def reach(self, value: Value) -> Value:
        """A value of the outermost graph, as one of this."""
        if not self.parent or not self.node:
            return value
        parent, node, outer = self.parent, self.node, self.parent.reach(value)
        if (node, outer) not in parent.passed:
            parent.graph.set_operands(node, [*node.operands, outer])
            name = f"narrow{len(node.operands)}"
            parent.passed[node, outer] = {body: body.add_input(value.type, name) for body in node.bodies()}
        return parent.passed[node, outer][self.graph]

    def drop_unread(self) -> None:
        """The weights that its branches and loops were passed, and read no longer."""
        for node in self.graph.ordered(*CONTROL):
            bodies = node.bodies()
            first = len(node.operands) - len(bodies[0].inputs)  # a test may come before the bodies' inputs
            fixed = first if node.prim is COND else len(node.operands) - len(Loop.of(node).fixed)
            kept = [
                number
                for number, operand in enumerate(node.operands[first:])
                if first + number < fixed
                or operand not in self.learned
                or any(body.users(body.inputs[number]) for body in bodies)
            ]
            self.graph.set_operands(node, [*node.operands[:first], *(node.operands[first + n] for n in kept)])
            for body in bodies:
                body.set_inputs([body.inputs[number] for number in kept])
        self.graph.sweep()


class _Matrix(NamedTuple):
    """A weight whose rows are looked up, or summed along. If it `is_turned`, those are the value's columns."""

    region: _Region
    value: Value
    is_turned: bool

    @property
    def shape(self) -> Shape:
        *batch, rows, columns = self.value.shape
        return (*batch, columns, rows) if self.is_turned else self.value.shape


class _Use(NamedTuple):
    region: _Region
    node: Node
    matrix: _Matrix
    side: int  # the number of the operand


def _uses(region: _Region) -> Iterator[_Use]:
    for node in region.graph.ordered(MATMUL, GATHER):
        if node.result.dtype not in NARROWED or region.steady.issuperset(node.operands):
            continue
        if node.prim is GATHER and (node.attrs["axis"] != 0 or node.operands[0].type.rank != 2):
            continue
        for side in (0,) if node.prim is GATHER else (1, 0):
            matrix = _behind(_Matrix(region, node.operands[side], is_turned=side == 1))
            value = matrix.value
            if value in matrix.region.learned and value.type.rank <= HIGHEST_RANK and min(value.shape[-2:]) > 1:
                yield _Use(region, node, matrix, side)
                break


def _behind(matrix: _Matrix) -> _Matrix:
    """The same for all uses of one weight: it looks through casts, transposes, added batch axes and bodies' inputs."""
    region, value, is_turned = matrix
    while True:
        node, rank = value.node, value.type.rank
        if region.parent and value in region.outer:
            region, value = region.parent, region.outer[value]
            continue
        if node.prim not in (CAST, TRANSPOSE, RESHAPE, BROADCAST):
            break
        (source,) = node.operands
        keeps_matrices = source.type.rank >= 2 and source.shape == value.shape[-source.type.rank :]
        if node.prim is TRANSPOSE and node.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2):
            is_turned = not is_turned
        elif node.prim is TRANSPOSE or source.dtype not in NARROWED or not keeps_matrices:
            break
        value = source
    return _Matrix(region, value, is_turned)


def _store(graph: Graph, matrix: _Matrix, width: str, bits: int, like: Node) -> list[Value]:
    """Adds the matrix's narrow form to the outermost graph: in 16 bits, or as its codes and scales."""
    body, inputs, copies = Graph(), {}, {}

    def copy(region: _Region, value: Value) -> Value:
        node = value.node
        if region.parent and value in region.outer:
            return copy(region.parent, region.outer[value])
        if value not in copies and node.prim is INPUT:
            copies[value] = inputs[value] = body.add_input(value.type, f"in{len(inputs)}")
        elif value not in copies:
            operands = [copy(region, operand) for operand in node.operands]
            copies[value] = body.add(node.prim, *operands, like=node.origin, **node.attrs)
        return copies[value]

    w = Term(body, like.origin, copy(matrix.region, matrix.value))
    if width not in HALF_WIDTHS:
        body.set_outputs(part.value for part in quantize_weights(_turned(w) if matrix.is_turned else w, bits))
    elif w.dtype == HALF_WIDTHS[width] and w.value.node.prim is INPUT:
        return list(inputs)
    else:
        body.set_outputs([w.cast(HALF_WIDTHS[width]).value])
    return list(graph.append(PREPARE, list(inputs), {"body": body}, like.origin).results)


def _with_halves(node: Node, other: Term, w: Term, is_turned: bool, side: int) -> Term:
    if node.prim is GATHER:
        return (_turned(w) if is_turned else w).apply(GATHER, other, axis=0)
    if w.dtype == BF16:  # its dot products take two such factors
        other = other.cast(BF16)
    other, columns = other.cast(F32), w.cast(F32) if is_turned else _turned(w.cast(F32))
    return other @ columns if side else _turned(_turned(other) @ columns)


def _with_integers(node: Node, other: Term, codes: Term, scales: Term, *, bits: int, side: int) -> Term:
    if node.prim is GATHER:
        codes, scales = (part.apply(GATHER, other, axis=0) for part in (codes, scales))
        return dequantize_weights(codes, scales, bits, node.result.shape[-1])
    activations, own_scales = quantize_activations(other if side else _turned(other))
    result = activations.apply(QUANTIZED_MATMUL, own_scales, codes, scales, bits=bits)
    return result if side else _turned(result)


def _turned(x: Term) -> Term:
    return x.move_axes(len(x.shape) - 1, len(x.shape) - 2)
