"""If, Loop and Scan. Each becomes one node where its values keep their types, and is otherwise run by Python."""

from collections.abc import Callable, Sequence
from typing import Any

from .....ir.errors import ShapeError, UnsupportedError
from .....ir.types import BOOL, I64, TensorType
from ....control.staging import choose, repeat
from ....dtype import TYPES
from ....ops.arguments import as_axis, require
from ....ops.arithmetic import maximum
from ....ops.loops import is_long, try_staging
from ....ops.shape.creation import positions, zeros
from ....ops.shape.rearranging import moveaxis
from ....ops.shape.shapes import reshape, stack
from ....ops.shape.slices import flip
from ....tensor import Tensor, constant
from ....tracing.trace import active_trace
from ..known import size_of, truth
from ..table import Subgraph, choice, entry

Step = Callable[[list[Any], Sequence[Tensor]], tuple[list[Any], list[Tensor]]]


@entry("If", is_operator=False)
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    return choose(truth(condition), lambda: _own(then_branch()), lambda: _own(else_branch()))


def _own(values: Sequence[Any]) -> list[Any]:
    """Nothing here writes to a tensor, so the tracer need not follow which of them share memory."""
    return [each.snapshot() if isinstance(each, Tensor) else each for each in values]


def _stacked(rows: Sequence[Sequence[Tensor]], types: Sequence[TensorType | None]) -> list[Tensor]:
    if rows:
        return [stack(column) for column in zip(*rows, strict=True)]
    if not all(types):
        raise UnsupportedError("takes no step, and the model does not say what a step would give.")
    return [zeros((0, *each.shape), TYPES[each.dtype]) for each in types if each]


def _counted(step: Step, state: list[Any], stacks: list[Tensor], count: int, types: Any) -> list[Any]:
    """The last state, and the stacks of the rows that the steps give."""
    if is_long(count) and (staged := try_staging(step, _own(state), lambda: stacks, count)):
        return [*staged[0], *staged[1]]
    rows = []
    for number in range(count):
        state, row = step(state, [each[number] for each in stacks])
        rows.append(row)
    return [*state, *_stacked(rows, types)]


@entry("Loop", is_operator=False)
def loop(most: Any = None, condition: Any = None, *starts: Any, body: Subgraph) -> list[Any]:
    carried, state = len(starts), list(starts)
    require(most is not None or condition is not None, "a count or a condition, without which it would never end")
    types, limit = body.output_types[1 + carried :], None if most is None else reshape(most, ())
    first = constant(True, BOOL) if condition is None else condition

    def step(state: list[Any], rows: Sequence[Tensor]) -> tuple[list[Any], list[Tensor]]:
        results = _own(body(rows[0], first, *state))
        return results[1 : 1 + carried], results[1 + carried :]

    def goes_on(now: Any) -> Tensor:
        is_on = reshape(now[1], ())
        return is_on if limit is None else is_on & (now[0] < limit)

    def advance(now: Any, rows: list[Any] | None = None) -> Any:
        results = _own(body(*now))
        if rows is not None:
            rows.append(results[1 + carried :])
        return [now[0] + 1, reshape(results[0], first.shape), *results[1 : 1 + carried]]

    now = [constant(0, I64), *_own([first, *state])]
    if limit is not None and (condition is None or body.keeps_condition):
        count = size_of(maximum(limit, 0) * reshape(first, ()))
    elif not types:
        return repeat(goes_on, advance, now)[2:]
    elif (trace := active_trace()) and trace.stages and not body.draws:
        count = size_of(repeat(goes_on, advance, now)[0])  # only what the condition depends on is computed twice
    else:
        rows: list[Any] = []
        while goes_on(now):
            now = advance(now, rows)
        return [*now[2:], *_stacked(rows, types)]
    return _counted(step, state, [positions(count, 0, 1)], count, types)


@entry("Scan", is_operator=False)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Any = (),
    scan_input_directions: Any = (),
    scan_output_axes: Any = (),
    scan_output_directions: Any = (),
    opset: int,
) -> list[Any]:
    if opset < 9:
        raise UnsupportedError("of opset 8, which scans a batch, is not supported.")
    require(0 < num_scan_inputs <= len(inputs), f"1 to {len(inputs)} inputs to scan, but got {num_scan_inputs}")
    carried = len(inputs) - num_scan_inputs
    stacks = [
        _directed(moveaxis(x, as_axis(x, axis), 0), direction)
        for x, axis, direction in _with_options(inputs[carried:], scan_input_axes, scan_input_directions)
    ]
    if any(each.shape[0] != stacks[0].shape[0] for each in stacks):
        raise ShapeError(f"needs inputs of one length, but got {', '.join(str(each.ir_type) for each in stacks)}.")

    def step(state: list[Any], rows: Sequence[Tensor]) -> tuple[list[Any], list[Tensor]]:
        results = _own(body(*state, *rows))
        return results[:carried], results[carried:]

    results = _counted(step, list(inputs[:carried]), stacks, stacks[0].shape[0], body.output_types[carried:])
    outputs = _with_options(results[carried:], scan_output_axes, scan_output_directions)
    return results[:carried] + [
        moveaxis(_directed(x, direction), 0, as_axis(x, axis)) for x, axis, direction in outputs
    ]


def _with_options(tensors: Sequence[Tensor], *options: Sequence[int]) -> list[tuple[Any, ...]]:
    return list(zip(tensors, *(each or [0] * len(tensors) for each in options), strict=True))


def _directed(x: Tensor, direction: int) -> Tensor:
    return flip(x, axis=0) if choice("direction", direction, (0, 1)) else x
