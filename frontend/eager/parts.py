"""Runs a part of a trace that serves one call, by the Plan of an earlier part with the same structure."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...backends.runtime.buffers import Array
from ...ir.errors import BoundsError
from ...ir.graph import Graph, Node, Value, extract
from ...ir.interpreter import interpret
from ...ir.primitives import CONST
from ...ir.printer import to_text
from ...passes.transforms.deferring import expand_gradients
from ..context import Placement
from ..jit.program_cache import Programs
from ..parameter import Parameter
from ..tensor import Tensor
from ..tracing.recorder import Part, Traced
from .caches import OVERHEAD, Cache
from .plans import Plan, WeightedPlan, has_products, situation


class Parts:
    """Those of one function, or of all eager gradients. They are compiled `at_once` where the user asks for graphs."""

    def __init__(self, programs: Programs, at_once: bool) -> None:
        self._programs, self._at_once = programs, at_once
        self._plans = Cache[Plan | WeightedPlan](room=1 << 17)

    def run(self, part: Part) -> list[Array]:
        structure, inputs = _describe(part)
        sources, memory = [*map(part.source_of, inputs)], Placement.memory
        slots = {
            n: each.slot for n, each in enumerate(sources) if isinstance(each, Parameter) and not each.slot.volatile
        }
        arrays = [each._read(memory) if isinstance(each, Tensor) else memory.put(each) for each in sources]
        key = *situation(self._at_once), part.is_differentiated, tuple(slots), structure
        size = 0
        if (plan := self._plans.get(key)) is None:
            size = len(graph := graph_of(part)[0])
            if slots and has_products(graph) and not part.is_differentiated:  # a gradient's weights are about to change
                plan = WeightedPlan(graph, self._programs, key[1], [*slots])
            else:
                model = next(map(weakref.ref, slots.values()), None)
                plan = Plan(Traced(graph, [], []), self._programs, key[1], slots, model)
        try:
            if isinstance(plan, WeightedPlan):
                return plan.run(arrays, [*slots.values()])
            return plan.run(arrays)
        except BoundsError:
            # That has the line of the first part with this structure, so the interpreter finds this one's.
            if not (graph := graph_of(part)[0]).collectives():
                interpret(graph, list(map(np.asarray, arrays)))
            raise
        finally:
            if size:  # a Plan that has machine code keeps no graph
                self._plans.put(key, plan, OVERHEAD + (len(part.nodes) // 8 if plan.is_compiled else size))


def graph_of(part: Part) -> tuple[Graph, list[Value]]:
    """Returns the part in primitives alone, and its inputs, which come in the order of their first use."""
    graph, inputs = extract(part.nodes, part.wanted)
    expand_gradients(graph)
    graph.sweep()
    return graph, inputs


def _describe(part: Part) -> tuple[Hashable, list[Value]]:
    """Returns a key that only parts which compute the same have, and the part's inputs."""
    key: list[Any] = []
    places: dict[Value, int] = {}
    inputs: list[Value] = []

    def add_input(value: Value) -> int:
        key.append(value.type)
        inputs.append(value)
        return places.setdefault(value, len(places))

    for node in part.nodes:
        key += [places[value] if value in places else add_input(value) for value in node.operands]
        key.append((node.prim, *_attributes(node)) if node.attrs else node.prim)
        for value in node.results:
            places[value] = len(places)
    key += [places[value] if value in places else add_input(value) for value in part.wanted]
    return tuple(key), inputs


def _attributes(node: Node) -> Any:
    if node.prim is CONST:
        return node.result.type, node.attrs["value"].tobytes()
    if not node.bodies():
        return node.attrs.items()
    return [
        (name, to_text(each, origins=False) if isinstance(each, Graph) else each) for name, each in node.attrs.items()
    ]
