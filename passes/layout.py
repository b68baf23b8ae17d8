"""Chooses the order in which each stored value's axes lie in memory.

A convolution is fastest with channels innermost, in its input and its result. Kernels read and write any order
through their strides, so changing one adds no kernel.
"""

from ..ir.graph import Graph, Node, Value
from ..ir.primitives import CONTROL, CONV, FUSED, RESHAPE, WINOGRAD
from ..ir.types import COMPLEX


def memory_order(value: Value) -> tuple[int, ...]:
    """The value's axes, from the outermost in memory to the innermost."""
    orders = value.node.attrs.get("orders")
    return orders[value.position] if orders else tuple(range(value.type.rank))


def choose_layouts(graph: Graph) -> None:
    fixed = {*graph.outputs, *(value for node in graph.ordered(*CONTROL) for value in node.operands)}
    convolved: set[Value] = set()
    kernels = graph.ordered(FUSED)
    fixed.update(value for kernel in kernels for value in kernel.results if value.dtype in COMPLEX)
    for kernel in kernels:
        body: Graph = kernel.attrs["body"]
        for outer, inner in zip(kernel.operands, body.inputs, strict=True):
            for user in body.users(inner):
                if user.prim is RESHAPE:  # it would turn into divisions by the sizes of the axes
                    fixed.add(outer)
                elif user.prim in (CONV, WINOGRAD) and user.operands[0] is inner:
                    convolved.add(outer)
    channels_last: set[Value] = set()
    for kernel in kernels:
        ranks = {value.type.rank for value in [*_convolutions(kernel), *channels_last.intersection(kernel.operands)]}
        chosen = {result for result in kernel.results if result in convolved or result.type.rank in ranks} - fixed
        if chosen:
            channels_last |= chosen
            graph.set_attrs(kernel, orders=tuple(_order(result, result in chosen) for result in kernel.results))


def _convolutions(kernel: Node) -> list[Value]:
    return [node.result for node in kernel.attrs["body"].operations() if node.prim in (CONV, WINOGRAD)]


def _order(value: Value, channels_last: bool) -> tuple[int, ...]:
    return (0, *range(2, value.type.rank), 1) if channels_last else tuple(range(value.type.rank))
