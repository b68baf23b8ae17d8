"""Gradient operators that are the vector-Jacobian product of a forward operator, and take its attributes."""

import inspect
from collections.abc import Callable
from typing import Any

from ...ir.types import BOOL, FLOATS, I32
from ..ops.arguments import as_ints
from ..ops.index import subscripts
from ..ops.index.gathers import gather_elements
from ..ops.nn import activations, losses, normalization, pools
from ..ops.operator import Operator, Random, Sample, operator
from ..ops.pullbacks import pulled_back
from ..ops.shape import shapes, slices
from ..ops.shape.creation import zeros
from ..ops.vision import resizing, warping
from ..tensor import Tensor, as_dtype

_KNOWN_WHILE_TRACING = {"shape", "size", "begin", "end", "strides", "paddings", "dim", "weight", "scales"}


def _define(name: str, forward: Operator, rule: Callable[..., Any], sample: Sample) -> None:
    """The rule takes the forward operator, with its attributes filled in, and then the operands."""

    def body(*operands: Any, **attrs: Any) -> Any:
        return rule(lambda *args: forward(*args, **attrs), *operands)

    operands = [
        each.replace(annotation=Any if each.name in _KNOWN_WHILE_TRACING else Tensor)
        for each in list(inspect.signature(rule).parameters.values())[1:]
    ]
    vars(body)["__signature__"] = inspect.Signature([*operands, *forward.convention.attributes])
    body.__doc__ = f"The gradient of {forward.name}. An operand that is one of its results has no effect."
    operator(name, sample, dtypes=forward.dtypes, wide=True)(body)


def _first(forward: Callable[..., Any], dy: Tensor, x: Tensor, *others: Any) -> Tensor:
    """The gradient for the first operand."""
    return pulled_back(lambda own: forward(own, *others), dy, x)[0]


def _linear(forward: Callable[..., Any], dy: Tensor, shape: Any, *others: Any) -> Tensor:
    """The same for a linear operator, which needs only the shape of that operand. Booleans count as 0 and 1."""
    numbers = as_dtype(dy, I32) if dy.dtype.numpy == BOOL else dy
    return _first(forward, numbers, zeros(shape, numbers.dtype), *others).astype(dy.dtype)


X, CHANCES, IMAGE, HALVED = Random(4, 7), losses.CHANCES, Random(2, 3, 4, 6), Random(2, 3, 2, 3)
VOLUME, EIGHTHS, BY_TWO = Random(1, 2, 2, 4, 4), Random(1, 2, 1, 2, 2), {"kernel_size": 2, "strides": 2}

for _name, _forward in {
    "ReluGrad": activations.relu,
    "ReLU6Grad": activations.relu6,
    "HSigmoidGrad": activations.hardsigmoid,
    "HSwishGrad": activations.hardswish,
    "SoftplusGrad": activations.softplus,
    "SiLUGrad": activations.silu,
    "FastGeLUGrad": activations.fast_gelu,
    "HShrinkGrad": activations.hardshrink,
    "SoftShrinkGrad": activations.softshrink,
}.items():
    _define(_name, _forward, lambda f, dy, x: _first(f, dy, x), Sample(X, X))

_define("GeLUGrad GeluGrad", activations.gelu_tanh, lambda f, dy, x, y: _first(f, dy, x), Sample(X, X, X))
_define("GluGrad", activations.glu, lambda f, dy, x: _first(f, dy, x), Sample(Random(4, 3), Random(4, 6)))
_define("PReLUGrad", activations.prelu, lambda f, dy, x, w: pulled_back(f, dy, x, w), Sample(X, X, Random(7)))
_define("L2NormalizeGrad", normalization.l2_normalize, lambda f, x, y, dy: _first(f, dy, x), Sample(X, X, X))
_define("LRNGrad", normalization.lrn, lambda f, dy, x, y: _first(f, dy, x), Sample(IMAGE, IMAGE, IMAGE))

for _name, _forward in {
    "SigmoidCrossEntropyWithLogitsGrad": losses.sigmoid_cross_entropy,
    "SmoothL1LossGrad": losses.smooth_l1_class,
}.items():
    _define(_name, _forward, lambda f, x, labels, dy: _first(f, dy, x, labels), Sample(X, CHANCES, X))

_define("KLDivLossGrad", losses.kl_div_class, lambda f, dy, x, y: _first(f, dy, x, y), Sample(Random(), X, CHANCES))
_define(
    "BinaryCrossEntropyGrad",
    losses.binary_cross_entropy_class,
    lambda f, x, labels, dy, weight=None: _first(f, dy, x, labels, weight),
    Sample(CHANCES, CHANCES, Random()),
)
_define(
    "NLLLossGrad",
    losses.nll_loss_class,
    lambda f, x, dy, labels, weight, total: _first(lambda own: f(own, labels, weight)[0], dy, x),
    Sample(X, Random(), losses.CLASSES, Random(7, low=0.5), Random()),
)

for _name, _forward, _sample in (
    ("MaxPoolGrad", pools.max_pool_class, Sample(IMAGE, HALVED, HALVED, **BY_TWO)),
    ("AvgPoolGrad", pools.avg_pool_class, Sample(IMAGE, HALVED, HALVED, **BY_TWO)),
    ("MaxPool3DGrad", pools.max_pool3d_class, Sample(VOLUME, EIGHTHS, EIGHTHS, **BY_TWO)),
):
    _define(_name, _forward, lambda f, x, y, dy: _first(f, dy, x), _sample)

_define(
    "MaxPoolGradWithArgmax",
    pools.max_pool_with_argmax,
    lambda f, x, dy, argmax: _first(lambda own: f(own)[0], dy, x),
    Sample(IMAGE, HALVED, Random(*HALVED.shape, dtype=I32), **BY_TWO),
)

for _name, _forward in {
    "ResizeBilinearGrad": resizing.resize_bilinear,
    "ResizeBicubicGrad": resizing.resize_bicubic,
}.items():
    _define(_name, _forward, lambda f, dy, x: _linear(f, dy, x.shape, dy.shape[2:]), Sample(HALVED, IMAGE))

_define(
    "ResizeNearestNeighborGrad ResizeNearestNeighborV2Grad",
    resizing.resize_nearest,
    lambda f, dy, size: _linear(f, dy, dy.shape[:2] + as_ints(size, "size"), dy.shape[2:]),
    Sample(IMAGE, (3, 4)),
)
_define(
    "GridSampler2DGrad",
    warping.grid_sampler2d,
    lambda f, dy, x, grid: pulled_back(f, dy, x, grid),
    Sample(Random(2, 3, 3, 2), IMAGE, warping.GRID),
)
_define(
    "SliceGrad",
    slices.slice_of,
    lambda f, dy, x, begin, size: _linear(f, dy, x.shape, begin, size),
    Sample(Random(2, 3), X, (1, 2), (2, 3)),
)
_define(
    "StridedSliceGrad",
    subscripts.strided_slice,
    lambda f, dy, shape, begin, end, strides: _linear(lambda x: f(x, begin, end, strides).reshape(dy.shape), dy, shape),
    Sample(Random(2, 3), (4, 7), (1, 6), (3, 0), (1, -2)),
)
_define("FlattenGrad", shapes.flatten_class, lambda f, dy, shape: dy.reshape(shape), Sample(X, (4, 1, 7)))


@operator("GatherDGrad", Sample(Random(4, 7, dtype=I32, low=0), X, dim=0, shape=(5, 7)))
def gather_elements_grad(index: Tensor, grad: Tensor, *, dim: int, shape: Any) -> Tensor:
    return _linear(gather_elements, grad, shape, dim, index)


@operator(
    "ROIAlignGrad", Sample(Random(3, 2, 2, 2), warping.ROIS, xdiff_shape=(1, 2, 4, 5), **warping.BINS), dtypes=FLOATS
)
def roi_align_grad(
    dy: Tensor,
    rois: Tensor,
    *,
    xdiff_shape: Any,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sample_num: int = 2,
) -> Tensor:
    return _linear(warping.roi_align, dy, xdiff_shape, rois, pooled_height, pooled_width, spatial_scale, sample_num)
