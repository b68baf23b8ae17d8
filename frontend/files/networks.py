"""What the readers of MINDIR and ONNX share: a model is a function of Tensors, which is traced like any other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.build import assigned_inputs, make_executable
from ...backends.formats.reading import naming
from ...backends.loader import pickled
from ...backends.program import Program
from ...backends.runtime.executable import Executable, Model, Target
from ...backends.runtime.random import Key
from ...backends.runtime.signature import Signature
from ...backends.runtime.state import State
from ...ir.errors import ArgumentError, CellcError, FileError
from ...ir.parser import thaw
from ...ir.printer import freeze
from ...ir.types import TensorType
from ..api.compile import trace_whole
from ..ops.random.streams import with_streams
from ..parameter import Parameter, sharing
from ..tensor import Tensor
from ..tracing.trace import Traced, active_trace


class Network:
    """A model's file. A call takes a Parameter for each of its `weights`, and a Tensor for each of its `inputs`."""

    inputs: dict[str, TensorType]
    signature: Signature
    names: list[str]  # of the weights
    weights: list[np.ndarray]
    streams: dict[int, Key]  # the weights that are states of random streams, by their numbers
    names_nodes = False  # whether a node's scope is its whole name, rather than the path of its layer

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        if not os.path.isfile(path):
            raise ArgumentError(f"cannot find the file {self.path}.")
        self._unread: dict[Path, int] = {}  # bytes of each file of weights

    def __call__(self, parameters: Sequence[Parameter], *args: Tensor) -> Any:
        raise NotImplementedError

    def __deepcopy__(self, memo: Any) -> "Network":
        return self  # the Parameters are its caller's

    @contextmanager
    def reading(self, part: str = "") -> Iterator[None]:
        """Whatever is refused in here is the file's doing, so the error names it."""
        try:
            with naming(self.path, part):
                yield
        except CellcError as error:
            if self.path not in error.message + error.hint:
                where = f"{part} in {self.path}" if part else self.path
                error.hint = f"This comes from {where}. {error.hint}".rstrip()
            raise

    def external(self, name: str, location: str, offset: int, length: int) -> bytes:
        """The bytes of a weight that lies in another file of the model's folder.

        Where the model is a link, as in Hugging Face's cache, that file may be a link to the model's real folder.
        """
        folder = Path(self.path).absolute().parent.resolve()
        file = Path(os.path.realpath(folder / location.replace("\0", "?")))
        is_beside = Path(os.path.normpath(folder / location)).is_relative_to(folder)
        if not file.is_relative_to(folder) and not (is_beside and file.parent == Path(self.path).resolve().parent):
            raise FileError(self.path, f"keeps weights in {location!r}, which is outside its own folder")
        size = file.stat().st_size if os.path.isfile(file) else -1
        # If weights could overlap, a small file could fill any memory.
        self._unread[file] = self._unread.get(file, size) - length
        if not 0 <= offset <= offset + length <= size or self._unread[file] < 0:
            raise FileError(self.path, f"keeps weights in {location!r}, which is missing or too short")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def trace(self, inputs: Sequence[Any] = ()) -> tuple[Traced, Signature]:
        parameters = with_streams(list(map(sharing, self.weights, self.names)), self.streams)
        with self.reading():
            # A bound method would have the tracer guard this object, with a copy of every weight.
            traced, signature = trace_whole(lambda *args: self(parameters, *args), inputs or list(self.inputs.values()))
        for value, name in zip(traced.graph.inputs, self.inputs, strict=False):
            traced.graph.set_attrs(value.node, name=name)
        return traced, Signature(self.signature.arguments, signature.results, self.signature.names)


@contextmanager
def scope(parts: Sequence[str]) -> Iterator[None]:
    """New nodes belong to the layer with this path."""
    if not (trace := active_trace()):
        yield
        return
    outer = trace.scope
    trace.scope = ".".join(filter(None, [outer, *parts]))
    try:
        yield
    finally:
        trace.scope = outer


class NetworkProgram(Program):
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
