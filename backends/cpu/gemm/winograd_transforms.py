"""The transforms of `winograd` and its gradient, as intrinsics. A pass writes that of the weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....ir.types import BOOL, I64
from ...llvm.conversions import convert
from ...llvm.intrinsics import within
from ...llvm.pointers import Buffer
from ...llvm.statements import counted_loop
from ...llvm.vectors import Lanes, builder
from ..codegen.memory_access import gather, load, load_where, store

Transform = Callable[..., Sequence[Lanes]]
"""Of one row or column."""


def _on_both_axes(transform: Transform, square: Sequence[Lanes], side: int) -> list[Lanes]:
    """For values that come row by row."""
    rows = [transform(*square[start : start + side]) for start in range(0, len(square), side)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _to_positions(
    transform: Transform,
    side: int,
    patch: Buffer,
    part: Lanes,
    image: Buffer,
    top: Lanes,
    height: Lanes,
    down: Lanes,
    left: Lanes,
    width: Lanes,
    across: Lanes,
    channels: int,
    stride: Lanes,
    lanes: int,
    is_contiguous: int,
) -> None:
    """`image` points at the pixel (top, left), which may be padding. `down`, `across` and `stride` are its strides."""
    rows, columns = ([within(at + n, size) for n in range(side)] for at, size in [(top, height), (left, width)])
    pixels = [(down * y + across * x, rows[y] & columns[x]) for y in range(side) for x in range(side)]

    def write(read: Callable[[Lanes, Lanes], Lanes]) -> None:
        with counted_loop(Lanes.constant(-(-channels // lanes), I64).first()) as loop:
            channel = (Lanes.of_scalar(loop.index, I64) * lanes).intrinsic("smin", channels - lanes)  # may overlap
            values = [read(offset + channel * stride, inside) for offset, inside in pixels]
            for position, value in enumerate(_on_both_axes(transform, values, side)):
                store(patch, channel + part * position, lanes, value)

    if not is_contiguous:
        write(lambda offset, inside: gather(image, offset + Lanes.lane_numbers(I64, lanes) * stride, inside))
        return
    with builder().if_else((pixels[0][1] & pixels[-1][1]).first()) as (within_the_image, at_its_border):
        with within_the_image:
            write(lambda offset, _: load(image, offset, lanes))
        with at_its_border:
            write(lambda offset, inside: load_where(image, offset, lanes, 1, inside))


def _from_positions(transform: Transform, results: Buffer, sums: Buffer, part: Lanes, width: int, lanes: int) -> Any:
    """Writes the results, each `width` wide. 1 if all of them are finite, or else 0."""
    zeros = []
    for column in (Lanes.constant(start, I64) for start in range(0, width, lanes)):
        values = _on_both_axes(transform, [load(sums, column + part * position, lanes) for position in range(16)], 4)
        for number, value in enumerate(values):
            store(results, column + number * width, lanes, value)
        zeros.append(sum(values[1:], values[0]) * 0)
    return convert(~Lanes.of_scalar(sum(zeros[1:], zeros[0]).is_nan().any(), BOOL), I64).first()


def _taps(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Sequence[Lanes]:
    return a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 - d


TRANSFORMS = {
    "transform_patch": partial(_to_positions, lambda a, b, c, d: (a - c, b + c, c - b, b - d), 4),
    "transform_sums": partial(_from_positions, lambda a, b, c, d: (a + b + c, b - c - d)),
    "transform_gradient": partial(_to_positions, lambda a, b: (a, a + b, a - b, b), 2),
    "transform_to_taps": partial(_from_positions, _taps),
}
