"""One or a few of ONNX's operators for each primitive."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .....ir import primitives as prims
from .....ir.errors import UnsupportedError
from .....ir.graph import Graph, Node, Value
from .....ir.primitive import Kind
from .....ir.sizes import at_most, symbols_in
from .....ir.types import BF16, BOOL, F32, F64, FLOATS, I64, U64, Shape, short_name
from .nodes import NodeWriter

_SAME = "Neg Floor Ceil Sqrt Exp Log Tanh Erf Sin Cos Add Sub Mul Div Equal Less MatMul"
_RENAMED = {name.lower(): name for name in _SAME.split()} | {
    **{"absolute": "Abs", "rint": "Round", "power": "Pow", "minimum": "Min", "maximum": "Max"},
    **{"less_equal": "LessOrEqual", "logical_not": "Not", "select": "Where"},
}
# ONNX Runtime has no kernel for these, and no wider dtype could stand in.
_MISSING = {F64: (prims.CONV, prims.ERF), U64: (prims.POW, prims.REDUCE, prims.ARGSORT, prims.SCAN)}
_TAKE_ANY_DTYPE = (prims.CONST, prims.CAST, prims.RESHAPE, prims.TRANSPOSE, prims.SLICE, prims.CONCAT, prims.GATHER)


def has(node: Node) -> bool:
    """Whether ONNX has this node, which some formats need spelled out."""
    attrs = node.attrs
    if node.prim is prims.POOL:
        x, is_plain = node.operands[0], max(attrs["dilations"]) == 1 and not symbols_in(attrs["window"])
        return (
            is_plain and x.dtype in FLOATS and x.dtype != F64 and x.type.rank <= 5 and attrs["op"] in ("add", "maximum")
        )
    if node.prim is prims.CONV:
        return not symbols_in(attrs["padding"])
    if node.prim is prims.SCAN:
        return attrs["op"] == "add"
    return node.prim is prims.ARGSORT and node.operands[0].dtype != U64


def change_dtypes(graph: Graph) -> None:
    """Few kernels take bfloat16 or uint64. float32 holds the first, and int64 has the second's bits."""
    for node in graph.ordered():
        if node.prim.kind is Kind.STRUCTURE or node.prim in _TAKE_ANY_DTYPE:
            continue
        ignores_sign = node.prim in (prims.NEG, prims.SELECT, prims.SCATTER, prims.SCAN, prims.REDUCE)
        ignores_sign = ignores_sign and node.attrs.get("op") not in ("maximum", "minimum")
        others = {BF16: F32, U64: I64} if ignores_sign else {BF16: F32}
        if any(each.dtype in others for each in node.operands):
            add = partial(graph.add, like=node)
            operands = [add(prims.CAST, x, dtype=others[x.dtype]) if x.dtype in others else x for x in node.operands]
            graph.rewrite(node, prims.CAST, [add(node.prim, *operands, **node.attrs)], dtype=node.result.dtype)


def write_primitive(op: NodeWriter, node: Node) -> str:
    name = node.prim.name
    if node.operands and node.prim in _MISSING.get(dtype := node.operands[0].dtype, ()):
        hint = "ONNX Runtime has no kernel for that. Cast to " + ("float32." if dtype == F64 else "int64.")
        raise UnsupportedError(f"cannot be written to ONNX, because it needs {name} in {short_name(dtype)}.", hint)
    if name in _RENAMED:
        return op(_RENAMED[name], *node.operands)
    if name not in _RULES:
        raise UnsupportedError(f"cannot be written to ONNX, because it needs a {name}.")
    return _RULES[name](op, *node.operands, **node.attrs)


def _trunc(op: NodeWriter, x: Value) -> str:
    return op("Where", op("Less", x, x.dtype.type(0)), op("Ceil", x), op("Floor", x))


def _expm1(op: NodeWriter, x: Value) -> str:
    """Unlike `exp(x) - 1`, this is accurate near zero."""
    return op("Mul", op("Tanh", op("Mul", x, x.dtype.type(0.5))), op("Add", op("Exp", x), x.dtype.type(1)))


def _log1p(op: NodeWriter, x: Value) -> str:
    """The quotient makes up for the rounding of `1 + x`."""
    one = x.dtype.type(1)
    rounded = op("Sub", total := op("Add", x, one), one)
    corrected = op("Mul", logarithm := op("Log", total), op("Div", x, rounded))
    return op("Where", op("Equal", total, one), x, op("Where", op("Equal", rounded, x), logarithm, corrected))


def _reshape(op: NodeWriter, x: Value, *, shape: Shape) -> str:
    """A constant shape helps other tools, so a size that varies is 0 for the input's own, or -1 for the rest."""
    varying = [axis for axis, size in enumerate(shape) if symbols_in(size)]
    if 0 not in shape and all(x.shape[axis : axis + 1] == (shape[axis],) for axis in varying):
        return op("Reshape", x, tuple(0 if symbols_in(size) else size for size in shape))
    if 0 not in shape and len(varying) == 1:
        return op("Reshape", x, tuple(-1 if symbols_in(size) else size for size in shape))
    return op("Reshape", x, shape, allowzero=1)


def _slice(op: NodeWriter, x: Value, *, starts: Shape, sizes: Shape, steps: Shape) -> str:
    """Going backward, an end of -1 would be the last element, so it is counted from the end."""
    cut = [axis for axis, own in enumerate(x.shape) if (starts[axis], sizes[axis], steps[axis]) != (0, own, 1)]
    if not cut:
        return op.name(x)
    firsts, ends = [], []
    for axis in cut:
        start, step = starts[axis], steps[axis]
        offset = 0 if at_most(0, step) else x.shape[axis]
        firsts.append(start - offset)
        ends.append(start + sizes[axis] * step - offset)
    return op("Slice", x, tuple(firsts), tuple(ends), tuple(cut), tuple(steps[axis] for axis in cut))


def _broadcast(op: NodeWriter, x: Value, *, shape: Shape) -> str:
    aligned = (1,) * (len(shape) - x.type.rank) + x.shape
    return op("Expand", x, tuple(1 if size == own else size for size, own in zip(shape, aligned, strict=True)))


def sides(padding: Any) -> tuple[int, ...]:
    return tuple(pair[side] for side in (0, 1) for pair in padding)


def conv(op: NodeWriter, *operands: Value, strides: Any, padding: Any, dilations: Any, groups: int) -> str:
    geometry = {"kernel_shape": operands[1].shape[2:], "strides": strides, "dilations": dilations}
    return op("Conv", *operands, pads=sides(padding), group=groups, **geometry)


def top_k(op: NodeWriter, x: Value, count: int, axis: int, largest: bool) -> str:
    """The positions. ONNX gives NaN no place in the order, so it goes with the positive infinity."""
    keys = op("Where", op("IsNaN", x), x.dtype.type(np.inf), x) if x.dtype in FLOATS else x
    return op.several(2, "TopK", keys, (count,), axis=axis, largest=int(largest))[1]


def _argsort(op: NodeWriter, x: Value, *, axis: int) -> str:
    return top_k(op, x, x.shape[axis], axis, largest=False)


def _pool(write: NodeWriter, x: Value, *, op: str, window: Any, strides: Any, dilations: Any) -> str:
    pooled = write("AveragePool" if op == "add" else "MaxPool", x, kernel_shape=window, strides=strides)
    return write("Mul", pooled, x.dtype.type(math.prod(window))) if op == "add" else pooled


def _reduce(write: NodeWriter, x: Value, *, op: str, axes: Any) -> str:
    name = {"add": "ReduceSum", "mul": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}[op]
    return write(name, x, axes, keepdims=0)


def _scatter(write: NodeWriter, base: Value, rows: Value, updates: Value, *, depth: int, op: str) -> str:
    """ONNX Runtime's ScatterND lets threads race for a row that has several updates. ScatterElements does not."""
    how = {"add": "add", "maximum": "max", "set": "none"}[op]
    aligned = write("Reshape", rows, (-1,) + (1,) * (base.type.rank - 1))
    return write("ScatterElements", base, write("Expand", aligned, updates.shape), updates, reduction=how)


def _logic(name: str) -> Callable[..., str]:
    return lambda op, a, b: op(name if a.dtype == BOOL else f"Bitwise{name}", a, b)


_RULES: dict[str, Callable[..., str]] = {
    "const": lambda op, value: op.name(value),
    "size": lambda op, value: op.scalar(value),
    "iota": lambda op, size: op("Range", np.int64(0), op.scalar(size), np.int64(1)),
    "rem": lambda op, a, b: (
        op("Mod", a, b, fmod=1) if a.dtype in FLOATS else op("Sub", a, op("Mul", op("Div", a, b), b))
    ),
    "not_equal": lambda op, a, b: op("Not", op("Equal", a, b)),
    "cast": lambda op, x, dtype: op.cast(x, dtype),
    "transpose": lambda op, x, axes: op("Transpose", x, perm=axes),
    "tile": lambda op, x, multiples: op("Tile", x, multiples),
    "pad": lambda op, x, fill, padding: op("Pad", x, sides(padding), fill),
    "concat": lambda op, *parts, axis: op("Concat", *parts, axis=axis),
    "gather": lambda op, x, indices, axis: op("Gather", x, indices, axis=axis),
    "scan": lambda write, x, op, axis: write("CumSum", x, np.int64(axis)),
    **{f"logical_{name.lower()}": _logic(name) for name in ("And", "Or", "Xor")},
    **{rule.__name__.lstrip("_"): rule for rule in (_trunc, _expm1, _log1p, _reshape, _slice, _broadcast, conv)},
    **{rule.__name__.lstrip("_"): rule for rule in (_argsort, _pool, _reduce, _scatter)},
}
