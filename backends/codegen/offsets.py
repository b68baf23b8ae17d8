"""Moves constant offsets out of a nest, so that one kernel serves every slice of a shape, such as `x[0]` to `x[9]`."""

from collections import defaultdict

from ...ir import scalar
from ...ir.scalar import Scalar, walk
from ...ir.sizes import Size
from .nests import GroupedNest, Nest, ProductNest


def without_offsets(nest: Nest, alignment: int) -> tuple[Nest, dict[int, int]]:
    """The nest for buffers that start later, and by how many bytes each does: a multiple of `alignment`."""
    product = nest.product if isinstance(nest, ProductNest) else None
    if (product and product.loads) or isinstance(nest, GroupedNest):
        return nest, {}
    scalars = walk(nest.roots)
    accesses: dict[int, list[Scalar]] = defaultdict(list)
    for each in scalars:
        if each.op in ("load", "store"):
            accesses[each.detail].append(each)
    if product:  # whether its panels are padded is told by where they end
        for each in walk([product.factors[1]]):
            if each.op == "load":
                accesses.pop(each.detail, None)
    offsets = {buffer: offset for buffer, found in accesses.items() if (offset := _offset(found, alignment))}
    if not offsets:
        return nest, {}
    new: dict[Scalar, Scalar] = {}
    for old in scalars:
        index = old.index.substitute({}, new)
        if old.op in ("load", "store"):
            index -= offsets.get(old.detail, 0) // old.dtype.itemsize
        args = [new[arg] for arg in old.args]
        new[old] = scalar.make(old.op, old.dtype, *args, index=index, detail=old.detail, over=old.over)
    return nest.with_roots([new[each] for each in nest.roots]), offsets


def _offset(accesses: list[Scalar], alignment: int) -> int:
    """Up to the first element that is accessed. Under a mask, that need not be in the buffer."""
    if any(isinstance(each.index.low, Size) or (each.op == "load" and each.args) for each in accesses):
        return 0
    offset = max(0, min(each.index.low * each.dtype.itemsize for each in accesses))
    return offset - offset % max(alignment, *(each.dtype.itemsize for each in accesses))
