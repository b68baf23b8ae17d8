"""A graph as boxes within boxes: Cells hold kernels or operators, which hold primitives.

Constants and Parameters get no box, and what `prepare` gives gets no wire: they would bury the flow of the data.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise, takewhile
from operator import itemgetter

from ..graph import Graph, Node, Value
from ..primitive import Kind
from ..primitives import ASSIGN, COND, CONST, CONTROL, FUSED, LOOP, PREPARE
from .boxes import Box, types_of
from .wiring import connect

LONGEST_GROUP = 24  # boxes; more are cut into ranges
RANGE = 10
MOST_PORTS = 8  # in a row at the top or the bottom
NAMED_OPERATORS = 3  # in a kernel's title


def as_boxes(graph: Graph, arguments: int | None = None) -> Box:
    """`arguments` counts the inputs that are no Parameters. Without it, only the weights are known as such."""
    given = [value for value in graph.inputs[:arguments] if not value.node.attrs["weight"]]
    builder = _Builder(set(graph.inputs).difference(given))
    starts = [builder.port(value.node.attrs["name"], [], [value]) for value in given]
    results = _numbered("result", [value for value in graph.outputs if value.node.prim is not ASSIGN])
    ends = [builder.port(title, [value], []) for title, value in results]
    # Ports by the dozen, such as those of a cache, go into the Cells that use them.
    first, last = (len(ports) if len(ports) <= MOST_PORTS else 1 for ports in (starts, ends))
    middle = builder.contents(graph, "", starts[first:], ends[last:])
    root = Box("cell", children=[*starts[:first], *middle, *ends[:last]])
    connect(root)
    return root


class _Builder:
    def __init__(self, parameters: set[Value]) -> None:
        self.outer: dict[Value, Value] = {}  # for a value of a body, the one outside that it stands for
        self.hidden = {value: [value] for value in parameters}  # also results of `prepare`, with the weights behind

    def contents(self, graph: Graph, scope: str, starts: Sequence[Box] = (), ends: Sequence[Box] = ()) -> list[Box]:
        """`scope` is that of the node which holds the graph."""
        prepared = list(map(self._node, graph.ordered(PREPARE)))
        boxes = [self._node(node) for node in graph.ordered() if node.prim not in (CONST, PREPARE)]
        boxes = _with_ports(boxes, starts, ends)
        levels = zip(_path(scope), *(_path(box.scope) for box in boxes), strict=False)
        depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        return [*_in_cells(boxes, depth), *prepared]

    def port(self, title: str, reads: Sequence[Value], gives: Sequence[Value], kind: str = "port") -> Box:
        return self._box(kind, title, types_of(gives or reads), reads, gives)

    def _box(self, kind: str, title: str, subtitle: str, reads: Sequence[Value], gives: Sequence[Value]) -> Box:
        flow, weights = [], []
        for value in self._outside(reads):
            if value in self.hidden:
                weights += self.hidden[value]
            elif value.node.prim is not CONST:
                flow.append(value)
        return Box(kind, title, subtitle, flow, self._outside(gives), weights=list(dict.fromkeys(weights)))

    def _outside(self, values: Iterable[Value]) -> list[Value]:
        return [self.outer.get(value, value) for value in values]

    def _identify(self, inner: Sequence[Value], outer: Sequence[Value]) -> None:
        """Pairs them from the end, where a body's inputs line up with its node's operands."""
        self.outer.update(zip(reversed(inner), self._outside(reversed(outer)), strict=False))

    def _node(self, node: Node) -> Box:
        box = self._box(
            node.prim.kind.name.lower(), node.prim.name, types_of(node.results), node.operands, node.results
        )
        box.node, box.scope = node, node.origin.scope
        if node.prim is FUSED:
            self._kernel(box, node)
        elif node.prim is PREPARE:
            self._prepare(box, node)
        elif node.prim in CONTROL:
            box.kind, box.children = "control", self._branch(node) if node.prim is COND else self._loop(node)
            if node.prim is LOOP:
                box.title = f"loop of {node.attrs['count']} steps" + (", reversed" if node.attrs["reverse"] else "")
        elif node.prim is ASSIGN:
            (state,) = self._outside(node.operands[:1])
            box.kind, box.title = "port", f"assign {state.node.attrs['name']}" if state in self.hidden else "assign"
        elif node.bodies():
            box.children = self._attention(node)
        return box

    def _kernel(self, box: Box, node: Node) -> None:
        body = node.attrs["body"]
        self._identify(body.inputs, node.operands)
        self._identify(body.outputs, node.results)
        members = [each for each in body.ordered() if each.prim is not CONST]
        members.sort(key=lambda each: each.prim.kind is not Kind.CONTRACTION)
        computing = [each.origin.operator or each.prim.name for each in members if each.prim.kind is not Kind.VIEW]
        # One that only moves elements, such as the padding for a convolution, is not the operator that it serves.
        names = list(dict.fromkeys(computing or [each.prim.name for each in members])) or ["const"]
        box.title = " + ".join([*names[:NAMED_OPERATORS], "…"] if len(names) > NAMED_OPERATORS + 1 else names)
        box.kind, box.children = "kernel", self._members(body)

    def _prepare(self, box: Box, node: Node) -> None:
        body = node.attrs["body"]
        self._identify(body.inputs, node.operands)
        behind = {inner: self._box("", "", "", [inner], []).weights for inner in body.inputs}
        for each in body.ordered():
            behind[each.result] = list({weight: None for operand in each.operands for weight in behind[operand]})
        self.hidden |= {result: list(behind[inner]) for result, inner in zip(node.results, body.outputs, strict=True)}
        box.kind, box.subtitle, box.scope, box.weights = "prepare", "when a weight changes", "", ()
        box.children = self.contents(body, "")

    def _branch(self, node: Node) -> list[Box]:
        test, *operands = node.operands
        decision = Value(node, -1, test.type)
        boxes = [self.port("test", [test], [decision], "test")]
        for name, when in (("then", "if true"), ("otherwise", "if false")):
            body = node.attrs[name]
            self._identify(body.inputs, operands)
            inner, results = self.contents(body, node.origin.scope), _numbered("result", node.results)
            ends = [self.port(title, [old], [new]) for (title, new), old in zip(results, body.outputs, strict=True)]
            arm = _group("arm", name, [*inner, *ends])
            arm.subtitle, arm.reads, arm.gives = when, [decision, *arm.reads], self._outside(node.results)
            boxes.append(arm)
        return boxes

    def _loop(self, node: Node) -> list[Box]:
        body, operands, starts, ends = node.attrs["body"], node.operands, [], []
        outputs, carried, sliced = body.outputs, node.attrs.get("carried"), node.attrs.get("sliced", 0)
        if carried is None:  # a `while`, whose first operand and first output are tests
            starts.append(self.port("test", operands[:1], [], "test"))
            ends.append(self.port("next test", outputs[:1], [], "test"))
            operands, outputs, carried = operands[1:], outputs[1:], len(outputs) - 1
        self._identify(body.inputs[carried + sliced :], operands)
        entering = [*_numbered("state", body.inputs[:carried]), *_numbered("row", body.inputs[carried:][:sliced])]
        starts += [self.port(title, [old], [new]) for (title, new), old in zip(entering, operands, strict=False)]
        inner = self.contents(body, node.origin.scope)
        leaving = [*_numbered("next state", outputs[:carried]), *_numbered("stack", outputs[carried:])]
        ends += [self.port(title, [old], [new]) for (title, old), new in zip(leaving, node.results, strict=True)]
        for start, end in zip(starts[: len(starts) - sliced], ends, strict=False):
            end.returns_to = start
        return [*starts, *inner, *ends]

    def _attention(self, node: Node) -> list[Box]:
        """Its bodies take the products first, and the node's last operands last."""
        score, slope = node.attrs["score"], node.attrs.get("slope")
        own = node.operands[: len(node.operands) - len(score.inputs) + 1]
        self._identify(score.inputs[1:], node.operands)
        boxes = [self.port("queries @ keys", own[:2], score.inputs[:1], "contraction"), *self._members(score)]
        softmax = [*score.outputs, *own[2:]]
        if slope is None:
            return [*boxes, self.port("softmax @ values", softmax, node.results, "contraction")]
        self._identify(slope.inputs[2:], node.operands)
        self._identify(slope.inputs[:1], score.inputs[:1])
        boxes += [self.port("gradient of the scores", softmax, slope.inputs[1:2], "contraction"), *self._members(slope)]
        return [*boxes, self.port("gradients", [*slope.outputs, *own[:4]], node.results, "contraction")]

    def _members(self, body: Graph) -> list[Box]:
        return _in_operators([self._node(node) for node in body.ordered() if node.prim is not CONST])


def _numbered(title: str, values: Sequence[Value]) -> list[tuple[str, Value]]:
    return [(f"{title} {number}" if len(values) > 1 else title, value) for number, value in enumerate(values)]


def _path(scope: str) -> list[str]:
    return scope.split(".") if scope else []


def _with_ports(boxes: list[Box], starts: Sequence[Box], ends: Sequence[Box]) -> list[Box]:
    """Puts each start just before its first reader, and each end and each `assign` just after its last source."""
    given: dict[Value, tuple[int, str]] = {}
    waiting, placed = {start.gives[0]: start for start in starts}, []
    for place, box in enumerate([*boxes, *ends]):
        for start in [waiting.pop(value) for value in box.reads if value in waiting]:
            start.scope = box.scope
            placed.append((place, start))
            given[start.gives[0]] = place, box.scope
        if box.kind == "port":
            place, box.scope = max((given[value] for value in box.reads if value in given), default=(place, box.scope))
        placed.append((place, box))
        given |= dict.fromkeys(box.gives, (place, box.scope))
    return [*(box for _, box in sorted(placed, key=itemgetter(0))), *waiting.values()]


def _in_cells(boxes: Sequence[Box], depth: int) -> list[Box]:
    """A group is a run of the nodes' order, so no path leaves it and comes back, even if a Cell is called twice."""
    grouped = []
    for name, run in groupby(boxes, lambda box: _path(box.scope)[depth : depth + 1]):
        members = list(run)
        inner = _in_cells(members, depth + 1) if name else _in_operators(members)
        if name and len(inner) > 1:
            scope = ".".join(_path(members[0].scope)[: depth + 1])
            grouped.append(_group("cell", scope, inner, scope))
        else:
            grouped += inner
    return _in_ranges(grouped)


def _in_operators(boxes: Sequence[Box]) -> list[Box]:
    def key(box: Box) -> object:
        is_plain = box.node and box.node.origin.operator and box.kind not in ("kernel", "control", "port")
        return box.node.origin if box.node and is_plain else box

    grouped = []
    for origin, run in groupby(boxes, key):
        first, *others = members = list(run)
        operator = getattr(origin, "operator", "")
        if others:
            grouped.append(_group("operator", operator, members, first.scope))
            continue
        if operator.lower() not in ("", first.title):
            first.title = f"{operator} [{first.title}]"
        else:
            first.title = operator or first.title
        grouped.append(first)
    return grouped


def _in_ranges(boxes: list[Box]) -> list[Box]:
    """Cuts a long sequence into ranges of about one length, where few values pass from one to the next."""
    if len(boxes) <= LONGEST_GROUP:
        return boxes
    last_reader = {value: number for number, box in enumerate(boxes) for value in box.reads}
    changes = [0] * (len(boxes) + 1)
    for number, box in enumerate(boxes):
        for value in filter(last_reader.__contains__, box.gives):
            changes[number + 1] += 1
            changes[last_reader[value] + 1] -= 1
    passing, count = list(accumulate(changes)), round(len(boxes) / RANGE)
    evenly = [len(boxes) * number // count for number in range(1, count)]
    cuts = [min((cut + shift for shift in (0, -1, 1, -2, 2, -3, 3)), key=passing.__getitem__) for cut in evenly]
    parts = [boxes[start:end] for start, end in pairwise([0, *cuts, len(boxes)])]
    return _in_ranges([_group("range", f"{_end(part, 0)} … {_end(part, -1)}", part) for part in parts])


def _end(boxes: Sequence[Box], side: int) -> str:
    box = boxes[side]
    return _end(box.children, side) if box.kind == "range" else box.scope or box.title


def _group(kind: str, title: str, children: list[Box], scope: str = "") -> Box:
    made = {value: None for child in children for value in child.gives}
    reads = {value: None for child in children for value in child.reads if value not in made}
    return Box(kind, title, "", list(reads), list(made), scope=scope, children=children)
