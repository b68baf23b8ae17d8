"""Counted loops: those of cellc's own operators, and `Scan`, `ForiLoop` and `WhileLoop`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentTypeError
from ...ir.graph import Node
from ...ir.primitives import COND, MEASURE, regions
from ...ir.types import I64
from ..control.calls import callee
from ..control.counted import Step, trace_loop
from ..control.loops import LOOP_ATTEMPTS
from ..control.speculation import DEEPEST
from ..control.staging import repeat
from ..jit.graph_breaks import run_once
from ..origins import user_origin
from ..tensor import Tensor, constant
from ..tracing.aliasing import may_alias
from ..tracing.symbolic_sizes import TracedSize
from ..tracing.trace import CannotStage, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .shape.shapes import stack

UNROLLED = 8  # steps. So few are better as straight code, which fuses from one step to the next


def scan(step: Step, state: Any, stacks: Sequence[Tensor], count: int, reverse: bool = False) -> tuple[Any, Any]:
    """One `loop` node, in either mode. The step is a pure function of tensors that keeps the state's types."""

    def traced() -> tuple[Any, Any]:
        trace = active_trace()
        assert trace
        return trace_loop(trace, step, map_leaves(Tensor.snapshot, state), stacks, count, reverse)

    return run_once(traced)


def is_long(count: Any) -> bool:
    """Whether a trace should make a node of a loop that may as well be unrolled."""
    trace = active_trace()
    return bool(trace and trace.stages) and (isinstance(count, TracedSize) or count > UNROLLED)


def try_staging(step: Step, state: Any, stacks: Callable[[], list[Tensor]], count: int) -> tuple[Any, Any] | None:
    """For a user's function. None if Python must run its steps; all is then as it was before."""
    trace = active_trace()
    assert trace
    if len(trace.speculating) >= DEEPEST or not (trace.reusable or trace.mapping):
        return None
    start = trace.graph.now()

    def speculative(state: Any, rows: Sequence[Tensor]) -> tuple[Any, Any]:
        trace.speculating.append(object())
        try:
            first, result = trace.graph.now(), step(state, rows)
        except Exception as error:  # Python's own loop raises it again, if that is no fault of staging
            raise CannotStage(f"a step raises {type(error).__name__}") from error
        finally:
            trace.speculating.pop()
        if not isinstance(count, TracedSize) and _is_better_unrolled(trace.graph.since(first), count):
            raise CannotStage("its steps are not alike")
        return result

    try:
        return trace_loop(trace, speculative, state, stacks(), count, reverse=False, links=True)
    except CannotStage as reason:
        trace.graph.remove(trace.graph.since(start))
        trace.obstacle = str(reason)
        return None


def _is_better_unrolled(step: list[Node], count: int) -> bool:
    """Python's own loop may know a size that the step has to measure, or which of a list of layers it has to choose."""
    inner = [node for outer in step for body in outer.bodies() for region in regions(body) for node in region]
    return any(node.prim is MEASURE for node in step) or 2 * sum(node.prim is COND for node in step + inner) >= count


def _is_worth_trying(done: int, count: Any, state: Any) -> bool:
    """After that many steps in Python, of which a first often settles the state's types."""
    has_tensors = any(isinstance(leaf, Tensor) for leaf in leaves(state))
    return done < LOOP_ATTEMPTS and is_long(count) and (has_tensors or isinstance(count, TracedSize))


def while_loop(cond_func: Any, loop_func: Any, init_val: Any) -> Any:
    return repeat(callee(cond_func), callee(loop_func), init_val)


def fori_loop(lower: Any, upper: Any, loop_func: Any, init_val: Any, unroll: bool = True) -> Any:
    """`unroll` has no effect."""
    function, state = callee(loop_func), init_val

    def step(state: Any, rows: Sequence[Tensor]) -> tuple[Any, None]:
        return function(Number.of(rows[0]), state), None

    for done in range(LOOP_ATTEMPTS if type(lower) is type(upper) is int and is_long(upper - lower) else 0):
        count = upper - lower
        if _is_worth_trying(done, count, state):
            numbers = constant(np.arange(lower, upper), I64)
            if staged := try_staging(step, state, lambda numbers=numbers: [numbers], count):
                return staged[0]
        state, lower = function(lower, state), lower + 1
    return repeat(lambda now: now[0] < upper, lambda now: (now[0] + 1, function(*now)), (lower, state))[1]


def scan_items(loop_func: Any, init: Any, xs: Any, length: Any = None, unroll: bool = True) -> tuple[Any, Any]:
    """The steps' results come as a list, or stacked if their count is a run-time size. `unroll` has no effect."""
    function, state, results = callee(loop_func), init, list[Any]()
    if xs is None and not isinstance(length, int | TracedSize):
        raise ArgumentTypeError(f"needs xs or a whole number as its length, but got {length!r}.").at(
            user_origin("Scan")
        )
    count = length if xs is None else xs.shape[0] if isinstance(xs, Tensor) and xs.ndim else len(xs := list(xs))
    for done in range(LOOP_ATTEMPTS):
        if _is_worth_trying(done, count, state) and (staged := _scan_rest(function, state, xs, done, count)):
            state, stacks = staged
            if isinstance(count, TracedSize):
                return state, stacks
            return state, results + [_rows(stacks, number) for number in range(count - done)]
        if done >= (count := int(count)):
            return state, results
        state, result = function(state, None if xs is None else xs[done])
        results.append(result)
    for number in range(LOOP_ATTEMPTS, count):
        state, result = function(state, None if xs is None else xs[number])
        results.append(result)
    return state, results


def _rows(stacks: Any, number: int) -> Any:
    return map_leaves(lambda leaf: leaf[number] if isinstance(leaf, Tensor) else leaf, stacks)


def _scan_rest(function: Callable[..., Any], state: Any, xs: Any, done: int, count: int) -> tuple[Any, Any] | None:
    """Items are stacked for the loop if they are trees of tensors that are all alike."""
    if not isinstance(xs, list):
        like, columns = (None, []) if xs is None else (xs, [xs[done:] if done else xs])
    else:
        like, items = xs[done], xs[done:]
        forms = [map_leaves(lambda leaf: leaf.ir_type if may_alias(leaf) else object(), item) for item in items]
        if any(form != forms[0] for form in forms[1:]):
            return None
        columns = list(zip(*map(leaves, items), strict=True))

    def step(state: Any, rows: Sequence[Tensor]) -> tuple[Any, Any]:
        given = iter(rows)
        state, result = function(state, None if like is None else map_leaves(lambda _: next(given), like))
        return state, result

    return try_staging(step, state, lambda: [x if isinstance(x, Tensor) else stack(x) for x in columns], count - done)
