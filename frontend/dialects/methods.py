"""Tensor's methods that have no record: those with two signatures, those in place, and questions about a tensor."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.primitives.checks import broadcast_dims
from ..context import GRAPH_MODE, settings
from ..dtype import bfloat16, int32, is_narrowing
from ..ops.arguments import as_axis, as_int, as_ints, need_rank, one_of, only_default, require, unpacked
from ..ops.arithmetic import as_float
from ..ops.calling import promote_all
from ..ops.index import scatters
from ..ops.index.gathers import brought_in_range
from ..ops.linalg.factorizations import solve_triangular
from ..ops.operator import Operator
from ..ops.spellings import publish
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor, layout_of
from ..tracing.trace import active_trace
from .dialect import Dialect, as_type, ops, overwritten

method = Dialect(soft_shrink=ops.softshrink, reverse=ops.flip, clone=ops.identity)
method.add(
    allclose=lambda x, other, rtol=1e-5, atol=1e-8, equal_nan=False: bool(
        x.isclose(other, rtol, atol, equal_nan).all()
    ),
    bfloat16=lambda x: ops.cast(x, bfloat16),
    count_nonzero=lambda x, axis=(), keep_dims=False, dtype=None: ops.count_nonzero(x, axis, keep_dims, dtype or int32),
    fill=lambda x, value: ops.full_like(x, value),
    fills=lambda x, value: ops.full_like(x, value),
    index_put=lambda x, indices, values, accumulate=False: ops.IndexPut(int(accumulate))(x, values, indices),
    mean=lambda x, axis=None, keep_dims=False, *, dtype=None: ops.mean(as_type(x, dtype), axis, keep_dims),
    move_to=lambda x, to="CPU", blocking=True: x.to(to),
    new_empty=lambda x, size, *, dtype=None, device=None: ops.zeros(size, dtype or x.dtype),
    new_full=lambda x, size, fill_value, *, dtype=None: ops.full(size, fill_value, dtype=dtype or x.dtype),
    new_ones=lambda x, size, dtype=None: ops.ones(size, dtype or x.dtype),
    new_zeros=lambda x, size, dtype=None: ops.zeros(size, dtype or x.dtype),
    qr=lambda x, some=True: ops.qr(x, "reduced" if some else "complete"),
    searchsorted=lambda x, v, side="left", sorter=None: ops.searchsorted(x, v, True, side=side, sorter=sorter),
    type_as=lambda x, other: ops.cast(x, other.dtype),
    where=lambda x, condition, y: ops.where(condition, x, y),
)
method.add_views(
    expand=lambda x, *size: ops.broadcast_to(x, unpacked(size)),
    reshape_as=lambda x, other: ops.reshape(x, other.shape),
    view_as=lambda x, other: ops.reshape(x, other.shape),
)


@method
def to(
    x: Tensor, *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False, copy: bool = False
) -> Any:
    """To a dtype, or that of another tensor. The result is a copy, and lies where `device_target` says."""
    for each in (*args, device):
        if isinstance(each, str):
            one_of(each.partition(":")[0], ("cpu", "gpu", "ascend"), "device")
        elif not isinstance(each, bool | None):
            dtype = each.dtype if isinstance(each, Tensor) else each
    return ops.cast(x, dtype or x.dtype)


@method
def type_(x: Tensor, dtype: Any = None) -> Any:
    return str(x.dtype) if dtype is None else x.astype(dtype)


@method
def sort(x: Tensor, axis: Any = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    """Every sort is stable."""
    return ops.sort(x, axis, descending)


@method
def argsort(x: Tensor, axis: Any = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Every sort is stable."""
    return ops.argsort(x, axis, descending)


def _define_spread(name: str) -> None:
    def body(
        x: Tensor,
        axis: Any = None,
        ddof: int = 0,
        keepdims: bool = False,
        *,
        dim: Any = (),
        correction: int | None = None,
        keepdim: bool | None = None,
    ) -> Tensor:
        """As on MindSpore's CPU, any of the last three makes the default correction 1 for `var` alone."""
        if dim != () or correction is not None or keepdim is not None:
            axis, keepdims = axis if dim == () else dim, bool(keepdim)
            ddof = int(name == "var") if correction is None else correction
        return getattr(ops, name)(as_float(x), axis, ddof, keepdims)

    method.add(**{name: body})


_define_spread("std")
_define_spread("var")


@method.view
def select(x: Tensor, dim: Any, index: Any) -> Tensor:
    """Also takes `(condition, y)`, and is then `where`."""
    if isinstance(dim, Tensor):
        return ops.where(dim, x, index)
    return x[
        (slice(None),) * as_axis(x, dim)
        + (index if isinstance(index, Tensor) and not index.ndim else as_int(index, "index"),)
    ]


@method
def repeat(x: Tensor, *repeats: Any, axis: Any = ()) -> Tensor:
    """As `tile`. With an axis, as NumPy's."""
    return x.tile(*repeats) if axis == () else ops.repeat_interleave(x, unpacked(repeats), axis)


@method
def diag(x: Tensor, diagonal: Any = None) -> Tensor:
    """Without an offset, `ops.diag`. With one, that diagonal of a matrix, or a matrix with the vector there."""
    if diagonal is None:
        return ops.diag(x)
    need_rank(x, 1, 2)
    return ops.diagonal(x, diagonal) if x.ndim == 2 else ops.diagflat(x, diagonal)


@method
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """The result is sorted in any case."""
    only_default(dim=(dim, None))
    values, places = ops.sort(x.ravel())
    distinct, runs, counts = ops.unique_consecutive(values, True, True)
    inverse = ops.scatter(runs, 0, places, runs).reshape(x.shape)
    results = distinct, *[inverse] * return_inverse, *[counts] * return_counts
    return results if len(results) > 1 else distinct


@method
def scatter_add(x: Tensor, dim: Any, index: Any, src: Any = None) -> Tensor:
    """Also takes `(indices, updates)`, and is then `tensor_scatter_add`."""
    return ops.tensor_scatter_add(x, dim, index) if src is None else ops.scatter(x, dim, index, src, reduce="add")


@method
def index_add(x: Tensor, dim: Any, index: Tensor, source: Any = None, *, alpha: float = 1, axis: Any = None) -> Tensor:
    """Also takes `(indices, y, axis)`, and is then `ops.index_add`, which updates a Parameter."""
    if isinstance(dim, Tensor):
        return ops.index_add(x if isinstance(x, Parameter) else x.copy(), dim, index, source if axis is None else axis)
    return x.copy().index_add_(dim, index, source, alpha=alpha)


@method
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.ravel().index_put([index.ravel()], source.ravel(), accumulate).reshape(x.shape)


@method
def itemset(x: Tensor, *args: Any) -> Tensor:
    """A copy with one element changed. A single number counts in the flattened tensor."""
    if len(args) != 2 and (len(args), x.size) != (1, 1):
        raise ArgumentError(f"needs a position and a value, but got {len(args)} arguments.")
    place = as_ints(args[0] if len(args) == 2 else 0, "position")
    result = (x.ravel() if len(place) == 1 else x).copy()
    result[place] = args[-1]
    return result.reshape(x.shape)


@method
def resize(x: Tensor, *new_shape: Any) -> Tensor:
    """The flattened tensor, cut or filled with zeros."""
    shape = as_ints(unpacked(new_shape), "shape") if new_shape else x.shape
    require(min(shape, default=0) >= 0, f"sizes of 0 or more, but got {shape}")
    return ops.pad(x.ravel(), (0, math.prod(shape) - x.size)).reshape(shape)


@method
def choose(x: Tensor, choices: Any, mode: str = "clip") -> Tensor:
    index, *options = broadcast_together(x, *promote_all(list(map(Tensor, choices))))
    return ops.gather_elements(ops.stack(options), 0, brought_in_range(index, len(options), mode)[None])[0]


def broadcast_together(*tensors: Tensor) -> list[Tensor]:
    shape = broadcast_dims([each.ir_type for each in tensors])
    return [ops.broadcast_to(each, shape) for each in tensors]


@method
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    return solve_triangular(A, b, not upper, transpose, unitriangular), ops.identity(A)


for _name, _record in method.items():
    publish(f".{_name}", _record)


def _define_extreme(name: str) -> None:
    either = getattr(Tensor, name)

    def method(x: Tensor, *args: Any, **attrs: Any) -> Any:
        """MindSpore reads `x.max(1)` as PyTorch does when it runs eagerly, and as NumPy does when it compiles."""
        trace = active_trace()
        is_compiled = trace and (trace.in_jit or settings["mode"] == GRAPH_MODE)
        if "keepdims" in attrs or (is_compiled and "keepdim" not in attrs):
            return either(x, *args[2:], **dict(zip(("axis", "keepdims"), args, strict=False)), **attrs)
        return either(x, *args, **attrs)

    setattr(Tensor, name, functools.wraps(either)(method))


_define_extreme("max")
_define_extreme("min")


def define_in_place(name: str, compute: Callable[..., Tensor]) -> None:
    def body(x: Tensor, *args: Any, **attrs: Any) -> Tensor:
        with blaming(f"{name}_"):
            result = compute(x, *args, **attrs)
            if is_narrowing(result.dtype.numpy, x.dtype.numpy):
                raise ArgumentTypeError(f"cannot put its result {result.ir_type} into {x.ir_type}.")
            return overwritten(x, result)

    setattr(Tensor, f"{name}_", body)


def _define_update(update: Operator) -> None:
    def body(x: Tensor, *args: Any, **attrs: Any) -> Tensor:
        update.run(x, *args, **attrs)
        return x

    setattr(Tensor, update.name, body)


for _name in ("index_add_", "index_copy_", "index_fill_", "index_put_", "scatter_", "scatter_add_"):
    _define_update(getattr(scatters, _name))

_CHANGING = """abs add addcdiv addcmul addmm ceil clamp clip div erfinv exp fill fill_diagonal floor floor_divide
lerp log masked_fill masked_scatter mul neg pow put reciprocal remainder round sigmoid sign sqrt sub tanh tril triu"""
for _name in _CHANGING.split():
    define_in_place(_name, getattr(Tensor, _name))
define_in_place("zero", lambda x: x.fill(0))
define_in_place("copy", lambda x, src, non_blocking=False: src.astype(x.dtype).broadcast_to(x.shape))


def _strides(x: Tensor) -> tuple[int, ...]:
    """In elements."""
    return tuple(as_int(each, "stride") for each in layout_of(x).strides)


_QUESTIONS: dict[str, Callable[..., Any]] = {
    "__contains__": lambda x, value: bool((x == value).any()),
    "is_complex": lambda x: x.dtype.numpy.kind == "c",
    "is_contiguous": lambda x: layout_of(x).is_contiguous,
    "is_floating_point": lambda x: x.dtype.numpy.kind not in "biuc",
    "is_signed": lambda x: x.dtype.numpy.kind not in "bu",
    "ndimension": Tensor.dim,
    "nelement": Tensor.numel,
    "storage_offset": lambda x: layout_of(x).start(),
    "stride": lambda x, dim=None: list(_strides(x)) if dim is None else _strides(x)[as_axis(x, dim)],
    "value": Tensor.snapshot,
    "init_data": lambda x: x,  # a tensor gets its values when it is made
}
_PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    "H": lambda x: x.t().conj(),
    "mH": lambda x: x.adjoint(),
    "mT": lambda x: x.swapaxes(-2, -1),
    "has_init": lambda x: False,
    "is_meta": lambda x: False,
    "strides": lambda x: tuple(step * x.itemsize for step in _strides(x)),
}
for _name, _member in (_QUESTIONS | {name: property(get) for name, get in _PROPERTIES.items()}).items():
    setattr(Tensor, _name, _member)
