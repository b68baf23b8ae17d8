"""`mindspore.numpy`: arithmetic, reductions and products."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from ..dialects.dialect import ops
from ..dialects.methods import broadcast_together
from ..dtype import TYPES, Type, promote
from ..mint.functions import MINT
from ..ops.arguments import as_axis, need_rank, one_of
from ..ops.arithmetic import as_float, widened
from ..ops.calling import promote_all
from ..tensor import Tensor
from .arrays import NUMPY, as_dtype, as_operands, asarray, concatenate, pad

_UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh exp exp2 expm1 fix floor isfinite isinf
isnan isneginf log log10 log1p log2 logical_not negative reciprocal sign sin sinh sqrt square tan tanh trunc"""
_BINARY = """arctan2 bitwise_and bitwise_or bitwise_xor divide floor_divide fmod gcd greater greater_equal less
less_equal logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum not_equal remainder"""
_AS_IN_OPS = """absolute add copysign deg2rad equal heaviside hypot invert isposinf lcm multiply positive rad2deg
signbit subtract true_divide"""
_ELEMENTWISE: dict[str, Callable[..., Any]] = {name: MINT[name] for name in f"{_UNARY} {_BINARY}".split()}
_ELEMENTWISE |= {name: getattr(ops, name) for name in _AS_IN_OPS.split()}
_ELEMENTWISE |= {
    "bitwise_not": ops.invert,
    "cbrt": lambda x: ops.copysign(abs(as_float(x)) ** (1 / 3), x),
    "fabs": ops.abs,
    "float_power": lambda x, y: ops.pow(x * 1.0, y),
    "matmul": lambda x, y: ops.matmul(*promote_all([x, y])),
    "mod": ops.remainder,
    "power": ops.pow,
    "radians": ops.deg2rad,
    "rint": ops.round,
}


def _define_elementwise(name: str, function: Callable[..., Any]) -> None:
    def body(*operands: Any, dtype: Any = None) -> Tensor:
        if operands and isinstance(operands[-1], Type):
            operands, dtype = operands[:-1], operands[-1]
        return asarray(function(*as_operands(*operands)), dtype)

    NUMPY.add(**{name: body})


for _name, _function in _ELEMENTWISE.items():
    _define_elementwise(_name, _function)


def _summable(a: Any, dtype: Any) -> Tensor:
    x = asarray(a, dtype)
    return x.int() if dtype is None and x.itemsize < 4 and not x.is_floating_point() else x


def _line(x: Tensor, axis: Any) -> tuple[Tensor, Any]:
    return (x.ravel(), 0) if axis is None else (x, axis)


def _without_nan(a: Any, fill: float) -> Tensor:
    x = asarray(a)
    return ops.where(ops.isnan(x), fill, x) if x.is_floating_point() else x


def _define_extremes(name: str, worst: float) -> None:
    extreme = getattr(ops, f"a{name}")

    def plain(a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
        return extreme(asarray(a), axis, keepdims, initial=initial, where=where)

    def skipping_nan(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
        result = extreme(_without_nan(a, worst), axis, keepdims)
        empty = ops.isnan(asarray(a)).all(axis, keepdims)
        return asarray(ops.where(empty, math.nan, result) if result.is_floating_point() else result, dtype)

    def position(a: Any, axis: Any = None) -> Tensor:
        return getattr(ops, f"arg{name}")(asarray(a), axis)

    NUMPY.add(**{name: plain, f"a{name}": plain, f"nan{name}": skipping_nan, f"arg{name}": position})


_define_extremes("max", -math.inf)
_define_extremes("min", math.inf)


def _of_pair(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(*promote_all([asarray(a), asarray(b)]))


NUMPY.add(
    around=lambda a, decimals=0: ops.round(a, decimals),
    array_equiv=lambda a1, a2: ops.equal(asarray(a1), asarray(a2)).all(),
    bincount=lambda x, weights=None, minlength=0, length=None: ops.bincount(x, weights, length or minlength)[:length],
    clip=lambda x, xmin, xmax, dtype=None: asarray(ops.clamp(x, xmin, xmax), dtype),
    count_nonzero=lambda x, axis=None, keepdims=False: ops.count_nonzero(x, axis, keepdims),
    cumprod=lambda a, axis=None, dtype=None: ops.cumprod(*_line(x := _summable(a, dtype), axis), x.dtype),
    cumsum=lambda a, axis=None, dtype=None: ops.cumsum(*_line(_summable(a, dtype), axis)),
    diff=lambda a, n=1, axis=-1, prepend=None, append=None: ops.diff(
        a, n, axis, *(_edge(a, axis, each) for each in (prepend, append))
    ),
    divmod=lambda x1, x2, dtype=None: tuple(NUMPY[name](x1, x2, dtype=dtype) for name in ("floor_divide", "mod")),
    dot=_of_pair(lambda a, b: ops.dot(a, b) if a.ndim and b.ndim else a * b),
    in1d=lambda ar1, ar2, invert=False: isin(ar1, ar2, invert).ravel(),
    inner=_of_pair(ops.inner),
    isclose=lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: ops.isclose(
        asarray(a), asarray(b), rtol, atol, equal_nan
    ),
    kron=_of_pair(ops.kron),
    matrix_power=lambda a, n: ops.matrix_power(a, n),
    mean=lambda a, axis=None, keepdims=False, dtype=None: asarray(
        ops.mean(as_float(asarray(a)), axis, keepdims), dtype
    ),
    multi_dot=lambda arrays: reduce(NUMPY["dot"], arrays),
    nancumsum=lambda a, axis=None, dtype=None: NUMPY["cumsum"](_without_nan(a, 0), axis, dtype),
    nanmean=lambda a, axis=None, dtype=None, keepdims=False: asarray(
        ops.nanmean(as_float(asarray(a)), axis, keepdims), dtype
    ),
    nanstd=lambda a, axis=None, dtype=None, ddof=0, keepdims=False: nanvar(a, axis, dtype, ddof, keepdims).sqrt(),
    nansum=lambda a, axis=None, dtype=None, keepdims=False: ops.nansum(asarray(a, dtype), axis, keepdims),
    norm=lambda x, ord=None, axis=None, keepdims=False: ops.norm(x, ord, axis, keepdims),
    outer=_of_pair(lambda a, b: ops.outer(a.ravel(), b.ravel())),
    polyval=lambda p, x: reduce(lambda total, term: total * asarray(x) + term, asarray(p), asarray(x) * 0),
    promote_types=lambda type1, type2: TYPES[promote(as_dtype(type1).numpy, as_dtype(type2).numpy)],
    ptp=lambda x, axis=None, keepdims=False: x.ptp(axis, keepdims),
    round=lambda a, decimals=0: ops.round(a, decimals),
    searchsorted=lambda a, v, side="left", sorter=None: ops.searchsorted(
        asarray(a), asarray(v), True, side=side, sorter=sorter
    ),
    sometrue=lambda a, axis=None, keepdims=False: ops.any(a, axis, keepdims),
    std=lambda x, axis=None, ddof=0, keepdims=False: ops.std(as_float(asarray(x)), axis, ddof, keepdims),
    tensordot=lambda a, b, axes=2: ops.tensor_dot(*promote_all([a, b]), axes),
    trace=lambda a, offset=0, axis1=0, axis2=1, dtype=None: sum_(ops.diagonal(a, offset, axis1, axis2), -1, dtype),
    trapz=lambda y, x=None, dx=1.0, axis=-1: ops.trapz(asarray(y), x if x is None else asarray(x), dx, axis),
    unique=lambda x, return_inverse=False: ops.unique(x) if return_inverse else ops.unique(x)[0],
    var=lambda x, axis=None, ddof=0, keepdims=False: ops.var(as_float(asarray(x)), axis, ddof, keepdims),
)


def _edge(a: Tensor, axis: int, value: Any) -> Tensor | None:
    """A number stands for a whole slice."""
    x = value if value is None else asarray(value, a.dtype)
    if x is None or x.ndim:
        return x
    return x.broadcast_to([1 if n == as_axis(a, axis) else size for n, size in enumerate(a.shape)])


@NUMPY
def sum_(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return asarray(a).sum(axis, as_dtype(dtype), keepdims, initial)


@NUMPY
def nanvar(a: Any, axis: Any = None, dtype: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    a = widened(given := as_float(asarray(a)))
    squares = ops.where(ops.isnan(a), 0, ops.square(a - ops.nanmean(a, axis, True)))
    freedom = (ops.count_nonzero(~ops.isnan(a), axis, keepdims) - ddof).clamp(0)
    return asarray(squares.sum(axis, None, keepdims) / freedom, dtype or given.dtype)


@NUMPY
def average(x: Tensor, axis: Any = None, weights: Any = None, returned: bool = False) -> Any:
    weights = ops.ones_like(x) if weights is None else asarray(weights)
    if weights.shape != x.shape:
        need_rank(weights, 1)
        weights = weights.reshape([-1 if each == as_axis(x, axis) else 1 for each in range(x.ndim)])
    x, weights = map(as_float, promote_all([x, weights]))
    total = widened(weights).broadcast_to(x.shape).sum(axis)
    mean = ((widened(x) * weights).sum(axis) / total).to(x.dtype)
    return (mean, total.to(x.dtype)) if returned else mean


@NUMPY
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    a, b = asarray(a1), asarray(a2)
    return ((a == b) | (ops.isnan(a) & ops.isnan(b) & equal_nan)).all() if a.shape == b.shape else Tensor(False)


@NUMPY
def isin(element: Any, test_elements: Any, invert: bool = False) -> Tensor:
    return (asarray(element)[..., None] == asarray(test_elements).ravel()).any(-1) != invert


@NUMPY
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The bins may also fall."""
    x, edges = asarray(x), asarray(bins)
    falling = edges[-1] < edges[0]
    below = ops.searchsorted(ops.where(falling, edges[::-1], edges), x, True, not right)
    return ops.where(falling, edges.size - below, below)


@NUMPY
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    return concatenate([each for each in (to_begin, ops.diff(asarray(ary).ravel()), to_end) if each is not None], None)


@NUMPY
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    dtype: Any = None,
) -> Tensor:
    parts = [asarray(each) for each in (m, y) if each is not None]
    x = ops.vstack([each if rowvar else each.T for each in parts])
    return asarray(ops.cov(x, int(not bias) if ddof is None else ddof, fweights, aweights), dtype)


@NUMPY
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, dtype: Any = None) -> Tensor:
    c = cov(x, y, rowvar)
    spreads = ops.sqrt(ops.diagonal(c) if c.ndim else c)
    return asarray((c / spreads / spreads[..., None].reshape(c.shape[:1] + (1,) * bool(c.ndim))).clamp(-1, 1), dtype)


@NUMPY
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Tensor:
    """A vector of two elements lies in the plane, and two such give only the third element."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    vectors = promote_all([asarray(a).moveaxis(axisa, -1), asarray(b).moveaxis(axisb, -1)])
    result = ops.cross(*broadcast_together(*(ops.pad(each, (0, int(each.shape[-1] == 2))) for each in vectors)), -1)
    return result[..., 2] if vectors[0].shape[-1] == vectors[1].shape[-1] == 2 else result.moveaxis(-1, axisc)


@NUMPY
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    kernel, signal = sorted((as_float(each).ravel() for each in promote_all([asarray(a), asarray(v)])), key=len)
    reach = len(kernel) - 1
    widths = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": 0}
    padded = pad(signal, widths[one_of(mode, list(widths), "mode")])
    return ops.conv1d(padded[None, None], kernel[None, None, ::-1])[0, 0]


@NUMPY
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = asarray(a), asarray(v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


@NUMPY
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    x, xp, fp = (as_float(asarray(each)) for each in (x, xp, fp))
    after = ops.searchsorted(xp, x, right=True)
    low, high = (after - 1).clamp(0), after.clamp(None, len(xp) - 1)
    inside = ops.lerp(fp[low], fp[high], (x - xp[low]) / ops.where(low == high, math.inf, xp[high] - xp[low]))
    below, above = fp[0] if left is None else left, fp[-1] if right is None else right
    return ops.where(x < xp[0], below, ops.where(x > xp[-1], above, inside))
