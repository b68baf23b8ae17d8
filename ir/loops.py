"""The parts of a `while` or a `loop` node by name, for the passes that take either."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .errors import Origin
from .graph import Graph, Node, Value
from .primitives import LOOP, WHILE
from .walks import reachable


class Loop(NamedTuple):
    """A `while` has a first `test`, and no `stacks`. A `loop` has a `count`."""

    body: Graph
    state: Sequence[Value]
    stacks: Sequence[Value]
    fixed: Sequence[Value]
    count: int = 0  # pyright: ignore[reportIncompatibleMethodOverride]
    reverse: bool = False
    test: Value | None = None

    @staticmethod
    def of(node: Node) -> Loop:
        attrs, operands = node.attrs, node.operands
        if node.prim is WHILE:
            end = 1 + len(node.results)
            return Loop(attrs["body"], operands[1:end], [], operands[end:], test=operands[0])
        carried, end = attrs["carried"], attrs["carried"] + attrs["sliced"]
        parts = operands[:carried], operands[carried:end], operands[end:]
        return Loop(attrs["body"], *parts, attrs["count"], attrs["reverse"])

    def add_to(self, graph: Graph, like: Origin | Node) -> Node:
        if self.test:
            return graph.append(WHILE, [self.test, *self.operands], {"body": self.body}, like)
        attrs = {"count": self.count, "carried": len(self.state), "sliced": len(self.stacks), "reverse": self.reverse}
        return graph.append(LOOP, self.operands, attrs | {"body": self.body}, like)

    @property
    def operands(self) -> list[Value]:
        """One for each of the body's inputs."""
        return [*self.state, *self.stacks, *self.fixed]

    @property
    def outputs(self) -> Sequence[Value]:
        """Those of the body's that the node has a result for: the next state, and then the rows of new stacks."""
        return self.body.outputs[len(self.next_test) :]

    @property
    def next_test(self) -> Sequence[Value]:
        """The body's output for that, if it has one."""
        return self.body.outputs[: 1 if self.test else 0]

    def split(self, items: Sequence[Value]) -> tuple[list[Value], list[Value], list[Value]]:
        """Given one item for each operand: those for the state, for the stacks and for what is fixed."""
        carried, end = len(self.state), len(self.state) + len(self.stacks)
        return list(items[:carried]), list(items[carried:end]), list(items[end:])

    def downstream(self, values: Iterable[Value]) -> set[Value]:
        """These values of the body, and all that depend on them in any number of steps."""
        heirs: dict[Value, list[Value]] = {}
        for output, state in zip(self.outputs, self.body.inputs[: len(self.state)], strict=False):
            heirs.setdefault(output, []).append(state)

        def readers(value: Value) -> list[Value]:
            return [result for user in self.body.users(value) for result in user.results] + heirs.get(value, [])

        return set(reachable(values, readers))

    def upstream(self, values: Iterable[Value]) -> set[Value]:
        """These values of the body, and all that they depend on in any number of steps."""
        following = dict(zip(self.body.inputs[: len(self.state)], self.outputs, strict=False))
        return set(reachable(values, lambda value: [following[value]] if value in following else value.node.operands))


def ancestors(values: Iterable[Value], given: Iterable[Value] = ()) -> set[Node]:
    """The nodes that must run to compute these values, where some are given."""
    known = set(given)

    def makers(values: Iterable[Value]) -> list[Node]:
        return [value.node for value in values if value not in known]

    return set(reachable(makers(values), lambda node: makers(node.operands)))
