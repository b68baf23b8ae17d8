"""Decides when eager mode compiles a graph, and for which sizes. That follows from the sequence of calls alone.

Graphs that differ only in sizes and constants are a family. They grow hot together, and once they have come in many
shapes, one Program serves them all.
"""

import weakref
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from ...backends.program import Program
from ...backends.runtime.slots import Slot
from ...ir.conditions import assumptions, check_all
from ...ir.errors import CellcError, SizeError
from ...passes.transforms.generalizing import Instance, Pattern, describe, generalize
from ..context import Placement
from ..jit.program_cache import Programs
from ..origins import CellCall, outermost_call
from ..tracing.trace import Traced
from .caches import Cache
from .costs import START_UP, Estimate

OFTEN, OUTLOOK = 8, 200  # what has been called this often is expected to go on for this many times as long
WORTH_STARTING = 0.03  # seconds that a process could have saved, before it waits for the compiler to load
MOST_SHAPES = 4  # of one family, each with a Program of its own
MOST_GUESSES = EXAMPLES = 8  # for a Program that serves many shapes
SHAPES_KEPT = 256


@dataclass
class _Heat:
    """Counts interpreted calls, and the seconds that compiled ones would have saved.

    The calls within one of a model count as one, so that its repeated layers do not make a single pass look frequent.
    """

    calls: int = 0
    seconds: float = 0
    latest: weakref.ref[CellCall] | None = None

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        if not (call := outermost_call.get()) or not self.latest or self.latest() is not call:
            self.calls, self.latest = self.calls + 1, call and weakref.ref(call)


class Variant:
    """Machine code for the members of a family that match its pattern, whichever slots they have."""

    def __init__(self, traced: Traced, pattern: Pattern, programs: Programs) -> None:
        self._pattern, self._needs, self._template = pattern, assumptions(traced.graph), programs.compiled(traced)
        self._bound: dict[Hashable, Program] = {}

    def constants_for(self, instance: Instance) -> list[np.ndarray] | None:
        """Returns what a call must pass after its arguments, or None if this does not serve the instance."""
        with suppress(SizeError):
            if found := self._pattern.match(instance):
                check_all(self._needs, found[0])
                return found[1]
        return None

    def owning(self, slots: Sequence[Slot], updates: Sequence[Slot]) -> Program:
        if not (slots or updates):
            return self._template
        return Program.of(self._template.model._replace(slots=slots, updates=updates), self._template.executable)

    def reading(self, slots: Sequence[Slot]) -> Program:
        """The Program is forgotten as soon as one of the slots has gone."""
        if (program := self._bound.get(key := tuple(map(id, slots)))) is None:
            proxies = [weakref.proxy(slot, lambda _: self._bound.pop(key, None)) for slot in slots]
            program = self._bound[key] = self.owning(proxies, ())
        return program


@dataclass
class _Shape:
    first: Instance
    heat: _Heat = field(default_factory=_Heat)


@dataclass
class _Family:
    variants: list[Variant] = field(default_factory=list)
    shapes: dict[tuple[int, ...], _Shape] = field(default_factory=dict)  # that no variant has served
    heat: _Heat = field(default_factory=_Heat)
    guesses: int = 0


_families = Cache[_Family](room=1 << 18)
_process = Cache[_Heat](room=1)
_compiled_for = Cache[int](room=1024)  # how many graphs of each model


class Member:
    """A graph, as one of its family. `model` is the same for the graphs that take turns in one model's steps."""

    def __init__(
        self, traced: Traced, programs: Programs, pinned: Collection[int], estimate: Estimate, model: Hashable
    ) -> None:
        graph, slots, updates, written = traced
        numbers: dict[int, int] = {}
        state = [numbers.setdefault(slot.identity, len(numbers)) for slot in (*slots, *updates)]
        stand_ins = list(map(_stand_in, state))
        self._traced = Traced(graph, stand_ins[: len(slots)], stand_ins[len(slots) :], written)
        self._programs, self._estimate, self._arguments = programs, estimate, len(graph.inputs) - len(slots)
        structure, self._instance = describe(graph, [*pinned, *range(self._arguments, len(graph.inputs))])
        key = Placement.gpu, programs.general, structure, len(slots), tuple(state), tuple(written)
        size = len(graph) + sum(each.nbytes for each in self._instance.constants) // 1024
        self._family = _families.get(key) or _families.put(key, _Family(), size)
        self._model = model
        self._tried = 0  # of the family's variants

    def count_call(self, at_once: bool) -> tuple[Variant, list[np.ndarray]] | None:
        """Returns the variant that serves this graph and its constants, or None if it is still to be interpreted."""
        if found := self._find():
            return found
        family, instance, saving, cost = self._family, self._instance, self._estimate.saving, self._estimate.cost
        shape = family.shapes.setdefault(instance.sizes, _Shape(instance))
        if len(family.shapes) > SHAPES_KEPT:
            family.shapes.pop(next(iter(family.shapes)), None)
        process = _process.get(None) or _process.put(None, _Heat())
        for heat in (process, family.heat, shape.heat):
            heat.add(saving)
        if not at_once and process.seconds < WORTH_STARTING:
            return None
        # Where no Program covers the calls that keep coming, the next one must soon pay for itself.
        rivals = max(len(family.variants), _compiled_for.get(self._model) or 0)
        outlook = max(1, OUTLOOK / 4 ** min(max(rivals - MOST_SHAPES, 0), 8))

        def is_due(heat: _Heat) -> bool:
            if at_once or (heat.calls >= OFTEN and heat.seconds * outlook >= cost):
                return True
            return heat.seconds - saving >= cost + START_UP  # the earlier calls have lost more than compiling takes

        if len(family.shapes) > MOST_SHAPES and family.guesses < MOST_GUESSES and is_due(family.heat):
            family.heat, family.guesses = _Heat(), family.guesses + 1
            with suppress(CellcError):  # not every size can be a symbol
                self._compile([each.first for each in list(family.shapes.values())[-EXAMPLES:]])
        if not (found := self._find()) and is_due(shape.heat):
            shape.heat = _Heat()
            try:
                self._compile([shape.first])
            except CellcError:
                self._compile([])
        return found or self._find()

    def _find(self) -> tuple[Variant, list[np.ndarray]] | None:
        first = self._tried  # which another thread may change
        for tried, variant in enumerate(self._family.variants[first:], first + 1):
            if (constants := variant.constants_for(self._instance)) is not None:
                return variant, constants
            self._tried = tried
        return None

    def _compile(self, others: Sequence[Instance]) -> None:
        graph, pattern = generalize(self._traced.graph, [*others, self._instance], self._arguments)
        try:
            self._family.variants.append(Variant(self._traced._replace(graph=graph), pattern, self._programs))
        except CellcError:
            self._family.guesses = MOST_GUESSES  # the next would fail as slowly
            raise
        if self._model is not None:
            _compiled_for.put(self._model, (_compiled_for.get(self._model) or 0) + 1)


@cache
def _stand_in(number: int) -> Slot:
    """The compiler asks of a slot only whether it is another one again."""
    return Slot(np.empty(0))
