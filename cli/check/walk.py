"""Interprets a graph one node at a time, through its branches and loops, so that a subclass can look at each value."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir.graph import Graph, Node, Value
from ...ir.interpreter import evaluate, using_sizes
from ...ir.loops import Loop
from ...ir.primitive import Kind, Primitive
from ...ir.primitives import COND, FUSED, LOOP, MEASURE, PREPARE, WHILE
from ...ir.sizes import Values, resolved
from ...ir.types import sizes_given

# Shows its operands to a Walk, under a `name`. No graph is compiled with one in it.
PROBE = Primitive(
    "probe", Kind.STRUCTURE, lambda *operands, name: [], lambda *operands, name: [], effect=True, is_listed=False
)


class Item(NamedTuple):
    """A value's elements. A subclass may keep a `shadow` of the same shape with them, for which None means zeros."""

    array: np.ndarray
    shadow: np.ndarray | None = None


class Frame(NamedTuple):
    """A branch and whether its test holds, or a loop and its step, from 0."""

    node: Node
    number: int


class Walk:
    """It holds a value only until the last node that reads it.

    path   the branches and loops that the present node is in, from the outermost
    calls  how often each name has been probed
    """

    def __init__(self, sizes: Values | None = None) -> None:
        self.sizes, self.path, self.calls = dict(sizes or {}), list[Frame](), Counter[str]()
        self._plans: dict[Graph, list[tuple[Node, list[Value]]]] = {}

    def results(self, graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [each.array for each in self.start(graph, [*map(Item, inputs)])]

    def start(self, graph: Graph, inputs: Sequence[Item]) -> list[Item]:
        given = sizes_given([value.type for value in graph.inputs], [each.array.shape for each in inputs])
        self.sizes = given | self.sizes
        with using_sizes(self.sizes), np.errstate(all="ignore"):
            return self._run(graph, inputs)

    def apply(self, node: Node, operands: Sequence[Item]) -> list[Item]:
        """Computes any node but a branch, a loop, a measure or a probe."""
        if node.prim in (FUSED, PREPARE):
            return self._run(node.attrs["body"], operands)
        return [*map(Item, evaluate(node, [each.array for each in operands]))]

    def probe(self, node: Node, operands: Sequence[Item]) -> None:
        pass

    def goes_on(self, test: Item) -> bool:
        """Decides whether the `while` at the end of the path takes that step."""
        return bool(test.array)

    def _run(self, graph: Graph, inputs: Sequence[Item]) -> list[Item]:
        if graph not in self._plans:
            self._plans[graph] = _plan(graph)
        items = dict(zip(graph.inputs, inputs, strict=True))
        for node, dead in self._plans[graph]:
            items.update(zip(node.results, self._step(node, [items[each] for each in node.operands]), strict=True))
            for value in dead:
                del items[value]
        return [items[value] for value in graph.outputs]

    def _step(self, node: Node, operands: list[Item]) -> list[Item]:
        if node.prim is MEASURE:
            self.sizes[node.attrs["name"]] = int(operands[0].array)
            return []
        if node.prim is PROBE:
            self.probe(node, operands)
            self.calls[node.attrs["name"]] += 1
            return []
        if not (control := {COND: self._branch, WHILE: self._while, LOOP: self._loop}.get(node.prim)):
            return self.apply(node, operands)
        self.path.append(Frame(node, 0))
        results = control(node, operands)
        self.path.pop()
        return results

    def _branch(self, node: Node, operands: list[Item]) -> list[Item]:
        self.path[-1] = Frame(node, holds := bool(operands[0].array))
        return self._run(node.attrs["then" if holds else "otherwise"], operands[1:])

    def _while(self, node: Node, operands: list[Item]) -> list[Item]:
        end = 1 + len(node.results)
        test, state = operands[0], operands[1:end]
        for step in itertools.count():
            self.path[-1] = Frame(node, step)
            if not self.goes_on(test):
                break
            test, *state = self._run(node.attrs["body"], [*state, *operands[end:]])
        return state

    def _loop(self, node: Node, operands: list[Item]) -> list[Item]:
        loop = Loop.of(node)
        carried, end, count = len(loop.state), len(loop.state) + len(loop.stacks), resolved(loop.count, self.sizes)
        state = operands[:carried]
        stacks = [Item(np.empty(resolved(each.shape, self.sizes), each.dtype)) for each in node.results[carried:]]
        for step in reversed(range(count)) if loop.reverse else range(count):
            self.path[-1] = Frame(node, step)
            rows = [_row(stack, step) for stack in operands[carried:end]]
            outputs = self._run(loop.body, [*state, *rows, *operands[end:]])
            state = outputs[:carried]
            stacks = [_with_row(stack, step, row) for stack, row in zip(stacks, outputs[carried:], strict=True)]
        return [*state, *stacks]


def _plan(graph: Graph) -> list[tuple[Node, list[Value]]]:
    """Lists the nodes in order, each with the values that nothing needs after it."""
    plan, needed = [], set(graph.outputs)
    for node in reversed(graph.ordered()):
        plan.append((node, list({*node.operands, *node.results} - needed)))
        needed.update(node.operands)
    return plan[::-1]


def _row(stack: Item, step: int) -> Item:
    return Item(stack.array[step, ...], None if stack.shadow is None else stack.shadow[step, ...])


def _with_row(stack: Item, step: int, row: Item) -> Item:
    stack.array[step] = row.array
    if row.shadow is None:
        return stack
    shadow = np.zeros(stack.array.shape, row.shadow.dtype) if stack.shadow is None else stack.shadow
    shadow[step] = row.shadow
    return Item(stack.array, shadow)


def copy_of(graph: Graph) -> Graph:
    """Returns a copy without probes, whose bodies are its own. Unlike a graph's text, it keeps its origins whole."""
    copy = Graph()
    values = {old: copy.add_input(old.type, old.node.attrs["name"], old.node.attrs["weight"]) for old in graph.inputs}
    for node in graph.ordered():
        if node.prim is not PROBE:
            attrs = node.attrs | {name: copy_of(node.attrs[name]) for name in node.body_names()}
            types = [each.type for each in node.results]
            new = copy.append(node.prim, [values[each] for each in node.operands], attrs, node.origin, types)
            values.update(zip(node.results, new.results, strict=True))
    copy.set_outputs(values[each] for each in graph.outputs)
    copy.sweep()
    return copy
