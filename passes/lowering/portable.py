"""Rewrites a graph with the primitives, and in the dtypes, that other frameworks have too."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.errors import UnsupportedError
from ...ir.graph import Graph, Node, inline
from ...ir.loops import Loop
from ...ir.primitive import Kind, Primitive
from ...ir.primitives.composite import COMPOSITE
from ...ir.scalar import identity
from ...ir.sizes import symbols_in
from ...ir.types import BOOL, COMPLEX, FLOATS, I32, I64, Shape, computed_as, extremes
from ..pipeline import named, run_passes
from ..simplify.algebra import simplify
from ..simplify.constant_folding import constant, fold_constants
from ..simplify.cse import merge_duplicates
from ..simplify.dead_code import remove_dead_code
from ..simplify.inlining import inline_structure
from ..simplify.loops import merge_loops
from ..simplify.tiles import fold_tiles
from .attention_gradient import WRITTEN_OUT
from .bitonic_sort import sort_unrolled
from .windows import slice_by_gathers, update_by_scatter

_COMBINERS = {"add": prims.ADD, "mul": prims.MUL, "maximum": prims.MAXIMUM, "minimum": prims.MINIMUM}
_LOGIC = (prims.NOT, prims.AND, prims.OR, prims.XOR)


def make_portable(graph: Graph, has: Callable[[Node], bool] = lambda _: False, has_control: bool = False) -> None:
    """`has` tells which nodes the format can hold as they are. Without branches and loops, the latter are unrolled.

    Index checks go, since the framework that runs the graph has its own. So do requirements on sizes, which a writer
    must take from the graph before.
    """
    for node in (node for region in prims.regions(graph) for node in region):
        if any(each.dtype in COMPLEX for each in node.results):
            raise refusal(node, "complex numbers")
        if node.prim.communicates:
            raise refusal(node, "communication between ranks")
        if node.prim is prims.QUANTIZED_MATMUL:
            raise refusal(node, "quantized weights")

    def inline_marks(region: Graph) -> None:
        inline_structure(region, keeps_cheap_branches=True)

    def expand(region: Graph) -> None:
        _expand(region, has)

    control = [remove_dead_code, inline_marks] if has_control else [_unroll, _decide_branches]
    last = fold_constants, simplify, merge_duplicates
    passes = [decompose, merge_loops, *control, fold_constants, fold_tiles, expand, _widen, *last]
    run_passes(graph, named(passes), trusted=True)


def decompose(graph: Graph) -> None:
    """Drops the names of composites."""
    for node in graph.ordered(COMPOSITE):
        graph.replace(node, *node.operands[: len(node.results)])


def refusal(node: Node, what: str) -> UnsupportedError:
    hint = "A .cellc file can hold it: save the result of cellc.compile."
    origin = node.origin._replace(operator=node.origin.operator or "An input")
    return UnsupportedError(f"cannot be exported, because it has {what}.", hint).at(origin)


def _unroll(graph: Graph) -> None:
    """Each step of a `loop` is written out."""
    for node in graph.ordered(prims.LOOP):
        loop, steps = Loop.of(node), list[list[Term]]()
        if symbols_in(loop.count):
            raise refusal(node, "a loop whose count varies")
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


def _expand(graph: Graph, has: Callable[[Node], bool]) -> None:
    """A rule gets the node's present result, then its operands. It gives None for a node that may stay."""
    for node in itertools.chain.from_iterable(graph.ordered(prim) for prim in _EXPANSIONS):  # later ones may be new
        if has(node):
            continue
        if symbols_in(_steps_of(node)):
            raise refusal(node, f"a {node.prim} over a size that varies")
        if new := _EXPANSIONS[node.prim](*terms(graph, node, [node.result, *node.operands]), **node.attrs):
            graph.replace(node, new.value)


def _steps_of(node: Node) -> Shape:
    """The sizes that say how many nodes its expansion has."""
    if node.prim in (prims.SCAN, prims.ARGSORT):
        return (node.operands[0].shape[node.attrs["axis"]],)
    return node.attrs["window"] if node.prim is prims.POOL else ()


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


def _pool(old: Term, x: Term, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> Term:
    """One slice for each tap."""
    taps = itertools.product(*(range(0, n * gap, gap) for n, gap in zip(window, dilations, strict=True)))
    slices = [x.slice((0, 0, *tap), old.shape, (1, 1, *strides)) for tap in taps]
    return reduce(lambda a, b: a.apply(_COMBINERS[op], b), slices)


def _conv(old: Term, x: Term, w: Term, *, groups: int, **geometry: Any) -> Term | None:
    if symbols_in(padding := geometry["padding"]):  # no format has a padding that is computed
        padded = x.pad([(0, 0), (0, 0), *padding])
        geometry = geometry | {"padding": ((0, 0),) * len(padding)}
        return _conv(old, padded, w, groups=groups, **geometry) or padded.apply(
            prims.CONV, w, groups=groups, **geometry
        )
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
    prims.IOTA: lambda old, size: None if symbols_in(size) else old.constant(np.arange(size)),
    prims.NOT: lambda old, x: None if x.dtype == BOOL else x ^ ~x.dtype.type(0),
    prims.POOL: _pool,
    prims.REDUCE: lambda old, x, op, axes, **attrs: x.reduce(axes, op) if attrs or not axes else None,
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
