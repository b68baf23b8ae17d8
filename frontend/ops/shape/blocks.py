"""Operators that move blocks of space into the channels or the batch, and back."""

import itertools
import math
from typing import Any

from ....ir.errors import ArgumentError, ShapeError
from ...tensor import Tensor
from ..arguments import as_ints, need_rank, positive
from ..operator import Random, Sample, operator
from .shapes import reshape, transpose
from .slices import padded, take_slices

X = Random(2, 4, 6)


def _regrouped(x: Tensor, parts: Any, axes: Any, shape: Any) -> Tensor:
    if math.prod(parts) != x.size:
        raise ShapeError(f"cannot cut {x.ir_type} into whole blocks.")
    return reshape(transpose(reshape(x, parts), axes), shape)


def _block(x: Tensor, size: int) -> tuple[int, ...]:
    need_rank(x, 4)
    if size < 2:
        raise ArgumentError(f"needs a block_size of 2 or more, but got {size}.")
    return (*x.shape, size)


@operator("SpaceToDepth", Sample(Random(2, 3, 4, 6), block_size=2))
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    n, c, h, w, b = _block(x, block_size)
    return _regrouped(x, (n, c, h // b, b, w // b, b), (0, 3, 5, 1, 2, 4), (n, b * b * c, h // b, w // b))


@operator("DepthToSpace", Sample(Random(2, 8, 2, 3), block_size=2))
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    n, c, h, w, b = _block(x, block_size)
    return _regrouped(x, (n, b, b, c // b**2, h, w), (0, 3, 4, 1, 5, 2), (n, c // b**2, h * b, w * b))


def _blocks(x: Tensor, sizes: Any, margins: Any) -> tuple[list[int], list[tuple[int, ...]]]:
    """A block's size and a pair of margins for every axis after the batch. Those given are for the last axes."""
    pairs = [as_ints(pair, "margins") for pair in margins]
    blocks = [positive(size, "block size") for size in as_ints(sizes, "block sizes")]
    blocks *= len(pairs) if len(blocks) == 1 else 1
    if not len(blocks) == len(pairs) < x.ndim or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ShapeError(f"cannot use blocks of {sizes} with the margins {margins} on {x.ir_type}.")
    others = x.ndim - 1 - len(blocks)
    return [1] * others + blocks, [(0, 0)] * others + pairs


@operator("SpaceToBatchND SpaceToBatch space_to_batch_nd", Sample(X, block_size=3, paddings=[[1, 1], [0, 0]]))
def space_to_batch(input_x: Tensor, *, block_size: Any, paddings: Any) -> Tensor:
    blocks, pairs = _blocks(input_x, block_size, paddings)
    x, last = padded(input_x, [(0, 0), *pairs]), 2 * len(blocks) + 1
    counts = [size // block for size, block in zip(x.shape[1:], blocks, strict=True)]
    parts = x.shape[0], *itertools.chain(*zip(counts, blocks, strict=True))
    return _regrouped(x, parts, (*range(2, last, 2), 0, *range(1, last, 2)), (x.shape[0] * math.prod(blocks), *counts))


@operator("BatchToSpaceND BatchToSpace batch_to_space_nd", Sample(X, block_shape=[2], crops=[[1, 2]]))
def batch_to_space(input_x: Tensor, *, block_shape: Any, crops: Any) -> Tensor:
    (blocks, pairs), counts = _blocks(input_x, block_shape, crops), input_x.shape[1:]
    batch, rank = input_x.shape[0] // math.prod(blocks), len(blocks)
    axes = rank, *itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank)))
    sizes = [count * block for count, block in zip(counts, blocks, strict=True)]
    x = _regrouped(input_x, (*blocks, batch, *counts), axes, (batch, *sizes))
    return take_slices(x, [slice(before, -after or None) for before, after in [(0, 0), *pairs]])
