"""Reads an ONNX model as a function of Tensors, which is traced like any other."""

import os
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ....backends.formats.reading import Damage, check_size
from ....backends.runtime.signature import Signature
from ....ir.errors import ArgumentError, ArgumentTypeError, CellcError, FileError, ShapeError, UnsupportedError
from ....ir.types import TensorType
from ...origins import blaming
from ...parameter import Parameter
from ...tensor import Tensor, constant
from ...tracing.trace import Traced
from ..messages import MAX_MESSAGE
from ..networks import Network, scope
from .graphs import OnnxGraph, OnnxNode, Parser, Weight
from .stored import DTYPES, NUMBERS, dtype_name, input_types, tensor_type, text_of

Values = MutableMapping[str, Any]
"""By its name a Tensor, a stored array or weight, a tuple of Tensors for a sequence, or None for an empty optional."""


class OnnxNetwork(Network):
    """It gives a Tensor if the model has one output, and otherwise a tuple."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        check_size(path, MAX_MESSAGE, "an ONNX file")
        try:
            model = onnx.ModelProto.FromString(Path(path).read_bytes())
        except DecodeError as error:
            raise FileError(path, f"is damaged, nests more than 100 messages deep, or is no ONNX: {error}") from None
        if not (model.opset_import and model.graph.output):
            raise FileError(path, "is damaged, or no ONNX model: it states no opset, or no output")
        with self.reading():
            self.parser = parser = Parser(model, self.external)
            self.main = parser.main(model.graph)
            wanted = set(self.main.inputs)
            inputs = [each for each in model.graph.input if text_of(each.name) in wanted]
            dtypes = {tensor_type(each).elem_type for each in (*inputs, *model.graph.output)} - {0, *DTYPES}
            if missing := sorted(parser.missing | {f"the dtype {dtype_name(each)}" for each in dtypes}):
                raise UnsupportedError(f"does not support {', '.join(missing)}.")
            self.inputs = input_types(inputs)
        self._unranked = [text_of(each.name) for each in inputs if not each.type.tensor_type.HasField("shape")]
        flat = Signature.flat(list(self.inputs), count := len(self.main.outputs), count == 1)
        self.signature = Signature(flat.arguments, flat.results, self.main.outputs)
        self.names, self.weights, self.streams = list(parser.weights), list(parser.weights.values()), {}

    def trace(self, inputs: Sequence[Any] = ()) -> tuple[Traced, Signature]:
        if self._unranked and not inputs:
            hint = "Give the types of the inputs: with -i, or as in cellc.compile(nn.GraphCell(model), 'f32[N,3]')."
            raise ArgumentError(f"{self.path} does not say how many axes {self._unranked[0]!r} has.", hint)
        return super().trace(inputs)

    def __call__(self, parameters: Sequence[Parameter], *args: Tensor) -> Any:
        if len(args) != len(self.inputs):
            raise ArgumentTypeError(f"{self.path} takes the inputs {', '.join(self.inputs)}, but got {len(args)}.")
        with blaming("The model"), self.reading():
            for (name, stated), arg in zip(self.inputs.items(), args, strict=True):
                _check_input(name, stated, arg, name in self._unranked)
            results = _Call(self, parameters).run(self.main, args, {})
            for name, stated, result in zip(self.main.outputs, self.main.output_types, results, strict=True):
                if not isinstance(result, Tensor) or (stated and stated.dtype != result.dtype.numpy):
                    raise Damage(f"its output {name!r} is {_described(result)}, which is not what it states")
        taken = {id(each) for each in (*args, *parameters)}
        for number, result in enumerate(results):  # no two share their memory
            results[number] = result.snapshot() if id(result) in taken else result
            taken.add(id(result))
        return self.signature.unflatten(results)


def _check_input(name: str, stated: TensorType, given: Tensor, is_unranked: bool) -> None:
    fixed = [(own, size) for own, size in zip(given.shape, stated.shape, strict=False) if type(size) is int]
    fits = is_unranked or (given.ndim == stated.rank and all(size == -1 or own == size for own, size in fixed))
    if not fits or given.dtype.numpy != stated.dtype:
        error = ArgumentTypeError if fits else ShapeError
        raise error(f"needs {str(stated).replace('-1', '?')} as {name}, but got {given.ir_type}.")


class _Call:
    def __init__(self, network: OnnxNetwork, parameters: Sequence[Parameter]) -> None:
        self.network, self.parameters = network, parameters

    def run(self, graph: OnnxGraph, args: Sequence[Any], outer: Values) -> list[Any]:
        if len(args) != len(graph.inputs):
            raise Damage(f"a graph takes {len(graph.inputs)} inputs, but is given {len(args)}")
        values = ChainMap({"": None, **graph.stored, **dict(zip(graph.inputs, args, strict=True))}, outer)
        for node in graph.nodes:
            # PyTorch names a node by the path of its layer, as in "/encoder/layer.0/MatMul".
            path = [node.name or node.outputs[0]] if self.network.names_nodes else node.name.split("/")[1:-1]
            with blaming(node.operator), self.network.reading(node.label), scope(path):
                results = self._evaluate(node, [self._read(values[name]) for name in node.inputs], values)
                if len(results) < len(node.outputs):
                    raise UnsupportedError(f"gives {len(results)} results, but the model asks for {len(node.outputs)}.")
            values.update({name: result for name, result in zip(node.outputs, results, strict=False) if name})
            for name in node.last_uses:
                del values[name]
        return [self._read(values[name]) for name in graph.outputs]

    def _read(self, value: Any) -> Any:
        if isinstance(value, Weight):
            return self.parameters[value.number]
        return constant(value, value.dtype) if isinstance(value, np.ndarray) else value

    def _evaluate(self, node: OnnxNode, inputs: list[Any], values: Values) -> Sequence[Any]:
        if node.schema:
            _check_dtypes(node, inputs)
        if not (entry := node.entry):
            types = [each.ir_type if isinstance(each, Tensor) else None for each in inputs]
            function = node.function or self.network.parser.expand(node, types)
            return self.run(function, inputs + [None] * (len(function.inputs) - len(inputs)), {})
        keywords = {
            name: _Body(self, each, values) if isinstance(each, OnnxGraph) else each
            for name, each in node.attributes.items()
        }
        context = {"opset": node.opset, "outputs": len(node.outputs)}
        keywords |= {name: context[name] for name in context if name in entry.parameters.names}
        try:
            results = entry.call(*inputs, **keywords)
        except (CellcError, Damage):
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            # A file may hold anything, such as a vector for an image, which an entry need not expect.
            given = (
                ", ".join(map(_described, inputs[:16]))
                + ")"
                + (f" with its {', '.join(node.attributes)}" if node.attributes else "")
            )
            raise Damage(f"it cannot take ({given}") from error
        return results if isinstance(results, list | tuple) else [results]


class _Body:
    def __init__(self, call: _Call, graph: OnnxGraph, outer: Values) -> None:
        self._call, self._graph, self._outer = call, graph, outer
        self.output_types, self.draws = graph.output_types, graph.draws

    @property
    def keeps_condition(self) -> bool:
        graph = self._graph
        name = graph.outputs[0]
        for node in reversed(graph.nodes):
            if node.outputs == [name] and node.entry and node.operator in ("Identity", "Cast"):
                name = node.inputs[0]
        stored = graph.stored.get(name, self._outer.get(name) if name in graph.captured else None)
        return name in graph.inputs[1:2] or (
            isinstance(stored, np.ndarray) and stored.dtype == bool and bool(stored.all())
        )

    def __call__(self, *args: Any) -> list[Any]:
        return self._call.run(self._graph, args, self._outer)


@cache
def _constraints(schema: Any) -> list[tuple[str, frozenset[str]]]:
    """For each formal input, the name of the dtype that it shares with others, if any, and the types it may have."""
    return [(each.type_str if each.is_homogeneous else "", frozenset(each.types)) for each in schema.inputs]


def _check_dtypes(node: OnnxNode, inputs: Sequence[Any]) -> None:
    """cellc's operators would promote what ONNX forbids."""
    constraints, shared = _constraints(node.schema), {}
    for number, each in enumerate(inputs):
        if isinstance(each, Tensor):
            name, allowed = constraints[min(number, len(constraints) - 1)]
            is_allowed = f"tensor({dtype_name(NUMBERS[dtype := each.dtype.numpy])})" in allowed
            is_widened = node.operator == "DequantizeLinear" and number != 1
            if not (is_allowed or is_widened) or (name and shared.setdefault(name, dtype) != dtype):
                given = ", ".join(map(_described, inputs[:16]))
                raise ArgumentTypeError(f"of opset {node.opset} is not defined for ({given}).")


def _described(value: Any) -> str:
    return str(value.ir_type) if isinstance(value, Tensor) else "nothing" if value is None else "a sequence"
