"""What each of MINDIR's operators is in cellc.

Most are the operator classes. The functions here take a node's inputs in their order, and its attributes by name.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.errors import ArgumentError, UnsupportedError
from ... import v1  # noqa: F401 - it defines the classes of the gradient operators
from ...control.staging import choose
from ...dialects.dialect import as_type, ops
from ...dtype import int32, int64
from ...mint.functional import FUNCTIONAL
from ...mint.functions import LINALG, MINT
from ...ops import arithmetic
from ...ops.arguments import only_default
from ...ops.collectives import COLLECTIVES
from ...ops.nn import activations, normalization, windows
from ...ops.reduce import reductions
from ...ops.shape import creation, slices
from ...ops.spellings import CLASSES, FUNCTIONS
from ...tensor import Tensor
from ...tracing.symbolic_sizes import smaller

Function = Callable[..., Any]

# These arrange values and calls. They get order tokens too, and their attributes mean nothing to a result.
STRUCTURAL: dict[str, Function] = {
    **dict.fromkeys(["MakeTuple", "RealMakeTuple", "make_list"], lambda *items: items),
    **dict.fromkeys(["TupleGetItem", "RealTupleGetItem", "list_getitem"], operator.getitem),
    "UpdateState": lambda token, *_: token,  # nodes run in the file's order
    "Depend": lambda value, *_: value,
    "Load": lambda tensor, *_: tensor.snapshot(),
    "Partial": partial,
    "Switch": lambda condition, yes, no: lambda *args: choose(condition, lambda: yes(*args), lambda: no(*args)),
}


class PartialResults(dict[int, Any]):
    """Some of an operator's results, by their places."""

    def __missing__(self, number: int) -> Any:
        raise UnsupportedError(f"does not compute all results of this MINDIR operator, and result {number} is read.")


def _named(functions: dict[str, Any], names: str) -> dict[str, Function]:
    """`LogSumExp` and `AcosExt` stand for logsumexp and acos, and `Mean=avg` for avg."""
    pairs = (name.partition("=") for name in names.split())
    return {name: functions[own or name.removesuffix("Ext").lower()] for name, _, own in pairs}


def _reduce_sum(x: Tensor, axis: Any = (), keep_dims: bool = False, skip_mode: bool = False) -> Tensor:
    return x if skip_mode and axis == () else reductions.reduce_sum(x, axis, keep_dims)


def _conv3d(x: Tensor, w: Tensor, *, pad_mode: str, pad: Any, strides: Any, dilations: Any, group: int) -> Tensor:
    return windows.conv3d(x, w, None, strides, pad_mode, pad, dilations, group)


def _convolution(
    x: Tensor, w: Tensor, bias: Any, stride: Any, pads: Any, dilation: Any, transposed: bool, extra: Any, groups: int
) -> Tensor:
    if transposed:
        return ops.conv_transpose2d(x, w, bias, stride, pads, extra, groups, dilation)
    return FUNCTIONAL[f"conv{w.ndim - 2}d"](x, w, bias, stride, pads, dilation, groups)


def _padded_convolution(x: Tensor, w: Tensor, bias: Any, stride: Any, pad_mode: str, dilation: Any, groups: int) -> Any:
    return _convolution(x, w, bias, stride, pad_mode, dilation, False, 0, groups)


def _layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    weight, bias = (
        creation.fill(x.dtype, shape, 1 - n) if each is None else each for n, each in enumerate([weight, bias])
    )
    y, mean, variance = normalization.layer_norm(x, weight, bias, -len(shape), -len(shape), eps)
    return y, mean, arithmetic.rsqrt(variance + eps)


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> PartialResults:
    return PartialResults({0: ops.batch_norm(x, mean, variance, weight, bias, training, momentum, eps)})


def _batch_norm_saving(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    data_format: str = "NCHW",
) -> tuple[Tensor, ...]:
    """BatchNormGrad reads the statistics from the last two results."""
    y, *statistics, _, _ = ops.BatchNorm(is_training, epsilon, momentum, data_format)(x, scale, bias, mean, variance)
    return y, *statistics, *statistics


def _layer_norm_gradient(
    x: Tensor,
    dy: Tensor,
    variance: Tensor,
    mean: Tensor,
    gamma: Tensor,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 0.0,
) -> Any:
    return CLASSES["LayerNormGrad"](begin_norm_axis, begin_params_axis)(x, dy, variance + epsilon, mean, gamma)


def _max_pool3d(x: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str, pad_list: Any, ceil_mode: Any) -> Tensor:
    if pad_mode.upper() in ("CALCULATED", "PAD"):
        return ops.MaxPool3D(kernel_size, strides, "pad", pad_list, bool(ceil_mode))(x)
    return ops.MaxPool3D(kernel_size, strides, pad_mode)(x)


def _max_pool_with_argmax(x: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str) -> Any:
    return ops.MaxPoolWithArgmax(kernel_size[1:3], strides[1:3], pad_mode)(x)


def _max_pool_gradient(x: Tensor, dy: Tensor, argmax: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str) -> Any:
    return CLASSES["MaxPoolGradWithArgmax"](kernel_size[1:3], strides[1:3], pad_mode)(x, dy, argmax)


def _max_pool_with_argmax_v2(
    x: Tensor, *, kernel_size: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool, argmax_type: int
) -> Any:
    return ops.MaxPoolWithArgmaxV2(kernel_size, strides, pads[-2:], dilation, ceil_mode, _POSITIONS[argmax_type])(x)


def _max_pool3d_with_argmax(
    x: Tensor, *, ksize: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool, argmax_type: str = "int64"
) -> Any:
    return ops.MaxPool3DWithArgmax(ksize, strides, pads, dilation, ceil_mode, argmax_type=_POSITIONS[argmax_type])(x)


_POSITIONS = {3: int32, 4: int64, "int32": int32, "int64": int64}


def _max_unpool(x: Tensor, argmax: Tensor, *, ksize: Any, strides: Any, pads: Any, output_shape: Any) -> Tensor:
    return CLASSES[f"MaxUnpool{x.ndim - 2}D"](ksize, strides, pads[2:], output_shape)(x, argmax)


def _pad(
    x: Tensor, widths: Any, value: Any = None, *, mode: str = "constant", paddings_contiguous: bool = True
) -> Tensor:
    only_default(paddings_contiguous=(paddings_contiguous, True))
    return slices.pad(x, widths, {"edge": "replicate"}.get(mode, mode), None if value is None else value.item())


def _upsample(mode: str, x: Tensor, size: Any, scales: Any, align_corners: Any = None) -> Tensor:
    return FUNCTIONAL["interpolate"](x, size, scales, mode, align_corners)


def _svd(x: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    return ops.svd(x, full_matrices) if compute_uv else PartialResults({0: ops.svd(x, compute_uv=False)})


def _placed(values: Any, *wanted: bool) -> PartialResults:
    """The first result is always there. Those that follow keep their places, whichever are wanted."""
    places = [number for number, is_wanted in enumerate([True, *wanted]) if is_wanted]
    return PartialResults(zip(places, values if any(wanted) else [values], strict=True))


def _unique_consecutive(x: Tensor, return_inverse: bool, return_counts: bool, dim: Any) -> PartialResults:
    return _placed(ops.unique_consecutive(x, return_inverse, return_counts, dim), return_inverse, return_counts)


def _unique(x: Tensor, sorted: bool, return_inverse: bool, return_counts: bool) -> PartialResults:
    return _placed(MINT["unique"](x, sorted, return_inverse, return_counts), return_inverse, return_counts)


def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduce: str = "none") -> Tensor:
    return ops.TensorScatterElements(axis, reduce)(x, indices, updates)


def _hamming_window(length: Tensor, *, periodic: bool, alpha: float, beta: float, dtype: int) -> Tensor:
    only_default(dtype=(dtype, 0))  # which is float32 here
    return ops.hamming_window(length.item(), periodic, alpha, beta)


def _add(x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return x + (other if alpha == 1 else other * alpha)


def _subtract(x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return x - (other if alpha == 1 else other * alpha)


def _copy_slices(x: Tensor, value: Tensor, begin: Any, end: Any, strides: Any) -> Tensor:
    copy = x.snapshot()
    copy[tuple(map(slice, begin, end, strides))] = value
    return copy


def _raise(kind: str, *parts: Any) -> None:
    raise ArgumentError(f"meets the model's own {kind}: {' '.join(each for each in parts if isinstance(each, str))}")


def _fill(x: Tensor, value: Any = 0) -> Tensor:
    return ops.broadcast_to(value if isinstance(value, Tensor) else Tensor(value, x.dtype), x.shape)


_ANY_DIM = -65530  # what Cross holds for None

_AS_IN_MINT = """AcosExt AcoshExt Addbmm Addmm Addmv ArgMinExt ArgSort AsinExt AsinhExt Atan2Ext AtanExt Baddbmm
    BatchMatMulExt=bmm BitwiseAndScalar=bitwise_and BitwiseAndTensor=bitwise_and BitwiseNot=bitwise_not
    BitwiseOrScalar=bitwise_or BitwiseOrTensor=bitwise_or BitwiseXorScalar=bitwise_xor BitwiseXorTensor=bitwise_xor
    ClampScalar=clamp ClampTensor=clamp ClampMin=clamp Clone CumminExt DiagExt DivMod=div DivMods=div Dot
    EqScalar=eq Exp2 FillScalar=full FlattenExt FmodScalar=fmod FmodTensor=fmod Frac FullLike=full_like
    GreaterEqualScalar=ge HistcExt IndexSelect=index_select IsNegInf Kthvalue LessScalar=lt LinSpaceExt Log10 Log2
    LogAddExp LogAddExp2 LogSumExp MatMulExt MatrixInverseExt=inverse MaxDim=max MeanExt MedianDim=median MinDim=min Mm
    Mv Nansum Narrow OnesLikeExt=ones_like Outer PowScalarTensor=pow PowTensorScalar=pow ProdExt
    RemainderScalarTensor=remainder RemainderTensorScalar=remainder RemainderTensorTensor=remainder
    RepeatInterleaveInt=repeat_interleave RepeatInterleaveTensor=repeat_interleave Round ScatterAddExt=scatter_add
    SortExt StackExt Std StdMean=std_mean TExt TopkExt TraceExt TrilExt Var VarMean=var_mean ZerosLikeExt=zeros_like
    ArgMaxExt Max Min SplitTensor=split SplitWithSize=split Chunk
    AddcdivExt AddcmulExt MedianExt Take XLogYScalarOther=xlogy XLogYScalarSelf=xlogy"""
_AS_IN_FUNCTIONAL = """AdaptiveAvgPool1D=adaptive_avg_pool1d AdaptiveAvgPool2DExt=adaptive_avg_pool2d
    AdaptiveAvgPool3DExt=adaptive_avg_pool3d AvgPool1D=avg_pool1d AvgPool2D=avg_pool2d AvgPool3DExt=avg_pool3d
    Col2ImExt=fold Conv1DExt Conv2DExt Conv3DExt ConvTranspose2D=conv_transpose2d EluExt Embedding Hardtanh
    Im2ColExt=unfold KLDiv=kl_div L1LossExt=l1_loss LeakyReLUExt=leaky_relu LogSoftmaxExt=log_softmax
    MaxUnpool2DExt=max_unpool2d MishExt MSELossExt=mse_loss SeLUExt SoftplusExt Threshold"""
_AS_IN_OPS = "Diagonal FFTFreq FFTShift IFFTShift MaskedFill=masked_fill MaskedFillScalar=masked_fill RFFTFreq Swiglu"

# Only these give a view. A write to any other result leaves the operand as it is.
VIEWS: dict[str, Function] = {
    **_named(MINT, "BroadcastToView=broadcast_to ChunkView=chunk ExpandDimsView=unsqueeze NarrowView=narrow"),
    **_named(MINT, "SelectExtView=select SplitTensorView=split SplitWithSizeView=split TransposeExtView=transpose"),
    **_named(MINT, "TransposeView=permute UnstackExtView=unbind View=reshape"),
    "Contiguous": lambda x: x if x.is_contiguous() else x.snapshot(),
    "DiagonalView": ops.diagonal,
    "SliceExtView": lambda x, dim, start, end, step: x[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))],
}

OWN: dict[str, Any] = {
    **_named(MINT, _AS_IN_MINT),
    **_named(FUNCTIONAL, _AS_IN_FUNCTIONAL),
    **_named(FUNCTIONS, _AS_IN_OPS),
    # Arithmetic, also on the sizes of a model that was exported for any
    **dict.fromkeys(["AddExt", "AddScalar", "ScalarAdd"], _add),
    **dict.fromkeys(["SubExt", "SubScalar", "ScalarSub"], _subtract),
    **dict.fromkeys(["Muls", "ScalarMul"], operator.mul),
    **dict.fromkeys(["Divs", "ScalarDiv"], operator.truediv),
    **dict.fromkeys(["FloorDivScalar", "ScalarFloorDiv"], operator.floordiv),
    **{f"Scalar{name}": getattr(operator, name.lower()) for name in ("Mod", "Pow", "Eq", "Lt", "Le", "Gt", "Ge")},
    "ScalarMin": smaller,
    "BoolNot": operator.not_,
    **dict.fromkeys(["tuple_equal", "list_equal"], operator.eq),
    "JoinedStr": lambda *parts: "".join(map(str, parts)),
    "raise": _raise,
    "TensorToScalar": lambda x: x.item(),
    "TensorToTuple": lambda x: tuple(x.tolist()),
    "TupleToTensor": lambda items, dtype=None: Tensor(items, dtype),
    "GeluExt": activations.gelu,
    "LogSigmoid": lambda x: PartialResults({0: ops.logsigmoid(x)}),
    # Reductions and linear algebra
    "ReduceSum": _reduce_sum,
    "SumExt": lambda x, axis, keep_dims, dtype: reductions.sum_of(x, axis, keep_dims, dtype=dtype),
    "EqualExt": lambda x, other: (x == other).all().reshape(1) if x.shape == other.shape else Tensor([False]),
    "CumsumExt": lambda x, dim, dtype: ops.cumsum(as_type(x, dtype), dim),
    "LinalgVectorNorm": LINALG["vector_norm"],
    "TraceV2": lambda x, offset, first, second, dtype: ops.diagonal(as_type(x, dtype), offset, first, second).sum(-1),
    "Cross": lambda x, other, dim=_ANY_DIM: ops.cross(x, other, None if dim == _ANY_DIM else dim),
    "Svd": _svd,
    "UniqueConsecutive": _unique_consecutive,
    "Unique2": _unique,
    # Making and moving elements
    "TensorMove": lambda x: x,
    "TensorCopySlices": _copy_slices,
    "IndexAddExt": lambda x, dim, index, source, alpha: x.snapshot().index_add_(dim, index, source, alpha=alpha),
    **dict.fromkeys(["Scatter", "ScatterValue"], ops.scatter),
    "TensorScatterElements": _scatter_elements,
    "NewOnes": lambda x, size, dtype: x.new_ones(size, dtype=dtype),
    "NewZeros": lambda x, size, dtype: x.new_zeros(size, dtype=dtype),
    "NonZeroExt": lambda x: ops.nonzero(x, as_tuple=True),
    "OneHotExt": lambda x, depth, on, off, axis: ops.one_hot(
        x, int(x.max()) + 1 if depth < 0 else depth, on, off, axis
    ),
    "Repeat": lambda x, repeats: x.repeat(repeats),
    "HammingWindow": _hamming_window,
    "SpaceToBatchND": lambda x, *, block_shape, paddings: ops.SpaceToBatchND(block_shape, paddings)(x),
    "PadV3": _pad,
    "ConstantPadND": lambda x, widths, value: ops.pad(x, widths, "constant", value),
    **{f"ReflectionPad{rank}D": lambda x, widths: ops.pad(x, widths, "reflect") for rank in (1, 2, 3)},
    **{f"ReplicationPad{rank}D": lambda x, widths: ops.pad(x, widths, "replicate") for rank in (1, 2, 3)},
    # Layers
    "Conv3D": _conv3d,
    "Convolution": _convolution,
    **{f"Conv{rank}DPadding": _padded_convolution for rank in (1, 2, 3)},
    "AdaptiveAvgPool2D": lambda x, output_size: ops.adaptive_avg_pool2d(x, [None if n < 0 else n for n in output_size]),
    "AdaptiveMaxPool1D": lambda x, output_size: ops.adaptive_max_pool1d(x, output_size[0], True),
    "MaxPool3D": _max_pool3d,
    "MaxPoolWithArgmax": _max_pool_with_argmax,
    "MaxPoolGradWithArgmax": _max_pool_gradient,
    "MaxPoolWithArgmaxV2": _max_pool_with_argmax_v2,
    "MaxPool3DWithArgmax": _max_pool3d_with_argmax,
    "MaxPoolWithIndices": ops.MaxPoolWithArgmaxV2.operator,
    "MaxPoolWithMask": lambda x, kernel, strides, pads, dilation, ceil_mode, argmax_type: PartialResults(
        {0: ops.max_pool2d(x, kernel, strides, pads, dilation, False, ceil_mode)}
    ),
    **dict.fromkeys(["MaxUnpool2D", "MaxUnpool3D"], _max_unpool),
    "BiasAdd": lambda x, bias, data_format="NCHW": ops.BiasAdd(data_format.replace("D", ""))(x, bias),
    "BatchNorm": _batch_norm_saving,
    "BatchNormExt": _batch_norm,
    "GroupNorm": lambda x, groups, gamma, beta, eps: PartialResults(
        {0: normalization.group_norm(x, groups, gamma, beta, eps)}
    ),
    "LayerNormExt": _layer_norm,
    **{f"UpsampleNearest{rank}D": partial(_upsample, "nearest") for rank in (1, 2)},
    **{f"Upsample{name}": partial(_upsample, name[:-2].lower()) for name in ("Linear1D", "Bilinear2D", "Bicubic2D")},
    # Gradients
    "GatherDGradV2": lambda x, dim, index, dy: CLASSES["GatherDGrad"](dim, x.shape)(index, dy),
    "LayerNormGrad": _layer_norm_gradient,
}


def pure(name: str) -> Function:
    return OWN.get(name) or CLASSES[name].operator


_ALSO_IN_PLACE = """AddExt Addmm ClampScalar ClampTensor Div DivMod DivMods Divs Erfinv Exp Floor Hardtanh IndexAddExt
    Log MaskedFillScalar Mul Muls ReLU RemainderTensorScalar RemainderTensorTensor Sigmoid Sign SiLU SubExt SubScalar
    Tanh Threshold"""
# `InplaceX` writes to its first operand what these compute.
_WRITTEN: dict[str, Any] = {
    **{name: pure(name) for name in _ALSO_IN_PLACE.split()},
    **_named(OWN, "AddsExt=AddExt Elu=EluExt MaskedFillTensor=MaskedFill ScatterAdd=ScatterAddExt"),
    **dict.fromkeys(["FloorDivide", "FloorDivides"], operator.floordiv),
    **dict.fromkeys(["ScatterSrc", "ScatterSrcReduce", "ScatterValue", "ScatterValueReduce"], ops.scatter),
    **dict.fromkeys(["FillScalar", "FillTensor", "Zero"], _fill),
    **dict.fromkeys(["IndexFillScalar", "IndexFillTensor"], ops.index_fill),
    "Copy": lambda x, source, non_blocking=False: _fill(x, source),
    "FillDiagonal": lambda x, value, wrap: x.snapshot().fill_diagonal_(value, wrap),
    "MaskedScatter": lambda x, mask, source: x.snapshot().masked_scatter_(mask, source),
    "IndexCopy": lambda x, dim, index, source: x.snapshot().index_copy_(dim, index, source),
    "IndexPut": lambda x, indices, values, accumulate: x.snapshot().index_put_(indices, values, accumulate),
}
IN_PLACE = {f"Inplace{name}": function for name, function in _WRITTEN.items()}


def is_supported(name: str) -> bool:
    """A collective in a file is for the group that exported it, whose size the file does not state."""
    return name not in COLLECTIVES and any(name in table for table in (STRUCTURAL, VIEWS, IN_PLACE, OWN, CLASSES))
