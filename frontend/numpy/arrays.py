"""`mindspore.numpy`: making and rearranging arrays. Unlike NumPy's, its default dtypes have 32 bits."""

import math
from collections.abc import Callable
from numbers import Complex
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ShapeError
from ...ir.primitives.movement import with_item
from .. import dtype as dtypes
from ..control.calls import callee
from ..dialects.dialect import Dialect, ops
from ..dialects.methods import broadcast_together
from ..dtype import TYPES, float32, float64, int32, int64
from ..ops.arguments import as_axes, as_axis, as_ints, need_rank, one_of, only_default, require
from ..ops.calling import promote_all
from ..ops.index.gathers import brought_in_range
from ..ops.shape.diagonals import offsets
from ..ops.shape.shapes import laid_along
from ..ops.shape.slices import padded
from ..tensor import Tensor
from ..trees import leaves

NUMPY = Dialect(
    "argwhere column_stack diagonal dstack fliplr flipud hstack moveaxis ravel vstack",
    **{each.numpy.name: each for each in TYPES.values() if each.numpy.kind in "iufc"},
    **{name: getattr(np, name) for name in ("e", "inf", "nan", "newaxis", "pi")},
    bool_=dtypes.bool_,
    int_=int32,
    uint=dtypes.uint32,
    PINF=math.inf,
    NINF=-math.inf,
    float_=float32,
    copy=ops.identity,
)


def as_dtype(dtype: Any) -> Any:
    """Also from a name, or from one of Python's types."""
    name = getattr(dtype, "__name__", dtype)
    return dtype and ({"int": int32, "float": float32}.get(name) or dtypes.pytype_to_dtype(dtype))


def asarray(a: Any, dtype: Any = None) -> Tensor:
    if isinstance(a, tuple | list) and any(isinstance(leaf, Tensor) for leaf in leaves(a)):
        a = ops.stack(promote_all([asarray(item) for item in a]))
    elif not isinstance(a, Tensor):
        own = TYPES.get(np.asarray(a).dtype)
        a = Tensor(a, as_dtype(dtype) or {int64: int32, float64: float32}.get(own, own))  # pyright: ignore
    return a if dtype is None or a.dtype is as_dtype(dtype) else a.to(as_dtype(dtype))


def as_operands(*operands: Any) -> list[Any]:
    """A number follows the dtype of a tensor beside it. But beside narrow integers, it has 32 bits."""
    follows = any(isinstance(each, Tensor) and (each.itemsize >= 4 or each.is_floating_point()) for each in operands)
    return [each if follows and isinstance(each, Complex) else asarray(each) for each in operands]


def array(obj: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Tensor:
    x = asarray(obj, dtype)
    x = x.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else x
    return x.copy() if copy else x


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return ops.broadcast_to(asarray(fill_value, dtype), shape)


def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    return _full(asarray(a).shape if shape is None else shape, fill_value, dtype or asarray(a).dtype)


def _offsets(rows: int, columns: Any) -> Tensor:
    return offsets(rows, rows if columns is None else columns)


def _each(function: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    return lambda *arys: function(asarray(arys[0])) if len(arys) == 1 else [function(asarray(each)) for each in arys]


def _split_along(axis: int) -> Callable[..., Any]:
    return lambda x, indices_or_sections: split(x, indices_or_sections, min(axis, x.ndim - 1) if axis == 1 else axis)


NUMPY.update(array=array, asarray=asarray, isscalar=lambda element: isinstance(element, int | float | str))
NUMPY.add(
    asfarray=lambda a, dtype=float32: asarray(a, dtype if as_dtype(dtype).numpy.kind == "f" else float32),
    bartlett=lambda M: ops.bartlett_window(max(M, 0), False),
    blackman=lambda M: ops.blackman_window(max(M, 0), False),
    broadcast_arrays=lambda *args: broadcast_together(*map(asarray, args)),
    choose=lambda a, choices, mode="clip": asarray(a).choose([asarray(each) for each in choices], mode),
    diag=lambda v, k=0: v.diag(k),
    diag_indices=lambda n, ndim=2: (arange(n),) * ndim,
    diagflat=lambda v, k=0: ops.diagflat(v, k),
    empty=lambda shape, dtype=float32: _full(shape, 0, dtype),
    empty_like=lambda prototype, dtype=None, shape=None: _full_like(prototype, 0, dtype, shape),
    eye=lambda N, M=None, k=0, dtype=float32: asarray(_offsets(N, M) == k, dtype),
    flip=lambda m, axis=None: ops.flip(m, as_axes(m, axis)),
    full=_full,
    full_like=_full_like,
    hamming=lambda M: ops.hamming_window(max(M, 0), False),
    hanning=lambda M: ops.hann_window(max(M, 0), False, dtype=float32),
    identity=lambda n, dtype=float32: ops.eye(n, n, as_dtype(dtype)),
    ix_=lambda *args: meshgrid(*args, sparse=True, indexing="ij"),
    ones=lambda shape, dtype=float32: _full(shape, 1, dtype),
    ones_like=lambda a, dtype=None, shape=None: _full_like(a, 1, dtype, shape),
    rand=lambda *shape, dtype=float32: ops.rand(*shape, dtype=as_dtype(dtype)),
    randn=lambda *shape, dtype=float32: ops.randn(*shape, dtype=as_dtype(dtype)),
    repeat=lambda a, repeats, axis=None: ops.repeat_interleave(a, repeats, axis),
    rot90=lambda a, k=1, axes=(0, 1): ops.rot90(a, k, axes),
    size=lambda a, axis=None: a.size if axis is None else a.shape[as_axis(a, axis)],
    take=lambda a, indices, axis=None, mode="clip": a.take(asarray(indices), axis, mode),
    tile=lambda a, reps: a.tile(reps),
    tri=lambda N, M=None, k=0, dtype=float32: asarray(_offsets(N, M) <= k, dtype),
    tril=lambda m, k=0: ops.tril(m, k),
    tril_indices=lambda n, k=0, m=None: tuple(map(asarray, np.tril_indices(n, k, m))),
    tril_indices_from=lambda arr, k=0: NUMPY["tril_indices"](arr.shape[0], k, arr.shape[1]),
    triu=lambda m, k=0: ops.triu(m, k),
    triu_indices=lambda n, k=0, m=None: tuple(map(asarray, np.triu_indices(n, k, m))),
    triu_indices_from=lambda arr, k=0: NUMPY["triu_indices"](arr.shape[0], k, arr.shape[1]),
    vander=lambda x, N=None, increasing=False: ops.vander(asarray(x), N)[:, :: -1 if increasing else 1],
    zeros=lambda shape, dtype=float32: _full(shape, 0, dtype),
    zeros_like=lambda a, dtype=None, shape=None: _full_like(a, 0, dtype, shape),
)
NUMPY.add_views(
    array_split=lambda x, indices_or_sections, axis=0: list(ops.tensor_split(x, indices_or_sections, axis)),
    atleast_1d=_each(ops.atleast_1d),
    atleast_2d=_each(ops.atleast_2d),
    atleast_3d=_each(ops.atleast_3d),
    broadcast_to=lambda array, shape: ops.broadcast_to(array, shape),
    dsplit=_split_along(2),
    hsplit=_split_along(1),
    reshape=lambda x, new_shape: ops.reshape(x, new_shape),
    squeeze=lambda a, axis=None: ops.squeeze(a, axis),
    swapaxes=lambda x, axis1, axis2: ops.swapaxes(x, axis1, axis2),
    transpose=lambda a, axes=None: a.T if axes is None else a.permute(axes),
    vsplit=_split_along(0),
)


@NUMPY
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    values = ops.arange(start, stop, 1 if step is None else step, dtype=as_dtype(dtype))
    return values.int() if dtype is None and values.dtype is int64 else values


@NUMPY
def randint(minval: int, maxval: Any = None, shape: Any = None, dtype: Any = int32) -> Tensor:
    bounds = (0, minval) if maxval is None else (minval, maxval)
    return ops.randint(*bounds, as_ints(1 if shape is None else shape, "shape"), dtype=as_dtype(dtype))


@NUMPY
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    first, last, gaps = asarray(start, float64), asarray(stop, float64), num - endpoint
    values = asarray(ops.linspace(first, last, gaps + 1)[..., :num].moveaxis(-1, axis), dtype or float32)
    return (values, asarray((last - first) / (gaps or math.nan), dtype or float32)) if retstep else values


@NUMPY
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    return asarray(base ** linspace(start, stop, num, endpoint, False, float64, axis), dtype or float32)


@NUMPY
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    first, last = asarray(start, float64), asarray(stop, float64)
    shares = linspace(0 * first, 0 * last + 1, num, endpoint, False, float64)
    return asarray((first * (last / first) ** shares).moveaxis(0, axis), dtype or float32)


@NUMPY
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    axes = list(range(len(xi)))
    if one_of(indexing, ("xy", "ij"), "indexing") == "xy":
        axes[:2] = axes[1::-1]
    lines = [laid_along(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    return tuple(lines if sparse else broadcast_together(*lines))


@NUMPY
def indices(dimensions: Any, dtype: Any = int32, sparse: bool = False) -> Any:
    grids = meshgrid(*(arange(size, dtype=dtype) for size in dimensions), sparse=sparse, indexing="ij")
    return grids if sparse else ops.stack(grids)


class _Grid:
    """`mgrid` and `ogrid`, which are indexed with slices. An imaginary step is a number of points, with both ends."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            start, stop, step = key.start or 0, key.stop, key.step
            return linspace(start, stop, int(abs(step))) if isinstance(step, complex) else arange(start, stop, step)
        grids = meshgrid(*promote_all([self[each] for each in key]), sparse=self.sparse, indexing="ij")
        return list(grids) if self.sparse else ops.stack(grids)


NUMPY.update(mgrid=_Grid(sparse=False), ogrid=_Grid(sparse=True))


def _in_order(items: Any, order: str) -> Any:
    """With the one that changes fastest last."""
    return items[:: -1 if one_of(order, ("c", "f"), "order") == "f" else 1]


@NUMPY
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    return _in_order(tuple(ops.UnravelIndex()(asarray(indices), _in_order(as_ints(shape, "shape"), order))), order)


@NUMPY
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "clip", order: str = "C") -> Tensor:
    sizes, flat = as_ints(dims, "dims"), asarray(0)
    require(len(multi_index) == len(sizes), f"{len(sizes)} indices, but got {len(multi_index)}")
    for index, size in _in_order(list(zip(multi_index, sizes, strict=True)), order):
        flat = flat * size + brought_in_range(asarray(index), size, mode)
    return flat


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    lines = arr.moveaxis(axis, -1)
    results = stack([callee(func1d)(line, *args, **kwargs) for line in lines.reshape(-1, lines.shape[-1])])
    results, first = results.reshape(lines.shape[:-1] + results.shape[1:]), axis % arr.ndim
    added = range(results.ndim - arr.ndim + 1)
    return results.moveaxis([arr.ndim - 1 + each for each in added], [first + each for each in added])


def apply_over_axes(func: Callable[..., Any], a: Tensor, axes: Any) -> Tensor:
    for axis in as_ints(axes, "axes"):
        result = callee(func)(a, axis=axis)
        a = result if result.ndim == a.ndim else result.expand_dims(axis)
    return a


NUMPY.update(apply_along_axis=apply_along_axis, apply_over_axes=apply_over_axes, array_str=lambda a: str(a))


@NUMPY.view
def expand_dims(a: Tensor, axis: Any) -> Tensor:
    axes = as_ints(axis, "axes")
    return ops.moveaxis(a.reshape((1,) * len(axes) + a.shape), range(len(axes)), axes)


@NUMPY
def concatenate(arrays: Any, axis: Any = 0) -> Tensor:
    parts = promote_all([asarray(each) for each in arrays])
    return ops.concat([each.ravel() for each in parts]) if axis is None else ops.concat(parts, axis)


@NUMPY
def append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([arr, values], axis)


@NUMPY
def stack(arrays: Any, axis: int = 0) -> Tensor:
    return ops.stack(promote_all([asarray(each) for each in arrays]), axis)


@NUMPY.view
def split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = ops.tensor_split(x, indices_or_sections, axis)
    if isinstance(indices_or_sections, int) and parts[0].shape != parts[-1].shape:
        raise ShapeError(f"cannot cut axis {axis} of {x.ir_type} into {indices_or_sections} equal parts.")
    return list(parts)


@NUMPY
def roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return ops.roll(a, sum(as_ints(shift, "shifts")))
    return ops.roll(a, *np.broadcast_arrays(as_ints(shift, "shifts"), as_ints(axis, "axes")))


@NUMPY
def rollaxis(x: Tensor, axis: int, start: int = 0) -> Tensor:
    place = start + x.ndim if start < 0 else start
    return ops.moveaxis(x, axis, place - (as_axis(x, axis) < place))


@NUMPY
def take_along_axis(arr: Tensor, indices: Tensor, axis: Any) -> Tensor:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, as_axis(arr, axis))
    need_rank(indices, arr.ndim)
    shape = [
        own if each == axis or size == 1 else size
        for each, (size, own) in enumerate(zip(arr.shape, indices.shape, strict=True))
    ]
    return ops.gather_elements(arr.broadcast_to(with_item(shape, axis, -1)), axis, indices.broadcast_to(shape))


@NUMPY
def where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    return ops.where(asarray(condition).bool(), *as_operands(x, y))


@NUMPY
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ArgumentError(f"needs a choice for each of {len(condlist)} conditions, but got {len(choicelist)}.")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@NUMPY
def pad(
    arr: Tensor,
    pad_width: Any,
    mode: str = "constant",
    stat_length: Any = None,
    constant_values: Any = 0,
    end_values: Any = 0,
    reflect_type: str = "even",
) -> Tensor:
    only_default(stat_length=(stat_length, None), end_values=(end_values, 0), reflect_type=(reflect_type, "even"))
    mode = one_of(mode, ("constant", "edge", "wrap", "reflect", "symmetric"), "mode")
    widths, values = (np.broadcast_to(each, (arr.ndim, 2)).tolist() for each in (pad_width, constant_values))
    for axis, (pair, fills) in enumerate(zip(widths, values, strict=True)):
        if mode != "constant":
            arr = ops.gather(arr, Tensor(np.pad(np.arange(arr.shape[axis]), pair, mode)), axis)  # pyright: ignore
            continue
        for side, fill in zip(((pair[0], 0), (0, pair[1])), fills, strict=True):
            arr = padded(arr, with_item([(0, 0)] * arr.ndim, axis, side), value=fill)
    return arr
