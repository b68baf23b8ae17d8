"""What the undo log keeps of a partial update: the elements that it replaces, and where each window of them starts."""

import math

from ...ir.graph import Node, Value
from ...ir.primitives import SCATTER
from ...ir.types import I64, TensorType
from ...passes.planning.fusion import is_partial_update
from ...passes.planning.layout import memory_order
from ..runtime.undo import SavedWindow


def window_of(kernel: Node) -> SavedWindow | None:
    """None for a kernel that logs no windows. A scatter has one for each of its rows."""
    if kernel.attrs.get("logged") != "windows" or not is_partial_update(kernel):
        return None
    root, result = kernel.attrs["body"].outputs[0].node, kernel.result
    if root.prim is not SCATTER:
        return SavedWindow(result.dtype.itemsize, 1, root.operands[1].shape, root.attrs["strides"])
    order, (count, *shape) = memory_order(result), root.operands[2].shape
    strides = [
        math.prod(result.shape[inner] for inner in order[order.index(axis) + 1 :])
        for axis in range(root.attrs["depth"], result.type.rank)
    ]
    return SavedWindow(result.dtype.itemsize, count, tuple(shape), tuple(strides))


def record_parts(kernel: Node) -> list[Value]:
    """The buffers for the old elements and for the offsets. They count on from the kernel's results."""
    if not (window := window_of(kernel)):
        return []
    types = TensorType(kernel.result.dtype, (window.repeats, *window.shape)), TensorType(I64, (window.repeats,))
    return [Value(kernel, position, type) for position, type in enumerate(types, len(kernel.results))]
