"""Gives a Model narrow weights. They are slots that follow their sources, and are what is packed and saved."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..ir.errors import ArgumentError
from ..ir.graph import Graph, Node
from ..ir.interpreter import interpret
from ..ir.primitives import PREPARE
from ..ir.printer import input_names, to_text
from ..ir.types import FLOATS, U8, TensorType, short_name
from ..passes.lowering.narrow_weights import narrow_weights
from ..passes.pipeline import Observer, run_passes
from .runtime.arguments import check_type
from .runtime.buffers import Array, Memory
from .runtime.slots import Slot


def with_narrow_weights(graph: Graph, slots: Sequence[Slot], width: str, observe: Observer | None = None) -> list[Slot]:
    """Edits a traced graph, whose last inputs are the slots. Returns the slots that it takes then."""
    if any(value.dtype == U8 and value.node.attrs["name"].endswith(".codes") for value in graph.inputs):
        raise ArgumentError(f"cannot store the weights as {width}: they are quantized already.", "Compile the source.")
    earlier, counts = set(graph.ordered(PREPARE)), []

    def narrow(region: Graph) -> None:
        if region is graph:  # it looks into the bodies itself
            counts.append(narrow_weights(graph, width))

    run_passes(graph, {"weights": narrow}, observe)
    if not any(counts):
        warnings.warn(f"weights={width!r} changes nothing: the model has no weight matrix to narrow.", stacklevel=4)
    arguments, names = graph.inputs[: len(graph.inputs) - len(slots)], input_names(graph)
    held = dict(zip(graph.inputs[len(arguments) :], slots, strict=True))
    for node in graph.ordered(PREPARE):
        if node not in earlier:
            name = names[node.operands[0]]
            parts = ["codes", "scales"] if len(node.results) > 1 else [width]
            inputs = [
                graph.add_input(result.type, f"{name}.{part}", weight=True)
                for result, part in zip(node.results, parts, strict=True)
            ]
            held.update(zip(inputs, _derived(node, [held[operand] for operand in node.operands], name), strict=True))
            graph.replace(node, *inputs)
    held = {value: slot for value, slot in held.items() if graph.users(value) or not value.node.attrs["weight"]}
    graph.set_inputs([*arguments, *held])
    return list(held.values())


class _Derivation:
    """Computes a graph's results from the present values of some slots. It keeps each only until it is taken."""

    def __init__(self, body: Graph, sources: Sequence[Slot], name: str) -> None:
        self.body, self.sources, self.name = body, sources, name
        self._waiting: dict[tuple[Hashable, int], np.ndarray] = {}
        self._copies = WeakValueDictionary[Hashable, _Derivation]()

    def copy(self) -> "_Derivation":
        """The same for the present values alone. The copies of its slots share one, so each result is computed once."""
        if (copy := self._copies.get(version := self.version)) is None:
            copy = self._copies[version] = _Derivation(self.body, [each.copy() for each in self.sources], self.name)
        return copy

    @property
    def version(self) -> Hashable:
        return tuple(source.version for source in self.sources)

    def take(self, position: int) -> np.ndarray:
        version = self.version
        if (result := self._waiting.pop((version, position), None)) is None:
            waiting = {(version, number): each for number, each in enumerate(self._compute())}
            result, self._waiting = waiting.pop((version, position)), waiting
        return result

    def _compute(self) -> list[np.ndarray]:
        arrays = [np.asarray(source.share()) for source in self.sources]
        for value, array in zip(self.body.inputs, arrays, strict=True):
            check_type(self.name, value.type, array, {})
        results = list(map(np.ascontiguousarray, interpret(self.body, arrays)))
        if not _is_finite(last := results[-1]) and all(map(_is_finite, arrays)):
            message = f"{self.name} has numbers that are too large to be stored with {short_name(last.dtype)}."
            raise ArgumentError(message, "Compile the model with other `weights`.")
        for each in results:
            each.flags.writeable = False
        return results


class DerivedSlot(Slot):
    """One result of a derivation. It keeps its array only if a kernel reads that, rather than a packed form."""

    is_computed = True

    def __init__(self, derivation: _Derivation, position: int) -> None:
        self.derivation, self.position, self.sources = derivation, position, derivation.sources
        self._token = object()
        self._kept: tuple[Hashable, Any] = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, (self.share(),)

    @property
    def type(self) -> TensorType:
        return self.derivation.body.outputs[self.position].type

    @property
    def version(self) -> Hashable:
        return self._token, self.derivation.version

    @property
    def may_change_unseen(self) -> bool:
        return any(source.may_change_unseen for source in self.sources)

    @property
    def array(self) -> Array:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._kept = kept = self.version, self.values()
        return kept[1]

    def values(self) -> Array:
        version, array = self._kept
        return array if version == self.version else self.derivation.take(self.position)

    def share(self) -> Array:
        return np.asarray(self.values())

    def copy(self) -> Slot:
        return DerivedSlot(self.derivation.copy(), self.position)

    def read(self, memory: Memory) -> Array:
        self._kept = kept = self.version, memory.put(self.values())
        return kept[1]


# By their recipe, their sources and their position, so that all Programs of one model share them.
_slots = WeakValueDictionary[Hashable, DerivedSlot]()


def _derived(node: Node, sources: Sequence[Slot], name: str) -> list[DerivedSlot]:
    body = node.attrs["body"]
    key, derivation = (to_text(body, origins=False), *map(id, sources)), _Derivation(body, sources, name)
    return [_slots.setdefault((key, n), DerivedSlot(derivation, n)) for n in range(len(node.results))]


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype not in FLOATS or bool(np.isfinite(array).all())
