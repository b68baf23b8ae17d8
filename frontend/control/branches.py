"""Makes a `cond` node of the two arms of a branch."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

from ...ir.graph import Node, Value, outline
from ...ir.primitives import COND
from ..tensor import Tensor, along_steps, base_of, steps_of, wrap
from ..tracing.aliasing import Alias, aliases_after
from ..tracing.functionalizer import Link, Subtrace
from ..tracing.trace import Trace, active_trace
from ..views import Step, Window, with_operands
from .joining import UNBOUND, UNSET, JoinedType, as_value, is_same, join, paired
from .jumps import RESULT, RETURNED
from .speculation import (
    Outcome,
    Statement,
    Turn,
    Variables,
    attempt,
    is_traced,
    label,
    rebuilt,
    refuse_unknown,
    speculate,
    truth,
    with_writes_made,
)


def branch(test: Any, statement: Statement) -> Iterator[Turn]:
    if is_traced(test):
        trace, test = active_trace(), truth(test)
        assert trace
        if (yield from attempt(trace, statement, partial(_stage, trace, test, statement))):
            return
        trace.unstaged.add(statement.site)
    yield Turn(taken := bool(test), not taken)


def _stage(trace: Trace, test: Tensor, statement: Statement, entry: Variables) -> Generator[Turn, None, Variables]:
    yes = yield from speculate(trace, statement, Turn(first=True, is_speculative=True))
    no = yield from speculate(trace, statement, Turn(second=True, variables=entry, is_speculative=True))
    written = yes.written | no.written
    # Each variable's structure and leaves, with a JoinedType for a result.
    pending: dict[Any, tuple[Any, list[Any]]] = {}
    kinds, pairs = list[JoinedType](), list[tuple[Any, Any]]()  # for each result of the node
    for key in (*statement.live, *written):
        a, b = (_ending(side, key, written) for side in (yes, no))
        if a is b:
            pending[key] = None, [a]
            continue
        structure, own_pairs = paired(label(key), a, b)
        pending[key] = structure, (items := [])
        for pair in own_pairs:
            known = [leaf for leaf in pair if leaf is not UNSET]
            if is_same(*pair) or (len(known) == 1 and _needs_no_node(yes.inner, known[0])):
                items.append(known[0] if known else UNSET)
            else:
                items.append(kind := join(label(key), *pair, statement.returns_copies and key == RESULT))
                kinds.append(kind)
                pairs.append(pair)
    arms = [_arm(trace, side, kinds, [pair[number] for pair in pairs]) for number, side in enumerate((yes, no))]
    merged = iter(_record(trace, test, kinds, *arms))
    variables = {
        key: rebuilt(structure, [next(merged) if isinstance(item, JoinedType) else item for item in items])
        for key, (structure, items) in pending.items()
    }
    return with_writes_made(trace, variables, written)


class _Arm(NamedTuple):
    """`aliases` says what its results may be, by their numbers."""

    nodes: list[Node]
    results: list[Value]
    aliases: list[tuple[int, Alias]]

    def decided(self, trace: Trace) -> list[Value]:
        """The conditions and the positions of its aliases, each of which becomes one more result of the node."""
        values = []
        for _, (source, condition) in self.aliases:
            values += [condition] if isinstance(condition, Value) else []
            values += [trace.value_of(step.start) for step in _steps(source) if isinstance(step, Window)]
        return values


def _steps(source: Any) -> tuple[Step, ...]:
    return steps_of(source) if isinstance(source, Tensor) else ()


def _arm(trace: Trace, outcome: Outcome, kinds: list[JoinedType], ends: list[Any]) -> _Arm:
    start = trace.graph.now()
    results = [each for leaf, kind in zip(ends, kinds, strict=True) for each in kind.values(trace, leaf, outcome.held)]
    tensors = {number: leaf for number, leaf in enumerate(ends) if not kinds[number].is_number}
    found = aliases_after(trace, outcome.inner, tensors, windows=True)
    refuse_unknown(trace, found.values())
    return _Arm(outcome.nodes + trace.graph.since(start), results, [(key[0], each) for key, each in found.items()])


def _record(trace: Trace, test: Tensor, kinds: list[JoinedType], yes: _Arm, no: _Arm) -> list[Tensor]:
    if_yes, if_no = yes.decided(trace), no.decided(trace)
    not_yes, not_no = ([as_value(trace, 0, each.type, {}) for each in values] for values in (if_yes, if_no))
    parts = [(yes.nodes, yes.results + if_yes + not_no), (no.nodes, no.results + not_yes + if_no)]
    (then, otherwise), captured = outline(trace.graph, parts)
    values = iter(trace.record_all(COND, (trace.value_of(test), *captured), then=then, otherwise=otherwise))
    tensors = [kind.tensor(values) for kind in kinds]
    for arm in yes, no:
        for number, (source, condition) in arm.aliases:
            holds = wrap(next(values)) if isinstance(condition, Value) else None
            if any(isinstance(step, Window) for step in _steps(source)):
                steps = with_operands(_steps(source), lambda _: wrap(next(values)))
                source = along_steps(base_of(source), steps)
            source = source if isinstance(source, Tensor) else tensors[source]
            trace.link(tensors[number], Link(source, test, arm is yes) if condition is True else Link(source, holds))
    return tensors


def _needs_no_node(inner: Subtrace, leaf: Any) -> bool:
    """For what only one path sets, such as its result: whether it means the same outside the path."""
    return not isinstance(leaf, Tensor) or inner.is_outer(leaf)


def _ending(side: Outcome, key: Any, written: dict[int, Tensor]) -> Any:
    if key not in side.variables:
        return written[key].snapshot()
    # A path that has returned reads no other variable again.
    value, returned = side.variables[key], side.variables.get(RETURNED, False)
    is_unread = returned is True or (value is UNBOUND and returned is not False)
    return UNSET if is_unread and isinstance(key, str) and key not in (RESULT, RETURNED) else value
