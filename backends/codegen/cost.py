"""How much a loop nest computes and moves, for profiles."""

from collections import Counter
from collections.abc import Sequence

from ...ir.graph import Value
from ...ir.index import trips
from ...ir.scalar import walk
from ...ir.sizes import minimum
from ...ir.types import FLOATS
from .nests import Nest, Patches, PatchPairs, ProductNest


def flops(nest: Nest) -> int:
    """Each operation on floats counts one, `exp` and the like included."""
    free = ("const", "load", "store", "cast", "select")
    counted = [each for each in walk(nest.stores) if each.dtype in FLOATS and each.op not in free]
    count = sum(trips(each.vars.union(each.over)) for each in counted)
    if isinstance(nest, ProductNest) and isinstance(nest.product.loads, Patches | PatchPairs):
        # Winograd takes 16 of every 36 multiply-adds. Its transforms are not counted.
        count -= 2 * trips(nest.product.total.args[0].vars) // 9 * 5
    return count


def traffic(nest: Nest, buffers: Sequence[Value]) -> int:
    """The bytes that it must read or write. An element that it reads again counts once."""
    touched: Counter[tuple[str, int]] = Counter()
    for each in walk(nest.stores):
        if each.op in ("load", "store"):
            touched[each.op, each.detail] += trips(each.vars) * each.dtype.itemsize
    return sum(minimum(size, buffers[number].type.nbytes) for (_, number), size in touched.items())
