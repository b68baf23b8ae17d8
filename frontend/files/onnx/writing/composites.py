"""The composites that ONNX has as operators of its own. Any other is written as its primitives.

A rule gets the type of the first result, the composite's arguments and its attributes. It returns the function that
writes the node, or None where ONNX's operator would compute something else.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .....ir.graph import Graph, Node
from .....ir.primitive import Kind, Primitive
from .....ir.primitives import PAD, REQUIRE
from .....ir.primitives.composite import COMPOSITE
from .....ir.sizes import at_most, symbols_in
from .....ir.types import F16, F32, F64, I32, I64, DType, Shape, TensorType
from .nodes import NodeWriter
from .primitives import conv, sides, top_k

Write = Callable[..., str | Sequence[str]]
"""Takes the NodeWriter, and the composite's arguments as they are after the passes."""

Rule = Callable[..., Write | None]

# A composite that has lost its decomposition.
WHOLE = Primitive("whole", Kind.STRUCTURE, lambda *_, types, **attrs: list(types), NotImplemented, is_listed=False)

_SINGLE, _DOUBLE_TOO = (F32, F16), (F32, F16, F64)  # in which ONNX Runtime has an operator
_RULES: dict[str, tuple[Rule, Sequence[DType]]] = {}


def keep_whole(graph: Graph) -> None:
    """Readers come first, so that a rule still finds the names of the composites before it."""
    for node in reversed(graph.ordered(COMPOSITE)):
        attrs, operands = dict(node.attrs), node.operands[len(node.results) :]
        name, _, absent = attrs.pop("name"), attrs.pop("count"), attrs.pop("absent")
        rule, dtypes = _RULES.get(name, (None, ()))
        if (
            not rule
            or operands[0].dtype not in dtypes
            or not all(each.type.size for each in (*operands, *node.results))
        ):
            continue
        if name == "max_pool":
            operands, attrs["padding"] = _without_zero_padding(operands[0], attrs["padding"])
        arguments = _with_gaps([each.type for each in operands], absent)
        if write := rule(node.results[0].type, *arguments, **attrs):
            types = tuple(each.type for each in node.results)
            whole = graph.append(WHOLE, operands, {"write": write, "absent": absent, "types": types}, node)
            graph.replace(node, *whole.results)
            if name == "recurrent":  # without a step, ONNX Runtime loses the state
                graph.append(REQUIRE, [], {"left": 1, "relation": "<=", "right": operands[0].shape[0]}, whole)


def write_whole(op: NodeWriter, node: Node) -> Sequence[str]:
    written = node.attrs["write"](op, *_with_gaps(node.operands, node.attrs["absent"]))
    return [written] if isinstance(written, str) else written


def _with_gaps(items: Sequence[Any], absent: Sequence[int]) -> list[Any]:
    given = iter(items)
    return [None if place in absent else next(given) for place in range(len(items) + len(absent))]


def _without_zero_padding(x: Any, padding: Any) -> tuple[list[Any], Any]:
    """After a ReLU, zeros around an image never win a maximum, so they may be the pool's own padding."""
    if x.node.prim is PAD:
        (inner, fill), (batch, channels, *widths) = x.node.operands, x.node.attrs["padding"]
        is_zero = fill.node.prim.name == "const" and fill.node.attrs["value"] == 0
        if (
            is_zero
            and batch == channels == (0, 0)
            and inner.node.prim is COMPOSITE
            and inner.node.attrs["name"] == "relu"
        ):
            return [inner], tuple((a + c, b + d) for (a, b), (c, d) in zip(padding, widths, strict=True))
    return [x], padding


def _rule(dtypes: Sequence[DType]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES[rule.__name__.lstrip("_")] = rule, dtypes
        return rule

    return register


def _node(op_type: str, **attrs: Any) -> Write:
    return lambda op, *arguments: op(op_type, *arguments, **attrs)


def _alike(result: TensorType, *arguments: TensorType | None) -> bool:
    """ONNX promotes no dtype."""
    return all(each is None or each.dtype == result.dtype for each in arguments)


# Activations.


def _activation(op_type: str, result: TensorType, x: TensorType, *rest: TensorType, **attrs: Any) -> Write | None:
    if not _alike(result, x, *rest) or result != x or symbols_in([*attrs.values()]):
        return None
    return _node(op_type, **{name: each if isinstance(each, str) else float(each) for name, each in attrs.items()})


_RULES |= {
    "relu": (partial(_activation, "Relu"), _DOUBLE_TOO),
    "sigmoid": (partial(_activation, "Sigmoid"), _DOUBLE_TOO),
    "gelu": (partial(_activation, "Gelu"), _SINGLE),
    "leaky_relu": (partial(_activation, "LeakyRelu"), _SINGLE),
    "prelu": (partial(_activation, "PRelu"), _SINGLE),
    "elu": (partial(_activation, "Elu"), _SINGLE),
    "softplus": (partial(_activation, "Softplus"), _SINGLE),
    "hard_sigmoid": (partial(_activation, "HardSigmoid", alpha=1 / 6, beta=0.5), _SINGLE),
    "hard_swish": (partial(_activation, "HardSwish"), _SINGLE),
}


@_rule(_DOUBLE_TOO)
def _silu(result: TensorType, x: TensorType) -> Write:
    return lambda op, x: op("Mul", x, op("Sigmoid", x))


@_rule(_DOUBLE_TOO)
def _clip(result: TensorType, x: TensorType, *, low: Any, high: Any) -> Write | None:
    """A bound that is left out would be the largest finite number."""
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    if result != x or not all(isinstance(each, int | float) and not math.isnan(each) for each in bounds):
        return None
    with np.errstate(over="ignore"):
        arrays = [np.array(float(each), x.dtype) for each in bounds]
    return lambda op, x: op("Clip", x, *arrays)


@_rule(_DOUBLE_TOO)
def _softmax(result: TensorType, x: TensorType, *, axes: Shape) -> Write | None:
    return _node("Softmax", axis=axes[0]) if len(axes) == 1 else None


@_rule(_DOUBLE_TOO)
def _log_softmax(result: TensorType, x: TensorType, *, axes: Shape) -> Write | None:
    return _node("LogSoftmax", axis=axes[0]) if len(axes) == 1 else None


# Reductions and normalization. An epsilon has 32 bits in ONNX, which is too few for float64.


@_rule(_DOUBLE_TOO)
def _mean(result: TensorType, x: TensorType, *, axes: Shape) -> Write | None:
    """The mean of nothing is NaN, where ONNX Runtime gives 0."""
    if not axes or not all(at_most(1, x.shape[axis]) for axis in axes):
        return None
    return lambda op, value: op("ReduceMean", value, axes, keepdims=int(result.rank == x.rank))


@_rule((*_DOUBLE_TOO, I32, I64))
def _top_k(result: TensorType, x: TensorType, *, axis: int, largest: bool) -> Write:
    return lambda op, x: top_k(op, x, result.shape[axis], axis, largest)


@_rule(_SINGLE)
def _batch_norm(result: TensorType, *arguments: TensorType, epsilon: float) -> Write:
    return _node("BatchNormalization", epsilon=float(epsilon))


@_rule(_SINGLE)
def _layer_norm(result: TensorType, x: TensorType, gamma: Any, beta: Any, *, axis: int, epsilon: float) -> Write | None:
    shape = x.shape[axis:]
    if not shape or symbols_in(shape) or not _alike(result, x, gamma, beta):
        return None
    if any(each and each.shape != shape for each in (gamma, beta)):
        return None
    write = _node("LayerNormalization", axis=axis - x.rank, epsilon=float(epsilon))
    return lambda op, x, gamma, beta: write(op, x, gamma or np.ones(shape, x.dtype), beta)


@_rule(_SINGLE)
def _standardize(result: TensorType, x: TensorType, *, axes: Shape, epsilon: float) -> Write | None:
    """GroupNorm and InstanceNorm go through this, and a LayerNorm whose scale does not suit ONNX's."""
    if sorted(axes) != list(range(first := x.rank - len(axes), x.rank)):
        return None
    if first != 2 or len(axes) < 2 or symbols_in(channels := x.shape[1]):
        plain = _layer_norm(result, x, None, None, axis=first, epsilon=epsilon)
        return (lambda op, x: plain(op, x, None, None)) if plain else None
    write = _node("InstanceNormalization", epsilon=float(epsilon))
    return lambda op, x: write(op, x, np.ones(channels, x.dtype), np.zeros(channels, x.dtype))


# Products and windows.


@_rule(_DOUBLE_TOO)
def _dense(result: TensorType, x: TensorType, weight: TensorType, bias: Any) -> Write | None:
    fits = x.rank == 2 and _alike(result, x, bias) and (bias is None or bias.shape == weight.shape[:1])
    return _node("Gemm", transB=1) if fits else None


@_rule(_SINGLE)
def _conv(result: TensorType, *arguments: TensorType, **attrs: Any) -> Write | None:
    return partial(conv, **attrs) if _alike(result, *arguments) and not symbols_in(attrs["padding"]) else None


@_rule(_SINGLE)
def _conv_transpose(
    result: TensorType, x: TensorType, weight: TensorType, bias: Any, *, starts: Shape, groups: int, **steps: Shape
) -> Write | None:
    """What the result lacks of the whole one at its far end is padding. What it has more is `output_padding`."""
    window = weight.shape[2:]
    axes = zip(x.shape[2:], window, steps["strides"], steps["dilations"], starts, result.shape[2:], strict=True)
    ends = [(size - 1) * step + (taps - 1) * gap + 1 - start - count for size, taps, step, gap, start, count in axes]
    if not _alike(result, x, bias) or symbols_in([starts, ends, weight.shape]):
        return None
    extras = [max(-end, 0) for end in ends]
    if any(extra >= step for extra, step in zip(extras, steps["strides"], strict=True)):
        return None
    pads = [*starts, *(max(end, 0) for end in ends)]
    return _node("ConvTranspose", kernel_shape=window, pads=pads, output_padding=extras, group=groups, **steps)


def _pool(op_type: str, padding: Any, geometry: Any, **attrs: Any) -> Write | None:
    window, strides, dilations = geometry
    if len(window) > 3 or symbols_in([padding, geometry]):
        return None
    if any(max(pair) >= taps for pair, taps in zip(padding, window, strict=True)):
        return None
    attrs |= {"dilations": dilations} if max(dilations) > 1 else {}
    return _node(op_type, kernel_shape=window, strides=strides, pads=sides(padding), **attrs)


@_rule(_DOUBLE_TOO)
def _max_pool(result: TensorType, x: TensorType, *, padding: Any, geometry: Any) -> Write | None:
    return _pool("MaxPool", padding, geometry)


@_rule(_SINGLE)
def _avg_pool(result: TensorType, x: TensorType, *, padding: Any, counted: Any, geometry: Any) -> Write | None:
    counts_any = any(sides(counted))
    if counts_any and counted != padding:
        return None
    return _pool("AveragePool", padding, geometry, count_include_pad=int(counts_any))


# Resizing.

_GRIDS = {"corners": "align_corners", "centres": "half_pixel", "starts": "asymmetric"}


@_rule(_SINGLE)
def _resize(result: TensorType, x: TensorType, *, kernel: str, grid: str, scales: Any) -> Write | None:
    pairs = list(zip(x.shape[2:], result.shape[2:], strict=True))
    if grid == "corners" or not scales:
        wholes = [next((n for n in range(1, 65) if size * n == count), 0) for size, count in pairs]
        scales = wholes if all(wholes) and grid != "corners" else ()
    elif not all(map(_gives_its_size, scales, pairs)):
        return None
    attrs: dict[str, Any] = {"mode": kernel.removeprefix("soft "), "coordinate_transformation_mode": _GRIDS[grid]}
    if kernel == "nearest":
        if not all(_picks_alike(*pair, scales[n] if scales else 0, grid) for n, pair in enumerate(pairs)):
            return None
        attrs["nearest_mode"] = "floor" if grid == "starts" else "round_prefer_ceil"
    elif kernel == "soft cubic" and grid == "centres":
        attrs |= {"cubic_coeff_a": -0.5, "exclude_outside": 1}
    if scales:
        return lambda op, x: op("Resize", x, None, np.array([1, 1, *scales], F32), **attrs)
    return lambda op, x: op("Resize", x, None, None, result.shape, **attrs)


def _gives_its_size(scale: float, pair: tuple[int, int]) -> bool:
    """Whether ONNX, in float32, finds the same size. At an unchanged size, ONNX Runtime only copies."""
    size, count = pair
    return scale % 1 == 0 or (not symbols_in(pair) and size != count == int(np.float32(scale) * np.float32(size)))


def _picks_alike(size: int, count: int, scale: float, grid: str) -> bool:
    """On the border of two pixels, rounding decides. ONNX divides by the scale where cellc multiplies by a step."""
    if scale and scale % 1 == 0:
        return True
    if symbols_in((size, count)):
        return False
    numbers, single = np.arange(count, dtype=F32) + np.float32(0.5 if grid == "centres" else 0), np.float32
    if grid == "corners":
        last = max(count - 1, 1)
        own, theirs = numbers * single((size - 1) / last) + 0.5, numbers * single(size - 1) / single(last) + 0.5
    else:
        own, theirs = numbers * single(1 / scale if scale else size / count), numbers / single(scale or count / size)
    return np.array_equal(np.floor(own), np.floor(theirs))


# Recurrent layers.

# For each kind: ONNX's operator, the places of its gates among cellc's, and its attributes.
_LAYERS: dict[str, tuple[str, Shape, dict[str, Any]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "tanh": ("RNN", (0,), {}),
    "relu": ("RNN", (0,), {"activations": ["Relu"]}),
}


@_rule(_SINGLE)
def _recurrent(result: TensorType, *arguments: Any, kind: str, reverse: bool) -> Write | None:
    *tensors, lengths = arguments[:6]
    if not _alike(result, *tensors, *arguments[6:]) or (lengths and lengths.dtype not in (I32, I64)):
        return None
    op_type, gates, attrs = _LAYERS[kind]
    attrs = attrs | {"hidden_size": (hidden := result.shape[2]), "direction": "reverse" if reverse else "forward"}

    def write(
        op: NodeWriter, x: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any, lengths: Any, *state: Any
    ) -> list[str]:
        def reordered(*parts: Any) -> str:
            """The weights keep their names and values in the file. A runtime folds this when it loads them."""
            rows = np.concatenate([np.arange(hidden, dtype=I64) + gate * hidden for gate in gates])
            moved = [op("Gather", each, rows) if len(gates) > 1 else each for each in parts]
            return op("Unsqueeze", op("Concat", *moved, axis=0) if len(moved) > 1 else moved[0], (0,))

        biases = [each or np.zeros(len(gates) * hidden, x.dtype) for each in (b_ih, b_hh)]
        weights = reordered(w_ih), reordered(w_hh), reordered(*biases) if b_ih or b_hh else None
        steps = lengths and op.cast(op("Clip", op.cast(lengths, I64), np.int64(0), op.scalar(x.shape[0])), I32)
        starts = [op("Unsqueeze", each, (0,)) for each in state]
        y, *ends = op.several(1 + len(state), op_type, x, *weights, steps, *starts, **attrs)
        ends = [op("Squeeze", each, (0,)) for each in ends]
        if lengths:  # the state of an empty sequence stays as it is, where ONNX Runtime gives zeros
            has_steps = op("Unsqueeze", op("Less", np.int32(0), steps), (1,))
            ends = [op("Where", has_steps, end, start) for end, start in zip(ends, state, strict=True)]
        return [op("Squeeze", y, (1,)), *ends]

    return write
