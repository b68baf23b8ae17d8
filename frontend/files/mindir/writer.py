"""Writes a graph as a MINDIR model, with one or a few of MindSpore's operators for each primitive."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ....backends.formats.atomic import replacing
from ....ir.errors import UnsupportedError
from ....ir.graph import Graph, Node, Value
from ....ir.primitives import POOL
from ....ir.primitives.movement import with_item
from ....ir.printer import input_names
from ....ir.sizes import Size, at_most, symbols_in
from ....ir.types import ALIGNMENT, BOOL, FLOATS, I64
from ....passes.lowering.portable import make_portable
from ....passes.simplify.constant_folding import constant
from .. import messages
from ..formulas import Formulas, requirements, shortfall
from .values import PRIMITIVE, PRIMITIVE_FUNCTION, TYPE_IDS, as_attribute, as_tensor

EXTERNAL_FROM = 1 << 30  # bytes of weights, from which they go into a file of their own
_TYPE_IDS = {dtype: number for number, dtype in TYPE_IDS.items()}
# MindSpore has two kinds of operator. These are of the older one.
_PLAIN = {"MakeTuple", "Load", "UpdateState", "Depend", "Conv2D", "Conv3D", "MaxPool", "Pad", "TensorScatterUpdate"}
_PLAIN |= {"Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "TupleGetItem"}
_SAME = "Neg Floor Ceil Trunc Sqrt Exp Expm1 Log Log1p Tanh Erf Sin Cos Add Sub Mul Minimum Maximum Equal Less Select"
_ELEMENTWISE = {name.lower(): name for name in _SAME.split()} | {
    **{"absolute": "Abs", "div": "RealDiv", "rem": "Mod", "power": "Pow"},
    **{"not_equal": "NotEqual", "less_equal": "LessEqual", "logical_not": "LogicalNot"},
}


class _Writer:
    """A value is known by its name in the file. Any other input of an operator becomes a constant."""

    def __init__(self) -> None:
        self.formulas = Formulas(self._arithmetic)
        self.model = messages.Model(ir_version="1.1", producer_name="cellc", model_version="2.10.0")
        self.model.MergeFrom(messages.Model(little_endian=True, mind_ir_version=3, graph={"name": "main"}))
        self.names: dict[Value, str] = {}
        self.primitives: dict[Any, str] = {}
        self.domain = ""

    def node(self, op_type: str, inputs: Sequence[str] = (), **fields: Any) -> str:
        name = f"main:CNode_{len(self.model.graph.node)}"
        self.model.graph.node.add(input=inputs, output=[name], name=name, op_type=op_type, **fields)
        return name

    def name(self, value: Any) -> str:
        if isinstance(value, Value | str):
            return value if isinstance(value, str) else self.names[value]
        if isinstance(value, Size):
            return self.formulas.name(value)
        if symbols_in(value):
            return self("MakeTuple", *value)
        return self.node("Constant", attribute=[as_attribute(value, "value")])

    def _arithmetic(self, operation: str, a: int | str, b: int | str) -> str:
        return self({"+": "ScalarAdd", "*": "ScalarMul", "//": "ScalarFloorDiv", "min": "ScalarMin"}[operation], a, b)

    def __call__(self, op_type: str, *inputs: Any, **attrs: Any) -> str:
        if symbols_in([*attrs.values()]):
            raise UnsupportedError(f"cannot be written to MINDIR, whose {op_type} needs fixed sizes as its settings.")
        if (key := (op_type, *attrs.items())) not in self.primitives:
            self.primitives[key] = f"{op_type}:{len(self.primitives)}"
            attributes = [as_attribute(value, name) for name, value in attrs.items()]
            kind = PRIMITIVE if op_type in _PLAIN else PRIMITIVE_FUNCTION
            self.model.primitives.add(name=self.primitives[key], op_type=op_type, attribute=attributes, prim_type=kind)
        domain = f"Default/{self.domain}{op_type}-op{len(self.model.graph.node)}"
        return self.node(f"REF::{self.primitives[key]}", list(map(self.name, inputs)), domain=domain)


def _slice(op: _Writer, node: Node, x: Value, *, starts: Any, sizes: Any, steps: Any) -> str:
    ends = tuple(
        start + (size - 1) * step + (step > 0 or -1) for start, size, step in zip(starts, sizes, steps, strict=True)
    )
    if any(step < 0 and symbols_in(end) for step, end in zip(steps, ends, strict=True)):
        # An end of -1 would be the last element. Counted from the end, it is before the first.
        ends = tuple(end - size if step < 0 else end for end, size, step in zip(ends, x.shape, steps, strict=True))
        return op("StridedSlice", x, starts, ends, steps, 0, 0, 0, 0, 0)
    to_the_front = sum(1 << axis for axis, end in enumerate(ends) if at_most(end, -1))
    return op("StridedSlice", x, starts, ends, steps, 0, to_the_front, 0, 0, 0)


def _pad(op: _Writer, node: Node, x: Value, fill: Value, *, padding: Any) -> str:
    if (known := constant(fill)) is not None and not any(known.tobytes()) and not symbols_in(padding):
        return op("Pad", x, paddings=padding)
    # MindSpore cannot broadcast to a size of 0, so a width that varies gets one more, which is cut off again.
    spare = [[1 if symbols_in(width) else 0 for width in widths] for widths in padding]
    name, shape = op.name(x), x.shape
    for axis, (widths, extra) in enumerate(zip(padding, spare, strict=True)):
        widths = [width + more for width, more in zip(widths, extra, strict=True)]
        before, after = ([op("BroadcastTo", fill, with_item(shape, axis, n))] if n else [] for n in widths)
        name = op("Concat", op("MakeTuple", *before, name, *after), axis) if any(widths) else name
        shape = with_item(shape, axis, shape[axis] + sum(widths))
    if not symbols_in(padding):
        return name
    ends = tuple(size - after for size, (_, after) in zip(shape, spare, strict=True))
    return op("StridedSlice", name, tuple(before for before, _ in spare), ends, (1,) * len(shape), 0, 0, 0, 0, 0)


def _pool(write: _Writer, node: Node, x: Value, *, op: str, window: Any, strides: Any, dilations: Any) -> str:
    if op == "add":
        return write("Mul", write("AvgPool", x, window, strides, 2, 0), np.array(math.prod(window), x.dtype))
    return write("MaxPool", x, kernel_size=(1, 1, *window), strides=(1, 1, *strides), pad_mode="VALID", format="NCHW")


def _conv(
    op: _Writer, node: Node, x: Value, w: Value, *, strides: Any, padding: Any, dilations: Any, groups: int
) -> str:
    pads = tuple(width for pair in padding for width in pair)
    attrs = {"kernel_size": w.shape[2:], "out_channel": w.shape[0], "group": groups, "groups": groups, "mode": 1}
    attrs |= {"pad_mode": "pad", "pad": pads, "pad_list": pads}
    if x.type.rank == 4:
        return op("Conv2D", x, w, stride=(1, 1, *strides), dilation=(1, 1, *dilations), format="NCHW", **attrs)
    return op("Conv3D", x, w, strides=(1, 1, *strides), dilations=(1, 1, *dilations), format="NCDHW", **attrs)


def _matmul(op: _Writer, node: Node, a: Value, b: Value) -> str:
    if b.type.rank == 2:
        rows = op("Reshape", a, (math.prod(a.shape[:-1]), a.shape[-1])) if a.type.rank > 2 else a
        product = op("MatMul", rows, b, False, False)
        return op("Reshape", product, node.result.shape) if a.type.rank > 2 else product
    shapes = [node.result.shape[:-2] + each.shape[-2:] for each in (a, b)]
    whole = [
        each if each.shape == shape else op("BroadcastTo", each, shape)
        for each, shape in zip((a, b), shapes, strict=True)
    ]
    return op("BatchMatMul", *whole, False, False)


def _reduce(write: _Writer, node: Node, x: Value, *, op: str, axes: Any) -> str:
    name = {"add": "ReduceSum", "mul": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}[op]
    return write(name, x, axes, False, *([False] if op == "add" else []))


def _scatter(write: _Writer, node: Node, base: Value, rows: Value, updates: Value, *, depth: int, op: str) -> str:
    name = {"add": "TensorScatterAdd", "set": "TensorScatterUpdate"}[op]
    return write(name, base, write("Reshape", rows, (*rows.shape, 1)), updates)


def _logic(name: str) -> Callable[..., str]:
    return lambda op, node, a, b: op(("Logical" if a.dtype == BOOL else "Bitwise") + name, a, b)


_RULES: dict[str, Callable[..., str]] = {
    "const": lambda op, node, value: op.name(value),
    "size": lambda op, node, value: op("ScalarToTensor", value, _TYPE_IDS[I64]),
    "iota": lambda op, node, size: op("Range", 0, node.result.shape[0], 1, 2**31 - 1),
    "rint": lambda op, node, x: op("Round", x, 0),
    "cast": lambda op, node, x, dtype: op("Cast", x, _TYPE_IDS[dtype]),
    "reshape": lambda op, node, x, shape: op("Reshape", x, shape),
    "transpose": lambda op, node, x, axes: op("Transpose", x, axes),
    "broadcast": lambda op, node, x, shape: op("BroadcastTo", x, shape),
    "tile": lambda op, node, x, multiples: op("Tile", x, multiples),
    "concat": lambda op, node, *parts, axis: op("Concat", op("MakeTuple", *parts), axis),
    "gather": lambda op, node, x, indices, axis: op("Gather", x, indices, axis, 0),
    **{f"logical_{name.lower()}": _logic(name) for name in ("And", "Or", "Xor")},
    **{rule.__name__[1:]: rule for rule in (_slice, _pad, _pool, _conv, _matmul, _reduce, _scatter)},
}


def _is_plain_pool(node: Node) -> bool:
    if node.prim is not POOL or symbols_in(node.attrs["window"]):
        return False
    x, attrs = node.operands[0], node.attrs
    return x.type.rank == 4 and x.dtype in FLOATS and attrs["op"] in ("add", "maximum") and max(attrs["dilations"]) == 1


def _write_node(op: _Writer, node: Node) -> str:
    if node.prim.name in _ELEMENTWISE:
        return op(_ELEMENTWISE[node.prim.name], *node.operands)
    if node.prim.name not in _RULES:
        raise UnsupportedError(f"cannot be written to MINDIR, because it needs a {node.prim}.")
    return _RULES[node.prim.name](op, node, *node.operands, **node.attrs)


def write(path: Path, graph: Graph, weights: Sequence[np.ndarray], updated: Sequence[int], single: bool) -> None:
    """The graph's last inputs are the `weights`, and its last outputs the new values of those that are `updated`."""
    required = requirements(graph)
    make_portable(graph, has=_is_plain_pool)
    op, names = _Writer(), input_names(graph)
    main, arguments = op.model.graph, len(graph.inputs) - len(weights)
    for value in graph.inputs[:arguments]:
        declared = value.type._replace(shape=tuple(-1 if symbols_in(size) else size for size in value.shape))
        op.names[value] = main.input.add(name=f"main:{names[value]}", tensor=[as_tensor(declared)]).name
        op.formulas.read_from(value.shape, lambda axis, x=value: op("TupleGetItem", op("Shape", x), axis))
    token = op.name(None)
    for value in graph.inputs[arguments:]:
        main.parameter.append(as_tensor(value.type, name=f"main:{names[value]}", ref_key=names[value]))
        op.names[value] = op("Load", main.parameter[-1].name, token)
    for node in graph.ordered():
        op.domain = "".join(f"{part}-Cell/" for part in node.origin.scope.split(".") if part)
        try:
            written = _write_node(op, node)
        except UnsupportedError as error:
            raise error.at(node.origin) from None
        op.names[node.result] = written
    op.domain, results = "", graph.outputs[: len(graph.outputs) - len(updated)]
    result = op.name(results[0]) if single else op("MakeTuple", *results)
    for condition in required:  # MINDIR has no assertion, but this Reshape fails where the condition does not hold
        check = op("Reshape", np.zeros(1, I64), (1 + shortfall(condition),))
        result = op("Depend", result, check)
    if weights:  # all reads come before the first write
        token = op("UpdateState", token, op("MakeTuple", *graph.inputs[arguments:], *graph.outputs))
        for number, value in zip(updated, graph.outputs[len(results) :], strict=True):
            token = op(
                "UpdateState", token, op("Assign", main.parameter[number].name, value, token, side_effect_mem=True)
            )
        result = op("Depend", result, token)
    main.output.add(name=result)
    _store(path, op.model, weights)


def _write_model(path: Path, model: Any) -> None:
    with replacing(path, private=True) as partial:
        partial.write_bytes(model.SerializeToString())


def _store(path: Path, model: Any, weights: Sequence[np.ndarray]) -> None:
    pairs = sorted(zip(model.graph.parameter, weights, strict=True), key=lambda pair: pair[0].name)
    if sum(array.nbytes for array in weights) <= EXTERNAL_FROM:
        for tensor, array in pairs:
            tensor.raw_data = array.tobytes()
        _write_model(path, model)
        return
    (folder := path.with_name(f"{path.stem}_variables")).mkdir(exist_ok=True)
    # The weights get a name that the old graph does not use, so that it stays whole until the new one replaces it.
    old = [file for file in folder.iterdir() if re.fullmatch(r"data_\d+", file.name)]
    location = next(f"{folder.name}/data_{n}" for n in itertools.count() if folder / f"data_{n}" not in old)
    with replacing(path.parent / location, private=True) as partial, partial.open("wb") as file:
        file.write(b"\1".ljust(ALIGNMENT, b"\0"))  # little-endian
        for tensor, array in pairs:
            where = tensor.external_data
            where.location, where.offset, where.length = location, file.tell(), array.nbytes
            file.writelines([array.tobytes(), bytes(-array.nbytes % ALIGNMENT)])
    _write_model(path.with_stem(f"{path.stem}_graph"), model)
    for file in old:
        file.unlink(missing_ok=True)
