"""Chooses the order in which each stored value's axes lie in memory.

A convolution is fastest with channels innermost, in its input and its result. Kernels read and write any order
through their strides, so changing one adds no kernel.
"""

import math
from collections.abc import Sequence

from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.index import LARGE, At, Index, flatten, span
from ...ir.primitive import Kind
from ...ir.primitives import (
    ASSIGN,
    COLLECTIVES,
    CONTROL,
    CONV,
    COPY,
    FUSED,
    RESHAPE,
    SCATTER,
    SLICE,
    TRANSPOSE,
    UPDATE_STRIDED,
    WINOGRAD,
    WINOGRAD_GRADIENT,
)
from ...ir.sizes import size_hint
from ...ir.types import COMPLEX, Shape
from .fusion import operand_reads


def memory_order(value: Value) -> tuple[int, ...]:
    """The value's axes, from the outermost in memory to the innermost."""
    orders = value.node.attrs.get("orders")
    return orders[value.position] if orders else tuple(range(value.type.rank))


def offset_in_memory(at: At, shape: Shape, order: Sequence[int]) -> Index:
    return flatten([at[axis] for axis in order], [shape[axis] for axis in order])


def choose_layouts(graph: Graph) -> None:
    fixed = {
        *graph.outputs,
        *(value for node in graph.ordered(ASSIGN, *CONTROL, *COLLECTIVES) for value in node.operands),
    }
    convolved: set[Value] = set()
    kernels = graph.ordered(FUSED)
    fixed.update(value for kernel in kernels for value in kernel.results if value.dtype in COMPLEX)
    for kernel in kernels:
        body: Graph = kernel.attrs["body"]
        if body.outputs[0].node.prim is UPDATE_STRIDED:
            size = kernel.result.type.size
            fixed.update(each for each in (*kernel.operands, kernel.result) if each.type.size == size)
        for outer, inner in zip(kernel.operands, body.inputs, strict=True):
            if any(user.prim is RESHAPE and _joins_channels(user) for user in body.users(inner)):
                fixed.add(outer)  # it would turn into divisions by the sizes of the axes
            elif _is_convolved(body, inner):
                convolved.add(outer)
    channels_last: set[Value] = set()
    for kernel in kernels:
        body = kernel.attrs["body"]
        if kernel.results[0] not in fixed and (order := _order_of_base(kernel)):
            graph.set_attrs(kernel, orders=(order,))
            continue
        sources = {node.result for node in body.operations() if node.prim in (CONV, WINOGRAD, WINOGRAD_GRADIENT)}
        sources |= {inner for outer, inner in zip(kernel.operands, body.inputs, strict=True) if outer in channels_last}
        chosen = {
            result
            for result, output in zip(kernel.results, body.outputs, strict=True)
            if result not in fixed and (result in convolved or _keeps_channels(output, sources))
        }
        if chosen:
            channels_last |= chosen
            graph.set_attrs(kernel, orders=tuple(_order(result, result in chosen) for result in kernel.results))


def _is_convolved(graph: Graph, value: Value) -> bool:
    """Whether a convolution slides over it or over a part of it. Batch and channels may have changed places."""

    def slides(user: Node) -> bool:
        if user.prim is SLICE or (user.prim is TRANSPOSE and user.attrs["axes"] == (1, 0, *range(2, value.type.rank))):
            return _is_convolved(graph, user.result)
        return user.prim is WINOGRAD_GRADIENT or (user.prim in (CONV, WINOGRAD) and user.operands[0] is value)

    return any(map(slides, graph.users(value)))


def _joins_channels(reshape: Node) -> bool:
    """Whether one of the new axes runs through the channels and through another axis too."""
    old, new = reshape.operands[0].shape, reshape.result.shape
    ends = {math.prod(new[:axis]) for axis in range(len(new) + 1)}
    return not {math.prod(old[:1]), math.prod(old[:2])} <= ends


def _order_of_base(kernel: Node) -> tuple[int, ...] | None:
    """For a scatter into a transposed operand: the order in which that lies already, so that it can stay there."""
    body: Graph = kernel.attrs["body"]
    root = body.outputs[0].node
    if root.prim is not SCATTER or not root.result.type.size:
        return None
    value, position = root.operands[0], (at := span("i", root.result.shape))
    while value.node.prim in (RESHAPE, TRANSPOSE):
        ((value, position),) = operand_reads(value.node, position)
    if value.node.prim is not INPUT:
        return None
    operand = kernel.operands[body.inputs.index(value)]
    offset = offset_in_memory(position, operand.shape, memory_order(operand))
    strides = [size_hint(sum(offset.stride(var) or 0 for var in index.vars), LARGE) for index in at]
    order = tuple(sorted(range(len(at)), key=lambda axis: -strides[axis]))
    shape = root.result.shape
    return order if offset == offset_in_memory(at, shape, order) != flatten(at, shape) else None


def _keeps_channels(value: Value, sources: set[Value]) -> bool:
    """Whether its second axis is that of a source, rather than one that a transpose has put there."""
    # A pass that wants some order in memory copies a view. A copy of what is computed only says to store it.
    is_laid_out = value.node.prim is COPY and value.node.operands[0].node.prim.kind is not Kind.MAP
    if not sources or value.type.rank < 3 or is_laid_out:
        return False
    pending, seen = [(value, at := span("i", value.shape))], {value}
    while pending:
        value, position = pending.pop()
        if value in sources and position[1].vars & at[1].vars:
            return True
        reads = dict(operand_reads(value.node, position) if value.node.prim.element and value not in sources else [])
        pending += [read for read in reads.items() if read[0] not in seen]
        seen.update(reads)
    return False


def _order(value: Value, channels_last: bool) -> tuple[int, ...]:
    return (0, *range(2, value.type.rank), 1) if channels_last else tuple(range(value.type.rank))
