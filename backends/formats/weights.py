"""How a file holds each weight once: as it is, as zeros, or within a packed array that kernels read where it lies."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from ...ir.rearranging import Movement, inverses
from ...ir.types import Shape, TensorType, short_name
from ..runtime.buffers import is_zero, zeros
from ..runtime.recipes import EntryWeights, Preparation, Prepared, Recipe
from ..runtime.slots import PackedSlot, Slot
from .container import Blocks, StoredBlocks, described_type
from .reading import Damage, stored_type

SMALL = 1 << 14  # bytes. Such a prepared array is stored whatever it holds, which is quicker than computing it


class WeightWriter:
    """Chooses the prepared arrays to store. A Program that is loaded computes the others from the weights."""

    def __init__(self, entries: Sequence[EntryWeights], blocks: Blocks) -> None:
        self._blocks = blocks
        self._stored: dict[Prepared, dict[str, Any]] = {}
        self._homes: dict[Slot, tuple[Prepared, list[Movement]]] = {}
        plain = {slots[number] for recipe, slots, _ in entries for number in recipe.outputs if number < recipe.slots}
        for recipe, slots, preparation in entries:
            chosen = []
            for number in recipe.outputs:
                if number < recipe.slots or recipe.operation(number).primitive == "const":
                    continue
                held = _weights_in(number, recipe, slots)
                is_home = bool(held) and not any(slot in plain or slot in self._homes for slot in held)
                if is_home:
                    self._homes |= {slot: (preparation.values[number], movements) for slot, movements in held.items()}
                if is_home or recipe.operation(number).type.nbytes <= SMALL:
                    chosen.append(number)
            recipe.compute(slots, preparation, chosen)
            self._stored |= {
                preparation.values[number]: blocks.add(preparation.values[number].array) for number in chosen
            }

    def weight(self, slot: Slot) -> dict[str, Any]:
        """Returns its item in the header's `weights`."""
        if slot in self._homes:
            home, movements = self._homes[slot]
            steps = [[name, *(attrs[key] for key in _ARGUMENTS[name])] for name, attrs in movements]
            return {"packed": self._stored[home], "steps": steps}
        # A stream's position belongs to the process, so the file has a zero in its place.
        if slot.volatile or is_zero(array := np.asarray(slot.values())):
            return {"zeros": {"dtype": short_name(slot.type.dtype), "shape": slot.type.shape}}
        return self._blocks.add(array)

    def prepared(self, preparation: Preparation) -> list[tuple[int, dict[str, Any]]]:
        """Returns those of these values that are stored, each as its number and its block."""
        return [(number, self._stored[each]) for number, each in preparation.values.items() if each in self._stored]


_ARGUMENTS = {"reshape": ["shape"], "transpose": ["axes"], "slice": ["starts", "sizes"]}


def _weights_in(number: int, recipe: Recipe, slots: Sequence[Slot]) -> dict[Slot, list[Movement]]:
    """If the value only rearranges weights and constants: each weight, with the movements that give it back."""
    found: dict[Slot, list[Movement]] = {}
    pending, seen = [(number, list[Movement]())], set[int]()
    while pending:
        number, movements = pending.pop()
        if number in seen:
            return {}
        seen.add(number)
        if number < recipe.slots:
            found[slots[number]] = movements
            continue
        primitive, operands, attrs, *_ = recipe.operation(number)
        types = [slots[each].type if each < recipe.slots else recipe.operation(each).type for each in operands]
        if (undone := inverses(primitive, attrs, [type.shape for type in types])) is not None:
            pending += [(operand, movements + more) for operand, more in zip(operands, undone, strict=False)]
        elif primitive != "const":
            return {}
    return found


def read_weight(item: Any, blocks: StoredBlocks) -> Slot:
    """For an item of the header's `weights`. Nothing is unpacked yet."""
    match item:
        case {"zeros": described}:
            return Slot(zeros(described_type(described)))
        case {"packed": block, "steps": list(steps)}:
            packed, functions = blocks.array(block), []
            type = TensorType(packed.dtype, packed.shape)
            for step in steps:
                shape, function = _checked_step(step, type.shape)
                type = stored_type(type.dtype, shape)
                functions.append(function)
            return PackedSlot(type, partial(_unpack, packed, functions))
    return Slot(blocks.array(item))


def _checked_step(step: Any, shape: Shape) -> tuple[Sequence[int], Callable[[np.ndarray], np.ndarray]]:
    """Returns the shape that the step gives, and the step as a function."""
    match step:
        case ["reshape", list(new)] if _are_sizes(new):
            if stored_type(np.dtype(np.uint8), new).size == math.prod(shape):
                return new, methodcaller("reshape", new)
        case ["transpose", list(axes)] if _are_sizes(axes) and sorted(axes) == list(range(len(shape))):
            return [shape[axis] for axis in axes], methodcaller("transpose", axes)
        case ["slice", list(starts), list(sizes)] if _are_sizes(starts + sizes) and len(starts) == len(sizes):
            window = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
            if len(window) == len(shape) and all(each.stop <= size for each, size in zip(window, shape, strict=True)):
                return sizes, lambda array: array[*window, ...]
    raise Damage(f"a packed weight has the step {step!s:.80}, which does not apply to the shape {shape}")


def _are_sizes(items: Iterable[Any]) -> bool:
    return all(type(item) is int and item >= 0 for item in items)


def _unpack(array: np.ndarray, steps: Sequence[Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
    for step in steps:
        array = step(array)
    return array
