"""Casts between dtypes, bit for bit as the `cast` primitive defines them.

`convert` handles float16 with integer arithmetic, which every CPU has.
"""

import numpy as np
from llvmlite import ir

from ...ir.types import BF16, BOOL, F16, F32, I32, I64, U16, U32, U64, DType
from .vectors import Lanes, builder, select, vector_type


def convert(x: Lanes, dtype: DType) -> Lanes:
    if x.dtype == dtype:
        return x
    if x.dtype == BF16:
        return convert((convert(x.view(U16), U32) << 16).view(F32), dtype)
    if dtype == BF16:
        return _to_bfloat(convert(x, F32))
    if x.dtype == F16:
        return convert(_from_half(x), dtype)
    if dtype == F16:
        return _to_half(x if x.dtype.kind == "f" else convert(x, F32))
    if dtype == BOOL:
        return x.compare("!=", 0)
    wider, signed = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize, x.dtype.kind == "i"
    if x.dtype.kind == "f":
        return x.apply("fpext" if wider else "fptrunc", dtype) if dtype.kind == "f" else _to_integer(x, dtype)
    if dtype.kind == "f":
        return x.apply("sitofp" if signed else "uitofp", dtype)
    return x.apply(("sext" if signed else "zext") if wider else "trunc", dtype)


def convert_half_natively(x: Lanes) -> Lanes:
    """float16 to float32 or back. Without instructions for it, LLVM would call a library that may be absent."""
    halves = ir.VectorType(ir.HalfType(), x.value.type.count)
    if x.dtype == F16:
        return x.like(builder().fpext(builder().bitcast(x.value, halves), vector_type(F32, x.count)), F32)
    return x.like(builder().fptrunc(x.value, halves)).view(F16)


def _to_integer(x: Lanes, dtype: DType) -> Lanes:
    through = I64 if dtype in (U32, I64, U64) else I32
    lowest = float(np.iinfo(through).min)
    result = convert(select(abs(x) < -lowest, x, lowest).apply("fptosi", through), dtype)
    return select((x >= 2.0**63) & (x < 2.0**64), x.apply("fptoui", U64), result) if dtype == U64 else result


def _to_bfloat(x: Lanes) -> Lanes:
    bits = x.view(U32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # ties go to even
    return convert(select(x.is_nan(), (bits >> 16) | 0x40, rounded), U16).view(BF16)


def _from_half(x: Lanes) -> Lanes:
    bits = convert(x.view(U16), I32)
    size = bits & 0x7FFF
    normal = (size << 13) + ((127 - 15) << 23)
    subnormal = (convert(size, F32) * 2.0**-24).bits()
    result = select(size < 0x0400, subnormal, select(size < 0x7C00, normal, normal | 0x7F800000))
    return (result | ((bits & 0x8000) << 16)).view(F32)


def _to_half(x: Lanes) -> Lanes:
    info, size = np.finfo(x.dtype), abs(x)
    dropped = info.nmant - 10
    bits = size.bits() - ((info.maxexp - 16) << info.nmant)
    normal = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped  # ties go to even
    # Beside this number, the last place is that of a subnormal float16, so the addition does the rounding.
    rounder = Lanes.constant(2.0 ** (info.nmant - 24), x.dtype)
    result = select(size < 2.0**-14, (size + rounder).bits() - rounder.bits(), normal)
    result = select(size < 2.0**16, result, select(x.is_nan(), Lanes.constant(0x7E00, result.dtype), 0x7C00))
    return convert(select(x.bits() < 0, result | 0x8000, result), U16).view(F16)
