"""Runs a graph by the interpreter until it is hot, and as machine code from then on."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...backends.program import Program
from ...backends.runtime.buffers import HOST, Array, aligned_copy
from ...backends.runtime.locks import interrupt_deferred
from ...backends.runtime.slots import Slot
from ...ir.errors import ArgumentError, CellcError
from ...ir.graph import Graph, extract
from ...ir.interpreter import interpreter
from ...ir.primitive import Kind
from ...passes.simplify.inlining import inline_structure
from ..context import Placement
from ..jit.program_cache import Programs
from ..logs import log
from ..tracing.trace import Traced
from .caches import Cache
from .costs import estimate
from .families import Member, Variant

POLICIES = ("hot", "always", "never")

policy = ContextVar("policy", default=os.environ.get("CELLC_EAGER_COMPILE", "").strip().lower() or "hot")
"""When eager mode compiles for the CPU."""


@contextmanager
def uncounted() -> Iterator[None]:
    """Calls in this block are interpreted however hot their graphs are, and make none hotter."""
    token = policy.set("never" if policy.get() == "hot" else policy.get())
    try:
        yield
    finally:
        policy.reset(token)


def situation(at_once: bool = False) -> tuple[Any, str]:
    """Returns what a Plan takes for granted. It is compiled `at_once` where the user has asked for a compiled graph."""
    return id(Placement.gpu), "always" if at_once or Placement.gpu else policy.get()


class Plan:
    """Stands in for a graph's Program. The sizes of `pinned` inputs, which are Parameters, never become symbols.

    `Member` explains the `model`.
    """

    def __init__(
        self, traced: Traced, programs: Programs, when: str, pinned: Collection[int] = (), model: Hashable = None
    ) -> None:
        if when not in POLICIES:
            raise ArgumentError(f"CELLC_EAGER_COMPILE must be one of {POLICIES}, but is {when!r}.")
        inline_structure(traced.graph)
        traced.graph.sweep()
        self.memory, self.is_compiled = Placement.memory, False
        self.program: Program | None = None  # if a call is no more than one of this
        estimated = estimate(traced.graph)
        self.may_compile = when == "always" or (when == "hot" and not estimated.is_small)
        interpreted = None if when == "always" else _interpreted(traced, contiguous=estimated.is_small)
        member = Member(traced, programs, pinned, estimated, model) if self.may_compile else None

        def count(arrays: Sequence[Array], slots: Sequence[Slot] | None = None) -> list[Array]:
            assert member
            try:
                found = member.count_call(at_once=interpreted is None)
            except CellcError as error:
                if interpreted is None:
                    raise
                log.info("A hot graph stays with the interpreter, because the compiler refuses it: %s", error)
                found, self.run = None, interpreted
            if found is None and interpreted:
                return interpreted(arrays, slots)
            assert found
            self._switch(*found, traced.slots, traced.updates)
            return self.run(arrays, slots)

        self.run: Callable[..., list[Array]] = count if member or not interpreted else interpreted
        """As `Program.run`. A second argument gives other slots to read than the traced ones."""

    def _switch(self, variant: Variant, constants: list[Any], own: Sequence[Slot], updates: Sequence[Slot]) -> None:
        """The graph, and all that was kept for the interpreter, can go now."""
        program, constants = variant.owning(own, updates), list(map(self.memory.put, constants))

        def run(arrays: Sequence[Array], slots: Sequence[Slot] | None = None) -> list[Array]:
            return (program if slots is None else variant.reading(slots)).run([*arrays, *constants])

        self.run, self.program, self.is_compiled = run, None if constants else program, True


def _interpreted(traced: Traced, contiguous: bool) -> Callable[..., list[Array]]:
    graph, own, updates, written = traced
    compute = None  # a new shape of a hot family never needs one

    def run(arrays: Sequence[Any], slots: Sequence[Slot] | None = None) -> list[Array]:
        nonlocal compute
        compute = compute or interpreter(graph, contiguous)
        inputs = [*arrays, *[slot.read(HOST) for slot in slots or own]] if own else arrays
        results: list[Any] = _unshared(compute(inputs), inputs)
        if written or updates:
            with interrupt_deferred():
                for slot in reversed(updates):
                    slot.write(aligned_copy(results.pop()))
                for number in reversed(written):
                    arrays[number][...] = results.pop()
        return results

    return run


def _unshared(results: list[np.ndarray], inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Gives each result contiguous memory of its own, and no more than it needs. A constant is read-only."""
    taken = set(map(id, inputs))
    for number, result in enumerate(results):
        if (owner := result.base) is None:
            is_own = id(owner := result) not in taken
        else:
            is_whole = type(owner) is np.ndarray and owner.base is None and owner.nbytes == result.nbytes
            is_own = is_whole and id(owner) not in taken and not any(each.base is owner for each in inputs)
        if not is_own or not result.flags.carray:
            results[number] = np.array(result, order="C")
        taken.add(id(owner))
    return results


@dataclass
class _Weights:
    versions: list[object]
    changes: int = 0  # in a row


class WeightedPlan:
    """A Plan for a graph whose `parameters` are among its inputs. Those that stay the same are packed only once."""

    def __init__(self, graph: Graph, programs: Programs, when: str, parameters: Sequence[int]) -> None:
        self._parameters, self._others = parameters, [n for n in range(len(graph.inputs)) if n not in parameters]
        first = [graph.inputs[number] for number in (*self._others, *parameters)]
        moved, _ = extract(graph.ordered(), graph.outputs, first)
        for value in moved.inputs[len(self._others) :]:
            moved.set_attrs(value.node, weight=True)
        self._packed = Plan(Traced(moved, [Slot(np.empty(0)) for _ in parameters], []), programs, when)
        self._plain = Plan(Traced(graph, [], []), programs, when, parameters)
        self._seen = WeakKeyDictionary[Slot, _Weights]()

    @property
    def is_compiled(self) -> bool:
        return self._packed.is_compiled and self._plain.is_compiled

    def run(self, arrays: Sequence[Array], slots: Sequence[Slot]) -> list[Array]:
        versions = [slot.version for slot in slots]
        if (seen := self._seen.get(slots[0])) is None:
            seen = self._seen[slots[0]] = _Weights(versions)
        seen.versions, seen.changes = versions, 0 if versions == seen.versions else seen.changes + 1
        if seen.changes > 1:  # they are being trained, and kernels pack faster than NumPy does
            return self._plain.run(arrays)
        return self._packed.run([arrays[number] for number in self._others], slots)


def has_products(graph: Graph) -> bool:
    """Whether packed weights could speed it up."""
    return any(node.prim.kind is Kind.CONTRACTION or any(map(has_products, node.bodies())) for node in graph)


class Plans:
    """Takes the place of `Programs`, for a function that is traced with guards and yet belongs to eager mode."""

    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    def compiled(self, traced: Traced) -> _Lasting:
        return _Lasting(traced, self._programs)


class _Lasting:
    """A Plan that starts anew when history is forgotten."""

    def __init__(self, traced: Traced, programs: Programs) -> None:
        self._traced, self._programs, self._plans, self.memory = traced, programs, Cache[Plan](room=4), Placement.memory

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        when = situation()[1]
        return (self._plans.get(when) or self._plans.put(when, Plan(self._traced, self._programs, when))).run(arrays)

    def run_if_exact(self, arrays: Sequence[Any]) -> list[Array] | None:
        plan = self._plans.get(policy.get())
        return plan.program.run_if_exact(arrays) if plan and plan.program else None
