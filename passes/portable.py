"""Rewrites a graph with the primitives, and in the dtypes, that other frameworks have too."""

import itertools
from collections.abc import Callable
from functools import reduce

import numpy as np

from ..ir import primitives as prims
from ..ir.errors import UnsupportedError
from ..ir.graph import Graph, Node, Value
from ..ir.primitive import Kind, Primitive
from ..ir.scalar import identity
from ..ir.terms import Term
from ..ir.types import BOOL, COMPLEX, FLOATS, I32, I64, DType, computed_as, extremes
from .algebra import simplify
from .constants import constant, fold_constants
from .cse import merge_duplicates
from .inlining import inline_structure
from .pipeline import named, run_passes
from .sorting import sort_unrolled
from .tiles import fold_tiles

_COMBINERS = {"add": prims.ADD, "mul": prims.MUL, "maximum": prims.MAXIMUM, "minimum": prims.MINIMUM}
_LOGIC = (prims.NOT, prims.AND, prims.OR, prims.XOR)


def make_portable(graph: Graph) -> None:
    """Index checks go: the framework that runs the graph has its own."""
    if varying := next((node for node in graph if node.symbols), None):
        raise _refusal(varying, "a size that is known only at run time")
    if complex_valued := next((node for node in graph for each in node.results if each.dtype in COMPLEX), None):
        raise _refusal(complex_valued, "complex numbers")
    first = inline_structure, fold_constants, fold_tiles
    run_passes(graph, named([*first, _expand, _widen, fold_constants, simplify, merge_duplicates]))


def _refusal(node: Node, what: str) -> UnsupportedError:
    hint = "A .cellc file can hold it: save the result of cellc.compile."
    origin = node.origin._replace(operator=node.origin.operator or "An input")
    return UnsupportedError(f"cannot be exported, because it has {what}.", hint).at(origin)


def _expand(graph: Graph) -> None:
    for node in itertools.chain.from_iterable(graph.ordered(prim) for prim in _EXPANSIONS):  # later ones may be new
        if (value := _EXPANSIONS[node.prim](_Builder(graph, node), *node.operands, **node.attrs)) is not None:
            graph.replace(node, value)


class _Builder:
    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node

    def __call__(self, prim: Primitive, *operands: Value, **attrs: object) -> Value:
        return self.graph.add(prim, *operands, like=self.node, **attrs)

    def number(self, value: object, dtype: DType) -> Value:
        return self(prims.CONST, value=np.array(value, dtype))


def _check_index(add: _Builder, indices: Value, sizes: Value, *, from_end: bool) -> Value:
    index = add(prims.BROADCAST, add(prims.CAST, indices, dtype=I64), shape=add.node.result.shape)
    negative = add(prims.LESS, index, add.number(0, I64))
    return add(prims.SELECT, negative, add(prims.ADD, index, sizes), index) if from_end else index


def _divide(add: _Builder, a: Value, b: Value) -> Value | None:
    """Other frameworks stop at an integer division by zero, even where its result goes unused."""
    if a.dtype in FLOATS or ((known := constant(b)) is not None and known.all()):
        return None
    zero, one, lowest, highest = (add.number(each, a.dtype) for each in (0, 1, *extremes(a.dtype)))
    by_zero = add(prims.EQUAL, b, zero)
    result = add(add.node.prim, a, add(prims.SELECT, by_zero, one, b))
    if add.node.prim is prims.REM:
        return result
    saturated = add(
        prims.SELECT, add(prims.LESS, zero, a), highest, add(prims.SELECT, add(prims.LESS, a, zero), lowest, a)
    )
    return add(prims.SELECT, by_zero, saturated, result)


def _pool(add: _Builder, x: Value, *, op: str, window: tuple[int, ...], **steps: tuple[int, ...]) -> Value | None:
    """All but the plain kinds of image pooling become one slice for each tap."""
    if x.type.rank == 4 and x.dtype in FLOATS and op in ("add", "maximum") and max(steps["dilations"]) == 1:
        return None
    sizes, strides = add.node.result.shape, (1, 1, *steps["strides"])
    taps = itertools.product(*(range(0, n * gap, gap) for n, gap in zip(window, steps["dilations"], strict=True)))
    slices = [add(prims.SLICE, x, starts=(0, 0, *tap), sizes=sizes, steps=strides) for tap in taps]
    return reduce(lambda a, b: add(_COMBINERS[op], a, b), slices)


def _conv(add: _Builder, x: Value, w: Value, *, groups: int, **geometry: tuple[object, ...]) -> Value | None:
    if x.type.rank != 3:
        return None
    x, w = (add(prims.RESHAPE, each, shape=(*each.shape[:2], 1, each.shape[2])) for each in (x, w))
    attrs = {name: ((0, 0) if name == "padding" else 1, *value) for name, value in geometry.items()}
    return add(prims.RESHAPE, add(prims.CONV, x, w, groups=groups, **attrs), shape=add.node.result.shape)


def _scatter(add: _Builder, base: Value, rows: Value, updates: Value, *, depth: int, op: str) -> Value:
    flat = add(prims.RESHAPE, base, shape=(int(np.prod(base.shape[:depth])), *base.shape[depth:]))
    return add(prims.RESHAPE, add(prims.SCATTER, flat, rows, updates, depth=1, op=op), shape=base.shape)


def _scan(add: _Builder, x: Value, *, op: str, axis: int) -> Value:
    """Each round doubles how far back an element reaches."""
    total = Term(add.graph, add.node, x).cast(computed_as(x.dtype))
    for level in range((x.shape[axis] - 1).bit_length()):
        total = total.shifted(axis, 1 << level, identity(op, total.dtype)).apply(_COMBINERS[op], total)
    return total.cast(x.dtype).value


_EXPANSIONS: dict[Primitive, Callable[..., Value | None]] = {
    prims.ARGSORT: lambda add, x, axis: sort_unrolled(Term(add.graph, add.node, x), axis).value,
    prims.CHECK_INDEX: _check_index,
    prims.CONV: _conv,
    prims.COPY: lambda add, x: x,
    prims.DIV: _divide,
    prims.REM: _divide,
    prims.IOTA: lambda add, size: add.number(np.arange(size), I64),
    prims.NOT: lambda add, x: None if x.dtype == BOOL else add(prims.XOR, x, add.number(~x.dtype.type(0), x.dtype)),
    prims.POOL: _pool,
    prims.REDUCE: lambda add, x, op, axes: None if axes else x,
    prims.SCALE_SHIFT: lambda add, x, scale, shift: add(prims.ADD, add(prims.MUL, x, scale), shift),
    prims.SCAN: _scan,
    prims.SCATTER: _scatter,
}


def _widen(graph: Graph) -> None:
    """Few frameworks compute on booleans, narrow or unsigned integers. A wider dtype wraps around alike."""
    for node in graph.ordered():
        moves = node.prim.kind is Kind.VIEW and node.prim is not prims.PAD
        if moves or node.prim.kind is Kind.STRUCTURE or node.prim in (prims.CAST, prims.CONCAT, prims.GATHER, *_LOGIC):
            continue
        add, operands = _Builder(graph, node), list(node.operands)
        for place, operand in list(enumerate(operands))[node.prim is prims.SELECT :]:
            if operand.dtype.kind in "biu" and operand.dtype not in (I32, I64) and operand.dtype.itemsize < 8:
                operands[place] = add(prims.CAST, operand, dtype=I32 if operand.dtype.itemsize < 4 else I64)
        if operands != list(node.operands):
            graph.rewrite(node, prims.CAST, [add(node.prim, *operands, **node.attrs)], dtype=node.result.dtype)
