"""Traces a path through a branch or loop speculatively: it may never be taken, and must leave no mark."""

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...ir.errors import ShapeError
from ...ir.graph import Node, Value
from ...ir.primitives import RESHAPE, TRUTH
from ...ir.types import BOOL
from ..origins import user_origin
from ..tensor import Tensor, apply, as_dtype
from ..tracing.aliasing import Alias
from ..tracing.functionalizer import Subtrace
from ..tracing.trace import CannotStage, Trace, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .jumps import RESULT

Variables = dict[Any, Any]  # by name. What is assigned to a tensor, such as a Parameter, goes by that one's id
RECURSION = 3  # speculative traces of one statement inside each other, beyond which it is taken to recur without end
DEEPEST = 24  # of any inside each other, which IR text can hold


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
class Outcome:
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


def speculate(trace: Trace, statement: Statement, turn: Turn) -> Generator[Turn, None, Outcome]:
    """Traces one path. Its writes to tensors are undone afterwards; the nodes stay."""
    if trace.speculating.count(statement.site) >= RECURSION or len(trace.speculating) >= DEEPEST:
        raise CannotStage(f"it recurs, or nests more than {DEEPEST} deep")
    trace.speculating.append(statement.site)
    try:
        with trace.subtrace() as inner:
            yield turn
            if isinstance(failure := turn.failure, Exception):
                gist = str(failure).partition("\n")[0].rstrip(".")
                raise CannotStage(f"one path raises {type(failure).__name__}: {gist}") from failure
            if failure:
                raise failure
            now, turn.test = statement.read(), truth(turn.test)
            variables: Variables = {name: now[name] for name in statement.live}
            written = {}
            for key, (target, value) in inner.writes().items():
                variables[key], written[key] = value, target
            tensors = [leaf for leaf in leaves([variables, turn.test]) if isinstance(leaf, Tensor)]
            held = {id(leaf): trace.value_of(leaf) for leaf in tensors}
            return Outcome(inner, variables, written, held, inner.nodes())
    finally:
        trace.speculating.pop()


def attempt(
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
        trace.obstacle, trace.path_fails = str(reason), reason.__cause__ is not None
        if trace.speculating:
            raise
        yield Turn(variables=entry)
        return False
    yield Turn(variables=entry | results)
    return True


def refuse_unknown(trace: Trace, aliases: Iterable[Alias]) -> None:
    """A later write might need to know, and a trace that has had effects could not start again."""
    if not trace.reusable and not trace.mapping and any(each.condition is None for each in aliases):
        raise CannotStage("it leaves a variable that may share memory with another tensor")


def label(key: Any) -> str:
    return {RESULT: "the result"}.get(key) or (repr(key) if isinstance(key, str) else "an assigned tensor")


def rebuilt(structure: Any, new_leaves: Sequence[Any]) -> Any:
    items = iter(new_leaves)
    return map_leaves(lambda _: next(items), structure)


def with_writes_made(trace: Trace, variables: Variables, written: dict[int, Tensor]) -> Variables:
    """Gives each written tensor the value that stands under its id, and returns the other variables."""
    for key, target in written.items():
        trace.set_value(target, variables.pop(key))
    return variables
