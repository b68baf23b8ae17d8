"""Scales gradients down, so that their joint norm stays within a bound."""

from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError
from ....ir.types import FLOATS
from ...tensor import Tensor, apply, as_dtype, without_gradient
from ...trees import leaves, map_leaves
from ..arithmetic import maximum, sqrt, square, widened
from ..operator import operator
from ..reduce.reductions import reduce, reduce_sum
from ..shape.shapes import reshape


def _scaled(tensors: Any, factor: Tensor) -> Any:
    return map_leaves(lambda each: as_dtype(widened(each) * without_gradient(factor), each.dtype.numpy), tensors)


@operator("clip_by_global_norm", dtypes=FLOATS)
def clip_by_global_norm(x: Any, clip_norm: Any = 1.0, use_norm: Any = None) -> Any:
    norm = sqrt(sum(reduce_sum(square(widened(each))) for each in leaves(x))) if use_norm is None else use_norm
    return _scaled(tuple(x) if isinstance(x, list) else x, clip_norm / maximum(norm, clip_norm))


@operator("clip_by_norm", dtypes=FLOATS)
def clip_by_norm(x: Any, max_norm: Any, norm_type: float = 2.0, error_if_nonfinite: bool = False) -> Any:
    """Also by the norm of all the tensors together."""
    sizes = [abs(widened(each)) for each in leaves(x)]
    if norm_type == float("inf"):
        norm = reduce("maximum", apply(prims.CONCAT, *(reshape(each, -1) for each in sizes), axis=0), None, False)
    else:
        norm = sum(reduce_sum(each**norm_type) for each in sizes) ** (1 / norm_type)
    if error_if_nonfinite and not norm.isfinite():
        raise ArgumentError(f"found a norm of {norm.item()}, and error_if_nonfinite is True.")
    return _scaled(x, (max_norm / (norm + 1e-6)).clamp(None, 1))
