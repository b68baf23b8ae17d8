"""Operators on quantized tensors."""

from typing import Any

from ......ir.errors import UnsupportedError
from ......ir.types import F32, U8
from .....ops.arguments import positive
from .....ops.arithmetic import real_div, widened
from .....ops.linalg.products import matmul
from .....ops.nn.activations import leaky_relu, sigmoid
from .....ops.reduce.reductions import reduce_mean
from .....ops.shape.shapes import concat, expand_dims, reshape, swapaxes
from .....tensor import Tensor, as_dtype, constant
from ...table import choice, entry
from ..quantized import dequantize, integer_product, quantize, quantize_by_range
from .layers import plus


@entry("com.microsoft.MatMulIntegerToFloat")
def scaled_integer_product(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_zero: Any = None, b_zero: Any = None, bias: Any = None
) -> Tensor:
    sums = as_dtype(integer_product(a, b, a_zero, b_zero), F32)
    return as_dtype(plus(sums * (widened(a_scale) * b_scale), bias), a_scale.dtype.numpy)


@entry("com.microsoft.DynamicQuantizeMatMul")
def quantizing_product(a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Any = None) -> Tensor:
    codes, scale, zero = quantize_by_range(a)
    return scaled_integer_product(codes, b, scale, b_scale, zero, b_zero, bias)


def _requantized(x: Tensor, scale: Tensor, zero: Any, like: Tensor) -> Tensor:
    return quantize(x, scale, constant(0, like.dtype.numpy) if zero is None else zero)


def _define_quantized(name: str, function: Any) -> None:
    @entry(f"com.microsoft.QLinear{name}")
    def body(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Any,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Any,
        scale: Tensor,
        zero: Any = None,
    ) -> Tensor:
        return _requantized(function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero, a)


_define_quantized("Add", lambda a, b: a + b)
_define_quantized("Mul", lambda a, b: a * b)


@entry("com.microsoft.QLinearSigmoid")
def quantized_sigmoid(x: Tensor, x_scale: Tensor, x_zero: Any, scale: Tensor, zero: Any = None) -> Tensor:
    return _requantized(sigmoid(dequantize(x, x_scale, x_zero)), scale, zero, x)


@entry("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Tensor, x_scale: Tensor, x_zero: Any, scale: Tensor, zero: Any = None, *, alpha: float = 0.01
) -> Tensor:
    return _requantized(leaky_relu(dequantize(x, x_scale, x_zero), alpha), scale, zero, x)


@entry("com.microsoft.QLinearConcat")
def quantized_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return quantize(concat(parts, axis=axis), scale, zero)


@entry("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = (swapaxes(x, 0, 1) if is_turned else x for x, is_turned in ((a, transA), (b, transB)))
    y = as_dtype(plus(integer_product(a, b, a_zero, b_zero), c), F32) * (alpha * a_scale * b_scale)
    return y if scale is None else _requantized(y, scale, zero, a)


@entry("com.microsoft.QLinearGlobalAveragePool")
def quantized_average(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    space = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return quantize(reduce_mean(dequantize(x, x_scale, x_zero), space, keep_dims=True), scale, zero)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The numbers in each byte of a matrix's rows, from the lowest bits up."""
    places = constant([1 << shift for shift in range(0, 8, bits)], U8)
    return reshape(real_div(expand_dims(packed, 2), places) & ((1 << bits) - 1), (packed.shape[0], -1))


@entry("com.microsoft.MatMulNBits", wide=True)
def narrow_product(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
) -> Tensor:
    """The weights are widened once. `accuracy_level` allows less precision, and has no effect."""
    if groups is not None:
        raise UnsupportedError("does not support its input g_idx.")
    blocks, bits = -(-K // positive(block_size, "block_size")), choice("bits", bits, (2, 4, 8))
    if zeros is None:
        zeros = constant(1 << (bits - 1), U8)
    else:
        zeros = reshape(zeros, (N, -1))
        zeros = expand_dims((_unpacked(zeros, bits) if zeros.dtype.numpy == U8 else zeros)[:, :blocks], 2)
    numbers = reshape(_unpacked(reshape(codes, (N, -1)), bits), (N, blocks, block_size))
    weights = (as_dtype(numbers, F32) - as_dtype(zeros, F32)) * reshape(scales, (N, blocks, 1))
    return plus(matmul(a, swapaxes(reshape(weights, (N, -1))[:, :K], 0, 1)), bias)
