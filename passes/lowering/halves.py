"""Finds the float16 or bfloat16 value that a float32 one was cast from, so that a product can read that."""

import math

from ...ir.builder import Term
from ...ir.graph import Node, Value
from ...ir.primitives import BROADCAST, CAST, CONCAT, COPY, RESHAPE, SLICE, TRANSPOSE
from ...ir.sizes import size_hint
from ...ir.types import F32, HALVES, DType, Shape
from .panels import NARROWEST

MOVES = (RESHAPE, TRANSPOSE, SLICE, BROADCAST, CONCAT)
DEEPEST = 16  # moves in a row that are looked through


def widened_from(value: Value, depth: int = DEEPEST) -> DType | None:
    """The 16-bit dtype that all its elements were cast from, if they have only moved since."""
    node = value.node
    if node.prim is CAST and value.dtype == F32 and node.operands[0].dtype in HALVES:
        return node.operands[0].dtype
    if node.prim not in MOVES or value.dtype != F32 or not depth:
        return None
    dtypes = {widened_from(operand, depth - 1) for operand in set(node.operands)}
    return dtypes.pop() if len(dtypes) == 1 else None


def unwidened(x: Term) -> Term | None:
    """The same numbers in the dtype that `widened_from` gives, if there is one."""

    def moved(value: Value) -> Term:
        node = value.node
        if node.prim is CAST:
            return x.of(node.operands[0])
        narrow = {operand: moved(operand) for operand in dict.fromkeys(node.operands)}
        first, *others = (narrow[operand] for operand in node.operands)
        return first.apply(node.prim, *others, **node.attrs)

    return None if widened_from(x.value) is None else moved(x.value)


def both_narrow(a: Term, b: Term) -> tuple[Term, Term] | None:
    """Returns both factors in 16 bits, if they were widened from one such dtype. Tensor cores take only those."""
    first, second = unwidened(a), unwidened(b)
    return (first, second) if first and second and first.dtype == second.dtype else None


def pointwise_as_matmul(node: Node, x: Term, w: Term) -> Term | None:
    """For a 1x1 convolution of 16-bit factors, or for its weights' gradient, whose window is the whole image."""
    attrs, (images, filters, *space) = node.attrs, node.result.shape
    is_plain = attrs["groups"] == 1 and not any(map(any, attrs["padding"]))
    if not is_plain or min(size_hint(images * math.prod(space)), size_hint(filters)) < NARROWEST:
        return None
    if not (factors := both_narrow(x, w)):
        return None
    (x, w), axes = factors, range(2, len(x.shape))

    def matrix(factor: Term, steps: Shape, sizes: Shape, order: list[int]) -> Term:
        """It is stored with the channels innermost, as the kernel before it would choose."""
        stored = (
            factor.slice([0] * len(order), (*factor.shape[:2], *sizes), (1, 1, *steps)).transpose(order).apply(COPY)
        )
        return stored.reshape((math.prod(stored.shape[:-1]), stored.shape[-1]))

    if all(size == 1 for size in w.shape[2:]):
        a, b = matrix(x, attrs["strides"], tuple(space), [0, *axes, 1]), w.reshape(w.shape[:2]).transpose([1, 0])
    elif all(size == 1 for size in space):
        a = matrix(x, attrs["dilations"], w.shape[2:], [1, *axes, 0]).transpose([1, 0])
        b = matrix(w, (1,) * len(space), w.shape[2:], [1, *axes, 0])
    else:
        return None
    product = a.cast(F32) @ b.cast(F32)
    return product.reshape((images, *space, filters)).move_axes(len(space) + 1, 1)
