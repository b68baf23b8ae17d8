"""Makes a `while` node of a loop's body."""

from collections.abc import Generator, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

from ...ir.graph import Value, outline
from ...ir.primitives import NOT, TRUTH, WHILE
from ...ir.primitives.movement import with_item
from ..parameter import Parameter
from ..tensor import Tensor, wrap
from ..tracing.aliasing import Alias, aliases_after, may_alias, name_of
from ..tracing.functionalizer import Link, Subtrace
from ..tracing.trace import CannotStage, Trace, active_trace
from ..trees import leaves
from .joining import UNBOUND, UNSET, JoinedType, as_value, is_same, join, kind_of, paired
from .jumps import RESULT
from .speculation import (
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

LOOP_ATTEMPTS = 2  # a first step in Python often settles the variables' types

Place = tuple[Any, int]
"""A variable, and the number of one of its leaves."""

AliasKey = tuple[Place, Hashable]


def loop(statement: Statement) -> Iterator[Turn]:
    yield (turn := Turn(second=True))
    trace, attempts = active_trace(), LOOP_ATTEMPTS
    while True:
        test = turn.test
        if trace and attempts and is_traced(test, even_if_constant=True):
            attempts -= 1
            if (yield from attempt(trace, statement, partial(_stage, trace, test, statement))):
                return
        if not test:
            return
        yield (turn := Turn(first=True, second=True))


def _stage(trace: Trace, test: Tensor, statement: Statement, entry: Variables) -> Generator[Turn, None, Variables]:
    """The body is traced until it changes nothing that it has not been given as the loop's state."""
    graph, first_test, state = trace.graph, trace.value_of(truth(test)), _State(trace, statement, entry)
    while True:
        carried = dict(state.carried)
        inputs = [trace.placeholder(type) for kind in carried.values() for type in kind.types]
        flags = {key: trace.placeholder(TRUTH) for key, each in state.aliases.items() if each.condition is not None}
        try:
            with trace.subtrace() as step:
                tensors = state.tensors(inputs, flags)
                given = state.variables(tensors)
                turn = Turn(
                    True, True, entry | with_writes_made(trace, dict(given), state.written), is_speculative=True
                )
                outcome = yield from speculate(trace, statement, turn)
                ends = state.widen(step, given, given | outcome.variables)
                found = aliases_after(trace, step, {place: ends[place] for place in state.places() if place in tensors})
                nodes = step.nodes()
            # What a step writes to its own state is in the value that it ends with.
            state.add_writes({key: target for key, target in outcome.written.items() if step.is_outer(target)})
            state.drop([place for place, tensor in tensors.items() if ends.get(place) is tensor])
            if not state.add_aliases(found) and state.carried == carried:
                refuse_unknown(trace, state.aliases.values())
                # A place that every step replaces is what it started as only if no step runs, which needs no flag.
                read = {each.condition for each in found.values()}
                kept = {key: flag for key, flag in flags.items() if key in found or flag in read or graph.users(flag)}
                results = [as_value(trace, turn.test, TRUTH, outcome.held)]
                for place, kind in carried.items():
                    results += kind.values(trace, ends[place], outcome.held)
                results += [_as_flag(trace, found.get(key)) for key in kept]
                (body,), captured = outline(graph, [(step.nodes(), results)], [*inputs, *kept.values()])
                break
            graph.remove(nodes)
        finally:
            graph.remove(value.node for value in (*inputs, *flags.values()))
    if trace.differentiating and body.collectives():
        raise CannotStage("its gradient would have to make its collectives a second time")
    starts = [each for place, kind in carried.items() for each in kind.values(trace, state.start(place), {})]
    starts += [_as_flag(trace, state.aliases[key]) for key in kept]
    values = trace.record_all(WHILE, (first_test, *starts, *captured), body=body)
    never_ran = trace.record(NOT, (first_test,), {})
    flags = {key: never_ran for key, each in state.aliases.items() if each.condition}
    flags |= zip(kept, values[len(inputs) :], strict=True)
    final = state.tensors(values, flags)
    return with_writes_made(trace, state.variables(final), state.written)


def _as_flag(trace: Trace, alias: Alias | None) -> Value:
    condition = False if alias is None else alias.condition
    return condition if isinstance(condition, Value) else as_value(trace, condition, TRUTH, {})


class _State:
    """What is known so far of a loop's state.

    initial  each variable before the loop, and by its id the value of each tensor in `written`
    written  the tensors from outside that the body writes to
    carried  the places that a step may change
    aliases  what each of those may be. A condition here is the one before the first step, or None for unknown
    """

    def __init__(self, trace: Trace, statement: Statement, entry: Variables) -> None:
        self.trace, self.statement = trace, statement
        self.initial: Variables = {name: entry[name] for name in statement.live}
        self.written: dict[int, Tensor] = {}
        self.carried: dict[Place, JoinedType] = {
            (name, number): kind
            for name, tree in self.initial.items()
            for number, leaf in enumerate(leaves(tree))
            if isinstance(leaf, Tensor) and not isinstance(leaf, Parameter) and (kind := kind_of(leaf))
        }
        self.aliases: dict[AliasKey, Alias] = {}
        self.add_aliases({})

    def start(self, place: Place) -> Any:
        return leaves(self.initial[place[0]])[place[1]]

    def places(self) -> list[Place]:
        """Those that are variables' tensors."""
        return [place for place, kind in self.carried.items() if place[0] not in self.written and not kind.is_number]

    def tensors(self, values: Sequence[Value], flags: dict[AliasKey, Value]) -> dict[Place, Tensor]:
        """A tensor for each place, which is linked to what it may be by the flag for that."""
        given = iter(values)
        tensors = {place: kind.tensor(given) for place, kind in self.carried.items()}
        for key, (source, condition) in self.aliases.items():
            if condition is None or key in flags:
                source = source if isinstance(source, Tensor) else tensors[source]
                self.trace.link(tensors[key[0]], Link(source, None if condition is None else wrap(flags[key])))
        return tensors

    def variables(self, tensors: dict[Place, Tensor]) -> Variables:
        variables = dict(self.initial)
        for key in {key for key, _ in tensors}:
            items = [tensors.get((key, number), leaf) for number, leaf in enumerate(leaves(variables[key]))]
            variables[key] = rebuilt(variables[key], items)
        return variables

    def widen(self, step: Subtrace, before: Variables, after: Variables) -> dict[Place, Any]:
        """Carry all that a step changed. Returns each leaf after the step."""
        ends, initial = {}, self.initial
        for key in initial:
            if before[key] is UNBOUND is after[key]:
                continue
            structure, pairs = paired(label(key), before[key], after[key])
            initial[key] = structure if initial[key] is UNSET else initial[key]
            for number, (old, new) in enumerate(pairs):
                ends[key, number] = new
                if old is UNSET and isinstance(new, Tensor) and step.is_outer(new):  # such as a result
                    initial[key] = rebuilt(initial[key], with_item(leaves(initial[key]), number, new))
                elif not is_same(old, new):
                    self.carried[key, number] = join(
                        label(key), old, new, self.statement.returns_copies and key == RESULT
                    )
        return ends

    def add_writes(self, targets: dict[int, Tensor]) -> None:
        for key, target in targets.items():
            if key not in self.written:
                self.written[key], self.initial[key] = target, target.snapshot()
                self.carried[key, 0] = JoinedType(target.ir_type, is_number=False)

    def drop(self, unchanged: list[Place]) -> None:
        """A variable that stays one tensor is not carried, so that writes reach that tensor."""
        for place in set(unchanged).intersection(self.places()):
            if may_alias(self.start(place)):
                del self.carried[place]

    def add_aliases(self, found: dict[AliasKey, Alias]) -> bool:
        """Take in what a step may leave each place as, and what each starts as. Returns whether that is news."""
        before, places = {key: each.condition for key, each in self.aliases.items()}, set(self.places())
        for key, (source, condition) in found.items():
            if condition is None or key not in self.aliases:
                self.aliases[key] = Alias(source, None if condition is None else False)
        for place in self.places():
            if may_alias(source := self.start(place)):
                known = self.aliases.get(key := (place, name_of(source)))
                self.aliases[key] = Alias(source, None if known and known.condition is None else True)
        self.aliases = {
            key: each
            for key, each in self.aliases.items()
            if key[0] in places and (isinstance(each.source, Tensor) or each.source in places)
        }
        return before != {key: each.condition for key, each in self.aliases.items()}
