"""The two transforms of `winograd`, as intrinsics. The third, of the weights, is in `passes/lowering/packing.py`."""

from collections.abc import Callable, Sequence
from typing import Any

from ....ir.types import BOOL, I64
from ...llvm.conversions import convert
from ...llvm.intrinsics import within
from ...llvm.pointers import Buffer
from ...llvm.statements import counted_loop
from ...llvm.vectors import Lanes
from ..codegen.memory_access import gather, load, load_where, store


def _on_both_axes(transform: Callable[..., Sequence[Lanes]], square: Sequence[Lanes]) -> list[Lanes]:
    """For 4x4 values, row by row."""
    rows = [transform(*square[start : start + 4]) for start in range(0, 16, 4)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def transform_patch(
    patch: Buffer,
    part: int,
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
    rows, columns = ([within(at + n, size) for n in range(4)] for at, size in [(top, height), (left, width)])
    pixels = [(down * y + across * x, rows[y] & columns[x]) for y in range(4) for x in range(4)]
    with counted_loop(Lanes.constant(-(-channels // lanes), I64).first()) as loop:
        channel = (Lanes.of_scalar(loop.index, I64) * lanes).intrinsic("smin", channels - lanes)  # the last overlaps
        values = [
            load_where(image, offset + channel, lanes, 1, inside)
            if is_contiguous
            else gather(image, offset + (channel + Lanes.lane_numbers(I64, lanes)) * stride, inside)
            for offset, inside in pixels
        ]
        for position, value in enumerate(_on_both_axes(lambda a, b, c, d: (a - c, b + c, c - b, b - d), values)):
            store(patch, channel + position * part, lanes, value)


def transform_sums(corners: Buffer, sums: Buffer, part: int, width: int, lanes: int) -> Any:
    """Writes the 2x2 results, each `width` wide. 1 if all of them are finite, or else 0."""
    zeros = []
    for column in (Lanes.constant(start, I64) for start in range(0, width, lanes)):
        values = [load(sums, column + position * part, lanes) for position in range(16)]
        results = _on_both_axes(lambda a, b, c, d: (a + b + c, b - c - d), values)
        for corner, value in enumerate(results):
            store(corners, column + corner * width, lanes, value)
        zeros.append(sum(results[1:], results[0]) * 0)
    return convert(~Lanes.of_scalar(sum(zeros[1:], zeros[0]).is_nan().any(), BOOL), I64).first()
