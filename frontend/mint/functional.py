"""`mindspore.mint.nn.functional`: the functions of layers, with PyTorch's signatures and defaults."""

from collections.abc import Callable
from typing import Any

from ...ir.types import FLOATS
from ..dialects.dialect import Dialect, as_type, ops, overwritten
from ..dtype import int64
from ..ops.nn.channels import class_axis, on_batch
from ..ops.nn.windows import mode_and_widths
from ..ops.operator import Operator
from ..ops.vision.resizing import interpolated
from ..tensor import Tensor
from .functions import MINT, SPECIAL

FUNCTIONAL = Dialect(
    """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
    batch_norm conv_transpose2d cosine_embedding_loss cosine_similarity embedding grid_sample soft_margin_loss
    cross_entropy fold gelu glu group_norm hardshrink hardsigmoid hardswish l1_loss layer_norm
    logsigmoid max_unpool2d mish mse_loss pixel_shuffle prelu selu softplus softshrink unfold""",
    **{name: MINT[name] for name in ("flatten", "tanh")},
    linear=ops.dense,
)
FUNCTIONAL["interpolate"] = FUNCTIONAL["upsample"] = Operator("interpolate", interpolated, (), FLOATS, wide=True)


FUNCTIONAL.add(
    binary_cross_entropy=lambda input, target, weight=None, reduction="mean": ops.binary_cross_entropy(
        input, target, weight, reduction
    ),
    binary_cross_entropy_with_logits=lambda input, target, weight=None, reduction="mean", pos_weight=None: (
        ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)
    ),
    log_softmax=lambda input, dim=None, *, dtype=None: ops.log_softmax(as_type(input, dtype), class_axis(input, dim)),
    nll_loss=lambda input, target, weight=None, ignore_index=-100, reduction="mean": ops.nll_loss(
        input, target, weight, ignore_index, reduction
    ),
    normalize=lambda input, p=2.0, dim=1, eps=1e-12: input / ops.vector_norm(input, p, dim, True).clamp(eps),
    pad=lambda input, pad, mode="constant", value=None: ops.pad(input, pad, mode, value),
    smooth_l1_loss=lambda input, target, reduction="mean", beta=1.0: ops.smooth_l1_loss(input, target, beta, reduction),
    softmax=lambda input, dim=None, dtype=None: ops.softmax(as_type(input, dtype), class_axis(input, dim)),
)
SPECIAL["log_softmax"] = FUNCTIONAL["log_softmax"]


@FUNCTIONAL
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    return ops.one_hot(tensor, int(tensor.max()) + 1 if num_classes == -1 else num_classes).to(int64)


@FUNCTIONAL
def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    return ops.kl_div(input, target.exp() if log_target else target, reduction)


@FUNCTIONAL
def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return ops.max_pool2d(input, kernel_size, stride, padding, dilation, return_indices, ceil_mode)


def _define_windows(rank: int) -> None:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        options = stride, *mode_and_widths(padding), dilation, groups
        return on_batch(lambda batch: getattr(ops, f"conv{rank}d")(batch, weight, bias, *options), input, rank)

    def average(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> Tensor:
        options = kernel_size, stride or kernel_size, padding, ceil_mode, count_include_pad, divisor_override or 0
        return getattr(ops, f"avg_pool{rank}d")(input, *options)

    FUNCTIONAL.add(**{f"conv{rank}d": convolve, f"avg_pool{rank}d": average})


for _rank in (1, 2, 3):
    _define_windows(_rank)
MINT["conv2d"] = FUNCTIONAL["conv2d"]


def _define_in_place(name: str, compute: Callable[..., Tensor]) -> None:
    """`inplace` follows the function's own arguments, and a name that ends in an underscore implies it."""
    count = compute.__code__.co_argcount - 1

    def function(input: Tensor, *args: Any, inplace: bool = False, **attrs: Any) -> Tensor:
        result = compute(input, *args[:count], **attrs)
        return overwritten(input, result) if inplace or any(args[count:]) else result

    FUNCTIONAL[name] = function
    FUNCTIONAL[f"{name}_"] = lambda input, *args, **attrs: function(input, *args, inplace=True, **attrs)


for _name, _compute in {
    "dropout": lambda x, p=0.5, training=True: ops.dropout(x, p, training),
    "dropout2d": lambda x, p=0.5, training=True: ops.dropout2d(x, p, training),
    "elu": lambda x, alpha=1.0: ops.elu(x, alpha),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: ops.hardtanh(x, min_val, max_val),
    "leaky_relu": lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
    "relu": lambda x: ops.relu(x),
    "relu6": lambda x: ops.relu6(x),
    "sigmoid": lambda x: MINT["sigmoid"](x),
    "silu": lambda x: ops.silu(x),
    "threshold": lambda x, threshold, value: ops.threshold(x, threshold, value),
}.items():
    _define_in_place(_name, _compute)
