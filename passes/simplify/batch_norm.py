"""BatchNorm folding."""

from ...ir.graph import Graph
from ...ir.primitives import ADD, CONV, MATMUL, MUL, RESHAPE, SCALE_SHIFT
from ...ir.sizes import size_hint
from ...ir.types import HALVES
from ..lowering.halves import widened_from
from ..lowering.hoist_weights import steady_values

DEEPEST = 128  # terms of a sum, beside more of which one multiplication costs nothing


def fold_batch_norm(graph: Graph) -> None:
    """Folds the scale of an inference BatchNorm into the weights of a shallow convolution or matmul before it.

    `(conv(x, w) + bias) * scale + shift` becomes `conv(x, w * scale) + (bias * scale + shift)`, if it is shallow.

    A file that held the scaled weights could not give the plain ones back, so each load has to compute them.
    """
    steady = steady_values(graph)
    for node in graph.ordered(SCALE_SHIFT):
        x, scale, shift = node.operands
        product, bias = x.node.operands if x.node.prim is ADD else (x, None)
        if product.node.prim not in (CONV, MATMUL) or product.type != node.result.type or x.dtype in HALVES:
            continue
        source, weight = product.node.operands
        is_conv = product.node.prim is CONV
        channels = product.shape[1 if is_conv else -1]
        per_channel = (channels,) + (1,) * (product.type.rank - 2) if is_conv else (channels,)
        foldable = (
            scale.type.size == channels
            and size_hint(weight.type.size) <= DEEPEST * size_hint(channels)
            and scale.shape[-len(per_channel) :] == per_channel
            and steady.issuperset([weight, scale, shift, bias or shift])
            and len(graph.users(x)) == len(graph.users(product)) == 1
            and (is_conv or widened_from(weight) is None)  # a scaled matrix could not stay in 16 bits
        )
        if not foldable:
            continue
        aligned = graph.add(RESHAPE, scale, like=node, shape=(*per_channel, 1) if is_conv else per_channel)
        scaled = graph.add(MUL, weight, aligned, like=node)
        product = graph.add(product.node.prim, source, scaled, like=product.node, **product.node.attrs)
        graph.rewrite(node, ADD, [product, graph.add(SCALE_SHIFT, bias, scale, shift, like=node) if bias else shift])
