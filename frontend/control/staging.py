"""Tries out both ways of a branch, or a loop's body, and makes a node of what they traced."""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir.errors import ShapeError
from ...ir.graph import Node, Value, outline
from ...ir.primitives import COND, RESHAPE, TRUTH, WHILE
from ...ir.types import BOOL
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, active_trace, apply, as_dtype
from ..tracing.trace import CannotStage, Trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .joining import UNBOUND, UNSET, Kind, as_value, is_same, join, kind_of, paired
from .jumps import RESULT, RETURNED

Variables = dict[Any, Any]  # by name. What is assigned to a tensor, such as a Parameter, goes by that one's id
RECURSION = 3  # trials of one statement inside each other, beyond which it is taken to recur without end
DEEPEST = 24  # of any trials inside each other, which IR text can hold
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
        """The path may never be taken, so what a trial raises means only that it cannot be staged."""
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
    """How a trial ended."""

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


def _trial(trace: Trace, statement: Statement, turn: Turn) -> Generator[Turn, None, _Outcome]:
    """Writes to tensors are undone afterwards; the nodes stay."""
    if trace.speculating.count(statement.site) >= RECURSION or len(trace.speculating) >= DEEPEST:
        raise CannotStage(f"it recurs, or nests more than {DEEPEST} deep")
    start, writes, new_writes = trace.graph.now(), dict(trace.writes), trace.watch_writes()
    trace.speculating.append(statement.site)
    try:
        yield turn
        if isinstance(failure := turn.failure, Exception):
            raise CannotStage(f"one path raises {type(failure).__name__}: {str(failure).partition(chr(10))[0]}")
        if failure:
            raise failure
        now, turn.test = statement.read(), truth(turn.test)
        variables: Variables = {name: now[name] for name in statement.live}
        written = {}
        for key, (target, value) in new_writes().items():
            variables[key], written[key] = value, target
        held = {id(leaf): trace.value_of(leaf) for leaf in leaves([variables, turn.test]) if isinstance(leaf, Tensor)}
        return _Outcome(variables, written, held, trace.graph.since(start))
    finally:
        trace.speculating.pop()
        trace.writes = writes


def _attempt(
    trace: Trace, statement: Statement, stage: Callable[[Variables], Generator[Turn, None, Variables]]
) -> Generator[Turn, None, bool]:
    """If staging fails, all is as it was before."""
    entry, start, writes = statement.read(), trace.graph.now(), dict(trace.writes)
    try:
        if statement.site in trace.unstaged and not trace.speculating:
            return False
        results = yield from stage(entry)
    except CannotStage as reason:
        trace.graph.remove(trace.graph.since(start))
        trace.writes, trace.obstacle = writes, str(reason)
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
        trace.writes[key] = target, variables.pop(key)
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
    yes = yield from _trial(trace, statement, Turn(first=True, is_speculative=True))
    no = yield from _trial(trace, statement, Turn(second=True, variables=entry, is_speculative=True))
    written, pending, kinds, results = yes.written | no.written, {}, list[Kind](), (list[Value](), list[Value]())
    for key in (*statement.live, *written):
        a, b = (_ending(side, key, written) for side in (yes, no))
        if a is b:
            pending[key] = None, [a]
            continue
        structure, pairs = paired(_label(key), a, b)
        pending[key] = structure, (items := [])
        for pair in pairs:
            known = [leaf for leaf in pair if leaf is not UNSET]
            if is_same(*pair) or (len(known) == 1 and not isinstance(known[0], Tensor)):
                items.append(known[0] if known else UNSET)
                continue
            items.append(kind := join(_label(key), *pair, statement.returns_copies and key == RESULT))
            kinds.append(kind)
            for side, leaf, values in zip((yes, no), pair, results, strict=True):
                start = trace.graph.now()
                values.append(as_value(trace, leaf, kind.type, side.held))
                side.nodes += trace.graph.since(start)
    (then, otherwise), captured = outline(trace.graph, [(yes.nodes, results[0]), (no.nodes, results[1])])
    chosen = trace.record_all(COND, (trace.value_of(test), *captured), then=then, otherwise=otherwise)
    merged = map(Kind.tensor, kinds, chosen)
    variables = {
        key: _rebuilt(structure, [next(merged) if isinstance(item, Kind) else item for item in items])
        for key, (structure, items) in pending.items()
    }
    return _after(trace, variables, written)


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

    def with_state(values: Sequence[Value]) -> Variables:
        tensors = {place: kind.tensor(value) for (place, kind), value in zip(carried.items(), values, strict=True)}
        changing = {key for key, _ in carried}
        return {
            key: _rebuilt(tree, [tensors.get((key, n), leaf) for n, leaf in enumerate(leaves(tree))])
            if key in changing
            else tree
            for key, tree in initial.items()
        }

    while True:
        start, writes, known = graph.now(), dict(trace.writes), dict(carried)
        state = [trace.placeholder(kind.type) for kind in carried.values()]
        try:
            given = with_state(state)
            turn = Turn(True, True, entry | _after(trace, dict(given), written), is_speculative=True)
            outcome = yield from _trial(trace, statement, turn)
            trace.writes = writes
            if any(target._data in state for target in outcome.written.values() if isinstance(target._data, Value)):
                raise CannotStage("it both replaces a variable and assigns to its items")
            initial |= {key: target.snapshot() for key, target in outcome.written.items() if key not in written}
            written |= outcome.written
            ends = _widen(statement, initial, initial | given, initial | given | outcome.variables, carried)
            if carried == known:
                results = [as_value(trace, turn.test, first_test.type, outcome.held)]
                results += [as_value(trace, ends[place], kind.type, outcome.held) for place, kind in carried.items()]
                (body,), captured = outline(graph, [(graph.since(start), results)], state)
                break
            # What was traced inside goes, but not the values that the state starts from.
            graph.remove(outcome.nodes)
        finally:
            graph.remove(value.node for value in state)
    starts = [as_value(trace, leaves(initial[key])[n], kind.type, {}) for (key, n), kind in carried.items()]
    return _after(trace, with_state(trace.record_all(WHILE, (first_test, *starts, *captured), body=body)), written)


def _widen(
    statement: Statement, initial: Variables, before: Variables, after: Variables, carried: dict[tuple[Any, int], Kind]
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
            if not is_same(old, new):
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
