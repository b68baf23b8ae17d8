"""Turns the body of a fused node into loop nests over scalar expressions. A device decides how to run them."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from ...ir import scalar
from ...ir.errors import IRError
from ...ir.graph import Graph, Node
from ...ir.index import (
    At,
    Index,
    Var,
    covers,
    flatten,
    index_of,
    listed_vars,
    span,
    split_vars,
    unflatten,
)
from ...ir.primitives import (
    ARGSORT,
    ATTENTION_GRADIENT,
    CONCAT,
    PAD,
    SCAN,
    SCATTER,
    UPDATE_STRIDED,
)
from ...ir.primitives.indexing import scatter_positions
from ...ir.primitives.movement import with_item
from ...ir.primitives.windows import strided_offset
from ...ir.scalar import Scalar, walk
from ...ir.sizes import size_hint, symbols_in
from ...ir.types import COMPLEX, I64
from .attention_nests import around_attention, attention_gradient_nest
from .elements import Body
from .nests import (
    GroupedNest,
    Nest,
    ProductNest,
    ScanNest,
    ScatterNest,
    SortNest,
)
from .product_nests import around_product

MOST_PIECES = 4
SHORTEST_PIECE = 16  # elements that follow each other, which fill a vector


def lower(kernel: Node) -> list[Nest]:
    """The nests that compute a fused node, to be run one after another."""
    nests = [replace(nest, stores=tuple(filter(_changes_memory, nest.stores))) for nest in _nests(Body(kernel))]
    return [nest for nest in nests if nest.stores]


def _changes_memory(store: Scalar) -> bool:
    """In place, a copy has nothing to do."""
    (value,) = store.args
    return not (value.op == "load" and not value.args and (value.detail, value.index) == (store.detail, store.index))


def _nests(body: Body) -> list[Nest]:
    root = body.graph.outputs[0]
    if not root.type.size:
        return []
    at = span("i", root.shape)
    if root.node.prim is SCATTER:
        return _scatter_nests(body, root.node, at)
    if root.node.prim is ATTENTION_GRADIENT:
        return [attention_gradient_nest(body, root.node, at[:-1])]
    if root.node.prim is UPDATE_STRIDED:
        return _window_nests(body, root.node, at)
    if root.node.prim in (SCAN, ARGSORT):
        return _line_nests(body, root.node, span("i", root.node.operands[0].shape))
    if len(pieces := _pieces(body.graph)) > 1:
        stores = tuple(body.store(0, piece, body.element(root, piece)) for piece in pieces)
        return [_arrange(Nest(listed_vars(pieces[0]), stores))]
    element = body.element(root, at)
    parts = (
        [((*at, Index(n)), part) for n, part in enumerate(element.args)] if element.op == "pair" else [(at, element)]
    )
    stores = [body.store(0, *part) for part in parts]
    for position, output in enumerate(body.graph.outputs[1:], 1):
        where = next((where for where in body.computed[output] if covers(where, output.shape)), None)
        if where is None:
            raise IRError(f"A fused node cannot store its result {position}: the first does not read all of it once.")
        stores.append(body.store(position, where, body.computed[output][where]))
    nest = Nest(listed_vars(at), tuple(stores))
    sums = [
        (value, where)
        for value, seen in body.computed.items()
        if value.node.prim.kind.has_inner_loops
        for where in seen
    ]
    if len(sums) == 1 and (attending := around_attention(body, nest, *sums[0])):
        return [attending]
    if len(sums) == 1 and (tiled := around_product(body, nest, *sums[0])):
        return [tiled if isinstance(tiled, GroupedNest) else _merge_loops(tiled)]
    return [_arrange(nest, first=[index for _, where in sums for index in where])]


def _pieces(graph: Graph) -> list[At]:
    """For a result that is joined from a few parts of one size, a position in each.

    A step of the loops then computes an element of each part. Otherwise each element would compute all, and choose.
    """
    root, nodes = graph.outputs[0], graph.operations()
    is_plain = not any(node.prim.kind.has_inner_loops or node.has_effect for node in nodes)
    if len(graph.outputs) > 1 or root.dtype in COMPLEX or not is_plain:
        return []
    widths: dict[int, list[int]] = defaultdict(list)
    for node in nodes:
        if node.prim in (CONCAT, PAD) and node.result.shape == root.shape:
            for axis, size in enumerate(root.shape):
                parts = (
                    node.attrs["padding"][axis] if node.prim is PAD else [each.shape[axis] for each in node.operands]
                )
                widths[axis] += [part for part in parts if part not in (0, size)]
    match [(axis, [root.shape[axis], *parts]) for axis, parts in widths.items() if parts]:
        case [(axis, sizes)] if not symbols_in(sizes):
            shape = with_item(root.shape, axis, width := math.gcd(*sizes))
            if sizes[0] <= MOST_PIECES * width and size_hint(math.prod(shape[axis:])) >= SHORTEST_PIECE:
                at = span("i", shape)
                return [with_item(at, axis, at[axis] + start) for start in range(0, sizes[0], width)]
    return []


def _scatter_nests(body: Body, node: Node, at: At) -> list[Nest]:
    base, rows, updates = node.operands
    fill = _arrange(Nest(listed_vars(at), (body.store(0, at, body.element(base, at)),)))
    row_at, update_at = scatter_positions(updates.shape)
    row_shape = base.shape[: node.attrs["depth"]]
    count = math.prod(row_shape)
    row = scalar.lookup(body.element(rows, row_at), count)
    target, value = (*unflatten(row, row_shape), *update_at[1:]), body.element(updates, update_at)
    if (op := node.attrs["op"]) != "set":
        value = scalar.compute(op, value.dtype, body.load(len(body.numbers), target), value)
    inner = _arrange(Nest(listed_vars(update_at[1:]), (body.store(0, target, value),)), keep=row_at[0].vars)
    loops = (Var("u0", updates.shape[0]), *inner.loops)
    update = ScatterNest(loops, inner.stores, scalar.make("position", rows.dtype, index=row), count)
    return [fill, *_record_nests(body, update_at, body.offset(len(body.numbers), target)), update]


def _window_nests(body: Body, node: Node, at: At) -> list[Nest]:
    base, update, *starts = node.operands
    fill = _arrange(Nest(listed_vars(at), (body.store(0, at, body.element(base, at)),)))
    inner = span("u", update.shape)
    offset = strided_offset(inner, [body.element(start, ()) for start in starts], **node.attrs)
    store = scalar.make("store", base.dtype, body.element(update, inner), index=offset, detail=len(body.numbers))
    if not update.type.size:
        return [fill]
    return [fill, *_record_nests(body, (Index(), *inner), offset), _arrange(Nest(listed_vars(inner), (store,)))]


def _record_nests(body: Body, at: At, offset: Index) -> list[Nest]:
    """For the undo log. `at` runs over the windows and their elements, and `offset` is where each is stored."""
    if not body.record or not body.record[0].type.size:
        return []
    (old, _), result = body.record, len(body.numbers)
    element = scalar.make("load", old.dtype, index=offset, detail=result)
    start = scalar.make("position", I64, index=offset.substitute(dict.fromkeys(listed_vars(at[1:]), Index())))
    elements = scalar.make("store", old.dtype, element, index=flatten(at, old.shape), detail=result + 1)
    starts = scalar.make("store", I64, start, index=at[0], detail=result + 2)
    return [_arrange(Nest(listed_vars(at), (elements,))), _arrange(Nest(listed_vars(at[:1]), (starts,)))]


def _line_nests(body: Body, node: Node, at: At) -> list[Nest]:
    axis, value = node.attrs["axis"], body.element(node.result, at)
    if not at[axis].vars:
        return [Nest(listed_vars(at), (body.store(0, at, value if node.prim is SCAN else scalar.const(0, I64)),))]
    if node.prim is SCAN:
        before = with_item(at, axis, at[axis] - 1)
        combined = scalar.compute(node.attrs["op"], value.dtype, body.load(len(body.numbers), before), value)
        value = scalar.where(scalar.inside(before, node.result.shape), combined, value)
    loops, stores = (*listed_vars(with_item(at, axis, Index())), *at[axis].vars), (body.store(0, at, value),)
    if node.prim is SCAN:
        return [ScanNest(loops, stores, node.attrs["op"])]
    return [*SortNest(loops, stores, *(node.attrs.get(name, 0) for name in ("count", "segment", "merges"))).in_phases()]


def _arrange(nest: Nest, first: list[Index] | None = None, keep: frozenset[Var] = frozenset()) -> Nest:
    """Split loops until the indices are plain, order them by memory, and merge those that run on as one.

    The indices in `first` have the first say in how loops are split, and the variables in `keep` stay whole.
    """
    splits = split_vars([*(first or []), *(each.index for each in walk(nest.stores))])
    nest = nest.substitute({var: value for var, value in splits.items() if var not in keep})
    reductions = [each for each in walk(nest.stores) if each.op == "reduce"]

    def priority(var: Var) -> tuple[int, int]:
        """The loops that a reduction depends on go outside all others, so that it is computed once."""
        return sum(var in reduction.vars for reduction in reductions), size_hint(nest.stores[0].index.stride(var) or 0)

    return _merge_loops(replace(nest, loops=tuple(sorted(nest.loops, key=priority, reverse=True))))


def _merge_loops(nest: Nest) -> Nest:
    scalars = walk(nest.stores)
    loop_lists = [each.over for each in scalars if each.over] + ([] if isinstance(nest, ProductNest) else [nest.loops])

    def runs_on(outer: Var, inner: Var) -> bool:
        strides = [(each.index.stride(outer), each.index.stride(inner)) for each in scalars if each.index.terms]
        together = all((outer in loops) == (inner in loops) for loops in loop_lists)
        return together and all(step is not None and jump == step * inner.extent for jump, step in strides)

    for outer, inner in (pair for loops in loop_lists for pair in pairwise(loops)):
        if runs_on(outer, inner):
            merged = Var(f"{outer.name}_{inner.name}", outer.extent * inner.extent, outer.depth)
            return _merge_loops(nest.substitute({outer: Index(), inner: index_of(merged)}))
    return nest
