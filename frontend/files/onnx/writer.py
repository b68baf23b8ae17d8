"""Writes a graph as an ONNX model, with one or a few of ONNX's operators for each primitive."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....backends.formats.atomic import replacing
from ....ir.errors import ArgumentError, UnsupportedError
from ....ir.graph import Graph, Value
from ....ir.printer import input_names
from ....ir.types import BOOL, FLOATS, I64, TensorType
from ....passes.lowering.atomic_scatter import make_scatters_atomic
from ....passes.lowering.portable import make_portable

OPSET, IR_VERSION = 18, 8
LARGEST = (1 << 31) - (1 << 24)  # bytes of weights that leave room for the graph in one protobuf message
_SAME = "Neg Floor Ceil Sqrt Exp Log Tanh Erf Sin Cos Add Sub Mul Div Equal Less MatMul"
_RENAMED = {name.lower(): name for name in _SAME.split()} | {
    **{"absolute": "Abs", "rint": "Round", "power": "Pow", "minimum": "Min", "maximum": "Max"},
    **{"less_equal": "LessOrEqual", "logical_not": "Not", "select": "Where"},
}


class _Writer:
    """A value is known by its name in the file. An array becomes a constant, as does a tuple of integers."""

    def __init__(self, names: dict[Value, str]) -> None:
        self.names, self.taken = names, set(names.values())
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.scope = ""

    def fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def name(self, value: Any) -> str:
        if isinstance(value, Value | str):
            return value if isinstance(value, str) else self.names[value]
        array = np.array(value, I64) if isinstance(value, tuple) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, self.fresh("constant")))
        return self.constants[-1].name

    def __call__(self, op_type: str, *inputs: Any, **attrs: Any) -> str:
        name = self.fresh(f"{self.scope}/{op_type}")
        self.nodes.append(helper.make_node(op_type, list(map(self.name, inputs)), [name], name, **attrs))
        return name


def _trunc(op: _Writer, x: Value) -> str:
    return op("Where", op("Less", x, x.dtype.type(0)), op("Ceil", x), op("Floor", x))


def _expm1(op: _Writer, x: Value) -> str:
    """Unlike `exp(x) - 1`, this is accurate near zero."""
    return op("Mul", op("Tanh", op("Mul", x, x.dtype.type(0.5))), op("Add", op("Exp", x), x.dtype.type(1)))


def _log1p(op: _Writer, x: Value) -> str:
    """The quotient makes up for the rounding of `1 + x`."""
    one = x.dtype.type(1)
    rounded = op("Sub", total := op("Add", x, one), one)
    corrected = op("Mul", logarithm := op("Log", total), op("Div", x, rounded))
    return op("Where", op("Equal", total, one), x, op("Where", op("Equal", rounded, x), logarithm, corrected))


def _slice(op: _Writer, x: Value, *, starts: Any, sizes: Any, steps: Any) -> str:
    ends = [start + size * step for start, size, step in zip(starts, sizes, steps, strict=True)]
    return op("Slice", x, starts, tuple(end if end >= 0 else -(2**63) for end in ends), tuple(range(len(ends))), steps)


def _sides(padding: Any) -> tuple[int, ...]:
    return tuple(pair[side] for side in (0, 1) for pair in padding)


def _conv(op: _Writer, x: Value, w: Value, *, strides: Any, padding: Any, dilations: Any, groups: int) -> str:
    return op("Conv", x, w, strides=strides, pads=_sides(padding), dilations=dilations, group=groups)


def _pool(write: _Writer, x: Value, *, op: str, window: Any, strides: Any, dilations: Any) -> str:
    pooled = write("AveragePool" if op == "add" else "MaxPool", x, kernel_shape=window, strides=strides)
    return write("Mul", pooled, x.dtype.type(math.prod(window))) if op == "add" else pooled


def _reduce(write: _Writer, x: Value, *, op: str, axes: Any) -> str:
    name = {"add": "ReduceSum", "mul": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}[op]
    return write(name, x, axes, keepdims=0)


def _scatter(write: _Writer, base: Value, rows: Value, updates: Value, *, depth: int, op: str) -> str:
    """ONNX Runtime's ScatterND lets threads race for a row that has several updates. ScatterElements does not."""
    aligned = write("Reshape", rows, rows.shape + (1,) * (base.type.rank - 1))
    return write("ScatterElements", base, write("Expand", aligned, updates.shape), updates, reduction=op[:3])


def _logic(name: str) -> Callable[..., str]:
    return lambda op, a, b: op(name if a.dtype == BOOL else f"Bitwise{name}", a, b)


_RULES: dict[str, Callable[..., str]] = {
    "const": lambda op, value: op.name(value),
    "rem": lambda op, a, b: (
        op("Mod", a, b, fmod=1) if a.dtype in FLOATS else op("Sub", a, op("Mul", op("Div", a, b), b))
    ),
    "not_equal": lambda op, a, b: op("Not", op("Equal", a, b)),
    "cast": lambda op, x, dtype: op("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype)),
    "reshape": lambda op, x, shape: op("Reshape", x, shape, allowzero=1),
    "transpose": lambda op, x, axes: op("Transpose", x, perm=axes),
    "broadcast": lambda op, x, shape: op("Expand", x, shape),
    "tile": lambda op, x, multiples: op("Tile", x, multiples),
    "pad": lambda op, x, fill, padding: op("Pad", x, _sides(padding), fill),
    "concat": lambda op, *parts, axis: op("Concat", *parts, axis=axis),
    "gather": lambda op, x, indices, axis: op("Gather", x, indices, axis=axis),
    **{f"logical_{name.lower()}": _logic(name) for name in ("And", "Or", "Xor")},
    **{rule.__name__[1:]: rule for rule in (_trunc, _expm1, _log1p, _slice, _conv, _pool, _reduce, _scatter)},
}


def write(
    path: Path,
    graph: Graph,
    weights: Sequence[np.ndarray],
    updated: Sequence[int],
    single: bool,
    named_inputs: Sequence[str] = (),
    named_outputs: Sequence[str] = (),
) -> None:
    """The graph's last inputs are the `weights`. Outputs without a given name are output0, output1 and so on."""
    if updated:
        raise UnsupportedError("cannot write a model that assigns to a Parameter to ONNX.", "Call set_train(False).")
    if sum(array.nbytes for array in weights) > LARGEST:
        raise UnsupportedError("cannot write more than 2 GiB of weights to ONNX.")
    make_scatters_atomic(graph, in_order=lambda _: False)  # ONNX does not say which of two assignments wins
    make_portable(graph)
    arguments, given = len(graph.inputs) - len(weights), [*named_inputs, *named_outputs]
    if len(named_inputs) > arguments or len(named_outputs) > len(graph.outputs) or len(set(given)) < len(given):
        raise ArgumentError(
            f"needs distinct names for {arguments} inputs and {len(graph.outputs)} outputs, not {given}."
        )
    op = _Writer(input_names(graph))
    op.taken.update(given)
    op.names |= {value: op.fresh(name) for value, name in op.names.items() if name in given}
    op.names.update(zip(graph.inputs, named_inputs, strict=False))
    op.constants += map(numpy_helper.from_array, weights, map(op.name, graph.inputs[arguments:]))
    for node in graph.ordered():
        op.scope = node.origin.scope
        if node.prim.name in _RENAMED:
            op.names[node.result] = op(_RENAMED[node.prim.name], *node.operands)
        elif node.prim.name in _RULES:
            op.names[node.result] = _RULES[node.prim.name](op, *node.operands, **node.attrs)
        else:
            raise UnsupportedError(f"cannot be written to ONNX, because it needs a {node.prim}.").at(node.origin)
    inputs, outputs = [_declared(op.name(value), value.type) for value in graph.inputs[:arguments]], []
    for number, value in enumerate(graph.outputs):
        name = op.fresh("output") if f"output{number}" in op.taken else f"output{number}"
        name = named_outputs[number] if number < len(named_outputs) else name
        op.nodes.append(helper.make_node("Identity", [op.name(value)], [name]))
        outputs.append(_declared(name, value.type))
    main, opsets = helper.make_graph(op.nodes, "main", inputs, outputs, op.constants), [helper.make_opsetid("", OPSET)]
    model = helper.make_model(main, producer_name="cellc", ir_version=IR_VERSION, opset_imports=opsets)
    with replacing(path, private=True) as partial:
        partial.write_bytes(model.SerializeToString())
        try:
            onnx.checker.check_model(partial, full_check=True)
        except onnx.shape_inference.InferenceError as error:
            raise UnsupportedError(f"cannot write this model to ONNX: {error}") from None


def _declared(name: str, type: TensorType) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(type.dtype), type.shape)
