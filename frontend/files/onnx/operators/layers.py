"""Products, normalization and losses."""

from typing import Any

from .....ir import primitives as prims
from .....ir.errors import ShapeError
from .....ir.types import F64, FLOATS, I64
from ....ops.arguments import as_axis, need_rank, require
from ....ops.arithmetic import equal, rsqrt, select, square, widened
from ....ops.index.gathers import checked, take_along
from ....ops.linalg.contractions import einsum
from ....ops.linalg.factorizations import det
from ....ops.linalg.products import matmul
from ....ops.nn.channels import affine, per_channel
from ....ops.nn.normalization import group_norm, standardize
from ....ops.reduce.reductions import reduce_mean, reduce_sum
from ....ops.shape.shapes import broadcast_to, expand_dims, reshape, swapaxes
from ....ops.shape.slices import padded
from ....tensor import Tensor, apply, as_dtype
from ..stored import dtype_of
from ..table import choice, entry
from .reductions import log_softmax


@entry("MatMul")
def product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@entry("Gemm", wide=True)
def gemm(
    a: Tensor, b: Tensor, c: Any = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if x.dtype.numpy in FLOATS or factor % 1 == 0:
            return x if factor == 1 else x * (factor if x.dtype.numpy in FLOATS else int(factor))
        return as_dtype(x, F64) * factor

    need_rank(b, 2)
    a, b = (swapaxes(x, -1, -2) if is_turned and x.ndim > 1 else x for x, is_turned in ((a, transA), (b, transB)))
    result = scaled(matmul(a, b), alpha)
    if c is not None and beta:
        shape, result = result.shape, result + scaled(c, beta)
        if result.shape != shape:
            raise ShapeError(f"cannot add {c.ir_type} to a product of shape {shape}.")
    return as_dtype(result, a.dtype.numpy)


@entry("Einsum")
def contraction(*inputs: Tensor, equation: str) -> Tensor:
    return einsum(equation, *inputs)


@entry("Det", wide=True)
def determinant(x: Tensor) -> Tensor:
    return det(x)


@entry("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    choice("spatial", spatial, [1])
    wide = widened(x if x.ndim > 1 else expand_dims(x, 1))
    gamma, beta, centre, spread = (
        per_channel(wide, as_dtype(each, wide.dtype.numpy)) for each in (scale, bias, mean, variance)
    )
    if not training_mode:
        factor = gamma * rsqrt(spread + epsilon)
        return (
            reshape(as_dtype(apply(prims.SCALE_SHIFT, wide, factor, beta - centre * factor), x.dtype.numpy), x.shape),
        )
    standard, *moments = standardize(wide, [0, *range(2, wide.ndim)], epsilon)
    running = [
        as_dtype(old * momentum + reshape(new, -1) * (1 - momentum), old.dtype.numpy)
        for old, new in zip((mean, variance), moments, strict=True)
    ]
    return reshape(as_dtype(standard * gamma + beta, x.dtype.numpy), x.shape), *running


@entry("InstanceNormalization", wide=True)
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    require(x.ndim > 2, f"three axes or more, but got {x.ir_type}")
    return affine(standardize(x, range(2, x.ndim), epsilon)[0], scale, bias)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """In the precision that the model asks for, or in a higher one."""
    return as_dtype(x, F64) if dtype_of(stash_type) == F64 else widened(x)


@entry("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    """Before opset 21, a group has one scale and one bias."""
    if opset < 21:
        shape = num_groups, x.shape[1] // num_groups
        scale, bias = (reshape(broadcast_to(expand_dims(each, 1), shape), -1) for each in (scale, bias))
    return as_dtype(affine(group_norm(_stashed(x, stash_type), num_groups, eps=epsilon), scale, bias), x.dtype.numpy)


@entry("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    standard, mean, variance = standardize(_stashed(x, stash_type), range(as_axis(x, axis), x.ndim), epsilon)
    result = standard * scale if bias is None else standard * scale + bias
    statistics = (as_dtype(each, dtype_of(stash_type)) for each in (mean, rsqrt(variance + epsilon)))
    return as_dtype(result, x.dtype.numpy), *statistics


@entry("RMSNormalization SimplifiedLayerNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    wide = _stashed(x, stash_type)
    factor = rsqrt(reduce_mean(square(wide), range(as_axis(x, axis), x.ndim), keep_dims=True) + epsilon)
    return as_dtype(wide * factor * scale, scale.dtype.numpy)


@entry("LRN", wide=True)
def local_response(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    require(size > 0, f"a positive size, but got {size}")
    rank = x.ndim - 1
    squares = padded(expand_dims(square(x), 1), [(0, 0), (0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (rank - 1)])
    geometry = {"window": (size, *[1] * (rank - 1)), "strides": (1,) * rank, "dilations": (1,) * rank}
    sums = reshape(apply(prims.POOL, squares, op="add", **geometry), x.shape)
    return x / (bias + sums * (alpha / size)) ** beta


@entry("NegativeLogLikelihoodLoss", wide=True)
def likelihood_loss(
    x: Tensor, target: Tensor, weight: Any = None, *, ignore_index: Any = None, reduction: str = "mean"
) -> Tensor:
    if x.ndim < 2 or target.shape != x.shape[:1] + x.shape[2:]:
        raise ShapeError(f"needs a target for each item of {x.ir_type}, but got {target.ir_type}.")
    target = as_dtype(target, I64)
    counts = equal(target, target) if ignore_index is None else target != ignore_index
    classes = checked(select(counts, target, 0), x.shape[1], from_end=False)
    if weight is not None:
        per_channel(x, weight)
    shares = as_dtype(counts, x.dtype.numpy) if weight is None else select(counts, weight[classes], 0)
    losses = select(counts, -reshape(take_along(x, expand_dims(classes, 1), 1), target.shape) * shares, 0)
    if choice("reduction", reduction, ("none", "sum", "mean")) == "none":
        return losses
    return reduce_sum(losses) / reduce_sum(shares) if reduction == "mean" else reduce_sum(losses)


@entry("SoftmaxCrossEntropyLoss", wide=True)
def cross_entropy(
    scores: Tensor, labels: Tensor, weights: Any = None, *, ignore_index: Any = None, reduction: str = "mean"
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(scores, axis=1)
    return likelihood_loss(logs, labels, weights, ignore_index=ignore_index, reduction=reduction), logs
