"""Reads a MINDIR model as a function of Tensors, which is traced like any other."""

import os
import reprlib
from collections import ChainMap, Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ....backends.formats.reading import Damage, check_size
from ....backends.runtime.random import streams_among
from ....backends.runtime.signature import Signature
from ....ir.errors import ArgumentTypeError, CellcError, FileError, UnsupportedError
from ....ir.types import TensorType
from ...parameter import Parameter
from ...tensor import Tensor, constant
from .. import messages
from ..networks import Network, scope
from . import calls
from .operators import STRUCTURAL, PartialResults, is_supported
from .values import as_array, as_value, described_types, type_of

NEWEST_VERSION = 3
REFERENCE = "REF::"


class MindirNetwork(Network):
    """`inputs` are the types that it was exported with. Like MindSpore, it takes any that its operators accept."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        check_size(path, messages.MAX_MESSAGE, "a MINDIR file")
        try:
            model = messages.Model.FromString(Path(path).read_bytes())
        except DecodeError as error:
            raise FileError(path, f"is damaged, nests more than 100 messages deep, or is no MINDIR: {error}") from None
        if not (model.producer_name and model.model_version and model.graph.name):
            raise FileError(path, "is damaged, or no MINDIR model: it names no producer, version or graph")
        if model.mind_ir_version > NEWEST_VERSION or (model.HasField("little_endian") and not model.little_endian):
            raise FileError(path, f"is big-endian, or newer than version {NEWEST_VERSION} of MINDIR")
        self.main, self.primitives = model.graph, {each.name: each for each in model.primitives}
        self.functions = {each.name: each for each in model.functions}
        nodes = (node for graph in (self.main, *model.functions) for node in graph.node)
        self.constants = {node.output[0]: node for node in nodes if node.op_type == "Constant" and node.output}
        self.names = [each.ref_key or _own_name(each.name) for each in self.main.parameter]
        with self.reading():
            self._check_names()
            self.inputs = dict(map(self._input, self.main.input))
        self.signature = Signature.flat(list(self.inputs), 1, True)  # only a trace tells how its results are nested
        self.weights = list(map(self._weight, self.main.parameter))
        types = [TensorType(each.dtype, each.shape) for each in self.weights]
        self.streams = streams_among(dict(enumerate(zip(self.names, types, strict=True))))

    def _check_names(self) -> None:
        graphs, missing = [self.main, *self.functions.values()], set[str]()
        known = {*self.functions, *(each.name for graph in graphs for each in (*graph.parameter, *graph.input))}
        known |= self.constants.keys()
        for names in (self.names, [_own_name(each.name) for each in self.main.input]):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise Damage(f"two of its inputs or weights are named {twice[0]!r}")
        for graph in graphs:
            for node in graph.node:
                callee = node.op_type.removeprefix(REFERENCE)
                is_call = callee != node.op_type and callee not in self.primitives
                if undefined := {*node.input, *([callee] if is_call else [])} - known:
                    raise Damage(f"{min(undefined)!r} is not defined")
                if not is_call and callee != "Constant" and not is_supported(name := self._operator(callee)):
                    missing.add(name)
                if len(node.output) != 1:
                    raise Damage(f"a {node.op_type!r} has {len(node.output)} outputs")
                known.add(node.output[0])
            if len(graph.output) != 1 or graph.output[0].name not in known:
                raise Damage(f"the graph {graph.name!r} has no result")
        if missing:
            raise UnsupportedError(f"cannot run {self.path}: cellc has no operator {', '.join(sorted(missing))}.")

    def _operator(self, callee: str) -> str:
        return self.primitives[callee].op_type if callee in self.primitives else callee

    def _input(self, info: Any) -> tuple[str, TensorType]:
        if len(info.tensor) != 1:
            raise UnsupportedError(f"cannot run {self.path}: its input {_own_name(info.name)!r} is not a tensor.")
        return _own_name(info.name), type_of(info.tensor[0])

    def _weight(self, tensor: Any) -> np.ndarray:
        with self.reading(repr(tensor.name)):
            if not tensor.HasField("external_data"):
                return as_array(tensor, tensor.raw_data)
            where = tensor.external_data
            return as_array(tensor, self.external(tensor.name, where.location, where.offset, where.length))

    def __call__(self, parameters: Sequence[Parameter], *args: Tensor) -> Any:
        if len(args) != len(self.inputs):
            raise ArgumentTypeError(f"{self.path} takes the inputs {', '.join(self.inputs)}, but got {len(args)}.")
        shared: dict[str, Any] = dict(zip((each.name for each in self.main.parameter), parameters, strict=True))
        as_exported = [getattr(each, "ir_type", None) for each in args] == list(self.inputs.values())
        shared |= {name: partial(self._run, each, shared, as_exported) for name, each in self.functions.items()}
        try:
            result = self._run(self.main, shared, as_exported, *args)
            with self.reading():
                return _whole(result)
        except RecursionError:
            hint = "Each turn of a loop is such a call. sys.setrecursionlimit allows more."
            raise UnsupportedError(f"{self.path} nests its calls deeper than Python allows.", hint) from None

    def _run(self, graph: Any, shared: dict[str, Any], as_exported: bool, *args: Any) -> Any:
        """`shared` has the weights and the functions. For inputs `as_exported`, the file knows each result's type."""
        if len(args) != len(graph.input):
            raise Damage(f"{graph.name!r} takes {len(graph.input)} inputs, but is given {len(args)}")
        values = _Values(dict(zip((each.name for each in graph.input), args, strict=True)), shared)
        for node in graph.node:
            with self.reading(repr(node.op_type.removeprefix(REFERENCE))), scope(_scope(node.domain)):
                self._borrow_constants(node.input, values)
                values[node.output[0]] = result = self._evaluate(node, values)
                if as_exported:
                    self._check_result(node, result)
        with self.reading():
            self._borrow_constants([graph.output[0].name], values)
            return values[graph.output[0].name]

    def _borrow_constants(self, names: Sequence[str], values: "_Values") -> None:
        """A constant is written once, in the first graph that uses it."""
        for name in names:
            if name in self.constants and name not in values:
                values[name] = _constant(self.constants[name])

    def _check_result(self, node: Any, result: Any) -> None:
        """If an operator meant something else to the file's writer, that mostly shows in a shape or a dtype."""
        callee = node.op_type.removeprefix(REFERENCE)
        if callee not in self.primitives or self._operator(callee) in STRUCTURAL:
            return
        for stated in (described_types(each) for each in node.attribute if each.name == "shape"):
            if not _fits(result, stated):
                problem = f"computes {_described(result)} for {self._operator(callee)}"
                raise UnsupportedError(f"{problem}, but the file states {_described(stated)}.")

    def _evaluate(self, node: Any, values: "_Values") -> Any:
        callee, inputs = node.op_type.removeprefix(REFERENCE), [values[name] for name in node.input]
        if callee == "Constant":
            return _constant(node)
        found = {each.name: each for each in self.primitives.get(callee, node).attribute if _is_setting(each)}
        try:
            if callee != node.op_type and callee not in self.primitives:
                return values[callee](*inputs)
            return calls.call(self._operator(callee), inputs, found)
        except (CellcError, Damage):
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            # A node may pass anything, such as a function for a tensor, which an operator need not expect.
            given = ", ".join(map(_described, inputs[:16]))
            raise Damage(f"it cannot take ({given})" + (f" with its {', '.join(found)}" if found else "")) from None


class _Values(ChainMap[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise Damage(f"{key!r} belongs to another graph")


def _own_name(name: str) -> str:
    """Without that of its graph."""
    return name.partition(":")[2] or name


def _is_setting(attribute: Any) -> bool:
    """In a file without a table of primitives, a node's settings lie beside the description of its result."""
    is_result = attribute.name == "shape" and any(each.tensors for each in (attribute, *attribute.values))
    return bool(attribute.name) and not is_result


def _fits(value: Any, stated: Any) -> bool:
    if stated is None or not isinstance(value, Tensor | tuple | PartialResults):
        return True
    if not isinstance(stated, TensorType):
        places = value.items() if isinstance(value, PartialResults) else enumerate(value)
        return not isinstance(value, Tensor) and all(_fits(each, stated[n]) for n, each in places if n < len(stated))
    if not isinstance(value, Tensor) or (found := value.ir_type).dtype != stated.dtype or found.rank != stated.rank:
        return False
    # A size that varies is not compared, since that would restrict it.
    return all(size in (-1, own) for own, size in zip(found.shape, stated.shape, strict=True) if type(own) is int)


def _whole(result: Any) -> Any:
    if isinstance(result, PartialResults):
        raise UnsupportedError("does not compute all results of the MINDIR operator that the model ends with.")
    return tuple(map(_whole, result)) if isinstance(result, tuple) else result


def _described(value: Any) -> str:
    if isinstance(value, Tensor | TensorType):
        return str(value.ir_type if isinstance(value, Tensor) else value)
    if isinstance(value, tuple) and len(value) <= 8:
        return f"({', '.join(map(_described, value))})"
    return "a function" if callable(value) else reprlib.repr(value)


def _constant(node: Any) -> Any:
    for each in node.attribute:
        if each.name == "value":
            return _with_tensors(as_value(each))
    raise Damage("it has no value")


def _with_tensors(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_tensors, value))
    return constant(value, value.dtype) if isinstance(value, np.ndarray) else value


def _scope(domain: str) -> list[str]:
    """A node's domain, such as "Default/body-SequentialCell/0-Dense/MatMul-op0", names the Cells around it."""
    return [part.rpartition("-")[0] for part in domain.split("/")[1:-1]]
