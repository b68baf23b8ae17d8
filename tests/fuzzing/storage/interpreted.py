"""Stands in for a compiled Program, since making machine code is nearly all that a check would cost."""

import copy
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np

from cellc.backends import build
from cellc.backends.cpu.target import host
from cellc.backends.runtime.buffers import HOST
from cellc.ir import interpreter
from cellc.ir.conditions import assumptions, check_all
from cellc.ir.errors import BoundsError, CellcError
from cellc.ir.loops import Loop
from cellc.ir.primitives import ASSIGN, CONTROL, FUSED, LOOPS, MEASURE
from cellc.ir.types import sizes_given
from cellc.passes.pipeline import run_passes
from cellc.passes.planning.in_place import declare_state

GARBAGE = 0x7E  # a huge number in every dtype


class Interpreted:
    """Runs the graph as it was traced, and then stores its last outputs. It takes the arguments of `build`."""

    memory = HOST

    def __init__(self, graph, slots=(), updates=(), written=(), **options):
        self.graph, self.slots, self.updates, self.written = graph, slots, updates, written
        self.needs, self.types = assumptions(graph), [value.type for value in graph.inputs]

    def run_if_exact(self, arrays):
        return None

    def run(self, arrays):
        targets = [*(arrays[number] for number in self.written), *(slot.writable() for slot in self.updates)]
        inputs = [*arrays, *(slot.array for slot in self.slots)]
        check_all(self.needs, sizes_given(self.types, [each.shape for each in inputs]))
        try:
            return self.compute(inputs, targets)
        except ValueError as error:
            if isinstance(error, CellcError):
                raise
            # The interpreter takes an element of an empty slice before it checks the size. A Program checks first.
            raise BoundsError(str(error)) from error

    def compute(self, inputs, targets):
        outputs = [np.array(each, order="C") for each in interpreter.interpret(self.graph, inputs)]
        first = len(outputs) - len(targets)
        for target, value in zip(targets, outputs[first:], strict=True):
            target[...] = value
        return outputs[:first]


def with_slots(variant, slots, updates):
    """Takes the place of `Variant.owning`, for the graph of a graph break that has become hot."""
    program = copy.copy(variant._template)
    program.slots, program.updates = slots, updates
    return program


class Planned(Interpreted):
    """Runs the graph after all passes, and fills with garbage each value whose memory a result has taken over."""

    def __init__(self, graph, slots=(), updates=(), written=(), **options):
        super().__init__(graph, slots, updates, written)
        self.assigned = build.assigned_inputs(graph, slots, updates, written)
        declare_state(graph, self.assigned)
        run_passes(graph, build.passes_for(host()))

    def compute(self, inputs, targets):
        state = dict(zip(self.assigned, targets, strict=True))
        inputs = inputs + [state[number] for number in range(len(inputs), len(self.graph.inputs))]
        with ExitStack() as self.undo_log, mock.patch.object(interpreter, "_rule", partial(partial, self.evaluate)):
            results = super().compute(inputs, list(state.values()))
            self.undo_log.pop_all()
            return results

    def evaluate(self, node, *operands):
        """The passes have taken the requirements out of the graph."""
        if node.prim is MEASURE:
            check_all(self.needs, interpreter._sizes.get() | {node.attrs["name"]: int(operands[0])})
        if node.attrs.get("logged"):
            for old in (operands[number] for number in node.attrs.get("in_place", ()) if number is not None):
                self.undo_log.callback(np.copyto, old, old.copy())
        return _overwriting(node, operands)


def _overwriting(node, operands, rule=interpreter._rule):
    if node.prim not in (FUSED, *CONTROL, ASSIGN):
        return rule(node)(*operands)
    taken = [number for number in node.attrs.get("in_place", ()) if number is not None]
    given = list(operands)
    if node.prim in LOOPS:  # its body may overwrite all of its state, which it copies unless it has been granted it
        first = len((loop := Loop.of(node)).next_test)
        for number in {*range(first, first + len(loop.state))} - {*taken}:
            given[number] = given[number].copy()
    results = rule(node)(*given)
    results = [each.copy() for each in (results if isinstance(results, list) else [results])]
    for number in taken:
        operands[number][...] = np.frombuffer(bytes([GARBAGE]) * 16, operands[number].dtype)[0]
    return results
