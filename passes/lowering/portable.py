"""Rewrites a graph with the primitives, and in the dtypes, that other frameworks have too."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.errors import UnsupportedError
from ...ir.graph import Graph, Node, inline
from ...ir.loops import Loop
from ...ir.primitive import Kind, Primitive
from ...ir.scalar import identity
from ...ir.types import BOOL, COMPLEX, FLOATS, I32, I64, Shape, computed_as, extremes
from ..pipeline import named, run_passes
from ..simplify.algebra import simplify
from ..simplify.constant_folding import constant, fold_constants
from ..simplify.cse import merge_duplicates
from ..simplify.inlining import inline_structure
from ..simplify.loops import merge_loops
from ..simplify.tiles import fold_tiles
from .attention_gradient import WRITTEN_OUT
from .bitonic_sort import sort_unrolled
from .windows import slice_by_gathers, update_by_scatter

_COMBINERS = {"add": prims.ADD, "mul": prims.MUL, "maximum": prims.MAXIMUM, "minimum": prims.MINIMUM}
_LOGIC = (prims.NOT, prims.AND, prims.OR, prims.XOR)


def make_portable(graph: Graph) -> None:
    """Index checks go: the framework that runs the graph has its own."""
    if varying := next((node for node in graph if node.symbols), None):
        raise _refusal(varying, "a size that is known only at run time")
    if complex_valued := next((node for node in graph for each in node.results if each.dtype in COMPLEX), None):
        raise _refusal(complex_valued, "complex numbers")
    if quantized := [node for region in prims.regions(graph) for node in region.ordered(prims.QUANTIZED_MATMUL)]:
        raise _refusal(quantized[0], "quantized weights")
    first = merge_loops, _unroll, _decide_branches, fold_constants, fold_tiles
    run_passes(graph, named([*first, _expand, _widen, fold_constants, simplify, merge_duplicates]))


def _refusal(node: Node, what: str) -> UnsupportedError:
    hint = "A .cellc file can hold it: save the result of cellc.compile."
    origin = node.origin._replace(operator=node.origin.operator or "An input")
    return UnsupportedError(f"cannot be exported, because it has {what}.", hint).at(origin)


def _unroll(graph: Graph) -> None:
    """Each step of a `loop` is written out."""
    for node in graph.ordered(prims.LOOP):
        loop, steps = Loop.of(node), list[list[Term]]()
        state, stacks = loop.state, terms(graph, node, loop.stacks)
        for step in reversed(range(loop.count)) if loop.reverse else range(loop.count):
            rows = [stack.along(0, step, 1).reshape(stack.shape[1:]).value for stack in stacks]
            outputs = inline(graph, loop.body, [*state, *rows, *loop.fixed], node)
            state = outputs[: len(state)]
            steps.append([row.reshape((1, *row.shape)) for row in terms(graph, node, outputs[len(state) :])])
        columns = zip(*(reversed(steps) if loop.reverse else steps), strict=True)
        results = [first.apply(prims.CONCAT, *rest, axis=0) for first, *rest in columns]
        results = results or [each.full(0) for each in terms(graph, node, node.results[len(state) :])]
        graph.replace(node, *state, *(each.value for each in results))


def _decide_branches(graph: Graph) -> None:
    """A step's number may decide a branch, and then one inside that."""
    before = None
    while before != (branches := graph.ordered(prims.COND)):
        fold_constants(graph)
        inline_structure(graph)
        before = branches


def _expand(graph: Graph) -> None:
    """A rule gets the node's present result, then its operands. It gives None for a node that may stay."""
    for node in itertools.chain.from_iterable(graph.ordered(prim) for prim in _EXPANSIONS):  # later ones may be new
        if new := _EXPANSIONS[node.prim](*terms(graph, node, [node.result, *node.operands]), **node.attrs):
            graph.replace(node, new.value)


def _check_index(old: Term, indices: Term, sizes: Term, *, from_end: bool) -> Term:
    index = indices.cast(I64).broadcast(old.shape)
    return (index + sizes).where(index < 0, index) if from_end else index


def _divide(old: Term, a: Term, b: Term) -> Term | None:
    """Other frameworks stop at an integer division by zero, even where its result goes unused."""
    if a.dtype in FLOATS or ((known := constant(b.value)) is not None and known.all()):
        return None
    by_zero, prim = b.equals(0), old.value.node.prim
    result = a.apply(prim, b.constant(1).where(by_zero, b))
    if prim is prims.REM:
        return result
    lowest, highest = map(a.constant, extremes(a.dtype))
    return highest.where(a > 0, lowest.where(a < 0, a)).where(by_zero, result)


def _pool(old: Term, x: Term, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> Term | None:
    """All but the plain kinds of image pooling become one slice for each tap."""
    if len(x.shape) == 4 and x.dtype in FLOATS and op in ("add", "maximum") and max(dilations) == 1:
        return None
    taps = itertools.product(*(range(0, n * gap, gap) for n, gap in zip(window, dilations, strict=True)))
    slices = [x.slice((0, 0, *tap), old.shape, (1, 1, *strides)) for tap in taps]
    return reduce(lambda a, b: a.apply(_COMBINERS[op], b), slices)


def _conv(old: Term, x: Term, w: Term, *, groups: int, **geometry: tuple[object, ...]) -> Term | None:
    if len(x.shape) != 3:
        return None
    x, w = (each.reshape((*each.shape[:2], 1, each.shape[2])) for each in (x, w))
    attrs = {name: ((0, 0) if name == "padding" else 1, *value) for name, value in geometry.items()}
    return x.apply(prims.CONV, w, groups=groups, **attrs).reshape(old.shape)


def _scatter(old: Term, base: Term, rows: Term, updates: Term, *, depth: int, op: str) -> Term:
    flat = base.reshape((math.prod(base.shape[:depth]), *base.shape[depth:]))
    return flat.apply(prims.SCATTER, rows, updates, depth=1, op=op).reshape(old.shape)


def _scan(old: Term, x: Term, *, op: str, axis: int) -> Term:
    """Each round doubles how far back an element reaches."""
    total = x.cast(computed_as(x.dtype))
    for level in range((x.shape[axis] - 1).bit_length()):
        total = total.shifted(axis, 1 << level, identity(op, total.dtype)).apply(_COMBINERS[op], total)
    return total.cast(old.dtype)


_EXPANSIONS: dict[Primitive, Callable[..., Term | None]] = {
    **dict.fromkeys(WRITTEN_OUT, lambda old, *operands, **attrs: WRITTEN_OUT[old.value.node.prim](*operands, **attrs)),
    prims.DYNAMIC_SLICE: lambda old, *operands, **attrs: slice_by_gathers(*operands, **attrs),
    prims.UPDATE_SLICE: lambda old, *operands, **attrs: update_by_scatter(*operands, **attrs),
    prims.ARGSORT: lambda old, x, axis: sort_unrolled(x, axis),
    prims.CHECK_INDEX: _check_index,
    prims.CONV: _conv,
    prims.COPY: lambda old, x: x,
    prims.DIV: _divide,
    prims.REM: _divide,
    prims.IOTA: lambda old, size: old.constant(np.arange(size)),
    prims.NOT: lambda old, x: None if x.dtype == BOOL else x ^ ~x.dtype.type(0),
    prims.POOL: _pool,
    prims.REDUCE: lambda old, x, op, axes: None if axes else x,
    prims.SCALE_SHIFT: lambda old, x, scale, shift: x * scale + shift,
    prims.SCAN: _scan,
    prims.SCATTER: _scatter,
}


def _widen(graph: Graph) -> None:
    """Few frameworks compute on booleans, narrow or unsigned integers. A wider dtype wraps around alike."""
    for node in graph.ordered():
        moves = node.prim.kind is Kind.VIEW and node.prim is not prims.PAD
        if moves or node.prim.kind is Kind.STRUCTURE or node.prim in (prims.CAST, prims.CONCAT, prims.GATHER, *_LOGIC):
            continue
        add, operands = partial(graph.add, like=node), list(node.operands)
        for place, operand in list(enumerate(operands))[node.prim is prims.SELECT :]:
            if operand.dtype.kind in "biu" and operand.dtype not in (I32, I64) and operand.dtype.itemsize < 8:
                operands[place] = add(prims.CAST, operand, dtype=I32 if operand.dtype.itemsize < 4 else I64)
        if operands != node.operands:
            graph.rewrite(node, prims.CAST, [add(node.prim, *operands, **node.attrs)], dtype=node.result.dtype)
