"""`mindspore.mint`, which follows PyTorch: its positions are int64, and its functions of floats take integers too.

Three arguments have no effect: every sort is `stable`, `device_target` decides the `device`, and `cdist` has one
`compute_mode`.
"""

from typing import Any

from ...ir.types import BITS
from ..dialects.dialect import Dialect, as_type, ops
from ..dialects.methods import method
from ..dtype import int64
from ..ops.arguments import need_rank, unpacked
from ..ops.arithmetic import add_scaled, as_float
from ..ops.reduce.reductions import accumulated
from ..tensor import Tensor

MINT = Dialect(
    """abs acos acosh addbmm addcdiv addcmul addmm addmv all amax amin any arange arccos arccosh arcsin arcsinh
    arctan arctan2 arctanh argmax asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_or bitwise_xor bmm
    broadcast_to cat chunk clamp clip concat cosh cross cummax cumprod diff div divide dstack einsum eq erfc erfinv
    exp2 eye flip float_power floor_divide fmod frac full full_like gcd ge greater greater_equal gt histc hstack
    imag index_select inverse isclose isfinite isinf isnan isneginf le lerp less less_equal linspace log10 log2
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logsumexp lt masked_select matmul maximum
    minimum mm mul mv nan_to_num nansum narrow ne neg negative nonzero not_equal ones_like outer polar pow prod ravel
    real reciprocal remainder repeat_interleave reshape roll round scatter searchsorted sign sinc sinh split sqrt
    square squeeze stack sum swapaxes t tan tril triu unbind unique_consecutive unsqueeze vstack xlogy zeros_like""",
    **{name: method[name] for name in ("allclose", "clone", "index_add", "mean", "unique")},
    **{name: method[name] for name in ("scatter_add", "select", "triangular_solve")},
    add=add_scaled,
    sub=ops.subtract,
    bitwise_not=ops.invert,
    gather=ops.gather_elements,
    transpose=ops.swapaxes,
)


def _with_long_positions(result: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return result[0], result[1].long()


MINT.add(
    argmin=lambda input, dim=None, keepdim=False: ops.argmin(input, dim, keepdim).long(),
    argsort=lambda input, dim=-1, descending=False, stable=False: ops.argsort(input, dim, descending).long(),
    cdist=lambda x1, x2, p=2.0, compute_mode=None: ops.cdist(x1, x2, p),
    cummin=lambda input, dim: _with_long_positions(ops.cummin(input, dim)),
    count_nonzero=lambda input, dim=None: ops.count_nonzero(input, dim, False, int64),
    diag=lambda input, diagonal=0: input.diag(diagonal),
    median=lambda input, dim=None, keepdim=False: (
        input.ravel().median()[0] if dim is None else input.median(dim, keepdim)
    ),
    cumsum=lambda input, dim, dtype=None: ops.cumsum(accumulated(input, dtype), dim),
    empty=lambda *size, dtype=None, device=None: ops.zeros(unpacked(size), dtype),
    empty_like=lambda input, *, dtype=None, device=None: ops.zeros_like(input, dtype=dtype),
    equal=lambda input, other: input.shape == other.shape and bool((input == other).all()),
    kthvalue=lambda input, k, dim=-1, keepdim=False: input.kthvalue(k, dim, keepdim),
    meshgrid=lambda *tensors, indexing=None: ops.meshgrid(*tensors, indexing=indexing or "ij"),
    ones=lambda size, *, dtype=None: ops.ones(size, dtype),
    softmax=lambda input, dim, *, dtype=None: ops.softmax(as_type(input, dtype), dim),
    sort=lambda input, dim=-1, descending=False, stable=False: _with_long_positions(ops.sort(input, dim, descending)),
    trace=lambda input: input.trace(),
    take=lambda input, index: input.take(index, None, "raise"),
    tile=lambda input, dims: input.tile(dims),
    topk=lambda input, k, dim=-1, largest=True, sorted=True: _with_long_positions(ops.topk(input, k, dim, largest)),
    zeros=lambda size, *, dtype=None: ops.zeros(size, dtype),
)
MINT.add_views(
    flatten=lambda input, start_dim=0, end_dim=-1: input.flatten(start_dim, end_dim),
    permute=lambda input, dims: input.permute(dims),
)


def _define_of_floats(name: str) -> None:
    MINT.add(**{name: lambda input: getattr(ops, name)(as_float(input))})


def _define_rounding(name: str) -> None:
    MINT.add(**{name: lambda input: getattr(ops, name)(input) if input.dtype.numpy not in BITS else input})


def _define_spread(name: str) -> None:
    function = getattr(ops, name)

    def spread(input: Tensor, dim: Any = None, *, correction: Any = 1, keepdim: Any = False) -> Any:
        return function(input, dim, correction, keepdim)

    MINT.add(**{name: spread})


def _define_extreme(name: str) -> None:
    def body(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        """Of all elements; along an axis, with the positions; or of two tensors."""
        if (other := dim if isinstance(dim, Tensor) else other) is not None:
            return getattr(ops, f"{name}imum")(input, other)
        return getattr(ops, f"a{name}")(input) if dim is None else getattr(ops, name)(input, dim, keepdim)

    MINT.add(**{name: body})


for _define, _names in (
    (_define_of_floats, "cos erf exp expm1 log log1p rsqrt sigmoid sin tanh"),
    (_define_rounding, "ceil floor trunc"),
    (_define_spread, "std std_mean var var_mean"),
    (_define_extreme, "max min"),
):
    for _name in _names.split():
        _define(_name)
MINT["fix"] = MINT["trunc"]


@MINT
def bincount(input: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    return ops.bincount(input, ops.ones(input.shape, int64) if weights is None else weights, minlength)


@MINT
def dot(input: Tensor, other: Tensor) -> Tensor:
    need_rank(input, 1)
    need_rank(other, 1)
    return ops.dot(input, other)


MINT["vdot"] = dot


@MINT
def norm(input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if p == "nuc":
        return ops.matrix_norm(input, p, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    return ops.vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@MINT
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    return ops.nonzero(condition, as_tuple=True) if input is None is other else ops.where(condition, input, other)


LINALG = Dialect("matrix_norm norm qr vector_norm", inv=ops.inverse)
SPECIAL = Dialect("erfc exp2 round sinc", expm1=MINT["expm1"], log1p=MINT["log1p"])
