"""Elementwise arithmetic, comparison and logic."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...ir import primitives as prims
from ...ir.errors import ArgumentError, ShapeError
from ...ir.primitive import Primitive
from ...ir.primitives.checks import listed
from ...ir.types import ALL, BITS, BOOL, F16, F32, F64, FLOATS, I16, I32, I64, NUMBERS, U8, DType, computed_as
from ..dtype import TYPES, pytype_to_dtype, to_numpy
from ..tensor import Tensor, apply, as_dtype, composite, with_gradient_of
from ..trees import map_leaves
from .arguments import one_of
from .calling import Compared, Promoted, Tensors, Unwrapped
from .operator import Operator, Random, Sample, basic_operator

ONE = Sample(Random(3, 37))
POSITIVE = Sample(Random(3, 37, low=0.25))
TWO = Sample(Random(5, 1, 19), Random(4, 1))


def as_float(x: Tensor) -> Tensor:
    return as_dtype(x, F32) if x.dtype.numpy in BITS else x


def widened(x: Tensor) -> Tensor:
    """For an operator that cannot be `wide`, because some of its results are, or its operands are Parameters."""
    return as_dtype(x, computed_as(x.dtype.numpy))


def _unary(spellings: str, prim: Primitive, dtypes: Sequence[DType], sample: Sample = ONE) -> Operator:
    @basic_operator(spellings, sample, dtypes=dtypes)
    def body(input: Tensor) -> Tensor:
        return apply(prim, input)

    return body


def _binary(spellings: str, prim: Primitive, dtypes: Sequence[DType]) -> Operator:
    @basic_operator(spellings, TWO, Sample(Random(40), 3), dtypes=dtypes)
    def body(input: Promoted, other: Promoted) -> Tensor:
        return apply(prim, input, other)

    return body


def _comparison(spellings: str, prim: Primitive, swapped: bool = False) -> Operator:
    @basic_operator(spellings, TWO, Sample(Random(40), 300))
    def body(input: Compared, other: Compared) -> Tensor:
        return apply(prim, other, input) if swapped else apply(prim, input, other)

    return body


def _logical(spellings: str, prim: Primitive) -> Operator:
    @basic_operator(spellings, TWO)
    def body(input: Compared, other: Compared) -> Tensor:
        return apply(prim, as_dtype(input, BOOL), as_dtype(other, BOOL))

    return body


neg = _unary("Neg neg negative .neg .negative .__neg__", prims.NEG, NUMBERS)
absolute = _unary("Abs abs absolute .abs .absolute .__abs__", prims.ABS, NUMBERS)
floor = _unary("Floor floor .floor", prims.FLOOR, FLOATS)
ceil = _unary("Ceil ceil .ceil", prims.CEIL, FLOATS)
trunc = _unary("Trunc trunc .trunc", prims.TRUNC, FLOATS)
exp = _unary("Exp exp tensor_exp .exp", prims.EXP, FLOATS)
expm1 = _unary("Expm1 expm1 tensor_expm1 .expm1", prims.EXPM1, FLOATS)
log = _unary("Log log .log", prims.LOG, FLOATS, POSITIVE)
log1p = _unary("Log1p log1p .log1p", prims.LOG1P, FLOATS, POSITIVE)
tanh = _unary("Tanh tanh .tanh", prims.TANH, FLOATS)
erf = _unary("Erf erf .erf", prims.ERF, FLOATS)
sin = _unary("Sin sin .sin", prims.SIN, FLOATS)
cos = _unary("Cos cos .cos", prims.COS, FLOATS)

add = _binary("Add TensorAdd add tensor_add", prims.ADD, NUMBERS)
sub = _binary("Sub sub tensor_sub .__sub__", prims.SUB, NUMBERS)
real_div = _binary("RealDiv tensor_div", prims.DIV, NUMBERS)
mod = _binary("Mod TruncateMod fmod truncate_mod .fmod", prims.REM, NUMBERS)
power = _binary("Pow pow pows tensor_pow .pow .__pow__", prims.POW, NUMBERS)
minimum = _binary("Minimum minimum .minimum", prims.MINIMUM, ALL)
maximum = _binary("Maximum maximum .maximum", prims.MAXIMUM, ALL)
bitwise_and = _binary("BitwiseAnd bitwise_and .bitwise_and .__and__", prims.AND, BITS)
bitwise_or = _binary("BitwiseOr bitwise_or .bitwise_or .__or__", prims.OR, BITS)
bitwise_xor = _binary("BitwiseXor bitwise_xor .bitwise_xor .__xor__", prims.XOR, BITS)

equal = _comparison("Equal equal eq .equal .eq .__eq__", prims.EQUAL)
not_equal = _comparison("NotEqual not_equal ne .not_equal .ne .__ne__", prims.NOT_EQUAL)
less = _comparison("Less less lt tensor_lt .less .lt .__lt__", prims.LESS)
less_equal = _comparison("LessEqual less_equal le tensor_le .less_equal .le .__le__", prims.LESS_EQUAL)
greater = _comparison("Greater greater gt tensor_gt .greater .gt .__gt__", prims.LESS, swapped=True)
greater_equal = _comparison(
    "GreaterEqual greater_equal ge tensor_ge .greater_equal .ge .__ge__", prims.LESS_EQUAL, swapped=True
)

logical_and = _logical("LogicalAnd logical_and .logical_and", prims.AND)
logical_or = _logical("LogicalOr logical_or .logical_or", prims.OR)
logical_xor = _logical("LogicalXor logical_xor .logical_xor", prims.XOR)


@basic_operator("Add! .__add__", TWO)
def plus(input: Promoted, other: Promoted) -> Tensor:
    """Unlike `Add`, `+` takes booleans."""
    return apply(prims.OR if input.dtype.numpy == BOOL else prims.ADD, input, other)


@basic_operator("Add! .add", Sample(Random(40), Random(40), alpha=2))
def add_scaled(input: Promoted, other: Promoted, alpha: Any = 1) -> Tensor:
    return input + (other if alpha == 1 else other * alpha)


@basic_operator("Sub! subtract .sub .subtract", Sample(Random(40), Random(40), alpha=2), dtypes=NUMBERS)
def sub_scaled(input: Promoted, other: Promoted, alpha: Any = 1) -> Tensor:
    return input - (other if alpha == 1 else other * alpha)


@basic_operator("Mul mul multiply tensor_mul tensor_muls .multiply .mul .__mul__", TWO)
def mul(input: Promoted, other: Promoted) -> Tensor:
    return apply(prims.AND if input.dtype.numpy == BOOL else prims.MUL, input, other)


@basic_operator("Div true_divide .true_divide .__truediv__", TWO)
def true_divide(input: Unwrapped, other: Unwrapped) -> Tensor:
    return apply(prims.DIV, as_float(input), as_float(other))


@basic_operator("TruncateDiv truncate_div", TWO, dtypes=NUMBERS, wide=True)
def truncate_div(input: Promoted, other: Promoted) -> Tensor:
    return trunc(input / other) if input.dtype.numpy in FLOATS else real_div(input, other)


@basic_operator("DivNoNan", TWO, dtypes=NUMBERS)
def div_no_nan(input: Promoted, other: Promoted) -> Tensor:
    return select(equal(other, 0), 0, real_div(input, other))


@basic_operator("div divide .div .divide", TWO, Sample(Random(9), 2, rounding_mode="trunc"))
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return true_divide(input, other)
    rounded = {"floor": floor_div, "trunc": truncate_div}
    return rounded[one_of(rounding_mode, list(rounded), "rounding_mode")](input, other)


def _rounds_wrongly(remainder: Tensor, divisor: Tensor) -> Tensor:
    """Where a quotient that was rounded toward zero lies above the true one."""
    return not_equal(remainder, 0) & not_equal(remainder < 0, divisor < 0)


@basic_operator("FloorMod floor_mod floormod remainder tensor_mod .remainder .__mod__", TWO, dtypes=NUMBERS, wide=True)
def floor_mod(input: Promoted, other: Promoted) -> Tensor:
    remainder = mod(input, other)
    return select(_rounds_wrongly(remainder, other), remainder + other, remainder)


@basic_operator(
    "FloorDiv floor_div floordiv floor_divide tensor_floordiv .floor_divide .__floordiv__",
    TWO,
    dtypes=NUMBERS,
    wide=True,
)
def floor_div(input: Promoted, other: Promoted) -> Tensor:
    remainder = mod(input, other)
    step = as_dtype(_rounds_wrongly(remainder, other), input.dtype.numpy)
    if input.dtype.numpy not in FLOATS:
        return real_div(input, other) - step
    # From the exact remainder, since a rounded quotient can land on the next whole number: 1 // 0.1 is 9.
    return select(isnan(remainder), input / other, rint((input - remainder) / other) - step)


@basic_operator("Round Rint", ONE, dtypes=NUMBERS)
def rint(input: Tensor) -> Tensor:
    return apply(prims.RINT, input) if input.dtype.numpy in FLOATS else input


@basic_operator("Round! round .round .__round__", Sample(Random(40), decimals=1), dtypes=NUMBERS, wide=True)
def round_to(input: Tensor, *, decimals: int = 0) -> Tensor:
    if decimals < 0:
        return as_dtype(rint(as_dtype(input, F64) / 10.0**-decimals) * 10.0**-decimals, input.dtype.numpy)
    if not decimals or input.dtype.numpy not in FLOATS:
        return rint(input)
    return select(isinf(scaled := input * 10.0**decimals), input, rint(scaled) / 10.0**decimals)


@basic_operator("Sqrt sqrt .sqrt", POSITIVE)
def sqrt(input: Tensor) -> Tensor:
    return apply(prims.SQRT, as_float(input))


@basic_operator("Rsqrt rsqrt .rsqrt", POSITIVE, dtypes=FLOATS, wide=True)
def rsqrt(input: Tensor) -> Tensor:
    return 1 / sqrt(input)


@basic_operator("Reciprocal Inv reciprocal inv .reciprocal .inv", ONE)
def reciprocal(input: Tensor) -> Tensor:
    return 1 / as_float(input)


@basic_operator("Square square .square", ONE, dtypes=NUMBERS)
def square(input: Tensor) -> Tensor:
    return input * input


@basic_operator("SquaredDifference", TWO, dtypes=NUMBERS)
def squared_difference(input: Promoted, other: Promoted) -> Tensor:
    return square(input - other)


@basic_operator("Sign sign sgn .sign .sgn", ONE, dtypes=NUMBERS)
def sign(input: Tensor) -> Tensor:
    return as_dtype(input > 0, input.dtype.numpy) - as_dtype(input < 0, input.dtype.numpy)


@basic_operator("IsNan isnan .isnan", ONE)
def isnan(input: Tensor) -> Tensor:
    return not_equal(input, input)


@basic_operator("IsInf isinf .isinf", ONE)
def isinf(input: Tensor) -> Tensor:
    return equal(abs(as_float(input)), float("inf"))


@basic_operator("IsFinite isfinite .isfinite", ONE)
def isfinite(input: Tensor) -> Tensor:
    return abs(as_float(input)) < float("inf")


@basic_operator("LogicalNot logical_not .logical_not .__invert__", ONE)
def logical_not(input: Tensor) -> Tensor:
    return apply(prims.NOT, as_dtype(input, BOOL))


@basic_operator("Select select where", Sample(Random(5, 1, dtype=BOOL), Random(5, 19), Random(19)))
def select(condition: Tensor, input: Promoted, other: Promoted) -> Tensor:
    return apply(prims.SELECT, condition, input, other)


@basic_operator("masked_fill MaskedFill .masked_fill", Sample(Random(5, 19), Random(19, dtype=BOOL), 1))
def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    return select(mask, cast(value, input.dtype), input)


def _clamped_by_choice(x: Tensor, low: Any, high: Any) -> Tensor:
    """At a bound, this gives x the whole gradient."""
    x = x if low is None else select(x < low, low, x)
    return x if high is None else select(x > high, high, x)


@basic_operator("clamp clip .clamp .clip", Sample(Random(40), 1, 3), dtypes=NUMBERS)
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is None and max is None:
        raise ArgumentError("needs a lower bound, an upper bound or both.")
    result = input if min is None else maximum(input, min)
    result = result if max is None else minimum(result, max)
    result = composite("clip", result, input, low=min, high=max)
    result = with_gradient_of(result, lambda: _clamped_by_choice(input, min, max))
    return as_dtype(result, input.dtype.numpy) if input.dtype.numpy in FLOATS else result


@basic_operator("clip_by_value", Sample([Random(9), Random(2, 3)], 1, 3), dtypes=NUMBERS)
def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """Also takes a tuple or list of tensors. Each keeps its dtype."""
    return map_leaves(lambda each: cast(clamp(each, clip_value_min, clip_value_max), each.dtype), x)


@basic_operator("Cast cast", Sample(Random(40), TYPES[F32]), dtypes=tuple(TYPES))
def cast(input: Any, dtype: Any) -> Tensor:
    return as_dtype(input, to_numpy(dtype)) if isinstance(input, Tensor) else Tensor(input, dtype)


@basic_operator(".astype", Sample(Random(40), "int32"), dtypes=tuple(TYPES))
def astype(input: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    """Also takes NumPy's dtypes and their names. The result is always a copy."""
    return cast(input, pytype_to_dtype(dtype))


_CASTS = {"bool": BOOL, "byte": U8, "short": I16, "int": I32, "long": I64, "half": F16, "float": F32, "double": F64}
for _name, _dtype in _CASTS.items():
    setattr(Tensor, _name, lambda self, dtype=TYPES[_dtype]: cast.run(self, dtype))


@basic_operator(
    "AddN AccumulateNV2 addn accumulate_n", Sample([Random(3, 37), Random(3, 37), Random(3, 37)]), wide=True
)
def addn(x: Tensors) -> Tensor:
    shapes = {each.ir_type.shape for each in x}
    if any(each.shape != x[0].shape for each in x) and shapes != {(), (1,)}:
        raise ShapeError(f"needs tensors of one shape, but got {listed([each.ir_type for each in x])}.")
    total = reduce(plus, x)
    return apply(prims.RESHAPE, total, shape=() if shapes == {(), (1,)} else total.shape)
