"""Speculatively traces both ways of a branch, or a loop's body, and makes a node of what they traced."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir.errors import ShapeError
from ...ir.graph import Node, Value, outline
from ...ir.primitives import COND, NOT, RESHAPE, TRUTH, WHILE
from ...ir.types import BOOL
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, active_trace, apply, as_dtype, wrap
from ..tracing.aliasing import Alias, Link, aliases_after, may_alias, name_of
from ..tracing.trace import CannotStage, Subtrace, Trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .joining import UNBOUND, UNSET, Kind, as_value, is_same, join, kind_of, paired
from .jumps import RESULT, RETURNED

Variables = dict[Any, Any]  # by name. What is assigned to a tensor, such as a Parameter, goes by that one's id
RECURSION = 3  # speculative traces of one statement inside each other, beyond which it is taken to recur without end
DEEPEST = 24  # of any inside each other, which IR text can hold
LOOP_ATTEMPTS = 2  # a first step in Python often settles the variables' types


@dataclass
class Turn:
    """What the user's frame does next: it takes on the `variables`, if there are any, and runs the parts named.

    Those of a branch are its two arms. Those of a loop are its body, and then its test, which goes into `test`.
    """

    first: bool = False
    second: bool = False
    variables: Variables | None = None
    is_speculative: bool = False
    test: Any = None
    failure: BaseException | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        """The path may never be taken, so what it raises means only that it cannot be staged."""
        if self.is_speculative and isinstance(error, Exception | CannotStage):
            self.failure = error
        return self.failure is not None


@dataclass(frozen=True)
class Statement:
    """`read` gives the variables that it assigns, as they are now. Only those that are `live` are read after it."""

    site: Hashable
    read: Callable[[], Variables]
    live: Sequence[str]
    returns_copies: bool = False  # as `construct` does of a Parameter


@dataclass
class _Outcome:
    """How the speculative trace of one path ended."""

    inner: Subtrace
    variables: Variables
    written: dict[int, Tensor]
    held: dict[int, Value]
    nodes: list[Node]


def is_traced(test: Any, even_if_constant: bool = False) -> bool:
    """Whether a decision on this value belongs in the graph."""
    trace = active_trace()
    return bool(trace and trace.stages and isinstance(test, Tensor) and trace.is_open(test, even_if_constant))


def truth(value: Any) -> Any:
    if not is_traced(value, even_if_constant=True):
        return bool(value)
    if isinstance(value, Number) and value.ir_type == TRUTH:
        return value
    if value.size != 1:
        message = f"Only a tensor of one element is true or false, but this is {value.ir_type}."
        raise ShapeError(message).at(user_origin())
    return Number.of(apply(RESHAPE, as_dtype(value, BOOL), shape=()))


def _speculate(trace: Trace, statement: Statement, turn: Turn) -> Generator[Turn, None, _Outcome]:
    """Traces one path. Its writes to tensors are undone afterwards; the nodes stay."""
    if trace.speculating.count(statement.site) >= RECURSION or len(trace.speculating) >= DEEPEST:
        raise CannotStage(f"it recurs, or nests more than {DEEPEST} deep")
    trace.speculating.append(statement.site)
    try:
        with trace.subtrace() as inner:
            yield turn
            if isinstance(failure := turn.failure, Exception):
                raise CannotStage(f"one path raises {type(failure).__name__}: {str(failure).partition(chr(10))[0]}")
            if failure:
                raise failure
            now, turn.test = statement.read(), truth(turn.test)
            variables: Variables = {name: now[name] for name in statement.live}
            written = {}
            for key, (target, value) in inner.writes().items():
                variables[key], written[key] = value, target
            tensors = [leaf for leaf in leaves([variables, turn.test]) if isinstance(leaf, Tensor)]
            held = {id(leaf): trace.value_of(leaf) for leaf in tensors}
            return _Outcome(inner, variables, written, held, inner.nodes())
    finally:
        trace.speculating.pop()


def _attempt(
    trace: Trace, statement: Statement, stage: Callable[[Variables], Generator[Turn, None, Variables]]
) -> Generator[Turn, None, bool]:
    """If staging fails, all is as it was before."""
    entry, start = statement.read(), trace.graph.now()
    try:
        if statement.site in trace.unstaged and not trace.speculating:
            return False
        results = yield from stage(entry)
    except CannotStage as reason:
        trace.graph.remove(trace.graph.since(start))
        trace.obstacle = str(reason)
        if trace.speculating:
            raise
        yield Turn(variables=entry)
        return False
    yield Turn(variables=entry | results)
    return True


def _label(key: Any) -> str:
    return {RESULT: "the result"}.get(key) or (repr(key) if isinstance(key, str) else "an assigned tensor")


def _rebuilt(structure: Any, new_leaves: Sequence[Any]) -> Any:
    items = iter(new_leaves)
    return map_leaves(lambda _: next(items), structure)


def _after(trace: Trace, variables: Variables, written: dict[int, Tensor]) -> Variables:
    for key, target in written.items():
        trace.set_value(target, variables.pop(key))
    return variables


# Branches.


def branch(test: Any, statement: Statement) -> Iterator[Turn]:
    if is_traced(test):
        trace, test = active_trace(), truth(test)
        assert trace
        if (yield from _attempt(trace, statement, partial(_stage_branch, trace, test, statement))):
            return
        trace.unstaged.add(statement.site)
    yield Turn(taken := bool(test), not taken)


def _stage_branch(
    trace: Trace, test: Tensor, statement: Statement, entry: Variables
) -> Generator[Turn, None, Variables]:
    yes = yield from _speculate(trace, statement, Turn(first=True, is_speculative=True))
    no = yield from _speculate(trace, statement, Turn(second=True, variables=entry, is_speculative=True))
    written, pending, kinds, results = yes.written | no.written, {}, list[Kind](), (list[Value](), list[Value]())
    sources: list[tuple[Any, Any]] = []  # what each result of the node is, on each path
    for key in (*statement.live, *written):
        a, b = (_ending(side, key, written) for side in (yes, no))
        if a is b:
            pending[key] = None, [a]
            continue
        structure, pairs = paired(_label(key), a, b)
        pending[key] = structure, (items := [])
        for pair in pairs:
            known = [leaf for leaf in pair if leaf is not UNSET]
            if is_same(*pair) or (len(known) == 1 and _needs_no_node(yes.inner, known[0])):
                items.append(known[0] if known else UNSET)
                continue
            items.append(kind := join(_label(key), *pair, statement.returns_copies and key == RESULT))
            kinds.append(kind)
            sources.append(pair)
            for side, leaf, values in zip((yes, no), pair, results, strict=True):
                start = trace.graph.now()
                values.append(as_value(trace, leaf, kind.type, side.held))
                side.nodes += trace.graph.since(start)
    aliases, never = [], as_value(trace, False, TRUTH, {})
    for side in yes, no:
        start, ends = (
            trace.graph.now(),
            {n: pair[side is no] for n, pair in enumerate(sources) if not kinds[n].is_number},
        )
        for (number, _), (source, condition) in aliases_after(trace, side.inner, ends).items():
            if isinstance(condition, Value):  # it is decided inside the arm, and becomes one more result
                results[side is no].append(condition)
                results[side is yes].append(never)
                condition = len(results[0]) - 1
            aliases.append((number, source, condition, side is yes))
        side.nodes += trace.graph.since(start)
    _refuse_unknown(trace, [condition for _, _, condition, _ in aliases])
    (then, otherwise), captured = outline(trace.graph, [(yes.nodes, results[0]), (no.nodes, results[1])])
    chosen = trace.record_all(COND, (trace.value_of(test), *captured), then=then, otherwise=otherwise)
    tensors = list(map(Kind.tensor, kinds, chosen))
    for number, source, condition, is_first in aliases:
        source = source if isinstance(source, Tensor) else tensors[source]
        if condition is True:
            trace.link(tensors[number], Link(source, test, expected=is_first))
        else:
            trace.link(tensors[number], Link(source, None if condition is None else wrap(chosen[condition])))
    merged = iter(tensors)
    variables = {
        key: _rebuilt(structure, [next(merged) if isinstance(item, Kind) else item for item in items])
        for key, (structure, items) in pending.items()
    }
    return _after(trace, variables, written)


def _refuse_unknown(trace: Trace, conditions: Iterable[Any]) -> None:
    """A later write might need to know, and a trace that has had effects could not start again."""
    if not trace.reusable and not trace.mapping and any(each is None for each in conditions):
        raise CannotStage("it leaves a variable that may share memory with another tensor")


def _needs_no_node(inner: Subtrace, leaf: Any) -> bool:
    """For what only one path sets, such as its result: whether it means the same outside the path."""
    return not isinstance(leaf, Tensor) or inner.is_outer(leaf)


def _ending(side: _Outcome, key: Any, written: dict[int, Tensor]) -> Any:
    if key not in side.variables:
        return written[key].snapshot()
    # A path that has returned reads no other variable again.
    value, returned = side.variables[key], side.variables.get(RETURNED, False)
    is_unread = returned is True or (value is UNBOUND and returned is not False)
    return UNSET if is_unread and isinstance(key, str) and key not in (RESULT, RETURNED) else value


# Loops.


def loop(statement: Statement) -> Iterator[Turn]:
    yield (turn := Turn(second=True))
    trace, attempts = active_trace(), LOOP_ATTEMPTS
    while True:
        test = turn.test
        if trace and attempts and is_traced(test, even_if_constant=True):
            attempts -= 1
            if (yield from _attempt(trace, statement, partial(_stage_loop, trace, test, statement))):
                return
        if not test:
            return
        yield (turn := Turn(first=True, second=True))


def _stage_loop(trace: Trace, test: Tensor, statement: Statement, entry: Variables) -> Generator[Turn, None, Variables]:
    """The body is traced until it changes nothing that it has not been given as the loop's state."""
    if trace.differentiating:
        raise CannotStage("the gradient of a loop needs the number of its steps")
    graph, first_test = trace.graph, trace.value_of(truth(test))
    initial, written = {name: entry[name] for name in statement.live}, dict[int, Tensor]()
    carried: dict[tuple[Any, int], Kind] = {}  # by the variable, and the number of the leaf
    for name, tree in initial.items():
        tensors = [(n, leaf) for n, leaf in enumerate(leaves(tree)) if isinstance(leaf, Tensor)]
        carried |= {
            (name, n): kind for n, leaf in tensors if (kind := kind_of(leaf)) and not isinstance(leaf, Parameter)
        }

    def with_state(tensors: dict[tuple[Any, int], Tensor]) -> Variables:
        changing = {key for key, _ in tensors}
        return {
            key: _rebuilt(tree, [tensors.get((key, n), leaf) for n, leaf in enumerate(leaves(tree))])
            if key in changing
            else tree
            for key, tree in initial.items()
        }

    def started_as(place: tuple[Any, int]) -> Any:
        return leaves(initial[place[0]])[place[1]]

    def link_state(state: dict[Any, Tensor], tests: dict[Any, Tensor]) -> None:
        for key, (source, condition) in aliases.items():
            source = source if isinstance(source, Tensor) else state[source]
            trace.link(state[key[0]], Link(source, None if condition is None else tests[key]))

    # What each place of the state may be. A condition here is the one before the first step, or None for unknown.
    aliases: dict[tuple[Any, Hashable], Alias] = {}
    while True:
        places = [place for place, kind in carried.items() if place[0] not in written and not kind.is_number]
        aliases = {
            key: each
            for key, each in aliases.items()
            if key[0] in places and (isinstance(each.source, Tensor) or each.source in places)
        }
        for place in places:
            if (
                may_alias(source := started_as(place))
                and aliases.get(key := (place, name_of(source)), (source, True))[1] is not None
            ):
                aliases[key] = Alias(source, True)
        known = dict(carried)
        inputs = [trace.placeholder(kind.type) for kind in carried.values()]
        flags = {key: trace.placeholder(TRUTH) for key, each in aliases.items() if each.condition is not None}
        try:
            with trace.subtrace() as step:
                state = {place: kind.tensor(value) for (place, kind), value in zip(known.items(), inputs, strict=True)}
                link_state(state, {key: wrap(flag) for key, flag in flags.items()})
                given = with_state(state)
                turn = Turn(True, True, entry | _after(trace, dict(given), written), is_speculative=True)
                outcome = yield from _speculate(trace, statement, turn)
                # What a step writes to its own state is in the value that it ends with.
                outer = {key: target for key, target in outcome.written.items() if step.is_outer(target)}
                ends = _widen(step, statement, initial, given, given | outcome.variables, carried)
                found = aliases_after(trace, step, {place: ends[place] for place in places})
                inside = step.nodes()
            initial |= {key: target.snapshot() for key, target in outer.items() if key not in written}
            carried |= {(key, 0): Kind(target.ir_type, False) for key, target in outer.items() if key not in written}
            written |= outer
            for place in places:
                if ends[place] is state[place] and may_alias(started_as(place)):
                    del carried[place]  # it stays one tensor, which writes can reach
            news = {
                key: each
                for key, each in found.items()
                if key not in aliases or (each.condition is None and key in flags)
            }
            aliases |= {
                key: Alias(source, None if condition is None else False) for key, (source, condition) in news.items()
            }
            if carried == known and not news:
                _refuse_unknown(trace, [each.condition for each in aliases.values()])
                # A place that every step replaces is what it started as only if no step runs, which needs no flag.
                read = {each.condition for each in found.values()}
                kept = [key for key, flag in flags.items() if key in found or flag in read or graph.users(flag)]
                results = [as_value(trace, turn.test, first_test.type, outcome.held)]
                results += [as_value(trace, ends[place], kind.type, outcome.held) for place, kind in carried.items()]
                results += [_as_condition(trace, key in found and found[key].condition) for key in kept]
                (body,), captured = outline(graph, [(step.nodes(), results)], inputs + [flags[key] for key in kept])
                break
            # What was traced inside goes, but not the values that the state starts from.
            graph.remove(inside)
        finally:
            graph.remove(value.node for value in (*inputs, *flags.values()))
    starts = [as_value(trace, started_as(place), kind.type, {}) for place, kind in carried.items()]
    starts += [_as_condition(trace, aliases[key].condition) for key in kept]
    values = trace.record_all(WHILE, (first_test, *starts, *captured), body=body)
    final = {place: kind.tensor(value) for (place, kind), value in zip(carried.items(), values, strict=False)}
    aliases = {key: each for key, each in aliases.items() if key in kept or each.condition is not False}
    never_ran = wrap(trace.record(NOT, (first_test,), {}))
    link_state(final, dict.fromkeys(aliases, never_ran) | dict(zip(kept, map(wrap, values[len(final) :]), strict=True)))
    return _after(trace, with_state(final), written)


def _as_condition(trace: Trace, condition: Any) -> Value:
    return condition if isinstance(condition, Value) else as_value(trace, condition, TRUTH, {})


def _widen(
    step: Subtrace,
    statement: Statement,
    initial: Variables,
    before: Variables,
    after: Variables,
    carried: dict[tuple[Any, int], Kind],
) -> dict[tuple[Any, int], Any]:
    """Make the state take in all that a step changed. Returns each leaf after the step."""
    ends = {}
    for key in initial:
        if before[key] is UNBOUND is after[key]:
            continue
        structure, pairs = paired(_label(key), before[key], after[key])
        initial[key] = structure if initial[key] is UNSET else initial[key]
        for number, (old, new) in enumerate(pairs):
            ends[key, number] = new
            if old is UNSET and isinstance(new, Tensor) and step.is_outer(new):
                items = leaves(initial[key])
                initial[key] = _rebuilt(initial[key], [*items[:number], new, *items[number + 1 :]])
            elif not is_same(old, new):
                carried[key, number] = join(_label(key), old, new, statement.returns_copies and key == RESULT)
    return ends


# The same, for functions in the place of statements.


def _drive(turns: Iterator[Turn], state: Variables, first: Callable[[], Any], second: Callable[[Turn], Any]) -> Any:
    for turn in turns:
        state.update(turn.variables or {})
        with turn:
            if turn.first:
                state[RESULT] = first()
            if turn.second:
                second(turn)
    return state[RESULT]


def choose(test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """`yes() if test else no()`."""
    if not is_traced(test):
        return yes() if test else no()
    state = {RESULT: UNSET}
    site = user_origin(), getattr(yes, "__code__", None)
    turns = branch(test, Statement(site if _is_users(yes) else object(), state.copy, [RESULT]))
    return _drive(turns, state, yes, lambda _: state.update({RESULT: no()}))


def _is_users(function: Any) -> bool:
    return not (getattr(function, "__module__", None) or "").startswith("cellc.")


def repeat(test: Callable[[Any], Any], step: Callable[[Any], Any], value: Any) -> Any:
    """`while test(value): value = step(value)`."""
    state = {RESULT: value}
    turns = loop(Statement(object(), state.copy, [RESULT]))
    return _drive(turns, state, lambda: step(state[RESULT]), lambda turn: setattr(turn, "test", test(state[RESULT])))
