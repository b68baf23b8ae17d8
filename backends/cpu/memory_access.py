"""Loads and stores of vectors. Each touches exactly the elements that it names."""

from typing import Any

from llvmlite import ir

from ...ir.types import I64
from ..lanes import (
    INT32,
    INT64,
    Lanes,
    align,
    builder,
    call,
    element_type,
    mangled,
    resize,
    shuffle,
    unless,
    vector_type,
)
from ..pointers import Buffer, stored_as


def _addresses(buffer: Buffer, offsets: Lanes) -> Any:
    start = Lanes.of_scalar(builder().ptrtoint(buffer.pointer, INT64), I64)
    addresses = resize((start + offsets * buffer.dtype.itemsize).value, offsets.count)
    return builder().inttoptr(addresses, ir.VectorType(buffer.pointer.type, offsets.count))


def load(buffer: Buffer, offset: Lanes, count: int) -> Lanes:
    return buffer.unpack(builder().load(buffer.address(offset.first(), count), align=1), count)


def load_where(buffer: Buffer, offset: Lanes, count: int, stride: int, mask: Lanes) -> Lanes:
    """Every `stride`th element, from one wide load. Lanes that the mask leaves out are zero."""
    reach = abs(stride) * (count - 1) + 1
    picks = list(range(0, reach, abs(stride)))[:: 1 if stride > 0 else -1]
    address = buffer.address((offset if stride > 0 else offset - (reach - 1)).first(), reach)
    vector = address.type.pointee
    if mask.count > 1:
        gap = mask.value.type.count
        wide_mask = shuffle(mask.value, [picks.index(i) if i in picks else gap for i in range(reach)])
        wide = call(f"llvm.masked.load.{mangled(vector)}.p0", vector, address, INT32(1), wide_mask, vector(None))
        return buffer.unpack(shuffle(wide, picks), count)
    return unless(
        (~mask).first(),
        lambda: buffer.unpack(shuffle(builder().load(address, align=1), picks), count),
        lambda: Lanes(vector_type(buffer.dtype, count)(None), buffer.dtype, count),
    )


def gather(buffer: Buffer, offsets: Lanes, mask: Lanes) -> Lanes:
    offsets, mask = align(offsets, mask)
    count = offsets.count
    vector = ir.VectorType(element_type(stored_as(buffer.dtype)), count)
    args = _addresses(buffer, offsets), INT32(buffer.dtype.itemsize), resize(mask.value, count), vector(None)
    return buffer.unpack(call(f"llvm.masked.gather.{mangled(vector)}.v{count}p0", vector, *args), count)


def store(buffer: Buffer, offset: Lanes, count: int, value: Lanes) -> None:
    builder().store(buffer.pack(value, count), buffer.address(offset.first(), count), align=1)


def scatter(buffer: Buffer, offsets: Lanes, value: Lanes) -> None:
    count = offsets.count
    vector, every = buffer.pack(value, count), ir.VectorType(ir.IntType(1), count)([1] * count)
    args = vector, _addresses(buffer, offsets), INT32(buffer.dtype.itemsize), every
    call(f"llvm.masked.scatter.{mangled(vector.type)}.v{count}p0", ir.VoidType(), *args)
