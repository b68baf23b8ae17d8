"""Reads a MINDIR model as a function of Tensors, which is traced like any other."""

import os
import reprlib
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ....backends.build import assigned_inputs, make_executable
from ....backends.formats.reading import Damage, check_size, naming
from ....backends.loader import pickled
from ....backends.program import Program
from ....backends.runtime.executable import Executable, Model, Target
from ....backends.runtime.random import streams_among
from ....backends.runtime.signature import Signature
from ....backends.runtime.state import State
from ....backends.targets import find_target
from ....ir.errors import ArgumentError, ArgumentTypeError, CellcError, FileError, UnsupportedError
from ....ir.parser import thaw
from ....ir.printer import freeze
from ....ir.types import TensorType
from ...api.compile import trace_whole
from ...ops.random.streams import with_streams
from ...origins import blaming
from ...parameter import Parameter
from ...tensor import Tensor, constant, untracked
from ...tracing.trace import Traced, active_trace
from .. import messages
from . import calls
from .operators import STRUCTURAL, Results, is_supported
from .values import as_array, as_value, described_types, type_of

NEWEST_VERSION = 3
REFERENCE = "REF::"


class Network:
    """`inputs` are the types that it was exported with. Like MindSpore, it takes any that its operators accept."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        if not os.path.isfile(path):
            raise ArgumentError(f"cannot find the file {self.path}.")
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
        self._unread: dict[Path, int] = {}  # bytes of each file of weights
        with self._reading():
            self._check_names()
            self.inputs = dict(map(self._input, self.main.input))
        self.signature = Signature.flat(list(self.inputs), 1, True)  # only a trace tells how its results are nested
        self.weights = list(map(self._weight, self.main.parameter))
        types = [TensorType(each.dtype, each.shape) for each in self.weights]
        self.streams = streams_among(dict(enumerate(zip(self.names, types, strict=True))))

    def __deepcopy__(self, memo: Any) -> "Network":
        return self  # the Parameters are its caller's

    @contextmanager
    def _reading(self, part: str = "") -> Iterator[None]:
        """Whatever is refused in here is the file's doing, so the error names it."""
        try:
            with naming(self.path, part):
                yield
        except CellcError as error:
            if self.path not in error.message + error.hint:
                error.hint = f"This comes from {f'{part} in ' * bool(part)}{self.path}. {error.hint}".rstrip()
            raise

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
                if undefined := {*node.input, *[callee] * is_call} - known:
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
        with self._reading(repr(tensor.name)):
            return as_array(tensor, self._external(tensor) if tensor.HasField("external_data") else tensor.raw_data)

    def _external(self, tensor: Any) -> bytes:
        where, folder = tensor.external_data, Path(self.path).absolute().parent.resolve()
        file = Path(os.path.realpath(folder / where.location.replace("\0", "?")))
        if not file.is_relative_to(folder):
            raise FileError(self.path, f"keeps weights in {where.location!r}, which is outside its own folder")
        size = file.stat().st_size if os.path.isfile(file) else -1
        # If weights could overlap, a small file could fill any memory.
        self._unread[file] = self._unread.get(file, size) - where.length
        if not 0 <= where.offset <= where.offset + where.length <= size or self._unread[file] < 0:
            raise FileError(self.path, f"keeps weights in {where.location!r}, which is missing or too short")
        with file.open("rb") as stream:
            stream.seek(where.offset)
            return stream.read(where.length)

    def __call__(self, parameters: Sequence[Parameter], *args: Tensor) -> Any:
        if len(args) != len(self.inputs):
            raise ArgumentTypeError(f"{self.path} takes the inputs {', '.join(self.inputs)}, but got {len(args)}.")
        shared: dict[str, Any] = dict(zip((each.name for each in self.main.parameter), parameters, strict=True))
        as_exported = [getattr(each, "ir_type", None) for each in args] == list(self.inputs.values())
        shared |= {name: partial(self._run, each, shared, as_exported) for name, each in self.functions.items()}
        try:
            result = self._run(self.main, shared, as_exported, *args)
            with self._reading():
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
            with self._reading(repr(node.op_type.removeprefix(REFERENCE))), _scope(node.domain):
                self._borrow_constants(node.input, values)
                values[node.output[0]] = result = self._evaluate(node, values)
                if as_exported:
                    self._check_result(node, result)
        with self._reading():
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
            raise Damage(f"it cannot take ({given})" + f" with its {', '.join(found)}" * bool(found)) from None

    def trace(self, inputs: Sequence[Any] = ()) -> tuple[Traced, Signature]:
        parameters = with_streams(list(map(Parameter, map(untracked, self.weights), self.names)), self.streams)
        with self._reading():
            traced, signature = trace_whole(partial(self, parameters), inputs or list(self.inputs.values()))
        for value, name in zip(traced.graph.inputs, self.inputs, strict=False):
            traced.graph.set_attrs(value.node, name=name)
        return traced, Signature(self.signature.arguments, signature.results)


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
    if stated is None or not isinstance(value, Tensor | tuple | Results):
        return True
    if not isinstance(stated, TensorType):
        places = value.items() if isinstance(value, Results) else enumerate(value)
        return not isinstance(value, Tensor) and all(_fits(each, stated[n]) for n, each in places if n < len(stated))
    if not isinstance(value, Tensor) or (found := value.ir_type).dtype != stated.dtype or found.rank != stated.rank:
        return False
    # A size that varies is not compared, since that would restrict it.
    return all(size in (-1, own) for own, size in zip(found.shape, stated.shape, strict=True) if type(own) is int)


def _whole(result: Any) -> Any:
    if isinstance(result, Results):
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

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(self)

    @cached_property
    def model(self) -> Model:  # pyright: ignore[reportIncompatibleVariableOverride]
        with self.lock:
            traced, signature = self.network.trace()
            graph, slots, updates, *written = traced
            vars(self).setdefault("state", State.starting_now(updates))
            return vars(self).setdefault("model", Model(freeze(graph), slots, updates, signature, *written))

    @cached_property
    def state(self) -> State:  # pyright: ignore[reportIncompatibleVariableOverride]
        _ = self.model  # tracing finds it
        return vars(self)["state"]

    @cached_property
    def executable(self) -> Executable[Any]:  # pyright: ignore[reportIncompatibleVariableOverride]
        with self.lock:
            if "executable" in vars(self):
                return self.executable
            graph, slots, updates = thaw(self.model.graph), self.model.slots, self.model.updates
            assigned = assigned_inputs(graph, slots, updates, self.model.written)
            return make_executable(graph, len(slots), self._target, assigned=assigned)


def load(path: str | os.PathLike[str], target: str | None, device_id: int) -> Program:
    with blaming("load"):
        return MindirProgram(Network(path), find_target(target or "cpu", None, device_id))
