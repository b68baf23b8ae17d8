"""Operators that combine the elements along some axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError
from ....ir.sizes import at_most
from ....ir.types import ALL, BITS, BOOL, FLOATS, I32, I64, NUMBERS, DType
from ...dtype import TYPES, to_numpy
from ...tensor import Tensor, apply, as_dtype, composite, with_gradient_of
from ...tracing.symbolic_sizes import larger
from ..arguments import as_axes, as_axis
from ..arithmetic import cast, equal, isnan, maximum, minimum, real_div, select, sqrt, square
from ..operator import Operator, Random, Sample, basic_operator
from ..shape.creation import positions
from ..shape.shapes import reshape

X = Random(3, 4, 37)
SAMPLES = Sample(X), Sample(X, -1), Sample(X, (0, 1))


def reduce(op: str, x: Tensor, axis: Any, keep_dims: bool, **attrs: bool) -> Tensor:
    axes = as_axes(x, axis)
    if x.dtype.numpy == BOOL:
        op = {"add": "maximum", "mul": "minimum"}.get(op, op)
        if not at_most(1, x.ir_type.size):  # unlike a maximum, `any` of nothing has a value
            return as_dtype(reduce("add" if op == "maximum" else "mul", as_dtype(x, I32), axes, keep_dims), BOOL)
    result = apply(prims.REDUCE, x, op=op, axes=axes, **attrs)
    return reshape(result, [1 if each in axes else size for each, size in enumerate(x.shape)]) if keep_dims else result


def peak(x: Tensor, axis: Any) -> Tensor:
    """The maximum, to shift exponents by. The axes stay, and it is -inf where they are empty."""
    if all(at_most(1, x.ir_type.shape[each]) for each in as_axes(x, axis)):
        return reduce("maximum", x, axis, keep_dims=True)
    return reduce("maximum", x, axis, keep_dims=True, may_be_empty=True)


def _reduction(spellings: str, op: str, dtypes: Sequence[DType] = ALL) -> Operator:
    @basic_operator(spellings, *SAMPLES, dtypes=dtypes)
    def body(x: Tensor, axis: Any = (), *, keep_dims: bool = False) -> Tensor:
        return reduce(op, x, axis, keep_dims)

    return body


reduce_sum = _reduction("ReduceSum reduce_sum", "add")
reduce_prod = _reduction("ReduceProd reduce_prod", "mul")
reduce_max = _reduction("ReduceMax reduce_max", "maximum")
reduce_min = _reduction("ReduceMin reduce_min", "minimum")


@basic_operator("ReduceAll all .all", Sample(X, 0))
def reduce_all(x: Tensor, axis: Any = (), *, keep_dims: bool = False) -> Tensor:
    return reduce("mul", as_dtype(x, BOOL), axis, keep_dims)


@basic_operator("ReduceAny any .any", Sample(X, -1))
def reduce_any(x: Tensor, axis: Any = (), *, keep_dims: bool = False) -> Tensor:
    return reduce("add", as_dtype(x, BOOL), axis, keep_dims)


@basic_operator("ReduceMean reduce_mean mean", *SAMPLES, dtypes=NUMBERS, wide=True)
def reduce_mean(x: Tensor, axis: Any = (), *, keep_dims: bool = False) -> Tensor:
    dtype, count = x.dtype.numpy, math.prod(x.shape[each] for each in as_axes(x, axis))
    total = reduce("add", x if dtype in FLOATS or dtype.itemsize == 8 else as_dtype(x, I64), axis, keep_dims)
    return composite("mean", as_dtype(real_div(total, count), dtype), x, axes=as_axes(x, axis))


def accumulated(x: Tensor, dtype: Any) -> Tensor:
    """Unlike the operator classes, `sum` and `prod` work in int64 on booleans and integers."""
    return x if dtype is None and x.dtype.numpy not in BITS else as_dtype(x, I64 if dtype is None else to_numpy(dtype))


@basic_operator("prod .prod", Sample(X, 1, True))
def prod(input: Tensor, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    return reduce("mul", accumulated(input, dtype), axis, keep_dims)


@basic_operator("sum", Sample(X, 1, True))
def sum_of(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return reduce("add", accumulated(input, dtype), dim, keepdim)


@basic_operator("sum! .sum", Sample(X), Sample(X, 1))
def sum_method(x: Tensor, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    if isinstance(dtype, bool):  # the order of `ops.sum`
        dtype, keepdims = None, dtype
    total = sum_of(x, axis, keepdims, dtype=dtype)
    return total if initial is None else total + cast(initial, total.dtype)


@basic_operator("var", Sample(X, -1, 1), dtypes=FLOATS, wide=True)
def var(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    count = math.prod(input.shape[each] for each in as_axes(input, axis))
    squares = square(input - reduce_mean(input, axis, keep_dims=True))
    return reduce("add", squares, axis, keepdims) / larger(count - ddof, 0)


@basic_operator("std", Sample(X, 0), dtypes=FLOATS, wide=True)
def std(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """Where all values are equal, the gradient is 0, like that of a norm."""
    variance = var(input, axis, ddof, keepdims)
    return with_gradient_of(sqrt(variance), lambda: sqrt(select(equal(variance, 0), 1, variance)))


def _extreme(op: str, x: Tensor, axis: Any, keep_dims: bool) -> tuple[Tensor, Tensor]:
    """The first position of the extreme, or of NaN, and the extreme. An axis of None means the flattened tensor."""
    if axis is None or not x.ndim:
        x, axis, keep_dims = reshape(x, -1), 0, False
    axis = as_axis(x, axis)
    size, best = x.shape[axis], reduce(op, x, axis, keep_dims=True)
    numbers = as_dtype(positions(size, axis, x.ndim), I32 if at_most(x.ir_type.shape[axis], 2**31 - 1) else I64)
    first = reduce("minimum", select(equal(x, best) | isnan(x), numbers, size), axis, keep_dims)

    def at_the_position() -> Tensor:
        return reduce("add", select(equal(numbers, reshape(first, best.shape)), x, 0), axis, keep_dims)

    return as_dtype(first, I64), with_gradient_of(reshape(best, first.shape), at_the_position)


def _limited(op: str, x: Tensor, initial: Any, where: Any) -> Tensor:
    """x, with `initial` in place of the elements that it beats and of those that `where` leaves out."""
    if initial is None:
        if where is not None and where is not True:
            raise ArgumentError("needs an `initial` value along with `where`.")
        return x
    start = cast(initial, x.dtype)
    x = (maximum if op == "maximum" else minimum)(x, start)
    return x if where is None else select(cast(where, TYPES[BOOL]), x, start)


def _define_extreme(op: str, short: str, position_dtype: DType) -> None:
    @basic_operator(f"Arg{short}", Sample(X), Sample(X, axis=0))
    def position(x: Tensor, *, axis: int = -1, output_type: Any = TYPES[I32]) -> Tensor:
        return as_dtype(_extreme(op, x, axis, False)[0], to_numpy(output_type))

    @basic_operator(f"Arg{short.title()}WithValue", Sample(X, axis=1))
    def position_and_value(x: Tensor, *, axis: int = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
        return _extreme(op, x, axis, keep_dims)

    @basic_operator(f"arg{short} .arg{short}", Sample(X))
    def function(input: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return as_dtype(_extreme(op, input, axis, keepdims)[0], position_dtype)

    @basic_operator(f".arg{short}_with_value", Sample(X, 1))
    def position_and_value_method(input: Tensor, axis: Any = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
        position, value = _extreme(op, input, axis, keep_dims)
        return value, position

    @basic_operator(short, Sample(X, 1, True))
    def value_and_position(
        input: Tensor, axis: Any = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
    ) -> tuple[Tensor, Tensor]:
        position, value = _extreme(op, _limited(op, input, initial, where), axis, keepdims)
        return value, position * 0 if axis is None else position

    @basic_operator(f"a{short} .a{short}", Sample(X, 1, initial=2))
    def value(
        input: Tensor, axis: Any = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
    ) -> Any:
        return reduce(op, _limited(op, input, initial, where), axis, keepdims)

    @basic_operator(f".{short}", Sample(X), Sample(X, 1), Sample(X, axis=1))
    def method(
        input: Tensor,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = None,
        return_indices: bool = False,
    ) -> Any:
        """One axis, given by position or as `dim`, also returns the positions."""
        axes, keep = axis if dim is None else dim, keepdim or keepdims
        if return_indices or isinstance(dim, int | np.integer):
            return value_and_position(input, axes, keep, initial=initial, where=where)
        return value(input, axes, keep and axes is not None, initial=initial, where=where)


_define_extreme("maximum", "max", I64)
_define_extreme("minimum", "min", I32)  # as in MindSpore
