"""The vocabulary of CPU kernels: the shared one, with memory, faults and faster forms."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from ....ir.types import ALL, I32, I64, U64, DType
from ...codegen.writer import type_name
from ...llvm import math as elementary
from ...llvm.conversions import convert
from ...llvm.intrinsics import COMBINERS, INTRINSICS
from ...llvm.pointers import Buffer, stored_as
from ...llvm.statements import counted_loop, stack_slot
from ...llvm.toolchain import vocabulary
from ...llvm.vectors import INT64, Lanes, align, builder, call, element_type
from ..attention.routines import ROUTINES
from ..gemm.microkernel import register_tile
from ..gemm.quantized_microkernel import quantized_tile
from ..gemm.sliding_tile import sliding_tile
from ..gemm.winograd_transforms import TRANSFORMS
from .memory_access import ACCESSES, buffer_at, load, store, transposed
from .sorting_networks import NETWORKS


def _run_within(start: Lanes, count: int, size: Lanes) -> Lanes:
    """`within` for consecutive indices, which needs only narrow lanes."""
    lanes = Lanes.lane_numbers(I32, count)
    low, high = (convert(edge.intrinsic("smax", 0).intrinsic("smin", count), I32) for edge in (-start, size - start))
    return (lanes >= low) & (lanes < high)


def _checked(fault: Buffer, position: Lanes, size: Lanes, index: Lanes) -> Lanes:
    """Record the first position that is out of range, as (1, index, size). The executor stops after this kernel."""
    position, size, index = align(position, size, index)
    bad = position.view(U64) >= size.view(U64)
    with builder().if_then(bad.any(), likely=False):
        words = [Lanes.constant(word, I64) for word in range(3)]
        with builder().if_then(load(fault, words[0], 1).equals(0).first()):
            bits = bad.as_integer()
            lane = call(f"llvm.cttz.{bits.type.intrinsic_name}", bits.type, bits, ir.IntType(1)(0))
            found = [Lanes.of_scalar(builder().extract_element(each.value, lane), I64) for each in (index, size)]
            for word, value in zip(words, [words[1], *found], strict=True):
                store(fault, word, 1, value)
    return position


def _scan(op: str, tile: Buffer, totals: Buffer, squares: Lanes, side: int, pitch: int) -> Any:
    """Goes on along each of the tile's rows from its total so far."""
    zero = Lanes.constant(0, I64)
    with counted_loop(squares.first()) as loop:
        places = [Lanes.of_scalar(loop.index, I64) * side + row * pitch for row in range(side)]
        columns = transposed([load(tile, place, side) for place in places])
        _, *columns = itertools.accumulate(columns, COMBINERS[op], initial=load(totals, zero, side))
        store(totals, zero, side, columns[-1])
        for place, row in zip(places, transposed(columns), strict=True):
            store(tile, place, side, row)
    return INT64(0)


def _argument(dtype: DType, args: Lanes, number: int) -> Buffer:
    return buffer_at(dtype, load(buffer_at(I64, args), Lanes.constant(number, I64), 1))


def _scratch(dtype: DType, size: int) -> Buffer:
    pointer = stack_slot(element_type(stored_as(dtype)), size)
    pointer.align = 64
    return Buffer(pointer, dtype)


def routine(symbol: str, *arguments: Buffer | Lanes) -> Any:
    """Calls a function of another object file."""
    words = [builder().ptrtoint(x.pointer, INT64) if isinstance(x, Buffer) else x.first() for x in arguments]
    return call(symbol, INT64, *words)


_OWN: dict[str, Callable[..., Any]] = {
    "whole_power": elementary.whole_power,
    "exp_by_scaling": lambda x: elementary.exp(x, scales=True),
    "run_within": _run_within,
    "checked": _checked,
    "smaller": lambda a, b: a.intrinsic("smin", b).first(),
    "larger": lambda a, b: a.intrinsic("smax", b).first(),
    **{f"scan_{op}": partial(_scan, op) for op in COMBINERS},
    "any_lane": Lanes.any,
    **{function.__name__: function for function in (*NETWORKS, sliding_tile)},
    **{function.__name__: function for function in (*ACCESSES, register_tile, quantized_tile)},
    **TRANSFORMS,
    **ROUTINES,
    **{f"{type_name(dtype)}_buffer": partial(_argument, dtype) for dtype in ALL},
    **{f"{type_name(dtype)}_at": partial(buffer_at, dtype) for dtype in ALL},
    **{f"{type_name(dtype)}_scratch": partial(_scratch, dtype) for dtype in ALL},
}
VOCABULARY = vocabulary(INTRINSICS | _OWN)
