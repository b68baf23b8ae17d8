"""Describes a model to its object file's runtime, in the `records` that this reads."""

import os
import struct
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ....ir import errors
from ....ir.conditions import Condition
from ....ir.errors import Origin
from ....ir.sizes import may_be_zero, symbol, symbols_in
from ....ir.types import ALIGNMENT, COMPLEX, TensorType
from ...runtime.buffers import is_zero
from ...runtime.executable import Copy, Executable, Kernel, Measure, Place
from ...runtime.random import Stream, first_state
from ...runtime.recipes import EntryWeights, Prepared
from ...runtime.slots import Slot
from ...runtime.undo import Save, as_bytes
from ..runtime import table
from ..runtime.executor import CpuKernel
from ..target import Target
from . import records
from .elf import Address
from .features import required
from .header import shown
from .interface import Interface, StructField
from .plans import SizePlan
from .records import ArrayRecord, EntryRecord, FormulaRecord, ModelRecord, TensorRecord

RECORDS = "cellc.records"
_RELATIONS = {
    "<=": records.ConditionRecord.AT_MOST,
    "==": records.ConditionRecord.EQUAL,
    "!=": records.ConditionRecord.UNEQUAL,
}


class Description:
    """
    content    the records, with `addresses` at some offsets
    arrays     the bytes of each weight and constant, by its symbol
    """

    def __init__(self, updated: Iterable[Hashable]) -> None:
        """Takes the slots that any entry updates."""
        self.content, self.addresses, self.arrays = bytearray(), dict[int, Address](), dict[str, Any]()
        self._updated, self._texts = set(updated), dict[str, Address]()
        self._numbers, self._arrays, self._entries = dict[Hashable, int](), list[Address](), list[Address]()
        self._workspace = 0

    def words(self, words: Iterable[int | Address]) -> Address:
        words = [*words]  # first, as making them may write other records
        start = len(self.content)
        self.addresses |= {start + 8 * n: word for n, word in enumerate(words) if isinstance(word, Address)}
        self.content += struct.pack(f"<{len(words)}q", *(0 if isinstance(word, Address) else word for word in words))
        return Address(RECORDS, start)

    def list(self, items: Iterable[int | Address]) -> Address:
        items = [*items]
        return self.words([len(items), *items])

    def record(self, fields: Mapping[int, int | Address]) -> Address:
        return self.words(fields[offset] for offset in range(0, 8 * len(fields), 8))

    def text(self, text: str) -> Address:
        if text not in self._texts:
            encoded = text.replace("\0", " ").encode(errors="replace")
            self._texts[text] = Address(RECORDS, len(self.content))
            self.content += encoded + bytes(8 - len(encoded) % 8)
        return self._texts[text]

    def add_entry(self, interface: Interface, executable: Executable[CpuKernel], weights: EntryWeights) -> None:
        recipe, slots, preparation = weights
        recipe.compute(slots, preparation, recipe.outputs)
        owners = (slots[number] if number < recipe.slots else preparation.values[number] for number in recipe.outputs)
        numbers = [self._array_number(owner) for owner in owners]
        self._entries.append(_EntryWriter(self, interface, executable, weights).record(numbers))
        kernels = (action for action, _ in executable.steps if isinstance(action, CpuKernel))
        self._workspace = max([self._workspace, *(kernel.workspace for kernel in kernels)])

    def model(self, target: Target) -> Address:
        """The record from which all others are reached."""
        features = (self.words([self.text(name), *bit]) for name, bit in required(target).items())
        special = errors.ZERO_DIVISOR, errors.TOO_LARGE, errors.OTHER_TYPE, errors.STALE_VALUE
        faults = (self.words([index, self.text(errors.out_of_range(index, 0).message)]) for index in special)
        return self.record(
            {
                ModelRecord.FEATURES: self.list(features),
                ModelRecord.ARRAYS: self.list(self._arrays),
                ModelRecord.ENTRIES: self.list(self._entries),
                ModelRecord.FAULTS: self.list(faults),
                ModelRecord.WORKSPACE_BYTES: self._workspace,
            }
        )

    def _array_number(self, owner: Slot | Prepared) -> int:
        """For a slot, or for what a recipe has prepared. Entries that share one get the same number."""
        if owner not in self._numbers:
            self._numbers[owner], branch = len(self._arrays), 0
            if isinstance(owner, Stream):
                has_own_seed = owner.key is not None and owner.key >= 0
                kind, array = (
                    ArrayRecord.STREAM,
                    first_state(owner.key or 0) if has_own_seed else np.zeros((), np.uint64),
                )
                branch = 0 if has_own_seed else -(owner.key or 0)
            else:
                kind = ArrayRecord.STATE if owner in self._updated else ArrayRecord.CONSTANT
                array = np.asarray(owner.values() if isinstance(owner, Slot) else owner.array)
            content = 0
            if kind == ArrayRecord.CONSTANT or not is_zero(array):
                content = Address(f"cellc.array{len(self._arrays)}")
                self.arrays[content.symbol] = as_bytes(np.ascontiguousarray(array)).data
            fields = {
                ArrayRecord.KIND: kind,
                ArrayRecord.CONTENT: content,
                ArrayRecord.BYTES: array.nbytes,
                ArrayRecord.BRANCH: branch,
            }
            self._arrays.append(self.record(fields))
        return self._numbers[owner]


class _EntryWriter:
    """A plan starts with the table of steps. An arena has values, the tail, a word for the context and a workspace."""

    def __init__(
        self, description: Description, interface: Interface, executable: Executable[CpuKernel], weights: EntryWeights
    ) -> None:
        self.out, self.interface, self.executable, self.weights = description, interface, executable, weights
        self._symbols: dict[str, Address] = {}
        self._logged: dict[Place, Address] = {}
        # The table's length does not depend on the numbers that it has, and those of a Save need the plan.
        self.plan = SizePlan(len(table.lay_out(executable.steps, _work_of, lambda step: [0]).words))

    def record(self, persistent: Sequence[int]) -> Address:
        out, plan, steps = self.out, self.plan, self.executable.steps
        layout = table.lay_out(steps, _work_of, self._numbers_of_save)
        tail_at, tail_bytes = plan.reserve(len(layout.tail)), 8 * len(layout.tail)
        plan.fill(tail_at, layout.tail)
        plan.fill(0, self._table(layout, tail_bytes))
        tensors = [*self.interface.inputs, *self.interface.results]
        shared = (out.words([8 * word, *map(plan.at, limits)]) for word, limits in layout.shared.items())
        measures = (self._measure(number) for number, step in enumerate(steps) if isinstance(step.action, Measure))
        origins = (_around(action.origin) if isinstance(action, Kernel) else ("", "") for action, _ in steps)
        fields = {
            EntryRecord.GIVEN: out.list(map(self._symbol, self.interface.sizes)),
            EntryRecord.MEASURES: out.list(measures),
            EntryRecord.CONDITIONS: out.list(self._condition(*each) for each in self._needs()),
            EntryRecord.TENSORS: out.list(map(self._tensor, tensors)),
            EntryRecord.PERSISTENT: out.list(persistent),
            EntryRecord.SHARED: out.list(shared),
            EntryRecord.ORIGINS: out.words(map(out.text, chain(*origins))),
            EntryRecord.LOGGED: out.list(self._logged.values()),
            EntryRecord.TAIL_AT: tail_at,
            EntryRecord.TAIL_BYTES: tail_bytes,
            EntryRecord.PASSED_AT: plan.reserve(len(tensors)),
            EntryRecord.PERSISTENT_AT: plan.reserve(len(persistent)),
            EntryRecord.IS_PLANNED_AT: plan.reserve(),
        }
        fields |= {EntryRecord.PLAN: out.words(plan.words), EntryRecord.PLAN_BYTES: 8 * len(plan.words)}
        return out.record(fields | {EntryRecord.FORMULAS: out.list(plan.formulas)})

    def _table(self, layout: table.TableLayout, tail_bytes: int) -> list[Any]:
        """Its loops use no fuel, since no interpreter waits to see Ctrl-C."""
        plan, words = self.plan, layout.words
        tail = plan.apply(FormulaRecord.MAXIMUM, 0, *self.executable.arena_ends)
        lines = plan.apply(
            FormulaRecord.DIVIDE, plan.apply(FormulaRecord.ADD, tail, tail_bytes + 8 + ALIGNMENT - 1), ALIGNMENT
        )
        words[table.STEPS // 8], words[table.TAIL // 8] = len(self.executable.steps), tail
        words[table.WORKSPACE // 8] = plan.apply(FormulaRecord.MULTIPLY, lines, ALIGNMENT)
        for number in layout.in_tail:
            words[number] = plan.apply(FormulaRecord.ADD, tail, words[number])
        return words

    def _symbol(self, name: str) -> Address:
        if name not in self._symbols:
            places = self.plan.symbol(name).at, self.plan.reserve()
            self._symbols[name] = self.out.words([self.out.text(shown(name)), *places])
        return self._symbols[name]

    def _measure(self, step: int) -> Address:
        action, (place,) = self.executable.steps[step]
        assert isinstance(action, Measure)
        return self.out.words([step, self._symbol(action.name), self.plan.at(place.offset), self.plan.reserve()])

    def _needs(self) -> list[tuple[Condition, Origin]]:
        least = (Condition(0 if may_be_zero(name) else 1, "<=", symbol(name)) for name in self.interface.sizes)
        return [*((condition, Origin("The program")) for condition in least), *self.executable.needs]

    def _condition(self, condition: Condition, origin: Origin) -> Address:
        out, (before, after) = self.out, _around(origin._replace(operator=origin.operator or "This line"))
        symbols = out.list(map(self._symbol, sorted(symbols_in(condition))))
        texts = out.text(f"{before}was compiled for sizes with {shown(condition)}, but "), out.text(f".{after}")
        gap = self.plan.at(condition.right - condition.left)
        return out.words([_RELATIONS[condition.relation], gap, symbols, *texts])

    def _tensor(self, field: StructField) -> Address:
        plan, (dtype, shape) = self.plan, field.type
        # As in NumPy, an empty axis does not excuse the others from fitting in 64 bits.
        plan.apply(
            FormulaRecord.MULTIPLY, dtype.itemsize, *(plan.apply(FormulaRecord.MAXIMUM, size, 1) for size in shape)
        )
        return self.out.record(
            {
                TensorRecord.KIND: field.kind,
                TensorRecord.NAME: self.out.text(field.identifier),
                TensorRecord.FIELD: field.offset,
                TensorRecord.ALIGNMENT: dtype.itemsize // 2 if dtype in COMPLEX else dtype.itemsize,
                TensorRecord.BYTES_AT: plan.at(self._bytes(field.type)),
                TensorRecord.SHAPE: self.out.list(map(plan.at, self._shape(field.type))),
                TensorRecord.OWNED_AT: plan.reserve(),
            }
        )

    def _shape(self, type: TensorType) -> list[Any]:
        """A size that is not measured yet can make another negative."""
        return [self.plan.apply(FormulaRecord.MAXIMUM, size, 0) for size in type.shape]

    def _bytes(self, type: TensorType) -> Any:
        return self.plan.apply(FormulaRecord.MULTIPLY, type.dtype.itemsize, *self._shape(type))

    def _numbers_of_save(self, step: int) -> list[Any]:
        action, (state, _) = self.executable.steps[step]
        assert isinstance(action, Save)
        if state not in self._logged:
            if state.persistent:
                type = self.weights.slots[self.weights.recipe.outputs[state.number]].type
            else:
                type = self.interface.inputs[state.number - 1].type
            self._logged[state] = self.out.words([self.plan.at(self._bytes(type)), self.plan.reserve()])
        itemsize, repeats, shape, strides = action.window or (0, 0, (), ())
        return [self._logged[state], itemsize, repeats, len(shape), *chain(*zip(shape, strides, strict=True))]


def _work_of(action: CpuKernel | Copy | Save) -> table.Work:
    if isinstance(action, CpuKernel):
        return Address(action.binary.symbol), action.tasks, action.shares
    return Address("cellc.copy" if isinstance(action, Copy) else "cellc.save"), action.size, (1, 1)


def _around(origin: Origin) -> tuple[str, str]:
    """What an error has before and after its message. The file's folder and its code stay on this machine."""
    function = f"in {origin.function}, " if origin.function else ""
    place = f"\n  {function}{os.path.basename(origin.file)}:{origin.line}" if origin.line else ""
    return f"{origin.operator} ".lstrip(), place
