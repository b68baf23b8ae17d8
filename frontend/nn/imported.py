"""A loaded model, as a layer."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...backends.bundle import Bundle
from ...backends.program import Program
from ...backends.runtime.arguments import PYTHON_VALUES, from_python
from ...backends.runtime.executable import Model
from ...backends.runtime.random import Stream, drawing
from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ...ir.graph import Graph, Node, Value
from ...ir.parser import thaw
from ...ir.primitives import COND, CONST, LOOP, MEASURE, REQUIRE, WHILE, WITH_GRADIENT
from ...ir.printer import input_names
from ...ir.sizes import may_be_zero, resolved, without_zero
from ...ir.types import TensorType, sizes_given
from ..cell import Cell
from ..control.recording import real
from ..control.staging import choose, repeat
from ..files.checkpoints import fitted
from ..ops.arguments import as_size, only_default
from ..ops.loops import scan
from ..ops.random.streams import with_streams
from ..origins import blaming
from ..parameter import Parameter, ParameterTuple, sharing
from ..tensor import Tensor, apply, constant, untracked, without_gradient
from ..tracing.trace import active_trace
from ..trees import map_leaves

__all__ = ["GraphCell"]


class GraphCell(Cell):
    """Runs what `mindspore.load` returns, in the current mode and on the current device, with its own Parameters."""

    def __init__(
        self, graph: Program, params_init: Mapping[str, Any] | None = None, obf_random_seed: Any = None
    ) -> None:
        super().__init__()
        with blaming("GraphCell"):
            only_default(obf_random_seed=(obf_random_seed, None))
            if isinstance(graph, Bundle):
                raise ArgumentTypeError(f"needs one entry of the Bundle, which has {', '.join(graph)}.")
            if not isinstance(graph, Program):
                raise ArgumentTypeError(f"needs what mindspore.load returns, but got {type(graph).__name__}.")
            self.network = getattr(graph, "network", None) or _Replay(graph.model)
            given = params_init or {}
            if unknown := given.keys() - set(self.network.names):
                raise ArgumentError(f"got a value for {min(unknown)!r}, but the model has no such Parameter.")
            self.weights = ParameterTuple(
                Parameter(fitted(given[name], untracked(array), name, strict=True), name)
                if name in given
                else sharing(array, name)
                for name, array in zip(self.network.names, self.network.weights, strict=True)
            )

    def construct(self, /, *args: Any, **keywords: Any) -> Any:
        with drawing():
            return self.network(with_streams(self.weights, self.network.streams), *self._tensors(args, keywords))

    def _tensors(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """One for each input of the graph."""
        inputs = self.network.inputs
        with blaming("GraphCell:"):
            values = self.network.signature.flatten(args, keywords)
            return [_tensor(name, type, value) for (name, type), value in zip(inputs.items(), values, strict=True)]


def _tensor(name: str, expected: TensorType, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if type(plain := map_leaves(real, value)) not in PYTHON_VALUES:
        raise ArgumentTypeError(f"The program needs a Tensor as {name}, but got {type(value).__name__}.")
    return constant(from_python(name, expected, plain), expected.dtype)


class _Replay:
    """A Model's graph, as a function of Tensors."""

    def __init__(self, model: Model) -> None:
        self.graph, self.signature, self.written = thaw(model.graph), model.signature, model.written
        slots = {slot.identity: slot for slot in (*model.slots, *model.updates)}
        numbers = {identity: number for number, identity in enumerate(slots)}
        self.reads, self.updates = ([numbers[slot.identity] for slot in each] for each in (model.slots, model.updates))
        inputs, count = (
            [(name, value.type) for value, name in input_names(self.graph).items()],
            self.signature.counts[0],
        )
        self.inputs = dict(inputs[:count])
        named = {number: name for number, (name, _) in zip(self.reads, inputs[count:], strict=True)}
        self.names = [named.get(number, f"state{number}") for number in range(len(slots))]
        self.weights = [slot.share() for slot in slots.values()]
        self.streams = {number: slot.key for number, slot in enumerate(slots.values()) if isinstance(slot, Stream)}

    def __deepcopy__(self, memo: Any) -> "_Replay":
        return self  # the Parameters are its caller's

    def __call__(self, parameters: Sequence[Parameter], *args: Tensor) -> Any:
        expected, found = list(self.inputs.values()), [arg.ir_type for arg in args]
        with blaming("GraphCell"):
            sizes = sizes_given(expected, [each.shape for each in found])
            if found != resolved(expected, sizes):
                takes, got = (", ".join(map(str, without_zero(types))) for types in (expected, found))
                raise ShapeError(f"takes ({takes}), but got ({got}).")
        for name, size in sizes.items():
            if not may_be_zero(name):
                _require(left=1, relation="<=", right=size)
        # A result may be the old value of an argument that is written to.
        given = [arg.snapshot() if number in self.written else arg for number, arg in enumerate(args)]
        inputs = [*given, *(parameters[number].snapshot() for number in self.reads)]
        outputs = _run(self.graph, inputs, sizes)
        for number in reversed(self.updates):
            parameters[number].assign(outputs.pop())
        for number in reversed(self.written):
            args[number].assign(outputs.pop())
        return self.signature.unflatten(outputs)


def _run(graph: Graph, inputs: Sequence[Tensor], sizes: dict[str, int]) -> list[Tensor]:
    values: dict[Value, Tensor] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.ordered():
        results = _call(node, [values[operand] for operand in node.operands], sizes)
        values.update(zip(node.results, results, strict=True))
    return [values[output] for output in graph.outputs]


def _require(**attrs: Any) -> None:
    with blaming("GraphCell"):
        (trace.record_all(REQUIRE, [], **attrs) if (trace := active_trace()) else REQUIRE.infer(**attrs))


def _call(node: Node, operands: list[Tensor], sizes: dict[str, int]) -> Sequence[Tensor]:
    attrs, count = {name: resolved(attr, sizes) for name, attr in node.attrs.items()}, len(node.results)
    if node.prim is MEASURE:
        trace = active_trace()
        found = trace.symbols.measure(operands[0]) if trace and trace.can_measure(operands[0]) else int(operands[0])
        sizes[attrs["name"]] = as_size(found, "size")
        return []
    if node.prim is REQUIRE:
        _require(**attrs)
        return []
    if node.prim is CONST:
        return [constant(attrs["value"], node.result.dtype)]
    if node.prim is COND:
        return choose(operands[0], *(lambda body=body: _run(body, operands[1:], sizes) for body in node.bodies()))
    if node.prim is WHILE:
        state, fixed = operands[: 1 + count], operands[1 + count :]
        return repeat(lambda state: state[0], lambda state: _run(attrs["body"], state[1:] + fixed, sizes), state)[1:]
    if node.prim is LOOP:
        carried, first_fixed = attrs["carried"], attrs["carried"] + attrs["sliced"]

        def step(state: list[Tensor], rows: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            outputs = _run(attrs["body"], [*state, *rows, *operands[first_fixed:]], sizes)
            return outputs[:carried], outputs[carried:]

        state, stacks = scan(step, operands[:carried], operands[carried:first_fixed], attrs["count"], attrs["reverse"])
        return [*state, *stacks]
    if node.prim is WITH_GRADIENT:
        return list(map(without_gradient, operands[:count])) if count == len(operands) else operands[:count]
    return [apply(node.prim, *operands, **attrs)]
