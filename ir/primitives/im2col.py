"""Convolution in NumPy: the windows are copied into a matrix, a block at a time, and BLAS multiplies that.

One side of the matrix is long. Usually it is the images and positions, and a block gives a part of the result. In a
gradient for the weights it is the channels and the window, and a block gives a term of the whole result.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..types import DType, Shape, computed_as
from .movement import Padding
from .reduction import windows

BLOCK = 1 << 18  # elements of the matrix, which then stay in a cache until they are multiplied
FEWEST_COLUMNS = 512  # in a block, or BLAS would spend its time on packing many filters again


def convolve(
    x: np.ndarray, w: np.ndarray, *, strides: Shape, padding: Padding, dilations: Shape, groups: int, **_: int
) -> np.ndarray:
    dtype, rank, filters, window = computed_as(x.dtype), len(strides), len(w) // groups, w.shape[2:]
    axes = zip(x.shape[2:], padding, window, strides, dilations, strict=True)
    counts = [(size + sum(pair) - (taps - 1) * gap - 1) // stride + 1 for size, pair, taps, stride, gap in axes]
    result = np.zeros((len(x), len(w), *counts), x.dtype)
    if not result.size or not w.size:
        return result

    # The axes of `view`, and the two sides of the matrix that they make.
    sizes = (len(x), groups, w.shape[1], *counts, *window)
    places, depth = [0, *range(3, 3 + rank)], [2, *range(3 + rank, 3 + 2 * rank)]
    is_deep = math.prod(window) > math.prod(counts) and w.size > result.size
    short, long = (places, depth) if is_deep else (depth, places)
    # Copying is fast in long runs. Where an image's rows are short, the channels of a few pixels are a longer run.
    is_turned = sizes[short[0]] * sizes[short[-1]] > 2 * sizes[long[-1]] and sizes[short[-1]] > 1
    is_turned = is_turned and math.prod(sizes[axis] for axis in long) > filters
    view = windows(_padded(x, padding, int(not is_deep) if is_turned else -1), window, strides, dilations)
    short = [*short[1:], short[0]] if is_turned else short
    matrices = _matrices(view.reshape(sizes), short, long, is_turned, min(filters, FEWEST_COLUMNS), dtype)

    # Both as [group, filter, *axes of one side].
    weights = w.reshape(groups, filters, *w.shape[1:])
    target = np.moveaxis(result.reshape(len(x), groups, filters, *counts), 0, 2)
    if is_deep:
        total = sum(_flat(weights[:, :, *block], 2, dtype) @ matrix.swapaxes(1, 2) for block, matrix in matrices)
        target = np.moveaxis(target, 2, -1) if is_turned else target
        target[...] = np.reshape(total, target.shape)
    else:
        weights = _flat(np.moveaxis(weights, 2, -1) if is_turned else weights, 2, dtype)
        for block, matrix in matrices:
            part = target[:, :, *block]
            part[...] = (weights @ matrix).reshape(part.shape)
    return result


def _padded(x: np.ndarray, padding: Padding, innermost: int) -> np.ndarray:
    """A copy has that axis innermost in memory."""
    if innermost == -1 and not any(map(any, padding)) and x.strides[-1] == x.itemsize:
        return x
    shape = [*x.shape[:2], *(size + sum(pair) for size, pair in zip(x.shape[2:], padding, strict=True))]
    shape.append(shape.pop(innermost))
    padded = np.moveaxis(np.zeros(shape, x.dtype), -1, innermost)
    padded[:, :, *(slice(before, before + size) for size, (before, _) in zip(x.shape[2:], padding, strict=True))] = x
    return padded


def _flat(x: np.ndarray, kept: int, dtype: DType) -> np.ndarray:
    """The axes after the first `kept` become one."""
    return np.ascontiguousarray(x, dtype).reshape(*x.shape[:kept], -1)


def _matrices(
    view: np.ndarray, short: Sequence[int], long: Sequence[int], is_turned: bool, fewest: int, dtype: DType
) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
    """Each block of the long axes, with its [group, short side, long side]. Turned, that lies transposed in memory."""
    height = math.prod(view.shape[axis] for axis in short)
    for block in _blocks([view.shape[axis] for axis in long], max(BLOCK // (view.shape[1] * height), fewest)):
        if is_turned:
            part = view.transpose(1, *long, *short)[:, *block]
            yield block, _flat(part, 1, dtype).reshape(len(part), -1, height).swapaxes(1, 2)
        else:
            part = view.transpose(1, *short, *long)[:, *[slice(None)] * len(short), *block]
            yield block, _flat(part, 1, dtype).reshape(len(part), height, -1)


def _blocks(shape: Sequence[int], most: int) -> Iterator[tuple[Any, ...]]:
    """Keys that cut an array of this shape into parts of at most that many elements."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield *outer, slice(start, start + step)
