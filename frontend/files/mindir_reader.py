"""Reads a MINDIR model as a function of Tensors, which is traced like any other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ...backends.build import make_executable
from ...backends.program import Model, Program
from ...backends.steps import Executable, Target
from ...backends.targets import find_target
from ...ir.errors import ArgumentError, ArgumentTypeError, CellcError, FileError, UnsupportedError
from ...ir.printer import freeze
from ...ir.types import TensorType
from ..compile import trace_whole
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor, active_trace, constant, untracked
from ..trace import Traced
from . import messages
from . import mindir_operators as operators
from .mindir_values import as_array, as_value, type_of

NEWEST_VERSION = 3
REFERENCE = "REF::"


class Network:
    """`inputs` are the types that it was exported with. Like MindSpore, it takes any that its operators accept."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        if not os.path.isfile(path):
            raise ArgumentError(f"cannot find the file {self.path}.")
        with self._reading():
            model = messages.Model.FromString(Path(path).read_bytes())
            if not (model.producer_name and model.model_version and model.graph.name):
                raise ValueError("it names no producer, version or graph")
            if model.mind_ir_version > NEWEST_VERSION or (model.HasField("little_endian") and not model.little_endian):
                raise FileError(path, f"is big-endian, or newer than version {NEWEST_VERSION} of MINDIR")
            self.main, self.primitives = model.graph, {each.name: each for each in model.primitives}
            self.functions = {each.name: each for each in model.functions}
            self._check_names()
            self.inputs = dict(map(self._input, self.main.input))
            self.names = [each.ref_key or each.name.partition(":")[2] or each.name for each in self.main.parameter]
            self.weights = [as_array(each, self._content(each)) for each in self.main.parameter]

    @contextmanager
    def _reading(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except CellcError:
            raise
        except (DecodeError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise FileError(self.path, f"is damaged, or no MINDIR model{place}: {error}") from None

    def _check_names(self) -> None:
        graphs, missing = [self.main, *self.functions.values()], set[str]()
        known = {*self.functions, *(each.name for graph in graphs for each in (*graph.parameter, *graph.input))}
        for graph in graphs:
            for node in graph.node:
                callee = node.op_type.removeprefix(REFERENCE)
                is_call = callee != node.op_type and callee not in self.primitives
                if undefined := {*node.input, *[callee] * is_call} - known:
                    raise ValueError(f"{min(undefined)!r} is not defined")
                if not is_call and callee != "Constant" and not operators.is_supported(name := self._operator(callee)):
                    missing.add(name)
                (output,) = node.output
                known.add(output)
            if len(graph.output) != 1 or graph.output[0].name not in known:
                raise ValueError(f"the graph {graph.name!r} has no result")
        if missing:
            raise UnsupportedError(f"cannot run {self.path}: cellc has no operator {', '.join(sorted(missing))}.")

    def _operator(self, callee: str) -> str:
        return self.primitives[callee].op_type if callee in self.primitives else callee

    def _input(self, info: Any) -> tuple[str, TensorType]:
        name = info.name.partition(":")[2] or info.name
        if len(info.tensor) != 1:
            raise UnsupportedError(f"cannot run {self.path}: its input {name!r} is not a tensor.")
        return name, type_of(info.tensor[0])

    def _content(self, tensor: Any) -> bytes:
        if not tensor.HasField("external_data"):
            return tensor.raw_data
        where, folder = tensor.external_data, Path(self.path).absolute().parent.resolve()
        file = (folder / where.location).resolve()
        if not file.is_relative_to(folder):
            raise FileError(self.path, f"keeps weights in {where.location!r}, which is outside its own folder")
        if not file.is_file() or not 0 <= where.offset <= where.offset + where.length <= file.stat().st_size:
            raise FileError(self.path, f"keeps weights in {where.location!r}, which is missing or too short")
        with file.open("rb") as stream:
            stream.seek(where.offset)
            return stream.read(where.length)

    def __call__(self, parameters: Sequence[Parameter], *args: Tensor) -> Any:
        if len(args) != len(self.inputs):
            raise ArgumentTypeError(f"{self.path} takes the inputs {', '.join(self.inputs)}, but got {len(args)}.")
        weights = {each.name: parameter for each, parameter in zip(self.main.parameter, parameters, strict=True)}
        return self._run(self.main, weights, *args)

    def _run(self, graph: Any, weights: dict[str, Any], *args: Any) -> Any:
        values = weights | {name: partial(self._run, each, weights) for name, each in self.functions.items()}
        with self._reading():
            values.update(zip((each.name for each in graph.input), args, strict=True))
        for node in graph.node:
            with self._reading(f" (at {node.op_type})"), _scope(node.domain):
                values[node.output[0]] = self._evaluate(node, values)
        return values[graph.output[0].name]

    def _evaluate(self, node: Any, values: dict[str, Any]) -> Any:
        callee, inputs = node.op_type.removeprefix(REFERENCE), [values[name] for name in node.input]
        if callee == "Constant":
            return _with_tensors(as_value(next((each for each in node.attribute if each.name == "value"), None)))
        if callee not in self.primitives and callee in values:
            return values[callee](*inputs)
        found = {each.name: each for each in self.primitives.get(callee, node).attribute}
        return operators.call(
            self._operator(callee), inputs, lambda key: as_value(found[key]) if key in found else None
        )

    def trace(self, inputs: Sequence[Any] = ()) -> tuple[Traced, bool]:
        parameters = list(map(Parameter, map(untracked, self.weights), self.names))
        traced, single = trace_whole(partial(self, parameters), inputs or list(self.inputs.values()))
        for value, name in zip(traced.graph.inputs, self.inputs, strict=False):
            traced.graph.set_attrs(value.node, name=name)
        return traced, single


def _with_tensors(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_tensors, value))
    return constant(value, value.dtype) if isinstance(value, np.ndarray) else value


@contextmanager
def _scope(domain: str) -> Iterator[None]:
    """A node's domain, such as "Default/body-SequentialCell/0-Dense/MatMul-op0", names the Cells around it."""
    if not (trace := active_trace()):
        yield
        return
    outer = trace.scope
    trace.scope = ".".join(filter(None, [outer, *(part.rpartition("-")[0] for part in domain.split("/")[1:-1])]))
    try:
        yield
    finally:
        trace.scope = outer


class MindirProgram(Program):
    """It is compiled only when it is used as a Program: a GraphCell takes its network instead."""

    def __init__(self, network: Network, target: Target) -> None:
        super().__init__(target)
        self.network, self._target = network, target

    @cached_property
    def model(self) -> Model:  # pyright: ignore[reportIncompatibleVariableOverride]
        with self.lock:
            (graph, slots, updates), single = self.network.trace()
            return vars(self).setdefault("model", Model(freeze(graph), slots, updates, single))

    @cached_property
    def executable(self) -> Executable[Any]:  # pyright: ignore[reportIncompatibleVariableOverride]
        with self.lock:
            return vars(self).get("executable") or make_executable(
                self.model.graph.thaw(), len(self.model.slots), self._target
            )


def load(path: str | os.PathLike[str], target: str | None, device_id: int) -> Program:
    with blaming("load"):
        return MindirProgram(Network(path), find_target(target or "cpu", None, device_id))
