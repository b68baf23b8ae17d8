"""Turns the body of a fused node into loop nests over scalar expressions. A device decides how to run them."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from ...ir import scalar
from ...ir.errors import IRError
from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.index import (
    At,
    Index,
    Var,
    covers,
    flatten,
    free_vars,
    index_of,
    invert,
    listed_vars,
    span,
    split_vars,
    unflatten,
)
from ...ir.primitives import (
    ARGSORT,
    AS_REAL,
    ATTENTION,
    ATTENTION_GRADIENT,
    CONCAT,
    MATMUL,
    PAD,
    PREPARE,
    QUANTIZED_MATMUL,
    SCAN,
    SCATTER,
    UPDATE_STRIDED,
    WINOGRAD,
    WINOGRAD_GRADIENT,
)
from ...ir.primitives.attention import score_of
from ...ir.primitives.attention_gradient import gradient_shapes, pair_of, pair_vars
from ...ir.primitives.indexing import scatter_positions
from ...ir.primitives.movement import with_item
from ...ir.primitives.quantized import GROUP, bytes_in_group
from ...ir.primitives.windows import strided_offset
from ...ir.scalar import Operand, Scalar, substitute, walk
from ...ir.sizes import size_hint, symbols_in
from ...ir.types import COMPLEX, I64
from ...passes.planning.layout import memory_order, offset_in_memory
from .nests import (
    AttentionGradientNest,
    AttentionNest,
    GroupedNest,
    Images,
    Nest,
    Patches,
    PatchPairs,
    Product,
    ProductNest,
    QuantizedLoads,
    ScanNest,
    ScatterNest,
    SortNest,
)
from .undo_records import record_parts

CACHED_WEIGHTS = 1 << 22  # bytes
MOST_PIECES = 4
SHORTEST_PIECE = 16  # elements that follow each other, which fill a vector


def lower(kernel: Node) -> list[Nest]:
    """The nests that compute a fused node, to be run one after another."""
    nests = [replace(nest, stores=tuple(filter(_changes_memory, nest.stores))) for nest in _nests(_Body(kernel))]
    return [nest for nest in nests if nest.stores]


def _changes_memory(store: Scalar) -> bool:
    """In place, a copy has nothing to do."""
    (value,) = store.args
    return not (value.op == "load" and not value.args and (value.detail, value.index) == (store.detail, store.index))


def _nests(body: "_Body") -> list[Nest]:
    root = body.graph.outputs[0]
    if not root.type.size:
        return []
    at = span("i", root.shape)
    if root.node.prim is SCATTER:
        return _scatter_nests(body, root.node, at)
    if root.node.prim is ATTENTION_GRADIENT:
        return [_attention_gradient_nest(body, root.node, at[:-1])]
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
    if len(sums) == 1 and (attending := _around_attention(body, nest, *sums[0])):
        return [attending]
    if len(sums) == 1 and (tiled := _around_product(body, nest, *sums[0])):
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


class _NotComputed(Exception):
    pass


class _Body:
    """Computes elements of a body's values on demand, each once."""

    def __init__(self, kernel: Node) -> None:
        self.graph: Graph = kernel.attrs["body"]
        self.operands = kernel.operands
        values = (*kernel.operands, *kernel.results)
        self.buffers: list[Any] = [AS_REAL.infer(each.type) if each.dtype in COMPLEX else each.type for each in values]
        self.orders = [
            (*memory_order(each), each.type.rank)[: type.rank] for each, type in zip(values, self.buffers, strict=True)
        ]
        self.numbers = {value: number for number, value in enumerate(self.graph.inputs)}
        self.computed: dict[Value, dict[At, Scalar]] = defaultdict(dict)
        self.record = record_parts(kernel)
        # An operand that is overwritten is read through its result's pointer, so no two of a kernel's buffers overlap.
        pairs = enumerate(kernel.attrs.get("in_place", ()), len(kernel.operands))
        self.aliases = {operand: result for result, operand in pairs if operand is not None}

    def offset(self, number: int, at: At) -> Index:
        return offset_in_memory(at, self.buffers[number].shape, self.orders[number])

    def load(self, number: int, at: At) -> Scalar:
        """Masked wherever the position may be outside the buffer, so that no load depends on its reader for safety."""
        buffer = self.buffers[number]
        mask = scalar.inside(at, buffer.shape)
        index, detail = self.offset(number, at), self.aliases.get(number, number)
        return scalar.make("load", buffer.dtype, *filter(None, [mask]), index=index, detail=detail)

    def store(self, result: int, at: At, value: Scalar) -> Scalar:
        number = len(self.numbers) + result
        return scalar.make("store", value.dtype, value, index=self.offset(number, at), detail=number)

    def element(self, value: Value, at: At) -> Scalar:
        """A rule that reads an element not yet computed is tried again after it: recursion would go too deep."""
        pending = [(value, at)]
        while pending:
            wanted, where = pending[-1]
            try:
                self.computed[wanted][where] = self._apply_rule(wanted, where)
                pending.pop()
            except _NotComputed as missing:
                pending.append(missing.args)
        return self.computed[value][at]

    def _apply_rule(self, value: Value, at: At) -> Scalar:
        node = value.node
        if node.prim in (INPUT, AS_REAL):
            return self.load(self.numbers[value if node.prim is INPUT else node.operands[0]], at)
        if node.prim.element is None:
            raise IRError(f"A fused node cannot compute a {node.prim} on the way to its result.")
        operands = [Operand(each.dtype, each.shape, partial(self._known, each)) for each in node.operands]
        return node.prim.element(at, *operands, **node.attrs)

    def _known(self, value: Value, at: At) -> Scalar:
        if at not in self.computed[value]:
            raise _NotComputed(value, at)
        return self.computed[value][at]


def _scatter_nests(body: _Body, node: Node, at: At) -> list[Nest]:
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


def _window_nests(body: _Body, node: Node, at: At) -> list[Nest]:
    base, update, *starts = node.operands
    fill = _arrange(Nest(listed_vars(at), (body.store(0, at, body.element(base, at)),)))
    inner = span("u", update.shape)
    offset = strided_offset(inner, [body.element(start, ()) for start in starts], **node.attrs)
    store = scalar.make("store", base.dtype, body.element(update, inner), index=offset, detail=len(body.numbers))
    if not update.type.size:
        return [fill]
    return [fill, *_record_nests(body, (Index(), *inner), offset), _arrange(Nest(listed_vars(inner), (store,)))]


def _record_nests(body: _Body, at: At, offset: Index) -> list[Nest]:
    """For the undo log. `at` runs over the windows and their elements, and `offset` is where each is stored."""
    if not body.record or not body.record[0].type.size:
        return []
    (old, _), result = body.record, len(body.numbers)
    element = scalar.make("load", old.dtype, index=offset, detail=result)
    start = scalar.make("position", I64, index=offset.substitute(dict.fromkeys(listed_vars(at[1:]), Index())))
    elements = scalar.make("store", old.dtype, element, index=flatten(at, old.shape), detail=result + 1)
    starts = scalar.make("store", I64, start, index=at[0], detail=result + 2)
    return [_arrange(Nest(listed_vars(at), (elements,))), _arrange(Nest(listed_vars(at[:1]), (starts,)))]


def _line_nests(body: _Body, node: Node, at: At) -> list[Nest]:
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
    return [*SortNest(loops, stores, node.attrs.get("count", 0)).in_phases()]


def _around_product(body: _Body, nest: Nest, product: Value, at: At) -> Nest | None:
    """The same stores, from loops over the elements of a packed product rather than over those of the result."""
    panel, own = product.node.attrs.get("panel"), span("m", product.shape)
    values = invert(at, product.shape, own) if panel else None
    if not panel or values is None or values.keys() != set(nest.loops):
        return None
    element = body.element(product, own)
    total = element.args[0] if element.op == "cast" else element  # float16 is totalled in float32
    if total.op != "reduce":
        return None
    stores = substitute(nest.stores, values, {body.computed[product][at]: element})
    if product.node.attrs.get("across_groups") and product.type.rank == 4:
        return _grouped_nest(body, product.node, tuple(stores), total)
    # A grouped convolution's first factor depends on the group of a column, which this split sets apart.
    splits = split_vars(factor.index for factor in total.args[0].args[:1])
    splits = {var: value for var, value in splits.items() if not var.depth}
    column = listed_vars([own[-1 if product.node.prim in (MATMUL, QUANTIZED_MATMUL) else 1].substitute(splits)])[-1]
    patches = _patches(body, product.node, own) if product.node.prim in (WINOGRAD, WINOGRAD_GRADIENT) else None
    if product.node.prim is QUANTIZED_MATMUL:
        patches = _quantized_loads(body, product.node, own)
    room = tuple(buffer.size for buffer in body.buffers)
    packed = [each.detail for each in walk(total.args[0].args[1:]) if each.op == "load"]
    streamed = any(_is_streamed(operand) for number, operand in enumerate(body.operands) if number in packed)
    found = Product(total, column, panel, room, patches, streamed)
    return ProductNest(listed_vars(own), tuple(stores), found).substitute(splits)


def _is_streamed(operand: Value) -> bool:
    """Whether the program has more weights than a core's cache holds, or this one is an input of a loop's body."""
    if operand.node.prim is PREPARE:
        return sum(each.type.nbytes for each in operand.node.results) > CACHED_WEIGHTS
    return operand.node.prim is INPUT


def _around_attention(body: _Body, nest: Nest, attention: Value, at: At) -> AttentionNest | None:
    """The same stores, from loops over the elements of an attention."""
    node, own = attention.node, span("m", attention.shape)
    values = invert(at, attention.shape, own) if node.prim is ATTENTION else None
    if values is None or values.keys() != set(nest.loops):
        return None
    if any(0 in each.shape for each in node.operands[:3]) or node.operands[1].shape[-2] == 1:
        return None
    q, k, v, *extras = (Operand(each.dtype, each.shape, partial(body.element, each)) for each in node.operands)
    parts, total = node.attrs.get("parts", 0), body.element(attention, own)
    depth, place, feature = Var("depth", q.shape[-1]), Var("place", k.shape[-2]), Var("feature", v.shape[-1])
    *batch, row, _ = own[bool(parts) :]
    pair = (*batch, row, index_of(place))
    product = scalar.make("tile", total.dtype, index=flatten(pair, (*q.shape[:-1], place.extent)))
    if (score := score_of(node.attrs["score"], pair, product, extras)) is None:
        return None
    stores = tuple(substitute(nest.stores, values, {body.computed[attention][at]: total}))
    query, key, value = (
        q[*pair[:-1], index_of(depth)],
        k[*batch, pair[-1], index_of(depth)],
        v[*batch, pair[-1], index_of(feature)],
    )
    column, part = Var(f"m{len(own) - 1}", attention.shape[-1]), Var("m0", parts) if parts else None
    found = AttentionNest(
        listed_vars(own), stores, total, query, key, value, product, score, depth, place, feature, column, part
    )
    # A head becomes its group and its place in that, on which keys and values do not depend.
    splits = split_vars(each.index for each in walk([key, value, score, query]))
    return found.substitute({var: index for var, index in splits.items() if var in free_vars(pair[:-1])})


def _images(body: _Body, value: Value) -> Images:
    axes = tuple(Var(f"p{axis}", size) for axis, size in enumerate(value.shape))
    return Images(body.element(value, tuple(map(index_of, axes))), axes)


def _grouped_nest(body: _Body, conv: Node, stores: tuple[Scalar, ...], total: Scalar) -> GroupedNest:
    results = tuple(Var(f"m{axis}", size) for axis, size in enumerate(conv.result.shape))
    x, w = (_images(body, each) for each in conv.operands)
    room = body.buffers[w.load.detail].size if w.load.op == "load" else 0
    steps = {name: conv.attrs[name] for name in ("panel", "strides", "dilations")}
    padding = tuple(before for before, _ in conv.attrs["padding"])
    loops = listed_vars(map(index_of, results))
    return GroupedNest(loops, stores, total, results, x, w, room, padding=padding, **steps)


def _quantized_loads(body: _Body, node: Node, own: At) -> QuantizedLoads | None:
    """None unless it has been packed for dot products."""
    if len(node.operands) < 5:
        return None
    (*batch, row, column), bits, run = own, node.attrs["bits"], node.attrs.get("interleave", 1)
    size = bytes_in_group(bits)
    group, step = Var("group", node.operands[1].shape[-1], 1), Var("step", size // run, 1)
    at = index_of(group)
    places = (row, at * GROUP), (row, at), (column, at * size + index_of(step) * run), (column, at), (row, at)
    a, a_scale, b, b_scale, a_offset = (
        Operand(each.dtype, each.shape, partial(body.element, each)).broadcast((*batch, *place))
        for each, place in zip(node.operands, places, strict=True)
    )
    return QuantizedLoads(a, a_scale, b, b_scale, a_offset, group, step, bits)


def _attention_gradient_nest(body: _Body, node: Node, batch: At) -> AttentionGradientNest:
    q, k, v, *others = (Operand(each.dtype, each.shape, partial(body.element, each)) for each in node.operands)
    pair = pair_of(batch, q, k, v, *others, score=node.attrs["score"], slope=node.attrs["slope"])
    (row, place, depth, feature), part = pair_vars(q, v), Var("part", node.attrs.get("parts", 1))
    sums = {
        "q": (pair.slope, pair.key, place, [index_of(part), index_of(row), index_of(depth)]),
        "k": (pair.slope, pair.query, row, [Index(), index_of(place), index_of(depth)]),
        "v": (pair.weight, pair.gradient, row, [Index(), index_of(place), index_of(feature)]),
    }
    stores, start, dtype = [], 0, node.result.dtype
    for name, shape in gradient_shapes(q.shape, k.shape, v.shape, node.attrs["of"], part.extent).items():
        a, b, over, at = sums[name]
        total = scalar.make("reduce", dtype, scalar.make("mul", dtype, a, b), detail="add", over=(over,))
        stores.append(body.store(0, (*batch, flatten(at, shape) + start), total))
        start += math.prod(shape)
    return AttentionGradientNest(
        listed_vars(batch), tuple(stores), node.attrs["of"], pair, row, place, depth, feature, part
    )


def _patches(body: _Body, node: Node, own: At) -> Patches | PatchPairs | None:
    padding = tuple(before for before, _ in node.attrs["padding"])
    if node.prim is WINOGRAD_GRADIENT:
        x, g = (_images(body, each) for each in node.operands)
        return PatchPairs(x, g, padding) if all(index.vars for index in own[1:]) and not node.symbols else None
    x, _, transformed = node.operands
    at = span("p", x.shape)
    if not all(index.vars for index in (*at[1:], *own[1:])):
        return None
    pixel = body.element(x, (own[0], *at[1:]))
    weight = body.element(transformed, (own[1], at[1], index_of(Var("position", 16))))
    return Patches(pixel, weight, listed_vars(at[1:])[0], listed_vars(at[2:]), padding)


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
