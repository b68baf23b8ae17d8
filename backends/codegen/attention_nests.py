"""Makes the nests of attention and of its gradient."""

import math

from ...ir import scalar
from ...ir.graph import Node, Value
from ...ir.index import (
    At,
    Index,
    Var,
    flatten,
    free_vars,
    index_of,
    invert,
    listed_vars,
    span,
    split_vars,
)
from ...ir.primitives import (
    ATTENTION,
)
from ...ir.primitives.attention import score_of
from ...ir.primitives.attention_gradient import gradient_shapes, pair_of, pair_vars
from ...ir.scalar import substitute, walk
from .elements import Body
from .nests import (
    AttentionGradientNest,
    AttentionNest,
    Nest,
)


def around_attention(body: Body, nest: Nest, attention: Value, at: At) -> AttentionNest | None:
    """The same stores, from loops over the elements of an attention."""
    node, own = attention.node, span("m", attention.shape)
    values = invert(at, attention.shape, own) if node.prim is ATTENTION else None
    if values is None or values.keys() != set(nest.loops):
        return None
    if any(0 in each.shape for each in node.operands[:3]) or node.operands[1].shape[-2] == 1:
        return None
    q, k, v, *extras = body.operands_of(node)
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


def attention_gradient_nest(body: Body, node: Node, batch: At) -> AttentionGradientNest:
    q, k, v, *others = body.operands_of(node)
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
