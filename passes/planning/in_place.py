"""Puts updates back in place: a result takes over the memory of a value that nothing reads after it.

Each such wish is a claim. The first round of claims comes from nodes that start from an operand: partial updates,
copies, collectives, branches and loops. The second is for each `assign` whose value is not in its input's memory yet.
A claim needs the other readers of the old value to run first. Where the caller sees the memory, so must everything
that may fail, so that a call changes all of its state or none. Claims that would make this order circular are refused.
A partial update that cannot wait for that, such as one in a loop, is marked for the undo log instead.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import networkx as nx

from ...ir.graph import INPUT, Graph, Node, Value, extract
from ...ir.index import LARGE
from ...ir.loops import Loop
from ...ir.primitives import ASSIGN, COND, CONTROL, ELEMENTWISE_COLLECTIVES, FUSED, LOOPS, MEASURE, regions
from ...ir.sizes import is_measured, size_hint
from .fusion import is_partial_update
from .memory import STEPS
from .overwriting import obstacle, store_updates_first, unchanged_operand

Claims = dict[Value, Value]
"""Results, each with the value whose memory it would take over."""

WORTH_LOGGING = 1 << 16  # bytes. Copying a smaller value twice costs less than setting up an undo log

_STILL_READ = "the old value is read after it"
_TOO_EARLY = "an index check, a size, a loop or a collective that follows it may yet stop the call"
_UNPLANNED = {"in_place": (), "copied": (), "logged": ""}


def declare_state(graph: Graph, assigned: Sequence[int]) -> None:
    """Say that the last outputs are new values for the inputs with these numbers, which the caller sees.

    Where a number is beyond the inputs, one is added. Of two values for one input, the later counts.
    """
    forget_plan(graph)
    if not assigned:
        return
    results = list(graph.outputs[: len(graph.outputs) - len(assigned)])
    values = dict(zip(assigned, graph.outputs[len(results) :], strict=True))
    for number, value in values.items():
        if number == len(graph.inputs):
            graph.add_input(value.type, "state")
    graph.set_outputs([*results, *values.values()])
    _assign_outputs(graph, [(output, number, {"atomic": True}) for output, number in enumerate(values, len(results))])


def _assign_outputs(graph: Graph, due: Iterable[tuple[int, int, dict[str, bool]]]) -> None:
    """Each item has the number of an output, that of the input in whose memory it ends up, and attributes."""
    outputs = list(graph.outputs)
    for output, number, attrs in due:
        state, value = graph.inputs[number], outputs[output]
        graph.set_attrs(state.node, weight=False)
        outputs[output] = graph.add(ASSIGN, state, value, like=value.node.origin, **attrs)
    graph.set_outputs(outputs)


def forget_plan(graph: Graph) -> None:
    """Undo this pass and `declare_state`. A graph from outside may say anything about them."""
    for region in regions(graph):
        for node in region.ordered(ASSIGN, *STEPS):
            if node.prim is ASSIGN:
                region.replace(node, node.operands[1])
            else:
                region.set_attrs(node, **{name: empty for name, empty in _UNPLANNED.items() if name in node.attrs})


def may_fail(node: Node) -> bool:
    """Whether a call can end there: at a bad index, a size that it cannot take or a collective, or by Ctrl-C."""
    if node.prim is COND:
        return any(may_fail(each) for body in node.bodies() for each in body.operations())
    return node.prim in LOOPS or node.has_effect


def readers_of(order: Sequence[Node]) -> dict[Value, list[Node]]:
    """An `assign` reads its value, and not the input that it replaces."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in order:
        for operand in node.operands[1:] if node.prim is ASSIGN else node.operands:
            readers[operand].append(node)
    return readers


def update_in_place(graph: Graph) -> None:
    # This pass must see a branch or a loop before its bodies.
    updates = [kernel for kernel in graph.ordered(FUSED) if is_partial_update(kernel)]
    if not updates and not graph.ordered(ASSIGN, *CONTROL, *ELEMENTWISE_COLLECTIVES):
        return
    for kernel in updates:
        store_updates_first(graph, kernel)
    plan = _Plan(graph)
    plan.grant(plan.claims_on_bases())
    plan.grant(plan.claims_on_state())
    plan.apply()


def _bases(order: Sequence[Node]) -> Claims:
    """For each result that starts out as an operand, that operand."""
    found: Claims = {}
    for node in order:
        if node.prim in LOOPS:
            found.update(zip(node.results, Loop.of(node).state, strict=False))
        elif node.prim is COND:
            for body in node.bodies():
                operands = dict(zip(body.inputs, node.operands[1:], strict=True))
                first = _first_of_chains(_bases(body.ordered()))
                for result, output in zip(node.results, body.outputs, strict=True):
                    if first.get(output) in operands:
                        found.setdefault(result, operands[first[output]])
        elif node.prim in ELEMENTWISE_COLLECTIVES:
            found.update(zip(node.results, node.operands, strict=True))
        elif node.prim is FUSED and (operand := unchanged_operand(node)):
            found[node.results[0]] = operand
    return found


def _replaces_parts(result: Value) -> bool:
    """For one that starts out as an operand. Each step of a loop must make its state by partial updates alone."""
    if result.node.prim not in LOOPS:
        return not result.node.prim.communicates
    loop = Loop.of(result.node)
    bases, value = _bases(loop.body.ordered()), loop.outputs[result.position]
    while value in bases and _replaces_parts(value):
        value = bases[value]
    return value is loop.body.inputs[result.position]


def _first_of_chains(claims: Claims) -> dict[Value, Value]:
    first: dict[Value, Value] = {}
    for result, old in claims.items():
        first[result] = first.get(old, old)
    return first


class _Plan:
    """`order` is always one in which the nodes can run, given the claims that are `granted`."""

    def __init__(self, graph: Graph) -> None:
        order = graph.ordered()
        self.graph, self.readers = graph, readers_of(order)
        self.assigns = {node.operands[0]: node for node in order if node.prim is ASSIGN}
        self.atomic = {state for state, node in self.assigns.items() if node.attrs["atomic"]}
        self.logged = {state for state, node in self.assigns.items() if node.attrs.get("logged")}
        self.destinations = {node.operands[1]: state for state, node in self.assigns.items()}
        self.kept = {*graph.outputs, *self.destinations}  # values that must last until the end
        self.granted: Claims = {}
        self.refusals: dict[tuple[Value, Value | None], str] = {}

        steps = [node for node in order if node.prim is not ASSIGN]
        self.before = nx.DiGraph()  # an edge from each node to those that must run after it
        self.before.add_nodes_from(steps)
        self.before.add_edges_from(
            (each.node, node) for node in steps for each in node.operands if each.node.prim is not INPUT
        )
        failing = list(filter(may_fail, steps))
        self.before.add_edges_from([*pairwise(failing), *_sizes_before_their_use(steps)])
        self.last_check = failing[-1] if failing else None
        self.early: set[Node] = set()  # those that cannot wait until the call is sure to succeed
        if self.atomic and self.last_check:
            self.early = {self.last_check, *nx.ancestors(self.before, self.last_check)}
        self.order = sorted(steps, key=lambda node: node not in self.early)
        self.bases = _bases(self.order)

    def claims_on_bases(self) -> Claims:
        bases = self.bases
        heirs = {old: result for result, old in bases.items()}  # of rivals the last, unless one goes back to its input
        starts = _first_of_chains(bases)
        for value in [value for value, state in self.destinations.items() if starts.get(value) is state]:
            while value in bases:
                heirs[bases[value]] = value
                value = bases[value]
        claims: Claims = {}
        first: dict[Value, Value] = {}
        for result, old in bases.items():
            memory = first.get(old, old)
            if old.node.prim not in STEPS and old not in self.assigns:
                self.refusals[result, old] = "the old value is a constant, or an input that is not assigned to"
            elif old in self.kept or heirs[old] is not result:
                self.refusals[result, old] = _STILL_READ
            elif memory in self.assigns and result in self.kept and self.destinations.get(result) is not memory:
                self.refusals[result, old] = "it must outlast the memory of the old value"
            elif why := self._obstacle(result, old, memory):
                self.refusals[result, old] = why
            else:
                claims[result], first[result] = old, memory
        return claims

    def claims_on_state(self) -> Claims:
        """The first of the values that lead to an `assign` takes over from the last that lies in the input's memory."""
        first = _first_of_chains(self._granted_in_order())
        last = {memory: value for value, memory in first.items()}
        claims: Claims = {}
        for value, state in self.destinations.items():
            head, old = first.get(value, value), last.get(state, state)
            if head is state:
                continue
            if head.node.prim in LOOPS:
                self.refusals.setdefault((head, old), "a loop computes it from another value")
            elif head.node is old.node:
                self.refusals[head, old] = _STILL_READ
            elif why := self._obstacle(head, old, state):
                self.refusals[head, old] = why
            else:
                claims[head] = old
        return claims

    def _granted_in_order(self) -> Claims:
        return {
            result: self.granted[result] for node in self.order for result in node.results if result in self.granted
        }

    def _needs_log(self, node: Node, memory: Value) -> bool:
        """Whether the caller sees that memory, and the call may fail after the node has written to it."""
        is_last_branch = node is self.last_check and node.prim is COND  # its bodies put their own checks first
        return memory in self.logged or (memory in self.atomic and node in self.early and not is_last_branch)

    def _obstacle(self, result: Value, old: Value, memory: Value) -> str:
        node = result.node
        if node.prim.communicates and (self._needs_log(node, memory) or self.bases.get(result) is not old):
            return "a collective gives it, which may fail halfway"
        if memory in self.atomic and self._needs_log(node, memory):
            if self.bases.get(result) is not old or not _replaces_parts(result):
                return f"it replaces all of the old value, and {_TOO_EARLY}"
            if size_hint(result.type.nbytes, LARGE) < WORTH_LOGGING:
                return f"it is too small to be worth an undo log, and {_TOO_EARLY}"
        if node.operands.count(old) > 1:
            return _STILL_READ
        if node.prim is COND and (old is node.operands[0] or old.type != result.type):
            return "the old value is the branch's test, or has another shape"
        return obstacle(node, result, old) if node.prim is FUSED else ""

    def _due_before(self, result: Value, old: Value, memory: Value) -> list[Node]:
        nodes = [*self.readers[old]]
        if old.node.prim is not INPUT:
            nodes.append(old.node)
        if memory in self.atomic and self.last_check and result.node not in self.early:
            nodes.append(self.last_check)
        return [node for node in nodes if node is not result.node]

    def grant(self, claims: Claims) -> None:
        """All but those that close a cycle. Each cycle has an edge that runs against `order`, and that is a claim's."""
        first = _first_of_chains(self._granted_in_order() | claims)
        due = {result: self._due_before(result, old, first[result]) for result, old in claims.items()}
        place = {node: number for number, node in enumerate(self.order)}
        late = {result: [node for node in nodes if place[node] > place[result.node]] for result, nodes in due.items()}
        component: dict[Node, int] = {}
        if any(late.values()):
            trial = nx.DiGraph(self.before.edges)
            trial.add_edges_from((node, result.node) for result, nodes in due.items() for node in nodes)
            component = {node: n for n, nodes in enumerate(nx.strongly_connected_components(trial)) for node in nodes}
        for result, old in claims.items():
            if any(component[node] == component[result.node] for node in late[result]):
                self.refusals[result, old] = _STILL_READ
            else:
                self.granted[result] = old
                self.refusals.pop((result, old), None)
                self.before.add_edges_from((node, result.node) for node in due[result])
        if component:
            self.order = list(nx.lexicographical_topological_sort(self.before, key=place.__getitem__))

    def apply(self) -> None:
        first = _first_of_chains(self._granted_in_order())
        reasons = {result: why for (result, _), why in self.refusals.items()}
        for state, node in self.assigns.items():
            if (head := first.get(node.operands[1], node.operands[1])) is not state:
                self.graph.set_attrs(node, copied=reasons[head])
        for node in self.order:
            if node.prim in STEPS:
                self._mark(node, first)
        self.graph.set_order([*self.order, *self.assigns.values()])

    def _mark(self, node: Node, first: dict[Value, Value]) -> None:
        olds = [self.granted.get(result) for result in node.results]
        if unread := [old for old in olds if old and old not in node.operands]:
            _add_operands(self.graph, node, unread)
        if any(olds):
            number = {operand: number for number, operand in enumerate(node.operands)}
            self.graph.set_attrs(node, in_place=tuple(old and number[old] for old in olds))
        if node.prim.communicates:
            return
        reasons = [self.refusals.get((result, self.bases.get(result)), "") for result in node.results]
        reasons = [why if result.type.size != 1 else "" for result, why in zip(node.results, reasons, strict=True)]
        if any(reasons) and (node.prim is not FUSED or is_partial_update(node)):
            self.graph.set_attrs(node, copied=tuple(reasons))
        if node.prim in CONTROL:
            self._assign_in_bodies(node, first)
        elif any(self._needs_log(node, first[result]) for result in node.results if result in first):
            keeps_base = len(olds) == 1 and olds[0] is self.bases.get(node.result)
            self.graph.set_attrs(node, logged="windows" if keeps_base else "all")

    def _assign_in_bodies(self, node: Node, first: dict[Value, Value]) -> None:
        """Each body must leave its outputs in the memory that the results take over."""

        def attrs(result: Value) -> dict[str, bool]:
            if self._needs_log(node, memory := first.get(result, result)):
                return {"atomic": False, "logged": True}
            return {"atomic": memory in self.atomic}

        if node.prim in LOOPS:
            loop = Loop.of(node)
            state = node.results[: len(loop.state)]
            due = [(len(loop.next_test) + each.position, each.position, attrs(each)) for each in state]
        else:
            taken = [
                (each, number)
                for each, number in zip(node.results, node.attrs.get("in_place", ()), strict=False)
                if number
            ]
            due = [(each.position, number - 1, attrs(each)) for each, number in taken]
        for body in node.bodies():
            for earlier in body.ordered(ASSIGN):
                body.replace(earlier, earlier.operands[1])
            _assign_outputs(body, due)


def _sizes_before_their_use(steps: Sequence[Node]) -> list[tuple[Node, Node]]:
    """No operand says that a node needs a measured size, so it stays after the latest `measure`."""
    edges, latest = [], None
    for node in steps:
        if latest and any(map(is_measured, node.symbols)):
            edges.append((latest, node))
        if node.prim is MEASURE or any(each.ordered(MEASURE) for body in node.bodies() for each in regions(body)):
            latest = node
    return edges


def _add_operands(graph: Graph, node: Node, values: Sequence[Value]) -> None:
    """The node does not read them, and needs only their memory."""
    for name, body in zip(node.body_names(), node.bodies(), strict=True):
        body, _ = extract(body.ordered(), body.outputs, body.inputs)
        for value in values:
            body.add_input(value.type, f"in{len(body.inputs)}")
        graph.set_attrs(node, **{name: body})
    graph.set_operands(node, [*node.operands, *values])
