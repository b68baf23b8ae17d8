"""Makes the nests of packed matmuls and convolutions."""

from ...ir.graph import INPUT, Node, Value
from ...ir.index import (
    At,
    Var,
    index_of,
    invert,
    listed_vars,
    span,
    split_vars,
)
from ...ir.primitives import (
    CONV,
    MATMUL,
    PREPARE,
    QUANTIZED_MATMUL,
    WINOGRAD,
    WINOGRAD_GRADIENT,
)
from ...ir.primitives.quantized import GROUP, bytes_in_group
from ...ir.scalar import Scalar, substitute, walk
from .elements import Body
from .nests import (
    GroupedNest,
    Images,
    Nest,
    Patches,
    PatchPairs,
    Product,
    ProductNest,
    QuantizedLoads,
)

CACHED_WEIGHTS = 1 << 22  # bytes


def around_product(body: Body, nest: Nest, product: Value, at: At) -> Nest | None:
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
    axis = -1 if product.node.prim in (MATMUL, QUANTIZED_MATMUL) else 1
    if product.node.prim is CONV:
        axis += len(product.node.attrs.get("parts", ()))
    column = listed_vars([own[axis].substitute(splits)])[-1]
    loads = _patches(body, product.node, own) if product.node.prim in (WINOGRAD, WINOGRAD_GRADIENT) else None
    if product.node.prim is QUANTIZED_MATMUL:
        loads = _quantized_loads(body, product.node, own)
    room = tuple(buffer.size for buffer in body.buffers)
    packed = [each.detail for each in walk(total.args[0].args[1:]) if each.op == "load"]
    streamed = any(_is_streamed(operand) for number, operand in enumerate(body.operands) if number in packed)
    found = Product(total, column, panel, room, loads, streamed, product.node.prim is CONV)
    return ProductNest(listed_vars(own), tuple(stores), found).substitute(splits)


def _is_streamed(operand: Value) -> bool:
    """Whether the program has more weights than a core's cache holds, or this one is an input of a loop's body."""
    if operand.node.prim is PREPARE:
        return sum(each.type.nbytes for each in operand.node.results) > CACHED_WEIGHTS
    return operand.node.prim is INPUT


def _images(body: Body, value: Value) -> Images:
    axes = tuple(Var(f"p{axis}", size) for axis, size in enumerate(value.shape))
    return Images(body.element(value, tuple(map(index_of, axes))), axes)


def _grouped_nest(body: Body, conv: Node, stores: tuple[Scalar, ...], total: Scalar) -> GroupedNest:
    results = tuple(Var(f"m{axis}", size) for axis, size in enumerate(conv.result.shape))
    x, w = (_images(body, each) for each in conv.operands)
    room = body.buffers[w.load.detail].size if w.load.op == "load" else 0
    steps = {name: conv.attrs[name] for name in ("panel", "strides", "dilations")}
    padding = tuple(before for before, _ in conv.attrs["padding"])
    loops = listed_vars(map(index_of, results))
    return GroupedNest(loops, stores, total, results, x, w, room, padding=padding, **steps)


def _quantized_loads(body: Body, node: Node, own: At) -> QuantizedLoads | None:
    """None unless it has been packed for dot products."""
    if len(node.operands) < 5:
        return None
    (*batch, row, column), bits, run = own, node.attrs["bits"], node.attrs.get("interleave", 1)
    size = bytes_in_group(bits)
    group, step = Var("group", node.operands[1].shape[-1], 1), Var("step", size // run, 1)
    at = index_of(group)
    places = (row, at * GROUP), (row, at), (column, at * size + index_of(step) * run), (column, at), (row, at)
    a, a_scale, b, b_scale, a_offset = (
        each.broadcast((*batch, *place)) for each, place in zip(body.operands_of(node), places, strict=True)
    )
    return QuantizedLoads(a, a_scale, b, b_scale, a_offset, group, step, bits)


def _patches(body: Body, node: Node, own: At) -> Patches | PatchPairs | None:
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
