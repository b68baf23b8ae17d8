"""The arrays that outlive a call, such as packed weights, and how NumPy computes them from the slots."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ...ir.types import TensorType
from .buffers import HOST, Array, Memory, aligned_arrays
from .slots import Slot


class RecipeStep(NamedTuple):
    """A primitive, applied to earlier values. `digest` stands for the primitive and its attributes."""

    primitive: str
    operands: Sequence[int]
    attrs: dict[str, Any]
    type: TensorType
    digest: str


class Prepared:
    """What an operation gives for one version of its slots. All Programs that need that share this object."""

    __slots__ = ("__weakref__", "_copies", "array")

    def __init__(self) -> None:
        self.array: np.ndarray | None = None  # until it is needed. What only leads to other values never has one
        self._copies: dict[Memory, Array] = {}

    def serves(self, memory: Memory) -> bool:
        return self.array is not None or memory in self._copies

    def keep(self, memory: Memory, array: Array) -> Array:
        """For a GPU's memory. Of threads that have made the array at once, all get the first one's."""
        return self._copies.setdefault(memory, array)

    def on(self, memory: Memory) -> Array:
        if (array := self._copies.get(memory)) is not None:
            return array
        assert self.array is not None
        return self.array if memory is HOST else self.keep(memory, memory.put(self.array))


# By their digests and their operands. Each lasts for as long as some Program is bound to it.
_prepared = WeakValueDictionary[Hashable, Prepared]()


class Preparation(NamedTuple):
    """A recipe's values for these `versions` of the slots that its operations read. Both go by the values' numbers."""

    versions: dict[int, Hashable]
    values: dict[int, Prepared]


class Recipe(NamedTuple):
    """Its values are numbered: the slots, then the result of each operation.

    sources  the slots that operations read
    outputs  the values that kernels read, in the order in which they are passed
    """

    slots: int
    sources: Sequence[int]
    operations: Sequence[RecipeStep]
    outputs: Sequence[int]

    def operation(self, number: int) -> RecipeStep:
        return self.operations[number - self.slots]

    def preparation_for(self, slots: Sequence[Slot], earlier: Preparation | None = None) -> Preparation:
        """Nothing is computed yet, but an array that another Program has is found."""
        versions: dict[int, Hashable] = {number: slots[number].version for number in self.sources}
        if earlier and earlier.versions == versions:
            return earlier
        prepared: dict[int, Prepared] = {}
        for number, operation in enumerate(self.operations, self.slots):
            key = operation.digest, *(prepared.get(each) or versions[each] for each in operation.operands)
            prepared[number] = value = _prepared.get(key) or _prepared.setdefault(key, Prepared())
            if operation.primitive == "const" and value.array is None:
                value.array = operation.attrs["value"]
        return Preparation(versions, prepared)

    def compute(self, slots: Sequence[Slot], preparation: Preparation, wanted: Iterable[int]) -> None:
        """Give an array to each wanted value that lacks one. Only what the next steps need is held meanwhile."""
        prepared = preparation.values
        missing = [number for number in wanted if number in prepared and prepared[number].array is None]
        if not missing:
            return
        from ...ir import primitives  # noqa: F401  (a saved program that has all its arrays starts sooner without)
        from ...ir.primitive import PRIMITIVES

        last_readers = self._last_readers(prepared, missing)
        kept = dict(zip(missing, aligned_arrays([self.operation(number).type for number in missing]), strict=True))
        at_hand: dict[int, np.ndarray] = {}

        def read(number: int) -> np.ndarray:
            if number not in at_hand:
                at_hand[number] = np.asarray(prepared[number].array if number in prepared else slots[number].values())
            return at_hand[number]

        for number in sorted(last_readers.keys() & prepared.keys()):
            if prepared[number].array is not None:
                continue
            primitive, operands, attrs, *_ = self.operation(number)
            with np.errstate(all="ignore"):
                at_hand[number] = np.asarray(PRIMITIVES[primitive].eager(*map(read, operands), **attrs))
            if number in kept:
                kept[number][...] = at_hand.pop(number)
                prepared[number].array = kept[number]
            for operand in operands:
                if last_readers[operand] == number:
                    at_hand.pop(operand, None)

    def _last_readers(self, prepared: dict[int, Prepared], missing: Sequence[int]) -> dict[int, int | None]:
        """Has a key for each value that computing the missing ones involves."""
        readers: dict[int, int | None] = dict.fromkeys(missing)
        for number in reversed(prepared):
            if number in readers and prepared[number].array is None:
                for operand in self.operation(number).operands:
                    readers[operand] = readers.get(operand) or number
        return readers


class EntryWeights(NamedTuple):
    """An entry's recipe, with its slots and what it prepares from them."""

    recipe: Recipe
    slots: Sequence[Slot]
    preparation: Preparation
