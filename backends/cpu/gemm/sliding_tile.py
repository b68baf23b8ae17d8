"""The innermost loops of a convolution with small groups. Kernels call them as a routine."""

from typing import Any

from llvmlite import ir

from ....ir.types import I64
from ...llvm.pointers import Buffer
from ...llvm.statements import counted_loop, stack_slot
from ...llvm.vectors import INT64, Lanes, builder, call, fma, shuffle, vector_type
from ..codegen.memory_access import advance, load, store


def sliding_tile(
    sums: Buffer,
    sum_pitch: Lanes,
    pixels: Buffer,
    pixel_pitch: int,
    pixel_row: Lanes,
    weights: Buffer,
    channel_pitch: int,
    tiles: Lanes,
    rows: Lanes,
    outputs: int,
    taps: int,
    stride: int,
    dilation: int,
    groups: int,
    channels: int,
    filters: int,
    adds: int,
) -> Any:
    """For `tiles` times `outputs` results in a row, one vector of sums each, over a window of `rows` by `taps`.

    A vector has the `filters` of some `groups`, and a pixel has their `channels`. The weights go by row, channel and
    tap. A pixel is loaded once for all the results whose windows have it, and shuffled so that each lane meets only
    the channels of its own group. If it `adds`, the sums go on from what they hold.
    """
    lanes, zero = groups * filters, Lanes.constant(0, I64)
    nothing = Lanes(vector_type(sums.dtype, lanes)(None), sums.dtype, lanes)
    slots = [stack_slot(nothing.value.type) for _ in range(outputs)]
    meetings: dict[int, list[tuple[int, int]]] = {}  # for each pixel, its results and the taps that take it there
    for output in range(outputs):
        for tap in range(taps):
            meetings.setdefault(output * stride + tap * dilation, []).append((output, tap))

    def spread(pixel: Buffer, channel: int) -> Lanes:
        if groups == 1:
            return load(pixel, zero + channel, 1).splat(lanes)
        picks = [min(lane, lanes - 1) // filters * channels + channel for lane in range(nothing.value.type.count)]
        return nothing.like(shuffle(load(pixel, zero, pixel_pitch).value, picks))

    with counted_loop(tiles.first()) as tile:
        first = Lanes.of_scalar(tile.index, I64) * outputs
        places = [(first + output) * sum_pitch for output in range(outputs)]
        for slot, place in zip(slots, places, strict=True):
            builder().store((load(sums, place, lanes) if adds else nothing).value, slot)
        with counted_loop(rows.first()) as loop:
            row, totals = Lanes.of_scalar(loop.index, I64), [nothing.like(builder().load(slot)) for slot in slots]
            line = advance(pixels, row * pixel_row + first * (stride * pixel_pitch))
            for channel in range(channels):
                start = (row * channels + channel) * channel_pitch
                window = [load(weights, start + tap * lanes, lanes) for tap in range(taps)]
                for column, pairs in sorted(meetings.items()):
                    pixel = spread(advance(line, zero + column * pixel_pitch), channel)
                    for output, tap in pairs:
                        totals[output] = fma(pixel, window[tap], totals[output])
                        # This is no instruction. It keeps LLVM from loading many pixels first.
                        call("llvm.fake.use", ir.VoidType(), totals[output].value, var_arg=True)
            for slot, total in zip(slots, totals, strict=True):
                builder().store(total.value, slot)
        for slot, place in zip(slots, places, strict=True):
            store(sums, place, lanes, nothing.like(builder().load(slot)))
    return INT64(0)
