"""Finds the float16 or bfloat16 value that a float32 one was cast from, so that a product can read that."""

from ...ir.builder import Term
from ...ir.graph import Value
from ...ir.primitives import BROADCAST, CAST, CONCAT, RESHAPE, SLICE, TRANSPOSE
from ...ir.types import F32, HALVES, DType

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
