"""Quantization, and products of integers. Those are exact: they run in floats that hold every partial sum."""

import math
from typing import Any

import numpy as np

from .....ir import primitives as prims
from .....ir.errors import ShapeError
from .....ir.primitives.movement import with_item
from .....ir.primitives.quantized import GROUP, zero_code
from .....ir.sizes import at_most
from .....ir.types import BF16, F32, F64, I8, I32, INTEGERS, U8, DType, extremes
from ....dtype import TYPES
from ....ops.arguments import as_axis, require
from ....ops.arithmetic import clamp, equal, maximum, minimum, rint, select, widened
from ....ops.linalg.products import matmul
from ....ops.nn.channels import affine
from ....ops.reduce.reductions import reduce_max, reduce_min, reduce_sum
from ....ops.shape.creation import ones
from ....ops.shape.shapes import expand_dims, laid_along, reshape, squeeze, swapaxes
from ....ops.shape.slices import take_slice
from ....tensor import Tensor, apply, as_dtype, constant
from ..stored import dtype_of
from ..table import entry, with_attributes_of
from .windows import convolution

DEPTH = 1024  # so many products of two signed bytes add up to 2^24 at most, which float32 holds exactly


def _spread(x: Tensor, values: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the whole of x, for each slice or for each block, shaped to broadcast against it."""
    if values.ndim < 2 and values.ir_type.size == 1 and not block_size:
        return reshape(values, ())
    size = x.shape[axis := as_axis(x, axis)]
    if not block_size and values.shape == (size,):
        return laid_along(values, axis, x.ndim)
    if block_size < 1 or values.shape != with_item(x.shape, axis, -(-size // block_size)):
        raise ShapeError(f"cannot scale axis {axis} of {x.ir_type} by {values.ir_type}, with {block_size=}.")
    apart = expand_dims(values, axis + 1)
    repeated = apply(prims.BROADCAST, apart, shape=with_item(apart.shape, axis + 1, block_size))
    return take_slice(reshape(repeated, with_item(x.shape, axis, values.shape[axis] * block_size)), axis, size)


def _rounded(x: Tensor, zero: Any, dtype: DType) -> Tensor:
    x = widened(rint(x))
    return as_dtype(clamp(x if zero is None else x + as_dtype(zero, x.dtype.numpy), *map(int, extremes(dtype))), dtype)


@entry("QuantizeLinear com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` applies to floats of 8 bits, which are refused."""
    dtype = dtype_of(output_dtype) if output_dtype else U8 if zero is None else zero.dtype.numpy
    require(dtype in INTEGERS and dtype.itemsize < 4, f"integers of 8 or 16 bits as its result, but got {dtype}")
    require(zero is None or zero.dtype.numpy == dtype, f"a zero point of its output_dtype, {dtype}")
    wide = dtype_of(precision) if precision else F64 if scale.dtype.numpy in INTEGERS else scale.dtype.numpy
    quotient = as_dtype(x, wide) / as_dtype(_spread(x, scale, axis, block_size), wide)
    return _rounded(quotient, None if zero is None else _spread(x, zero, axis, block_size), dtype)


@entry("DequantizeLinear com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    centred = as_dtype(x, F32) if zero is None else as_dtype(x, F32) - as_dtype(_spread(x, zero, axis, block_size), F32)
    result = centred * as_dtype(_spread(x, scale, axis, block_size), F32)
    return as_dtype(result, dtype_of(output_dtype) if output_dtype else scale.dtype.numpy)


@entry("DynamicQuantizeLinear")
def quantize_by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x = apply(prims.COPY, x)  # or each of its three readers would compute it
    # Row by row first, which threads share and vectors take, whatever the sizes.
    lows, highs = (apply(prims.COPY, extreme(x, -1)) for extreme in (reduce_min, reduce_max))
    low, high = minimum(reduce_min(lows), 0), maximum(reduce_max(highs), 0)
    scale = select(equal(high, low), 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, U8)
    return _rounded(x / scale, zero, U8), scale, zero


def _signed(x: Tensor, zero: Any) -> tuple[Tensor, Tensor]:
    """Bytes as int8, and their zero point on that scale."""
    shift = 128 if x.dtype.numpy == U8 else 0
    require(x.dtype.numpy in (U8, I8), f"int8 or uint8, but got {x.ir_type}")
    return as_dtype(x - shift if shift else x, I8), (constant(0, I32) if zero is None else as_dtype(zero, I32)) - shift


def _exact_product(a: Tensor, b: Tensor) -> Tensor:
    """Of int8, to float32. With a matrix of whole groups, a target can use its dot products of bytes."""
    if b.ndim != 2 or type(b.shape[1]) is not int or b.shape[0] % GROUP or not b.ir_type.size:
        return matmul(as_dtype(a, F32), as_dtype(b, F32))
    groups = b.shape[0] // GROUP
    a_scales = apply(prims.COPY, ones((*a.shape[:-1], groups), TYPES[F32]))
    codes, b_scales = as_dtype(swapaxes(b, 0, 1), U8) + zero_code(8), constant(np.ones((b.shape[1], groups)), BF16)
    return apply(prims.QUANTIZED_MATMUL, a, a_scales, codes, b_scales, bits=8)


def _for_rows(values: Any) -> Any:
    """A vector has a value for each row of the first factor."""
    return values if values is None or values.ndim != 1 else expand_dims(values, 1)


@entry("MatMulInteger")
def integer_product(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    """The zero points are taken off after the product, by the sums of the rows and of the columns."""
    vectors = [axis for axis, factor in ((-2, a), (-1, b)) if factor.ndim == 1]
    a, b = expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b
    if (depth := a.shape[-1]) != b.shape[-2]:
        raise ShapeError(f"cannot multiply {a.ir_type} by {b.ir_type}.")
    (a, a_zero), (b, b_zero) = _signed(a, _for_rows(a_zero)), _signed(b, b_zero)
    if type(depth) is int and depth <= 64 * DEPTH:
        runs = [slice(start, start + DEPTH) for start in range(0, max(depth, 1), DEPTH)]
        parts = [as_dtype(_exact_product(a[..., run], b[..., run, :]), I32) for run in runs]
    else:
        parts = [as_dtype(matmul(as_dtype(a, F64), as_dtype(b, F64)), I32)]
    rows, columns = (reduce_sum(as_dtype(x, I32), axis, keep_dims=True) for x, axis in ((a, -1), (b, -2)))
    rows = apply(prims.COPY, rows)  # so that all the rest can be the product's epilogue
    result = sum(parts[1:], parts[0]) - rows * b_zero - a_zero * (columns - b_zero * depth)
    return squeeze(result, axis=vectors) if vectors else result


@entry("QLinearMatMul")
def quantized_product(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    a_scale, b_scale, scale, zero = (
        reshape(x, ()) if x.ir_type.size == 1 else x for x in (a_scale, b_scale, scale, zero)
    )
    factor = widened(_for_rows(a_scale)) * widened(b_scale) / widened(_for_rows(scale))
    return _rounded(as_dtype(integer_product(a, b, a_zero, b_zero), F32) * factor, _for_rows(zero), zero.dtype.numpy)


@entry("ConvInteger")
@with_attributes_of(convolution)
def integer_convolution(x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None, **geometry: Any) -> Tensor:
    """float32 serves for short sums, unless a target may use Winograd's transforms, whose values are larger."""
    channels, taps = w.ir_type.shape[1], math.prod(w.ir_type.shape[2:])
    wide = F32 if 1 in (channels, taps) and at_most(channels * taps, DEPTH // 4) else F64
    x, w = (
        as_dtype(each, wide) if zero is None else as_dtype(each, wide) - as_dtype(_spread(each, zero, axis), wide)
        for each, zero, axis in ((x, x_zero, 1), (w, w_zero, 0))
    )
    return as_dtype(convolution(x, w, **geometry), I32)


@entry("QLinearConv")
@with_attributes_of(convolution)
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Any = None,
    **geometry: Any,
) -> Tensor:
    sums = affine(integer_convolution(x, w, x_zero, w_zero, **geometry), None, bias)
    factor = reshape(x_scale, ()) * _spread(sums, w_scale, 1) / reshape(scale, ())
    return _rounded(as_dtype(sums, F32) * factor, reshape(zero, ()), zero.dtype.numpy)
