"""The vocabulary of CUDA kernels: the shared one, with memory, and the ways in which threads meet."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir

from ....ir.types import ALL, F32, I32, I64, U32, U64, DType
from ...codegen.writer import type_name
from ...llvm.conversions import convert
from ...llvm.intrinsics import COMBINERS, INTRINSICS
from ...llvm.math import from_libm
from ...llvm.pointers import Buffer, stored_as
from ...llvm.toolchain import vocabulary
from ...llvm.vectors import INT32, INT64, Lanes, align, builder, call, element_type, fma, select, shuffle, vector_type
from ..runtime.device import WIDEST_ACCESS
from .power import power, whole_power
from .thread_writer import WARP

GLOBAL, SHARED = 1, 3  # NVVM's address spaces
BUTTERFLY = 3  # a mode of NVVM's shuffle
SWALLOWS_SUBNORMALS = 2.0**-100  # added to a subnormal number, this much or more gives itself

Combine = Callable[[Lanes, Lanes], Lanes]


def _register(name: str) -> Any:
    return builder().zext(call(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32), INT64)


def _narrow(instruction: str, x: Lanes, by: int) -> Any:
    return builder().zext(getattr(builder(), instruction)(builder().trunc(x.first(), INT32), INT32(by)), INT64)


def _from_bits(dtype: DType, bits: Lanes) -> Lanes:
    return convert(convert(bits, np.dtype(f"u{dtype.itemsize}")).view(stored_as(dtype)), dtype)


def _part(x: Lanes, start: int, count: int) -> Lanes:
    return Lanes(shuffle(x.value, range(start, start + count)), x.dtype, count)


def join(a: Lanes, b: Lanes) -> Lanes:
    return Lanes(shuffle(a.value, range(2 * a.count), b.value), a.dtype, 2 * a.count)


def _each_lane(function: Callable[..., Lanes], *vectors: Lanes) -> Lanes:
    parts = [function(*(_part(x, lane, 1) for x in vectors)) for lane in range(vectors[0].count)]
    while len(parts) > 1:
        parts = list(map(join, parts[::2], parts[1::2]))
    return parts[0]


def head(x: Lanes, count: int) -> Lanes:
    return _part(x, 0, count)


def shift_down(x: Lanes, count: int) -> Lanes:
    return _part(x, count, x.count)


def add_outer_product(sums: Lanes, a: Lanes, b: Lanes) -> Lanes:
    pairs = [divmod(lane, b.count) for lane in range(sums.count)]
    rows, columns = (sums.like(shuffle(x.value, [pair[side] for pair in pairs])) for side, x in enumerate((a, b)))
    return fma(rows, columns, sums)


def add_dot_products(sums: Lanes, a: Lanes, b: Lanes, depth: int) -> Lanes:
    """Of each row of `a` with each row of `b`, where a row has `depth` lanes."""
    for step in range(depth):
        columns = (Lanes(shuffle(x.value, range(step, x.count, depth)), x.dtype, x.count // depth) for x in (a, b))
        sums = add_outer_product(sums, *columns)
    return sums


def scale_rows(sums: Lanes, scales: Lanes) -> Lanes:
    return sums * sums.like(shuffle(scales.value, [lane * scales.count // sums.count for lane in range(sums.count)]))


def _element(buffer: Buffer, offset: Lanes) -> Any:
    return builder().gep(buffer.pointer, [offset.first()])


def _as_words(buffer: Buffer, offset: Lanes, count: int) -> tuple[Any, DType, int]:
    """The address, and the dtype and number of the words there. NVVM fails on some vectors of narrow elements."""
    size = count * buffer.dtype.itemsize
    word = stored_as(buffer.dtype) if buffer.dtype.itemsize >= 4 else np.dtype(f"u{min(size, 4)}")
    kind = vector_type(word, words := size // word.itemsize).as_pointer(buffer.pointer.type.addrspace)
    return builder().bitcast(_element(buffer, offset), kind), word, words


def load(buffer: Buffer, offset: Lanes, count: int) -> Lanes:
    """The offset must be a multiple of the count."""
    address, word, words = _as_words(buffer, offset, count)
    x = Lanes(builder().load(address, align=min(WIDEST_ACCESS, words * word.itemsize)), word, words)
    if (packed := count // words) > 1:
        x = Lanes(shuffle(x.value, [lane // packed for lane in range(count)]), word, count)
        shifts = Lanes.lane_numbers(word, count) % packed * (8 * buffer.dtype.itemsize)
        x = convert(x >> shifts, np.dtype(f"u{buffer.dtype.itemsize}"))
    return buffer.unpack(x.value, count)


def load_where(buffer: Buffer, offset: Lanes, count: int, mask: Lanes) -> Lanes:
    """Reads the buffer's start where the mask is false. A branch would keep loads from being issued together."""
    return select(mask, load(buffer, select(mask, offset, 0), count), 0)


def gather(buffer: Buffer, offsets: Lanes, mask: Lanes) -> Lanes:
    return _each_lane(lambda offset, wanted: load_where(buffer, offset, 1, wanted), *align(offsets, mask))


def store(buffer: Buffer, offset: Lanes, count: int, value: Lanes) -> None:
    address, word, words = _as_words(buffer, offset, count)
    vector = buffer.pack(value, count)
    if (packed := count // words) > 1:
        narrow, bits = np.dtype(f"u{buffer.dtype.itemsize}"), 8 * buffer.dtype.itemsize
        parts = [convert(Lanes(shuffle(vector, range(n, count, packed)), narrow, words), word) for n in range(packed)]
        vector = reduce(Lanes.__or__, [part << n * bits for n, part in enumerate(parts)]).value
    builder().store(vector, address, align=min(WIDEST_ACCESS, words * word.itemsize))


def store_where(buffer: Buffer, offset: Lanes, count: int, value: Lanes, mask: Lanes) -> None:
    with builder().if_then(mask.first()):
        store(buffer, offset, count, value)


def scatter(buffer: Buffer, offsets: Lanes, value: Lanes, mask: Lanes) -> None:
    vectors = align(offsets, value, mask)
    for lane in range(vectors[0].count):
        offset, element, wanted = (_part(each, lane, 1) for each in vectors)
        store_where(buffer, offset, 1, element, wanted)


def _shared(dtype: DType, start: Lanes) -> Buffer:
    """The launch says how large the block's shared memory is."""
    module = builder().module
    memory: Any = module.globals.get("shared")
    if memory is None:
        memory = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), 0), "shared", SHARED)
        memory.align = WIDEST_ACCESS  # pyright: ignore[reportAttributeAccessIssue]
    address = builder().gep(memory, [INT64(0), start.first()])
    return Buffer(builder().bitcast(address, element_type(stored_as(dtype)).as_pointer(SHARED)), dtype)


def barrier() -> None:
    call("llvm.nvvm.barrier0", ir.VoidType())


def _exchange(x: Lanes, distance: int) -> Lanes:
    """`x` of the thread whose number differs from this one's in the bit `distance`. A shuffle moves 32 bits."""

    def word(bits: Lanes) -> Lanes:
        args = INT32(-1), INT32(BUTTERFLY), bits.first(), INT32(distance), INT32(WARP - 1)
        pair = call("llvm.nvvm.shfl.sync.i32", ir.LiteralStructType([INT32, ir.IntType(1)]), *args)
        return Lanes.of_scalar(builder().extract_value(pair, 0), I32)

    if x.dtype.itemsize < 4:
        return convert(_each_lane(word, convert(x, I32)), x.dtype)
    if x.dtype.itemsize == 4:
        return _each_lane(word, x.bits()).view(x.dtype)
    low, high = (convert(_each_lane(word, convert(x.bits() >> shift, I32)).view(U32), U64) for shift in (0, 32))
    return (low | high << 32).view(x.dtype)


def _warp_fold(combine: Combine, x: Lanes, width: int, span: int) -> Lanes:
    """Combine `x` over threads that are `width` apart, within aligned runs of `span`."""
    while width < span:
        x, width = combine(x, _exchange(x, width)), 2 * width
    return x


def _block_fold(combine: Combine, x: Lanes, width: int, warps: int) -> Lanes:
    """Combine `x` over aligned runs of warps. Only the first `width` threads of a warp differ."""
    memory, thread = _shared(x.dtype, Lanes.constant(0, I64)), Lanes.of_scalar(_register("tid"), U64)
    warp, column = thread / WARP, thread % width
    store_where(memory, (warp * width + column) * x.count, x.count, x, thread % WARP < width)
    barrier()
    first = warp / warps * warps
    result = reduce(combine, [load(memory, ((first + n) * width + column) * x.count, x.count) for n in range(warps)])
    barrier()  # before the next reduction uses the same memory
    return result


def atomic_maximum(buffer: Buffer, offset: Lanes, value: Lanes) -> None:
    operation = "max" if value.dtype.kind == "i" else "umax"
    builder().atomic_rmw(operation, _element(buffer, offset), value.first(), "monotonic")


def atomic_add(buffer: Buffer, offset: Lanes, value: Lanes) -> None:
    address, number = _element(buffer, offset), value.first()

    def natively() -> None:
        kind = number.type.intrinsic_name
        call(f"llvm.nvvm.atomic.load.add.{kind}.p{GLOBAL}{kind}", number.type, address, number)

    if value.dtype.kind != "f":
        builder().atomic_rmw("add", address, number, "monotonic")
    elif value.dtype != F32:
        natively()
    else:  # the instruction takes subnormal numbers for zero, which only a tiny update could show
        with builder().if_else((abs(value) < SWALLOWS_SUBNORMALS).first()) as (tiny, usual):
            with tiny:
                _add_by_swapping(builder().bitcast(address, INT32.as_pointer(GLOBAL)), value)
            with usual:
                natively()


def _add_by_swapping(word: Any, value: Lanes) -> None:
    before, loop, after = builder().block, builder().append_basic_block(), builder().append_basic_block()
    builder().branch(loop)
    builder().position_at_end(loop)
    guess = builder().phi(INT32)
    wanted = (Lanes.of_scalar(guess, I32).view(F32) + value).bits().first()
    outcome = builder().cmpxchg(word, guess, wanted, "monotonic")
    found = builder().extract_value(outcome, 0)
    guess.add_incoming(INT32(0), before)
    guess.add_incoming(found, loop)
    builder().cbranch(builder().icmp_unsigned("==", found, guess), after, loop)
    builder().position_at_end(after)


def checked(fault: Buffer, position: Lanes, size: Lanes, index: Lanes, place: Lanes) -> Lanes:
    """See `executor.FAULT_WORDS` for the record. Each of its words keeps the maximum, which is of the first place."""

    def check(position: Lanes, size: Lanes, index: Lanes, place: Lanes) -> Lanes:
        with builder().if_then((position.view(U64) >= size.view(U64)).first(), likely=False):
            rank = select(place < 2**32 - 1, ~place, 1).view(U64) << 32
            halves = [convert(convert(number >> shift, U32), U64) for number in (index, size) for shift in (0, 32)]
            for word, half in enumerate(halves):
                atomic_maximum(fault, Lanes.constant(word, I64), rank | half)
        return position

    return _each_lane(check, *align(position, size, index, place))


def _power(x: Lanes, y: Lanes) -> Lanes:
    return power(x, y) if x.dtype == F32 else _each_lane(INTRINSICS["power"], *align(x, y))


def _run_within(start: Lanes, count: int, size: Lanes) -> Lanes:
    return INTRINSICS["within"](INTRINSICS["ramp"](start, count, 1), size)


_ACCESSES = load, load_where, gather, store, store_where, scatter, atomic_add, atomic_maximum
_OWN: dict[str, Callable[..., Any]] = {
    "thread_number": partial(_register, "tid"),
    "block_number": partial(_register, "ctaid"),
    "div32": partial(_narrow, "udiv"),
    "mod32": partial(_narrow, "urem"),
    "power": _power,
    "run_within": _run_within,
    **{each.__name__: each for each in (*_ACCESSES, barrier, checked, whole_power)},
    **{each.__name__: each for each in (join, head, shift_down, add_outer_product, add_dot_products, scale_rows)},
    **{f"warp_{name}": partial(_warp_fold, combine) for name, combine in COMBINERS.items()},
    **{f"block_{name}": partial(_block_fold, combine) for name, combine in COMBINERS.items()},
    **{f"{type_name(dtype)}_shared": partial(_shared, dtype) for dtype in ALL},
    **{f"{type_name(dtype)}_from_bits": partial(_from_bits, dtype) for dtype in ALL},
    **{name: partial(from_libm, name) for name in ("sin", "cos")},
}
VOCABULARY = vocabulary(INTRINSICS | _OWN)
