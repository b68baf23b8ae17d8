"""Chooses a product's tiles, and the parts of its sum, by an estimate of its time in cycles of an H100.

The figures are reasoned from that GPU's data sheet. None is measured.
"""

import math
from collections.abc import Iterable

from ...ir.types import computed_as
from ...passes.lowering.split_sums import ProductSize
from .target import BUSY_BLOCKS

EDGE = 16  # threads along each side of a block
SHAPES = ((128, 128), (128, 64), (64, 128), (64, 64), (32, 64), (64, 32), (16, 128), (128, 16), (32, 32))
LONG_SUM = 8192  # a longer sum of float32 is added up in blocks, which takes twice the registers
LARGE = 1 << 28  # multiply-adds, from which no multiprocessor is left without a block
LANES, BYTES = 128, 2000  # in a cycle: the multiply-adds of a multiprocessor, and the traffic of all
LATENCY, LAUNCH = 600, 8000  # cycles: of a load from memory, and of one more kernel
RESIDENT = 2  # blocks on a multiprocessor, which wait for their loads together


def slice_depth(size: ProductSize) -> int:
    """The steps of the sum that a tile holds at once."""
    return 8 if size.dtype.itemsize == 8 else 16


def tile_shape(size: ProductSize, is_long: bool) -> tuple[int, int]:
    most_sums = 32 if is_long or size.dtype.itemsize == 8 else 64  # of each thread
    fitting = (shape for shape in SHAPES if math.prod(shape) <= most_sums * EDGE**2)
    return min(fitting, key=lambda shape: _cost(size, shape))


def tile_parts(size: ProductSize, counts: Iterable[int]) -> int:
    """See `TileParts`."""

    def cost(count: int) -> tuple[bool, float]:
        part = size._replace(batch=size.batch * count, depth=-(-size.depth // count))
        is_idle, cycles = _cost(part, tile_shape(part, part.depth > LONG_SUM))
        partial = part.batch * size.rows * size.columns * computed_as(size.dtype).itemsize
        return is_idle, cycles if count == 1 else 1.1 * cycles + LAUNCH + 2 * partial / BYTES  # a small gain is unsure

    return min(counts, key=cost)


def _cost(size: ProductSize, shape: tuple[int, int]) -> tuple[bool, float]:
    """Returns whether a large product would leave a multiprocessor idle, and then the cycles."""
    (height, width), depth = shape, slice_depth(size)
    blocks = size.batch * -(-size.rows // height) * -(-size.columns // width)
    waves = -(-blocks // BUSY_BLOCKS)
    # At each step, a thread multiplies its part of the tile, and loads one row and one column of it.
    work = (height * width + 2 * EDGE * (height + width)) * depth / LANES
    cycles = (size.depth / depth + 2) * max(waves * work, -(-waves // RESIDENT) * LATENCY)
    return blocks < BUSY_BLOCKS and size.batch * size.rows * size.columns * size.depth >= LARGE, cycles
