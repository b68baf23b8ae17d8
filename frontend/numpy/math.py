"""`mindspore.numpy`: arithmetic, reductions and products."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from ..dialects.dialect import ops
from ..dialects.methods import broadcast_together
from ..dtype import TYPES, promote
from ..mint.functions import MINT
from ..ops.arguments import as_axis, as_ints, need_rank, one_of, only_default, require
from ..ops.arithmetic import as_float, widened
from ..ops.calling import promote_all
from ..tensor import Tensor
from .arrays import NUMPY, as_dtype, as_operands, asarray, concatenate, pad


def _picked(from_mint: str, from_ops: str, **others: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    picked = {name: MINT[name] for name in from_mint.split()}
    return picked | {name: getattr(ops, name) for name in from_ops.split()} | others


_UNARY = _picked(
    """abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh exp exp2 expm1 fix floor isfinite isinf isnan
    isneginf log log10 log1p log2 logical_not negative reciprocal sign sin sinh sqrt square tan tanh trunc""",
    "absolute deg2rad invert isposinf positive rad2deg signbit",
    bitwise_not=ops.invert,
    cbrt=lambda x: ops.copysign(abs(as_float(x)) ** (1 / 3), x),
    fabs=ops.abs,
    radians=ops.deg2rad,
    rint=ops.round,
)
_BINARY = _picked(
    """arctan2 bitwise_and bitwise_or bitwise_xor divide floor_divide fmod gcd greater greater_equal less less_equal
    logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum not_equal remainder""",
    "add copysign equal heaviside hypot lcm multiply subtract true_divide",
    float_power=lambda x, y: ops.pow(x * 1.0, y),
    matmul=lambda x, y: ops.matmul(*promote_all([x, y])),
    mod=ops.remainder,
    power=ops.pow,
)


def _define_unary(name: str, function: Callable[..., Any]) -> None:
    NUMPY.add(**{name: lambda x, dtype=None: asarray(function(asarray(x)), dtype)})


def _define_binary(name: str, function: Callable[..., Any]) -> None:
    NUMPY.add(**{name: lambda x1, x2, dtype=None: asarray(function(*as_operands(x1, x2)), dtype)})


for _define, _functions in (_define_unary, _UNARY), (_define_binary, _BINARY):
    for _name, _function in _functions.items():
        _define(_name, _function)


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


def result_type(*arrays_and_dtypes: Any) -> Any:
    """Python's numbers have 32 bits."""
    values = Tensor | int | float | list | tuple
    dtypes = [asarray(each).dtype if isinstance(each, values) else as_dtype(each) for each in arrays_and_dtypes]
    return reduce(NUMPY["promote_types"], dtypes)


NUMPY["result_type"] = result_type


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
    column = spreads[..., None].reshape((c.shape[0], 1) if c.ndim else ())
    return asarray((c / spreads / column).clamp(-1, 1), dtype)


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


@NUMPY
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """By central differences, with one spacing for all axes or one for each."""
    only_default(edge_order=(edge_order, 1))
    x = as_float(asarray(f))
    axes = range(x.ndim) if axis is None else as_ints(axis, "axes")
    steps = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    require(len(steps) == len(axes) and not any(asarray(each).ndim for each in steps), "one number as each spacing")
    results = []
    for each, step in zip(axes, steps, strict=True):
        y = x.moveaxis(each, 0)
        require(len(y) > 1, f"2 elements or more along axis {each} of {x.ir_type}")
        differences = ops.concat([y[1:2] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[-2:-1]])
        results.append((differences / step).moveaxis(0, each))
    return results if len(results) > 1 else results[0]


@NUMPY
def unwrap(p: Any, discont: float = math.pi, axis: int = -1) -> Tensor:
    x = as_float(asarray(p))
    steps = ops.diff(x, 1, axis, x.narrow(axis, 0, 1))
    turns = ops.sign(steps) * ops.ceil(abs(steps) / math.tau - 0.5)
    return x - math.tau * ops.cumsum(ops.where(abs(steps) < discont, 0, turns), axis)


@NUMPY
def polyadd(a1: Any, a2: Any) -> Tensor:
    a, b = asarray(a1).ravel(), asarray(a2).ravel()
    return ops.pad(a, (max(len(b) - len(a), 0), 0)) + ops.pad(b, (max(len(a) - len(b), 0), 0))


@NUMPY
def polyder(p: Any, m: int = 1) -> Tensor:
    terms = asarray(p).ravel()
    for _ in range(m):
        terms = terms[:-1] * ops.arange(1, max(len(terms), 1), dtype=terms.dtype)[::-1]
    return terms


@NUMPY
def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    terms = as_float(asarray(p)).ravel()
    constants = asarray(0 if k is None else k, terms.dtype).ravel()
    for each in constants.broadcast_to((m,)) if len(constants) == 1 else constants.narrow(0, 0, m):
        terms = ops.concat([terms / ops.arange(len(terms), 0, -1), each[None]])
    return terms


NUMPY.add(polymul=lambda a1, a2: convolve(a1, a2), polysub=lambda a1, a2: polyadd(a1, -asarray(a2)))
