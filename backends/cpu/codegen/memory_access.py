"""Loads and stores of vectors, and hints to the caches. Each touches exactly the elements that it names."""

from itertools import zip_longest
from typing import Any

import numpy as np
from llvmlite import ir

from ....ir.types import I64, DType
from ...llvm.intrinsics import within
from ...llvm.pointers import Buffer, stored_as
from ...llvm.statements import counted_loop, global_constant
from ...llvm.vectors import INT32, INT64, Lanes, align, builder, call, element_type, mangled, resize, shuffle
from ..target import CACHE_LINE

AVX_BYTES = 32


def _addresses(buffer: Buffer, offsets: Lanes) -> Any:
    addresses = resize(address_of(buffer, offsets).value, offsets.count)
    return builder().inttoptr(addresses, ir.VectorType(buffer.pointer.type, offsets.count))


def buffer_at(dtype: DType, address: Lanes) -> Buffer:
    return Buffer(builder().inttoptr(address.first(), element_type(stored_as(dtype)).as_pointer()), dtype)


def advance(buffer: Buffer, offset: Lanes) -> Buffer:
    return Buffer(builder().gep(buffer.pointer, [offset.first()]), buffer.dtype)


def address_of(buffer: Buffer, offsets: Lanes) -> Lanes:
    return Lanes.of_scalar(builder().ptrtoint(buffer.pointer, INT64), I64) + offsets * buffer.dtype.itemsize


def prefetch(address: Lanes, level: int = 2) -> None:
    """Into that level of the cache. Any address will do: it never faults."""
    pointer = builder().inttoptr(address.first(), ir.IntType(8).as_pointer())
    call("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(4 - level), INT32(1))  # data, to read


def fetch(buffer: Buffer, offset: Lanes, count: int) -> None:
    for line in range(0, count * buffer.dtype.itemsize, CACHE_LINE):
        prefetch(address_of(buffer, offset) + line, level=1)


def list_lines(lines: Buffer, place: Lanes, count: int, buffer: Buffer, offset: Lanes) -> None:
    """The addresses of that many cache lines from an element onward, the last one first."""
    last = address_of(buffer, offset) + (count - 1) * CACHE_LINE
    store(lines, place, count, last - Lanes.lane_numbers(I64, count) * CACHE_LINE)


def load(buffer: Buffer, offset: Lanes, count: int) -> Lanes:
    return buffer.unpack(builder().load(buffer.address(offset.first(), count), align=1), count)


def _strided(buffer: Buffer, offset: Lanes, count: int, stride: int) -> tuple[Any, int, list[int]]:
    """The address and the length of the run that holds every `stride`th element, and each lane's place in it."""
    reach = abs(stride) * (count - 1) + 1
    address = buffer.address((offset if stride > 0 else offset - (reach - 1)).first(), reach)
    return address, reach, list(range(0, reach, abs(stride)))[:: 1 if stride > 0 else -1]


def load_where(buffer: Buffer, offset: Lanes, count: int, stride: int, mask: Lanes) -> Lanes:
    """Every `stride`th element, from one wide load. Lanes that the mask leaves out are zero."""
    address, reach, picks = _strided(buffer, offset, count, stride)
    if mask.count > 1:
        return buffer.unpack(shuffle(_masked_load(address, _spread(mask, picks, reach)), picks), count)
    source = builder().select(mask.first(), address, _zeros(address.type.pointee))  # which costs less than a branch
    return buffer.unpack(shuffle(builder().load(source, align=1), picks), count)


def load_where_by_avx(buffer: Buffer, offset: Lanes, count: int, stride: int, mask: Lanes) -> Lanes:
    """`load_where`, a register at a time. AVX's mask is a register too, and the sign of each lane counts.

    LLVM 22 loads the whole register if its code generator proves that no lane is wanted. So a mask that is not a
    constant goes through a fence, which costs no instruction and hides what it holds.
    """
    if mask.count == 1:
        return load_where(buffer, offset, count, stride, mask)
    address, reach, picks = _strided(buffer, offset, count, stride)
    size, parts = buffer.dtype.itemsize, []
    signs, width = mask.apply("sext", np.dtype(f"i{size}")), AVX_BYTES // size
    registers = builder().bitcast(address, ir.VectorType(address.type.pointee.element, width).as_pointer())
    for number, start in enumerate(range(0, reach, width)):
        part = Lanes(_spread(signs, [pick - start for pick in picks], width), signs.dtype, width)
        hidden = part.view(np.dtype(f"f{size}")).intrinsic("arithmetic.fence").bits()
        is_constant = call(f"llvm.is.constant.{mangled(part.value.type)}", ir.IntType(1), part.value)
        wanted = part.like(builder().select(is_constant, part.value, hidden.value)) < 0
        parts.append(_masked_load(builder().gep(registers, [INT64(number)]), wanted.value))
    while len(parts) > 1:
        parts = [shuffle(low, range(2 * low.type.count), high) for low, high in zip_longest(parts[::2], parts[1::2])]
    return buffer.unpack(shuffle(parts[0], picks), count)


def _spread(mask: Lanes, places: list[int], width: int) -> Any:
    """A vector with each lane of the mask at its place, and zero between them."""
    return shuffle(mask.value, [places.index(i) if i in places else mask.value.type.count for i in range(width)])


def _masked_load(address: Any, mask: Any) -> Any:
    vector = address.type.pointee
    return call(f"llvm.masked.load.{mangled(vector)}.p0", vector, address, INT32(1), mask, vector(None))


def _zeros(vector: Any) -> Any:
    module, name = builder().module, f"zeros.{mangled(vector)}"
    return module.globals.get(name) or global_constant(name, vector(None))


def turn(
    tile: Buffer, source: Buffer, stride: Lanes, start: Lanes, size: Lanes, height: int, width: int, lanes: int
) -> None:
    """tile[y, x] = source[x * stride + y], where 0 <= start + x < size, or else 0. It fetches the next tile too."""
    squares = width // lanes
    with counted_loop(INT64(height // lanes * squares)) as loop:
        number = Lanes.of_scalar(loop.index, I64)
        x, y = number % squares * lanes, number / squares * lanes
        wanted = [within(start + x + n, size) for n in range(lanes)]
        rows = [load_where(source, (x + n) * stride + y, lanes, 1, wanted[n]) for n in range(lanes)]
        for n in range(lanes):
            prefetch(address_of(source, (x + n + width) * stride + y))
        for n, row in enumerate(transposed(rows)):
            store(tile, (y + n) * width + x, lanes, row)


def transposed(rows: list[Lanes]) -> list[Lanes]:
    """Of a square whose side is a power of two."""
    lanes, half = len(rows), len(rows) // 2
    zipped = [[start + n // 2 + n % 2 * lanes for n in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            a.like(shuffle(a.value, picks, b.value))
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for picks in zipped
        ]
    return rows


def gather(buffer: Buffer, offsets: Lanes, mask: Lanes) -> Lanes:
    offsets, mask = align(offsets, mask)
    count = offsets.count
    vector = ir.VectorType(element_type(stored_as(buffer.dtype)), count)
    args = _addresses(buffer, offsets), INT32(buffer.dtype.itemsize), resize(mask.value, count), vector(None)
    return buffer.unpack(call(f"llvm.masked.gather.{mangled(vector)}.v{count}p0", vector, *args), count)


def store(buffer: Buffer, offset: Lanes, count: int, value: Lanes) -> None:
    builder().store(buffer.pack(value, count), buffer.address(offset.first(), count), align=1)


def store_every(buffer: Buffer, offset: Lanes, count: int, stride: int, value: Lanes) -> None:
    """To every `stride`th element, with one wide store."""
    address, reach, places = _strided(buffer, offset, count, stride)
    lanes = {place: lane for lane, place in enumerate(places)}
    wide = shuffle(buffer.pack(value, count), [lanes.get(place, 0) for place in range(reach)])
    mask = ir.VectorType(ir.IntType(1), reach)([int(place in lanes) for place in range(reach)])
    call(f"llvm.masked.store.{mangled(wide.type)}.p0", ir.VoidType(), wide, address, INT32(1), mask)


def stream(buffer: Buffer, offset: Lanes, count: int, value: Lanes) -> None:
    """A store of whole lines that does not read them first. Other threads may see it late, until a `fence`."""
    vector, address = buffer.pack(value, count), buffer.address(offset.first(), count)
    with builder().if_else((address_of(buffer, offset) & (CACHE_LINE - 1)).equals(0).first(), likely=True) as branches:
        for branch, alignment in zip(branches, (CACHE_LINE, 1), strict=True):
            with branch:
                written = builder().store(vector, address, align=alignment)
                if alignment > 1:
                    written.set_metadata("nontemporal", builder().module.add_metadata([INT32(1)]))


def fence() -> None:
    builder().fence("seq_cst")


def scatter(buffer: Buffer, offsets: Lanes, value: Lanes) -> None:
    count = offsets.count
    vector, every = buffer.pack(value, count), ir.VectorType(ir.IntType(1), count)([1] * count)
    args = vector, _addresses(buffer, offsets), INT32(buffer.dtype.itemsize), every
    call(f"llvm.masked.scatter.{mangled(vector.type)}.v{count}p0", ir.VoidType(), *args)


_HINTS = fence, fetch, list_lines
_LOADS = load, load_where, load_where_by_avx, gather, turn
ACCESSES = *_LOADS, store, store_every, stream, scatter, advance, address_of, *_HINTS
